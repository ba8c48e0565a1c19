"""The regularized incomplete gamma and beta functions, as the logarithms of both tails.

The smaller tail is a continued fraction, which is differentiated with respect to every argument.
"""

from stanlite.dsl import INF, check_or_reject, exp, get_derivative_order, jvp, log, log1p, real, stop_gradient
from stanlite.library.domains import NONNEGATIVE, POSITIVE, POSITIVE_FINITE, PROBABILITY, check_domain
from stanlite.library.partials import attach_derivative
from stanlite.library.registry import BINARY, Kernel, Real, register_elementwise, register_function
from stanlite.library.special.elementary import (
    LOG_SQRT_TWO_PI,
    complete_log_tails,
    compute_logistic_tails,
    inv_logit,
)
from stanlite.library.special.gamma import STIRLING_THRESHOLD, compute_stirling_error, lbeta, log_gamma

_MAX_TERM_COUNT = 1e6
_MAX_LOGIT = 700.0  # inv_logit underflows shortly beyond -700


def evaluate_continued_fraction(name: str, first: Real, compute_term: Kernel) -> Real:
    """Return first + a1 / (b1 + a2 / (b2 + ...)) by Steed's method, where `compute_term(n)` is (an, bn)."""
    numerator, denominator = compute_term(1.0)
    ratio = 1.0 / denominator
    increment = numerator * ratio
    result, bound, n = first + increment, real(1), 1.0
    while bound > 1e-19:
        check_or_reject(n < _MAX_TERM_COUNT, f"{name} does not converge: its shape is too large")
        for _ in range(4):
            n = n + 1.0
            numerator, denominator = compute_term(n)
            next_ratio = 1.0 / (denominator + numerator * ratio)
            factor = -numerator * ratio * next_ratio
            ratio, increment = next_ratio, increment * factor
            result = result + increment
            # An integer shape makes one factor zero, which terminates the fraction but not its derivatives.
            bound = bound * (0.05 + 0.95 * abs(stop_gradient(factor)))
    return result


def _compute_log_prefactor(a: Real, x: Real) -> Real:
    """Return log(x^a exp(-x) / Gamma(a + 1)), without cancellation for large `a` near `x`."""
    if (a < STIRLING_THRESHOLD) | (x < 0.5 * a):
        return a * log(x) - x - log_gamma(a + 1.0)
    excess = (x - a) / a
    return a * (log1p(excess) - excess) - 0.5 * log(a) - LOG_SQRT_TWO_PI - compute_stirling_error(a)


def _evaluate_gamma_fraction(a: Real, x: Real, is_lower: bool) -> Real:
    """Return the contraction of the continued fraction DLMF 8.9.1 if `is_lower`, else that of 8.9.2."""
    first = a + 1.0 - x if is_lower else x + 1.0 - a
    return evaluate_continued_fraction(
        "the incomplete gamma function",
        first,
        lambda n: (n * x, first + n) if is_lower else (n * (a - n), first + 2.0 * n),
    )


def _compute_log_gamma_tail(a: Real, x: Real, fraction: Real, is_lower: bool) -> Real:
    return _compute_log_prefactor(a, x) + (log1p(x / fraction) if is_lower else log(a / fraction))


def compute_gamma_tails(a: Real, x: Real) -> tuple[Real, Real]:
    """Return log P(a, x) and log Q(a, x)."""
    if (x == 0.0) | (x == INF):
        return complete_log_tails(real(-INF), x == 0.0)
    is_lower = x < a + 1.0
    if get_derivative_order() != 1:
        log_tail = _compute_log_gamma_tail(a, x, _evaluate_gamma_fraction(a, x, is_lower), is_lower)
        return complete_log_tails(log_tail, is_lower)
    # Forward mode needs no tape, so the caller's loop can be vectorized. The derivative in x is the density.
    shape, point = stop_gradient(real(a)), stop_gradient(real(x))
    fraction, tangent = jvp(lambda a: _evaluate_gamma_fraction(a, point, is_lower), (shape,), (1.0,))
    log_tail = _compute_log_gamma_tail(a, point, fraction + attach_derivative(a, tangent), is_lower)
    x_partial = (shape / (1.0 + point / fraction) if is_lower else -fraction) / point
    return complete_log_tails(log_tail + attach_derivative(x, x_partial), is_lower)


