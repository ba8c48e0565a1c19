"""The intermediate representation: a tree of regions, with scalars as SSA values and arrays as flat buffers.

Regions have no results. A scalar leaves one through a cell, which is a buffer of one element. `opcodes.py`
lists the operations.

Every index of a load or store is either proved to be in range or computed from a CHECK_BOUNDS, so no schedule
that respects data dependences can access memory outside a buffer.
"""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import WRITES, Opcode
from stanlite.backends.native.runtime.abi import MessageTemplate
from stanlite.backends.native.runtime.markers import REVERSE_PASS, Location
from stanlite.dsl.scalars import Primitive

INT_MIN, INT_MAX = -(2**63), 2**63 - 1

_CALLS = frozenset({opcodes.CALL, opcodes.FOREIGN})
_READS_FIRST_OPERAND = frozenset({opcodes.LOAD, opcodes.WHILE, opcodes.LENGTH, opcodes.COMPRESS_ROWS})
_WRITES_FIRST_OPERAND = WRITES | {opcodes.ALLOCATE_DEFERRED, opcodes.COMPRESS_ROWS}
_WRITERS = _WRITES_FIRST_OPERAND | _CALLS


class Pointer:
    """The type of a buffer or a generator. The other types are `float`, `int` and `bool`."""


class LoopInfo(NamedTuple):
    """The attribute of a `for` operation."""

    independent: bool = False  # the source asserts that iterations are independent
    nonempty: bool = False
    consumes_tape: bool = False  # each iteration consumes the tape that it writes
    iterates_rows: bool = (
        False  # it iterates over a table, so its trip count is likely to be near its upper bound
    )


class Op:
    """An operation, and its result if it has one.

    `attr` is a union tagged by `code`. The names annotated below are typed views of it.
    """

    __slots__ = (
        "affine",
        "args",
        "attr",
        "code",
        "constant",
        "high",
        "location",
        "low",
        "parent",
        "regions",
        "speculative",
        "type",
    )

    if TYPE_CHECKING:
        element_type: builtins.type  # of ALLOC, DEFERRED_BUFFER and a pointer PARAM
        primitive: Primitive  # of MATH
        message: MessageTemplate  # of CHECK, CHECK_BOUNDS and WRITE
        callee: IRFunction  # of CALL
        loop_info: LoopInfo  # of FOR
        argument_count: int  # of FOREIGN; the remaining operands are its indirect arrays

    def __init__(
        self,
        code: Opcode,
        kind: Any = None,
        args: Sequence[Op] = (),
        attr: Attribute = None,
        location: Location | None = None,
    ) -> None:
        self.code = code
        self.type = kind
        self.args = tuple(args)
        self.attr = attr
        self.location = location  # None stands for that of the preceding operation
        self.constant: Any = None  # the value of a CONST
        self.parent: IRRegion = ROOT_REGION
        self.regions: tuple[IRRegion, ...] = ()
        self.speculative = False  # it may run where the source would not, so its derivative may be NaN
        self.low, self.high = INT_MIN, INT_MAX
        self.affine: Any = None

    @property
    def body(self) -> IRRegion:
        return self.regions[0]

    @property
    def adjoint_location(self) -> Location | None:
        return None if self.location is None else (*self.location, REVERSE_PASS)

    def __repr__(self) -> str:
        return repr(self.constant) if self.code is opcodes.CONST else f"<{self.code}>"


# Each view shares the descriptor of `attr`, so it is as fast as a slot. A property would slow every pass.
for _view in ("element_type", "primitive", "message", "callee", "loop_info", "argument_count"):
    setattr(Op, _view, vars(Op)["attr"])


class IRRegion:
    """A list of operations, which can use the values defined before them here and in enclosing regions."""

    __slots__ = ("depth", opcodes.INDEX, "ops", "owner")

    def __init__(self, owner: Op | None = None, depth: int = 0) -> None:
        self.owner: Any = owner
        self.depth = depth
        self.ops: list[Op] = []
        self.index: Any = None

    def insert_ops(self, position: int, *ops: Op) -> None:
        for op in ops:
            op.parent = self
        self.ops[position:position] = ops

    def append(self, op: Op) -> Op:
        op.parent = self
        self.ops.append(op)
        return op

    def is_within(self, other: IRRegion) -> bool:
        """Return whether this region is `other` or is nested in it."""
        region = self
        while region.depth > other.depth:
            region = region.owner.parent
        return region is other


ROOT_REGION = IRRegion()
"""The parent of constants and parameters."""


