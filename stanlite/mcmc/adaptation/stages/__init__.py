"""Warm-up of all chains together, as a sequence of stages.

A stage is a function of a `WarmupContext`. It advances chains, inspects them, restarts or retunes them
through the methods of their runners, and records an event for each intervention. Chains are compared only at
fixed iterations, so draws do not depend on timing. Within a chain, the compiled loop adapts the step size,
the metric and the coordinates.
"""

from collections.abc import Callable, Sequence

from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.adaptation.stages.chain_events import record_chain_events
from stanlite.mcmc.adaptation.stages.context import AdvanceChains, WarmupContext
from stanlite.mcmc.adaptation.stages.fields import choose_coordinates
from stanlite.mcmc.adaptation.stages.modes import join_modes
from stanlite.mcmc.adaptation.stages.start import initialize_chains
from stanlite.mcmc.adaptation.stages.trajectory_length import tune_trajectory_length
from stanlite.mcmc.adaptation.stages.transitions import tune_transitions
from stanlite.mcmc.runner import Runner

STAGES: Sequence[Callable[[WarmupContext], None]] = (
    initialize_chains,
    choose_coordinates,
    join_modes,
    tune_transitions,
    tune_trajectory_length,
)


def run_warmup(
    runners: Sequence[Runner], advance_chains: AdvanceChains, thread_count: int = 1
) -> list[WarmupEvent]:
    """Take `runners` to the end of warm-up, and return the events in order."""

    def advance_and_record(chains: Sequence[int], iteration: int) -> None:
        with record_chain_events(context, chains):
            advance_chains(chains, iteration)

    context = WarmupContext(runners, advance_and_record, thread_count)
    for run_stage in STAGES:
        run_stage(context)
    context.advance_to(context.settings.iter_warmup)
    return context.events
