"""Owen's T function, by quadrature on the log scale."""

from stanlite.dsl import INF, asinh, ceil, cosh, erf, exp, integer, log, real, sinh, sqrt, with_partials
from stanlite.library.registry import BINARY, Real, register_elementwise
from stanlite.library.special.elementary import LOG_PI, PI, SQRT_TWO
from stanlite.library.special.gaussian import log_phi
from stanlite.library.special.quadrature import compute_log_mean


def compute_log_owens_t_difference(h: Real, low: Real, high: Real) -> Real:
    """Return log(2 T(h, high) - 2 T(h, low)) for 0 <= `low` <= `high`, as one integral over asinh(a)."""
    start, squared = asinh(low), h * h
    # The integrand decreases by a factor of exp(-40) within this length.
    cutoff = asinh(min(sqrt(80.0 / squared), 80.0 / (squared * sinh(2.0 * start))))
    length = min(min(cutoff, 38.0), asinh(high) - start)
    if not length > 0.0:
        return -INF - squared - high

    def evaluate_log_integrand(d: Real) -> Real:
        return -0.5 * squared * sinh(d) * sinh(d + 2.0 * start) - log(cosh(start + d))

    log_mean_value = compute_log_mean(evaluate_log_integrand, 0.0, length, integer(ceil(length / 3.0)))
    return log_mean_value + log(length) - 0.5 * squared * (1.0 + low * low) - LOG_PI


def compute_log_owens_t_derivative(h: Real, a: Real) -> Real:
    """Return log(2 dT(h, a) / da)."""
    return -0.5 * h * h * (1.0 + a * a) - log(PI * (1.0 + a * a))


@register_elementwise(BINARY)
@with_partials(
    lambda out, h, a: -0.5 * exp(log_phi(h)) * erf(a * h / SQRT_TWO),
    lambda out, h, a: 0.5 * exp(compute_log_owens_t_derivative(h, a)),
)
def owens_t(h: Real, a: Real) -> Real:
    return (-0.5 if a < 0.0 else 0.5) * exp(compute_log_owens_t_difference(h, real(0), abs(a)))
