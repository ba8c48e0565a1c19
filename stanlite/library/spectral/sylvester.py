"""The Sylvester and Lyapunov equations, by the method of Bartels and Stewart (1972).

The Schur decompositions have no derivative. Derivatives come from iterative refinement with those constant
factors, so they are exact for repeated eigenvalues and defective matrices too.
"""

from typing import Any, NamedTuple

from stanlite.dsl import full, get_derivative_order
from stanlite.library.complex_numbers.generic import (
    compute_conjugate_transpose,
    compute_inner_product,
    conj,
    get_item,
    get_real_part,
    multiply_matrices,
    set_item,
)
from stanlite.library.domains import FINITE, check_domain, check_sizes, check_square
from stanlite.library.registry import register_function
from stanlite.library.runtime.values import (
    Complex,
    assign_value,
    copy_value,
    get_first_leaf,
    map_leaves,
    promote_value,
    stop_gradients,
)
from stanlite.library.spectral.eigen import compute_schur_vectors


class _SchurForm(NamedTuple):
    """The constant factors of `matrix` = u t uᴴ. The elements below the diagonal of `t` are unspecified."""

    matrix: Any
    u: Complex
    t: Complex


def _transform_matrix(u: Complex, a: Complex, v: Complex) -> Complex:
    """Return uᴴ a v."""
    return multiply_matrices(compute_conjugate_transpose(u), multiply_matrices(a, v))


def _compute_schur_form(label: str, a: Any) -> _SchurForm:
    check_square(label, get_first_leaf(a))
    map_leaves(lambda x: check_domain(label, FINITE, x), a)
    constant = promote_value(stop_gradients(a), "complex")
    u = compute_schur_vectors(constant)
    return _SchurForm(a, u, _transform_matrix(u, constant, u))


def _solve_triangular(s: Complex, t: Complex, c: Complex) -> Complex:
    """Solve s y + y tᴴ = c by back substitution. Only the upper triangles of `s` and `t` are read."""
    y, conjugate_s = copy_value(c), conj(s)
    for j in range(len(t.re) - 1, -1, -1):
        for i in range(len(s.re) - 1, -1, -1):
            below, right = slice(i + 1, None), slice(j + 1, None)
            remainder = (
                get_item(c, (i, j))
                - compute_inner_product(get_item(conjugate_s, (i, below)), get_item(y, (below, j)))
                - compute_inner_product(get_item(t, (j, right)), get_item(y, (i, right)))
            )
            set_item(y, (i, j), remainder / (get_item(s, (i, i)) + conj(get_item(t, (j, j)))))
    return y


def _solve_equation(name: str, left: _SchurForm, right: _SchurForm, c: Any) -> Complex:
    """Solve a x + x dᴴ = c, where `left` factorizes a and `right` factorizes d.

    The first iteration gives the value, and each later one makes one more derivative order exact.
    """
    shape = get_first_leaf(c).shape
    check_sizes(name, "the rows of C", shape[0], "those of the solution", len(left.u.re))
    check_sizes(name, "the columns of C", shape[1], "those of the solution", len(right.u.re))
    x, b = map_leaves(lambda _: full(shape, 0.0), c), compute_conjugate_transpose(right.matrix)
    inverse_u, inverse_v = compute_conjugate_transpose(left.u), compute_conjugate_transpose(right.u)
    for _ in range(get_derivative_order() + 1):
        residual = c - multiply_matrices(left.matrix, x) - multiply_matrices(x, b)
        rotated = _transform_matrix(left.u, promote_value(residual, "complex"), right.u)
        step = _transform_matrix(inverse_u, _solve_triangular(left.t, right.t, rotated), inverse_v)
        assign_value(x, x + (step if isinstance(c, Complex) else get_real_part(step)))
    return promote_value(x, "complex")


@register_function("T: matrix|complex_matrix, T -> complex_matrix")
def solve_lyapunov(a: Any, c: Any) -> Complex:
    """Solve a x + x aᴴ = c."""
    form = _compute_schur_form("solve_lyapunov: A", a)
    return _solve_equation("solve_lyapunov", form, form, c)


@register_function("T: matrix|complex_matrix, T, T -> complex_matrix")
def solve_sylvester(a: Any, b: Any, c: Any) -> Complex:
    """Solve a x + x b = c."""
    check_square("solve_sylvester: B", get_first_leaf(b))
    left = _compute_schur_form("solve_sylvester: A", a)
    right = _compute_schur_form("solve_sylvester: B", compute_conjugate_transpose(b))
    return _solve_equation("solve_sylvester", left, right, c)
