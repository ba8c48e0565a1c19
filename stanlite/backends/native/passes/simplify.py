"""Simplification: the builder's optimisations, dead code elimination, loop unrolling and if-conversion."""

import itertools
from collections import defaultdict

from stanlite.backends.native.analysis.dependence import are_iterations_disjoint
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.insertions import Insertions
from stanlite.backends.native.ir.opcodes import ARITHMETIC, CHECKS, LOOPS, ORDERED, WRITES
from stanlite.backends.native.ir.ops import (
    IRFunction,
    IRRegion,
    Op,
    get_fixed_size,
    iterate_ancestors,
    walk_ops,
)
from stanlite.backends.native.ir.rewriter import Rewriter

_MAX_SPECULATED_OPS = 12  # operations that may run speculatively to remove a branch
_SPECULATION_COST = {
    opcodes.DIV: 5,
    opcodes.FLOORDIV: 100,
    opcodes.MOD: 100,
    opcodes.MATH: 100,
    opcodes.LINEAR: 100,
}

Cells = dict[tuple[Op, int], Op]


def simplify_function(function: IRFunction, differentiated: bool = False) -> None:
    """Simplify `function`.

    If `differentiated`, no more derivatives will be taken, so partials are dropped.
    """
    if differentiated:
        for op in walk_ops(function.body.ops):
            if op.code is opcodes.LINEAR:
                op.args = op.args[:1]
    remove_dead_code(function)
    Simplifier(differentiated).rewrite_function(function)
    remove_dead_code(function)


def remove_dead_code(function: IRFunction) -> None:
    """Remove operations that no check, side effect or write to a parameter depends on."""
    writers: dict[Op, list[Op]] = defaultdict(list)
    pending: list[Op] = []
    for op in walk_ops(function.body.ops):
        if op.code in ARITHMETIC:
            continue
        if op.code in WRITES or op.code is opcodes.ALLOCATE_DEFERRED:
            local = (
                op.args[0].code in (opcodes.ALLOC, opcodes.DEFERRED_BUFFER)
                and op.args[0] not in function.params
            )
            (writers[op.args[0]] if local else pending).append(op)
        elif op.code in CHECKS or op.code in ORDERED:
            pending.append(op)
    live = set()
    for op in pending:  # which grows
        if op not in live:
            live.add(op)
            pending += op.args
            if (owner := op.parent.owner) and owner not in live:
                pending.append(owner)
            if op in writers:
                pending += writers[op]

    def sweep_region(region: IRRegion) -> None:
        region.ops = [op for op in region.ops if op in live]
        for op in region.ops:
            for inner in op.regions:
                sweep_region(inner)

    sweep_region(function.body)


def remove_unread_stores(function: IRFunction) -> None:
    """Remove writes to local buffers that are never read afterwards, such as the clearing of a shadow."""
    ops = walk_ops(function.body.ops)
    users = defaultdict(list)
    for op in ops:
        for arg in op.args:
            if arg.code is opcodes.ALLOC:
                users[arg].append(op)
    insertions = Insertions()
    for buffer, uses in users.items():
        if any(op.code not in (opcodes.LOAD, *WRITES) or op.args[0] is not buffer for op in uses):
            continue
        loads = [op for op in uses if op.code is opcodes.LOAD]
        for write in itertools.takewhile(lambda op: op.code is not opcodes.LOAD, reversed(uses)):
            loops = [outer for outer in iterate_ancestors(write, buffer.parent) if outer.code in LOOPS]
            loop_loads = [(loop, [op for op in loads if op.parent.is_within(loop.body)]) for loop in loops]
            if all(
                not inside or (loop.code is opcodes.FOR and are_iterations_disjoint([write, *inside], [loop]))
                for loop, inside in loop_loads
            ):
                insertions.remove_op(write)
    insertions.apply()


def _is_small_element(op: Op) -> bool:
    return op.args[1].code is opcodes.CONST and 0 <= op.args[1].constant < (get_fixed_size(op.args[0]) or 0)


