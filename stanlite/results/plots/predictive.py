"""Predictive checks: the distribution of each observed variable against those of its replicates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stanlite.errors import StanliteError
from stanlite.results.blocks import thin_range
from stanlite.results.draws import Draws
from stanlite.results.plots import common
from stanlite.results.plots.columns import sample_replicates, split_groups
from stanlite.results.plots.options import PlotOptions
from stanlite.results.summary import get_entry

_MAX_CURVE_COUNT = 50
_MAX_STEP_COUNT = 4000  # of one empirical CDF; more than a figure has pixels
_MAX_REPLICATE_VALUES = 2**21
_MIN_REPLICATE_COUNT = 20


def _draw_ecdf(axes: Axes, values: np.ndarray, **style: object) -> None:
    ranks = np.unique(np.linspace(1, len(values), min(len(values), _MAX_STEP_COUNT)).round().astype(int))
    steps = np.sort(values)[ranks - 1]
    axes.step(np.r_[steps[:1], steps], np.r_[0, ranks / len(values)], where="post", **style)


def _draw_ecdfs(axes: Axes, values: np.ndarray, replicates: np.ndarray) -> None:
    # A single observation is compared with all its replicates at once.
    rows = replicates.T if len(values) == 1 else replicates[thin_range(len(replicates), _MAX_CURVE_COUNT)]
    for row in rows:
        _draw_ecdf(axes, row, color="C0", alpha=0.25 if len(rows) > 1 else 1, linewidth=1)
    _draw_ecdf(axes, values, color="black")
    count = rows.size if len(values) == 1 else len(rows)
    axes.set(xlabel=f"observed (black) and {count} replicates", ylabel="CDF")


def _draw_counts(
    axes: Axes, values: np.ndarray, replicates: np.ndarray, support: np.ndarray, ci_probs: Sequence[float]
) -> None:
    """Draw the observed count of each integer in `support`, and the intervals of its replicated counts."""
    observed, *rows = (
        np.bincount((row - support[0]).astype(int), minlength=len(support)) for row in (values, *replicates)
    )
    counts = np.transpose(rows)
    axes.bar(support, observed, color="0.8", label="observed")
    label = f"replicates: mean and {common.format_percentages(ci_probs)} interval"
    for level, interval in enumerate(common.compute_intervals(counts, ci_probs, is_integer=True)):
        axes.vlines(support, *interval, linewidth=1.5 + 2 * level, color="C0")
    axes.plot(support, counts.mean(axis=1), "o", markersize=4, color="C0", label=label)
    axes.set(xlabel=f"observed and {len(replicates)} replicates", ylabel="count")
    common.set_ticks(axes.yaxis, is_integer=True)


def _draw_panel(axes: Axes, values: np.ndarray, replicates: np.ndarray, ci_probs: Sequence[float]) -> None:
    is_integer = common.has_integer_values(values) and common.has_integer_values(replicates)
    low, high = min(values.min(), replicates.min()), max(values.max(), replicates.max())
    if is_integer and high - low < common.MAX_DISCRETE_VALUES:
        _draw_counts(axes, values, replicates, np.arange(low, high + 1), ci_probs)
    else:
        _draw_ecdfs(axes, values, replicates)
    common.set_ticks(axes.xaxis, is_integer)


def draw_predictive(
    fit: Draws, names: Sequence[str], options: PlotOptions, max_count: int
) -> tuple[Figure, list[str]]:
    """Draw a panel for each observed variable and each group of `options.by`. Also return a caption."""
    observed = fit.observed
    replicates = sample_replicates(fit, _MAX_REPLICATE_VALUES, _MIN_REPLICATE_COUNT)
    panels, caption = [], []
    for name in dict.fromkeys(names or [name for name in replicates if name in observed]):
        values = np.asarray(get_entry(observed, name, "observed variable"))
        shape, values = values.shape, values.ravel()
        draws = get_entry(replicates, name, "replicated variable")
        draws = draws.reshape(len(draws), len(values))
        has_density = ~np.isnan(draws).all(axis=0)
        if not has_density.all():
            caption += common.describe_omission(
                [f"{(~has_density).sum()} elements of {name}"], "no distribution"
            )
        is_shown = has_density & ~np.isnan(values)
        if not (is_finite := np.isfinite(draws[:, is_shown]).all(axis=1)).all():
            caption += common.describe_omission([f"{(~is_finite).sum()} replicates of {name}"], "non-finite")
            draws = draws[is_finite]
        for title, indexes in split_groups(fit, options.labels.get(name, name), options.by, shape):
            if len(indexes := indexes[is_shown[indexes]]) and len(draws):
                panels.append((title, values[indexes], draws[:, indexes]))
    if not panels:
        message = "a predictive plot requires observed data with finite replicates, but this fit has none"
        raise StanliteError(message)
    titles = [title for title, *_ in panels]
    figure, grid = common.create_grid(titles[:max_count])
    for axes, (_, values, draws) in zip(grid, panels):
        _draw_panel(axes, values, draws, options.ci_probs)
    return figure, common.describe_omission(titles[max_count:], f"limit of {max_count} panels") + caption
