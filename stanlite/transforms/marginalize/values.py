"""The symbolic values that declarations, assignments, branches and loops give to local variables."""

import math
from collections.abc import Callable

from stanlite.frontend.queries import find_assigned_names, get_assigned_names
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    For,
    Index,
    Slice,
    Statement,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.expressions import is_single_index
from stanlite.frontend.types import REAL
from stanlite.transforms.marginalize.elements import ElementReader, get_part_type
from stanlite.transforms.marginalize.expressions import (
    get_key,
    get_linear_form,
    make_conditional,
    make_conjunction,
    make_index,
    make_number,
    make_refusal,
    make_sum,
)
from stanlite.transforms.marginalize.functions import FunctionTable
from stanlite.transforms.marginalize.outlining import (
    Outliner,
    count_invariant_indexes,
    find_declared_names,
    make_undefined,
)
from stanlite.transforms.marginalize.scope import Environment, GlobalScope, Indexes, Value


class ValueFactory:
    def __init__(self, scope: GlobalScope, functions: FunctionTable, reader: ElementReader) -> None:
        self.scope, self.functions, self.reader = scope, functions, reader

    def create_outliner(self, node: Statement, environment: Environment) -> Outliner:
        return Outliner(
            self.functions,
            node,
            lambda part: self.reader.read_part(part, environment),
            lambda part, axis: self.reader.get_size(part, environment, axis),
        )

    def create_undefined(self, node: Declaration, environment: Environment) -> Value:
        """Return the value of the variable that `node` declares, before any assignment."""
        declared, span = node.declared, node.span
        sizes, variable = (*declared.dimensions, *declared.sizes), Variable(span, node.name, declared.type)

        def get_sizes(axis: int) -> list[Expression]:
            return [self.reader.read_part(sizes[axis], environment)]

        def read_part(indexes: Indexes) -> Expression:
            if declared.members:
                raise make_refusal(
                    "they need a tuple that is assigned in parts", span, "use separate variables"
                )
            if (type := get_part_type(variable, len(indexes))) == REAL:
                return make_number(math.nan, span)
            remaining = [get_sizes(axis)[0] for axis in range(len(indexes), len(sizes))]
            return make_undefined(self.functions, variable._replace(type=type), remaining, span)

        return Value(declared.type, read_part, get_sizes)

    def create_outlined(self, node: Statement, name: str, environment: Environment) -> Value:
        """Return the value of the variable `name` after `node`, which a new function computes."""
        old = environment[name]
        variable = Variable(node.span, name, old.type, False)

        def compute_value(part: Expression) -> Expression:
            return self.create_outliner(node, environment).outline_value(part)

        def read_part(indexes: Indexes) -> Expression:
            if not (prefix := _find_common_indexes(node, name)[: len(indexes)]):
                return make_index(compute_value(variable), indexes)
            part = make_index(variable, prefix)
            assert isinstance(part, Index)
            return self.create_updated(
                old, part, environment, lambda rest: make_index(compute_value(part), rest)
            ).read_part(indexes)

        return Value(old.type, read_part, old.get_sizes)

    def create_updated(
        self,
        updated: Value,
        element: Index,
        environment: Environment,
        read_element: Callable[[Indexes], Expression],
    ) -> Value:
        """Return `updated`, the result of modifying only `element`, with its elements read separately."""
        assert isinstance(element.base, Variable)
        old, count = environment[element.base.name], len(element.indexes)

        def read_part(indexes: Indexes) -> Expression:
            if len(indexes) < count:
                return updated.read_part(indexes)
            written = [
                self.reader.read_part(index, environment)
                for index in element.indexes
                if not isinstance(index, Slice)
            ]
            pairs = [pair for both in zip(written, indexes) for pair in (both, both[::-1])]
            is_same = make_conjunction([self.scope.make_at_most(*pair) for pair in pairs], element.span)
            return select_lazily(
                is_same, lambda: read_element(indexes[count:]), lambda: old.read_part(indexes)
            )

        return Value(old.type, read_part, old.get_sizes)


def select_lazily(
    condition: Expression, then: Callable[[], Expression], otherwise: Callable[[], Expression]
) -> Expression:
    """Return `condition ? then() : otherwise()`, without calling a side that a literal condition excludes."""
    form = get_linear_form((1, condition))
    if not form.parts:
        return then() if form.constant else otherwise()
    return make_conditional(condition, then(), otherwise())


def get_assigned_element(target: Expression) -> Index | None:
    """Return `target` as a variable with one list of indexes, or None if it has no such form."""
    if isinstance(target, Index) and (inner := get_assigned_element(target.base)):
        target = make_index(inner, target.indexes)
    return target if isinstance(target, Index) and isinstance(target.base, Variable) else None


