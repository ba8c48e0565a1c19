"""Symbolic analysis: chooses the order of a sparse factorization, lays out its factor and counts its cost."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from stanlite.sparse.elimination_tree import EliminationTree, build_tree, find_supernodes, list_factor_rows
from stanlite.sparse.layout import EntryIndex, FactorPattern, build_structure
from stanlite.sparse.ordering import build_graph, propose_orders
from stanlite.sparse.structure import (
    COUNT_LIMIT,
    MAX_CHAINED_WIDTH,
    ColumnRun,
    Structure,
)


class _CostModel(NamedTuple):
    """A kernel's cost, in the unit of `Density.cost`. A column of c entries has c² pairs."""

    latencies: tuple[float, float]  # of one level of thin columns: through memory, and in a chained run
    thin: tuple[float, float, float]  # for each column, entry and pair
    supernodal: tuple[float, float, float]

    def estimate_cost(self, tree: EliminationTree, chained_fraction: float = 0.0) -> float:
        def sum_costs(counts: np.ndarray, costs: tuple[float, float, float]) -> float:
            return float(np.polynomial.polynomial.polyval(counts, costs).sum())

        is_thin, latency = tree.levels >= 0, float(np.interp(chained_fraction, (0, 1), self.latencies))
        thin_cost = max(sum_costs(tree.counts[is_thin], self.thin), latency * tree.levels.max())
        return thin_cost + sum_costs(tree.counts[~is_thin], self.supernodal)


_FACTORIZATION = _CostModel((75.0, 60.0), (22.0, 1.0, 1.5), (30.0, 25.0, 0.25))
_ADJOINT = _CostModel((45.0, 25.0), (11.0, 0.0, 2.0), (50.0, 25.0, 0.45))
_SOLVE = _CostModel((28.0, 12.0), (5.0, 2.5, 0.0), (25.0, 1.6, 0.0))
_SOLVES_PER_FACTORIZATION = 5  # in a gradient of a whitened density
_TIE_RATIO = 1.01  # within which a later order wins, since band orders give longer and chained runs


class Analysis(NamedTuple):
    """The order, layout and costs of a factorization. Costs are in the unit of `Density.cost`."""

    order: np.ndarray  # the original index of each permuted one
    positions: np.ndarray  # the inverse of `order`
    structure: Structure
    entry_index: EntryIndex
    nonzero_count: int  # of the factor, without padding
    factorization_cost: float
    adjoint_cost: float
    solve_cost: float

    @property
    def entry_count(self) -> int:
        """The length of an array of values."""
        return len(self.structure.rows)

    def locate_entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the index in an array of values of each entry, of either triangle, in the original order."""
        return self.entry_index.locate_entries(self.positions[rows], self.positions[columns])


def analyze_pattern(pattern: sparse.sparray, max_cost: float = np.inf) -> Analysis | None:
    """Plan the factorization of matrices with the non-zeros of `pattern`, of its transpose and a diagonal.

    Return None, without building the factor's pattern, if one factorization would cost over `max_cost`.
    """
    graph = build_graph(pattern)
    if (choice := _choose_order(graph, max_cost)) is None:
        return None
    order, tree = choice
    is_thin = tree.levels >= 0
    labels = find_supernodes(tree)
    # Thin columns of one level are independent, so the processor overlaps their work.
    schedule = np.lexsort((tree.counts * is_thin, np.where(is_thin, tree.levels, labels), ~is_thin))
    order, counts = order[schedule], tree.counts[schedule]
    factor = FactorPattern(np.cumsum(counts) - counts, counts, list_factor_rows(graph, order, counts))
    structure, entry_index = build_structure(factor, labels[schedule][is_thin.sum() :])
    runs = ColumnRun(*structure.runs.reshape(-1, len(ColumnRun._fields)).T)
    chained_fraction = (
        runs.length @ (runs.is_chained * (runs.width <= MAX_CHAINED_WIDTH)) / max(is_thin.sum(), 1)
    )
    costs = [model.estimate_cost(tree, chained_fraction) for model in (_FACTORIZATION, _ADJOINT, _SOLVE)]
    return Analysis(order, np.argsort(order), structure, entry_index, len(order) + len(factor.rows), *costs)


def _choose_order(graph: sparse.csr_array, max_cost: float) -> tuple[np.ndarray, EliminationTree] | None:
    # A supernode's height is below three times its greatest count c, and such a column costs c³ / 3 pairs.
    max_cost = min(max_cost, _FACTORIZATION.supernodal[2] * (COUNT_LIMIT // 3) ** 3 / 3)
    pair_cost = _FACTORIZATION.supernodal[2]  # the least of any column
    if pair_cost * (graph.nnz / 2) ** 2 / graph.shape[0] > max_cost:  # even with no fill
        return None
    best, best_cost = None, np.inf
    for order in propose_orders(graph):
        tree = build_tree(graph, order, min(max_cost, _TIE_RATIO * best_cost) / pair_cost)
        if tree is None or (cost := _FACTORIZATION.estimate_cost(tree)) > max_cost:
            continue
        cost += _ADJOINT.estimate_cost(tree) + _SOLVES_PER_FACTORIZATION * _SOLVE.estimate_cost(tree)
        if cost < _TIE_RATIO * best_cost:
            best, best_cost = (order, tree), cost
    return best
