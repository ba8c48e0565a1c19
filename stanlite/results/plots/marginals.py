"""The marginal distribution of each scalar: densities and intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
from arviz_stats.base import array_stats
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stanlite.results.convergence import MIN_DRAW_COUNT
from stanlite.results.draws import Draws
from stanlite.results.grouping import create_group_masks
from stanlite.results.plots import common
from stanlite.results.plots.options import PlotOptions
from stanlite.results.plots.scalars import Scalar
from stanlite.results.summary import choose_location_format


def create_masks(fit: Draws, options: PlotOptions) -> dict[str, np.ndarray]:
    """Return the draws of each group of `options.by`, or one unnamed group of all."""
    if options.by is None:
        return {"": np.ones((fit.chains, fit.num_draws), bool)}
    return create_group_masks(fit.sample_stats, str(options.by))


def choose_bandwidth(draws: np.ndarray) -> float:
    """Return Silverman's bandwidth, unless that of Sheather and Jones shows that it blurs narrow modes."""
    distinct = np.unique(draws)  # the second rule would resolve each repeated draw
    with np.errstate(all="ignore"):
        bandwidths = array_stats.kde(draws, bw="silverman")[2], 2 * array_stats.kde(distinct, bw="isj")[2]
    return float(min((x for x in bandwidths if x > 0), default=draws.std()))


def draw_marginal(axes: Axes, scalar: Scalar, masks: Mapping[str, np.ndarray]) -> None:
    """Draw ArviZ's kernel density estimate, or the frequencies of a discrete scalar.

    Each group in `masks` has its own curve, whose area is the group's share of the draws.
    """
    is_discrete = len(np.unique(scalar.draws)) <= common.MAX_DISCRETE_VALUES
    for index, (group, mask) in enumerate(masks.items()):
        selected, color = scalar.draws[mask], f"C{index}"
        values, counts = np.unique(selected, return_counts=True)
        if is_discrete or len(values) < MIN_DRAW_COUNT:
            offset = 0.4 * ((index + 0.5) / len(masks) - 0.5) * scalar.is_integer
            axes.stem(values + offset, counts / mask.size, f"{color}-", basefmt=" ", label=group)
        elif scalar.is_integer:
            edges = common.compute_bin_edges(scalar.draws, common.MAX_DISCRETE_VALUES)
            axes.stairs(np.histogram(selected, edges)[0] / mask.size, edges, color=color, label=group)
        else:
            grid, density = array_stats.kde(selected, bw=choose_bandwidth(selected))[:2]
            axes.plot(grid, density * mask.mean(), color=color, label=group)
    if scalar.reference is not None:
        axes.axvline(scalar.reference, **common.REFERENCE_STYLE)
    if is_discrete and scalar.is_integer:
        axes.update_datalim([(scalar.draws.min() - 0.5, 0), (scalar.draws.max() + 0.5, 0)])
    common.set_ticks(axes.xaxis, scalar.is_integer)


def draw_density(fit: Draws, scalars: Sequence[Scalar], options: PlotOptions) -> Figure:
    masks = create_masks(fit, options)
    figure, panels = common.create_grid([scalar.label for scalar in scalars])
    for axes, scalar in zip(panels, scalars):
        axes.use_sticky_edges = False
        draw_marginal(axes, scalar, masks)
        mean = scalar.draws.mean()
        intervals = common.compute_intervals(scalar.draws.ravel(), options.ci_probs, scalar.is_integer)
        for index, interval in enumerate(intervals):
            axes.hlines(0, *interval, color="0.3", linewidth=1.5 + 2 * index)
        axes.plot(mean, 0, "o", color="0.3", markerfacecolor="white")
        number_format = choose_location_format(mean, scalar.draws.std())
        axes.set_xlabel(
            f"mean {mean:{number_format}}; {common.format_percentages(options.ci_probs)} interval"
        )
        if axes.containers:
            axes.set_ylabel("probability")
        else:
            axes.set_yticks([])
    return figure


def _draw_intervals(
    axes: Axes, scalars: Sequence[Scalar], masks: Mapping[str, np.ndarray], ci_probs: Sequence[float]
) -> None:
    """Draw all rows of each group in `masks` at once, since a Matplotlib call for each row is slow."""
    draws, rows = np.array([scalar.draws for scalar in scalars]), np.arange(len(scalars))
    is_integer = all(scalar.is_integer for scalar in scalars)
    for index, (group, mask) in enumerate(masks.items()):
        selected, color = draws[:, mask], f"C{index}"
        heights = rows + 0.8 * ((index + 0.5) / len(masks) - 0.5)
        for level, interval in enumerate(common.compute_intervals(selected, ci_probs, is_integer)):
            axes.hlines(heights, *interval, linewidth=1 + 2 * level, color=color, label=group)
        axes.plot(selected.mean(axis=1), heights, "o", markersize=4, markerfacecolor="white", color=color)
    references = np.array([scalar.reference for scalar in scalars], float)
    if not np.isnan(references).all():
        axes.vlines(references, rows - 0.5, rows + 0.5, color="black", linewidth=1)
    axes.set_yticks(rows, [scalar.label for scalar in scalars])
    axes.set_ylim(len(rows) - 0.3, -0.7)
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["left", "top", "right"]].set_visible(False)
    common.set_ticks(axes.xaxis, is_integer, 6)


def draw_forest(fit: Draws, scalars: Sequence[Scalar], options: PlotOptions) -> Figure:
    """Draw one panel for each variable, or with `options.sharex` one for all."""
    masks, groups = create_masks(fit, options), dict[str, list[Scalar]]()
    for scalar in scalars:
        groups.setdefault("" if options.sharex else scalar.variable, []).append(scalar)
    heights = [0.1 * (1 + min(len(masks), 5)) * (len(group) + 0.4) for group in groups.values()]
    figure = pyplot.figure(figsize=(8, 0.8 + sum(heights) + 0.35 * len(groups)))
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, group in zip(panels, groups.values()):
        _draw_intervals(axes, group, masks, options.ci_probs)
    panels[-1].set_xlabel(f"Mean, with central {common.format_percentages(options.ci_probs)} intervals")
    return figure
