"""Which data and parameters an expression depends on, and in which role. The analysis is flow-insensitive."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from stanlite.analysis.slicing import get_defined_names, iterate_simple_statements
from stanlite.errors import Span
from stanlite.frontend.queries import SIZE_FUNCTIONS, get_declarations
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    For,
    ForEach,
    If,
    Index,
    Jump,
    Program,
    Statement,
    Variable,
    While,
)
from stanlite.frontend.types import Type


class Role(Enum):
    """How a variable affects an expression."""

    VALUE = auto()
    SIZE = auto()  # only through its shape
    INDEX = auto()  # in an index, or in the range of a `for` loop
    CONDITION = auto()  # in the condition of an `if` or a `while`
    OUTCOME = auto()  # as a parameter in the outcome of a density
    HYPERPARAMETER = auto()  # in another argument of the distribution of a parameter


class Dependency(NamedTuple):
    name: str
    role: Role


def select_names(dependencies: Iterable[Dependency], *roles: Role) -> set[str]:
    """Return the names in `dependencies` that have one of `roles`, by default any role except SIZE."""
    return {name for name, role in dependencies if (role in roles if roles else role is not Role.SIZE)}


def _assign_role(dependencies: Iterable[Dependency], role: Role) -> set[Dependency]:
    return {Dependency(name, role) for name in select_names(dependencies)}


def list_controls(ancestors: Iterable[Statement]) -> list[tuple[Expression, Role]]:
    """Return the expressions that decide whether, and how often, a statement inside `ancestors` runs."""
    ancestors = list(ancestors)
    loop = next((node for node in ancestors if not isinstance(node, If)), None)
    for statement, enclosing in iterate_simple_statements([loop] if loop else []):
        if isinstance(statement, Jump):
            ancestors += enclosing
    controls: list[tuple[Expression, Role]] = []
    for node in ancestors:
        match node:
            case If(branches=branches):
                controls += [(condition, Role.CONDITION) for condition, _ in branches]
            case While(condition=condition):
                controls.append((condition, Role.CONDITION))
            case ForEach(container=container):
                controls.append((container, Role.INDEX))
            case For(lower=lower, upper=upper):
                controls += [(lower, Role.INDEX), (upper, Role.INDEX)]
    return controls


class Dataflow:
    """Traces the variables of `program` back to its `data` (with transformed data) and `parameters`."""

    def __init__(self, program: Program) -> None:
        self.data = {node.name for node in get_declarations((*program.data, *program.transformed_data))}
        self.parameters = {node.name for node in program.parameters}
        self._sources = {name: {Dependency(name, Role.VALUE)} for name in self.data | self.parameters}
        self._controls: dict[int, list[tuple[Expression, Role]]] = {}  # by the id of the innermost ancestor
        statements = list(iterate_simple_statements((*program.transformed_parameters, *program.model)))
        previous_count = -1
        while previous_count < (count := sum(map(len, self._sources.values()))):
            previous_count = count
            for statement, ancestors in statements:
                self._propagate_statement(statement, ancestors)

    def _propagate_statement(self, statement: Statement, ancestors: tuple[Statement, ...]) -> None:
        for loop in ancestors:
            if isinstance(loop, ForEach):
                self._sources.setdefault(loop.variable.name, set()).update(self.trace_tree(loop.container))
        if isinstance(statement, Assign | Declaration):
            dependencies = self.trace_tree(statement.value) | self.trace_controls(ancestors)
            if isinstance(statement, Assign):
                dependencies |= {
                    item for item in self.trace_tree(statement.target) if item.role is Role.INDEX
                }
            for name in get_defined_names(statement):
                self._sources.setdefault(name, set()).update(dependencies)

    def trace_controls(self, ancestors: tuple[Statement, ...]) -> set[Dependency]:
        """Return the control dependencies of a statement inside `ancestors`."""
        if not ancestors:
            return set()
        if (key := id(ancestors[-1])) not in self._controls:
            self._controls[key] = list_controls(ancestors)
        return {
            item for node, role in self._controls[key] for item in _assign_role(self.trace_tree(node), role)
        }

    def trace_tree(self, node: object) -> set[Dependency]:
        """Return the dependencies of `node`, an expression or a tuple of expressions."""
        match node:
            case Variable(name=name):
                return set(self._sources.get(name, ()))
            case Index(base=base, indexes=indexes):
                return self.trace_tree(base) | _assign_role(self.trace_tree(indexes), Role.INDEX)
            case Call(name=name, arguments=arguments) if name in SIZE_FUNCTIONS:
                return _assign_role(self.trace_tree(arguments), Role.SIZE)
            case Call() if node.kind.is_probability:
                return self._trace_probability(node)
            case Call(arguments=arguments):
                return self.trace_tree(arguments)
            case tuple() if not isinstance(node, Span | Type | FunctionSignature):
                return set().union(*[self.trace_tree(child) for child in node])
        return set()

    def _trace_probability(self, call: Call) -> set[Dependency]:
        outcome, arguments = self.trace_tree(call.arguments[0]), self.trace_tree(call.arguments[1:])
        outcome_names = select_names(outcome, Role.VALUE)
        if not outcome_names or not outcome_names <= self.parameters:
            return outcome | arguments
        values = {item for item in arguments if item.role in (Role.VALUE, Role.SIZE)}
        if call.kind.is_density:
            outcome = {
                item._replace(role=Role.OUTCOME) if item.role is Role.VALUE else item for item in outcome
            }
        return outcome | (arguments - values) | _assign_role(values, Role.HYPERPARAMETER)

    def find_parameters(self, tree: object) -> set[str]:
        """Return the parameters whose values `tree` depends on."""
        return select_names(self.trace_tree(tree)) & self.parameters
