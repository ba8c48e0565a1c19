"""Finds loops that differ only in their operands and offsets, so that one hot function can serve them all."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import Op, walk_ops


class SimilarLoop(NamedTuple):
    copy_count: int
    offsets: list[Op]  # its additions of an integer constant that differs between the copies


def find_similar_loops(loops: Iterable[Op]) -> dict[Op, SimilarLoop]:
    """Return those of `loops` that have a copy. It is a prediction: only equal assembly is ever merged."""
    classes = defaultdict(list)
    for loop in loops:
        key: list[object] = []
        offsets = []
        for op in walk_ops([loop]):
            key.append(op.code)
            if op.code is opcodes.ADD and op.type is int and op.args[1].code is opcodes.CONST:
                offsets.append(op)
            else:
                key += [arg.constant for arg in op.args]
            if op.code is opcodes.MATH:
                key.append(op.primitive.name)
        classes[tuple(key)].append((loop, offsets))
    similar = {}
    for copies in (copies for copies in classes.values() if len(copies) > 1):
        columns = zip(*(offsets for _, offsets in copies))
        positions = [n for n, ops in enumerate(columns) if len({op.args[1].constant for op in ops}) > 1]
        for loop, offsets in copies:
            similar[loop] = SimilarLoop(len(copies), [offsets[position] for position in positions])
    return similar
