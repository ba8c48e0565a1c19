"""Builds the program in which the integer parameters are summed out, and drawn as generated quantities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from stanlite.analysis.slicing import changes_target, iterate_simple_statements
from stanlite.errors import Span
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    Declaration,
    Expression,
    Function,
    Program,
    ProgramBlock,
    Statement,
    Variable,
)
from stanlite.library.runtime.marginalization import MAX_RANK
from stanlite.transforms.marginalize.code import CodeWriter, PlanVariables
from stanlite.transforms.marginalize.execution import SymbolicExecutor
from stanlite.transforms.marginalize.expressions import make_index, make_number, make_refusal
from stanlite.transforms.marginalize.functions import FunctionTable, expand_tildes
from stanlite.transforms.marginalize.partition import Partition, partition_program
from stanlite.transforms.marginalize.rejections import check_partial_functions
from stanlite.transforms.marginalize.scope import Context, Environment, GlobalScope, Level
from stanlite.transforms.marginalize.terms import LoweredTerm, TermLowerer
from stanlite.transforms.normalize import normalize_program
from stanlite.utils.recursion import raise_recursion_limit


class IntegerParameter(NamedTuple):
    """The `dimensions` and bounds are queries. The bounds may refer to `counters`, one for each dimension."""

    span: Span
    name: str
    dimensions: tuple[Expression, ...]
    counters: tuple[Variable, ...]
    lower: Expression
    upper: Expression | None


class Marginalization:
    """What the planner needs to compute the transformed data that a marginalised program declares.

    `functions` are those that the queries may call. With an `observation_count`, the program computes
    the log likelihood of each. This is not a tuple, so transforms of trees skip it.
    """

    def __init__(
        self,
        original: Program,
        parameters: Sequence[IntegerParameter],
        terms: Sequence[LoweredTerm],
        functions: tuple[Function, ...],
        variables: PlanVariables,
        observation_count: Expression | None,
    ) -> None:
        self.original, self.parameters, self.terms = original, parameters, terms
        self.functions, self.variables, self.observation_count = functions, variables, observation_count

    def format_comment(self) -> str:
        """Return a Python comment that describes the transform."""
        names = ", ".join(parameter.name for parameter in self.parameters)
        lines = [
            f"Summed out of the log density, and drawn in generated_quantities: {names}.",
            "Each distinct value of a term is one leaf, and sum_circuit eliminates the integers in turn.",
            "The arrays that the transform adds to transformed_data are filled when the data are bound.",
        ]
        for term in self.terms:
            parameters = ", ".join(dict.fromkeys(read.parameter for read in term.reads)) or "no integer"
            methods = [
                *["by prefix sums"] * bool(term.cuts),
                *["until the tail is negligible"] * bool(term.counted),
                *["and gives some values probability 0"] * (term.value is None),
            ]
            lines.append(", ".join([f"line {term.span.line}: reads {parameters}", *methods]))
        return "".join(f"# {line}\n" for line in dict.fromkeys(lines))


def marginalize_integers(program: Program) -> Program:
    """Return `program` without integer parameters. Its density is the sum over all their values."""
    with raise_recursion_limit():
        lowered = LoweredProgram(program)
        model = (*lowered.partition.independent.model, lowered.writer.write_sum(lowered.terms))
        generated = (
            *lowered.writer.write_draws(lowered.terms, list(lowered.scope.integers.values())),
            *lowered.partition.transformed_parameters,
            *program.generated_quantities,
        )
        return lowered.build_program(program, model, generated)


class LoweredProgram:
    """The `terms` of `program` that depend on its integer parameters, and a `writer` of code for them."""

    def __init__(self, program: Program) -> None:
        self.scope = scope = GlobalScope(program)
        self._functions = functions = FunctionTable(normalize_program(program))
        self._parameters = [_describe_parameter(node, scope, functions) for node in scope.integers.values()]
        self.partition = partition = partition_program(program, set(scope.integers))
        _check_partition(partition, scope)
        statements = (*partition.transformed_parameters, *partition.model)
        check_partial_functions(statements, partition.dependent_names, functions.find_bodies)
        self.writer = CodeWriter(program, functions, self._parameters[0].span)
        lowerer = TermLowerer(scope, functions, self.writer.row, self.writer.count)
        collected = _collect_terms(partition, scope, functions).terms
        self.terms = [item for term in collected for item in lowerer.lower_term(term)]
        _check_unbounded_parameters(self._parameters, self.terms)

    def build_program(
        self,
        original: Program,
        model: tuple[Statement, ...],
        generated: tuple[Statement, ...],
        observation_count: Expression | None = None,
    ) -> Program:
        """Return the program with the blocks `model` and `generated`, which have the writer's code."""
        functions, terms, writer = self._functions, self.terms, self.writer
        query_functions = (*original.functions, *functions.get_new_functions(tuple(terms)))
        return self.partition.independent._replace(
            blocks=dict.fromkeys(ProgramBlock, self._parameters[0].span) | dict(original.blocks),
            functions=(*original.functions, *functions.get_new_functions(model or generated)),
            transformed_data=(*original.transformed_data, *writer.declarations),
            model=model,
            generated_quantities=generated,
            marginalization=Marginalization(
                original, self._parameters, terms, query_functions, writer.variables, observation_count
            ),
        )


