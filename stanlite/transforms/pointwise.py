"""Derived programs whose generated quantities hold a result for each element that has a density.

The result for the variable `name` is called `get_derived_name(program, name)`.
"""

from collections.abc import Callable, Sequence

from stanlite.analysis.dataflow import select_names
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.masks import remove_masks
from stanlite.analysis.observations import find_likelihood, find_observations, make_derivation_error
from stanlite.analysis.row_terms import find_censored_count, get_row_indexes, split_multipliers
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    Declaration,
    Program,
    ProgramBlock,
    SizedType,
    Statement,
    Variable,
)
from stanlite.frontend.typecheck.expressions import build_index
from stanlite.frontend.types import REAL
from stanlite.transforms.event_loops import expand_events
from stanlite.transforms.factor_code import FactorWriter, format_sized_type, get_axis_sizes
from stanlite.transforms.mixtures import MixtureWriter
from stanlite.transforms.simulation import simulate_outcomes
from stanlite.transforms.templates import TemplateCompiler, get_derived_name
from stanlite.transforms.updates import slice_updates

_MAX_REPEATED_RANK = 3  # of one call of `rep_array`


def derive_log_likelihood(program: Program) -> Program:
    """Return a program that computes the log density of each observed event, with its constants."""
    return add_results(
        program, find_observations(program), FactorWriter.write_log_densities, sums_events=True
    )


def derive_predictive(program: Program) -> Program:
    """Return a program that draws a replicate of each observed element. Other elements are NaN."""
    program = remove_masks(program)
    graph = FactorGraph(program)
    factors = find_likelihood(graph)
    factors = [
        factor for factor in factors if not find_censored_count(factor)
    ] or factors  # a limit is not drawn
    outcomes, densities = {factor.variable for factor in factors}, select_plain_densities(factors)
    predictors: set[str] = set()
    for factor in densities:
        dependencies = graph.dataflow.trace_tree((factor.inputs, factor.indexes))
        predictors |= select_names(dependencies | graph.dataflow.trace_controls(factor.ancestors)) & outcomes
        if any(factor.is_vectorized) and not factor.is_vectorized[0]:
            reason = f"this gives one value of '{factor.variable}' several distributions"
            raise make_derivation_error(reason, factor.span)
        if used := predictors - {density.variable for density in densities}:
            reason = f"this distribution depends on the observed '{min(used)}', which is a mixture"
            raise make_derivation_error(reason, factor.span)
    builder = ResultBuilder(program, factors, keeps_types=True)
    if predictors:
        body = [simulate_outcomes(builder.compiler, graph, densities, builder.types, predictors)]
    else:
        body = builder.write_updates(densities, FactorWriter.write_replicates)
    for name in sorted(outcomes - {factor.variable for factor in densities}):
        terms = [factor for factor in factors if factor.variable == name]
        body.append(MixtureWriter(builder.compiler, graph, terms, builder.types[name]).write_draws(outcomes))
    return builder.build_program(body)


def select_plain_densities(factors: Sequence[Factor]) -> list[Factor]:
    """Return the `factors` of the variables that have no row term."""
    mixed = {factor.variable for factor in factors if factor.kind is FactorKind.ROW_TERM}
    return [factor for factor in factors if factor.variable not in mixed]


def derive_outcome_counts(program: Program) -> Program:
    """Return a program that counts the densities of each element of the variables that have no row term."""
    program = remove_masks(program)
    return add_results(program, select_plain_densities(find_observations(program)), FactorWriter.write_counts)


def derive_prior_counts(program: Program) -> Program:
    """Return a program that counts the densities of each element of the parameters."""
    factors = FactorGraph(program).find_densities({node.name for node in program.parameters})
    return add_results(program, factors, FactorWriter.write_counts)


def add_results(
    program: Program,
    factors: Sequence[Factor],
    write_update: Callable[[FactorWriter], str],
    sums_events: bool = False,
) -> Program:
    """Return `program` with a result for each variable of `factors`, which `write_update` fills in.

    A result is an array of zeros, without the axes of an event if `sums_events`. A row term adds itself.
    """
    builder = ResultBuilder(program, factors, sums_events)
    return builder.build_program(builder.write_updates(factors, write_update))


