"""Turns the statistics of predictors, such as centres and scales, into data, so that new rows reuse them.

A statistic is a real variable of transformed data, or a call such as `mean(x)`, that is computed from data
arrays and has no axis for their rows. `derive_recorded_statistics` gives each one a variable, and
`derive_fixed_statistics` reads that variable from the data instead.
"""

from collections.abc import Collection, Iterable, Sequence

from stanlite.analysis.dataflow import list_controls
from stanlite.analysis.expressions import build_call, map_tree
from stanlite.analysis.new_data import find_outcome_only_data
from stanlite.analysis.observations import find_observed_names
from stanlite.analysis.slicing import (
    compute_backward_slice,
    find_read_names,
    get_defined_names,
    iterate_simple_statements,
    rewrite_statements,
)
from stanlite.frontend.function_kinds import FunctionKind
from stanlite.frontend.queries import find_assigned_names, get_declarations
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    For,
    ForEach,
    If,
    Index,
    Literal,
    Program,
    ProgramBlock,
    SizedType,
    Statement,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.expressions import build_index, is_single_index
from stanlite.frontend.types import REAL
from stanlite.transforms.factor_code import get_axis_sizes
from stanlite.transforms.templates import TemplateCompiler

FITTED_SUFFIX = "_fitted__"
"""Ends the name of the data variable that has the fitted value of a statistic."""
_UNRECORDED_MESSAGE = "the fitted data gave this statistic no finite value, so pass it in as data"


def _get_size_names(sizes: Sequence[Expression]) -> set[str]:
    """Return the variables in `sizes`, and the digits of those that are literals."""
    return get_referenced_names(tuple(sizes)) | {str(x.value) for x in sizes if isinstance(x, Literal)}


def _is_reduction(node: object) -> bool:
    return (
        isinstance(node, Call)
        and node.type == REAL
        and node.kind is FunctionKind.PLAIN
        and any(argument.type.rank for argument in node.arguments)
    )


def find_sources(program: Program, names: Iterable[str]) -> set[str]:
    """Return `names`, and the variables whose values transformed data compute them from."""
    return compute_backward_slice(program.transformed_data, set(names), find_names=find_read_names)[1]


class _StatisticFinder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._data = {node.name: get_axis_sizes(node.declared) for node in program.data}
        declarations = get_declarations((*program.data, *program.transformed_data))
        self.constants = {node.name for node in declarations}
        self._outcomes = {*find_observed_names(program), *find_outcome_only_data(program)}
        outcomes = [node.declared for node in declarations if node.name in self._outcomes]
        self._outcome_sizes = _get_size_names([size for x in outcomes for size in get_axis_sizes(x)])
        self._column_sizes = _get_size_names(
            [x for sizes in self._data.values() for x in sizes[1:]]
            + [x for node in program.parameters for x in get_axis_sizes(node.declared)]
        )

    def find_row_names(self, sources: Collection[str]) -> set[str]:
        """Return the data arrays among `sources`, and the integers that count their rows."""
        arrays = {name for name in self._data.keys() & sources if self._data[name]}
        return arrays | get_referenced_names(tuple(self._data[name][0] for name in arrays))

    def is_statistic(self, sources: Collection[str], sizes: Sequence[Expression]) -> bool:
        """Return whether a value with `sizes` pools the rows of each data array among its `sources`.

        Its axes must be columns or those of parameters, since only these mean the same in new data.
        """
        first_axes = [x for name in self._data.keys() & sources for x in self._data[name][:1]]
        return (
            bool(first_axes)
            and self._outcomes.isdisjoint(sources)
            and get_referenced_names(tuple(sizes)) <= self._column_sizes & self._data.keys()
            and _get_size_names(sizes).isdisjoint(_get_size_names(first_axes) | self._outcome_sizes)
        )


def _find_varying_loops(call: Call, ancestors: Sequence[Statement]) -> list[Statement]:
    """Return the loops among `ancestors` whose iterations may give `call` different values."""
    names, loops = get_referenced_names(call), list[Statement]()
    for loop in (node for node in ancestors if not isinstance(node, If)):
        defined = {x for node, _ in iterate_simple_statements([loop]) for x in get_defined_names(node)}
        if names & defined or (isinstance(loop, For | ForEach) and loop.variable.name in names):
            loops.append(loop)
    return loops


