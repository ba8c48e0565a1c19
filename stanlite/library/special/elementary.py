"""Constants, the C library's functions, and arithmetic on the log and logit scales.

Vectorized code evaluates both sides of a branch, so frequently used kernels select a cheap operand first and
then call exp or log once. Both sides are the same analytic function, so derivatives of every order are
correct at the branch threshold.
"""

import math
import sys
from collections.abc import Sequence

from stanlite import dsl
from stanlite.dsl import (
    INF,
    NAN,
    check_or_reject,
    exp,
    expm1,
    integer,
    log,
    log1p,
    map_elementwise,
    power,
    real,
    sqrt,
    stop_gradient,
    trunc,
)
from stanlite.library.containers.operators import square
from stanlite.library.domains import INT_MAX, NUMBER, PROBABILITY, Domain, check_domain
from stanlite.library.registry import (
    BINARY,
    LINEAR,
    UNARY,
    Int,
    Kernel,
    Real,
    register_elementwise,
    register_function,
    register_overload,
)

PI = math.pi
EPSILON = sys.float_info.epsilon
SQRT_TWO = math.sqrt(2.0)
LOG_TWO = math.log(2.0)
LOG_TEN = math.log(10.0)
LOG_PI = math.log(PI)
LOG_SQRT_TWO_PI = 0.5 * math.log(2.0 * PI)


def _make_constant_function(value: float) -> Kernel:
    return lambda: real(value)


for _name, _value in {
    "pi": PI,
    "e": math.e,
    "sqrt2": SQRT_TWO,
    "machine_precision": EPSILON,
    "not_a_number": NAN,
    "positive_infinity": INF,
    "negative_infinity": -INF,
}.items():
    register_overload(_name, "-> real", _make_constant_function(_value))
register_overload("log2", "-> real", _make_constant_function(LOG_TWO), "log_of_2")
register_overload("log10", "-> real", _make_constant_function(LOG_TEN), "log_of_10")

for _name in (
    *("exp", "expm1", "log", "sqrt", "cbrt", "erf", "erfc", "floor", "ceil", "trunc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh"),
):
    register_elementwise(UNARY, _name)(getattr(dsl, _name))
register_elementwise(BINARY, "atan2")(dsl.atan2)
register_elementwise(BINARY, "fmod")(dsl.fmod)


def evaluate_polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Evaluate a polynomial at `x` by Horner's rule. `coefficients` starts with the constant term."""
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


@register_elementwise(UNARY, x=Domain("at least 1", lambda x: x >= 1.0))
def acosh(x: Real) -> Real:
    return dsl.acosh(x)


@register_elementwise(UNARY, x=Domain("between -1 and 1", lambda x: abs(x) <= 1.0))
def atanh(x: Real) -> Real:
    return dsl.atanh(x)


@register_function("array[*] int -> array[*] int; each real -> each real")
def abs_(x: Real) -> Real:
    return map_elementwise(lambda value: abs(value), x)


@register_elementwise(UNARY)
def inv(x: Real) -> Real:
    return 1.0 / x


@register_elementwise(UNARY)
def inv_sqrt(x: Real) -> Real:
    return 1.0 / sqrt(x)


@register_elementwise(UNARY)
def inv_square(x: Real) -> Real:
    return 1.0 / (x * x)


@register_elementwise(BINARY)
def hypot(x: Real, y: Real) -> Real:
    scale = stop_gradient(fmax(abs(x), abs(y)))
    if (scale == 0.0) | (scale == INF):
        return scale
    return scale * sqrt(square(x / scale) + square(y / scale))


@register_function(
    f"real, real, real -> real; T: {LINEAR}, T|real, T|real -> T; real, T: {LINEAR}, T|real -> T"
)
@register_function(f"real, real, T: {LINEAR} -> T")
def fma(x: Real, y: Real, z: Real) -> Real:
    return x * y + z


@register_elementwise(UNARY)
def round_(x: Real) -> Real:
    """Round to the nearest integer, with ties away from zero."""
    integer_part = trunc(x)
    return integer_part + trunc(2.0 * (x - integer_part)) if abs(x) < INF else integer_part


@register_elementwise(BINARY)
def fmax(x: Real, y: Real) -> Real:
    return x if (x > y) | (y != y) else y


@register_elementwise(BINARY)
def fmin(x: Real, y: Real) -> Real:
    return x if (x < y) | (y != y) else y


@register_elementwise(BINARY)
def fdim(x: Real, y: Real) -> Real:
    return real(0) if x <= y else x - y


@register_function("real -> real")
def step(x: Real) -> Real:
    return 1.0 - real(x < 0.0)


@register_function("int -> int; real -> int")
def int_step(x: Real) -> Int:
    return integer(x > 0)


@register_function("real -> int")
def is_inf(x: Real) -> Int:
    return integer(abs(x) == INF)


@register_function("real -> int")
def is_nan(x: Real) -> Int:
    return integer(x != x)


@register_function("array[*] int -> array[*] int; data array[*] real -> array[*] int")
def to_int(x: Real) -> Int:
    return map_elementwise(lambda value: convert_to_integer("to_int: x", value), x)


