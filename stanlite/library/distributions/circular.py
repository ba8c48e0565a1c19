"""The von Mises distribution. As in Stan, its cdf is defined on [-pi, pi] for every `mu`."""

from stanlite.dsl import INF, asin, floor, log, real, sin, sqrt, stop_gradient
from stanlite.library.containers.operators import square
from stanlite.library.distributions.families import register_distribution
from stanlite.library.distributions.variates import draw_exponential, draw_normal, draw_open_uniform
from stanlite.library.domains import FINITE, NONNEGATIVE_FINITE, Domain
from stanlite.library.registry import Real, Rng
from stanlite.library.special.bessel import log_bessel_i
from stanlite.library.special.elementary import LOG_SQRT_TWO_PI, PI, complete_log_tails, log_sum_exp
from stanlite.library.special.quadrature import compute_log_mean


def _compute_log_kernel(angle: Real, kappa: Real) -> Real:
    """Return kappa (cos(angle) - 1), without cancellation."""
    return -2.0 * kappa * square(sin(0.5 * angle))


def _compute_log_integral(start: Real, stop: Real, kappa: Real) -> Real:
    """Return the log of the integral of exp(kappa (cos(t) - 1)) from `start` to `stop`, in [-2 pi, 2 pi].

    The range is split at multiples of pi, so that the integrand is monotonic in each interval.
    """
    result = real(-INF)
    for interval in range(-2, 2):
        low = start if start >= interval * PI else real(interval * PI)
        high = stop if stop <= (interval + 1) * PI else real((interval + 1) * PI)
        if low < high:
            is_decreasing = interval == -2 or interval == 0
            near, far = (
                (low - interval * PI, high - interval * PI)
                if is_decreasing
                else ((interval + 1) * PI - high, (interval + 1) * PI - low)
            )
            # sin(angle / 2)^2 at the angle where the integrand has decreased by a factor of exp(-45).
            cutoff = stop_gradient(square(sin(0.5 * near)) + 22.5 / kappa)
            length = (min(far, 2.0 * asin(sqrt(cutoff))) if cutoff < 1.0 else far) - near
            result = log_sum_exp(
                result, log(length) + compute_log_mean(lambda t: _compute_log_kernel(t, kappa), near, length)
            )
    return result


def _wrap_angle(angle: Real) -> Real:
    """Return `angle` modulo 2 pi."""
    return angle - 2.0 * PI * floor(angle / (2.0 * PI))


def _compute_von_mises_tails(y: Real, mu: Real, kappa: Real) -> tuple[Real, Real]:
    mode = _wrap_angle(mu + PI) - PI
    lower, upper = (
        _compute_log_integral(-PI - mode, y - mode, kappa),
        _compute_log_integral(y - mode, PI - mode, kappa),
    )
    return complete_log_tails((lower if lower < upper else upper) - log_sum_exp(lower, upper), lower < upper)


def _draw_von_mises(rng: Rng, mu: Real, kappa: Real) -> Real:
    """Draw by rejection sampling, from a uniform proposal for `kappa` <= 0.5 and a normal one otherwise.

    The normal envelope is valid because the log kernel is at most -2 kappa (angle / pi)^2.
    """
    angle, accepted = real(0), False
    while not accepted:
        z = draw_normal(rng) if kappa > 0.5 else real(0)
        angle = 0.5 * PI * z / sqrt(kappa) if kappa > 0.5 else PI * (2.0 * draw_open_uniform(rng) - 1.0)
        accepted = (
            abs(angle) <= PI and -draw_exponential(rng) < _compute_log_kernel(angle, kappa) + 0.5 * z * z
        )
    return _wrap_angle(mu) + angle


register_distribution(
    "von_mises",
    {"y": FINITE, "mu": FINITE, "kappa": NONNEGATIVE_FINITE},
    [
        lambda y, mu, kappa: _compute_log_kernel(y - mu, kappa),
        lambda kappa: -log_bessel_i(real(0), kappa, scaled=True),
        lambda: -2.0 * LOG_SQRT_TWO_PI,
    ],
    tails=_compute_von_mises_tails,
    ends=(-PI, PI),
    tail_domain=Domain("between -pi and pi", lambda y: abs(y) <= PI),
    rng=_draw_von_mises,
)
