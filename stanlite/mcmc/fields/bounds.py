"""Moves a field that is whitened without its bounds into them, along one direction.

The direction W is the regression of the field on the sum of its bounded elements. On each line parallel to W,
the bounds leave an interval, and softplus functions map the line onto it. Unlike a transform of each element,
this keeps the field's shape, and so its prior's smoothness.
"""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import INF, Array, copy, exp, expm1, log, log1p, sqrt
from stanlite.mcmc.fields.workspace import Field, multiply_covariance
from stanlite.mcmc.vectors import Buffer, add_scaled, assign_scaled, dot
from stanlite.sparse import cholesky

SOFTPLUS_WIDTH = 0.5  # in standard deviations along W


class Bounds(NamedTuple):
    """Vectors over the field, which are empty if it has no bounds."""

    lower: Buffer
    upper: Buffer
    weights: Buffer  # 1 for a bounded element, and otherwise 0


class Interval(NamedTuple):
    """The signed distances to the nearest bounds against W and along it, in widths, and their elements."""

    backward: float
    backward_index: int
    forward: float
    forward_index: int


def create_bounds(lower: np.ndarray, upper: np.ndarray) -> Bounds:
    return Bounds(lower, upper, (np.isfinite(lower) | np.isfinite(upper)).astype(float))


def compute_direction(bounds: Bounds, field: Field, factor: Array, direction: Array) -> None:
    """Set `direction` to W, which has unit length in the metric Q."""
    assign_scaled(direction, 1.0, bounds.weights)
    multiply_covariance(field, factor, direction)
    assign_scaled(direction, 1.0 / sqrt(dot(direction, bounds.weights)), direction)


def find_interval(bounds: Bounds, direction: Array, latent: Array) -> Interval:
    backward, backward_index, forward, forward_index = INF, 0, INF, 0
    for i in range(len(bounds.weights)):
        scale = 1.0 / (SOFTPLUS_WIDTH * abs(direction[i]))
        below, above = (latent[i] - bounds.lower[i]) * scale, (bounds.upper[i] - latent[i]) * scale
        if direction[i] < 0.0:
            below, above = above, below
        if below < backward:
            backward, backward_index = below, i
        if above < forward:
            forward, forward_index = above, i
    return Interval(backward, backward_index, forward, forward_index)


def _softplus(x: float) -> float:
    return max(x, 0.0) + log1p(exp(-abs(x)))


def compute_shift(interval: Interval) -> tuple[float, float]:
    """Return the multiple of W to add, and the log Jacobian, which is -INF if `interval` is empty."""
    forward, backward = _softplus(-interval.backward), _softplus(-interval.forward)
    length = interval.backward + interval.forward
    log_jacobian = log(-expm1(-length)) - forward - backward if length > 0.0 else -INF
    return SOFTPLUS_WIDTH * (forward - backward), log_jacobian


def invert_shift(interval: Interval) -> float:
    """Return the multiple of W that was added to the point whose distances are `interval`."""
    return SOFTPLUS_WIDTH * float(np.log(np.expm1(-interval.forward) / np.expm1(-interval.backward)))


def differentiate_shift(
    interval: Interval, direction: Array, gradient: Array, direction_adjoint: Array
) -> None:
    """Pull `gradient` back through the shift in place, with its log Jacobian. Set the adjoint of W."""
    assign_scaled(direction_adjoint, compute_shift(interval)[0], gradient)
    slope = SOFTPLUS_WIDTH * dot(gradient, direction)
    length_slope = 1.0 / expm1(interval.backward + interval.forward)
    for distance, i, sign in (
        (interval.backward, interval.backward_index, 1.0),
        (interval.forward, interval.forward_index, -1.0),
    ):
        if distance < INF:
            adjoint = (1.0 - sign * slope) / (1.0 + exp(distance)) + length_slope
            gradient[i] += adjoint * sign / (SOFTPLUS_WIDTH * direction[i])
            direction_adjoint[i] -= adjoint * distance / direction[i]


def differentiate_direction(
    field: Field, factor: Array, direction: Array, direction_adjoint: Array, entry_adjoint: Array
) -> None:
    """Add the path through `compute_direction` to `entry_adjoint`, the adjoint of Q."""
    left = copy(direction_adjoint)
    multiply_covariance(field, factor, left)
    add_scaled(left, -0.5 * dot(direction_adjoint, direction), direction)
    cholesky.add_symmetric_product(field.structure, -1.0, left, direction, entry_adjoint)
