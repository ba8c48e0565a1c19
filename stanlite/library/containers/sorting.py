"""Sorting and ranking."""

from typing import Any

from stanlite.dsl import Array, empty, fill, integer, map_elementwise, real, sum_elementwise, with_fast_path
from stanlite.library.domains import NUMBER, PROBABILITY, check_domain, check_index, check_nonempty
from stanlite.library.registry import SEQUENCE, Int, Real, register_function

_SORT_PATTERN = f"T: array[] int|{SEQUENCE} -> T"
_SORT_INDICES_PATTERN = f"array[] int|{SEQUENCE} -> array[] int"


@with_fast_path(lambda numpy, x, sign: numpy.argsort(sign * x, kind="stable"))
def compute_sort_indices(x: Array, sign: int) -> Array:
    """Return the zero-based indices that sort `sign * x` in ascending order, by a stable merge sort."""
    size, width = len(x), 1
    indices, merged = empty((size,), int), empty((size,), int)
    fill(indices, lambda i: i)
    while width < size:
        left, middle, right, end = 0, 0, 0, 0
        for i in range(size):
            if i == end:
                left, middle, end = i, min(i + width, size), min(i + 2 * width, size)
                right = middle
            if left < middle and (right == end or sign * x[indices[left]] <= sign * x[indices[right]]):
                merged[i], left = indices[left], left + 1
            else:
                merged[i], right = indices[right], right + 1
        indices[...] = merged
        width = 2 * width
    return indices


def _sort_values(label: str, x: Array, sign: int) -> Array:
    check_domain(label, NUMBER, x)
    indices, result = compute_sort_indices(x, sign), empty(x.shape, x.kind)
    fill(result, lambda i: x[indices[i]])
    return result


@register_function(_SORT_PATTERN)
def sort_asc(x: Array) -> Array:
    return _sort_values("sort_asc: x", x, 1)


@register_function(_SORT_PATTERN)
def sort_desc(x: Array) -> Array:
    return _sort_values("sort_desc: x", x, -1)


@register_function(_SORT_INDICES_PATTERN)
def sort_indices_asc(x: Array) -> Array:
    return compute_sort_indices(x, 1) + 1


@register_function(_SORT_INDICES_PATTERN)
def sort_indices_desc(x: Array) -> Array:
    return compute_sort_indices(x, -1) + 1


@register_function(f"array[] int|{SEQUENCE}, int -> int")
def rank(x: Array, index: Int) -> Int:
    check_index("rank: the index", index, len(x))
    pivot = x[index - 1]
    return integer(sum_elementwise(lambda value: real(value < pivot), x))


@register_function(f"{SEQUENCE}, real -> real; {SEQUENCE}, array[] real -> array[] real")
def quantile(x: Array, p: Any) -> Any:
    """Interpolate linearly between the order statistics of `x` (Hyndman and Fan's type 7)."""
    check_nonempty("quantile: x", x)
    check_domain("quantile: p", PROBABILITY, p)
    ordered, last = _sort_values("quantile: x", x, 1), len(x) - 1

    def interpolate_quantile(probability: Real) -> Real:
        lower_index = integer(probability * last)
        fraction = probability * last - lower_index
        return ordered[lower_index] + (
            fraction * (ordered[lower_index + 1] - ordered[lower_index]) if fraction > 0.0 else 0.0
        )

    return map_elementwise(interpolate_quantile, p)
