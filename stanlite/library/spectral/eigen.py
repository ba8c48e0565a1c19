"""Eigenvalues, eigenvectors and the Schur decomposition of a real or complex matrix.

The QR iteration runs on a copy of the matrix that has no derivative. Derivatives come from perturbation
theory: a perturbation of the matrix, with value zero, is propagated to the results up to the required
derivative order.
"""

from typing import Any

from stanlite.dsl import Array, check_or_reject, get_derivative_order, real, sqrt, tabulate, with_fast_path
from stanlite.library.complex_numbers.elementary import complex_sqrt
from stanlite.library.complex_numbers.generic import (
    compute_conjugate_transpose,
    compute_inner_product,
    conj,
    get_item,
    get_real_part,
    multiply_matrices,
    norm,
    promote_like,
    scale_value,
    set_item,
)
from stanlite.library.complex_numbers.linear_systems import solve_complex
from stanlite.library.containers.reductions import dot_self
from stanlite.library.containers.shapes import diagonal, symmetrize_from_lower_tri
from stanlite.library.containers.sorting import compute_sort_indices
from stanlite.library.domains import FINITE, check_domain, check_square, check_symmetric
from stanlite.library.linalg.decompositions import try_numpy_linalg
from stanlite.library.registry import Int, Real, register_decomposition
from stanlite.library.runtime.values import (
    Complex,
    assign_value,
    copy_value,
    get_first_leaf,
    map_leaves,
    promote_value,
    stop_gradients,
)
from stanlite.library.special.elementary import EPSILON
from stanlite.library.spectral.matrices import (
    MIN_SQUARED_NORM,
    compute_leading_phase,
    compute_scale,
    extract_upper_triangle,
    get_column,
    get_components,
    make_identity_like,
    rotate_vectors,
    select_columns,
)
from stanlite.library.spectral.qr import qr


def _apply_givens(t: Any, u: Any, k: Int, x: Any, y: Any, bounds: tuple[Int, Int]) -> None:
    """Apply to `t` and `u` the Givens rotation in indices `k` and k + 1 that zeroes `y` in the vector (x, y).

    Those rows of `t` are zero before column `bounds[0]`, and those columns are zero from row `bounds[1]` on.
    """
    length = sqrt(norm(x) + norm(y))
    if norm(y) >= MIN_SQUARED_NORM:
        cosine, sine = scale_value(x, 1.0 / length), scale_value(y, 1.0 / length)
        rows_view, columns_view = (
            map_leaves(lambda m: m[:, bounds[0] :], t),
            map_leaves(lambda m: m[: bounds[1]], t),
        )
        rotate_vectors(get_item(rows_view, k), get_item(rows_view, k + 1), cosine, sine)
        for matrix in (columns_view, u):
            rotate_vectors(get_column(matrix, k), get_column(matrix, k + 1), conj(cosine), conj(sine))


def _compute_wilkinson_shift(t: Any, k: Int, iteration_count: Int) -> Any:
    """Return the eigenvalue of the 2 by 2 block of `t` ending at row `k` that is nearer to t[k, k].

    Every tenth iteration uses an exceptional shift instead, to break cycles.
    """
    corner, product = get_item(t, (k, k)), get_item(t, (k - 1, k)) * get_item(t, (k, k - 1))
    half_difference = scale_value(get_item(t, (k - 1, k - 1)) - corner, 0.5)
    discriminant = half_difference * half_difference + product
    root = complex_sqrt(discriminant) if isinstance(discriminant, Complex) else sqrt(max(discriminant, 0.0))
    denominator = (
        half_difference + root
        if norm(half_difference + root) > norm(half_difference - root)
        else half_difference - root
    )
    if iteration_count % 10 == 0:
        return corner + get_item(t, (k, k - 1))
    return corner - product / denominator if norm(denominator) > 0.0 else corner


def _compute_schur_vectors_numpy(numpy: Any, a: Any) -> Any:
    result = None if isinstance(a, tuple) else try_numpy_linalg(numpy, "eigh", a)
    return result and result[1]


