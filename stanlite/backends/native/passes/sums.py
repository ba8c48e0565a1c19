"""Sum forwarding: accumulates each term of an intermediate sum directly into the target.

`s = 0; for ...: s += a - b; target += s` becomes `for ...: target += a; target += -b`. The adjoint of each
term is then known inside the loop, and each term can be hoisted separately.
"""

from collections import Counter, defaultdict

from stanlite.backends.native.analysis.dependence import is_only_accumulated
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.insertions import Insertions
from stanlite.backends.native.ir.opcodes import LOOPS, WRITES
from stanlite.backends.native.ir.ops import (
    IRFunction,
    Op,
    get_fixed_size,
    iterate_ancestors,
    make_constant,
    walk_ops,
)


def _are_mutually_exclusive(a: Op, b: Op) -> bool:
    """Return whether two operations are on opposite sides of a branch."""
    sides = {op.parent.owner: op.parent for op in (a, *iterate_ancestors(a))}
    return any(sides.get(op.parent.owner, op.parent) is not op.parent for op in (b, *iterate_ancestors(b)))


def forward_sums(function: IRFunction, target: Op) -> None:
    if not is_only_accumulated(function, target):
        return
    ops = walk_ops(function.body.ops)
    uses = Counter(arg for op in ops for arg in op.args)
    cell_accesses = defaultdict(list)
    for op in ops:
        if op.args and get_fixed_size(op.args[0]) == 1:
            cell_accesses[op.args[0]].append(op)
    factors = {target: 1.0}  # the multiplier of each buffer that is forwarded to the target

    def is_sum(load: Op) -> bool:
        """Return whether `load` is the last access to a cell that is stored once and then accumulated."""
        cell = load.args[0]
        writes = cell_accesses[cell][:-1]
        if (
            cell_accesses[cell][-1:] != [load]
            or uses[cell] != len(writes) + 1
            or any(op.code not in WRITES for op in writes)
        ):
            return False
        return cell.parent is load.parent and all(
            all(_are_mutually_exclusive(store, earlier) for earlier in writes[:position])
            and not any(outer.code in LOOPS for outer in iterate_ancestors(store, cell.parent))
            for position, store in enumerate(writes)
            if store.code is opcodes.STORE
        )

    def split_terms(write: Op) -> list[Op]:
        replacement, pending = [], [(write.args[2], factors[write.args[0]])]
        while pending:
            value, factor = pending.pop()
            is_single_use = uses[value] == 1
            if is_single_use and value.code in (opcodes.ADD, opcodes.SUB):
                pending += [
                    (value.args[1], factor if value.code is opcodes.ADD else -factor),
                    (value.args[0], factor),
                ]
            elif is_single_use and value.code is opcodes.NEG:
                pending.append((value.args[0], -factor))
            elif (
                is_single_use and value.code is opcodes.MUL and 1e-3 < abs(value.args[1].constant or 0) < 1e3
            ):
                pending.append((value.args[0], factor * value.args[1].constant))
            elif (
                is_single_use
                and value.code is opcodes.LOAD
                and value.parent is write.parent
                and is_sum(value)
            ):
                factors[value.args[0]] = factor
            elif value.constant != 0:
                replacement += [Op(opcodes.MUL, float, [value, make_constant(factor)])] * (factor != 1)
                replacement.append(
                    Op(
                        opcodes.ACCUMULATE,
                        None,
                        [target, make_constant(0), replacement[-1] if factor != 1 else value],
                    )
                )
        return replacement

    insertions = Insertions()
    for op in reversed(ops):
        if op.code in WRITES and op.args[0] in factors:
            for new in split_terms(op):
                insertions.insert_before(op, new)
            insertions.remove_op(op)
    insertions.apply()
