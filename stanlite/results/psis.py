"""The leave-one-out score of each term of a log likelihood, by Pareto smoothed importance sampling.

ArviZ smooths one term at a time. Where the weights are not kept, the same scores are computed for many terms
at once, in a fraction of that time.
"""

import math
from typing import NamedTuple

import numpy as np

from stanlite.utils.pareto import smooth_tails

TIE_TOLERANCE = 1e-8  # log importance ratios that differ by less are treated as equal


class Scores(NamedTuple):
    """The results for a block of terms. `log_weights` is (terms, draws) or empty; the others are vectors."""

    elpd: np.ndarray
    lppd: np.ndarray
    pareto_k: np.ndarray
    log_weights: np.ndarray


def _find_flat_tails(terms: np.ndarray, distinct_indexes: np.ndarray) -> np.ndarray:
    """Return whether each term attains its largest importance ratio at sqrt(S) or more of the S draws.

    Such a term is constant, or constant over a region. Its ratios are bounded and have no Pareto tail to fit.
    Repeated draws count once, so that a stuck chain does not qualify.
    """
    is_tied = terms <= terms.min(axis=1, keepdims=True) + TIE_TOLERANCE
    tie_counts = is_tied.take(distinct_indexes, axis=1).sum(axis=1)
    return is_tied.all(axis=1) | (tie_counts >= math.sqrt(terms.shape[1]))


def _sum_exponentials(values: np.ndarray) -> np.ndarray:
    """Return the log-sum-exp of each row. SciPy's takes several times the time and memory."""
    largest = values.max(axis=1)
    shifted = values - largest[:, None]
    return largest + np.log(np.exp(shifted, out=shifted).sum(axis=1))


@np.errstate(all="ignore")
def _score_regular_terms(terms: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Return ArviZ's elpd and Pareto k for each row of `terms`, with elpd NaN if the tail is degenerate.

    Outside the tail, the product of each ratio and its likelihood is one constant.
    """
    count = terms.shape[1]
    tail_size = int(3 * (count / efficiency) ** 0.5 if count * efficiency > 225 else count / 5)
    if not 5 <= tail_size < count:
        return np.full(len(terms), np.nan), np.full(len(terms), np.nan)
    minimum = terms.min(axis=1, keepdims=True)
    ratios = minimum - terms
    np.exp(ratios, out=ratios)
    ratios.partition(count - tail_size - 1, axis=1)
    body, tail = ratios[:, :-tail_size], np.sort(ratios[:, -tail_size:], axis=1)
    quantiles, pareto_k = smooth_tails(excess := tail - body[:, -1:])
    smoothed = np.minimum(body[:, -1:] + quantiles, 1)
    numerator = count - tail_size + (smoothed / tail).sum(axis=1)
    elpd = minimum[:, 0] + np.log(numerator / (body.sum(axis=1) + smoothed.sum(axis=1)))
    is_regular = excess[:, int(tail_size / 4 + 0.5) - 1] > excess[:, 0]  # the first quartile is not tied
    return np.where(is_regular, elpd, np.nan), pareto_k


def score_terms(
    terms: np.ndarray,
    is_smoothed: np.ndarray,
    distinct_indexes: np.ndarray,
    efficiency: float,
    keeps_weights: bool,
) -> Scores:
    """Score `terms`, shaped (terms, draws). Pareto k is 0 for a flat tail, and NaN unless `is_smoothed`."""
    from arviz_stats.base import array_stats

    elpd, pareto_k = np.full(len(terms), np.nan), np.where(is_smoothed, 0.0, np.nan)
    has_tail, log_count = is_smoothed & ~_find_flat_tails(terms, distinct_indexes), math.log(terms.shape[1])
    if not keeps_weights:
        elpd[has_tail], pareto_k[has_tail] = _score_regular_terms(terms[has_tail], efficiency)
    is_pending = ~np.isfinite(elpd)
    pending, uses_arviz = terms[is_pending], has_tail[is_pending]
    log_weights = -_sum_exponentials(-pending)[:, None] - pending
    if uses_arviz.any():
        smoothed = array_stats.psislw(pending[uses_arviz], r_eff=efficiency)
        log_weights[uses_arviz], pareto_k[is_pending & has_tail] = smoothed
    elpd[is_pending] = _sum_exponentials(log_weights + pending)
    lppd = _sum_exponentials(terms) - log_count
    return Scores(elpd, lppd, pareto_k, log_weights if keeps_weights else np.empty(0))
