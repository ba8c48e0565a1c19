"""Pareto smoothed importance sampling (Vehtari et al. 2024)."""

import math

import numpy as np

MAX_PARETO_K = 0.7
_UNIFORM_EFFICIENCY = 0.8  # effective sample size per draw, above which the ratios count as almost constant


def smooth_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Return normalized weights, the largest replaced by quantiles of a Pareto tail, and its shape k."""
    count = len(log_ratios)
    tail_size = math.ceil(min(0.2 * count, 3 * count**0.5))
    if tail_size < 5 or not np.isfinite(log_ratios.max()):
        return np.full(count, 1 / count), math.inf
    weights = np.exp(log_ratios - log_ratios.max())
    order = np.argsort(weights)
    cutoff, tail = weights[order[-tail_size - 1]], order[-tail_size:]
    excess = weights[tail] - cutoff
    if excess[-1] < 1e-6:  # the approximation is exact up to rounding
        return weights / weights.sum(), 0.0
    if not excess[int(tail_size / 4 + 0.5) - 1] > 1e-300:
        return weights / weights.sum(), math.inf
    quantiles, k = smooth_tails(excess)
    weights[tail] = np.minimum(cutoff + quantiles, 1)
    return weights / weights.sum(), float(k)


def smooth_tails(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a generalized Pareto distribution along the sorted last axis of `x` (Zhang and Stephens 2009).

    Return its quantiles, shaped like `x`, and its shape k, which is shrunk toward 1/2.
    """
    count, grid_size = x.shape[-1], 30 + int(x.shape[-1] ** 0.5)
    grid = 1 / x[..., -1:] + (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / (
        3 * x[..., int(count / 4 + 0.5) - 1, None]
    )
    products = -grid[..., None] * x[..., None, :]
    shapes = np.log1p(products, out=products).mean(axis=-1)
    log_likelihoods = count * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(log_likelihoods - log_likelihoods.max(axis=-1, keepdims=True))
    rate = (np.vecdot(grid, weights) / weights.sum(axis=-1))[..., None]
    k = np.log1p(-rate * x).mean(axis=-1, keepdims=True)
    scale, k = -k / rate, (count * k + 5) / (count + 10)
    return scale * np.expm1(-k * np.log1p(-(np.arange(count) + 0.5) / count)) / k, k[..., 0]


def is_heavy_tailed(k: float, log_ratios: np.ndarray) -> bool:
    """Return whether the Pareto shape `k` of `log_ratios` makes their mean unreliable.

    k does not depend on the scale of the tail, so it is often large when the ratios are almost constant.
    """
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_ratios - log_ratios.max())
    is_uniform = weights.mean() ** 2 > _UNIFORM_EFFICIENCY * np.square(weights).mean()
    return not (k <= MAX_PARETO_K or (is_uniform and math.isfinite(k)))
