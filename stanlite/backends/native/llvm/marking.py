"""Emits the code of a profiled compilation: the ordinary code, with a store wherever the location changes."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import (
    INT_MAX,
    IRFunction,
    IRRegion,
    Op,
    find_reachable_functions,
    walk_ops,
)
from stanlite.backends.native.llvm.assembly import LLVMValue, make_literal
from stanlite.backends.native.llvm.hot_loops import TieredEmitter
from stanlite.backends.native.runtime.markers import Location, LocationMarkers

_MIXED: Location = (-1,)  # summarises an operation during which the marker changes


def bind_emitter(entries: Iterable[IRFunction], markers: LocationMarkers) -> Callable[..., TieredEmitter]:
    """Number the locations of `entries` and their callees in `markers`, and return a factory of emitters."""
    functions = [function for entry in entries for function in find_reachable_functions(entry)]
    ops = walk_ops(op for function in functions for op in function.body.ops)
    markers.set_locations(op.location for op in ops if op.location is not None)
    return partial(_MarkingEmitter, markers)


class _MarkingEmitter(TieredEmitter):
    def __init__(self, markers: LocationMarkers, *args: Any) -> None:
        super().__init__(*args)
        self._markers = markers
        self._marked: Location | None = None  # the marker's value here, if it is known
        self._unused_reals: dict[Op, LLVMValue] = {}  # the results since that marker
        self._summaries: dict[Op, Location | None] = {}

    def _summarize_op(self, op: Op) -> Location | None:
        """Return the one location of the work of `op`, or _MIXED, or None if it needs no marker."""
        if op.code is opcodes.CALL:
            return _MIXED
        if not op.regions:
            is_cheap = op.code is opcodes.ALLOC or (op.code in opcodes.ARITHMETIC and op.type is not float)
            return None if is_cheap else op.location
        if op not in self._summaries:
            inner = {self._summarize_op(item) for region in op.regions for item in region.ops} - {None}
            self._summaries[op] = _MIXED if len(inner) > 1 else next(iter(inner), None)
        return self._summaries[op]

    def _load_word(self, address: int) -> LLVMValue:
        return self.emit_value(f"load volatile i64, ptr inttoptr (i64 {address} to ptr)", int)

    def _store_word(self, address: int, value: LLVMValue) -> None:
        self.emit_instruction(f"store volatile {value}, ptr inttoptr (i64 {address} to ptr)")

    def _pin_results(self) -> None:
        """Stop LLVM from sinking the work so far to its uses, which would be past the next marker."""
        self.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
        for value in self._unused_reals.values():
            self.emit_instruction(f"call void (...) @llvm.fake.use({value})")
        self._unused_reals.clear()

    def open_nested_function(self) -> AbstractContextManager[None]:  # type: ignore[override]
        self._pin_results()
        return super().open_nested_function()

    def _mark_location(self, location: Location | None) -> None:
        """Store `location` in a basic block of its own.

        Within a block, LLVM's instruction scheduler moves arithmetic across a volatile store.
        """
        if location is not None and location != self._marked:
            self._pin_results()
            address, number = self._markers.location_address, self._markers.numbers[location]
            with self.open_if(self.emit_binary("ne", self._load_word(address), number)):
                self._store_word(address, make_literal(number))
            self._marked = location

    def emit_region(self, region: IRRegion) -> None:
        is_entry = region is self.function.body and not (self.is_callee or self.function.is_chunk)
        if is_entry:  # a failed evaluation leaves its calls on the stack
            self._store_word(self._markers.stack_address, make_literal(0))
        if region.owner and self._summarize_op(region.owner) == _MIXED:
            self._marked = None
        super().emit_region(region)
        self._unused_reals.clear()  # they are out of scope
        if is_entry:
            self._mark_location(())

    def emit_op(self, op: Op) -> None:
        """A loop with a single location is marked once, before it starts."""
        summary = self._summarize_op(op)
        self._mark_location(op.location if summary == _MIXED else summary)
        if op.regions:
            self._pin_results()
        for arg in op.args:
            self._unused_reals.pop(arg, None)
        previous = self.values.get(op)  # it stays if the vectoriser defers `op`
        super().emit_op(op)
        if op.type is float and self.values.get(op) is not previous:
            self._unused_reals[op] = self.values[op]
        if summary == _MIXED:
            self._marked = None

    def emit_call(self, op: Op, *args: LLVMValue) -> None:
        """A full stack omits further calls, so it keeps the outermost ones."""
        if not (op.location and any(op.location)):
            super().emit_call(op, *args)
            return
        address, radix = self._markers.stack_address, self._markers.radix
        stack = self._load_word(address)
        pushed = self.emit_binary(
            "add", self.emit_binary("mul", stack, radix), self._markers.numbers[op.location]
        )
        has_room = self.emit_binary("lt", stack, INT_MAX // radix)
        self._store_word(address, self.emit_select(has_room, pushed, stack))
        super().emit_call(op, *args)
        self._store_word(address, stack)
