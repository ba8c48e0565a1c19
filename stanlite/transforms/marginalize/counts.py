"""Classifies the terms that read an integer parameter without an upper bound, to bound the tail of its sum.

A sum of log-concave terms decays at least geometrically past its mode. Every other term must be a log
probability, which is at most 0, so that the tail of the former bounds the tail of the whole.
"""

from typing import NamedTuple

from stanlite.errors import Span
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import Call, Conditional, Expression, Promote, Variable, get_referenced_names
from stanlite.frontend.types import INT
from stanlite.transforms.marginalize.expressions import (
    get_linear_form,
    is_log_zero,
    make_number,
    make_refusal,
    make_sum,
)
from stanlite.transforms.marginalize.functions import FunctionTable
from stanlite.transforms.marginalize.scope import GlobalScope, Level

# A negative binomial whose shape is below 1 is not log-concave, but its ratio of terms converges too.
_COUNT_PRIORS = ("poisson", "poisson_log", "neg_binomial", "neg_binomial_2", "neg_binomial_2_log")
_BINOMIALS = ("binomial", "binomial_logit")


class CountTerm(NamedTuple):
    """`minimum` is a query for a value below which the term is log(0). `groups` and `starts` index its rows.

    Row r belongs to the sum `groups[r]`, and the sum g has the rows after `starts[g]` up to `starts[g + 1]`.
    """

    is_concave: bool
    is_prior: bool
    minimum: Expression | None
    groups: Variable
    starts: Variable


def classify_count_term(
    value: Expression, count: Variable, scope: GlobalScope, functions: FunctionTable, span: Span
) -> CountTerm:
    """Classify `value`, a term that reads `count`. Raise CompileError if it has no known upper bound."""
    arrays = [functions.create_variable(stem, INT.add_dimensions(), span) for stem in ("groups", "starts")]
    if isinstance(value, Call) and isinstance(value.callee, Overload) and value.kind.is_density:
        name, arguments = value.distribution, value.arguments
        positions = [k for k, item in enumerate(arguments) if count.name in get_referenced_names(item)]
        is_prior = name in _COUNT_PRIORS and positions == [0]
        if is_prior or (name in _BINOMIALS and positions == [1]):
            slack = [(1, arguments[0])] if is_prior else [(1, arguments[1]), (-1, arguments[0])]
            minimum = make_sum(span, (1, count), *[(-sign, item) for sign, item in slack])
            if minimum.type == INT and scope.get_level(minimum) is not Level.CONTINUOUS:
                return CountTerm(True, is_prior, minimum, *arrays)
        elif name == "normal" and positions in ([0], [1]) and _is_affine(arguments[positions[0]], count):
            return CountTerm(True, True, None, *arrays)
    if not _is_log_probability(value):
        reason = (
            "this term reads an integer without an upper bound, and the tail of its sum cannot be bounded"
        )
        raise make_refusal(reason, span, "declare an upper bound")
    return CountTerm(False, False, None, *arrays)


def _is_affine(node: Expression, count: Variable) -> bool:
    match node:
        case _ if count.name not in get_referenced_names(node):
            return True
        case Promote(value=operand):
            return _is_affine(operand, count)
        case Call(operator="+" | "-", arguments=operands):
            return all(_is_affine(item, count) for item in operands)
        case Call(operator="*", arguments=factors):
            varying = [item for item in factors if count.name in get_referenced_names(item)]
            return len(varying) == 1 and _is_affine(varying[0], count)
    return isinstance(node, Variable)


def _is_log_probability(node: Expression) -> bool:
    if isinstance(node, Conditional):
        return _is_log_probability(node.then) and _is_log_probability(node.otherwise)
    if isinstance(node, Call) and isinstance(node.callee, Overload) and node.kind.is_probability:
        return node.name.endswith(("_lpmf", "_lcdf", "_lccdf"))
    return is_log_zero(node) or node == make_number(0.0, node.span) or get_linear_form((1, node)) == ([], 0)
