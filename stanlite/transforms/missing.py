"""Rewrites a program for data with missing values: their terms are dropped, or they become parameters.

The new data variable `name + MASK_SUFFIX` numbers the missing elements of `name` from 1, and is 0 elsewhere.
"""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from stanlite.analysis.expressions import map_tree
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.masks import MASK_SUFFIX
from stanlite.analysis.missing import MissingPlan, Treatment, has_scalar_events, plan_missing_values
from stanlite.analysis.row_terms import is_size_call
from stanlite.errors import DataError
from stanlite.frontend.syntax import (
    Declaration,
    Expression,
    Index,
    Program,
    ProgramBlock,
    SizedType,
    Statement,
    Variable,
    get_indexes,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.expressions import build_index
from stanlite.frontend.types import INT, VECTOR, Type
from stanlite.transforms.event_loops import expand_events
from stanlite.transforms.factor_code import get_axis_sizes
from stanlite.transforms.normalize import normalize_tree
from stanlite.transforms.prior import remove_factors
from stanlite.transforms.templates import TemplateCompiler, get_local_name


def _choose_name(program: Program, name: str) -> str:
    trees = (program.data, program.parameters, program.up_to_model, program.generated_quantities)
    used = {node.name for node in walk_tree(trees) if isinstance(node, Declaration | Variable)}
    return next(
        candidate for count in range(len(used) + 1) if (candidate := f"{name}{count or ''}") not in used
    )


class _MissingVariable:
    """Writes the declarations and statements for the variable of `plan`."""

    def __init__(self, compiler: TemplateCompiler, plan: MissingPlan) -> None:
        self.compiler, self.plan, self.name = compiler, plan, plan.declaration.name
        self.span, self.declared = plan.declaration.span, plan.declaration.declared
        program, span, type = compiler.program, self.span, self.declared.type
        self.mask = Variable(span, self.name + MASK_SUFFIX, Type("int", type.rank))
        self.observed = Variable(span, get_local_name(program, self.name), type)  # is not renamed to `copy`
        parameter_type = Type("int", 1) if type.is_discrete else VECTOR
        self.parameter = Variable(span, _choose_name(program, f"{self.name}_missing"), parameter_type, False)
        self.copy = Variable(span, _choose_name(program, f"{self.name}_imputed"), type, False)

    def declare_mask(self) -> Declaration:
        sizes = get_axis_sizes(self.declared)
        return Declaration(self.span, self.mask.name, SizedType(self.span, "int", self.mask.type, sizes))

    def write_guard(self, factor: Factor) -> Sequence[Statement]:
        """Return the statement for `factor`, which has one element, if that is given and if it is missing."""
        assert isinstance(factor.element, Index)
        indexes, compile_statements = list(get_indexes(factor.element)), self.compiler.compile_statements
        position = build_index(factor.span, self.mask, indexes)
        if factor.kind is FactorKind.ROW_TERM:
            text = f"if (position == 0) target += {'-' if factor.is_negated else ''}term;"
            return compile_statements(text, factor.span, {"position": position, "term": factor.term})
        arguments = {f"argument{index}": node for index, node in enumerate(factor.arguments)}
        bounds = dict(zip(("lower_bound", "upper_bound"), factor.truncation[:2] if factor.truncation else ()))
        density, names = factor.density, ", ".join(arguments)
        statement = f"target += {density.name}({{0}}{' | ' if names else ''}{names});"
        if bounds:
            limits = ", ".join(name if bound else "" for name, bound in bounds.items())
            statement = f"{{0}} ~ {density.distribution}({names}) T[{limits}];"
        text = f"if (position == 0) {statement.format('given')}"
        if self.plan.treatment is Treatment.IMPUTE:
            text += f" else {statement.format('parameter[position]')}"
        placeholders = {
            "position": position,
            "given": build_index(factor.span, self.observed, indexes),
            "parameter": self.parameter,
            **arguments,
            **{name: bound for name, bound in bounds.items() if bound},
        }
        return compile_statements(text, factor.span, placeholders)

    def _find_bound(self, side: str) -> Expression | None:
        """Return the declared bound, or else a constant one that the supports of all the densities share."""
        distributions = [factor.distribution for factor in self.plan.factors]
        limits = {item and getattr(item.support, side) for item in distributions}
        limit = limits.pop()
        if getattr(self.declared, side) or limits or not isinstance(limit, int | float) or math.isinf(limit):
            return getattr(self.declared, side)
        return self.compiler.compile_expression(repr(float(limit)), self.span, {})

    def add_parameters(self, program: Program) -> Program:
        """Return `program` with a parameter for the missing values, and with the completed copy in use."""
        span, compiler = self.span, self.compiler
        count = Variable(span, f"{self.name}_count__", INT)
        largest = compiler.compile_expression("max(to_array_1d(mask))", span, {"mask": self.mask})
        type, lower, upper = self.parameter.type, self._find_bound("lower"), self._find_bound("upper")
        dimensions, lengths = ((count,), ()) if type.depth else ((), (count,))
        parameter = SizedType(span, type.kind, type, dimensions, lengths, (), lower, upper)
        sizes = {f"size{axis}": size for axis, size in enumerate(get_axis_sizes(self.declared))}
        counters = [get_local_name(program, f"i{axis}") for axis in range(len(sizes))]
        loops = " ".join(f"for ({counter} in 1:{size})" for counter, size in zip(counters, sizes))
        index = f"[{', '.join(counters)}]"
        completion = compiler.compile_statements(
            f"{loops} if (mask{index} > 0) result{index} = parameter[mask{index}];",
            span,
            {**sizes, "mask": self.mask, "result": self.copy, "parameter": self.parameter},
        )
        copy = Declaration(
            span, self.copy.name, self.declared._replace(lower=None, upper=None), self.observed
        )
        blocks = (ProgramBlock.TRANSFORMED_DATA, ProgramBlock.PARAMETERS, ProgramBlock.TRANSFORMED_PARAMETERS)
        return program._replace(
            blocks=dict.fromkeys(blocks, span) | dict(program.blocks),
            transformed_data=(
                *program.transformed_data,
                Declaration(span, count.name, SizedType(span, "int", INT), largest),
            ),
            parameters=(*program.parameters, Declaration(span, self.parameter.name, parameter)),
            transformed_parameters=(
                copy,
                *completion,
                *map_tree(program.transformed_parameters, self._use_copy),
            ),
            model=normalize_tree(map_tree(program.model, self._use_copy)),  # its constants may now vary
            generated_quantities=map_tree(program.generated_quantities, self._use_copy),
        )

    def _use_copy(self, node: Any) -> object | None:
        """Replace the variable by its copy, and mark each expression around it as no longer data."""
        if isinstance(node, Variable):
            return self.copy._replace(span=node.span) if node.name == self.name else node
        if is_size_call(node):
            return node
        if not isinstance(node, Expression) or self.name not in get_referenced_names(node):
            return None
        fields: Any = map_tree(tuple(node), self._use_copy)
        renamed: Any = type(node)(*fields)
        return renamed._replace(data=renamed.data and self.copy.name not in get_referenced_names(renamed))

    def restore_name(self, node: object) -> Variable | None:
        is_observed = isinstance(node, Variable) and node.name == self.observed.name
        return self.observed._replace(name=self.name) if is_observed else None


def mask_missing_values(program: Program, names: Collection[str]) -> Program:
    """Return `program` for data in which the variables `names` have missing values."""
    graph, compiler = FactorGraph(program), TemplateCompiler(program, ProgramBlock.MODEL)
    variables = []
    for name in sorted(names):
        try:
            variables.append(_MissingVariable(compiler, plan_missing_values(graph, name)))
        except DataError as error:
            raise DataError(f"'{name}' cannot have missing values, since {error.message}") from None
    guarded: list[Factor] = []
    guards: dict[int, list[Statement]] = {}
    for variable in variables:
        for factor in filter(has_scalar_events, variable.plan.factors):
            guarded.append(factor)
            statements = guards.setdefault(id(factor.statement), [])
            statements += expand_events(compiler, factor, variable.write_guard, [variable.name])
    masked = remove_factors(program, guarded, guards)._replace(
        data=(*program.data, *(variable.declare_mask() for variable in variables)),
        generated_quantities=program.generated_quantities,
    )
    for variable in variables:
        if variable.plan.treatment is Treatment.IMPUTE:
            masked = variable.add_parameters(masked)
        restore = partial(map_tree, replace=variable.restore_name)
        masked = masked._replace(
            transformed_parameters=restore(masked.transformed_parameters), model=restore(masked.model)
        )
    return masked
