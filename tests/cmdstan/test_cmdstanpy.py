"""The real CmdStanPy builds a model with make, and runs each method as a subprocess."""

import logging
import os
import shutil

import cmdstanpy
import numpy as np
import pytest
from cmdstan_helpers import DATA, PROGRAM
from scipy import special, stats

import stanlite
from stanlite.cmdstan.installation import install_cmdstan

pytestmark = pytest.mark.skipif(os.name == "nt" or not shutil.which("make"), reason="requires GNU make")
COVARIANCE = np.array([[1, 0.9], [0.9, 1]])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cmdstanpy")
    (directory / "example.stan").write_text(PROGRAM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CMDSTAN", str(install_cmdstan(directory / "it's a $directory")))
        patch.setenv("STAN_NUM_THREADS", "1")  # CmdStanPy assigns it
        yield cmdstanpy.CmdStanModel(stan_file=directory / "example.stan")


@pytest.fixture(scope="module")
def fit(model):
    return model.sample(DATA, chains=2, seed=1, show_progress=False)


def assert_matches_posterior(fit):
    assert fit.stan_variable("theta").mean() == pytest.approx(0.25, abs=0.02)
    assert fit.stan_variable("theta").std() == pytest.approx(stats.beta(3, 9).std(), abs=0.02)
    np.testing.assert_allclose(np.cov(fit.stan_variable("x").T), COVARIANCE, atol=0.2)


def test_one_process_samples_all_chains(fit):
    assert len(fit.stdout_files) == 1
    assert fit.draws().shape == (1000, 2, 13)
    assert_matches_posterior(fit)
    assert fit.metric_type == "diag_e"
    assert (fit.step_size > 0).all()
    np.testing.assert_allclose(fit.inv_metric[:, 1:], 1, rtol=0.5)  # the marginal variances of x
    np.testing.assert_array_equal(stanlite.load(fit.csv_files)["x"], fit.stan_variable("x"))


def test_one_process_for_each_chain_gives_distinct_chains_and_one_data_set(model):
    fit = model.sample(
        DATA,
        chains=2,
        chain_ids=[2, 3],
        seed=1,
        iter_warmup=150,
        save_warmup=True,
        metric="dense_e",
        inits=[{"theta": 0.1, "unknown": 3}, {"theta": 0.9}],
        force_one_process_per_chain=True,
    )
    assert len(fit.stdout_files) == 2
    assert fit.draws(inc_warmup=True).shape == (1150, 2, 13)
    assert fit.inv_metric.shape == (2, 3, 3)
    assert_matches_posterior(fit)
    for name in ("theta", "noise"):
        assert abs(np.corrcoef(fit.stan_variable(name).reshape(2, -1))[0, 1]) < 0.15
    assert np.ptp(fit.stan_variable("constant")) == 0


def test_fixed_param_with_several_chains(model):
    fit = model.sample(DATA, chains=2, iter_sampling=3, fixed_param=True, inits={"theta": 0.5})
    assert fit.stan_variable("odds").tolist() == [1] * 6
    assert len(set(fit.stan_variable("noise"))) == 6


def test_summary_and_diagnosis(fit):
    summary, theta = fit.summary(percentiles=(10, 90)), fit.stan_variable("theta")
    assert list(summary.index) == ["lp__", "theta", "x[1]", "x[2]", "odds", "noise", "constant"]
    expected = [theta.mean(), stats.median_abs_deviation(theta, scale="normal"), np.quantile(theta, 0.9)]
    np.testing.assert_allclose(summary.loc["theta", ["Mean", "MAD", "90%"]], expected, rtol=1e-5)
    assert summary.loc["theta", "R_hat"] < 1.01
    assert "Processing complete, no problems detected." in fit.diagnose()


def test_generate_quantities(model, fit):
    generated, theta = model.generate_quantities(DATA, fit, seed=2), fit.stan_variable("theta")
    assert generated.column_names == ("odds", "noise", "constant")
    np.testing.assert_allclose(generated.stan_variable("odds"), theta / (1 - theta))
    assert len(np.unique(generated.stan_variable("noise"))) == 2000


@pytest.mark.parametrize(
    ("jacobian", "mode", "precision"), [(True, 3 / 12, 27 / 12), (False, 2 / 10, 16 / 10)]
)
def test_optimize_and_laplace(model, jacobian, mode, precision):
    fit = model.laplace_sample(DATA, draws=4000, jacobian=jacobian, seed=1, save_diagnostics=True)
    assert fit.hessian[0, 0] == pytest.approx(-precision)
    assert fit.mode.converged
    assert fit.mode.stan_variable("theta") == pytest.approx(mode)
    logit = special.logit(fit.stan_variable("theta"))
    expected = stats.norm.logpdf(logit, special.logit(mode), precision**-0.5)
    expected += stats.multivariate_normal.logpdf(fit.stan_variable("x"), cov=COVARIANCE)
    expected -= np.log(precision / np.linalg.det(COVARIANCE) / (2 * np.pi) ** 3) / 2  # its value at the mode
    np.testing.assert_allclose(fit.method_variables()["log_q__"], expected, atol=1e-4)


def test_variational(model):
    fit = model.variational(DATA, algorithm="fullrank", draws=500, seed=1)
    assert fit.variational_sample.shape == (500, 9)
    np.testing.assert_allclose(fit.stan_variable("x", mean=True), 0, atol=1e-2)
    np.testing.assert_allclose(np.cov(fit.stan_variable("x").T), COVARIANCE, atol=0.2)
    np.testing.assert_array_equal(stanlite.load(fit.csv_file)["x"], fit.stan_variable("x"))


def test_pathfinder(model):
    fit = model.pathfinder(DATA, draws=2000, seed=1)
    assert set(fit.method_variables()["path__"]) == {1, 2, 3, 4}
    assert_matches_posterior(fit)


def test_log_prob(model):
    result = model.log_prob({"theta": 0.5, "x": [1, 0.9]}, DATA, jacobian=False)
    assert list(result) == ["lp__", "g_theta", "g_x.1", "g_x.2"]
    np.testing.assert_allclose(result.iloc[0], [10 * np.log(0.5) - 0.5, -3, -1, 0], atol=1e-12)


def test_diagnose(model):
    result = model.diagnose({"theta": 0.5, "x": [1, 0.9]}, DATA)
    for column in ("model", "finite_diff"):
        np.testing.assert_allclose(result[column], [-3, -1, 0], atol=1e-6)


def test_errors_reach_the_user(model, tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "cmdstanpy")
    with pytest.raises(RuntimeError, match="no value is given for 'N'"):
        model.sample({"y": DATA["y"]}, show_progress=False)
    (tmp_path / "invalid.stan").write_text("model { z ~ normal(0, 1); }")
    with pytest.raises(ValueError, match=r"invalid\.stan:1:9"):
        cmdstanpy.CmdStanModel(stan_file=tmp_path / "invalid.stan")
