"""Rewrites a program so that data select which terms of the likelihood are omitted.

The mask of an outcome has an element for each of its terms in the derived log likelihood, in row-major order.
"""

from collections.abc import Sequence
from functools import partial

from stanlite.analysis.expressions import build_call
from stanlite.analysis.factor_graph import Factor
from stanlite.analysis.new_data import find_predictors
from stanlite.analysis.observations import find_observations, make_derivation_error
from stanlite.analysis.row_terms import find_censored_count
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    Declaration,
    Expression,
    Increment,
    Program,
    ProgramBlock,
    SizedType,
    Slice,
    Statement,
    Tilde,
    Variable,
)
from stanlite.frontend.types import INT, Type
from stanlite.transforms.event_loops import expand_events
from stanlite.transforms.factor_code import get_axis_sizes
from stanlite.transforms.prior import remove_factors
from stanlite.transforms.templates import TemplateCompiler

HELD_OUT_SUFFIX = "_held_out__"
"""Ends the name of an outcome's mask, which is 1 for a held-out term and 0 for the others."""

_MASK_TYPE = Type("int", 1)


def find_maskable_factors(program: Program) -> list[Factor]:
    """Return the factors of the outcomes on which no distribution depends."""
    predictors = find_predictors(program)
    return [factor for factor in find_observations(program) if factor.variable not in predictors]


def _write_guard(
    compiler: TemplateCompiler, sizes: Sequence[Expression], factor: Factor
) -> Sequence[Statement]:
    """Return the statement that adds `factor`, which has one event, unless it is held out."""
    placeholders: dict[str, Expression] = {
        "mask": Variable(factor.span, factor.variable + HELD_OUT_SUFFIX, _MASK_TYPE)
    }
    position = ""
    for axis, index in enumerate(factor.indexes):
        if axis not in factor.event_axes:
            assert not isinstance(index, Slice)
            placeholders |= {f"index{axis}": index, f"size{axis}": sizes[axis]}
            position = f"({position} - 1) * size{axis} + index{axis}" if position else f"index{axis}"
    term = build_call("minus", factor.term) if factor.is_negated else factor.term
    update: Statement = Increment(factor.span, "target", term)
    if isinstance(factor.statement, Tilde) and factor.truncation:
        update = factor.statement._replace(density=factor.density)
    text = f'if (mask[{position or 1}] == 0) print("update");'
    return compiler.compile_statements(text, factor.span, placeholders, update=[update])


def derive_training_program(program: Program) -> Program:
    """Return `program` with a mask for each outcome of `find_maskable_factors`."""
    compiler, factors = TemplateCompiler(program, ProgramBlock.MODEL), find_maskable_factors(program)
    types = {x.name: x.declared for x in get_declarations((*program.data, *program.transformed_data))}
    guards: dict[int, list[Statement]] = {}
    for factor in factors:
        if find_censored_count(factor):
            reason = "this term stands for several censored values, which cannot be held out one by one"
            raise make_derivation_error(reason, factor.span, "give each censored value a row of the data")
        write_guard = partial(_write_guard, compiler, get_axis_sizes(types[factor.variable]))
        guards.setdefault(id(factor.statement), []).extend(expand_events(compiler, factor, write_guard))
    masks = []
    for name, span in {factor.variable: factor.span for factor in factors}.items():
        count = Variable(span, f"{name}_term_count__", INT)  # the reader infers it from the mask
        masks += [
            Declaration(span, count.name, SizedType(span, "int", INT)),
            Declaration(span, name + HELD_OUT_SUFFIX, SizedType(span, "int", _MASK_TYPE, (count,))),
        ]
    return remove_factors(program, factors, guards)._replace(data=(*program.data, *masks))
