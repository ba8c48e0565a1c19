"""The skew normal distribution."""

from stanlite.dsl import INF, exp, log, real, with_partials
from stanlite.library.containers.operators import square
from stanlite.library.distributions.families import register_distribution
from stanlite.library.distributions.unbounded import compute_z_score
from stanlite.library.distributions.variates import draw_normal
from stanlite.library.domains import FINITE, NUMBER, POSITIVE
from stanlite.library.registry import Real, Rng
from stanlite.library.special.elementary import LOG_PI, LOG_TWO, log1m_exp, log_sum_exp
from stanlite.library.special.gaussian import log_Phi, log_phi
from stanlite.library.special.owens_t import compute_log_owens_t_derivative, compute_log_owens_t_difference


def _compute_log_density(z: Real, alpha: Real) -> Real:
    return LOG_TWO + log_phi(z) + log_Phi(alpha * z)


@with_partials(
    lambda out, z, alpha: exp(_compute_log_density(z, alpha) - out),
    lambda out, z, alpha: -exp(compute_log_owens_t_derivative(z, alpha) - out),
)
def _compute_log_cdf(z: Real, alpha: Real) -> Real:
    """Return log(Phi(z) - 2 T(z, alpha)), rearranged to avoid cancellation in the tails."""
    tail_alpha = -alpha if z > 0.0 else alpha
    log_difference = compute_log_owens_t_difference(
        z, tail_alpha if tail_alpha > 0.0 else real(0), real(INF) if tail_alpha > 0.0 else abs(tail_alpha)
    )
    log_tail = log_difference if tail_alpha > 0.0 else log_sum_exp(log_difference, log_Phi(-abs(z)))
    return log1m_exp(log_tail) if z > 0.0 else log_tail


def _draw_skew_normal(rng: Rng, mu: Real, sigma: Real, alpha: Real) -> Real:
    z = draw_normal(rng)
    return mu + sigma * (z if draw_normal(rng) < alpha * z else -z)


register_distribution(
    "skew_normal",
    {"y": NUMBER, "mu": FINITE, "sigma": POSITIVE, "alpha": FINITE},
    [
        lambda y, mu, sigma, alpha: log_Phi(alpha * compute_z_score(y, mu, sigma)),
        lambda y, mu, sigma: -0.5 * square(compute_z_score(y, mu, sigma)),
        lambda sigma: -log(sigma),
        lambda: 0.5 * (LOG_TWO - LOG_PI),
    ],
    tails=lambda y, mu, sigma, alpha: (
        _compute_log_cdf(compute_z_score(y, mu, sigma), alpha),
        _compute_log_cdf(-compute_z_score(y, mu, sigma), -alpha),
    ),
    rng=_draw_skew_normal,
)
