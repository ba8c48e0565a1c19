"""Appends operations to a region, with local optimisation.

The builder performs constant folding, common subexpression elimination, store-to-load forwarding, dead store
elimination and loop-invariant code motion. Every pass that copies code through it gets these too.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stanlite.backends.native.ir import folding, opcodes
from stanlite.backends.native.ir.contents import BufferContents, KnownElement
from stanlite.backends.native.ir.integer_ranges import infer_range, is_always_less
from stanlite.backends.native.ir.opcodes import LOOPS, Opcode
from stanlite.backends.native.ir.ops import (
    Attribute,
    IRRegion,
    LoopInfo,
    Op,
    Pointer,
    get_fixed_size,
    is_nonempty_loop,
    make_constant,
)
from stanlite.backends.native.runtime.abi import MessageTemplate
from stanlite.backends.native.runtime.markers import Location

_CASTS = frozenset({opcodes.CONVERT, opcodes.BITCAST})
_BOOLEAN_OPCODES = frozenset({opcodes.LT, opcodes.LE, opcodes.EQ, opcodes.NE, opcodes.NOT})


@dataclass(slots=True)
class _BuilderScope:
    region: IRRegion
    is_loop: bool = False
    always_runs: bool = True  # it runs whenever its parent does
    writes: set[Op] | None = None  # of a loop: the buffers that it writes, if known
    may_print: bool = True  # of a loop: if true, checks cannot be hoisted out of it


class Builder:
    def __init__(self, region: IRRegion, location: Location | None = None) -> None:
        self._scopes = [_BuilderScope(region)]
        self._base_depth = region.depth
        self._values: dict[Any, Op] = {}
        self._contents: dict[Op, BufferContents] = defaultdict(BufferContents)
        self._loop_count = 0  # of the open scopes
        self._removed_count = 0  # of dead stores
        self.region = region  # the insertion point
        self.location = location  # of new operations
        self.speculating = False

    def is_open(self, region: IRRegion) -> bool:
        """Return whether values defined in `region` are in scope at the insertion point."""
        if region is self.region:
            return True
        level = region.depth - self._base_depth
        return 0 <= level < len(self._scopes) and self._scopes[level].region is region

    def get_constant(self, value: Any) -> Op:
        """Return the constant for the number `value`, or `value` itself if it is an operation."""
        if isinstance(value, Op):
            return value
        key = repr(value)
        return self._values.get(key) or self._values.setdefault(key, make_constant(value))

    def append_op(self, code: Opcode, kind: Any = None, args: Any = (), attr: Attribute = None) -> Op:
        """Append an operation without optimising it."""
        return self.region.append(Op(code, kind, self._to_ops(args), attr, self.location))

    def _to_ops(self, values: Any) -> tuple[Op, ...]:
        for value in values:
            if type(value) is not Op:
                return tuple(map(self.get_constant, values))
        return tuple(values)

    # Arithmetic

    def emit_op(self, code: Opcode, *operands: Any, attr: Attribute = None) -> Op:
        """Emit an arithmetic operation. For CONVERT and BITCAST, `attr` is the result type."""
        return self.emit_arithmetic(code, self._to_ops(operands), attr, False)

    def emit_arithmetic(self, code: Opcode, args: tuple[Op, ...], attr: Attribute, speculative: bool) -> Op:
        kind: Any = bool if code in _BOOLEAN_OPCODES else attr if code in _CASTS else args[-1].type
        if code is opcodes.CONVERT and kind is args[0].type:
            return args[0]
        is_commutative = code in folding.COMMUTATIVE
        if args[0].constant is not None:
            values = [arg.constant for arg in args]
            if None not in values:
                value = folding.fold_constants(code, kind, values, attr)
                if value is not None:
                    return self.get_constant(value)
            elif is_commutative:
                args = args[::-1]
        key = (code, attr, frozenset(args) if is_commutative else args)
        if (op := self._values.get(key)) and self.is_open(op.parent):
            return op
        outer = self.speculating
        speculative = self.speculating = outer or speculative
        simpler = folding.simplify_op(self, code, kind, args, attr)
        self.speculating = outer
        if simpler:
            return simpler
        region, always_runs = self._find_hoist_region(args, True)
        op = self._values[key] = _append_op(region, Op(code, kind, args, attr, self.location))
        op.speculative = speculative or not always_runs
        return op

    def emit_maximum(self, a: Any, b: Any) -> Op:
        return self.emit_op(opcodes.SELECT, self.emit_op(opcodes.LT, a, b), b, a)

    def _find_hoist_region(
        self, args: Any, may_speculate: bool, buffer: Op | None = None, fails: bool = False
    ) -> tuple[IRRegion, bool]:
        """Return the outermost region for an operation on `args`, and whether it is not speculative there."""
        region = self.region
        if not self._loop_count or args[0].parent is region or args[-1].parent is region:
            return region, True
        best = level = len(self._scopes) - 1
        min_level = max([arg.parent.depth for arg in args]) - self._base_depth
        always_runs = best_always_runs = True
        while level > min_level and level:
            scope = self._scopes[level]
            always_runs &= scope.always_runs
            if not (always_runs or may_speculate) or (scope.is_loop and fails and scope.may_print):
                break
            if buffer and scope.is_loop and (scope.writes is None or buffer in scope.writes):
                break
            level -= 1
            if scope.is_loop:
                best, best_always_runs = level, always_runs
        return self._scopes[best].region, best_always_runs

    # Checks

    def emit_check(self, condition: Any, message: MessageTemplate, *message_values: Any) -> None:
        if self.get_constant(condition).constant is not True:
            self._emit_guard(opcodes.CHECK, None, [condition], message, message_values)

    def emit_bounds_check(self, index: Any, limit: Any, message: MessageTemplate, *message_values: Any) -> Op:
        index, limit = self.get_constant(index), self.get_constant(limit)
        if index.low >= 0 and is_always_less(index, limit):
            return index
        return self._emit_guard(opcodes.CHECK_BOUNDS, int, [index, limit], message, message_values)

    def _emit_guard(
        self, code: Opcode, kind: Any, tested: list[Any], message: MessageTemplate, message_values: Any
    ) -> Op:
        args = self._to_ops((*tested, *message_values))
        key = (code, *args[: len(tested)])
        if (op := self._values.get(key)) and self.is_open(op.parent):
            return op
        region, _ = self._find_hoist_region(args, may_speculate=False, fails=True)
        op = self._values[key] = _append_op(region, Op(code, kind, args, message, self.location))
        return op

    # Memory

    def emit_alloc(self, kind: Any, size: Any = 1) -> Op:
        return self.append_op(opcodes.ALLOC, Pointer, [size], kind)

    def emit_cell(self, value: Any) -> Op:
        value = self.get_constant(value)
        cell = self.emit_alloc(value.type)
        self.emit_store(cell, 0, value)
        return cell

    def emit_zeros(self, size: Any, kind: type = float) -> Op:
        if self.get_constant(size).constant == 1:
            return self.emit_cell(kind())
        buffer = self.emit_alloc(kind, size)
        with self.open_for(size) as index:
            self.emit_store(buffer, index, kind())
        return buffer

    def emit_load(self, buffer: Op, index: Any = 0, kind: Any = None, range_source: Op | None = None) -> Op:
        """Emit a load.

        `kind` overrides the element type of `buffer`; `range_source` has the result's range.
        """
        index = self.get_constant(index)
        contents = self._contents[buffer]
        if known := self._find_open_element(contents, index):
            return known.value
        contents.mark_read()
        safe = index.code is opcodes.CONST and 0 <= index.constant < (get_fixed_size(buffer) or 0)
        region, _ = self._find_hoist_region((buffer, index), may_speculate=safe, buffer=buffer)
        op = Op(opcodes.LOAD, kind or buffer.element_type, (buffer, index), None, self.location)
        _append_op(region, op)
        if range_source and not safe:
            op.low, op.high = range_source.low, range_source.high
        contents.set_element(index, KnownElement(op, region, loaded=True))
        return op

    def emit_store(self, buffer: Op, index: Any, value: Any) -> None:
        _, index, value = args = self._to_ops((buffer, index, value))
        contents, region = self._contents[buffer], self.region
        known = self._find_open_element(contents, index)
        contents.invalidate_aliases(index)
        if known and known.loaded and (step := self._match_increment(value, known.value)):
            self.append_op(opcodes.ACCUMULATE, None, (buffer, index, step))
            return
        if known and known.unread_store and known.region is region:
            del region.ops[region.ops.index(known.unread_store, max(known.position - self._removed_count, 0))]
            self._removed_count += 1
        op = region.append(Op(opcodes.STORE, None, args, None, self.location))
        # the caller may read a parameter after an error
        unread = op if buffer.code is opcodes.ALLOC else None
        position = len(region.ops) - 1 + self._removed_count
        contents.set_element(index, KnownElement(value, region, unread, position))

    def emit_accumulate(self, buffer: Op, index: Any, value: Any) -> None:
        _, index, value = args = self._to_ops((buffer, index, value))
        if value.constant == 0:
            return
        contents = self._contents[buffer]
        known = self._find_open_element(contents, index)
        if known and known.unread_store and known.region is self.region:
            self.emit_store(buffer, index, self.emit_op(opcodes.ADD, known.value, value))
            return
        contents.mark_read()
        contents.invalidate_aliases(index)
        self.region.append(Op(opcodes.ACCUMULATE, None, args, None, self.location))

    def _match_increment(self, value: Op, old: Op) -> Op | None:
        """Return the increment if `value` is `old` plus or minus a term, and otherwise None."""
        if value.code is opcodes.ADD and old in value.args:
            return value.args[value.args[0] is old]
        if value.code is opcodes.SUB and value.args[0] is old:
            return self.emit_op(opcodes.NEG, value.args[1])
        return None

    def _find_open_element(self, contents: BufferContents, index: Op) -> KnownElement | None:
        element = contents.find_element(index)
        return element if element and self.is_open(element.region) else None

    def mark_read(self, buffer: Op) -> None:
        """Record that `buffer` may be read, so that earlier stores to it are live."""
        if contents := self._contents.get(buffer):
            contents.mark_read()

    def invalidate_buffer(self, buffer: Op) -> None:
        """Record that `buffer` may be read and written."""
        self._contents.pop(buffer, None)

    def emit_opaque(self, code: Opcode, kind: Any, args: Any, attr: Attribute = None) -> Op:
        """Append an operation that may read and change any buffer among its arguments."""
        op = self.append_op(code, kind, args, attr)
        for arg in op.args:
            self.invalidate_buffer(arg)
        return op

    # Regions. An operation is appended to its parent when complete, so hoisted operations precede it.

    @contextmanager
    def open_branch(self, condition: Any) -> Iterator[Op]:
        """Yield an `if` operation, whose two regions are filled through `enter_region`."""
        op = self._make_compound(opcodes.IF, condition, 2)
        yield op
        self.region.append(op)

    @contextmanager
    def enter_region(
        self, region: IRRegion, writes: set[Op] | None = None, may_print: bool = True
    ) -> Iterator[IRRegion]:
        loop = region.owner.code in LOOPS
        if loop:
            for buffer in list(self._contents) if writes is None else writes:
                self.invalidate_buffer(buffer)
        self._scopes.append(
            _BuilderScope(region, loop, loop and is_nonempty_loop(region.owner), writes, may_print)
        )
        outer, self.region = self.region, region
        self._loop_count += loop
        try:
            yield region
        finally:
            self._scopes.pop()
            self.region = outer
            self._loop_count -= loop

    @contextmanager
    def open_if(self, condition: Any) -> Iterator[IRRegion]:
        with self.open_branch(condition) as op, self.enter_region(op.body):
            yield op.body

    @contextmanager
    def open_for(
        self,
        count: Any,
        loop_info: LoopInfo | None = None,
        writes: set[Op] | None = None,
        may_print: bool = True,
    ) -> Iterator[Op]:
        """Open a `for` loop of `count` iterations, and yield its counter."""
        op = self._make_compound(opcodes.FOR, count, 1)
        op.attr = loop_info or LoopInfo()
        index = op.body.index = Op(opcodes.INDEX, int)
        index.parent, index.low, index.high = op.body, 0, max(0, op.args[0].high - 1)
        with self.enter_region(op.body, writes, may_print):
            yield index
        self.region.append(op)

    @contextmanager
    def open_while(
        self, continue_flag: Op, writes: set[Op] | None = None, may_print: bool = True
    ) -> Iterator[IRRegion]:
        """Open a `while` loop, which runs once and repeats while the cell `continue_flag` is true."""
        op = self._make_compound(opcodes.WHILE, continue_flag, 1)
        self.mark_read(continue_flag)
        with self.enter_region(op.body, writes, may_print):
            yield op.body
        self.region.append(op)

    def _make_compound(self, code: Opcode, argument: Any, regions: int) -> Op:
        op = Op(code, None, [self.get_constant(argument)], None, self.location)
        op.parent = self.region
        op.regions = tuple([IRRegion(op, self.region.depth + 1) for _ in range(regions)])
        return op


def _append_op(region: IRRegion, op: Op) -> Op:
    if op.type is int:
        infer_range(op)
    op.parent = region
    region.ops.append(op)
    return op


@contextmanager
def insert_at(region: IRRegion, position: int) -> Iterator[Builder]:
    """Yield a builder that inserts at `position` in `region`."""
    tail = region.ops[position:]
    del region.ops[position:]
    yield Builder(region)
    region.ops += tail
