"""Dependence analysis of memory accesses and loops."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.integer_ranges import get_affine_form
from stanlite.backends.native.ir.opcodes import ARITHMETIC, LOOPS, ORDERED
from stanlite.backends.native.ir.ops import (
    IRFunction,
    IRRegion,
    Op,
    find_writers,
    get_read_buffers,
    get_written_buffers,
    iterate_ancestors,
    walk_ops,
)

Accesses = dict[Op, list[Op]]
"""For each buffer, the operations that read or write it."""


def find_external_accesses(compound: Op) -> Accesses:
    """Return the accesses within `compound` to buffers that are declared outside it."""
    accesses: Accesses = defaultdict(list)
    for op in walk_ops([compound]):
        if op.code not in ARITHMETIC:
            for buffer in get_read_buffers(op) or get_written_buffers(op):
                if buffer.parent.depth <= compound.parent.depth:
                    accesses[buffer].append(op)
    return accesses


def can_reorder_accesses(accesses: Iterable[Op]) -> bool:
    """Return whether `accesses` to one buffer commute, whatever their indices."""
    return {op.code for op in accesses} in ({opcodes.LOAD}, {opcodes.ACCUMULATE})


def are_iterations_disjoint(accesses: Sequence[Op], loops: Sequence[Op]) -> bool:
    """Return whether `accesses` have no loop-carried dependence, with `loops` running in lockstep."""
    depth, shapes, lows, highs, steps = loops[0].parent.depth, set(), [], [], []
    counters = [loop.body.index for loop in loops]
    for op in accesses:
        if op.code not in (opcodes.LOAD, opcodes.STORE, opcodes.ACCUMULATE):
            return False
        index = get_affine_form(op.args[1])
        outer = frozenset(term for term in index.terms if term[0].parent.depth <= depth)
        counter_terms = frozenset(term for term in index.terms if term[0] in counters)
        rest = index._replace(terms=index.terms - outer - counter_terms)
        shapes.add((outer, sum(factor for _, factor in counter_terms)))
        low, high = rest.get_bounds()
        lows.append(low)
        highs.append(high)
        steps += [factor for _, factor in rest.terms] + [
            index.constant - get_affine_form(accesses[0].args[1]).constant
        ]
    (_, stride), *others = shapes
    if others or not stride:
        return False
    # Each iteration has either a disjoint index range, or a distinct residue modulo the other strides.
    return max(highs) - min(lows) < abs(stride) or abs(stride) * counters[0].high < math.gcd(*steps)


def is_parallel(loop: Op) -> bool:
    """Return whether the iterations of the `for` loop may run in any order, up to the rounding of sums."""
    if any(op.code in ORDERED or op.code is opcodes.ALLOCATE_DEFERRED for op in walk_ops(loop.body.ops)):
        return False
    return loop.loop_info.independent or all(
        can_reorder_accesses(accesses) or are_iterations_disjoint(accesses, [loop])
        for accesses in find_external_accesses(loop).values()
    )


class WriteOrder:
    """The program order of `ops`, and the operations among them that write each buffer."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self.position = dict(zip(walk_ops(ops), itertools.count()))
        self.writers = find_writers(self.position)

    def find_writes_after(self, op: Op, buffer: Op, top: IRRegion) -> list[Op]:
        """Return the writes to `buffer` that can follow `op` within the lifetimes of `top` and `buffer`."""
        region = buffer.parent if buffer.parent.depth > top.depth else top
        loops = [outer for outer in iterate_ancestors(op, region) if outer.code in LOOPS]
        start = self.position[loops[-1] if loops else op]
        writers = self.writers.get(buffer, [])
        return writers[bisect.bisect_left(writers, start, key=self.position.__getitem__) :]


def is_address_arithmetic(op: Op) -> bool:
    """Return whether `op` computes an index. It is always recomputed, to keep accesses analysable."""
    return op.type is int and op.code in (
        opcodes.ADD,
        opcodes.SUB,
        opcodes.MUL,
        opcodes.NEG,
        opcodes.CHECK_BOUNDS,
    )


def find_table_loops(value: Op, top: IRRegion | None) -> tuple[list[Op], Op]:
    """Return the loops that index the table of `value`, and the operation before which to allocate it.

    That is the outermost ancestor within `top` at which the trip counts are known, or else `value` itself.
    """
    loops: list[Op] = []
    anchor = value
    for outer in iterate_ancestors(value, top):
        if outer.code is opcodes.WHILE or any(
            loop.args[0].parent.depth > outer.parent.depth for loop in loops
        ):
            break
        loops += [outer] * (outer.code is opcodes.FOR)
        anchor = outer
    # The longest loop is the likeliest to be vectorised, so it gets unit stride.
    loops.reverse()
    return sorted(loops, key=lambda loop: loop.args[0].constant or 64), anchor


def is_only_accumulated(function: IRFunction, buffer: Op) -> bool:
    return all(op.code is opcodes.ACCUMULATE for op in walk_ops(function.body.ops) if buffer in op.args)
