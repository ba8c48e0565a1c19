"""The standard normal cdf and its inverse, accurate in both tails."""

import math

from stanlite.dsl import INF, erf, erfc, exp, log, log1p, real, sqrt, with_partials
from stanlite.library.domains import NUMBER, PROBABILITY, Domain, check_domain
from stanlite.library.registry import UNARY, Real, register_elementwise
from stanlite.library.special.elementary import (
    LOG_SQRT_TWO_PI,
    LOG_TWO,
    SQRT_TWO,
    evaluate_polynomial,
    inv_logit,
    log1m_exp,
)

_SQRT_HALF = math.sqrt(0.5)
# Below this the asymptotic series has machine precision, and above it no derivative of erfc underflows.
_ASYMPTOTIC_THRESHOLD = -15.0
_MILLS = tuple(float(math.prod(range(-1, -2 * k, -2))) for k in range(13))  # 1, -1, 3, -15, ...


def _compute_mills_ratio(z: Real) -> Real:
    """Return Phi(z) / phi(z), for `z` below `_ASYMPTOTIC_THRESHOLD` (DLMF 7.12.1)."""
    r = -1.0 / z
    return r * evaluate_polynomial(r * r, _MILLS)


def log_phi(z: Real) -> Real:
    """Return the standard normal log density at `z`."""
    return -0.5 * z * z - LOG_SQRT_TWO_PI


def log_Phi(z: Real) -> Real:
    tail = 0.5 * erfc((z if z > 0.0 else -z) * _SQRT_HALF)
    if z > 0.0:
        return log1p(-tail)
    return (log_phi(z) if z < _ASYMPTOTIC_THRESHOLD else 0.0) + log(
        _compute_mills_ratio(z) if z < _ASYMPTOTIC_THRESHOLD else tail
    )


def log_scaled_Phi(z: Real) -> Real:
    """Return log_Phi(z) + z^2 / 2, without cancellation for very negative `z`."""
    return (
        log(_compute_mills_ratio(z)) - LOG_SQRT_TWO_PI
        if z < _ASYMPTOTIC_THRESHOLD
        else log(0.5 * erfc(-z * _SQRT_HALF)) + 0.5 * z * z
    )


def compute_normal_tails(z: Real) -> tuple[Real, Real]:
    """Return the standard normal log cdf and log ccdf at `z`."""
    return log_Phi(z), log_Phi(-z)


def _compute_quantile_derivative(z: Real, log_p: Real) -> Real:
    """Return the derivative of `z` with respect to `log_p`, where `log_p` is log_Phi(z)."""
    return _compute_mills_ratio(z) if z < _ASYMPTOTIC_THRESHOLD else exp(log_p - log_phi(z))


@register_elementwise(UNARY)
def Phi(x: Real) -> Real:
    check_domain("Phi: x", NUMBER, x)
    return 0.5 * erfc(-x * _SQRT_HALF)


@register_elementwise(UNARY)
def Phi_approx(x: Real) -> Real:
    return inv_logit(x * (0.07056 * x * x + 1.5976))


def _compute_lower_quantile(log_p: Real) -> Real:
    """Return the standard normal quantile of exp(log_p) <= 1/2.

    Newton's method refines Abramowitz and Stegun's 26.2.23, whose error is below 5e-4.
    """
    if log_p == -INF:
        return real(-INF)
    t = SQRT_TWO * sqrt(-log_p)
    z = (
        evaluate_polynomial(t, (2.515517, 0.802853, 0.010328))
        / evaluate_polynomial(t, (1.0, 1.432788, 0.189269, 0.001308))
        - t
    )
    for _ in range(3):
        log_cdf = log_Phi(z)
        z = z - (log_cdf - log_p) * _compute_quantile_derivative(z, log_cdf)
    return z


@register_elementwise(UNARY, log_p=Domain("at most 0", lambda x: x <= 0.0))
@with_partials(lambda out, log_p: _compute_quantile_derivative(out, log_p))
def std_normal_log_qf(log_p: Real) -> Real:
    is_upper = log_p > -LOG_TWO
    z = _compute_lower_quantile(log1m_exp(log_p) if is_upper else log_p)
    return -z if is_upper else z


@register_elementwise(UNARY, p=PROBABILITY)
@with_partials(lambda out, p: exp(-log_phi(out)))
def inv_Phi(p: Real) -> Real:
    z = _compute_lower_quantile(log(1.0 - p if p > 0.5 else p)) * (-1.0 if p > 0.5 else 1.0)
    if abs(p - 0.5) < 0.25:  # one more Newton step, on erf, for relative accuracy near z = 0
        return real(0) if p == 0.5 else z - (0.5 * erf(z * _SQRT_HALF) - (p - 0.5)) * exp(-log_phi(z))
    return z


@register_elementwise(UNARY, p=PROBABILITY)
def std_normal_qf(p: Real) -> Real:
    return inv_Phi(p)


@register_elementwise(UNARY, x=Domain("between 0 and 2", lambda x: (x >= 0.0) & (x <= 2.0)))
def inv_erfc(x: Real) -> Real:
    return -_SQRT_HALF * inv_Phi(0.5 * x)
