"""The joint distribution of each pair of scalars: scatter plots and contours."""

from collections.abc import Sequence

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from stanlite.errors import StanliteError
from stanlite.results.draws import Draws
from stanlite.results.plots import common
from stanlite.results.plots.marginals import choose_bandwidth, create_masks, draw_marginal
from stanlite.results.plots.options import PlotOptions
from stanlite.results.plots.scalars import Scalar
from stanlite.results.summary import choose_location_format

_GRID_SIZE = 128
_GRID_QUANTILES = (0.001, 0.999)  # so that a few extreme draws do not coarsen the grid
_MIN_RESIDUAL_FRACTION = 1e-8  # of the standard deviation; below it, a pair lies on a line
_MIN_KERNEL_MASS = 0.25  # the share of a kernel that is inside a rectangle, at its corner
_CELL_COUNT = 25  # on a continuous axis of a two-dimensional histogram


def estimate_joint_density(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Return a grid's x, y and unnormalized density, and the density at each draw; None for a line.

    The grid is sheared along the regression line, so that the kernel does not widen a narrow ridge. The
    bandwidths are ArviZ's, whose own two-dimensional estimate is not public in version 0.8.
    """
    slope = np.cov(x, y)[0, 1] / x.var(ddof=1)
    coordinates, centers, indexes, widths = (x, y - slope * (x - x.mean())), [], [], []
    if coordinates[1].std() < _MIN_RESIDUAL_FRACTION * y.std():
        return None
    for values in coordinates:
        low, high = np.quantile(values, _GRID_QUANTILES)
        if low == high:
            return None
        # The optimal bandwidth shrinks as n^(-1/6) in two dimensions, and as n^(-1/5) in one.
        bandwidth = choose_bandwidth(values.clip(low, high)) * len(values) ** (1 / 30)
        grid, step = np.linspace(low - 3 * bandwidth, high + 3 * bandwidth, _GRID_SIZE, retstep=True)
        centers.append(grid)
        indexes.append((values - grid[0]) / step)
        widths.append(max(bandwidth / step, 1))
    grid_x, residuals = np.meshgrid(*centers, indexing="ij")
    grid_y = residuals + slope * (grid_x - x.mean())
    counts = np.histogram2d(indexes[0], indexes[1], np.arange(_GRID_SIZE + 1) - 0.5)[0]
    is_inside = (x.min() <= grid_x) & (grid_x <= x.max()) & (y.min() <= grid_y) & (grid_y <= y.max())
    # Dividing by the kernel's mass within the range of the draws corrects the density at a bound.
    density, mass = (ndimage.gaussian_filter(z, widths, mode="nearest") for z in (counts, 1.0 * is_inside))
    density /= np.maximum(mass, _MIN_KERNEL_MASS)
    return grid_x, grid_y, density, ndimage.map_coordinates(density, indexes, order=1)


def _draw_contours(axes: Axes, x: np.ndarray, y: np.ndarray, ci_probs: Sequence[float]) -> np.ndarray:
    """Draw the highest-density regions that hold `ci_probs` of the draws. Return which draws are outside."""
    if (estimate := estimate_joint_density(x, y)) is None:
        return np.ones(len(x), bool)
    *grid, heights = estimate
    levels = np.unique(np.quantile(heights, 1 - np.array(ci_probs)))
    colors = pyplot.get_cmap("Blues")(np.linspace(0.1, 0.65, len(levels) + 1)[1:])
    axes.contourf(*grid, [*levels, 2 * grid[2].max()], colors=colors)
    axes.contour(*grid, levels, colors="C0", linewidths=0.8)
    return heights < levels[0]


def _has_few_integers(scalar: Scalar) -> bool:
    return scalar.is_integer and np.ptp(scalar.draws) < common.MAX_DISCRETE_VALUES


def _draw_pair(axes: Axes, first: Scalar, second: Scalar, ci_probs: Sequence[float]) -> None:
    """Draw a histogram with a cell for each integer, or else contours if `ci_probs` has any, and points."""
    x, y = first.draws.ravel(), second.draws.ravel()
    if _has_few_integers(first) or _has_few_integers(second):
        edges = [
            common.compute_bin_edges(z.draws, common.MAX_DISCRETE_VALUES if z.is_integer else _CELL_COUNT)
            for z in (first, second)
        ]
        counts = np.histogram2d(x, y, edges)[0].T
        axes.pcolormesh(*edges, np.ma.masked_equal(counts, 0), cmap="Blues", vmin=-0.15 * counts.max())
        return
    is_shown = _draw_contours(axes, x, y, ci_probs) if ci_probs else slice(None)
    axes.plot(x[is_shown], y[is_shown], ".", markersize=3, markeredgewidth=0, alpha=0.4, rasterized=True)


def _compute_limits(scalar: Scalar) -> tuple[float, float]:
    """Return the range of the draws, since a contour beyond it may cross a bound, and of the reference."""
    padding = 0.5 * scalar.is_integer
    low, high = scalar.draws.min() - padding, scalar.draws.max() + padding
    if scalar.reference is None:
        return low, high
    margin = 0.05 * (high - low)
    return min(low, scalar.reference - margin), max(high, scalar.reference + margin)


def _describe_marginal(scalar: Scalar, probability: float) -> str:
    (median, _), (low, high) = common.compute_intervals(
        scalar.draws.ravel(), [0, probability], scalar.is_integer
    )
    number_format = ".0f" if scalar.is_integer else choose_location_format(median, high - low, 3)
    return f"{scalar.label}\n{median:{number_format}} [{low:{number_format}}, {high:{number_format}}]"


def draw_pairs(fit: Draws, scalars: Sequence[Scalar], options: PlotOptions) -> Figure:
    """Draw a lower triangle of panels. With `options.ci_probs`, it has contours and titles."""
    if (count := len(scalars)) < 2:
        raise StanliteError("a pairs or corner plot requires at least two scalars, but got one")
    figure = pyplot.figure(figsize=[max(6, 1 + 1.7 * count)] * 2)
    grid, limits = figure.add_gridspec(count, count), list(map(_compute_limits, scalars))
    diverging = np.nonzero(fit.sample_stats.get("diverging", [[]]))
    for row, column in np.transpose(np.tril_indices(count)).tolist():
        axes, first, second = figure.add_subplot(grid[row, column]), scalars[column], scalars[row]
        if row == column:
            draw_marginal(axes, first, create_masks(fit, options))
            title = _describe_marginal(first, options.ci_probs[-1]) if options.ci_probs else ""
            axes.set_title(title, fontsize="small", in_layout=row == 0)
            axes.set(yticks=[], ylim=(0, None))
        else:
            _draw_pair(axes, first, second, options.ci_probs)
            if len(diverging[0]):
                points = first.draws[diverging], second.draws[diverging]
                axes.plot(*points, ".", color="crimson", label="divergence", clip_on=False)
            for scalar, draw_line in ((first, axes.axvline), (second, axes.axhline)):
                if scalar.reference is not None:
                    draw_line(scalar.reference, **common.REFERENCE_STYLE)
            common.set_ticks(axes.yaxis, second.is_integer, 4)
            axes.set(ylim=limits[row], **({"yticks": []} if column else {"ylabel": second.label}))
        common.set_ticks(axes.xaxis, first.is_integer, 4)
        axes.set(xlim=limits[column], **({"xticks": []} if row < count - 1 else {"xlabel": first.label}))
        axes.tick_params("x", labelrotation=45)
    figure.align_labels()
    if options.ci_probs:
        contours, interval = map(common.format_percentages, (options.ci_probs, options.ci_probs[-1:]))
        note = f"Contours hold {contours} of the draws.\nTitles: median [central {interval} interval]."
        figure.text(0.98, 0.88, note, horizontalalignment="right", fontsize="small")
    return figure
