"""Builds the whitenings that are worth a pilot run, from a Laplace fit."""

from collections.abc import Callable

import numpy as np

from stanlite.density.fields import FieldView
from stanlite.mcmc.fields.bounds import create_bounds
from stanlite.mcmc.fields.expansion import Expansion
from stanlite.mcmc.fields.hyperparameters import create_hyperparameter_map, to_hyperparameters
from stanlite.mcmc.fields.interpolated import InterpolatedMap
from stanlite.mcmc.fields.laplace import MarginalFit
from stanlite.mcmc.fields.marginal import MIN_PROBE_STEP, NOISE_SEED, STEP_RATIO, LaplaceMarginal, round_steps
from stanlite.mcmc.fields.moving import MovingMap
from stanlite.mcmc.fields.polynomial import Polynomial
from stanlite.mcmc.fields.profiles import estimate_quantiles
from stanlite.mcmc.fields.structure import FieldStructure
from stanlite.mcmc.fields.whitening import Whitening
from stanlite.mcmc.fields.workspace import GATHER_COST, GRADIENT, PASS_COST

TAIL_SCORE = 3.5  # where an interpolated map is tested
# A step may diverge there if the error times its squared size exceeds this.
MAX_STEP_TAIL_ERROR = 16.0
# A greater error is not worth a pilot, whose step size may shrink with the fourth root of the dimension.
MAX_TAIL_ERROR, MAX_TAIL_ERROR_PER_ROOT_DIMENSION = 25.0, 4.0
NEGLIGIBLE_TAIL_ERROR = 6.0  # with less, a costlier map has nothing to gain
SHORT_STEP, LONG_STEP = 2.0**-6, 1.0  # limits on a moving map's probes, in conditional standard deviations
MAX_FORCE_STEP = 2.0  # in the same unit. The force's differences are longer, to limit their rounding error.
PROBE_TAIL_SCORE = 4.5  # where the probes are tested
MAX_PROBE_RESIDUAL_RATIO = 1.5  # of the gradient's squared non-Gaussian part, to that of the shortest step
CONSTRAINT_RIDGE = 0.03  # the most by which the ridge may raise the precision of any direction, relatively


def create_whitenings(
    view: FieldView,
    structure: FieldStructure,
    fit: MarginalFit,
    is_local: bool = True,
    bounds: np.ndarray | None = None,
) -> list[Whitening]:
    """Return whitenings of `view`, in increasing order of their cost per step.

    Unless the marginal `is_local` to the mode of `fit`, only a moving one is returned. So it is with the
    `bounds` of a `FieldExtension` of which `view` is the view.
    """
    if bounds is not None and np.isfinite(bounds[:, structure.hyperparameters]).any():
        return []
    with np.errstate(all="ignore"):
        expansion = _expand_fit(fit)
        if expansion is None:
            return []
        moving = _create_moving(view, structure, expansion, bounds)
        if not is_local or bounds is not None:
            return [moving]
        whitenings = []
        for is_constant in (True, False) if expansion.factor_terms else (True,):
            whitening = _create_interpolated(view, structure, expansion, is_constant)
            if whitening.density.cost > moving.density.cost:
                break
            max_error = MAX_TAIL_ERROR
            # A constant factor that omits terms is in error at all scores, which slows mixing.
            if not (is_constant and expansion.factor_terms):
                max_error = max(max_error, MAX_TAIL_ERROR_PER_ROOT_DIMENSION * structure.dimension**0.5)
            if (error := measure_tail_error(whitening)) < max_error:
                whitenings.append(whitening)
            if error < NEGLIGIBLE_TAIL_ERROR:
                return whitenings
        return [*whitenings, moving]


def _expand_fit(fit: MarginalFit) -> Expansion | None:
    structure = fit.marginal.structure
    indices = structure.hyperparameters
    quantiles = [estimate_quantiles(fit, index) for index in range(len(indices))]
    transform = create_hyperparameter_map(indices, fit.covariance, quantiles)
    marginal = LaplaceMarginal(fit.marginal.view, structure, fit.marginal.budget)
    marginal.set_steps(fit.marginal.steps)
    noise = np.random.default_rng(NOISE_SEED).standard_normal(len(structure.latent))
    if len(structure.field.constraints):
        # Without a ridge, the deviation could be huge in a direction that the constraints then remove.
        diagonal = fit.mode.precision[: len(noise)]
        deviation = (fit.marginal.transform_noise(fit.mode, noise) - fit.mode.point)[structure.field.indices]
        marginal.ridge = CONSTRAINT_RIDGE * diagonal / (diagonal @ np.square(deviation))
    center = marginal.condition_field(to_hyperparameters(transform, np.zeros(len(indices))), fit.mode)
    return None if center is None else Expansion(marginal, transform, center, noise)


