"""The elimination tree of a symmetric pattern (Liu 1990), the pattern of its factor, and its supernodes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from stanlite.dsl import Array, empty, full
from stanlite.sparse.structure import BLOCK_WIDTH, MAX_THIN_WIDTH, Vector, run_compiled

# The greatest ratio of stored entries to non-zeros at which a supernode grows: to fill a block, and otherwise
_MAX_PADDING_IN_BLOCK, _MAX_PADDING = 1.5, 1.15


class EliminationTree(NamedTuple):
    """Arrays with an element for each column of a factor."""

    parents: Vector  # or -1
    counts: Vector  # of entries below the diagonal
    levels: Vector  # the length of the longest path from a leaf, or -1 if the column is not thin


def _traverse_rows(
    starts: Array,
    neighbors: Array,
    order: Array,
    max_count: int,
    tree: EliminationTree,
    cursors: Array,
    rows: Array,
) -> bool:
    """Fill `tree`, unless the sum of its squared counts exceeds `max_count`.

    If there are `cursors`, write each column's rows to `rows` from its cursor on.
    """
    parents, counts, levels = tree
    positions, last_rows, square_sum = empty(order.shape, int), empty(order.shape, int), 0
    for row in range(len(order)):
        positions[order[row]] = row
    for row in range(len(order)):
        parents[row], counts[row], levels[row], last_rows[row] = -1, 0, 0, row
        for index in range(starts[order[row]], starts[order[row] + 1]):
            column = positions[neighbors[index]]
            while column < row and last_rows[column] != row:
                if len(cursors) > 0:
                    rows[cursors[column] + counts[column]] = row
                square_sum += 2 * counts[column] + 1
                last_rows[column], counts[column] = row, counts[column] + 1
                if parents[column] < 0:
                    parents[column] = row
                column = parents[column]
        if square_sum > max_count:
            return False
    for column in range(len(order)):
        if counts[column] > MAX_THIN_WIDTH:
            levels[column] = -1
        parent = parents[column]
        if parent >= 0 and levels[parent] >= 0:
            levels[parent] = -1 if levels[column] < 0 else max(levels[parent], levels[column] + 1)
    return True


def _run_traversal(
    graph: sparse.csr_array, order: np.ndarray, max_count: float, cursors: np.ndarray, rows: np.ndarray
) -> EliminationTree | None:
    tree = EliminationTree(*np.zeros((3, len(order)), np.int64))
    arrays = [array.astype(np.int64) for array in (graph.indptr, graph.indices, order)]
    is_complete = run_compiled(_traverse_rows, *arrays, int(min(max_count, 2**62)), tree, cursors, rows)
    return tree if is_complete else None


def build_tree(graph: sparse.csr_array, order: np.ndarray, max_square_sum: float) -> EliminationTree | None:
    """Return the tree of `graph` in `order`, or None once its squared counts sum to over `max_square_sum`."""
    return _run_traversal(graph, order, max_square_sum, np.empty(0, np.int64), np.empty(0, np.int64))


def list_factor_rows(graph: sparse.csr_array, order: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the sorted rows below the diagonal of each column of the factor, concatenated."""
    rows = np.empty(counts.sum(), np.int64)
    _run_traversal(graph, order, np.inf, np.cumsum(counts) - counts, rows)
    return rows


def _merge_columns(tree: EliminationTree, tops: Array, ranks: Array) -> None:
    parents, counts, levels = tree
    size = len(parents)
    widths, nonzero_counts, subtree_sizes = full((size,), 1), counts + 1, full((size,), 1)
    for column in range(size):
        parent, tops[column] = parents[column], column
        if levels[column] >= 0 or parent < 0:
            continue
        subtree_sizes[parent] += subtree_sizes[column]
        width, nonzero_count = (
            widths[column] + widths[parent],
            nonzero_counts[column] + nonzero_counts[parent],
        )
        limit = _MAX_PADDING_IN_BLOCK if widths[column] % BLOCK_WIDTH > 0 else _MAX_PADDING
        if width * counts[parent] + width * (width + 1) // 2 <= limit * nonzero_count:
            tops[column], widths[parent], nonzero_counts[parent] = parent, width, nonzero_count
    cursors, root_cursor = empty((size,), int), 0
    for column in reversed(range(size)):
        parent = parents[column]
        if levels[column] >= 0:
            continue
        tops[column] = tops[tops[column]]
        if parent < 0:
            ranks[column], root_cursor = root_cursor, root_cursor - subtree_sizes[column]
        else:
            ranks[column] = cursors[parent]
            cursors[parent] -= subtree_sizes[column]
        cursors[column] = ranks[column] - 1


def find_supernodes(tree: EliminationTree) -> np.ndarray:
    """Return a label for each column that is not thin, which sorts their supernodes in postorder.

    A supernode takes in a child if that stores few zeros (Ashcraft and Grimes 1989).
    """
    tops, ranks = np.zeros((2, len(tree.parents)), np.int64)
    run_compiled(_merge_columns, tree, tops, ranks)
    return ranks[tops]
