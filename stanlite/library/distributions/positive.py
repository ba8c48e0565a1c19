"""Continuous distributions with a lower bound."""

from stanlite.dsl import INF, exp, expm1, log, log1p, power, sqrt
from stanlite.library.containers.operators import square
from stanlite.library.distributions.distribution import GaussianForm
from stanlite.library.distributions.families import register_distribution
from stanlite.library.distributions.unbounded import (
    compute_logistic_log_density,
    compute_tails_from_hazard,
    compute_z_score,
)
from stanlite.library.distributions.variates import (
    draw_chi_square,
    draw_exponential,
    draw_gamma,
    draw_normal,
    draw_open_uniform,
)
from stanlite.library.domains import FINITE, NONNEGATIVE, NUMBER, POSITIVE, POSITIVE_FINITE, Domain
from stanlite.library.registry import Real
from stanlite.library.special.elementary import (
    LOG_SQRT_TWO_PI,
    LOG_TWO,
    complete_log_tails,
    compute_logistic_tails,
    lmultiply,
    logit,
)
from stanlite.library.special.gamma import log_gamma
from stanlite.library.special.gaussian import compute_normal_tails
from stanlite.library.special.incomplete import compute_gamma_tails

_NONNEGATIVE_RANGE = (0.0, INF)


def _is_positive_finite(y: Real) -> bool:
    return (y > 0.0) & (y < INF)


register_distribution(
    "lognormal",
    {"y": NONNEGATIVE, "mu": FINITE, "sigma": POSITIVE_FINITE},
    [
        lambda y, mu, sigma: -0.5 * square(compute_z_score(log(y), mu, sigma)),
        lambda y: -log(y),
        lambda sigma: -log(sigma),
        lambda: -LOG_SQRT_TWO_PI,
    ],
    support=_is_positive_finite,
    tails=lambda y, mu, sigma: compute_normal_tails(compute_z_score(log(y), mu, sigma)),
    ends=_NONNEGATIVE_RANGE,
    rng=lambda rng, mu, sigma: exp(mu + sigma * draw_normal(rng)),
    gaussian=GaussianForm("mu", "sigma", is_logarithmic=True),
)

register_distribution(
    "exponential",
    {"y": NONNEGATIVE, "beta": POSITIVE_FINITE},
    [lambda y, beta: -beta * y, lambda beta: log(beta)],
    tails=lambda y, beta: complete_log_tails(-beta * y, False),
    ends=_NONNEGATIVE_RANGE,
    rng=lambda rng, beta: draw_exponential(rng) / beta,
)

register_distribution(
    "gamma",
    {"y": POSITIVE_FINITE, "alpha": POSITIVE_FINITE, "beta": POSITIVE_FINITE},
    [
        lambda y, alpha: (alpha - 1.0) * log(y),
        lambda y, beta: -beta * y,
        lambda alpha, beta: alpha * log(beta),
        lambda alpha: -log_gamma(alpha),
    ],
    tails=lambda y, alpha, beta: compute_gamma_tails(alpha, beta * y),
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, alpha, beta: draw_gamma(rng, alpha) / beta,
)

register_distribution(
    "inv_gamma",
    {"y": NUMBER, "alpha": POSITIVE_FINITE, "beta": POSITIVE_FINITE},
    [
        lambda y, alpha: -(alpha + 1.0) * log(y),
        lambda y, beta: -beta * (1.0 / y),
        lambda alpha, beta: alpha * log(beta),
        lambda alpha: -log_gamma(alpha),
    ],
    support=_is_positive_finite,
    tails=lambda y, alpha, beta: compute_gamma_tails(alpha, beta / y)[::-1],
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, alpha, beta: beta / draw_gamma(rng, alpha),
)


def _compute_chi_square_log_normalizer(nu: Real) -> Real:
    return -0.5 * LOG_TWO * nu - log_gamma(0.5 * nu)


register_distribution(
    "chi_square",
    {"y": NONNEGATIVE, "nu": POSITIVE_FINITE},
    [lambda y, nu: lmultiply(0.5 * nu - 1.0, y), lambda y: -0.5 * y, _compute_chi_square_log_normalizer],
    support=lambda y: y < INF,
    tails=lambda y, nu: compute_gamma_tails(0.5 * nu, 0.5 * y),
    ends=_NONNEGATIVE_RANGE,
    rng=draw_chi_square,
)

register_distribution(
    "inv_chi_square",
    {"y": NUMBER, "nu": POSITIVE_FINITE},
    [lambda y, nu: -(0.5 * nu + 1.0) * log(y), lambda y: -0.5 / y, _compute_chi_square_log_normalizer],
    support=_is_positive_finite,
    tails=lambda y, nu: compute_gamma_tails(0.5 * nu, 0.5 / y)[::-1],
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, nu: 1.0 / draw_chi_square(rng, nu),
)

