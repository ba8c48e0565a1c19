"""Univariate discrete distributions."""

from stanlite.dsl import INF, draw_uniform, exp, floor, integer, log, log1p, real, stop_gradient
from stanlite.library.distributions.bounded import compute_uniform_tails
from stanlite.library.distributions.families import register_distribution
from stanlite.library.distributions.variates import (
    draw_bernoulli,
    draw_beta,
    draw_binomial,
    draw_exponential,
    draw_gamma,
    draw_log_gamma,
    draw_poisson,
)
from stanlite.library.domains import (
    BIT,
    COUNT,
    FINITE,
    INTEGER,
    NONNEGATIVE,
    NUMBER,
    POSITIVE_FINITE,
    PROBABILITY,
    Domain,
)
from stanlite.library.registry import Kernel, Real, Rng
from stanlite.library.special.elementary import (
    LOG_TWO,
    complete_log_tails,
    compute_logistic_tails,
    inv_logit,
    lmultiply,
    lmultiply1m,
    log_inv_logit,
    log_sum_exp,
)
from stanlite.library.special.gamma import lbeta, log_choose, log_factorial, log_rising
from stanlite.library.special.incomplete import compute_beta_tails, compute_gamma_tails

_NONNEGATIVE_RANGE = (0.0, INF)
_SUCCESS_COUNT = Domain("between 0 and N", lambda n, N: (n >= 0) & (n <= N), is_integer=True)


def _compute_bernoulli_term(n: Real, theta: Real) -> Real:
    """Return the log probability of `n` with one call of log, corrected for rounding in 1 - theta."""
    probability = theta if n == 1.0 else 1.0 - theta
    return log(probability) + (0.0 if n == 1.0 else stop_gradient((1.0 - probability) - theta))


register_distribution(
    "bernoulli",
    {"n": BIT, "theta": PROBABILITY},
    [_compute_bernoulli_term],
    tails=lambda n, theta: (log1p(-theta), log(theta)),
    ends=(0.0, 1.0),
    rng=draw_bernoulli,
)

register_distribution(
    "bernoulli_logit",
    {"n": BIT, "alpha": NUMBER},
    [lambda n, alpha: log_inv_logit((2.0 * n - 1.0) * alpha)],
    rng=lambda rng, alpha: draw_bernoulli(rng, inv_logit(alpha)),
    ends=(0.0, 1.0),
)

register_distribution(
    "binomial",
    {"n": _SUCCESS_COUNT, "N": COUNT, "theta": PROBABILITY},
    [lambda n, N, theta: lmultiply(n, theta) + lmultiply1m(N - n, theta), lambda n, N: log_choose(N, n)],
    tails=lambda n, N, theta: compute_beta_tails(N - n, n + 1.0, 1.0 - theta, theta),
    ends=(0.0, "N"),
    rng=draw_binomial,
)


def _compute_binomial_logit_term(successes: Real, failures: Real, logit: Real) -> Real:
    """Return successes log(p) + failures log(1 - p), where p is inv_logit(logit)."""
    log_success, log_failure = compute_logistic_tails(logit)
    return successes * log_success + failures * log_failure


register_distribution(
    "binomial_logit",
    {"n": _SUCCESS_COUNT, "N": COUNT, "alpha": FINITE},
    [lambda n, N, alpha: _compute_binomial_logit_term(n, N - n, alpha), lambda n, N: log_choose(N, n)],
    rng=lambda rng, N, alpha: draw_binomial(rng, N, inv_logit(alpha)),
    without=("rng",),
    ends=(0.0, "N"),
)


def _compute_log_series_sum(log_first: Real, compute_ratio: Kernel, start: Real, stop: Real) -> Real:
    """Return the log of the sum of terms `start` to `stop`, inclusive.

    `log_first` is the log of term `start`, and term k + 1 is `compute_ratio(k)` times term k.
    """
    log_term, result = log_first, log_first
    for k in range(integer(start), integer(stop)):
        log_term = log_term + log(compute_ratio(real(k)))
        result = log_sum_exp(result, log_term)
    return result


def _compute_beta_binomial_term(n: Real, N: Real, alpha: Real, beta: Real) -> Real:
    return log_rising(alpha, n) + log_rising(beta, N - n) - log_rising(alpha + beta, N)


def _compute_beta_binomial_tails(n: Real, N: Real, alpha: Real, beta: Real) -> tuple[Real, Real]:
    def compute_ratio(k: Real) -> Real:
        return (N - k) * (alpha + k) / ((k + 1.0) * (beta + (N - k - 1.0)))

    def compute_log_mass(start: Real, stop: Real) -> Real:
        return _compute_log_series_sum(
            log_choose(N, start) + _compute_beta_binomial_term(start, N, alpha, beta),
            compute_ratio,
            start,
            stop,
        )

    lower = compute_log_mass(real(0), n)
    return complete_log_tails(lower if lower < -LOG_TWO else compute_log_mass(n + 1.0, N), lower < -LOG_TWO)


