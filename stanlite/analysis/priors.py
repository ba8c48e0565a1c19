"""Queries on the factors that give parameters their distributions."""

import graphlib
from collections import Counter
from collections.abc import Iterator

from stanlite.analysis.dataflow import select_names
from stanlite.analysis.factor_graph import Factor, FactorGraph
from stanlite.analysis.observations import find_distribution_keys, find_likelihood, get_distribution_key
from stanlite.errors import CompileError
from stanlite.frontend.syntax import Call, Declaration, Program, Variable, walk_tree

_COMPACT_TYPES = (
    "simplex",
    "unit_vector",
    "corr_matrix",
    "cholesky_factor_corr",
    "row_stochastic_matrix",
    "column_stochastic_matrix",
)


def is_bounded(parameter: Declaration) -> bool:
    """Return whether a flat prior on `parameter` is proper."""
    declared = parameter.declared
    bounds = (declared.lower, declared.upper)
    is_infinite = any(isinstance(node, Call) and "infinity" in node.name for node in walk_tree(bounds))
    return declared.keyword in _COMPACT_TYPES or (all(bounds) and not is_infinite)


def check_acyclic_priors(program: Program) -> None:
    """Refuse parameters whose only priors depend on each other, since those may be improper."""
    graph = FactorGraph(program)
    priors = graph.find_densities(graph.dataflow.parameters)
    counts = Counter(factor.variable for factor in priors)
    parents = {
        factor.variable: graph.dataflow.find_parameters(factor.arguments) - {factor.variable}
        for factor in priors
        if isinstance(factor.element, Variable) and counts[factor.variable] == 1
    }
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        first, second, *_ = error.args[1]
        message = f"the priors of '{first}' and '{second}' depend on each other, so they may be improper"
        raise CompileError(message, graph.find_densities([first])[0].span) from None


def find_imputed_parameters(program: Program) -> Iterator[Factor]:
    """Yield the densities of the parameters of `program` that stand for unobserved outcomes.

    Such a density depends on other parameters. Either no other factor depends on its variable, or an
    observed variable has the same distribution, with the same parameters.
    """
    graph = FactorGraph(program)
    observed = find_distribution_keys(graph, find_likelihood(graph))
    used: set[str] = set()
    for factor in graph.factors:
        used |= select_names(graph.find_dependencies(factor)) - {factor.element and factor.variable}
    for factor in graph.find_densities(graph.dataflow.parameters):
        key = get_distribution_key(factor.density, graph.dataflow)
        if key[1] - {factor.variable} and (factor.variable not in used or key in observed):
            yield factor
