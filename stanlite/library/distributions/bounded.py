"""Continuous distributions on an interval."""

from stanlite.dsl import INF, draw_uniform, log
from stanlite.library.distributions.families import register_distribution
from stanlite.library.distributions.variates import draw_beta
from stanlite.library.domains import FINITE, NUMBER, OPEN_PROBABILITY, POSITIVE_FINITE, PROBABILITY, Domain
from stanlite.library.registry import Real
from stanlite.library.special.elementary import complete_log_tails, lmultiply, lmultiply1m
from stanlite.library.special.gamma import lbeta
from stanlite.library.special.incomplete import compute_beta_tails


def compute_uniform_tails(below: Real, above: Real) -> tuple[Real, Real]:
    """Return the log cdf and log ccdf from the lengths of the support `below` and `above` the outcome."""
    return complete_log_tails(log((below if below < above else above) / (below + above)), below < above)


register_distribution(
    "uniform",
    {
        "y": NUMBER,
        "alpha": FINITE,
        "beta": Domain("finite and above alpha", lambda beta, alpha: (beta > alpha) & (beta < INF)),
    },
    [lambda alpha, beta: -log(beta - alpha)],
    support=lambda y, alpha, beta: (y >= alpha) & (y <= beta),
    tails=lambda y, alpha, beta: compute_uniform_tails(y - alpha, beta - y),
    ends=("alpha", "beta"),
    rng=lambda rng, alpha, beta: alpha + (beta - alpha) * draw_uniform(rng),
)

register_distribution(
    "beta",
    {"y": PROBABILITY, "alpha": POSITIVE_FINITE, "beta": POSITIVE_FINITE},
    [
        lambda y, alpha: lmultiply(alpha - 1.0, y),
        lambda y, beta: lmultiply1m(beta - 1.0, y),
        lambda alpha, beta: -lbeta(alpha, beta),
    ],
    tails=lambda y, alpha, beta: compute_beta_tails(alpha, beta, y, 1.0 - y),
    ends=(0.0, 1.0),
    rng=draw_beta,
)

register_distribution(
    "beta_proportion",
    {"y": PROBABILITY, "mu": OPEN_PROBABILITY, "kappa": POSITIVE_FINITE},
    [
        lambda y, mu, kappa: lmultiply(mu * kappa - 1.0, y) + lmultiply1m((1.0 - mu) * kappa - 1.0, y),
        lambda mu, kappa: -lbeta(mu * kappa, (1.0 - mu) * kappa),
    ],
    tails=lambda y, mu, kappa: compute_beta_tails(mu * kappa, (1.0 - mu) * kappa, y, 1.0 - y),
    ends=(0.0, 1.0),
    rng=lambda rng, mu, kappa: draw_beta(rng, mu * kappa, (1.0 - mu) * kappa),
    without=("cdf",),
)
