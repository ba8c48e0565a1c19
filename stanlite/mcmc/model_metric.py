"""Fits an inverse metric in the model's coordinates, for chains that moved in rescaled ones."""

import numpy as np

from stanlite.backends import native
from stanlite.backends.batch import Batch
from stanlite.density.interface import Density
from stanlite.errors import StanliteError
from stanlite.mcmc.adaptation import fisher
from stanlite.mcmc.adaptation.metric_rank import get_max_rank
from stanlite.mcmc.adaptation.options import MetricOptions, WindowOptions
from stanlite.mcmc.metric import Metric, compute_stored_inverses, create_unit_metric, stack_metrics
from stanlite.mcmc.vectors import Rng, allocate_padded_rows
from stanlite.utils import cache

MIN_DRAW_COUNT = 20


def _fit_window(metric: Metric, window: fisher.Window, size: int, gradient_cost: float, rng: Rng) -> None:
    fisher.fit_metric(metric, window, size, gradient_cost, rng)


def fit_inverse_metrics(density: Density, draws: np.ndarray, form: str) -> np.ndarray:
    """Apply warm-up's estimator to `draws`, of shape (chains, draws, dimension).

    `form` is a value of the option `metric`. The result has the shape of `Fit.inv_metric`.
    """
    _, draw_count, dimension = draws.shape
    if draw_count < MIN_DRAW_COUNT:
        raise StanliteError(
            f"the inv_metric of a rescaled run comes from its draws, but a chain has only {draw_count}",
            hint=f"keep at least {MIN_DRAW_COUNT}, or sample with reparameterize=False",
        )
    draws = draws[:, :: -(-draw_count // WindowOptions().max_length)]
    count, max_rank = draws.shape[1], get_max_rank(dimension, form, MetricOptions())
    size, cost = min(max_rank, count // 4), np.inf if form == "dense_e" else float(density.cost)
    positions, gradients = allocate_padded_rows(2 * count, dimension).reshape(2, count, -1)
    window, rng = fisher.Window(positions, gradients, count, count), np.random.SFC64(0)
    metrics, evaluate = [create_unit_metric(dimension, size) for _ in draws], Batch(density)
    cache_key = cache.get_installation_directory(), None
    fit = native.compile_function(
        _fit_window, metrics[0], window, size, cost, rng, any_size=True, cache=cache_key
    )
    for metric, chain_draws in zip(metrics, draws):
        positions[:, :dimension], gradients[:, :dimension] = chain_draws, evaluate(chain_draws)[1]
        fit(metric, window, size, cost, rng)
    return compute_stored_inverses(*stack_metrics(metrics).values())
