"""The singular value decomposition of a real or complex matrix, and the generalized inverse."""

from typing import Any

from stanlite.dsl import Array, empty, map_elementwise, real, sqrt, stop_gradient, tabulate
from stanlite.library.complex_numbers.generic import (
    compute_conjugate_transpose,
    compute_inner_product,
    conj,
    get_real_part,
    multiply_matrices,
    norm,
    promote_like,
    scale_value,
)
from stanlite.library.containers.reductions import max_, min_
from stanlite.library.containers.shapes import diagonal
from stanlite.library.containers.sorting import compute_sort_indices
from stanlite.library.linalg.decompositions import solve_lower
from stanlite.library.linalg.products import matmul
from stanlite.library.registry import Int, Real, register_decomposition, register_function
from stanlite.library.runtime.values import assign_value, copy_value, get_first_leaf
from stanlite.library.special.elementary import EPSILON
from stanlite.library.spectral.matrices import (
    compute_leading_phase,
    compute_scale,
    get_column,
    make_identity_like,
    rotate_vectors,
    select_columns,
)
from stanlite.library.spectral.qr import qr


def _orthogonalize_columns(work: Any, v: Any, p: Int, q: Int) -> Real:
    """Make columns `p` and `q` of `work` orthogonal by a Jacobi rotation, which is also applied to `v`.

    Return the squared cosine of the angle that was between them. The rotation angle is differentiable at
    zero.
    """
    x, y = get_column(work, p), get_column(work, q)
    a, b, overlap = (
        get_real_part(compute_inner_product(x, x)),
        get_real_part(compute_inner_product(y, y)),
        compute_inner_product(x, y),
    )
    eigenvalue_gap = sqrt((b - a) * (b - a) + 4.0 * norm(overlap))
    if not eigenvalue_gap > 4.0 * EPSILON * (a + b):
        return real(0)
    tangent = scale_value(overlap, -2.0 / (b - a + eigenvalue_gap if b >= a else b - a - eigenvalue_gap))
    cosine = 1.0 / sqrt(1.0 + norm(tangent))
    for matrix in (work, v):
        rotate_vectors(
            get_column(matrix, p),
            get_column(matrix, q),
            promote_like(overlap, cosine),
            scale_value(tangent, cosine),
        )
    return stop_gradient(norm(overlap) / (a * b + 1e-300))


def _compute_tall_svd(a: Any) -> tuple[Any, Array, Any]:
    """Return the thin SVD of `a`, which has at least as many rows as columns.

    Applies one-sided Jacobi rotations to the R of a QR decomposition. Two sweeps run after the values have
    converged, so that the derivatives converge too.
    """
    scale = compute_scale(a)
    basis, work = qr(scale_value(a, 1.0 / scale), True)
    size, remaining_sweeps = len(get_first_leaf(work)), 2
    v = make_identity_like(a, size, size)
    for _ in range(60):
        max_squared_cosine = real(0)
        for q in range(1, size):
            for p in range(q):
                max_squared_cosine = max(max_squared_cosine, _orthogonalize_columns(work, v, p, q))
        remaining_sweeps = remaining_sweeps if max_squared_cosine > 1e-16 else remaining_sweeps - 1
        if remaining_sweeps == 0:
            break
    squared_norms = empty((size,))
    for j in range(size):
        squared_norms[j] = get_real_part(compute_inner_product(get_column(work, j), get_column(work, j)))
    indices = compute_sort_indices(squared_norms, -1)
    u, r = qr(select_columns(work, indices), True)
    return multiply_matrices(basis, u), scale * diagonal(get_real_part(r)), select_columns(v, indices)


def svd(a: Any) -> tuple[Any, Array, Any]:
    """Return the thin SVD of `a` as (U, singular values, V), in descending order of the values.

    The first nonzero element of each column of V is positive.
    """
    row_count, column_count = get_first_leaf(a).shape
    u, values, v = (
        _compute_tall_svd(a)
        if row_count >= column_count
        else _compute_tall_svd(compute_conjugate_transpose(a))[::-1]
    )
    u, v = copy_value((u, v))
    for j in range(len(values)):
        phase = conj(compute_leading_phase(get_column(v, j)))
        assign_value(
            (get_column(u, j), get_column(v, j)), (phase * get_column(u, j), phase * get_column(v, j))
        )
    return u, values, v


for _type in ("matrix", "complex_matrix"):
    register_decomposition("svd", _type, svd, {"svd_U": _type, "singular_values": "vector", "svd_V": _type})


def _compute_tall_pseudoinverse(a: Array) -> Array:
    q, r = qr(a, True)
    if stop_gradient(min_(diagonal(r))) > 1e-8 * stop_gradient(max_(diagonal(r))):
        return matmul(solve_lower(r.T, make_identity_like(r, len(r), len(r))).T, q.T)
    u, values, v = _compute_tall_svd(a)
    cutoff = EPSILON * len(a) * stop_gradient(max_(values))
    weights = map_elementwise(lambda value: 1.0 / value if value > cutoff else real(0), values)
    return matmul(tabulate(lambda i, j: v[i, j] * weights[j], v.shape), u.T)


@register_function("matrix -> matrix")
def generalized_inverse(a: Array) -> Array:
    """Use QR if `a` has full rank, since singular vectors have no derivative at repeated values."""
    return _compute_tall_pseudoinverse(a) if len(a) >= a.shape[1] else _compute_tall_pseudoinverse(a.T).T
