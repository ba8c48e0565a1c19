"""Privatisation: moves a buffer into the loop whose every iteration overwrites it, removing a dependence."""

from collections import defaultdict

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.integer_ranges import are_equal
from stanlite.backends.native.ir.opcodes import WRITES
from stanlite.backends.native.ir.ops import IRFunction, Op, get_fixed_size, iterate_ancestors, walk_ops

_MAX_TRACKED_SIZE = 1024


def privatize_buffers(function: IRFunction) -> bool:
    """Privatise the buffers of `function`, and return whether any moved."""
    users = defaultdict(list)
    for op in walk_ops(function.body.ops):
        for arg in op.args:
            if arg.code is opcodes.ALLOC and 0 < (get_fixed_size(arg) or 0) <= _MAX_TRACKED_SIZE:
                users[arg].append(op)
    changed = False
    for buffer, uses in users.items():
        loads = [op for op in uses if op.code not in WRITES]
        if (
            not loads
            or any(op.code is not opcodes.LOAD for op in loads)
            or any(op.args[0] is not buffer for op in uses)
        ):
            continue
        for loop in iterate_ancestors(loads[0], buffer.parent):
            if (
                loop.code is opcodes.FOR
                and all(load.parent.is_within(loop.body) for load in loads)
                and _find_definite_writes(loop.body.ops, buffer, set()) is not None
            ):
                for op in [buffer, *(op for op in uses if not op.parent.is_within(loop.body))]:
                    op.parent.ops.remove(op)
                loop.body.insert_ops(0, buffer)
                changed = True
                break
    return changed


def _find_definite_writes(ops: list[Op], buffer: Op, written: set[int]) -> set[int] | None:
    """Return the indices of `buffer` definitely written after `ops`, or None if a read may come first."""
    size = buffer.args[0]
    for op in ops:
        if op.regions:
            sides = [_find_definite_writes(region.ops, buffer, written) for region in op.regions]
            if sides[0] is None or sides[-1] is None:
                return None
            if op.code is opcodes.IF:
                written = sides[0] & sides[-1]
            elif (
                op.code is opcodes.FOR
                and are_equal(op.args[0], size)
                and any(_is_fill_store(item, buffer) for item in op.body.ops)
            ):
                written = set(range(size.constant))
        elif op.code is opcodes.STORE and op.args[0] is buffer:
            written = written | ({op.args[1].constant} if op.args[1].code is opcodes.CONST else set())
        elif buffer in op.args and len(written) < size.constant and op.args[1].constant not in written:
            return None
    return written


def _is_fill_store(op: Op, buffer: Op) -> bool:
    return op.code is opcodes.STORE and op.args[0] is buffer and are_equal(op.args[1], op.parent.index)
