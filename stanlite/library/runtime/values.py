"""The representation of Stan's values. Complex containers and arrays of tuples are tuples of arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stanlite.dsl import Array, compile_time, copy, empty, is_integer, map_elementwise, real, stop_gradient

INT_MIN = -(2**31)


class Complex(NamedTuple):
    """Two reals, or two real arrays of one shape. The operators work element by element."""

    re: Any
    im: Any

    def __add__(self, other: Any) -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Any) -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Any) -> "Complex":
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __truediv__(self, other: Any) -> "Complex":
        parts = (self.re, self.im, other.re, other.im)
        return Complex(
            map_elementwise(_compute_real_quotient, *parts),
            map_elementwise(lambda a, b, c, d: _compute_real_quotient(b, -a, c, d), *parts),
        )

    def __neg__(self) -> "Complex":
        return Complex(-self.re, -self.im)


def _compute_real_quotient(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The real part of (a + bi) / (c + di), by Smith's method, which avoids squares that overflow."""
    if d == 0.0:
        return a / real(c)
    if abs(c) >= abs(d):
        ratio = d / c
        return (a + b * ratio) / (c + d * ratio)
    ratio = c / d
    return (a * ratio + b) / (c * ratio + d)


def map_leaves(function: Callable[..., Any], *values: Any) -> Any:
    """Apply `function` to the corresponding scalars and arrays of `values`, which have one type."""
    if not isinstance(values[0], tuple):
        return function(*values)
    results = tuple([map_leaves(function, *parts) for parts in zip(*values)])
    return Complex(*results) if isinstance(values[0], Complex) else results


def get_first_leaf(value: Any) -> Any:
    return get_first_leaf(value[0]) if isinstance(value, tuple) else value


def copy_value(value: Any) -> Any:
    """Return a copy that shares no memory with `value`."""
    return map_leaves(lambda leaf: copy(leaf) if isinstance(leaf, Array) else leaf, value)


def assign_value(old: Any, new: Any) -> Any:
    """Return the variable after `old = new`: arrays of `old` are overwritten, and scalars are replaced."""
    return map_leaves(_assign_leaf, old, new)


def _assign_leaf(old: Any, new: Any) -> Any:
    if not isinstance(old, Array):
        return new
    old[...] = new
    return old


def promote_value(value: Any, scalar: Any) -> Any:
    """Promote `value` to `scalar`: "int", "real", "complex", or a tuple with one of those per member."""
    if isinstance(scalar, tuple):
        return tuple([promote_value(member, member_scalar) for member, member_scalar in zip(value, scalar)])
    if scalar == "int" or isinstance(value, Complex):
        return value
    if scalar == "complex":
        return Complex(promote_value(value, "real"), map_elementwise(lambda _: 0.0, value))
    return value if get_kind(value) is float else map_elementwise(real, value)


def get_kind(leaf: Any) -> type:
    if isinstance(leaf, Array):
        return leaf.kind
    return int if is_integer(leaf) else float


def stack_values(*items: Any) -> Any:
    """Build the array `{a, b, c}` or the row vector `[a, b, c]` from `items`."""
    return map_leaves(lambda *leaves: _stack_leaves(leaves, False), *items)


def stack_rows(*rows: Any) -> Any:
    """Build the matrix `[a, b, c]` from `rows`."""
    return map_leaves(lambda *leaves: _stack_leaves(leaves, True), *rows)


def _stack_leaves(items: Sequence[Any], is_matrix: bool) -> Array:
    first = items[0]
    shape, inner = (first.shape, first.order) if isinstance(first, Array) else ((), ())
    order = (1, 0) if is_matrix else (0, *[axis + 1 for axis in inner])
    result = empty((len(items), *shape), get_kind(first), order)
    for index, item in enumerate(items):
        result[index] = item
    return result


@compile_time
def with_name(value: Any, name: str) -> Any:
    """Return a view of `value` that error messages call `name`."""

    def rename_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        return Array(leaf.memory, leaf.offset, leaf.shape, leaf.strides, leaf.order, name)

    return map_leaves(rename_leaf, value)


@compile_time
def with_names(values: Sequence[Any], names: Sequence[str]) -> tuple[Any, ...]:
    return tuple(map(with_name, values, names))


def stop_gradients(value: Any) -> Any:
    """Return `value` (a number, array or tuple) as a constant for differentiation."""
    return map_leaves(
        lambda leaf: map_elementwise(stop_gradient, leaf) if get_kind(leaf) is float else leaf, value
    )