def _estimate_polynomial_cost(polynomial: Polynomial) -> float:
    term_count, size = polynomial.coefficients.shape
    return float(PASS_COST * size * (2 * term_count - 1))


def _create_moving(
    view: FieldView, structure: FieldStructure, expansion: Expansion, bounds: np.ndarray | None
) -> Whitening:
    center, marginal, indices = expansion.center, expansion.marginal, structure.field.indices
    deviations, offset = center.precision[: len(indices)] ** -0.5, np.zeros(len(center.precision))
    offset[: len(indices)] = marginal.ridge
    expansion_point = expansion.create_mean(expansion.moving_axes)
    cost = structure.estimate_moving_cost() + _estimate_polynomial_cost(expansion_point)
    if bounds is not None:
        analysis = structure.analysis
        cost += 4 * analysis.solve_cost + GATHER_COST * (analysis.entry_count + 4 * len(indices))
    field_bounds = create_bounds(*(np.zeros((2, 0)) if bounds is None else bounds.take(indices, axis=1)))

    def create_whitening(step: float) -> Whitening:
        probes = structure.create_probes(round_steps(step * deviations))
        probes.inverse_steps[:] /= min(STEP_RATIO, MAX_FORCE_STEP / step)
        transform = MovingMap(
            expansion.transform,
            structure.field,
            field_bounds,
            expansion_point,
            probes,
            offset,
            center.precision,
        )
        return Whitening(view, structure.names, transform, cost)

    margins = np.zeros(structure.dimension)  # from a bound of the view, for a probe and the force's step
    margins[indices] = 2 * MAX_FORCE_STEP * deviations
    is_interior = all(marginal.evaluate_view(center.point + x)[0] > -np.inf for x in (margins, -margins))
    longest = marginal.choose_relative_step(center, LONG_STEP if is_interior else SHORT_STEP)
    return _shorten_probes(create_whitening, longest, expansion.noise)


def _shorten_probes(
    create_whitening: Callable[[float], Whitening], step: float, noise: np.ndarray
) -> Whitening:
    """Return the whitening with the longest step up to `step` that is accurate in the tails too.

    There Q may be worse conditioned than at the center, so that truncation errors could make it indefinite.
    """

    def measure_residuals(whitening: Whitening) -> np.ndarray:
        return np.square(_compute_tail_gradients(whitening, noise, PROBE_TAIL_SCORE) + noise).sum(axis=1)

    limits = MAX_PROBE_RESIDUAL_RATIO * (measure_residuals(create_whitening(MIN_PROBE_STEP)) + 1)
    whitening = create_whitening(step)
    while step > MIN_PROBE_STEP and (measure_residuals(whitening) > limits).any():
        step /= STEP_RATIO
        whitening = create_whitening(step)
    return whitening


def _create_interpolated(
    view: FieldView, structure: FieldStructure, expansion: Expansion, is_constant: bool
) -> Whitening:
    mean, factor = expansion.create_mean(), expansion.create_factor(is_constant)
    pass_count = 15 + 5 * len(expansion.field.constraints)
    cost = structure.gradient_cost + 2 * structure.analysis.solve_cost
    cost += (pass_count * PASS_COST + 2 * GATHER_COST) * structure.dimension
    cost += _estimate_polynomial_cost(mean) + _estimate_polynomial_cost(factor)
    cost += 0 if is_constant else GATHER_COST * structure.analysis.entry_count
    transform = InterpolatedMap(expansion.transform, expansion.field, mean, factor)
    return Whitening(view, structure.names, transform, cost)


def measure_tail_error(whitening: Whitening) -> float:
    """Return the greatest squared change of the gradient in the noise, in the tails of each hyperparameter.

    It is 0 if the noise is independent of the hyperparameters.
    """
    size = whitening.density.dimension - len(whitening.transform.hyperparameters.root)
    noise = np.random.default_rng(NOISE_SEED).standard_normal(size)
    gradients = _compute_tail_gradients(whitening, noise, TAIL_SCORE)
    error = np.square(gradients - gradients[0]).sum(axis=1).max()
    return float(error) if error >= 0 else np.inf


def _compute_tail_gradients(whitening: Whitening, noise: np.ndarray, score: float) -> np.ndarray:
    """Return the gradient in `noise` at zero scores, then in each tail. A rejected point gives inf."""
    evaluator, root = whitening.density.create_evaluator(), whitening.transform.hyperparameters.root
    count, gradients = len(root), []
    for scores in [np.zeros(count), *(score * root), *(-score * root)]:
        value, gradient = evaluator.evaluate_position(np.concatenate([scores, noise]), GRADIENT)
        gradients.append(gradient[count:] if value > -np.inf else np.full(len(noise), np.inf))
    return np.array(gradients)
