"""The functions that a program calls once its integer parameters are summed out."""

from typing import Any

from stanlite.dsl import (
    INF,
    Array,
    check_or_abort,
    check_or_reject,
    empty,
    exp,
    log,
    log1p,
    map_elementwise,
    real,
    stop_gradient,
    sum_elementwise,
    tabulate,
)
from stanlite.frontend.types import Type
from stanlite.library.distributions.variates import draw_open_uniform
from stanlite.library.domains import check_index
from stanlite.library.registry import (
    ANYTHING,
    INTERNAL_OVERLOADS,
    Function,
    Int,
    Real,
    Rng,
    register_overload,
)

MAX_RANK = 8  # of an integer parameter
MAX_COUNT_RANGE = 100_000  # the number of values that one sum over an unbounded integer may need
MAX_DRAWN_RANGE = MAX_COUNT_RANGE // 2  # that at a draw, so that the posterior has no mass near the former
COUNT_RANGE_MESSAGE = (
    f"an integer parameter without an upper bound needs more than {MAX_DRAWN_RANGE:,} values at a draw, so"
    " the posterior may be truncated: declare an upper bound, or use a prior that keeps its rate smaller"
)
_LOG_TAIL_TOLERANCE = -36.0  # a tail below this fraction of its sum is lost to rounding
_LOG_UNDERFLOW = -1000.0


def register_internal(pattern: str) -> Any:
    def register_decorated(function: Function) -> Function:
        register_overload(function.__name__, pattern, function, table=INTERNAL_OVERLOADS)
        return function

    return register_decorated


@register_internal("T -> T")
def hold_constant(value: Any) -> Any:
    return map_elementwise(stop_gradient, value)


@register_internal(f"{ANYTHING} -> real")
def sum_terms(container: Any) -> Real:
    return sum_elementwise(real, container)


@register_internal("int, real -> real")
def tag_observation(index: Int, term: Real) -> Real:
    """Mark `term` as part of the likelihood of the observation `index`, for the transform."""
    return term


@register_internal("int, int -> real")
def check_equal_sizes(first: Int, second: Int) -> Real:
    check_or_abort(max(first, 0) == max(second, 0), "sizes do not match: ", first, " and ", second)
    return real(0)


@register_internal("int, int -> real")
def check_index_range(index: Int, size: Int) -> Real:
    check_index("an index", index, size)
    return real(0)


@register_internal(
    "; ".join(f"array[] int, int{', int' * rank} -> {Type('int', rank)}" for rank in range(MAX_RANK + 1))
)
def get_configuration(values: Array, offset: Int, *shape: Int) -> Any:
    """Return the array of `shape` that is stored in row-major order in `values`, from `offset`."""

    def get_element(*indexes: Int) -> Int:
        position = 0
        for index, size in zip(indexes, shape):
            position = position * size + index
        return values[offset + position]

    if len(shape) == 0:
        return get_element()
    result = empty(shape, int)
    result[...] = tabulate(get_element, shape)
    return result


# Sums over unbounded integers


@register_internal("vector -> real")
def sum_log_masses(values: Array) -> Real:
    """Return the log-sum-exp of `values`, with a zero derivative if all are log(0)."""
    shift = real(-INF)
    for index in range(len(values)):
        value = stop_gradient(values[index])
        shift = shift if value <= shift else value
    if shift == -INF:
        return shift
    return shift + log(sum_elementwise(lambda value: exp(value - shift), values))


@register_internal("real, real -> real")
def add_log_masses(first: Real, second: Real) -> Real:
    high, low = (first, second) if first > second else (second, first)
    return high if low == -INF else high + log1p(exp(low - high))


@register_internal("real, real, real, real, int -> int")
def has_tail_mass(previous: Real, last: Real, total: Real, peak: Real, value_count: Int) -> Int:
    """Return whether a log-concave sequence may add to `total` after its terms `previous` and `last`.

    While `total` is log(0), the sequence is followed until it underflows relative to its term `peak`.
    """
    previous, last, total = stop_gradient(previous), stop_gradient(last), stop_gradient(total)
    if not (last > -INF) or total != total:
        return 0
    threshold = total + _LOG_TAIL_TOLERANCE if total > -INF else stop_gradient(peak) + _LOG_UNDERFLOW
    if last < previous and last - log(exp(min(previous - last, 1.0)) - 1.0) < threshold:
        return 0
    check_or_reject(
        value_count < MAX_COUNT_RANGE,
        f"the sum over an integer parameter without an upper bound needs more than {MAX_COUNT_RANGE} values",
    )
    return 1


@register_internal("int -> int")
def check_drawn_range(value_count: Int) -> Int:
    """Return `value_count`, the length of a sum at a draw, or abort if it is near `MAX_COUNT_RANGE`."""
    check_or_abort(value_count < MAX_DRAWN_RANGE, COUNT_RANGE_MESSAGE)
    return value_count


@register_internal("vector -> int")
def draw_index_rng(rng: Rng, log_weights: Array) -> Int:
    """Draw a zero-based index. One whose weight is 0 is never drawn, unless all are."""
    total, remaining, drawn = sum_log_masses(log_weights), draw_open_uniform(rng), 0
    for index in range(len(log_weights)):
        if (remaining > 0.0) & (log_weights[index] > -INF):
            remaining, drawn = remaining - exp(log_weights[index] - total), index
    return drawn
