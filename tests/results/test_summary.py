import warnings

import numpy as np
import pytest

from stanlite.errors import StanliteError
from stanlite.info import Info
from stanlite.results import Fit
from stanlite.results.summary import summarize_draws

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import arviz


def simulate_ar1(rng, chains, draws, rho):
    x = rng.standard_normal((chains, draws))
    for t in range(1, draws):
        x[:, t] += rho * x[:, t - 1]
    return x


def make_edge_case_columns(chains, draws):
    rng = np.random.default_rng(chains * draws)
    columns = [simulate_ar1(rng, chains, draws, rho) for rho in (-0.9, -0.3, 0, 0.5, 0.9, 0.999)]
    columns.append(rng.standard_cauchy((chains, draws)))
    columns.append(rng.standard_normal((chains, draws)) + np.arange(chains)[:, None])
    columns.append(rng.standard_normal((chains, draws)) * (1 + np.arange(chains)[:, None]))
    columns.append(rng.poisson(3, (chains, draws)) * 1.0)
    columns.append(np.repeat(rng.standard_normal((chains, draws)), 2, axis=1)[:, :draws])
    return np.stack(columns, axis=-1)


@pytest.mark.parametrize(
    ("chains", "draws"), [(4, 1000), (3, 101), (2, 36), (2, 10), (2, 6), (4, 4), (1, 200)]
)
def test_summary_matches_arviz(chains, draws):
    x = make_edge_case_columns(chains, draws)
    summary = summarize_draws({"x": x}, percentiles=(2.5, 50))
    for k, label in enumerate(summary):
        column = x[..., k]
        expected = {
            "mean": column.mean(),
            "sd": column.std(ddof=1),
            "2.5%": np.percentile(column, 2.5),
            "50%": np.median(column),
            "mcse": arviz.mcse(column),
            "ess_bulk": arviz.ess(column, method="bulk"),
            "ess_tail": arviz.ess(column, method="tail", prob=(0.05, 0.95)),
        }
        if chains > 1:  # ArviZ refuses to split a single chain
            expected["r_hat"] = arviz.rhat(column)
        for name, value in expected.items():
            assert summary[label, name] == pytest.approx(float(value), rel=1e-8), (label, name)


def test_constant_and_nonfinite_columns_have_no_diagnostics_and_affect_no_others():
    x = np.random.default_rng(1).standard_normal((2, 50, 4))
    x[..., 0], x[0, 3, 1], x[1, 4, 2] = 0.1, np.nan, np.inf
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        summary = summarize_draws({"x": x})
    assert (summary["x[1]", "mean"], summary["x[1]", "sd"], summary["x[1]", "95%"]) == (0.1, 0, 0.1)
    assert np.isnan(list(summary["x[2]"].values())).all()
    assert summary["x[3]", "mean"] == np.inf
    assert summary["x[3]", "50%"] == pytest.approx(np.median(x[..., 2]))
    assert np.isnan(summary["r_hat"][:3]).all()
    assert summary["x[4]", "r_hat"] == pytest.approx(arviz.rhat(x[..., 3]))


@pytest.mark.parametrize("draws", [0, 1, 3])
def test_too_few_draws_give_no_diagnostics(draws):
    summary = summarize_draws(
        {"x": np.arange(2.0 * draws).reshape(2, draws), "none": np.empty((2, draws, 0))}
    )
    assert list(summary) == ["x"]
    assert np.isnan(summary["x", "ess_bulk"])


def test_labels_count_from_one_across_blocks():
    means = np.arange(600).reshape(20, 30)
    summary = summarize_draws({"m": np.broadcast_to(means, (4, 100, 20, 30)), "z": np.full((4, 100), 1 + 2j)})
    assert summary["m[3,7]", "mean"] == means[2, 6]
    assert summary["m[20,30]"]["mean"] == 599
    assert (summary["z.real", "mean"], summary["z.imag", "mean"]) == (1, 2)


