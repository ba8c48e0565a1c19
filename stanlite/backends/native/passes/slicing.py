"""Emits the static and dynamic slices of a binding-time analysis.

Static values defined inside loops reach the dynamic slice through tables.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from stanlite.backends.native.analysis.binding_time import BindingTimeAnalysis
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.ops import Op
from stanlite.backends.native.ir.rewriter import Rewriter
from stanlite.backends.native.passes.tables import emit_table_offset, make_table


class Slicer(Rewriter):
    """Emits one slice. `map_outer` maps values defined outside the analysed operations."""

    def __init__(
        self, analysis: BindingTimeAnalysis, builder: Builder, map_outer: Callable[[Op], Op]
    ) -> None:
        super().__init__()
        self.analysis, self.builder, self.map_outer = analysis, builder, map_outer

    def map_value(self, old: Op) -> Op:
        return (
            super().map_value(old)
            if old.code is opcodes.CONST or old in self.value_map
            else self.map_outer(old)
        )

    def get_loop_effects(self, loop: Op) -> tuple[set[Op], bool]:
        writes, may_print = super().get_loop_effects(loop)
        return {
            self.map_outer(buffer)
            if buffer in self.analysis.write_order.writers and buffer not in self.analysis.positions
            else buffer
            for buffer in writes
        }, may_print

    def rewrite_ops(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if (new := self.visit_op(op)) is not None:
                self.value_map[op] = new


class StaticSlice(Slicer):
    def emit_slice(self) -> None:
        locations = dict.fromkeys(
            (op.args[0], op.args[1].constant)
            for op in self.analysis.positions
            if op in self.analysis.static_terms
        )
        self.cells = {location: self.builder.emit_cell(0.0) for location in locations}
        self.tables: dict[Op, Op] = {}
        self._anchored_values = defaultdict(list)
        for value, (_, anchor) in self.analysis.tabled.items():
            self._anchored_values[anchor].append(value)
        for op in self.analysis.ops:
            self.emit_with_tables(op)
        self.totals = {location: self.builder.emit_load(cell) for location, cell in self.cells.items()}

    def emit_with_tables(self, op: Op) -> None:
        """Emit the top-level operation `op`, after allocating the tables that it fills."""
        for value in self._anchored_values.get(op, ()):
            if value not in self.tables:
                loops = self.analysis.tabled[value][0]
                self.tables[value] = make_table(self.builder, value.type, loops, self.map_value)
        self.rewrite_ops([op])

    def emit_offset(self, value: Op, slicer: "Slicer") -> Op:
        """Emit the offset of `value` in its table, for the current iteration of `slicer`."""
        return emit_table_offset(slicer.builder, self.analysis.tabled[value][0], slicer.map_value)

    def visit_op(self, op: Op) -> Op | None:
        if op in self.analysis.static_terms:
            self.builder.emit_accumulate(
                self.cells[op.args[0], op.args[1].constant], 0, self.map_value(op.args[2])
            )
        if op in self.analysis.dynamic:
            return None
        new = self.copy_op(op)
        if op in self.tables:
            self.builder.emit_store(self.tables[op], self.emit_offset(op, self), new)
        return new


class DynamicSlice(Slicer):
    """Emits the dynamic slice. `transfer` makes a value of the static slice available to it."""

    def __init__(
        self,
        static_slice: StaticSlice,
        builder: Builder,
        map_outer: Callable[[Op], Op],
        transfer: Callable[[Op], Op],
    ) -> None:
        super().__init__(
            static_slice.analysis,
            builder,
            lambda old: (
                transfer(static_slice.value_map[old]) if old in static_slice.value_map else map_outer(old)
            ),
        )
        self.static_slice, self.transfer = static_slice, transfer

    def add_totals(self, times: Any = 1.0) -> None:
        for (buffer, index), total in self.static_slice.totals.items():
            self.builder.emit_accumulate(
                self.map_value(buffer), index, self.builder.emit_op(opcodes.MUL, self.transfer(total), times)
            )

    def visit_op(self, op: Op) -> Op | None:
        analysis = self.analysis
        if op in analysis.tabled:
            return self.builder.emit_load(
                self.transfer(self.static_slice.tables[op]),
                self.static_slice.emit_offset(op, self),
                op.type,
                op,
            )
        if op in analysis.recomputed and op.code is opcodes.CHECK_BOUNDS:
            return self.map_value(op.args[0])
        return (
            self.copy_op(op)
            if op in analysis.recomputed or (op in analysis.dynamic and op not in analysis.static_terms)
            else None
        )


def keep_value(value: Op) -> Op:
    return value
