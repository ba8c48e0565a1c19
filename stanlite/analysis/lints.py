"""Warnings about valid programs that probably do not mean what their author intended."""

import math
from collections import defaultdict
from collections.abc import Iterator

from stanlite.analysis.expressions import strip_promotions
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind, split_sum
from stanlite.analysis.slicing import get_defined_names
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Collection,
    CompileWarning,
    Declaration,
    Expression,
    Index,
    Literal,
    Program,
    ProgramBlock,
    Promote,
    SizedType,
    Variable,
    walk_tree,
)
from stanlite.frontend.types import INT
from stanlite.utils.recursion import raise_recursion_limit

# Functions that are linear in all their real arguments jointly.
_LINEAR_FUNCTIONS = (
    "add", "subtract", "minus", "plus", "transpose", "sum", "mean", "cumulative_sum", "head", "tail",
    "segment", "block", "col", "row", "sub_col", "sub_row", "diagonal", "diag_matrix", "reverse",
    "append_row", "append_col", "append_array", "rep_array", "rep_vector", "rep_row_vector", "rep_matrix",
    "to_vector", "to_row_vector", "to_matrix", "to_array_1d", "to_array_2d",
)  # fmt: skip
_PRODUCTS = ("multiply", "elt_multiply", "dot_product", "diag_pre_multiply", "diag_post_multiply")
_QUOTIENTS = ("divide", "elt_divide")
# The bounds on the elements of a constrained type. Other such types are not checked.
_IMPLICIT_BOUNDS = {
    "simplex": (0.0, 1.0),
    "positive_ordered": (0.0, math.inf),
    "ordered": (-math.inf, math.inf),
}


def find_probable_mistakes(program: Program) -> list[CompileWarning]:
    with raise_recursion_limit():
        graph = FactorGraph(program)
        return [
            *_find_integer_divisions(program),
            *_find_missing_jacobians(graph),
            *find_support_mismatches(graph),
        ]


def _find_integer_divisions(program: Program) -> Iterator[CompileWarning]:
    for node in walk_tree(tuple(map(program.get_statements, ProgramBlock))):
        if isinstance(node, Call) and node.operator == "/" and node.type == INT:
            message = "integer division discards the remainder; write 1.0 * a / b to keep it, or a %/% b"
            yield CompileWarning(message, node.span)


def _find_missing_jacobians(graph: FactorGraph) -> Iterator[CompileWarning]:
    """Any term in the same parameters that is not a density is taken for the Jacobian adjustment."""
    find_parameters, affine = graph.dataflow.find_parameters, _AffineAnalysis(graph)
    others = tuple(factor.term for factor in graph.factors if factor.kind is not FactorKind.DENSITY)
    adjusted_names = find_parameters(others)
    for factor in graph.factors:
        if factor.kind is FactorKind.DENSITY and not factor.outcome.data:
            names = find_parameters(factor.outcome)
            if names and not names & adjusted_names and not affine.is_translation(factor.outcome):
                yield CompileWarning(
                    f"this outcome is a nonlinear function of {', '.join(sorted(names))}, so it has the "
                    "stated distribution only if the log of the Jacobian is added to the target",
                    factor.outcome.span,
                )


