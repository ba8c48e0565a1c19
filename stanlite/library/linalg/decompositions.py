"""Cholesky and LU factorizations, and the linear solves, inverses and determinants based on them."""

import importlib
from typing import Any

import numpy as np

from stanlite.dsl import (
    Array,
    empty,
    independent_range,
    log,
    real,
    sum_over_indices,
    tabulate,
    with_fast_path,
)
from stanlite.library.containers.operators import transpose
from stanlite.library.containers.reductions import prod
from stanlite.library.containers.shapes import as_column, diagonal, identity, reverse
from stanlite.library.domains import (
    POSITIVE,
    check_domain,
    check_lower_triangular,
    check_sizes,
    check_square,
    check_symmetric,
)
from stanlite.library.linalg.products import crossprod, dot
from stanlite.library.linalg.tiled_cholesky import compute_tiled_cholesky
from stanlite.library.registry import Real, register_function

_ROW_MAJOR = (0, 1)  # the inner loops here run along rows


def try_numpy_linalg(numpy: Any, name: str, *arrays: Any) -> Any:
    """Return `numpy.linalg.<name>(*arrays)` for a fast path, or None to fall back to the DSL implementation.

    It falls back for empty or non-finite arrays, and on `LinAlgError`.
    """
    if numpy is not np:
        importlib.import_module("stanlite.dsl.forward_rules")
    if not all(array.size and numpy.all(numpy.isfinite(array)) for array in arrays):
        return None
    try:
        return getattr(numpy.linalg, name)(*arrays)
    except np.linalg.LinAlgError:
        return None


def _compute_cholesky_numpy(numpy: Any, label: str, a: Any) -> Any:
    strict_lower_mask = np.tri(len(a), k=-1)
    return try_numpy_linalg(numpy, "cholesky", a * np.tri(len(a)) + (a * strict_lower_mask).T)


_compute_cholesky = with_fast_path(_compute_cholesky_numpy)(compute_tiled_cholesky)


def cholesky(label: str, a: Array) -> Array:
    """Return the lower Cholesky factor of `a`. Reject unless `a` is symmetric and positive definite."""
    check_symmetric(label, a)
    return _compute_cholesky(label, a)


def check_cholesky_factor(label: str, factor: Array) -> None:
    check_square(label, factor)
    check_lower_triangular(label, factor)
    check_domain(f"{label}'s diagonal", POSITIVE, diagonal(factor))


def sum_log_diagonal(factor: Array) -> Real:
    """Return the sum of the logs of the diagonal: log(det(L Lᵀ)) / 2 for a Cholesky `factor` L."""
    return sum_over_indices(lambda i: log(factor[i, i]), (len(factor),))


@register_function("matrix -> matrix")
def cholesky_decompose(a: Array) -> Array:
    return cholesky("cholesky_decompose: A", a)


@with_fast_path(lambda numpy, lower, b: try_numpy_linalg(numpy, "solve", lower * np.tri(len(lower)), b))
def solve_lower(lower: Array, b: Array) -> Array:
    """Solve `lower` x = `b` by forward substitution, ignoring the upper triangle. `b` may be a matrix."""
    if b.ndim == 1:
        return solve_lower(lower, as_column(b))[:, 0]
    x = empty(b.shape)
    for j in independent_range(b.shape[1]):
        for i in range(len(b)):
            x[i, j] = (b[i, j] - dot(lower[i], x[:, j], i)) * (1.0 / lower[i, i])
    return x


def check_linear_system(name: str, a: Array, b: Array) -> None:
    check_square(f"{name}: A", a)
    check_sizes(name, "the rows of A", len(a), "those of the other argument", len(b))


@register_function("matrix, T: vector|matrix -> T")
def mdivide_left_tri_low(a: Array, b: Array) -> Array:
    check_linear_system("mdivide_left_tri_low", a, b)
    return solve_lower(a, b)


@register_function("T: row_vector|matrix, matrix -> T")
def mdivide_right_tri_low(b: Array, a: Array) -> Array:
    check_linear_system("mdivide_right_tri_low", a, transpose(b))
    return transpose(solve_transposed(a, transpose(b)))


def solve_transposed(lower: Array, b: Array) -> Array:
    """Solve `lower`ᵀ x = `b`, by forward substitution on the system with its rows and columns reversed."""
    last = len(lower) - 1
    return reverse(solve_lower(tabulate(lambda i, j: lower[last - j, last - i], lower.shape), reverse(b)))


