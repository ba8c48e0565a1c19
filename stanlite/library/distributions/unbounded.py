"""Continuous distributions on the real line."""

from stanlite.dsl import atan2, exp, log, log1p, tan
from stanlite.library.containers.operators import square
from stanlite.library.distributions.distribution import GaussianForm
from stanlite.library.distributions.families import register_distribution
from stanlite.library.distributions.variates import (
    draw_exponential,
    draw_normal,
    draw_open_uniform,
    draw_student_scale,
)
from stanlite.library.domains import FINITE, NUMBER, OPEN_PROBABILITY, POSITIVE, POSITIVE_FINITE
from stanlite.library.registry import Real, Rng
from stanlite.library.special.elementary import (
    LOG_PI,
    LOG_SQRT_TWO_PI,
    LOG_TWO,
    PI,
    complete_log_tails,
    compute_logistic_tails,
    log1m_exp,
    log_diff_exp,
    log_sum_exp,
    logit,
)
from stanlite.library.special.gamma import log_rising
from stanlite.library.special.gaussian import compute_normal_tails, log_Phi, log_scaled_Phi
from stanlite.library.special.incomplete import compute_beta_tails


def compute_z_score(y: Real, mu: Real, sigma: Real) -> Real:
    """Return (y - mu) / sigma. The reciprocal of `sigma` can be hoisted out of a loop, unlike a division."""
    return (y - mu) * (1.0 / sigma)


def compute_tails_from_hazard(log_hazard: Real) -> tuple[Real, Real]:
    """Return the log cdf and log ccdf from `log_hazard`, the log of the cumulative hazard."""
    hazard = exp(log_hazard)
    return (log_hazard - 0.5 * hazard if log_hazard < -20.0 else log1m_exp(-hazard)), -hazard


register_distribution(
    "std_normal",
    {"y": NUMBER},
    [lambda y: -0.5 * square(y), lambda: -LOG_SQRT_TWO_PI],
    tails=compute_normal_tails,
    rng=draw_normal,
    gaussian=GaussianForm(),
    other_cdfs=("Phi", "Phi_approx", "erf", "erfc"),
)

register_distribution(
    "normal",
    {"y": NUMBER, "mu": FINITE, "sigma": POSITIVE},
    [
        lambda y, mu, sigma: -0.5 * square(compute_z_score(y, mu, sigma)),
        lambda sigma: -log(sigma),
        lambda: -LOG_SQRT_TWO_PI,
    ],
    tails=lambda y, mu, sigma: compute_normal_tails(compute_z_score(y, mu, sigma)),
    rng=lambda rng, mu, sigma: mu + sigma * draw_normal(rng),
    gaussian=GaussianForm("mu", "sigma"),
)


def _compute_student_log_normalizer(nu: Real) -> Real:
    return log_rising(0.5 * nu, 0.5) - 0.5 * log(nu)


def _compute_student_tails(z: Real, nu: Real) -> tuple[Real, Real]:
    quadratic_term = z * z * (1.0 + 1.0 / nu)
    if quadratic_term < 1e-8:  # Taylor series, since the formula in z^2 loses the derivatives at 0
        relative_increment = (
            2.0 * exp(_compute_student_log_normalizer(nu) - 0.5 * LOG_PI) * z * (1.0 - quadratic_term / 6.0)
        )
        return log1p(relative_increment) - LOG_TWO, log1p(-relative_increment) - LOG_TWO
    log_two_sided_tail = compute_beta_tails(0.5 * nu, 0.5, nu / (nu + z * z), z * z / (nu + z * z))[0]
    return complete_log_tails(log_two_sided_tail - LOG_TWO, z < 0.0)


register_distribution(
    "student_t",
    {"y": NUMBER, "nu": POSITIVE_FINITE, "mu": FINITE, "sigma": POSITIVE_FINITE},
    [
        lambda y, nu, mu, sigma: (
            -0.5 * (nu + 1.0) * log1p(square(compute_z_score(y, mu, sigma)) * (1.0 / nu))
        ),
        _compute_student_log_normalizer,
        lambda sigma: -log(sigma),
        lambda: -0.5 * LOG_PI,
    ],
    tails=lambda y, nu, mu, sigma: _compute_student_tails(compute_z_score(y, mu, sigma), nu),
    rng=lambda rng, nu, mu, sigma: mu + sigma * draw_student_scale(rng, nu) * draw_normal(rng),
    gaussian=GaussianForm("mu", "sigma"),
)


def _compute_cauchy_tails(z: Real) -> tuple[Real, Real]:
    return complete_log_tails(log(atan2(1.0, -z if z < 0.0 else z)) - LOG_PI, z < 0.0)