def _get_speculation_cost(op: Op) -> int:
    """Return the cost of running `op` speculatively, which is exact only up to _MAX_SPECULATED_OPS."""
    if op.code is opcodes.IF:
        total = 0
        for inner in itertools.chain(op.body.ops, op.regions[1].ops):
            total += _get_speculation_cost(inner)
            if total > _MAX_SPECULATED_OPS:
                break
        return total
    if op.code in ARITHMETIC:
        return _SPECULATION_COST.get(op.code, 1)
    harmless = _is_small_element(op) if op.code in (opcodes.LOAD, opcodes.STORE) else get_fixed_size(op) == 1
    return 0 if harmless else 100


class Simplifier(Rewriter):
    def __init__(self, differentiated: bool = False) -> None:
        super().__init__()
        self.differentiated = differentiated
        self.loop_depth = 0  # the number of loops around the insertion point

    def visit_op(self, op: Op) -> Op | None:
        if not op.regions:
            is_dropped = op.code is opcodes.STOP_GRADIENT and self.differentiated
            return self.map_value(op.args[0]) if is_dropped else self.copy_op(op)
        if (
            op.code is opcodes.IF
            and self.map_value(op.args[0]).code is not opcodes.CONST
            and _get_speculation_cost(op) <= _MAX_SPECULATED_OPS
        ):
            for (buffer, index), value in self._speculate_ops([op], {}).items():
                self.builder.emit_store(buffer, index, value)
        elif op.code is opcodes.FOR and self._should_unroll(
            op, self.map_value(op.args[0]).constant, self.loop_depth > 0
        ):
            for index in range(self.map_value(op.args[0]).constant):
                self.value_map[op.body.index] = self.builder.get_constant(index)
                self.rewrite_ops(op.body.ops)
        else:
            self.loop_depth += op.code in LOOPS
            result = self.copy_op(op)
            self.loop_depth -= op.code in LOOPS
            return result
        return None

    def _should_unroll(self, loop: Op, count: int | None, nested: bool) -> bool:
        """Return whether to unroll `loop`, which lets LLVM promote its small buffers to registers."""
        if count is None or count <= 1:
            return count is not None
        if count > (12 if nested else 3):
            return False
        inner = walk_ops(loop.body.ops)
        if any(op.code in LOOPS and not self._should_unroll(op, op.args[0].constant, True) for op in inner):
            return False
        size = count * self._get_unrolled_size(loop.body.ops)
        return size <= 600 if count <= 4 else size <= 200 and not any(op.code is opcodes.MATH for op in inner)

    def _get_unrolled_size(self, ops: list[Op]) -> int:
        return sum(
            1
            + (op.args[0].constant if op.code is opcodes.FOR else 1)
            * sum(self._get_unrolled_size(r.ops) for r in op.regions)
            for op in ops
        )

    def _speculate_ops(self, ops: list[Op], cells: Cells) -> Cells:
        """If-convert `ops`, executing both sides of each branch. Return `cells` with the pending stores."""
        builder = self.builder
        for op in ops:
            if op.code is opcodes.IF:
                outer, builder.speculating = builder.speculating, True
                sides = [self._speculate_ops(region.ops, dict(cells)) for region in op.regions]
                builder.speculating = outer
                for location in dict.fromkeys(location for side in sides for location in side):
                    values = [side.get(location) or builder.emit_load(*location) for side in sides]
                    cells[location] = builder.emit_op(opcodes.SELECT, self.map_value(op.args[0]), *values)
            elif op.code is opcodes.STORE:
                cells[self.map_value(op.args[0]), op.args[1].constant] = self.map_value(op.args[2])
            elif op.code is opcodes.LOAD:
                self.value_map[op] = cells.get(
                    (self.map_value(op.args[0]), op.args[1].constant)
                ) or self.copy_op(op)
            else:
                self.value_map[op] = self.visit_op(op)
        return cells
