"""Builds a function that takes the workspace and returns a status: its failures, arena and polls."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stanlite.backends.native.ir.ops import Op, Pointer
from stanlite.backends.native.llvm.assembly import AssemblyBuilder, LLVMValue, StatusType, make_literal
from stanlite.backends.native.llvm.cost_model import POLL_INTERVAL
from stanlite.backends.native.llvm.linkage import Definition, LLVMProgram
from stanlite.backends.native.runtime.abi import MessageKind, MessageTemplate, Word
from stanlite.density.interface import FAILED, OK, REJECTED

WORKSPACE = LLVMValue("%workspace", Pointer)
NO_MEMORY = MessageTemplate(MessageKind.FATAL, ("there is not enough memory",), None)
INTERRUPTED = MessageTemplate(MessageKind.INTERRUPT, (), None)
_FUNCTION_STATE = (
    "is_hot",
    "allocas",
    "lines",
    "cold_lines",
    "_failure_labels",
    "_frame_words",
    "_name_counter",
)
_FRAME = LLVMValue("%frame", Pointer)


class FunctionBuilder(AssemblyBuilder):
    def __init__(self, program: LLVMProgram, is_hot: bool) -> None:
        super().__init__(program.declarations)
        self.program, self.is_hot = program, is_hot
        self.cold_lines: list[str] = []
        self._failure_labels: dict[MessageTemplate, str] = {}  # of the messages without values
        self._frame_words = 0

    def format_body(self) -> str:
        frame = [f"{_FRAME.name} = alloca i64, i64 {self._frame_words}, align 64"] * bool(self._frame_words)
        return "\n".join([*frame, *self.allocas, *self.lines, *self.cold_lines])

    def add_definition(self, name: str, params: Sequence[object], attributes: str = "") -> None:
        """Add the emitted lines to the program. `name` starts with the result type."""
        header = f"{name}({', '.join(map(str, params))}) {attributes}"
        self.program.definitions[self.is_hot].append(Definition(header, self.format_body()))

    def define_function(
        self, name: str, params: Sequence[LLVMValue], unaliased: Container[LLVMValue]
    ) -> None:
        """End the function with the status OK, and add it to the program."""
        self.emit_instruction(f"ret i32 {OK}")
        typed_params = [f"ptr noalias {param.name}" if param in unaliased else param for param in params]
        self.add_definition(f'i32 @"{name}"', [WORKSPACE, *typed_params])

    @contextmanager
    def open_nested_function(self) -> Iterator[None]:
        """Suspend the current function while another is emitted."""
        outer = {name: getattr(self, name) for name in _FUNCTION_STATE}
        empty = FunctionBuilder(self.program, self.is_hot)
        vars(self).update({name: getattr(empty, name) for name in _FUNCTION_STATE})
        yield
        vars(self).update(outer)

    def allocate_in_frame(self, words: int) -> LLVMValue:
        """Allocate `words` words, a power of two, on the stack. LLVM does not promote them to registers."""
        offset = -(-self._frame_words // words) * words
        self._frame_words = offset + words
        return self.get_address(_FRAME, offset)

    # The workspace

    def read_word(self, word: int, kind: Any = int) -> LLVMValue:
        return self.load_value(self.get_address(WORKSPACE, int(word)), kind)

    def write_word(self, word: int, value: LLVMValue) -> None:
        self.store_value(self.get_address(WORKSPACE, int(word)), value)

    def emit_message_index(self, index: int) -> LLVMValue:
        return make_literal(index)

    def store_message(self, message: MessageTemplate, message_values: Sequence[LLVMValue]) -> None:
        self.write_word(
            Word.MESSAGE, self.emit_message_index(self.program.add_message(message, message_values))
        )
        if len(message_values) > (limit := Word.MESSAGE_VALUES_END - Word.MESSAGE_VALUES):
            raise TypeError(f"a message can show at most {limit} numbers: use `write` for the rest")
        for position, value in enumerate(message_values):
            self.write_word(Word.MESSAGE_VALUES + position, value)

    def _emit_unlikely_branch(self, condition: LLVMValue, label: str) -> None:
        likely = self.make_name("b")
        self.emit_instruction(f"br {condition}, label %{label}, label %{likely}, !prof !0\n{likely}:")

    @contextmanager
    def open_cold_block(self, condition: LLVMValue) -> Iterator[str]:
        """Yield the label of an unlikely block, which runs if `condition` holds and must return."""
        self._emit_unlikely_branch(condition, label := self.make_name("b"))
        lines, self.lines = self.lines, self.cold_lines
        self.emit_label(label)
        yield label
        self.lines = lines

    def emit_failure_if(
        self, condition: LLVMValue, message: MessageTemplate, message_values: Sequence[LLVMValue] = ()
    ) -> None:
        if not message_values and (label := self._failure_labels.get(message)):
            self._emit_unlikely_branch(condition, label)
            return
        with self.open_cold_block(condition) as label:
            self.emit_failure(message, message_values)
        if not message_values:
            self._failure_labels[message] = label

    def emit_failure(self, message: MessageTemplate, message_values: Sequence[LLVMValue]) -> None:
        self.store_message(message, message_values)
        self.emit_instruction(f"ret i32 {REJECTED if message.kind is MessageKind.DOMAIN else FAILED}")

    def call_python(self, name: str, *args: LLVMValue) -> LLVMValue:
        """Call the workspace's Python callback `name`, and return its result."""
        self.write_word(Word.CALLBACK_RESULT, make_literal(0))
        self.call_external(f"stanlite_{name}", [WORKSPACE, *args])
        return self.read_word(Word.CALLBACK_RESULT)

    def allocate_in_arena(self, words: LLVMValue) -> LLVMValue:
        """Allocate `words` words from the arena."""
        pointer = self.emit_value(f"call ptr @allocate({WORKSPACE}, {words})", Pointer)
        self.emit_failure_if(self.emit_value(f"icmp eq {pointer}, null", bool), NO_MEMORY)
        return pointer

    def mark_arena(self) -> tuple[LLVMValue, LLVMValue]:
        return self.read_word(Word.TOP), self.read_word(Word.LIMIT)

    def release_arena(self, top: LLVMValue, limit: LLVMValue) -> None:
        same_chunk = self.emit_binary("eq", limit, self.read_word(Word.LIMIT))
        self.write_word(Word.TOP, self.emit_select(same_chunk, top, self.read_word(Word.BASE)))

    def consume_fuel(self, cost: float) -> None:
        """Subtract `cost` from the fuel, and poll for an interrupt when it is exhausted."""
        self.program.has_cold_poll |= not self.is_hot
        fuel = self.emit_binary("sub", self.read_word(Word.FUEL), int(min(cost + 1, POLL_INTERVAL)))
        self.write_word(Word.FUEL, fuel)
        with self.open_if(self.emit_binary("lt", fuel, 0)):
            self.propagate_status(self.call_internal("refill_fuel", []))

    def propagate_status(self, status: LLVMValue) -> None:
        with self.open_cold_block(self.emit_value(f"icmp ne {status}, {OK}", bool)):
            self.emit_instruction(f"ret {status}")

    def check_interrupt(self) -> None:
        word = self.get_address(self.read_word(Word.DISPATCHER, Pointer), int(Word.INTERRUPT))
        interrupt_flag = self.emit_value(f"load atomic i64, {word} monotonic, align 8", int)
        self.emit_failure_if(self.emit_binary("ne", interrupt_flag, 0), INTERRUPTED)

    def call_internal(self, name: str, args: Sequence[LLVMValue]) -> LLVMValue:
        """Call another function of the module."""
        return self.emit_value(f'call i32 @"{name}"({", ".join(map(str, (WORKSPACE, *args)))})', StatusType)

    def unpack_arguments(self, block: LLVMValue, params: Sequence[Op]) -> list[LLVMValue]:
        return [
            self.load_value(self.get_address(block, position), param.type)
            for position, param in enumerate(params)
        ]
