"""Fits the whitenings of a posterior's latent fields, and measures each with a short pilot chain."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.density.fields import FieldView
from stanlite.mcmc.adaptation.efficiency import Efficiency, estimate_ideal_step_count, measure_efficiency
from stanlite.mcmc.adaptation.field_modes import needs_own_start, search_field_modes
from stanlite.mcmc.fields.candidates import MAX_STEP_TAIL_ERROR, create_whitenings, measure_tail_error
from stanlite.mcmc.fields.laplace import MarginalFit, fit_laplace
from stanlite.mcmc.fields.selection import find_field_structure
from stanlite.mcmc.fields.tails import find_unresolved_tail
from stanlite.mcmc.fields.whitening import MOVING, Whitening
from stanlite.mcmc.initial_points import InitializationFailure
from stanlite.mcmc.integrators import LOBATTO, LOBATTO_STAGE_COUNT
from stanlite.mcmc.metric import estimate_step_cost
from stanlite.mcmc.runner import Runner
from stanlite.mcmc.whitened_target import WhitenedTarget

_PILOT_BLOCK = 20  # iterations between checks of a pilot's cost
_MIN_LOBATTO_GRADIENTS = 3 * LOBATTO_STAGE_COUNT  # in a transition, whose tree has at least three steps
_MIN_RADIUS = 2.0  # of the random starts, in the model's unconstrained space


class WhiteningCandidate(NamedTuple):
    target: WhitenedTarget
    cost: float  # of an effective draw
    starts: np.ndarray  # a row for each chain, in the coordinates of `target`


class FieldTrial:
    """The whitenings that can be fitted from the positions of `runners` within the cost `budget`."""

    def __init__(self, runners: Sequence[Runner], budget: float) -> None:
        self._reference, self._options = runners[0], runners[0].settings.adaptation.fields
        self._rng = np.random.Generator(self._reference.spawn_rng())
        self._costs: dict[WhitenedTarget, float] = {}
        self._variants: dict[WhitenedTarget, WhitenedTarget] = {}  # each target with its cheaper integrator
        self.has_unsupported_modes = False  # whether they ruled a view out
        self.is_unimodal = True  # whether a conclusive search found a single mode of notable mass
        # For each target, the position at which each chain must start, or None if it is in the basin of the
        # only mode.
        self._targets: dict[WhitenedTarget, list[np.ndarray | None]] = {}
        model, chains = self._reference.model, [runner.inspect_chain() for runner in runners]
        positions = np.array([chain.model_position[: model.dimension] for chain in chains])
        highest = int(np.argmax([chain.model_log_densities[chain.iteration - 1] for chain in chains]))
        # The sampler's coordinates differ from the model's only in effects, which have no bounds.
        draws = [chain.get_latest_positions(min(chain.window_length, _PILOT_BLOCK)) for chain in chains]
        with np.errstate(all="ignore"):
            for index, view in enumerate(model.get_field_views()):
                if view.is_suitable(np.vstack([positions, *draws])):
                    self._add_targets(index, view, None, positions, highest, budget)
                    break
                if extension := view.get_extension():
                    self._add_targets(index, extension.view, extension.bounds, positions, highest, budget)

    def _add_targets(
        self,
        view_index: int,
        view: FieldView,
        bounds: np.ndarray | None,
        positions: np.ndarray,
        highest: int,
        budget: float,
    ) -> None:
        """Fit `view` from the chains' `positions`, of which the one at `highest` has the highest density."""
        points, adaptation = view.from_model(positions), self._reference.settings.adaptation
        structure = find_field_structure(view, points[highest], self._rng, budget)
        if structure is None:
            return
        fits = [fit_laplace(view, structure, point, budget / len(points)) for point in points]
        modes, is_conclusive = search_field_modes(fits, self._generate_starts(view), adaptation, budget)
        if not modes:
            self.has_unsupported_modes |= any(fits)
            return
        starts = [x if needs_own_start(modes[0], fit) else None for fit, x in zip(fits, positions)]
        self.is_unimodal &= is_conclusive and len(modes) == 1 and all(start is None for start in starts)
        if len(modes) > 1:
            if bounds is not None:  # a mode may be outside them
                return
            mode_positions = view.to_model(np.array([mode.mode.point for mode in modes]))[0]
            starts = [mode_positions[chain % len(modes)] for chain in range(len(fits))]
        whitenings = create_whitenings(view, structure, modes[0], len(modes) == 1, bounds)
        if any(x.kind == MOVING and self._is_tail_lost(view, x, modes[0]) for x in whitenings):
            return
        for whitening in whitenings:
            self._targets[WhitenedTarget(self._reference.model, view_index, whitening)] = starts

    def _is_tail_lost(self, view: FieldView, whitening: Whitening, fit: MarginalFit) -> bool:
        """Return whether the chains' present coordinates reach a tail that `whitening` does not.

        They do if they are non-centered. Centered ones lose far more of it.
        """
        if (hyperparameters := find_unresolved_tail(whitening)) is None:
            return False
        model, points = self._reference.model, np.array([fit.mode.point] * 2)
        points[1, fit.marginal.structure.hyperparameters] = hyperparameters
        log_jacobians = view.to_model(points)[1]
        return not np.isclose(*log_jacobians) or any(name in model.effects for name in whitening.names)

    def _generate_starts(self, view: FieldView) -> Iterator[np.ndarray]:
        """Yield random points of `view`. As in the mode stage, some have twice the range."""
        reference = self._reference
        radius = max(reference.initializer.radius, _MIN_RADIUS)
        for count in itertools.count(1):
            is_wide = count % reference.settings.adaptation.modes.wide_start_period == 0
            position = (1 + is_wide) * radius * self._rng.uniform(-1, 1, reference.model.dimension)
            yield view.from_model(position[None])[0]

    def take_cheapest(self, max_cost: float) -> WhiteningCandidate | None:
        """Remove and return the target with the cheapest effective draw, if that is under `max_cost`."""
        best = None
        for target in self._targets:
            if self._costs.get(target, np.inf) == np.inf:
                step_cost = target.density.cost + estimate_step_cost(target.dimension, 0)
                if estimate_ideal_step_count(target.dimension) * step_cost > max_cost:
                    continue
                self._variants[target], self._costs[target] = self._choose_integrator(
                    target, max_cost / step_cost
                )
            if self._costs[target] < max_cost:
                best, max_cost = target, self._costs[target]
        if best is None:
            return None
        starts = [self._convert_start(best, position) for position in self._targets.pop(best)]
        return WhiteningCandidate(self._variants[best], max_cost, np.array(starts))

    def _convert_start(self, target: WhitenedTarget, position: np.ndarray | None) -> np.ndarray:
        if position is None:
            return self._rng.standard_normal(target.dimension)
        return target.from_model(position[None], self._rng)[0]

    def _choose_integrator(
        self, target: WhitenedTarget, max_step_count: float
    ) -> tuple[WhitenedTarget, float]:
        """Return `target` with the cheaper integrator, and the cost of an effective draw."""
        if (harmonic := self._run_pilot(target, max_step_count)) is None:
            return target, np.inf
        if harmonic.step_count > _MIN_LOBATTO_GRADIENTS:
            variant = target.with_integrator(LOBATTO)
            lobatto = self._run_pilot(variant, harmonic.step_count)
            if lobatto and lobatto.step_count < harmonic.step_count and lobatto.cost < harmonic.cost:
                return variant, lobatto.cost
        return target, harmonic.cost

    def _run_pilot(self, target: WhitenedTarget, max_step_count: float) -> Efficiency | None:
        """Return a pilot chain's efficiency, or None if it fails or needs far over `max_step_count`.

        A local factor gives way to a moving one, if there is one, when its pilot diverges or takes steps
        that are too long for its tails.
        """
        iteration_count = self._options.pilot_iterations
        settings = self._reference.settings._replace(
            iter_warmup=iteration_count,
            save_warmup=False,
            transitions=1,
            step_size=None,
            inv_metric=None,
            metric="diag_e",
        )
        reference, start = self._reference, self._convert_start(target, None)
        rng = np.random.SFC64(self._rng.integers(2**63))
        pilot = Runner(reference.model, settings, reference.initializer, rng)
        pilot.restart_on(target, start)
        pilot.load_loop(reference.load_loop())
        try:
            for stop in range(_PILOT_BLOCK, iteration_count + 1, _PILOT_BLOCK):
                pilot.run_until(stop)
                if pilot.inspect_chain().step_counts[:stop].sum() > max_step_count * iteration_count:
                    return None
        except InitializationFailure:
            return None
        chain = pilot.inspect_chain()
        if target.is_local and not all(x.is_local for x in self._targets):
            has_diverged = chain.step_size.target > settings.adapt_delta
            stage_size = chain.step_size.value / chain.stage_count
            if has_diverged or measure_tail_error(target.whitening) * stage_size**2 > MAX_STEP_TAIL_ERROR:
                return None
        return measure_efficiency([chain], target.density)
