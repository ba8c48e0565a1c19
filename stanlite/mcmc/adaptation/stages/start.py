"""The initialization stage. The compiled loop does the same work whenever a later stage restarts a chain."""

from stanlite.mcmc.adaptation.stages.context import WarmupContext


def initialize_chains(context: WarmupContext) -> None:
    """Find each chain's initial point, improve it by L-BFGS, and choose the first metric and step size."""
    context.advance_to(0)
    for chain, view in enumerate(context.inspect_chains()):
        context.record_event(
            "initialization",
            chain,
            "initialize",
            "scheduled",
            log_density=view.log_density,
            step_size=view.step_size.value,
        )