register_distribution(
    "cauchy",
    {"y": NUMBER, "mu": FINITE, "sigma": POSITIVE_FINITE},
    [
        lambda y, mu, sigma: -log1p(square(compute_z_score(y, mu, sigma))),
        lambda sigma: -log(sigma),
        lambda: -LOG_PI,
    ],
    tails=lambda y, mu, sigma: _compute_cauchy_tails(compute_z_score(y, mu, sigma)),
    rng=lambda rng, mu, sigma: mu + sigma * tan(PI * (draw_open_uniform(rng) - 0.5)),
)


def compute_logistic_log_density(z: Real) -> Real:
    lower, upper = compute_logistic_tails(z)
    return lower + upper


register_distribution(
    "logistic",
    {"y": FINITE, "mu": FINITE, "sigma": POSITIVE_FINITE},
    [
        lambda y, mu, sigma: compute_logistic_log_density(compute_z_score(y, mu, sigma)),
        lambda sigma: -log(sigma),
    ],
    tails=lambda y, mu, sigma: compute_logistic_tails(compute_z_score(y, mu, sigma)),
    tail_domain=NUMBER,
    rng=lambda rng, mu, sigma: mu + sigma * logit(draw_open_uniform(rng)),
)


def _compute_laplace_tails(z: Real, tau: Real) -> tuple[Real, Real]:
    """Return the log cdf and log ccdf of the asymmetric Laplace distribution with P(Z < 0) = `tau`."""
    return complete_log_tails(
        log(tau) + 2.0 * (1.0 - tau) * z if z < 0.0 else log1p(-tau) - 2.0 * tau * z, z < 0.0
    )


def _draw_laplace(rng: Rng, tau: Real) -> Real:
    return 0.5 * (draw_exponential(rng) / tau - draw_exponential(rng) / (1.0 - tau))


register_distribution(
    "double_exponential",
    {"y": FINITE, "mu": FINITE, "sigma": POSITIVE_FINITE},
    [lambda y, mu, sigma: -abs(compute_z_score(y, mu, sigma)), lambda sigma: -log(sigma), lambda: -LOG_TWO],
    tails=lambda y, mu, sigma: _compute_laplace_tails(compute_z_score(y, mu, sigma), 0.5),
    tail_domain=NUMBER,
    rng=lambda rng, mu, sigma: mu + sigma * _draw_laplace(rng, 0.5),
)

register_distribution(
    "skew_double_exponential",
    {"y": NUMBER, "mu": FINITE, "sigma": POSITIVE_FINITE, "tau": OPEN_PROBABILITY},
    [
        lambda y, mu, sigma, tau: -2.0 * (1.0 - tau if y < mu else tau) * abs(compute_z_score(y, mu, sigma)),
        lambda sigma: -log(sigma),
        lambda tau: log(tau) + log1p(-tau),
        lambda: LOG_TWO,
    ],
    tails=lambda y, mu, sigma, tau: _compute_laplace_tails(compute_z_score(y, mu, sigma), tau),
    rng=lambda rng, mu, sigma, tau: mu + sigma * _draw_laplace(rng, tau),
)

register_distribution(
    "gumbel",
    {"y": NUMBER, "mu": FINITE, "beta": POSITIVE},
    [
        lambda y, mu, beta: -compute_z_score(y, mu, beta) - exp(-compute_z_score(y, mu, beta)),
        lambda beta: -log(beta),
    ],
    tails=lambda y, mu, beta: compute_tails_from_hazard(-compute_z_score(y, mu, beta))[::-1],
    rng=lambda rng, mu, beta: mu - beta * log(draw_exponential(rng)),
)


def _compute_log_crossing_probability(z: Real, rate: Real) -> Real:
    """Return log P(Z < z < Z + E), where Z is standard normal and E is exponential with `rate`."""
    return log_scaled_Phi(z - rate) - 0.5 * z * z if z < rate else rate * (0.5 * rate - z) + log_Phi(z - rate)


def _compute_exp_mod_normal_tails(z: Real, rate: Real) -> tuple[Real, Real]:
    (below, above), log_crossing = compute_normal_tails(z), _compute_log_crossing_probability(z, rate)
    upper = log_sum_exp(above, log_crossing)
    return complete_log_tails(
        upper if upper < -LOG_TWO else log_diff_exp(below, log_crossing), upper >= -LOG_TWO
    )


register_distribution(
    "exp_mod_normal",
    {"y": NUMBER, "mu": FINITE, "sigma": POSITIVE_FINITE, "rate": POSITIVE_FINITE},
    [
        lambda y, mu, sigma, rate: _compute_log_crossing_probability(
            compute_z_score(y, mu, sigma), rate * sigma
        ),
        lambda rate: log(rate),
    ],
    tails=lambda y, mu, sigma, rate: _compute_exp_mod_normal_tails(
        compute_z_score(y, mu, sigma), rate * sigma
    ),
    rng=lambda rng, mu, sigma, rate: mu + sigma * draw_normal(rng) + draw_exponential(rng) / rate,
)
