"""Values for each observation: log likelihoods and replicates, stored in a fit or else derived from it."""

import math
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from stanlite.analysis.masks import MASK_SUFFIX
from stanlite.errors import StanliteError
from stanlite.results.draws import Draws
from stanlite.results.io.array_files import release_pages


def get_replicates(fit: Draws) -> dict[str, np.ndarray]:
    """Return the draws of observed variables that `fit` holds. Only predictive methods produce any."""
    if fit.info.method != "prior_predict":
        return {name: fit.draws(name) for name in fit if fit.info.is_prediction}
    if fit.recipe:
        return {name: fit.draws(name) for name in fit if name in fit.bound_model.observed}
    return {name: fit.draws(name) for name in fit if name not in fit.info.parameters}


def compute_replicates(fit: Draws) -> dict[str, np.ndarray]:
    """Return the replicates that `fit` holds, or else draw them with its seed."""
    from stanlite.results.predictions.generate import predict

    return get_replicates(fit) or get_replicates(predict(fit.bound_model, fit, seed=fit.seed))


def _remove_imputed_terms(fit: Draws, terms: np.ndarray) -> np.ndarray:
    """Return the draws `terms` of `log_lik`, with 0 for each element that scores an imputed outcome."""
    if not fit.recipe or not any(name.endswith(MASK_SUFFIX) for name in fit.recipe.data):
        return terms
    from stanlite.analysis.missing import find_scored_names

    model = fit.bound_model
    for name in find_scored_names(model.schema.program):
        mask, shape = model.missing[name], terms.shape[2:]
        if not shape or mask.shape[: len(shape)] != shape:
            message = f"the elements of log_lik cannot be matched to the missing values of '{name}'"
            raise StanliteError(message, hint=f"give log_lik the size of '{name}', or remove it")
        terms = np.where(mask.reshape(*shape, -1).any(axis=-1), 0.0, terms)
    return terms


def _create_evaluator(fit: Draws) -> Callable[[Draws], dict[str, np.ndarray]]:
    if "log_lik" in fit:
        return lambda draws: {"log_lik": _remove_imputed_terms(fit, draws.draws("log_lik"))}
    from stanlite.results.predictions.generate import create_log_likelihood

    return create_log_likelihood(fit.bound_model, fit)


def compute_log_likelihood(fit: Draws) -> dict[str, np.ndarray]:
    """Return the program's `log_lik`, or else the log density of each element of each observed variable."""
    return _create_evaluator(fit)(fit)


def flatten_terms(arrays: Mapping[str, np.ndarray], variable: str | None) -> np.ndarray:
    """Return the terms of `variable` in `arrays`, or all if it is None, as (chains, draws, terms)."""
    selected = [x.reshape(*x.shape[:2], -1) for name, x in arrays.items() if variable in (None, name)]
    return np.concatenate(selected, axis=2) if len(selected) > 1 else selected[0]


class LogLikelihood:
    """`compute_log_likelihood` by blocks of draws. `shapes` has the shape of each variable at one draw."""

    def __init__(self, fit: Draws) -> None:
        self.fit, self.evaluate_draws = fit, _create_evaluator(fit)
        self.shapes = {name: values.shape[2:] for name, values in self.compute_block(slice(1)).items()}
        self.term_count = sum(map(math.prod, self.shapes.values()))

    def __reduce__(self) -> tuple[type[Self], tuple[Draws]]:
        return type(self), (self.fit,)

    def compute_block(self, rows: slice) -> dict[str, np.ndarray]:
        """Return the terms at the draws `rows` of each chain."""
        release_pages(self.fit.groups["draws"].values())
        return self.evaluate_draws(self.fit.select_draws(rows))
