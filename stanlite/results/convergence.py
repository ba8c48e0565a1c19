"""Effective sample size and R-hat (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021), as ArviZ has them.

Each function is vectorised over the first axis of `x`, which is shaped (columns, chains, draws).
"""

from functools import lru_cache

import numpy as np

MIN_DRAW_COUNT = 4
_DIRECT_LAG_COUNT = 16  # lags computed directly, which is faster than the FFT and suffices for most columns


def split_chains(x: np.ndarray) -> np.ndarray:
    """Split each chain in half, so that a trend appears as between-chain variance."""
    columns, chains, draws = x.shape
    half = draws // 2
    if draws % 2:
        x = np.delete(x, half, axis=2)
    return x.reshape(columns, 2 * chains, half)


@lru_cache(maxsize=2)
def _compute_normal_scores(count: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count."""
    from statistics import NormalDist

    quantile = NormalDist().inv_cdf
    lower = np.array([quantile((half / 2 + 0.625) / (count + 0.25)) for half in range(count)])
    return np.concatenate([lower, -lower[-2::-1]])


def normalize_ranks(x: np.ndarray) -> np.ndarray:
    """Replace each draw with the normal score of its rank in its column. Ties share their mean rank."""
    flat = x.reshape(len(x), -1)
    count = flat.shape[1]
    order = (flat.argsort(axis=1) + count * np.arange(len(x))[:, None]).ravel()
    ordered = flat.ravel()[order]
    is_run_start = np.ones(flat.size, bool)
    is_run_start[1:] = ordered[1:] != ordered[:-1]
    is_run_start[::count] = True
    table = _compute_normal_scores(count)
    scores = np.tile(table[::2], len(x))
    # Replace the scores of tied values. `edges` has the first and last index of each run of ties.
    edges = np.flatnonzero(np.diff(is_run_start, append=True))
    first, last = edges[::2], edges[1::2]
    lengths = last - first + 1
    tied = np.repeat(first - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
    scores[tied] = np.repeat(table[first % count + last % count], lengths)
    result = np.empty(flat.size)
    result[order] = scores
    return result.reshape(x.shape)


def compute_r_hat(x: np.ndarray) -> np.ndarray:
    draws = x.shape[2]
    means = x.mean(axis=2)
    centered = x - means[..., None]
    within = np.vecdot(centered, centered).mean(axis=1) / (draws - 1)
    return np.sqrt(means.var(axis=1, ddof=1) / within + (draws - 1) / draws)


def compute_ess(x: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimator, for at least two chains."""
    _, chains, draws = x.shape
    means = x.mean(axis=2)
    centered, between = x - means[..., None], means.var(axis=1, ddof=1)
    pairs = max((draws - 1) // 2, 1)
    lags = range(min(2 * pairs, _DIRECT_LAG_COUNT))
    products = np.stack(
        [np.vecdot(centered[..., k:], centered[..., : draws - k]).sum(axis=1) for k in lags], axis=1
    )
    tau, is_truncated = _compute_autocorrelation_time(products / (chains * draws), between, draws)
    constant = (products[:, 0] == 0) & (between == 0)
    if len(lags) < 2 * pairs and not is_truncated.all():
        length = 1 << (2 * draws - 1).bit_length()
        spectrum = np.fft.rfft(centered[~is_truncated], length)
        products = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), length)[:, : 2 * pairs]
        tau[~is_truncated] = _compute_autocorrelation_time(
            products / (chains * draws), between[~is_truncated], draws
        )[0]
    size = chains * draws
    return np.where(constant, size, size / np.maximum(tau, 1 / np.log10(size)))


def _compute_autocorrelation_time(
    covariance: np.ndarray, between: np.ndarray, draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum autocorrelations in pairs until a pair is not positive. Also return whether such a pair exists."""
    variance = covariance[:, :1]
    rho = 1 - (variance * draws / (draws - 1) - covariance) / (variance + between[:, None])
    rho[:, 0] = 1
    pairs = rho[:, ::2] + rho[:, 1::2]
    is_nonpositive = ~(pairs > 0)
    is_truncated = is_nonpositive.any(axis=1)
    rows, stop = (
        np.arange(len(rho)),
        np.where(is_truncated, is_nonpositive.argmax(axis=1), pairs.shape[1] - 1),
    )
    monotone_pairs = np.where(
        np.arange(pairs.shape[1]) < stop[:, None], np.minimum.accumulate(pairs, axis=1), 0
    )
    last = rho[rows, 2 * stop]
    return 2 * monotone_pairs.sum(axis=1) - 1 + np.where(
        pairs[rows, stop] >= 0, last, np.maximum(last, 0)
    ), is_truncated
