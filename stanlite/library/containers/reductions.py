"""Sums, products, moments, extrema and norms of containers, and reductions on the log scale."""

from typing import Any

from stanlite.dsl import (
    INF,
    Array,
    empty,
    exp,
    log,
    map_elementwise,
    real,
    sqrt,
    stop_gradient,
    sum_elementwise,
    sum_over_indices,
    with_fast_path,
)
from stanlite.library.containers.operators import square
from stanlite.library.containers.shapes import flatten_array
from stanlite.library.domains import FINITE, PROBABILITY, check_domain, check_nonempty, check_sizes
from stanlite.library.registry import SEQUENCE, VECTOR, Int, Kernel, Real, register_function

_REDUCTION_PATTERN = f"{SEQUENCE}|matrix -> real"


@register_function(_REDUCTION_PATTERN)
def sum_(x: Array) -> Real:
    return sum_elementwise(lambda value: value, x)


@register_function("array[] int -> int", "sum")
@with_fast_path(lambda numpy, x: int(x.sum()))
def int_sum(x: Array) -> Int:
    result = 0
    for i in range(len(x)):
        result = result + x[i]
    return result


@register_function("array[] int -> int", "prod")
def int_prod(x: Array) -> Int:
    result = 1
    for i in range(len(x)):
        result = result * x[i]
    return result


@register_function(_REDUCTION_PATTERN)
def prod(x: Array) -> Real:
    flat, result = flatten_array(x, float, True), real(1)
    for i in range(len(flat)):
        result = result * flat[i]
    return result


@register_function(f"array[] int -> array[] int; T: {SEQUENCE} -> T")
@with_fast_path(lambda numpy, x: numpy.cumsum(x) if len(x) else None)
def cumulative_sum(x: Array) -> Array:
    result, partial_sum = empty(x.shape, x.kind), 0 if x.kind is int else 0.0
    for i in range(len(x)):
        partial_sum = partial_sum + x[i]
        result[i] = partial_sum
    return result


@register_function(_REDUCTION_PATTERN)
def mean(x: Array) -> Real:
    check_nonempty("mean: x", x)
    return sum_(x) / x.size


def _compute_variance(label: str, x: Array) -> Real:
    check_nonempty(label, x)
    sample_mean = mean(x)
    return sum_elementwise(lambda value: square(value - sample_mean), x) / max(x.size - 1, 1)


@register_function(_REDUCTION_PATTERN)
def variance(x: Array) -> Real:
    return _compute_variance("variance: x", x)


@register_function(_REDUCTION_PATTERN)
def sd(x: Array) -> Real:
    return sqrt(_compute_variance("sd: x", x))


def _find_extremum_numpy(numpy: Any, x: Any, sign: int, start: Any) -> Any:
    if len(x) == 0:
        return None
    extremum = x[numpy.argmax(sign * x)]
    return int(extremum) if x.dtype.kind == "i" else extremum


@with_fast_path(_find_extremum_numpy)
def _find_extremum(x: Array, sign: int, start: Any) -> Any:
    """Return the first maximum of `x`, or the first minimum if `sign` is -1.

    The result is `start` if `x` is empty, and NaN if any element is NaN.
    """
    result = start
    for i in range(len(x)):
        value = x[i]
        if (value > result if sign > 0 else value < result) | (value != value):
            result = value
    return result


@register_function(_REDUCTION_PATTERN)
def max_(x: Array) -> Real:
    return _find_extremum(flatten_array(x, float, True), 1, real(-INF))


@register_function(_REDUCTION_PATTERN)
def min_(x: Array) -> Real:
    return _find_extremum(flatten_array(x, float, True), -1, real(INF))


@register_function("array[] int -> int; int, int -> int", "max")
def int_max(x: Any, y: Int = None) -> Int:
    if y is not None:
        return max(x, y)
    check_nonempty("max: x", x)
    return _find_extremum(x, 1, x[0])


@register_function("array[] int -> int; int, int -> int", "min")
def int_min(x: Any, y: Int = None) -> Int:
    if y is not None:
        return min(x, y)
    check_nonempty("min: x", x)
    return _find_extremum(x, -1, x[0])


def compute_exponent_shift(x: Array) -> Real:
    """Return the constant to subtract from `x` to avoid overflow in exp: its maximum if finite, else 0."""
    maximum = stop_gradient(max_(x))
    return maximum if abs(maximum) < INF else real(0)


def _compute_shifted_log_sum_exp(x: Array, shift: Real) -> Real:
    return log(sum_elementwise(lambda value: exp(value - shift), x))


@register_function(_REDUCTION_PATTERN, "log_sum_exp")
def container_log_sum_exp(x: Array) -> Real:
    shift = compute_exponent_shift(x)
    return shift + _compute_shifted_log_sum_exp(x, shift)


def _map_vectors(function: Kernel, x: Array) -> Array:
    """Apply `function`, which preserves a vector's size, to each vector of the array `x`."""
    result = empty(x.shape, float, x.order)
    for i in range(len(x)):
        result[i] = function(x[i])
    return result


_SOFTMAX_PATTERN = "T: vectors|row_vectors -> T"


@register_function(_SOFTMAX_PATTERN)
def softmax(x: Array) -> Array:
    if x.ndim > 1:
        return _map_vectors(softmax, x)
    shift = compute_exponent_shift(x)
    weights = map_elementwise(lambda value: exp(value - shift), x)
    return weights * (1.0 / sum_(weights))


@register_function(_SOFTMAX_PATTERN)
def log_softmax(x: Array) -> Array:
    if x.ndim > 1:
        return _map_vectors(log_softmax, x)
    shift = compute_exponent_shift(x)
    return (x - shift) - _compute_shifted_log_sum_exp(x, shift)


@register_function(f"{SEQUENCE}, {SEQUENCE}|array[] vector|array[] row_vector -> real", "log_mix")
def container_log_mix(theta: Array, densities: Array) -> Real:
    check_sizes("log_mix", "the size of theta", len(theta), "that of lambda", densities.shape[-1])
    check_domain("log_mix: theta", PROBABILITY, theta)
    check_domain("log_mix: lambda", FINITE, densities)
    weights = map_elementwise(log, theta)
    if densities.ndim == 1:
        return container_log_sum_exp(weights + densities)
    return sum_over_indices(lambda n: container_log_sum_exp(weights + densities[n]), (len(densities),))


@register_function(f"{VECTOR} -> real")
def dot_self(x: Array) -> Real:
    return sum_elementwise(square, x)


@register_function(f"{SEQUENCE} -> real")
def norm1(x: Array) -> Real:
    return sum_elementwise(lambda value: abs(value), x)


@register_function(f"{SEQUENCE} -> real")
def norm2(x: Array) -> Real:
    return sqrt(dot_self(x))


@register_function(f"real, real -> real; {VECTOR}, {VECTOR} -> real")
def squared_distance(x: Any, y: Any) -> Real:
    return sum_elementwise(lambda a, b: square(a - b), x, y)


@register_function(f"{VECTOR}, {VECTOR} -> real")
def distance(x: Array, y: Array) -> Real:
    return sqrt(squared_distance(x, y))
