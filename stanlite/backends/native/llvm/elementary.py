"""Branch-free, table-free versions of common C math functions, for use in vector lanes.

They are written in the DSL, and are accurate to a few ulp. Those in `_DOMAIN_CHECKS` have a restricted
domain, outside which the C library is called.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRFunction, Op
from stanlite.backends.native.llvm import series
from stanlite.backends.native.lowering.calls import Lowerer
from stanlite.backends.native.lowering.symbols import Symbol
from stanlite.dsl import INF, NAN, compile_time, floor
from stanlite.dsl.scalars import Primitive

_LOG2_E = 1.4426950408889634
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has only 32 bits
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which is left in the low bits
_ROUNDER_BITS = 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MIN_NORMAL = 2.0**-1022
_LOG_SQRT_TWO_PI = 0.9189385332046728
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)  # pi / 2 is their sum
_fma = Primitive("fma", lambda a, b, c: a * b + c)  # with one rounding


@compile_time
def _reinterpret_bits(x: Any) -> Any:
    """Reinterpret a real as an integer, or the other way round."""
    return Symbol(
        x.tracer, x.tracer.builder.emit_op(opcodes.BITCAST, x.op, attr=int if x.op.type is float else float)
    )


@compile_time
def _select_value(condition: Any, a: Any, b: Any) -> Any:
    return condition.tracer.select_value(condition, a, b)


@compile_time
def _evaluate_polynomial(x: Any, coefficients: Any) -> Any:
    """Evaluate `coefficients` at `x` by Estrin's scheme, which has a short dependency chain."""
    while len(coefficients) > 1:
        pairs = [a + b * x for a, b in zip(coefficients[::2], coefficients[1::2])]
        coefficients, x = pairs + list(coefficients[2 * len(pairs) :]), x * x
    return coefficients[0]


def _compute_power_of_two(k: Any) -> Any:
    return _reinterpret_bits((k + 1023) << 52)


def _round_to_nearest(x: Any) -> Any:
    """Return the integer nearest `x`, as a real and as an integer, for |x| < 2^51."""
    rounded = x + _ROUNDER
    return rounded - _ROUNDER, _reinterpret_bits(rounded) - _ROUNDER_BITS


def _to_real(k: Any) -> Any:
    return _reinterpret_bits(k + _ROUNDER_BITS) - _ROUNDER


def _reduce_argument(x: Any, tail: Any) -> Any:
    """Return k and p such that exp(x + tail) = 2^k (1 + p)."""
    nearest_integer, k = _round_to_nearest(x * _LOG2_E)
    r = x - nearest_integer * _LOG_2_HIGH - nearest_integer * _LOG_2_LOW + tail
    return k, r + r * r * _evaluate_polynomial(r, series.EXP)


def _scale_by_power_of_two(x: Any, k: Any) -> Any:
    half = k >> 1  # scaling in two steps reaches subnormal numbers and infinity
    return x * _compute_power_of_two(half) * _compute_power_of_two(k - half)


def exp(x: Any, tail: Any = 0.0) -> Any:
    k, p = _reduce_argument(min(max(x, -746.0), 710.0), tail)
    return _scale_by_power_of_two(1.0 + p, k)


def expm1(x: Any) -> Any:
    k, p = _reduce_argument(min(max(x, -40.0), 710.0), 0.0)
    return _scale_by_power_of_two(p + (1.0 - _compute_power_of_two(-min(k, 1022))), k)


def tanh(x: Any) -> Any:
    exponential = expm1(2.0 * min(x, 20.0))
    return exponential / (exponential + 2.0)


def cosh(x: Any) -> Any:
    exponential = exp(abs(x))
    return 0.5 * exponential + 0.5 / exponential


def _split_exponent(x: Any) -> Any:
    """Return k and m such that x = 2^k m and sqrt(1/2) <= m < sqrt(2)."""
    k = (_reinterpret_bits(x) - _SQRT_HALF_BITS) >> 52
    return k, _reinterpret_bits(_reinterpret_bits(x) - (k << 52))


def _compute_log_from_parts(x: Any, k: Any, f: Any) -> Any:
    """Return log(x), given that x = 2^k (1 + f) wherever it is positive and finite."""
    s = f / (2.0 + f)
    exponent = _to_real(k)
    value = exponent * _LOG_2_HIGH + (
        f - (s * (f - s * s * _evaluate_polynomial(s * s, series.ATANH)) - exponent * _LOG_2_LOW)
    )
    return _select_value(x > 0.0, _select_value(x < INF, value, x), _select_value(x == 0.0, -INF, NAN))


def log(x: Any) -> Any:
    tiny = x < _MIN_NORMAL
    k, m = _split_exponent(_select_value(tiny, x * 18014398509481984.0, x))  # 2^54
    return _compute_log_from_parts(x, _select_value(tiny, k - 54, k), m - 1.0)


def log1p(x: Any) -> Any:
    u = 1.0 + x
    k, m = _split_exponent(u)
    rounding_error = (x - (u - 1.0)) * _compute_power_of_two(
        -min(k, 1022)
    )  # the rounding error of u, scaled like m
    return _compute_log_from_parts(u, k, m - 1.0 + rounding_error)


