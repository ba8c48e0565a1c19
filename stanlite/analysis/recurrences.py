"""Finds the assignments that carry a real value from one iteration of a loop to the next."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stanlite.analysis.expressions import FULL_SLICE, map_tree, normalize_element
from stanlite.analysis.slicing import find_read_names, get_defined_names, iterate_simple_statements
from stanlite.errors import Span
from stanlite.frontend.syntax import (
    Assign,
    Declaration,
    For,
    ForEach,
    Index,
    Slice,
    Statement,
    Variable,
    While,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import REAL


class Recurrences(NamedTuple):
    """What `find_recurrences` finds. Statements are identified by their `id`."""

    assignments: set[int]  # the steps of the recurrences, and the assignments of their initial elements
    accumulators: dict[int, list[Variable]]  # by loop, the reals that it updates and does not otherwise read


def find_recurrences(statements: Sequence[Statement]) -> Recurrences:
    """Return the likely recurrences in `statements`. No result of the program may depend on the answer."""
    steps: list[Assign] = []
    accumulators: dict[int, list[Variable]] = {}
    for loop in walk_tree(tuple(statements)):
        if not isinstance(loop, For | ForEach | While):
            continue
        body = [statement for statement, _ in iterate_simple_statements([loop])]
        local_names = {node.name for node in body if isinstance(node, Declaration)}
        for node in _select_real_assignments(body):
            (name,) = get_defined_names(node)
            if name in local_names or not (reads := _find_cyclic_reads(node, name, body)):
                continue
            if any(read != _remove_spans(node.target) for read in reads):
                steps.append(node)
            elif isinstance(loop, For) and loop.variable.name in get_referenced_names(node.target):
                continue  # each iteration updates a different element
            elif any(name in find_read_names(other) - get_defined_names(other) for other in body):
                steps.append(node)
            elif isinstance(node.target, Variable) and node.target.type == REAL:
                variables = accumulators.setdefault(id(loop), [])
                variables += [] if name in get_referenced_names(tuple(variables)) else [node.target]
    elements = {(*get_defined_names(node), node.target.type) for node in steps}
    initializations = [
        node
        for node in _select_real_assignments([node for node, _ in iterate_simple_statements(statements)])
        if isinstance(node.target, Index)
        and any(
            name in get_defined_names(node) and (type == node.target.type or _has_range(node.target))
            for name, type in elements
        )
    ]
    return Recurrences(set(map(id, steps + initializations)), accumulators)


def _has_range(node: Index) -> bool:
    return any(isinstance(index, Slice) and index != FULL_SLICE for index in node.indexes)


def _select_real_assignments(statements: Sequence[Statement]) -> Iterator[Assign]:
    return (node for node in statements if isinstance(node, Assign) and node.target.type.scalar == "real")


def _find_cyclic_reads(assignment: Assign, name: str, body: Sequence[Statement]) -> list[object]:
    """Return the reads of the variable `name` that `assignment` depends on through the statements `body`."""
    values: list[object] = [assignment.value]
    visited = {name}
    while pending := find_read_names(tuple(values)) - visited:
        visited |= pending
        values += [
            node.value
            for node in body
            if isinstance(node, Assign | Declaration) and get_defined_names(node) & pending
        ]
    reads = []

    def record_read(node: object) -> object | None:
        element = normalize_element(node) if isinstance(node, Index | Variable) else None
        variable = element.base if isinstance(element, Index) else element
        if isinstance(variable, Variable) and variable.name == name:
            reads.append(_remove_spans(node))
            return node
        return None

    map_tree(tuple(values), record_read)
    return reads


def _remove_spans(node: object) -> object:
    element = normalize_element(node) if isinstance(node, Index) else None
    return map_tree(element or node, lambda part: 0 if isinstance(part, Span) else None)
