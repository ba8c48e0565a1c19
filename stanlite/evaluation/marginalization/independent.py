"""Sums out, by array operations, the integer elements that share no term with another element."""

from typing import NamedTuple

import numpy as np

from stanlite.evaluation.marginalization.circuit import CircuitBuilder, repeat_rows
from stanlite.library.runtime.circuits import LOG_ONE, LOG_ZERO

MAX_FACTOR_COUNT = 64  # of an element here, since each takes one array operation


class Entries(NamedTuple):
    """The node `nodes[k]` multiplies the weight of the zero-based value `offsets[k]` of `elements[k]`."""

    elements: np.ndarray
    offsets: np.ndarray
    nodes: np.ndarray


class IndependentSums(NamedTuple):
    """`weights` has a node for each value of each of `elements` in turn, and `sums` their total."""

    elements: np.ndarray
    weights: np.ndarray
    sums: np.ndarray


def sum_independent_elements(
    elements: np.ndarray, sizes: np.ndarray, entries: Entries, builder: CircuitBuilder
) -> IndependentSums:
    """Add the sum over each of the sorted `elements`, which have `sizes` values, to the roots."""
    starts = np.cumsum(sizes) - sizes
    cells = starts[np.searchsorted(elements, entries.elements)] + entries.offsets
    weights = np.full(sizes.sum(), LOG_ONE)
    weights[cells[entries.nodes == LOG_ZERO]] = LOG_ZERO
    is_needed = (weights[cells] != LOG_ZERO) & (entries.nodes != LOG_ONE)
    cells, nodes = cells[is_needed], entries.nodes[is_needed]
    nodes = nodes[np.lexsort((nodes, cells))]  # the order of `CircuitBuilder.multiply_nodes`
    cells, ranks = repeat_rows(np.bincount(cells))
    for rank in range(ranks.max(initial=-1) + 1):
        selected, factors = cells[ranks == rank], nodes[ranks == rank]
        weights[selected] = builder.multiply_arrays(weights[selected], factors) if rank else factors

    possible = np.flatnonzero(weights != LOG_ZERO)
    firsts = np.searchsorted(possible, starts)
    arities, sums = np.diff(firsts, append=len(possible)), np.full(len(elements), LOG_ZERO)
    for arity in np.unique(arities[arities > 0]).tolist():
        operands = weights[possible[firsts[arities == arity, None] + np.arange(arity)]]
        sums[arities == arity] = builder.sum_rows(operands) if arity > 1 else operands[:, 0]
    builder.roots.update(sums.tolist())
    return IndependentSums(elements, weights, sums)
