"""Lowers a call of a function that is compiled once, apart from its callers, and chooses when to do so."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from stanlite.backends.native.analysis.dependence import is_only_accumulated
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRFunction, IRRegion, Op, Pointer, walk_ops
from stanlite.backends.native.lowering.arguments import CallArguments, is_passed, is_scalar_operand
from stanlite.backends.native.lowering.joins import fill_deferred_buffer
from stanlite.backends.native.lowering.statements import StatementLowerer
from stanlite.backends.native.lowering.switches import SourceContext
from stanlite.backends.native.lowering.symbols import (
    Symbol,
    SymbolicMemory,
    get_scalar_type,
    rebuild_sequence,
)
from stanlite.dsl import Array, Result, get_layout

# Sizes are in IR operations.
MIN_OUTLINED_SIZE = 20  # of one call's code: a smaller function is always inlined
INLINING_BUDGET = 600  # of all of a function's inlined calls: later calls are outlined
_BUDGET_FACTOR = (
    10  # multiplies that budget for a small function, and where fusion or vectorisation would gain
)
_MAX_SMALL_SIZE = 60
_MIN_HOT_TRIP_COUNT, _MIN_HOT_ELEMENT_COUNT = 32, 512


@dataclass
class CallGroup:
    """The calls so far of one function that can share a callee."""

    invariants: list[Hashable]  # what is known of each leaf in all of them
    inlined_size: int = 0
    call_size: int = 0  # of the latest inlined call
    has_loop: bool = False
    is_outlined: bool = False

    def add_inlined_call(self, ops: Sequence[Op], nested_call_count: int) -> None:
        """Record a call that emitted `ops`. Its nested calls count too, since each takes time to lower."""
        self.call_size = len(ops) + nested_call_count
        self.inlined_size += self.call_size
        self.has_loop = any(op.code in opcodes.LOOPS or op.code is opcodes.CALL for op in ops)


@dataclass
class _Callee:
    function: IRFunction
    constant_results: dict[int, Any] = field(default_factory=dict)  # by the index of the output parameter
    needs_target_cell: bool = False  # its first parameter is a log density that it only adds to


class OutliningLowerer(StatementLowerer):
    def __init__(self, region: IRRegion, context: SourceContext, order: int) -> None:
        super().__init__(region, context)
        self.order = order
        self._name_count = self._inlined_call_count = 0
        self._callees: dict[Hashable, _Callee] = {}
        self.call_groups: dict[Hashable, CallGroup] = {}
        self._active_calls: dict[FunctionType, list[int | None] | None] = {}  # the terms in their arguments

    def inline_function(self, function: FunctionType, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def make_unique_name(self, stem: str) -> str:
        self._name_count += 1
        return f"{stem}.{self._name_count}"

    def add_parameter(self, function: IRFunction, kind: Any, element: Any = None) -> Op:
        """Add a parameter to a function. `element` is the type in a buffer."""
        function.params.append(Op(opcodes.PARAM, kind, (), element))
        return function.params[-1]

    def add_size_parameter(self, function: IRFunction) -> Symbol:
        size = self.add_parameter(function, int)
        size.low, size.high = 0, 2**31 - 1
        return Symbol(self, size)

    # The choice between inlining and outlining

    def call_outlined(self, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Call a function marked `outlined`, which receives every number at run time."""
        arguments = CallArguments(self, (args, tuple(keywords.items())), merges_buffers=False)
        assumed = [None if is_scalar_operand(leaf.value) else leaf.known for leaf in arguments.leaves]
        return self._emit_call(function, function.outlined[0], arguments, assumed)

    def call_outlinable(self, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Call a function marked `outlinable`.

        A callee is specialised on the switches in its arguments, and on the constants that all calls with
        those switches have had in common. So a function has few versions.
        """
        arguments = CallArguments(self, (args, tuple(keywords.items())), merges_buffers=True)
        (result,), caller_terms = function.outlinable, self._active_calls.get(function)
        known = [leaf.known for leaf in arguments.leaves]
        if caller_terms is not None:  # a recursion could otherwise compute new terms without end
            known = [None if isinstance(item, int) and item not in caller_terms else item for item in known]
        terms = [item if isinstance(item, int) else None for item in known]
        group = self.call_groups.setdefault(
            (function, self.order, arguments.structure, *terms), CallGroup(known)
        )
        group.invariants = [old if old == new else None for old, new in zip(group.invariants, known)]
        self._active_calls[function] = terms
        try:
            if caller_terms is not None or self._should_outline(group, arguments):
                return self._emit_call(function, result, arguments, group.invariants)
            start, call_count = len(self.builder.region.ops), self._inlined_call_count
            value = self.inline_function(function, args, keywords)
        finally:
            self._active_calls[function] = caller_terms
        group.add_inlined_call(
            walk_ops(self.builder.region.ops[start:]), self._inlined_call_count - call_count
        )
        self._inlined_call_count += 1
        return self._make_placeholder(result) if value is None else value

    def _should_outline(self, group: CallGroup, arguments: CallArguments) -> bool:
        if group.call_size < MIN_OUTLINED_SIZE:
            return False
        sizes = [array.size for array in arguments.arrays if array.kind is float]
        is_hot = any(not isinstance(size, Symbol) and size >= _MIN_HOT_ELEMENT_COUNT for size in sizes) or (
            not group.has_loop and math.prod(self._iterate_trip_counts()) >= _MIN_HOT_TRIP_COUNT
        )
        factor = _BUDGET_FACTOR if is_hot or group.call_size <= _MAX_SMALL_SIZE else 1
        is_over_budget = group.inlined_size >= INLINING_BUDGET * factor
        group.is_outlined |= is_over_budget
        return is_over_budget

    def _iterate_trip_counts(self) -> Iterator[int]:
        """Yield the trip count of each enclosing `for` loop. An unknown one is assumed to be long."""
        region = self.builder.region
        while loop := region.owner:
            if loop.code is opcodes.FOR:
                yield min(loop.args[0].high, _MIN_HOT_TRIP_COUNT)
            region = loop.parent

    def _make_placeholder(self, result: Any) -> Any:
        """Return a value of the type `result`, for the unreachable code after a call that always fails."""
        if result is None:
            return None
        if not isinstance(result, Result):
            return rebuild_sequence(result, [self._make_placeholder(member) for member in result])
        return self.allocate_array((0,) * result.ndim, result.kind) if result.ndim else result.kind()

    # Calls

    def _emit_call(
        self, function: Any, result: Any, arguments: CallArguments, assumed: list[Hashable]
    ) -> Any:
        """Call the version of `function` that makes the assumption in `assumed` about each leaf."""
        key = (function, self.order, arguments.structure, *assumed)
        if key not in self._callees:
            self._callees[key] = _Callee(IRFunction(self.make_unique_name(function.__name__)))
            self._lower_callee(self._callees[key], function, result, arguments, assumed)
        callee = self._callees[key]
        operands = arguments.buffers + [
            self.to_op(leaf.value) for leaf, known in zip(arguments.leaves, assumed) if is_passed(leaf, known)
        ]
        read_result = self._allocate_result(callee, result, operands)
        if callee.needs_target_cell:  # passing the target itself would put the whole density on the tape
            operands[0] = self.builder.emit_cell(0.0)
        self.builder.emit_opaque(opcodes.CALL, None, operands, callee.function)
        if callee.needs_target_cell:
            self.builder.emit_accumulate(arguments.buffers[0], 0, self.builder.emit_load(operands[0]))
        return read_result()

    def _lower_callee(
        self, callee: _Callee, function: Any, result: Any, arguments: CallArguments, assumed: list[Hashable]
    ) -> None:
        leaves = zip(arguments.leaves, assumed)

        def add_parameter(kind: Any, element: Any, origin: Any) -> Op:
            param = self.add_parameter(callee.function, kind, element)
            if origin is not None:
                self.switches.set_origin(param, origin)
            return param

        def receive_leaf(is_size: bool) -> Any:
            leaf, known = next(leaves)
            if not is_passed(leaf, known):
                return leaf.value if known else None
            if is_size:
                return self.add_size_parameter(callee.function)
            return Symbol(self, add_parameter(get_scalar_type(leaf.value), None, known))

        line, self.line = self.line, None
        with self.reopen_region(callee.function.body):
            self.builder.location = ()
            memories = [
                SymbolicMemory(
                    self, add_parameter(Pointer, buffer.element_type, self.switches.get_origin(buffer))
                )
                for buffer in arguments.buffers
            ]
            args, keywords = arguments.rebuild_values(memories, receive_leaf)
            if hasattr(function, "outlinable"):
                args = list(map(_name_array, args, function.__code__.co_varnames))
            self._store_result(callee, result, self.inline_function(function, args, dict(keywords)))
        self.line = line
        if hasattr(function, "outlinable") and args and _is_target(args[0]):
            callee.needs_target_cell = is_only_accumulated(callee.function, args[0].memory.buffer)

    def _store_result(self, callee: _Callee, result: Any, value: Any) -> None:
        """Store `value` in output parameters of `callee`, as `result` describes."""
        if result is None:
            return
        if not isinstance(result, Result):
            for position, member in enumerate(result):
                self._store_result(callee, member, value and value[position])
            return
        memory = SymbolicMemory(self, self.add_parameter(callee.function, Pointer, result.kind))
        for axis in range(result.ndim):
            self._store_result(callee, Result(int), 0 if value is None else value.shape[axis])
        if result.ndim:
            memory.buffer.code = opcodes.DEFERRED_BUFFER
        if value is not None and result.ndim:
            fill_deferred_buffer(self, memory, value, get_layout(result.ndim))
        elif value is not None:
            memory.store(0, value)
            if not isinstance(value, Symbol):
                callee.constant_results[len(callee.function.params) - 1] = result.kind(value)

    def _allocate_result(self, callee: _Callee, result: Any, operands: list[Op]) -> Callable[[], Any]:
        """Append the buffers that `_store_result` writes to `operands`, and return a reader of the result."""
        if result is None:
            return lambda: None
        if not isinstance(result, Result):
            readers = [self._allocate_result(callee, member, operands) for member in result]
            return lambda: rebuild_sequence(result, [read() for read in readers])
        buffer = (
            self.builder.append_op(opcodes.DEFERRED_BUFFER, Pointer, (), result.kind)
            if result.ndim
            else self.builder.emit_alloc(result.kind)
        )
        memory, constant = SymbolicMemory(self, buffer), callee.constant_results.get(len(operands))
        operands.append(buffer)
        extents = [self._allocate_result(callee, Result(int), operands) for _ in range(result.ndim)]
        if not extents:
            return lambda: memory.load(0) if constant is None else constant
        return lambda: Array.from_memory(
            memory, [memory.check_extent(read(), None) for read in extents], get_layout(len(extents))
        )


def _is_target(value: Any) -> bool:
    """Return whether `value` is an array with no axes at the start of its buffer, as a log density is."""
    return isinstance(value, Array) and not (value.ndim or isinstance(value.offset, Symbol) or value.offset)


def _name_array(value: Any, name: str) -> Any:
    """Give an unnamed array the `name` of its parameter, for error messages."""
    if isinstance(value, Array) and value.name is None:
        return Array(value.memory, value.offset, value.shape, value.strides, value.order, name)
    return value