register_distribution(
    "beta_binomial",
    {"n": INTEGER, "N": COUNT, "alpha": POSITIVE_FINITE, "beta": POSITIVE_FINITE},
    [_compute_beta_binomial_term, lambda n, N: log_choose(N, n)],
    support=lambda n, N: (n >= 0.0) & (n <= N),
    tails=_compute_beta_binomial_tails,
    ends=(0.0, "N"),
    rng=lambda rng, N, alpha, beta: draw_binomial(rng, N, draw_beta(rng, alpha, beta)),
)

register_distribution(
    "poisson",
    {"n": COUNT, "rate": NONNEGATIVE},
    [lambda n, rate: lmultiply(n, rate) - rate if rate < INF else -INF, lambda n: -log_factorial(n)],
    tails=lambda n, rate: compute_gamma_tails(n + 1.0, rate)[::-1],
    ends=_NONNEGATIVE_RANGE,
    rng=draw_poisson,
)


def _compute_poisson_log_term(n: Real, alpha: Real) -> Real:
    """Return n alpha - exp(alpha). The first product is dropped where an infinite `alpha` would give NaN."""
    return n * (alpha if (abs(alpha) < INF) | ((alpha < 0.0) & (n > 0.0)) else 0.0) - exp(alpha)


register_distribution(
    "poisson_log",
    {"n": COUNT, "alpha": NUMBER},
    [_compute_poisson_log_term, lambda n: -log_factorial(n)],
    rng=lambda rng, alpha: draw_poisson(rng, exp(alpha)),
    ends=_NONNEGATIVE_RANGE,
)


def _compute_negative_binomial_term(n: Real, shape: Real, odds: Real) -> Real:
    """Return the terms of the log probability that involve `odds`, which is the mean divided by `shape`."""
    return -shape * log1p(odds) - n * log1p(1.0 / odds)


def _compute_negative_binomial_tails(n: Real, shape: Real, odds: Real) -> tuple[Real, Real]:
    return compute_beta_tails(shape, n + 1.0, 1.0 / (1.0 + odds), odds / (1.0 + odds))


def _draw_negative_binomial(rng: Rng, shape: Real, odds: Real) -> Real:
    return draw_poisson(rng, draw_gamma(rng, shape) * odds)


register_distribution(
    "neg_binomial",
    {"n": COUNT, "alpha": POSITIVE_FINITE, "beta": POSITIVE_FINITE},
    [
        lambda n, alpha, beta: -alpha * log1p(1.0 / beta) - n * log1p(beta),
        lambda n, alpha: log_rising(alpha, n),
        lambda n: -log_factorial(n),
    ],
    tails=lambda n, alpha, beta: _compute_negative_binomial_tails(n, alpha, 1.0 / beta),
    ends=_NONNEGATIVE_RANGE,
    rng=lambda rng, alpha, beta: _draw_negative_binomial(rng, alpha, 1.0 / beta),
)

register_distribution(
    "neg_binomial_2",
    {"n": COUNT, "mu": POSITIVE_FINITE, "phi": POSITIVE_FINITE},
    [
        lambda n, mu, phi: _compute_negative_binomial_term(n, phi, mu * (1.0 / phi)),
        lambda n, phi: log_rising(phi, n),
        lambda n: -log_factorial(n),
    ],
    tails=lambda n, mu, phi: _compute_negative_binomial_tails(n, phi, mu / phi),
    ends=_NONNEGATIVE_RANGE,
    rng=lambda rng, mu, phi: _draw_negative_binomial(rng, phi, mu / phi),
)

register_distribution(
    "neg_binomial_2_log",
    {"n": COUNT, "eta": FINITE, "phi": POSITIVE_FINITE},
    [
        lambda n, eta, phi: _compute_binomial_logit_term(n, phi, eta - log(phi)),
        lambda n, phi: log_rising(phi, n),
        lambda n: -log_factorial(n),
    ],
    rng=lambda rng, eta, phi: _draw_negative_binomial(rng, phi, exp(eta) / phi),
    ends=_NONNEGATIVE_RANGE,
)


def _compute_beta_neg_binomial_term(n: Real, r: Real, alpha: Real, beta: Real) -> Real:
    log_mass_at_zero = log_rising(alpha, r) - log_rising(alpha + beta, r)
    return log_mass_at_zero + log_rising(r, n) + log_rising(beta, n) - log_rising(alpha + beta + r, n)


