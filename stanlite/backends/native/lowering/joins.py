"""Control-flow joins and loop-carried variables, which pass through buffers declared outside the regions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRRegion, Op, Pointer, make_constant
from stanlite.backends.native.lowering.symbols import (
    Symbol,
    SymbolicMemory,
    Tracer,
    get_promoted_type,
    get_scalar_type,
    is_number,
    is_sequence,
    rebuild_sequence,
)
from stanlite.dsl.arrays import Array

BranchValue = tuple[IRRegion, Any]
"""A value, and the region at whose end it is known."""


class UndefinedValue(NamedTuple):
    """The binding of a name that must not be read."""

    reason: str


def is_same_value(a: Any, b: Any) -> bool:
    if isinstance(a, Symbol) or isinstance(b, Symbol):
        return isinstance(a, Symbol) and isinstance(b, Symbol) and a.op is b.op
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b))


def _declare_buffer(tracer: Tracer, kind: type, size: int | None = 1) -> Op:
    """Declare a buffer at the start of the current region. It is deferred if `size` is None."""
    buffer = (
        Op(opcodes.DEFERRED_BUFFER, Pointer, (), kind)
        if size is None
        else Op(opcodes.ALLOC, Pointer, [make_constant(size)], kind)
    )
    tracer.builder.region.insert_ops(0, buffer)
    return buffer


def _is_visible(tracer: Tracer, value: Any) -> bool:
    op = value.op if isinstance(value, Symbol) else value
    return not isinstance(op, Op) or op.parent.depth <= tracer.builder.region.depth


def join_values(tracer: Tracer, paths: Sequence[BranchValue]) -> Any:
    """Return the value of whichever of `paths` ran. Their regions must be within the current one."""
    values = [value for _, value in paths]
    first = values[0]
    if all(map(is_number, values)):
        if all(is_same_value(first, value) for value in values) and _is_visible(tracer, first):
            return first
        cell = _declare_buffer(tracer, get_promoted_type(values))
        for region, value in paths:
            with tracer.reopen_region(region):
                tracer.builder.emit_store(cell, 0, tracer.to_op(value, cell.element_type))
        return tracer.to_value(tracer.builder.emit_load(cell))
    if all(is_sequence(value) and len(value) == len(first) for value in values):
        return rebuild_sequence(
            first,
            [join_values(tracer, _map_paths(paths, lambda value, n=n: value[n])) for n in range(len(first))],
        )
    if all(isinstance(value, Array) and value.ndim == first.ndim for value in values):
        return _join_arrays(tracer, paths)
    if all(is_same_value(first, value) for value in values) and not isinstance(first, Array):
        return first
    return UndefinedValue("its type depends on a branch taken at run time")


def _map_paths(paths: Sequence[BranchValue], get_part: Any) -> list[BranchValue]:
    return [(region, get_part(value)) for region, value in paths]


def _join_arrays(tracer: Tracer, paths: Sequence[BranchValue]) -> Array:
    first = paths[0][1]
    buffers = [array.memory.buffer for _, array in paths]
    shape = join_values(tracer, _map_paths(paths, lambda array: array.shape))
    if all(buffer is buffers[0] for buffer in buffers) and _is_visible(tracer, buffers[0]):
        offset, strides = join_values(tracer, _map_paths(paths, lambda array: (array.offset, array.strides)))
        return Array(first.memory, offset, shape, strides, first.order, first.name)
    kind = float if any(buffer.element_type is float for buffer in buffers) else int
    known = not any(isinstance(extent, Symbol) for extent in shape)
    memory = SymbolicMemory(tracer, _declare_buffer(tracer, kind, first.size if known else None))
    for region, array in paths:
        tracer.builder.mark_read(array.memory.buffer)
        with tracer.reopen_region(region):
            fill_deferred_buffer(tracer, memory, array, first.order)
    memory.writable = not any(_is_visible(tracer, buffer) for buffer in buffers)
    return Array.from_memory(memory, [memory.check_extent(extent, None) for extent in shape], first.order)


def fill_deferred_buffer(
    tracer: Tracer, memory: SymbolicMemory, array: Array, order: tuple[int, ...]
) -> None:
    """Copy `array` to the start of `memory`, first allocating it if it is deferred."""
    if memory.buffer.code is not opcodes.ALLOC:
        tracer.builder.emit_opaque(opcodes.ALLOCATE_DEFERRED, None, [memory.buffer, tracer.to_op(array.size)])
    tracer.copy_array(Array.from_memory(memory, array.shape, order), array)


class WideningRequired(Exception):
    """A loop must be lowered again, with a wider type for the variable `carried`."""

    def __init__(self, carried: "CarriedVariable", value: Any) -> None:
        self.carried = carried
        self.value = value


class CarriedVariable:
    """A loop-carried variable. Each scalar in it is stored in a cell, and the rest must be invariant."""

    def __init__(self, tracer: Tracer, name: str, initial: Any) -> None:
        self.tracer = tracer
        self.name = name
        self.initial = initial
        self.cells = self._declare_cells(initial)
        self.was_read = False
        self.is_invalidated = False  # it was assigned a value that the cells cannot hold

    def _declare_cells(self, value: Any) -> Any:
        if is_sequence(value):
            return rebuild_sequence(value, map(self._declare_cells, value))
        return self.tracer.builder.emit_cell(self.tracer.to_op(value)) if is_number(value) else value

    def read_value(self) -> Any:
        def load_cells(cells: Any) -> Any:
            if is_sequence(cells):
                return rebuild_sequence(cells, map(load_cells, cells))
            return (
                self.tracer.to_value(self.tracer.builder.emit_load(cells)) if isinstance(cells, Op) else cells
            )

        self.was_read = True
        return load_cells(self.cells)

    def write_value(self, value: Any) -> Any:
        """Store a value, and return what the name should now be bound to."""
        pairs = self._pair_cells(self.cells, value)
        if pairs is None:
            if self.was_read:
                raise TypeError(
                    f"in a loop, only the numbers in '{self.name}' can change: assign an array's elements"
                )
            self.is_invalidated = True
            return value
        if any(
            get_promoted_type((cell.element_type(), number)) is not cell.element_type
            for cell, number in pairs
        ):
            raise WideningRequired(self, value)
        for cell, number in pairs:
            self.tracer.builder.emit_store(cell, 0, self.tracer.to_op(number, cell.element_type))
        exact = all(get_scalar_type(number) is cell.element_type for cell, number in pairs)
        return self if exact else value

    def _pair_cells(self, cells: Any, value: Any) -> list[tuple[Op, Any]] | None:
        if isinstance(cells, Op):
            return [(cells, value)] if is_number(value) else None
        if is_sequence(cells) and is_sequence(value) and len(cells) == len(value):
            fields = [self._pair_cells(*pair) for pair in zip(cells, value)]
            return None if None in fields else [pair for field in fields for pair in field or ()]
        return [] if is_same_value(cells, value) else None


def widen_value(tracer: Tracer, initial: Any, later: Any) -> Any:
    """Return `initial` with each scalar promoted to hold its counterpart in `later`."""
    if is_sequence(initial):
        return rebuild_sequence(initial, [widen_value(tracer, *pair) for pair in zip(initial, later)])
    return (
        tracer.to_value(tracer.to_op(initial, get_promoted_type((initial, later))))
        if is_number(initial)
        else initial
    )
