"""Separates the densities whose variates are parameters from the rest of a program's target."""

from collections.abc import Collection

import numpy as np

from stanlite.analysis.factor_graph import FactorGraph
from stanlite.analysis.slicing import compute_backward_slice, find_dependencies
from stanlite.errors import CompileError
from stanlite.evaluation.probe import Probe, try_evaluate
from stanlite.frontend.syntax import Program
from stanlite.transforms.pointwise import derive_prior_counts
from stanlite.transforms.prior import remove_factors
from stanlite.transforms.templates import get_derived_name


def remove_densities(program: Program, names: Collection[str]) -> Program:
    """Return `program` without the summands that are densities of the parameters `names`.

    A density that broadcasts one variate against several distributions is kept.
    """

    factors = FactorGraph(program).find_densities(names)
    return remove_factors(
        program, (factor for factor in factors if factor.is_vectorized[0] or not any(factor.is_vectorized))
    )


def find_singly_described(probe: Probe, points: np.ndarray) -> set[str]:
    """Return the parameters of which no element is the variate of more than one density."""
    try:
        program = derive_prior_counts(probe.program)
    except CompileError:
        return set()
    needed = find_dependencies(program, program.generated_quantities)
    program = program._replace(
        transformed_parameters=compute_backward_slice(program.transformed_parameters, needed)[0]
    )
    counts = try_evaluate(lambda: probe.create_outputs(program)(probe.dataset, points[:1])) or {}
    names = {get_derived_name(program, node.name): node.name for node in program.parameters}
    return {names[name] for name in names.keys() & counts.keys() if (counts[name] <= 1).all()}
