"""The inverse of Radau IIA's Newton matrix, in the eigenbasis of the differentiation matrix (Butcher 1976).

There the matrix is block diagonal, with a block dF/dy + e / step * dF/dy' for each eigenvalue e. The
five nodes give one real eigenvalue and two conjugate pairs, so three blocks are inverted. `inverses` holds
their real and imaginary parts, indexed by block, part, row and column.
"""

# Each lambda in a loop is called within its own iteration.
# ruff: noqa: B023

from typing import Any

import numpy as np

from stanlite.dsl import Array, empty, fill, full, independent_range, real, with_fast_path
from stanlite.library.linalg.decompositions import try_numpy_linalg
from stanlite.library.registry import Int
from stanlite.library.solvers.stepping import ROW_MAJOR

BLOCK_COUNT = 3


def allocate_inverses(size: Int) -> Array:
    """Return an uninitialized `inverses` with contiguous columns."""
    return empty((BLOCK_COUNT, 2, size, size), float, (0, 1, 3, 2))


def _invert_complex_numpy(numpy: Any, parts: Any) -> Any:
    inverse = try_numpy_linalg(np, "inv", parts[0] + 1j * parts[1]) if numpy is np else None
    return None if inverse is None else np.array([inverse.real, inverse.imag])


@with_fast_path(_invert_complex_numpy)
def invert_complex(parts: Array) -> Array:
    """Return the parts of the inverse of parts[0] + i parts[1], by pivoted Gauss-Jordan elimination.

    It operates on columns. A singular matrix gives infinities and NaN.
    """
    size = parts.shape[1]
    result, pivots = empty(parts.shape, float, (0, 2, 1)), empty((size,), int)
    row, column = empty((2, size), float, ROW_MAJOR), empty((2, size), float, ROW_MAJOR)
    result[...] = parts
    for k in range(size):
        pivot, magnitude = k, real(0)
        for j in range(k, size):
            candidate = abs(result[0, k, j]) + abs(result[1, k, j])
            pivot, magnitude = (j, candidate) if candidate > magnitude else (pivot, magnitude)
        pivots[k] = pivot
        column[...] = result[:, :, pivot]
        fill(result[:, :, pivot], lambda part, i: result[part, i, k])
        row[...] = result[:, k]
        result[:, k] = 0.0
        # Dividing by `magnitude` first keeps the squares from overflowing.
        re, im = column[0, k] / magnitude, column[1, k] / magnitude
        scale = 1.0 / ((re * re + im * im) * magnitude)
        re, im, column[0, k], column[1, k] = re * scale, -im * scale, 1.0, 0.0
        for i in independent_range(size):
            x, y = column[0, i], column[1, i]
            column[0, i], column[1, i] = x * re - y * im, x * im + y * re
        for j in range(size):
            re, im = row[0, j], row[1, j]
            if (re != 0.0) | (im != 0.0):  # the Jacobians of large systems are usually sparse
                for i in independent_range(size):
                    result[0, i, j] -= column[0, i] * re - column[1, i] * im
                    result[1, i, j] -= column[0, i] * im + column[1, i] * re
        result[:, :, k] = column
    for k in range(size - 1, -1, -1):
        if pivots[k] != k:
            row[...] = result[:, pivots[k]]
            fill(result[:, pivots[k]], lambda part, j: result[part, k, j])
            result[:, k] = row
    return result


def _apply_inverses_numpy(numpy: Any, inverses: Any, basis: Any, dual_basis: Any, rows: Any) -> Any:
    x = numpy.reshape(numpy.dot(dual_basis, rows), (len(rows), -1, inverses.shape[2]))
    products = [numpy.dot(x[0], inverses[0, 0].T)]
    for (re, im), u, v in zip(inverses[1:], (x[1], x[3]), (x[2], x[4])):
        products += [numpy.dot(u, re.T) - numpy.dot(v, im.T), numpy.dot(u, im.T) + numpy.dot(v, re.T)]
    return numpy.dot(basis, numpy.reshape(numpy.stack(products), rows.shape))


@with_fast_path(_apply_inverses_numpy)
def apply_inverses(inverses: Array, basis: Array, dual_basis: Array, rows: Array) -> Array:
    """Multiply the solution's columns of `rows`, and each sensitivity's, by the Newton matrix's inverse.

    `rows` has a row for each node. `basis` holds the real eigenvector, then the two parts of each complex
    one, and `dual_basis` is its inverse.
    """
    size, nodes = inverses.shape[2], tuple(range(len(basis)))
    x, product = empty(rows.shape, float, ROW_MAJOR), empty(rows.shape, float, ROW_MAJOR)
    fill(x, lambda a, i: sum([dual_basis[a, b] * rows[b, i] for b in nodes]))
    for index in range(rows.shape[1] // size):
        start = index * size
        for i in independent_range(size):
            sums = full((len(nodes),), 0.0)
            for j in range(size):
                sums[0] += inverses[0, 0, i, j] * x[0, start + j]
                for block in (1, 2):
                    re, im = inverses[block, 0, i, j], inverses[block, 1, i, j]
                    u, v = x[2 * block - 1, start + j], x[2 * block, start + j]
                    sums[2 * block - 1] += re * u - im * v
                    sums[2 * block] += im * u + re * v
            for a in nodes:
                product[a, start + i] = sum([basis[a, b] * sums[b] for b in nodes])
    return product
