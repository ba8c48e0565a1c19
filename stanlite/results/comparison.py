"""Checks that scores of several models are of the same observations, and has ArviZ rank them."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from stanlite.errors import StanliteError
from stanlite.results.cross_validation import CrossValidation, convert_to_elpd_data
from stanlite.results.draws import Draws

if TYPE_CHECKING:
    import pandas
    from arviz_stats.utils import ELPDData


def _have_same_observations(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> bool:
    """Compare the variables that share a name, or the sorted values if there are none."""
    pairs = [(first[name], second[name]) for name in first if name in second]
    if first and second and not pairs:
        left, right = (np.sort(np.concatenate(list(map(np.ravel, x.values())))) for x in (first, second))
        pairs = [(left, right)]
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def check_same_observations(entries: Iterable[object]) -> None:
    """Check those of `entries` that record their data."""
    observations = [
        x.observed for x in entries if isinstance(x, CrossValidation) or (isinstance(x, Draws) and x.recipe)
    ]
    if not all(_have_same_observations(observations[0], other) for other in observations[1:]):
        raise StanliteError("the fits are not to the same observations")


def rank_scores(scores: Mapping[str, "CrossValidation | ELPDData"]) -> "pandas.DataFrame":
    """Return ArviZ's comparison of `scores`."""
    import arviz_stats

    units = {
        name: x.unit_indexes if isinstance(x, CrossValidation) else np.arange(x.n_data_points)
        for name, x in scores.items()
    }
    if len(set(map(len, units.values()))) > 1:
        counts = ", ".join(f"{name} has {len(indexes)}" for name, indexes in units.items())
        message = f"the fits do not have the same number of observations: {counts}"
        raise StanliteError(message, hint="name one observed variable that they share")
    if len({indexes.tobytes() for indexes in units.values()}) > 1:
        hint = "cross-validate each fit with the same groups"
        raise StanliteError("the scores do not divide the observations into the same groups", hint=hint)
    results = {x: convert_to_elpd_data(y) if isinstance(y, CrossValidation) else y for x, y in scores.items()}
    if impossible := [name for name, result in results.items() if not np.isfinite(result.elpd)]:
        raise StanliteError(f"{impossible[0]} gives a held-out observation a predictive density of 0")
    # Stacking exponentiates the pointwise scores, and that of a large group would underflow.
    largest = np.max([np.ravel(result.elpd_i) for result in results.values()], axis=0)
    # Newer versions round each row to its own precision, which can contradict the ranking.
    options = {"round_to": "none"} if "round_to" in inspect.signature(arviz_stats.compare).parameters else {}
    return arviz_stats.compare(
        {
            name: dataclasses.replace(x, elpd_i=x.elpd_i - largest.reshape(x.elpd_i.shape))
            for name, x in results.items()
        },
        **options,
    )
