"""What the stages of warm-up share."""

from collections.abc import Callable, Collection, Sequence

from stanlite.density.interface import Density
from stanlite.mcmc.adaptation.events import Action, Reason, WarmupEvent
from stanlite.mcmc.chain_view import ChainView
from stanlite.mcmc.runner import Runner

AdvanceChains = Callable[[Sequence[int], int], None]
"""Runs the chains with the given indexes to an iteration, on threads or on an executor."""


class WarmupContext:
    """The chains, their shared settings and the event log."""

    def __init__(
        self, runners: Sequence[Runner], advance_chains: AdvanceChains, thread_count: int = 1
    ) -> None:
        self.thread_count = thread_count  # that a stage may use for its own work
        self.runners, self._advance_chains = runners, advance_chains
        self.settings = runners[0].settings
        self.options = self.settings.adaptation
        self.events: list[WarmupEvent] = []
        self.is_unimodal = False  # whether a stage before the mode stage searched, and found a single mode

    @property
    def density(self) -> Density:
        return self.runners[0].density

    def advance_to(self, iteration: int) -> None:
        """Run each chain that has not completed `iteration` iterations since its last restart."""
        pending = [
            chain
            for chain, view in enumerate(self.inspect_chains())
            if not view.is_initialized or view.iteration < iteration
        ]
        if pending:
            self._advance_chains(pending, iteration)

    def inspect_chains(self) -> list[ChainView]:
        return [runner.inspect_chain() for runner in self.runners]

    def record_event(self, stage: str, chain: int, action: Action, reason: Reason, **values: float) -> None:
        """Log an event at the current iteration of `chain`. Call it before the action."""
        iteration = self.runners[chain].inspect_chain().iteration
        numbers = {name: float(value) for name, value in values.items()}
        self.events.append(WarmupEvent(stage, chain, iteration, action, reason, numbers))

    def count_events(self, chain: int, actions: Collection[Action]) -> int:
        return sum(event.chain == chain and event.action in actions for event in self.events)
