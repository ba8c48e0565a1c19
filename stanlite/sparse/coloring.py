"""Groups the columns of a sparse symmetric matrix, so that one product for each group gives every entry."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from stanlite.dsl import Array, copy, full
from stanlite.sparse.ordering import build_graph, order_by_bandwidth, split_dense_rows
from stanlite.sparse.structure import run_compiled


class Coloring(NamedTuple):
    """A star coloring, and how to read the lower triangle from `products[c] = H @ (colors == c)`.

    `H[rows, columns]` is `products[source_colors, source_rows]`.
    """

    colors: np.ndarray
    color_count: int
    rows: np.ndarray
    columns: np.ndarray
    source_colors: np.ndarray
    source_rows: np.ndarray


def _assign_colors(starts: Array, neighbors: Array, order: Array) -> Array:
    """Color by the direct method of Powell and Toint (1979).

    No two columns of a color share a row, other than the rows of earlier colors, which symmetry supplies.
    """
    colors, row_colors = full(order.shape, -1), full(order.shape, -1)
    remaining, count, color = copy(order), len(order), 0
    while count > 0:
        skipped_count = 0
        for position in range(count):
            column = remaining[position]
            index, is_free = starts[column], row_colors[column] != color
            while is_free and index < starts[column + 1]:
                index, is_free = index + 1, row_colors[neighbors[index]] != color
            if is_free:
                colors[column] = row_colors[column] = color
                for entry in range(starts[column], starts[column + 1]):
                    if colors[neighbors[entry]] < 0:
                        row_colors[neighbors[entry]] = color
            else:
                remaining[skipped_count] = column
                skipped_count += 1
        count, color = skipped_count, color + 1
    return colors


def color_pattern(pattern: sparse.sparray) -> Coloring:
    """Color the non-zeros of `pattern`, of its transpose and of a diagonal, in the best of three orders."""
    graph = build_graph(pattern)
    starts, neighbors = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
    kept, dense = split_dense_rows(graph)
    orders = [
        np.argsort(-np.diff(starts), kind="stable"),
        np.concatenate([dense[::-1], kept]),
        np.concatenate([dense[::-1], order_by_bandwidth(graph, kept)]),
    ]
    colors = min((run_compiled(_assign_colors, starts, neighbors, order) for order in orders), key=np.max)
    lower = sparse.tril(graph + sparse.eye_array(len(colors), dtype=bool))
    rows, columns = (indices.astype(np.int64) for indices in lower.coords)
    source_rows = np.where(colors[rows] > colors[columns], rows, columns)
    source_colors = np.minimum(colors[rows], colors[columns])
    return Coloring(colors, int(colors.max()) + 1, rows, columns, source_colors, source_rows)
