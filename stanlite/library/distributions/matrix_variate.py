"""Distributions of correlation and covariance matrices: LKJ, Wishart and inverse Wishart."""

from stanlite.dsl import (
    INF,
    Array,
    check_or_reject,
    full,
    log,
    map_elementwise,
    real,
    sqrt,
    sum_over_indices,
    tabulate,
)
from stanlite.library.containers.operators import square
from stanlite.library.containers.reductions import dot_self
from stanlite.library.containers.shapes import diagonal
from stanlite.library.distributions.distribution import DISTRIBUTIONS
from stanlite.library.distributions.families import Terms, register_multivariate
from stanlite.library.distributions.variates import draw_beta, draw_chi_square, draw_normal
from stanlite.library.domains import (
    FINITE,
    POSITIVE_FINITE,
    TOLERANCE,
    Domain,
    check_domain,
    check_sizes,
    check_symmetric,
)
from stanlite.library.linalg.decompositions import (
    check_cholesky_factor,
    cholesky,
    solve_lower,
    sum_log_diagonal,
)
from stanlite.library.linalg.products import crossprod, matmul, quad_form_diag, tcrossprod
from stanlite.library.registry import FUNCTIONS, Int, Real, Rng, register_function
from stanlite.library.special.elementary import LOG_PI, LOG_TWO
from stanlite.library.special.gamma import lmgamma, log_rising

_EQUAL_TO_ONE = Domain("1", lambda x: abs(x - 1.0) <= TOLERANCE)


def _compute_lkj_log_normalizer(label: str, size: Int, eta: Real) -> Real:
    """Return the log normalizing constant (Lewandowski, Kurowicka and Joe 2009, equation 17)."""
    check_domain(f"{label}: eta", POSITIVE_FINITE, eta)
    return sum_over_indices(
        lambda k: log_rising(eta + 0.5 * (size - 1 - k), 0.5 * k) - 0.5 * LOG_PI * k, (size,)
    )


@register_multivariate(
    "matrix, real",
    ("corr_matrix", POSITIVE_FINITE),
    replicate=lambda rng, y, eta: FUNCTIONS["lkj_corr_rng"](rng, len(y), eta),
    ends=(-1.0, 1.0),
)
def lkj_corr(label: str, Sigma: Array, eta: Real) -> Terms:
    check_domain(f"{label}: Sigma's diagonal", _EQUAL_TO_ONE, diagonal(Sigma))
    log_normalizer, factor = (
        _compute_lkj_log_normalizer(label, len(Sigma), eta),
        cholesky(f"{label}: Sigma", Sigma),
    )
    return [("Sigma eta", 2.0 * (eta - 1.0) * sum_log_diagonal(factor)), ("eta", log_normalizer)]


@register_multivariate(
    "matrix, real",
    ("cholesky_factor_corr", POSITIVE_FINITE),
    replicate=lambda rng, y, eta: FUNCTIONS["lkj_corr_cholesky_rng"](rng, len(y), eta),
    ends=(-1.0, 1.0),
)
def lkj_corr_cholesky(label: str, L: Array, eta: Real) -> Terms:
    check_cholesky_factor(f"{label}: L", L)
    size = len(L)
    log_normalizer = _compute_lkj_log_normalizer(label, size, eta)
    kernel = sum_over_indices(
        lambda k: (size - k - 4 + 2.0 * eta) * log(L[k + 1, k + 1]), (max(size - 1, 0),)
    )
    return [("L eta", kernel), ("eta", log_normalizer)]


@register_multivariate(
    "matrix, vector, vector, real", ("cov_matrix", FINITE, POSITIVE_FINITE, POSITIVE_FINITE), has_rng=False
)
def lkj_cov(label: str, Sigma: Array, mu: Array, sigma: Array, eta: Real) -> Terms:
    """Lognormal standard deviations and an LKJ correlation matrix, with no Jacobian, as in Stan."""
    check_symmetric(f"{label}: Sigma", Sigma)
    standard_deviations = map_elementwise(sqrt, diagonal(Sigma))
    kernel, normalizer = lkj_corr(label, quad_form_diag(Sigma, 1.0 / standard_deviations), eta)
    return [
        (
            "Sigma mu sigma",
            DISTRIBUTIONS["lognormal"].log_density(label, None, standard_deviations, mu, sigma),
        ),
        kernel,
        normalizer,
    ]


def _draw_lkj_factor(name: str, rng: Rng, size: Int, eta: Real) -> Array:
    """Draw the Cholesky factor of an LKJ correlation matrix, from independent partial correlations."""
    check_domain(f"{name}: eta", POSITIVE_FINITE, eta)
    factor = full((size, size), 0.0)
    for i in range(size):
        remaining_variance = real(1)
        for j in range(i):
            shape = real(eta) + 0.5 * (size - 2 - j)
            partial = 2.0 * draw_beta(rng, shape, shape) - 1.0
            factor[i, j], remaining_variance = (
                partial * sqrt(remaining_variance),
                remaining_variance * (1.0 - square(partial)),
            )
        factor[i, i] = sqrt(remaining_variance)
    return factor


@register_function("int, real -> matrix")
def lkj_corr_cholesky_rng(rng: Rng, size: Int, eta: Real) -> Array:
    return _draw_lkj_factor("lkj_corr_cholesky_rng", rng, size, eta)


