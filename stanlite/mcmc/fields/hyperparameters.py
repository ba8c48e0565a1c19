"""Maps standard normal scores z to the hyperparameters φ, as a Gaussian copula with skewed margins."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stanlite.dsl import Array, empty, log, sqrt
from stanlite.mcmc.vectors import Buffer, add_scaled, dot

RAMP_WIDTH = 2.0  # in scores: the scale on which a margin turns from its left branch to its right one
QUANTILE_SCORES = np.linspace(-3.5, 3.5, 29)  # a margin is fitted to the quantiles at these scores
_BISECTION_COUNT = 64
_MAX_SCORE = 1e6


class HyperparameterMap(NamedTuple):
    """φ[i] = `compute_margin(margins[i], (root @ z)[i])`."""

    indices: Buffer  # of φ in the view
    root: Buffer  # the symmetric square root of a correlation matrix
    margins: Buffer  # a row for each hyperparameter: the center, and four non-negative weights


def create_shift_map(indices: np.ndarray) -> HyperparameterMap:
    """Return the map φ = center + z. The centers, which are the first column of `margins`, are 0."""
    count = len(indices)
    return HyperparameterMap(indices, np.eye(count), np.tile([0.0, 1.0, 1.0, 0.0, 0.0], (count, 1)))


def compute_margin(
    margin: Buffer, score: Buffer, square_root: Callable[[Buffer], Buffer] = np.sqrt
) -> tuple[Buffer, Buffer, Buffer]:
    """Return an increasing function of `score`, and its first two derivatives.

    Each branch is a quadratic in a smooth ramp, so that it can make an exponential tail, such as the left
    tail of a log scale, normal. Compiled code passes the DSL's `square_root`.
    """
    radius = square_root(score * score + RAMP_WIDTH * RAMP_WIDTH)
    right, left = 0.5 * (radius + score), 0.5 * (radius - score)
    right_linear, left_linear = margin[1] * right, margin[2] * left
    right_square, left_square = margin[3] * right * right, margin[4] * left * left
    value = margin[0] + ((right_linear - left_linear) + (right_square - left_square))
    slope = (right_linear + left_linear + 2.0 * (right_square + left_square)) / radius
    curvature = (right_linear - left_linear + 4.0 * (right_square - left_square) - slope * score) / (
        radius * radius
    )
    return value, slope, curvature


def set_hyperparameters(transform: HyperparameterMap, scores: Array, point: Array) -> tuple[float, Array]:
    """Write φ into the view's `point`. Return the log Jacobian up to a constant, and the derivatives."""
    log_jacobian, derivatives = 0.0, empty((len(scores), 2))
    for i in range(len(scores)):
        value, slope, curvature = compute_margin(transform.margins[i], dot(transform.root[i], scores), sqrt)
        point[transform.indices[i]], derivatives[i, 0], derivatives[i, 1] = value, slope, curvature / slope
        log_jacobian += log(slope)
    return log_jacobian, derivatives


def add_score_gradient(transform: HyperparameterMap, derivatives: Array, adjoint: Array, out: Array) -> None:
    """Add to `out` the gradient in z of the log Jacobian, and the pullback of the view's `adjoint`."""
    for i in range(len(out)):
        weight = adjoint[transform.indices[i]] * derivatives[i, 0] + derivatives[i, 1]
        add_scaled(out, weight, transform.root[i])


def to_hyperparameters(transform: HyperparameterMap, scores: np.ndarray) -> np.ndarray:
    """Return φ for a vector of `scores`, or for each of its rows."""
    return np.asarray(compute_margin(transform.margins.T, scores @ transform.root)[0])


def to_scores(transform: HyperparameterMap, values: np.ndarray) -> np.ndarray:
    """Invert `to_hyperparameters` for each row of `values`."""
    scores, step = np.zeros(values.shape), _MAX_SCORE
    for _ in range(_BISECTION_COUNT):
        step *= 0.5
        scores += step * np.sign(values - compute_margin(transform.margins.T, scores)[0])
    return np.linalg.solve(transform.root, scores.T).T


def fit_margin(quantiles: np.ndarray) -> np.ndarray:
    """Return the margin that best reproduces the increasing `quantiles` at QUANTILE_SCORES."""
    median, slopes = np.median(quantiles), np.gradient(quantiles, QUANTILE_SCORES)
    weights = np.exp(-np.square(QUANTILE_SCORES) / 16) / slopes  # errors are measured in scores
    basis = np.array([compute_margin(unit, QUANTILE_SCORES)[0] * weights for unit in np.eye(5)]).T
    target, best, best_error = (quantiles - median) * weights, np.zeros(5), math.inf
    # Non-negative least squares by enumeration. A weight on each branch makes the function surjective.
    for right, left in itertools.product([(1,), (3,), (1, 3)], [(2,), (4,), (2, 4)]):
        margin, columns = np.zeros(5), [0, *right, *left]
        margin[columns] = np.linalg.lstsq(basis[:, columns], target)[0]
        error = np.square(basis @ margin - target).sum()
        if (margin[columns[1:]] > 0).all() and error < best_error:
            best, best_error = margin, error
    if best_error == math.inf:
        best[1:3] = np.median(slopes)
    best[0] += median
    return best


def create_hyperparameter_map(
    indices: np.ndarray, covariance: np.ndarray, quantiles: list[np.ndarray]
) -> HyperparameterMap:
    """Return the map with the correlations of `covariance`, and margins with these `quantiles`."""
    deviations = np.sqrt(np.diag(covariance))
    eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    root = (vectors * np.sqrt(eigenvalues)) @ vectors.T
    margins = np.array([fit_margin(row) for row in quantiles]).reshape(len(indices), 5)
    return HyperparameterMap(indices, 0.5 * (root + root.T), margins)
