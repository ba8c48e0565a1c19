"""Plots."""

import inspect
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from cli_helpers import run_command
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_equal
from scipy import stats

from stanlite import Model, StanliteError
from stanlite.cli.reading import plot
from stanlite.results import Fit
from stanlite.results.plots.chains import simulate_envelope

TIMES = np.linspace(0, 2, 200)
COUNTS = np.random.default_rng(1).poisson(np.exp(TIMES + np.arange(200) % 2))


@pytest.fixture(scope="module")
def count_fit():
    code = """data { int N; int J; array[N] int<upper=J> site; vector[N] t; array[N] int y; }
    parameters { vector[J] a; real b; } model { y ~ poisson_log(a[site] + b * t); }"""
    return Model.from_string(code, {"site": ["east", "north"] * 100, "t": TIMES, "y": COUNTS}).laplace(seed=1)


def wrap_draws(**draws):
    return Fit(draws, {"lp": np.zeros(next(iter(draws.values())).shape[:2])})


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def make_fit(**means):
    rng = np.random.default_rng(1)
    draws = {name: mean + 0.01 * rng.normal(size=(2, 50, *np.shape(mean))) for name, mean in means.items()}
    return Fit(draws | {"constant": np.ones((2, 50))}, {"lp": np.zeros((2, 50))})


@pytest.mark.parametrize("mean", [-19.08, 1000.4])
def test_density_marks_the_mean(mean):
    fit = make_fit(x=mean)
    (axes,) = fit.plot("density").axes
    assert_allclose(axes.lines[-1].get_xdata(), fit["x"].mean())
    assert float(axes.get_xlabel().split()[1].rstrip(";")) == pytest.approx(fit["x"].mean(), abs=0.001)


def test_density_of_a_discrete_scalar_shows_frequencies():
    fit = Fit({"k": np.array([[0, 0, 0, 5]])}, {"lp": np.zeros((1, 4))})
    assert_equal(fit.plot("density").axes[0].containers[0].markerline.get_xydata(), [[0, 0.75], [5, 0.25]])


@pytest.mark.parametrize("variables", [None, ["x", "constant"]])
def test_forest_has_every_row_at_its_label(variables):
    fit = make_fit(x=np.arange(85.0))
    (axes,) = fit.plot("forest", variables, sharex=True).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(fit.summary())
    assert_allclose(axes.lines[0].get_xydata(), np.c_[[*fit["x"].mean(axis=0), 1], axes.get_yticks()])
    intervals = np.array(axes.collections[0].get_segments())[:85, :, 0]
    assert_allclose(intervals, np.percentile(fit["x"], [5, 95], axis=0).T)


@pytest.mark.parametrize(("kind", "shown_count"), [("density", 12), ("pairs", 5), ("forest", 200)])
def test_caption_reports_every_omitted_scalar(kind, shown_count):
    caption = make_fit(x=np.zeros(210), failed=np.nan).plot(kind).get_suptitle()
    is_forest = kind == "forest"
    assert f"and {210 + is_forest - shown_count - 4} more" in caption
    assert "(non-finite draws): failed" in caption
    assert ("(constant): constant" in caption) != is_forest


def test_predictive_plot_shows_scalar_and_partly_observed_variables():
    code = "data { real z; vector[3] y; } parameters { real m; }"
    code += "model { z ~ normal(m, 1); y[:2] ~ normal(m, 1); }"
    figure = Model.from_string(code, {"z": 0.5, "y": [2, 1, 9]}).laplace(seed=1).plot("predictive")
    lines = {axes.get_title(): axes.lines for axes in figure.axes}
    assert_equal(lines["z"][-1].get_xydata(), [[0.5, 0], [0.5, 1]])
    assert len(lines["z"][0].get_xdata()) == 1001
    assert_equal(lines["y"][-1].get_xydata(), [[1, 0], [1, 0.5], [2, 1]])
    assert "1 elements of y" in figure.get_suptitle()


def test_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(StanliteError, match=r"pip install .*\[plots\]"):
        make_fit(x=0.0).plot()


def test_forest_gives_each_variable_its_own_axis():
    small, large, _ = make_fit(small=np.zeros(2), large=1000.0).plot("forest").axes
    assert small.get_xlim()[1] < 1 and large.get_xlim()[0] > 999


