"""Detection of a log density whose supremum is at infinity, as in a separated logistic regression."""

from collections.abc import Iterable

import numpy as np

from stanlite.evaluation.posterior import Posterior
from stanlite.methods.objective import LBFGS_OPTIONS, Objective, maximize, restrict_objective

_MAX_DIRECTION_ERROR = 1e-2  # the decrease in log density that an inexact direction may cause
_BLOCK_SIZE = 64  # coordinates whose transforms are evaluated in one call


def _find_unbounded(model: Posterior, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return a mask of the coordinates along which `direction` takes a constrained parameter to infinity."""
    is_unbounded, indices = np.zeros(len(x), bool), np.flatnonzero(direction)
    for block in np.array_split(indices, len(indices) // _BLOCK_SIZE + 1):
        points = np.tile(np.clip(x, -5, 5), (2, len(block), 1))
        points[:, np.arange(len(block)), block] = np.outer([100, 200], np.sign(direction[block]))
        outputs = model.compute_outputs(points.reshape(-1, len(x)), np.random.SFC64(0))[0]
        for name in model.info.parameters:
            near, far = outputs[name].reshape(2, len(block), outputs[name][0].size)
            is_unbounded[block] |= (abs(far - near) > 1e-6 * (1 + 1e-6 * abs(near))).any(axis=1)
    return is_unbounded


def _find_decrease(objective: Objective, x: np.ndarray, value: float, direction: np.ndarray) -> float | None:
    """Return the least power of 2 at which a step along `direction` lowers the log density by 1, or None.

    `direction` is normalized so that 1 is the size of `x`. Beyond 16, rounding errors in it would matter.
    """
    length = 16.0
    if objective(x + length * direction)[0] > value - 1:
        return None
    while length > 1e-12 and objective(x + length / 2 * direction)[0] <= value - 1:
        length /= 2
    return length


def _find_plateau(
    objective: Objective, x: np.ndarray, value: float, direction: np.ndarray
) -> np.ndarray | None:
    """Return a step along `direction` on which the log density is flat, while -step / 4 lowers it by 1."""
    length = _find_decrease(objective, x, value, -direction)
    if length is None:
        return None
    step = 4 * length * direction
    is_flat = all(objective(x + part * step)[0] > value - _MAX_DIRECTION_ERROR for part in (1, 0.3, 0.1))
    return step if is_flat else None


def has_recession_direction(
    model: Posterior, objective: Objective, x: np.ndarray, value: float, directions: Iterable[np.ndarray]
) -> bool:
    """Return whether the log density never decreases along one of `directions`, but does in its opposite.

    A direction that is flat both ways contains modes. So does one that takes a parameter to its bound.
    """
    sizes = np.maximum(abs(x), 1e-300)
    for candidate in directions:
        if not 0 < abs(candidate).max() < np.inf:
            continue
        direction = candidate * (sizes @ abs(candidate)) / (candidate @ candidate)
        if objective(x + 1e-3 * direction)[0] < value - _MAX_DIRECTION_ERROR:
            continue
        if _find_plateau(objective, x, value, direction) is None:
            continue
        direction = direction * _find_unbounded(model, x, direction)
        if (step := _find_plateau(objective, x, value, direction)) is None:
            continue
        # The direction is inexact, so maximize over all coordinates but its dominant one.
        is_free = np.arange(len(x)) != np.argmax(abs(step * objective(x - step / 4)[1]))
        point = x + step
        profile = objective(point)[0]
        if is_free.any() and profile > -np.inf:
            restricted = restrict_objective(objective, point, is_free)
            profile = maximize(restricted, point[is_free], "L-BFGS-B", LBFGS_OPTIONS | {"maxiter": 500}).fun
        if profile >= value - 1e-10 - 1e-12 * abs(value):
            return True
    return False
