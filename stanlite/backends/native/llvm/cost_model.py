"""The cost model, which selects the loops to vectorise and places interrupt polls."""

import math
from typing import Any

from stanlite.backends.native.analysis.dependence import is_parallel
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.integer_ranges import get_affine_form
from stanlite.backends.native.ir.opcodes import ARITHMETIC, LOOPS, WRITES
from stanlite.backends.native.ir.ops import IRFunction, Op, Pointer, iterate_ancestors, walk_ops
from stanlite.backends.native.llvm.assembly import INTRINSIC_MATH
from stanlite.backends.native.llvm.elementary import ELEMENTARY
from stanlite.dsl.memory import MAX_ELEMENTS

Strides = dict[Op, int | None]
"""The values that vary across lanes, each with its constant stride, or None if it has none."""

VECTOR_MATH = frozenset({*ELEMENTARY, *INTRINSIC_MATH})
POLL_INTERVAL = 2e7  # additions, which take some milliseconds
_MAX_PRIVATE_SIZE = 4096  # elements of a lane-private buffer; long loops have no limit
MAX_PRIVATE_SUMS = 256  # elements of an outer buffer with lane-private accumulators
UNKNOWN_COUNT, _RAGGED_COUNT, _MIN_LONG_TRIP_COUNT = 40, 4, 200
MIN_INTERLEAVED_TRIP_COUNT = 96  # from here, a loop with a long dependency chain interleaves two vectors
_MATH_COST, _DIVISION_COST, _PER_LANE_COST, _REDUCTION_COST = (
    20.0,
    4.0,
    1.2,
    8.0,
)  # costs, where an addition is 1


def compute_lane_strides(loop: Op) -> Strides:
    strides: Strides = {loop.body.index: 1}
    for op in walk_ops(loop.body.ops):
        steps: list[Any] = [
            strides.get(arg, 0) for arg in (op.args[:1] if op.code is opcodes.CHECK_BOUNDS else op.args)
        ]
        if op.code is opcodes.ALLOC or None in steps:
            strides[op] = None
        elif any(steps):
            match op.code:
                case opcodes.ADD | opcodes.SUB:
                    step = steps[0] + (steps[1] if op.code is opcodes.ADD else -steps[1])
                case opcodes.NEG | opcodes.CHECK_BOUNDS:
                    step = steps[0] * (-1 if op.code is opcodes.NEG else 1)
                case opcodes.MUL if op.args[1].code is opcodes.CONST:
                    step = steps[0] * op.args[1].constant
                case _:
                    step = None
            strides[op] = step or None
    return strides


def _can_vectorize(loop: Op) -> bool:
    for op in walk_ops(loop.body.ops):
        if op.code is opcodes.ALLOC and not (op.args[0].high <= _MAX_PRIVATE_SIZE or _is_long_loop(loop)):
            return False
        if (op.type is Pointer and op.code is not opcodes.ALLOC) or (
            op.code is opcodes.STORE and op.args[2].type is Pointer
        ):
            return False
    return is_parallel(loop)


def has_private_sum(op: Op, loop: Op) -> bool:
    """Return whether the ACCUMULATE `op`, whose index is uniform, gets a private accumulator per lane."""
    index = op.args[1]
    return index.parent.depth <= loop.parent.depth or 0 <= index.high - index.low < MAX_PRIVATE_SUMS


def _is_long_loop(loop: Op) -> bool:
    return (loop.args[0].code is opcodes.CONST or loop.loop_info.iterates_rows) and loop.args[
        0
    ].high >= _MIN_LONG_TRIP_COUNT


