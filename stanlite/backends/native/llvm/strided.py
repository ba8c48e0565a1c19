"""Scalar code for the integers of a vector loop that have a constant stride: addresses and bounds checks."""

from collections.abc import Mapping

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import Op, walk_ops
from stanlite.backends.native.llvm.assembly import LLVMValue, make_literal
from stanlite.backends.native.llvm.cost_model import Strides
from stanlite.backends.native.llvm.scalar import ScalarEmitter


def emit_lane(emitter: ScalarEmitter, op: Op, lanes: Mapping[Op, LLVMValue]) -> LLVMValue:
    """Emit one lane of the strided `op`. `lanes` has that lane of its strided arguments."""
    if op.code is opcodes.CHECK_BOUNDS:
        return lanes[op.args[0]]
    return emitter.emit_arithmetic(op, emitter.get_operands(op, lanes))


def hoist_bounds_checks(emitter: ScalarEmitter, loop: Op, count: LLVMValue, strides: Strides) -> set[Op]:
    """Check each unit-stride index of `loop` for all `count` iterations at once, and return those checks.

    A loop whose checks raise different kinds of error keeps them all, so that their order holds.
    """
    checks = [op for op in walk_ops(loop.body.ops) if op.code in opcodes.CHECKS]
    hoisted: set[Op] = set()
    if len({check.message.kind for check in checks}) != 1:
        return hoisted
    zero = make_literal(0)
    starts = {loop.body.index: zero}  # the values in the first iteration

    def is_invariant(value: Op) -> bool:
        return value.parent.depth <= loop.parent.depth

    def emit_value_at(value: Op, iteration: LLVMValue) -> LLVMValue:
        if value not in starts:
            return emitter.get_value(value)
        offset = emitter.emit_binary("mul", iteration, strides[value])
        return emitter.emit_binary("add", starts[value], offset)

    for op in loop.body.ops:
        if not (strides.get(op) and all(arg in starts or is_invariant(arg) for arg in op.args)):
            continue
        starts[op] = start = emit_lane(emitter, op, starts)
        if op.code is opcodes.CHECK_BOUNDS and strides[op] == 1 and is_invariant(op.args[1]):
            limit = emitter.get_value(op.args[1])
            is_outside = emitter.emit_binary(
                "or", emitter.emit_binary("lt", start, 0), emitter.emit_binary("le", limit, start)
            )
            valid_count = emitter.emit_select(is_outside, zero, emitter.emit_binary("sub", limit, start))
            with emitter.open_cold_block(emitter.emit_binary("lt", valid_count, count)):
                emitter.emit_failure(op.message, [emit_value_at(arg, valid_count) for arg in op.args[2:]])
            hoisted.add(op)
    return hoisted
