"""Builders of typed expressions that simplify integer arithmetic and conditions."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from stanlite.errors import CompileError, Span
from stanlite.frontend.signatures import FunctionSignature, Overload
from stanlite.frontend.syntax import (
    Call,
    Conditional,
    Expression,
    Index,
    Literal,
    Logical,
    ProgramBlock,
    Promote,
    SizedType,
    Slice,
    Variable,
)
from stanlite.frontend.typecheck.calls import resolve_call
from stanlite.frontend.typecheck.expressions import build_index, is_single_index
from stanlite.frontend.typecheck.scope import ProgramContext, Scope
from stanlite.frontend.types import INT, REAL, Type
from stanlite.transforms.templates import DERIVED_LIBRARY

_OPERATOR_NAMES = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "<": "logical_lt",
    "<=": "logical_lte",
    "==": "logical_eq",
    "!": "logical_negation",
}
_SCOPE = Scope(ProgramContext(DERIVED_LIBRARY, {}, {}, set(), []), ProgramBlock.MODEL, {})


def make_refusal(reason: str, span: Span, hint: str | None = None) -> CompileError:
    return CompileError(f"cannot sum out the integer parameters: {reason}", span, hint)


def get_key(node: object) -> Hashable:
    """Return a value that is equal for trees that differ only in their spans and data levels."""
    match node:
        case Span() | Type() | Overload() | bool():
            return None
        case Variable(name=name) | FunctionSignature(name=name):
            return name
        case tuple():
            return (type(node).__name__, *map(get_key, node))
    return node


def replace_arguments(call: Call, arguments: Iterable[Expression]) -> Call:
    """Return the library function `call` on other `arguments`, whose types may select another overload."""
    return resolve_call(call._replace(arguments=tuple(arguments)), _SCOPE)


def make_call(name: str, *arguments: Expression) -> Call:
    """Return the call of `name`, which is an operator or a function of the library."""
    operator = name if name in _OPERATOR_NAMES else ""
    return replace_arguments(
        Call(arguments[0].span, _OPERATOR_NAMES.get(name, name), (), operator), arguments
    )


def make_number(value: float, span: Span) -> Expression:
    literal = Literal(span, abs(value), INT if isinstance(value, int) else REAL)
    return replace_arguments(Call(span, "minus", (), "-"), [literal]) if value < 0 else literal


def split_observation_tag(node: object) -> tuple[Expression, ...]:
    """Return the index and the term of `node` if it is a call of `tag_observation`, or else nothing."""
    is_tag = isinstance(node, Call) and isinstance(node.callee, Overload) and node.name == "tag_observation"
    return node.arguments if isinstance(node, Call) and is_tag else ()


def is_log_zero(node: Expression) -> bool:
    return get_key(node) == get_key(make_number(-math.inf, node.span)) or (
        isinstance(node, Call) and node.name == "negative_infinity"
    )


def make_index(base: Expression, indexes: Sequence[Expression | Slice]) -> Expression:
    if not indexes:
        return base
    if isinstance(base, Index) and all(map(is_single_index, base.indexes)):
        return build_index(base.span, base.base, [*base.indexes, *indexes])
    return build_index(base.span, base, list(indexes))


def make_sized_type(type: Type, sizes: Sequence[Expression], span: Span) -> SizedType:
    """Return the unconstrained `type`, with one of `sizes` for each axis."""
    return SizedType(span, type.kind, type, tuple(sizes[: type.depth]), tuple(sizes[type.depth :]))


def make_size(container: Expression, axis: int) -> Expression:
    """Return the run-time size of `container` along the zero-based `axis`."""
    if container.type.depth == 0 and container.type.rank == 2:
        return make_call(("rows", "cols")[axis], container)
    if axis == 0:
        return make_call("size", container)
    return make_index(make_call("dims", container), [make_number(axis + 1, container.span)])


# Conditions


def make_conditional(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    if isinstance(condition, Literal):
        return then if condition.value else otherwise
    if get_key(then) == get_key(otherwise):
        return then
    data = condition.data and then.data and otherwise.data
    return Conditional(condition.span, condition, then, otherwise, then.type, data)


def make_conjunction(conditions: Iterable[Expression], span: Span) -> Expression:
    result: Expression | None = None
    for condition in conditions:
        if not isinstance(condition, Literal):
            result = Logical(span, "&&", result, condition, INT, False) if result else condition
        elif not condition.value:
            return condition
    return result or make_number(1, span)


def split_condition(condition: Expression, is_true: bool = True) -> list[Expression]:
    """Return conditions that all hold exactly when the truth of `condition` is `is_true`."""
    match condition:
        case Logical(_, operator, left, right) if (operator == "&&") == is_true:
            return split_condition(left, is_true) + split_condition(right, is_true)
        case Call(operator="!", arguments=(operand,)) if operand.type == INT:
            return split_condition(operand, not is_true)
    return [condition if is_true else make_call("!", condition)]


Path = tuple[Expression, ...]
"""The conditions under which a subexpression is evaluated."""


def map_with_path(
    node: Expression, replace: Callable[[Expression, Path], Expression | None], path: Path = ()
) -> Expression:
    """Return `node` with each outermost subexpression replaced by `replace(it, path)`, if not None."""
    if (replacement := replace(node, path)) is not None:
        return replacement

    def visit_child(child: Expression, *conditions: Expression) -> Expression:
        return map_with_path(child, replace, (*path, *conditions))

    match node:
        case Conditional(_, condition, then, otherwise):
            return node._replace(
                condition=visit_child(condition),
                then=visit_child(then, *split_condition(condition)),
                otherwise=visit_child(otherwise, *split_condition(condition, False)),
            )
        case Logical(_, operator, left, right):
            conditions = split_condition(left, operator == "&&")
            return node._replace(left=visit_child(left), right=visit_child(right, *conditions))
    return map_children(node, visit_child)


def map_children(node: Expression, visit: Callable[[Expression], Expression]) -> Expression:
    """Return `node` with `visit` applied to each of its direct subexpressions."""

    def visit_field(field: object) -> object:
        if isinstance(field, Expression):
            return visit(field)
        if isinstance(field, Slice) or type(field) is tuple:
            return tuple.__new__(type(field), [visit_field(item) for item in field])
        return field

    return tuple.__new__(type(node), [visit_field(field) for field in node])


# Linear forms


class LinearForm(NamedTuple):
    """The sum of `constant` and of `parts`, each an expression with a non-zero coefficient."""

    parts: list[tuple[int, Expression]]
    constant: int


def get_linear_form(*summands: tuple[int, Expression]) -> LinearForm:
    """Return the sum of the scalar `summands`, each with its coefficient, with equal parts collected."""
    parts: dict[Hashable, tuple[int, Expression]] = {}
    constant, pending = 0, list(reversed(summands))
    while pending:
        coefficient, node = pending.pop()
        match node:
            case Literal(value=int() as value):
                constant += coefficient * value
            case Promote(value=operand):
                pending.append((coefficient, operand))
            case Call(operator="-", arguments=(operand,)):
                pending.append((-coefficient, operand))
            case Call(operator="+" | "-" as sign, arguments=(left, right)):
                pending += [(coefficient if sign == "+" else -coefficient, right), (coefficient, left)]
            case _:
                key = get_key(node)
                parts[key] = (parts.get(key, (0, node))[0] + coefficient, node)
    return LinearForm([part for part in parts.values() if part[0]], constant)


def make_sum(span: Span, *summands: tuple[int, Expression], constant: int = 0) -> Expression:
    """Return the simplified sum of `constant` and `summands`, each with its coefficient."""
    form = get_linear_form(*summands)
    constant += form.constant
    parts = sorted(form.parts, key=lambda part: part[0] < 0)
    parts += [(1 if constant > 0 else -1, make_number(abs(constant), span))] if constant else []
    result: Expression | None = None
    for coefficient, node in parts:
        if abs(coefficient) > 1:
            node = make_call("*", make_number(abs(coefficient), span), node)
        if result or coefficient < 0:
            node = make_call("+" if coefficient > 0 else "-", result or make_number(0, span), node)
        result = node
    return result or make_number(0, span)
