"""Cholesky factorization in square tiles, so that each loaded element is reused in several dot products."""

from collections.abc import Sequence

from stanlite.dsl import (
    INF,
    Array,
    check_or_reject,
    compile_time,
    empty,
    full,
    get_derivative_order,
    independent_range,
    real,
    sqrt,
)
from stanlite.library.linalg.panel_update import PANEL_WIDTH, compute_panel_products
from stanlite.library.registry import Int, Kernel, Real

_TILE_SIZE, _MIN_TILED_SIZE = 4, 24
_MIN_BLOCKED_SIZE = 512  # below this, the tiles alone are as fast, since their operands stay in the caches
_CACHE_LINE_LENGTH = 8  # reals in a cache line


@compile_time
def _choose_tile_size(size: Int) -> int:
    """Return the tile size for a matrix of `size` rows: 1 if `size` is small or unknown at compile time."""
    return _TILE_SIZE if isinstance(size, int) and size >= _MIN_TILED_SIZE else 1


def _compute_tile_products(factor: Array, top: Int, left: Int, start: Int, tile_size: int) -> Array:
    """Return the dot products of `tile_size` rows from `top` and from `left`, in columns [start, left)."""
    sums = full((tile_size, tile_size), 0.0)
    for k in range(start, left):
        for u, x in enumerate([factor[top + u, k] for u in range(tile_size)]):
            for v, y in enumerate([factor[left + v, k] for v in range(tile_size)]):
                element = sums.view((u, v))
                element += x * y
    return sums


def _solve_tile(
    values: Sequence[Real], rows: Sequence[Real], inverse_diagonal: Sequence[Real]
) -> tuple[Real, ...]:
    """Solve L x = `values` by forward substitution, for a diagonal tile L.

    `rows` holds the rows of L left of the diagonal, and `inverse_diagonal` the reciprocals of its diagonal.
    """
    solved: tuple[Real, ...] = ()
    for value, row, scale in zip(values, rows, inverse_diagonal):
        solved = (*solved, (value - sum([x * y for x, y in zip(solved, row)])) * scale)
    return solved


def _factorize_columns(
    label: str, get_element: Kernel, start: Int, width: Int, tile_size: int, factor: Array
) -> None:
    """Write `width` columns of `factor` from `start`.

    `get_element(i, j)` is the matrix's element, less the contribution of the columns before `start`.
    """
    padded_size, offsets = len(factor), tuple(range(tile_size))
    for column_offset in range(0, width, tile_size):
        left = start + column_offset
        rows: tuple[Real, ...] = ()
        sums, inverse_diagonal = _compute_tile_products(factor, left, left, start, tile_size), rows
        for u in offsets:
            row = _solve_tile(
                [get_element(left + u, left + v) - sums[u, v] for v in range(u)], rows, inverse_diagonal
            )
            pivot = get_element(left + u, left + u) - sums[u, u] - sum([x * x for x in row])
            is_positive = (pivot > 0.0) & (pivot < INF)
            check_or_reject(is_positive, f"{label} must be positive definite, but a pivot is ", pivot)
            root = sqrt(pivot)
            rows, inverse_diagonal = (*rows, row), (*inverse_diagonal, 1.0 / root)
            for v, x in enumerate((*row, root)):
                factor[left + u, left + v] = x
        panel = empty((padded_size, tile_size))
        for top in range(left + tile_size, padded_size, tile_size):
            sums = _compute_tile_products(factor, top, left, start, tile_size)
            for v in offsets:
                for u in offsets:
                    panel[top + u, v] = sums[u, v]
        for row_offset in independent_range(padded_size - left - tile_size):
            i = left + tile_size + row_offset
            row = _solve_tile(
                [get_element(i, left + v) - panel[i, v] for v in offsets], rows, inverse_diagonal
            )
            for v, x in enumerate(row):
                factor[i, left + v] = x


@compile_time
def _should_use_panels(size: Int, derivative_order: int) -> bool:
    """Return whether to block for the cache. Its loops are ordered for the first derivative only."""
    return isinstance(size, int) and size >= _MIN_BLOCKED_SIZE and derivative_order <= 1


def _round_up(count: Int, multiple: int) -> Int:
    return -(-count // multiple) * multiple


def compute_tiled_cholesky(label: str, a: Array) -> Array:
    """Return the lower Cholesky factor of `a`, reading only its lower triangle.

    The matrix is padded with an identity block to a multiple of the tile size.
    """
    size, tile_size = len(a), _choose_tile_size(len(a))
    padded_size, uses_panels = _round_up(size, tile_size), _should_use_panels(size, get_derivative_order())
    row_count = _round_up(size, PANEL_WIDTH) if uses_panels else padded_size
    # An odd number of cache lines in a row maps the rows of a block to different cache sets.
    row_length = _round_up(row_count, _CACHE_LINE_LENGTH) | _CACHE_LINE_LENGTH if tile_size > 1 else size
    factor = full((row_count, row_length), 0.0, (0, 1))

    def get_element(i: Int, j: Int) -> Real:
        return a[i, j] if tile_size == 1 or i < size else real(i == j)

    if not uses_panels:
        _factorize_columns(label, get_element, 0, padded_size, tile_size, factor)
        return factor[:size, :size]
    products = full((row_count, PANEL_WIDTH), 0.0, (0, 1))
    for panel_index in range(row_count // PANEL_WIDTH):
        start = panel_index * PANEL_WIDTH
        compute_panel_products(factor, panel_index, padded_size, products)
        _factorize_columns(
            label,
            lambda i, j: get_element(i, j) - products[i, j - start],  # noqa: B023
            start,
            min(PANEL_WIDTH, padded_size - start),
            tile_size,
            factor[:padded_size],
        )
    return factor[:size, :size]
