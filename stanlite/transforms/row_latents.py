"""Turns the parameters that have an element for each row into outcomes, so that new rows draw their own."""

from stanlite.analysis.dataflow import select_names
from stanlite.analysis.expressions import strip_promotions
from stanlite.analysis.factor_graph import Factor, FactorGraph
from stanlite.analysis.observations import find_likelihood
from stanlite.analysis.slicing import (
    changes_target,
    compute_backward_slice,
    iterate_simple_statements,
    rewrite_statements,
)
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    Declaration,
    Literal,
    Program,
    Statement,
    Variable,
    get_referenced_names,
)
from stanlite.transforms.factor_code import get_axis_sizes


def _get_row_size(node: Declaration) -> str | None:
    size = next(iter(get_axis_sizes(node.declared)), None)
    return size.name if isinstance(size, Variable) else None


def _is_drawable(node: Declaration, densities: list[Factor]) -> bool:
    """Return whether draws from the `densities` of the parameter `node` honour its constraints.

    Those of an integer are checked at each draw instead.
    """
    if node.declared.type.is_discrete:
        return True
    for side in ("lower", "upper"):
        if bound := getattr(node.declared, side):
            limit = strip_promotions(bound)
            supports = {x.distribution and getattr(x.distribution.support, side) for x in densities}
            if not isinstance(limit, Literal) or supports != {limit.value}:
                return False
    return bool(densities) and node.declared.keyword == node.declared.type.kind


def find_row_latents(program: Program) -> tuple[str, list[str]]:
    """Return the size that counts the rows, and the parameters of that size, if those can all be drawn.

    Every outcome must have those rows.
    """
    graph = FactorGraph(program)
    outcomes = {factor.variable for factor in find_likelihood(graph)}
    declared = [x for x in get_declarations((*program.data, *program.transformed_data)) if x.name in outcomes]
    size = _get_row_size(declared[0]) or ""
    latents = [node for node in program.parameters if size in get_referenced_names(node.declared)]
    sizes = get_referenced_names(tuple(get_axis_sizes(node.declared) for node in latents))
    sizes |= get_referenced_names(tuple(node.declared for node in latents if node.declared.type.is_discrete))
    is_valid = (
        all(_get_row_size(node) == size for node in declared)
        and sizes <= {node.name for node in program.data}
        and all(
            _get_row_size(node) == size and _is_drawable(node, graph.find_densities([node.name]))
            for node in latents
        )
    )
    statements = iterate_simple_statements(program.transformed_parameters)
    is_valid &= not any(changes_target(statement) for statement, _ in statements)
    return size, [node.name for node in latents if is_valid]


def _remove_constraints(node: Declaration) -> Declaration:
    declared = node.declared._replace(lower=None, upper=None, offset=None, multiplier=None)
    return node._replace(declared=declared._replace(keyword=declared.type.kind))


def derive_row_latents(program: Program) -> Program:
    """Return `program` with the parameters of `find_row_latents` as data, and their densities first."""
    graph, latents = FactorGraph(program), find_row_latents(program)[1]
    transformed = get_declarations(program.transformed_parameters)
    moved = {
        node.name
        for node in transformed
        if select_names(graph.dataflow.trace_tree(Variable(node.span, node.name))).intersection(latents)
    }
    kept = {node.name for node in transformed} - moved
    definitions = compute_backward_slice(
        program.transformed_parameters, moved, find_names=lambda tree: get_referenced_names(tree) - kept
    )[0]
    unavailable = moved | {node.name for node in get_declarations(program.model)}
    first = {
        id((*factor.ancestors, factor.statement)[0])
        for factor in graph.find_densities(latents)
        if not get_referenced_names((*factor.ancestors, factor.statement)[0]) & unavailable
    }

    def make_local(node: Statement) -> list[Statement]:
        return [_remove_constraints(node) if isinstance(node, Declaration) else node]

    return program._replace(
        data=(
            *program.data,
            *(
                x if x.declared.type.is_discrete else _remove_constraints(x)
                for x in program.parameters
                if x.name in latents
            ),
        ),
        parameters=tuple(node for node in program.parameters if node.name not in latents),
        transformed_parameters=compute_backward_slice(program.transformed_parameters, kept)[0],
        model=(
            *(node for node in program.model if id(node) in first),
            *rewrite_statements(definitions, make_local),
            *(node for node in program.model if id(node) not in first),
        ),
        generated_quantities=(),
    )
