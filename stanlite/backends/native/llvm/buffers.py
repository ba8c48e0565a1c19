"""Classifies the buffers of a function, for the emitters to choose their storage."""

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import ARITHMETIC, LOOPS
from stanlite.backends.native.ir.ops import (
    IRFunction,
    Op,
    Pointer,
    find_writers,
    get_fixed_size,
    iterate_ancestors,
    walk_ops,
)

MAX_REGISTER_BUFFER_SIZE = 16  # elements; LLVM can keep a stack buffer up to this size in registers


class BufferUses:
    def __init__(self, function: IRFunction) -> None:
        self.escaping: set[Op] = set()  # the buffers whose address is stored
        self.has_call = self.has_push = False
        ops = [op for op in walk_ops(function.body.ops) if op.code not in ARITHMETIC]
        for op in ops:
            self.has_call |= op.code is opcodes.CALL
            self.has_push |= op.code is opcodes.PUSH
            if op.code in (opcodes.STORE, opcodes.PUSH) and op.args[-1].type is Pointer:
                self.escaping.add(op.args[-1])
        # A cell that carries one value out of a branch, as those of the tape do. In a register it would
        # need a phi node at each enclosing branch, and be spilled regardless.
        self.branch_cells = {
            buffer
            for buffer, (write, *others) in find_writers(ops).items()
            if not others
            and write.code is opcodes.STORE
            and get_fixed_size(buffer) == 1
            and write.parent is not buffer.parent
            and not any(outer.code in LOOPS for outer in iterate_ancestors(write, buffer.parent))
        }
