"""Evaluates the target of a generated program for given integers, with none of stanlite's library.

Reals are complex numbers, so that the imaginary part of the result is a derivative (the complex-step
method). A container is a list. Only the constructs of `random_programs.py` are supported.
"""

import cmath
import itertools
import math
import operator
from functools import partial

from scipy.special import ndtr

from stanlite.frontend import syntax
from stanlite.frontend.signatures import FunctionSignature


class ZeroProbability(Exception):
    """The program rejects these values, or its target is log(0)."""


class _Exit(Exception):
    """`return` with its value, `break` or `continue`."""

    def __init__(self, keyword, value=None):
        self.keyword, self.value = keyword, value


def check_domain(condition):
    if not condition:
        raise ZeroProbability


def broadcast(function):
    def apply_to_elements(*arguments):
        lengths = {len(item) for item in arguments if isinstance(item, list)}
        if not lengths:
            return function(*arguments)
        (length,) = lengths
        rows = [[item[k] if isinstance(item, list) else item for item in arguments] for k in range(length)]
        return [apply_to_elements(*row) for row in rows]

    return apply_to_elements


def sum_all(value):
    return sum(map(sum_all, value)) if isinstance(value, list) else value


def sum_densities(density, *arguments):
    return sum_all(broadcast(density)(*arguments))


def compare_real_parts(test, left, right):
    return int(getattr(operator, test)(left.real, right.real))


def log(value):
    check_domain(value.real > 0)
    return cmath.log(value)


def xlogy(count, value):
    return count * log(value) if count else 0


def normal(y, mu, sigma):
    return -0.5 * ((y - mu) / sigma) ** 2 - log(sigma * math.sqrt(2 * math.pi))


def student_t(y, nu, mu, sigma):
    constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(nu * math.pi)
    return constant - log(sigma) - (nu + 1) / 2 * log(1 + ((y - mu) / sigma) ** 2 / nu)


def binomial(k, n, p):
    check_domain(0 <= k <= n)
    return math.log(math.comb(n, k)) + xlogy(k, p) + xlogy(n - k, 1 - p)


DENSITIES = {
    "normal": normal,
    "student_t": student_t,
    "cauchy": lambda y, mu, sigma: student_t(y, 1, mu, sigma),
    "binomial": binomial,
    "bernoulli": lambda k, p: binomial(k, 1, p),
    "poisson": lambda k, rate: xlogy(k, rate) - rate - math.lgamma(k + 1),
}
COMPARISONS = {"lt": "lt", "lte": "le", "gt": "gt", "gte": "ge", "eq": "eq", "neq": "ne"}
ELEMENTWISE = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "elt_multiply": operator.mul,
    "minus": operator.neg,
    "modulus": operator.mod,
    "abs": abs,
    "log": log,
    "tanh": cmath.tanh,
    "square": lambda x: x * x,
    "inv_logit": lambda x: 1 / (1 + cmath.exp(-x)),
    "int_step": lambda x: int(x > 0),
    "logical_negation": lambda x: int(not x),
} | {f"logical_{name}": partial(compare_real_parts, test) for name, test in COMPARISONS.items()}
FUNCTIONS = {name: broadcast(function) for name, function in ELEMENTWISE.items()} | {
    "sum": sum,
    "max": max,
    "size": len,
    "to_vector": list,
    "transpose": list,
    "head": lambda x, n: x[:n],
    "cumulative_sum": lambda x: list(itertools.accumulate(x)),
    "dot_product": lambda a, b: sum(map(operator.mul, a, b)),
    "rep_vector": lambda x, n: [x] * n,
    "rep_matrix": lambda x, m, n: [[x] * n] * m,
    "categorical": lambda k, weights: log(weights[k - 1]),
}
FUNCTIONS |= {name: partial(sum_densities, density) for name, density in DENSITIES.items()}


def select_part(value, indexes):
    if not indexes:
        return value
    first, *rest = indexes
    if isinstance(first, int):
        assert first >= 1
        return select_part(value[first - 1], rest)
    positions = range(1, len(value) + 1)[first] if isinstance(first, slice) else first
    return [select_part(value, [position, *rest]) for position in positions]


def replace_part(value, indexes, part):
    if not indexes:
        return part
    first, *rest = indexes
    return [*value[: first - 1], replace_part(value[first - 1], rest, part), *value[first:]]


