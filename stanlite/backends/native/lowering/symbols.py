"""Symbolic scalars and memory. Operating on them appends to the IR."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.opcodes import Opcode
from stanlite.backends.native.ir.ops import IRRegion, Op, Pointer
from stanlite.backends.native.runtime.abi import MessageKind, MessageTemplate
from stanlite.dsl.arrays import Array, Order, get_layout, rebuild_record, validate_shape
from stanlite.dsl.memory import MAX_ELEMENTS, format_index_error, format_size_error
from stanlite.dsl.side_effects import format_message

_NUMBER_TYPES = (int, float, np.number, np.bool_)
_BITWISE_OPCODES = frozenset({opcodes.AND, opcodes.OR, opcodes.XOR})
_INTEGER_OPCODES = _BITWISE_OPCODES | {opcodes.FLOORDIV, opcodes.MOD, opcodes.SHL, opcodes.SHR}
_REAL_OPCODES = frozenset({opcodes.DIV, opcodes.MATH, opcodes.LINEAR})


class Symbol:
    """A value that is known only at run time."""

    __slots__ = ("op", "tracer")
    __array_ufunc__ = None

    def __init__(self, tracer: "Tracer", op: Op) -> None:
        self.tracer = tracer
        self.op = op

    def __bool__(self) -> bool:
        raise TypeError("this value is not known when compiling")

    def __format__(self, spec: str) -> str:
        raise TypeError("a run-time value cannot go into a string: pass it as a part of the message")

    def __neg__(self) -> Any:
        return self.tracer.apply_op(opcodes.NEG, self)

    def __abs__(self) -> Any:
        return self.tracer.apply_op(opcodes.ABS, self)


def _define_operators() -> None:
    def define_operator(name: str, code: Opcode, swapped: bool = False) -> None:
        def apply_operator(a: Symbol, b: Any) -> Any:
            return (
                a.tracer.apply_op(code, *((b, a) if swapped else (a, b))) if is_number(b) else NotImplemented
            )

        setattr(Symbol, f"__{name}__", apply_operator)

    arithmetic = {
        "add": opcodes.ADD,
        "sub": opcodes.SUB,
        "mul": opcodes.MUL,
        "truediv": opcodes.DIV,
        "floordiv": opcodes.FLOORDIV,
        "mod": opcodes.MOD,
        "and": opcodes.AND,
        "or": opcodes.OR,
        "xor": opcodes.XOR,
        "lshift": opcodes.SHL,
        "rshift": opcodes.SHR,
    }
    for name, code in arithmetic.items():
        define_operator(name, code)
        define_operator(f"r{name}", code, swapped=True)
    for code in (opcodes.LT, opcodes.LE, opcodes.EQ, opcodes.NE):
        define_operator(code.value, code)
    define_operator("gt", opcodes.LT, swapped=True)
    define_operator("ge", opcodes.LE, swapped=True)


_define_operators()


def is_number(value: Any) -> bool:
    if isinstance(value, Symbol):
        return value.op.type is not Pointer
    return isinstance(value, _NUMBER_TYPES)


def get_scalar_type(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.op.type
    return type(value.item() if isinstance(value, np.generic) else value)


def get_promoted_type(values: Sequence[Any]) -> type:
    types = set(map(get_scalar_type, values))
    return float if float in types else bool if types == {bool} else int


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list))


def rebuild_sequence(sequence: Any, items: Any) -> Any:
    """Return `items` as a list, tuple or record of the same class as `sequence`."""
    return list(items) if isinstance(sequence, list) else rebuild_record(sequence, items)


class Tracer:
    """Holds the builder that receives operations, and the current source line."""

    def __init__(self, region: IRRegion) -> None:
        self.builder = Builder(region)
        self.line: int | None = None

    def to_op(self, value: Any, kind: Any = None) -> Op:
        """Return the operation for `value`, converted to `kind` if that is given."""
        if isinstance(value, Symbol):
            op = value.op
        elif is_number(value):
            op = self.builder.get_constant(value.item() if isinstance(value, np.generic) else value)
        else:
            raise TypeError(f"expected a number, not {value!r}")
        if kind is None or kind is op.type:
            return op
        if kind is bool:
            return self.builder.emit_op(opcodes.NE, op, op.type(0))
        return self.builder.emit_op(opcodes.CONVERT, op, attr=kind)

    def to_value(self, op: Op) -> Any:
        """Return the constant or symbol for `op`: the inverse of `to_op`."""
        return op.constant if op.code is opcodes.CONST else Symbol(self, op)

    def apply_op(self, code: Opcode, *values: Any, attr: Any = None) -> Any:
        """Apply the arithmetic opcode `code` to `values`, with Python's type promotion."""
        kind = float if code in _REAL_OPCODES else get_promoted_type(values)
        if kind is float and code in _INTEGER_OPCODES:
            raise TypeError(f"'{code}' is for integers")
        if kind is bool and code not in _BITWISE_OPCODES:
            kind = int
        return self.to_value(
            self.builder.emit_op(code, *[self.to_op(value, kind) for value in values], attr=attr)
        )

    def to_bool(self, value: Any) -> Any:
        return self.to_value(self.to_op(value, bool)) if isinstance(value, Symbol) else bool(value)

    def negate_value(self, value: Any) -> Any:
        return self.to_value(self.builder.emit_op(opcodes.NOT, self.to_op(self.to_bool(value))))

    def select_value(self, condition: Any, a: Any, b: Any) -> Any:
        kind = get_promoted_type((a, b))
        return self.to_value(
            self.builder.emit_op(
                opcodes.SELECT, self.to_op(condition, bool), self.to_op(a, kind), self.to_op(b, kind)
            )
        )

    def make_message(self, kind: MessageKind, parts: Sequence[Any]) -> tuple[Any, ...]:
        """Return a message template for `parts`, followed by its run-time values."""
        message = MessageTemplate(
            kind,
            tuple(
                [
                    part if type(part) is str else None if type(part) is Symbol else format_message([part])
                    for part in parts
                ]
            ),
            self.line,
        )
        return message, *[part.op for part in parts if isinstance(part, Symbol)]

    def check_bounds(self, index: Any, limit: Any, error_message: Sequence[Any]) -> Any:
        if get_scalar_type(index) is float:
            raise TypeError("an index or size must be an integer")
        if type(index) is int and type(limit) is int and 0 <= index < limit:
            return index
        return self.to_value(
            self.builder.emit_bounds_check(
                self.to_op(index, int),
                self.to_op(limit),
                *self.make_message(MessageKind.FATAL, error_message),
            )
        )

    def allocate_array(
        self, shape: Sequence[Any], kind: type = float, order: Order | None = None, name: str | None = None
    ) -> Array:
        memory = SymbolicMemory(self, None)
        shape, size = validate_shape(memory, shape, name)
        memory.buffer = self.builder.emit_alloc(kind, self.to_op(size))
        return Array.from_memory(memory, shape, get_layout(len(shape)) if order is None else order, name)

    def emit_loop_nest(
        self, shape: Sequence[Any], order: Order, body: Callable[[tuple[Any, ...]], None]
    ) -> None:
        """Call `body(index)` inside one loop for each axis."""

        def emit_level(index: dict[int, Any]) -> None:
            if len(index) == len(shape):
                body(tuple(index[axis] for axis in range(len(shape))))
                return
            axis = order[len(index)]
            with self.builder.open_for(self.to_op(shape[axis])) as counter:
                emit_level({**index, axis: Symbol(self, counter)})

        emit_level({})

    def copy_array(self, target: Array, source: Array) -> None:
        """Copy between arrays known to have one shape."""
        self.emit_loop_nest(
            source.shape,
            target.order,
            lambda index: target.memory.store(
                get_offset(target, index), source.memory.load(get_offset(source, index))
            ),
        )

    @contextmanager
    def reopen_region(self, region: IRRegion) -> Iterator[None]:
        """Append to a region that was finished earlier, or that belongs to another function."""
        builder, self.builder = self.builder, Builder(region, self.builder.location)
        try:
            yield
        finally:
            self.builder = builder