class _AffineAnalysis:
    """Decides whether expressions are affine in the parameters, through all assignments to a variable."""

    def __init__(self, graph: FactorGraph) -> None:
        self._find_parameters = graph.dataflow.find_parameters
        self._values: dict[str, list[Expression]] = defaultdict(list)
        self._results: dict[tuple[str, str], bool] = {}
        for statement, _ in graph.statements:
            if isinstance(statement, Assign | Declaration) and statement.value:
                for name in get_defined_names(statement):
                    self._values[name].append(statement.value)

    def is_translation(self, node: Expression) -> bool:
        """Return whether `node` is affine, or has an affine summand, as `x[t] - f(x[t - 1])` has."""
        node = strip_promotions(node)
        if isinstance(node, Index):
            return self.is_translation(node.base)
        if isinstance(node, Variable):
            return self._check_values(node.name, "is_translation")
        terms = [strip_promotions(term) for term, _ in split_sum(node)]
        if isinstance(node, Call) and node.operator in ("+", "-") and len(terms) == 1:
            terms = list(map(strip_promotions, node.arguments))  # a sum that broadcasts an operand
        return any(not isinstance(term, Literal) and self.is_affine(term) for term in terms)

    def is_affine(self, node: Expression) -> bool:
        node = strip_promotions(node)
        if not self._find_parameters(node):
            return True
        if isinstance(node, Variable):
            return self._check_values(node.name, "is_affine")
        if isinstance(node, Index):
            return self.is_affine(node.base)
        if isinstance(node, Collection):
            return all(map(self.is_affine, node.items))
        if not (isinstance(node, Call) and isinstance(node.callee, Overload)):
            return False
        is_varying = [bool(self._find_parameters(argument)) for argument in node.arguments]
        return (
            node.name in _LINEAR_FUNCTIONS
            or (node.name in _PRODUCTS and not all(is_varying))
            or (node.name in _QUOTIENTS and not is_varying[1])
        ) and all(map(self.is_affine, node.arguments))

    def _check_values(self, name: str, predicate: str) -> bool:
        """Return whether the method `predicate` holds for all values assigned to `name`, by induction."""
        if (name, predicate) not in self._results:
            self._results[name, predicate] = True
            values = [value for value in self._values[name] if self._find_parameters(value)]
            self._results[name, predicate] = all(map(getattr(self, predicate), values))
        return self._results[name, predicate]


def find_support_mismatches(graph: FactorGraph) -> list[CompileWarning]:
    """Return a warning for each unconditional prior whose support is smaller than its parameter's range."""
    declarations = {node.name: node.declared for node in graph.program.parameters}
    return [
        CompileWarning(
            f"the support of this {factor.density.distribution} prior is smaller than the declared range "
            f"of '{factor.variable}', which causes divergences and rejections; declare it {constraint}",
            factor.span,
        )
        for factor in graph.find_densities(declarations)
        if not factor.conditions
        and (constraint := _describe_constraint(factor, declarations[factor.variable]))
    ]


def _describe_constraint(factor: Factor, declared: SizedType) -> str:
    """Return the constraint that the support of `factor` needs and `declared` lacks, or ""."""
    distribution, truncation = factor.distribution, factor.truncation
    if distribution is None or distribution.is_discrete:
        return ""
    if isinstance(domain := distribution.arguments[0].domain, str):
        return "" if declared.is_constrained else f"with a constrained type, such as {domain}"
    if declared.keyword != declared.type.kind and declared.keyword not in _IMPLICIT_BOUNDS:
        return ""
    implicit_bounds, missing = _IMPLICIT_BOUNDS.get(declared.keyword, (-math.inf, math.inf)), []
    for side, (name, sign) in enumerate((("lower", -1), ("upper", 1))):
        bound = distribution.support[side]
        required = (truncation and truncation[side]) or (
            factor.get_argument(bound) if isinstance(bound, str) else bound
        )
        actual = _get_number(getattr(declared, name) or implicit_bounds[side])
        limit = _get_number(required)
        if sign * actual > sign * limit or (math.isinf(actual) and math.isnan(limit)):
            missing.append(f"{name}={'...' if math.isnan(limit) else format(limit, 'g')}")
    return f"with <{', '.join(missing)}>" if missing else ""


def _get_number(node: object) -> float:
    """Return the value of a number or a signed literal, and NaN for any other expression."""
    if isinstance(node, int | float):
        return node
    if isinstance(node, Literal | Promote):
        return _get_number(node.value)
    if isinstance(node, Call) and node.name == "minus":
        return -_get_number(node.arguments[0])
    return math.nan
