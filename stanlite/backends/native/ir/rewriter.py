"""Copies IR through a builder. Most passes subclass `Rewriter` and override `visit_op`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.opcodes import ARITHMETIC
from stanlite.backends.native.ir.ops import IRFunction, IRRegion, LoopInfo, Op, get_written_buffers
from stanlite.backends.native.runtime.abi import MessageKind


class Rewriter:
    def __init__(self) -> None:
        self.builder = Builder(IRRegion())
        self.value_map: dict[Op, Any] = {}
        self._effects: dict[IRRegion, tuple[set[Op], bool]] = {}

    def rewrite_function(self, function: IRFunction) -> None:
        self.rewrite_ops(function.body.ops)
        function.body = self.builder.region

    def map_value(self, old: Op) -> Op:
        """Return the copy of `old`. An override must return `value_map[old]` where that exists."""
        if old.code is opcodes.CONST and old not in self.value_map:
            self.value_map[old] = self.builder.get_constant(old.constant)
        return self.value_map.get(old, old)

    def rewrite_ops(self, ops: Iterable[Op]) -> None:
        for op in ops:
            self.value_map[op] = self.visit_op(op)

    def visit_op(self, op: Op) -> Op | None:
        return self.copy_op(op)

    def copy_op(self, op: Op) -> Op | None:
        builder, code = self.builder, op.code
        if op.location is not None:
            builder.location = op.location
        args: tuple[Any, ...] = tuple(map(self.value_map.get, op.args))
        if None in args:
            args = tuple(map(self.map_value, op.args))
        if code in ARITHMETIC:
            return builder.emit_arithmetic(code, args, op.attr, op.speculative)
        match code:
            case opcodes.LOAD:
                return builder.emit_load(args[0], args[1], op.type, range_source=op)
            case opcodes.STORE:
                builder.emit_store(*args)
            case opcodes.ACCUMULATE:
                builder.emit_accumulate(*args)
            case opcodes.CHECK_BOUNDS:
                return builder.emit_bounds_check(args[0], args[1], op.message, *args[2:])
            case opcodes.CHECK:
                builder.emit_check(args[0], op.message, *args[1:])
            case opcodes.IF if args[0].code is opcodes.CONST:
                self.rewrite_ops(op.regions[not args[0].constant].ops)
            case opcodes.IF:
                with builder.open_branch(args[0]) as branch:
                    for old, new in zip(op.regions, branch.regions):
                        with builder.enter_region(new):
                            self.rewrite_ops(old.ops)
            case opcodes.FOR if args[0].high > 0:
                with self.open_loop_copy(op):
                    self.rewrite_ops(op.body.ops)
            case opcodes.WHILE:
                with builder.open_while(args[0], *self.get_loop_effects(op)):
                    self.rewrite_ops(op.body.ops)
            case opcodes.FOR:
                pass
            case _:
                return builder.emit_opaque(code, op.type, args, op.attr)
        return None

    @contextmanager
    def open_loop_copy(self, op: Op, loop_info: LoopInfo | None = None) -> Iterator[None]:
        """Open the copy of a `for`."""
        with self.builder.open_for(
            self.map_value(op.args[0]), loop_info or op.loop_info, *self.get_loop_effects(op)
        ) as counter:
            self.value_map[op.body.index] = counter
            yield

    def get_loop_effects(self, loop: Op) -> tuple[set[Op], bool]:
        """Return the rewritten buffers that `loop` writes, and whether it may print."""
        writes, may_print = self._find_effects(loop.body)
        return {self.value_map.get(buffer, buffer) for buffer in writes}, may_print

    def _find_effects(self, region: IRRegion) -> tuple[set[Op], bool]:
        """Return the buffers that `region` writes, and whether it may print."""
        if region not in self._effects:
            writes, may_print = set[Op](), False
            for op in region.ops:
                if op.code in ARITHMETIC:
                    continue
                writes.update(get_written_buffers(op))
                may_print |= op.code is opcodes.CALL or (
                    op.code is opcodes.WRITE and op.message.kind is MessageKind.LINE
                )
                for inner in op.regions:
                    inner_writes, inner_may_print = self._find_effects(inner)
                    writes |= inner_writes
                    may_print |= inner_may_print
            self._effects[region] = writes, may_print
        return self._effects[region]
