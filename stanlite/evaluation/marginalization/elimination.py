"""Variable elimination (Dechter 1999) over tables of circuit nodes."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, NoReturn

import numpy as np

from stanlite.evaluation.marginalization.circuit import CircuitBuilder
from stanlite.library.runtime.circuits import LOG_ONE

MAX_TABLE_SIZE = 2**20  # the number of joint values in one sum
MAX_TOTAL_SIZE = 2**24  # that of all sums together, or of all instances of one term

Scope = tuple[int, ...]
"""Integer elements. A table over them is a list of nodes in row-major order."""


class Step(NamedTuple):
    """`table` has the weights of the values of `element`, for each joint value of `parents`.

    `sums` has the total of each of those rows.
    """

    element: int
    parents: Scope
    table: list[int]
    sums: list[int]


def choose_order(
    scopes: Iterable[Scope], sizes: Sequence[int], refuse: Callable[[Scope, int], NoReturn]
) -> list[int]:
    """Order the elements of `scopes`, each time by the smallest table.

    Ties go to the least depth, so that a chain is summed from both ends, in half as many sequential batches.
    `refuse` receives a scope that is too large, and the total size if that is what exceeds its limit.
    """
    neighbors: dict[int, set[int]] = defaultdict(set)
    for scope in scopes:
        for element in scope:
            neighbors[element].update(scope)
    order, total_size = [], 0
    # The weights are integers, so that updates are exact.
    weights = {element: round(1024 * math.log2(sizes[element])) for element in neighbors}
    costs = {element: sum(map(weights.__getitem__, group)) for element, group in neighbors.items()}
    depths = dict.fromkeys(neighbors, 0)
    heap = [(cost, 0, -element) for element, cost in costs.items()]
    heapq.heapify(heap)
    while heap:
        cost, _, element = heapq.heappop(heap)
        group = neighbors[element := -element]
        if cost != costs[element] or not group:
            continue
        total_size += (size := math.prod(map(sizes.__getitem__, group)))
        if size > MAX_TABLE_SIZE or total_size > MAX_TOTAL_SIZE:
            refuse((element, *sorted(group - {element})), total_size * (size <= MAX_TABLE_SIZE))
        order.append(element)
        group.remove(element)
        for other in group:
            added = group - neighbors[other]
            neighbors[other] |= added
            neighbors[other].remove(element)
            costs[other] += sum(map(weights.__getitem__, added)) - weights[element]
            depths[other] = max(depths[other], depths[element] + 1)
            heapq.heappush(heap, (costs[other], depths[other], -other))
        group.clear()
    return order


@lru_cache(maxsize=64)
def get_broadcast_indexes(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[int]:
    """Return, for each entry of a table of `shape`, its index in a table over only `axes`."""
    indexes = np.zeros(shape, np.int64)
    for axis in axes:
        indexes = indexes * shape[axis] + np.arange(shape[axis]).reshape([-1] + [1] * (len(shape) - axis - 1))
    return indexes.ravel().tolist()


def broadcast_table(table: list[int], scope: Scope, full_scope: Scope, sizes: Sequence[int]) -> list[int]:
    """Return `table`, which is over `scope`, as one over `full_scope`."""
    if scope == full_scope:
        return table
    shape = tuple(map(sizes.__getitem__, full_scope))
    return list(map(table.__getitem__, get_broadcast_indexes(shape, tuple(map(full_scope.index, scope)))))


def eliminate_elements(
    factors: dict[Scope, list[list[int]]], order: Sequence[int], sizes: Sequence[int], builder: CircuitBuilder
) -> list[Step]:
    """Sum the product of `factors`, the tables over each scope, into the roots of `builder`."""
    positions = {element: position for position, element in enumerate(order)}
    buckets: list[dict[Scope, list[list[int]]]] = [{} for _ in order]
    for scope, tables in factors.items():
        if scope:
            buckets[min(map(positions.__getitem__, scope))][scope] = tables
    roots, steps = [table[0] for table in factors.get((), ())], []
    for element, bucket in zip(order, buckets):
        size, (parents, table) = sizes[element], _multiply_bucket(element, bucket, sizes, builder)
        if parents:
            sums = [builder.sum_nodes(table[k : k + size]) for k in range(0, len(table), size)]
            buckets[min(map(positions.__getitem__, parents))].setdefault(parents, []).append(sums)
        else:
            roots += (sums := [builder.sum_nodes(table)])
        steps.append(Step(element, parents, table, sums))
    builder.roots.update(roots)
    return steps


def _multiply_bucket(
    element: int, bucket: dict[Scope, list[list[int]]], sizes: Sequence[int], builder: CircuitBuilder
) -> tuple[Scope, list[int]]:
    """Return the other elements in `bucket`, and the product of its tables over those and then `element`."""
    parents = tuple(sorted(set().union(*bucket) - {element}))
    full_scope = (*parents, element)
    tables = [broadcast_table(builder.multiply_tables(bucket[x]), x, full_scope, sizes) for x in bucket]
    return parents, builder.multiply_tables(tables or [[LOG_ONE] * sizes[element]])


Box = tuple[Sequence[int], Sequence[int], int]
"""A node that multiplies a table from the first indexes up to, but without, the second ones."""


def combine_boxes(boxes: Iterable[Box], shape: Sequence[int], builder: CircuitBuilder) -> list[int]:
    """Return the table of `shape` that is the product of `boxes`.

    A box that reaches an end of an axis is stored at its other corner, and spread by a cumulative product. So
    a change point costs time linear in its range, and no term is subtracted.
    """
    corners: dict[tuple[int, ...], dict[tuple[int, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    for starts, stops, node in boxes:
        axes = [
            (1, [start]) if stop == size else (-1, [stop - 1]) if start == 0 else (0, range(start, stop))
            for start, stop, size in zip(starts, stops, shape)
        ]
        directions, ranges = zip(*axes)
        for corner in itertools.product(*ranges):
            corners[directions][corner].append(node)
    tables = []
    for directions, entries in corners.items():
        table = np.full(shape, LOG_ONE)
        for corner, nodes in entries.items():
            table[corner] = builder.multiply_nodes(nodes)
        for axis, direction in enumerate(directions):
            view = np.moveaxis(table, axis, -1)[..., :: direction or 1]
            for index in np.ndindex(view.shape[:-1]) if direction else ():
                view[index] = list(itertools.accumulate(view[index].tolist(), builder.multiply_pair))
        tables.append(table.ravel().tolist())
    return builder.multiply_tables(tables)
