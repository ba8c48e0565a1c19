"""Bessel functions, from DLMF chapter 10. Derivatives come from differentiating the series."""

from stanlite.dsl import (
    INF,
    acosh,
    asinh,
    cbrt,
    cos,
    cosh,
    exp,
    floor,
    integer,
    log,
    log1p,
    real,
    sin,
    sqrt,
    stop_gradient,
    sum_over_indices,
)
from stanlite.library.domains import NONNEGATIVE, Domain
from stanlite.library.registry import BINARY, Int, Kernel, Real, register_elementwise
from stanlite.library.special.elementary import LOG_SQRT_TWO_PI, PI, lmultiply
from stanlite.library.special.gamma import log_factorial, log_gamma

_EULER_GAMMA = 0.5772156649015329
_INTEGER_ORDER_PATTERN = "each int, each real -> each real"


def _is_asymptotic(order: Real, x: Real) -> bool:
    """Return whether Hankel's expansion is accurate to machine precision at `x`.

    True for NaN, because that expansion has a fixed number of terms.
    """
    return not x < 25.0 + 0.5 * order * order


def _sum_hankel_series(order: Real, x: Real, sign: float) -> tuple[Real, Real]:
    """Return the sums of the even and odd terms of Hankel's expansion (10.17).

    The terms of each sum alternate in sign if `sign` is -1.
    """
    term, even, odd, scale = real(1), real(1), real(0), 0.125 / x
    for pair in range(12):
        k = 2.0 * pair + 1.0
        term = term * (4.0 * order * order - (2.0 * k - 1.0) * (2.0 * k - 1.0)) * (scale / k)
        odd = odd + term
        term = term * (4.0 * order * order - (2.0 * k + 1.0) * (2.0 * k + 1.0)) * (sign * scale / (k + 1.0))
        even = even + term
    return even, odd


def _compute_log_i_series(order: Real, x: Real) -> Real:
    """Return log I_order(x) by the power series (10.25.2), skipping negligible leading terms."""
    peak = stop_gradient(0.5 * (sqrt(order * order + x * x) - order))
    k, quarter_square = max(floor(peak - 9.0 * sqrt(peak) - 5.0), real(0)), 0.25 * x * x
    log_first = lmultiply(order + 2.0 * k, 0.5 * x) - log_factorial(k) - log_gamma(order + k + 1.0)
    term, remainder = real(1), real(0)
    while term > 1e-19 * remainder:
        k = k + 1.0
        term = term * quarter_square / (k * (order + k))
        remainder = remainder + term
    return log_first + log1p(remainder)


def log_bessel_i(order: Real, x: Real, scaled: bool = False) -> Real:
    """Return log I_order(x) for `order` > -1, minus `x` if `scaled`."""
    if not _is_asymptotic(order, x):
        return _compute_log_i_series(order, x) - (x if scaled else 0.0)
    even, odd = _sum_hankel_series(order, x, 1.0)
    log_scaled = log(even - odd) - 0.5 * log(x) - LOG_SQRT_TWO_PI
    return log_scaled if scaled else x if x == INF else log_scaled + x


@register_elementwise(
    BINARY, order=Domain("from -1 to 1e12", lambda v: (v >= -1.0) & (v <= 1e12)), x=NONNEGATIVE
)
def log_modified_bessel_first_kind(order: Real, x: Real) -> Real:
    return log_bessel_i(-order if order == -1.0 else order, x)


def _get_reflection_sign(n: Int, reflected: bool) -> Real:
    """Return (-1)^n if `reflected`, else 1."""
    return -1.0 if reflected and n % 2 != 0 else 1.0


@register_elementwise(_INTEGER_ORDER_PATTERN)
def modified_bessel_first_kind(n: Int, x: Real) -> Real:
    if abs(x) < 1.0:  # use J at an imaginary argument, which is differentiable at 0
        return _sum_neumann_series(x, abs(n), lambda k: real(k == abs(n)), 1.0)
    return _get_reflection_sign(abs(n), x < 0.0) * exp(log_bessel_i(real(abs(n)), abs(x)))


