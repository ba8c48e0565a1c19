"""Constructors of constant, one-hot and evenly spaced containers."""

from typing import Any

from stanlite.dsl import Array, check_or_reject, empty, fill, full, real
from stanlite.library.domains import COUNT, FINITE, POSITIVE, check_domain
from stanlite.library.registry import Int, Kernel, Real, register_function, register_overload

_TYPES_BY_SUFFIX = {
    "array": "array[] real",
    "int_array": "array[] int",
    "vector": "vector",
    "row_vector": "row_vector",
}


def _make_constant_kernel(value: int) -> Kernel:
    return lambda i: value


def _make_one_hot_kernel(label: str, size: Int, index: Int) -> Kernel:
    check_or_reject(
        (index >= 1) & (index <= size), f"{label}: k is ", index, ", but must be between 1 and ", size
    )
    return lambda i: 1 if i == index - 1 else 0


def _make_linspaced_kernel(label: str, size: Int, low: Any, high: Any) -> Kernel:
    """Return a function from an index to that element of `size` evenly spaced values from `low` to `high`.

    If `size` is 1 the value is `high`. Integers have a constant integer step, or a constant repeat count if
    `size` exceeds the number of integers in the range.
    """
    check_domain(f"{label}: lower", FINITE, low)
    check_domain(f"{label}: upper", FINITE, high)
    check_or_reject(low <= high, f"{label}: upper is ", high, ", but must be at least ", low)
    interval_count, span = max(size - 1, 1), high - low
    if "int" not in label:
        return lambda i: real(high) if i == size - 1 else low + i * (real(span) / interval_count)
    repeat_count = (size + span) // (span + 1)
    return lambda i: (
        high if size == 1 else low + (i // repeat_count if span + 1 < size else i * (span // interval_count))
    )


def _register_constructor(stem: str, suffix: str, parameters: str, make_kernel: Kernel) -> None:
    """Register `<stem>_<suffix>`. `make_kernel(name, size, *args)` maps an index to an element."""
    name, kind = f"{stem}_{suffix}", int if suffix == "int_array" else float

    def create_container(size: Int, *args: Any) -> Array:
        check_domain(f"{name}: the size", COUNT, size)
        result = empty((size,), kind)
        fill(result, make_kernel(name, size, *args))
        return result

    register_overload(name, f"{parameters} -> {_TYPES_BY_SUFFIX[suffix]}", create_container)


for _form in _TYPES_BY_SUFFIX:
    _register_constructor("zeros", _form, "int", lambda label, size: _make_constant_kernel(0))
    _register_constructor("ones", _form, "int", lambda label, size: _make_constant_kernel(1))
    _register_constructor("one_hot", _form, "int, int", _make_one_hot_kernel)
    _register_constructor(
        "linspaced",
        _form,
        "int, int, int" if _form == "int_array" else "int, real, real",
        _make_linspaced_kernel,
    )


@register_function("int -> vector")
def uniform_simplex(size: Int) -> Array:
    check_domain("uniform_simplex: the size", POSITIVE, size)
    probability: Real = 1.0 / real(size)
    return full((size,), probability)
