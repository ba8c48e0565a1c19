"""Tables, through which one traversal of a loop nest passes values to a later one.

Slicing and reverse-mode differentiation both use them.
"""

from collections.abc import Callable, Sequence

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.ops import Op
from stanlite.backends.native.runtime.abi import MessageKind, MessageTemplate
from stanlite.dsl.memory import MAX_ELEMENTS

_TOO_LARGE = MessageTemplate(
    MessageKind.FATAL, (f"a loop needs to remember more than {MAX_ELEMENTS} values",), None
)


def make_table(builder: Builder, kind: type, loops: Sequence[Op], map_value: Callable[[Op], Op]) -> Op:
    size = builder.get_constant(1)
    for loop in loops:
        count = builder.emit_bounds_check(
            builder.emit_maximum(map_value(loop.args[0]), 0), MAX_ELEMENTS + 1, _TOO_LARGE
        )
        size = builder.emit_bounds_check(
            builder.emit_op(opcodes.MUL, size, count), MAX_ELEMENTS + 1, _TOO_LARGE
        )
    return builder.emit_alloc(kind, size)


def emit_table_offset(builder: Builder, loops: Sequence[Op], map_value: Callable[[Op], Op]) -> Op:
    offset = builder.get_constant(0)
    for loop in loops:
        if offset.constant != 0:
            offset = builder.emit_op(opcodes.MUL, offset, map_value(loop.args[0]))
        offset = builder.emit_op(opcodes.ADD, offset, map_value(loop.body.index))
    return offset