class ResultBuilder:
    """Declares a result for each variable of `factors`.

    If `keeps_types`, it is uninitialised, and has the variable's type with real scalars.
    """

    def __init__(
        self,
        program: Program,
        factors: Sequence[Factor],
        sums_events: bool = False,
        keeps_types: bool = False,
    ) -> None:
        self.program, self.factors, self.compiler = program, factors, TemplateCompiler(program)
        declarations = get_declarations((*program.data, *program.transformed_data, *program.parameters))
        self.types = {node.name: node.declared for node in declarations}
        self.results: dict[str, Declaration] = {}
        axes: dict[str, list[int]] = {}
        for factor in factors:
            name, summed_axes = factor.variable, factor.event_axes if sums_events else []
            is_counted = any(find_censored_count(x) for x in factors if x.variable == name)
            if axes.setdefault(name, summed_axes) != summed_axes or (is_counted and name in self.results):
                reason = f"the statements on '{name}' divide it into observations in different ways"
                raise make_derivation_error(reason, factor.span)
            if name not in self.results:
                self.results[name] = _declare_result(
                    self.compiler, factor, self.types[name], summed_axes, keeps_types
                )

    def write_updates(
        self, factors: Sequence[Factor], write_update: Callable[[FactorWriter], str]
    ) -> list[Statement]:
        def write_statements(factor: Factor) -> Sequence[Statement]:
            if factor.kind is FactorKind.ROW_TERM:
                return expand_events(self.compiler, factor, self._write_row_term)
            writer = FactorWriter(
                self.compiler, factor, self.types[factor.variable], self._get_result(factor)
            )
            return self.compiler.compile_statements(write_update(writer), factor.span, writer.placeholders)

        return slice_updates(self.program, factors, write_statements)

    def _get_result(self, factor: Factor) -> Variable:
        declaration = self.results[factor.variable]
        return Variable(factor.span, declaration.name, declaration.declared.type)

    def _write_row_term(self, factor: Factor) -> Sequence[Statement]:
        assert factor.element is not None
        if count := find_censored_count(factor):
            placeholders = {"result": self._get_result(factor), "term": split_multipliers(factor.term)[2]}
            return self.compiler.compile_statements(
                "result = rep_array(term, count);", factor.span, placeholders | {"count": count}
            )
        indexes, array = [index for _, index in get_row_indexes(factor.element)], self._get_result(factor)
        placeholders = {
            "result": build_index(factor.span, array, indexes) if indexes else array,
            "term": factor.term,
        }
        value = "sum(term)" if factor.term.type.rank else "term"
        text = f"result {'-' if factor.is_negated else '+'}= {value};"
        return self.compiler.compile_statements(text, factor.span, placeholders)

    def build_program(self, body: Sequence[Statement]) -> Program:
        """Return the program whose generated quantities are the results, followed by `body`."""
        blocks = dict(self.program.blocks)
        if self.factors:
            blocks.setdefault(ProgramBlock.GENERATED_QUANTITIES, self.factors[0].span)
        if self.compiler.functions:
            blocks.setdefault(ProgramBlock.FUNCTIONS, self.factors[0].span)
        return self.program._replace(
            blocks=blocks,
            functions=(*self.program.functions, *self.compiler.functions),
            generated_quantities=(*self.results.values(), *body),
        )


def _declare_result(
    compiler: TemplateCompiler, factor: Factor, declared: SizedType, summed_axes: list[int], keeps_type: bool
) -> Declaration:
    sizes = {
        f"size{axis}": size for axis, size in enumerate(get_axis_sizes(declared)) if axis not in summed_axes
    }
    if count := find_censored_count(factor):
        sizes = {"size0": count}  # one term for each censored value
    names, name = list(sizes), get_derived_name(compiler.program, factor.variable)
    if keeps_type:
        text = f"{format_sized_type(declared.type, names)} {name};"
    else:
        zeros = "0.0"
        for start in reversed(range(0, len(names), _MAX_REPEATED_RANK)):
            zeros = f"rep_array({zeros}, {', '.join(names[start : start + _MAX_REPEATED_RANK])})"
        text = f"{format_sized_type(REAL.add_dimensions(len(names)), names)} {name} = {zeros};"
    (declaration,) = compiler.compile_statements(text, factor.span, sizes)
    assert isinstance(declaration, Declaration)
    return declaration
