"""PSIS-LOO and model comparison. The log likelihood is read a block of observations at a time."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stanlite.errors import StanliteError, require_extra
from stanlite.results import blocks
from stanlite.results.comparison import check_same_observations, rank_scores
from stanlite.results.convergence import MIN_DRAW_COUNT, compute_ess, split_chains
from stanlite.results.cross_validation import CrossValidation
from stanlite.results.draws import Draws
from stanlite.results.interop import build_tree
from stanlite.results.io.array_files import release_pages
from stanlite.results.pointwise import LogLikelihood, flatten_terms
from stanlite.results.psis import TIE_TOLERANCE, Scores, score_terms
from stanlite.results.summary import get_scalar_columns
from stanlite.utils.logs import log_warnings

if TYPE_CHECKING:
    import pandas
    from arviz_stats.utils import ELPDData

_BATCH_VALUES = 2**16  # terms that are scored in one call, sized for the CPU cache


@np.errstate(all="ignore")
def _compute_relative_efficiency(fit: Draws, max_count: int | None) -> float:
    """Return ArviZ's `reff`: the mean ESS per draw of the parameters, or of `max_count` elements of each."""
    draw_count = fit.chains * fit.num_draws
    if fit.chains == 1 or fit.num_draws < MIN_DRAW_COUNT:
        return 1.0
    parameters = {name: fit.draws(name) for name in fit if name in (fit.info.parameters or fit)}
    sizes = list[float]()
    for _, columns in get_scalar_columns(parameters, fit.get_axis_labels):
        columns = columns[blocks.thin_range(len(columns), max_count or len(columns))]
        for block in blocks.split_range(len(columns), 8 * draw_count):  # the FFT pads its input
            sizes.extend(compute_ess(split_chains(np.ascontiguousarray(columns[block], float))))
            release_pages([columns])
    return float(np.mean(sizes)) / draw_count if sizes else 1.0


def _store_terms(
    source: LogLikelihood, variable: str | None, rows: slice, buffer: blocks.TransposeBuffer
) -> np.ndarray:
    """Append the terms of `variable` at the draws `rows` to `buffer`, and return the distinct draws."""
    draws, totals = range(source.fit.num_draws)[rows], []
    for block in blocks.split_range(len(draws), source.fit.chains * source.term_count):
        arrays = source.compute_block(slice(draws[block].start, draws[block].stop, draws.step))
        terms = flatten_terms(arrays, variable)
        buffer.append_draws(terms)
        totals.append(terms.sum(axis=2))
    return np.unique(np.concatenate(totals, axis=1), return_index=True)[1]


