"""Derived programs that keep only some factors of the target: the prior, and each of its terms."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from stanlite.analysis.expressions import build_call
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind, split_sum
from stanlite.analysis.observations import find_observations
from stanlite.analysis.slicing import rewrite_statements
from stanlite.errors import Span
from stanlite.frontend.syntax import (
    Assign,
    Declaration,
    Evaluate,
    Expression,
    Increment,
    Literal,
    Program,
    Statement,
    Variable,
)
from stanlite.frontend.types import REAL


class PriorTerm(NamedTuple):
    """One factor of the prior, at `span`. `program` has no other that can be removed."""

    span: Span
    is_density: bool  # or a variable or an `_lp` call, which may hold densities
    program: Program


def remove_factors(
    program: Program, factors: Iterable[Factor], inserts: Mapping[int, Sequence[Statement]] = {}
) -> Program:
    """Return `program` without `factors`, which come from its own graph, and without generated quantities.

    `inserts` has statements to put before those of the model block, by the id of the latter.
    """
    removed: dict[int, set[int]] = {}
    for factor in factors:
        removed.setdefault(id(factor.statement), set()).add(id(factor.term))

    def remove_terms(node: Statement) -> list[Statement]:
        if id(node) not in removed:
            return [node]
        if not isinstance(node, Increment | Assign | Declaration) or node.value is None:
            return []
        kept = [
            build_call("minus", term) if is_negated else term
            for term, is_negated in split_sum(node.value)
            if id(term) not in removed[id(node)]
        ]
        if isinstance(node, Increment):
            return [node._replace(value=term) for term in kept]
        zero: Expression = Literal(node.span, 0.0, REAL)
        total = reduce(lambda left, right: build_call("add", left, right), kept, zero)
        return [
            Assign(node.span, node.target, total) if isinstance(node, Assign) else node._replace(value=total)
        ]

    return program._replace(
        transformed_parameters=rewrite_statements(program.transformed_parameters, remove_terms),
        model=rewrite_statements(
            program.model, lambda node: [*inserts.get(id(node), ()), *remove_terms(node)]
        ),
        generated_quantities=(),
    )


def derive_prior(program: Program) -> Program:
    """Return `program` without its likelihood."""
    return remove_factors(program, find_observations(program))


def split_prior(program: Program) -> Iterator[PriorTerm]:
    """Yield the factors of the prior of `program`, except Jacobians and calls whose result is used."""
    prior = derive_prior(program)
    factors = [
        factor
        for factor in FactorGraph(prior).factors
        if factor.kind in (FactorKind.DENSITY, FactorKind.TERM)
        or (isinstance(factor.statement, Evaluate) and factor.statement.call is factor.term)
    ]
    for factor in factors:
        is_density = factor.kind is not FactorKind.TERM or isinstance(factor.term, Variable)
        isolated = remove_factors(prior, (other for other in factors if other is not factor))
        yield PriorTerm(factor.span, is_density, isolated)
