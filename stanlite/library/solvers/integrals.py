"""Integrals of a user's function, by the double-exponential rules of Takahasi and Mori (1974).

An untraced pass halves the spacing until the sum converges, and finds the range of non-negligible terms.
A traced pass sums over that range only, so that overflow in a tail cannot affect the derivatives.
"""

from collections.abc import Sequence
from typing import Any

from stanlite.dsl import (
    INF,
    NAN,
    Array,
    check_or_reject,
    empty,
    exp,
    fill,
    integer,
    sum_elementwise,
    sum_over_indices,
)
from stanlite.library.domains import NONNEGATIVE, NUMBER, check_domain
from stanlite.library.registry import Int, Kernel, Real, register_function, register_overload
from stanlite.library.runtime.values import stop_gradients
from stanlite.library.special.elementary import PI

_MAX_NODE = 6  # the nodes come within 1e-275 of a finite end
_MAX_CHECKED_NODE = 3.0  # beyond this, within 1e-13 of a finite end, a value that overflows is omitted
_MIN_LEVELS = 4
_BATCH_SIZE = _MAX_NODE << _MIN_LEVELS  # divides the node count of every pass
_DEFAULT_OPTIONS = (
    2.0**-26,
    0.0,
    15,
)  # the relative and absolute tolerances, and the maximum number of levels


def _compute_term(f: Kernel, a: Real, b: Real, is_bounded: bool, t: Real) -> Real:
    """Return the integrand `f` times dx/dt at the node `t`. At least one of `a` and `b` is finite."""
    exponential = exp(t)
    scaled_sinh, scaled_cosh = (
        0.5 * PI * (exponential - 1.0 / exponential),
        0.5 * PI * (exponential + 1.0 / exponential),
    )
    if a > -INF and b < INF:
        odds = exp(-abs(scaled_sinh))
        distance = (b - a) * odds / (1.0 + odds)
        x, complement = (a + distance, -distance) if t < 0.0 else (b - distance, distance)
        weight = scaled_cosh * distance / (1.0 + odds)
    else:
        distance = exp(0.5 * scaled_sinh)
        x, complement, weight = a + distance if a > -INF else b - distance, NAN, 0.5 * scaled_cosh * distance
    term = weight * f(x, complement if is_bounded else NAN)
    return term if abs(term) < INF or (abs(t) <= _MAX_CHECKED_NODE and a < b) else 0.0


def _evaluate_terms(term: Kernel, start: Real, stride: Real) -> Array:
    """Return `term` at the nodes from `start` to `_MAX_NODE`.

    The inner loop has a constant trip count, so that the compiler interleaves its long dependency chains.
    """
    batch_count = integer(2 * _MAX_NODE / stride) // _BATCH_SIZE
    terms = empty((batch_count * _BATCH_SIZE,))
    batches = terms.reshape((batch_count, _BATCH_SIZE), (0, 1))
    fill(batches, lambda batch, k: term(start + stride * (batch * _BATCH_SIZE + k)))
    return terms


def _find_significant_range(terms: Array, threshold: Real) -> tuple[Int, Int]:
    """Return the first and last index at which `terms` exceed `threshold`, or an empty range."""
    low, high = 0, len(terms) - 1
    while low <= high and abs(terms[low]) <= threshold:
        low += 1
    while low < high and abs(terms[high]) <= threshold:
        high -= 1
    return low, high


