"""The mass of the prior of a model's integer parameters, summed exactly over their declared ranges."""

import numpy as np

from stanlite.analysis.prior_factors import PriorFactors
from stanlite.backends.batch import Batch
from stanlite.errors import EvidenceError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.densities import DensityForm
from stanlite.evaluation.prior import POINT_COUNT, generate_coordinates, is_constant
from stanlite.evaluation.translation import ProgramTransform, get_written_program
from stanlite.transforms.prior_mass import (
    derive_constrained_integer_prior,
    derive_constraint_checks,
    derive_integer_prior,
)


def compute_integer_log_mass(model: BoundModel, draws: np.ndarray) -> float:
    """Return the log mass, which must be the same at the unconstrained `draws` and at scattered points."""
    draws = draws.reshape(-1, model.dimension)
    points = np.vstack([draws[:: max(len(draws) // POINT_COUNT, 1)], generate_coordinates(model.dimension)])

    def compute_masses(derive: ProgramTransform) -> np.ndarray:
        densities = model.apply_transform(derive).densities
        return Batch(densities.get_density(DensityForm(jacobian=False, propto=False)))(points)[0]

    program, masses = get_written_program(model.program), compute_masses(derive_integer_prior)
    if not is_constant(masses):
        factors = PriorFactors(program)
        nodes = [node for node in program.integer_parameters if factors.find_parents(node.name)]
        nodes = nodes or list(program.integer_parameters)
        raise EvidenceError(
            f"the prior probabilities of {', '.join(repr(node.name) for node in nodes)} within the declared "
            "bounds have a total that depends on the real parameters",
            nodes[0].span,
            "widen the bounds, or add the normalizer, as in T[lower, upper], and sample again",
        )
    checks = derive_constraint_checks(program)
    if checks and not is_constant(np.append(masses, compute_masses(derive_constrained_integer_prior))):
        raise EvidenceError(
            "the constraints of the transformed parameters truncate the prior",
            checks.transformed_parameters[0].span,
            "remove them, and give the excluded values probability 0 in the distribution statements",
        )
    return float(masses[0])
