"""Groups the endpoints of optimizations into distinct optima, and the optima into modes with masses."""

from collections.abc import Sequence

import numpy as np

from stanlite.mcmc.adaptation.regions import SEGMENT_FRACTIONS, compute_margin
from stanlite.mcmc.modes.fits import (
    LaplaceFit,
    Point,
    contains_points,
    fit_laplace,
    fit_pilot_chain,
    validate_laplace,
)
from stanlite.mcmc.modes.optimizer import CONVERGED, UNFINISHED, Endpoints, MultistartOptimizer
from stanlite.mcmc.modes.table import ModeFit
from stanlite.mcmc.runner import Runner

# Endpoints this close, in the metric's scales and in log density, are one optimum without a further test.
_MAX_DISTANCE, _MAX_HEIGHT_DIFFERENCE = 0.2, 0.01
_MIN_BARRIER_DEPTH = 0.1  # in log density
_MAX_FAILED_PILOTS = 4
_MAX_HEAVY_GAP = 3.0  # in log mass, between a heavy mode and the heaviest
_MAX_OVERLAP = 0.1  # of a pilot chain's draws with another mode
_MAX_EXTRA_HEIGHT = 1.0  # an optimum within a pilot's fit is a mode of its own if it is this much higher


class Optimum:
    def __init__(self, point: Point) -> None:
        self.point = point
        self.hit_count = 0  # of the starts that ended here
        self.chain_point: Point | None = None  # the position of a chain that is in its basin
        self.laplace: LaplaceFit | None = None
        self.is_fitted = False  # whether a fit was attempted
        self.mode: Mode | None = None


class Mode:
    def __init__(self, fit: ModeFit, max_log_density: float | None) -> None:
        self.fit = fit
        self.max_log_density = max_log_density  # of its optimum, if a pilot chain made the fit


