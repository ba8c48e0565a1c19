"""A fit as HTML: an overview for notebooks, and a self-contained page whose cost is bounded."""

import base64
import io
import math
import reprlib
import warnings
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path

import numpy as np

from stanlite.errors import FilePath, StanliteError, require_extra
from stanlite.results.blocks import thin_range
from stanlite.results.draws import Draws
from stanlite.results.io.atomic import write_atomically
from stanlite.results.plots.options import resolve_options
from stanlite.results.summary import (
    MAX_UNFOLDED_ROWS,
    Summary,
    compute_probabilities,
    get_scalar_columns,
    summarize_draws,
)
from stanlite.version import __version__

_MAX_TABLE_ROWS = 10_000  # a longer summary appears only folded
_MAX_SUMMARY_VALUES = 4 * 10**6  # draws times scalars, of the parameters; others get a quarter of it
_THINNED_LOO_VALUES = 10**7  # draws times observations
_MAX_LOO_VALUES = 4 * 10**7
_MAX_SMOOTHED_COUNT = 300  # observations
_LOO_DRAW_RANGE = (400, 10_000)  # thinning below the first makes Pareto k unreliable
_PLOT_TITLES = {
    "forest": "Intervals",
    "density": "Densities",
    "corner": "Pairs",
    "trace": "Traces",
    "rank": "Ranks by chain",
    "predictive": "Predictive check",
}
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; overflow-wrap: break-word;
  margin: 2rem auto; padding: 0 1rem; color: #222 }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }}