def test_table_is_aligned():
    lines = str(summarize_draws({"theta": make_edge_case_columns(2, 20)})).splitlines()
    assert lines[0].split() == ["mean", "mcse", "sd", "5%", "50%", "95%", "ess_bulk", "ess_tail", "r_hat"]
    assert lines[1].startswith("theta[1] ")
    assert len({len(line) for line in lines}) == 1


def test_table_resolves_a_small_sd_beside_a_large_mean():
    x = np.linspace(1000.40, 1000.44, 101)[None]
    cells = str(summarize_draws({"x": x}, is_chain=False)).splitlines()[1].split()
    assert [cells[1], *cells[3:]] == ["1000.42", "1000.402", "1000.42", "1000.438"]


def make_fit(saved_warmup=0, shift=0.0, **stats):
    rng = np.random.default_rng(2)
    variables = {"mu": rng.normal(size=(2, 500)) + [[0], [shift]], "theta": rng.normal(size=(2, 500, 3))}
    no_flags = np.zeros((2, 500), bool)
    default_stats = {
        "lp": -(variables["mu"] ** 2),
        "energy": rng.normal(size=(2, 500)),
        "diverging": no_flags,
        "rejected": no_flags,
    }
    return Fit(variables, default_stats | stats, Info(saved_warmup=saved_warmup))


def test_fit_shapes_and_names():
    fit = make_fit(saved_warmup=100)
    assert fit.draws("theta").shape == (2, 400, 3)
    assert np.array_equal(fit["theta"][400], fit.draws("theta", inc_warmup=True)[1, 100])
    assert fit.sample_stats["lp"].shape == (2, 400)
    assert list(fit.summary("mu")) == ["mu"]
    with pytest.raises(KeyError, match="mu, theta"):
        fit["tau"]
    with pytest.raises(StanliteError, match="save_warmup"):
        make_fit().draws("mu", inc_warmup=True)
    with pytest.raises(StanliteError, match="percentiles"):
        fit.summary(percentiles=[101])


def test_to_arviz_keeps_warmup_apart():
    fit = make_fit(saved_warmup=100)
    data = fit.to_arviz()
    assert np.array_equal(data.posterior["theta"], fit.draws("theta"))
    assert data.sample_stats["diverging"].shape == (2, 400)
    assert data.warmup_posterior["mu"].shape == (2, 100)


def test_diagnose_names_each_problem():
    flags = np.arange(1000).reshape(2, 500) < 7
    assert make_fit().diagnose() == "No problems found."
    assert "7 of 1000 transitions (0.7%) diverged" in make_fit(diverging=flags).diagnose()
    assert "model rejects" in make_fit(diverging=flags, rejected=flags).diagnose()
    assert "tree depth" in make_fit(reached_max_treedepth=flags).diagnose()
    assert "E-BFMI" in make_fit(energy=simulate_ar1(np.random.default_rng(0), 2, 500, 0.99)).diagnose()
    unmixed_fit = make_fit(shift=3.0)
    assert unmixed_fit.warnings == []
    assert "R-hat is above 1.01 for mu" in unmixed_fit.diagnose()
    assert "effective sample size is below 200 for mu" in unmixed_fit.diagnose()


def test_divergences_are_located_among_many_scalars():
    x = np.random.default_rng(1).normal(size=(2, 500, 70))
    x[..., 40], x[..., 3] = 0.1 * x[..., 40] - x[..., 65], 0
    diverging, original = x[..., 65] < -2, x.copy()
    (warning,) = Fit({"x": x}, {"lp": x[..., 0], "diverging": diverging}, Info(parameters=["x"])).warnings
    low, high = np.quantile(x[diverging, 65], 0.8), np.quantile(x[diverging, 40], 0.2)
    assert f"where x[66] is below {low:.3g} and where x[41] is above {high:.3g}." in warning
    assert np.array_equal(x, original)