@register_elementwise(_INTEGER_ORDER_PATTERN, x=NONNEGATIVE)
def modified_bessel_second_kind(n: Int, x: Real) -> Real:
    """Integrate 10.32.9 by the trapezoidal rule, which converges geometrically."""
    if not 1e-300 < x < INF:
        return real(INF) if x < 1.0 else exp(-x)
    order, fixed_x = real(abs(n)), stop_gradient(x)
    curvature = max(order, fixed_x)
    step = min(0.5 / sqrt(curvature), 0.17)
    end = asinh(order / fixed_x) + acosh(1.0 + 45.0 / curvature)

    def evaluate_integrand(t: Real) -> Real:
        return 0.5 * exp(order * t - x * cosh(t)) * (1.0 + exp(-2.0 * order * t))

    return step * sum_over_indices(lambda k: evaluate_integrand(step * (k + 0.5)), (integer(end / step) + 1,))


def _sum_neumann_series(x: Real, n: Int, weight: Kernel, sign: float = -1.0) -> Real:
    """Return the sum over k of weight(k) J_k(x), or of weight(k) I_k(x) if `sign` is 1.

    `weight(k)` must not be large for k > `n`. Uses Miller's backward recurrence (10.74(iv)) on the ratios of
    consecutive orders, which avoids overflow.
    """
    magnitude = stop_gradient(abs(x))
    ratio, weighted, scale = real(0), real(0), real(0)
    for k in range(max(n, integer(magnitude + 10.0 * cbrt(magnitude))) + 14, 0, -1):
        ratio = x / (2.0 * k + sign * x * ratio)
        weighted = ratio * (weight(k) + weighted)
        scale = ratio * ((0.0 if k % 2 == 1 else 2.0 if k % 4 == 0 else -2.0 * sign) + scale)
    return (weight(0) + weighted) / (1.0 + scale)


def _compute_asymptotic_bessel(n: Int, x: Real, phase: float) -> Real:
    """Return J_n(x) if `phase` is 0, or Y_n(x) if it is pi / 2, by Hankel's expansion."""
    even, odd = _sum_hankel_series(real(n), x, -1.0)
    shift = (0.5 * (n % 4) + 0.25) * PI + phase
    cos_coefficient, sin_coefficient = (
        even * cos(shift) + odd * sin(shift),
        even * sin(shift) - odd * cos(shift),
    )
    return (
        real(0) if x == INF else sqrt(2.0 / (PI * x)) * (cos_coefficient * cos(x) + sin_coefficient * sin(x))
    )


@register_elementwise(_INTEGER_ORDER_PATTERN)
def bessel_first_kind(n: Int, x: Real) -> Real:
    order = abs(n)
    if _is_asymptotic(real(order), abs(x)):
        return _get_reflection_sign(order, (n < 0) != (x < 0.0)) * _compute_asymptotic_bessel(
            order, abs(x), 0.0
        )
    return _get_reflection_sign(order, n < 0) * _sum_neumann_series(x, order, lambda k: real(k == order))


def _compute_y0_y1(x: Real) -> tuple[Real, Real]:
    """Return Y_0(x) and Y_1(x), by Neumann's expansions in J (10.23.17)."""
    if _is_asymptotic(1.0, x):
        return _compute_asymptotic_bessel(0, x, 0.5 * PI), _compute_asymptotic_bessel(1, x, 0.5 * PI)
    logarithm = log(0.5 * x) + _EULER_GAMMA

    def compute_y0_weight(k: Int) -> Real:
        return logarithm if k == 0 else 0.0 if k % 2 == 1 else (-4.0 if k % 4 == 0 else 4.0) / k

    def compute_y1_weight(k: Int) -> Real:
        if k < 2:
            return -1.0 / x if k == 0 else logarithm - 1.0
        return 0.0 if k % 2 == 0 else (-4.0 if k % 4 == 1 else 4.0) * k / (k * k - 1.0)

    return 2.0 / PI * _sum_neumann_series(x, 1, compute_y0_weight), 2.0 / PI * _sum_neumann_series(
        x, 1, compute_y1_weight
    )


@register_elementwise(_INTEGER_ORDER_PATTERN, x=NONNEGATIVE)
def bessel_second_kind(n: Int, x: Real) -> Real:
    current, following = (real(-INF), real(-INF)) if x == 0.0 else _compute_y0_y1(x)
    for k in range(1, abs(n) + 1):
        current, following = following, following if following == -INF else 2.0 * k / x * following - current
    return _get_reflection_sign(abs(n), n < 0) * current
