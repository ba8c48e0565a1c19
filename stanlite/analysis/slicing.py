"""Traversal, rewriting and backward slicing of statement lists."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from stanlite.frontend.queries import SIZE_FUNCTIONS, get_assigned_names
from stanlite.frontend.syntax import (
    Assign,
    Block,
    Call,
    Declaration,
    For,
    ForEach,
    If,
    Increment,
    Jump,
    Program,
    Statement,
    Tilde,
    Variable,
    While,
    get_referenced_names,
    walk_tree,
)

Replace = Callable[[Statement], Sequence[Statement]]
"""Returns the statements that replace a simple statement."""


class NestedStatement(NamedTuple):
    """A simple statement, with the loops and conditionals that enclose it, outermost first."""

    statement: Statement
    ancestors: tuple[Statement, ...]


def get_defined_names(node: Statement) -> set[str]:
    """Return the variables that the simple statement `node` declares or assigns to."""
    if isinstance(node, Declaration):
        return {node.name}
    return get_assigned_names(node.target) if isinstance(node, Assign) else set()


def find_read_names(tree: object) -> set[str]:
    """Return the variables that `tree` references, other than as the argument of a size function."""
    nodes = list(walk_tree(tree))
    size_arguments = {
        id(node.arguments[0]) for node in nodes if isinstance(node, Call) and node.name in SIZE_FUNCTIONS
    }
    return {node.name for node in nodes if isinstance(node, Variable) and id(node) not in size_arguments}


def get_bodies(node: Statement) -> Sequence[Statement]:
    """Return the children of the compound statement `node`."""
    if isinstance(node, If):
        return [body for _, body in node.branches] + ([node.otherwise] if node.otherwise else [])
    if isinstance(node, For | ForEach | While):
        return [node.body]
    return node.statements if isinstance(node, Block) else []


def iterate_simple_statements(
    statements: Iterable[Statement], ancestors: tuple[Statement, ...] = ()
) -> Iterator[NestedStatement]:
    for node in statements:
        if isinstance(node, Block):
            yield from iterate_simple_statements(node.statements, ancestors)
        elif isinstance(node, If | For | ForEach | While):
            yield from iterate_simple_statements(get_bodies(node), (*ancestors, node))
        else:
            yield NestedStatement(node, ancestors)


def flatten_blocks(statements: Iterable[Statement]) -> list[Statement]:
    """Return `statements`, with each plain block replaced by its contents."""
    return [
        statement
        for node in statements
        for statement in (flatten_blocks(node.statements) if isinstance(node, Block) else [node])
    ]


def rewrite_statements(statements: Iterable[Statement], replace: Replace) -> tuple[Statement, ...]:
    """Apply `replace` to each simple statement except jumps, and drop compound statements left empty."""

    def rewrite_block(block: Block) -> Block:
        return block._replace(statements=rewrite_statements(block.statements, replace))

    kept: list[Statement] = []
    for node in statements:
        match node:
            case Block():
                if (block := rewrite_block(node)).statements:
                    kept.append(block)
            case If(span, branches, otherwise):
                branches = tuple((condition, rewrite_block(body)) for condition, body in branches)
                otherwise = otherwise and rewrite_block(otherwise)
                if any(body.statements for _, body in branches) or (otherwise and otherwise.statements):
                    kept.append(If(span, branches, otherwise))
            case For() | ForEach() | While():
                loop = node._replace(body=rewrite_block(node.body))
                if any(not isinstance(child, Jump) for child, _ in iterate_simple_statements([loop])):
                    kept.append(loop)
            case Jump():
                kept.append(node)
            case _:
                kept += replace(node)
    return tuple(kept)


def compute_backward_slice(
    statements: Sequence[Statement],
    needed: set[str],
    insert: Replace = lambda node: (),
    find_names: Callable[[object], set[str]] = get_referenced_names,
) -> tuple[tuple[Statement, ...], set[str]]:
    """Return the `statements` that the `needed` variables depend on, and all the variables involved.

    The slice also has `insert(node)` at each simple statement, and what that depends on. `find_names` gives
    the dependencies of a tree. The analysis is flow-insensitive: it keeps every assignment to a variable.
    """

    def select_statements(node: Statement) -> list[Statement]:
        return [*insert(node), node] if get_defined_names(node) & needed else list(insert(node))

    simple_statements = [node for node, _ in iterate_simple_statements(statements)]
    needed = set(needed)
    while True:
        for node in reversed(simple_statements):  # so that a chain of assignments takes one round
            if not needed.isdisjoint(get_defined_names(node)):
                needed |= find_names(node)
        kept = rewrite_statements(statements, select_statements)
        if (names := find_names(kept) | needed) == needed:
            return kept, needed
        needed = names


class DefinitionIndex:
    """An index of top-level `statements`, which makes a slice of them cost no more than its own size."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.positions = {id(node): position for position, node in enumerate(statements)}
        self._definitions: dict[str, list[int]] = {}
        for position, statement in enumerate(statements):
            for node, _ in iterate_simple_statements([statement]):
                for name in get_defined_names(node):
                    self._definitions.setdefault(name, []).append(position)

    def select_candidates(self, names: set[str], end: int, required: Iterable[int] = ()) -> list[Statement]:
        """Return the statements before `end` that `names` or those at `required` may depend on, and those."""
        selected: set[int] = set()
        visited: set[str] = set()
        pending = list(required)
        while True:
            for name in names - visited:
                pending += takewhile(end.__gt__, self._definitions.get(name, ()))
            visited |= names
            added = set(pending) - selected
            if not added:
                return [self.statements[position] for position in sorted(selected)]
            selected |= added
            names, pending = get_referenced_names(tuple(self.statements[n] for n in added)), []


def find_dependencies(program: Program, tree: object) -> set[str]:
    """Return the variables that `tree` references, and those that `program` computes them from."""
    return compute_backward_slice(program.up_to_model, get_referenced_names(tree))[1]


def changes_target(node: Statement) -> bool:
    """Return whether the simple statement `node` increments the target, directly or through a call."""
    return isinstance(node, Tilde | Increment) or any(
        isinstance(call, Call) and call.kind.increments_target for call in walk_tree(node)
    )


def slice_target(program: Program) -> Program:
    """Return `program` with only the transformed parameters and model statements that the target needs."""

    def keep_term(node: Statement) -> list[Statement]:
        return [node] if changes_target(node) and not get_defined_names(node) else []

    blocks = (program.transformed_parameters, program.model)
    statements = (*blocks[0], *blocks[1])
    needed = {
        name
        for node, _ in iterate_simple_statements(statements)
        if changes_target(node)
        for name in get_defined_names(node)
    }
    needed = compute_backward_slice(statements, needed, keep_term)[1]
    transformed, model = (compute_backward_slice(block, needed, keep_term)[0] for block in blocks)
    return program._replace(transformed_parameters=transformed, model=model, generated_quantities=())
