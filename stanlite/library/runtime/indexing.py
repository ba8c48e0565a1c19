"""Stan's indexing where Python's differs: multi-indexes, complex containers and arrays of tuples.

Indexes are one-based. Each is an integer, an array of integers, or a slice written as a pair `(first, last)`
in which `None` is an open end.
"""

from collections.abc import Sequence
from typing import Any

from stanlite.dsl import Array, check_same_shape, compile_time, empty, fill
from stanlite.library.runtime.values import get_first_leaf, map_leaves


def get_indexed(container: Any, *indexes: Any) -> Any:
    """Return `container[indexes]`."""
    return map_leaves(lambda array: _gather_leaf(array, indexes), container)


def set_indexed(container: Any, indexes: Sequence[Any], value: Any) -> None:
    """Assign `container[indexes] = value`; a repeated index keeps its last value. The two must not alias."""
    map_leaves(lambda array, part: _assign_leaf(array, indexes, part), container, value)


def get_extent(container: Any, axis: int = 0) -> Any:
    return get_first_leaf(container).shape[axis]


def _gather_leaf(array: Array, indexes: Sequence[Any]) -> Any:
    view, index_arrays = _apply_basic_indexes(array, indexes)
    if not any(index_array is not None for index_array in index_arrays):
        return view[...]
    result = empty(_get_selection_shape(view, index_arrays), view.kind, view.order)
    fill(result, lambda *index: view[_map_index(index_arrays, index)])
    return result


def _assign_leaf(array: Array, indexes: Sequence[Any], value: Any) -> None:
    view, index_arrays = _apply_basic_indexes(array, indexes)
    if not any(index_array is not None for index_array in index_arrays):
        view[...] = value
    else:
        check_same_shape(_create_shape_template(view, index_arrays), value)
        _scatter_values(view, index_arrays, value)


def _scatter_values(view: Array, index_arrays: Sequence[Any], value: Array) -> None:
    for i in range(value.shape[0]):
        index = i if index_arrays[0] is None else index_arrays[0][i] - 1
        if any(index_array is not None for index_array in index_arrays[1:]):
            _scatter_values(view[index], index_arrays[1:], value[i])
        else:
            view[index] = value[i]


def _map_index(index_arrays: Sequence[Any], index: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        [i if index_array is None else index_array[i] - 1 for i, index_array in zip(index, index_arrays)]
    )


@compile_time
def _apply_basic_indexes(array: Array, indexes: Sequence[Any]) -> tuple[Array, tuple[Any, ...]]:
    """Apply the integers and slices. Return the view and, for each of its axes, an index array or None."""
    key: list[Any] = []
    index_arrays: list[Any] = []
    for index in indexes:
        if isinstance(index, Array):
            key.append(slice(None))
            index_arrays.append(index)
        elif isinstance(index, tuple):
            key.append(slice(None if index[0] is None else index[0] - 1, index[1]))
            index_arrays.append(None)
        else:
            key.append(index - 1)
    view = array.view(tuple(key))
    return view, (*index_arrays, *[None] * (view.ndim - len(index_arrays)))


@compile_time
def _get_selection_shape(view: Array, index_arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        size if index_array is None else index_array.shape[0]
        for size, index_array in zip(view.shape, index_arrays)
    )


@compile_time
def _create_shape_template(view: Array, index_arrays: Sequence[Any]) -> Array:
    """Return an array with no memory, with the shape and name of the selection by `index_arrays`."""
    return Array.from_memory(None, _get_selection_shape(view, index_arrays), view.order, view.name)
