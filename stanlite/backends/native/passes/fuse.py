"""Loop fusion: merges a producer loop into its consumer, which often makes the intermediate array dead."""

from collections import defaultdict

from stanlite.backends.native.analysis.dependence import (
    Accesses,
    are_iterations_disjoint,
    can_reorder_accesses,
    find_external_accesses,
    is_parallel,
)
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.integer_ranges import are_equal
from stanlite.backends.native.ir.opcodes import ARITHMETIC, CHECKS
from stanlite.backends.native.ir.ops import IRFunction, IRRegion, Op, get_read_buffers, walk_ops

_MAX_LOOKBACK = 400  # operations; it keeps the time linear in the size of a block


def fuse_loops(function: IRFunction) -> bool:
    """Fuse the loops of `function`, and return whether any were fused."""
    fuser = _LoopFuser(function)
    fuser.fuse_region(function.body)
    return fuser.changed


def _has_write(accesses: list[Op]) -> bool:
    return any(op.code is not opcodes.LOAD for op in accesses)


class _LoopFuser:
    def __init__(self, function: IRFunction) -> None:
        self.changed = False
        self.readers: Accesses = defaultdict(list)
        for op in walk_ops(function.body.ops):
            if op.code not in ARITHMETIC:
                for buffer in get_read_buffers(op):
                    self.readers[buffer].append(op)
        self._accesses: dict[Op, Accesses] = {}

    def get_accesses(self, op: Op) -> Accesses:
        if op not in self._accesses:
            self._accesses[op] = find_external_accesses(op)
        return self._accesses[op]

    def fuse_region(self, region: IRRegion) -> None:
        position = len(region.ops)
        while position:
            position -= 1
            op = region.ops[position]
            if op.code is opcodes.FOR and is_parallel(op):
                while producer := self.find_producer(
                    op, region.ops[max(0, position - _MAX_LOOKBACK) : position]
                ):
                    self.merge_loops(producer, op)
                    del region.ops[region.ops.index(producer, max(0, position - _MAX_LOOKBACK))]
                    position -= 1
            for inner in op.regions:
                self.fuse_region(inner)

    def find_producer(self, consumer: Op, preceding_ops: list[Op]) -> Op | None:
        """Return the nearest loop in `preceding_ops` that can be profitably fused into `consumer`."""
        used = self.get_accesses(consumer).keys()
        candidates = [
            op
            for op in preceding_ops
            if op.code is opcodes.FOR
            and not used.isdisjoint(self.get_accesses(op).keys())
            and are_equal(op.args[0], consumer.args[0])
            and self.is_profitable(op, consumer)
        ]
        crossed_accesses: Accesses = defaultdict(list)
        waits_for_checks = False
        for op in reversed(preceding_ops[preceding_ops.index(candidates[0]) :] if candidates else []):
            if op.type is not None and op.code not in (opcodes.LOAD, opcodes.LENGTH, opcodes.FOREIGN):
                continue
            op_accesses = self.get_accesses(op)
            if (
                op in candidates
                and all(
                    can_reorder_accesses(op_accesses[buffer] + crossed_accesses[buffer])
                    for buffer in op_accesses
                    if buffer in crossed_accesses
                )
                and not (waits_for_checks and any(inner.code in CHECKS for inner in walk_ops(op.body.ops)))
                and self.can_interleave(op, consumer)
            ):
                return op
            for buffer, accesses in op_accesses.items():
                crossed_accesses[buffer] += accesses
            waits_for_checks = waits_for_checks or any(
                o.code in (opcodes.WHILE, opcodes.WRITE, opcodes.CALL) for o in walk_ops([op])
            )
        return None

    def is_profitable(self, producer: Op, consumer: Op) -> bool:
        """Return whether fusion pays.

        If the array has other readers, the unfused `consumer` needs no tape.
        """
        consumer_accesses = self.get_accesses(consumer)
        written_buffers = [
            buffer for buffer, accesses in self.get_accesses(producer).items() if _has_write(accesses)
        ]
        if not any(
            buffer in consumer_accesses
            and not can_reorder_accesses(consumer_accesses[buffer] + self.get_accesses(producer)[buffer])
            for buffer in written_buffers
        ):
            return False
        only_checks = not any(map(_has_write, consumer_accesses.values()))
        return only_checks or all(
            _has_write(consumer_accesses.get(buffer, []))
            or all(
                op.parent.is_within(consumer.body) or op.parent.is_within(producer.body)
                for op in self.readers[buffer]
            )
            for buffer in written_buffers
        )

    def can_interleave(self, producer: Op, consumer: Op) -> bool:
        producer_accesses, consumer_accesses = self.get_accesses(producer), self.get_accesses(consumer)
        shared = (
            producer_accesses[buffer] + consumer_accesses[buffer]
            for buffer in producer_accesses
            if buffer in consumer_accesses
        )
        return is_parallel(producer) and all(
            can_reorder_accesses(accesses) or are_iterations_disjoint(accesses, [producer, consumer])
            for accesses in shared
        )

    def merge_loops(self, producer: Op, consumer: Op) -> None:
        old, new = producer.body.index, consumer.body.index
        for op in walk_ops(producer.body.ops):
            op.args, op.affine = tuple(new if arg is old else arg for arg in op.args), None
        consumer.body.insert_ops(0, *producer.body.ops)
        for buffer, accesses in self.get_accesses(producer).items():
            self.get_accesses(consumer)[buffer] += accesses
        self.changed = True
