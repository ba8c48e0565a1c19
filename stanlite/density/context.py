"""The public part of an evaluator's context."""

import ctypes
from typing import NamedTuple

import numpy as np


class ContextHeader(ctypes.Structure):
    """The start of every evaluator's context. The rest is private to the engine.

    A density that applies a change of coordinates reads its `parameters` and writes auxiliary `outputs`.
    Both initially point to zeroed buffers of the evaluator, and zero parameters select the identity.
    A caller may point them to its own buffers. `status` is that of the latest evaluation.
    """

    _fields_ = (("parameters", ctypes.c_void_p), ("outputs", ctypes.c_void_p), ("status", ctypes.c_int64))


class ContextLayout(NamedTuple):
    """The number of doubles in each buffer of a `ContextHeader`."""

    parameter_count: int
    output_count: int


def allocate_context_buffers(context: int, layout: ContextLayout | None) -> list[np.ndarray]:
    """Point the header at `context` to zeroed buffers, and return those. The caller keeps them alive."""
    buffers, header = [np.zeros(size) for size in layout or (0, 0)], ContextHeader.from_address(context)
    header.parameters, header.outputs = (buffer.ctypes.data for buffer in buffers)
    return buffers
