"""The field stage: it whitens latent Gaussian fields where that lowers the counted cost of a draw."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from stanlite.density.interface import Density, evaluate_density
from stanlite.errors import DomainError
from stanlite.mcmc.adaptation.efficiency import Efficiency, estimate_ideal_step_count, measure_efficiency
from stanlite.mcmc.adaptation.events import Reason
from stanlite.mcmc.adaptation.stages.context import WarmupContext
from stanlite.mcmc.adaptation.stages.restart import restart_outlier_chains
from stanlite.mcmc.adaptation.warnings import shows_other_modes
from stanlite.mcmc.chain_builder import MIN_REPARAMETERIZATION_WARMUP
from stanlite.mcmc.initial_points import InitializationFailure
from stanlite.utils.optional_work import suppress_failure

if TYPE_CHECKING:
    from stanlite.mcmc.adaptation.field_trial import FieldTrial, WhiteningCandidate

_DEFAULT_DRAW_COUNT = 1000
_START_SCALES = (1.0, 0.7, 0.4, 0.0)


def choose_coordinates(context: WarmupContext) -> None:
    """Compare the chains' coordinates with whitened ones, before and after the restart stage."""
    options, settings = context.options.fields, context.settings
    if not (
        options.enabled
        and settings.reparameterize
        and settings.adapts_step_size
        and settings.metric != "unit_e"
        and settings.iter_warmup >= MIN_REPARAMETERIZATION_WARMUP
        and context.density.dimension >= options.min_dimension
    ):
        restart_outlier_chains(context)
        return
    choice = _CoordinateChoice(context)
    choice.compare_at(min(options.first_iteration, settings.iter_warmup // 2), options.min_early_gain)
    restart_outlier_chains(context)
    is_whitened = context.runners[0].whitened_target is not None
    # Restarts hide modes from the trial, so only the mode stage can search for those.
    if is_whitened or not shows_other_modes(context.events):
        choice.compare_at(settings.iter_warmup, options.min_early_gain if is_whitened else 1.0)


def _shrink_into_domain(density: Density, start: np.ndarray) -> np.ndarray:
    """Return the whitened `start`, moved towards the mode at 0 if the program rejects it."""
    evaluator = density.create_evaluator()
    for scale in _START_SCALES:
        with suppress(DomainError):
            value, gradient = evaluate_density(evaluator, scale * start)
            if np.isfinite(value) and np.isfinite(gradient).all():
                return scale * start
    raise InitializationFailure(start)


class _CoordinateChoice:
    """Runs one trial of the whitenings, once the chains are costly, and switches to the cheapest."""

    def __init__(self, context: WarmupContext) -> None:
        self._context, self._options = context, context.options.fields
        self._trial: FieldTrial | None = None
        self._has_failed = False

    def compare_at(self, iteration: int, min_gain: float) -> None:
        """Switch if a candidate divides the cost of an effective draw by `min_gain`."""
        context = self._context
        context.advance_to(iteration)
        current = measure_efficiency(context.inspect_chains(), context.density)
        if self._has_failed or (self._trial is None and not self._is_worth_trial(current, min_gain)):
            return
        candidate, self._has_failed = None, True
        with suppress_failure("the trial of whitening"):
            candidate, self._has_failed = self._find_candidate(current, min_gain), False
        if candidate:
            self._switch_to(candidate, current)
        else:
            context.record_event("fields", 0, "keep_coordinates", self._get_reason(), cost=current.cost)

    def _get_reason(self) -> Reason:
        if self._has_failed:
            return "failed_trial"
        return "several_modes" if self._trial and self._trial.has_unsupported_modes else "lower_cost"

    def _find_candidate(self, current: Efficiency, min_gain: float) -> "WhiteningCandidate | None":
        from stanlite.mcmc.adaptation.field_trial import FieldTrial

        if self._trial is None:
            budget = self._options.budget_fraction * self._project_run_cost(current)
            self._trial = FieldTrial(self._context.runners, budget)
        candidate = self._trial.take_cheapest(current.cost / min_gain)
        if candidate is None:
            return None
        starts = [_shrink_into_domain(candidate.target.density, start) for start in candidate.starts]
        return candidate._replace(starts=np.array(starts))

    def _project_run_cost(self, efficiency: Efficiency) -> float:
        """Return the cost of a run of the default length. `iter_sampling` must not change any draw."""
        target_time = self._context.options.thinning.target_autocorrelation_time
        draw_count = _DEFAULT_DRAW_COUNT * len(self._context.runners)
        return draw_count * max(efficiency.iteration_cost, efficiency.cost / target_time)

    def _is_worth_trial(self, efficiency: Efficiency, min_gain: float) -> bool:
        """Return whether neither the ideal step count nor the trial's fixed cost rules out a gain."""
        context, options = self._context, self._options
        gradient_count = efficiency.step_count * efficiency.autocorrelation_time
        ideal_count = estimate_ideal_step_count(context.density.dimension)
        remaining_count = sum(context.settings.iter_warmup - x.completed_iterations for x in context.runners)
        is_cheap_to_defer = 0 < remaining_count * efficiency.iteration_cost < options.fixed_cost
        cost_ratio = options.min_early_cost_ratio if is_cheap_to_defer else options.min_step_ratio
        return (
            gradient_count > max(min_gain, options.min_step_ratio) * ideal_count
            and self._project_run_cost(efficiency) > cost_ratio * options.fixed_cost
            and bool(context.runners[0].model.get_field_views())
        )

    def _switch_to(self, candidate: "WhiteningCandidate", current: Efficiency) -> None:
        context = self._context
        for chain, (runner, start) in enumerate(zip(context.runners, candidate.starts)):
            context.record_event(
                "fields", chain, "whiten", "lower_cost", cost=candidate.cost, previous_cost=current.cost
            )
            runner.restart_on(candidate.target, start)
        # Far from their mode, local coordinates have spurious optima, so a conclusive trial suffices.
        context.is_unimodal = candidate.target.is_local and bool(self._trial and self._trial.is_unimodal)
