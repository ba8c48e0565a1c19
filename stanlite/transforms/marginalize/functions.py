"""The user-defined functions of a marginalised program: inlinable bodies, copies and outlined statements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from stanlite.analysis.expressions import map_tree
from stanlite.analysis.slicing import get_bodies, iterate_simple_statements, rewrite_statements
from stanlite.errors import Span
from stanlite.frontend.signatures import FunctionSignature, Overload, Parameter
from stanlite.frontend.syntax import (
    Assign,
    Block,
    Call,
    Expression,
    For,
    Function,
    FunctionName,
    If,
    Increment,
    Jump,
    Print,
    Program,
    Return,
    Statement,
    Tilde,
    Truncation,
    Variable,
    walk_tree,
)
from stanlite.frontend.types import INT, REAL, Type
from stanlite.transforms.marginalize.expressions import (
    make_call,
    make_conditional,
    make_conjunction,
    make_index,
    make_number,
    make_size,
    replace_arguments,
)
from stanlite.transforms.marginalize.rejections import replace_partial_function
from stanlite.transforms.templates import get_derived_name

Tree = TypeVar("Tree")

RESULT = "result__"  # the variable that replaces `return` in an inlined function


class FunctionTable:
    """The functions of `program`, whose densities are normalised, and those that the transform defines."""

    def __init__(self, program: Program) -> None:
        self._suffix, self._numbers = get_derived_name(program, ""), itertools.count(1)
        self._bodies = {
            header: body and body._replace(statements=expand_tildes(body.statements))
            for _, header, body in program.functions
        }
        self._original = set(self._bodies)
        self._copies: dict[FunctionSignature, FunctionSignature] = {}

    def create_name(self, stem: str) -> str:
        return f"{stem}{self._suffix}{next(self._numbers)}"

    def create_variable(self, stem: str, type: Type, span: Span) -> Variable:
        return Variable(span, self.create_name(stem), type, type.is_discrete)

    def find_callees(self, tree: object) -> list[FunctionSignature]:
        """Return the functions that `tree` calls, directly or not."""
        trees, headers = [tree], dict[FunctionSignature, None]()
        for item in trees:
            for node in walk_tree(item):
                callee = node.callee if isinstance(node, Call | FunctionName) else None
                if isinstance(callee, FunctionSignature) and callee not in headers:
                    headers[callee] = None
                    trees.append(self._bodies[callee])
        return list(headers)

    def find_bodies(self, tree: object) -> tuple[Block | None, ...]:
        return tuple(self._bodies[header] for header in self.find_callees(tree))

    def get_new_functions(self, tree: object) -> tuple[Function, ...]:
        """Return the functions that `tree` needs and that the original program lacks."""
        headers = [header for header in self.find_callees(tree) if header not in self._original]
        return tuple(Function(header.span, header, self._bodies[header]) for header in headers)

    def find_effects(self, tree: object) -> Iterator[Increment | Print]:
        """Yield the statements in `tree` and its callees that change the target or raise an error."""
        for node in walk_tree((tree, self.find_bodies(tree))):
            if isinstance(node, Increment) or (isinstance(node, Print) and node.keyword != "print"):
                yield node

    def get_inlinable_body(self, node: Expression) -> tuple[Statement, ...] | None:
        """Return the body of the function that `node` calls, assigning to RESULT, if it can be inlined."""
        if not (isinstance(node, Call) and isinstance(node.callee, FunctionSignature)):
            return None
        body = self._bodies[node.callee]
        if body is None or node.callee in self.find_callees(body):
            return None
        statements = remove_exits(body.statements)
        return None if any(isinstance(part, Return) for part in walk_tree(statements)) else statements

    def define_function(
        self, parameters: Sequence[Variable], statements: Sequence[Statement], result: Expression, span: Span
    ) -> FunctionSignature:
        declared = tuple(Parameter(span, node.name, node.type, False) for node in parameters)
        header = FunctionSignature(span, self.create_name("outlined"), declared, result.type)
        self._bodies[header] = self.make_total(Block(span, (*statements, Return(span, result))))
        self._copies[header] = header
        return header

    def make_total(self, tree: Tree) -> Tree:
        """Return `tree` with functions that give NaN, not a rejection, outside their domains."""

        def replace_callee(node: object) -> object | None:
            if not isinstance(node, Call | FunctionName):
                return None
            if isinstance(node, Call):
                node = node._replace(arguments=self.make_total(node.arguments))
            if isinstance(node.callee, FunctionSignature):
                return node._replace(callee=self._copy_function(node.callee))
            return replace_partial_function(node) if isinstance(node, Call) else node

        return map_tree(tree, replace_callee)

    def _copy_function(self, header: FunctionSignature) -> FunctionSignature:
        if header not in self._copies and (body := self._bodies[header]):
            copy = header._replace(name=f"{self.create_name('total')}_{header.name}")
            self._copies[header] = self._copies[copy] = copy
            statements = rewrite_statements(
                body.statements, lambda node: convert_rejection(node, header.kind.is_density)
            )
            self._bodies[copy] = self.make_total(body._replace(statements=statements))
        return self._copies.get(header, header)


def convert_rejection(node: Statement, returns_density: bool) -> list[Statement]:
    """Return `node` without printing and, if its function `returns_density`, with NaN for `reject`."""
    if isinstance(node, Print) and node.keyword == "reject" and returns_density:
        return [Return(node.span, make_number(math.nan, node.span))]
    return [] if isinstance(node, Print) and node.keyword == "print" else [node]


def has_jump(statements: Sequence[Statement], keyword: str) -> bool:
    """Return whether `statements`, the body of a loop, have the jump `keyword` out of that loop."""
    return any(
        isinstance(node, Jump) and node.keyword == keyword and all(isinstance(item, If) for item in ancestors)
        for node, ancestors in iterate_simple_statements(statements)
    )


def _may_exit(node: Statement) -> bool:
    if isinstance(node, If | Block):
        return any(map(_may_exit, get_bodies(node)))
    return isinstance(node, Return | Jump)


def remove_exits(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    """Return `statements` without `return` and `continue`, other than in inner loops.

    The statements after a conditional exit move into the branches that do not exit.
    """
    position = next((index for index, node in enumerate(statements) if _may_exit(node)), None)
    if position is None:
        return tuple(statements)
    before, node, after = statements[:position], statements[position], statements[position + 1 :]

    def extend_block(block: Block | None) -> Block:
        return Block(node.span, remove_exits([*(block.statements if block else ()), *after]))

    match node:
        case Return(span, value) if value:
            return (*before, Assign(span, Variable(span, RESULT, value.type), value))
        case If(span, branches, otherwise):
            branches = tuple((test, extend_block(body)) for test, body in branches)
            return (*before, If(span, branches, extend_block(otherwise)))
        case Block():
            return (*before, extend_block(node))
    return tuple(before)


def expand_tildes(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    """Return `statements` with increments of the target in place of distribution statements."""

    def expand_statement(node: Statement) -> list[Statement]:
        if not isinstance(node, Tilde):
            return [node]
        truncation = [_expand_truncation(node.density, node.truncation)] if node.truncation else []
        return [Increment(node.span, "target", node.density), *truncation]

    return rewrite_statements(statements, expand_statement)


def _expand_truncation(density: Call, truncation: Truncation) -> Statement:
    span, is_library = density.span, isinstance(density.callee, Overload)
    counter = Variable(span, "element__", INT)
    containers = [node for node in density.arguments[: None if is_library else 1] if node.type.rank]

    def get_element(node: Expression) -> Expression:
        return make_index(node, [counter]) if node.type.rank else node

    cdfs = [
        replace_arguments(call, map(get_element, call.arguments)) if is_library else call
        for call in (truncation.at_upper, truncation.at_lower)
        if call
    ]
    outcome = get_element(density.arguments[0])
    pairs = [(truncation.lower, outcome), (outcome, truncation.upper)]
    is_inside = make_conjunction([make_call("<=", low, high) for low, high in pairs if low and high], span)
    log_mass = make_call("log_diff_exp", *cdfs) if len(cdfs) == 2 else cdfs[0]
    term: Expression = make_call("-", make_number(0.0, span), log_mass)
    if is_library:  # the cdf would reject the arguments at which the density is log(0)
        event = replace_arguments(density, map(get_element, density.arguments))
        term = make_conditional(
            make_call("<", make_number(-math.inf, span), event), term, make_number(0.0, span)
        )
    increment = Increment(span, "target", make_conditional(is_inside, term, make_number(-math.inf, span)))
    if not containers:
        return increment
    return For(span, counter, make_number(1, span), make_size(containers[0], 0), Block(span, (increment,)))


def make_total_increment(total: Variable, value: Expression) -> Statement:
    """Return the statement that adds all the numbers in `value` to the real `total`."""
    return Assign(
        value.span,
        total,
        make_call("+", total, value if value.type in (INT, REAL) else make_call("sum_terms", value)),
    )
