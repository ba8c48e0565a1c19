"""Estimates the ratio of the posterior's normalizing constant to the reference's, from a ladder.

It is a product of ratios between adjacent rungs (Xie, Lewis, Fan, Kuo and Chen 2011). Each is estimated from
both rungs, via the density halfway between them (Meng and Wong 1996), whose weights have finite variance.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stanlite.dsl import INF, Array, exp, log1p
from stanlite.errors import SamplingError
from stanlite.mcmc.tempering.ladder import Ladder
from stanlite.mcmc.tempering.summary import check_round_trips, get_ladders

BATCH_CAPACITY = 16  # when all batches are full, adjacent ones merge
FROM_LOWER, FROM_UPPER = range(2)


class LogRatio(NamedTuple):
    """log ∫ density - log ∫ reference. A reference other than the prior integrates to 1."""

    value: float
    standard_error: float
    is_relative_to_prior: bool
    problems: list[str]


def _add_logs(a: float, b: float) -> float:
    larger = max(a, b)
    return larger + log1p(exp(min(a, b) - larger)) if abs(larger) < INF else larger


def accumulate_weights(log_sums: Array, ladder: Ladder) -> None:
    """Add the current replicas' weights to `log_sums`, which is indexed by batch, direction and rung."""
    index, batch_length = ladder.recorded_scan_count, 1
    while index > BATCH_CAPACITY * batch_length:
        batch_length *= 2
    if index == BATCH_CAPACITY * batch_length:
        batch_length *= 2
        _merge_batches(log_sums)
    sums = log_sums[index // batch_length]
    for rung in range(ladder.rung_count - 1):
        half_gap = 0.5 * (ladder.betas[rung + 1] - ladder.betas[rung])
        sums[FROM_LOWER, rung] = _add_logs(sums[FROM_LOWER, rung], half_gap * ladder.get_log_ratio(rung))
        sums[FROM_UPPER, rung] = _add_logs(sums[FROM_UPPER, rung], -half_gap * ladder.get_log_ratio(rung + 1))


def _merge_batches(log_sums: Array) -> None:
    """Merge adjacent batches into the first half of `log_sums`, and empty the second half."""
    for direction in range(2):
        for rung in range(log_sums.shape[2]):
            column = log_sums[:, direction, rung]
            for batch in range(BATCH_CAPACITY // 2):
                column[batch] = _add_logs(column[2 * batch], column[2 * batch + 1])
            for batch in range(BATCH_CAPACITY // 2, BATCH_CAPACITY):
                column[batch] = -INF


def is_tempered(sampler_arrays: Mapping[str, np.ndarray]) -> bool:
    return "stepping_stone_log_sums" in sampler_arrays


def estimate_log_ratio(sampler_arrays: Mapping[str, np.ndarray]) -> LogRatio:
    """Return the mean of the chains' estimates, from the group "sampler" of a tempered run.

    The standard error is the larger of those from batches within chains and from the spread between chains.
    """
    ladders = get_ladders(sampler_arrays)
    if min(ladder.scans for ladder in ladders) < BATCH_CAPACITY:
        raise SamplingError(
            f"the evidence requires at least {BATCH_CAPACITY} scans after warm-up", hint="raise iter_sampling"
        )
    estimates, variances = np.transpose(
        [
            _estimate_chain(log_sums[:, :, : len(ladder.rejection_rates)])
            for log_sums, ladder in zip(sampler_arrays["stepping_stone_log_sums"], ladders)
        ]
    )
    variance = max(variances.mean(), estimates.var(ddof=1) if len(ladders) > 1 else 0.0) / len(ladders)
    is_relative_to_prior = bool(sampler_arrays["reference_is_prior"].all())
    return LogRatio(
        float(estimates.mean()), float(variance**0.5), is_relative_to_prior, check_round_trips(ladders)
    )


def _estimate_chain(log_sums: np.ndarray) -> tuple[float, float]:
    """Return one chain's log ratio, and its variance by the delta method on batch means."""
    log_sums = log_sums[np.isfinite(log_sums).any(axis=(1, 2))]
    totals = np.logaddexp.reduce(log_sums, axis=0)
    if not np.isfinite(totals).all():
        raise SamplingError(
            "the evidence cannot be estimated: the model rejected every draw from the reference",
            hint="declare constraints that match each parameter's support",
        )
    shares = np.exp(log_sums - totals).sum(axis=2)
    residuals = shares[:, FROM_LOWER] - shares[:, FROM_UPPER]
    return (totals[FROM_LOWER] - totals[FROM_UPPER]).sum(), len(residuals) * residuals.var(ddof=1)