@pytest.mark.parametrize("correlation", [0, 0.999])
def test_contours_are_the_ellipses_of_a_normal_distribution(correlation):
    x, noise = np.random.default_rng(1).normal(size=(2, 4, 50_000))
    scale = np.sqrt(1 - correlation**2)
    figure = wrap_draws(x=x, y=correlation * x + scale * noise).plot("corner", ci_probs=[0.5, 0.9])
    for path, probability in zip(figure.axes[1].collections[1].get_paths(), [0.9, 0.5], strict=True):
        first, second = path.vertices.T
        radii = np.hypot(first, (second - correlation * first) / scale)
        assert_allclose(radii, stats.chi(2).ppf(probability), rtol=0.08)


def test_contours_reach_a_bound_and_separate_narrow_modes():
    rng = np.random.default_rng(1)
    x, y = rng.exponential(size=(4, 1000)), rng.choice([-3, 3], (4, 1000)) + rng.normal(0, 0.2, (4, 1000))
    axes = wrap_draws(x=x, y=y).plot("corner").axes[1]
    outer, inner = (path.vertices for path in axes.collections[1].get_paths())
    assert inner[:, 0].min() < 0 <= axes.get_xlim()[0]
    assert abs(abs(outer[outer[:, 0] > 0, 1]) - 3).max() < 0.8


def test_corner_shows_a_line_as_points_and_marks_divergences():
    x = np.random.default_rng(1).uniform(size=(2, 50))
    axes = Fit({"x": x, "y": 1 - x}, {"lp": x, "diverging": x > 0.9}).plot("corner").axes[1]
    assert len(axes.lines[0].get_xdata()) == 100
    assert_equal(axes.lines[1].get_xdata(), x[x > 0.9])


def test_integers_have_integer_ticks_bins_and_intervals():
    rng = np.random.default_rng(1)
    flag, k, count = (
        rng.integers(2, size=(2, 500)),
        rng.integers(3, size=(2, 500)),
        rng.poisson(900, (2, 500)),
    )
    fit = wrap_draws(flag=flag, k=1.0 * k, count=count)
    axis_list = [axes.xaxis for kind in ("density", "forest") for axes in fit.plot(kind).axes]
    for axis in axis_list + [axes.yaxis for axes in fit.plot("trace").axes]:
        assert_equal(axis.get_ticklocs() % 1, 0)
    frequencies, edges, _ = axis_list[2].axes.patches[0].get_data()
    assert_equal(edges % 1, 0.5)
    assert frequencies.sum() == pytest.approx(1) and np.ptp(np.diff(edges)) == 0
    cells = fit.plot("corner", ["flag", "k"]).axes[1].collections[0].get_array()
    assert_equal(cells.data, stats.contingency.crosstab(k.ravel(), flag.ravel()).count)


def test_rank_envelope_has_its_probability():
    envelope = simulate_envelope(4, 100, np.full(20, 20))
    chains = np.random.default_rng(1).permuted(np.tile(np.arange(400) % 4, (4000, 1)), axis=1)
    ecdfs = (chains[:, None] == np.arange(4)[:, None]).cumsum(axis=2)[..., 19::20] / 100
    is_outside = abs(ecdfs - np.arange(1, 21) / 20) > envelope + 1e-12
    assert 0.003 < is_outside.any(axis=(1, 2)).mean() < 0.02


def test_rank_plot_flags_a_shifted_chain_but_not_ties():
    rng = np.random.default_rng(1)
    fit = wrap_draws(tied=rng.integers(2, size=(4, 500)), x=rng.normal(size=(4, 500)) + np.eye(4, 1))
    for axes, expected in zip(fit.plot("rank").axes, [False, True]):
        limit = axes.collections[0].get_paths()[0].vertices[:, 1].max()
        assert (max(abs(line.get_ydata()).max() for line in axes.lines) > limit) == expected


def test_band_sorts_and_pools_its_covariate():
    fit, x = make_fit(h=np.array([5.0, 1, 2, 3, 0])), [3, 1, 2, 2, np.nan]
    figure = fit.plot("band", "h", x=x, ci_probs=[0.8])
    pooled = [fit["h"][:, 1], fit["h"][:, 2:4], fit["h"][:, 0]]
    assert_allclose(figure.axes[0].lines[0].get_xydata(), np.c_[[1, 2, 3], list(map(np.median, pooled))])
    vertices = figure.axes[0].collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(vertices[vertices[:, 0] == 2, 1]), np.percentile(pooled[1], [10, 90]))
    assert "1 elements of h" in figure.get_suptitle()


