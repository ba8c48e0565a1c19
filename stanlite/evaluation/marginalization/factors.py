"""Collects the factors that the terms give to the integer elements, and sums their product."""

import itertools
from collections import defaultdict

import numpy as np

from stanlite.evaluation.marginalization.circuit import CircuitBuilder
from stanlite.evaluation.marginalization.elimination import (
    Box,
    Scope,
    Step,
    combine_boxes,
    eliminate_elements,
)
from stanlite.evaluation.marginalization.independent import (
    MAX_FACTOR_COUNT,
    Entries,
    IndependentSums,
    sum_independent_elements,
)
from stanlite.evaluation.marginalization.instances import UNUSED, Cells, list_scopes
from stanlite.library.runtime.circuits import LOG_ONE


class FactorSet:
    """Factors over the elements of `sizes`. A row of slots has the distinct elements of one factor."""

    def __init__(self, sizes: np.ndarray, builder: CircuitBuilder) -> None:
        self._sizes, self._builder = sizes, builder
        self._tables: list[tuple[Cells, np.ndarray, np.ndarray]] = []
        self._boxes: dict[Scope, list[Box]] = defaultdict(list)

    def add_tables(self, cells: Cells, nodes: np.ndarray, slots: np.ndarray) -> None:
        """Add a factor for each row of `slots`, with one of `nodes` for each of its single values `cells`."""
        self._tables.append((cells, nodes, slots))

    def add_boxes(self, cells: Cells, nodes: np.ndarray, slots: np.ndarray) -> None:
        """Add factors as `add_tables` does, for `cells` that may have several values."""
        is_used, scopes = (slots != UNUSED).tolist(), list_scopes(slots)
        columns = [values[nodes != LOG_ONE].tolist() for values in (*cells, nodes)]
        for row, starts, stops, node in zip(*columns):
            if scopes[row]:
                starts, stops = (list(itertools.compress(ends, is_used[row])) for ends in (starts, stops))
                self._boxes[scopes[row]].append((starts, stops, node))
            else:
                self._builder.roots[node] += 1

    def sum_product(self, order: list[int]) -> tuple[list[Step], IndependentSums]:
        """Add the sum to the builder's roots. `order` is that of elimination, for the coupled elements."""
        sizes, is_independent = self._sizes.tolist(), self._find_independent_elements(order)
        factors: dict[Scope, list[list[int]]] = defaultdict(list)
        entries = [np.empty((3, 0), np.int64)]
        for cells, nodes, slots in self._tables:
            elements = slots.max(axis=1, initial=UNUSED)[cells.rows]
            is_selected = is_independent[elements]
            entries.append(np.stack([elements, cells.starts.sum(axis=1), nodes])[:, is_selected])
            if len(rows := np.unique(cells.rows[(nodes != LOG_ONE) & ~is_selected])):
                starts, stops = (np.searchsorted(cells.rows, ends).tolist() for ends in (rows, rows + 1))
                values = nodes.tolist()
                for scope, start, stop in zip(list_scopes(slots[rows]), starts, stops):
                    factors[scope].append(values[start:stop])
        for scope, boxes in self._boxes.items():
            factors[scope].append(combine_boxes(boxes, [sizes[k] for k in scope], self._builder))
        is_remaining = (self._sizes > 0) & ~is_independent
        is_remaining[[*order, UNUSED]] = False
        steps = eliminate_elements(
            factors, [*np.flatnonzero(is_remaining).tolist(), *order], sizes, self._builder
        )
        elements = np.flatnonzero(is_independent)
        return steps, sum_independent_elements(
            elements, self._sizes[elements], Entries(*np.hstack(entries)), self._builder
        )

    def _find_independent_elements(self, coupled: list[int]) -> np.ndarray:
        counts = np.zeros(len(self._sizes), np.int64)
        for _, _, slots in self._tables:
            counts += np.bincount(slots[slots != UNUSED], minlength=len(counts))
        is_independent = (self._sizes > 0) & (counts <= MAX_FACTOR_COUNT)
        is_independent[[*coupled, *itertools.chain(*self._boxes), UNUSED]] = False
        return is_independent
