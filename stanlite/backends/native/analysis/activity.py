"""Activity analysis: a real is active if it depends on the inputs (varied) and influences the outputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import ARITHMETIC, WRITES
from stanlite.backends.native.ir.ops import IRFunction, Op, Pointer, get_written_buffers, walk_ops

_Node = TypeVar("_Node", Op, IRFunction)


def _is_real(op: Op) -> bool:
    return op.type is float or (op.type is Pointer and op.element_type is float)


def get_differentiable_operands(op: Op) -> Iterable[Op]:
    """Return the operands of the arithmetic operation or load `op` through which a derivative flows."""
    match op.code:
        case opcodes.LINEAR:
            return op.args[1::2]
        case opcodes.MATH:
            return [arg for arg, rule in zip(op.args, op.primitive.rules) if rule]
        case opcodes.STOP_GRADIENT | opcodes.CONVERT | opcodes.BITCAST:
            return ()
    return op.args


def _iterate_flow_edges(function: IRFunction) -> Iterator[tuple[Op, Op]]:
    """Yield the data-flow edges of `function`, as (source, result) pairs of values or buffers."""
    for op in walk_ops(function.body.ops):
        if op.type is float and (op.code in ARITHMETIC or op.code is opcodes.LOAD):
            for arg in get_differentiable_operands(op):
                if arg.constant is None and (arg.type is float or _is_real(arg)):
                    yield arg, op
        elif op.code in WRITES and op.args[2].type is float:
            yield op.args[2], op.args[0]
        elif op.code is opcodes.CALL:
            yield from (
                (arg, out)
                for out in get_written_buffers(op)
                for arg in op.args
                if _is_real(arg) and _is_real(out)
            )


def find_reachable_ops(edges: Iterable[tuple[_Node, _Node]], starts: Iterable[_Node]) -> set[_Node]:
    successors = defaultdict(list)
    for source, result in edges:
        successors[source].append(result)
    reached, pending = set(), list(starts)
    while pending:
        reached.add(op := pending.pop())
        pending += successors.pop(op, ())
    return reached


def find_active_ops(function: IRFunction, inputs: Iterable[Op], outputs: Iterable[Op]) -> set[Op]:
    flows = list(_iterate_flow_edges(function))
    return find_reachable_ops(flows, inputs) & find_reachable_ops(
        ((result, source) for source, result in flows), outputs
    )


def find_varied_ops(function: IRFunction, inputs: Iterable[Op]) -> set[Op]:
    return find_reachable_ops(_iterate_flow_edges(function), inputs)


def remove_inactive_partials(function: IRFunction, inputs: Iterable[Op]) -> None:
    """Remove explicit partials with respect to values that do not depend on `inputs`, as dead code."""
    varied = find_varied_ops(function, inputs)
    for op in walk_ops(function.body.ops):
        if op.code is opcodes.LINEAR:
            pairs = [pair for pair in zip(op.args[1::2], op.args[2::2]) if pair[0] in varied]
            op.args = (op.args[0], *[arg for pair in pairs for arg in pair])
