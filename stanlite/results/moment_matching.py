"""Moment matching for leave-one-out cross-validation (Paananen et al. 2021, Statistics and Computing 31:16).

ArviZ's `loo_moment_match` is not used: in version 0.8, its split step inverts the shift twice, which biases
the estimate while Pareto k looks good.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stanlite.utils.pareto import smooth_weights

MAX_STEPS = 30
_MIN_DRAWS_PER_DIMENSION = 10  # to match a covariance matrix

Evaluate = Callable[[np.ndarray], np.ndarray]
"""Returns a value for each row of unconstrained points."""


class _AffineMap(NamedTuple):
    """Maps x to `target + (x - source) @ factor`. A vector `factor` is the diagonal of a matrix."""

    source: np.ndarray
    target: np.ndarray
    factor: np.ndarray

    def map_points(self, points: np.ndarray) -> np.ndarray:
        centered = points - self.source
        return self.target + (centered @ self.factor if self.factor.ndim == 2 else centered * self.factor)

    def invert_map(self) -> "_AffineMap":
        inverse = np.linalg.inv(self.factor) if self.factor.ndim == 2 else 1 / self.factor
        return _AffineMap(self.target, self.source, inverse)

    @property
    def log_determinant(self) -> float:
        """That of `factor`, which is triangular."""
        return float(np.log(self.factor.diagonal() if self.factor.ndim == 2 else self.factor).sum())


def _propose_maps(points: np.ndarray, weights: np.ndarray) -> Iterator[_AffineMap]:
    """Yield maps that give `points` their weighted mean, then also their variances, then their covariance."""
    (count, dimension), mean, weighted_mean = points.shape, points.mean(axis=0), weights @ points
    yield _AffineMap(mean, weighted_mean, np.ones(dimension))
    centered, residuals = points - mean, np.sqrt(weights)[:, None] * (points - weighted_mean)
    scales = np.linalg.norm(residuals, axis=0) / points.std(axis=0)
    if (np.isfinite(scales) & (scales > 0)).all():
        yield _AffineMap(mean, weighted_mean, scales)
    if count >= _MIN_DRAWS_PER_DIMENSION * dimension:
        try:
            old, new = (np.linalg.cholesky(x.T @ x).T for x in (centered / math.sqrt(count), residuals))
        except np.linalg.LinAlgError:
            return
        yield _AffineMap(mean, weighted_mean, np.linalg.solve(old, new))


def _smooth_ratios(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """A ratio that is not finite belongs to a point that the model rejects."""
    return smooth_weights(np.where(np.isfinite(log_ratios), log_ratios, -np.inf))


@np.errstate(all="ignore")
def match_moments(
    draws: np.ndarray, compute_target: Evaluate, compute_term: Evaluate, good_k: float
) -> tuple[float, float] | None:
    """Return the leave-one-out log density of one term and its Pareto k, or None if no map reduces k.

    `draws` are from the density `compute_target`, of which `compute_term` is a summand.
    """

    def evaluate_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        target, term = compute_target(points), np.full(len(points), np.nan)
        term[np.isfinite(target)] = compute_term(points[np.isfinite(target)])
        return target, term

    proposal, points, maps = compute_target(draws), draws, list[_AffineMap]()
    weights, pareto_k = _smooth_ratios(-compute_term(draws))
    while len(maps) < MAX_STEPS and (pareto_k > good_k or not maps):
        for step in _propose_maps(points, weights):
            target, term = evaluate_points(moved := step.map_points(points))
            new_weights, new_k = _smooth_ratios(target - term - proposal)
            if new_k < pareto_k:
                points, weights, pareto_k = moved, new_weights, new_k
                maps.append(step)
                break
        else:
            break
    if not maps:
        return None
    # The normalizer's integrand is the leave-one-out posterior, and the estimate's is the full one. So half
    # of the draws stay, and the proposal is the mixture of both halves.
    mixture = np.concatenate([points[: len(draws) // 2], draws[len(draws) // 2 :]])
    preimages = mixture
    for step in reversed(maps):
        preimages = step.invert_map().map_points(preimages)
    target, term = evaluate_points(mixture)
    log_determinant = sum(step.log_determinant for step in maps)
    proposal = np.logaddexp(target, compute_target(preimages) - log_determinant)
    full, left_out = (x[np.isfinite(x)] for x in (target - proposal, target - term - proposal))
    return float(np.logaddexp.reduce(full) - np.logaddexp.reduce(left_out)), pareto_k
