"""Executes statements symbolically, and collects the scalar terms that they add to the target."""

import math
from collections.abc import Callable, Collection, Sequence

from stanlite.errors import CompileError, Span
from stanlite.frontend.function_kinds import FunctionKind
from stanlite.frontend.queries import find_assigned_names
from stanlite.frontend.signatures import FunctionSignature, Overload
from stanlite.frontend.syntax import (
    Assign,
    Block,
    Call,
    Conditional,
    Declaration,
    Evaluate,
    Expression,
    For,
    ForEach,
    If,
    Increment,
    Index,
    Print,
    Slice,
    Statement,
    Variable,
)
from stanlite.frontend.typecheck.expressions import is_single_index
from stanlite.frontend.types import INT, REAL
from stanlite.library.distributions.distribution import DISTRIBUTIONS
from stanlite.transforms.marginalize.elements import ElementReader, convert_to_index
from stanlite.transforms.marginalize.expressions import (
    Path,
    get_key,
    get_linear_form,
    make_call,
    make_conditional,
    make_index,
    make_number,
    make_refusal,
    make_size,
    make_sized_type,
    make_sum,
    map_with_path,
    replace_arguments,
    split_condition,
    split_observation_tag,
)
from stanlite.transforms.marginalize.functions import RESULT, FunctionTable, has_jump, remove_exits
from stanlite.transforms.marginalize.outlining import find_declared_names
from stanlite.transforms.marginalize.scope import Context, Environment, GlobalScope, Level, Loop, Term, Value
from stanlite.transforms.marginalize.values import (
    LoopVariable,
    ValueFactory,
    get_assigned_element,
    has_fixed_bounds,
    is_accumulator,
    select_lazily,
)