def _count_references(tree: object, name: str) -> int:
    return sum(isinstance(node, Variable) and node.name == name for node in walk_tree(tree))


def _find_assignments(tree: object, name: str) -> list[Assign]:
    return [
        node
        for node in walk_tree(tree)
        if isinstance(node, Assign) and name in get_assigned_names(node.target)
    ]


def _find_common_indexes(node: Statement, name: str) -> tuple[Expression | Slice, ...]:
    """Return the invariant indexes with which every reference of `node` to the variable `name` begins."""
    elements = [part for part in walk_tree(node) if isinstance(part, Index) and get_key(part.base) == name]
    if len(elements) != _count_references(node, name):
        return ()
    count = count_invariant_indexes(elements[0], find_assigned_names(node) | find_declared_names(node))
    while len({get_key(part.indexes[:count]) for part in elements}) > 1:
        count -= 1
    return elements[0].indexes[:count]


def is_accumulator(loop: For, name: str) -> bool:
    """Return whether `loop` only adds to the scalar `name`, or subtracts from it, and never reads it."""
    assignments = _find_assignments(loop, name)
    return _count_references(loop, name) == 2 * len(assignments) and all(
        _is_leading_summand(node.value, name) for node in assignments
    )


def _is_leading_summand(node: Expression, name: str) -> bool:
    if isinstance(node, Call) and node.operator in ("+", "-") and len(node.arguments) == 2:
        return _is_leading_summand(node.arguments[0], name)
    return get_key(node) == name


def _find_written_axis(loop: For, name: str) -> tuple[int, int] | None:
    """Return an axis and an offset such that iteration i writes only the index i + offset along that axis."""
    candidates = []
    for assignment in _find_assignments(loop, name):
        element = get_assigned_element(assignment.target)
        forms = [
            (axis, get_linear_form((1, index), (-1, loop.variable)))
            for axis, index in enumerate(element.indexes if element else ())
            if not isinstance(index, Slice) and is_single_index(index)
        ]
        candidates.append({(axis, form.constant) for axis, form in forms if not form.parts})
    return min(set.intersection(*candidates), default=None)


class _Recurrence(Exception):
    """A value of `variable` depends on its value in an earlier iteration."""

    def __init__(self, variable: "LoopVariable") -> None:
        self.variable = variable


class LoopVariable:
    """The variable `name`, which `loop` assigns. `run_iteration` gives the environment after an iteration."""

    def __init__(
        self,
        factory: ValueFactory,
        loop: For,
        name: str,
        environment: Environment,
        run_iteration: Callable[[Expression], Environment],
    ) -> None:
        self._factory, self._loop, self._name, self._environment = factory, loop, name, environment
        self._run_iteration, self._is_active = run_iteration, False
        self._old, self._axis = environment[name], _find_written_axis(loop, name)
        self._final = factory.create_outlined(loop, name, environment)

    def create_value(self, counter: Expression | None) -> Value:
        """Return the value before the iteration `counter`, or after the loop if that is None."""
        return Value(self._old.type, lambda indexes: self._read_part(counter, indexes), self._old.get_sizes)

    def _read_part(self, counter: Expression | None, indexes: Indexes) -> Expression:
        factory, span = self._factory, self._loop.span
        lower = factory.reader.read_part(self._loop.lower, self._environment)
        if counter is None:
            last = factory.reader.read_part(self._loop.upper, self._environment)
        else:
            last = make_sum(span, (1, counter), constant=-1)
        axis, offset = self._axis or (len(indexes), 0)
        is_elementwise = axis < len(indexes)
        iteration = make_sum(span, (1, indexes[axis]), constant=-offset) if is_elementwise else last

        def read_written() -> Expression:
            if self._is_active:
                raise _Recurrence(self)
            self._is_active = True
            try:
                return self._run_iteration(iteration)[self._name].read_part(indexes)
            except _Recurrence as recurrence:
                if recurrence.variable is not self:
                    raise
            finally:
                self._is_active = False
            if is_elementwise or counter is None:
                return self._final.read_part(indexes)
            variable = Variable(span, self._name, self._old.type, False)
            history = factory.create_outliner(self._loop, self._environment).outline_history(variable)
            return make_index(history, [make_sum(span, (1, counter), (-1, lower), constant=1), *indexes])

        bounds = [factory.scope.make_at_most(*pair) for pair in ((lower, iteration), (iteration, last))]
        return select_lazily(
            make_conjunction(bounds, span), read_written, lambda: self._old.read_part(indexes)
        )


def has_fixed_bounds(loop: For) -> bool:
    return not get_referenced_names(loop.upper) & find_assigned_names(loop.body)
