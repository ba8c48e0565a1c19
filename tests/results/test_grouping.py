"""Summaries and plots by chain and by mode, and of the log density."""

import numpy as np
import pytest
from cli_helpers import run_command

import stanlite

RNG = np.random.default_rng(1)
MODES = (RNG.random((2, 200)) < 0.25).astype(np.int64)
X = RNG.normal(size=(2, 200, 2)) + 10 * MODES[..., None]
LP = RNG.normal(size=(2, 200))
FIT = stanlite.Fit({"x": X}, {"lp": LP, "mode": MODES})


def test_summary_has_row_for_each_chain():
    summary = FIT.summary(["x", "lp"], by="chain")
    assert summary.labels[:3] == ["x[1] (chain 1)", "x[1] (chain 2)", "x[2] (chain 1)"]
    assert summary["x[2] (chain 1)", "mean"] == pytest.approx(X[0, :, 1].mean())
    assert summary["lp (chain 2)", "sd"] == pytest.approx(LP[1].std(ddof=1))


def test_summary_has_row_for_each_mode():
    summary = FIT.summary(by="mode")
    assert summary["x[1] (mode 2)", "mean"] == pytest.approx(X[MODES == 1][:, 0].mean())
    assert "r_hat" not in summary.columns


def test_variable_named_lp_takes_precedence():
    summary = stanlite.Fit({"lp": LP + 5}, {"lp": LP}).summary(["lp", "lp__"])
    assert summary["mean"] == pytest.approx([LP.mean() + 5, LP.mean()])


def test_density_plot_weights_each_mode_by_share():
    pytest.importorskip("matplotlib")
    curves = FIT.plot("density", "x[1]", by="mode").axes[0].lines[:2]
    areas = [np.trapezoid(curve.get_ydata(), curve.get_xdata()) for curve in curves]
    assert areas == pytest.approx([1 - MODES.mean(), MODES.mean()], abs=0.02)


def test_forest_plot_shows_each_chain():
    pytest.importorskip("matplotlib")
    means = [line.get_xdata()[0] for line in FIT.plot("forest", "lp", by="chain").axes[0].lines]
    assert means == pytest.approx(LP.mean(axis=1))


def test_invalid_grouping_is_refused():
    with pytest.raises(stanlite.StanliteError, match="did not jump"):
        stanlite.Fit({"x": X}, {"lp": LP}).summary(by="mode")
    with pytest.raises(stanlite.StanliteError, match="by must be"):
        FIT.summary(by="draw")
    with pytest.raises(stanlite.StanliteError, match="cannot be grouped"):
        FIT.plot("trace", by="mode")


def test_summary_command_groups_by_chain():
    FIT.save("run")
    assert "lp (chain 2)" in run_command("summary", "run", "--by", "chain", "--variables", "lp").stdout
