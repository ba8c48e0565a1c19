"""Warm-up of tempered chains. Ladders are never compared or restarted, so that they stay independent."""

import math
from collections.abc import Sequence

import numpy as np

from stanlite.mcmc.adaptation.events import Reason, WarmupEvent
from stanlite.mcmc.adaptation.stages.context import AdvanceChains, WarmupContext
from stanlite.mcmc.adaptation.stages.start import initialize_chains
from stanlite.mcmc.adaptation.step_size import reset_gain
from stanlite.mcmc.runner import Runner
from stanlite.mcmc.tempering.summary import LadderSummary, get_ladders, stack_ladder_entries
from stanlite.mcmc.tempering.tuning import MAX_KEPT_REVERSALS, get_last_round_end, is_round_end

TARGET_ROUND_TRIPS_PER_DRAW = 0.2
MAX_SCANS_PER_DRAW = 32
BATCH_COUNT = 4  # per chain, for the autocorrelation time


def collect_ladder_arrays(runners: Sequence[Runner]) -> dict[str, np.ndarray]:
    """Return the arrays that a run stores about the ladders of `runners`."""
    return stack_ladder_entries([runner.save_state(include_warmup=False) for runner in runners])


def run_tempering_warmup(
    runners: Sequence[Runner], advance_chains: AdvanceChains, thread_count: int = 1
) -> list[WarmupEvent]:
    """Take `runners` to the end of warm-up, choose the scans per draw, and return the events in order."""
    context = WarmupContext(runners, advance_chains, thread_count)
    initialize_chains(context)
    last_round_end = get_last_round_end(context.settings.adaptation_iterations)
    for scan_count in range(last_round_end + 1):
        if is_round_end(scan_count, last_round_end):
            context.advance_to(scan_count)
            for runner in runners:  # the kernel does the same for the other rungs
                runner.set_step_size(reset_gain(runner.inspect_chain().step_size, MAX_KEPT_REVERSALS))
    if last_round_end > 0 and context.settings.transitions is None:
        _tune_scans_per_draw(context)
    context.advance_to(context.settings.iter_warmup)
    return context.events


def _tune_scans_per_draw(context: WarmupContext) -> None:
    """Finish warm-up, and set the transitions per draw from the round trips and the autocorrelation."""
    context.advance_to(context.settings.iter_warmup - 1)  # the last iteration resets the swap statistics
    interval = estimate_round_trip_interval(get_ladders(collect_ladder_arrays(context.runners)))
    context.advance_to(context.settings.iter_warmup)
    traces = np.array(
        [runner.save_state(include_warmup=True)["posterior_trace"] for runner in context.runners]
    )
    time = estimate_autocorrelation_time(traces)
    scan_counts: dict[Reason, float] = {
        "round_trips": TARGET_ROUND_TRIPS_PER_DRAW * interval,
        "autocorrelation": time / context.options.thinning.target_autocorrelation_time,
    }
    reason = max(scan_counts, key=scan_counts.__getitem__)
    count = math.ceil(min(scan_counts[reason], MAX_SCANS_PER_DRAW))
    for chain, runner in enumerate(context.runners):
        values = {"transitions": count, "scans_per_round_trip": interval, "autocorrelation_time": time}
        context.record_event("tempering", chain, "set_transitions", reason, **values)
        runner.set_transitions(count)


def estimate_round_trip_interval(ladders: Sequence[LadderSummary]) -> float:
    """Return the mean scans between a chain's round trips: as observed, but at least the ideal interval.

    The ideal is that of the ladders' rejection rates if each transition gave an independent draw.
    """
    rates = np.concatenate([ladder.rejection_rates for ladder in ladders])
    ideal = 2.0 + 2.0 * float(np.sum(rates / np.maximum(1.0 - rates, 1e-6))) / len(ladders)
    observed = sum(ladder.scans for ladder in ladders) / (1 + sum(ladder.round_trips for ladder in ladders))
    return max(ideal, observed)


def estimate_autocorrelation_time(traces: np.ndarray) -> float:
    """Return the largest autocorrelation time of a coordinate, for `traces` of (chains, scans, dimension).

    Round trips miss slow mixing into a mode that few of them reach. A batch of b scans keeps a share v of the
    variance, and b·v / (1 - v) approximates the time even if it exceeds b. Returns 0 for too few scans.
    """
    chain_count, scan_count, dimension = traces.shape
    batch_length = scan_count // BATCH_COUNT
    if batch_length < 2:
        return 0.0
    batches = traces[:, -BATCH_COUNT * batch_length :].reshape(chain_count * BATCH_COUNT, -1, dimension)
    between, within = batches.mean(axis=1).var(axis=0), batches.var(axis=1).mean(axis=0)
    ratios = np.divide(between, within, out=np.zeros(dimension), where=within > 0)
    return batch_length * float(ratios.max())
