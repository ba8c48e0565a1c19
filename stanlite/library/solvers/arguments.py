"""A callback's extra arguments: excluded from differentiation, or packed into one vector."""

from collections.abc import Sequence
from typing import Any

from stanlite.dsl import Array, compile_time, empty, jvp, tabulate
from stanlite.dsl.derivatives import find_active_parts, replace_active_parts
from stanlite.library.registry import Int, Kernel
from stanlite.library.runtime.values import get_kind, map_leaves


def mark_varying(values: Sequence[Any], varies: Sequence[bool]) -> tuple[Any, ...]:
    """Return a mask shaped like `values`: True at each real leaf where `varies` is true, else None."""

    def mark_real_leaves(value: Any) -> Any:
        return map_leaves(lambda leaf: True if get_kind(leaf) is float else None, value)

    return tuple(
        [mark_real_leaves(value) if is_varying else None for value, is_varying in zip(values, varies)]
    )


@compile_time
def _get_masked_leaves(values: Any, mask: Any) -> list[Any]:
    return [leaf for leaf, _ in find_active_parts(values, mask)]


@compile_time
def _make_views(theta: Array, leaves: Sequence[Any]) -> list[Array]:
    """Return consecutive views of `theta`, one with the shape of each of `leaves`."""
    views, start = [], 0
    for leaf in leaves:
        is_array = isinstance(leaf, Array)
        stop = start + (leaf.size if is_array else 1)
        views.append(
            theta[start:stop].reshape(leaf.shape, leaf.order, leaf.name) if is_array else theta.view(start)
        )
        start = stop
    return views


def pack_arguments(values: Sequence[Any], mask: Sequence[Any]) -> Array:
    """Concatenate the leaves of `values` that `mask` selects into one vector."""
    leaves = _get_masked_leaves(values, mask)
    theta = empty((sum([leaf.size if isinstance(leaf, Array) else 1 for leaf in leaves]),))
    for view, leaf in zip(_make_views(theta, leaves), leaves):
        view[...] = leaf
    return theta


@compile_time
def unpack_arguments(theta: Array, values: Sequence[Any], mask: Sequence[Any]) -> Any:
    """Return `values` with the leaves that `mask` selects read from `theta`."""
    return replace_active_parts(
        values, mask, (view[...] for view in _make_views(theta, _get_masked_leaves(values, mask)))
    )


def make_unit_vector(size: Int, index: Int) -> Array:
    return tabulate(lambda i: 1.0 if i == index else 0.0, (size,))


def compute_jacobian(function: Kernel, x: Array, row_count: Int) -> Array:
    """Return the Jacobian at `x` of `function`, whose result has size `row_count`."""
    matrix = empty((row_count, len(x)))
    for j in range(len(x)):
        matrix[:, j] = jvp(function, (x,), (make_unit_vector(len(x), j),))[1]
    return matrix
