"""The log prior at the draws of a fit."""

import numpy as np

from stanlite.results.draws import Draws
from stanlite.results.predictions.generate import add_integer_draws, compute_blocks
from stanlite.results.predictions.latents import condition_on_integers, select_results
from stanlite.results.predictions.validation import plans
from stanlite.transforms.log_prior import derive_log_prior


def compute_log_priors(fit: Draws) -> dict[str, np.ndarray]:
    """Return the log prior of each variable that has one, as (chains, draws)."""
    model = condition_on_integers(fit.bound_model)
    outputs = model.create_derived_outputs(derive_log_prior)
    fit = add_integer_draws(fit.bound_model, fit, 0)
    plans.check_likelihood(model, fit)
    arrays, failures = compute_blocks(outputs, fit, 0, slice(2, None))
    if failures:
        raise failures[0]
    return select_results(model, arrays)
