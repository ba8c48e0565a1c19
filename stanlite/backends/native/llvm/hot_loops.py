"""Emits a function in its tier, moving each hot loop of a cold function to the hot module."""

from collections.abc import Mapping

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRRegion, Op, Pointer, find_writers, get_fixed_size, walk_ops
from stanlite.backends.native.llvm.assembly import LLVMValue, make_literal
from stanlite.backends.native.llvm.buffers import MAX_REGISTER_BUFFER_SIZE
from stanlite.backends.native.llvm.vector import VectorEmitter

_ACCESSES = opcodes.WRITES | {opcodes.LOAD}
_FIRST_MESSAGE = LLVMValue("%first_message", int)


class TieredEmitter(VectorEmitter):
    """A hot loop's function takes whatever differs between similar loops, so that their assembly is equal."""

    _first_message: int | None = None  # the value of _FIRST_MESSAGE in the current hot loop
    _offset_params: dict[Op, LLVMValue] | None = None  # what replaces the constant of each addition there

    def emit_message_index(self, index: int) -> LLVMValue:
        if self._first_message is None:
            return super().emit_message_index(index)
        return self.emit_binary("add", _FIRST_MESSAGE, index - self._first_message)

    def get_operands(self, op: Op, overrides: Mapping[Op, LLVMValue]) -> list[LLVMValue]:
        operands = super().get_operands(op, overrides)
        if self._offset_params and op in self._offset_params:
            operands[1] = self._offset_params[op]
        return operands

    def emit_region(self, region: IRRegion) -> None:
        for op in region.ops:
            if op.regions and not self.is_hot and op in self.tiers.hot:
                self._emit_hot_loop(op)
            else:
                self.emit_op(op)

    def _emit_hot_loop(self, loop: Op) -> None:
        """Emit `loop` as a hot function, unless an equal one exists, and call it."""
        inner, depth = walk_ops([loop]), loop.parent.depth
        captured = {
            arg: self.values[arg]
            for op in inner
            for arg in op.args
            if arg.code is not opcodes.CONST and arg.parent.depth <= depth
        }
        params = {op: LLVMValue(f"%a{n}", value.kind) for n, (op, value) in enumerate(captured.items())}
        offsets = similar.offsets if (similar := self.tiers.similar_loops.get(loop)) else []
        first_message, stack_budget = len(self.program.messages), self.stack_budget
        self.values.update(params)
        self._first_message = first_message
        self._offset_params = {op: LLVMValue(f"%offset{n}", int) for n, op in enumerate(offsets)}
        with self.open_nested_function():
            self.is_hot = True
            unaliased = self._emit_loop_body(loop, params, inner)
            signature = (_FIRST_MESSAGE, *params.values(), *self._offset_params.values())
            names, key = self.program.loop_functions, ((signature, unaliased), self.format_body())
            if key not in names:
                names[key] = f"{self.function.name}.loop{len(names)}"
                self.define_function(names[key], signature, unaliased)
        self._first_message, self._offset_params, self.stack_budget = None, None, stack_budget
        self.values.update(captured)
        constants = [self.get_value(op.args[1]) for op in offsets]
        args = [make_literal(first_message), *captured.values(), *constants]
        self.propagate_status(self.call_internal(names[key], args))

    def _emit_loop_body(self, loop: Op, params: dict[Op, LLVMValue], inner: list[Op]) -> frozenset[LLVMValue]:
        """Emit the body of the function for `loop`, and return the `params` that no other pointer aliases."""
        buffers = [op for op in params if op.type is Pointer and op not in self.buffers.escaping]
        # LLVM keeps a buffer in registers only if it is on the function's own stack, with constant indices.
        indexed = {op.args[0] for op in inner if op.code in _ACCESSES and op.args[1].constant is None}
        small = [op for op in buffers if 0 < (get_fixed_size(op) or 0) <= MAX_REGISTER_BUFFER_SIZE]
        small, written = [op for op in small if op not in indexed], find_writers(inner)
        for buffer in small:
            self.values[buffer] = self.emit_alloca(buffer.args[0].constant)
            self._copy_buffer(buffer, params[buffer], self.values[buffer])
        self.emit_op(loop)
        for buffer in small:
            if buffer in written:
                self._copy_buffer(buffer, self.values[buffer], params[buffer])
        return frozenset(params[op] for op in buffers if op.code in (opcodes.ALLOC, opcodes.PARAM))

    def _copy_buffer(self, buffer: Op, source: LLVMValue, destination: LLVMValue) -> None:
        kind = float if buffer.element_type is float else int
        for index in range(buffer.args[0].constant):
            word = self.load_value(self.get_address(source, index), kind)
            self.store_value(self.get_address(destination, index), word)
