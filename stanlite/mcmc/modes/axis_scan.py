"""Scans the log density outward from an optimum along its coordinate axes, for the flanks of other modes.

Random starts surround the origin, so they all reach the nearer of two modes that are far from it.
"""

import numpy as np

from stanlite.mcmc.modes.fits import Point
from stanlite.mcmc.modes.optimizer import MultistartOptimizer

_FIRST_DISTANCE = 3.0  # in standard deviations
_GROWTH = 1.6  # of the distance, in each step
_MAX_STEP_COUNT = 28
_MAX_DESCENT = 1e7  # in log density, at which a ray ends


def scan_axes(
    optimizer: MultistartOptimizer,
    center: Point,
    scales: np.ndarray,
    max_distances: np.ndarray,
    axes: np.ndarray,
    budget: float,
) -> np.ndarray:
    """Return the points where the density rises again on both rays along `axes`, highest first, in rows.

    `scales` and `max_distances` have an element for each coordinate. `budget` limits the gradients, by
    omitting the last of `axes`.
    """
    step_counts = np.log(max_distances / (_FIRST_DISTANCE * scales))[axes] / np.log(_GROWTH) + 1
    axes = axes[2 * np.clip(step_counts, 0, _MAX_STEP_COUNT).cumsum() <= budget]
    columns = np.repeat(axes, 2)
    offsets = np.tile([_FIRST_DISTANCE, -_FIRST_DISTANCE], len(axes)) * scales[columns]
    previous_heights, was_rising = np.full(len(columns), center.log_density), np.zeros(len(columns), bool)
    is_active = np.ones(len(columns), bool)
    flanks: list[tuple[float, np.ndarray]] = []
    for _ in range(_MAX_STEP_COUNT):
        rays = np.flatnonzero(is_active & (abs(offsets) <= max_distances[columns]))
        if len(rays) == 0:
            break
        points, cells = np.tile(center.position, (len(rays), 1)), (np.arange(len(rays)), columns[rays])
        points[cells] += offsets[rays]
        values = optimizer.evaluate_points(points)
        heights = values.log_densities
        is_rising = (values.gradients[cells] * offsets[rays] > 0) | (heights > previous_heights[rays])
        flanks += [(heights[row], points[row]) for row in np.flatnonzero(is_rising & ~was_rising[rays])]
        previous_heights[rays], was_rising[rays] = heights, is_rising
        is_active[rays] = heights > center.log_density - _MAX_DESCENT
        offsets *= _GROWTH
    return np.array([point for _, point in sorted(flanks, key=lambda x: -x[0])]).reshape(-1, len(scales))
