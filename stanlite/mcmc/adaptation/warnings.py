"""The warnings of a run that derive from warm-up."""

from collections.abc import Iterable, Sequence

import numpy as np

from stanlite.mcmc.adaptation.events import WarmupEvent

MIN_ACCEPTANCE, MAX_ACCEPTANCE = 0.1, 0.975  # a step size schedule that ends outside these gets a warning


def _is_restart_from_mode(event: WarmupEvent) -> bool:
    return event.reason == "negligible_mode" or event.action == "join"


def shows_other_modes(events: Iterable[WarmupEvent]) -> bool:
    """Return whether `events` show several modes, or that a chain left a mode or joined another chain."""
    return any(event.reason == "several_modes" or _is_restart_from_mode(event) for event in events)


def describe_events(events: Sequence[WarmupEvent]) -> list[str]:
    """Return a warning if the search for modes was incomplete, or if there are modes and was no search."""
    for event in events:
        if event.reason == "incomplete_search":
            return [
                f"The search for modes found {event.values['optima']:.0f} optima in "
                f"{event.values['starts']:.0f} starts, and new ones were still appearing, so the draws may "
                "miss a major mode. Compare runs with other seeds, break the model's symmetries, or use "
                'algorithm="tempering".'
            ]
        if event.reason == "several_optima":
            return []
    chains = {event.chain for event in events if _is_restart_from_mode(event)}
    if not chains:
        return []
    return [
        f"Warm-up restarted chain {' and '.join(str(chain + 1) for chain in sorted(chains))} from a region "
        "whose probability it estimated to be negligible. The posterior may have several modes, and the "
        "draws may miss a major one. Compare runs with more chains and other inits."
    ]


def describe_schedule_acceptance(acceptance_rates: np.ndarray) -> list[str]:
    """Return a warning for each extreme row mean of `acceptance_rates`, which is shaped (chains, draws)."""
    if acceptance_rates.size == 0:
        return []
    return [
        f"Chain {chain + 1} accepts at a rate of {rate:.2f}, so the final value of its step_size schedule is "
        "far from optimal. Change the schedule, or omit step_size to let warm-up adapt it."
        for chain, rate in enumerate(acceptance_rates.mean(axis=1))
        if not MIN_ACCEPTANCE < rate < MAX_ACCEPTANCE
    ]
