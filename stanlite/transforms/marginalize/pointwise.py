"""Derives the pointwise log likelihood of a program with integer parameters.

An observation's term is the log of the sum over the integers, less that of the sum without its own factors.
That is its density given the real parameters and the other observations, which LOO needs.
"""

from collections.abc import Sequence
from functools import reduce

from stanlite.analysis.factor_graph import Factor, FactorGraph
from stanlite.analysis.observations import find_likelihood, make_derivation_error
from stanlite.analysis.row_terms import find_censored_count, get_row_indexes
from stanlite.analysis.slicing import compute_backward_slice, find_read_names
from stanlite.errors import CompileError, Span
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    Assign,
    Block,
    Call,
    Expression,
    Increment,
    Program,
    ProgramBlock,
    Statement,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.calls import promote_value
from stanlite.frontend.types import REAL, VECTOR
from stanlite.transforms.event_loops import expand_events
from stanlite.transforms.factor_code import FactorWriter
from stanlite.transforms.marginalize.expressions import (
    make_call,
    make_index,
    make_number,
    make_sum,
    split_observation_tag,
)
from stanlite.transforms.marginalize.program import LoweredProgram
from stanlite.transforms.normalize import normalize_program
from stanlite.transforms.pointwise import ResultBuilder
from stanlite.transforms.prior import remove_factors
from stanlite.transforms.templates import TemplateCompiler, get_local_name
from stanlite.transforms.updates import check_target_unused

LOG_LIK_HINT = "define log_lik in generated quantities"


class _ObservationNumbering:
    """Numbers the `count` elements of the `results` of `factors` from 1, each result in row-major order."""

    def __init__(self, program: Program, factors: Sequence[Factor]) -> None:
        self._builder, self._span = ResultBuilder(program, factors, sums_events=True), factors[0].span
        self.results, self.compiler = self._builder.results, TemplateCompiler(program, ProgramBlock.MODEL)
        self.count, self._offsets = make_number(0, self._span), dict[str, Expression]()
        for name, result in self.results.items():
            self._offsets[name], one = self.count, make_number(1, self._span)
            size = reduce(lambda x, y: make_call("*", x, y), result.declared.dimensions, one)
            self.count = make_sum(self._span, (1, self.count), (1, size))

    def _flatten_indexes(self, name: str, indexes: Sequence[Expression]) -> Expression:
        position = make_number(0, self._span)
        for axis, (index, size) in enumerate(zip(indexes, self.results[name].declared.dimensions)):
            outer = make_call("*", position, size) if axis else position
            position = make_sum(self._span, (1, outer), (1, index), constant=-1)
        return make_sum(self._span, (1, self._offsets[name]), (1, position), constant=1)

    def tag_event(self, factor: Factor) -> list[Statement]:
        """Return the statement that adds the term of `factor`, which has one event, with its number."""
        assert factor.element is not None
        span, term = factor.span, factor.term
        if find_censored_count(factor):
            reason = f"this is one term for all the values that are censored at '{factor.variable}'"
            raise make_derivation_error(reason, span, "give each an element in a vector of limits")
        if factor.truncation:
            declared = self._builder.types[factor.variable]
            writer = FactorWriter(self.compiler, factor, declared, Variable(span, ""))
            if writer.lengths:
                reason = f"this gives one value of '{factor.variable}' several truncated distributions"
                raise make_derivation_error(reason, span, "write it as a loop")
            term = self.compiler.compile_expression(writer.write_log_density(), span, writer.placeholders)
        term = promote_value(make_call("sum", term) if term.type.rank else term, REAL)
        term = make_call("-", make_number(0.0, span), term) if factor.is_negated else term
        indexes = [index for _, index in get_row_indexes(factor.element) if isinstance(index, Expression)]
        tag = make_call("tag_observation", self._flatten_indexes(factor.variable, indexes), term)
        return [Increment(span, "target", tag)]

    def write_copies(self, source: Variable) -> list[Statement]:
        """Return the statements that copy each element of the vector `source` to its result."""
        statements, compiler = list[Statement](), self._builder.compiler
        for name, result in self.results.items():
            sizes = {f"size{axis}": size for axis, size in enumerate(result.declared.dimensions)}
            counters = [
                Variable(self._span, get_local_name(compiler.program, f"i{axis}"), size.type)
                for axis, size in enumerate(sizes.values())
            ]
            target = make_index(Variable(self._span, result.name, result.declared.type), counters)
            copy = Assign(self._span, target, make_index(source, [self._flatten_indexes(name, counters)]))
            loops = " ".join(f"for ({counter.name} in 1:{size})" for counter, size in zip(counters, sizes))
            statements += compiler.compile_statements(
                f'{loops} print("body");', self._span, sizes, body=[copy]
            )
        return statements


