"""Vectors whose indices are not checked."""

from typing import Any

from stanlite.dsl.arrays import Array
from stanlite.dsl.markers import compile_time


class _UncheckedVector(Array):
    __slots__ = ()

    @compile_time
    def view(self, key: Any) -> Array:
        return Array(self.memory, self.offset + key * self.strides[0], (), (), (), self.name)


@compile_time
def remove_bounds_checks(vector: Array) -> Array:
    """Return a view of `vector` for indices that are in range by construction."""
    return _UncheckedVector(vector.memory, vector.offset, vector.shape, vector.strides, vector.order)


@compile_time
def restore_bounds_checks(vector: Array) -> Array:
    """Return an ordinary view of `vector`, which also supports slices."""
    return Array(vector.memory, vector.offset, vector.shape, vector.strides, vector.order)
