"""Construction and normalisation of type-checked expressions."""

from collections.abc import Callable
from typing import Any, TypeVar

from stanlite.errors import Source, Span
from stanlite.frontend.signatures import FunctionSignature, Overload
from stanlite.frontend.syntax import (
    Call,
    Expression,
    Index,
    ProgramBlock,
    Promote,
    Slice,
    Variable,
    get_indexes,
)
from stanlite.frontend.typecheck.calls import resolve_call
from stanlite.frontend.typecheck.expressions import build_index, is_single_index
from stanlite.frontend.typecheck.scope import ProgramContext, Scope
from stanlite.frontend.types import MATRIX, Type
from stanlite.library import OVERLOADS

Tree = TypeVar("Tree")

FULL_SLICE = Slice(None, None)
_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "minus": "-",
    "multiply": "*",
    "divide": "/",
    "elt_multiply": ".*",
    "elt_divide": "./",
    "transpose": "'",
}
_RESHAPES = ("to_vector", "to_row_vector", "transpose")


def build_call(name: str, *arguments: Expression) -> Call:
    """Return the type-checked call of the library function `name`, as an operator if it has one."""
    call = Call(arguments[0].span, name, arguments, _OPERATORS.get(name, ""))
    return resolve_call(call, Scope(ProgramContext(OVERLOADS, {}, {}, set(), []), ProgramBlock.MODEL, {}))


def map_tree(tree: Tree, replace: Callable[[object], object | None]) -> Tree:
    """Return a copy of `tree`, with each node or span replaced by `replace(node)` unless that is None."""

    def visit_node(node: Any) -> Any:
        if (replacement := replace(node)) is not None:
            return replacement
        if not isinstance(node, tuple) or isinstance(
            node, Span | Source | Type | FunctionSignature | Overload
        ):
            return node
        fields = [visit_node(field) for field in node]
        return tuple(fields) if type(node) is tuple else type(node)(*fields)

    return visit_node(tree)


def strip_promotions(node: Expression) -> Expression:
    return strip_promotions(node.value) if isinstance(node, Promote) else node


def is_reshape(node: Expression) -> bool:
    """Return whether `node` rearranges the elements of a matrix or a one-dimensional container."""
    if not (isinstance(node, Call) and node.name in _RESHAPES and isinstance(node.callee, Overload)):
        return False
    return node.arguments[0].type.rank == 1 or node.arguments[0].type == MATRIX


def normalize_element(node: Expression) -> Variable | Index | None:
    """Return `node` as a variable with at most one list of indexes, or None if it has no such form.

    Both `a[j][k]` and `a[:, k][j]` become `a[j, k]`.
    """
    if not isinstance(node, Index):
        return node if isinstance(node, Variable) else None
    base = strip_promotions(node.base)
    while isinstance(base, Call) and is_reshape(base) and base.arguments[0].type.rank == 1:
        base = strip_promotions(base.arguments[0])
    if (inner := normalize_element(base)) is None:
        return None
    remaining, indexes = list(node.indexes), []
    for index in get_indexes(inner):
        if not is_single_index(index) and remaining:
            if index != FULL_SLICE:
                return None
            index = remaining.pop(0)
        indexes.append(index)
    variable = inner.base if isinstance(inner, Index) else inner
    element = build_index(node.span, variable, [*indexes, *remaining])
    assert isinstance(element, Index)
    return element


def find_element(node: Expression) -> Variable | Index | None:
    """Return the normalised element that `node` equals, up to promotion and reshaping, or None."""
    node = strip_promotions(node)
    if isinstance(node, Call) and is_reshape(node):
        return find_element(node.arguments[0])
    return normalize_element(node)


def get_variable_name(element: Variable | Index) -> str:
    """Return the name of the variable in the normalised `element`."""
    variable = element.base if isinstance(element, Index) else element
    assert isinstance(variable, Variable)
    return variable.name
