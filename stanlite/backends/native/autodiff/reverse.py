"""Reverse-mode differentiation.

Each active buffer has a shadow buffer that holds the adjoints of its elements. The adjoint of a term added to
the target is 1, so a loop or branch with no other active output is a sink: each iteration is reversed
immediately after it runs, and needs no tape. Everything else is reversed at the end of the function.
"""

from collections.abc import Callable, Iterator
from typing import Any

from stanlite.backends.native.analysis.activity import find_active_ops
from stanlite.backends.native.analysis.dependence import WriteOrder, is_only_accumulated, is_parallel
from stanlite.backends.native.autodiff.linearize import linearize_function
from stanlite.backends.native.autodiff.tape import Tape
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder, insert_at
from stanlite.backends.native.ir.insertions import Insertions
from stanlite.backends.native.ir.ops import (
    ROOT_REGION,
    IRFunction,
    IRRegion,
    Op,
    Pointer,
    get_read_buffers,
    get_written_buffers,
    infer_written_params,
    make_constant,
    walk_ops,
)

Callees = dict[tuple[IRFunction, tuple[bool, ...]], tuple[IRFunction, IRFunction]]
"""The forward and backward functions of each callee, for each set of active parameters."""


def differentiate_function(function: IRFunction, x: Op, gradient: Op, target: Op, optimize: bool) -> None:
    """Make the function also add to `gradient` the derivative of `target` with respect to `x`."""
    linearize_function(function, [x], [target], optimize)
    state = _AdjointState(function, find_active_ops(function, [x], [target]), {}, optimize)
    state.shadows[x] = gradient
    if is_only_accumulated(function, target):
        state.unit_adjoint_buffer = target
    else:
        with insert_at(function.body, 0) as builder:
            state.shadows[target] = builder.emit_cell(1.0)
    state.differentiate_region(function.body)
    infer_written_params(function)


def zero_outputs(function: IRFunction, gradient: Op, target: Op, dimension: int) -> None:
    """Make `function` begin by zeroing `target` and the `dimension` elements of `gradient`."""
    with insert_at(function.body, 0) as builder:
        builder.emit_store(target, 0, 0.0)
        with builder.open_for(dimension) as index:
            builder.emit_store(gradient, index, 0.0)


class _AdjointState:
    """The state shared by the reverse sweeps of one function."""

    def __init__(self, function: IRFunction, active_ops: set[Op], callees: Callees, optimize: bool) -> None:
        self.active, self.callees, self.optimize = active_ops, callees, optimize
        self.write_order = WriteOrder(function.body.ops)
        self.unit_adjoint_buffer: Op | None = None  # the buffer whose adjoint is always 1
        self.shadows: dict[Op, Op] = {}  # of buffers, and of values that are used in inner regions

    def differentiate_region(self, region: IRRegion) -> None:
        """Append the reverse sweep of `region` to it."""
        forward, insertions = list(region.ops), Insertions()
        for op in forward:
            if op.code is opcodes.ALLOC and op in self.active:
                with insertions.build_beside(op, is_after=True) as builder:
                    self.shadows[op] = builder.emit_zeros(op.args[0])
        insertions.apply()
        sinks = {op for op in forward if self._is_sink(op)}
        for op in forward:
            if op in sinks:
                for inner in op.regions:
                    self.differentiate_region(inner)
                if op.code is opcodes.FOR:
                    op.attr = op.loop_info._replace(consumes_tape=True)
        _ReverseSweep(self, region, Builder(region)).reverse_ops([op for op in forward if op not in sinks])

    def _is_sink(self, op: Op) -> bool:
        if not (op.regions and self.unit_adjoint_buffer and self.optimize):
            return False
        inner, start = walk_ops([op]), self.write_order.position[op]

        def find_external_buffers(get_buffers: Callable[[Op], Any]) -> set[Op]:
            buffers = {buffer for item in inner for buffer in get_buffers(item)} & self.active
            return {buffer for buffer in buffers if buffer.parent.depth <= op.parent.depth}

        # Reversing a later write would consume the adjoint that the sink had added to the shadow.
        return find_external_buffers(get_written_buffers) == {self.unit_adjoint_buffer} and all(
            buffer.code is not opcodes.DEFERRED_BUFFER
            and all(
                self.write_order.position[write] < start for write in self.write_order.writers[buffer][-1:]
            )
            for buffer in find_external_buffers(get_read_buffers)
        )

    def split_callee(
        self, callee: IRFunction, active_flags: tuple[bool, ...]
    ) -> tuple[IRFunction, IRFunction]:
        """Return forward and backward functions for `callee`.

        The latter takes each active parameter's shadow.
        """
        if (callee, active_flags) not in self.callees:
            name = f"{callee.name}.{len(self.callees)}"
            forward, backward = IRFunction(f"{name}.forward", callee.params), IRFunction(f"{name}.backward")
            self.callees[callee, active_flags] = forward, backward
            forward.body, forward.written_params = callee.body, callee.written_params
            params = [param for param, is_active in zip(callee.params, active_flags) if is_active]
            outputs = [param for param in params if callee.params.index(param) in callee.written_params]
            backward.params = [Op(opcodes.PARAM, Pointer, (), float) for _ in params]
            backward.written_params = set(range(len(params)))
            linearize_function(forward, params, outputs, self.optimize)
            inner = _AdjointState(
                forward, find_active_ops(forward, params, outputs), self.callees, self.optimize
            )
            inner.shadows.update(zip(params, backward.params))
            _ReverseSweep(inner, forward.body, Builder(backward.body)).reverse_ops(list(forward.body.ops))
        return self.callees[callee, active_flags]


