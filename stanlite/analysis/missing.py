"""Decides what becomes of the missing values of a data variable."""

from enum import Enum, auto
from typing import NamedTuple

from stanlite.analysis.dataflow import select_names
from stanlite.analysis.expressions import find_element, map_tree, strip_promotions
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.masks import find_imputed_names
from stanlite.analysis.new_data import find_predictors
from stanlite.analysis.observations import partition_factors
from stanlite.analysis.row_terms import find_probability_calls, is_size_call
from stanlite.analysis.slicing import compute_backward_slice
from stanlite.errors import DataError
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import (
    Call,
    Declaration,
    Expression,
    For,
    FunctionName,
    Index,
    Program,
    Slice,
    Variable,
    get_referenced_names,
    walk_tree,
)

_SERIES_FUNCTIONS = ("head", "tail", "segment", "cumulative_sum", "linspaced_vector", "linspaced_array")


class Treatment(Enum):
    DROP = auto()  # the terms of a missing element are omitted
    IMPUTE = auto()  # a missing element is a parameter


class MissingPlan(NamedTuple):
    """The `treatment` of the variable `declaration`, whose terms of the likelihood are `factors`."""

    declaration: Declaration
    treatment: Treatment
    factors: list[Factor]


def _reads_value(tree: object, name: str) -> bool:
    return name in get_referenced_names(map_tree(tree, lambda node: () if is_size_call(node) else None))


def tests_for_nan(program: Program, name: str) -> bool:
    """Return whether `program` may test the variable `name` for NaN, directly or through another variable."""
    data = {node.name for node in program.data}
    for node in walk_tree((program.functions, program.up_to_model, program.generated_quantities)):
        if isinstance(node, Call) and node.name == "is_nan":
            names = get_referenced_names(node.arguments[0])
            element = find_element(node.arguments[0])
            if name in names or not (element and names & data):
                return True
    return False


def may_be_series(program: Program) -> bool:
    """Return whether `program` may relate a row to its neighbours, or use its index as a time."""
    nodes = list(walk_tree((program.functions, program.up_to_model)))
    counters = {node.variable.name for node in nodes if isinstance(node, For)}
    for node in nodes:
        if isinstance(node, Slice) and (node.lower or node.upper):
            return True
        if isinstance(node, Call):
            operands = map(strip_promotions, node.arguments)
            has_counter = any(isinstance(x, Variable) and x.name in counters for x in operands)
            if node.name in _SERIES_FUNCTIONS or has_counter:
                return True
    return False


def _is_required_as_data(program: Program, name: str) -> bool:
    """Return whether `name` is passed to a function that takes no derivative with respect to it."""
    for node in walk_tree((program.transformed_parameters, program.model)):
        if not isinstance(node, Call):
            continue
        arguments: list[Expression] = []
        if isinstance(node.callee, FunctionSignature):
            arguments = [x for x, parameter in zip(node.arguments, node.callee.parameters) if parameter.data]
        elif any(isinstance(argument, FunctionName) for argument in node.arguments):
            arguments = list(node.arguments)
        if _reads_value(tuple(arguments), name):
            return True
    return False


def has_scalar_events(factor: Factor) -> bool:
    """Return whether each element of the outcome of `factor` has a term of its own."""
    return not factor.event_axes and (factor.kind is not FactorKind.DENSITY or not factor.event_ranks[0])


def is_self_selected(graph: FactorGraph, factors: list[Factor]) -> bool:
    """Return whether a condition or loop around any of `factors` depends on the value of its outcome."""
    return any(x.variable in select_names(graph.dataflow.trace_controls(x.ancestors)) for x in factors)


def plan_missing_values(graph: FactorGraph, name: str) -> MissingPlan:
    """Return the plan for the data variable `name`. Raises DataError, whose message is a clause on `name`."""
    program = graph.program
    declaration = next(node for node in program.data if node.name == name)
    observations, ambiguous = partition_factors(graph)
    factors = [factor for factor in observations if factor.variable == name]
    if tests_for_nan(program, name):
        raise DataError("the program tests for NaN itself, so write NaN")
    if not factors:
        raise DataError("it has no distribution statement")
    parameters = graph.dataflow.find_parameters(tuple(factor.inputs for factor in factors))
    for factor in ambiguous:
        if factor.kind is not FactorKind.DENSITY and parameters & graph.dataflow.find_parameters(factor.term):
            raise DataError(f"the term on line {factor.span.line} may be part of its distribution")
    declared = declaration.declared
    if declared.keyword != declared.type.kind:
        raise DataError(f"the elements of a {declared.keyword} constrain each other")
    if _reads_value((program.data, program.transformed_data, program.parameters), name):
        raise DataError("transformed data or a declaration use its values")
    is_used_outside = _reads_value((program.transformed_parameters, program.generated_quantities), name)
    is_droppable = not is_used_outside and all(map(has_scalar_events, factors))
    if any(factor.kind is FactorKind.ROW_TERM for factor in factors):
        if not is_droppable or ambiguous or name in find_predictors(program):
            raise DataError("its terms are not plain densities, and cannot be dropped element by element")
        return MissingPlan(declaration, Treatment.DROP, factors)
    if is_self_selected(graph, factors):
        raise DataError("its values select its distribution statements")
    variates = {id(factor.outcome) for factor in factors}
    indexes = tuple(factor.element.indexes for factor in factors if isinstance(factor.element, Index))
    rest = map_tree(program.model, lambda node: () if id(node) in variates else None)
    if is_droppable and not _reads_value((rest, indexes), name):
        return MissingPlan(declaration, Treatment.DROP, factors)
    if declared.type.is_discrete and not (declared.lower and declared.upper):
        raise DataError("it is an integer that is used elsewhere, and lacks the two bounds to sum it out")
    if any(bound and bound.type.rank for bound in (declared.lower, declared.upper)):
        raise DataError("it is used outside its distribution statements, and its bounds vary by element")
    if _is_required_as_data(program, name):
        raise DataError("a function requires it to be data")
    return MissingPlan(declaration, Treatment.IMPUTE, factors)


def find_scored_names(program: Program) -> list[str]:
    """Return the variables with imputed values that are outcomes, not predictors, in `log_lik`."""
    statements = (*program.transformed_parameters, *program.generated_quantities)
    definitions, sources = compute_backward_slice(statements, {"log_lik"})
    variates = tuple(call.arguments[0] for call in find_probability_calls(definitions))
    if variates:
        sources = compute_backward_slice(statements, get_referenced_names(variates))[1]
    return [name for name, copy in find_imputed_names(program).items() if copy in sources]
