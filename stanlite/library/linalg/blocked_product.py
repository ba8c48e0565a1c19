"""The product of two large matrices, with register blocking."""

import math
from collections.abc import Callable

from stanlite.dsl import (
    Array,
    compile_time,
    empty,
    fill,
    full,
    get_derivative_order,
    real,
    stop_gradient,
)
from stanlite.library.partials import attach_derivative
from stanlite.library.registry import Int, Real

_MAX_BLOCK_WIDTH = 6  # two SIMD accumulators per column, plus the operands, fill 16 registers
_PANEL_WIDTH = 256  # columns of the product that stay in the cache across all blocks
_ROW_PADDING_THRESHOLD = 92  # shorter loops have a SIMD width of 4 on most processors
_MIN_SIZE, _MIN_MULTIPLICATION_COUNT = 8, 10_000


@compile_time
def should_use_blocks(rows: Int, inner: Int, columns: Int) -> bool:
    """Return whether the product is large enough for blocking. False for sizes unknown at compile time."""
    sizes = rows, inner, columns
    return (
        all(isinstance(n, int) and n >= _MIN_SIZE for n in sizes)
        and math.prod(sizes) >= _MIN_MULTIPLICATION_COUNT
    )


@compile_time
def _choose_blocks(column_count: int) -> tuple[int, int]:
    """Return the number and width of the blocks that cover `column_count` columns."""
    block_count = -(-column_count // _MAX_BLOCK_WIDTH)
    return block_count, -(-column_count // block_count)


@compile_time
def _pad_row_count(row_count: int) -> int:
    """Round a small `row_count` up to a multiple of the SIMD width, so that no remainder loop is emitted."""
    return -(-row_count // 4) * 4 if row_count < _ROW_PADDING_THRESHOLD else row_count


def _copy_padded(a: Array, rows: int, columns: int, convert_element: Callable[[Real], Real] = real) -> Array:
    """Return a column-major copy of `a` with `convert_element` applied, zero-padded to the new shape."""
    padded = empty((rows, columns))
    fill(padded[: len(a), : a.shape[1]], lambda i, j: convert_element(a[i, j]))
    if rows > len(a):
        padded[len(a) :] = 0.0
    if columns > a.shape[1]:
        padded[: len(a), a.shape[1] :] = 0.0
    return padded


def _detach_value(x: Real) -> Real:
    """Return `x` without its derivative. Applied while padding: in the loops it would copy data per block."""
    return stop_gradient(real(x))


def _attach_left_derivative(product: Array, a: Array, b: Array) -> None:
    """Attach to `product` its derivative with respect to `a`, so that the adjoint is blocked too."""
    block_count, width = _choose_blocks(len(b))
    a, b = (
        _copy_padded(a, len(product), block_count * width),
        _copy_padded(b.T, b.shape[1], block_count * width).T,
    )

    def attach_panel(first: Int, count: int) -> None:
        for block in range(block_count):
            for i in range(len(a)):
                row = [a[i, block * width + u] for u in range(width)]
                for j in range(count):
                    element = product.view((i, first + j))
                    element += sum(
                        [attach_derivative(x, b[block * width + u, first + j]) for u, x in enumerate(row)]
                    )

    panel_count, remainder = b.shape[1] // _PANEL_WIDTH, b.shape[1] % _PANEL_WIDTH
    for panel in range(panel_count) if panel_count else ():
        attach_panel(panel * _PANEL_WIDTH, _PANEL_WIDTH)
    attach_panel(panel_count * _PANEL_WIDTH, remainder)


def multiply_blocked(a: Array, b: Array) -> Array:
    """Return the matrix product of `a` and `b`, whose sizes must match and satisfy `should_use_blocks`."""
    if len(a) < min(b.shape[1], 16):  # SIMD runs along columns, so transpose if they are short
        return multiply_blocked(b.T, a.T).T
    block_count, width = _choose_blocks(b.shape[1])
    rows, inner, columns = len(a), len(b), b.shape[1]
    left, right = (
        _copy_padded(a, _pad_row_count(rows), inner, _detach_value),
        _copy_padded(b, inner, block_count * width, _detach_value),
    )
    product = empty((len(left), block_count * width))
    for i in range(len(left)):
        for block in range(block_count):
            sums = full((width,), 0.0)
            for k in range(inner):
                for u in range(width):
                    sums[u] += left[i, k] * right[k, block * width + u]
            product[i, block * width : block * width + width] = sums
    if get_derivative_order() == 0:
        return product[:rows, :columns]
    transpose = full((_pad_row_count(columns), rows), 0.0)
    _attach_left_derivative(product, a, b)
    _attach_left_derivative(transpose, b.T, a.T)
    return product[:rows, :columns] + transpose[:columns].T
