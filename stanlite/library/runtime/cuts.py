"""The functions that `transforms/cuts.py` inserts into a program."""

from typing import Any, NamedTuple

from stanlite.dsl import Array, compile_time, empty
from stanlite.dsl.batching import require_serial_execution
from stanlite.library.registry import INTERNAL_OVERLOADS, Int, Real, register_overload
from stanlite.library.runtime.declarations import VariableSpec, check_constraint


class CutBuffers(NamedTuple):
    """The memory of one cut. Each number that passes through the cut has the next index of its arrays."""

    states: Array  # they replace the computed numbers
    computed: Array | None  # receives the computed numbers
    mask: Array | None  # 0 where the computed number is kept; None if all are replaced
    cursor: Array  # one integer: how many numbers have passed


def _replace_number(cut: tuple[Any, ...], index: Int, value: Real) -> Real:
    states, computed, mask, _ = cut
    if mask is not None:
        index = min(index, len(mask) - 1)  # so that a run with too little memory can count
    if computed is not None:
        computed[index] = value
    return states[index] if mask is None or mask[index] != 0 else value


@compile_time
def _disable_batching() -> None:
    require_serial_execution()


def _reserve_indexes(cut: tuple[Any, ...], size: Int) -> Int:
    _disable_batching()
    cursor = cut[3]
    start = cursor[0]
    cursor[0] = start + size
    return start


def cut_value(cut: tuple[Any, ...] | None, value: Any) -> Any:
    """Return the states that replace `value`, a real or a container of reals. A `cut` of None is disabled."""
    if cut is None:
        return value
    if not isinstance(value, Array):
        return _replace_number(cut, _reserve_indexes(cut, 1), value)
    start, (states, computed, mask, _) = _reserve_indexes(cut, value.size), cut
    if mask is None:
        if computed is not None:
            computed[start:].reshape(value.shape, value.order)[...] = value
        return states[start:].reshape(value.shape, value.order)
    flat = empty((value.size,))
    result = flat.reshape(value.shape, value.order)
    result[...] = value
    for i in range(len(flat)):
        flat[i] = _replace_number(cut, start + i, flat[i])
    return result


def cut_cumulative_sum(cut: tuple[Any, ...] | None, x: Array) -> Array:
    """Return the cumulative sum of `x`, with each partial sum cut before the next is computed."""
    start = 0 if cut is None else _reserve_indexes(cut, len(x))
    if cut is not None and cut[2] is None:  # with no mask, the iterations are independent
        states, computed = cut[0][start : start + len(x)], cut[1]
        if computed is not None and len(x) > 0:
            computed[start] = x[0]
            computed[start + 1 : start + len(x)] = states[: len(x) - 1] + x[1:]
        return states
    result, partial_sum = empty(x.shape), 0.0
    for i in range(len(x)):
        partial_sum = partial_sum + x[i]
        if cut is not None:
            partial_sum = _replace_number(cut, start + i, partial_sum)
        result[i] = partial_sum
    return result


def check_field_bounds(value: Array, lower: Any, upper: Any) -> None:
    check_constraint(value, VariableSpec(value.name or "", "real", lower=lower, upper=upper))


for _function, _pattern in (
    (cut_value, "real, T -> T"),
    (cut_cumulative_sum, "real, T -> T"),
    (check_field_bounds, "T, T|real, T|real -> void"),
):
    register_overload(_function.__name__, _pattern, _function, table=INTERNAL_OVERLOADS)
