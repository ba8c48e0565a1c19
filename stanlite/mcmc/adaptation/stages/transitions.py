"""The thinning stage: it sets the number of transitions per draw, from trials."""

import math

import numpy as np

from stanlite.mcmc.adaptation import thinning
from stanlite.mcmc.adaptation.events import Reason
from stanlite.mcmc.adaptation.stages.context import WarmupContext
from stanlite.mcmc.adaptation.step_size import reset_gain


def tune_transitions(context: WarmupContext) -> None:
    """If warm-up's draws are autocorrelated, repeat its second half with more transitions per iteration.

    Those draws include drift and poor metrics, so only a trial decides. Each trial has at least twice the
    transitions of the last, so together they cost at most one warm-up at the limit on transitions.
    They are futile if the need is far above that limit, or above it and a trial did not shorten the time.
    """
    options, settings = context.options.thinning, context.settings
    is_short = settings.adaptation_iterations < context.options.windows.min_stage_warmup
    if not options.enabled or settings.transitions or is_short:
        return
    stop = settings.iter_warmup
    start, target_time = stop // 2, options.target_autocorrelation_time
    context.advance_to(stop)
    leaf_counts = np.array([x.step_counts[start:stop] / x.stage_count for x in context.inspect_chains()])
    incomplete_fraction = thinning.compute_incomplete_fraction(leaf_counts)
    is_stiff = incomplete_fraction > options.max_incomplete_fraction
    time, max_transitions = _measure_mixing(context, start, stop)
    time_factor = options.stiff_time_factor if is_stiff else 1.0
    transitions, required, is_futile = 1, time_factor * time / target_time, False
    while transitions < required and 2 * transitions <= max_transitions and not is_futile:
        transitions = min(max(math.ceil(required), 2 * transitions), options.max_growth * transitions)
        transitions = min(transitions, max_transitions)
        if is_stiff:
            _raise_target_acceptance(context, incomplete_fraction)
        for chain, runner in enumerate(context.runners):
            values = {"transitions": transitions, "autocorrelation_time": time}
            context.record_event("thinning", chain, "try_transitions", "autocorrelation", **values)
            runner.rewind_warmup(start)
            runner.set_transitions(transitions)
        context.advance_to(stop)
        previous_time = time
        time, max_transitions = _measure_mixing(context, start, stop)
        required = thinning.compute_required_transitions(transitions, time, target_time)
        is_futile = required > options.max_transitions * (options.max_growth if time < previous_time else 1)
    if transitions > 1:
        count = 1 if is_futile else min(max(round(time_factor * required), 1), max_transitions)
        reason: Reason = "no_gain" if is_futile else "autocorrelation"
        for chain, runner in enumerate(context.runners):
            values = {"transitions": count, "autocorrelation_time": time}
            context.record_event("thinning", chain, "set_transitions", reason, **values)
            runner.set_transitions(count)


def _measure_mixing(context: WarmupContext, start: int, stop: int) -> tuple[float, int]:
    """Return the autocorrelation time from iteration `start` to `stop`, and the limit on transitions."""
    options, views = context.options.thinning, context.inspect_chains()
    draw_count = min(stop - start, *(view.window_length for view in views))
    positions = np.stack([view.get_latest_positions(draw_count) for view in views])
    return (
        thinning.estimate_autocorrelation_time(positions, options.batch_count),
        thinning.get_max_transitions(
            np.array([view.step_counts[start:stop] for view in views]).mean(), options
        ),
    )


def _raise_target_acceptance(context: WarmupContext, incomplete_fraction: float) -> None:
    """Target smaller steps, which shorten a chain's stay in a region of high curvature."""
    target = context.options.step_size.max_target_acceptance
    for chain, view in enumerate(context.inspect_chains()):
        if context.settings.adapts_step_size and view.step_size.target < target:
            values = {"incomplete_fraction": incomplete_fraction, "target": target}
            context.record_event("thinning", chain, "raise_target_acceptance", "stiffness", **values)
            context.runners[chain].set_step_size(reset_gain(view.step_size._replace(target=target), 0.0))
