"""Arrays, as strided views of a block of memory, and the primitives that loop over them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from stanlite.dsl.batching import (
    BatchedRange,
    BatchedScalar,
    get_raw_value,
    get_untraced_value,
    is_in_kernel,
    is_traced,
    run_kernel,
    sum_batched_results,
    wrap_value,
)
from stanlite.dsl.markers import compile_time
from stanlite.dsl.memory import Memory
from stanlite.dsl.scalars import is_integer, real
from stanlite.dsl.side_effects import check_or_abort

Order = tuple[int, ...]
"""The axes of an array, from the one that moves slowest through memory to the fastest."""


@compile_time
def get_layout(ndim: int, matrix: bool = True) -> Order:
    """Stan's order: arrays by row, and a matrix in the last two axes by column."""
    axes = tuple(range(ndim))
    return axes[:-2] + axes[:-3:-1] if matrix else axes


class Array:
    """A view of numbers in memory. The compiler uses this class too, with its own memory and numbers.

    Indices count from 0, and all are checked: there is no counting from the end, and a slice that is not
    empty must fit. Indexing with fewer integers than axes, or with slices, gives a view of the same memory.
    """

    __slots__ = ("memory", "name", "offset", "order", "shape", "strides")
    __array_ufunc__ = None

    def __init__(
        self,
        memory: Any,
        offset: Any,
        shape: tuple[Any, ...],
        strides: tuple[Any, ...],
        order: Order,
        name: str | None = None,
    ) -> None:
        self.memory = memory
        self.offset = offset
        self.shape = shape
        self.strides = strides
        self.order = order
        self.name = name

    @classmethod
    def from_memory(cls, memory: Any, shape: Sequence[Any], order: Order, name: str | None = None) -> "Array":
        """View the start of some memory, with no gaps."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], step = step, step * shape[axis]
        return cls(memory, 0, tuple(shape), tuple(strides), order, name)

    @classmethod
    def from_numpy(cls, values: Any, name: str | None = None) -> "Array":
        """Copy a NumPy array, which autograd may be tracing, and keep its order in memory."""
        untraced = np.asarray(get_untraced_value(values))
        if untraced.ndim == 1:
            array = empty(untraced.shape, float if untraced.dtype.kind == "f" else int, (0,), name)
            array.memory.scatter(np.arange(len(untraced)), values)
            return array
        array = empty(
            untraced.shape, float if untraced.dtype.kind == "f" else int, get_array_order(untraced), name
        )
        array.memory.scatter(array.compute_offsets().ravel(), values.ravel())
        return array

    def to_numpy(self) -> Any:
        """Copy the elements to a NumPy array with the same order in memory, traced if any of them is."""
        if self.ndim == 1:
            return self.memory.gather(_compute_offset(self, np.arange(self.shape[0])))
        offsets = self.compute_offsets().transpose(self.order)
        return (
            self.memory.gather(offsets.ravel())
            .reshape(offsets.shape)
            .transpose(tuple(np.argsort(self.order)))
        )

    def compute_offsets(self) -> np.ndarray:
        steps = (index * stride for index, stride in zip(np.indices(self.shape, sparse=True), self.strides))
        return np.asarray(sum(steps, self.offset))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def kind(self) -> type:
        """`int` or `float`."""
        return self.memory.kind

    @property
    def T(self) -> "Array":
        """A view with the last two axes exchanged."""
        axes = get_layout(self.ndim)
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return Array(self.memory, self.offset, shape, strides, tuple(axes[a] for a in self.order), self.name)

    @compile_time
    def reshape(self, shape: Sequence[Any], order: Order | None = None, name: str | None = None) -> "Array":
        """View the first elements of a one-axis array in another shape."""
        shape, size = validate_shape(self.memory, shape, name)
        (step,) = self.strides
        self.memory.check_slice(0, size, self.shape[0], self.name)
        view = Array.from_memory(self.memory, shape, get_layout(len(shape)) if order is None else order, name)
        view.offset, view.strides = self.offset, tuple(stride * step for stride in view.strides)
        return view

    @compile_time
    def view(self, key: Any) -> "Array":
        """Like indexing, but a single element is an array with no axes."""
        key = () if key is ... else key if isinstance(key, tuple) else (key,)
        if len(key) > (ndim := len(self.shape)):
            raise TypeError(f"{len(key)} indices for {ndim} axes")
        offset, shape, kept_axes = self.offset, list(self.shape), list(range(ndim))
        for axis, index in enumerate(key):
            if not isinstance(index, slice):
                offset = offset + self.memory.check_index(index, shape[axis], self.name) * self.strides[axis]
                kept_axes.remove(axis)
            elif index.start is not None or index.stop is not None:
                start = 0 if index.start is None else index.start
                stop = shape[axis] if index.stop is None else index.stop
                start, shape[axis] = self.memory.check_slice(start, stop, shape[axis], self.name)
                offset = offset + start * self.strides[axis]
        if len(kept_axes) == ndim:
            return Array(self.memory, offset, tuple(shape), self.strides, self.order, self.name)
        if not kept_axes:
            return Array(self.memory, offset, (), (), (), self.name)
        order = tuple(kept_axes.index(axis) for axis in self.order if axis in kept_axes)
        strides = tuple(self.strides[axis] for axis in kept_axes)
        return Array(self.memory, offset, tuple(shape[axis] for axis in kept_axes), strides, order, self.name)

    @compile_time
    def __getitem__(self, key: Any) -> Any:
        if type(self.memory) is Memory:
            index = key[0] if type(key) is tuple and len(key) == 1 else key
            is_range = type(index) is BatchedRange and len(self.shape) == 1 and type(self.offset) is int
            if is_range and len(index.raw) <= self.shape[0]:
                return BatchedScalar(self.memory.gather(_compute_offset(self, index.raw)))
        view = self.view(key)
        return view if view.shape else self.memory.load(view.offset)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Copy a number to every element, or an array of the same shape that does not overlap this one."""
        view = self.view(key)
        if isinstance(value, Array):
            check_same_shape(view, value)
            fill(view, lambda *index: value[index])
        else:
            fill(view, lambda *index: value)

    @compile_time
    def __iadd__(self, value: Any) -> "Array":
        """Add to an array with no axes, in place."""
        if self.shape:
            raise TypeError("write `a[...] = a + b` for an array with axes")
        self.memory.accumulate(self.offset, value)
        return self

    def __iter__(self) -> Any:
        raise TypeError("loop over the indices of an array")

    def __len__(self) -> int:
        return self.shape[0]

    def __add__(self, other: Any) -> Any:
        return map_elementwise(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return map_elementwise(operator.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return map_elementwise(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return map_elementwise(operator.sub, other, self)

    def __mul__(self, other: Any) -> Any:
        return map_elementwise(operator.mul, self, other)

    def __rmul__(self, other: Any) -> Any:
        return map_elementwise(operator.mul, other, self)

    def __truediv__(self, other: Any) -> Any:
        return map_elementwise(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return map_elementwise(operator.truediv, other, self)

    def __neg__(self) -> Any:
        return map_elementwise(operator.neg, self)

    def __repr__(self) -> str:
        return (
            f"Array({get_untraced_value(self.to_numpy()) if isinstance(self.memory, Memory) else self.shape})"
        )


def get_array_order(values: np.ndarray) -> Order:
    """The order in memory of a NumPy array."""
    return tuple(sorted(range(values.ndim), key=lambda axis: -values.strides[axis]))


def validate_shape(memory: Any, shape: Sequence[Any], name: str | None) -> tuple[tuple[Any, ...], Any]:
    """Check a shape, and return it with its number of elements."""
    shape, size = tuple([memory.check_extent(extent, name) for extent in shape]), 1
    for extent in shape:
        size = memory.check_extent(size * extent, name)
    return shape, size


def rebuild_record(template: tuple[Any, ...], items: Any) -> Any:
    """A tuple or record of the same class as `template`."""
    return tuple.__new__(type(template), items)


def empty(
    shape: Sequence[Any], kind: type = float, order: Order | None = None, name: str | None = None
) -> Array:
    """A new array whose elements must be written before they are read. `name` is for error messages."""
    shape, size = validate_shape(Memory, shape, name)
    memory = Memory(np.zeros(size, np.float64 if kind is float else np.int64))
    return Array.from_memory(memory, shape, get_layout(len(shape)) if order is None else order, name)


def _evaluate_kernel(shape: Sequence[int], order: Order, kernel: Callable[..., Any]) -> list[tuple[Any, Any]]:
    """Run `kernel` at every index of `shape`. Return each result with its flat index in `order`."""
    if len(shape) < 2:
        return run_kernel(kernel, operator.index(shape[0])) if shape else [(0, kernel())]
    grid = Array.from_memory(None, [operator.index(extent) for extent in shape], order)
    return run_kernel(
        lambda i: kernel(*(i // step % n for step, n in zip(grid.strides, grid.shape))), grid.size
    )


def _store_results(array: Array, results: list[tuple[Any, Any]]) -> Array:
    for flat_index, value in results:
        offset = _compute_offset(array, flat_index)
        if isinstance(flat_index, np.ndarray):
            array.memory.scatter(offset, get_raw_value(value))
        else:
            array.memory.store(offset, value)
    return array


def _compute_offset(array: Array, flat_index: Any) -> Any:
    """Return the offset of the element at `flat_index` in the order of `array`, without a bounds check."""
    if len(array.shape) == 1:
        (stride,), offset = array.strides, array.offset
        steps = flat_index if stride == 1 else flat_index * stride
        return steps if type(offset) is int and offset == 0 else offset + steps
    grid = Array.from_memory(None, array.shape, array.order)
    axes = zip(grid.strides, grid.shape, array.strides)
    return sum([flat_index // step % n * stride for step, n, stride in axes], array.offset)


def _map_fields(results: list[tuple[Any, Any]], collect: Callable[[list[tuple[Any, Any]]], Any]) -> Any:
    if results and isinstance(first := results[0][1], tuple):
        fields = ([(flat_index, value[n]) for flat_index, value in results] for n in range(len(first)))
        return rebuild_record(first, [_map_fields(field, collect) for field in fields])
    return collect(results)


def fill(array: Array, kernel: Callable[..., Any]) -> None:
    """Set each element to `kernel(*index)`. The kernel reads none of them, and writes only its own arrays."""
    _store_results(array, _evaluate_kernel(array.shape, array.order, kernel))


def tabulate(kernel: Callable[..., Any], shape: Sequence[Any], order: Order | None = None) -> Any:
    """A new array of `kernel(*index)`. If the kernel gives tuples or records, so does this, of arrays.

    In the interpreter, a result with no elements is always one real array.
    """
    shape, _ = validate_shape(Memory, shape, None)
    axes = get_layout(len(shape)) if order is None else order

    def collect_results(results: list[tuple[Any, Any]]) -> Array:
        has_integers = results and all(is_integer(value) for _, value in results)
        return _store_results(empty(shape, int if has_integers else float, axes), results)

    return _map_fields(_evaluate_kernel(shape, axes, kernel), collect_results)


def sum_over_indices(kernel: Callable[..., Any], shape: Sequence[Any], order: Order | None = None) -> Any:
    """The real sum of `kernel(*index)` over a shape, in any order."""
    results = _evaluate_kernel(shape, get_layout(len(shape)) if order is None else order, kernel)
    return sum((sum_batched_results(flat_index, value) for flat_index, value in results), real(0))


def check_same_shape(first: Array, second: Array) -> None:
    for one, other in zip(first.shape, second.shape):
        check_or_abort(one == other, *_format_size_mismatch(first, one, second, other))


@compile_time
def _format_size_mismatch(first: Array, one: Any, second: Array, other: Any) -> tuple[Any, ...]:
    if first.ndim != second.ndim:
        raise TypeError(f"{first.ndim} axes against {second.ndim}")
    names = [f"'{array.name}'" if array.name else "an expression" for array in (first, second)]
    return f"sizes do not match: {names[0]} has size ", one, f", but {names[1]} has size ", other


def _broadcast_kernel(loop: Callable[..., Any], kernel: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    arrays = [arg for arg in args if isinstance(arg, Array)]
    if not arrays:
        return kernel(*args)
    for other in arrays[1:]:
        check_same_shape(arrays[0], other)
    return loop(
        lambda *index: kernel(*[arg[index] if isinstance(arg, Array) else arg for arg in args]),
        arrays[0].shape,
        arrays[0].order,
    )


def map_elementwise(kernel: Callable[..., Any], *args: Any) -> Any:
    """Apply a scalar kernel to arrays of one shape. Other arguments are the same for each element."""
    return _broadcast_kernel(tabulate, kernel, args)


def sum_elementwise(kernel: Callable[..., Any], *args: Any) -> Any:
    """The sum of `map_elementwise(kernel, *args)`."""
    return _broadcast_kernel(sum_over_indices, kernel, args)


def full(shape: Sequence[Any], value: Any, order: Order | None = None, name: str | None = None) -> Array:
    """A new array with one number in every element."""
    array = empty(shape, int if is_integer(value) else float, order, name)
    array[...] = value
    return array


def copy(array: Array) -> Array:
    duplicate = empty(array.shape, array.kind, array.order)
    duplicate[...] = array
    return duplicate


def wrap_any(values: Any) -> Any:
    """Convert a NumPy number or array, traced or not, to the DSL's type."""
    return Array.from_numpy(values) if np.ndim(get_untraced_value(values)) else wrap_value(values)


use_fast_paths = ContextVar("use_fast_paths", default=True)
"""Whether functions decorated by `with_fast_path` call their NumPy implementation."""


def with_fast_path(fast_path: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let the interpreter skip a function's loops by calling `fast_path(numpy, *args)` on NumPy arrays.

    `numpy` is autograd's when an argument is traced. `fast_path` returns an array or a number, or None to
    fall back to the function, as it must for arguments that the function rejects.
    """

    def decorate_function(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call_function(*args: Any) -> Any:
            if is_in_kernel() or not use_fast_paths.get():
                return function(*args)
            values = [arg.to_numpy() if isinstance(arg, Array) else get_raw_value(arg) for arg in args]
            numpy = np
            if any(map(is_traced, values)):
                import autograd.numpy as numpy  # type: ignore[no-redef]
            if (result := fast_path(numpy, *values)) is None:
                return function(*args)
            return wrap_any(result)

        return call_function

    return decorate_function