class IRFunction:
    """A body with parameters. Its results are what it writes to buffers among them."""

    def __init__(self, name: str, params: Iterable[Op] = ()) -> None:
        self.name = name
        self.params = list(params)
        self.body = IRRegion()
        self.written_params: set[int] = set()  # the positions of the parameters that it may write
        self.target: Op | None = None  # the buffer that holds a log density
        self.cost = 100.0  # in additions: the fuel that a call consumes
        self.is_chunk = False  # if true, a call's first argument is the number of chunks to run, in any order

    def __str__(self) -> str:
        names: dict[Op, str] = {}

        def format_value(op: Op) -> str:
            return repr(op.constant) if op.code is opcodes.CONST else names.setdefault(op, f"%{len(names)}")

        def format_region(region: IRRegion) -> Iterator[str]:
            for op in region.ops:
                label = f".{op.attr.name}" if isinstance(op.attr, Primitive | IRFunction) else ""
                value = op.body.index if op.code is opcodes.FOR else op
                result = f"{format_value(value)} = " if value.type else ""
                operands = ", ".join(map(format_value, op.args))
                yield f"{'  ' * (region.depth + 1)}{result}{op.code}{label} {operands}"
                for number, inner in enumerate(op.regions):
                    yield from [f"{'  ' * inner.depth}else"] * bool(number and inner.ops)
                    yield from format_region(inner)

        return "\n".join(
            [f"{self.name}({', '.join(map(format_value, self.params))})", *format_region(self.body)]
        )


Attribute: TypeAlias = type | Primitive | MessageTemplate | IRFunction | LoopInfo | int | None


def make_constant(value: Any) -> Op:
    op = Op(opcodes.CONST, type(value))
    op.constant = value
    if op.type is int:
        op.constant = op.low = op.high = (value - INT_MIN) % 2**64 + INT_MIN
    return op


def walk_ops(ops: Iterable[Op]) -> list[Op]:
    """Return `ops` and all nested operations, in preorder."""
    results: list[Op] = []
    _extend_preorder(results, ops)
    return results


def _extend_preorder(results: list[Op], ops: Iterable[Op]) -> None:
    for op in ops:
        results.append(op)
        if op.regions:
            for region in op.regions:
                _extend_preorder(results, region.ops)


def iterate_ancestors(op: Op, top: IRRegion | None = None) -> Iterator[Op]:
    """Yield the operations that enclose `op`, innermost first, up to those directly in `top`."""
    while op.parent is not top and op.parent.owner:
        op = op.parent.owner
        yield op


def get_read_buffers(op: Op) -> Sequence[Op]:
    """Return the buffers that `op` reads, excluding its regions."""
    if op.code in _READS_FIRST_OPERAND:
        return op.args[:1]
    return [arg for arg in op.args if arg.type is Pointer] if op.code in _CALLS else ()


def get_written_buffers(op: Op) -> Sequence[Op]:
    """Return the buffers that `op` may write, excluding its regions."""
    if op.code in _WRITES_FIRST_OPERAND:
        return op.args[:1]
    if op.code not in _CALLS:
        return ()
    if op.code is opcodes.CALL:
        return [op.args[position] for position in op.callee.written_params]
    return get_read_buffers(op)


def find_writers(ops: Iterable[Op]) -> dict[Op, list[Op]]:
    """Return, for each buffer, the operations among `ops` that may write it."""
    writers = defaultdict(list)
    for op in ops:
        if op.code in _WRITERS:
            for buffer in get_written_buffers(op):
                writers[buffer].append(op)
    return writers


def get_fixed_size(buffer: Op) -> int | None:
    """Return the size of a local `buffer` if it is a compile-time constant, and otherwise None."""
    return buffer.args[0].constant if buffer.code is opcodes.ALLOC else None


def is_nonempty_loop(loop: Op) -> bool:
    return loop.code is opcodes.WHILE or loop.loop_info.nonempty or loop.args[0].low > 0


def find_reachable_functions(function: IRFunction) -> list[IRFunction]:
    """Return `function` and its transitive callees."""
    functions = [function]
    for caller in functions:
        functions += dict.fromkeys(
            op.callee
            for op in walk_ops(caller.body.ops)
            if op.code is opcodes.CALL and op.callee not in functions
        )
    return functions


def infer_written_params(function: IRFunction) -> None:
    """Set `written_params` of `function` and its transitive callees, by fixed-point iteration."""
    functions, changed = find_reachable_functions(function), True
    writers = {
        callee: [op for op in walk_ops(callee.body.ops) if op.code in _WRITERS] for callee in functions
    }
    while changed:
        changed = False
        for callee in reversed(functions):
            buffers = {buffer for op in writers[callee] for buffer in get_written_buffers(op)}
            written = {position for position, param in enumerate(callee.params) if param in buffers}
            changed |= written != callee.written_params
            callee.written_params = written
