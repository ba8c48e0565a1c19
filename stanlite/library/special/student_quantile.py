"""The quantile function of Student's t distribution.

For a standard variate z, x = nu / (nu + z^2) has the distribution beta(nu / 2, 1 / 2). The quantile is
computed from logit(x) = log(nu / z^2), which keeps its relative accuracy at the center and in both tails.
"""

from typing import Any

from stanlite.dsl import INF, exp, log, map_elementwise, real, sqrt, stop_gradient
from stanlite.library.domains import NONNEGATIVE, POSITIVE, PROBABILITY, check_domain
from stanlite.library.registry import Real, register_function
from stanlite.library.special.gamma import lbeta
from stanlite.library.special.incomplete import find_beta_logit

_MAX_DEGREES_OF_FREEDOM = 1e20  # beyond this, every quantile rounds to the normal distribution's
_POWER_LAW_LOGIT = -40.0  # below this, the tail probability is a power of x to machine precision


def _compute_standard_quantile(p: Real, nu: Real) -> Real:
    a, offset = 0.5 * nu, p - 0.5
    log_beta = lbeta(a, real(0.5))
    linear_term = offset * sqrt(nu) * exp(log_beta)
    quadratic_term = linear_term * linear_term * (1.0 + 1.0 / nu)
    if quadratic_term < 1e-8:  # Taylor series, since logit(x) is infinite at the median
        return linear_term * (1.0 + quadratic_term / 6.0)
    log_two_sided_tail = log(2.0 * (p if p < 0.5 else 1.0 - p))
    logit = (log_two_sided_tail + log(a) + log_beta) / a
    if logit >= _POWER_LAW_LOGIT:
        is_central = abs(offset) < 0.25  # then 1 - x has the smaller tail probability
        first, second, log_p, start = (
            (real(0.5), a, log(2.0 * abs(offset)), linear_term * linear_term / nu)
            if is_central
            else (a, real(0.5), log_two_sided_tail, -a / log_two_sided_tail)
        )
        logit = find_beta_logit(first, second, log_p, log(stop_gradient(start))) * (
            -1.0 if is_central else 1.0
        )
    return exp(0.5 * (log(nu) - logit)) * (-1.0 if p < 0.5 else 1.0)


def _compute_quantile(p: Real, nu: Real, mu: Real, sigma: Real) -> Real:
    check_domain("student_t_qf: nu", NONNEGATIVE, nu)
    check_domain("student_t_qf: sigma", POSITIVE, sigma)
    check_domain("student_t_qf: p", PROBABILITY, p)
    if (p == 0.0) | (p == 1.0):
        return real(-INF if p == 0.0 else INF)
    check_domain("student_t_qf: nu", POSITIVE, nu)
    return mu + sigma * _compute_standard_quantile(real(p), min(real(nu), _MAX_DEGREES_OF_FREEDOM))


@register_function("real, real, real, real -> real; reals, reals, reals, reals -> vector")
def student_t_qf(p: Any, nu: Any, mu: Any, sigma: Any) -> Any:
    return map_elementwise(_compute_quantile, p, nu, mu, sigma)
