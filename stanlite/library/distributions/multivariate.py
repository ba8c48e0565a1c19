"""Multivariate normal and Student t distributions. Each call factorizes its matrix once."""

from stanlite.dsl import (
    Array,
    empty,
    log,
    log1p,
    map_elementwise,
    real,
    sqrt,
    sum_elementwise,
    sum_over_indices,
    tabulate,
)
from stanlite.library.containers.reductions import dot_self
from stanlite.library.containers.shapes import diagonal
from stanlite.library.distributions.broadcasting import count_vector_pairs, get_broadcast_vector
from stanlite.library.distributions.distribution import GaussianForm
from stanlite.library.distributions.families import Terms, register_multivariate
from stanlite.library.distributions.variates import draw_normal, draw_student_scale
from stanlite.library.domains import (
    FINITE,
    NUMBER,
    POSITIVE,
    POSITIVE_FINITE,
    check_domain,
    check_sizes,
    check_square,
)
from stanlite.library.linalg.decompositions import (
    check_cholesky_factor,
    cholesky,
    inverse_spd,
    solve_lower,
    sum_log_diagonal,
)
from stanlite.library.linalg.products import diag_post_multiply, dot, matmul
from stanlite.library.registry import FUNCTIONS, Real, Rng, register_function
from stanlite.library.special.elementary import LOG_PI, LOG_SQRT_TWO_PI
from stanlite.library.special.gamma import log_rising

_VECTORS = "vectors|row_vectors"


def _compute_residuals(label: str, y: Array, mu: Array, matrix: Array) -> Array:
    """Return a matrix with one column y - mu for each observation."""
    count = count_vector_pairs(label, ("y", "mu"), y, mu)
    check_sizes(label, "the size of y", y.shape[-1], "the rows of the matrix", len(matrix))
    check_domain(f"{label}: y", NUMBER, y)
    check_domain(f"{label}: mu", FINITE, mu)
    return tabulate(
        lambda k, n: get_broadcast_vector(y, n)[k] - get_broadcast_vector(mu, n)[k], (len(matrix), count)
    )


def _compute_normal_terms(matrix_name: str, whitened: Array, log_scale: Real) -> Terms:
    """Return the terms from the `whitened` residuals and `log_scale`, which is log(det(covariance)) / 2."""
    return [
        (f"y mu {matrix_name}", -0.5 * dot_self(whitened)),
        (matrix_name, -whitened.shape[1] * log_scale),
        ("", -LOG_SQRT_TWO_PI * whitened.size),
    ]


@register_multivariate(
    f"{_VECTORS}, {_VECTORS}, matrix",
    (NUMBER, FINITE, "cov_matrix"),
    event=(1, 1, 2),
    gaussian=GaussianForm("mu", "Sigma", is_covariance=True),
)
def multi_normal(label: str, y: Array, mu: Array, Sigma: Array) -> Terms:
    residuals, factor = _compute_residuals(label, y, mu, Sigma), cholesky(f"{label}: Sigma", Sigma)
    return _compute_normal_terms("Sigma", solve_lower(factor, residuals), sum_log_diagonal(factor))


@register_multivariate(
    f"{_VECTORS}, {_VECTORS}, matrix",
    (NUMBER, FINITE, "cholesky_factor_cov"),
    event=(1, 1, 2),
    gaussian=GaussianForm("mu", "L"),
)
def multi_normal_cholesky(label: str, y: Array, mu: Array, L: Array) -> Terms:
    """As in Stan, the elements of `L` above the diagonal are ignored."""
    check_square(f"{label}: L", L)
    check_domain(f"{label}: L's diagonal", POSITIVE, diagonal(L))
    return _compute_normal_terms(
        "L", solve_lower(L, _compute_residuals(label, y, mu, L)), sum_log_diagonal(L)
    )


@register_multivariate(
    f"{_VECTORS}, {_VECTORS}, matrix",
    (NUMBER, FINITE, "cov_matrix"),
    event=(1, 1, 2),
    replicate=lambda rng, y, mu, Omega: FUNCTIONS["multi_normal_rng"](rng, mu, inverse_spd(Omega)),
)
def multi_normal_prec(label: str, y: Array, mu: Array, Omega: Array) -> Terms:
    residuals, factor = _compute_residuals(label, y, mu, Omega), cholesky(f"{label}: Omega", Omega)
    return _compute_normal_terms("Omega", matmul(factor.T, residuals), -sum_log_diagonal(factor))


def _compute_student_terms(
    label: str, matrix_name: str, y: Array, nu: Real, mu: Array, factor: Array
) -> Terms:
    """Return the terms from the Cholesky `factor` of the scale matrix argument `matrix_name`."""
    check_domain(f"{label}: nu", POSITIVE_FINITE, nu)
    whitened = solve_lower(factor, _compute_residuals(label, y, mu, factor))
    size, count = whitened.shape
    log_kernel_sum = sum_over_indices(lambda n: log1p(dot_self(whitened[:, n]) * (1.0 / nu)), (count,))
    return [
        (f"y nu mu {matrix_name}", -0.5 * (nu + size) * log_kernel_sum),
        ("nu", count * (log_rising(0.5 * nu, 0.5 * size) - 0.5 * size * log(nu))),
        (matrix_name, -count * sum_log_diagonal(factor)),
        ("", -0.5 * LOG_PI * whitened.size),
    ]


