"""Escape from points where the gradient vanishes only because a constraining transform is saturated.

Near a bound, the log density changes exponentially slowly with the unconstrained coordinate, so no local
test tells an active bound from an inactive one. A line search over many orders of magnitude does.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stanlite.evaluation.outputs import get_coordinate_indexes
from stanlite.library.runtime.declarations import VariableSpec
from stanlite.methods.objective import Objective, get_tolerance

_MAX_CURVATURE = 1e-2  # of a coordinate that may be saturated
_MAX_EXPONENT = 750.0  # exp() overflows or underflows beyond it
_MIN_LOG_RATIO = 5.0  # of a simplex's greatest element to one that may be saturated
_SIMPLEX_AXES = {"simplex": -1, "row_stochastic_matrix": -1, "column_stochastic_matrix": -2}

Ray = tuple[np.ndarray, np.ndarray]  # the indexes of some coordinates, and a direction in them


def _list_coordinate_rays(objective: Objective, x: np.ndarray, tolerance: float) -> Iterator[Ray]:
    """Yield the axes along which the log density is flat at `x`, except toward a bound or past a maximum."""
    gradient = objective(x)[1]
    offset = 1e-4 * np.random.default_rng(0).standard_normal(len(x))
    is_curved = abs(objective(x + offset)[1] - gradient) > 1e-4 * _MAX_CURVATURE
    is_flat = (abs(gradient) < 10 * tolerance) & ~is_curved & ~((x < 0) & (gradient < 0))
    signs = np.sign(gradient) * is_flat
    is_flat &= ~(signs * objective(x + signs)[1] < 0)
    for index in np.flatnonzero(is_flat):
        yield np.array([index]), np.array([signs[index] or -np.sign(x[index])])


def _list_simplex_rays(parameters: Sequence[VariableSpec], x: np.ndarray) -> Iterator[Ray]:
    """Yield the directions that each increase the logarithm of one small element of a simplex.

    The coordinates are those of the logarithms in the Helmert basis, so these directions are not axes.
    """
    for leaf, leaf_indexes in get_coordinate_indexes(parameters):
        if leaf.keyword not in _SIMPLEX_AXES or not leaf_indexes.size:
            continue
        vectors = np.moveaxis(leaf_indexes, _SIMPLEX_AXES[leaf.keyword], -1)
        ranks = np.arange(1, vectors.shape[-1] + 1)
        weights = 1 / np.sqrt(ranks * (ranks + 1))
        for indexes in vectors.reshape(-1, len(ranks)).astype(int):
            scaled = weights * x[indexes]
            logarithms = np.append(np.cumsum(scaled[::-1])[::-1], 0) - np.append(0, ranks * scaled)
            for element in np.flatnonzero(logarithms < logarithms.max() - _MIN_LOG_RATIO):
                yield indexes, weights * ((ranks > element) - ranks * (ranks == element))


def _search_ray(objective: Objective, x: np.ndarray, value: float, ray: Ray) -> tuple[np.ndarray, float]:
    """Return the best point along `ray` if the first change from `value` is an increase, or else `x`."""
    (indexes, direction), tolerance = ray, get_tolerance(value)

    def evaluate_step(length: float) -> tuple[np.ndarray, float]:
        point = x.copy()
        point[indexes] += length * direction
        return point, objective(point)[0]

    def is_flat(length: float) -> bool:
        return abs(evaluate_step(length)[1] - value) <= tolerance

    # The search stops at the centre, since the opposite bound may have the same log density.
    lower, upper, centre = 0.0, 1.0, -(x[indexes] @ direction)
    while is_flat(upper):
        if upper > 4 * abs(x[indexes]).sum() + _MAX_EXPONENT:
            return x, value
        lower, upper = upper, min(4 * upper, centre if centre > upper else np.inf)
    while upper - lower > 0.5 + 1e-14 * upper:
        middle = (lower + upper) / 2
        lower, upper = (middle, upper) if is_flat(middle) else (lower, middle)
    best = x, value
    for step_count in range(int(_MAX_EXPONENT)):
        if not (trial := evaluate_step(upper + step_count))[1] > best[1] + tolerance:
            break
        best = trial
    return best


def escape_saturation(
    objective: Objective, parameters: Sequence[VariableSpec], x: np.ndarray, value: float
) -> np.ndarray | None:
    """Return a point that moves saturated coordinates of `x` and improves on `value`, or None."""
    rays = [*_list_coordinate_rays(objective, x, get_tolerance(value)), *_list_simplex_rays(parameters, x)]
    point = x
    for ray in rays:
        point, value = _search_ray(objective, point, value, ray)
    return None if point is x else point
