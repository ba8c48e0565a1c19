"""A fit of a program with integer parameters has their draws, and can be stored."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import stanlite
from stanlite.model import check, translate_file

PROGRAM = """
data { int N; vector[N] y; }
parameters { real<lower=0, upper=1> p; array[N] int<lower=0, upper=1> z; }
transformed parameters { real q = 1 - p; vector[N] mu = 3 * to_vector(z); int<lower=0> ones = sum(z); }
model { z ~ bernoulli(p); y ~ normal(mu, 1); }
generated quantities { int zeros = N - ones; }
"""
Y = np.random.default_rng(0).normal(np.arange(30) % 2 * 3)
DATA = {"N": len(Y), "y": Y}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("integers") / "run"


@pytest.fixture(scope="module")
def fit(run_directory):
    return stanlite.Model.from_string(PROGRAM, DATA).sample(
        seed=1, chains=2, output=run_directory, show_progress=False
    )


def test_summary_has_the_probabilities_from_quadrature(fit):
    p = np.linspace(0, 1, 2001)[:, None]
    present, absent = p * stats.norm.pdf(Y, 3), (1 - p) * stats.norm.pdf(Y)
    expected = np.average(present / (present + absent), axis=0, weights=(present + absent).prod(axis=1))
    summary = fit.summary()
    shares = [summary.probabilities[f"z[{n + 1}]"].get(1, 0) for n in range(len(Y))]
    np.testing.assert_allclose(shares, expected, atol=0.04)
    assert f"0: {1 - shares[0]:.3f}" in str(summary)


def test_outputs_use_the_draws(fit):
    assert fit["z"].dtype.kind == "i"
    np.testing.assert_array_equal(fit["mu"], 3 * fit["z"])
    np.testing.assert_array_equal(fit["zeros"], (fit["z"] == 0).sum(axis=-1))


def test_stored_run_rebuilds_the_model(fit, run_directory):
    stored = stanlite.load(run_directory)
    assert stored.summary().probabilities == fit.summary().probabilities
    model = pickle.loads(pickle.dumps(stanlite.Model.from_recipe(stored.recipe)))
    expected = np.log(0.5 * stats.norm.pdf(Y, 3) + 0.5 * stats.norm.pdf(Y)).sum()
    assert model.log_density([0.0], jacobian=False) == pytest.approx(expected)


def test_loo_of_a_stored_run_sums_the_integers_out(fit, run_directory):
    p = fit.draws("p")[..., None]
    expected = np.log(p * stats.norm.pdf(Y, 3) + (1 - p) * stats.norm.pdf(Y))
    stored = stanlite.load(run_directory)
    np.testing.assert_allclose(stored.log_likelihood()["y"], expected, rtol=1e-10)
    assert stored.loo().elpd == pytest.approx(-np.log(np.exp(-expected).mean(axis=(0, 1))).sum(), abs=0.05)


def test_replicates_are_given_the_drawn_integers(fit, tmp_path):
    fit.predict(seed=1).save(tmp_path / "replicates")
    residuals = stanlite.load(tmp_path / "replicates")["y"] - 3 * fit["z"]
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3


def test_prior_replicates_have_the_prior_mixture(fit):
    prior = stanlite.Model.from_recipe(fit.recipe).prior_predict(seed=1, chains=1, show_progress=False)
    assert stats.kstest((prior["y"] - 3 * prior["z"]).ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(prior["p"], "uniform").pvalue > 1e-3
    assert np.polyfit(prior["p"], prior["z"].mean(axis=1), 1) == pytest.approx([1, 0], abs=0.04)


def test_check_and_compile_describe_the_transform():
    path = Path("model.stan")
    path.write_text(PROGRAM)
    assert "not portable to Stan" in check(path, DATA)[-1]
    assert "# line 5: reads z" in translate_file(path)
