"""Chooses the dimension of the subspace in which a fit of the metric estimates correlations."""

from stanlite.mcmc.adaptation.fisher import estimate_fit_cost
from stanlite.mcmc.adaptation.options import MetricOptions
from stanlite.mcmc.metric import Metric


def get_max_rank(dimension: int, metric: str, options: MetricOptions) -> int:
    """Return the maximum rank for the value `metric` of the option of that name."""
    automatic_rank = min(dimension, options.max_rank, options.max_element_count // dimension)
    return {"auto": automatic_rank, "dense_e": dimension}.get(metric, 0)


def choose_subspace_size(
    metric: Metric, max_rank: int, draw_count: int, budget: float, options: MetricOptions
) -> int:
    """Return the full dimension, a size above the rank of `metric`, or 0 for a diagonal fit.

    It is the largest size that `draw_count` draws determine, and whose fit costs at most `budget`.
    """
    dimension = metric.dimension
    if (
        dimension <= min(max_rank, draw_count - 3)
        and estimate_fit_cost(dimension, draw_count, dimension) <= budget
    ):
        return dimension
    size = min(min(2 * metric.rank + options.rank_increment, dimension), min(max_rank, draw_count // 2))
    while size > 0 and estimate_fit_cost(dimension, draw_count, size) > budget:
        size -= 1
    return size if size >= max(metric.rank, 2) else 0
