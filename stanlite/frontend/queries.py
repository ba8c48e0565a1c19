"""Queries on a checked syntax tree that both the analyses and the code generator use."""

from collections.abc import Iterable

from stanlite.frontend.syntax import (
    STATEMENT_BLOCKS,
    Assign,
    Call,
    Collection,
    Declaration,
    Expression,
    Index,
    Member,
    Program,
    SizedType,
    Statement,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import INT

SIZE_FUNCTIONS = ("size", "num_elements", "rows", "cols", "dims")  # they read only their argument's shape


def get_declarations(statements: Iterable[Statement]) -> list[Declaration]:
    """Return the declarations among `statements`, without those of nested scopes."""
    return [statement for statement in statements if isinstance(statement, Declaration)]


def find_size_variables(program: Program) -> frozenset[str]:
    """Return the integers in `data` and `transformed data` that the size of some declaration references."""
    sizes = [
        (node.dimensions, node.sizes)
        for node in walk_tree(program.get_statements(*STATEMENT_BLOCKS))
        if isinstance(node, SizedType)
    ]
    referenced = get_referenced_names(tuple(sizes))
    declarations = get_declarations((*program.data, *program.transformed_data))
    return frozenset(
        node.name for node in declarations if node.declared.type == INT and node.name in referenced
    )


def get_assigned_names(target: Expression) -> set[str]:
    """Return the names of the variables that an assignment to `target` modifies."""
    while isinstance(target, Index | Member):
        target = target.base
    if isinstance(target, Collection):
        return {name for item in target.items for name in get_assigned_names(item)}
    assert isinstance(target, Variable)
    return {target.name}


def find_assigned_names(node: object) -> set[str]:
    """Return the names of the variables that any assignment in `node` modifies."""
    return {
        name
        for part in walk_tree(node)
        if isinstance(part, Assign)
        for name in get_assigned_names(part.target)
    }


def get_elementwise_operator(node: Call) -> str | None:
    """Return "+", "-", "*" or "/" if `node` applies that operation element by element, or else None.

    Matrix products and integer division are not such operations. The result never aliases an operand.
    """
    is_scalar = [argument.type.is_scalar for argument in node.arguments]
    if len(is_scalar) == 1:
        return "-" if node.operator == "-" else None
    if node.operator in ("+", "-", ".*") or (node.operator == "*" and any(is_scalar)):
        return node.operator[-1]
    if node.type != INT and (node.operator == "./" or (node.operator == "/" and is_scalar[1])):
        return "/"
    return None
