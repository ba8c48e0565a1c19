"""The Laplace approximation of a model with a latent field (Rue, Martino and Chopin 2009).

The hyperparameters are normal at the mode of their marginal density, from which Laplace's method integrates
the field out. Given each draw of them, the field is normal at its conditional mode.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stanlite.backends.batch import Batch
from stanlite.density.fields import FieldView
from stanlite.errors import DomainError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.mcmc.fields.budget import CALL_COST
from stanlite.mcmc.fields.candidates import create_whitenings
from stanlite.mcmc.fields.laplace import MarginalFit, fit_laplace
from stanlite.mcmc.fields.selection import find_field_structure
from stanlite.methods.moment_check import CHAIN_COUNT, check_whitened_moments
from stanlite.utils import pareto

_STRUCTURE_BUDGET = 1e5  # in gradients
_EVALUATIONS_PER_ITERATION = 10  # of the marginal or its gradient, for each of the option `iter`
_MAX_DENSITY = 0.5  # the fraction of non-zeros in the Hessian, above which its coordinates are not a field
_START_SCALES = (1.0, 0.25, 0.0)  # of the initial position: a random one may overflow a recurrence
_MAX_PIVOT_CHANGE = 0.25  # relative; an exponential asymptote gives 0.65
_PILOT_DRAW_COUNT = 20
_MAX_UNREPORTED_FRACTION = 0.01
_MIN_MOMENT_DRAW_COUNT = 1000  # from which the approximation's means and standard deviations are estimated


class FieldDraws(NamedTuple):
    """Draws in the model's unconstrained coordinates."""

    positions: np.ndarray
    lp: np.ndarray
    lp_approx: np.ndarray
    failure_fraction: float  # of the attempts, which had no conditional mode or were outside the bounds

    @property
    def warnings(self) -> list[str]:
        if self.failure_fraction <= _MAX_UNREPORTED_FRACTION:
            return []
        return [
            f"{self.failure_fraction:.0%} of the approximation was excluded, because the latent field had no "
            "conditional mode there, or was outside its bounds."
        ]


class FieldApproximation:
    """The approximation of the posterior of `model` that `fit` gives in the coordinates of its view."""

    def __init__(self, model: BoundModel, fit: MarginalFit) -> None:
        self._model, self._fit, self._batch = model, fit, Batch(model.density)
        self._view, self._structure = fit.marginal.view, fit.marginal.structure
        self._root = np.linalg.cholesky(fit.covariance)
        self._log_constant = -(
            0.5 * model.dimension * math.log(2 * math.pi)
            + np.log(self._root.diagonal()).sum()
            + self._view.log_constraint_volume
        )

    @property
    def names(self) -> list[str]:
        """The variables of the program that are in the field."""
        return [name for name in self._structure.names if name in self._model.info.parameters]

    def generate_draws(self, count: int, rng: Generator) -> FieldDraws | None:
        """Return `count` draws, or None if most attempts fail. A failure truncates the approximation."""
        positions, lp, lp_approx = np.empty((count, self._model.dimension)), np.empty(count), np.empty(count)
        failure_count, max_failure_count = 0, max(count, _PILOT_DRAW_COUNT)
        for index in range(count):
            while (draw := self._generate_draw(rng)) is None:
                if (failure_count := failure_count + 1) > max_failure_count:
                    return None
            positions[index], lp_approx[index] = draw
            lp[index] = self._batch(positions[index][None])[0][0]
        failure_fraction = failure_count / (failure_count + count)
        return FieldDraws(positions, lp, lp_approx - math.log1p(-failure_fraction), failure_fraction)

    def _generate_draw(self, rng: Generator) -> tuple[np.ndarray, float] | None:
        marginal, mode, scores = self._fit.marginal, self._fit.mode, rng.standard_normal(len(self._root))
        hyperparameters = mode.point[self._structure.hyperparameters] + self._root @ scores
        with np.errstate(all="ignore"):
            conditional = marginal.condition_field(hyperparameters, mode) if len(scores) else mode
            if conditional is None:
                return None
            point, log_density, _ = marginal.draw_field(conditional, rng)
            try:
                (position,), (log_jacobian,) = self._view.to_model(point[None])
            except DomainError:
                return None
        log_density += self._log_constant - 0.5 * scores @ scores - log_jacobian
        return (position, log_density) if np.isfinite(log_density + position.sum()) else None

    def check_moments(self, draws: FieldDraws, rng: Generator) -> list[str]:
        """Return a warning if HMC chains, which run in whitened coordinates, leave the approximation."""
        view, sample = self._view, draws
        if len(draws.lp) < _MIN_MOMENT_DRAW_COUNT:
            sample = self.generate_draws(_MIN_MOMENT_DRAW_COUNT, rng) or draws
        if not (whitenings := create_whitenings(view, self._structure, self._fit)):
            return ["The approximation cannot be trusted: its latent field could not be whitened to test it."]
        whitening, weights = whitenings[0], pareto.smooth_weights(sample.lp - sample.lp_approx)[0]
        starts = view.from_model(rng.choice(sample.positions, CHAIN_COUNT, p=weights))
        return check_whitened_moments(
            Batch(whitening.density),
            lambda points: view.to_model(whitening.to_view(points)[0])[0],
            whitening.from_view(starts, rng),
            sample.positions.mean(axis=0),
            sample.positions.std(axis=0),
            self._model.parameter_names,
            rng,
        )


def approximate_field(
    model: BoundModel, start: np.ndarray, max_iterations: int, rng: Generator
) -> FieldApproximation | None:
    """Return the approximation from the position `start`, or None without a sparse field and a mode."""
    for view in model.get_field_views():
        if (fit := _fit_view(view, start, max_iterations, rng)) is None:
            continue
        approximation = FieldApproximation(model, fit)
        pilot = approximation.generate_draws(_PILOT_DRAW_COUNT, rng)
        if pilot is not None and view.is_suitable(pilot.positions):
            return approximation
    return None


def _fit_view(view: FieldView, start: np.ndarray, max_iterations: int, rng: Generator) -> MarginalFit | None:
    for scale in _START_SCALES:
        with np.errstate(all="ignore"):
            point = view.from_model(scale * start[None])[0]
        structure = find_field_structure(
            view, point, rng, _STRUCTURE_BUDGET * (view.density.cost + CALL_COST)
        )
        if structure is None:
            continue
        if 2 * len(structure.coloring.rows) > _MAX_DENSITY * len(structure.latent) ** 2:
            break
        budget = max_iterations * _EVALUATIONS_PER_ITERATION * (structure.estimate_moving_cost() + CALL_COST)
        if fit := fit_laplace(view, structure, point, budget):
            return fit if _has_finite_mode(fit) else None
    return None


def _has_finite_mode(fit: MarginalFit) -> bool:
    """Return whether one more Newton step keeps the curvature, which it does not on an asymptote."""
    structure = fit.marginal.structure
    with np.errstate(all="ignore"):
        repeated = fit.marginal.condition_field(fit.mode.point[structure.hyperparameters], fit.mode)
    size = len(structure.latent)
    return repeated is not None and np.allclose(
        repeated.factor[:size], fit.mode.factor[:size], _MAX_PIVOT_CHANGE, 0
    )
