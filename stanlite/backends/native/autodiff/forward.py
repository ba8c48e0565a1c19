"""Forward-mode differentiation. It runs during lowering, so every pass applies to its result."""

from collections.abc import Sequence
from typing import Any

from stanlite.backends.native.analysis.activity import find_varied_ops
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import ARITHMETIC, WRITES
from stanlite.backends.native.ir.ops import IRFunction, Op, Pointer, infer_written_params
from stanlite.backends.native.ir.rewriter import Rewriter
from stanlite.backends.native.lowering.symbols import Symbol, SymbolicMemory
from stanlite.dsl import Array
from stanlite.dsl.derivatives import find_active_parts, replace_active_parts


def lower_jvp(lowerer: Any, function: Any, args: Any, tangents: Any) -> tuple[Any, Any]:
    """Lower `function` into a scratch region, then copy it to the current one with tangents added."""
    scratch, seeds = IRFunction("jvp"), {}
    inner: list[Any] = []
    primals: dict[Op, Op] = {}
    for value, tangent in find_active_parts(args, tangents):
        if isinstance(value, Array):  # copy, so that an element and its tangent share one offset
            value, tangent = (_copy_as_real(lowerer, array, value) for array in (value, tangent))
            buffer = lowerer.add_parameter(scratch, Pointer, float)
            primals[buffer], seeds[buffer] = value.memory.buffer, tangent.memory.buffer
            inner.append(_rebind_buffer(lowerer, value, buffer))
        else:
            number = lowerer.add_parameter(scratch, float)
            primals[number], seeds[number] = lowerer.to_op(value, float), lowerer.to_op(tangent, float)
            inner.append(Symbol(lowerer, number))
    scratch.body.depth = lowerer.builder.region.depth + 1
    with lowerer.use_derivative_order(lowerer.order + 1), lowerer.reopen_region(scratch.body):
        result = lowerer.call_function(function, *replace_active_parts(args, tangents, iter(inner)))
        result = (
            _copy_as_real(lowerer, result, result)
            if isinstance(result, Array)
            else lowerer.to_op(result, float)
        )
    forward = _TangentRewriter(lowerer, scratch, seeds, {})
    forward.value_map.update(primals)
    forward.rewrite_ops(scratch.body.ops)
    if isinstance(result, Op):
        return lowerer.to_value(forward.map_value(result)), lowerer.to_value(forward.get_tangent(result))
    shape = [lowerer.to_value(forward.map_value(lowerer.to_op(extent))) for extent in result.shape]
    result = Array.from_memory(result.memory, shape, result.order)
    buffer = result.memory.buffer
    if buffer in forward.tangents:
        result_tangent = _rebind_buffer(lowerer, result, forward.tangents[buffer])
    else:
        result_tangent = lowerer.allocate_array(shape)
        lowerer.call_function(result_tangent.__setitem__, ..., 0.0)
    return _rebind_buffer(lowerer, result, forward.map_value(buffer)), result_tangent


def _copy_as_real(lowerer: Any, array: Array, template: Array) -> Array:
    copy = lowerer.allocate_array(template.shape, float, template.order)
    lowerer.call_function(copy.__setitem__, ..., array)
    return copy


def _rebind_buffer(lowerer: Any, array: Array, buffer: Op) -> Array:
    return Array(SymbolicMemory(lowerer, buffer), array.offset, array.shape, array.strides, array.order)