class _ReverseSweep:
    """Emits the reverse sweep of one region, including nested regions other than sinks."""

    def __init__(self, state: _AdjointState, top: IRRegion, builder: Builder) -> None:
        self.state, self.builder = state, builder
        self.active, self.shadows = state.active, state.shadows
        self.tape = Tape(top, builder, state.write_order)
        self.pending: dict[Op, Op] = {}  # adjoints accumulated in the region that defines the value

    def reverse_ops(self, ops: list[Op]) -> None:
        factors = [
            arg
            for op in walk_ops(ops)
            if op.code in (opcodes.MUL, opcodes.LINEAR) and op in self.active
            for arg in (op.args if op.code is opcodes.MUL else op.args[2::2])
        ]
        top = self.tape.top
        self.tape.plan_restores(
            [op for op in factors if op.code is opcodes.LOAD and op.parent.is_within(top)]
        )
        self._reverse_region(top, ops)
        self.tape.insertions.apply()

    def _reverse_region(self, region: IRRegion, ops: list[Op]) -> None:
        self.tape.reverse_regions[region] = self.builder.region
        for op in ops:
            if (
                op.code in (opcodes.ALLOC, opcodes.DEFERRED_BUFFER)
                and op in self.active
                and op not in self.shadows
            ):
                size = op.args[0] if op.args else Builder(region).append_op(opcodes.LENGTH, int, [op])
                self.builder.location = op.adjoint_location
                self.shadows[op] = self.builder.emit_zeros(self.tape(size))
        for op in reversed(ops):
            self.builder.location = op.adjoint_location
            if op.regions:
                if self._has_reverse(op):
                    _REGION_REVERSERS[op.code](self, op)
            elif op.type is float:
                if adjoint := self._take_adjoint(op):
                    for operand, contribution in self._compute_adjoints(op, adjoint):
                        self._add_adjoint(operand, contribution)
            elif self._has_reverse(op):
                (self._reverse_call if op.code is opcodes.CALL else self._reverse_write)(op)

    def _has_reverse(self, op: Op) -> bool:
        if op.code is opcodes.ALLOCATE_DEFERRED:
            return False
        for region in op.regions:
            for inner in region.ops:
                if self._has_reverse(inner):
                    return True
        return (
            op in self.tape.restored_stores
            or (op.type is float and op in self.active)
            or not self.active.isdisjoint(get_written_buffers(op))
        )

    # Adjoints of values

    def _add_adjoint(self, value: Op, contribution: Op) -> None:
        if self.tape.reverse_regions.get(value.parent) is self.builder.region:
            self.pending[value] = (
                self.builder.emit_op(opcodes.ADD, self.pending[value], contribution)
                if value in self.pending
                else contribution
            )
            return
        if value not in self.shadows:
            cell = self.shadows[value] = Op(opcodes.ALLOC, Pointer, [make_constant(1)], float)
            defining_region = self.tape.reverse_regions.get(value.parent, value.parent)
            assert defining_region is not ROOT_REGION
            defining_region.insert_ops(
                0, cell, Op(opcodes.STORE, None, [cell, make_constant(0), make_constant(0.0)])
            )
        self.builder.emit_accumulate(self.shadows[value], 0, contribution)

    def _take_adjoint(self, value: Op) -> Op | None:
        adjoint = self.pending.pop(value, None)
        if value not in self.shadows:
            return adjoint
        gathered = self.builder.emit_load(self.shadows[value])
        return self.builder.emit_op(opcodes.ADD, adjoint, gathered) if adjoint else gathered

    def _compute_adjoints(self, op: Op, adjoint: Op) -> Iterator[tuple[Op, Op]]:
        """Yield each active operand of `op` with its contribution from `adjoint`."""
        if op.code is opcodes.LOAD:
            self.builder.emit_accumulate(self.shadows[op.args[0]], self.tape(op.args[1]), adjoint)
            return
        for position, operand in enumerate(op.args):
            if operand in self.active and (op.code is not opcodes.LINEAR or position % 2):
                contribution = self._compute_adjoint(op, position, adjoint)
                if op.speculative and op.code in (
                    opcodes.MUL,
                    opcodes.DIV,
                    opcodes.LINEAR,
                ):  # its partial may be NaN where the result is unused
                    contribution = self.builder.emit_op(
                        opcodes.SELECT, self.builder.emit_op(opcodes.EQ, adjoint, 0.0), 0.0, contribution
                    )
                yield operand, contribution

    def _compute_adjoint(self, op: Op, position: int, adjoint: Op) -> Op:
        emit_op, tape = self.builder.emit_op, self.tape
        match op.code, position:
            case (opcodes.ADD, _) | (opcodes.SUB, 0):
                return adjoint
            case (opcodes.SUB, 1) | (opcodes.NEG, 0):
                return emit_op(opcodes.NEG, adjoint)
            case opcodes.MUL, _:
                return emit_op(opcodes.MUL, adjoint, tape(op.args[1 - position]))
            case opcodes.DIV, 0:
                return emit_op(opcodes.MUL, adjoint, emit_op(opcodes.DIV, 1.0, tape(op.args[1])))
            case opcodes.DIV, 1:
                return emit_op(
                    opcodes.NEG, emit_op(opcodes.MUL, self._compute_adjoint(op, 0, adjoint), tape(op))
                )
            case opcodes.ABS, 0:
                x = tape(op.args[0])
                return emit_op(
                    opcodes.SELECT,
                    emit_op(opcodes.LT, x, 0.0),
                    emit_op(opcodes.NEG, adjoint),
                    emit_op(opcodes.SELECT, emit_op(opcodes.EQ, x, 0.0), 0.0, adjoint),
                )
            case opcodes.SELECT, _:
                return emit_op(
                    opcodes.SELECT, tape(op.args[0]), *((adjoint, 0.0) if position == 1 else (0.0, adjoint))
                )
            case opcodes.LINEAR, _:
                return emit_op(opcodes.MUL, adjoint, tape(op.args[position + 1]))
        raise AssertionError(f"no derivative for {op}")

    # Memory and calls

    def _reverse_write(self, op: Op) -> None:
        buffer, index, value = op.args
        if buffer is self.state.unit_adjoint_buffer:
            adjoint = self.builder.get_constant(1.0)
        elif buffer in self.active:
            adjoint = self.builder.emit_load(self.shadows[buffer], self.tape(index))
            if op.code is opcodes.STORE:
                self.builder.emit_store(self.shadows[buffer], self.tape(index), 0.0)
        if buffer in self.active and value in self.active:
            self._add_adjoint(value, adjoint)
        if op in self.tape.restored_stores:
            old = self.tape.insertions.insert_before(op, Op(opcodes.LOAD, value.type, [buffer, index]))
            self.builder.emit_store(self.tape(buffer), self.tape(index), self.tape(old))

    def _reverse_call(self, op: Op) -> None:
        active_args = [arg for arg in op.args if arg in self.active]
        op.attr, backward = self.state.split_callee(op.callee, tuple(arg in self.active for arg in op.args))
        shadows = [
            self.shadows[arg] if arg.type is Pointer else self.builder.emit_cell(0.0) for arg in active_args
        ]
        self.builder.emit_opaque(opcodes.CALL, None, shadows, backward)
        for arg, shadow in zip(active_args, shadows):
            if arg.type is float:
                self._add_adjoint(arg, self.builder.emit_load(shadow))

    # Regions

    def _reverse_if(self, op: Op) -> None:
        with self.builder.open_branch(self.tape(op.args[0])) as branch:
            for old, new in zip(op.regions, branch.regions):
                with self.builder.enter_region(new):
                    self._reverse_region(old, list(old.ops))

    def _reverse_for(self, op: Op) -> None:
        count = self.tape(op.args[0])
        any_order = is_parallel(op) and not any(
            inner.code is opcodes.WHILE for inner in walk_ops(op.body.ops)
        )
        with self.builder.open_for(count, op.loop_info._replace(independent=False)) as counter:
            last = self.builder.emit_op(opcodes.SUB, count, 1)
            self.tape.recovered[op.body.index] = (
                counter if any_order else self.builder.emit_op(opcodes.SUB, last, counter)
            )
            self._reverse_region(op.body, list(op.body.ops))

    def _reverse_while(self, op: Op) -> None:
        ops, insertions = list(op.body.ops), self.tape.insertions
        with insertions.build_beside(op) as builder:
            cell = builder.emit_cell(0)
        Builder(op.body).emit_accumulate(cell, 0, 1)
        count = insertions.insert_after(op, Op(opcodes.LOAD, int, [cell, make_constant(0)]))
        with self.builder.open_for(self.tape(count)):
            self._reverse_region(op.body, ops)


_REGION_REVERSERS = {
    opcodes.IF: _ReverseSweep._reverse_if,
    opcodes.FOR: _ReverseSweep._reverse_for,
    opcodes.WHILE: _ReverseSweep._reverse_while,
}