def convert_to_integer(label: str, x: Real) -> Int:
    """Truncate `x` to an integer, and reject if it does not fit in 32 bits."""
    is_in_range = (x > -2.0 - INT_MAX) & (x < 1.0 + INT_MAX)
    check_or_reject(is_in_range, f"{label} is ", x, ", which an integer cannot hold")
    return integer(x)


@register_elementwise(UNARY)
def exp2(x: Real) -> Real:
    return power(2.0, x)


@register_elementwise("each real, each int -> each real")
def ldexp(x: Real, n: Int) -> Real:
    return x * power(2.0, real(n // 2)) * power(2.0, real(n - n // 2))


def _compute_logarithm(x: Real, base: float, log_base: float) -> Real:
    """Return the logarithm of `x` in `base`.

    The result is exact at integer powers of `base`, because programs round it to count digits or levels.
    """
    result = log(x) / log_base
    nearest = round_(result)
    if abs(nearest - result) < 1e-12 and power(base, nearest) == x:
        return result + stop_gradient(nearest - result)
    return result


@register_elementwise(UNARY)
def log2(x: Real) -> Real:
    return _compute_logarithm(x, 2.0, LOG_TWO)


@register_elementwise(UNARY)
def log10(x: Real) -> Real:
    return _compute_logarithm(x, 10.0, LOG_TEN)


@register_elementwise(UNARY, x=Domain("at least -1", lambda x: x >= -1.0))
def log1p_(x: Real) -> Real:
    return log1p(x)


@register_elementwise(UNARY, x=Domain("at most 1", lambda x: x <= 1.0))
def log1m(x: Real) -> Real:
    return log1p(-x)


@register_elementwise(BINARY)
def lmultiply(x: Real, y: Real) -> Real:
    """Return x log(y), or 0 if both are 0."""
    return real(0) if (x == 0.0) & (y == 0.0) else x * log(y)


def lmultiply1m(x: Real, y: Real) -> Real:
    """Return x log(1 - y), or 0 if both x and 1 - y are 0."""
    return real(0) if (x == 0.0) & (y == 1.0) else x * log1p(-y)


@register_elementwise(UNARY)
def logit(p: Real) -> Real:
    return log1p((2.0 * p - 1.0) / (1.0 - p)) if p > 0.25 else log(p / (1.0 - p))


@register_elementwise(UNARY)
def inv_logit(x: Real) -> Real:
    exp_negative_abs = exp(-x if x > 0.0 else x)
    return (1.0 if x > 0.0 else exp_negative_abs) / (1.0 + exp_negative_abs)


@register_elementwise(UNARY)
def inv_cloglog(x: Real) -> Real:
    return -expm1(-exp(x))


def compute_logistic_tails(x: Real) -> tuple[Real, Real]:
    """Return log(inv_logit(x)) and log(1 - inv_logit(x)), with one call each of exp and log1p."""
    log_normalizer = log1p(exp(-x if x > 0.0 else x))
    return (0.0 if x > 0.0 else x) - log_normalizer, (-x if x > 0.0 else 0.0) - log_normalizer


@register_elementwise(UNARY)
def log1p_exp(x: Real) -> Real:
    return (x if x > 0.0 else 0.0) + log1p(exp(-x if x > 0.0 else x))


@register_elementwise(UNARY)
def log_inv_logit(x: Real) -> Real:
    return compute_logistic_tails(x)[0]


@register_elementwise(UNARY)
def log1m_inv_logit(x: Real) -> Real:
    return compute_logistic_tails(x)[1]


@register_elementwise(UNARY)
def log1m_exp(x: Real) -> Real:
    return log(-expm1(x)) if x > -LOG_TWO else log1p(-exp(x))


def complete_log_tails(log_tail: Real, is_lower: bool) -> tuple[Real, Real]:
    """Return (log cdf, log ccdf) from `log_tail`, which is the log cdf if `is_lower`, else the log ccdf.

    For accuracy, `log_tail` should be the smaller of the two.
    """
    other = real(-INF) if log_tail >= 0.0 else log1m_exp(log_tail)
    return (log_tail, other) if is_lower else (other, log_tail)


@register_elementwise(BINARY)
def log_sum_exp(x: Real, y: Real) -> Real:
    high, low = (x, y) if x > y else (y, x)
    return high + log1p(exp(low - (high if abs(high) < INF else 0.0)))


@register_elementwise(BINARY)
def log_diff_exp(x: Real, y: Real) -> Real:
    return x if y == -INF else x + log1m_exp(y - x)


@register_elementwise(BINARY)
def log_inv_logit_diff(x: Real, y: Real) -> Real:
    return log_inv_logit(x) + log1m_inv_logit(y) + log1m_exp(y - x)


@register_function("real, real, real -> real")
def log_mix(theta: Real, first: Real, second: Real) -> Real:
    check_domain("log_mix: theta", PROBABILITY, theta)
    check_domain("log_mix: lambda1", NUMBER, first)
    check_domain("log_mix: lambda2", NUMBER, second)
    return log_sum_exp(log(theta) + first, log1p(-theta) + second)


@register_elementwise("each int, each real -> each real", p=PROBABILITY)
def binary_log_loss(y: Int, p: Real) -> Real:
    return -log(p) if y != 0 else -log1p(-p)