def build_pointwise_program(program: Program) -> Program:
    """Return a program without integer parameters, whose results are those of `derive_log_likelihood`."""
    factors = find_likelihood(FactorGraph(program))
    numbering, tagged = _ObservationNumbering(program, factors), dict[int, list[Statement]]()
    for factor in factors:
        statements = expand_events(numbering.compiler, factor, numbering.tag_event)
        tagged.setdefault(id(factor.statement), []).extend(statements)
    lowered = LoweredProgram(normalize_program(remove_factors(program, factors, tagged)))
    _check_constraints(program, lowered, {factor.variable for factor in factors})

    span = factors[0].span
    total = Variable(span, get_local_name(program, "log_likelihood"), VECTOR, False)
    body = [
        *TemplateCompiler(program).compile_statements(
            f"vector[count] {total.name} = rep_vector(0, count);", span, {"count": numbering.count}
        ),
        Block(span, _slice_independent_terms(lowered.partition.independent, total)),
        lowered.writer.write_log_ratios(lowered.terms, total),
        *numbering.write_copies(total),
    ]
    generated: tuple[Statement, ...] = (*numbering.results.values(), Block(span, tuple(body)))
    result = lowered.build_program(program, (), generated, numbering.count)
    for node in walk_tree((result.functions, result.marginalization.functions)):
        if isinstance(node, Call) and split_observation_tag(node):
            reason = (
                "the observations of this loop cannot be separated, since an integer parameter couples them"
            )
            raise make_derivation_error(reason, node.span, f"use a plain 'for' loop, or {LOG_LIK_HINT}")
    return result


def _slice_independent_terms(program: Program, total: Variable) -> tuple[Statement, ...]:
    """Return the statements that add the tagged terms of `program`, which read no integer, to `total`."""
    available = {node.name for node in get_declarations(program.transformed_parameters)}

    def write_update(node: Statement) -> list[Statement]:
        if not (isinstance(node, Increment) and (tag := split_observation_tag(node.value))):
            return []
        element = make_index(total, tag[:1])
        return [Assign(node.span, element, make_call("+", element, tag[1]))]

    statements = compute_backward_slice(
        program.model, set(), write_update, lambda tree: get_referenced_names(tree) - available
    )[0]
    check_target_unused(statements)
    return statements


def _check_constraints(program: Program, lowered: LoweredProgram, outcomes: set[str]) -> None:
    """Refuse if an outcome restricts the integers other than by its distribution."""

    def find_outcomes(tree: object) -> set[str]:
        names = find_read_names(tree)
        return (
            compute_backward_slice(program.transformed_data, names, find_names=find_read_names)[1] & outcomes
        )

    for node in program.integer_parameters:
        if used := find_outcomes((node.declared.lower, node.declared.upper)):
            raise _make_constraint_error(f"the bounds of '{node.name}' depend", min(used), node.span)
    for term in lowered.terms:
        if term.value is None and not term.observation and (used := find_outcomes((term.steps, term.guard))):
            raise _make_constraint_error("this constraint on the integers depends", min(used), term.span)


def _make_constraint_error(subject: str, outcome: str, span: Span) -> CompileError:
    reason = f"{subject} on the observed '{outcome}', so an observation that is left out would still count"
    hint = (
        "remove it: a distribution statement already gives probability 0 to the values that the data exclude"
    )
    return make_derivation_error(reason, span, hint)