@with_fast_path(_compute_schur_vectors_numpy)
def compute_schur_vectors(a: Any) -> Any:
    """Return a unitary U such that Uᴴ a U is upper triangular, by shifted QR.

    A real `a` must be symmetric.
    """
    size = len(get_first_leaf(a))
    t, u = scale_value(a, 1.0 / compute_scale(a)), make_identity_like(a, size, size)
    for j in range(size - 2):
        for k in range(size - 2, j, -1):
            _apply_givens(t, u, k, get_item(t, (k, j)), get_item(t, (k + 1, j)), (j, size))
    last, iteration_count = size - 1, 0
    while last > 0:
        first = last
        while first > 0 and norm(get_item(t, (first, first - 1))) > EPSILON * EPSILON:
            first -= 1
        if first == last:
            last, iteration_count = last - 1, 0
        else:
            iteration_count += 1
            check_or_reject(iteration_count < 200, "the eigenvalues did not converge")
            x, y = (
                get_item(t, (first, first)) - _compute_wilkinson_shift(t, last, iteration_count),
                get_item(t, (first + 1, first)),
            )
            for k in range(first, last):
                _apply_givens(t, u, k, x, y, (max(k - 1, first), min(k + 3, last + 1)))
                x, y = get_item(t, (k + 1, k)), get_item(t, (min(k + 2, last), k))
    return u


def _tabulate_like(a: Any, kernel: Any) -> Any:
    result = tabulate(kernel, get_first_leaf(a).shape)
    # For an empty complex `a`, `tabulate` never calls `kernel` and so returns a real array.
    return a if isinstance(result, Array) != isinstance(a, Array) else result


def _perturb_eigensystem(values: Any, perturbation: Any) -> tuple[Any, Any]:
    """Return the eigenvectors, scaled to a unit diagonal, and the eigenvalues of diag(values) + perturbation.

    Each iteration makes one more derivative order exact. Eigenvectors of a repeated eigenvalue have no
    derivative, and are not perturbed within their eigenspace.
    """
    size, min_squared_gap = (
        len(get_first_leaf(values)),
        16.0 * EPSILON * EPSILON * sum([dot_self(x) for x in get_components(values)]),
    )
    vectors, new_values = make_identity_like(perturbation, size, size), values

    def update_vectors(image: Any, new_values: Any) -> Any:
        def compute_element(i: Int, j: Int) -> Any:
            gap = get_item(new_values, j) - get_item(values, i)
            return (
                get_item(image, (i, j)) / gap
                if norm(gap) > min_squared_gap
                else promote_like(gap, real(i == j))
            )

        return _tabulate_like(image, compute_element)

    for is_first in [order == 0 for order in range(get_derivative_order())]:
        image = perturbation if is_first else multiply_matrices(perturbation, vectors)
        vectors, new_values = update_vectors(image, new_values), values + map_leaves(diagonal, image)
    return vectors, new_values


def _normalize_columns(vectors: Any) -> Any:
    """Return `vectors` with each column scaled to unit norm and a positive first nonzero element."""
    result = copy_value(vectors)
    for j in range(len(get_first_leaf(vectors))):
        x = get_column(vectors, j)
        factor = 1.0 / sqrt(get_real_part(compute_inner_product(x, x)))
        assign_value(
            get_column(result, j),
            scale_value(conj(compute_leading_phase(scale_value(x, factor))), factor) * x,
        )
    return result


def _change_basis(u: Any, a: Any) -> Any:
    """Return uᴴ a u."""
    return multiply_matrices(compute_conjugate_transpose(u), multiply_matrices(a, u))