def get_offset(array: Array, index: Sequence[Any]) -> Any:
    """Return the offset of `index` in `array`, without a bounds check."""
    return sum((i * stride for i, stride in zip(index, array.strides)), array.offset)


class SymbolicMemory:
    """A buffer, with the interface of the interpreter's `Memory`."""

    def __init__(self, tracer: Tracer, buffer: Any, writable: bool = True) -> None:
        self.tracer = tracer
        self.buffer = buffer
        self.writable = writable

    @property
    def kind(self) -> type:
        return self.buffer.element_type

    def check_extent(self, size: Any, name: str | None) -> Any:
        return self.tracer.check_bounds(size, MAX_ELEMENTS + 1, format_size_error(size, name))

    def check_index(self, index: Any, size: Any, name: str | None) -> Any:
        return self.tracer.check_bounds(index, size, format_index_error(index, size, name))

    def check_slice(self, start: Any, stop: Any, size: Any, name: str | None) -> tuple[Any, Any]:
        tracer = self.tracer
        length = tracer.to_value(tracer.builder.emit_maximum(tracer.to_op(stop - start), 0))
        invalid_index = tracer.select_value((start < 0) | (start >= size), start, stop - 1)
        error_message = format_index_error(invalid_index, size, name)
        length = tracer.check_bounds(length, size + 1, error_message)
        return tracer.check_bounds(
            tracer.select_value(length > 0, start, 0), size - length + 1, error_message
        ), length

    def load(self, offset: Any) -> Any:
        return self.tracer.to_value(self.tracer.builder.emit_load(self.buffer, self.tracer.to_op(offset)))

    def store(self, offset: Any, value: Any) -> None:
        self.tracer.builder.emit_store(self.buffer, self.tracer.to_op(offset), self._convert_element(value))

    def accumulate(self, offset: Any, value: Any) -> None:
        self.tracer.builder.emit_accumulate(
            self.buffer, self.tracer.to_op(offset), self._convert_element(value)
        )

    def _convert_element(self, value: Any) -> Op:
        if not self.writable:
            raise TypeError("this array was chosen at run time, so it is a copy and cannot be written")
        if get_scalar_type(value) is float and self.kind is not float:
            raise TypeError("a real cannot be stored in an integer array")
        return self.tracer.to_op(value, self.kind)
