"""Emits LLVM assembly: instructions, basic blocks, and scalar or vector arithmetic."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import Op, Pointer


class StatusType:
    """The type that every compiled function returns."""


_TYPES = {float: "double", int: "i64", bool: "i1", Pointer: "ptr", StatusType: "i32"}
_SUFFIXES = {float: "f64", int: "i64", bool: "i1", Pointer: "p0"}
_REAL_INSTRUCTIONS = {"add": "fadd contract", "sub": "fsub contract", "mul": "fmul contract", "div": "fdiv"}
_REAL_COMPARISONS = {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
_INTEGER_COMPARISONS = {"lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "ne": "icmp ne"}
INTRINSIC_MATH = frozenset({"sqrt", "floor", "ceil", "trunc", "fma"})


class LLVMValue(NamedTuple):
    """An LLVM value. Its `str` is the typed operand."""

    name: str
    kind: Any
    width: int = 0  # the number of lanes, or 0 for a scalar

    @property
    def type(self) -> str:
        return get_type_name(self.kind, self.width)

    @property
    def suffix(self) -> str:
        """This type's mangled name in an overloaded intrinsic."""
        return f"v{self.width}" * bool(self.width) + _SUFFIXES[self.kind]

    def __str__(self) -> str:
        return f"{get_type_name(self.kind, self.width)} {self.name}"


def get_type_name(kind: Any, width: int = 0) -> str:
    return f"<{width} x {_TYPES[kind]}>" if width else _TYPES[kind]


def make_literal(number: Any, width: int = 0) -> LLVMValue:
    name = f"0x{struct.pack('>d', number).hex()}" if isinstance(number, float) else str(number).lower()
    return LLVMValue(f"splat ({_TYPES[type(number)]} {name})" if width else name, type(number), width)


