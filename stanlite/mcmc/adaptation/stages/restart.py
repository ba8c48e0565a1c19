"""The restart stage: chains that are stuck, or in a region of negligible probability, start again."""

from stanlite.mcmc.adaptation.events import Action, Reason
from stanlite.mcmc.adaptation.regions import Region, measure_regions
from stanlite.mcmc.adaptation.stages.context import WarmupContext


def restart_outlier_chains(context: WarmupContext) -> None:
    """Compare the chains at two iterations, and restart outliers until none is left or none may restart.

    Modes of comparable probability keep their chains, so R-hat shows them.
    """
    options, iteration_count = context.options.restart, context.settings.adaptation_iterations
    if not options.enabled:
        return
    last_comparison = iteration_count // options.last_divisor
    for iteration in (iteration_count // options.first_divisor, last_comparison):
        if iteration >= context.options.windows.min_stage_warmup // options.last_divisor:
            context.advance_to(iteration)
            while _restart_outliers(context, last_comparison - iteration):
                context.advance_to(iteration)


def classify_outlier(region: Region, best: Region, remaining_iterations: int) -> Reason | None:
    """Return why the chain in `region` must restart, or None if it may reach `best` in time."""
    if not region.is_negligible_beside(best):
        return None
    if region.mean_log_density + remaining_iterations * region.log_density_slope > best.mean_log_density:
        return None
    if not region.is_separated_from(best):
        return "stuck" if region.is_stuck else "negligible_region"
    return "negligible_mode"


def _restart_outliers(context: WarmupContext, remaining_iterations: int) -> bool:
    """Restart each outlier, and return whether there was any.

    After `max_restarts`, a chain joins the best one, if a second chain reached that log density on its own.
    """
    options, regions = context.options.restart, measure_regions(context.runners)
    best = max(regions, key=lambda region: region.mean_log_density)
    gaps = {
        chain: best.mean_log_density - region.mean_log_density
        for chain, region in enumerate(regions)
        if not context.count_events(chain, ["join"])
    }
    is_best_confirmed = sum(gap < best.margin for gap in gaps.values()) > 1
    if any(event.reason == "negligible_mode" for event in context.events):
        remaining_iterations = 0  # waiting only prevents a false warning, and there is a warning already
    event_count = len(context.events)
    for chain, gap in gaps.items():
        reason = classify_outlier(regions[chain], best, remaining_iterations)
        action: Action = (
            "restart" if context.count_events(chain, ["restart"]) < options.max_restarts else "join"
        )
        if reason is None or (action == "join" and not is_best_confirmed):
            continue
        context.record_event("restart", chain, action, reason, log_density_gap=gap, margin=best.margin)
        if action == "join":
            context.runners[chain].restart_at(best.position)
        else:
            context.runners[chain].restart_chain()
    return len(context.events) > event_count
