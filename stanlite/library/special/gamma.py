"""The gamma function and related functions, without cancellation for large arguments.

A small argument is shifted to at least 8 by the recurrence, and then Stirling's series (DLMF 5.11) is summed.
The code has no run-time loop, so that it vectorizes.
"""

from stanlite.dsl import (
    INF,
    NAN,
    c_lgamma,
    c_tgamma,
    exp,
    floor,
    log,
    log1p,
    real,
    sin,
    sum_over_indices,
    tan,
    with_partials,
)
from stanlite.library.domains import (
    COUNT,
    NONNEGATIVE,
    NUMBER,
    POSITIVE,
    Domain,
    check_domain,
    check_domain_or_nan,
)
from stanlite.library.registry import BINARY, UNARY, Int, Real, register_elementwise
from stanlite.library.special.elementary import LOG_PI, PI, convert_to_integer, evaluate_polynomial, round_

STIRLING_THRESHOLD = 8.0
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
_DIGAMMA = tuple(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))


def compute_stirling_error(x: Real) -> Real:
    """Return lgamma(x) - ((x - 1/2) log(x) - x + log(2 pi) / 2), for `x` >= `STIRLING_THRESHOLD`."""
    r = 1.0 / x
    return r * evaluate_polynomial(r * r, _STIRLING)


def _compute_stirling_shift(x: Real) -> tuple[Real, Real]:
    """Return a shift with x + shift >= `STIRLING_THRESHOLD`, and log(Gamma(x + shift) / Gamma(x)).

    `x` must be positive.
    """
    is_small = x < STIRLING_THRESHOLD
    u = x * (x + 7.0) if is_small else 1.0  # multiply the factors in pairs: (x + 1)(x + 6) = u + 6
    return (STIRLING_THRESHOLD if is_small else 0.0), log(
        u * (u + 6.0) * (u + 10.0) * (u + 12.0) if is_small else 1.0
    )


def log_rising(x: Real, n: Real) -> Real:
    """Return lgamma(x + n) - lgamma(x), for positive x and x + n. Precision is lost only if n is near -x."""
    shift, log_factor = _compute_stirling_shift(x)
    end_shift, end_log_factor = _compute_stirling_shift(x + n)
    start, length = x + shift, n + (end_shift - shift)
    stirling = (start + length - 0.5) * log1p(length * (1.0 / start)) + length * (log(start) - 1.0)
    return (
        stirling
        + (compute_stirling_error(start + length) - compute_stirling_error(start))
        + (log_factor - end_log_factor)
    )


def _compute_positive_digamma(x: Real) -> Real:
    r, u = 1.0 / (x + STIRLING_THRESHOLD), x * (x + 7.0)
    recurrence_sum = (2.0 * x + 7.0) * (1.0 / u + 1.0 / (u + 6.0) + 1.0 / (u + 10.0) + 1.0 / (u + 12.0))
    return (
        log(x + STIRLING_THRESHOLD)
        - r * (0.5 + r * evaluate_polynomial(r * r, _DIGAMMA))
        - (recurrence_sum if x < INF else 0.0)
    )


def _compute_positive_trigamma(x: Real) -> Real:
    r = 1.0 / (x + 12.0)
    result = r * (1.0 + r * (0.5 + r * evaluate_polynomial(r * r, _BERNOULLI)))
    for k in range(12):
        result = result + 1.0 / ((x + k) * (x + k))
    return result


@register_elementwise(UNARY)
def trigamma(x: Real) -> Real:
    reflected = _compute_positive_trigamma(x if x > 0.0 else 1.0 - x)
    if x > 0.0:
        return reflected
    sine = sin(PI * (x - round_(x)))
    return PI * PI / (sine * sine) - reflected


@register_elementwise(UNARY)
@with_partials(lambda out, x: trigamma(x))
def digamma(x: Real) -> Real:
    reflected = _compute_positive_digamma(x if x > 0.0 else 1.0 - x)
    if x > 0.0:
        return reflected
    return real(NAN) if x == floor(x) else reflected - PI / tan(PI * (x - round_(x)))


