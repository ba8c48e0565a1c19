"""Replaces the PSIS-LOO estimates of observations whose Pareto k is high."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from stanlite.backends.batch import Batch
from stanlite.errors import StanliteError
from stanlite.results import blocks
from stanlite.results.cross_validation import CrossValidation
from stanlite.results.draws import Draws
from stanlite.results.held_out import TermEvaluator
from stanlite.results.moment_matching import match_moments
from stanlite.results.pointwise import LogLikelihood, flatten_terms
from stanlite.results.predictions.latents import condition_on_integers
from stanlite.results.predictions.validation.leaks import select_outcomes

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData


def _find_high_k(result: "ELPDData") -> np.ndarray:
    return np.flatnonzero(result.pareto_k.values > result.good_k)


def _find_scored_terms(source: LogLikelihood, variable: str | None) -> np.ndarray:
    """Return the index, among the flattened terms of `variable`, of each observation that LOO scores."""
    ranges = blocks.split_range(source.fit.num_draws, source.fit.chains * source.term_count)
    parts = [flatten_terms(source.compute_block(rows), variable).any(axis=(0, 1)) for rows in ranges]
    return np.flatnonzero(np.any(parts, axis=0))


def _replace_estimates(result: "ELPDData", estimates: dict[int, tuple[float, float]]) -> "ELPDData":
    """Return `result` with a new elpd and Pareto k for some observations. Its weights no longer apply."""
    if not estimates:
        return result
    elpd_i, pareto_k = result.elpd_i.copy(), result.pareto_k.copy()
    for index, estimate in estimates.items():
        elpd_i.values[index], pareto_k.values[index] = estimate
    has_pointwise_p = getattr(result, "p_loo_i", None) is not None
    return dataclasses.replace(
        result,
        elpd=float(elpd_i.sum()),
        se=math.sqrt(elpd_i.size * elpd_i.values.var()),
        p=result.p + result.elpd - float(elpd_i.sum()),
        warning=bool((pareto_k > result.good_k).any()),
        elpd_i=elpd_i,
        pareto_k=pareto_k,
        log_weights=None,
        **({"p_loo_i": result.p_loo_i + result.elpd_i - elpd_i} if has_pointwise_p else {}),
    )


def _compute_term(source: LogLikelihood, variable: str | None, index: int, points: np.ndarray) -> np.ndarray:
    """Return the term at `index` for each of the unconstrained `points`."""
    fit, terms = source.fit, np.empty(len(points))
    for rows in blocks.split_range(len(points), source.term_count + points.shape[1]):
        values = fit.model.compute_outputs(points[rows], np.random.SFC64(0))[0]
        arrays, statistics = {name: x[None] for name, x in values.items()}, {"lp": terms[None, rows]}
        draws = Draws(arrays, statistics, fit.info._replace(saved_warmup=0), source=fit.model)
        terms[rows] = flatten_terms(source.evaluate_draws(draws), variable)[0, :, index]
    return terms


def apply_moment_matching(result: "ELPDData", source: LogLikelihood, variable: str | None) -> "ELPDData":
    """Return `result`, the PSIS-LOO of `variable` in `source`, with moment matching where k is high."""
    fit = source.fit
    if not len(indexes := _find_high_k(result)):
        return result
    if fit.info.method != "sample":
        raise StanliteError(f"moment_match requires a fit by sample, but this one is by {fit.info.method}")
    batch, terms = Batch(fit.model.density), _find_scored_terms(source, variable)
    draws = fit.unconstrained_draws.swapaxes(0, 1).reshape(fit.chains * fit.num_draws, -1)
    estimates = {}
    for index in indexes:
        compute_term = partial(_compute_term, source, variable, terms[index])
        estimate = match_moments(draws, lambda points: batch(points)[0], compute_term, result.good_k)
        if estimate and math.isfinite(estimate[0]) and estimate[1] < result.pareto_k.values[index]:
            estimates[index] = estimate
    return _replace_estimates(result, estimates)


def _check_same_terms(source: LogLikelihood, variable: str | None) -> None:
    """The observations that LOO scores in `source` must be those that cross-validation holds out."""
    fit, draws = source.fit, source.fit.select_draws(slice(2))
    names = select_outcomes(condition_on_integers(fit.bound_model), fit, variable)
    if "log_lik" not in source.shapes:
        if [name for name in source.shapes if variable in (None, name)] != names:
            hint = f"name one observed variable, such as '{names[0]}'"
            raise StanliteError("refit cannot hold out an outcome that is also a predictor", hint=hint)
        return
    evaluator = TermEvaluator(fit.bound_model, names)
    written = flatten_terms(source.evaluate_draws(draws), None)[..., _find_scored_terms(source, None)]
    derived = np.concatenate(list(evaluator.iterate_blocks(draws)), axis=1)
    derived = derived[..., evaluator.find_observed_terms(fit)]
    if written.shape != derived.shape or not np.allclose(written, derived):
        message = "refit cannot hold out the elements of log_lik, since they are not the model block's terms"
        raise StanliteError(message, hint="remove log_lik, or use cross_validate")


def apply_refits(
    result: "ELPDData",
    source: LogLikelihood,
    variable: str | None,
    cross_validate: Callable[..., CrossValidation],
) -> "ELPDData":
    """Return `result` with a refit by `Fit.cross_validate`, and a Pareto k of 0, wherever k is high."""
    if not len(indexes := _find_high_k(result)):
        return result
    _check_same_terms(source, variable)
    refits = cross_validate(max(len(indexes), 2), subset=indexes, variable=variable)
    result = _replace_estimates(result, {index: (elpd, 0.0) for index, elpd in zip(indexes, refits.elpd_i)})
    return dataclasses.replace(result, warning=not refits.is_reliable)