class _TangentRewriter(Rewriter):
    def __init__(
        self, lowerer: Any, function: IRFunction, seeds: dict[Op, Op], tangent_callees: dict[Any, IRFunction]
    ) -> None:
        super().__init__()
        infer_written_params(function)
        self.lowerer, self.builder, self.tangent_callees = lowerer, lowerer.builder, tangent_callees
        self.varied = find_varied_ops(function, seeds)
        self.tangents = dict(seeds)

    def get_tangent(self, old: Op) -> Op:
        return self.tangents.get(old) or self.builder.get_constant(0.0)

    def get_loop_effects(self, loop: Op) -> tuple[Any, bool]:
        return None, True  # conservative, as in lowering; later passes refine it

    def visit_op(self, op: Op) -> Op | None:
        if op.code is opcodes.CALL and not self.varied.isdisjoint(op.args):
            return self._emit_tangent_call(op)
        new, args = self.copy_op(op), [self.map_value(arg) for arg in op.args]
        if op.code in WRITES and op.args[0] in self.varied:
            if op.code is opcodes.STORE or op.args[2] in self.varied:
                write = self.builder.emit_store if op.code is opcodes.STORE else self.builder.emit_accumulate
                write(self.tangents[op.args[0]], args[1], self.get_tangent(op.args[2]))
        elif op.code is opcodes.ALLOCATE_DEFERRED and op.args[0] in self.varied:
            self.builder.emit_opaque(opcodes.ALLOCATE_DEFERRED, None, [self.tangents[op.args[0]], args[1]])
        elif op in self.varied and op.code in ARITHMETIC:
            self.tangents[op] = self._emit_tangent(op, new, args)
        elif op in self.varied and op.code is opcodes.LOAD:
            self.tangents[op] = self.builder.emit_load(self.tangents[op.args[0]], args[1], float)
        elif op in self.varied:
            self.tangents[op] = self.builder.append_op(op.code, Pointer, args, float)
        return new

    def _emit_tangent(self, op: Op, new: Any, args: list[Op]) -> Op:
        emit_op, total = self.builder.emit_op, self.builder.get_constant(0.0)
        if op.code is opcodes.SELECT:
            return emit_op(
                opcodes.SELECT, args[0], self.get_tangent(op.args[1]), self.get_tangent(op.args[2])
            )
        for position, old in enumerate(op.args):
            if old in self.varied and (partial := self._emit_partial(op, position, new, args)) is not None:
                total = emit_op(opcodes.ADD, total, emit_op(opcodes.MUL, self.tangents[old], partial))
        return total

    def _emit_partial(self, op: Op, position: int, new: Op, args: Sequence[Op]) -> Any:
        emit_op = self.builder.emit_op
        match op.code, position:
            case (opcodes.ADD, _) | (opcodes.SUB, 0):
                return 1.0
            case (opcodes.SUB, 1) | (opcodes.NEG, 0):
                return -1.0
            case opcodes.MUL, _:
                return args[1 - position]
            case opcodes.DIV, 0:
                return emit_op(opcodes.DIV, 1.0, args[1])
            case opcodes.DIV, 1:
                return emit_op(opcodes.NEG, emit_op(opcodes.MUL, new, emit_op(opcodes.DIV, 1.0, args[1])))
            case opcodes.ABS, 0:
                return emit_op(
                    opcodes.SELECT,
                    emit_op(opcodes.LT, args[0], 0.0),
                    -1.0,
                    emit_op(opcodes.SELECT, emit_op(opcodes.EQ, args[0], 0.0), 0.0, 1.0),
                )
            case opcodes.LINEAR, _:
                return args[position + 1] if position % 2 else None
        rule = op.primitive.rules[position]
        return rule and self.lowerer.to_op(
            self.lowerer.call_function(rule, *map(self.lowerer.to_value, (new, *args))), float
        )

    def _emit_tangent_call(self, op: Op) -> Op:
        """Call a version of the callee that also takes a tangent for each varied argument."""
        callee, varied_flags = op.callee, tuple(arg in self.varied for arg in op.args)
        if (callee, varied_flags) not in self.tangent_callees:
            tangent_callee = self.tangent_callees[callee, varied_flags] = IRFunction(
                self.lowerer.make_unique_name(callee.name), callee.params
            )
            seeds = {
                p: Op(p.code, p.type, (), p.attr)
                for p, is_varied in zip(callee.params, varied_flags)
                if is_varied
            }
            tangent_callee.params += seeds.values()
            with self.lowerer.reopen_region(tangent_callee.body):
                _TangentRewriter(self.lowerer, callee, seeds, self.tangent_callees).rewrite_ops(
                    callee.body.ops
                )
        args = [*map(self.map_value, op.args), *[self.tangents[arg] for arg in op.args if arg in self.varied]]
        return self.builder.emit_opaque(opcodes.CALL, None, args, self.tangent_callees[callee, varied_flags])
