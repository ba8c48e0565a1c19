"""Fits a normal to one mode: from the Hessian at its optimum, or from a short chain that starts there."""

from typing import NamedTuple

import numpy as np

from stanlite.mcmc.adaptation.options import ModeOptions
from stanlite.mcmc.adaptation.regions import DIFFERENCE_STEP
from stanlite.mcmc.chain_view import compute_median
from stanlite.mcmc.metric import Metric, compute_log_determinant, create_unit_metric, set_inverse
from stanlite.mcmc.modes.optimizer import MultistartOptimizer
from stanlite.mcmc.modes.table import ModeFit
from stanlite.mcmc.runner import Runner

_MIN_EIGENVALUE = 1e-10  # of a Hessian with a unit diagonal
_MAX_SCALE_RATIO = 10.0  # of a mode without a Hessian to the known mode
_PILOT_BLOCK = 20  # iterations between checks of a pilot chain's cost
_NORMAL_STEP_SIZE = 1.2  # times dimension ** -0.25, it suits NUTS on a standard normal


class Point(NamedTuple):
    position: np.ndarray  # in the sampler's coordinates
    model_position: np.ndarray
    log_density: float


class LaplaceFit(NamedTuple):
    """The Laplace approximation at an optimum. `covariance` is None if unused or not definite."""

    log_mass: float
    conditional_variances: np.ndarray
    covariance: np.ndarray | None


def fit_laplace(
    optimizer: MultistartOptimizer, optimum: Point, scales: np.ndarray, needs_covariance: bool
) -> LaplaceFit:
    """Return the approximation from differences of gradients. `scales` are rough standard deviations.

    Masses omit the factor (2π) ** (dimension / 2). Where the Hessian is undefined, they are generous.
    """
    steps = DIFFERENCE_STEP * scales
    values = optimizer.evaluate_points(optimum.position + np.vstack([np.diag(steps), 0 * steps]))
    precision = (values.gradients[-1] - values.gradients[:-1]) / steps[:, None]
    variances = 1 / abs(precision.diagonal())
    if not (np.isfinite(values.log_densities).all() and np.isfinite(variances).all()):
        return LaplaceFit(optimum.log_density + np.log(_MAX_SCALE_RATIO * scales).sum(), scales**2, None)
    products = np.sqrt(np.outer(variances, variances))
    standardized = 0.5 * (precision + precision.T) * products
    log_determinant = max(np.linalg.slogdet(standardized)[1], len(scales) * np.log(_MIN_EIGENVALUE))
    log_volume = 0.5 * (np.log(variances).sum() - log_determinant)
    covariance = None
    if needs_covariance:
        eigenvalues, vectors = np.linalg.eigh(standardized)
        if eigenvalues[0] > _MIN_EIGENVALUE:
            covariance = vectors / eigenvalues @ vectors.T * products
    return LaplaceFit(optimum.log_density + log_volume, variances, covariance)


def validate_laplace(
    optimizer: MultistartOptimizer,
    optimum: Point,
    covariance: np.ndarray,
    options: ModeOptions,
    rng: np.random.Generator,
) -> tuple[ModeFit, bool]:
    """Return the normal at `optimum` with `covariance`, and whether its importance ratios vary little."""
    dimension = len(covariance)
    metric = create_unit_metric(dimension, dimension)
    set_inverse(metric, covariance)
    normals = rng.standard_normal((options.validation_draws, dimension))
    points = optimum.position + normals @ _compute_factor(metric).T
    log_ratios = optimizer.evaluate_points(points).log_densities + 0.5 * (normals**2).sum(axis=1)
    median = compute_median(log_ratios)
    accurate_fraction = np.mean(abs(log_ratios - median) < options.max_log_ratio_error)
    log_mass, step_size = median + compute_log_determinant(metric), _NORMAL_STEP_SIZE * dimension**-0.25
    fit = ModeFit(optimum.position, metric, log_mass, step_size, optimum.model_position)
    return fit, bool(accurate_fraction >= options.min_accurate_fraction)


class PilotFit(NamedTuple):
    fit: ModeFit
    draws: np.ndarray
    gradient_count: int


def fit_pilot_chain(
    reference: Runner, start: Point, variances: np.ndarray, options: ModeOptions, rng: np.random.Generator
) -> PilotFit | None:
    """Warm a chain up from `start` in the coordinates of `reference`. Return its fit.

    The mass is the exponential of the mean log density plus the fit's entropy. A chain that is stuck or
    exceeds its budget gives None.
    """
    settings, dimension = reference.settings, len(variances)
    is_dense = settings.metric == "auto" and dimension <= options.max_dense_dimension
    settings = settings._replace(
        iter_warmup=options.pilot_iterations,
        save_warmup=False,
        transitions=1,
        step_size=None,
        inv_metric=variances,
        metric="dense_e" if is_dense else settings.metric,
    )
    pilot = reference.create_pilot(settings, start.model_position, np.random.SFC64(rng.integers(2**63)))
    view = reference.inspect_chain()
    max_step_count = options.pilot_cost_factor * view.step_counts[: view.iteration].mean()
    for stop in (*range(_PILOT_BLOCK, options.pilot_iterations, _PILOT_BLOCK), options.pilot_iterations):
        pilot.run_until(stop)
        view = pilot.inspect_chain()
        if view.step_counts[:stop].sum() > max_step_count * options.pilot_iterations:
            return None
    if view.is_stuck or view.window_length < 2:
        return None
    draws = view.get_latest_positions(view.window_length)
    mean_log_density = view.log_densities[options.pilot_iterations // 2 :].mean()
    log_mass = mean_log_density + compute_log_determinant(view.metric) + dimension / 2
    fit = ModeFit(draws.mean(axis=0), view.metric, log_mass, view.step_size.value, start.model_position)
    if not contains_points(fit, start.position):
        fit = fit._replace(location=view.model_position)
    return PilotFit(fit, draws, int(view.step_counts.sum())) if np.isfinite(log_mass) else None


def contains_points(fit: ModeFit, points: np.ndarray) -> np.ndarray:
    """Return whether a point, or each row of `points`, is in an ellipsoid that holds nearly all of `fit`."""
    metric, dimension = fit.metric, fit.metric.dimension
    offsets, rows = (points - fit.mean) / metric.scale[:dimension], metric.rows[: metric.rank, :dimension]
    if metric.rank == dimension:
        whitened = np.linalg.solve(rows, offsets.T).T
    else:
        whitened = offsets + (1 / (1 + metric.stretch[: metric.rank]) - 1) * (offsets @ rows.T) @ rows
    # The allowance exceeds the chi-squared's, since a fitted metric understates a curved mode's variance.
    return np.square(whitened).sum(axis=-1) < 3 * dimension + 6


def _compute_factor(metric: Metric) -> np.ndarray:
    """Return T of a dense `metric`."""
    return metric.scale[: metric.dimension, None] * metric.rows[:, : metric.dimension]
