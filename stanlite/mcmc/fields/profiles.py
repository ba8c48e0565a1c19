"""Estimates the quantiles of each hyperparameter from the profile of the Laplace marginal."""

import math

import numpy as np

from stanlite.mcmc.fields.hyperparameters import QUANTILE_SCORES
from stanlite.mcmc.fields.laplace import MarginalFit
from stanlite.mcmc.fields.marginal import ConditionalFit

# The deviance root is the square root of twice the profile's depth below the mode. It is negative above it.
MAX_ROOT, ROOT_STEP = 4.2, 1.2
MAX_POINT_COUNT = 12  # on each side
MAX_CORRECTION_COUNT = 4
CORRECTION_TOLERANCE = 0.2  # on the predicted gain of maximizing over the other hyperparameters
_SUBDIVISION_COUNT = 32  # of each interval between two points, for quadrature
_PROBABILITIES = [0.5 * math.erfc(-score / math.sqrt(2)) for score in QUANTILE_SCORES]


def estimate_quantiles(fit: MarginalFit, index: int) -> np.ndarray:
    """Return the quantiles of the hyperparameter `index` at QUANTILE_SCORES."""
    left, right = _trace_profile(fit, index, -1.0), _trace_profile(fit, index, 1.0)
    points = np.concatenate([left[:0:-1] * [1, -1], right])
    grid = np.linspace(0, len(points) - 1, _SUBDIVISION_COUNT * (len(points) - 1) + 1)
    roots, offsets = (np.interp(grid, np.arange(len(points)), column) for column in points.T)
    depths = 0.5 * roots * np.abs(roots)
    densities = np.exp(depths.min() - depths)
    masses = np.cumsum(np.diff(offsets) * (densities[1:] + densities[:-1]))
    mode = fit.mode.point[fit.marginal.structure.hyperparameters[index]]
    return np.asarray(mode + np.interp(_PROBABILITIES, masses / masses[-1], offsets[1:]))


def _trace_profile(fit: MarginalFit, index: int, sign: float) -> np.ndarray:
    """Return rows of a deviance root and an increasing distance from the mode, in the direction `sign`."""
    indices, covariance = fit.marginal.structure.hyperparameters, fit.covariance
    direction = sign * covariance[index] / covariance[index, index]
    conditional_covariance = covariance - np.outer(covariance[index], sign * direction)
    current, values, rows = fit.mode, fit.mode.point[indices], [(0.0, 0.0)]
    slope = math.sqrt(covariance[index, index])  # of the distance in the root
    step = ROOT_STEP * slope
    for _ in range(MAX_POINT_COUNT):
        result = _maximize_others(fit, values + step * direction, current, conditional_covariance)
        depth = fit.mode.log_marginal - result[2] if result else math.inf
        root, (last_root, last_distance) = math.copysign(math.sqrt(2 * abs(depth)), depth), rows[-1]
        if result is None or root > max(last_root, 0.0) + 3 * ROOT_STEP:
            step *= 0.4
            continue
        current, direction, values = result[0], (result[1] - values) / step, result[1]
        slope = step / max(root - last_root, 0.25 * ROOT_STEP)  # the profile may be flat, or rise again
        rows.append((root, last_distance + step))
        if root > MAX_ROOT:
            break
        step = min(ROOT_STEP * slope, 2 * step)
    root, distance = rows[-1]
    return np.array([*rows, (max(root, 0.0) + MAX_ROOT, distance + MAX_ROOT * slope)])


def _maximize_others(
    fit: MarginalFit, values: np.ndarray, start: ConditionalFit, covariance: np.ndarray
) -> tuple[ConditionalFit, np.ndarray, float] | None:
    """Return the best approximation near `values`, with the predicted maximizer and maximum."""
    marginal = fit.marginal
    if (best := marginal.condition_field(values, start)) is None:
        return None
    if len(values) == 1:
        return best, values, best.log_marginal
    gradient, length = marginal.compute_gradient(best), 1.0
    for _ in range(MAX_CORRECTION_COUNT):
        step = length * covariance @ gradient
        if 0.5 * step @ gradient < CORRECTION_TOLERANCE:
            return best, values + step, best.log_marginal + 0.5 * step @ gradient
        trial = marginal.condition_field(values + step, best)
        if trial is not None and trial.log_marginal > best.log_marginal:
            best, values, gradient = trial, values + step, marginal.compute_gradient(trial)
        else:
            length *= 0.3
    return best, values, best.log_marginal
