"""Maximization of a log density whose gradient is discontinuous at the mode, as with an L1 penalty."""

from collections import deque

import numpy as np
from numpy.random import Generator

from stanlite.methods.objective import LBFGS_OPTIONS, Objective, OptimizationResult, get_tolerance, maximize

_EPSILON = 1e-100  # an offset from zero that selects a one-sided derivative
_RESTART_COUNT = 4
_ORTHANT_ITERATIONS = 20  # between changes of orthant; doubled when there is no change
_MAX_SUBGRADIENT_NORM = 1e-5  # in log density per coordinate scale
_LINE_SEARCH_STEPS = 60

Evaluation = tuple[np.ndarray, float, np.ndarray]  # point, log density, gradient


def is_nonsmooth(objective: Objective, x: np.ndarray) -> bool:
    """Return whether the gradient is discontinuous within a relative distance of about 1e-3 from `x`.

    Bisection of a segment halves the change of a continuous directional derivative, but not that of a jump.
    """
    direction = 1e-3 * np.maximum(abs(x), 1e-2) * np.random.default_rng(0).standard_normal(len(x))

    def compute_derivative(length: float) -> float:
        value, gradient = objective(x + length * direction)
        return gradient @ direction if value > -np.inf else np.nan

    lower, upper = -1.0, 0.9  # asymmetric, so that no midpoint is `x` itself
    left, right = compute_derivative(lower), compute_derivative(upper)
    changes = [abs(left - right)]
    while len(changes) < 24 and changes[-1] > 1e-12 + 1e-5 * changes[0]:
        middle = (lower + upper) / 2
        derivative = compute_derivative(middle)
        if abs(left - derivative) > abs(derivative - right):
            upper, right = middle, derivative
        else:
            lower, left = middle, derivative
        changes.append(abs(left - right))
    return bool(changes[-1] > 1e-12 + 1e-5 * changes[0])


def find_l1_coordinates(objective: Objective, dimension: int) -> np.ndarray:
    """Return a mask of the coordinates whose partial derivative jumps at zero.

    The mask is empty unless each jump depends on the sign of its own coordinate alone, as in a lasso.
    """
    offsets = _EPSILON * np.random.default_rng(0).standard_normal((4, dimension))
    offsets[0], offsets[1] = _EPSILON, -_EPSILON
    values, gradients = map(np.array, zip(*map(objective, offsets)))
    expected = np.where(offsets > 0, gradients[0], gradients[1])
    is_separable = values.min() > -np.inf and np.allclose(gradients, expected, rtol=1e-12, atol=1e-50)
    return (gradients[1] - gradients[0] > 1e-50) & is_separable


def maximize_by_orthant(
    objective: Objective, x: np.ndarray, is_l1: np.ndarray, max_iterations: int
) -> tuple[OptimizationResult, np.ndarray]:
    """Run L-BFGS-B within one orthant of the coordinates `is_l1`, and change orthant while that helps.

    Also returns the mask of coordinates that are zero, with neither one-sided derivative an ascent.
    """
    from scipy.optimize import Bounds

    signs, iterations, previous = np.where(x < 0, -1.0, 1.0), 0, -np.inf
    batch_size = _ORTHANT_ITERATIONS
    while True:
        x = np.where(is_l1, signs * np.maximum(abs(x), _EPSILON), x)
        bounds = Bounds(
            np.where(is_l1 & (signs > 0), _EPSILON, -np.inf), np.where(is_l1 & (signs < 0), -_EPSILON, np.inf)
        )
        options = LBFGS_OPTIONS | {"maxiter": min(batch_size, max_iterations - iterations)}
        result = maximize(objective, x, "L-BFGS-B", options, bounds=bounds)
        # A line search may round a coordinate that is at its bound to either side of it.
        is_zero = is_l1 & (signs * result.x < 1e-14 * abs(x) + 2 * _EPSILON)
        x, iterations = np.where(is_zero, signs * _EPSILON, result.x), iterations + max(result.nit, 1)
        should_flip = is_zero & (signs * objective(np.where(is_zero, -x, x))[1] < 0)
        is_optimal = not should_flip.any() and result.nit < batch_size
        if is_optimal or result.fun <= previous or iterations >= max_iterations:
            is_zero &= ~should_flip & (signs * objective(x)[1] <= 0)
            x = np.where(is_zero, 0.0, x)
            return OptimizationResult(x, objective(x)[0], iterations, False), is_zero
        signs, previous = np.where(should_flip, -signs, signs), result.fun
        batch_size *= 1 if should_flip.any() else 2


