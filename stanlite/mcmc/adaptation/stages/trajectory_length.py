"""The trajectory length stage: a smaller step size at the end of warm-up.

A trajectory of nearly a full period reflects the point, so variances mix slowly and R-hat is high.
"""

from stanlite.mcmc.adaptation.options import TrajectoryLengthOptions
from stanlite.mcmc.adaptation.stages.context import WarmupContext
from stanlite.mcmc.chain_view import compute_median


def propose_step_size(step_size: float, step_count: float, options: TrajectoryLengthOptions) -> float | None:
    """Return the step size at which `step_count` steps last `target_integration_time`.

    Returns None unless `step_size * step_count` is between that time and `max_integration_time`.
    """
    if options.target_integration_time < step_size * step_count < options.max_integration_time:
        return options.target_integration_time / step_count
    return None


def tune_trajectory_length(context: WarmupContext) -> None:
    """Finish warm-up, and give each chain its proposed step size, if it has one."""
    options, settings = context.options.trajectory_length, context.settings
    if not (
        options.enabled
        and settings.adaptation_iterations >= context.options.windows.min_stage_warmup
        and context.density.dimension >= options.min_dimension
        and settings.transitions is None
        and settings.adapts_step_size
        and len(context.runners[0].inspect_chain().modes.means) == 0
    ):
        return
    context.advance_to(settings.iter_warmup)
    for chain, view in enumerate(context.inspect_chains()):
        step_count = compute_median(view.step_counts[-options.baseline_iterations :]) / view.stage_count
        if step_size := propose_step_size(view.step_size.value, step_count, options):
            context.record_event(
                "trajectory_length",
                chain,
                "set_step_size",
                "long_trajectories",
                integration_time=view.step_size.value * step_count,
                step_size=step_size,
            )
            context.runners[chain].set_step_size(view.step_size._replace(value=step_size))
