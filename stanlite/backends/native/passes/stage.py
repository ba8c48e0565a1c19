"""Partial evaluation: moves work that depends only on data to `bind`, which runs once.

A loop that only sums a term per row iterates instead over a table of its static operands, which
`compress_rows` sorts and compresses. Other data are copied into the order in which their loops read them.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from stanlite.backends.native.analysis.binding_time import BindingTimeAnalysis
from stanlite.backends.native.analysis.dependence import find_external_accesses, find_table_loops, is_parallel
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.integer_ranges import get_affine_form
from stanlite.backends.native.ir.opcodes import CHECKS, LOOPS
from stanlite.backends.native.ir.ops import IRFunction, IRRegion, Op, Pointer, iterate_ancestors, walk_ops
from stanlite.backends.native.passes.quadratic_forms import (
    MAX_COLUMNS,
    QuadraticFormRewriter,
    count_columns,
    find_dependents,
    find_inner_loops,
)
from stanlite.backends.native.passes.simplify import remove_dead_code
from stanlite.backends.native.passes.slicing import DynamicSlice, Slicer, StaticSlice, keep_value
from stanlite.backends.native.passes.tables import emit_table_offset
from stanlite.backends.native.runtime.compress_rows import TableLayout

_MIN_ROWS = 32


def stage_static_work(function: IRFunction, direct_params: Sequence[Op], optimize: bool) -> IRFunction:
    """Move what does not depend on `direct_params` to a new function, and return that."""
    results = Op(opcodes.PARAM, Pointer, (), int)
    bind = IRFunction("bind", [*function.params[len(direct_params) :], results])
    body = function.body
    analysis, tables = (
        _plan_staging(function, direct_params)
        if optimize
        else (BindingTimeAnalysis(body.ops, body, [*direct_params, *body.ops]), [])
    )
    static_slice = _BindSlice(analysis, Builder(bind.body), tables)
    static_slice.emit_slice()
    transferred: dict[Op, Op] = {}

    def transfer_value(value: Op) -> Op:
        if value.code is opcodes.CONST or value in direct_params:
            return value
        if value not in transferred:
            static_slice.builder.emit_store(results, len(transferred), value)
            element = value.element_type if value.type is Pointer else None
            param = transferred[value] = Op(opcodes.PARAM, value.type, (), element)
            param.low, param.high = value.low, value.high
        return transferred[value]

    dynamic_slice = _DensitySlice(static_slice, transfer_value)
    dynamic_slice.rewrite_function(function)
    dynamic_slice.add_totals()
    function.params = [*direct_params, *transferred.values()]
    return bind


def _plan_staging(
    function: IRFunction, direct_params: Sequence[Op]
) -> tuple[BindingTimeAnalysis, list["_RowTable"]]:
    body = function.body
    analysis = BindingTimeAnalysis(body.ops, body, direct_params)
    forms = [
        QuadraticFormRewriter(op, analysis.dynamic)
        for op in analysis.positions
        if _is_row_reduction(op, analysis)
    ]
    copied = {op for op in analysis.recomputed if op.code is opcodes.LOAD and _is_transposed_read(op, body)}
    for form in forms:
        dynamic_ops = [op for op in form.ops if op in analysis.dynamic and op not in analysis.static_terms]
        form.rewrite_roots(
            [op for op in dynamic_ops if op.code in CHECKS or _is_external_accumulate(op, form.loop)]
        )
        copied.update(op for op in form.varying if op.code is opcodes.LOAD)
    if copied:
        remove_dead_code(function)
        analysis = BindingTimeAnalysis(body.ops, body, direct_params, copied)
    return analysis, [_RowTable(form, analysis) for form in forms if _is_row_reduction(form.loop, analysis)]


def _is_external_accumulate(op: Op, loop: Op) -> bool:
    return op.code is opcodes.ACCUMULATE and not op.args[0].parent.is_within(loop.body)


def _find_table_values(loop: Op, analysis: BindingTimeAnalysis, varying: set[Op]) -> list[Op]:
    """Return the static values that the table of `loop` must hold."""
    return [
        op
        for op in walk_ops(loop.body.ops)
        if op in analysis.tabled or (op in analysis.recomputed and op.code is opcodes.LOAD and op in varying)
    ]


def _is_row_reduction(loop: Op, analysis: BindingTimeAnalysis) -> bool:
    """Return whether the dynamic part of `loop` only accumulates, and uses its counter only through data."""
    if (
        loop.code is not opcodes.FOR
        or loop not in analysis.recomputed
        or (loop.args[0].constant or 0) < _MIN_ROWS
        or any(outer.code in LOOPS for outer in iterate_ancestors(loop))
        or not is_parallel(loop)
    ):
        return False
    for accesses in find_external_accesses(loop).values():
        kinds = {(op.code, op.args[-1].type) for op in accesses if op in analysis.dynamic}
        if len(kinds) > 1 or kinds - {(opcodes.LOAD, int), (opcodes.ACCUMULATE, float)}:
            return False
    pending = [loop.body.index]
    while pending:
        for user in analysis.users[pending.pop()]:
            if user in analysis.dynamic and user not in analysis.static_terms:
                return False
            pending += [user] * (user in analysis.recomputed and user.code is not opcodes.LOAD)
    table_values = _find_table_values(loop, analysis, find_dependents(loop, [loop.body.index]))
    return 0 < sum(count_columns(op, loop) for op in table_values) <= MAX_COLUMNS


def _is_transposed_read(load: Op, top: IRRegion) -> bool:
    """Return whether `load` reads a distinct element in each iteration of a loop nest, but not in table
    order.
    """
    loops, anchor = find_table_loops(load, top)
    if (
        len(loops) < 2
        or anchor.parent is not top
        or any(loop.args[0].code is not opcodes.CONST for loop in loops)
    ):
        return False
    steps = dict(get_affine_form(load.args[1]).terms)
    distinct = len({abs(steps.get(loop.body.index, 0)) for loop in loops} - {0}) == len(loops)
    return distinct and abs(steps[loops[-1].body.index]) != 1


class _RowTable:
    """The table of one loop over rows."""

    def __init__(self, form: QuadraticFormRewriter, analysis: BindingTimeAnalysis) -> None:
        self.loop, self.squares = form.loop, form.terms
        self.length = self.loop.args[0].constant
        self.first_columns: dict[Op, int] = {}  # the first column of each value
        counts = [0, 0, 0, 0]

        def get_column_group(value: Op) -> int:
            return 3 - form.local[value] if value in form.local else int(value.type is float)

        for value in sorted(_find_table_values(self.loop, analysis, set()), key=get_column_group):
            self.first_columns[value] = 1 + sum(counts)
            counts[get_column_group(value)] += count_columns(value, self.loop)
        self.layout = TableLayout(*counts)
        self.buffer: Any = None
        self.count: Any = None


class _BindSlice(StaticSlice):
    def __init__(self, analysis: BindingTimeAnalysis, builder: Builder, tables: list[_RowTable]) -> None:
        super().__init__(analysis, builder, keep_value)
        self.rows = {rows.loop: rows for rows in tables}
        self._enclosed_rows = defaultdict(list)  # for each top-level operation
        for rows in tables:
            self._enclosed_rows[[rows.loop, *iterate_ancestors(rows.loop)][-1]].append(rows)
        self.value_tables = {value: rows for rows in tables for value in rows.first_columns}

    def emit_with_tables(self, op: Op) -> None:
        builder = self.builder
        inside = self._enclosed_rows.get(op, [])
        for rows in inside:
            rows.buffer = builder.emit_zeros((1 + sum(rows.layout)) * rows.length)
            self.tables.update(dict.fromkeys(rows.first_columns, rows.buffer))
        super().emit_with_tables(op)
        for rows in inside:
            rows.count = builder.emit_opaque(
                opcodes.COMPRESS_ROWS, int, [rows.buffer, rows.length, *rows.layout]
            )
            rows.count.low, rows.count.high = 1, rows.length

    def emit_offset(self, value: Op, slicer: Slicer) -> Op:
        if value not in self.value_tables:
            return super().emit_offset(value, slicer)
        rows = self.value_tables[value]
        row_offset = emit_table_offset(
            slicer.builder, [*find_inner_loops(value, rows.loop), rows.loop], slicer.map_value
        )
        return slicer.builder.emit_op(opcodes.ADD, row_offset, rows.first_columns[value] * rows.length)


class _DensitySlice(DynamicSlice):
    def __init__(self, static_slice: _BindSlice, transfer_value: Callable[[Op], Op]) -> None:
        super().__init__(static_slice, Builder(IRRegion()), transfer_value, transfer_value)
        self.tables = static_slice.rows
        self.current_table: _RowTable | None = None

    def visit_op(self, op: Op) -> Op | None:
        builder, rows = self.builder, self.current_table
        if op in self.tables:
            rows = self.current_table = self.tables[op]
            count = rows.layout.get_fixed_row_count() or self.transfer(rows.count)
            with builder.open_for(
                count, op.loop_info._replace(iterates_rows=True), *self.get_loop_effects(op)
            ) as counter:
                self.value_map[op.body.index] = counter
                self.rewrite_ops(op.body.ops)
            self.current_table = None
        elif (
            rows
            and op in self.analysis.dynamic
            and op not in self.analysis.static_terms
            and _is_external_accumulate(op, rows.loop)
        ):
            buffer, index, term = map(self.map_value, op.args)
            if op not in rows.squares:
                weight = builder.emit_load(self.transfer(rows.buffer), self.map_value(rows.loop.body.index))
                term = builder.emit_op(opcodes.MUL, term, weight)
            builder.emit_accumulate(buffer, index, term)
        else:
            return super().visit_op(op)
        return None