class AssemblyBuilder:
    """The body of one function. `declarations` is shared by its module."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self.allocas: list[str] = []
        self.lines: list[str] = []
        self._name_counter = count()

    def make_name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._name_counter)}"

    def emit_instruction(self, instruction: str) -> None:
        self.lines.append(instruction)

    def emit_value(self, instruction: str, kind: Any, width: int = 0) -> LLVMValue:
        name = self.make_name()
        self.lines.append(f"{name} = {instruction}")
        return LLVMValue(name, kind, width)

    def emit_alloca(self, words: int) -> LLVMValue:
        name = self.make_name()
        self.allocas.append(f"{name} = alloca [{words} x i64], align {64 if words >= 8 else 8}")
        return LLVMValue(name, Pointer)

    def call_external(
        self, name: str, args: Sequence[LLVMValue], kind: Any = None, width: int = 0, attributes: str = ""
    ) -> Any:
        """Call an intrinsic or an imported function."""
        result = get_type_name(kind, width) if kind else "void"
        self.declarations[name] = (
            f"declare {result} @{name}({', '.join(arg.type for arg in args)}) {attributes}"
        )
        instruction = f"call {result} @{name}({', '.join(map(str, args))})"
        return self.emit_value(instruction, kind, width) if kind else self.lines.append(instruction)

    def get_address(self, pointer: LLVMValue, index: LLVMValue | int) -> LLVMValue:
        """Return the address of word `index` after `pointer`."""
        index = make_literal(index) if isinstance(index, int) else index
        return self.emit_value(f"getelementptr i64, {pointer}, {index}", Pointer, index.width)

    def load_value(self, address: LLVMValue, kind: Any, width: int = 0) -> LLVMValue:
        """Load a value of type `kind`. A boolean occupies a full word in memory."""
        stored = int if kind is bool else kind
        return self.from_word(
            self.emit_value(f"load {get_type_name(stored, width)}, {address}, align 8", stored, width), kind
        )

    def store_value(self, address: LLVMValue, value: LLVMValue) -> None:
        self.emit_instruction(f"store {self.to_word(value)}, {address}, align 8")

    def add_to_memory(self, address: LLVMValue, value: LLVMValue) -> None:
        self.store_value(
            address, self.emit_binary("add", self.load_value(address, value.kind, value.width), value)
        )

    def to_word(self, value: LLVMValue) -> LLVMValue:
        return self.emit_cast("zext", value, int) if value.kind is bool else value

    def from_word(self, value: LLVMValue, kind: Any) -> LLVMValue:
        return self.emit_cast("trunc", value, bool) if kind is bool else value

    # Control

    def emit_label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    @contextmanager
    def open_if(self, condition: LLVMValue, otherwise: Callable[[], None] | None = None) -> Iterator[None]:
        with self.open_branch(condition) as begin_else:
            yield
            begin_else()
            if otherwise:
                otherwise()

    @contextmanager
    def open_branch(self, condition: LLVMValue) -> Iterator[Callable[[], None]]:
        """Branch on `condition`. Yield a function that ends the true block and begins the false one."""
        then_label, else_label, end = self.make_name("b"), self.make_name("b"), self.make_name("b")
        self.emit_instruction(f"br {condition}, label %{then_label}, label %{else_label}\n{then_label}:")
        yield lambda: self.emit_instruction(f"br label %{end}\n{else_label}:")
        self.emit_instruction(f"br label %{end}\n{end}:")

    @contextmanager
    def open_counted_loop(self, stop: LLVMValue, step: int = 1) -> Iterator[LLVMValue]:
        """Open a loop over `range(0, stop, step)`, and yield its counter."""
        before, top, bottom, end = (self.make_name("b") for _ in range(4))
        counter, next_counter = LLVMValue(self.make_name(), int), self.make_name()
        self.emit_instruction(f"br label %{before}\n{before}:")
        self.emit_instruction(
            f"br {self.emit_binary('lt', make_literal(0), stop)}, label %{top}, label %{end}\n{top}:"
        )
        self.emit_instruction(f"{counter.name} = phi i64 [0, %{before}], [{next_counter}, %{bottom}]")
        yield counter
        self.emit_instruction(f"br label %{bottom}\n{bottom}:\n{next_counter} = add nuw {counter}, {step}")
        more = self.emit_value(f"icmp ult i64 {next_counter}, {stop.name}", bool)
        self.emit_instruction(f"br {more}, label %{top}, label %{end}\n{end}:")

    @contextmanager
    def open_do_until(self, done: Callable[[], LLVMValue]) -> Iterator[None]:
        """Open a loop that runs at least once, and exits when `done()` is true."""
        top, end = self.make_name("b"), self.make_name("b")
        self.emit_instruction(f"br label %{top}\n{top}:")
        yield
        self.emit_instruction(f"br {done()}, label %{end}, label %{top}\n{end}:")

    # Arithmetic

    def reduce_lanes(self, operation: str, vector: LLVMValue) -> LLVMValue:
        """Reduce `vector` with the LLVM `operation`, allowing reassociation."""
        start = {"fadd": [make_literal(-0.0)], "fmul": [make_literal(1.0)]}.get(operation, [])
        result = self.call_external(
            f"llvm.vector.reduce.{operation}.{vector.suffix}", [*start, vector], vector.kind
        )
        self.lines[-1] = self.lines[-1].replace("call", "call reassoc", len(start))
        return result

    def reduce_any(self, mask: LLVMValue) -> LLVMValue:
        return self.reduce_lanes("or", mask)

    def broadcast_value(self, value: LLVMValue, width: int) -> LLVMValue:
        """Return a vector of `width` lanes that all hold `value`."""
        if value.width == width:
            return value
        if not value.name.startswith("%"):
            return LLVMValue(f"splat ({value})", value.kind, width)
        vector = get_type_name(value.kind, width)
        first = self.emit_value(f"insertelement {vector} poison, {value}, i64 0", value.kind, width)
        return self.emit_value(
            f"shufflevector {first}, {vector} poison, <{width} x i32> zeroinitializer", value.kind, width
        )

    def extract_lane(self, value: LLVMValue, lane: LLVMValue | int) -> LLVMValue:
        index = make_literal(lane) if isinstance(lane, int) else lane
        return self.emit_value(f"extractelement {value}, {index}", value.kind) if value.width else value

    def emit_cast(self, operation: str, value: LLVMValue, kind: Any) -> LLVMValue:
        return self.emit_value(
            f"{operation} {value} to {get_type_name(kind, value.width)}", kind, value.width
        )

    def emit_binary(self, code: str, a: LLVMValue, b: Any) -> LLVMValue:
        """Emit a binary instruction. `code` is an opcode's value or, for integers, an LLVM mnemonic."""
        b = b if isinstance(b, LLVMValue) else make_literal(b)
        width = a.width or b.width
        if a.width != b.width:
            a, b = self.broadcast_value(a, width), self.broadcast_value(b, width)
        if code in _REAL_COMPARISONS:
            return self.emit_value(
                f"{(_REAL_COMPARISONS if a.kind is float else _INTEGER_COMPARISONS)[code]} {a}, {b.name}",
                bool,
                width,
            )
        return self.emit_value(
            f"{_REAL_INSTRUCTIONS[code] if a.kind is float else code} {a}, {b.name}", a.kind, width
        )

    def emit_select(self, condition: LLVMValue, a: LLVMValue, b: LLVMValue) -> LLVMValue:
        width = condition.width or a.width or b.width
        return self.emit_value(
            f"select {condition}, {self.broadcast_value(a, width)}, {self.broadcast_value(b, width)}",
            a.kind,
            width,
        )

    def emit_arithmetic(self, op: Op, args: Sequence[LLVMValue]) -> LLVMValue:
        """Emit `op` so that it cannot trap or produce poison, whatever an inactive lane holds."""
        a, code = args[0], op.code
        match code:
            case opcodes.LINEAR | opcodes.STOP_GRADIENT:
                return a
            case opcodes.SELECT:
                return self.emit_select(*args)
            case opcodes.NOT:
                return self.emit_binary("xor", a, True)
            case opcodes.NEG:
                return (
                    self.emit_value(f"fneg {a}", float, a.width)
                    if a.kind is float
                    else self.emit_binary("sub", make_literal(0), a)
                )
            case opcodes.ABS if a.kind is float:
                return self.call_external(f"llvm.fabs.{a.suffix}", [a], float, a.width)
            case opcodes.ABS:
                return self.call_external(f"llvm.abs.{a.suffix}", [a, make_literal(False)], int, a.width)
            case opcodes.SHL | opcodes.SHR:
                return self.emit_binary(
                    "shl" if code is opcodes.SHL else "ashr", a, self.emit_binary("and", args[1], 63)
                )
            case opcodes.FLOORDIV | opcodes.MOD:
                return self._emit_floor_division(*args)[code is opcodes.MOD]
            case opcodes.BITCAST:
                return self.emit_cast("bitcast", a, op.type)
            case opcodes.CONVERT if a.kind is float:
                return self.emit_value(f"freeze {self.emit_cast('fptosi', a, int)}", int, a.width)
            case opcodes.CONVERT:
                return self.emit_cast(
                    "zext" if op.type is int else "uitofp" if a.kind is bool else "sitofp", a, op.type
                )
            case opcodes.MATH:
                return self.emit_math(op.primitive.name, args)
        return self.emit_binary(code, a, args[1])

    def _emit_floor_division(self, a: LLVMValue, b: LLVMValue) -> tuple[LLVMValue, LLVMValue]:
        """Emit Python's `divmod(a, b)`, guarding the divisors 0 and -1, on which the processor can trap."""
        minus_one = self.emit_binary("eq", b, -1)
        divisor = self.emit_select(
            self.emit_binary("or", minus_one, self.emit_binary("eq", b, 0)), make_literal(1), b
        )
        a = self.emit_select(minus_one, self.emit_binary("sub", make_literal(0), a), a)
        quotient, remainder = self.emit_binary("sdiv", a, divisor), self.emit_binary("srem", a, divisor)
        signs_differ = self.emit_binary("lt", self.emit_binary("xor", remainder, divisor), 0)
        adjust = self.emit_binary("and", self.emit_binary("ne", remainder, 0), signs_differ)
        floored = self.emit_select(adjust, self.emit_binary("sub", quotient, 1), quotient)
        return floored, self.emit_select(adjust, self.emit_binary("add", remainder, divisor), remainder)

    def emit_math(self, name: str, args: Sequence[LLVMValue]) -> LLVMValue:
        width = max(arg.width for arg in args)
        if name in INTRINSIC_MATH:
            args = [self.broadcast_value(arg, width) for arg in args]
            return self.call_external(f"llvm.{name}.{args[0].suffix}", args, float, width)
        if not width:
            return self.call_external(name, args, float, attributes="nounwind willreturn memory(none)")
        memory = [self.spill_vector(self.broadcast_value(arg, width)) for arg in args]
        with self.open_counted_loop(make_literal(width)) as lane:
            addresses = [self.get_address(pointer, lane) for pointer in memory]
            self.store_value(
                addresses[0], self.emit_math(name, [self.load_value(address, float) for address in addresses])
            )
        return self.load_value(memory[0], float, width)

    def spill_vector(self, vector: LLVMValue) -> LLVMValue:
        """Store `vector` on the stack, and return its address."""
        pointer = self.emit_alloca(vector.width)
        self.store_value(pointer, vector)
        return pointer
