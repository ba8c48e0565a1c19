"""Inserts statements beside those of a model, and keeps only what they need."""

from collections.abc import Callable, Iterable, Sequence

from stanlite.analysis.factor_graph import Factor
from stanlite.analysis.observations import make_derivation_error
from stanlite.analysis.slicing import compute_backward_slice
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import Block, Call, Program, Statement, Target, get_referenced_names, walk_tree
from stanlite.transforms.normalize import normalize_tree


def slice_updates(
    program: Program, factors: Iterable[Factor], write_update: Callable[[Factor], Sequence[Statement]]
) -> list[Statement]:
    """Return `write_update` of each of the `factors`, with the loops and local variables that it needs."""
    updates: dict[int, list[Statement]] = {}
    for factor in factors:
        updates.setdefault(id(factor.statement), []).extend(write_update(factor))
    available = {node.name for node in get_declarations(program.transformed_parameters)}
    blocks: list[Statement] = []
    for source in (program.transformed_parameters, program.model):
        statements, _ = compute_backward_slice(
            source,
            set(),
            lambda node: updates.get(id(node), ()),
            lambda tree: get_referenced_names(tree) - available,
        )
        if statements:
            blocks.append(Block(statements[0].span, normalize_tree(statements)))
    check_target_unused(tuple(blocks))
    return blocks


def check_target_unused(statements: tuple[Statement, ...]) -> None:
    for node in walk_tree(statements):
        if isinstance(node, Target) or (isinstance(node, Call) and node.kind.increments_target):
            raise make_derivation_error(
                "the likelihood needs a value that reads or changes the target", node.span
            )
