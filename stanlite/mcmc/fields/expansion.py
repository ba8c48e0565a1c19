"""Expands the field's conditional mode and factor to second order in the hyperparameters' scores."""

import itertools

import numpy as np

from stanlite.mcmc.fields.hyperparameters import HyperparameterMap, to_hyperparameters
from stanlite.mcmc.fields.interpolated import split_factor
from stanlite.mcmc.fields.marginal import ConditionalFit, LaplaceMarginal
from stanlite.mcmc.fields.polynomial import NO_VARIABLE, Polynomial, create_polynomial
from stanlite.mcmc.fields.whitening import whiten_deviation

DESIGN_SCORE = 1.5  # the step of the central differences
MAX_CROSSED_COUNT = 8  # with more hyperparameters, products of two scores are omitted
# The stiffness of a term is the precision that its omission adds to the scores, at a fixed noise.
MIN_STIFFNESS = 0.05
MAX_COEFFICIENT_COUNT = 40_000_000  # of the factor's terms together

Terms = dict[tuple[int, int], np.ndarray]


class Expansion:
    """The terms of the mean and of the factor, about the approximation `center` at zero scores."""

    def __init__(
        self,
        marginal: LaplaceMarginal,
        transform: HyperparameterMap,
        center: ConditionalFit,
        noise: np.ndarray,
    ) -> None:
        self.marginal, self.transform, self.center, self.noise = marginal, transform, center, noise
        field = marginal.structure.field
        # Combined so that the removed part of the deviation is standard normal at `center`.
        constraints = np.linalg.solve(field.constraints @ center.corrections.T, field.constraints)
        self.field = field._replace(constraints=np.ascontiguousarray(constraints))
        self.mean_terms: Terms = {}
        self.factor_terms: Terms = {}
        self.moving_axes: set[int] = set()  # the scores that the expansion point of a moving map must follow
        self._deviation = (marginal.transform_noise(center, noise) - center.point)[field.indices]
        self._origin = self._flatten_conditional(center)
        axes = np.eye(len(transform.indices))
        squares = {}
        for i, axis in enumerate(axes):
            if (pair := self._condition_pair(axis)) is None:
                continue
            upper, lower = map(self._flatten_conditional, pair)
            square = (upper + lower - 2 * self._origin) / (2 * DESIGN_SCORE**2)
            self._add_term((i, NO_VARIABLE), (upper - lower) / (2 * DESIGN_SCORE), 1.0)
            self._add_term((i, i), square, 4.0)
            if max(map(self._measure_newton_error, pair)) > MIN_STIFFNESS:
                self.moving_axes.add(i)
            if len(axes) <= MAX_CROSSED_COUNT:
                squares[i] = square
        for i, j in itertools.combinations(squares, 2):
            if (pair := self._condition_pair(axes[i] + axes[j])) is not None:
                square = (sum(map(self._flatten_conditional, pair)) - 2 * self._origin) / (
                    2 * DESIGN_SCORE**2
                )
                self._add_term((i, j), square - squares[i] - squares[j], 2.0)

    def create_mean(self, axes: set[int] | None = None) -> Polynomial:
        """Return the polynomial of the conditional mode in the scores `axes`, or in all."""
        terms = {
            key: term
            for key, term in self.mean_terms.items()
            if axes is None or set(key) <= axes | {NO_VARIABLE}
        }
        return create_polynomial(self.center.point, terms)

    def create_factor(self, is_constant: bool) -> Polynomial:
        terms = {} if is_constant else self.factor_terms
        return create_polynomial(self._origin[len(self.center.point) :], terms)

    def _condition_pair(self, direction: np.ndarray) -> tuple[ConditionalFit, ConditionalFit] | None:
        upper, lower = (
            self.marginal.condition_field(to_hyperparameters(self.transform, score * direction), self.center)
            for score in (DESIGN_SCORE, -DESIGN_SCORE)
        )
        return None if upper is None or lower is None else (upper, lower)

    def _flatten_conditional(self, conditional: ConditionalFit) -> np.ndarray:
        """Return the conditional mode, followed by the values that `split_factor` divides."""
        size, factor = len(self.noise), conditional.factor
        root = self.field.constraints @ conditional.corrections.T  # of the covariance of A·v
        corrections = np.linalg.solve(root.T, conditional.corrections)
        log_deviations = np.log(np.linalg.norm(root, axis=1))
        parts = np.log(factor[:size]), factor[size:], log_deviations, corrections.ravel()
        return np.concatenate([conditional.point, *parts])

    def _add_term(self, key: tuple[int, int], coefficients: np.ndarray, weight: float) -> None:
        """Keep the parts of a term that matter. `weight` is the mean squared gradient of its monomial."""
        mean, factor = np.split(coefficients, [len(self.center.point)])
        mean = mean.copy()
        mean[self.transform.indices] = 0.0
        if weight * self.marginal.measure_distance(self.center, mean) > MIN_STIFFNESS:
            self.mean_terms[key] = mean
        has_space = len(self.factor_terms) * len(factor) < MAX_COEFFICIENT_COUNT
        if has_space and weight * self._measure_factor_change(factor) > MIN_STIFFNESS:
            self.factor_terms[key] = factor

    def _measure_factor_change(self, change: np.ndarray) -> float:
        """Return the squared whitened change of the deviation of `noise`, to first order in `change`."""
        field, factor, size = self.field, self.center.factor, len(self.noise)
        entries, log_deviations, corrections = split_factor(field, change)
        moved = np.concatenate([factor[:size], factor[size:] + entries[size:]])
        before, after = (whiten_deviation(field, x, self._deviation) for x in (factor, moved))
        total = np.square(after - before - entries[:size] * before).sum() + np.square(log_deviations).sum()
        for row in corrections.reshape(-1, size):
            total += np.square(whiten_deviation(field, factor, row)).sum()
        return float(total)

    def _measure_newton_error(self, exact: ConditionalFit) -> float:
        """Return the squared whitened error of a moving map that is expanded at the field of `center`."""
        point, marginal = exact.point.copy(), self.marginal
        point[self.field.indices] = self.center.point[self.field.indices]
        approximate = marginal.transform_noise(exact._replace(point=point), self.noise)
        error = marginal.measure_distance(exact, approximate - marginal.transform_noise(exact, self.noise))
        return error if error >= 0 else np.inf
