"""Identifies the data that an evidence is the probability of, since a Bayes factor needs the same data."""

from typing import NamedTuple

import numpy as np

from stanlite.analysis.dataflow import Role, select_names
from stanlite.analysis.expressions import find_element, get_variable_name
from stanlite.analysis.factor_graph import FactorGraph
from stanlite.analysis.observations import find_data_densities
from stanlite.analysis.slicing import find_dependencies
from stanlite.errors import CompileError, EvidenceError
from stanlite.evaluation.outputs import DrawSource
from stanlite.evaluation.probe import Arrays, Probe
from stanlite.frontend.queries import find_size_variables
from stanlite.frontend.syntax import Call, ForEach, get_referenced_names, walk_tree
from stanlite.transforms.factor_code import FactorWriter
from stanlite.transforms.pointwise import add_results
from stanlite.transforms.templates import get_derived_name
from stanlite.utils.recursion import raise_recursion_limit


class Observations(NamedTuple):
    """The values that are the `outcomes` of densities, and the other `data` that the target reads, by name.

    `expressions` has the text of each outcome that is a function of data, such as `log(y)`.
    """

    outcomes: Arrays
    data: Arrays
    expressions: set[str]


def collect_observations(probe: Probe, fit: DrawSource) -> Observations:
    """Return the observations of the program of `probe`. An element occurs once for each of its densities."""
    program, arrays = probe.program, probe.dataset.arrays
    with raise_recursion_limit():
        graph = FactorGraph(program)
        densities, names = find_data_densities(graph), set()
        expressions, referenced = (
            set(),
            find_dependencies(program, (program.transformed_parameters, program.model)),
        )
        plain_names = graph.dataflow.data | {
            node.variable.name
            for node in walk_tree(program.model)
            if isinstance(node, ForEach)
            and get_referenced_names(node.container) <= graph.dataflow.data
            and find_element(node.container)
        }
        direct = {id(factor.term) for factor in densities}
        for node in walk_tree((program.transformed_parameters, program.model)):
            if isinstance(node, Call) and node.kind.is_density and id(node) not in direct:
                outcome = node.arguments[0]
                sources = select_names(graph.dataflow.trace_tree(outcome), Role.VALUE)
                if sources and not graph.dataflow.find_parameters(outcome):
                    names |= sources
                    element, span = find_element(outcome), outcome.span
                    if element is None or get_variable_name(element) not in plain_names:
                        expressions.add("".join(span.source.text[span.start : span.end].split()))
        sizes = find_size_variables(program)
        outcomes = {name: arrays[name] for name in (names - sizes) & arrays.keys()}
        if densities:
            try:
                counting = add_results(program, densities, FactorWriter.write_counts)
                counts = probe.create_outputs(counting)(probe.dataset, probe.select_points(fit)[:1])
            except CompileError:
                counts = {}
            for name in {factor.variable for factor in densities} - names:
                repeats = counts.get(get_derived_name(program, name), np.ones(1))
                outcomes[name] = np.repeat(arrays[name], repeats.astype(int).ravel())
    data = {
        name: values for name, values in probe.get_inputs(probe.dataset).items() if name in referenced - sizes
    }
    return Observations(outcomes, data, expressions)


def _have_same_values(first: Arrays, second: Arrays) -> bool:
    """Return whether `first` and `second` have the same values, regardless of names, shapes and order."""
    left, right = (
        np.sort(np.concatenate([np.empty(0), *map(np.ravel, arrays.values())])) for arrays in (first, second)
    )
    return left.shape == right.shape and np.allclose(left, right, rtol=1e-12, atol=0, equal_nan=True)


def check_same_observations(first: Observations, second: Observations) -> None:
    """Raise EvidenceError unless two runs are of the same observations. Their predictors may differ.

    For a likelihood that is not written as densities of data, the variables of the data blocks are compared.
    """
    if not first.outcomes:
        first, second = second, first
    if first.expressions != second.expressions:
        different = list(first.expressions ^ second.expressions)
    elif second.outcomes:
        is_same, names = _have_same_values(first.outcomes, second.outcomes), first.outcomes | second.outcomes
        different = [] if is_same else list(names)
    elif first.outcomes:
        different = [
            name
            for name, values in first.outcomes.items()
            if not any(_have_same_values({name: values}, {name: other}) for other in second.data.values())
        ]
    elif shared := first.data.keys() & second.data.keys():
        different = [name for name in shared if not np.array_equal(first.data[name], second.data[name])]
    else:
        different = list(first.data | second.data)
    if different:
        raise EvidenceError(
            f"the runs are on different data ({', '.join(map(repr, sorted(different)))}), "
            "so the ratio of their evidences is not a Bayes factor",
            hint="give both models the same observations, on the same scale",
        )