@with_partials(lambda out, x: _compute_positive_digamma(x))
def log_gamma(x: Real) -> Real:
    """Return lgamma(x) for `x` > 0, where the derivative needs no reflection formula."""
    return c_lgamma(x)


@register_elementwise(UNARY)
@with_partials(lambda out, x: digamma(x))
def lgamma(x: Real) -> Real:
    return c_lgamma(x)


@register_elementwise(
    UNARY, x=Domain("other than 0 or a negative integer", lambda x: (x > 0.0) | (x != floor(x)))
)
@with_partials(lambda out, x: out * digamma(x))
def tgamma(x: Real) -> Real:
    return c_tgamma(x)


def log_factorial(n: Real) -> Real:
    """Return log(n!) for an integer-valued `n`. It has no derivative rule."""
    return c_lgamma(n + 1.0)


@register_elementwise(BINARY, a=NONNEGATIVE, b=NONNEGATIVE)
def lbeta(a: Real, b: Real) -> Real:
    small, large = (a, b) if a < b else (b, a)
    if (small == 0.0) | (large == INF):
        return real(INF) + large if small == 0.0 else -INF - small
    return log_gamma(small) - log_rising(large, small)


@register_elementwise(BINARY, a=NONNEGATIVE, b=NONNEGATIVE)
def beta(a: Real, b: Real) -> Real:
    return exp(lbeta(a, b))


def log_choose(n: Real, k: Real) -> Real:
    smaller_count = k if k < n - k else n - k
    return log_rising(n - smaller_count + 1.0, smaller_count) - log_gamma(smaller_count + 1.0)


_AT_LEAST_MINUS_ONE = Domain("at least -1", lambda x: x >= -1.0)


@register_elementwise(BINARY, n=_AT_LEAST_MINUS_ONE, k=_AT_LEAST_MINUS_ONE)
def lchoose(n: Real, k: Real) -> Real:
    check_domain_or_nan("lchoose: n - k", _AT_LEAST_MINUS_ONE, n - k)
    return log_choose(n, k)


@register_elementwise("each int, each int -> each int", n=COUNT, k=COUNT)
def choose(n: Int, k: Int) -> Int:
    if k > n:
        return 0
    return convert_to_integer("choose: the result", round_(exp(log_choose(real(n), real(k)))))


@register_elementwise("each int, each real -> each real")
def lmgamma(k: Int, x: Real) -> Real:
    return 0.25 * LOG_PI * (k * (k - 1)) + sum_over_indices(lambda j: lgamma(x - 0.5 * j), (max(k, 0),))


@register_elementwise(BINARY, x=POSITIVE)
def log_rising_factorial(x: Real, n: Real) -> Real:
    return log_rising(x, n) if (n > -0.5 * x) & (x + n < INF) else lgamma(x + n) - log_gamma(x)


@register_elementwise(BINARY, x=POSITIVE)
def log_falling_factorial(x: Real, n: Real) -> Real:
    return log_rising_factorial(x - n + 1.0, n) if n < 0.5 * x else log_gamma(x + 1.0) - lgamma(x - n + 1.0)


def _multiply_progression(name: str, x: Real, n: Int, step: float) -> Real:
    """Return the product of x + step * k for k in range(n)."""
    check_domain(f"{name}: x", NUMBER, x)
    check_domain(f"{name}: n", COUNT, n)
    result = real(1)
    for k in range(n):
        result = result * (x + step * k)
    return result


@register_elementwise("each int, each int -> each int", "rising_factorial")
def int_rising_factorial(x: Int, n: Int) -> Int:
    return convert_to_integer("rising_factorial: the result", rising_factorial(real(x), n))


@register_elementwise("each real, each int -> each real")
def rising_factorial(x: Real, n: Int) -> Real:
    return _multiply_progression("rising_factorial", x, n, 1.0)


@register_elementwise("each int, each int -> each int", "falling_factorial")
def int_falling_factorial(x: Int, n: Int) -> Int:
    return convert_to_integer("falling_factorial: the result", falling_factorial(real(x), n))


@register_elementwise("each real, each int -> each real")
def falling_factorial(x: Real, n: Int) -> Real:
    return _multiply_progression("falling_factorial", x, n, -1.0)
