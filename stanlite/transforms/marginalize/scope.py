"""Closed expressions, which refer only to global variables and loop counters, and the terms made of them."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import NamedTuple, TypeGuard

from stanlite.errors import Span
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    Call,
    Expression,
    Index,
    Program,
    Variable,
    get_indexes,
    get_referenced_names,
)
from stanlite.frontend.typecheck.expressions import is_single_index
from stanlite.frontend.types import INT, Type
from stanlite.transforms.marginalize.expressions import (
    get_key,
    get_linear_form,
    make_call,
    make_index,
    make_number,
    make_sum,
)


class Level(IntEnum):
    """The latest stage at which the inputs of a closed expression become known."""

    DATA = 0  # data and loop counters
    DISCRETE = 1  # also integer parameters
    CONTINUOUS = 2  # also real parameters


class Loop(NamedTuple):
    counter: Variable
    lower: Expression
    upper: Expression


class Context(NamedTuple):
    """The loops and conditions around a term, outermost first, and the factors that multiply it.

    `observation` is the one-based index of the observation that the term describes, if those are tagged.
    """

    span: Span
    steps: tuple[Loop | Expression, ...] = ()
    weights: tuple[Expression, ...] = ()
    observation: Expression | None = None

    def enter_steps(self, *steps: Loop | Expression) -> "Context":
        return self._replace(steps=(*self.steps, *steps))


class Term(NamedTuple):
    """A closed scalar `value` that is added to the target in each iteration of `context`."""

    context: Context
    value: Expression


Indexes = tuple[Expression, ...]


class Value(NamedTuple):
    """The value of a local variable at one point of the program. It is evaluated on demand.

    `read_part(indexes)` returns a closed expression for the part at the leading scalar `indexes`.
    `get_sizes(axis)` returns closed expressions that must all equal the size along `axis`.
    `add_terms(context)`, if present, adds a real scalar to the target as separate terms.
    """

    type: Type
    read_part: Callable[[Indexes], Expression]
    get_sizes: Callable[[int], list[Expression]]
    add_terms: Callable[[Context], None] | None = None


Environment = Mapping[str, Value]


def is_clamped_size(node: Expression) -> TypeGuard[Call]:
    """Return whether `node` is `max(0, x)`, as the size of a slice is."""
    return (
        isinstance(node, Call)
        and node.name == "max"
        and get_key(node.arguments[:-1]) == get_key((make_number(0, node.span),))
    )


class GlobalScope:
    """The global variables of `program` and the ranges of the loop counters."""

    def __init__(self, program: Program) -> None:
        parameters = get_declarations((*program.parameters, *program.transformed_parameters))
        data = get_declarations((*program.data, *program.transformed_data))
        self.declarations = {node.name: node for node in (*data, *parameters)}
        self.integers = {node.name: node for node in program.parameters if node.declared.type.is_discrete}
        self.levels = {node.name: Level.CONTINUOUS for node in parameters}
        self.levels |= dict.fromkeys(self.integers, Level.DISCRETE)
        self.loops: dict[str, Loop] = {}

    def get_level(self, tree: object) -> Level:
        return max(
            (self.levels.get(name, Level.DATA) for name in get_referenced_names(tree)), default=Level.DATA
        )

    def reads_integers(self, tree: object) -> bool:
        return not get_referenced_names(tree).isdisjoint(self.integers)

    def find_extreme(self, node: Expression, sign: int) -> Expression | None:
        """Return data that bound the integer `node` from above if `sign` is 1, or below if it is -1."""
        if self.get_level(node) is Level.DATA:
            return node
        form, summands = get_linear_form((1, node)), []
        for coefficient, part in form.parts:
            if isinstance(part, Call) and part.name == "sum" and self.get_level(part) is not Level.DATA:
                (array,) = part.arguments
                name = get_key(array.base if isinstance(array, Index) else array)
                if name not in self.integers or not all(map(is_single_index, get_indexes(array))):
                    return None
                extreme = self.find_extreme(array, 1 if coefficient * sign > 0 else -1)
                if extreme is None or self.get_level(extreme) is not Level.DATA:
                    return None
                length = self.integers[str(name)].declared.dimensions[-1]
                part = make_call("sum", extreme) if extreme.type.rank else make_call("*", length, extreme)
            elif is_clamped_size(part) and self.get_level(part) is not Level.DATA:
                if (
                    extreme := self.find_extreme(part.arguments[1], 1 if coefficient * sign > 0 else -1)
                ) is None:
                    return None
                part = make_call("max", part.arguments[0], extreme)
            elif self.get_level(part) is not Level.DATA:
                base, is_upper = part.base if isinstance(part, Index) else part, coefficient * sign > 0
                if not (isinstance(base, Variable) and base.name in self.integers):
                    return None
                declared = self.integers[base.name].declared
                if (bound := declared.upper if is_upper else declared.lower) is None:
                    return None
                if bound.type.rank:
                    indexes = part.indexes if isinstance(part, Index) else ()
                    bound = make_index(bound, indexes)
                if (extreme := self.find_extreme(bound, 1 if is_upper else -1)) is None:
                    return None
                part = extreme
            summands.append((coefficient, part))
        return make_sum(node.span, *summands, constant=form.constant)

    def make_at_most(self, low: Expression, high: Expression) -> Expression:
        """Return the condition `low <= high`, as a literal if the ranges of the counters decide it."""
        if self._is_nonnegative([(1, high), (-1, low)], 0):
            return make_number(1, low.span)
        if self._is_nonnegative([(1, low), (-1, high)], -1):
            return make_number(0, low.span)
        return make_call("<=", low, high)

    def list_violation_conditions(self, low: Expression, high: Expression) -> list[Expression] | None:
        """Return conditions that all hold exactly when `low <= high` fails, or None if it never does.

        The first is on data if possible, so that a bound that always holds couples no integers.
        """
        pairs = [(low, high)]
        largest, smallest = self.find_extreme(low, 1), self.find_extreme(high, -1)
        if largest and smallest:
            if largest.type == smallest.type == INT and self._is_nonnegative(
                [(1, smallest), (-1, largest)], 0
            ):
                return None
            pairs.insert(0, (largest, smallest))
        return [make_call("!", make_call("<=", *pair)) for pair in pairs]

    def _is_nonnegative(self, summands: list[tuple[int, Expression]], constant: int) -> bool:
        parts, offset = get_linear_form(*summands)
        for position, (coefficient, part) in enumerate(parts):
            if isinstance(part, Variable) and (loop := self.loops.get(part.name)):
                parts[position] = coefficient, loop.lower if coefficient > 0 else loop.upper
                return self._is_nonnegative(parts, constant + offset)
        return not parts and constant + offset >= 0