def _compute_beta_neg_binomial_lccdf(n: Real, r: Real, alpha: Real, beta: Real) -> Real:
    """Return the log ccdf for `n` well above r * beta, by Thomae's 3F2 transformation (DLMF 16.4.11)."""
    term, series, bound, k = real(1), real(1), real(1), 0.0
    while bound > 1e-18:
        factor = (alpha + beta + k) / ((alpha + beta + n + 1.0 + k) * (k + 1.0))
        term, bound = term * (k + 1.0 - r) * factor, bound * stop_gradient((abs(k + 1.0 - r) + 1.0) * factor)
        k = k + 1.0
        series = series + term * alpha / (alpha + k)
    log_prefactor = log_rising(r, alpha) - log_rising(beta + n + 1.0, alpha) - log(alpha) - lbeta(alpha, beta)
    return log_prefactor + log(series)


def _compute_beta_neg_binomial_tails(n: Real, r: Real, alpha: Real, beta: Real) -> tuple[Real, Real]:
    def compute_ratio(k: Real) -> Real:
        return (r + k) * (beta + k) / ((k + 1.0) * (alpha + beta + r + k))

    def compute_log_mass(start: Real, stop: Real) -> Real:
        return _compute_log_series_sum(
            _compute_beta_neg_binomial_term(start, r, alpha, beta) - log_factorial(start),
            compute_ratio,
            start,
            stop,
        )

    lower, cutoff = compute_log_mass(real(0), n), floor(n + r * (alpha + beta) + 40.0)
    if lower < -1e-3 or cutoff > n + 1e6:
        return complete_log_tails(lower, True)
    return complete_log_tails(
        log_sum_exp(
            compute_log_mass(n + 1.0, cutoff), _compute_beta_neg_binomial_lccdf(cutoff, r, alpha, beta)
        ),
        False,
    )


def _draw_beta_neg_binomial(rng: Rng, r: Real, alpha: Real, beta: Real) -> Real:
    return _draw_negative_binomial(rng, r, exp(draw_log_gamma(rng, beta) - draw_log_gamma(rng, alpha)))


register_distribution(
    "beta_neg_binomial",
    {"n": COUNT, "r": POSITIVE_FINITE, "alpha": POSITIVE_FINITE, "beta": POSITIVE_FINITE},
    [_compute_beta_neg_binomial_term, lambda n: -log_factorial(n)],
    tails=_compute_beta_neg_binomial_tails,
    ends=_NONNEGATIVE_RANGE,
    rng=_draw_beta_neg_binomial,
)


def _draw_yule_simon(rng: Rng, alpha: Real) -> Real:
    """Draw a geometric variate with success probability exp(-E / alpha), where E is exponential."""
    log_failure = complete_log_tails(-draw_exponential(rng) / alpha, True)[1]
    return 1.0 + floor(draw_exponential(rng) / abs(log_failure))


register_distribution(
    "yule_simon",
    {"n": Domain("at least 1", lambda n: n >= 1, is_integer=True), "alpha": POSITIVE_FINITE},
    [lambda n, alpha: lbeta(n, alpha + 1.0), lambda alpha: log(alpha)],
    tails=lambda n, alpha: complete_log_tails(log(n) + lbeta(n, alpha + 1.0), False),
    ends=(1.0, INF),
    rng=_draw_yule_simon,
)

register_distribution(
    "discrete_range",
    {
        "n": INTEGER,
        "lower": INTEGER,
        "upper": Domain("at least lower", lambda x, lower: x >= lower, is_integer=True),
    },
    [lambda lower, upper: -log(upper - lower + 1.0)],
    support=lambda n, lower, upper: (n >= lower) & (n <= upper),
    tails=lambda n, lower, upper: compute_uniform_tails(n - lower + 1.0, upper - n),
    ends=("lower", "upper"),
    rng=lambda rng, lower, upper: lower + floor((upper - lower + 1.0) * draw_uniform(rng)),
)


def _draw_hypergeometric(rng: Rng, N: Real, a: Real, b: Real) -> Real:
    count = real(0)
    for draw_index in range(integer(N)):
        count = count + draw_bernoulli(rng, (a - count) / (a + b - draw_index))
    return count


register_distribution(
    "hypergeometric",
    {
        "n": Domain(
            "between max(0, N - b) and min(a, N)",
            lambda n, N, a, b: (n >= 0) & (n >= N - b) & (n <= a) & (n <= N),
            is_integer=True,
        ),
        "N": Domain("between 0 and a + b", lambda N, a, b: (N >= 0) & (N - a <= b), is_integer=True),
        "a": COUNT,
        "b": COUNT,
    },
    [lambda n, N, a, b: log_choose(a, n) + log_choose(b, N - n) - log_choose(a + b, N)],
    rng=_draw_hypergeometric,
    ends=(0.0, "N"),
)
