"""Simulates outcomes on which later distributions depend, as in an autoregression.

The statements run on a working copy of each outcome. A second pass confirms that no distribution had read
an element before it was drawn.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from stanlite.analysis.dataflow import select_names
from stanlite.analysis.expressions import FULL_SLICE, find_element, map_tree
from stanlite.analysis.factor_graph import Factor, FactorGraph
from stanlite.analysis.observations import make_derivation_error
from stanlite.analysis.row_terms import get_row_indexes, is_same_row
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import Block, Expression, If, Index, SizedType, Statement, Variable, walk_tree
from stanlite.frontend.typecheck.expressions import build_index
from stanlite.frontend.types import INT, Type
from stanlite.transforms.event_loops import expand_events
from stanlite.transforms.factor_code import FactorWriter, format_sized_type, get_axis_sizes
from stanlite.transforms.templates import TemplateCompiler, get_derived_name, get_local_name
from stanlite.transforms.updates import slice_updates

ORDER_MESSAGE = "a distribution depends on an observed element that is drawn later"
"""The message with which a derived program rejects a draw that is not from the joint distribution."""


class RowState:
    """A working `copy` of the outcome of `factor`, and arrays that have an element for each of its rows.

    In a template, `$name` is the current row's element of the array `name`, and `$value` that of the copy.
    """

    def __init__(
        self, compiler: TemplateCompiler, factor: Factor, declared: SizedType, arrays: Mapping[str, str]
    ) -> None:
        self.compiler, self.span, self.name = compiler, factor.span, factor.variable
        self.sizes, self.event_axes = get_axis_sizes(declared), factor.event_axes
        self.row_axes = [axis for axis in range(len(self.sizes)) if axis not in self.event_axes]
        self.copy = self.create_variable(f"{self.name}_copy", declared.type)
        self.result = Variable(
            self.span, get_derived_name(compiler.program, self.name), declared.type.with_scalar("real")
        )
        self.arrays = {
            name: self.create_variable(f"{self.name}_{name}", Type(kind, len(self.row_axes)))
            for name, kind in arrays.items()
        }

    def create_variable(self, name: str, type: Type) -> Variable:
        return Variable(self.span, get_local_name(self.compiler.program, name), type)

    def declare_variables(self) -> list[Statement]:
        sizes = {f"size{axis}": size for axis, size in enumerate(self.sizes)}
        row_sizes = [f"size{axis}" for axis in self.row_axes]
        lines = []
        for variable in (self.copy, *self.arrays.values()):
            type = format_sized_type(variable.type, list(sizes) if variable is self.copy else row_sizes)
            type = type.replace("real", "int") if variable.type.is_discrete else type
            lines.append(f"{type} {variable.name}{' = observed' if variable is self.copy else ''};")
        observed = self.copy._replace(name=self.name)
        return list(
            self.compiler.compile_statements(" ".join(lines), self.span, sizes | {"observed": observed})
        )

    def compile_row(
        self, text: str, element: Variable | Index, placeholders: Mapping[str, Expression]
    ) -> list[Statement]:
        """Compile `text` for the row of `element`. `$result` is that element of the result."""
        span, indexes = element.span, element.indexes if isinstance(element, Index) else ()
        rows = [index for _, index in get_row_indexes(element)]
        selected = {
            name: build_index(span, array, rows) if rows else array for name, array in self.arrays.items()
        }
        for name, array in (("value", self.copy), ("result", self.result)):
            selected[name] = build_index(span, array, list(indexes)) if indexes else array
        prefix = get_local_name(self.compiler.program, "row") + "_"
        names = {prefix + name: value for name, value in {**selected, **placeholders}.items()}
        return list(
            self.compiler.compile_statements(text.replace("$", prefix), span, {**placeholders, **names})
        )

    def compile_rows(self, text: str, placeholders: Mapping[str, Expression]) -> list[Statement]:
        """Compile `text` in loops over all the rows."""
        counters = {axis: self.create_variable(f"row{axis}", INT) for axis in self.row_axes}
        indexes = [counters.get(axis, FULL_SLICE) for axis in range(max(counters, default=-1) + 1)]
        element = build_index(self.span, self.copy, list(indexes)) if indexes else self.copy
        assert isinstance(element, Variable | Index)
        loops = " ".join(f"for ({counter.name} in 1:size{axis})" for axis, counter in counters.items())
        sizes = {f"size{axis}": self.sizes[axis] for axis in counters}
        body = self.compile_row(text, element, placeholders)
        return list(
            self.compiler.compile_statements(f'{loops} {{ print("body"); }}', self.span, sizes, body=body)
        )

    def read_copy(self, statements: Sequence[Statement]) -> list[Statement]:
        """Return `statements` with the working copy in place of the outcome."""

        def replace_node(node: object) -> Variable | None:
            return self.copy if isinstance(node, Variable) and node.name == self.name else None

        return list(map_tree(tuple(statements), replace_node))


def check_local_dependence(graph: FactorGraph, tree: object, outcomes: Collection[str]) -> None:
    """Refuse if `tree` reads a transformed parameter that was computed from one of the `outcomes`."""
    transformed = {node.name for node in get_declarations(graph.program.transformed_parameters)}
    for node in walk_tree(tree):
        if not isinstance(node, Variable) or node.name not in transformed:
            continue
        if used := select_names(graph.dataflow.trace_tree(node)).intersection(outcomes):
            reason = f"the transformed parameter '{node.name}' depends on the observed '{min(used)}' itself"
            hint = "compute it in the model block, in the loop that has the distribution statement"
            raise make_derivation_error(reason, node.span, hint)


def _check_statement(factor: Factor, declared: SizedType) -> None:
    assert factor.element is not None
    name = factor.variable
    if declared.type.is_discrete and not factor.outcome.type.is_discrete:
        raise make_derivation_error(f"the integer '{name}' has a continuous distribution", factor.span)
    branches = [branch for node in factor.ancestors if isinstance(node, If) for branch in node.branches]
    for node in walk_tree(tuple(condition for condition, _ in branches)):
        element = find_element(node) if isinstance(node, Variable | Index) else None
        if element and is_same_row(element, factor.element):
            reason = f"the observed '{name}' selects its own distribution"
            hint = "to exclude some of its values, write 'target += negative_infinity();' in their branch"
            raise make_derivation_error(reason, factor.span, hint)


def simulate_outcomes(
    compiler: TemplateCompiler,
    graph: FactorGraph,
    factors: Sequence[Factor],
    types: Mapping[str, SizedType],
    predictors: Collection[str],
) -> Statement:
    """Return a block that draws the variables of the density `factors` in the order of their statements.

    An element of one of the `predictors` that has no density is an initial value, and keeps its value.
    """
    arrays = {"drawn": "real", "final": "real"}
    states = {x.variable: RowState(compiler, x, types[x.variable], arrays) for x in factors}

    def write_density(factor: Factor, array: str) -> list[Statement]:
        state = states[factor.variable]
        writer = FactorWriter(compiler, factor, types[factor.variable], state.arrays[array])
        return list(
            compiler.compile_statements(writer.write_log_densities(), factor.span, writer.placeholders)
        )

    def write_draw(factor: Factor) -> list[Statement]:
        assert factor.element is not None
        state, declared = states[factor.variable], types[factor.variable]
        _check_statement(factor, declared)
        writer = FactorWriter(compiler, factor, declared, state.result)
        text = "$value = to_int($result);" if declared.type.is_discrete else "$value = $result;"
        return [
            *compiler.compile_statements(writer.write_replicates(), factor.span, writer.placeholders),
            *state.compile_row(text, factor.element, {}),
            *write_density(factor, "drawn"),
        ]

    passes = [
        statement
        for write_event in (write_draw, partial(write_density, array="final"))
        for statement in slice_updates(
            graph.program, factors, partial(expand_events, compiler, write_event=write_event, mutable=states)
        )
    ]
    check_local_dependence(graph, tuple(passes), states)
    prologue, epilogue = list[Statement](), list[Statement]()
    for name, state in states.items():
        passes = state.read_copy(passes)
        copy = "$result = $value;" if name in predictors else ""
        prologue += state.declare_variables() + state.compile_rows(f"$drawn = 0; $final = 0; {copy}", {})
        test = "$drawn != $final && !(abs($drawn - $final) <= 1e-9 * (1 + abs($drawn)))"
        epilogue += state.compile_rows(f'if ({test}) reject("{ORDER_MESSAGE}");', {})
    return Block(factors[0].span, (*prologue, *passes, *epilogue))