def _choose_nodes(
    name: str, term: Kernel, options: Sequence[Any], min_levels: Int
) -> tuple[Real, Real, Real]:
    """Return the first node, the last node, and their spacing.

    The first pass evaluates all nodes of the first `min_levels` levels, and each later pass the midpoints.
    """
    relative_tolerance, absolute_tolerance, max_levels = options
    level, spacing, value, l1_norm, first, last = min_levels, 1.0 / (1 << min_levels), 0.0, 0.0, INF, -INF
    while True:
        start, stride = (-_MAX_NODE, spacing) if level == min_levels else (spacing - _MAX_NODE, 2.0 * spacing)
        terms = _evaluate_terms(term, start, stride)
        previous, value = value, 0.5 * value + spacing * sum_elementwise(lambda x: x, terms)
        if level == min_levels:
            previous = 2.0 * spacing * sum_over_indices(lambda k: terms[2 * k], (len(terms) // 2,))  # noqa: B023
        l1_norm = 0.5 * l1_norm + spacing * sum_elementwise(abs, terms)
        check_or_reject(
            l1_norm < INF, f"{name}: the integrand is infinite or not a number inside the interval"
        )
        low, high = _find_significant_range(terms, 1e-19 * l1_norm)
        if low <= high:
            first, last = min(first, start + stride * low), max(last, start + stride * high)
        error, tolerance = abs(value - previous), max(relative_tolerance * l1_norm, absolute_tolerance)
        if (l1_norm > 0.0 or level >= 2 * _MIN_LEVELS) and error <= tolerance:
            break
        if level >= min(max_levels, 20):
            message_parts = (error, " exceeds the tolerance ", tolerance, ": the integrand may not be smooth")
            check_or_reject(error <= tolerance, f"{name}: the estimated error ", *message_parts)
            break
        level, spacing = level + 1, 0.5 * spacing
    return (first, last, spacing) if l1_norm > 0.0 else (-_MAX_CHECKED_NODE, _MAX_CHECKED_NODE, spacing)


def _integrate_subinterval(
    name: str, f: Kernel, limits: Sequence[Any], options: Sequence[Any], args: Sequence[Any]
) -> Real:
    def make_term_function(limits: Sequence[Any], args: Sequence[Any]) -> Kernel:
        return lambda t: _compute_term(
            lambda x, complement: f(x, complement, *args), limits[0], limits[1], limits[2], t
        )

    traced_term = make_term_function(limits, args)
    # An infinite interval has sparser nodes, and needs one more level to detect the peaks that Stan does.
    min_levels = _MIN_LEVELS if limits[2] else _MIN_LEVELS + 1
    first, last, spacing = _choose_nodes(
        name, make_term_function(stop_gradients(limits), stop_gradients(args)), options, min_levels
    )
    count: Int = integer((last - first) / spacing) + 1
    return spacing * sum_over_indices(lambda k: traced_term(first + spacing * k), (count,))


def _integrate_interval(
    name: str, f: Kernel, a: Real, b: Real, options: Sequence[Any], args: Sequence[Any]
) -> Real:
    """Integrate `f` from `a` to `b`. As in Stan, an interval that contains 0 is split there."""
    check_domain(f"{name}: the lower limit", NUMBER, a)
    check_domain(f"{name}: the upper limit", NUMBER, b)
    check_or_reject(a <= b, f"{name}: the lower limit is ", a, ", but must be at most the upper limit, ", b)
    check_or_reject((a < INF) & (b > -INF), f"{name}: both limits are ", a)
    check_domain(f"{name}: the relative tolerance", NONNEGATIVE, options[0])
    check_domain(f"{name}: the absolute tolerance", NONNEGATIVE, options[1])
    is_bounded, subinterval_count, value = (a > -INF) & (b < INF), 2 if a < 0.0 < b else 1, 0.0
    for index in range(subinterval_count):
        limits = (a if index == 0 else 0.0, b if index == subinterval_count - 1 else 0.0, is_bounded)
        value += _integrate_subinterval(name, f, limits, options, args)
    return value


_DATA_PATTERN = "array[] real, data array[] real, data array[] int"
_LEGACY_PATTERN = f"function(real, real, {_DATA_PATTERN} -> real), real, real, {_DATA_PATTERN}"


@register_function(f"{_LEGACY_PATTERN} -> real; {_LEGACY_PATTERN}, data real -> real")
def integrate_1d(
    f: Kernel, a: Real, b: Real, theta: Array, x_r: Array, x_i: Array, tolerance: Real = _DEFAULT_OPTIONS[0]
) -> Real:
    return _integrate_interval("integrate_1d", f, a, b, (tolerance, *_DEFAULT_OPTIONS[1:]), (theta, x_r, x_i))


def _register_integrator(name: str) -> None:
    def integrate_with_defaults(f: Kernel, a: Real, b: Real, *args: Any) -> Real:
        return _integrate_interval(name, f, a, b, _DEFAULT_OPTIONS, args)

    def integrate_with_tolerances(f: Kernel, a: Real, b: Real, *args: Any) -> Real:
        return _integrate_interval(f"{name}_tol", f, a, b, args[:3], args[3:])

    prefix = "function(real, real, ... -> real), real, real"
    register_overload(name, f"{prefix}, ... -> real", integrate_with_defaults)
    register_overload(
        f"{name}_tol", f"{prefix}, data real, data real, data int, ... -> real", integrate_with_tolerances
    )


_register_integrator("integrate_1d_double_exponential")
_register_integrator("integrate_1d_gauss_kronrod")
