"""Conversions between NumPy's values and the interpreter's."""

from typing import Any

import numpy as np

from stanlite.dsl import Array, Constant
from stanlite.dsl.arrays import get_array_order, rebuild_record
from stanlite.dsl.batching import get_untraced_value
from stanlite.dsl.memory import Memory


def from_numpy(value: Any) -> Any:
    """Convert an argument to the DSL's types. Arrays share their memory."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, tuple):
        return rebuild_record(value, map(from_numpy, value))
    if not isinstance(value, np.ndarray):
        return to_ieee(value)
    order = get_array_order(value)
    return Array.from_memory(Memory(value.transpose(order).reshape(-1, copy=False)), value.shape, order)


def to_numpy(value: Any) -> Any:
    """A result as Python numbers and NumPy arrays."""
    if isinstance(value, tuple):
        return rebuild_record(value, map(to_numpy, value))
    if isinstance(value, Array):
        return _unwrap_array(value)
    return value.item() if isinstance(get_untraced_value(value), np.generic) else value


def _unwrap_array(array: Array) -> np.ndarray:
    """Return `array` as a NumPy array, without a copy if it covers all of its memory."""
    memory, packed = array.memory, Array.from_memory(None, array.shape, array.order)
    if memory.pieces or array.strides != packed.strides or array.size != len(memory.values):
        return array.to_numpy()
    return memory.values.reshape([array.shape[axis] for axis in array.order]).transpose(
        np.argsort(array.order)
    )


def to_ieee(value: Any) -> Any:
    """A real that divides by zero without an exception."""
    return np.float64(value) if type(value) is float else value