class _CallRecorder:
    """Gives a variable to each call that is a statistic, with an axis for each loop that varies it."""

    def __init__(self, program: Program) -> None:
        self._finder, self._compiler = _StatisticFinder(program), TemplateCompiler(program)
        self.declarations: dict[str, Declaration] = {}

    def _create_element(self, call: Call, ancestors: Sequence[Statement]) -> Expression | None:
        span, sizes, indexes = call.span, list[Expression](), list[Expression]()
        for loop in _find_varying_loops(call, ancestors):
            if not isinstance(loop, For):
                return None
            for text, results in (("last - first + 1", sizes), ("counter - first + 1", indexes)):
                placeholders = {"first": loop.lower, "last": loop.upper, "counter": loop.variable}
                results.append(self._compiler.compile_expression(text, span, placeholders))
        if not self._finder.is_statistic(find_sources(self._finder.program, find_read_names(call)), sizes):
            return None
        name, type = f"{call.name}_at_{span.start}_{span.end}__", REAL.add_dimensions(len(sizes))
        unrecorded = self._compiler.compile_expression("positive_infinity()", span, {})
        for size in reversed(sizes):
            unrecorded = build_call("rep_array", unrecorded, size)
        self.declarations[name] = Declaration(
            span, name, SizedType(span, "real", type, tuple(sizes)), unrecorded
        )
        variable = Variable(span, name, type)
        return build_index(span, variable, [*indexes]) if indexes else variable

    def replace_calls(
        self, node: Statement, ancestors: Sequence[Statement], is_constant: bool = False
    ) -> list[Statement]:
        """Return the assignments of the statistics in `node`, and then `node` with their variables.

        With `is_constant`, only calls of data and transformed data are replaced.
        """
        assignments: list[Statement] = []

        def replace_call(call: object) -> Expression | None:
            if not (isinstance(call, Call) and _is_reduction(call)):
                return None
            if is_constant and not get_referenced_names(call) <= self._finder.constants:
                return None
            if element := self._create_element(call, ancestors):
                assignments.append(Assign(call.span, element, call))
            return element

        replaced = map_tree(node, replace_call)
        return [*assignments, replaced]


def derive_recorded_statistics(program: Program) -> Program:
    """Return `program` with a variable of transformed data for each call that is a statistic."""
    recorder = _CallRecorder(program)
    ancestors = {id(node): outer for node, outer in iterate_simple_statements(program.transformed_data)}
    statements = list(
        rewrite_statements(program.transformed_data, lambda x: recorder.replace_calls(x, ancestors[id(x)]))
    )

    def move_calls(node: Statement) -> list[Statement]:
        *assignments, replaced = recorder.replace_calls(node, (), is_constant=True)
        statements.extend(assignments)
        return [replaced]

    transformed_parameters = rewrite_statements(program.transformed_parameters, move_calls)
    model = rewrite_statements(program.model, move_calls)
    if not (declarations := tuple(recorder.declarations.values())):
        return program
    return program._replace(
        blocks={ProgramBlock.TRANSFORMED_DATA: declarations[0].span, **program.blocks},
        transformed_data=(*declarations, *statements),
        transformed_parameters=transformed_parameters,
        model=model,
    )


def _is_read_only_when_final(name: str, statements: Sequence[Statement]) -> bool:
    """Return whether no other variable reads `name` before the last of `statements` that assigns it ends."""
    count = max((k for k, x in enumerate(statements, 1) if name in find_assigned_names(x)), default=0)
    return not any(
        get_defined_names(node) != {name} and name in find_read_names((node, *list_controls(ancestors)))
        for node, ancestors in iterate_simple_statements(statements[:count])
    )


def _fix_variable(program: Program, variable: Declaration, is_call: bool) -> Program:
    """Return `program` with the value of the transformed data `variable` read from the data.

    If it records a call, it is infinite where the fitted data did not reach that call.
    """
    span, declared = variable.span, variable.declared
    source = Declaration(span, variable.name + FITTED_SUFFIX, declared._replace(lower=None, upper=None))

    def replace_definition(node: Statement) -> list[Statement]:
        if isinstance(node, Declaration) and node.name == variable.name:
            return [node._replace(value=Variable(span, source.name, declared.type))]
        if not isinstance(node, Assign) or get_defined_names(node) != {variable.name}:
            return [node]
        text = f'if (is_inf(value)) reject("{_UNRECORDED_MESSAGE}");' if is_call else ""
        return list(TemplateCompiler(program).compile_statements(text, span, {"value": node.target}))

    statements = rewrite_statements(program.transformed_data, replace_definition)
    return program._replace(data=(*program.data, source), transformed_data=statements)


def _selects_row(statements: Sequence[Statement], row_names: Collection[str], data: Collection[str]) -> bool:
    """Return whether `statements` read one row of an array in `row_names`, at an index that the data fix."""
    return any(
        isinstance(node, Index)
        and isinstance(node.base, Variable)
        and node.base.name in row_names
        and is_single_index(node.indexes[0])
        and get_referenced_names(node.indexes[0]).issubset(data)
        for node in walk_tree(tuple(statements))
    )


def derive_fixed_statistics(program: Program) -> Program:
    """Return `program` with the data variable `name + FITTED_SUFFIX` in place of each statistic `name`."""
    finder, fixed = _StatisticFinder(program), derive_recorded_statistics(program)
    written = {node.name for node in get_declarations(program.transformed_data)}

    def is_statistic(node: Declaration) -> bool:
        """A variable that reads the rows only through other statistics is computed from those instead.

        One that selects rows is ambiguous: `x[1]` may be a fitted origin, but `x[2] - x[1]` a grid's step.
        """
        sources = find_sources(program, [node.name])
        statements, remaining = compute_backward_slice(fixed.transformed_data, {node.name})
        row_names = finder.find_row_names(sources)
        return (
            node.declared.type.scalar == "real"
            and finder.is_statistic(sources, get_axis_sizes(node.declared))
            and not remaining.isdisjoint(row_names)
            and not _selects_row(statements, row_names, [x.name for x in program.data])
            and _is_read_only_when_final(node.name, fixed.transformed_data)
        )

    for node in get_declarations(fixed.transformed_data):
        if (is_call := node.name not in written) or is_statistic(node):
            fixed = _fix_variable(fixed, node, is_call)
    return fixed
