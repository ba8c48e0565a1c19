"""Splits the arguments of an outlined function into what it is specialised on and what it is passed."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from stanlite.backends.native.ir.ops import Op
from stanlite.backends.native.lowering.expressions import Closure
from stanlite.backends.native.lowering.statements import StatementLowerer
from stanlite.backends.native.lowering.symbols import (
    Symbol,
    SymbolicMemory,
    get_scalar_type,
    is_number,
    is_sequence,
    rebuild_sequence,
)
from stanlite.dsl import Array


class Leaf(NamedTuple):
    """A number or an array's name in the arguments. `known` is what a callee may assume of it, or None."""

    value: Any
    known: Hashable


class _KnownValue(NamedTuple):
    """A compile-time value. Its `text` distinguishes 0.0 from -0.0, and makes NaN equal to itself."""

    text: str


class CallArguments:
    """The arguments of a call, split into a hashable `structure`, the `buffers` and the `leaves`.

    With `merges_buffers`, a buffer that several arrays view is passed once, since the adjoints of distinct
    parameters must not overlap.
    """

    def __init__(self, lowerer: StatementLowerer, values: Any, merges_buffers: bool) -> None:
        self.values, self._lowerer, self._merges_buffers = values, lowerer, merges_buffers
        self.buffers: list[Op] = []
        self.leaves: list[Leaf] = []
        self.arrays: list[Array] = []
        self._buffer_indexes: list[int] = []
        self.structure = self._split_value(values)

    def _split_value(self, value: Any) -> Hashable:
        if is_sequence(value):
            return type(value), *[self._split_value(item) for item in value]
        if isinstance(value, Array):
            buffer = value.memory.buffer
            if not (self._merges_buffers and buffer in self.buffers):
                self.buffers.append(buffer)
            index = self.buffers.index(buffer) if self._merges_buffers else len(self.buffers) - 1
            self._buffer_indexes.append(index)
            self.arrays.append(value)
            for part in (value.name, value.offset, *value.shape, *value.strides):
                self.leaves.append(Leaf(part, None if isinstance(part, Symbol) else _KnownValue(repr(part))))
            origin = self._lowerer.switches.get_origin(buffer)
            return value.kind, value.order, index, origin, tuple(map(_is_unit_stride, value.strides))
        if is_scalar_operand(value):
            is_symbol = isinstance(value, Symbol)
            known = self._lowerer.switches.get_origin(value.op) if is_symbol else _KnownValue(repr(value))
            self.leaves.append(Leaf(value, known))
            return Symbol, get_scalar_type(value)
        if isinstance(value, Closure):
            raise TypeError("a nested function cannot be passed to an outlined one")
        return value

    def rebuild_values(self, memories: Sequence[SymbolicMemory], receive_leaf: Callable[[bool], Any]) -> Any:
        """Return `values` with `memories` for `buffers`, and `receive_leaf(is_size)` for each leaf."""
        buffer_indexes = iter(self._buffer_indexes)

        def rebuild_value(value: Any) -> Any:
            if is_sequence(value):
                return rebuild_sequence(value, [rebuild_value(item) for item in value])
            if not isinstance(value, Array):
                return receive_leaf(False) if is_scalar_operand(value) else value
            name, offset, *numbers = [receive_leaf(True) for _ in range(2 + 2 * value.ndim)]
            shape, strides = numbers[: value.ndim], numbers[value.ndim :]
            strides = [1 if _is_unit_stride(old) else new for old, new in zip(value.strides, strides)]
            memory = memories[next(buffer_indexes)]
            return Array(memory, offset, tuple(shape), tuple(strides), value.order, name)

        return rebuild_value(self.values)


def _is_unit_stride(stride: Any) -> bool:
    return not isinstance(stride, Symbol) and stride == 1


def is_scalar_operand(value: Any) -> bool:
    return isinstance(value, Symbol) or (is_number(value) and not isinstance(value, bool))


def is_passed(leaf: Leaf, assumed: Hashable) -> bool:
    """Return whether a callee that makes the assumption `assumed` about `leaf` has a parameter for it."""
    return is_scalar_operand(leaf.value) and not isinstance(assumed, _KnownValue)