def estimate_trip_count(loop: Op) -> int:
    count = loop.args[0]
    if loop.code is opcodes.WHILE:
        return UNKNOWN_COUNT
    if count.code is opcodes.CONST or loop.loop_info.iterates_rows:
        return max(0, count.high)
    if count.high >= MAX_ELEMENTS // 2:
        is_per_row = any(
            outer.code is opcodes.FOR and _is_long_loop(outer) for outer in iterate_ancestors(loop)
        )
        return _RAGGED_COUNT if is_per_row else UNKNOWN_COUNT
    # a triangular loop nest
    if all(value.code is opcodes.INDEX for value, _ in get_affine_form(count).terms):
        return (max(count.low, 0) + count.high) // 2
    # The bound is an array's size, which the enclosing iterations probably partition.
    outer_iterations = math.prod(
        estimate_trip_count(outer) for outer in iterate_ancestors(loop) if outer.code is opcodes.FOR
    )
    return max(count.high // max(outer_iterations, 1), min(count.high, _RAGGED_COUNT))


def choose_vector_width(loop: Op, register_width: int, may_interleave: bool) -> int:
    """Return the lane count of `loop`. Interleaving makes it several registers if latency would bound it."""
    width, inner, constant = register_width, walk_ops(loop.body.ops), loop.args[0].constant
    count = estimate_trip_count(loop) if may_interleave else 0
    if count >= MIN_INTERLEAVED_TRIP_COUNT and any(op.code in (opcodes.MATH, opcodes.FOR) for op in inner):
        width *= 2
    elif count >= 4 * MIN_INTERLEAVED_TRIP_COUNT and _is_short_sum(inner):
        width *= 4
    while constant is not None and width >= 2 * max(constant, 2):
        width //= 2
    return width


def _is_short_sum(ops: list[Op]) -> bool:
    """Return whether the loop body `ops` is bound by the latency of its accumulator."""
    return len(ops) < 10 and any(
        op.code is opcodes.ACCUMULATE and op.args[1].code is opcodes.CONST for op in ops
    )


def get_scalar_cost(op: Op) -> float:
    """Return the cost of `op`, excluding its regions."""
    code = op.code
    if code is opcodes.MATH:
        return _DIVISION_COST if op.primitive.name in INTRINSIC_MATH else _MATH_COST
    if code in ARITHMETIC:
        return _DIVISION_COST if code is opcodes.DIV else 0.3 if op.type is int else 1.0
    if code is opcodes.ALLOC and op.args[0].code is not opcodes.CONST:
        return _MATH_COST
    return 10 * _MATH_COST if code is opcodes.CALL else 1.0


class VectorizationPlan:
    """The loops to vectorise, and an estimate of the cost of the code, in additions."""

    def __init__(self, ops: list[Op], width: int) -> None:
        self.width = width
        self.costs: dict[Op, float] = {}  # of each loop
        self.row_costs: dict[Op, float] = {}  # the cost of one row, keyed by a compressed table's row count
        self.callees: dict[IRFunction, None] = {}
        self.cost, loops = self._choose_loops(ops)
        self.loops = set(loops)

    def get_iteration_cost(self, loop: Op) -> float:
        return self.costs[loop] / max(estimate_trip_count(loop), 1)

    def is_potentially_long(self, loop: Op) -> bool:
        return loop.code is opcodes.WHILE or loop.args[0].high * self.get_iteration_cost(loop) > POLL_INTERVAL

    def needs_poll(self, loop: Op) -> bool:
        """Return whether `loop` consumes fuel toward the next interrupt poll."""
        return self.is_potentially_long(loop) and loop not in self.loops

    def get_unpolled_cost(self, loop: Op) -> float:
        """Return an iteration's cost, excluding polled inner loops. Polls contend for the GIL."""
        return max(self.get_iteration_cost(loop) - self._get_polled_cost(loop.body.ops), 0.0)

    def _get_polled_cost(self, ops: list[Op]) -> float:
        total = 0.0
        for op in ops:
            if op.code in LOOPS and self.needs_poll(op):
                total += self.costs[op]
            elif op.regions and op not in self.loops:
                inner = sum(self._get_polled_cost(region.ops) for region in op.regions)
                total += inner * (estimate_trip_count(op) if op.code in LOOPS else 1)
        return total

    def _choose_loops(self, ops: list[Op]) -> tuple[float, list[Op]]:
        total, chosen = 0.0, []
        for op in ops:
            if not op.regions:
                total += get_scalar_cost(op)
                if op.code is opcodes.CALL:
                    self.callees[op.callee] = None
                continue
            inner = [self._choose_loops(region.ops) for region in op.regions]
            cost, loops = sum(cost for cost, _ in inner), [loop for _, loops in inner for loop in loops]
            if op.code in (opcodes.FOR, opcodes.WHILE):
                cost = (cost + 1) * estimate_trip_count(op)
            if op.code is opcodes.FOR and self.width > 1 and _can_vectorize(op):
                sums = sum(
                    inner.code is opcodes.ACCUMULATE and inner.args[1].code is opcodes.CONST
                    for inner in op.body.ops
                )
                vector = (
                    -(-estimate_trip_count(op) // self.width)
                    * (self._get_vector_cost(op.body.ops, op, compute_lane_strides(op)) + 2)
                    + 2 * sums
                )
                if vector < cost:
                    cost, loops = vector, [op]
            self.costs[op] = cost
            if op.code is opcodes.FOR and op.loop_info.iterates_rows and op.args[0].code is opcodes.PARAM:
                count = op.args[0]
                self.row_costs[count], cost = self.row_costs.get(count, 0.0) + cost / count.high, 0.0
            total += cost
            chosen += loops
        return total, chosen

    def _get_vector_cost(self, ops: list[Op], loop: Op, steps: Strides) -> float:
        total = 0.0
        for op in ops:
            if op.regions:
                cost = 1 + sum(self._get_vector_cost(region.ops, loop, steps) for region in op.regions)
                total += cost * (1 if op.code is opcodes.IF else estimate_trip_count(op))
            elif op.code is opcodes.LOAD or op.code in WRITES:
                step, private = steps.get(op.args[1], 0), op.args[0] in steps
                if step == 0 and op.code is opcodes.ACCUMULATE and not (private or has_private_sum(op, loop)):
                    total += _REDUCTION_COST
                else:
                    total += (
                        1 if step == 0 or (step in (1, -1) and not private) else _PER_LANE_COST * self.width
                    )
            elif op in steps and (
                op.code in (opcodes.FLOORDIV, opcodes.MOD)
                or (op.code is opcodes.MATH and op.primitive.name not in VECTOR_MATH)
            ):
                total += self.width * (get_scalar_cost(op) + 2)
            else:
                total += get_scalar_cost(op)
        return total
