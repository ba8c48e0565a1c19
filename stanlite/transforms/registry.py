"""The program transforms that a model can be built with."""

from collections.abc import Callable

from stanlite.frontend.syntax import Program
from stanlite.transforms.conditional import derive_conditional, derive_summed_log_likelihood
from stanlite.transforms.held_out import derive_training_program
from stanlite.transforms.pointwise import derive_log_likelihood, derive_predictive
from stanlite.transforms.prior import derive_prior
from stanlite.transforms.prior_mass import derive_constrained_integer_prior, derive_integer_prior
from stanlite.transforms.row_latents import derive_row_latents
from stanlite.transforms.statistics import derive_fixed_statistics, derive_recorded_statistics

TRANSFORMS: dict[str, Callable[[Program], Program]] = {
    transform.__name__: transform
    for transform in (
        derive_prior,
        derive_log_likelihood,
        derive_predictive,
        derive_row_latents,
        derive_training_program,
        derive_conditional,
        derive_summed_log_likelihood,
        derive_recorded_statistics,
        derive_fixed_statistics,
        derive_integer_prior,
        derive_constrained_integer_prior,
    )
}
"""The transforms by function name, which is what a `Recipe` stores."""
