"""Coalescing: removes a copy of a whole buffer, by giving the source and the destination the same memory."""

from collections import defaultdict

from stanlite.backends.native.analysis.dependence import is_address_arithmetic
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.insertions import Insertions
from stanlite.backends.native.ir.integer_ranges import are_equal, get_affine_form
from stanlite.backends.native.ir.opcodes import CHECKS, WRITES
from stanlite.backends.native.ir.ops import IRFunction, Op, get_fixed_size, walk_ops

_MIN_SIZE = 1024  # elements; a smaller copy stays in the L1 cache


def coalesce_copies(function: IRFunction) -> None:
    """Coalesce the large local buffers of `function`, where that adds nothing to the tape.

    It must follow staging, or a source that depends only on data could come to depend on parameters.
    """
    ops, uses, insertions = walk_ops(function.body.ops), defaultdict(list), Insertions()
    for op in ops:
        for arg in op.args:
            if arg.code is opcodes.ALLOC and (get_fixed_size(arg) or 0) >= _MIN_SIZE:
                uses[arg].append(op)
    for loop in ops if uses else ():
        if loop.code is not opcodes.FOR or not (store := _match_copy(loop)):
            continue
        load = store.args[2]
        source, destination = load.args[0], store.args[0]
        if source in uses and destination in uses and _can_coalesce(store, uses[source], uses[destination]):
            insertions.remove_op(loop)
            insertions.remove_op(destination)
            for op in uses[destination][1:]:
                op.args = (source, *op.args[1:])
            uses[source] = uses[source][:-1] + uses.pop(destination)[1:]
    insertions.apply()


def _match_copy(loop: Op) -> Op | None:
    """Return the store of the nest `loop`, if it only copies a whole buffer that is declared beside it."""
    counts, op = {}, loop
    while op.code is opcodes.FOR:
        counts[op.body.index] = op.args[0].constant
        body = [item for item in op.body.ops if item.code in CHECKS or not is_address_arithmetic(item)]
        if [item.code for item in body] not in ([opcodes.FOR], [opcodes.LOAD, opcodes.STORE]):
            return None
        op = body[-1]
    load, index, size = body[0], get_affine_form(op.args[1]), 1
    if op.args[2] is not load or not are_equal(load.args[1], op.args[1]) or index.constant:
        return None
    for counter, stride in sorted(index.terms, key=lambda term: term[1]):
        if stride != size or not counts.get(counter):
            return None
        size *= counts.pop(counter)
    is_whole = not counts and all(
        buffer.code is opcodes.ALLOC and buffer.parent is loop.parent and get_fixed_size(buffer) == size
        for buffer in (load.args[0], op.args[0])
    )
    return op if is_whole and load.args[0].element_type is op.args[0].element_type else None


def _can_coalesce(store: Op, source_uses: list[Op], destination_uses: list[Op]) -> bool:
    """Return whether the copy `store` ends the source's lifetime and begins the destination's.

    The source must have no other reader, or the destination no other writer: the reverse sweep would have
    to cache a value that is overwritten after it is read.
    """
    load = store.args[2]
    return (
        source_uses[-1] is load
        and destination_uses[0] is store
        and all(
            op.code in (opcodes.LOAD, *WRITES) and op.args[0] is buffer
            for buffer, uses in ((load.args[0], source_uses), (store.args[0], destination_uses))
            for op in uses
        )
        and (
            all(op.code in WRITES for op in source_uses[:-1])
            or all(op.code is opcodes.LOAD for op in destination_uses[1:])
        )
    )
