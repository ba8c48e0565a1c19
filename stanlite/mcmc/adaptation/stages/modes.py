"""The mode stage: it searches for other modes, and lets the chains jump between those of real mass."""

from functools import cached_property

import numpy as np

from stanlite.mcmc.adaptation.efficiency import estimate_ideal_step_count
from stanlite.mcmc.adaptation.events import Reason
from stanlite.mcmc.adaptation.stages.context import WarmupContext
from stanlite.mcmc.adaptation.warnings import shows_other_modes
from stanlite.mcmc.modes.axis_scan import scan_axes
from stanlite.mcmc.modes.catalog import Mode, ModeCatalog, Optimum
from stanlite.mcmc.modes.derived_starts import list_label_exchanges, mutate_optima
from stanlite.mcmc.modes.fits import Point
from stanlite.mcmc.modes.optimizer import Endpoints
from stanlite.mcmc.modes.table import build_mode_table

_MIN_RADIUS = 2.0  # of the random starts
_WIDE_FACTOR = 1.5  # the wide starts reach this multiple of the position of each heavy mode
# A mode that attracts this many starts on average is missed in 5% of searches, so a search with few
# starts per optimum is incomplete if a notable mode has no more. Its budget is then multiplied by this.
_MAX_RARE_HIT_COUNT = 3
_FIRST_BATCH_SIZE = 4  # these starts measure the cost of one
_SCAN_FRACTION = 0.25  # of the screening's gradients
_SCAN_RANGE = 10.0  # times the radius of the wide starts
_MAX_SCANNED_AXES, _MAX_SCAN_STARTS = 32, 4


def join_modes(context: WarmupContext) -> None:
    """Optimize from a few starts, and from many if those reach several optima. Then act on the modes.

    Budgets are counted in gradients. The search has its own random stream, and changes no chain unless
    there are several modes or the chain is in a negligible one.
    """
    options, settings = context.options.modes, context.settings
    if not (
        options.enabled
        and settings.adapts_step_size
        and settings.metric != "unit_e"
        and settings.iter_warmup >= context.options.windows.min_warmup
    ):
        return
    if context.is_unimodal and not shows_other_modes(context.events):
        return
    context.advance_to(settings.iter_warmup)
    with np.errstate(all="ignore"):
        search = _ModeSearch(context)
        search.run_screening()
        is_multimodal = len(search.catalog.optima) > 1 or shows_other_modes(context.events)
        if is_multimodal:
            search.run_full_search()
        search.record_search(is_multimodal)
        if is_multimodal:
            search.restart_chains()