def compute_beta_tails(a: Real, b: Real, x: Real, y: Real) -> tuple[Real, Real]:
    """Return log I_x(a, b) and log(1 - I_x(a, b)). `y` is 1 - x, computed by the caller without cancellation.

    The continued fraction is that of DiDonato and Morris (1992), which is accurate for `x` near 1.
    """
    if (x == 0.0) | (y == 0.0):
        return complete_log_tails(real(-INF), x == 0.0)
    is_lower = (b + 1.0) * x < (a + 1.0) * y
    a, b, x, y = (a, b, x, y) if is_lower else (b, a, y, x)
    lead = a * y - b * x + 1.0

    def compute_term(n: Real) -> tuple[Real, Real]:
        odd = a + (2.0 * n - 1.0)
        shared = n * (b - n) * x / odd
        numerator = shared * x * (a + (n - 1.0)) / odd * (a + b + (n - 1.0))
        return numerator, n + shared + (a + n) / (odd + 2.0) * (lead + n * (1.0 + y))

    fraction = evaluate_continued_fraction("the incomplete beta function", a / (a + 1.0) * lead, compute_term)
    log_x, log_y = (log(x), log1p(-x)) if x < y else (log1p(-y), log(y))
    return complete_log_tails(a * log_x + b * log_y - lbeta(a, b) - log(fraction), is_lower)


@register_elementwise(BINARY, a=POSITIVE, x=NONNEGATIVE)
def gamma_p(a: Real, x: Real) -> Real:
    return exp(compute_gamma_tails(a, x)[0])


@register_elementwise(BINARY, a=POSITIVE, x=NONNEGATIVE)
def gamma_q(a: Real, x: Real) -> Real:
    return exp(compute_gamma_tails(a, x)[1])


def _check_beta_arguments(name: str, a: Real, b: Real, value_name: str, value: Real) -> None:
    check_domain(f"{name}: alpha", POSITIVE_FINITE, a)
    check_domain(f"{name}: beta", POSITIVE_FINITE, b)
    check_domain(f"{name}: {value_name}", PROBABILITY, value)


@register_function("real, real, real -> real")
def inc_beta(a: Real, b: Real, x: Real) -> Real:
    _check_beta_arguments("inc_beta", a, b, "x", x)
    return exp(compute_beta_tails(real(a), real(b), real(x), 1.0 - real(x))[0])


def _compute_newton_step(a: Real, b: Real, log_p: Real, t: Real) -> Real:
    """Return the Newton step in `t` = logit(x) for the equation log I_x(a, b) = `log_p`."""
    log_x, log_y = compute_logistic_tails(t)
    log_cdf = compute_beta_tails(a, b, exp(log_x), exp(log_y))[0]
    return (log_p - log_cdf) * exp(log_cdf + lbeta(a, b) - a * log_x - b * log_y)


def find_beta_logit(a: Real, b: Real, log_p: Real, t: Real) -> Real:
    """Return logit(x) such that log I_x(a, b) = `log_p`, from the untraced initial guess `t`.

    Newton's method converges globally, because the log cdf of logit(x) is concave.
    """
    for _ in range(1000):
        previous = t
        t = min(
            max(
                t + _compute_newton_step(stop_gradient(a), stop_gradient(b), stop_gradient(log_p), t),
                -_MAX_LOGIT,
            ),
            _MAX_LOGIT,
        )
        if abs(t - previous) < 1e-9:
            break
    if abs(t) < _MAX_LOGIT:
        for _ in range(2):  # two Newton steps from the root give its derivatives up to third order
            t = t + _compute_newton_step(a, b, log_p, t)
    return t


@register_function("real, real, real -> real")
def inv_inc_beta(a: Real, b: Real, p: Real) -> Real:
    _check_beta_arguments("inv_inc_beta", a, b, "p", p)
    if (p == 0.0) | (p == 1.0):
        return stop_gradient(real(p))
    a, b, log_p = (real(a), real(b), log(p)) if p < 0.5 else (real(b), real(a), log1p(-p))
    t = find_beta_logit(a, b, log_p, stop_gradient(log(a / b)))
    return inv_logit(t if p < 0.5 else -t)