@register_multivariate(
    f"{_VECTORS}, real, {_VECTORS}, matrix",
    (NUMBER, POSITIVE_FINITE, FINITE, "cov_matrix"),
    event=(1, 0, 1, 2),
)
def multi_student_t(label: str, y: Array, nu: Real, mu: Array, Sigma: Array) -> Terms:
    return _compute_student_terms(label, "Sigma", y, nu, mu, cholesky(f"{label}: Sigma", Sigma))


@register_multivariate(
    f"{_VECTORS}, real, {_VECTORS}, matrix",
    (NUMBER, POSITIVE_FINITE, FINITE, "cholesky_factor_cov"),
    event=(1, 0, 1, 2),
)
def multi_student_t_cholesky(label: str, y: Array, nu: Real, mu: Array, L: Array) -> Terms:
    check_cholesky_factor(f"{label}: L", L)
    return _compute_student_terms(label, "L", y, nu, mu, L)


def _compute_multi_gp_terms(label: str, matrix_name: str, y: Array, factor: Array, w: Array) -> Terms:
    """Return the terms of y[i] ~ multi_normal(0, factor factorᵀ / w[i]), over the rows i of `y`."""
    check_sizes(label, "the rows of y", len(y), "the size of w", len(w))
    check_sizes(label, "the columns of y", y.shape[1], "the rows of the matrix", len(factor))
    check_domain(f"{label}: y", FINITE, y)
    check_domain(f"{label}: w", POSITIVE_FINITE, w)
    whitened = solve_lower(factor, diag_post_multiply(y.T, map_elementwise(sqrt, w)))
    kernel, *normalizers = _compute_normal_terms(matrix_name, whitened, sum_log_diagonal(factor))
    return [
        (f"y {matrix_name} w", kernel[1]),
        *normalizers,
        ("w", 0.5 * len(factor) * sum_elementwise(log, w)),
    ]


@register_multivariate("matrix, matrix, vector", (FINITE, "cov_matrix", POSITIVE_FINITE), has_rng=False)
def multi_gp(label: str, y: Array, Sigma: Array, w: Array) -> Terms:
    return _compute_multi_gp_terms(label, "Sigma", y, cholesky(f"{label}: Sigma", Sigma), w)


@register_multivariate(
    "matrix, matrix, vector", (FINITE, "cholesky_factor_cov", POSITIVE_FINITE), has_rng=False
)
def multi_gp_cholesky(label: str, y: Array, L: Array, w: Array) -> Terms:
    check_cholesky_factor(f"{label}: L", L)
    return _compute_multi_gp_terms(label, "L", y, L, w)


def draw_elliptical(name: str, rng: Rng, mu: Array, factor: Array, nu: Real = None) -> Array:
    """Draw one vector for each vector in `mu`: multivariate normal if `nu` is None, else Student t."""
    size = len(factor)
    check_sizes(name, "the size of mu", mu.shape[-1], "the rows of the matrix", size)
    check_domain(f"{name}: mu", FINITE, mu)
    if nu is not None:
        check_domain(f"{name}: nu", POSITIVE_FINITE, nu)
    draws, noise = empty(mu.shape, float, mu.order), empty((size,))
    for n in range(len(mu) if mu.ndim == 2 else 1):
        scale = 1.0 if nu is None else draw_student_scale(rng, real(nu))
        for k in range(size):
            noise[k] = scale * draw_normal(rng)
            get_broadcast_vector(draws, n)[k] = get_broadcast_vector(mu, n)[k] + dot(factor[k], noise, k + 1)
    return draws


_NORMAL_RNG_PATTERN = (
    "vector|row_vector, matrix -> vector; array[] vector|array[] row_vector, matrix -> array[] vector"
)
_STUDENT_RNG_PATTERN = "real, " + _NORMAL_RNG_PATTERN.replace("; ", "; real, ")


@register_function(_NORMAL_RNG_PATTERN)
def multi_normal_rng(rng: Rng, mu: Array, Sigma: Array) -> Array:
    return draw_elliptical("multi_normal_rng", rng, mu, cholesky("multi_normal_rng: Sigma", Sigma))


@register_function(_NORMAL_RNG_PATTERN)
def multi_normal_cholesky_rng(rng: Rng, mu: Array, L: Array) -> Array:
    check_cholesky_factor("multi_normal_cholesky_rng: L", L)
    return draw_elliptical("multi_normal_cholesky_rng", rng, mu, L)


@register_function(_STUDENT_RNG_PATTERN)
def multi_student_t_rng(rng: Rng, nu: Real, mu: Array, Sigma: Array) -> Array:
    return draw_elliptical("multi_student_t_rng", rng, mu, cholesky("multi_student_t_rng: Sigma", Sigma), nu)


@register_function(_STUDENT_RNG_PATTERN)
def multi_student_t_cholesky_rng(rng: Rng, nu: Real, mu: Array, L: Array) -> Array:
    check_cholesky_factor("multi_student_t_cholesky_rng: L", L)
    return draw_elliptical("multi_student_t_cholesky_rng", rng, mu, L, nu)
