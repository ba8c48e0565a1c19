"""The tape: how a reverse sweep recovers primal values from the forward sweep.

A value that is still in scope is used directly. Otherwise it is recomputed if that is cheap, cached in a
table indexed by its loops, or, in a `while` or a recursive function, pushed on a stack. Only values that the
reverse sweep requests are cached.
"""

from typing import Any

from stanlite.backends.native.analysis.dependence import WriteOrder, find_table_loops, is_address_arithmetic
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.insertions import Insertions
from stanlite.backends.native.ir.opcodes import ARITHMETIC, LOOPS
from stanlite.backends.native.ir.ops import (
    ROOT_REGION,
    IRRegion,
    Op,
    Pointer,
    get_fixed_size,
    iterate_ancestors,
    make_constant,
)
from stanlite.backends.native.passes.tables import emit_table_offset, make_table

_RECOMPUTE_BUDGET = 6  # the number of operations that cost less than caching a value
_MAX_SMALL_BUFFER_SIZE = 16  # elements; a loop-local buffer up to this size is not retained


def _get_loop_depth(op: Op) -> int:
    return sum(outer.code in LOOPS for outer in iterate_ancestors(op))


class Tape:
    """Recovers primal values of `top` for the reverse sweep that `builder` emits."""

    def __init__(self, top: IRRegion, builder: Builder, write_order: WriteOrder) -> None:
        self.insertions = Insertions()  # into the forward sweep
        self._records: dict[IRRegion, tuple[Op, Op]] = {}  # for each region, the record pushed and popped
        self.top, self.builder, self.write_order = top, builder, write_order
        self.is_separate_function = builder.region is not top
        self.reverse_regions = {top: builder.region}  # the reverse of each region
        self.recovered: dict[Op, Op] = {}
        self._tables: dict[Op, Op] = {}
        self.replayed_loads: set[Op] = set()  # loads that are valid again once later stores are undone
        self.restored_stores: set[Op] = set()

    def plan_restores(self, loads: list[Op]) -> None:
        """Where an inner loop reads a buffer that an outer loop stores to, tape the overwritten values.

        Taping `loads` instead would make the tape of a convolution quadratic.
        """
        for load in loads:
            buffer = load.args[0]
            if buffer.code is opcodes.ALLOC and self._is_reachable(buffer):
                later = self.write_order.find_writes_after(load, buffer, self.top)
                loop = next(
                    (outer for outer in iterate_ancestors(load, self.top) if outer.code in LOOPS), None
                )
                if (
                    loop
                    and later
                    and all(
                        op.code is opcodes.STORE
                        and op.parent.is_within(self.top)
                        and _get_loop_depth(op) < _get_loop_depth(load)
                        for op in later
                    )
                ):
                    self.replayed_loads.add(load)
                    self.restored_stores.update(later)

    def __call__(self, value: Op) -> Op:
        if value.code is opcodes.CONST:
            return self.builder.get_constant(value.constant)
        if self._is_visible(value):
            return value
        recovered = self.recovered.get(value)
        if recovered is None or not (
            recovered.parent.depth <= self.top.depth or self.builder.is_open(recovered.parent)
        ):
            recovered = self.recovered[value] = (
                self._recompute_value(value) if self._should_recompute(value) else self._cache_value(value)
            )
        return recovered

    def _is_visible(self, value: Op) -> bool:
        return not self.is_separate_function and value.parent.depth <= self.top.depth

    def _is_reachable(self, buffer: Op) -> bool:
        """Return whether the reverse sweep can access `buffer`, directly or through a taped pointer."""
        return self._is_visible(buffer) or (
            buffer.code is opcodes.ALLOC
            and (get_fixed_size(buffer) or _MAX_SMALL_BUFFER_SIZE + 1) > _MAX_SMALL_BUFFER_SIZE
        )

    def _should_recompute(self, value: Op) -> bool:
        if value.code is opcodes.LOAD and value in self.write_order.position:
            buffer = value.args[0]
            return value in self.replayed_loads or (
                self._is_reachable(buffer) and not self.write_order.find_writes_after(value, buffer, self.top)
            )
        if value.code in (opcodes.LINEAR, opcodes.STOP_GRADIENT) or is_address_arithmetic(value):
            return True
        return (
            value.code in ARITHMETIC
            and value.code not in (opcodes.MATH, opcodes.DIV)
            and self._get_recompute_cost(value) <= _RECOMPUTE_BUDGET
        )

    def _get_recompute_cost(self, value: Op, depth: int = 0) -> int:
        """Return the number of operations needed to recompute `value`. A cached operand counts as 3."""
        if (
            value.code in (opcodes.CONST, opcodes.INDEX)
            or self._is_visible(value)
            or is_address_arithmetic(value)
        ):
            return 0
        if value.code in (opcodes.LINEAR, opcodes.STOP_GRADIENT):
            return self._get_recompute_cost(value.args[0], depth)
        if value.code not in ARITHMETIC or value.code in (opcodes.MATH, opcodes.DIV):
            return 1 if self._should_recompute(value) else 3
        return (
            1 + sum(self._get_recompute_cost(arg, depth + 1) for arg in value.args)
            if depth < _RECOMPUTE_BUDGET
            else _RECOMPUTE_BUDGET + 1
        )

    def _recompute_value(self, value: Op) -> Op:
        if value.code in (opcodes.CHECK_BOUNDS, opcodes.LINEAR, opcodes.STOP_GRADIENT):
            return self(value.args[0])
        args = [self(arg) for arg in value.args]
        if value.code is opcodes.LOAD:
            return self.builder.emit_load(args[0], args[1], value.type)
        return self.builder.emit_op(value.code, *args, attr=value.attr)

    def _cache_value(self, value: Op) -> Op:
        defining_region = self.top if value.parent is ROOT_REGION else value.parent
        loops, anchor = find_table_loops(value, self.top)
        if not loops and not self._is_visible(anchor):
            return self._push_value(value, defining_region)
        if value not in self._tables:
            with self.insertions.build_beside(anchor) as builder:
                table = self._tables[value] = make_table(builder, value.type, loops, _keep_value)
            builder = Builder(defining_region)
            builder.emit_store(table, emit_table_offset(builder, loops, _keep_value), value)
        return self.builder.emit_load(
            self(self._tables[value]), emit_table_offset(self.builder, loops, self), value.type
        )

    def _push_value(self, value: Op, region: IRRegion) -> Op:
        """Pass `value` in the record that `region` pushes at its end, and its reverse pops at its start."""
        reverse_region = self.reverse_regions[region]
        if region not in self._records:
            record = Op(opcodes.ALLOC, Pointer, [make_constant(0)], int)
            popped = Op(opcodes.POP, Pointer)
            region.insert_ops(0, record)
            region.append(Op(opcodes.PUSH, None, [record]))
            reverse_region.insert_ops(0, popped)
            self._records[region] = record, popped
        record, popped = self._records[region]
        index = record.args[0]
        record.args = (make_constant(index.constant + 1),)
        region.append(Op(opcodes.STORE, None, [record, index, value]))
        load = Op(opcodes.LOAD, value.type, [popped, index])
        reverse_region.insert_ops(reverse_region.ops.index(popped) + 1, load)
        return load


def _keep_value(value: Any) -> Any:
    return value
