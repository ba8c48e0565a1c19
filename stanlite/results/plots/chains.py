"""The chains side by side: traces and ranks."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from stanlite.results.draws import Draws
from stanlite.results.plots import common
from stanlite.results.plots.options import PlotOptions
from stanlite.results.plots.scalars import Scalar

_RANK_BIN_COUNT = 100
_ENVELOPE_PROBABILITY = 0.99
_SIMULATION_COUNT = 4000


def draw_trace(fit: Draws, scalars: Sequence[Scalar], options: PlotOptions) -> Figure:
    figure, panels = common.create_grid([scalar.label for scalar in scalars])
    iterations = np.arange(1, fit.num_draws + 1)
    divergences = iterations[np.nonzero(fit.sample_stats.get("diverging", [[]]))[1]]
    for axes, scalar in zip(panels, scalars):
        style = "steps-mid" if scalar.is_integer else "default"
        for chain, draws in enumerate(scalar.draws, 1):
            label = f"chain {chain}" if fit.chains <= 10 else ""  # the color cycle has 10 entries
            axes.plot(iterations, draws, linewidth=0.6, alpha=0.7, drawstyle=style, label=label)
        if len(divergences):
            transform = axes.get_xaxis_transform()
            axes.vlines(divergences, 0, 0.06, color="black", transform=transform, label="divergence")
        if scalar.reference is not None:
            axes.axhline(scalar.reference, **common.REFERENCE_STYLE)
        common.set_ticks(axes.yaxis, scalar.is_integer)
        axes.set(xlim=(0, fit.num_draws), xlabel="draw")
    return figure


def simulate_envelope(chain_count: int, draw_count: int, bin_sizes: np.ndarray) -> np.ndarray:
    """Return the half-width, at each bin's end, of a band that holds the rank ECDFs of all chains at once.

    It assumes independent draws (Säilynoja, Bürkner and Vehtari 2022). ArviZ's simulation takes seconds.
    """
    fractions = np.cumsum(bin_sizes) / bin_sizes.sum()
    counts = np.random.default_rng(0).multivariate_hypergeometric(bin_sizes, draw_count, _SIMULATION_COUNT)
    scale = np.sqrt(fractions * (1 - fractions))
    deviations = abs(counts.cumsum(axis=1) / draw_count - fractions)[:, :-1] / scale[:-1]
    return scale * np.quantile(deviations.max(axis=1), _ENVELOPE_PROBABILITY ** (1 / chain_count))


def draw_rank(fit: Draws, scalars: Sequence[Scalar], options: PlotOptions) -> Figure:
    """Draw each chain's ECDF of ranks, minus the uniform one. Ties get random ranks."""
    figure, panels = common.create_grid([scalar.label for scalar in scalars])
    count, rng = fit.chains * fit.num_draws, np.random.default_rng(0)
    edges = np.unique(np.linspace(0, count, _RANK_BIN_COUNT + 1).astype(int))
    fractions, envelope = (
        edges / count,
        np.r_[0, simulate_envelope(fit.chains, fit.num_draws, np.diff(edges))],
    )
    for axes, scalar in zip(panels, scalars):
        label = f"{_ENVELOPE_PROBABILITY:.0%} envelope of independent draws"
        axes.fill_between(fractions, -envelope, envelope, color="0.9", label=label)
        sorted_chains = np.lexsort((rng.random(count), scalar.draws.ravel())) // fit.num_draws
        for chain in range(fit.chains):
            ecdf = np.searchsorted(np.flatnonzero(sorted_chains == chain), edges) / fit.num_draws
            axes.plot(fractions, ecdf - fractions, linewidth=1)
        axes.set(xlabel="fractional rank", xticks=[0, 0.5, 1], yticks=[])
    panels[0].set_ylabel("ECDF difference")
    return figure
