"""Counts the cost of an effective draw from the latest iterations of warm-up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stanlite.density.interface import Density
from stanlite.mcmc.chain_view import ChainView, compute_median
from stanlite.mcmc.metric import estimate_step_cost

_STEPS_PER_FOURTH_ROOT = 2.0  # the step size shrinks with the fourth root of the dimension
_RECENT_DIVISOR = 3  # the latest 1 / 3 of the iterations are measured
_MAX_DRAW_COUNT = 100  # of each chain


class Efficiency(NamedTuple):
    step_count: float  # per iteration
    iteration_cost: float  # in the unit of `Density.cost`
    autocorrelation_time: float  # of the slowest coordinate

    @property
    def cost(self) -> float:
        """The cost of an effective draw."""
        return self.iteration_cost * self.autocorrelation_time


def estimate_ideal_step_count(dimension: int) -> float:
    """Return the steps that NUTS takes for an effective draw of a standard normal in `dimension`."""
    return float(_STEPS_PER_FOURTH_ROOT * dimension**0.25)


def measure_efficiency(views: Sequence[ChainView], density: Density) -> Efficiency:
    """Return the efficiency of chains on `density`.

    The autocorrelation time is that of a first-order autoregression with the same mean squared jump. The
    variance is pooled over the chains, so a time longer than the window still shows. The slowest of many
    coordinates is partly so by chance, so its estimate is shrunk.
    """
    iteration = min(view.iteration for view in views)
    length = min(iteration // _RECENT_DIVISOR, _MAX_DRAW_COUNT)
    step_counts = np.array([view.step_counts[view.iteration - length : view.iteration] for view in views])
    step_count = float(step_counts.mean())
    rank = max(view.metric.rank for view in views)
    iteration_cost = step_count * (density.cost + estimate_step_cost(density.dimension, rank))
    draw_count = min(length, *(view.window_length for view in views))
    if draw_count < 3:
        return Efficiency(step_count, iteration_cost, float(iteration))
    draws = np.stack([view.get_latest_positions(draw_count) for view in views])
    with np.errstate(all="ignore"):
        ratios = draws.var(axis=(0, 1)) / np.square(np.diff(draws, axis=1)).mean(axis=(0, 1))
        # Fisher's transform of the lag-1 autocorrelations, whose sampling variance is 1 / (draw count).
        scores = 0.5 * np.log(np.maximum(4 * ratios - 1, 1))
        noise = 2 * np.log(density.dimension) / (len(views) * draw_count)  # the largest square by chance
        score = np.maximum(np.sqrt(np.maximum(scores.max() ** 2 - noise, 0)), compute_median(scores))
    time = np.nan_to_num(np.exp(2 * score), nan=iteration)
    return Efficiency(step_count, iteration_cost, float(np.clip(time, 1, iteration)))
