"""The median and intervals of a vector against its index, time or a covariate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from stanlite.errors import StanliteError
from stanlite.results import blocks
from stanlite.results.draws import Draws
from stanlite.results.plots import common
from stanlite.results.plots.columns import DataColumn, read_column, sample_replicates, split_groups
from stanlite.results.plots.options import PlotOptions
from stanlite.results.summary import get_entry

_MIN_REPLICATE_COUNT = 200


class _Panel(NamedTuple):
    title: str
    draws: np.ndarray  # (draws, elements)
    x: DataColumn
    observed: np.ndarray | None
    indexes: np.ndarray  # the elements that it shows


def compute_band(
    draws: np.ndarray, x: np.ndarray, ci_probs: Sequence[float], is_integer: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `x`, and their intervals as (ci_probs, 2, x). Ties in `x` are pooled."""
    order = np.argsort(x, kind="stable")
    positions, starts, counts = np.unique(x[order], return_index=True, return_counts=True)
    intervals = np.empty((len(ci_probs), 2, len(positions)))
    for count in np.unique(counts).tolist():
        selected = np.flatnonzero(counts == count)
        for block in blocks.split_range(len(selected), count * len(draws)):
            elements = order[starts[selected[block], None] + np.arange(count)]
            pooled = draws.T[elements].reshape(len(elements), -1)
            intervals[..., selected[block]] = common.compute_intervals(pooled, ci_probs, is_integer)
    return positions, intervals


def _draw_panel(axes: Axes, panel: _Panel, ci_probs: Sequence[float]) -> None:
    x, levels = panel.x.values[panel.indexes], panel.x.levels
    draws = panel.draws if len(x) == len(panel.x.values) else panel.draws[:, panel.indexes]
    is_integer = common.has_integer_values(draws)
    positions, (*intervals, (median, _)) = compute_band(draws, x, [*ci_probs, 0], is_integer)
    for level, (probability, (low, high)) in enumerate(zip(ci_probs, intervals)):
        alpha, label = 0.2 + 0.1 * level, f"{100 * probability:g}% interval"
        if len(positions) == 1:
            axes.vlines(positions, low, high, linewidth=8, alpha=alpha, label=label)
        else:
            axes.fill_between(
                positions,
                low,
                high,
                step="mid" if is_integer else None,
                facecolor="C0",
                alpha=alpha,
                label=label,
            )
    marker = "_" if len(positions) == 1 else None
    axes.plot(positions, median, drawstyle="steps-mid" if is_integer else None, marker=marker, label="median")
    if panel.observed is not None:
        size = float(np.clip(50 / np.sqrt(len(x)), 1, 6))
        axes.plot(x, panel.observed[panel.indexes], "k.", markersize=size, zorder=1.5, label="observed")
    common.set_ticks(axes.yaxis, is_integer)
    if common.has_integer_values(x):
        common.set_ticks(axes.xaxis, is_integer=True, max_count=8)
    if levels or x.dtype.kind == "M":
        axes.tick_params("x", labelrotation=30)
    if levels:
        texts = dict(enumerate(levels, 1))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda code, _: texts.get(code, "")))


def _iterate_panels(fit: Draws, name: str, draws: np.ndarray, options: PlotOptions) -> Iterator[_Panel]:
    """Yield a panel along the first axis of `draws` for each group, and each index of any other axes."""
    if not (shape := draws.shape[1:]) or np.iscomplexobj(draws):
        raise StanliteError(f"a band plot requires a real vector, array or matrix, which '{name}' is not")
    levels, *other_levels = fit.get_display_labels(name) + [None] * len(shape)
    if options.x is None:
        x = DataColumn(
            next(iter(fit.info.dims.get(name, ())), None) or "index", np.arange(1, shape[0] + 1), levels
        )
    else:
        x = read_column(fit, "x", options.x, shape[:1])
    observed = None
    if options.y_obs is not None or (fit.recipe and name in fit.observed):
        observed = read_column(fit, "y_obs", name if options.y_obs is None else options.y_obs, shape).values
    for index in np.ndindex(shape[1:]):
        texts = [axis[i] if axis else str(i + 1) for i, axis in zip(index, other_levels)]
        title = options.labels.get(name, name) + (f"[:,{','.join(texts)}]" if index else "")
        points = None if observed is None else observed[:, *index]
        for group_title, indexes in split_groups(fit, title, options.by, shape[:1]):
            yield _Panel(group_title, draws[:, :, *index], x, points, indexes)


def draw_band(
    fit: Draws, names: Sequence[str], options: PlotOptions, max_count: int
) -> tuple[Figure, list[str]]:
    """Draw the variables `names`, or the replicates of those that are observed. Also return a caption."""
    variables, caption = {name: fit[name] for name in fit if name in names or fit.info.is_prediction}, []
    if not (names or variables) or any(name not in fit for name in names):
        for name in names:
            get_entry(dict.fromkeys([*fit, *(fit.observed if fit.recipe else ())]), name, "variable")
        replicates = sample_replicates(fit, blocks.MAX_RESIDENT_VALUES, _MIN_REPLICATE_COUNT)
        variables = {**replicates, **variables}
        if (count := max(map(len, replicates.values()), default=0)) < fit.chains * fit.num_draws:
            caption.append(f"The replicates are from {count} of the {fit.chains * fit.num_draws} draws.")
    names = names or [name for name, draws in variables.items() if draws.ndim > 1]
    panels = [
        x for name in dict.fromkeys(names) for x in _iterate_panels(fit, name, variables[name], options)
    ]
    caption += common.describe_omission([x.title for x in panels[max_count:]], f"limit of {max_count} panels")
    shown = []
    for panel in panels[:max_count]:
        is_finite = np.isfinite(panel.x.values[panel.indexes])
        for block in blocks.split_range(len(is_finite), len(panel.draws)):
            is_finite[block] &= np.isfinite(panel.draws[:, panel.indexes[block]]).all(axis=0)
        if not is_finite.all():
            omitted = f"{(~is_finite).sum()} elements of {panel.title}"
            caption += common.describe_omission([omitted], "non-finite draws or missing x")
        if is_finite.any():
            shown.append(panel._replace(indexes=panel.indexes[is_finite]))
    if not shown:
        raise StanliteError("there is nothing to plot: no vector has finite draws", hint=" ".join(caption))
    figure, grid = common.create_grid([panel.title for panel in shown])
    for axes, panel in zip(grid, shown):
        _draw_panel(axes, panel, options.ci_probs)
        axes.set_xlabel(options.labels.get(panel.x.name, panel.x.name))
    return figure, caption