class ModeCatalog:
    """The optima and modes found so far, in the coordinates of the chain `reference`.

    The optimizer runs one more thread for each of the chains `other_runners`.
    """

    def __init__(
        self, reference: Runner, other_runners: Sequence[Runner], budget: float, rng: np.random.Generator
    ) -> None:
        self.budget = budget  # in gradients, for the optimizer and again for the pilot chains
        self.optimizer = MultistartOptimizer(reference, other_runners)
        self._reference, self._rng = reference, rng
        self._options = reference.settings.adaptation
        metric = reference.inspect_chain().metric
        self._dimension, self.scales = metric.dimension, metric.scale[: metric.dimension]
        self._allows_dense_metric = len(metric.rows) == metric.dimension
        self._margin = compute_margin(metric.dimension, self._options.regions)
        self.max_height_gap = self._margin + metric.dimension  # in log density, of a relevant optimum
        self.optima: list[Optimum] = []
        self.modes: list[Mode] = []
        self._pilot_count = self._pilot_gradient_count = 0

    @property
    def gradient_count(self) -> int:
        return self.optimizer.gradient_count + self._pilot_gradient_count

    def add_endpoints(self, endpoints: Endpoints, is_derived: bool = False) -> list[Optimum | None]:
        """Record the converged `endpoints`, and return the optimum of each row.

        An ascent into a funnel's neck does not converge, so it has none. Nor has one that stalls far
        below the highest optimum, since the edge of a domain has any number of such points.
        Starts that are derived from known optima are not independent, so they count only a first hit.
        """
        positions, heights = endpoints.positions, endpoints.log_densities
        assigned: list[Optimum | None] = [None] * len(heights)
        has_ended = endpoints.statuses != UNFINISHED
        highest = max(
            [heights.max(initial=-np.inf, where=has_ended)] + [x.point.log_density for x in self.optima]
        )
        is_relevant = (endpoints.statuses == CONVERGED) | (heights > highest - self.max_height_gap)
        rows = np.flatnonzero(has_ended & is_relevant & np.isfinite(positions).all(axis=1))
        while len(rows) > 0:
            row = rows[heights[rows].argmax()]
            point = Point(positions[row], endpoints.model_positions[row], heights[row])
            optimum = self._find_optimum(point)
            is_same = self._is_near(point, positions[rows], heights[rows])
            optimum.hit_count += int(optimum.hit_count == 0 if is_derived else is_same.sum())
            for row in rows[is_same].tolist():
                assigned[row] = optimum
            rows = rows[~is_same]
        return assigned

    def _is_near(self, point: Point, positions: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
        distances = (abs(positions - point.position) / self.scales).max(axis=-1)
        return (distances < _MAX_DISTANCE) & (abs(heights - point.log_density) < _MAX_HEIGHT_DIFFERENCE)

    def _find_optimum(self, point: Point) -> Optimum:
        """Return the nearest optimum if no barrier separates it from `point`, or else add one."""
        if self.optima:
            offsets = np.array([optimum.point.position for optimum in self.optima]) - point.position
            index = ((offsets / self.scales) ** 2).sum(axis=1).argmin()
            nearest = self.optima[index]
            if self._is_near(point, nearest.point.position, nearest.point.log_density):
                return nearest
            segment = point.position + np.outer(SEGMENT_FRACTIONS[1:-1:2], offsets[index])
            lowest = self.optimizer.evaluate_points(segment).log_densities.min()
            if lowest > min(point.log_density, nearest.point.log_density) - _MIN_BARRIER_DEPTH:
                if point.log_density > nearest.point.log_density + _MAX_EXTRA_HEIGHT:
                    nearest.point, nearest.laplace, nearest.is_fitted = point, None, False
                return nearest
        self.optima.append(Optimum(point))
        return self.optima[-1]

    def fit_modes(self) -> None:
        """Assign a mode to each optimum that holds a chain, or that may hold real mass."""
        for optimum in self.optima:
            if optimum.laplace is None and self._dimension <= self._options.regions.max_hessian_dimension:
                optimum.laplace = fit_laplace(
                    self.optimizer, optimum.point, self.scales, self._allows_dense_metric
                )
        # Heights order the optima that have no Laplace mass. They all get pilot chains, up to the limit.
        for optimum in sorted(self.optima, key=lambda x: (-_get_log_mass(x), -x.point.log_density)):
            if not optimum.is_fitted and self._may_hold_mass(optimum):
                self._fit_optimum(optimum)

    def _may_hold_mass(self, optimum: Optimum) -> bool:
        """At a kink the Hessian understates the mass, so a high optimum also qualifies for a fit."""
        max_log_mass = self._max_log_mass
        if optimum.chain_point or _get_log_mass(optimum) > max_log_mass - self._margin:
            return True
        heights = [x.point.log_density for x in self.optima if x.mode and x.mode.fit.log_mass == max_log_mass]
        return optimum.point.log_density > max(heights, default=-np.inf) - self._margin

    def _fit_optimum(self, optimum: Optimum) -> None:
        """Use the Laplace fit if it is accurate, or else a pilot chain's unless that enters another mode."""
        point, laplace, options = optimum.point, optimum.laplace, self._options.modes
        normal, is_accurate = None, False
        if laplace and laplace.covariance is not None:
            normal, is_accurate = validate_laplace(
                self.optimizer, point, laplace.covariance, options, self._rng
            )
            if optimum.chain_point and not contains_points(normal, optimum.chain_point.position):
                is_accurate = False  # the fit covers only a narrow peak on the mode that the chain samples
        mode = (
            self._add_mode(Mode(normal, None)) if normal and is_accurate else self._find_enclosing_mode(point)
        )
        if mode is None:
            is_exhausted = self._pilot_count >= options.max_pilots or self._pilot_gradient_count > self.budget
            if is_exhausted and not optimum.chain_point:
                return
            variances = laplace.conditional_variances if laplace else self.scales**2
            pilot = fit_pilot_chain(
                self._reference, optimum.chain_point or point, variances, options, self._rng
            )
            self._pilot_count += 1
            if pilot is None:
                self._pilot_gradient_count += int(self.budget / _MAX_FAILED_PILOTS)
            else:
                self._pilot_gradient_count += pilot.gradient_count
                mode = self._find_entered_mode(pilot.draws)
                if mode is None:
                    mode = self._add_mode(Mode(pilot.fit, point.log_density))
                elif normal and np.isfinite(normal.log_mass):
                    mode = self._add_mode(Mode(normal, None))
        optimum.mode, optimum.is_fitted = mode, True

    def _find_entered_mode(self, draws: np.ndarray) -> Mode | None:
        """Return the first mode that holds a notable fraction of a pilot chain's `draws`."""
        return next((x for x in self.modes if contains_points(x.fit, draws).mean() > _MAX_OVERLAP), None)

    def _find_enclosing_mode(self, point: Point) -> Mode | None:
        """Return a mode whose pilot chain covered `point`, as on a ridge with many optima."""
        for mode in self.modes:
            if (
                mode.max_log_density is not None
                and point.log_density < mode.max_log_density + _MAX_EXTRA_HEIGHT
                and contains_points(mode.fit, point.position)
            ):
                return mode
        return None

    def _add_mode(self, new: Mode) -> Mode:
        """Return a mode that coincides with `new`, or else add `new` and return it."""
        for mode in self.modes:
            if contains_points(mode.fit, new.fit.mean) and contains_points(new.fit, mode.fit.mean):
                return mode
        self.modes.append(new)
        return new

    @property
    def _max_log_mass(self) -> float:
        return max((mode.fit.log_mass for mode in self.modes), default=-np.inf)

    def select_modes(self) -> list[Mode]:
        """Return the modes that are not negligible, by decreasing mass. Estimates worsen with dimension."""
        threshold = self._max_log_mass - self._options.modes.max_log_mass_gap - self._dimension**0.5
        return sorted((x for x in self.modes if x.fit.log_mass > threshold), key=lambda x: -x.fit.log_mass)

    def select_heavy_modes(self) -> list[Mode]:
        """Return the modes whose mass is comparable to the heaviest's, by decreasing mass."""
        modes = self.select_modes()[: self._options.modes.max_modes]
        return [mode for mode in modes if mode.fit.log_mass > modes[0].fit.log_mass - _MAX_HEAVY_GAP]

    def count_hits(self, mode: Mode) -> int:
        return sum(optimum.hit_count for optimum in self.optima if optimum.mode is mode)

    def count_basins(self) -> int:
        """Return the number of optima, counting those of one mode once."""
        return len({optimum.mode or optimum for optimum in self.optima})

    def estimate_missing_share(self, max_hit_count: int = 1) -> float:
        """Return the share of the mass in modes that are rarely found, or that have no fit or exceed a limit.

        A rarely found mode has from 1 to `max_hit_count` starts. By Good and Turing's argument, the modes
        that no start found may hold about as much as those that one start found.
        """
        modes = self.select_modes()
        missing = [
            mode.fit.log_mass
            for rank, mode in enumerate(modes)
            if 0 < self.count_hits(mode) <= max_hit_count or rank >= self._options.modes.max_modes
        ]
        unfitted = [min(_get_log_mass(x), self._max_log_mass) for x in self.optima if x.mode is None]
        log_total = np.logaddexp.reduce([mode.fit.log_mass for mode in modes] + unfitted)
        return float(np.exp(np.logaddexp.reduce(missing + unfitted) - log_total)) if modes else 1.0


def _get_log_mass(optimum: Optimum) -> float:
    return optimum.laplace.log_mass if optimum.laplace else np.inf
