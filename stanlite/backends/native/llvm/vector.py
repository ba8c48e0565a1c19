"""The loop vectoriser: each lane runs one iteration.

Branches and inner loops with divergent trip counts run under a mask. A buffer declared in the loop has an
interleaved private copy per lane. Unlike LLVM's vectoriser, this handles outer loops, scatters and checks.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.integer_ranges import get_affine_form
from stanlite.backends.native.ir.ops import IRFunction, Op, walk_ops
from stanlite.backends.native.llvm.assembly import LLVMValue, make_literal
from stanlite.backends.native.llvm.cost_model import (
    MIN_INTERLEAVED_TRIP_COUNT,
    Strides,
    VectorizationPlan,
    choose_vector_width,
    compute_lane_strides,
    estimate_trip_count,
    has_private_sum,
)
from stanlite.backends.native.llvm.elementary import ELEMENTARY, lower_elementary
from stanlite.backends.native.llvm.linkage import LLVMProgram
from stanlite.backends.native.llvm.log_products import RunningProduct, find_log_terms
from stanlite.backends.native.llvm.scalar import ScalarEmitter
from stanlite.backends.native.llvm.strided import emit_lane, hoist_bounds_checks
from stanlite.backends.native.llvm.tiers import TierPlan
from stanlite.backends.native.runtime.abi import MessageTemplate, Word


class VectorEmitter(ScalarEmitter):
    """Vectorises the loops of `plan`. `cheap_masks` means that masked loads and stores cost nothing extra."""

    def __init__(
        self,
        program: LLVMProgram,
        function: IRFunction,
        is_callee: bool,
        plan: VectorizationPlan,
        tiers: TierPlan,
        cheap_masks: bool,
    ) -> None:
        super().__init__(program, function, is_callee, plan, function in tiers.hot)
        self.tiers, self.cheap_masks = tiers, cheap_masks
        self.inlines_elementary = True
        self.width = 0  # 0 outside a vector loop
        self.mask: LLVMValue | None = None
        self.strides: Strides = {}
        self.first_lanes: dict[Op, LLVMValue] = {}  # of the values with a constant stride
        self.hoisted_checks: set[Op] = set()
        self.accumulators: dict[
            Op, tuple[LLVMValue, int | None]
        ] = {}  # for an ACCUMULATE: the per-lane accumulators, and their first index
        self.products: dict[Op, RunningProduct] = {}
        self.allocation_masks: dict[Op, LLVMValue | None] = {}

    def emit_for(self, op: Op, count: LLVMValue) -> None:
        if self.is_hot and op in self.plan.loops:
            # the trip count was an estimate
            if op.args[0].constant is None and self.plan.is_potentially_long(op):
                work = self.emit_binary("mul", count, int(self.plan.get_iteration_cost(op)) + 1)
                work = self.emit_select(self.emit_binary("lt", count, 0), make_literal(0), work)
                self.write_word(Word.FUEL, self.emit_binary("sub", self.read_word(Word.FUEL), work))
            self._emit_vector_loop(op, count)
        elif count.width:
            longest = self._reduce_max(count)
            with (
                self.open_counted_loop(longest) as counter,
                self._narrow_mask(self.emit_binary("lt", counter, count)),
            ):
                self.values[op.body.index] = counter
                self.emit_scoped_region(op.body)
        else:
            super().emit_for(op, count)

    def _emit_vector_loop(self, loop: Op, count: LLVMValue) -> None:
        constant, inner = loop.args[0].constant, walk_ops(loop.body.ops)
        style = self.tiers.styles[loop]
        self.width = choose_vector_width(loop, self.plan.width, style.interleaves)
        self.inlines_elementary = style.inlines_body
        width, self.strides = self.width, compute_lane_strides(loop)
        self.hoisted_checks = hoist_bounds_checks(self, loop, count, self.strides)
        finish_reductions = self._open_reductions(loop, inner)
        if estimate_trip_count(loop) >= MIN_INTERLEAVED_TRIP_COUNT:
            self.products = {
                op: RunningProduct(self, term)
                for op, term in find_log_terms(loop, self.function.target).items()
            }

        def emit_iteration(first: LLVMValue, masked: bool) -> None:
            self.values[loop.body.index] = self.emit_binary("add", first, self._get_lane_indices())
            self.first_lanes = {loop.body.index: first}
            self.mask = (
                self.emit_binary("lt", self._get_lane_indices(), self.emit_binary("sub", count, first))
                if masked
                else None
            )
            self.emit_scoped_region(loop.body)

        if constant is not None and constant <= width:
            emit_iteration(make_literal(0), constant < width)
        elif self.cheap_masks or not style.has_epilogue or (constant is not None and constant % width == 0):
            with self.open_counted_loop(count, width) as first:
                emit_iteration(first, constant is None or constant % width > 0)
        else:
            full_vector_count = self.emit_binary(
                "and", self.emit_select(self.emit_binary("lt", count, 0), make_literal(0), count), -width
            )
            with self.open_counted_loop(full_vector_count, width) as first:
                emit_iteration(first, False)
            self.inlines_elementary = style.inlines_epilogue
            with self.open_if(self.emit_binary("lt", full_vector_count, count)):
                emit_iteration(full_vector_count, True)
        self.width, self.mask, self.strides = 0, None, {}
        with self.open_if(self.emit_binary("lt", make_literal(0), count)):
            finish_reductions()
            for op, product in self.products.items():
                self.add_to_memory(self.get_pointer(op.args[0]), product.emit_total(width))
        self.products = {}

    def emit_op(self, op: Op) -> None:
        if self.strides.get(op):
            self.first_lanes[op] = emit_lane(self, op, self.first_lanes)
        if op in self.hoisted_checks:
            self.values[op] = self.values[op.args[0]]
        elif op in self.products:
            self.products[op].multiply_factors(lambda: self._emit_ops([*self.products[op].term.steps, op]))
        elif not self.products or not any(op in product.term.steps for product in self.products.values()):
            super().emit_op(op)

    def _emit_ops(self, ops: list[Op]) -> None:
        for op in ops:
            super().emit_op(op)

    def _get_lane_indices(self) -> LLVMValue:
        return LLVMValue(f"<{', '.join(f'i64 {lane}' for lane in range(self.width))}>", int, self.width)

    def emit_arithmetic(self, op: Op, args: Sequence[LLVMValue]) -> LLVMValue:
        if not (
            op.code is opcodes.MATH and op.primitive.name in ELEMENTARY and any(arg.width for arg in args)
        ):
            return super().emit_arithmetic(op, args)
        if self.inlines_elementary:
            return self._expand_elementary(op, args)
        args = [self.broadcast_value(arg, self.width) for arg in args]
        if lower_elementary(op.primitive.name, len(args))[2]:  # an inactive lane must not take the slow path
            args = [self.fill_inactive_lanes(arg, 1.0) for arg in args]
        name = f"{args[0].type} @{op.primitive.name}.{args[0].suffix}"
        if name not in self.program.elementary_functions:
            self.program.elementary_functions.add(name)
            params = [arg._replace(name=f"%p{position}") for position, arg in enumerate(args)]
            mask, self.mask = self.mask, None
            with self.open_nested_function():
                self.emit_instruction(f"ret {self._expand_elementary(op, params)}")
                self.add_definition(f"fastcc {name}", params, "willreturn memory(none)")
            self.mask = mask
        return self.emit_value(f"call fastcc {name}({', '.join(map(str, args))})", float, self.width)

    def _expand_elementary(self, op: Op, args: Sequence[LLVMValue]) -> LLVMValue:
        function, result, in_domain = lower_elementary(op.primitive.name, len(args))
        self.values.update(zip(function.params, args))
        self.emit_region(function.body)
        if in_domain is None:
            return self.values[result]
        memory, out_of_domain = (
            self.spill_vector(self.values[result]),
            self.emit_binary("xor", self.values[in_domain], True),
        )
        out_of_domain = self.fill_inactive_lanes(out_of_domain, False)
        with self.open_if(self.reduce_any(out_of_domain)):
            self.store_value(
                memory,
                self.emit_select(out_of_domain, super().emit_arithmetic(op, args), self.values[result]),
            )
        return self.load_value(memory, float, self.width)

    # Masks

    def fill_inactive_lanes(self, value: LLVMValue, neutral: Any) -> LLVMValue:
        """Return `value` in the active lanes and `neutral` in the others."""
        return (
            self.emit_select(self.mask, value, make_literal(neutral))
            if self.mask
            else self.broadcast_value(value, self.width)
        )

    @contextmanager
    def _narrow_mask(self, condition: LLVMValue) -> Iterator[None]:
        """Restrict the mask to lanes where `condition` holds, and skip the block if there are none."""
        outer, self.mask = self.mask, self.fill_inactive_lanes(condition, False)
        with self.open_if(self.reduce_any(self.mask)):
            yield
        self.mask = outer

    def emit_if(self, op: Op, condition: LLVMValue) -> None:
        if not condition.width:
            super().emit_if(op, condition)
            return
        for region, side in zip(op.regions, (condition, self.emit_binary("xor", condition, True))):
            if region.ops:
                with self._narrow_mask(side):
                    self.emit_region(region)

    def emit_while(self, op: Op, continue_flag: LLVMValue) -> None:
        if not self.width:
            super().emit_while(op, continue_flag)
            return
        running = self.spill_vector(make_literal(True, self.width))

        def update_running_lanes() -> LLVMValue:
            lanes = self.fill_inactive_lanes(self.load_value(continue_flag, bool, self.width), False)
            self.store_value(running, lanes)
            return self.reduce_any(lanes)

        with (
            self.open_polled_loop(self.plan.get_iteration_cost(op), update_running_lanes),
            self._narrow_mask(self.load_value(running, bool, self.width)),
        ):
            self.emit_scoped_region(op.body)

    def emit_failure_if(
        self, condition: LLVMValue, message: MessageTemplate, message_values: Sequence[LLVMValue] = ()
    ) -> None:
        if not (condition.width or any(value.width for value in message_values)):
            super().emit_failure_if(condition, message, message_values)
            return
        failing = self.fill_inactive_lanes(condition, False)
        with self.open_cold_block(self.reduce_any(failing)):
            bits = f"i{self.width}"
            packed = self.emit_value(f"bitcast {failing} to {bits}", int)
            wide = self.emit_value(f"zext {bits} {packed.name} to i64", int)
            first = self.call_external("llvm.cttz.i64", [wide, make_literal(False)], int)
            self.emit_failure(message, [self.extract_lane(value, first) for value in message_values])

    # Memory

    def emit_alloc(self, op: Op, size: LLVMValue) -> LLVMValue:
        if not self.width:
            return super().emit_alloc(op, size)
        self.allocation_masks[op] = self.mask
        if op.args[0].code is opcodes.CONST:
            buffer = self.allocate_buffer(op, op.args[0].constant * self.width)
            if op.args[0].constant == 1 and op not in self.buffers.branch_cells:
                # Otherwise a masked store would keep the previous iteration's value live.
                self.store_value(buffer, make_literal(0.0 if op.element_type is float else 0, self.width))
            return buffer
        return self.allocate_in_arena(self.emit_binary("mul", self._reduce_max(size), self.width))

    def _reduce_max(self, value: LLVMValue) -> LLVMValue:
        """Return the maximum of `value` over the active lanes."""
        if not value.width:
            return value
        return self.reduce_lanes("smax", self.fill_inactive_lanes(value, 0))

    def _is_private(self, op: Op) -> bool:
        return op.args[0] in self.strides

    def _get_lane_addresses(self, op: Op, index: LLVMValue) -> tuple[LLVMValue, bool]:
        """Return a vector of addresses or the base of a contiguous access, and whether the lanes are
        reversed.
        """
        base = self.get_pointer(op.args[0])
        if self._is_private(op):
            # LLVM keeps a buffer in registers only if its offsets are plain constants.
            constant = op.args[1].constant
            start = (
                self.emit_binary("mul", index, self.width)
                if constant is None
                else make_literal(constant * self.width)
            )
            return self.get_address(
                base, self.emit_binary("add", start, self._get_lane_indices()) if index.width else start
            ), False
        step = self.strides.get(op.args[1])
        if step in (1, -1):
            first = self.first_lanes[op.args[1]]
            lowest = first if step == 1 else self.emit_binary("sub", first, self.width - 1)
            return self.get_address(base, lowest), step == -1
        return self.get_address(base, self.broadcast_value(index, self.width)), False

    def _reverse_lanes(self, value: LLVMValue, backwards: bool) -> LLVMValue:
        return (
            self.call_external(f"llvm.vector.reverse.{value.suffix}", [value], value.kind, value.width)
            if backwards
            else value
        )

    def _emit_masked_access(
        self,
        operation: str,
        stored_values: list[LLVMValue],
        address: LLVMValue,
        mask: LLVMValue | None,
        kind: Any,
    ) -> Any:
        """Emit a masked memory intrinsic. `stored_values` is empty for a load."""
        example = LLVMValue("zeroinitializer", kind, self.width)
        args = [
            *stored_values,
            address,
            mask or make_literal(True, self.width),
            *([] if stored_values else [example]),
        ]
        name, result = (
            f"llvm.masked.{operation}.{example.suffix}.{address.suffix}",
            "void" if stored_values else example.type,
        )
        self.declarations[name] = f"declare {result} @{name}({', '.join(arg.type for arg in args)})"
        operands = ", ".join(f"{arg.type} align 8 {arg.name}" if arg is address else str(arg) for arg in args)
        instruction = f"call {result} @{name}({operands})"
        return (
            self.emit_instruction(instruction)
            if stored_values
            else self.emit_value(instruction, kind, self.width)
        )

    def _load_vector(self, op: Op, index: LLVMValue, kind: Any) -> LLVMValue:
        address, backwards = self._get_lane_addresses(op, index)
        if address.width and self.mask and not self.cheap_masks:
            # LLVM would branch on each lane. Some lane is active, so the buffer has a first element.
            address = self._get_lane_addresses(op, self.fill_inactive_lanes(index, 0))[0]
            return self.from_word(
                self._emit_masked_access("gather", [], address, None, int if kind is bool else kind), kind
            )
        if not address.width and (not self.mask or self._is_private(op)):
            return self._reverse_lanes(self.load_value(address, kind, self.width), backwards)
        mask = self.mask and self._reverse_lanes(self.mask, backwards)
        words = self._emit_masked_access(
            "gather" if address.width else "load", [], address, mask, int if kind is bool else kind
        )
        return self._reverse_lanes(self.from_word(words, kind), backwards)

    def _store_vector(self, op: Op, index: LLVMValue, value: LLVMValue) -> None:
        (address, backwards), value = (
            self._get_lane_addresses(op, index),
            self.broadcast_value(value, self.width),
        )
        if self._is_private(op) and not address.width:
            is_only_store = op.args[0] in self.buffers.branch_cells
            if self.mask and self.mask != self.allocation_masks[op.args[0]] and not is_only_store:
                value = self.emit_select(self.mask, value, self.load_value(address, value.kind, self.width))
            self.store_value(address, value)
        elif not (address.width or self.mask):
            self.store_value(address, self._reverse_lanes(value, backwards))
        else:
            value, mask = (
                self._reverse_lanes(self.to_word(value), backwards),
                self.mask and self._reverse_lanes(self.mask, backwards),
            )
            self._emit_masked_access(
                "scatter" if address.width else "store", [value], address, mask, value.kind
            )

    def emit_load(self, op: Op, buffer: LLVMValue, index: LLVMValue) -> LLVMValue:
        if index.width or self._is_private(op):
            return self._load_vector(op, index, op.type)
        return super().emit_load(op, buffer, index)

    def emit_store(self, op: Op, buffer: LLVMValue, index: LLVMValue, value: LLVMValue) -> None:
        if self.width:
            self._store_vector(op, index, value)
        else:
            super().emit_store(op, buffer, index, value)

    def emit_accumulate(self, op: Op, buffer: LLVMValue, index: LLVMValue, value: LLVMValue) -> None:
        if not self.width:
            super().emit_accumulate(op, buffer, index, value)
        elif op in self.accumulators:
            totals, first = self.accumulators[op]
            if first is not None:
                totals = self.get_address(
                    totals, self.emit_binary("mul", self.emit_binary("sub", index, first), self.width)
                )
            old = self.load_value(totals, value.kind, self.width)
            new = self.emit_binary("add", old, value)
            self.store_value(totals, self.emit_select(self.mask, new, old) if self.mask else new)
        elif self._is_private(op) or self.strides.get(op.args[1]):
            self._store_vector(
                op, index, self.emit_binary("add", self._load_vector(op, index, value.kind), value)
            )
        elif not index.width:
            self.add_to_memory(
                self.get_element_address(op, buffer, index),
                self._reduce_sum(self.fill_inactive_lanes(value, value.kind())),
            )
        else:
            self._emit_scatter_add(op, buffer, index, self.fill_inactive_lanes(value, value.kind()))

    def _emit_scatter_add(self, op: Op, buffer: LLVMValue, index: LLVMValue, value: LLVMValue) -> None:
        """Accumulate lane by lane, since indices may conflict, or by one reduction if all are equal."""
        index = self.fill_inactive_lanes(index, 0)
        first = self.extract_lane(index, 0)

        def add_reduced() -> None:
            self.add_to_memory(self.get_element_address(op, buffer, first), self._reduce_sum(value))

        with self.open_if(self.reduce_any(self.emit_binary("ne", index, first)), add_reduced):
            for lane in range(self.width):
                self.add_to_memory(
                    self.get_element_address(op, buffer, self.extract_lane(index, lane)),
                    self.extract_lane(value, lane),
                )

    def _reduce_sum(self, value: LLVMValue) -> LLVMValue:
        return self.reduce_lanes("add" if value.kind is int else "fadd", value)

    @contextmanager
    def _iterate_totals(
        self, totals: LLVMValue, size: int, width: int
    ) -> Iterator[tuple[LLVMValue, LLVMValue]]:
        """Yield each accumulator's index and address.

        A single one gets no loop, so it can stay in a register.
        """
        if size == 1:
            yield make_literal(0), totals
        else:
            with self.open_counted_loop(make_literal(size)) as position:
                yield position, self.get_address(totals, self.emit_binary("mul", position, width))

    def _open_reductions(self, loop: Op, inner: list[Op]) -> Callable[[], None]:
        """Allocate per-lane accumulators for the reductions of `loop`.

        Return a function that combines them.
        """
        width, reductions = self.width, {}
        for op in inner:
            if op.code is not opcodes.ACCUMULATE or self._is_private(op) or op.args[1] in self.strides:
                continue
            (buffer, index, value), fixed = op.args, op.args[1].parent.depth <= loop.parent.depth
            if not has_private_sum(op, loop):
                continue
            key = (buffer, get_affine_form(index) if fixed else (index.low, index.high))
            if key not in reductions:
                size = 1 if fixed else index.high - index.low + 1
                totals = self.emit_alloca(size * width)
                with self._iterate_totals(totals, size, width) as (_, address):
                    self.store_value(address, make_literal(value.type(), width))
                reductions[key] = (
                    op,
                    totals,
                    size,
                    self.get_value(index) if fixed else make_literal(index.low),
                )
            self.accumulators[op] = reductions[key][1], None if fixed else index.low

        def finish_reductions() -> None:
            for op, totals, size, first in reductions.values():
                with self._iterate_totals(totals, size, width) as (position, address):
                    total = self._reduce_sum(self.load_value(address, op.args[2].type, width))
                    with self.open_if(
                        self.emit_binary("ne", total, total.kind())
                    ):  # otherwise the index may be invalid
                        offset = self.emit_binary("add", first, position)
                        self.add_to_memory(self.get_address(self.get_pointer(op.args[0]), offset), total)

        return finish_reductions