def _describe_parameter(node: Declaration, scope: GlobalScope, functions: FunctionTable) -> IntegerParameter:
    declared, span = node.declared, node.span
    if declared.members:
        raise make_refusal(f"'{node.name}' is a tuple", span, "declare each integer as a separate parameter")
    if declared.type.rank > MAX_RANK:
        raise make_refusal(f"'{node.name}' has more than {MAX_RANK} dimensions", span)
    if declared.lower is None:
        hint = "declare its range, as in 'int<lower=0, upper=1>'; a count needs only 'lower'"
        raise make_refusal(f"'{node.name}' has no lower bound", span, hint)
    counters = tuple(functions.create_variable("counter", size.type, span) for size in declared.dimensions)
    element = make_index(Variable(span, node.name, declared.type), counters)
    lower, upper = scope.find_extreme(element, -1), scope.find_extreme(element, 1)
    if lower is None or (declared.upper and upper is None):
        hint = "use data in the bounds, plus or minus other bounded integer parameters"
        raise make_refusal(f"the range of '{node.name}' is not bounded by data", span, hint)
    return IntegerParameter(span, node.name, declared.dimensions, counters, lower, upper)


def _check_partition(partition: Partition, scope: GlobalScope) -> None:
    for node in partition.independent.parameters:
        if node.declared.type.contains_scalar("int"):
            raise make_refusal(
                f"'{node.name}' is a tuple", node.span, "declare each integer as a separate parameter"
            )
        if scope.reads_integers(node.declared):
            raise make_refusal(
                f"the constraint of '{node.name}' depends on them",
                node.span,
                "truncate its distribution instead",
            )
    for statement, _ in iterate_simple_statements(partition.transformed_parameters):
        if changes_target(statement):
            reason = "this changes the target in 'transformed parameters', and they need its result"
            raise make_refusal(reason, statement.span, "move it to the model block")


def _check_unbounded_parameters(parameters: Sequence[IntegerParameter], terms: Sequence[LoweredTerm]) -> None:
    with_prior = {
        read.parameter for term in terms if term.counted and term.counted.is_prior for read in term.reads
    }
    for parameter in parameters:
        if parameter.upper is None and parameter.name not in with_prior:
            reason = (
                f"'{parameter.name}' has no upper bound, and no Poisson or negative binomial distribution"
            )
            raise make_refusal(reason, parameter.span, "declare an upper bound")


def _collect_terms(partition: Partition, scope: GlobalScope, functions: FunctionTable) -> SymbolicExecutor:
    executor = SymbolicExecutor(scope, functions, partition.shared)
    program = normalize_program(
        partition.independent._replace(
            transformed_parameters=partition.transformed_parameters, model=partition.model
        )
    )
    context = Context(next(iter(scope.integers.values())).span)
    environment = executor.run_statements(program.transformed_parameters, {}, context)
    for node in scope.integers.values():
        if scope.get_level(node.declared) is not Level.DATA:
            _add_constraint_terms(executor, node, {})
    for node in get_declarations(program.transformed_parameters):
        _add_constraint_terms(executor, node, environment)
    executor.run_statements(expand_tildes(program.model), environment, context)
    return executor


def _add_constraint_terms(executor: SymbolicExecutor, node: Declaration, environment: Environment) -> None:
    """Give probability 0 to the values of the integers at which `node` violates its bounds."""
    declared, span = node.declared, node.span
    if declared.keyword != declared.type.kind or any(
        member.lower or member.upper for member in declared.members
    ):
        reason = f"'{node.name}' depends on them, so its constraint '{declared.keyword}' cannot be checked"
        raise make_refusal(reason, span, f"declare it as a plain '{declared.type.kind}'")

    def add_violation(low: Expression, high: Expression, inner: Environment, context: Context) -> None:
        def visit_elements(elements: Sequence[Expression], inner: Environment, context: Context) -> None:
            pair = elements[0] if low.type.rank else low, elements[-1] if high.type.rank else high
            add_violation(*pair, inner, context)

        if containers := [item for item in (low, high) if item.type.rank]:
            executor.iterate_elements(containers, inner, context, visit_elements)
        else:
            closed = [executor.reader.read_part(item, inner) for item in (low, high)]
            if conditions := executor.scope.list_violation_conditions(*closed):
                executor.add_term(make_number(-math.inf, span), context.enter_steps(*conditions))

    variable = Variable(span, node.name, declared.type, False)
    for low, high in ((declared.lower, variable), (variable, declared.upper)):
        if low and high:
            add_violation(low, high, environment, Context(span))