def _compute_extended_log(x: Any) -> Any:
    """Return the log of a positive normal `x` in double-double form, as (high, low)."""
    k, m = _split_exponent(x)
    f, exponent = m - 1.0, _to_real(k)
    divisor = 2.0 + f
    s = f / divisor
    s_tail = (_fma(-s, divisor, f) - s * (f - (divisor - 2.0))) * (0.5 - 0.5 * s)
    u = s * s
    exponent_log = exponent * _LOG_2_HIGH
    head = exponent_log + 2.0 * s
    rest = s * u * (2.0 / 3.0 + u * _evaluate_polynomial(u, series.ATANH_TAIL))
    tail = rest + ((exponent_log - head + 2.0 * s) + exponent * _LOG_2_LOW + 2.0 * s_tail * (1.0 + u))
    total = head + tail
    return total, head - total + tail


def power(x: Any, y: Any) -> Any:
    high, low = _compute_extended_log(abs(x))
    exponent = _fma(y, high, 0.0)
    size = exp(exponent, _select_value(abs(exponent) < 800.0, _fma(y, high, -exponent) + y * low, 0.0))
    is_integer = y == floor(y)
    exact = is_integer & (y > 0.0) & (x == floor(x)) & (size < 1e15)  # so that 3^2 is 9
    size = _select_value(exact, floor(size + 0.5), size)
    signed = _select_value(is_integer, _select_value(0.5 * y == floor(0.5 * y), size, -size), NAN)
    return _select_value(x > 0.0, size, _select_value(x == 0.0, 0.0, signed))


def _is_power_in_domain(x: Any, y: Any) -> Any:
    return (abs(y) < 1e15) & (((abs(x) >= _MIN_NORMAL) & (abs(x) < INF)) | ((x == 0.0) & (y > 0.0)))


def _compute_shifted_sine(x: Any, quarters: int) -> Any:
    nearest_integer, k = _round_to_nearest(x * (1.0 / _HALF_PI[0]))
    r = x
    for part in _HALF_PI:
        r = _fma(nearest_integer, -part, r)
    u = r * r
    sine = r + r * u * _evaluate_polynomial(u, series.SINE)
    cosine = 1.0 + u * (u * _evaluate_polynomial(u, series.COSINE) - 0.5)
    value = _select_value((k + quarters) & 1 == 0, sine, cosine)
    return _select_value((k + quarters) & 2 == 0, value, -value)


def sin(x: Any) -> Any:
    return _compute_shifted_sine(x, 0)


def cos(x: Any) -> Any:
    return _compute_shifted_sine(x, 1)


def _compute_upper_tail(x: Any) -> Any:
    """Return erfc(|x|)."""
    x = min(abs(x), 27.5)
    square = _fma(x, x, 0.0)
    scaled = _evaluate_polynomial((x - 4.0) / (x + 4.0), series.ERFC) / (1.0 + 2.0 * x)
    return _select_value(x == 0.0, 1.0, scaled * exp(-square, _fma(-x, x, square)))


def erfc(x: Any) -> Any:
    tail = _compute_upper_tail(x)
    return _select_value(x < 0.0, 2.0 - tail, tail)


def erf(x: Any) -> Any:
    tail_value = 1.0 - _compute_upper_tail(x)
    return _select_value(
        abs(x) < 0.5,
        x * _evaluate_polynomial(x * x, series.ERF),
        _select_value(x < 0.0, -tail_value, tail_value),
    )


def lgamma(x: Any) -> Any:
    """Use Stirling's series for x >= 8.5, and otherwise the recurrence to reduce x to near 2."""
    large = x >= 8.5
    nearest_integer = floor(min(x, 8.0) + 0.5)
    t = x - nearest_integer
    factor = _select_value(x < 0.5, x * (x + 1.0), _select_value(large | (nearest_integer < 2.0), x, 1.0))
    for k in (2.0, 3.0, 4.0, 5.0, 6.0, 7.0):
        factor = _select_value(nearest_integer > k, factor * (t + k), factor)
    logarithm, r = log(_select_value(large, x, factor)), 1.0 / x
    rest = _LOG_SQRT_TWO_PI - 0.5 + r * _evaluate_polynomial(r * r, series.STIRLING)
    near_two = t * _evaluate_polynomial(t, series.LGAMMA) + _select_value(
        nearest_integer < 2.0, -logarithm, logarithm
    )
    return _select_value(large, (x - 0.5) * (logarithm - 1.0) + rest, near_two)


ELEMENTARY: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (exp, expm1, tanh, cosh, log, log1p, sin, cos, erf, erfc, lgamma)},
    "pow": power,
}
_DOMAIN_CHECKS: dict[str, Callable[..., Any]] = {
    "cosh": lambda x: abs(x) < 709.0,
    "pow": _is_power_in_domain,
    "sin": lambda x: abs(x) < 1e9,
    "cos": lambda x: abs(x) < 1e9,
    "lgamma": lambda x: x > 0.0,
}


@cache
def lower_elementary(name: str, arity: int) -> tuple[IRFunction, Op, Op | None]:
    """Return the function `name` as straight-line IR, its result, and its domain condition if it has one."""
    function = IRFunction(name)
    lowerer = Lowerer(function.body)
    args = [Symbol(lowerer, lowerer.add_parameter(function, float)) for _ in range(arity)]
    result = lowerer.to_op(lowerer.call_function(ELEMENTARY[name], *args))
    return (
        function,
        result,
        lowerer.to_op(lowerer.call_function(_DOMAIN_CHECKS[name], *args)) if name in _DOMAIN_CHECKS else None,
    )
