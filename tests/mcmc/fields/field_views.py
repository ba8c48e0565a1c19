"""Small field views whose densities are written in NumPy."""

from typing import NamedTuple

import numpy as np

from stanlite.density.callback import CallbackDensity
from stanlite.density.fields import FieldBlock, FieldExtension
from stanlite.mcmc import fields

SIZE = 24
_rng = np.random.default_rng(1)
SERIES = np.cumsum(0.3 * _rng.normal(size=SIZE)) + 0.5 * _rng.normal(size=SIZE)
COUNTS = _rng.poisson(np.exp(2 + np.sin(np.arange(SIZE) / 3)))


class View(NamedTuple):
    density: CallbackDensity
    blocks: list
    constraints: np.ndarray
    bounds: np.ndarray | None = None  # beyond which `density` is already extended

    def get_extension(self):
        return FieldExtension(self, self.bounds)


def create_view(function, constraints=None, **sizes):
    """`function(y)` returns a log density and its gradient. A block whose name ends in _ is no candidate."""
    starts = np.cumsum([0, *sizes.values()]).tolist()
    blocks = [
        FieldBlock(name, start, size, not name.endswith("_"))
        for (name, size), start in zip(sizes.items(), starts)
    ]
    constraints = np.zeros((0, starts[-1])) if constraints is None else constraints
    return View(CallbackDensity(starts[-1], function), blocks, constraints)


def differentiate_view(log_density, **sizes):
    """`log_density` maps the columns of a matrix. Its gradient comes from complex steps."""

    def compute_density(y):
        values = log_density(y[:, None] + 1e-100j * np.eye(len(y)))
        return values[0].real, 1e100 * values.imag

    return create_view(compute_density, **sizes)


def compute_walk_terms(x, log_scale):
    """Return the log density of a random walk's increments, and its gradients in `x` and `log_scale`."""
    forces = np.diff(x) * np.exp(-2 * log_scale)
    square = forces @ np.diff(x)
    gradient = np.diff(forces, prepend=0, append=0)
    return -0.5 * square - (len(x) - 1) * log_scale, gradient, square - (len(x) - 1)


def compute_local_level(y):
    """The log scales of a random walk and of its observations, which are half normal, then the walk."""
    log_scales, x = y[:2], y[2:]
    value, gradient, walk_derivative = compute_walk_terms(x, y[0])
    forces = (SERIES - x) * np.exp(-2 * y[1])
    square = forces @ (SERIES - x)
    value += -0.5 * square - SIZE * y[1] - 0.5 * x[0] ** 2 + np.sum(log_scales - 0.5 * np.exp(2 * log_scales))
    gradient[0] -= x[0]
    derivatives = np.array([walk_derivative, square - SIZE]) + 1 - np.exp(2 * log_scales)
    return value, np.concatenate([derivatives, gradient + forces])


def compute_scaled_counts(y):
    """An intercept, a log scale, and an intrinsic random walk that it multiplies in a Poisson rate."""
    intercept, scale, x = y[0], np.exp(y[1]), y[2:]
    value, gradient, _ = compute_walk_terms(x, 0.0)
    log_rates = intercept + scale * x
    residuals = COUNTS - np.exp(log_rates)
    value += COUNTS @ log_rates - np.exp(log_rates).sum() + y[1] - 0.5 * scale**2
    derivatives = [residuals.sum(), scale * residuals @ x + 1 - scale**2]
    return value, np.concatenate([derivatives, gradient + scale * residuals])


def create_local_level():
    return create_view(compute_local_level, scales_=2, x=SIZE)


def create_bounded_level():
    """Both bounds are near the posterior's range."""
    bounds = np.full((2, SIZE + 2), [[-np.inf], [np.inf]])
    bounds[0, 2:], bounds[1, 8:] = SERIES.min() - 0.5, SERIES.max() + 0.5
    return create_local_level()._replace(bounds=bounds)


def create_constrained_counts():
    constraints = np.zeros((2, SIZE + 2))
    constraints[0, 2:], constraints[1, 2:12] = 1.0, np.arange(10)
    return create_view(compute_scaled_counts, constraints, intercept=1, scale_=1, x=SIZE)


def compute_normal_terms(residuals, log_scale):
    return np.sum(-0.5 * (residuals * np.exp(-log_scale)) ** 2 - log_scale, axis=0)


def find_structure(view, point=None, budget=np.inf):
    point = np.zeros(view.density.dimension) if point is None else point
    return fields.find_field_structure(view, point, np.random.default_rng(0), budget)


def fit_view(view, point=None):
    point = np.zeros(view.density.dimension) if point is None else point
    structure = find_structure(view, point)
    return structure, fields.fit_laplace(view, structure, point, np.inf)


def compute_kalman_marginal(log_scales):
    """Return the log marginal density of the log scales of `compute_local_level`, up to a constant."""
    step_variance, noise_variance = np.exp(2 * np.asarray(log_scales))
    mean, variance, value = 0.0, 1.0, np.sum(log_scales, axis=0) - 0.5 * (step_variance + noise_variance)
    for observation in SERIES:
        total = variance + noise_variance
        value = value - 0.5 * (np.log(total) + (observation - mean) ** 2 / total)
        mean = mean + variance / total * (observation - mean)
        variance = variance * noise_variance / total + step_variance
    return value


def compute_jacobian(function, point, step=1e-5):
    """Return central differences of `function`, with a column for each coordinate of `point`."""
    shifts = step * np.eye(len(point))
    return np.array([(function(point + x) - function(point - x)) / (2 * step) for x in shifts]).T