@np.errstate(invalid="ignore")
def _score_observations(
    source: LogLikelihood, variable: str | None, rows: slice, max_smoothed_count: int | None
) -> Scores | None:
    """Score the elements that have a distribution. Return None if none of them varies."""
    fit = source.fit.select_draws(rows)
    efficiency, parts, is_varying = _compute_relative_efficiency(fit, max_smoothed_count), [], False
    keeps_weights = fit.chains * fit.num_draws * source.term_count <= blocks.MAX_RESIDENT_VALUES // 2
    with blocks.open_transpose_buffer() as buffer:
        distinct_indexes = _store_terms(source, variable, rows, buffer)
        is_smoothed = np.ones(source.term_count, bool)
        if max_smoothed_count and max_smoothed_count < source.term_count:
            variances = np.concatenate([terms.var(axis=1) for _, terms in buffer.read_terms()])
            is_smoothed[np.argsort(variances)[:-max_smoothed_count]] = False
        for block, terms in buffer.read_terms():
            for start in range(0, len(terms), step := max(_BATCH_VALUES // terms.shape[1], 1)):
                batch, flags = terms[start : start + step], is_smoothed[block][start : start + step]
                if not (has_density := batch.any(axis=1)).all():
                    batch, flags = batch[has_density], flags[has_density]
                is_varying = is_varying or bool((np.ptp(batch, axis=1) > TIE_TOLERANCE).any())
                parts.append(score_terms(batch, flags, distinct_indexes, efficiency, keeps_weights))
    return Scores(*map(np.concatenate, zip(*parts))) if is_varying else None


def _build_result(fit: Draws, scores: Scores) -> Any:
    """Return `scores` as an `ELPDData`, whose class and fields depend on the version of ArviZ."""
    import arviz_stats
    from arviz_stats.base import array_stats

    def build_array(values: np.ndarray) -> Any:
        return build_tree(fit, {"log_likelihood": {"log_lik__": values}})["log_likelihood"]["log_lik__"]

    def build_vector(values: np.ndarray) -> Any:
        return build_array(values[None, None]).isel(chain=0, draw=0, drop=True)

    term_count, p_loo = len(scores.elpd), scores.lppd - scores.elpd
    ones = np.ones((fit.chains, fit.num_draws, min(term_count, 2)))
    template = arviz_stats.loo(
        build_tree(fit, {"log_likelihood": {"log_lik__": ones}}),
        pointwise=True,
        reff=1.0,
        log_weights=build_array(ones),
        pareto_k=build_vector(0 * ones[0, 0]),
    )
    elpd, standard_error, p, _ = array_stats.loo_summary(scores.elpd, p_loo)
    log_weights = np.moveaxis(scores.log_weights.reshape(-1, fit.chains, fit.num_draws), 0, 2)
    return dataclasses.replace(
        template,
        elpd=float(elpd),
        se=float(standard_error),
        p=float(p),
        n_data_points=term_count,
        warning=bool((scores.pareto_k > template.good_k).any()),
        elpd_i=build_vector(scores.elpd),
        pareto_k=build_vector(scores.pareto_k),
        log_weights=build_array(log_weights).transpose(..., "chain", "draw") if log_weights.size else None,
        **({"p_loo_i": build_vector(p_loo)} if hasattr(template, "p_loo_i") else {}),
    )


def describe_pareto_k(result: Any, is_matched: bool = False) -> list[str]:
    """Return the warning about observations whose Pareto k is high in the `ELPDData` `result`, if any."""
    count, total = int((result.pareto_k > result.good_k).sum()), int(result.pareto_k.count())
    scope = "observations" if total == result.n_data_points else "observations for which it was estimated"
    remedy = "refit=True (--refit)" if is_matched else "moment_match=True (--moment-match)"
    message = (
        f"Pareto k is above {result.good_k:.2f} for {count} of {total} {scope}, so LOO is unreliable. "
        f"Call loo with {remedy} or, if they are many, use cross_validate. The usual causes are outliers, "
        "and parameters that depend on a single observation."
    )
    return [message] if count else []


def create_loo_source(fit: Draws) -> LogLikelihood:
    require_extra("arviz", "arviz_stats")
    if fit.info.is_prior:
        raise StanliteError("LOO requires posterior draws, but this fit has prior draws", hint="use sample")
    return LogLikelihood(fit)


def estimate_loo(
    source: LogLikelihood,
    variable: str | None = None,
    rows: slice = slice(None),
    max_smoothed_count: int | None = None,
) -> Any:
    """Return ArviZ's `ELPDData` from the draws `rows`.

    Beyond the `max_smoothed_count` terms with the largest variance, weights are unsmoothed and k is NaN.
    """
    if variable is not None and variable not in source.shapes:
        raise StanliteError(
            f"there is no observed variable '{variable}'", hint=f"choose from: {', '.join(source.shapes)}"
        )
    with contextlib.suppress(ValueError, IndexError):  # ArviZ raises these if there are too few tail draws
        scores = _score_observations(source, variable, rows, max_smoothed_count)
        if scores and np.isfinite(scores.elpd).all() and np.isfinite(scores.pareto_k).any():
            return _build_result(source.fit.select_draws(rows), scores)
    raise StanliteError(
        f"LOO cannot be computed from this fit by {source.fit.info.method}",
        hint="it needs hundreds of distinct draws with a finite likelihood, such as those of sample",
    )


def _select_likelihood(fit: Draws, variable: str | None) -> tuple[Draws, str | None]:
    """Return the arguments that score `variable`. A written `log_lik` stands for the only observed one."""
    if "log_lik" not in fit or variable is None:
        return fit, variable
    observed = list(fit.observed) if fit.recipe else []
    if variable == "log_lik" or observed in ([], [variable]):
        return fit, None
    arrays = {name: values for name, values in fit.groups["draws"].items() if name != "log_lik"}
    return Draws(arrays, fit.groups["stats"], fit.info, fit.groups["sampler"], fit.model), variable


def compute_loo(
    fit: Draws,
    variable: str | None,
    moment_match: bool = False,
    cross_validate: Callable[..., CrossValidation] | None = None,
) -> Any:
    """Return ArviZ's `ELPDData` for the elements of `variable`, or of all observed variables if None.

    If `cross_validate` is given, it replaces the estimates whose Pareto k remains high.
    """
    fit, variable = _select_likelihood(fit, variable)
    result = estimate_loo(source := create_loo_source(fit), variable)
    if moment_match:
        from stanlite.results.loo_corrections import apply_moment_matching

        result = apply_moment_matching(result, source, variable)
    if cross_validate:
        from stanlite.results.loo_corrections import apply_refits

        result = apply_refits(result, source, variable, cross_validate)
    log_warnings(describe_pareto_k(result, moment_match))
    return result


def compare(
    fits: Mapping[str, "Draws | CrossValidation | ELPDData"], variable: str | None = None
) -> "pandas.DataFrame":
    """Return ArviZ's table of models, ranked by predictive accuracy. They must have the same observations.

    Args:
        fits: Under each model's name, its fit, which is scored by PSIS-LOO, or the result of `Fit.loo` or
            `Fit.cross_validate`.
        variable: The observed variable on which fits are scored. By default all.
    """
    entries = list(fits.values()) if isinstance(fits, Mapping) else []
    if len(entries) < 2 or not all(isinstance(x, Draws) or hasattr(x, "elpd_i") for x in entries):
        raise StanliteError("a comparison needs a dict of two fits or more, each under its name")
    require_extra("arviz", "arviz_stats")
    check_same_observations(entries)

    def score_fit(fit: Draws) -> "ELPDData":
        return compute_loo(fit, None if variable == "log_lik" else variable)

    return rank_scores({name: score_fit(x) if isinstance(x, Draws) else x for name, x in fits.items()})