class SymbolicExecutor:
    """Collects `terms`. The statements whose spans are in `shared` contribute values but no terms."""

    def __init__(self, scope: GlobalScope, functions: FunctionTable, shared: Collection[Span]) -> None:
        self.scope, self.functions, self._shared = scope, functions, shared
        self.reader = ElementReader(scope, self._inline_call)
        self._factory = ValueFactory(scope, functions, self.reader)
        self.terms: list[Term] = []

    # Statements

    def run_statements(
        self, statements: Sequence[Statement], environment: Environment, context: Context | None
    ) -> Environment:
        """Return the environment after `statements`. Their terms are collected unless `context` is None."""
        for node in statements:
            inner = context._replace(span=node.span) if context and node.span not in self._shared else None
            environment = {**environment, **self._run_statement(node, environment, inner)}
        return environment

    def _run_statement(
        self, node: Statement, environment: Environment, context: Context | None
    ) -> Environment:
        """Return the variables that `node` changes."""
        if context and isinstance(node, Increment) and (tag := split_observation_tag(node.value)):
            context = context._replace(observation=self.reader.read_part(tag[0], environment))
            node = node._replace(value=tag[1])
        if context and isinstance(node, Declaration | Assign | Increment | Evaluate):
            self._run_calls(node.call if isinstance(node, Evaluate) else node.value, environment, context)
        if context and isinstance(node, Assign):
            self._run_calls(node.target, environment, context)
        match node:
            case Declaration(name=name, value=value):
                undefined = self._factory.create_undefined(node, environment)
                return {
                    name: self._bind_value(value, {**environment, name: undefined}, undefined)
                    if value
                    else undefined
                }
            case Assign(target=Variable(name=name), value=value):
                return {name: self._bind_value(value, environment, environment.get(name))}
            case Assign(target=target, value=value):
                changed = self._outline_statement(node, environment, None)
                if (element := get_assigned_element(target)) and all(map(is_single_index, element.indexes)):
                    read_part = self._bind_value(value, environment).read_part
                    return {
                        name: self._factory.create_updated(updated, element, environment, read_part)
                        for name, updated in changed.items()
                    }
                return changed
            case Increment(accumulator="jacobian"):
                raise make_refusal("a Jacobian adjustment cannot depend on them", node.span)
            case Increment(value=value) if context:
                self._add_terms(value, environment, context)
            case Print(keyword="reject") if context:
                self.add_term(make_number(-math.inf, node.span), context)
            case Block(statements=statements):
                after = self.run_statements(statements, environment, context)
                return {name: after[name] for name in after if name in environment or name == RESULT}
            case If():
                return self._run_branches(node, environment, context)
            case ForEach() if node.container.type.rank == node.variable.type.rank + 1:
                return self._run_statement(self._convert_for_each(node), environment, context)
            case For() if has_fixed_bounds(node) and not has_jump(node.body.statements, "break"):
                return self._run_loop(node, environment, context)
            case _ if not isinstance(node, Increment | Evaluate):
                return self._outline_statement(node, environment, context)
        return {}

    def _bind_value(self, node: Expression, environment: Environment, old: Value | None = None) -> Value:
        return Value(
            node.type,
            lambda indexes: self.reader.read_part(node, environment, indexes),
            lambda axis: (
                (old.get_sizes(axis)[:1] if old else []) + self.reader.get_sizes(node, environment, axis)
            ),
            lambda context: self._add_terms(node, environment, context),
        )

    def _outline_statement(
        self, node: Statement, environment: Environment, context: Context | None
    ) -> Environment:
        if context and any(self.functions.find_effects(node)):
            for header in self.functions.find_callees(node):
                self._check_rejections(header, node.span)
            self.add_term(self._factory.create_outliner(node, environment).outline_target(), context)
        names = find_assigned_names(node) - find_declared_names(node)
        return {name: self._factory.create_outlined(node, name, environment) for name in names}

    def _run_branches(self, node: If, environment: Environment, context: Context | None) -> Environment:
        (test, body), *rest = node.branches
        otherwise = node._replace(branches=tuple(rest)) if rest else node.otherwise or Block(node.span, ())
        if context:
            self._run_calls(test, environment, context)

        def enter_side(outer: Context, is_true: bool) -> Context:
            return outer.enter_steps(*split_condition(self.reader.read_part(test, environment), is_true))

        sides = [
            self.run_statements([side], environment, context and enter_side(context, side is body))
            for side in (body, otherwise)
        ]

        def merge_values(name: str) -> Value:
            values = [side[name] for side in sides if name in side]  # a side that rejects has no RESULT
            first, second = values[0], values[-1]

            def add_terms(outer: Context) -> None:
                self._add_value(first, enter_side(outer, True))
                self._add_value(second, enter_side(outer, False))

            def get_sizes(axis: int) -> list[Expression]:
                return [
                    make_conditional(
                        self.reader.read_part(test, environment),
                        first.get_sizes(axis)[0],
                        second.get_sizes(axis)[0],
                    )
                ]

            return (
                first
                if first is second
                else Value(
                    first.type,
                    lambda indexes: select_lazily(
                        self.reader.read_part(test, environment),
                        lambda: first.read_part(indexes),
                        lambda: second.read_part(indexes),
                    ),
                    get_sizes,
                    add_terms,
                )
            )

        return {name: merge_values(name) for name in {**sides[0], **sides[1]}}

    def _convert_for_each(self, node: ForEach) -> For:
        span, container = node.span, node.container
        counter = self.functions.create_variable("index", INT, span)
        sizes = [make_size(container, axis) for axis in range(1, container.type.rank)]
        declared = make_sized_type(node.variable.type, sizes, span)
        declaration = Declaration(span, node.variable.name, declared, make_index(container, [counter]))
        if find_assigned_names(node.body) & {get_key(container)}:
            raise make_refusal("this loop modifies the container that it iterates over", span)
        body = node.body._replace(statements=(declaration, *node.body.statements))
        return For(span, counter, make_number(1, span), make_size(container, 0), body)

    def _run_loop(self, node: For, environment: Environment, context: Context | None) -> Environment:
        body = remove_exits(node.body.statements)

        def run_iteration(counter: Expression, inner: Context | None = None, summed: str = "") -> Environment:
            start = {name: variable.create_value(counter) for name, variable in variables.items()}
            if summed:
                start[summed] = start[summed]._replace(add_terms=lambda _: None)
            start[node.variable.name] = Value(INT, lambda _: counter, lambda _: [])
            return self.run_statements(body, {**environment, **start}, inner)

        def open_loop(outer: Context) -> tuple[Expression, Context] | None:
            lower, upper = (self.reader.read_part(end, environment) for end in (node.lower, node.upper))
            return self._open_loop(lower, upper, outer)

        def create_final_value(name: str) -> Value:
            value = variables[name].create_value(None)

            def add_terms(outer: Context) -> None:
                if opened := open_loop(outer):
                    self._add_value(environment[name], outer)
                    self._add_value(run_iteration(opened[0], None, name)[name], opened[1])
                else:
                    self._add_value(value, outer)

            return value._replace(add_terms=add_terms) if is_accumulator(node, name) else value

        variables = {
            name: LoopVariable(self._factory, node, name, environment, run_iteration)
            for name in sorted(find_assigned_names(node) - find_declared_names(node))
        }
        if context and (opened := open_loop(context)):
            run_iteration(*opened)
        elif context:
            self._outline_statement(node, environment, context)
        return {name: create_final_value(name) for name in variables}

    def _open_loop(
        self, lower: Expression, upper: Expression, context: Context
    ) -> tuple[Expression, Context] | None:
        """Return a counter from `lower` to `upper` and its context, or None if data do not bound those."""
        first, last = self.scope.find_extreme(lower, -1), self.scope.find_extreme(upper, 1)
        if first is None or last is None:
            return None
        counter = self.functions.create_variable("counter", INT, context.span)
        self.scope.loops[counter.name] = loop = Loop(counter, first, last)
        pairs = [(lower, counter)] * (first is not lower) + [(counter, upper)] * (last is not upper)
        return counter, context.enter_steps(loop, *[make_call("<=", *pair) for pair in pairs])

    # Users' functions

    def _inline_call(
        self, node: Expression, environment: Environment, context: Context | None = None
    ) -> Value | None:
        if (body := self.functions.get_inlinable_body(node)) is None:
            return None
        assert isinstance(node, Call) and isinstance(node.callee, FunctionSignature)
        pairs = zip(node.callee.parameters, node.arguments)
        arguments = {parameter.name: self._bind_value(argument, environment) for parameter, argument in pairs}
        return self.run_statements(body, arguments, context).get(RESULT)

    def _run_calls(self, root: Expression | None, environment: Environment, context: Context) -> None:
        """Collect the index checks of `root`, and the terms and rejections in the functions that it calls."""

        def visit_node(node: Expression, path: Path) -> None:
            node = convert_to_index(node)
            needs_check = isinstance(node, Index) and (
                not isinstance(node.base, Variable)
                or node.base.name in environment
                or not all(map(is_single_index, node.indexes))
            )
            if not (needs_check or isinstance(getattr(node, "callee", None), FunctionSignature)):
                return
            inner = context.enter_steps(
                *[self.reader.read_part(condition, environment) for condition in path]
            )
            if isinstance(node, Index):
                self._check_indexes(node, environment, inner)
            elif self.functions.get_inlinable_body(node) is not None:
                self._inline_call(node, environment, inner)
            else:
                for header in self.functions.find_callees(node):
                    self._check_rejections(header, node.span)

        if root:
            map_with_path(root, visit_node)

    def _check_rejections(self, header: FunctionSignature, span: Span) -> None:
        """Refuse a call that is not inlined, if it has an effect that its result cannot represent."""
        effects = self.functions.find_effects(Call(span, header.name, (), callee=header))
        is_rejected = any(not isinstance(node, Print) or node.keyword == "reject" for node in effects)
        if is_rejected and not header.kind.is_density:
            reason = f"'{header.name}' rejects or changes the target, and cannot be inlined here"
            hint = "use plain 'for' loops with no 'break' or 'return', and no recursion"
            raise make_refusal(reason, span, f"{hint}; a loop's bounds may add integer parameters to data")

    # Index checks, which substituting the elements of a container would remove

    def _check_indexes(self, node: Index, environment: Environment, context: Context) -> None:
        for axis, entry in enumerate(node.indexes):
            size = self.reader.get_size(node.base, environment, axis)
            self._check_entry(entry, size, environment, context)

    def _check_entry(
        self, entry: Expression | Slice, size: Expression, environment: Environment, context: Context
    ) -> None:
        """Add terms that raise an error where the index `entry` is not from 1 to the closed `size`."""
        one = make_number(1, context.span)
        if isinstance(entry, Slice):
            lower, upper = (end and self.reader.read_part(end, environment) for end in entry)
            first, last = lower or one, upper or size
            is_nonempty = [make_call("<=", first, last)]
        elif entry.type.rank:
            self.iterate_elements(
                [entry], environment, context, lambda items, *site: self._check_entry(items[0], size, *site)
            )
            return
        else:
            first = last = self.reader.read_part(entry, environment)
            is_nonempty = []
        for index, low, high in ((first, one, first), (last, last, size)):
            if (violations := self.scope.list_violation_conditions(low, high)) is not None:
                inner = context.enter_steps(*violations, *is_nonempty)
                self.terms.append(Term(inner, make_call("check_index_range", index, size)))

    # Terms

    def add_term(self, value: Expression, context: Context) -> None:
        if get_linear_form((1, value)) == ([], 0) or get_key(value) == get_key(make_number(0.0, value.span)):
            return
        for weight in context.weights:
            value = make_call("*", weight, value)
        self.terms.append(Term(context, value))

    def _add_value(self, value: Value, context: Context) -> None:
        if value.add_terms:
            value.add_terms(context)
        else:
            self.add_term(value.read_part(()), context)

    def _add_terms(self, node: Expression, environment: Environment, context: Context) -> None:
        """Add all the numbers in `node` to the target, in as many separate terms as its form allows."""

        def add_weighted(part: Expression, weight: Expression) -> None:
            self._add_terms(part, environment, context._replace(weights=(*context.weights, weight)))

        match node:
            case _ if node.type.rank:
                self._add_elements([node], lambda items: items[0], environment, context)
            case Variable(name=name) if name in environment and node.type == REAL:
                self._add_value(environment[name], context)
            case Conditional(_, test, then, otherwise):
                for side in (then, otherwise):
                    conditions = split_condition(self.reader.read_part(test, environment), side is then)
                    self._add_terms(side, environment, context.enter_steps(*conditions))
            case Call(operator="+" | "-" as sign, arguments=(*first, last)) if node.type == REAL:
                for part in (*first, *[last] * (sign == "+")):
                    self._add_terms(part, environment, context)
                if sign == "-":
                    add_weighted(last, make_number(-1.0, node.span))
            case Call(operator="*", arguments=(left, right)) if left.type == right.type == REAL:
                closed = [self.reader.read_part(part, environment) for part in (left, right)]
                if not self.scope.reads_integers(closed[0]):
                    add_weighted(right, closed[0])
                elif not self.scope.reads_integers(closed[1]):
                    add_weighted(left, closed[1])
                else:
                    self.add_term(make_call("*", *closed), context)
            case Call(name="sum", arguments=(container,), callee=Overload()):
                self._add_terms(container, environment, context)
            case Call(name="dot_product", arguments=vectors, callee=Overload()):
                self._add_elements(vectors, lambda items: make_call("*", *items), environment, context)
            case Call(callee=Overload()) if (
                node.distribution in DISTRIBUTIONS and node.kind is not FunctionKind.CDF
            ):
                self._add_density_terms(node, environment, context)
            case Call() if result := self._inline_call(node, environment):
                self._add_value(result, context)
            case _:
                self.add_term(self.reader.read_part(node, environment), context)

    def _add_density_terms(self, node: Call, environment: Environment, context: Context) -> None:
        ranks = DISTRIBUTIONS[node.distribution or ""].event_ranks
        positions = [k for k, (item, rank) in enumerate(zip(node.arguments, ranks)) if item.type.rank > rank]

        def select_event(elements: Sequence[Expression]) -> Call:
            selected = dict(zip(positions, elements))
            return replace_arguments(node, [selected.get(k, item) for k, item in enumerate(node.arguments)])

        containers = [node.arguments[k] for k in positions]
        try:
            select_event([make_index(item, [make_number(1, node.span)]) for item in containers])
        except CompileError:  # no overload takes one event
            containers = []
        if containers:
            self._add_elements(containers, select_event, environment, context)
        else:
            self.add_term(self.reader.read_part(node, environment), context)

    def _add_elements(
        self,
        containers: Sequence[Expression],
        combine: Callable[[Sequence[Expression]], Expression],
        environment: Environment,
        context: Context,
    ) -> None:
        self.iterate_elements(
            containers, environment, context, lambda items, *site: self._add_terms(combine(items), *site)
        )

    def iterate_elements(
        self,
        containers: Sequence[Expression],
        environment: Environment,
        context: Context,
        visit: Callable[[Sequence[Expression], Environment, Context], None],
    ) -> None:
        """Call `visit(elements, environment, context)` in a new loop over the first axis of `containers`."""
        span = context.span
        candidates = {
            get_key(size): size for item in containers for size in self.reader.get_sizes(item, environment, 0)
        }
        size, *others = sorted(candidates.values(), key=self.scope.get_level)
        for other in others:
            self.terms.append(Term(context, make_call("check_equal_sizes", size, other)))
        # A slice that starts at an integer parameter is counted in the indexes of its container.
        shift = [
            (-coefficient, part)
            for coefficient, part in get_linear_form((1, size)).parts
            if coefficient < 0 and self.scope.get_level(part) is not Level.DATA
        ]
        opened = self._open_loop(
            make_sum(span, *shift, constant=1), make_sum(span, (1, size), *shift), context
        )
        if opened is None:
            raise make_refusal(
                "the size of this container is not bounded by data",
                containers[0].span,
                "assign it to a variable whose size is data",
            )
        counter, inner = opened
        index = self.functions.create_variable("index", INT, span)
        position = make_sum(span, (1, counter), *[(-coefficient, part) for coefficient, part in shift])
        elements = [make_index(item, [index]) for item in containers]
        visit(elements, {**environment, index.name: Value(INT, lambda _: position, lambda _: [])}, inner)