class Oracle:
    def __init__(self, program):
        self.program, self.bodies = program, {node.header: node.body for node in program.functions}

    def compute_target(self, values):
        """Return the normalised target without Jacobians. Raise ZeroProbability if it is not finite."""
        self.target, scope = 0j, dict(values)
        self.run_statements(self.program.transformed_parameters, scope)
        for node in (*self.program.integer_parameters, *self.program.transformed_parameters):
            if isinstance(node, syntax.Declaration) and node.declared.lower:
                lower = self.evaluate_node(node.declared.lower, scope)
                check_domain(sum_all(FUNCTIONS["logical_lt"](scope[node.name], lower)) == 0)
        self.run_statements(self.program.model, scope)
        return self.target

    def evaluate_node(self, node, scope):
        match node:
            case syntax.Variable():
                return scope[node.name]
            case syntax.Literal():
                return node.value
            case syntax.Collection():
                return [self.evaluate_node(item, scope) for item in node.items]
            case syntax.Promote():
                return self.evaluate_node(node.value, scope)
            case syntax.Index():
                indexes = [self.evaluate_node(index, scope) for index in node.indexes]
                return select_part(self.evaluate_node(node.base, scope), indexes)
            case syntax.Slice():
                lower, upper = (end and self.evaluate_node(end, scope) for end in node)
                return slice(lower and lower - 1, upper)
            case syntax.Conditional():
                side = node.then if self.evaluate_node(node.condition, scope) else node.otherwise
                return self.evaluate_node(side, scope)
            case syntax.Logical():
                left = bool(self.evaluate_node(node.left, scope))
                return int(
                    left if left == (node.operator == "||") else bool(self.evaluate_node(node.right, scope))
                )
        arguments = [self.evaluate_node(argument, scope) for argument in node.arguments]
        if not isinstance(node.callee, FunctionSignature):
            return FUNCTIONS[node.distribution or node.name](*arguments)
        names = [parameter.name for parameter in node.callee.parameters]
        try:
            self.run_statements(self.bodies[node.callee].statements, dict(zip(names, arguments)))
        except _Exit as exit:
            return exit.value

    def run_statements(self, statements, scope):
        """Local variables stay in `scope`, which is harmless since Stan has no shadowing."""
        for node in statements:
            self.run_statement(node, scope)

    def run_statement(self, node, scope):
        match node:
            case syntax.Tilde():
                self.target = self.evaluate_node(node.density, scope) + self.target
                if node.truncation:
                    y, mu, sigma = (self.evaluate_node(item, scope) for item in node.density.arguments)
                    lower, upper = (self.evaluate_node(end, scope) for end in node.truncation[:2])
                    check_domain(lower <= y <= upper)
                    sign = -1 if mu.real < 0 else 1  # so that the difference is of two lower tails
                    mass = ndtr(sign * (upper - mu) / sigma) - ndtr(sign * (lower - mu) / sigma)
                    self.target -= log(sign * mass)
            case syntax.Increment():
                self.target = sum_all(self.evaluate_node(node.value, scope)) + self.target
            case syntax.Declaration(value=None):
                scope[node.name] = [math.nan] * self.evaluate_node(node.declared.sizes[0], scope)
            case syntax.Declaration():
                scope[node.name] = self.evaluate_node(node.value, scope)
            case syntax.Assign(target=target):
                name = getattr(target, "base", target).name
                indexes = [self.evaluate_node(index, scope) for index in syntax.get_indexes(target)]
                scope[name] = replace_part(scope[name], indexes, self.evaluate_node(node.value, scope))
            case syntax.Evaluate():
                self.evaluate_node(node.call, scope)
            case syntax.Print():
                raise ZeroProbability
            case syntax.Return():
                raise _Exit("return", node.value and self.evaluate_node(node.value, scope))
            case syntax.Jump():
                raise _Exit(node.keyword)
            case syntax.Block():
                self.run_statements(node.statements, scope)
            case syntax.If():
                taken = (body for test, body in node.branches if self.evaluate_node(test, scope))
                if body := next(taken, node.otherwise):
                    self.run_statement(body, scope)
            case syntax.While():
                while self.evaluate_node(node.condition, scope):
                    self.run_statement(node.body, scope)
            case syntax.ForEach():
                self.run_loop(node, self.evaluate_node(node.container, scope), scope)
            case _:
                lower, upper = (self.evaluate_node(end, scope) for end in (node.lower, node.upper))
                self.run_loop(node, range(lower, upper + 1), scope)

    def run_loop(self, node, values, scope):
        for value in values:
            scope[node.variable.name] = value
            try:
                self.run_statement(node.body, scope)
            except _Exit as exit:
                if exit.keyword == "return":
                    raise
                if exit.keyword == "break":
                    return
