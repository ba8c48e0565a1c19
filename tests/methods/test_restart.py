"""Restarting from the step size and inverse metric of a rescaled fit."""

import numpy as np
import pytest

import stanlite
from stanlite import Model


@pytest.fixture(scope="module")
def fit():
    """With no likelihood, the posterior is the prior: a funnel with known moments."""
    model = Model.from_string("""
        parameters { real mu; real log_tau; vector[8] theta; }
        model { mu ~ normal(0, 100); log_tau ~ normal(4, 1); theta ~ normal(mu, exp(log_tau)); }""")
    fit = model.sample(seed=1)
    assert fit.rescaled == ["theta"]
    return fit


def restart_sampling(fit, **options):
    tuning = {"step_size": fit.step_size, "inv_metric": fit.inv_metric}
    return Model.from_recipe(fit.recipe).sample(seed=2, **tuning | options)


def test_inv_metric_is_in_the_models_coordinates(fit):
    """The Fisher estimate lies between the conditional variance, E[tau^-2]^-1, and the marginal one."""
    diagonal = fit.inv_metric if fit.inv_metric.ndim == 2 else fit.inv_metric.diagonal(axis1=1, axis2=2)
    assert (np.exp(8 - 2) < diagonal[:, 2:]).all() and (diagonal[:, 2:] < 100**2 + np.exp(8 + 2)).all()


@pytest.mark.parametrize(
    "options", [{"adapt_engaged": False, "iter_warmup": 0}, {"iter_warmup": 50}, {}], ids=str
)
def test_restart_is_as_efficient_as_its_source(fit, options):
    restarted = restart_sampling(fit, inits=fit, **options)
    summary = restarted.summary("log_tau")
    assert summary["log_tau", "ess_bulk"] > 0.5 * fit.summary("log_tau")["log_tau", "ess_bulk"]
    assert abs(summary["log_tau", "mean"] - 4) < 4 * summary["log_tau", "mcse"]
    assert restarted.diagnose() == "No problems found."


@pytest.mark.parametrize("variant", ["list of fits", "last draws", "no inits", "metric files", "mean metric"])
def test_restart_is_efficient_from_any_inits_and_metric(fit, variant, tmp_path):
    fit.save_csvfiles(tmp_path)
    options = {
        "list of fits": {"inits": [fit] * 4},
        "last draws": {"inits": [{name: fit.draws(name)[chain, -1] for name in fit} for chain in range(4)]},
        "no inits": {},
        "metric files": {"inits": tmp_path, "inv_metric": sorted(tmp_path.glob("*_metric.json"))},
        "mean metric": {"inits": fit, "inv_metric": fit.inv_metric.mean(0)},
    }[variant]
    summary = restart_sampling(fit, iter_warmup=0, **options).summary("log_tau")
    assert summary["log_tau", "ess_bulk"] > 0.5 * fit.summary("log_tau")["log_tau", "ess_bulk"]
    assert abs(summary["log_tau", "mean"] - 4) < 4 * summary["log_tau", "mcse"]


def test_restart_without_reparameterization_keeps_the_metric(fit):
    restarted = restart_sampling(fit, iter_warmup=0, iter_sampling=1, reparameterize=False)
    assert not restarted.rescaled
    np.testing.assert_allclose(restarted.inv_metric, fit.inv_metric)


def test_restart_begins_at_a_draw_of_its_source(fit):
    restarted = Model.from_recipe(fit.recipe).sample(
        inits=fit, inv_metric=fit.inv_metric, step_size=1e-12, iter_warmup=0, iter_sampling=1, max_treedepth=1
    )
    assert restarted.rescaled == ["theta"]
    for theta in restarted["theta"]:
        assert abs(fit["theta"] - theta).max(axis=1).min() < 1e-6


@pytest.mark.parametrize("has_inits", [True, False])
def test_restart_from_a_stored_run_can_be_extended(fit, has_inits, tmp_path):
    fit.save(tmp_path / "source")
    options = {"inits": tmp_path / "source" if has_inits else None, "adapt_engaged": False, "iter_warmup": 0}
    restart_sampling(stanlite.load(tmp_path / "source"), iter_sampling=5, output=tmp_path / "run", **options)
    extended = stanlite.resume(tmp_path / "run", iter_sampling=10)
    assert extended.rescaled == ["theta"]
    assert np.array_equal(extended["theta"], restart_sampling(fit, iter_sampling=10, **options)["theta"])
