"""Loop-invariant code motion, and loop fission of work that does not depend on a recurrence."""

from typing import Any

from stanlite.backends.native.analysis.binding_time import BindingTimeAnalysis
from stanlite.backends.native.analysis.dependence import is_parallel
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import ORDERED
from stanlite.backends.native.ir.ops import IRFunction, Op, is_nonempty_loop, walk_ops
from stanlite.backends.native.ir.rewriter import Rewriter
from stanlite.backends.native.passes.simplify import remove_dead_code
from stanlite.backends.native.passes.slicing import DynamicSlice, StaticSlice, keep_value

_HOISTED_CODES = frozenset({opcodes.MATH, opcodes.DIV, opcodes.WHILE})


def hoist_loop_work(function: IRFunction) -> None:
    """Hoist invariant work out of loops, innermost first, then split independent work from recurrences."""
    _rewrite_loops(function, _LoopGuardInserter())
    if _rewrite_loops(function, _InvariantHoister()):
        _rewrite_loops(function, _InvariantHoister())
    _rewrite_loops(function, _LoopSplitter())


def _rewrite_loops(function: IRFunction, rewriter: "_LoopRewriter") -> bool:
    """Apply `rewriter` if it changes any loop of `function`, and return whether it did."""
    if not any(op.code is opcodes.FOR and rewriter.is_applicable(op) for op in walk_ops(function.body.ops)):
        return False
    rewriter.rewrite_function(function)
    remove_dead_code(function)
    return True


class _LoopRewriter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._plans: dict[Op, Any] = {}

    def is_applicable(self, loop: Op) -> bool:
        if loop not in self._plans:
            self._plans[loop] = self.plan_rewrite(loop)
        return bool(self._plans[loop])

    def visit_op(self, op: Op) -> Op | None:
        return (
            self.apply_plan(op, self._plans[op])
            if op.code is opcodes.FOR and self.is_applicable(op)
            else self.copy_op(op)
        )

    def plan_rewrite(self, loop: Op) -> Any:
        raise NotImplementedError

    def apply_plan(self, loop: Op, plan: Any) -> Any:
        raise NotImplementedError

    def emit_static_slice(self, analysis: BindingTimeAnalysis) -> DynamicSlice:
        static_slice = StaticSlice(analysis, self.builder, self.map_value)
        static_slice.emit_slice()
        return DynamicSlice(static_slice, self.builder, self.map_value, keep_value)


class _LoopGuardInserter(_LoopRewriter):
    """Guards a possibly empty loop with a branch, so that loads and checks can be hoisted out of it."""

    def plan_rewrite(self, loop: Op) -> bool:
        return not is_nonempty_loop(loop)

    def apply_plan(self, loop: Op, plan: bool) -> None:
        with (
            self.builder.open_if(self.builder.emit_op(opcodes.LT, 0, self.map_value(loop.args[0]))),
            self.open_loop_copy(loop, loop.loop_info._replace(nonempty=True)),
        ):
            self.rewrite_ops(loop.body.ops)


class _InvariantHoister(_LoopRewriter):
    def plan_rewrite(self, loop: Op) -> BindingTimeAnalysis | None:
        inner = walk_ops(loop.body.ops)
        if not any(op.code in _HOISTED_CODES or op.code is opcodes.ACCUMULATE for op in inner):
            return None
        if any(op.code is opcodes.FOR and self.is_applicable(op) for op in inner):
            return None  # the next round handles the outer loop
        analysis = BindingTimeAnalysis(loop.body.ops, loop.body, [loop.body.index])
        return analysis if analysis.static_terms or analysis.has_static_op(_HOISTED_CODES) else None

    def apply_plan(self, loop: Op, plan: BindingTimeAnalysis) -> None:
        dynamic_slice = self.emit_static_slice(plan)
        with dynamic_slice.open_loop_copy(loop):
            dynamic_slice.rewrite_ops(plan.ops)
        dynamic_slice.add_totals(
            self.builder.emit_op(opcodes.CONVERT, self.map_value(loop.args[0]), attr=float)
        )


class _LoopSplitter(_LoopRewriter):
    def plan_rewrite(self, loop: Op) -> BindingTimeAnalysis | None:
        codes = {op.code for op in walk_ops(loop.body.ops)}
        if opcodes.MATH not in codes or not codes.isdisjoint(ORDERED) or is_parallel(loop):
            return None
        analysis = BindingTimeAnalysis([loop], loop.parent, ())
        small = all(
            loop.args[0].code is opcodes.CONST and len(loops) == 1 for loops, _ in analysis.tabled.values()
        )
        return analysis if small and analysis.has_static_op((opcodes.MATH,)) else None

    def apply_plan(self, loop: Op, plan: BindingTimeAnalysis) -> None:
        dynamic_slice = self.emit_static_slice(plan)
        dynamic_slice.rewrite_ops(plan.ops)
        dynamic_slice.add_totals()
