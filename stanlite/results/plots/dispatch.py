"""Draws a plot of any kind, and adds its title, caption and legend."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from stanlite.errors import StanliteError
from stanlite.results.convergence import MIN_DRAW_COUNT
from stanlite.results.draws import Draws
from stanlite.results.plots import bands, chains, common, joint, marginals, predictive
from stanlite.results.plots.options import KINDS, PlotOptions
from stanlite.results.plots.scalars import select_scalars

_SCALAR_PLOTS = {
    "trace": chains.draw_trace,
    "rank": chains.draw_rank,
    "density": marginals.draw_density,
    "forest": marginals.draw_forest,
    "pairs": joint.draw_pairs,
    "corner": joint.draw_pairs,
}
_VARIABLE_PLOTS = {"band": bands.draw_band, "predictive": predictive.draw_predictive}
# A fixed position of titles saves measuring every axis at each pass of the layout.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "figure.constrained_layout.use": True, "axes.titley": 1.0}
_MAX_DEFAULT_FOREST_PANELS = 20
_CAPTION_CHARACTERS_PER_INCH = 13


def _draw_kind(fit: Draws, kind: str, names: Sequence[str], options: PlotOptions) -> tuple[Figure, list[str]]:
    is_selected = bool(names) or (kind in _VARIABLE_PLOTS and options.by is not None)
    max_count = KINDS[kind].selected_limit if is_selected else KINDS[kind].default_limit
    if kind in _VARIABLE_PLOTS:
        return _VARIABLE_PLOTS[kind](fit, names, options, max_count)
    names, caption = names or [name for name in fit if name in fit.info.parameters] or list(fit), []
    if kind == "forest" and not (is_selected or options.sharex):
        caption = common.describe_excess(names[_MAX_DEFAULT_FOREST_PANELS:], _MAX_DEFAULT_FOREST_PANELS)
        names = names[:_MAX_DEFAULT_FOREST_PANELS]
    scalars, omissions = select_scalars(fit, names, options, max_count, allow_constant=kind == "forest")
    return _SCALAR_PLOTS[kind](fit, scalars, options), caption + omissions


def _annotate_figure(figure: Figure, caption: Sequence[str], options: PlotOptions) -> None:
    if options.figsize is not None:
        figure.set_size_inches(options.figsize[0], options.figsize[1])
    common.add_legend(figure)
    width = int(_CAPTION_CHARACTERS_PER_INCH * figure.get_figwidth()) + 1
    lines = [fill(sentence, width) for sentence in caption]
    if options.title or lines:
        title_lines = [str(options.title)] if options.title else []
        figure.suptitle("\n".join(title_lines + lines), fontsize="small" if lines else "large")
    # Only text with one of the caller's own labels may be mathematics. A label from the data is literal.
    formulas = [text for text in map(str, (*options.labels.values(), options.title)) if "$" in text]
    for text in figure.findobj(Text) if formulas else ():
        for formula in formulas:
            if formula in text.get_text() and text.get_text().count("$") == formula.count("$"):
                text.set_parse_math(True)


def draw_plot(fit: Draws, kind: str, variables: str | Sequence[str] | None, options: PlotOptions) -> Figure:
    """Return a figure for resolved `options`. `variables` defaults to the parameters, or those observed."""
    if fit.num_draws < MIN_DRAW_COUNT:
        raise StanliteError(
            f"there are too few draws to plot: {fit.num_draws} per chain, below {MIN_DRAW_COUNT}"
        )
    names = [variables] if isinstance(variables, str) else [] if variables is None else list(variables)
    with matplotlib.rc_context(_STYLE):
        figure, caption = _draw_kind(fit, kind, names, options)
        _annotate_figure(figure, caption, options)
    return figure
