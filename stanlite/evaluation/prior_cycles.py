"""Checks that the priors of a program factorize into conditional distributions, element by element."""

import graphlib
import math
from collections.abc import Callable, Mapping

import numpy as np

from stanlite.analysis.prior_factors import PriorFactors
from stanlite.errors import EvidenceError
from stanlite.evaluation.probe import Arrays
from stanlite.frontend.syntax import Program
from stanlite.transforms.factor_code import FactorWriter
from stanlite.transforms.pointwise import add_results
from stanlite.transforms.templates import get_derived_name

Evaluate = Callable[[Arrays], Arrays]
"""Returns the outputs of a derived program for rows of parameter values."""

_BATCH_SIZE = 256
_RELATIVE_STEP = 1e-9  # within the tolerance of constraints such as a simplex's


def check_factorization(
    factors: PriorFactors, program: Program, compile_outputs: Callable[[Program], Evaluate], points: Arrays
) -> None:
    """Raise EvidenceError if the prior of an element depends on that element, directly or not.

    `program` has only the prior. A variable may depend on itself, as a random walk does, so the dependencies
    between elements are found by perturbing each element at each of `points`.
    """
    reals = [name for name in factors.declarations if name not in factors.integers]
    cyclic = [name for name in reals if name in factors.find_ancestors([name])]
    if not cyclic:
        return
    parents: dict[object, set[object]] = {}
    sizes = {name: math.prod(points[name].shape[1:]) for name in cyclic}
    for name in cyclic:
        parents[name, None] = {(name, index) for index in range(sizes[name])}
        bounding = {(other, None) for other in factors.find_bound_parameters(name)}
        parents |= {(name, index): set(bounding) for index in range(sizes[name])}
    densities = PriorFactors(program).list_densities(cyclic)
    evaluate = compile_outputs(add_results(program, densities, FactorWriter.write_checksums, True))
    results = {
        item.variable: (get_derived_name(program, item.variable), item.event_axes) for item in densities
    }
    for row in range(len(points[cyclic[0]])):
        point = {name: values[row] for name, values in points.items()}
        for name in cyclic:
            for start in range(0, sizes[name], _BATCH_SIZE):
                indexes = np.arange(start, min(start + _BATCH_SIZE, sizes[name]))
                outputs = evaluate(_perturb_elements(point, name, indexes))
                for child, (result, axes) in results.items():
                    is_changed = np.expand_dims(
                        outputs[result][1:] != outputs[result][0], [a + 1 for a in axes]
                    )
                    is_changed = np.broadcast_to(is_changed, (len(indexes), *np.shape(point[child])))
                    for parent, element in np.argwhere(is_changed.reshape(len(indexes), -1)).tolist():
                        parents[child, element].add((name, start + parent))
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        name = error.args[1][0][0]
        raise EvidenceError(
            f"the prior of '{name}' depends on '{name}' itself, so it may be improper",
            factors.declarations[name].span,
            "write the prior as a sequence of conditional distributions",
        ) from None


def _perturb_elements(point: Mapping[str, np.ndarray], name: str, indexes: np.ndarray) -> Arrays:
    """Return `point`, followed by a copy with a perturbed element of `name` for each of `indexes`."""
    rows = {key: np.repeat(np.asarray(value)[None], len(indexes) + 1, axis=0) for key, value in point.items()}
    rows[name].reshape(len(indexes) + 1, -1)[np.arange(1, len(indexes) + 1), indexes] *= 1 + _RELATIVE_STEP
    return rows
