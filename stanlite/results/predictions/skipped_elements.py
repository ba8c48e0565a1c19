"""Refuses replicates of elements that have a distribution for only some values of the integers."""

from collections.abc import Mapping, Sequence

import numpy as np

from stanlite.analysis.dataflow import select_names
from stanlite.analysis.factor_graph import Factor, FactorGraph
from stanlite.analysis.observations import find_likelihood, make_derivation_error
from stanlite.analysis.slicing import get_bodies, iterate_simple_statements
from stanlite.frontend.syntax import If, Program
from stanlite.results.blocks import split_range
from stanlite.results.io.array_files import release_pages

_HINT = (
    "give it one for every value, as in 'y[n] ~ poisson(z[n] * rate)'; "
    "or write a point mass as 'else if (y[n] != 0) target += negative_infinity();'"
)


def _count_nans(values: np.ndarray) -> np.ndarray:
    """Return the number of NaN draws of each element. `values` may be a large memory map."""
    counts = np.zeros(values.shape[2:], int)
    for rows in split_range(values.shape[1], values[:, :1].size):
        counts += np.isnan(values[:, rows]).sum(axis=(0, 1))
        release_pages([values])
    return counts


def check_skipped_elements(
    program: Program, replicates: Mapping[str, np.ndarray], failure_count: int
) -> None:
    """Refuse if `replicates` are NaN, beyond `failure_count` draws, since an integer skips a statement.

    A bound or a `reject` may then determine the outcome, but defines no distribution to draw from.
    """
    nan_counts = {name: _count_nans(values) for name, values in replicates.items()}
    names = {name for name, counts in nan_counts.items() if (counts > failure_count).any()}
    if not names:
        return
    graph = FactorGraph(program)
    factors = find_likelihood(graph)
    integers = {node.name for node in program.integer_parameters}
    integers |= {x.name for x in program.data if x.name in replicates and x.declared.type.is_discrete}
    for factor in (factor for factor in factors if factor.variable in names):
        name, others = factor.variable, integers - {factor.variable}
        counts, draw_count = nan_counts[name], np.prod(replicates[name].shape[:2])
        is_varying = ((counts > failure_count) & (counts < draw_count)).any()
        siblings = [other for other in factors if other.variable == name]
        for node in factor.ancestors:
            if not isinstance(node, If):
                controls = graph.dataflow.trace_controls(factor.ancestors) if is_varying else set()
            elif is_varying or _has_empty_branch(node, siblings):
                controls = graph.dataflow.trace_tree(tuple(condition for condition, _ in node.branches))
            else:
                continue
            if selectors := select_names(controls) & others:
                reason = f"'{name}' has no distribution for some values of '{min(selectors)}'"
                raise make_derivation_error(reason, factor.span, _HINT)


def _has_empty_branch(node: If, factors: Sequence[Factor]) -> bool:
    """Return whether some branch of `node`, or its missing `else`, has none of `factors`."""
    statements = {id(factor.statement) for factor in factors}
    return node.otherwise is None or any(
        statements.isdisjoint(id(statement) for statement, _ in iterate_simple_statements([body]))
        for body in get_bodies(node)
    )