@register_function("int, real -> matrix")
def lkj_corr_rng(rng: Rng, size: Int, eta: Real) -> Array:
    product = tcrossprod(_draw_lkj_factor("lkj_corr_rng", rng, size, eta))
    return tabulate(lambda i, j: 1.0 if i == j else product[i, j], product.shape)


def _check_degrees_of_freedom(label: str, nu: Real, size: Int) -> None:
    check_or_reject(
        (nu > size - 1) & (nu < INF), f"{label}: nu is ", nu, ", but must be finite and above ", size - 1
    )


def _compute_wishart_terms(label: str, outcome: Array, nu: Real, scale: Array, is_inverse: bool) -> Terms:
    """Return the (inverse) Wishart terms, from the Cholesky factors `outcome` of W and `scale` of S."""
    size, signed_nu = len(scale), -nu if is_inverse else nu
    check_sizes(label, "the rows of W", len(outcome), "those of S", size)
    _check_degrees_of_freedom(label, nu, size)
    ratio = solve_lower(outcome, scale) if is_inverse else solve_lower(scale, outcome)
    return [
        ("W S", -0.5 * dot_self(ratio)),
        ("W nu", (signed_nu - size - 1.0) * sum_log_diagonal(outcome)),
        ("nu S", -signed_nu * sum_log_diagonal(scale)),
        ("nu", -0.5 * LOG_TWO * size * nu - lmgamma(size, 0.5 * nu)),
    ]


@register_multivariate("matrix, real, matrix", ("cov_matrix", POSITIVE_FINITE, "cov_matrix"))
def wishart(label: str, W: Array, nu: Real, S: Array) -> Terms:
    return _compute_wishart_terms(label, cholesky(f"{label}: W", W), nu, cholesky(f"{label}: S", S), False)


@register_multivariate("matrix, real, matrix", ("cov_matrix", POSITIVE_FINITE, "cov_matrix"))
def inv_wishart(label: str, W: Array, nu: Real, S: Array) -> Terms:
    return _compute_wishart_terms(label, cholesky(f"{label}: W", W), nu, cholesky(f"{label}: S", S), True)


def _compute_wishart_cholesky_terms(
    label: str, outcome: Array, nu: Real, scale: Array, is_inverse: bool
) -> Terms:
    """Return the terms for the Cholesky factor `outcome`, including the Jacobian of L -> L Lᵀ."""
    check_cholesky_factor(f"{label}: L_W", outcome)
    check_cholesky_factor(f"{label}: L_S", scale)
    size = len(outcome)
    jacobian = sum_over_indices(lambda k: (size - k) * log(outcome[k, k]), (size,))
    return [
        *_compute_wishart_terms(label, outcome, nu, scale, is_inverse),
        ("W", jacobian),
        ("", size * LOG_TWO),
    ]


@register_multivariate(
    "matrix, real, matrix", ("cholesky_factor_cov", POSITIVE_FINITE, "cholesky_factor_cov")
)
def wishart_cholesky(label: str, W: Array, nu: Real, S: Array) -> Terms:
    return _compute_wishart_cholesky_terms(label, W, nu, S, False)


@register_multivariate(
    "matrix, real, matrix", ("cholesky_factor_cov", POSITIVE_FINITE, "cholesky_factor_cov")
)
def inv_wishart_cholesky(label: str, W: Array, nu: Real, S: Array) -> Terms:
    return _compute_wishart_cholesky_terms(label, W, nu, S, True)


def draw_bartlett(name: str, rng: Rng, nu: Real, size: Int) -> Array:
    """Draw the Cholesky factor of a Wishart matrix with identity scale, by the Bartlett decomposition."""
    _check_degrees_of_freedom(name, nu, size)
    factor = full((size, size), 0.0)
    for i in range(size):
        for j in range(i):
            factor[i, j] = draw_normal(rng)
        factor[i, i] = sqrt(draw_chi_square(rng, real(nu) - i))
    return factor


@register_function("real, matrix -> matrix")
def wishart_rng(rng: Rng, nu: Real, S: Array) -> Array:
    return tcrossprod(matmul(cholesky("wishart_rng: S", S), draw_bartlett("wishart_rng", rng, nu, len(S))))


@register_function("real, matrix -> matrix")
def wishart_cholesky_rng(rng: Rng, nu: Real, L: Array) -> Array:
    check_cholesky_factor("wishart_cholesky_rng: L_S", L)
    return matmul(L, draw_bartlett("wishart_cholesky_rng", rng, nu, len(L)))


def _draw_inverse_wishart(name: str, rng: Rng, nu: Real, factor: Array) -> Array:
    return crossprod(solve_lower(draw_bartlett(name, rng, nu, len(factor)), factor.T))


@register_function("real, matrix -> matrix")
def inv_wishart_rng(rng: Rng, nu: Real, S: Array) -> Array:
    return _draw_inverse_wishart("inv_wishart_rng", rng, nu, cholesky("inv_wishart_rng: S", S))


@register_function("real, matrix -> matrix")
def inv_wishart_cholesky_rng(rng: Rng, nu: Real, L: Array) -> Array:
    name = "inv_wishart_cholesky_rng"
    check_cholesky_factor(f"{name}: L_S", L)
    return cholesky(f"{name}: the draw", _draw_inverse_wishart(name, rng, nu, L))
