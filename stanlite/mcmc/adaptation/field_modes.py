"""Searches for the modes of a posterior with a latent field, before any chain leaves its position.

Whitened chains restart at these modes, and the mode stage cannot reach far in their coordinates. So a
posterior whose modes this search cannot list keeps its coordinates, in which that stage and R-hat find them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stanlite.mcmc.adaptation.options import AdaptationOptions
from stanlite.mcmc.fields.budget import Budget
from stanlite.mcmc.fields.laplace import MarginalFit, fit_marginal
from stanlite.mcmc.fields.marginal import DEFAULT_PROBE_STEP, LaplaceMarginal

MAX_OPTIMUM_COUNT = 4  # with more, others are probably undiscovered
_MIN_START_COST, _MAX_START_COST = 2.0, 10.0  # limits on a start's budget, relative to a chain's fit
_MAX_ATTEMPT_RATIO = 2  # of the starts that are tried, to those that must converge
_SEGMENT_FRACTIONS = (0.25, 0.5, 0.75)


def search_field_modes(
    chain_fits: Sequence[MarginalFit | None],
    starts: Iterator[np.ndarray],
    options: AdaptationOptions,
    budget: float,
) -> tuple[list[MarginalFit], bool]:
    """Return the modes of notable mass, heaviest first, or none if the field must not be whitened.

    The second result is whether the search is conclusive: enough starts converged for each optimum.
    `chain_fits` has an entry for each chain, and `starts` are random points of their view. A start that fails
    is replaced, while the search has cost less than `budget`.
    """
    if not any(chain_fits):
        return [], False
    search = _MarginalSearch(list(filter(None, chain_fits)), options, budget)
    search.run_mirror_start()
    is_conclusive = search.run_random_starts(starts)
    if len(search.optima) > MAX_OPTIMUM_COUNT or search.has_unfitted_mode():
        return [], False
    modes = search.select_modes()
    # Each mode needs a chain, and one whitening must serve them all.
    is_supported = len(modes) <= len(chain_fits) and all(
        _has_same_field(modes[0], x.mode.point) for x in modes[1:]
    )
    return modes if is_supported else [], is_conclusive


def needs_own_start(mode: MarginalFit, chain_fit: MarginalFit | None) -> bool:
    """Return whether a chain must keep its position, since it may show a mode that was merged with `mode`."""
    if chain_fit is None:
        return True
    point = chain_fit.mode.point
    return _has_same_hyperparameters(mode, point) and _measure_field_distance(mode, point) > 1


class _MarginalSearch:
    """Maximizes the hyperparameters' Laplace marginal from several starts, after the chains' `fits`."""

    def __init__(self, fits: Sequence[MarginalFit], options: AdaptationOptions, budget: float) -> None:
        self._options, self._remaining_cost = options, budget
        self._view, self._structure = fits[0].marginal.view, fits[0].marginal.structure
        fit_cost = max(fit.marginal.budget.spent for fit in fits)
        share = budget / options.fields.start_count
        self._start_budget = min(max(share, _MIN_START_COST * fit_cost), _MAX_START_COST * fit_cost)
        # Each element of the field adds its truncation error to the log determinant.
        self._max_gap = options.modes.max_log_mass_gap + DEFAULT_PROBE_STEP * len(self._structure.latent)
        self._converged_count = len(fits)
        self._failures: list[tuple[np.ndarray, float]] = []  # the best point of each, and its log marginal
        self.optima: list[MarginalFit] = []
        for fit in sorted(fits, key=_compute_log_mass, reverse=True):
            self._add_optimum(fit)

    def run_mirror_start(self) -> None:
        """Negate the best optimum, since symmetry under a change of sign often causes a second mode."""
        blocks = self._view.blocks
        signs = np.repeat([-1 if x.is_candidate else 1 for x in blocks], [x.size for x in blocks])
        self._run_start(signs * self.optima[0].mode.point)

    def run_random_starts(self, starts: Iterator[np.ndarray]) -> bool:
        """Return whether enough of `starts` converged."""
        attempt_count = self._converged_count
        while len(self.optima) <= MAX_OPTIMUM_COUNT:
            required_count = self._options.fields.start_count * len(self.optima)
            if self._converged_count >= required_count:
                return True
            if attempt_count >= required_count * (_MAX_ATTEMPT_RATIO if self._remaining_cost > 0 else 1):
                break
            self._converged_count += self._run_start(next(starts))
            attempt_count += 1
        return False

    def select_modes(self) -> list[MarginalFit]:
        optima = sorted(self.optima, key=_compute_log_mass, reverse=True)
        return [x for x in optima if _compute_log_mass(x) >= _compute_log_mass(optima[0]) - self._max_gap]

    def has_unfitted_mode(self) -> bool:
        """Return whether a start failed at a point of notable density, outside the basin of every optimum."""
        min_value = self.select_modes()[0].mode.log_marginal - self._max_gap
        return any(
            value > min_value and not any(self._is_in_basin(x, point, value) for x in self.optima)
            for point, value in self._failures
        )

    def _run_start(self, point: np.ndarray) -> bool:
        """Return whether the start at the view's `point` converged."""
        marginal = LaplaceMarginal(self._view, self._structure, Budget(self._start_budget))
        fit = fit_marginal(marginal, point)
        self._remaining_cost -= marginal.budget.spent
        if fit:
            self._add_optimum(fit)
        elif marginal.best_point is not None:
            self._failures.append((marginal.best_point, marginal.best_value))
        return fit is not None

    def _add_optimum(self, fit: MarginalFit) -> None:
        point = fit.mode.point
        if not any(_has_same_hyperparameters(x, point) and _has_same_field(x, point) for x in self.optima):
            self.optima.append(fit)

    def _is_in_basin(self, optimum: MarginalFit, point: np.ndarray, value: float) -> bool:
        """Return whether no barrier separates `optimum` from `point`, whose log marginal is `value`."""
        current, indices = optimum.mode, self._structure.hyperparameters
        min_value = min(value, current.log_marginal) - self._options.regions.min_barrier_depth
        offset = (point - current.point)[indices]
        for fraction in _SEGMENT_FRACTIONS:
            following = optimum.marginal.condition_field(
                optimum.mode.point[indices] + fraction * offset, current
            )
            if following is None or following.log_marginal < min_value:
                return False
            current = following
        return _has_same_field(optimum, point)


def _compute_log_mass(fit: MarginalFit) -> float:
    return float(fit.mode.log_marginal + 0.5 * np.linalg.slogdet(fit.covariance)[1])


def _has_same_hyperparameters(fit: MarginalFit, point: np.ndarray) -> bool:
    """Return whether those of the view's `point` are within one standard deviation of `fit`."""
    offset = (point - fit.mode.point)[fit.marginal.structure.hyperparameters]
    return bool(offset @ np.linalg.solve(fit.covariance, offset) < 1)


def _has_same_field(fit: MarginalFit, point: np.ndarray) -> bool:
    """Return whether the field of `point` is as near to `fit` as a typical draw, as with heavy tails."""
    return _measure_field_distance(fit, point) < len(fit.marginal.structure.latent)


def _measure_field_distance(fit: MarginalFit, point: np.ndarray) -> float:
    """Return the squared whitened distance between the fields, both at the hyperparameters of `point`."""
    marginal = fit.marginal
    conditional = marginal.condition_field(point[marginal.structure.hyperparameters], fit.mode)
    if conditional is None:
        return np.inf
    return marginal.measure_distance(conditional, point - conditional.point)
