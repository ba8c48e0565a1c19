"""Estimates how many transitions per draw a slowly mixing posterior needs.

A good metric makes trajectories short. Along a direction that no constant metric can precondition, a
transition then moves less than a long one under a poor metric would, though it moves more per gradient.
"""

import math

import numpy as np

from stanlite.mcmc.adaptation.options import ThinningOptions
from stanlite.mcmc.chain_view import compute_median

_MIN_CHANCE_DIMENSION = 1000  # with fewer coordinates, chance rarely lifts a fast chain above the target time


def compute_incomplete_fraction(step_counts: np.ndarray) -> float:
    """Return the fraction of incomplete NUTS trees, given the `step_counts` of single transitions.

    A complete tree has 2 ** k - 1 steps. Other counts come from early termination or step halving, which
    indicate regions of high curvature.
    """
    return float(np.mean(np.log2(step_counts + 1) % 1 > 0))


def estimate_autocorrelation_time(positions: np.ndarray, batch_count: int) -> float:
    """Return the longest autocorrelation time in `positions`, shaped (chains, draws, dimension).

    The method is batch means, within each chain: chains may have different coordinates, and more transitions
    do not join chains in separate modes. A coordinate that drifts gets about the number of draws.
    The longest of many equal times is overestimated, so one that chance explains gives way to the median.
    """
    chain_count, draw_count, dimension = positions.shape
    length = draw_count // batch_count
    if length < 2:
        return 0.0
    batches = positions[:, -batch_count * length :].reshape(chain_count, batch_count, length, dimension)
    between, within = batches.mean(axis=2).var(axis=1, ddof=1), batches.var(axis=2, ddof=1).mean(axis=1)
    ratios = np.divide(between, within, out=np.zeros_like(within), where=within > 0)
    times = length * ratios.mean(axis=0)
    if dimension < _MIN_CHANCE_DIMENSION:
        return float(times.max())
    median = compute_median(times)
    max_ratio = _compute_max_chance_ratio(dimension, chain_count * (batch_count - 1))
    return median if times.max() < max_ratio * median else float(times.max())


def _compute_max_chance_ratio(count: int, degrees_of_freedom: int) -> float:
    """Bound the largest of `count` chi-squared variables over their median (Wilson and Hilferty)."""
    variance, score = 2 / (9 * degrees_of_freedom), math.sqrt(2 * math.log(count))
    return (1 + score * math.sqrt(variance) / (1 - variance)) ** 3


def compute_required_transitions(transitions: int, time: float, target_time: float) -> float:
    """Return the transitions per draw that give `target_time`, if `transitions` give the time `time`.

    In an AR(1) series, k transitions give the time coth(k * rate).
    """
    return transitions * math.atanh(1 / target_time) / math.atanh(1 / time) if time > 1 else 0.0


def get_max_transitions(step_count: float, options: ThinningOptions) -> int:
    """Return the limit on the transitions per draw, if each takes `step_count` steps."""
    return int(np.clip(options.max_steps_per_draw / step_count, 1, options.max_transitions))
