"""Batched edits of regions, since finding one position in a region takes time linear in its length."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.ops import IRRegion, Op


class Insertions:
    """Operations to insert or remove. Regions show them only after `apply`."""

    def __init__(self) -> None:
        self._before: dict[Op, list[Op]] = defaultdict(list)
        self._after: dict[Op, list[Op]] = defaultdict(list)
        self._removed: set[Op] = set()

    def insert_before(self, anchor: Op, op: Op) -> Op:
        op.parent = anchor.parent
        self._before[anchor].append(op)
        return op

    def insert_after(self, anchor: Op, op: Op) -> Op:
        op.parent = anchor.parent
        self._after[anchor].append(op)
        return op

    def remove_op(self, op: Op) -> None:
        self._removed.add(op)

    @contextmanager
    def build_beside(self, anchor: Op, is_after: bool = False) -> Iterator[Builder]:
        """Yield a builder that inserts before or after `anchor`."""
        region = anchor.parent
        ops, region.ops = region.ops, (self._after if is_after else self._before)[anchor]
        yield Builder(region, anchor.location)
        region.ops = ops

    def apply(self) -> None:
        regions: set[IRRegion] = {op.parent for op in (*self._before, *self._after, *self._removed)}
        for region in regions:
            ops, region.ops = region.ops, []
            self._extend_ops(region.ops, ops)
        self._removed.clear()

    def _extend_ops(self, results: list[Op], ops: list[Op]) -> None:
        for op in ops:
            if op in self._before:
                self._extend_ops(results, self._before.pop(op))
            if op not in self._removed:
                results.append(op)
            if op in self._after:
                self._extend_ops(results, self._after.pop(op))
