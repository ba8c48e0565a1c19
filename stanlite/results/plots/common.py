"""What the plots share: grids of panels, intervals, integer axes and captions."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MAX_DISCRETE_VALUES = 50  # more distinct values than this are binned or smoothed
REFERENCE_STYLE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
_MAX_LISTED_LABELS = 4
_COLUMN_COUNT = 3


def describe_omission(labels: Sequence[str], reason: str) -> list[str]:
    """Return one caption sentence that lists `labels`, or none if they are empty."""
    excess_count = len(labels) - _MAX_LISTED_LABELS
    suffix = f" and {excess_count} more" if excess_count > 0 else ""
    return [f"Not shown ({reason}): {', '.join(labels[:_MAX_LISTED_LABELS])}{suffix}."] if labels else []


def describe_excess(labels: Sequence[str], max_count: int) -> list[str]:
    return describe_omission(labels, f"limit of {max_count}; select with variables")


def format_percentages(ci_probs: Sequence[float]) -> str:
    return " and ".join(f"{100 * probability:g}%" for probability in sorted(ci_probs))


def create_grid(titles: Collection[str]) -> tuple[Figure, list[Axes]]:
    """Return a figure with one panel for each of `titles`."""
    column_count = 2 if len(titles) == 4 else min(len(titles), _COLUMN_COUNT)
    row_count = math.ceil(len(titles) / column_count)
    height = 3.6 if row_count == 1 else 0.6 + 2.2 * row_count
    figure = pyplot.figure(figsize=(7.5 if column_count == 1 else 11, height))
    grid = figure.add_gridspec(row_count, column_count)
    return figure, [figure.add_subplot(grid[index], title=title) for index, title in enumerate(titles)]


def add_legend(figure: Figure) -> None:
    """Add one legend below the panels, with each distinct label of their artists."""
    handles = dict[str, Artist]()
    for axes in figure.axes:
        handles |= dict(zip(*reversed(axes.get_legend_handles_labels())))
    if handles:
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=min(len(handles), 6), frameon=False
        )


def has_integer_values(values: np.ndarray) -> bool:
    """Whether all finite `values` are integers. Their type does not tell: CSV files and NaN make it real."""
    if values.dtype.kind != "f":
        return values.dtype.kind in "biu"
    return not ((np.floor(values) < values) | (np.isfinite(values) & (abs(values) > 2**52))).any()


def set_ticks(axis: Axis, is_integer: bool, max_count: int = 6) -> None:
    axis.set_major_locator(
        MaxNLocator(max_count, steps=[1, 2, 5, 10], integer=is_integer, min_n_ticks=2 - is_integer)
    )


def compute_bin_edges(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return the edges of at most `max_count` equal bins. For integers, each bin has as many of them."""
    low, high = float(values.min()), float(values.max())
    if not has_integer_values(values):
        return np.linspace(low, high, max_count + 1)
    width = math.ceil((high - low + 1) / max_count)
    return low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1)


def compute_intervals(values: np.ndarray, ci_probs: Sequence[float], is_integer: bool) -> np.ndarray:
    """Return the central intervals along the last axis, as (ci_probs, 2, ...). Integers stay integers."""
    levels = 0.5 + np.outer(ci_probs, [-0.5, 0.5])
    return np.quantile(values, levels, axis=-1, method="inverted_cdf" if is_integer else "linear")
