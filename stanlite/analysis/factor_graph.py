"""The factor graph of a program: the terms that add up to its target, and the variables of each.

Equivalent spellings give equal factors: `~` or `target +=`, one sum or several statements, `a[j][k]` or
`a[j, k]`, and terms added directly or through an accumulator such as brms's `lprior`.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from stanlite.analysis.dataflow import Dataflow, Dependency
from stanlite.analysis.expressions import FULL_SLICE, find_element, get_variable_name, strip_promotions
from stanlite.analysis.slicing import get_bodies, get_defined_names, iterate_simple_statements
from stanlite.errors import Span
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    For,
    ForEach,
    If,
    Increment,
    Index,
    Jump,
    Literal,
    Print,
    Program,
    ProgramBlock,
    Slice,
    Statement,
    Tilde,
    Truncation,
    Variable,
    While,
    get_indexes,
    walk_tree,
)
from stanlite.frontend.typecheck.expressions import is_single_index
from stanlite.frontend.types import REAL
from stanlite.library.distributions.distribution import DISTRIBUTIONS, Distribution


class FactorKind(Enum):
    DENSITY = auto()  # a call of a log density, added
    TERM = auto()  # any other summand
    ROW_TERM = auto()  # a summand that `analysis/row_terms.py` has attributed to an element of data
    CALL = auto()  # a call of an `_lp` or `_jacobian` function, whose increments are not analysed
    JACOBIAN = auto()  # the value of `jacobian +=`


class Summand(NamedTuple):
    term: Expression
    is_negated: bool = False


class Factor(NamedTuple):
    """One `term` of the target, which `statement` adds (or subtracts) inside `ancestors` in `block`.

    `element` is the outcome of a density as a variable with one list of indexes, if it has that form up to
    reshaping. The properties from `density` on require the kind DENSITY, and from `variable` on an `element`.
    """

    kind: FactorKind
    term: Expression
    is_negated: bool
    statement: Statement
    ancestors: tuple[Statement, ...]
    block: ProgramBlock
    element: Variable | Index | None = None
    summed_axes: tuple[int, ...] | None = None  # overrides `event_axes`, where a row has row terms

    @property
    def span(self) -> Span:
        return self.statement.span

    @property
    def loops(self) -> list[For | ForEach | While]:
        """The enclosing loops, outermost first."""
        return [node for node in self.ancestors if isinstance(node, For | ForEach | While)]

    @property
    def conditions(self) -> list[tuple[Expression, bool]]:
        """The conditions of the enclosing `if` statements, each with the value that leads to the factor."""
        conditions = []
        for node in self.ancestors:
            if isinstance(node, If):
                for condition, body in node.branches:
                    is_taken = any(child is self.statement for child, _ in iterate_simple_statements([body]))
                    conditions.append((condition, is_taken))
                    if is_taken:
                        break
        return conditions

    @property
    def truncation(self) -> Truncation | None:
        return self.statement.truncation if isinstance(self.statement, Tilde) else None

    @property
    def density(self) -> Call:
        assert self.kind is FactorKind.DENSITY and isinstance(self.term, Call)
        return self.term

    @property
    def distribution(self) -> Distribution | None:
        """The library's distribution, or None for a user-defined density."""
        density = self.density
        return DISTRIBUTIONS.get(density.distribution or "") if isinstance(density.callee, Overload) else None

    @property
    def outcome(self) -> Expression:
        return self.density.arguments[0]

    @property
    def arguments(self) -> tuple[Expression, ...]:
        """The arguments of the density after the outcome."""
        return self.density.arguments[1:]

    @property
    def inputs(self) -> object:
        """The arguments and truncation bounds of a density, or the whole of any other term."""
        if self.kind is not FactorKind.DENSITY:
            return self.term
        return self.arguments, self.truncation and self.truncation[:2]

    @property
    def event_ranks(self) -> tuple[int, ...]:
        """The rank that one event has in the outcome and in each argument."""
        ranks = tuple(argument.type.rank for argument in self.density.arguments)
        return self.distribution.event_ranks[: len(ranks)] if self.distribution else ranks

    @property
    def is_vectorized(self) -> list[bool]:
        """Whether the outcome and each argument have an extra axis, which runs over events."""
        return [node.type.rank > rank for node, rank in zip(self.density.arguments, self.event_ranks)]

    def get_argument(self, name: str) -> Expression:
        """Return the argument that the library's distribution calls `name`."""
        assert self.distribution is not None
        return self.density.arguments[self.distribution.get_argument_index(name)]

    @property
    def variable(self) -> str:
        assert self.element is not None
        return get_variable_name(self.element)

    @property
    def indexes(self) -> tuple[Expression | Slice, ...]:
        """One index for each axis of the variable."""
        assert self.element is not None
        indexes = get_indexes(self.element)
        missing_count = self.element.type.rank - sum(not is_single_index(index) for index in indexes)
        return indexes + (FULL_SLICE,) * missing_count

    @property
    def event_axes(self) -> list[int]:
        """The axes of the variable that one event spans."""
        if self.summed_axes is not None:
            return list(self.summed_axes)
        axes = [axis for axis, index in enumerate(self.indexes) if not is_single_index(index)]
        return axes[len(axes) - self.event_ranks[0] :] if self.is_vectorized[0] else axes


