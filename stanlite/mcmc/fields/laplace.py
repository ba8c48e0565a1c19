"""Finds the mode and the curvature of the hyperparameters' Laplace marginal."""

from typing import NamedTuple

import numpy as np

from stanlite.density.fields import FieldView
from stanlite.mcmc.fields.budget import Budget, BudgetExceededError
from stanlite.mcmc.fields.marginal import ConditionalFit, LaplaceMarginal
from stanlite.mcmc.fields.structure import FieldStructure

MAX_ROUNDS = 6  # each takes quasi-Newton steps, then recomputes the Hessian
MAX_ITERATIONS = 50
MAX_LINE_SEARCH_STEPS = 8
STEP_TOLERANCE = 1e-3  # on the squared length of a quasi-Newton step, in standard deviations
MODE_TOLERANCE = 0.05  # the same, with a recomputed Hessian
LAST_MODE_TOLERANCE = 1.0  # the same in the last round, for a marginal that is flat or irregular
DIFFERENCE_STEP = 0.3  # in conditional standard deviations
MIN_EIGENVALUE = 1e-6  # of the Hessian, with its diagonal scaled to 1


class MarginalFit(NamedTuple):
    marginal: LaplaceMarginal
    mode: ConditionalFit
    covariance: np.ndarray  # of the hyperparameters


def fit_laplace(
    view: FieldView, structure: FieldStructure, point: np.ndarray, budget: float
) -> MarginalFit | None:
    """Maximize the marginal from the view's `point`. Return None if that fails or costs over `budget`."""
    return fit_marginal(LaplaceMarginal(view, structure, Budget(budget)), point)


def fit_marginal(marginal: LaplaceMarginal, point: np.ndarray) -> MarginalFit | None:
    """Like `fit_laplace`. After a failure, `marginal` has the best point that was reached."""
    try:
        with np.errstate(all="ignore"):
            start = marginal.find_initial_mode(point)
            fit = None if start is None else maximize_marginal(marginal, start)
    except BudgetExceededError:
        return None
    marginal.budget.limit = np.inf
    return fit


def maximize_marginal(marginal: LaplaceMarginal, current: ConditionalFit) -> MarginalFit | None:
    """Return the fit at the mode that is reached from `current`, or None if none is."""
    identity = np.eye(len(marginal.structure.hyperparameters))
    if len(identity) == 0:
        return MarginalFit(marginal, marginal.refine_steps(_adapt_steps(marginal, current)), identity)
    deviations = np.array([marginal.estimate_deviation(current, direction) for direction in identity])
    for round_index in range(MAX_ROUNDS + 1):
        current = marginal.refine_steps(_adapt_steps(marginal, current))
        hessian = _compute_hessian(marginal, current, DIFFERENCE_STEP * deviations)
        if hessian is None:
            deviations *= 0.1
            continue
        scales = np.abs(np.diag(hessian)) ** -0.5
        eigenvalues, vectors = np.linalg.eigh(-hessian * np.outer(scales, scales))
        vectors *= scales[:, None]
        covariance = (vectors / np.maximum(np.abs(eigenvalues), MIN_EIGENVALUE)) @ vectors.T
        gradient = marginal.compute_gradient(current)
        tolerance = MODE_TOLERANCE if round_index < MAX_ROUNDS else LAST_MODE_TOLERANCE
        is_mode = eigenvalues[0] > MIN_EIGENVALUE and gradient @ covariance @ gradient < tolerance
        if is_mode and round_index > 0:
            return MarginalFit(marginal, current, covariance)
        if eigenvalues[0] < 0 and gradient @ covariance @ gradient < tolerance:
            current = _leave_saddle(marginal, current, vectors[:, 0] / np.sqrt(-eigenvalues[0]))
            gradient = marginal.compute_gradient(current)
        current, covariance = _run_bfgs(marginal, current, gradient, covariance, np.maximum(deviations, 1.0))
        limits = np.maximum(np.abs(current.point[marginal.structure.hyperparameters]), 1.0)
        deviations = np.fmin(np.diag(np.linalg.pinv(covariance, 0.0)) ** -0.5, np.maximum(limits, deviations))
    return None


def _adapt_steps(marginal: LaplaceMarginal, current: ConditionalFit) -> ConditionalFit:
    if not marginal.adapt_steps(current.precision):
        return current
    return marginal.condition_field(current.point[marginal.structure.hyperparameters], current) or current


def _leave_saddle(marginal: LaplaceMarginal, saddle: ConditionalFit, direction: np.ndarray) -> ConditionalFit:
    """Return a higher point along `direction` or against it, or `saddle` if there is none."""
    result = _search_line(marginal, saddle, direction, 1.0) or _search_line(marginal, saddle, -direction, 1.0)
    return result[0] if result else saddle


def _compute_hessian(
    marginal: LaplaceMarginal, center: ConditionalFit, steps: np.ndarray
) -> np.ndarray | None:
    """Return the marginal's Hessian by central differences of its gradient, or None if one fails."""
    values, rows = center.point[marginal.structure.hyperparameters], []
    for step, shift in zip(steps, np.diag(steps)):
        upper, lower = (
            marginal.condition_field(values + shift, center),
            marginal.condition_field(values - shift, center),
        )
        if upper is None or lower is None:
            return None
        rows.append((marginal.compute_gradient(upper) - marginal.compute_gradient(lower)) / (2 * step))
    hessian = np.array(rows)
    return 0.5 * (hessian + hessian.T) if np.isfinite(hessian).all() and np.diag(hessian).all() else None


def _run_bfgs(
    marginal: LaplaceMarginal,
    current: ConditionalFit,
    gradient: np.ndarray,
    covariance: np.ndarray,
    max_steps: np.ndarray,
) -> tuple[ConditionalFit, np.ndarray]:
    """Return the best point, and the updated inverse Hessian. `max_steps` grow while they limit progress."""
    for _ in range(MAX_ITERATIONS):
        step = covariance @ gradient
        if not step @ gradient > STEP_TOLERANCE:
            break
        ratios = np.abs(step) / max_steps
        step /= max(ratios.max(), 1.0)
        if (result := _search_line(marginal, current, step, step @ gradient)) is None:
            break
        current, length = _adapt_steps(marginal, result[0]), result[1]
        step, new_gradient = length * step, marginal.compute_gradient(current)
        change, gradient = gradient - new_gradient, new_gradient
        if length == 1 and ratios.max() > 1 and step @ change < step @ gradient:
            max_steps[ratios.argmax()] *= 2
        if step @ change > 0:
            projection = np.eye(len(step)) - np.outer(step, change) / (step @ change)
            covariance = projection @ covariance @ projection.T + np.outer(step, step) / (step @ change)
        elif length == 1:  # the marginal is convex along `step`
            covariance = covariance + 2 * np.outer(step, step) / (step @ (gradient + change))
    return current, covariance


def _search_line(
    marginal: LaplaceMarginal, start: ConditionalFit, step: np.ndarray, slope: float
) -> tuple[ConditionalFit, float] | None:
    """Return the first point along `step` that meets Armijo's condition, and its fraction of `step`."""
    values = start.point[marginal.structure.hyperparameters]
    for length in 0.3 ** np.arange(MAX_LINE_SEARCH_STEPS):
        trial = marginal.condition_field(values + length * step, start)
        if trial is not None and trial.log_marginal - start.log_marginal > 0.01 * length * slope:
            return trial, length
    return None
