"""Rewrites a row loop's sum of squares so that each term is the square of a linear form in the data.

In `(y[n] - a[g[n]] - b * x[n]) / sigma` the features are y[n], 1 and x[n]. Each feature, including the 1,
becomes a separate operation, so that `compress_rows` can substitute other values for it.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from stanlite.backends.native.analysis.activity import find_reachable_ops
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import ARITHMETIC, LOOPS, WRITES, Opcode
from stanlite.backends.native.ir.ops import (
    IRRegion,
    Op,
    get_fixed_size,
    get_written_buffers,
    iterate_ancestors,
    make_constant,
    walk_ops,
)

MAX_COLUMNS = 256


class _NotLinear(Exception):
    pass


def find_dependents(loop: Op, sources: Iterable[Op], among: set[Op] | None = None) -> set[Op]:
    """Return the operations of `loop` that have a data or control dependence on `sources`."""
    edges = []
    for op in walk_ops(loop.body.ops):
        edges += [(arg, op) for arg in op.args]
        edges += [(op, inner) for region in op.regions for inner in (*region.ops, region.index) if inner]
        edges += [(op, buffer) for buffer in get_written_buffers(op) if buffer.parent.is_within(loop.body)]
    return find_reachable_ops((edge for edge in edges if among is None or edge[1] in among), sources)


def find_inner_loops(value: Op, loop: Op) -> list[Op]:
    return [outer for outer in iterate_ancestors(value, loop.body) if outer.code in LOOPS]


def count_columns(value: Op, loop: Op) -> int:
    """Return the number of values of `value` per iteration of `loop`, or more than MAX_COLUMNS if unknown."""
    return math.prod(inner.args[0].constant or MAX_COLUMNS + 1 for inner in find_inner_loops(value, loop))


class QuadraticFormRewriter:
    """Rewrites `loop`. `dynamic` has the operations that depend on parameters, and is not updated."""

    def __init__(self, loop: Op, dynamic: set[Op]) -> None:
        self.loop, self.dynamic = loop, dynamic
        self.ops = dict.fromkeys(walk_ops(loop.body.ops))
        self.varying = find_dependents(loop, [loop.body.index])
        reals = [op for op in self.varying if op not in dynamic and op.type is float]
        self.data_dependent = find_dependents(loop, reals, dynamic)  # on real-valued data
        self.terms: set[Op] = set()  # the accumulates of squares
        self.local: dict[Op, bool] = {}  # for each feature, whether its coefficient differs between rows
        self._features: dict[tuple[Op, ...], Op] = {}
        self._forms: dict[tuple[Op, tuple[Op, ...], bool], Op] = {}
        self._counterparts: dict[Op, Op] = {}
        self._lifted: set[Op] = set()
        self._open_cells: set[Op] = set()  # the cells being expanded, to detect cycles

    def rewrite_roots(self, roots: Sequence[Op]) -> None:
        """Rewrite the checks and terms `roots`, unless one is not a function of linear forms."""
        roots = sorted(
            (op for op in roots if op in self.data_dependent),
            key=lambda op: op.code is not opcodes.ACCUMULATE,
        )
        self._lift_static_ops(self.loop.body)
        try:
            arguments = [
                self._rewrite_term(op) if op.code is opcodes.ACCUMULATE else self._rewrite_check(op)
                for op in roots
            ]
            if (
                2 * sum(count_columns(feature, self.loop) for feature in self.local)
                > self.loop.args[0].constant
            ):
                raise _NotLinear
        except _NotLinear:
            self.terms, self.local = set(), {}
            return
        for op, args in zip(roots, arguments):
            op.args = args

    def _rewrite_term(self, op: Op) -> tuple[Op, ...]:
        buffer, index, value = op.args
        if index.code is not opcodes.CONST:
            raise _NotLinear
        self.terms.add(op)
        return buffer, index, self._rewrite_square(value, self._is_conditional(op))

    def _rewrite_check(self, op: Op) -> tuple[Op, ...]:
        """Rewrite a finiteness or NaN check, the only kinds that remain valid for compressed rows."""
        test, value = op.args[0], op.args[-1]
        if op.code is not opcodes.CHECK or len(op.args) != 2 or value not in self._counterparts:
            raise _NotLinear
        counterpart = self._counterparts[value]
        self._is_conditional(op)
        if test.code is opcodes.EQ and test.args == (value, value):
            return _insert_before(op, opcodes.EQ, counterpart, counterpart, kind=bool), counterpart
        size, limit = test.args[0], test.args[-1]
        if (
            test.code is opcodes.LT
            and size.code is opcodes.ABS
            and size.args[0] is value
            and limit.constant == math.inf
        ):
            return _insert_before(
                op, opcodes.LT, _insert_before(op, opcodes.ABS, counterpart), limit, kind=bool
            ), counterpart
        raise _NotLinear

    def _is_conditional(self, op: Op) -> bool:
        """Return whether an operation runs for some rows only."""
        owner = op.parent.owner
        if owner is not self.loop and (owner in self.data_dependent or owner.code is opcodes.WHILE):
            raise _NotLinear
        return owner is not self.loop and owner in self.varying

    def _rewrite_square(self, value: Op, local: bool) -> Op:
        if value not in self.dynamic:  # a square of data alone is itself a column of the table
            raise _NotLinear
        if value.code is opcodes.NEG:
            return _insert_before(value, opcodes.NEG, self._rewrite_square(value.args[0], local))
        if value.code is opcodes.MUL and value.args[0] is value.args[1]:
            form = self._get_linear_form(value.args[0], (), local)
            return _insert_before(value, opcodes.MUL, form, form)
        inner, factor = self._split_factors(value)
        if factor in self.data_dependent:
            raise _NotLinear
        return _insert_before(
            value, value.code, self._rewrite_square(inner, local or factor in self.varying), factor
        )

    def _split_factors(self, value: Op) -> Sequence[Op]:
        """Return the operands of a product or quotient, with the one that is likelier to be a coefficient
        last.
        """
        if value.code not in (opcodes.MUL, opcodes.DIV):
            raise _NotLinear
        if value.code is opcodes.DIV:
            return value.args
        return sorted(value.args, key=lambda arg: (arg not in self.data_dependent, arg not in self.dynamic))

    def _get_linear_form(self, value: Op, scales: tuple[Op, ...], local: bool) -> Op:
        """Return `value` times the static `scales`, as a sum of features times coefficients."""
        if (key := (value, scales, local)) not in self._forms:
            self._counterparts[value] = self._forms[key] = self._expand_linear_form(value, scales, local)
        return self._forms[key]

    def _expand_linear_form(self, value: Op, scales: tuple[Op, ...], local: bool) -> Op:
        if (
            value not in self.dynamic
        ):  # including constants, which would otherwise be multiplied in before compression
            return self._get_feature((value, *scales), local)
        if value not in self.data_dependent:
            feature = self._get_feature(scales, local or value in self.varying)
            return self._insert_earliest(opcodes.MUL, feature, value)
        if not all(value.parent.is_within(scale.parent) for scale in scales):  # a scale is not yet defined
            raise _NotLinear
        if value.code is opcodes.LOAD:
            return self._expand_cell(value, scales, local)
        if value.code in (opcodes.ADD, opcodes.SUB, opcodes.NEG):
            forms = [self._get_linear_form(arg, scales, local) for arg in value.args]
            return _insert_before(value, value.code, *forms)
        inner, factor = self._split_factors(value)
        if factor not in self.data_dependent:
            return _insert_before(
                value,
                value.code,
                self._get_linear_form(inner, scales, local or factor in self.varying),
                factor,
            )
        if factor not in self._lifted:
            raise _NotLinear
        if value.code is opcodes.DIV:
            factor = self._insert_earliest(opcodes.DIV, make_constant(1.0), factor)
        return self._get_linear_form(inner, (*scales, factor), local)

    def _expand_cell(self, load: Op, scales: tuple[Op, ...], local: bool) -> Op:
        """Expand `load` of a loop-local cell, by duplicating the cell and each write to it."""
        cell = load.args[0]
        writes = [op for op in self.ops if cell in op.args and op.code is not opcodes.LOAD]
        if (
            get_fixed_size(cell) != 1
            or any(op.code not in WRITES for op in writes)
            or any(scale.parent is not self.loop.body for scale in scales)
            or cell in self._open_cells
        ):
            raise _NotLinear
        self._open_cells.add(cell)
        local |= any([self._is_conditional(write) for write in writes])  # noqa: C419 (each may raise)
        counterpart = _insert_before(cell, opcodes.ALLOC, make_constant(1), kind=cell.type)
        counterpart.attr = float
        for write in writes:
            value = write.args[2]
            form = value if value.constant == 0 else self._get_linear_form(value, scales, local)
            _insert_before(write, write.code, counterpart, make_constant(0), form, kind=None)
        self._open_cells.remove(cell)
        return _insert_before(load, opcodes.LOAD, counterpart, make_constant(0))

    def _get_feature(self, factors: tuple[Op, ...], local: bool) -> Op:
        if factors not in self._features:
            product = functools.reduce(
                functools.partial(self._insert_earliest, opcodes.MUL), factors, make_constant(1.0)
            )
            self._features[factors] = self._insert_earliest(opcodes.STOP_GRADIENT, product)
        feature = self._features[factors]
        self.local[feature] = self.local.get(feature, False) or local
        return feature

    def _insert_earliest(self, code: Opcode, *args: Op) -> Op:
        """Insert a real operation at the earliest position in the loop that `args` dominate."""
        inside = [arg for arg in args if arg.parent.is_within(self.loop.body)]
        region = max((arg.parent for arg in inside), key=lambda region: region.depth, default=self.loop.body)
        position = max((region.ops.index(arg) + 1 for arg in inside if arg.parent is region), default=0)
        region.insert_ops(position, op := Op(code, float, args))
        return op

    def _lift_static_ops(self, region: IRRegion) -> None:
        """Move pure static operations to the start of `region`, so that they dominate every feature."""
        for op in region.ops:
            is_movable = op.code in ARITHMETIC or op.code in (opcodes.CHECK_BOUNDS, opcodes.LOAD)
            if (
                is_movable
                and op not in self.dynamic
                and all(arg in self._lifted or arg not in self.ops for arg in op.args)
            ):
                self._lifted.add(op)
            for inner in op.regions:
                self._lift_static_ops(inner)
        region.ops.sort(key=lambda op: op not in self._lifted)


def _insert_before(anchor: Op, code: Opcode, *args: Op, kind: Any = float) -> Op:
    anchor.parent.insert_ops(anchor.parent.ops.index(anchor), op := Op(code, kind, args))
    op.speculative = anchor.speculative
    return op
