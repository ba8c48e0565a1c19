"""The definitions of a compilation, which are divided between hot and cold LLVM modules."""

from collections.abc import Sequence
from typing import NamedTuple

from stanlite.backends.native.ir.ops import IRFunction
from stanlite.backends.native.llvm.assembly import LLVMValue
from stanlite.backends.native.llvm.buffers import BufferUses
from stanlite.backends.native.runtime.abi import MessageTemplate, encode_message

_FOOTER = """
attributes #0 = { nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }
!0 = !{!"branch_weights", i32 1, i32 2000}
"""
_MIN_MODULE_SIZE = 300_000  # characters: about 0.5 s of LLVM, against 0.15 s to start a child process


class LLVMModule(NamedTuple):
    assembly: str
    is_hot: bool


class Definition(NamedTuple):
    header: str  # the result type, name, parameters and attributes
    body: str


class LLVMProgram:
    """The declarations, definitions, exports and messages of one compilation."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.definitions: dict[bool, list[Definition]] = {True: [], False: []}  # the hot and the cold ones
        self.exports: list[str] = []
        self.messages: list[str] = []
        self.buffers: dict[IRFunction, BufferUses] = {}
        self.taping_functions: set[IRFunction] = set()  # those that push, directly or through a callee
        self.loop_functions: dict[tuple[object, str], str] = {}  # the name for each parameter list and body
        self.elementary_functions: set[str] = set()  # the names of those that are defined
        self.has_cold_poll = False  # whether cold code has a loop or a call that may run for long

    def add_message(self, message: MessageTemplate, message_values: Sequence[LLVMValue]) -> int:
        """Add `message` to the table, and return its index."""
        self.messages.append(encode_message(message, [value.kind is float for value in message_values]))
        return len(self.messages) - 1

    def format_modules(self, max_hot_count: int = 1) -> list[LLVMModule]:
        """Return the hot modules, at most `max_hot_count` and largest first, and then any cold one."""
        groups = [(group, True) for group in _partition_definitions(self.definitions[True], max_hot_count)]
        groups.append((self.definitions[False], False))
        modules = []
        for group, is_hot in groups:
            lines = [f"define {header} #0 {{\n{body}\n}}" for header, body in group]
            lines += [
                f"declare {header} #0" for other, _ in groups if other is not group for header, _ in other
            ]
            if group:
                modules.append(LLVMModule("\n".join([*lines, *self.declarations.values(), _FOOTER]), is_hot))
        return modules


def _partition_definitions(definitions: list[Definition], max_count: int) -> list[list[Definition]]:
    """Divide `definitions` into at most `max_count` groups of similar size, the largest first."""
    ordered = sorted(definitions, key=lambda definition: -len(definition.body))
    total_size = sum(len(definition.body) for definition in ordered)
    if (count := min(max_count, total_size // _MIN_MODULE_SIZE)) < 2:
        return [definitions]
    # No group can finish sooner than the largest definition, so more groups than this gain nothing.
    count = min(count, -(-total_size // len(ordered[0].body)))
    groups: list[list[Definition]] = [[] for _ in range(count)]
    sizes = [0] * count
    for definition in ordered:
        index = sizes.index(min(sizes))
        groups[index].append(definition)
        sizes[index] += len(definition.body)
    return [groups[index] for index in sorted(range(count), key=lambda index: -sizes[index])]
