"""Lowers statements. `return`, `break` and `continue` become nested regions where possible, or else flags."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRRegion, LoopInfo, Op, Pointer, make_constant
from stanlite.backends.native.lowering import source
from stanlite.backends.native.lowering.expressions import (
    ExpressionLowerer,
    LoopFlags,
    SymbolicRange,
    get_static_items,
)
from stanlite.backends.native.lowering.joins import (
    CarriedVariable,
    UndefinedValue,
    WideningRequired,
    join_values,
    widen_value,
)
from stanlite.backends.native.lowering.symbols import Symbol, get_scalar_type, is_number
from stanlite.dsl.arrays import Array


class BlockOutcome(NamedTuple):
    """How a block ends."""

    end: IRRegion | None  # the region that it falls through to; None if it always exits
    may_exit: bool


_EXITED = BlockOutcome(None, True)


class _UnrolledBinding(NamedTuple):
    """The binding of the loop variable for one iteration of an unrolled loop."""

    target: ast.expr
    value: Any


class StatementLowerer(ExpressionLowerer):
    def execute_block(self, block: list[Any]) -> BlockOutcome:
        pending = block[::-1]
        is_in_source = self.frame.filename == self.source_filename
        while pending:
            node = pending.pop()
            if type(node) is _UnrolledBinding:
                self.assign_target(*node)
                continue
            if is_in_source:
                self.line = node.lineno
                self.builder.location = (*self.frame.call_location, node.lineno)
            try:
                outcome = _STATEMENT_HANDLERS.get(type(node), StatementLowerer._reject_statement)(
                    self, node, pending
                )
            except Exception as error:
                if not isinstance(error, WideningRequired) and len(getattr(error, "__notes__", ())) < 30:
                    error.add_note(f"while compiling {self.frame.filename}:{node.lineno}")
                raise
            if outcome:
                return outcome
        return BlockOutcome(self.builder.region, False)

    def _reject_statement(self, node: ast.stmt, pending: list[Any]) -> None:
        self._reject_node(node)

    def _execute_pass(self, node: ast.Pass, pending: list[Any]) -> None:
        pass

    def _execute_expr(self, node: ast.Expr, pending: list[Any]) -> None:
        self.evaluate_expression(node.value)

    def _execute_raise(self, node: Any, pending: list[Any]) -> None:
        raise self.evaluate_expression(node.exc)

    def _execute_assert(self, node: ast.Assert, pending: list[Any]) -> None:
        assert self.evaluate_expression(node.test)

    def _execute_function_def(self, node: ast.FunctionDef, pending: list[Any]) -> None:
        if node.decorator_list:
            raise TypeError("a function defined inside another cannot have decorators")
        self.frame.names[node.name] = self._evaluate_lambda(node)

    # Assignment

    def _execute_assign(self, node: ast.Assign, pending: list[Any]) -> None:
        value = self.evaluate_expression(node.value)
        for target in node.targets:
            self.assign_target(target, value)

    def _execute_ann_assign(self, node: ast.AnnAssign, pending: list[Any]) -> None:
        if node.value:
            self.assign_target(node.target, self.evaluate_expression(node.value))

    def _execute_aug_assign(self, node: ast.AugAssign, pending: list[Any]) -> None:
        if isinstance(node.target, ast.Subscript):
            owner, key = (
                self.evaluate_expression(node.target.value),
                self.evaluate_expression(node.target.slice),
            )
            self._set_item(owner, key, self.apply_augmented(node, self.call_function(owner.__getitem__, key)))
        else:
            old = self.evaluate_expression(node.target)
            if (new := self.apply_augmented(node, old)) is not old:
                self.assign_target(node.target, new)

    def assign_target(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            carried = self.frame.carried.get(target.id)
            self.frame.names[target.id] = carried.write_value(value) if carried else value
        elif isinstance(target, ast.Subscript):
            self._set_item(
                self.evaluate_expression(target.value), self.evaluate_expression(target.slice), value
            )
        elif isinstance(target, (ast.Tuple, ast.List)):
            values = get_static_items(value)
            for position, item in enumerate(target.elts):
                if isinstance(item, ast.Starred):
                    end = len(values) - len(target.elts) + position + 1
                    values[position:end] = [values[position:end]]
            for item, part in zip(target.elts, values, strict=True):
                self.assign_target(item.value if isinstance(item, ast.Starred) else item, part)
        else:
            self._reject_node(target)

    def _set_item(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, (list, dict)):
            raise TypeError("lists and dicts are never changed")
        if isinstance(owner, Array):
            owner, key = owner.view(key), ...
            if not owner.shape and is_number(value):
                owner.memory.store(owner.offset, value)
                return
        self.call_function(owner.__setitem__, key, value)

    # Early exits

    def _execute_return(self, node: ast.Return, pending: list[Any]) -> BlockOutcome:
        value = self.evaluate_expression(node.value) if node.value else None
        region = self.builder.region
        self.frame.returns.append((region, value))
        if region is self.frame.region:
            return _EXITED
        self.builder.emit_store(self._get_return_flag(), 0, True)
        return self._exit_loops(self.frame.loops, stop=True)

    def _execute_break(self, node: ast.Break, pending: list[Any]) -> BlockOutcome:
        return self._exit_loops(self.frame.loops[-1:], stop=True)

    def _execute_continue(self, node: ast.Continue, pending: list[Any]) -> BlockOutcome:
        return self._exit_loops(self.frame.loops[-1:], stop=False)

    def _exit_loops(self, loops: list[LoopFlags], stop: bool) -> BlockOutcome:
        for continue_flag, exit_flag in loops:
            assert exit_flag
            self.builder.emit_store(exit_flag, 0, True)
            if stop and continue_flag:
                self.builder.emit_store(continue_flag, 0, False)
        return _EXITED

    def _get_return_flag(self) -> Op:
        if not self.frame.return_flag:
            cell = self.frame.return_flag = Op(opcodes.ALLOC, Pointer, [make_constant(1)], bool)
            self.frame.region.insert_ops(
                0, cell, Op(opcodes.STORE, None, [cell, make_constant(0), make_constant(False)])
            )
        return self.frame.return_flag

    def _execute_unless_exited(self, pending: list[Any]) -> BlockOutcome:
        """Lower `pending`, guarded by the flag that a preceding early exit sets."""
        flag = self.frame.loops[-1].exit_flag if self.frame.loops else self._get_return_flag()
        assert flag
        with self.builder.open_if(self.builder.emit_op(opcodes.NOT, self.builder.emit_load(flag))):
            return BlockOutcome(self.execute_block(pending[::-1]).end, True)

    # Branches

    def _execute_if(self, node: ast.If, pending: list[Any]) -> BlockOutcome | None:
        condition = self.decide_condition(self.evaluate_expression(node.test))
        if not isinstance(condition, Symbol):
            pending += (node.body if condition else node.orelse)[::-1]
            return None
        frame, before = self.frame, self.frame.names
        first, second = (1, 0) if source.is_terminated(node.orelse) else (0, 1)
        blocks, may_exit = (node.body, node.orelse), False
        ends: list[tuple[IRRegion, dict[str, Any]]] = []
        with self.builder.open_branch(condition.op) as branch:
            for arm in (first, second):
                frame.names = dict(before)
                includes_continuation = arm == second and not ends
                with self.builder.enter_region(branch.regions[arm]):
                    outcome = self.execute_block(
                        blocks[arm] + pending[::-1] if includes_continuation else blocks[arm]
                    )
                may_exit |= outcome.may_exit
                if outcome.end:
                    ends.append((outcome.end, frame.names))
        if includes_continuation:
            return BlockOutcome(outcome.end, True)
        frame.names = self._join_names(node, before, ends)
        return self._execute_unless_exited(pending) if may_exit else None

    def _join_names(
        self, node: ast.If, before: dict[str, Any], ends: list[tuple[IRRegion, dict[str, Any]]]
    ) -> dict[str, Any]:
        joined = dict(before)
        for name in source.find_bound_names(node):
            if all(names.get(name, self) is before.get(name, self) for _, names in ends):
                continue
            if any(name not in names for _, names in ends):
                joined[name] = UndefinedValue("only one side of a branch sets it")
            elif (carried := self.frame.carried.get(name)) and not carried.is_invalidated:
                joined[name] = carried
            elif any(isinstance(names[name], UndefinedValue | CarriedVariable) for _, names in ends):
                joined[name] = UndefinedValue("one side of a branch leaves it unset")
            else:
                joined[name] = join_values(self, [(region, names[name]) for region, names in ends])
        return joined

    # Loops

    def _execute_for(self, node: ast.For, pending: list[Any]) -> BlockOutcome | None:
        items = self.evaluate_expression(node.iter)
        if not isinstance(items, SymbolicRange):
            if source.find_loop_exits(node) - {ast.Return}:
                raise TypeError("an unrolled loop cannot have break or continue")
            for item in reversed(get_static_items(items)):
                pending += [*node.body[::-1], _UnrolledBinding(node.target, item)]
            return None
        start, stop, step, independent = items
        count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
        if self._is_loop_dead(node, count):
            return None

        def execute_body(counter: Any, continue_flag: Op | None) -> None:
            self.assign_target(node.target, start + counter * step)
            self._execute_iteration(node, continue_flag)

        def lower_counted_loop() -> None:
            with self.builder.open_for(self.to_op(count), LoopInfo(independent)) as counter:
                execute_body(Symbol(self, counter), None)

        def lower_breakable_loop() -> None:
            cell = self.builder.emit_cell(0)

            def advance_counter(continue_flag: Op) -> None:
                counter = self.builder.emit_load(cell)
                self.builder.emit_store(cell, 0, self.builder.emit_op(opcodes.ADD, counter, 1))
                execute_body(Symbol(self, counter), continue_flag)

            self._emit_while(lambda: self.to_value(self.builder.emit_load(cell)) < count, advance_counter)

        self._lower_with_carried_variables(
            node,
            lower_breakable_loop if source.find_loop_exits(node) - {ast.Continue} else lower_counted_loop,
        )
        return self._execute_unless_exited(pending) if ast.Return in source.find_loop_exits(node) else None

    def _is_loop_dead(self, node: ast.For, count: Any) -> bool:
        """Return whether the loop `node` of `count` iterations never runs, and so need not be lowered."""
        if not self.is_in_source and source.find_loop_exits(node):
            return False  # the code after it may need the types of the values that it exits with
        is_empty = count <= 0
        if isinstance(is_empty, Symbol):
            return self.is_in_source and bool(
                self.switches.decide_value(is_empty.op, self.builder.region, ignores_false=True)
            )
        return is_empty

    def _execute_while(self, node: ast.While, pending: list[Any]) -> BlockOutcome | None:
        self._lower_with_carried_variables(
            node,
            lambda: self._emit_while(
                lambda: self.evaluate_expression(node.test),
                lambda continue_flag: self._execute_iteration(node, continue_flag),
            ),
        )
        if getattr(node.test, "value", None) is True and source.find_loop_exits(node) - {ast.Continue} == {
            ast.Return
        }:
            return _EXITED
        return self._execute_unless_exited(pending) if ast.Return in source.find_loop_exits(node) else None

    def _emit_while(self, test: Callable[[], Any], body: Callable[[Op], None]) -> None:
        continue_flag = self.builder.emit_cell(True)
        with self.builder.open_while(continue_flag):
            condition = self.to_op(self.to_bool(test()))
            self.builder.emit_store(continue_flag, 0, condition)
            if condition.constant is not False:
                with self.builder.open_if(condition):
                    body(continue_flag)

    def _execute_iteration(self, node: ast.For | ast.While, continue_flag: Op | None) -> None:
        self.frame.loops.append(
            LoopFlags(continue_flag, self.builder.emit_cell(False) if source.find_loop_exits(node) else None)
        )
        try:
            self.execute_block(node.body)
        finally:
            self.frame.loops.pop()

    def _lower_with_carried_variables(
        self, node: ast.For | ast.While, lower_loop: Callable[[], None]
    ) -> None:
        """Call `lower_loop` with the loop-carried variables in cells, and retry if one needs a wider type."""
        frame = self.frame
        before, outer, returns = frame.names, frame.carried, len(frame.returns)
        changed = [
            name
            for name, in_place in source.find_assigned_names(node).items()
            if not (in_place and isinstance(before.get(name), Array))
        ]
        unset = [name for name in changed if isinstance(before.get(name, UndefinedValue("")), UndefinedValue)]
        initial = {name: before[name] for name in changed if name not in unset}
        live_out = (
            source.find_names_read_after(frame.node, node)
            if unset and ast.Break in source.find_loop_exits(node)
            else set()
        )
        while True:
            new_carried = {
                name: self._make_carried_variable(name, value)
                for name, value in initial.items()
                if name not in outer or outer[name].is_invalidated
            }
            frame.carried = {**outer, **new_carried}
            frame.names = {**before, **{name: frame.carried[name] for name in initial}}
            del frame.returns[returns:]
            try:
                lower_loop()
            except WideningRequired as widening:
                if new_carried.get(widening.carried.name) is not widening.carried:
                    raise
                initial[widening.carried.name] = widen_value(self, widening.carried.initial, widening.value)
                continue
            defined_in_loop = {
                name: frame.names.get(name) for name in unset if name in live_out and name not in initial
            }
            defined_in_loop = {
                name: get_scalar_type(value)() for name, value in defined_in_loop.items() if is_number(value)
            }
            if not defined_in_loop:
                break
            initial |= defined_in_loop
            dropped = self.builder.region.ops.pop()  # or the loop would run twice
            assert dropped.code is opcodes.WHILE
        after = dict(before)
        for name in (*changed, *source.iterate_target_names(getattr(node, "target", None))):
            carried = frame.carried.get(name)
            if name not in initial or not carried or carried.is_invalidated:
                after[name] = UndefinedValue("it is set only inside a loop")
            else:
                after[name] = carried.read_value() if name in new_carried else carried
        frame.names, frame.carried = after, outer

    def _make_carried_variable(self, name: str, value: Any) -> CarriedVariable:
        return CarriedVariable(
            self, name, value.read_value() if isinstance(value, CarriedVariable) else value
        )


_STATEMENT_HANDLERS: dict[type, Callable[..., BlockOutcome | None]] = {
    ast.Pass: StatementLowerer._execute_pass,
    ast.Expr: StatementLowerer._execute_expr,
    ast.Raise: StatementLowerer._execute_raise,
    ast.Assert: StatementLowerer._execute_assert,
    ast.FunctionDef: StatementLowerer._execute_function_def,
    ast.Assign: StatementLowerer._execute_assign,
    ast.AnnAssign: StatementLowerer._execute_ann_assign,
    ast.AugAssign: StatementLowerer._execute_aug_assign,
    ast.Return: StatementLowerer._execute_return,
    ast.Break: StatementLowerer._execute_break,
    ast.Continue: StatementLowerer._execute_continue,
    ast.If: StatementLowerer._execute_if,
    ast.For: StatementLowerer._execute_for,
    ast.While: StatementLowerer._execute_while,
}
