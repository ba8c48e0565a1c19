"""Divides code into tiers, so that LLVM optimises only what repays its compile time.

- Cold code is scalar, and gets fast instruction selection and register allocation.
- Hot code is fully optimised. A hot loop in a cold function becomes a function of its own.
- A hot vector loop has a `LoopStyle`, which trades its size against its speed.

Compile time is measured in optimised scalar operations, about 0.25 ms each, and run time in additions, about
0.2 ns each. A `weight` converts run time to compile time, and the plan minimises their sum.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import LOOPS, WRITES
from stanlite.backends.native.ir.ops import IRFunction, Op, find_reachable_functions
from stanlite.backends.native.llvm.cost_model import (
    UNKNOWN_COUNT,
    VectorizationPlan,
    choose_vector_width,
    estimate_trip_count,
    get_scalar_cost,
)
from stanlite.backends.native.llvm.elementary import ELEMENTARY
from stanlite.backends.native.llvm.linkage import LLVMProgram
from stanlite.backends.native.llvm.similar_loops import SimilarLoop, find_similar_loops

GRADIENT_COUNT = 70_000  # on one core in a typical run
_WEIGHT_PER_CALL = 0.2e-9 / 0.25e-3
_UNLIMITED_WEIGHT = 1e9
_MAX_SLOWDOWN_PRICE = 160_000  # the compile time, 40 s, that halving the run time is worth at most
_COMPILE_BUDGET = 3500  # up to this compile time, code is optimised even if a typical run does not repay it
_GUARD_PROBABILITY = 0.75  # of a branch without an alternative; any other has 0.5
_WHILE_COUNT = 16  # iterations; too high an estimate would make all other code look negligible
_COLD_OVERHEAD = 3.0  # additions for each operation, whose operands pass through the stack
_CALL_OVERHEAD, _ELEMENTARY_CALL_OVERHEAD = 20.0, 8.0
_MASKED_WRITE_OVERHEAD, _MASKED_LOAD_OVERHEAD = 12.0, 1.0
_UNINTERLEAVED_SLOWDOWN, _UNINTERLEAVED_SIZE = 1.25, 0.65  # relative to an interleaved loop
_CALL_SIZE = 3.0
_MAX_SIZE_GROWTH = 1.15  # the factor by which optimised code may grow to save a call from cold code
_WORK_PER_CHARACTER = 3000  # cold code does this many additions while a character of assembly is optimised
_QUADRATIC_SIZE = 20_000  # from this size, most of a function's compile time is quadratic
_VECTOR_OP_SIZE, _ELEMENTARY_SIZE, _LOOP_SIZE, _PASS_SIZE = 1.3, 20.0, 6.0, 0.5


class LoopStyle(NamedTuple):
    has_epilogue: bool  # a masked copy of the body runs the last lanes, so that the others need no mask
    inlines_body: bool  # the elementary functions in the body are inlined, and otherwise called
    inlines_epilogue: bool
    interleaves: bool  # an iteration may span several registers


_SINGLE_COPY_STYLES = ((False, True, False), (False, False, False))
_EPILOGUE_STYLES = ((True, True, True), (True, True, False), (True, False, False))


@dataclass
class TierPlan:
    hot: set[IRFunction | Op] = field(default_factory=set)  # functions, and loops in cold functions
    styles: dict[Op, LoopStyle] = field(default_factory=dict)  # of the hot vector loops
    similar_loops: dict[Op, SimilarLoop] = field(default_factory=dict)


class _Estimate(NamedTuple):
    """The compile time and run time of some code, and the choices that give them."""

    size: float
    cost: float
    hot: list[IRFunction | Op]
    styles: list[tuple[Op, LoopStyle]]


@dataclass
class _Unit:
    """A function or a loop. The figures exclude its inner units; a vector loop has none."""

    code: IRFunction | Op
    entry_count: float
    is_vector_loop: bool = False
    must_be_hot: bool = False
    copy_count: int = 1  # of the loops that would share its function
    size: float = 0.0
    hot_cost: float = 0.0
    cold_cost: float = 0.0
    inner_units: list["_Unit"] = field(default_factory=list)
    style_estimates: list[_Estimate] = field(default_factory=list)


def plan_tiers(
    plans: dict[IRFunction, VectorizationPlan], call_counts: dict[IRFunction, int | None]
) -> TierPlan:
    """Choose tiers for the functions in `plans`. `call_counts` has the expected calls of each entry point.

    None stands for an unlimited number, which makes the code hot.
    """
    tiers = TierPlan()
    for entry, call_count in call_counts.items():
        units = _build_units(entry, plans)
        if call_count is None:
            weight = min_weight = _UNLIMITED_WEIGHT
        else:
            cost = sum(unit.hot_cost for unit in _walk_units(units))
            weight = min_weight = min(call_count * _WEIGHT_PER_CALL, _MAX_SLOWDOWN_PRICE / max(cost, 1.0))
            if call_count >= GRADIENT_COUNT:
                weight = _MAX_SLOWDOWN_PRICE / _get_certain_cost(entry.body.ops, plans[entry])
            _count_copies(units, tiers)
        while True:
            estimates = [_choose_tiers(unit, weight)[1] for unit in units]
            if weight <= min_weight or sum(estimate.size for estimate in estimates) <= _COMPILE_BUDGET:
                break
            weight = max(weight / 2, min_weight)
        for estimate in estimates:
            tiers.hot.update(estimate.hot)
            tiers.styles.update(estimate.styles)
    return tiers


def is_worth_optimizing(entry: IRFunction, call_count: int) -> bool:
    """Return whether `call_count` calls of the unoptimised `entry` take longer than the IR passes would."""
    plans = {
        function: VectorizationPlan(function.body.ops, 1) for function in find_reachable_functions(entry)
    }
    units = _walk_units(_build_units(entry, plans))
    return sum(call_count * _WEIGHT_PER_CALL * unit.cold_cost - _PASS_SIZE * unit.size for unit in units) > 0


def get_work_limit(program: LLVMProgram) -> int:
    """Return the work after which `program` has lost the time that optimising it would take, or 0 for never.

    Trip counts that are known only at run time can exceed every estimate.
    """
    size = sum(len(definition.body) for group in program.definitions.values() for definition in group)
    return _WORK_PER_CHARACTER * size * program.has_cold_poll


def _count_copies(units: list[_Unit], tiers: TierPlan) -> None:
    """Record the similar loops among the innermost of `units`."""
    loops = {
        unit.code: unit for unit in _walk_units(units) if isinstance(unit.code, Op) and not unit.inner_units
    }
    for loop, similar in find_similar_loops(loops).items():
        tiers.similar_loops[loop], loops[loop].copy_count = similar, similar.copy_count


def _walk_units(units: list[_Unit]) -> list[_Unit]:
    return [inner for unit in units for inner in (unit, *_walk_units(unit.inner_units))]


def _get_certain_cost(ops: Iterable[Op], plan: VectorizationPlan) -> float:
    """Return the cost of `ops` without any branch, loop or call that might be skipped or short."""
    total = 1.0
    for op in ops:
        if op.code is opcodes.IF:
            total += min([_get_certain_cost(region.ops, plan) for region in op.regions])
        elif op.code in LOOPS:
            count = max(op.args[0].low, 0) if op.code is opcodes.FOR else 1
            total += count * _get_certain_cost(op.body.ops, plan) / (plan.width if op in plan.loops else 1)
        else:
            total += get_scalar_cost(op)
    return total


def _build_units(entry: IRFunction, plans: dict[IRFunction, VectorizationPlan]) -> list[_Unit]:
    """Return a unit for `entry` and each transitive callee, with the costs of one call of `entry`."""
    order: list[IRFunction] = []
    callers: list[IRFunction] = []
    recursive: set[IRFunction] = set()

    def visit_function(function: IRFunction) -> None:
        if function in callers:
            recursive.update(callers[callers.index(function) :])
        elif function not in order:
            callers.append(function)
            for callee in plans[function].callees:
                visit_function(callee)
            order.append(callers.pop())

    visit_function(entry)
    entry_counts, units = dict.fromkeys(order, 0.0) | {entry: 1.0}, []
    for function in reversed(order):
        unit = _Unit(function, entry_counts[function] * (UNKNOWN_COUNT if function in recursive else 1))
        # Cold code has large stack frames, which would lower the limit on recursion.
        unit.must_be_hot = function.is_chunk or function in recursive
        _add_ops(unit, function.body.ops, unit.entry_count, plans[function], entry_counts)
        units.append(unit)
    return units


def _get_probability(branch: Op) -> float:
    return 0.5 if all(side.ops for side in branch.regions) else _GUARD_PROBABILITY


def _add_ops(
    unit: _Unit, ops: list[Op], count: float, plan: VectorizationPlan, entry_counts: dict[IRFunction, float]
) -> None:
    """Add `ops`, which run `count` times, to `unit`."""
    for op in ops:
        if op.code in LOOPS:
            inner = unit if unit.is_vector_loop else _Unit(op, count, op in plan.loops)
            if inner is not unit:
                unit.inner_units.append(inner)
            inner.size += _LOOP_SIZE
            trip_count = _WHILE_COUNT if op.code is opcodes.WHILE else estimate_trip_count(op)
            _add_ops(inner, op.body.ops, count * trip_count, plan, entry_counts)
            if op in plan.loops:
                _estimate_vector_loop(inner, op, plan)
            continue
        cost = count * get_scalar_cost(op)
        unit.size += 1
        unit.hot_cost += cost
        unit.cold_cost += cost + count * _COLD_OVERHEAD
        if op.code is opcodes.CALL:
            entry_counts[op.callee] += count
        for region in op.regions:
            _add_ops(unit, region.ops, count * _get_probability(op), plan, entry_counts)


def _estimate_vector_loop(unit: _Unit, loop: Op, plan: VectorizationPlan) -> None:
    """Set the estimate of each style of `loop`."""
    inline_size = call_cost = mask_cost = 0.0  # the costs are those of one vector iteration
    expected_count = op_count = 1.0  # of executed operations; the plan assumes that every branch runs
    pending = [(loop.body, 1.0, 1.0)]
    for region, count, max_count in pending:
        expected_count += count * len(region.ops)
        op_count += max_count * len(region.ops)
        for op in region.ops:
            if op.code in LOOPS:
                trip_count = estimate_trip_count(op)
                pending.append((op.body, count * trip_count, max_count * trip_count))
            elif op.regions:
                pending += [(side, count * _get_probability(op), max_count) for side in op.regions]
            elif op.code is opcodes.MATH and op.primitive.name in ELEMENTARY:
                inline_size += _ELEMENTARY_SIZE
                call_cost += count * _ELEMENTARY_CALL_OVERHEAD
            elif (op.code in WRITES or op.code is opcodes.LOAD) and op.args[0].parent.depth < loop.body.depth:
                mask_cost += count * (_MASKED_WRITE_OVERHEAD if op.code in WRITES else _MASKED_LOAD_OVERHEAD)
    # An estimate of a single iteration would hide what the mask costs in the others.
    trip_count = max(estimate_trip_count(loop), min(loop.args[0].high, UNKNOWN_COUNT))
    iterations, constant = -(-trip_count // plan.width), loop.args[0].constant
    unit.hot_cost = unit.entry_count * plan.costs[loop] * expected_count / op_count
    widths = {
        choose_vector_width(loop, plan.width, interleaves): interleaves for interleaves in (True, False)
    }
    for width, interleaves in widths.items():
        is_whole = constant is not None and (constant <= width or constant % width == 0)
        slowdown, scale = (
            (1.0, 1.0) if width == max(widths) else (_UNINTERLEAVED_SLOWDOWN, _UNINTERLEAVED_SIZE)
        )
        for flags in _SINGLE_COPY_STYLES if is_whole else _SINGLE_COPY_STYLES + _EPILOGUE_STYLES:
            style = LoopStyle(*flags, interleaves)
            size = unit.size * _VECTOR_OP_SIZE * (1 + style.has_epilogue)
            size += inline_size * (style.inlines_body + style.inlines_epilogue)
            masked_count = 0 if is_whole else 1 if style.has_epilogue else iterations
            calling_count = style.has_epilogue > style.inlines_epilogue if style.inlines_body else iterations
            overhead = unit.entry_count * (masked_count * mask_cost + calling_count * call_cost)
            cost = slowdown * unit.hot_cost + overhead
            unit.style_estimates.append(_Estimate(_penalize_size(scale * size), cost, [], [(loop, style)]))


def _penalize_size(size: float) -> float:
    """Return the compile time of one function of `size`, since register allocation is superlinear."""
    return size * (1 + size / _QUADRATIC_SIZE)


def _choose_tiers(unit: _Unit, weight: float) -> tuple[_Estimate, _Estimate]:
    """Return the best estimates for `unit` inside hot code, and inside cold code."""
    inner = [_choose_tiers(inner_unit, weight) for inner_unit in unit.inner_units]

    def get_total(estimate: _Estimate) -> float:
        return estimate.size + weight * estimate.cost

    if unit.is_vector_loop:
        hot = min(unit.style_estimates, key=get_total)
    else:
        hot = _add_estimates(unit.size, unit.hot_cost, [estimate for estimate, _ in inner])
    overhead = unit.entry_count * _CALL_OVERHEAD if isinstance(unit.code, Op) else 0.0
    size = hot.size if unit.is_vector_loop else _penalize_size(hot.size)
    called = _Estimate(size / unit.copy_count + _CALL_SIZE, hot.cost + overhead, [unit.code], hot.styles)
    cold = _add_estimates(0.0, unit.cold_cost, [estimate for _, estimate in inner])
    # LLVM cannot keep a caller's buffers in registers across a call, so a small cold remainder is a loss.
    is_nearly_hot = called.size <= _MAX_SIZE_GROWTH * cold.size
    return hot, called if unit.must_be_hot or is_nearly_hot else min(called, cold, key=get_total)


def _add_estimates(size: float, cost: float, parts: list[_Estimate]) -> _Estimate:
    return _Estimate(
        size + sum(part.size for part in parts),
        cost + sum(part.cost for part in parts),
        [code for part in parts for code in part.hot],
        [style for part in parts for style in part.styles],
    )
