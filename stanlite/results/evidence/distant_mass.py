"""A short search for posterior mass that the chains did not visit, which bridge sampling would omit."""

import math
from collections.abc import Callable

import numpy as np

from stanlite.errors import EvaluationInterrupted, FatalError

LogDensity = Callable[[np.ndarray], np.ndarray]
"""Returns the log density at each row, or -inf outside the support."""

_START_SCALE = 2.0  # that of the default initial values
_START_COUNT = 40
_STEP_COUNT = 120
_ROUND_COUNT = 6
_DRAW_COUNT = 400


def has_distant_mass(
    log_density: LogDensity,
    is_distant: Callable[[np.ndarray], np.ndarray],
    scale: np.ndarray,
    log_limit: float,
    rng: np.random.Generator,
) -> bool:
    """Return whether an estimate of the log integral over the rows where `is_distant` exceeds `log_limit`.

    Importance sampling starts with standard deviations `scale` at the best distant end of an ascent. Each
    estimate is unbiased, so by Markov's inequality a far smaller integral rarely exceeds the limit.
    """
    try:
        points, values = _ascend_density(log_density, len(scale), rng)
        values = np.where(is_distant(points), values, -np.inf)
        mean = points[values.argmax()]
        for _ in range(_ROUND_COUNT if np.isfinite(values.max()) else 0):
            z = rng.standard_normal((_DRAW_COUNT, len(scale)))
            points = mean + scale * z
            values = np.where(is_distant(points), log_density(points), -np.inf)
            log_proposal = -0.5 * np.vecdot(z, z) - np.log(math.sqrt(2 * math.pi) * scale).sum()
            if np.logaddexp.reduce(values - log_proposal) - math.log(_DRAW_COUNT) > log_limit:
                return True
            best = points[np.argsort(values)[-_DRAW_COUNT // 10 :]]
            mean, scale = best.mean(axis=0), best.std(axis=0)
    except FatalError as error:  # a program need not be defined far from its posterior
        if isinstance(error, EvaluationInterrupted):
            raise
    return False


def _ascend_density(
    log_density: LogDensity, dimension: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of random ascents, and their log densities. Steps follow the 1/5 success rule."""
    points = _START_SCALE * rng.standard_normal((_START_COUNT, dimension))
    values, steps = log_density(points), np.full((_START_COUNT, 1), 0.5)
    for _ in range(_STEP_COUNT):
        trials = points + steps * rng.standard_normal(points.shape)
        trial_values = log_density(trials)
        is_better = trial_values > values
        points[is_better], values[is_better] = trials[is_better], trial_values[is_better]
        steps *= np.where(is_better[:, None], 1.5, 1.5**-0.25)
    return points, values