def _decompose_hermitian(a: Any) -> tuple[Any, Any]:
    """Return the eigenvectors and ascending eigenvalues of `a`.

    If `a` is complex, only its lower triangle is read.
    """
    if isinstance(a, Complex):
        check_square("eigendecompose_sym: A", a.re)
        skew = tabulate(lambda i, j: a.im[i, j] if i > j else -a.im[j, i] if i < j else 0.0, a.im.shape)
        a = Complex(symmetrize_from_lower_tri(a.re), skew)
    else:
        check_symmetric("eigendecompose_sym: A", a)
        a = 0.5 * (a + a.T)
    map_leaves(lambda x: check_domain("eigendecompose_sym: A", FINITE, x), a)
    u = compute_schur_vectors(stop_gradients(a))
    rotated = _change_basis(u, a)
    values = promote_like(a, diagonal(stop_gradients(get_real_part(rotated))))
    vectors, new_values = _perturb_eigensystem(values, rotated - stop_gradients(rotated))
    indices = compute_sort_indices(get_real_part(values), 1)
    vectors = multiply_matrices(u, vectors) if get_derivative_order() > 0 else u
    return _normalize_columns(select_columns(vectors, indices)), _reorder_values(new_values, indices)


def _reorder_values(values: Any, indices: Array) -> Any:
    return map_leaves(lambda x: tabulate(lambda j: x[indices[j]], x.shape), values)


def _compute_triangular_eigenvectors(t: Complex) -> Complex:
    """Return the eigenvectors of the upper triangular matrix `t`, by back substitution."""
    size = len(t.re)
    y = make_identity_like(t, size, size)
    min_gap: Real = EPSILON * sqrt(dot_self(t.re) + dot_self(t.im)) + 1e-100
    for j in range(size):
        for i in range(j - 1, -1, -1):
            gap = get_item(t, (j, j)) - get_item(t, (i, i))
            gap = gap if norm(gap) > min_gap * min_gap else promote_like(gap, min_gap)
            set_item(y, (i, j), compute_inner_product(conj(get_item(t, i)), get_column(y, j)) / gap)
    return y


def _compute_schur_eigensystem(label: str, a: Any) -> tuple[Complex, Complex, Complex]:
    """Return the Schur vectors of `a` (as constants), its eigenvectors in that basis, and its eigenvalues."""
    check_square(label, get_first_leaf(a))
    map_leaves(lambda x: check_domain(label, FINITE, x), a)
    a = promote_value(a, "complex")
    u = compute_schur_vectors(stop_gradients(a))
    rotated = _change_basis(u, a)
    t = extract_upper_triangle(stop_gradients(rotated))
    y = _compute_triangular_eigenvectors(t)
    perturbation = solve_complex(y, multiply_matrices(rotated - stop_gradients(rotated), y))
    vectors, values = _perturb_eigensystem(map_leaves(diagonal, t), perturbation)
    return u, multiply_matrices(y, vectors), values


def _decompose_general(a: Any) -> tuple[Complex, Complex]:
    """Return the eigenvectors and eigenvalues of `a`, in ascending order of modulus.

    In a conjugate pair, the eigenvalue with a positive imaginary part is first.
    """
    u, vectors, values = _compute_schur_eigensystem("eigendecompose: A", a)
    indices = compute_sort_indices(
        tabulate(lambda j: sqrt(norm(get_item(values, j))) - 1e-9 * values.im[j], u.re.shape[:1]), 1
    )
    return _normalize_columns(select_columns(multiply_matrices(u, vectors), indices)), _reorder_values(
        values, indices
    )


def _decompose_schur(a: Any) -> tuple[Complex, Complex]:
    u, vectors, _ = _compute_schur_eigensystem("complex_schur_decompose: A", a)
    u = multiply_matrices(u, qr(vectors, True)[0])
    return u, extract_upper_triangle(_change_basis(u, promote_value(a, "complex")))


for _type in ("matrix", "complex_matrix"):
    _parts = {"eigenvectors_sym": _type, "eigenvalues_sym": _type.replace("matrix", "vector")}
    register_decomposition("eigendecompose_sym", _type, _decompose_hermitian, _parts)
    register_decomposition(
        "eigendecompose",
        _type,
        _decompose_general,
        {"eigenvectors": "complex_matrix", "eigenvalues": "complex_vector"},
    )
    _parts = {"complex_schur_decompose_u": "complex_matrix", "complex_schur_decompose_t": "complex_matrix"}
    register_decomposition("complex_schur_decompose", _type, _decompose_schur, _parts)
