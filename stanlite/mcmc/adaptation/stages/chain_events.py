"""Records the interventions of the compiled loop, by comparing a chain's state before and after it runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stanlite.density.group_effects import Effect
from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.adaptation.reparameterization import GroupEffectTransform
from stanlite.mcmc.adaptation.stages.context import WarmupContext
from stanlite.mcmc.checkpoint import Entries

_COMPARED_KEYS = ("target_acceptance", "optimization_gain", "next_transform_fit", "transform_parameters")


@contextmanager
def record_chain_events(context: WarmupContext, chains: Sequence[int]) -> Iterator[None]:
    """Record what the loop does to `chains` within the block, at the iteration where the block ends."""
    previous_states = [_copy_state(context, chain) for chain in chains]
    yield
    for chain, previous in zip(chains, previous_states):
        state = _copy_state(context, chain)
        if state["optimization_gain"] > previous["optimization_gain"]:
            values = {"log_density_gain": float(state["optimization_gain"])}
            context.events.append(WarmupEvent("initialization", chain, 0, "optimize", "far_start", values))
        if state["next_transform_fit"] != previous["next_transform_fit"]:
            _record_effects(context, chain, previous, state)
        if (target := float(state["target_acceptance"])) > previous["target_acceptance"]:
            context.record_event("step_size", chain, "raise_target_acceptance", "divergence", target=target)


def _copy_state(context: WarmupContext, chain: int) -> Entries:
    entries = context.runners[chain].save_state(include_warmup=False)
    return {key: entries[key].copy() for key in _COMPARED_KEYS if key in entries}


def _record_effects(context: WarmupContext, chain: int, previous: Entries, state: Entries) -> None:
    """The first fit rescales every group effect, and a later one may undo that."""
    transform = context.runners[chain].inspect_chain().transform
    if not isinstance(transform, GroupEffectTransform):
        return
    is_first_fit = previous["next_transform_fit"] == transform.first_fit
    for index, row in enumerate(transform.effects.tolist()):
        start = Effect(*row).start
        if is_first_fit:
            context.record_event("reparameterization", chain, "rescale", "scheduled", coordinate=start)
        was_rescaled = is_first_fit or previous["transform_parameters"][index]
        if was_rescaled and not state["transform_parameters"][index]:
            context.record_event("reparameterization", chain, "undo_rescaling", "no_gain", coordinate=start)