def _solve_spd(name: str, a: Array, b: Array) -> Array:
    check_linear_system(name, a, b)
    factor = cholesky(f"{name}: A", a)
    return solve_transposed(factor, solve_lower(factor, b))


@register_function("matrix, T: vector|matrix -> T")
def mdivide_left_spd(a: Array, b: Array) -> Array:
    return _solve_spd("mdivide_left_spd", a, b)


@register_function("T: row_vector|matrix, matrix -> T")
def mdivide_right_spd(b: Array, a: Array) -> Array:
    return transpose(_solve_spd("mdivide_right_spd", a, transpose(b)))


def _reduce_to_triangular(a: Array, b: Array) -> tuple[Array, Real]:
    """Reduce [a, b] to [U, c] by Gaussian elimination with partial pivoting, so that U x = c.

    Return that matrix and the sign of the row permutation. The elements below the diagonal of U are
    unspecified.
    """
    size, width = len(a), len(a) + b.shape[1]
    augmented, sign = empty((size, width), float, _ROW_MAJOR), real(1)
    augmented[:, :size] = a
    augmented[:, size:] = b
    for k in range(size):
        pivot_row = k
        for i in range(k + 1, size):
            pivot_row = i if abs(augmented[i, k]) > abs(augmented[pivot_row, k]) else pivot_row
        if pivot_row != k:
            sign = -sign
            for j in range(k, width):
                augmented[k, j], augmented[pivot_row, j] = augmented[pivot_row, j], augmented[k, j]
        if augmented[k, k] != 0.0:
            for i in range(k + 1, size):
                ratio = augmented[i, k] / augmented[k, k]
                for j in range(k + 1, width):
                    augmented[i, j] = augmented[i, j] - ratio * augmented[k, j]
    return augmented, sign


@with_fast_path(lambda numpy, a, b: try_numpy_linalg(numpy, "solve", a, b))
def solve_linear_system(a: Array, b: Array) -> Array:
    """Solve `a` x = `b`. As in Stan, a singular `a` gives infinities and NaN rather than an error."""
    if b.ndim == 1:
        return solve_linear_system(a, as_column(b))[:, 0]
    size, augmented, x = len(a), _reduce_to_triangular(a, b)[0], empty(b.shape)
    for j in independent_range(b.shape[1]):
        for i in range(size - 1, -1, -1):
            solved_sum = dot(augmented[i, i + 1 :], x[i + 1 :, j], size - i - 1)
            x[i, j] = (augmented[i, size + j] - solved_sum) / augmented[i, i]
    return x


@register_function("matrix, T: vector|matrix -> T")
def mdivide_left(a: Array, b: Array) -> Array:
    check_linear_system("mdivide_left", a, b)
    return solve_linear_system(a, b)


@register_function("T: row_vector|matrix, matrix -> T")
def mdivide_right(b: Array, a: Array) -> Array:
    check_linear_system("mdivide_right", a, transpose(b))
    return transpose(solve_linear_system(a.T, transpose(b)))


@register_function("matrix -> matrix")
def inverse(a: Array) -> Array:
    check_square("inverse: A", a)
    return solve_linear_system(a, identity(len(a)))


@register_function("matrix -> matrix")
def inverse_spd(a: Array) -> Array:
    return chol2inv(cholesky("inverse_spd: A", a))


@register_function("matrix -> matrix")
def chol2inv(factor: Array) -> Array:
    check_square("chol2inv: L", factor)
    check_lower_triangular("chol2inv: L", factor)
    return crossprod(solve_lower(factor, identity(len(factor))))


def _compute_pivots(label: str, a: Array) -> tuple[Array, Real]:
    """Return the diagonal of U in the LU factorization of `a`, and the sign of the row permutation."""
    check_square(label, a)
    augmented, sign = _reduce_to_triangular(a, empty((len(a), 0)))
    return diagonal(augmented), sign


@register_function("matrix -> real")
def determinant(a: Array) -> Real:
    pivots, sign = _compute_pivots("determinant: A", a)
    return sign * prod(pivots)


@register_function("matrix -> real")
def log_determinant(a: Array) -> Real:
    """Return the log of the absolute value of the determinant of `a`."""
    pivots = _compute_pivots("log_determinant: A", a)[0]
    return sum_over_indices(lambda i: log(abs(pivots[i])), pivots.shape)


@register_function("matrix -> real")
def log_determinant_spd(a: Array) -> Real:
    return 2.0 * sum_log_diagonal(cholesky("log_determinant_spd: A", a))
