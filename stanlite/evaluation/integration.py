"""Integrates a prior that has no closed-form normalizer, by adaptive importance sampling."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_DIMENSION = 200
_DEGREES_OF_FREEDOM = 4
_ADAPTATION_DRAW_COUNT = 8000
_FINAL_DRAW_COUNT = 200_000
_MAX_ROUND_COUNT = 25
_MIN_EFFICIENCY = 0.1  # effective sample size per draw, to which adaptation flattens its weights
_MAX_STANDARD_ERROR = 0.03
_MAX_WEIGHT = 0.005  # the share of one draw in the estimate


class LogIntegral(NamedTuple):
    value: float
    standard_error: float


def integrate_density(
    log_density: Callable[[np.ndarray], np.ndarray], dimension: int, rng: np.random.Generator
) -> LogIntegral | None:
    """Return the log integral of a unimodal `log_density` of rows, or None if the estimate is unreliable.

    The proposal is a multivariate t, which each round fits to the weighted draws of the previous one.
    """
    if dimension > MAX_DIMENSION:
        return None
    location, factor = np.zeros(dimension), 2 * np.eye(dimension)

    def draw_ratios() -> tuple[np.ndarray, np.ndarray]:
        nu, count = _DEGREES_OF_FREEDOM, _ADAPTATION_DRAW_COUNT
        z = rng.standard_normal((count, dimension)) / np.sqrt(rng.chisquare(nu, (count, 1)) / nu)
        log_proposal = (
            math.lgamma((nu + dimension) / 2)
            - math.lgamma(nu / 2)
            - dimension / 2 * math.log(nu * math.pi)
            - np.log(factor.diagonal()).sum()
            - (nu + dimension) / 2 * np.log1p(np.vecdot(z, z) / nu)
        )
        points = location + z @ factor.T
        return points, log_density(points) - log_proposal

    for _ in range(_MAX_ROUND_COUNT):
        points, log_ratios = draw_ratios()
        if not np.isfinite(log_ratios.max()):
            return None
        weights = _flatten_weights(log_ratios)
        location = weights @ points
        residuals = points - location
        try:
            factor = np.linalg.cholesky((residuals.T * weights) @ residuals)
        except np.linalg.LinAlgError:
            return None
    log_ratios = np.concatenate([draw_ratios()[1] for _ in range(_FINAL_DRAW_COUNT // len(points))])
    ratios = np.exp(log_ratios - log_ratios.max())
    error = float(ratios.std() / ratios.mean() / math.sqrt(len(ratios)))
    if not (error <= _MAX_STANDARD_ERROR and 1 / ratios.sum() <= _MAX_WEIGHT):
        return None
    return LogIntegral(float(log_ratios.max() + np.log(ratios.mean())), error)


def _flatten_weights(log_ratios: np.ndarray) -> np.ndarray:
    """Return normalized weights, with `log_ratios` halved until enough draws have weight."""
    shifted = log_ratios - log_ratios.max()
    min_size = _MIN_EFFICIENCY * np.isfinite(shifted).sum()
    while (weights := np.exp(shifted)).sum() ** 2 < min_size * np.vecdot(weights, weights):
        shifted /= 2
    return weights / weights.sum()
