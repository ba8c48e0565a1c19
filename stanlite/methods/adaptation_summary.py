"""Collects what warm-up chose for a finished run, and the warnings that its chains give cause for."""

from collections.abc import Sequence

import numpy as np

from stanlite.evaluation.posterior import Posterior
from stanlite.info import Info
from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.adaptation.warnings import describe_events, describe_schedule_acceptance
from stanlite.mcmc.metric import stack_metrics
from stanlite.mcmc.runner import Runner
from stanlite.results.io.store import Groups


def summarize_adaptation(
    model: Posterior, runners: Sequence[Runner], events: list[WarmupEvent], info: Info, groups: Groups
) -> tuple[Info, dict[str, np.ndarray], list[str]]:
    """Return `info` with warm-up's choices, the arrays to add to `groups["sampler"]`, and the warnings."""
    views, warnings = [runner.inspect_chain() for runner in runners], list[str]()
    adapted = {"step_size": np.array([view.step_size.value for view in views])}
    adapted |= stack_metrics([view.metric for view in views])
    if target := runners[0].whitened_target:
        rescaled = [name for name in target.whitening.names if name in info.parameters]
        info = info._replace(whitening=target.whitening.kind)
    else:
        parameters = np.array([view.transform_parameters for view in views])
        flags = parameters[:, : len(model.effects)]  # non-zero if an effect is rescaled
        if flags.any():
            adapted["transform_parameters"] = parameters
        rescaled = [name for name, column in zip(model.effects, flags.T) if column.any()]
    stored_events = [event._asdict() for event in events]
    info = info._replace(rescaled=rescaled, transitions=views[0].transitions, warmup_events=stored_events)
    if len(views[0].modes.means) > 0:
        from stanlite.mcmc.modes.report import check_jumps
        from stanlite.methods.mode_summary import classify_draws, summarize_modes

        tables = [view.modes for view in views]
        info = info._replace(modes=summarize_modes(model, tables, target))
        warnings += check_jumps(tables)
        if (positions := groups["sampler"].get("position")) is not None:
            adapted["mode"] = classify_draws(model, tables, positions, rescaled, target)
    warnings += describe_events(events)
    stats = {name: values[:, info.saved_warmup :] for name, values in groups["stats"].items()}
    if stats["diverging"].any() or stats["rejected"].any():
        warnings += model.describe_support_mismatches()
    if info.options["algorithm"] == "tempering":
        from stanlite.mcmc.tempering.summary import check_round_trips, get_ladders
        from stanlite.mcmc.tempering.warmup import collect_ladder_arrays

        adapted |= collect_ladder_arrays(runners)
        warnings += check_round_trips(get_ladders(adapted))
    if runners[0].settings.schedule:
        warnings += describe_schedule_acceptance(stats["acceptance_rate"])
    return info, adapted, warnings