def split_sum(expression: Expression) -> list[Summand]:
    """Return the summands of `expression`, left to right. A sum that broadcasts an operand is one summand."""
    summands, pending = [], [Summand(expression)]
    while pending:
        node, is_negated = summand = pending.pop()
        if (
            isinstance(node, Call)
            and node.operator in ("+", "-")
            and all(operand.type.rank == node.type.rank for operand in node.arguments)
        ):
            pending.append(Summand(node.arguments[-1], is_negated != (node.operator == "-")))
            pending += [Summand(operand, is_negated) for operand in node.arguments[:-1]]
        else:
            summands.append(summand)
    return summands


def _is_variable(node: Expression, name: str) -> bool:
    return isinstance(node, Variable) and node.name == name


class FactorGraph:
    """The `factors` of `program`, in the order of their statements.

    `literals` are the summands of the target that are numbers, which `factors` omits.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.statements = list(iterate_simple_statements(program.transformed_parameters))
        self._model_start = len(self.statements)
        self.statements += iterate_simple_statements(program.model)
        self._has_target_functions = any(node.header.kind.increments_target for node in program.functions)
        self.literals: list[Factor] = []
        positioned = [pair for index in range(len(self.statements)) for pair in self._find_factors(index)]
        self.factors = [factor for _, factor in sorted(positioned, key=lambda pair: pair[0])]

    @cached_property
    def dataflow(self) -> Dataflow:
        return Dataflow(self.program)

    def find_densities(self, variables: Collection[str]) -> list[Factor]:
        """Return the densities whose outcome is an element of one of `variables`."""
        return [factor for factor in self.factors if factor.element and factor.variable in variables]

    def find_dependencies(self, factor: Factor) -> set[Dependency]:
        """Return the data and parameters that `factor` depends on: its edges in the graph."""
        bounds = factor.truncation and factor.truncation[:2]
        return self.dataflow.trace_tree((factor.term, bounds)) | self.dataflow.trace_controls(
            factor.ancestors
        )

    def _find_factors(self, index: int) -> Iterator[tuple[int, Factor]]:
        """Yield the factors that the statement at `index` adds to the target, each after its own index."""
        statement = self.statements[index].statement
        if isinstance(statement, Tilde):
            yield self._create_factor(index, Summand(statement.density))
        elif isinstance(statement, Increment) and statement.accumulator == "jacobian":
            yield self._create_factor(index, Summand(statement.value), FactorKind.JACOBIAN)
        elif isinstance(statement, Increment):
            yield from self._expand_summands(index, split_sum(statement.value))
        for node in walk_tree(statement) if self._has_target_functions else ():
            if isinstance(node, Call) and node.kind.increments_target:
                yield self._create_factor(index, Summand(node), FactorKind.CALL)

    def _expand_summands(self, index: int, summands: list[Summand]) -> Iterator[tuple[int, Factor]]:
        """Yield a factor for each of `summands` that is not a literal, or those of an accumulator."""
        for term, is_negated in summands:
            if isinstance(term, Variable) and not is_negated and (updates := self._find_updates(term, index)):
                for update in updates:
                    yield from self._expand_summands(*update)
            elif isinstance(strip_promotions(term), Literal):
                self.literals.append(self._create_factor(index, Summand(term, is_negated))[1])
            else:
                yield self._create_factor(index, Summand(term, is_negated))

    def _create_factor(
        self, index: int, summand: Summand, kind: FactorKind = FactorKind.TERM
    ) -> tuple[int, Factor]:
        term, element = summand.term, None
        if (
            kind is FactorKind.TERM
            and isinstance(term, Call)
            and term.kind.is_density
            and not summand.is_negated
        ):
            kind, outcome = FactorKind.DENSITY, term.arguments[0]
            element = None if outcome.type.is_composite else find_element(outcome)
        block = ProgramBlock.MODEL if index >= self._model_start else ProgramBlock.TRANSFORMED_PARAMETERS
        return index, Factor(kind, *summand, *self.statements[index], block, element)

    @cached_property
    def _definitions(self) -> dict[str, list[int]]:
        """For each variable, the indexes of the statements that declare or assign to it."""
        definitions: dict[str, list[int]] = {}
        for index, (statement, _) in enumerate(self.statements):
            for name in get_defined_names(statement):
                definitions.setdefault(name, []).append(index)
        return definitions

    @cached_property
    def _reference_counts(self) -> Counter[str]:
        """For each variable, the number of its references outside `print`, `reject` and `fatal_error`."""

        def count_references(tree: object) -> Counter[str]:
            return Counter(node.name for node in walk_tree(tree) if isinstance(node, Variable))

        prints = tuple(node for node, _ in self.statements if isinstance(node, Print))
        blocks = self.program.transformed_parameters, self.program.model
        return count_references(blocks) - count_references(prints)

    def _find_updates(self, variable: Variable, use_index: int) -> list[tuple[int, list[Summand]]]:
        """Return each statement that adds to the accumulator `variable`, with its summands, or else nothing.

        An accumulator is initialised once, then only added to, and read only at `use_index`, which runs once
        for each initialisation.
        """
        name = variable.name
        indexes = self._definitions.get(name, [])
        if variable.type != REAL or not indexes or indexes[-1] >= use_index:
            return []
        updates: list[tuple[int, list[Summand]]] = []
        reference_count = 1
        for index in indexes:
            statement = self.statements[index].statement
            assert isinstance(statement, Assign | Declaration)
            if statement.value is None and index == indexes[0]:
                continue
            if statement.value is None or (
                isinstance(statement, Assign) and not _is_variable(statement.target, name)
            ):
                return []
            summands = split_sum(statement.value)
            others = [item for item in summands if item.is_negated or not _is_variable(item.term, name)]
            is_initial = not updates
            if len(summands) - len(others) != (0 if is_initial else 1):
                return []
            if is_initial and not self._are_control_equivalent(index, use_index):
                return []
            reference_count += isinstance(statement, Assign) + (not is_initial)
            updates.append((index, others))
        return updates if reference_count == self._reference_counts[name] else []

    def _are_control_equivalent(self, first: int, last: int) -> bool:
        """Return whether the statement at `last` runs exactly once after each run of that at `first`."""
        ancestors = self.statements[first].ancestors
        if list(map(id, ancestors)) != list(map(id, self.statements[last].ancestors)):
            return False
        if not ancestors:
            return True
        pair = {id(self.statements[index].statement) for index in (first, last)}
        bodies = [list(iterate_simple_statements([body])) for body in get_bodies(ancestors[-1])]
        return any(pair <= {id(node) for node, _ in body} for body in bodies) and not any(
            isinstance(node, Jump) for node, _ in self.statements[first:last]
        )
