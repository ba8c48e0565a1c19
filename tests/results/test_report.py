"""The HTML report."""

from pathlib import Path

import numpy as np
import pytest

from stanlite import Model, load, resume
from stanlite.results import Fit, report
from stanlite.results.fit import Info


def render_page(fit):
    fit.report("report.html")
    return Path("report.html").read_text(encoding="utf-8")


@pytest.fixture
def fit(monkeypatch):
    """Plots are turned off, since they take most of the time."""
    monkeypatch.setattr(report, "_PLOT_TITLES", {})
    rng = np.random.default_rng(1)
    mu, y = rng.normal(0, 0.1, (4, 500)), rng.normal(size=150)
    draws = {"mu": mu, "log_lik": -0.5 * (y - mu[..., None]) ** 2, "z": rng.normal(size=(4, 500, 2)) + 0j}
    info = Info(parameters=["mu"], options={"adapt_delta": 0.93}, timing={"sampling": 1.25})
    return Fit(draws, {"lp": mu}, info)


def test_report_has_every_row_and_loo_settings_and_timing(fit):
    page, result = render_page(fit), fit.loo()
    assert "<th>log_lik[17]</th>" in page and "No problems found.</p>" in page and "cover" not in page
    assert f"{result.elpd:.1f} (standard error {result.se:.1f})" in page
    assert "<th>adapt_delta</th><td>0.93</td>" in page and "<th>sampling</th><td>1.25 s</td>" in page


def test_bounded_report_says_what_it_covers(fit, monkeypatch):
    monkeypatch.setattr(report, "_MAX_SUMMARY_VALUES", 2000 * 103)
    monkeypatch.setattr(report, "_THINNED_LOO_VALUES", 150 * 1000)
    monkeypatch.setattr(report, "_MAX_SMOOTHED_COUNT", 10)
    page = render_page(fit)
    assert "100 of 150 in log_lik" in page and "No problems found." not in page
    assert "1,000 of the 2,000 draws" in page and "cover the 10 observations" in page
    rows = fit.summary().to_html(fold=False).split("<tr>")
    shown = [row.partition("</tr>")[0] in page for row in rows[2:]]
    assert shown == [True] * 101 + [False] * 50 + [True] * 4
    monkeypatch.setattr(report, "_MAX_LOO_VALUES", 150 * 100)
    assert "150 observations are too many" in render_page(fit)


def test_report_escapes_labels_settings_and_source():
    labels = ["<script>alert(1)</script>", r"$\frac$/=A1"]
    code = "data { int J; array[2] int<upper=J> g; vector[2] y; } parameters { vector[J] a; } // </pre><b>\n"
    model = Model.from_string(code + "model { y ~ normal(a[g], 1); }", {"g": labels, "y": [1, 2]})
    fit = model.sample(seed=9)
    fit.info = fit.info._replace(options={"<script>": "<script>"}, timing={"<script>": 1})
    page = render_page(fit)
    assert page.count("<img") == 6 and "for 2 of 2 observations" in page
    assert "a[&lt;script&gt;" in page and "&lt;/pre&gt;&lt;b&gt;" in page
    assert "<script" not in page + fit._repr_html_()
    assert f"a[{labels[0]}]" in [axes.get_title() for axes in fit.plot("density").axes]


@pytest.mark.parametrize("shape", [(1, 1), (2, 0)])
def test_report_of_too_few_draws_gives_reasons(shape):
    page = render_page(Fit({"x": np.zeros(shape), "log_lik": np.ones((*shape, 2))}, {"lp": np.zeros(shape)}))
    assert page.count("Not shown") == 7


def test_run_stores_the_phases_that_it_timed():
    model = Model.from_string("parameters { real x; } model { x ~ std_normal(); }")
    fit = model.sample(seed=1, iter_sampling=10, output="run")
    assert list(fit.info.timing) == ["warm-up", "sampling"] and load("run").info.timing == fit.info.timing
    assert list(resume("run", iter_sampling=20).info.timing) == ["last resume"]