class _ModeSearch:
    """Works in the coordinates of the chain with the highest log density, where funnels are rescaled."""

    def __init__(self, context: WarmupContext) -> None:
        self._context, self._options, self._views = context, context.options.modes, context.inspect_chains()
        self._chain = int(np.argmax([view.model_log_densities[view.iteration - 1] for view in self._views]))
        self._reference = context.runners[self._chain]
        self._rng = np.random.Generator(self._reference.spawn_rng())
        self._warmup_gradients = sum(view.step_counts[: view.iteration].sum() for view in self._views)
        if self._reference.whitened_target:  # its integrator saves gradients, but the search needs as many
            step_count = estimate_ideal_step_count(context.density.dimension)
            min_count = step_count * sum(view.iteration for view in self._views)
            self._warmup_gradients = max(self._warmup_gradients, min_count)
        budget = self._options.search_factor * self._warmup_gradients
        other_runners = [
            x for x in context.runners if x is not self._reference and x.density is self._reference.density
        ]
        self.catalog = ModeCatalog(
            self._reference, other_runners[: context.thread_count - 1], budget, self._rng
        )
        self._start_count = 0
        dimension = context.density.dimension
        self._model_positions = np.array([view.model_position[:dimension] for view in self._views])
        self._chain_optima: list[Optimum | None] = []
        self._exchanged_modes: set[Mode] = set()
        self._radius = max(self._reference.initializer.radius, _MIN_RADIUS)
        position = self._views[self._chain].position
        self._wide_radii = np.maximum(2 * self._radius, _WIDE_FACTOR * abs(position))

    def run_screening(self) -> None:
        """Optimize from the chains, and within a budget from random points and where steps were halved.

        A halved step may have landed on the flank of a mode too narrow for random starts to find.
        """
        catalog, options = self.catalog, self._options
        self._chain_optima = catalog.add_endpoints(
            catalog.optimizer.optimize_points(self._model_positions, is_local=True, is_model_position=True)
        )
        if options.has_mirror_start:  # symmetry under a change of sign is a common cause of a second mode
            centers = [x.point.position for x in catalog.optima[:1]] or [self._views[self._chain].position]
            catalog.add_endpoints(catalog.optimizer.optimize_points(-np.array(centers)))
        if catalog.optima:
            self._run_scan_starts(max((x.point for x in catalog.optima), key=lambda x: x.log_density))
        previous_count = catalog.gradient_count
        self._run_random_starts(_FIRST_BATCH_SIZE)
        cost = (catalog.gradient_count - previous_count) / _FIRST_BATCH_SIZE
        count = int((options.screening_fraction * self._warmup_gradients - catalog.gradient_count) / cost)
        starts = np.vstack([view.get_halving_positions() for view in self._views])[: max(count // 2, 0)]
        if options.has_halving_starts and len(starts) > 0:
            catalog.add_endpoints(catalog.optimizer.optimize_points(starts, is_local=True))
        self._run_random_starts(min(count - len(starts), options.max_screening_starts))

    def _run_scan_starts(self, center: Point) -> None:
        """Optimize from the flanks on the axes through `center`. Low optima do not justify a full search."""
        catalog, dimension = self.catalog, len(center.position)
        axes = self._rng.choice(dimension, min(dimension, _MAX_SCANNED_AXES), replace=False)
        budget = _SCAN_FRACTION * self._options.screening_fraction * self._warmup_gradients
        # A constrained coordinate is on a log scale, where a long range can make an ODE stiff.
        target = self._reference.whitened_target or self._reference.model
        max_distances = np.where(getattr(target, "is_constrained", False), 1, _SCAN_RANGE) * self._wide_radii
        starts = scan_axes(catalog.optimizer, center, catalog.scales, max_distances, axes, budget)
        if len(starts) > 0:
            endpoints = catalog.optimizer.optimize_points(starts[:_MAX_SCAN_STARTS], is_local=True)
            is_high = endpoints.log_densities > center.log_density - catalog.max_height_gap
            catalog.add_endpoints(Endpoints(*(x[is_high] for x in endpoints)), is_derived=True)

    def run_full_search(self) -> None:
        """Add starts until there are enough for the optima found, and no mode of note was found just once."""
        catalog, options = self.catalog, self._options
        points = catalog.optimizer.evaluate_points(self._model_positions, is_model_position=True)
        for chain, optimum in enumerate(self._chain_optima):
            point = Point(points.positions[chain], self._model_positions[chain], points.log_densities[chain])
            if optimum is None and np.isfinite(point.log_density):
                self._chain_optima[chain] = optimum = Optimum(point)
                catalog.optima.append(optimum)
            if optimum:
                optimum.chain_point = point
        while True:
            self._exchange_labels()
            for mode in catalog.select_heavy_modes():
                self._wide_radii = np.maximum(self._wide_radii, _WIDE_FACTOR * abs(mode.fit.mean))
            required = options.starts_per_optimum * catalog.count_basins()
            budget = catalog.budget
            if self._estimate_missing_share() > options.max_missing_share:
                required, budget = max(required, 2 * self._start_count), _MAX_RARE_HIT_COUNT * budget
            affordable = int(self._start_count * budget / catalog.optimizer.gradient_count)
            count = min(required, affordable, 2 * self._start_count, options.max_starts) - self._start_count
            if count <= 0:
                return
            self._run_random_starts(count)
            if self._estimate_missing_share() > options.max_missing_share:
                self._run_mutations(count)

    @cached_property
    def _label_exchanges(self) -> np.ndarray:
        names = getattr(self._reference.model, "parameter_names", ())
        has_names = len(names) > 0 and self._reference.whitened_target is None
        return list_label_exchanges(names) if has_names else np.empty((0, 0), int)

    def _exchange_labels(self) -> None:
        """Fit the modes, and optimize from each heavy one with two labels exchanged, until none is new."""
        catalog = self.catalog
        while True:
            catalog.fit_modes()
            pending = [mode for mode in catalog.select_heavy_modes() if mode not in self._exchanged_modes]
            if not pending or len(self._label_exchanges) == 0:
                return
            for mode in pending:
                if catalog.optimizer.gradient_count > (_MAX_RARE_HIT_COUNT + 1) * catalog.budget:
                    break
                starts = mode.fit.location[self._label_exchanges]
                endpoints = catalog.optimizer.optimize_points(starts, is_local=True, is_model_position=True)
                catalog.add_endpoints(endpoints, is_derived=True)
            self._exchanged_modes.update(pending)

    def _run_mutations(self, count: int) -> None:
        """Optimize from high optima with one coordinate redrawn, which keeps the parts that already fit."""
        catalog = self.catalog
        points = sorted((x.point for x in catalog.optima), key=lambda x: -x.log_density)
        if len(points) > 1:
            optima = np.array([point.position for point in points])
            starts = mutate_optima(optima, catalog.scales, self._draw_starts(count), self._rng)
            catalog.add_endpoints(catalog.optimizer.optimize_points(starts), is_derived=True)

    def _estimate_missing_share(self) -> float:
        is_truncated = self._start_count < self._options.starts_per_optimum * self.catalog.count_basins()
        return self.catalog.estimate_missing_share(_MAX_RARE_HIT_COUNT if is_truncated else 1)

    def _draw_starts(self, count: int) -> np.ndarray:
        is_wide = (self._start_count + 1 + np.arange(count)) % self._options.wide_start_period == 0
        radii = np.where(is_wide[:, None], self._wide_radii, self._radius)
        return radii * self._rng.uniform(-1, 1, radii.shape)

    def _run_random_starts(self, count: int) -> None:
        if count > 0:
            self.catalog.add_endpoints(self.catalog.optimizer.optimize_points(self._draw_starts(count)))
            self._start_count += count

    def record_search(self, is_multimodal: bool) -> None:
        catalog = self.catalog
        values: dict[str, float] = {
            "starts": self._start_count,
            "gradients": catalog.gradient_count,
            "optima": catalog.count_basins(),
        }
        reason: Reason = "scheduled"
        if is_multimodal:
            missing_share = self._estimate_missing_share()
            reason = (
                "incomplete_search" if missing_share > self._options.max_missing_share else "several_optima"
            )
            values |= {"modes": len(catalog.select_modes()), "missing_share": missing_share}
        self._context.record_event("modes", self._chain, "search_modes", reason, **values)

    def restart_chains(self) -> None:
        """Restart each chain with jumps if there are several modes, and move it if its own is negligible."""
        context, modes = self._context, self.catalog.select_modes()
        fits = [mode.fit for mode in modes[: self._options.max_modes]]
        parameters = self._views[self._chain].transform_parameters.copy()
        for chain, (runner, optimum) in enumerate(zip(context.runners, self._chain_optima)):
            position = self._model_positions[chain]
            if optimum and optimum.mode and optimum.mode not in modes:
                gap = fits[0].log_mass - optimum.mode.fit.log_mass
                context.record_event("modes", chain, "move_to_mode", "negligible_mode", log_mass_gap=gap)
                position = fits[0].location
            elif len(fits) < 2:
                continue
            elif optimum and optimum.mode:
                position = optimum.mode.fit.location
            if len(fits) > 1:
                context.record_event("modes", chain, "enable_jumps", "several_modes", modes=len(fits))
            runner.restart_at(position)
            if len(fits) > 1:
                runner.enable_jumps(build_mode_table(fits), parameters)
