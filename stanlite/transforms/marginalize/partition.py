"""Divides a program into the statements that depend on its integer parameters and those that do not."""

from collections.abc import Sequence
from typing import NamedTuple

from stanlite.analysis.dataflow import list_controls
from stanlite.analysis.slicing import (
    compute_backward_slice,
    get_defined_names,
    iterate_simple_statements,
    rewrite_statements,
)
from stanlite.errors import Span
from stanlite.frontend.queries import find_assigned_names, get_declarations
from stanlite.frontend.syntax import (
    Jump,
    Program,
    Statement,
    Target,
    get_referenced_names,
    walk_tree,
)
from stanlite.transforms.marginalize.expressions import make_refusal


class Partition(NamedTuple):
    """`independent` is the program without the statements that depend on an integer parameter.

    `transformed_parameters` and `model` have those statements, with the ones that compute their local
    variables. The latter, whose spans are in `shared`, are in `independent` too. `dependent_names` are
    the variables that depend on an integer parameter.
    """

    independent: Program
    transformed_parameters: tuple[Statement, ...]
    model: tuple[Statement, ...]
    shared: frozenset[Span]
    dependent_names: set[str]


def partition_program(program: Program, integers: set[str]) -> Partition:
    """Partition `program` by the integer parameters named `integers`. The analysis is flow-insensitive."""
    blocks = (program.transformed_parameters, program.model)
    for node in walk_tree((*blocks, program.functions)):
        if isinstance(node, Target):
            raise make_refusal("'target()' has no single value while they are summed over", node.span)
    outputs = {node.name: node for node in get_declarations(blocks[0])}
    moved = {name for name, node in outputs.items() if node.declared.type.contains_scalar("int")}
    while True:
        names, first_spans = _find_dependent_statements(blocks[0], integers | moved)
        moved = names & outputs.keys()
        available = outputs.keys() - moved
        first_slice = _slice_statements(blocks[0], first_spans, available)
        if not (unfinished := _find_early_reads(blocks[0], first_slice) & available):
            break
        moved |= unfinished
    model_names, model_spans = _find_dependent_statements(blocks[1], integers | moved)
    spans = first_spans | model_spans
    second_slice = _slice_statements(blocks[1], spans, available)
    first, second = (
        rewrite_statements(block, lambda node: [node] * (node.span not in spans)) for block in blocks
    )
    parameters = tuple(node for node in program.parameters if node.name not in integers)
    return Partition(
        program._replace(parameters=parameters, transformed_parameters=first, model=second),
        first_slice,
        second_slice,
        frozenset(_collect_spans((*first_slice, *second_slice)) - spans),
        names | model_names,
    )


def _collect_spans(statements: Sequence[Statement]) -> set[Span]:
    return {node.span for node, _ in iterate_simple_statements(statements)}


def _find_dependent_statements(
    statements: Sequence[Statement], names: set[str]
) -> tuple[set[str], set[Span]]:
    """Return the variables and the spans of the simple statements that depend on the variables `names`."""
    inputs = [
        (node, get_referenced_names((node, *[test for test, _ in list_controls(ancestors)])))
        for node, ancestors in iterate_simple_statements(statements)
        if not isinstance(node, Jump)
    ]
    while True:
        dependent = [node for node, referenced in inputs if (referenced | get_defined_names(node)) & names]
        if (extended := names.union(*map(get_defined_names, dependent))) == names:
            return names, {node.span for node in dependent}
        names = extended


def _slice_statements(
    statements: Sequence[Statement], spans: set[Span], available: set[str]
) -> tuple[Statement, ...]:
    """Return the statements at `spans`, and those that compute their inputs other than `available`."""
    selected = [node for node, _ in iterate_simple_statements(statements) if node.span in spans]
    return compute_backward_slice(
        statements,
        set().union(*map(get_defined_names, selected)),
        lambda node: [node] * (node.span in spans and not get_defined_names(node)),
        lambda tree: get_referenced_names(tree) - available,
    )[0]


def _find_early_reads(statements: Sequence[Statement], selected: Sequence[Statement]) -> set[str]:
    """Return the variables that `selected`, a slice of `statements`, may read before they are final."""
    positions = {node.span: position for position, node in enumerate(statements)}
    return {
        name
        for node in selected
        for name in get_referenced_names(node)
        & find_assigned_names(tuple(statements[positions[node.span] :]))
    }