def test_band_of_a_matrix_has_a_panel_for_each_column_and_group():
    fit = make_fit(m=np.arange(8.0).reshape(4, 2))
    dates = np.arange("2020-01", "2020-05", dtype="datetime64[M]")
    medians = {
        x.get_title(): x.lines[0].get_ydata() for x in fit.plot("band", "m", x=dates, by=[*"abab"]).axes
    }
    assert len(medians) == 4
    assert_allclose(medians["m[:,2], by = b"], [3, 7], atol=0.01)


def test_band_of_counts_has_the_quantiles_of_their_distribution(count_fit):
    axes = count_fit.plot("band", x="t", by="site").axes[1]
    assert axes.get_title() == "y, site = north"
    assert_equal(axes.lines[1].get_xydata(), np.c_[TIMES, COUNTS][1::2])
    assert_equal(axes.lines[0].get_ydata() % 1, 0)
    assert_allclose(axes.lines[0].get_ydata(), stats.poisson.median(np.exp(1 + TIMES[1::2])), atol=1)


def test_band_of_a_prediction_uses_its_new_data(count_fit):
    prediction = count_fit.predict({"t": [2.0, 0.0], "site": ["north"] * 2}, seed=1)
    (median,) = prediction.plot("band", x="t").axes[0].lines
    assert_allclose(median.get_xydata(), [[0, 3], [2, 20]], atol=1)


def test_grouped_check_counts_each_integer(count_fit):
    for axes, values in zip(
        count_fit.plot("predictive", by="site").axes, COUNTS.reshape(-1, 2).T, strict=True
    ):
        heights = {round(bar.get_center()[0]): bar.get_height() for bar in axes.patches if bar.get_height()}
        assert heights == Counter(values)
        assert axes.lines[0].get_ydata().sum() == pytest.approx(len(values))


def test_options_transform_mark_and_rename():
    fit = make_fit(x=np.array([1.0, 100.0]))
    options = {"references": {"x": [1, 99]}, "log_scale": "x[2]", "labels": {"x": "$b$", "x[1]": "first"}}
    figure = fit.plot("density", "x", figsize=(5, 2), title="Draws", **options)
    assert [axes.get_title() for axes in figure.axes] == ["first", "log($b$[2])"]
    assert figure.axes[1].title.get_parse_math() and figure.get_suptitle() == "Draws"
    assert_allclose([line.get_xdata()[0] for line in figure.axes[1].lines[1:]], np.log([99, 100]), atol=1e-3)
    assert_equal(figure.get_size_inches(), [5, 2])


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("trace", {"x": "t"}, "no option 'x'"),
        ("forest", {"ci_probs": [90]}, "below 1"),
        ("forest", {"figsize": 3}, "width and a height"),
        ("forest", {"references": [1]}, "must be a dict"),
        ("forest", {"references": {"a": [1, 2, 3]}}, "for each of its elements"),
        ("forest", {"labels": {"c": "C"}}, "no variable 'c'"),
        ("density", {"log_scale": "a"}, "positive values"),
        ("band", {"variables": "b"}, "requires a real vector"),
        ("band", {"variables": "c"}, "no variable 'c'"),
        ("band", {"variables": "a", "x": "t"}, r"size \(2,\)"),
        ("predictive", {"by": "chain"}, "no data variable 'chain'"),
    ],
)
def test_invalid_options_are_refused(count_fit, kind, options, message):
    with pytest.raises(StanliteError, match=message):
        count_fit.plot(kind, **options)


def test_every_keyword_is_a_flag(count_fit):
    assert set(inspect.signature(Fit.plot).parameters) - {"self"} < {flag.name for flag in plot.params}
    count_fit.save("run")
    flags = "--kind forest --ci-probs 0.8 --references b=1 --labels b=slope --figsize 4 3 --output plot.svg"
    assert run_command("plot", "run", *flags.split()).exit_code == 0
    text = Path("plot.svg").read_text(encoding="utf-8")
    assert "slope" in text and "80% intervals" in text and 'width="288pt"' in text
    assert run_command("plot", "run", "--kind", "band", "--x", "t", "--by", "site").exit_code == 0
