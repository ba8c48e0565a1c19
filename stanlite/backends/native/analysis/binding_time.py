"""Binding-time analysis: classifies operations as static or dynamic, given some dynamic values.

It serves partial evaluation (parameters are dynamic), loop-invariant code motion (the loop counter is
dynamic) and loop fission (a recurrence is dynamic). `passes/slicing.py` emits the two slices.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from stanlite.backends.native.analysis.dependence import WriteOrder, find_table_loops, is_address_arithmetic
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import ARITHMETIC, CHECKS, ORDERED, Opcode
from stanlite.backends.native.ir.ops import IRRegion, Op, Pointer, get_written_buffers, iterate_ancestors
from stanlite.backends.native.runtime.abi import MessageKind


class BindingTimeAnalysis:
    """Classifies `ops`, which belong to the region `top`, as static or dynamic, given the dynamic `seeds`.

    Static loads among `copied` are tabulated even where the dynamic slice could reload them.
    """

    def __init__(
        self, ops: Sequence[Op], top: IRRegion, seeds: Iterable[Op], copied: Container[Op] = ()
    ) -> None:
        self.ops, self.top, self.copied = ops, top, copied
        self.write_order = WriteOrder(ops)
        self.positions = self.write_order.position
        self.users = defaultdict(list)
        for op in self.positions:
            for arg in op.args:
                self.users[arg].append(op)
        self.dynamic: set[Op] = set()
        self._dynamic_regions = {top}  # those in which an operation is dynamic
        self._accumulates = [  # the candidates for static terms
            op
            for buffer, writers in self.write_order.writers.items()
            if buffer not in self.positions
            and all(user.code is opcodes.ACCUMULATE for user in self.users[buffer])
            for op in writers
            if op.args[1].code is opcodes.CONST and op.args[2].type is float
        ]
        changed = [buffer for buffer in self.write_order.writers if buffer not in self.positions]
        self._mark_dynamic([*seeds, *changed, *self._find_pinned_ops()])
        while forced_dynamic := self._plan_transfers():
            self._mark_dynamic(forced_dynamic)

    def _find_pinned_ops(self) -> list[Op]:
        """Return the side effects, and the checks that must not be reordered before them."""
        pinned = [op for op in self.positions if op.code in ORDERED or op.code is opcodes.DEFERRED_BUFFER]
        writes = [op for op in pinned if op.code is opcodes.WRITE]
        may_print = any(op.message.kind is MessageKind.LINE for op in writes)
        messages = {op.parent for write in writes for op in (write, *iterate_ancestors(write, self.top))} - {
            self.top
        }
        if any(write.parent is self.top for write in writes):
            messages.add(self.top)
        return pinned + [
            op for op in self.positions if op.code in CHECKS and (may_print or op.parent in messages)
        ]

    def _mark_dynamic(self, pending: list[Op]) -> None:
        while pending:
            op = pending.pop()
            if op in self.dynamic:
                continue
            self.dynamic.add(op)
            pending += self.users[op]
            if op in self.positions:
                if op.code not in ARITHMETIC:
                    pending += get_written_buffers(op)
                for region in op.regions:
                    pending += [*region.ops, region.index] if region.index else region.ops
                region = op.parent
                while region not in self._dynamic_regions:
                    self._dynamic_regions.add(region)
                    if region.owner.code is opcodes.WHILE:
                        pending.append(region.owner)
                    region = region.owner.parent

    def is_visible(self, value: Op) -> bool:
        """Return whether the static `value` is in scope in the dynamic slice."""
        return value.parent.depth <= self.top.depth

    def _can_reload(self, load: Op) -> bool:
        return self.is_visible(load.args[0]) and not self.write_order.find_writes_after(
            load, load.args[0], self.top
        )

    def _plan_transfers(self) -> list[Op]:
        """Choose recomputation or a table for each static operand. Return those that must become dynamic."""
        self.static_terms = {op for op in self._accumulates if self._is_static_term(op)}
        self.recomputed: set[Op] = set()  # static operations that the dynamic slice repeats
        self.tabled: dict[Op, tuple[list[Op], Op]] = {}
        forced_dynamic = []
        dynamic_ops = [op for op in self.positions if op in self.dynamic and op not in self.static_terms]
        pending: list[Op] = []
        for op in dynamic_ops:
            if op.code is opcodes.LOAD:
                if op.args[0] not in self.dynamic and not self._can_reload(op):
                    forced_dynamic.append(op.args[0])
            elif op.code not in ARITHMETIC:
                forced_dynamic += [arg for arg in op.args if arg.type is Pointer and arg in self.positions]
            pending += op.args
            pending.append(op.parent.owner)
        pending = [value for value in pending if value not in self.dynamic and value in self.positions]
        while pending:
            value = pending.pop()
            if (
                value in self.dynamic
                or value in self.recomputed
                or value in self.tabled
                or value not in self.positions
            ):
                continue
            if self.is_visible(value) and not value.regions:
                continue
            if (
                value.regions
                or is_address_arithmetic(value)
                or (value.code is opcodes.LOAD and value not in self.copied and self._can_reload(value))
            ):
                self.recomputed.add(value)
                pending += value.args[:1] if value.code is opcodes.CHECK_BOUNDS else value.args
            else:
                _, anchor = self.tabled[value] = find_table_loops(value, self.top)
                forced_dynamic += [value] * (anchor.parent is not self.top)
            pending.append(value.parent.owner)
        return [op for op in forced_dynamic if op not in self.dynamic]

    def _is_static_term(self, op: Op) -> bool:
        """Return whether the accumulate `op` adds a static value, so that the static slice can sum it."""
        has_dynamic_control = op.parent is not self.top and op.parent.owner in self.dynamic
        return not (op.args[2] in self.dynamic or has_dynamic_control)

    def has_static_op(self, codes: Iterable[Opcode]) -> bool:
        return any(op.code in codes and op not in self.dynamic for op in self.positions)