def _estimate_scales(objective: Objective, x: np.ndarray, value: float) -> np.ndarray:
    """Return, within a factor of 4, the step along each coordinate that lowers the log density by 1.

    It must do so in both directions, or a nearby boundary would make any gradient look negligible.
    """
    scales, point = np.empty(len(x)), x.copy()

    def is_too_long(index: int, step: float) -> bool:
        values = []
        for sign in (1, -1):
            point[index] = x[index] + sign * step
            values.append(objective(point)[0])
        point[index] = x[index]
        return max(values) < value - 1

    for index, size in enumerate(np.maximum(abs(x), 1)):
        lower, upper = 1e-12, 1e6
        while upper > 4 * lower:
            step = (lower * upper) ** 0.5
            lower, upper = (lower, step) if is_too_long(index, step * size) else (step, upper)
        scales[index] = lower * size
    return scales


def _search_line(
    objective: Objective, start: Evaluation, direction: np.ndarray, bundle: deque[Evaluation]
) -> Evaluation | None:
    """Return a point that satisfies the weak Wolfe conditions, or None. Appends evaluations to `bundle`."""
    x, value, gradient = start
    derivative, lower, upper, length = gradient @ direction, 0.0, np.inf, 1.0
    for _ in range(_LINE_SEARCH_STEPS if derivative > 0 else 0):
        point = x + length * direction
        trial = point, *objective(point)
        if trial[1] > -np.inf:
            bundle.append(trial)
        if not trial[1] > value + 1e-4 * length * derivative:
            upper = length
        elif trial[2] @ direction > 0.5 * derivative:
            lower = length
        else:
            return trial
        if length * derivative < 1e-16 * abs(value):
            break
        length = 2 * length if upper == np.inf else (lower + upper) / 2
    return None


def _run_bfgs(
    objective: Objective, x: np.ndarray, scales: np.ndarray, max_iterations: int, bundle: deque[Evaluation]
) -> int:
    """Run BFGS until its line search fails, and return the iteration count. `bundle` receives the points.

    With a weak Wolfe line search, BFGS converges on nonsmooth functions (Lewis and Overton 2013); SciPy's
    strong Wolfe search does not. The inverse Hessian becomes singular, so a square root of it is updated.
    """
    from scipy.linalg.blas import dger

    current, factor = (x, *objective(x)), np.asfortranarray(np.diag(scales))
    whitened = scales * current[2]
    for iteration in range(max_iterations):
        direction = factor @ whitened
        trial = _search_line(objective, current, direction, bundle)
        if trial is None or trial[1] - current[1] < 1e-18:
            return iteration + 1
        length = (trial[0] - current[0]) @ (direction / scales**2) / np.sum((direction / scales) ** 2)
        next_whitened = trial[2] @ factor
        step, change = length * whitened, whitened - next_whitened
        curvature = step @ change
        if not curvature > 0:
            return iteration + 1
        update = step / np.sqrt(curvature * (step @ step)) - change / curvature
        factor = dger(1.0, length * direction, update, a=factor, overwrite_a=True)
        current, whitened = trial, next_whitened + update * (step @ next_whitened)
    return max_iterations


def _is_stationary(best: Evaluation, bundle: deque[Evaluation], scales: np.ndarray) -> bool:
    """Return whether zero is in the convex hull of the gradients in `bundle` that are subgradients at `best`.

    A gradient qualifies if both its value and its linearization at `best` are within the tolerance.
    """
    from scipy.optimize import nnls

    points, values, gradients = map(np.array, zip(best, *bundle))
    errors = abs(values - best[1]) + abs(np.einsum("nd,nd->n", best[0] - points, gradients))
    columns = (gradients[errors < get_tolerance(best[1])] * scales).T
    matrix = np.vstack([columns, np.ones(columns.shape[1])])
    try:
        residual = nnls(matrix, np.append(np.zeros(len(scales)), 1), maxiter=30 * max(matrix.shape))[1]
    except RuntimeError:  # the iteration limit
        return False
    return bool(residual < _MAX_SUBGRADIENT_NORM)


def maximize_nonsmooth(objective: Objective, x: np.ndarray, max_iterations: int) -> OptimizationResult:
    """Run BFGS from perturbations of the best point until that point is stationary."""
    best: Evaluation = (x, *objective(x))
    bundle: deque[Evaluation] = deque(maxlen=20 * len(x) + 200)
    rng: Generator = np.random.default_rng(0)
    scales, iterations, converged = _estimate_scales(objective, x, best[1]), 0, False
    for _ in range(_RESTART_COUNT):
        start = best[0] + 1e-3 * scales * rng.standard_normal(len(x))  # differentiable with probability 1
        start = start if objective(start)[0] > -np.inf else best[0]
        iterations += _run_bfgs(objective, start, scales, max_iterations - iterations, bundle)
        best = max([best, *bundle], key=lambda evaluation: evaluation[1])
        scales = _estimate_scales(objective, best[0], best[1])
        converged = _is_stationary(best, bundle, scales)
        if converged or iterations >= max_iterations:
            break
    rounded = np.where(abs(best[0]) < 1e-8 * scales, 0.0, best[0])
    x, value = max((rounded, objective(rounded)[0]), best[:2], key=lambda candidate: candidate[1])
    return OptimizationResult(x, value, iterations, converged)