th, td {{ padding: .15rem .7rem; text-align: right; border-bottom: 1px solid #e4e4e4; white-space: nowrap }}
th:first-child {{ text-align: left }} img {{ max-width: 100% }}
.entries th {{ font-weight: normal }} .entries td {{ text-align: left }}
nav a {{ margin-right: .6rem; white-space: nowrap }}
pre {{ background: #f6f6f6; padding: 1rem; overflow-x: auto }}
.problem {{ border-left: 4px solid #c60; background: #fff6ec; padding: .5rem 1rem; white-space: pre-wrap }}
</style></head><body><h1>{title}</h1>
{body}
<footer><p>Made by stanlite {version}.</p></footer></body></html>
"""


def _render_paragraphs(texts: Iterable[str], is_problem: bool = False) -> str:
    tag = '<p class="problem">' if is_problem else "<p>"
    return "".join(f"{tag}{escape(text)}</p>\n" for text in texts)


def _render_entries(entries: Mapping[str, object]) -> str:
    rows = (f"<tr><th>{escape(name)}</th><td>{escape(str(x))}</td></tr>" for name, x in entries.items())
    return f'<table class="entries">{"".join(rows)}</table>'


def render_overview(fit: Draws, summary: Summary | None = None, coverage: str = "") -> str:
    """Return the diagnosis and the folded summary. `coverage` says what `summary` omits, if anything."""
    summary = fit.summary() if summary is None else summary
    problems = fit.warnings + fit.find_convergence_problems(summary)
    seed = "" if fit.seed is None else f" Seed {fit.seed}."
    texts = [f"{repr(fit)[1:-1]}.{seed}", *fit.notes, *([coverage] if coverage else [])]
    if not problems:
        texts.append("No problems found in these elements." if coverage else "No problems found.")
    return _render_paragraphs(texts) + _render_paragraphs(problems, is_problem=True) + summary.to_html()


def _divide_quota(sizes: Mapping[str, int], total: int) -> dict[str, int]:
    """Share `total` elements equally among the variables. Each gets at least one, and at most its size."""
    counts = {}
    for index, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        counts[name] = min(sizes[name], max(total // (len(sizes) - index), 1))
        total -= counts[name]
    return counts


def _summarize_within_limit(fit: Draws) -> tuple[Summary, str]:
    """Return a summary of the leading elements of each variable, and a description of those it omits."""
    quota = max(_MAX_SUMMARY_VALUES // max(fit.chains * fit.num_draws, 1), 4 * MAX_UNFOLDED_ROWS)
    sizes = {name: math.prod(values.shape[2:]) for name, values in fit.groups["draws"].items()}
    counts = _divide_quota({name: sizes[name] for name in fit if name in fit.info.parameters}, quota)
    remainder = max(quota - sum(counts.values()), quota // 4)
    counts |= _divide_quota({name: sizes[name] for name in fit if name not in counts}, remainder)
    if counts == sizes:
        return fit.summary(), ""
    draws, indexes = {}, {}
    for name in fit:
        for labels, columns in get_scalar_columns({name: fit.draws(name)}, fit.get_axis_labels):
            part, bracket, _ = labels[0].partition("[") if labels else (name, "[", "")
            draws[part] = np.moveaxis(columns[: counts[name]], 0, 2) if bracket else columns[0]
            indexes[part] = [label[len(part) + 1 : -1] for label in labels[: counts[name]]]
    summary = summarize_draws(draws, axis_labels=lambda name: [indexes[name]], is_chain=fit.info.is_chain)
    summary.set_display_names(fit.get_display_names(fit))
    integers = {name: draws[name] for name in fit.info.integers if name in draws}
    summary.probabilities = compute_probabilities(integers, lambda name: [indexes[name]])
    parts = [f"{counts[name]:,} of {size:,} in {name}" for name, size in sizes.items() if counts[name] < size]
    return summary, (
        f"The table, R-hat and ESS cover only the first elements of long variables: {'; '.join(parts)}. "
        "The commands 'stanlite diagnose' and 'stanlite summary --all' cover all of them."
    )


def _render_unfolded_summary(summary: Summary) -> str:
    if len(summary) > _MAX_TABLE_ROWS:
        return "<p>Run <code>stanlite summary --all</code> for all rows.</p>"
    if all(len(labels) <= MAX_UNFOLDED_ROWS for labels in summary.variables.values()):
        return ""
    return f"<details><summary>Show {len(summary)} rows</summary>{summary.to_html(fold=False)}</details>"


def _render_loo(fit: Draws) -> str:
    from stanlite.results.loo import create_loo_source, describe_pareto_k, estimate_loo

    source, draw_count = create_loo_source(fit), fit.chains * fit.num_draws
    low, high = _LOO_DRAW_RANGE
    max_draw_count = min(max(_THINNED_LOO_VALUES // max(source.term_count, 1), low), high)
    if min(draw_count, max_draw_count) * source.term_count > _MAX_LOO_VALUES:
        raise StanliteError(
            f"{source.term_count:,} observations are too many for a report; run 'stanlite loo'"
        )
    rows = thin_range(fit.num_draws, max_draw_count // fit.chains)
    result = estimate_loo(source, None, rows, _MAX_SMOOTHED_COUNT)
    pareto_k, texts = result.pareto_k.values, []
    entries = {
        "elpd_loo": f"{result.elpd:.1f} (standard error {result.se:.1f})",
        "p_loo": f"{result.p:.1f}",
        "observations": f"{result.n_data_points:,}",
        "largest Pareto k": f"{np.nanmax(pareto_k):.2f} (reliable up to {result.good_k:.2f})",
    }
    if result.n_samples < draw_count:
        texts.append(f"This uses {result.n_samples:,} of the {draw_count:,} draws.")
    if np.isnan(pareto_k).any():
        texts.append(
            f"Pareto smoothing and k cover the {(~np.isnan(pareto_k)).sum():,} observations whose log "
            "likelihood varies most. The others use plain importance sampling."
        )
    coverage = [" ".join([*texts, "The command 'stanlite loo' covers everything."])] if texts else []
    problems = _render_paragraphs(describe_pareto_k(result), is_problem=True)
    return problems + _render_entries(entries) + _render_paragraphs(coverage)


def _render_plot(fit: Draws, kind: str) -> str:
    import matplotlib.pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    from stanlite.results.plots.dispatch import draw_plot

    figure, image = draw_plot(fit, kind, None, resolve_options(kind, {})), io.BytesIO()
    matplotlib.pyplot.close(figure)
    figure.set_dpi(90)
    FigureCanvasAgg(figure).print_png(image)  # `savefig` would draw the figure twice
    encoded = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="{_PLOT_TITLES[kind]}" src="data:image/png;base64,{encoded}">'


def _render_settings(fit: Draws) -> str:
    entries: dict[str, object] = {"method": fit.info.method, "engine": fit.recipe and fit.recipe.engine}
    for name, value in fit.info.options.items():
        if isinstance(value, list | tuple) and all(entry is None for entry in value):
            continue
        entries[name] = value if value is None or isinstance(value, str) else reprlib.repr(value)
    if "step_size" in fit.groups["sampler"]:
        entries["step sizes after warm-up"] = ", ".join(f"{size:.3g}" for size in fit.step_size)
    entries["rescaled while sampling"] = ", ".join(fit.rescaled) or None
    return _render_entries({name: value for name, value in entries.items() if value is not None})


def _render_timing(fit: Draws) -> str:
    entries = {phase: f"{seconds:,.2f} s" for phase, seconds in fit.info.timing.items()}
    if "n_steps" in fit.sample_stats:
        entries["leapfrog steps after warm-up"] = f"{fit.sample_stats['n_steps'].sum():,.0f}"
    return _render_paragraphs([] if fit.info.timing else ["This run recorded no times."]) + _render_entries(
        entries
    )


def _render_section(fit: Draws, kind: str) -> str:
    """Return the LOO section or a plot, or else the reason why the fit has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _render_loo(fit) if kind == "loo" else _render_plot(fit, kind)
    except StanliteError as error:
        return _render_paragraphs([f"Not shown: {error.message}."])


def write_report(fit: Draws, path: FilePath) -> None:
    require_extra("plots", "arviz_stats", "matplotlib")
    summary, coverage = _summarize_within_limit(fit)
    sections = {"Summary": render_overview(fit, summary, coverage) + _render_unfolded_summary(summary)}
    for kind, heading in (_PLOT_TITLES | {"loo": "Leave-one-out cross-validation"}).items():
        if fit.info.is_chain or kind not in ("trace", "rank"):
            sections[heading] = _render_section(fit, kind)
    sections |= {"Settings": _render_settings(fit), "Timing": _render_timing(fit)}
    if fit.recipe:
        sections["Program"] = f"<pre>{escape(fit.recipe.text)}</pre>"
    links = " ".join(f'<a href="#section-{index}">{heading}</a>' for index, heading in enumerate(sections))
    parts = [
        f'<h2 id="section-{index}">{heading}</h2>\n{sections[heading]}'
        for index, heading in enumerate(sections)
    ]
    title = escape(Path(fit.recipe.name).name if fit.recipe else "Draws")
    page = _PAGE.format(title=title, body="\n".join([f"<nav>{links}</nav>", *parts]), version=__version__)
    with write_atomically([path], replace=True) as (temporary_path,):
        temporary_path.write_text(page, encoding="utf-8")
