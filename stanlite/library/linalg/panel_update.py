"""The matrix product in a blocked Cholesky factorization, and its adjoint, with register blocking.

Each of the three loop nests keeps 4 rows by 3 SIMD vectors of sums in registers.
"""

# Each lambda in a loop is called within its own iteration.

from stanlite.dsl import Array, empty, fill, full, get_derivative_order, independent_range, stop_gradient
from stanlite.library.partials import attach_derivative
from stanlite.library.registry import Int

PANEL_WIDTH = 48  # a square block of this size fits in the L1 cache
_LANE_COUNT = 16
_COLUMN_OFFSETS, _ROW_OFFSETS = tuple(range(0, PANEL_WIDTH, _LANE_COUNT)), (0, 1, 2, 3)
_TILE_HEIGHT = len(_ROW_OFFSETS)


def _attach_block_derivative(product: Array, left: Array, right: Array, panel_count: Int) -> None:
    """Attach to `product`, which is `left` times `right`ᵀ, its derivative with respect to `left`.

    `product` is one square block. Only the first `panel_count` panels of the operands' columns are used.
    """
    for panel in range(panel_count):
        for top in range(0, PANEL_WIDTH, _TILE_HEIGHT):
            for lane in independent_range(_LANE_COUNT):
                columns = [panel * PANEL_WIDTH + lane + offset for offset in _COLUMN_OFFSETS]
                rows = [[left[top + u, k] for k in columns] for u in _ROW_OFFSETS]
                for j in range(PANEL_WIDTH):
                    for u, row in enumerate(rows):
                        element = product.view((top + u, j))
                        element += sum([attach_derivative(x, right[j, k]) for x, k in zip(row, columns)])


def compute_panel_products(factor: Array, panel_index: Int, row_count: Int, out: Array) -> None:
    """Set out[i, j] to the dot product of the first s elements of rows i and s + j of `factor`.

    s is the first column of panel `panel_index`, and i runs from s to `row_count`, a multiple of 4.
    `factor` and `out` are row-major, and padded with rows of zeros to a multiple of `PANEL_WIDTH`.
    """
    start = panel_index * PANEL_WIDTH
    transposed = empty((len(factor), PANEL_WIDTH), float, (0, 1))
    fill(transposed[:start], lambda k, j: stop_gradient(factor[start + j, k]))
    for top in range(start, row_count, _TILE_HEIGHT):
        for lane in independent_range(_LANE_COUNT):
            sums = full((_TILE_HEIGHT, len(_COLUMN_OFFSETS)), 0.0)
            for k in range(start):
                for u in _ROW_OFFSETS:
                    for v, offset in enumerate(_COLUMN_OFFSETS):
                        element = sums.view((u, v))
                        element += stop_gradient(factor[top + u, k]) * transposed[k, lane + offset]
            for u in _ROW_OFFSETS:
                for v, offset in enumerate(_COLUMN_OFFSETS):
                    out[top + u, lane + offset] = sums[u, v]
    if get_derivative_order() > 0:
        for top in range(start, row_count, PANEL_WIDTH):
            block = out[top : top + PANEL_WIDTH]
            lower, upper = factor[top : top + PANEL_WIDTH], factor[start : start + PANEL_WIDTH]
            _attach_block_derivative(block, lower, upper, panel_index)
            _attach_block_derivative(block.T, upper, lower, panel_index)