register_distribution(
    "scaled_inv_chi_square",
    {"y": NUMBER, "nu": POSITIVE_FINITE, "s": POSITIVE_FINITE},
    [
        lambda y, nu: -(0.5 * nu + 1.0) * log(y),
        lambda y, nu, s: -0.5 * nu * square(s) * (1.0 / y),
        lambda nu, s: nu * log(s),
        lambda nu: 0.5 * nu * log(nu) + _compute_chi_square_log_normalizer(nu),
    ],
    support=_is_positive_finite,
    tails=lambda y, nu, s: compute_gamma_tails(0.5 * nu, 0.5 * nu * square(s) / y)[::-1],
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, nu, s: nu * square(s) / draw_chi_square(rng, nu),
)


def _compute_log_power(y: Real, scale: Real, shape: Real) -> Real:
    """Return log((y / scale)^shape). log(y) is separate so that it is precomputed when `y` is data."""
    return shape * (log(y) - log(scale))


register_distribution(
    "weibull",
    {"y": FINITE, "alpha": POSITIVE_FINITE, "sigma": POSITIVE_FINITE},
    [
        lambda y, alpha, sigma: -exp(_compute_log_power(y, sigma, alpha)) if y > 0.0 else 0.0,
        lambda y, alpha: lmultiply(alpha - 1.0, y),
        lambda alpha, sigma: -alpha * log(sigma),
        lambda alpha: log(alpha),
    ],
    support=lambda y: y >= 0.0,
    tails=lambda y, alpha, sigma: compute_tails_from_hazard(_compute_log_power(y, sigma, alpha)),
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, alpha, sigma: sigma * power(draw_exponential(rng), 1.0 / alpha),
)

register_distribution(
    "frechet",
    {"y": POSITIVE, "alpha": POSITIVE_FINITE, "sigma": POSITIVE_FINITE},
    [
        lambda y, alpha, sigma: -exp(-_compute_log_power(y, sigma, alpha)),
        lambda y, alpha: -(alpha + 1.0) * log(y),
        lambda alpha, sigma: alpha * log(sigma),
        lambda alpha: log(alpha),
    ],
    tails=lambda y, alpha, sigma: compute_tails_from_hazard(-_compute_log_power(y, sigma, alpha))[::-1],
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, alpha, sigma: sigma * power(draw_exponential(rng), -1.0 / alpha),
)

register_distribution(
    "rayleigh",
    {"y": POSITIVE, "sigma": POSITIVE},
    [lambda y, sigma: -0.5 * square(y * (1.0 / sigma)), lambda y: log(y), lambda sigma: -2.0 * log(sigma)],
    tails=lambda y, sigma: compute_tails_from_hazard(_compute_log_power(y, sigma, 2.0) - LOG_TWO),
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, sigma: sigma * sqrt(2.0 * draw_exponential(rng)),
)

register_distribution(
    "loglogistic",
    {"y": POSITIVE_FINITE, "alpha": POSITIVE_FINITE, "beta": POSITIVE_FINITE},
    [
        lambda y, alpha, beta: compute_logistic_log_density(_compute_log_power(y, alpha, beta)),
        lambda y: -log(y),
        lambda beta: log(beta),
    ],
    tails=lambda y, alpha, beta: compute_logistic_tails(_compute_log_power(y, alpha, beta)),
    ends=_NONNEGATIVE_RANGE,
    tail_domain=NONNEGATIVE,
    rng=lambda rng, alpha, beta: alpha * exp(logit(draw_open_uniform(rng)) / beta),
    without=("lcdf", "lccdf"),
)

register_distribution(
    "pareto",
    {"y": NUMBER, "y_min": POSITIVE_FINITE, "alpha": POSITIVE_FINITE},
    [
        lambda y, alpha: -(alpha + 1.0) * log(y),
        lambda y_min, alpha: alpha * log(y_min),
        lambda alpha: log(alpha),
    ],
    support=lambda y, y_min: y >= y_min,
    tails=lambda y, y_min, alpha: complete_log_tails(-alpha * log1p((y - y_min) / y_min), False),
    ends=("y_min", INF),
    tail_domain=NONNEGATIVE,
    rng=lambda rng, y_min, alpha: y_min * exp(draw_exponential(rng) / alpha),
)

register_distribution(
    "pareto_type_2",
    {"y": Domain("at least mu", lambda y, mu: y >= mu), "mu": NUMBER}
    | {"scale": POSITIVE_FINITE, "alpha": POSITIVE_FINITE},
    [
        lambda y, mu, scale, alpha: -(alpha + 1.0) * log1p(compute_z_score(y, mu, scale)),
        lambda scale: -log(scale),
        lambda alpha: log(alpha),
    ],
    tails=lambda y, mu, scale, alpha: complete_log_tails(
        -alpha * log1p(compute_z_score(y, mu, scale)), False
    ),
    ends=("mu", INF),
    rng=lambda rng, mu, scale, alpha: mu + scale * expm1(draw_exponential(rng) / alpha),
)
