"""Outlining: replaces structurally identical loops with calls to one function, which LLVM compiles once.

It runs last, because a call would block the other passes from optimising the loops.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.insertions import Insertions
from stanlite.backends.native.ir.opcodes import ORDERED
from stanlite.backends.native.ir.ops import (
    IRFunction,
    IRRegion,
    Op,
    Pointer,
    get_fixed_size,
    infer_written_params,
    walk_ops,
)
from stanlite.backends.native.ir.rewriter import Rewriter

_MIN_COST = 300  # in additions; above it, the overhead of a call is negligible
_MAX_REGISTER_BUFFER_SIZE = 16  # elements; passing a buffer this small would force it out of registers


class RegionOutliner(Rewriter):
    """Copies IR into `function`, adding a parameter for each of the `captured_values`."""

    def __init__(self, function: IRFunction) -> None:
        super().__init__()
        self.function, self.builder = function, Builder(function.body)
        self.captured_values: list[Op] = []

    def map_value(self, old: Op) -> Op:
        if old.code is not opcodes.CONST and old not in self.value_map:
            param = self.value_map[old] = Op(
                opcodes.PARAM, old.type, (), old.element_type if old.type is Pointer else None
            )
            param.low, param.high = old.low, old.high
            self.function.params.append(param)
            self.captured_values.append(old)
        return super().map_value(old)


def outline_duplicate_loops(function: IRFunction, costs: dict[Op, float], vectorised: Container[Op]) -> None:
    def find_candidates(region: IRRegion) -> Iterator[Op]:
        for op in region.ops:
            if op.regions and costs.get(op, 0.0) >= _MIN_COST:
                if op.code is opcodes.FOR and _can_outline(op, function):
                    yield op
                elif op not in vectorised:
                    for inner in op.regions:
                        yield from find_candidates(inner)

    duplicates = defaultdict(list)
    for loop in find_candidates(function.body):
        key, inputs = _compute_structural_key(loop)
        duplicates[key].append((loop, inputs))
    insertions = Insertions()
    for number, copies in enumerate(group for group in duplicates.values() if len(group) > 1):
        outliner, (first, inputs) = RegionOutliner(IRFunction(f"{function.name}.outlined{number}")), copies[0]
        for value in inputs:
            outliner.map_value(value)
        outliner.rewrite_ops([first])
        outliner.function.cost = costs[first]
        infer_written_params(outliner.function)
        for loop, inputs in copies:
            insertions.insert_before(loop, Op(opcodes.CALL, None, inputs, outliner.function))
            insertions.remove_op(loop)
    insertions.apply()


def _can_outline(loop: Op, function: IRFunction) -> bool:
    """Return whether `loop` has no side effects or tape, and accesses only buffers that can be passed."""
    return not any(
        op.code in ORDERED
        or (op.code is opcodes.FOR and op.args[0].code is not opcodes.CONST)
        or (op.code is opcodes.STORE and op.args[2].type is Pointer)
        or any(arg.type is Pointer and not _can_pass_buffer(arg, loop, function) for arg in op.args)
        for op in walk_ops([loop])
    )


def _can_pass_buffer(buffer: Op, loop: Op, function: IRFunction) -> bool:
    if buffer.code is opcodes.PARAM:
        return buffer is not function.target
    return buffer.code is opcodes.ALLOC and (
        buffer.parent.is_within(loop.body) or (get_fixed_size(buffer) or 0) > _MAX_REGISTER_BUFFER_SIZE
    )


def _compute_structural_key(loop: Op) -> tuple[Hashable, list[Op]]:
    """Return a key that is equal for structurally identical loops, and the values that `loop` captures."""
    numbers: dict[Op, int] = {}
    inputs = []

    def get_value_key(value: Op) -> Hashable:
        if value.code is opcodes.CONST:
            return repr(value.constant)
        if value not in numbers:
            numbers[value] = len(numbers)
            inputs.append(value)
        return numbers[value], value.type, value.low, value.high, value.type is Pointer and value.element_type

    def get_op_key(op: Op) -> Hashable:
        args = tuple(map(get_value_key, op.args))
        numbers[op.body.index if op.code is opcodes.FOR else op] = len(numbers)
        inner = tuple(tuple(map(get_op_key, region.ops)) for region in op.regions)
        return op.code, op.type, op.attr, op.low, op.high, args, inner

    return get_op_key(loop), inputs
