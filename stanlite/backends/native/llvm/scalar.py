"""Emits scalar LLVM assembly for an IR function."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import ARITHMETIC, Opcode
from stanlite.backends.native.ir.ops import (
    IRFunction,
    IRRegion,
    Op,
    Pointer,
    get_fixed_size,
    iterate_ancestors,
    walk_ops,
)
from stanlite.backends.native.llvm.assembly import LLVMValue, StatusType, make_literal
from stanlite.backends.native.llvm.buffers import MAX_REGISTER_BUFFER_SIZE
from stanlite.backends.native.llvm.cost_model import VectorizationPlan
from stanlite.backends.native.llvm.functions import INTERRUPTED, NO_MEMORY, FunctionBuilder
from stanlite.backends.native.llvm.linkage import LLVMProgram
from stanlite.backends.native.runtime.abi import MessageKind, MessageTemplate, Word

_MAX_STACK_BUFFER_WORDS, _MAX_FRAME_WORDS = 512, 8192  # words in one buffer, and in all of a function's
_NEXT_DOUBLE = 3  # the word of NumPy's `bitgen_t` that holds this function; the state is word 0
_TOO_DEEP = MessageTemplate(MessageKind.FATAL, ("the recursion is too deep",), None)


class ScalarEmitter(FunctionBuilder):
    def __init__(
        self,
        program: LLVMProgram,
        function: IRFunction,
        is_callee: bool,
        plan: VectorizationPlan,
        is_hot: bool,
    ) -> None:
        super().__init__(program, is_hot)
        self.function, self.is_callee, self.plan = function, is_callee, plan
        self.values: dict[Op, LLVMValue] = {
            param: LLVMValue(f"%p{n}", param.type) for n, param in enumerate(function.params)
        }
        self.stack_budget = _MAX_FRAME_WORDS // 64 if is_callee else _MAX_FRAME_WORDS
        self.buffers = program.buffers[function]
        self._allocation_count = 0  # of the emitted operations that may allocate from the arena
        self._handlers: dict[Opcode, Callable[..., Any]] = {
            opcodes.CHECK: self.emit_check,
            opcodes.CHECK_BOUNDS: self.emit_check_bounds,
            opcodes.WRITE: self.emit_write,
            opcodes.COMPRESS_ROWS: self.emit_compress_rows,
            opcodes.ALLOC: self.emit_alloc,
            opcodes.DEFERRED_BUFFER: self.emit_deferred_buffer,
            opcodes.ALLOCATE_DEFERRED: self.emit_allocate_deferred,
            opcodes.LENGTH: self.emit_length,
            opcodes.LOAD: self.emit_load,
            opcodes.STORE: self.emit_store,
            opcodes.ACCUMULATE: self.emit_accumulate,
            opcodes.PUSH: self.emit_push,
            opcodes.POP: self.emit_pop,
            opcodes.IF: self.emit_if,
            opcodes.FOR: self.emit_for,
            opcodes.WHILE: self.emit_while,
            opcodes.CALL: self.emit_call,
            opcodes.UNIFORM: self.emit_uniform,
            opcodes.FOREIGN: self.emit_foreign,
        }

    def emit_definition(self) -> None:
        if self.is_callee and self.buffers.has_call:
            stack_pointer = self.emit_cast("ptrtoint", self.emit_alloca(1), int)
            self.emit_failure_if(
                self.emit_binary("lt", stack_pointer, self.read_word(Word.STACK_FLOOR)), _TOO_DEEP
            )
        if self.is_callee:
            self.consume_fuel(self.function.cost)
        self.emit_scoped_region(self.function.body)
        params = [self.get_value(param) for param in self.function.params]
        self.define_function(self.function.name, params, [param for param in params if param.kind is Pointer])

    def get_value(self, op: Op) -> LLVMValue:
        return make_literal(op.constant) if op.code is opcodes.CONST else self.values[op]

    def get_operands(self, op: Op, overrides: Mapping[Op, LLVMValue]) -> list[LLVMValue]:
        """Return the values of the arguments of the arithmetic `op`, preferring those in `overrides`."""
        return [overrides.get(arg) or self.get_value(arg) for arg in op.args]

    def emit_region(self, region: IRRegion) -> None:
        for op in region.ops:
            self.emit_op(op)

    def emit_op(self, op: Op) -> None:
        if op.code in ARITHMETIC:
            self.values[op] = self.emit_arithmetic(op, self.get_operands(op, {}))
        else:
            self.values[op] = self._handlers[op.code](op, *map(self.get_value, op.args))

    # Checks and output

    def emit_check(self, op: Op, condition: LLVMValue, *message_values: LLVMValue) -> None:
        self.emit_failure_if(self.emit_binary("xor", condition, True), op.message, message_values)

    def emit_check_bounds(
        self, op: Op, index: LLVMValue, limit: LLVMValue, *message_values: LLVMValue
    ) -> LLVMValue:
        self.emit_failure_if(
            self.emit_binary("or", self.emit_binary("lt", index, 0), self.emit_binary("le", limit, index)),
            op.message,
            message_values,
        )
        return index

    def emit_write(self, op: Op, *message_values: LLVMValue) -> None:
        self.store_message(op.message, message_values)
        self.emit_failure_if(self.emit_binary("eq", self.call_python("write"), 0), INTERRUPTED)

    def emit_compress_rows(self, op: Op, *args: LLVMValue) -> LLVMValue:
        count = self.call_python("compress_rows", *args)
        self.emit_failure_if(self.emit_binary("lt", count, 1), NO_MEMORY)
        return count

    # Memory

    def allocate_in_arena(self, words: LLVMValue) -> LLVMValue:
        self._allocation_count += 1
        return super().allocate_in_arena(words)

    def emit_alloc(self, op: Op, size: LLVMValue) -> LLVMValue:
        words = get_fixed_size(op)
        if words is not None and words >= 0:
            return self.allocate_buffer(op, words)
        return self.allocate_in_arena(size)

    def allocate_buffer(self, op: Op, words: int) -> LLVMValue:
        limit = min(_MAX_STACK_BUFFER_WORDS, max(self.stack_budget, MAX_REGISTER_BUFFER_SIZE))
        if words > limit or op in self.buffers.escaping:
            return self.allocate_in_arena(make_literal(words))
        if op in self.buffers.branch_cells:
            return self.allocate_in_frame(words)
        self.stack_budget -= words * (words > MAX_REGISTER_BUFFER_SIZE)
        return self.emit_alloca(words)

    def emit_scoped_region(self, region: IRRegion) -> None:
        """Emit a loop or function body, then release its arena allocations unless one escapes."""
        start, allocation_count = len(self.lines), self._allocation_count
        self.emit_region(region)
        if (
            (region.owner or self.is_callee)
            and self._allocation_count > allocation_count
            and not any(self._escapes_region(op, region) for op in walk_ops(region.ops))
        ):
            body = self.lines[start:]
            del self.lines[start:]
            mark = self.mark_arena()
            self.lines += body
            self.release_arena(*mark)

    def _escapes_region(self, op: Op, region: IRRegion) -> bool:
        """Return whether memory that `op` allocates is live after `region`."""
        if op.code in (opcodes.ALLOCATE_DEFERRED, opcodes.CALL) and any(
            arg.code is opcodes.DEFERRED_BUFFER and not arg.parent.is_within(region) for arg in op.args
        ):
            return True
        taped = (
            op in self.buffers.escaping
            or op.code is opcodes.PUSH
            or (op.code is opcodes.CALL and op.callee in self.program.taping_functions)
        )
        return taped and not any(
            loop and loop.code is opcodes.FOR and loop.loop_info.consumes_tape
            for loop in (*iterate_ancestors(op, region), region.owner)
        )

    def get_element_address(self, op: Op, buffer: LLVMValue, index: LLVMValue) -> LLVMValue:
        """Return the address that `op` accesses.

        A deferred buffer's descriptor holds a pointer and a length.
        """
        return self.get_address(self.get_pointer(op.args[0]), index)

    def get_pointer(self, buffer: Op) -> LLVMValue:
        return (
            self.load_value(self.values[buffer], Pointer)
            if buffer.code is opcodes.DEFERRED_BUFFER
            else self.values[buffer]
        )

    def emit_deferred_buffer(self, op: Op) -> LLVMValue:
        descriptor = self.emit_alloca(2)
        self.store_value(self.get_address(descriptor, 1), make_literal(0))
        return descriptor

    def emit_allocate_deferred(self, op: Op, descriptor: LLVMValue, size: LLVMValue) -> None:
        self.store_value(descriptor, self.allocate_in_arena(size))
        self.store_value(self.get_address(descriptor, 1), size)

    def emit_length(self, op: Op, descriptor: LLVMValue) -> LLVMValue:
        return self.load_value(self.get_address(descriptor, 1), int)

    def emit_load(self, op: Op, buffer: LLVMValue, index: LLVMValue) -> LLVMValue:
        return self.load_value(self.get_element_address(op, buffer, index), op.type)

    def emit_store(self, op: Op, buffer: LLVMValue, index: LLVMValue, value: LLVMValue) -> None:
        self.store_value(
            self.get_element_address(op, buffer, index),
            self.get_pointer(op.args[2]) if value.kind is Pointer else value,
        )

    def emit_accumulate(self, op: Op, buffer: LLVMValue, index: LLVMValue, value: LLVMValue) -> None:
        self.add_to_memory(self.get_element_address(op, buffer, index), value)

    def emit_push(self, op: Op, value: LLVMValue) -> None:
        node = self.allocate_in_arena(make_literal(2))
        self.store_value(node, self.read_word(Word.TAPE, Pointer))
        self.store_value(self.get_address(node, 1), value)
        self.write_word(Word.TAPE, node)

    def emit_pop(self, op: Op) -> LLVMValue:
        node = self.read_word(Word.TAPE, Pointer)
        self.write_word(Word.TAPE, self.load_value(node, Pointer))
        return self.load_value(self.get_address(node, 1), op.type)

    # Control

    def emit_if(self, op: Op, condition: LLVMValue) -> None:
        # Recursing from inside a generator would use the C stack, of which Python 3.12 allows little.
        with self.open_branch(condition) as begin_else:
            self.emit_region(op.body)
            begin_else()
            self.emit_region(op.regions[1])

    def emit_for(self, op: Op, count: LLVMValue) -> None:
        with self.open_counted_loop(count) as counter:
            self.values[op.body.index] = counter
            if self.plan.is_potentially_long(op):
                self.consume_fuel(self.plan.get_unpolled_cost(op))
            self.emit_scoped_region(op.body)

    def emit_while(self, op: Op, continue_flag: LLVMValue) -> None:
        with self.open_polled_loop(
            self.plan.get_unpolled_cost(op), lambda: self.load_value(continue_flag, bool)
        ):
            self.emit_scoped_region(op.body)

    @contextmanager
    def open_polled_loop(self, cost: float, continue_flag: Callable[[], LLVMValue]) -> Iterator[None]:
        with self.open_do_until(lambda: self.emit_binary("xor", continue_flag(), True)):
            self.consume_fuel(cost)
            yield

    def emit_call(self, op: Op, *args: LLVMValue) -> None:
        self._allocation_count += 1
        passed = [
            arg
            if param.code is opcodes.DEFERRED_BUFFER
            else self.get_pointer(operand)
            if arg.kind is Pointer
            else arg
            for arg, operand, param in zip(args, op.args, op.callee.params)
        ]
        if op.callee.is_chunk:
            self.consume_fuel(op.callee.cost)
            block = self.emit_alloca(len(passed))
            for position, value in enumerate(passed[1:]):
                self.store_value(self.get_address(block, position), value)
            status = self.call_internal(
                "dispatch", [LLVMValue(f'@"enter_{op.callee.name}"', Pointer), block, passed[0]]
            )
        else:
            status = self.call_internal(op.callee.name, passed)
        self.propagate_status(status)

    def emit_uniform(self, op: Op, generator: LLVMValue) -> LLVMValue:
        function = self.load_value(self.get_address(generator, _NEXT_DOUBLE), Pointer)
        return self.emit_value(f"call double {function.name}({self.load_value(generator, Pointer)})", float)

    def emit_foreign(self, op: Op, address: LLVMValue, *args: LLVMValue) -> LLVMValue:
        operands = iter(zip(op.args[1:], args))
        passed = [
            self.get_address(self.get_pointer(old), next(operands)[1]) if new.kind is Pointer else new
            for old, new in operands
        ]
        passed, indirect = passed[: op.argument_count], passed[op.argument_count :]
        for index, pointer in enumerate(indirect):
            self.store_value(self.get_address(self.emit_cast("inttoptr", passed[0], Pointer), index), pointer)
        callee = self.emit_cast("inttoptr", address, Pointer).name
        return self.emit_cast(
            "sext", self.emit_value(f"call i32 {callee}({', '.join(map(str, passed))})", StatusType), int
        )
