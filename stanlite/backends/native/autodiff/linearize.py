"""Emits the partials of each active C function next to its call, so that they share subexpressions."""

from collections.abc import Callable, Sequence
from typing import Any

from stanlite.backends.native.analysis.activity import find_active_ops
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRFunction, Op
from stanlite.backends.native.ir.rewriter import Rewriter
from stanlite.backends.native.lowering.calls import Lowerer
from stanlite.backends.native.passes.simplify import Simplifier, remove_dead_code


def linearize_function(function: IRFunction, inputs: list[Op], outputs: list[Op], optimize: bool) -> None:
    """Wrap each active MATH operation of `function` in a LINEAR one and, if `optimize`, simplify it."""
    if optimize:
        remove_dead_code(function)
    linearizer = _SimplifyingLinearizer() if optimize else _Linearizer()
    linearizer.active_ops = find_active_ops(function, inputs, outputs)
    linearizer.rewrite_function(function)
    if optimize:
        remove_dead_code(function)


class _Linearizer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.active_ops: set[Op] = set()
        self._rules: dict[tuple[object, ...], tuple[IRFunction, Op]] = {}

    def visit_op(self, op: Op) -> Op | None:
        if op.code is not opcodes.MATH or op not in self.active_ops:
            return super().visit_op(op)
        args = [self.map_value(arg) for arg in op.args]
        new: Any = self.copy_op(op)
        partials = []
        for old, arg, rule in zip(op.args, args, op.primitive.rules):
            if rule and old in self.active_ops:
                partials += [arg, self._emit_partial(rule, (new, *args))]
        linear = self.builder.emit_op(opcodes.LINEAR, new, *partials)
        linear.speculative |= op.speculative
        return linear

    def _emit_partial(self, rule: Callable[..., Any], values: Sequence[Op]) -> Op:
        """Copy `rule`, which is lowered once for each combination of constants among its arguments."""
        key = (rule, *[repr(value.constant) for value in values])
        if key not in self._rules:
            function = IRFunction("rule")
            lowerer = Lowerer(function.body)
            params = [lowerer.add_parameter(function, float) for _ in values]
            args = [value if value.code is opcodes.CONST else param for value, param in zip(values, params)]
            result = lowerer.call_function(rule, *map(lowerer.to_value, args))
            self._rules[key] = function, lowerer.to_op(result, float)
        function, result = self._rules[key]
        self.value_map.update(zip(function.params, values))
        self.rewrite_ops(function.body.ops)
        return self.map_value(result)


class _SimplifyingLinearizer(_Linearizer, Simplifier):
    pass
