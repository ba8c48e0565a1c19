"""LOO, ArviZ's groups and NetCDF in blocks equal the results of whole arrays."""

import copy
import os
import pickle
import tracemalloc
from pathlib import Path

import arviz_stats
import numpy as np
import pytest
import xarray
from arviz_stats.base import array_stats
from cli_helpers import run_command
from numpy.testing import assert_allclose, assert_equal
from prediction_helpers import create_fit
from scipy import special, stats

import stanlite
from stanlite import Model, RunError
from stanlite.results import Fit, blocks
from stanlite.results.io import array_files
from stanlite.results.loo import create_loo_source, estimate_loo
from stanlite.results.predictions import generate
from stanlite.results.psis import score_terms

PROGRAM = """data { int N; vector[N] x; vector[N] y; array[2, 3] real z; } parameters { real a; real b; }
model { y ~ normal(a + b * x, 1); for (i in 1:2) z[i] ~ normal(a, 2); }"""
RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=41), RNG.normal(size=(2, 3))
Y = X + RNG.normal(size=41)


@pytest.fixture(scope="module")
def fit():
    model = Model.from_string(PROGRAM, {"x": X, "y": Y, "z": Z})
    return model.sample(seed=1, chains=2, iter_sampling=203, save_warmup=True)


@pytest.fixture(scope="module")
def expected_terms(fit):
    a, b = fit.draws("a")[..., None], fit.draws("b")[..., None]
    return {"y": stats.norm.logpdf(Y, a + b * X), "z": stats.norm.logpdf(Z, a[..., None], 2)}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 3000)
    monkeypatch.setattr(blocks, "MAX_RESIDENT_VALUES", 5000)


def run_arviz_loo(fit, terms):
    dims = ("chain", "draw", "term")
    posterior = xarray.Dataset({name: (dims[:2], fit.draws(name)) for name in fit})
    groups = {"posterior": posterior, "log_likelihood": xarray.Dataset({"y": (dims, terms)})}
    return arviz_stats.loo(xarray.DataTree.from_dict(groups), pointwise=True)


def assert_same_loo(result, expected):
    assert type(result) is type(expected) and str(result) == str(expected)
    for name in ("elpd", "se", "p", "elpd_i", "pareto_k", "good_k", "n_samples", "n_data_points", "warning"):
        assert_allclose(getattr(result, name), getattr(expected, name), atol=1e-9)


def test_loo_equals_that_of_arviz(fit, expected_terms):
    result, expected = fit.loo("y"), run_arviz_loo(fit, expected_terms["y"])
    assert_same_loo(result, expected)
    assert_allclose(result.log_weights, expected.log_weights)


def test_loo_in_blocks_equals_that_of_arviz(fit, expected_terms, small_blocks):
    terms = np.concatenate([expected_terms["y"], expected_terms["z"].reshape(2, -1, 6)], axis=2)
    assert_same_loo(fit.loo(), run_arviz_loo(fit, terms))
    assert_same_loo(fit.loo("z"), run_arviz_loo(fit, terms[..., 41:]))


def test_bounded_loo_smooths_the_most_variable_terms(fit, expected_terms, small_blocks):
    terms = expected_terms["y"][:, ::2]
    result = estimate_loo(create_loo_source(fit), "y", slice(None, None, 2), 5)
    expected = run_arviz_loo(fit.select_draws(slice(None, None, 2)), terms)
    is_smoothed = stats.rankdata(-terms.var(axis=(0, 1))) <= 5
    assert_allclose(result.pareto_k, np.where(is_smoothed, expected.pareto_k, np.nan))
    unsmoothed = np.log(stats.hmean(np.exp(terms), axis=(0, 1)))
    assert_allclose(result.elpd_i, np.where(is_smoothed, expected.elpd_i, unsmoothed))


def test_high_pareto_k_is_logged(caplog):
    b = np.random.default_rng(1).normal(size=(2, 500))
    result = Fit({"b": b, "log_lik": np.stack([-3 * b**2, -0.01 * b**2], axis=2)}, {"lp": b}).loo()
    assert result.warning and "for 1 of 2 observations" in caplog.text


@pytest.mark.parametrize(
    "key",
    [(), (1,), (0, 7, 3), (slice(None), slice(190, 5, -7)), ([1, 0], [200, 3, 3], [40, 0]), (0, slice(0))],
)
def test_lazy_log_likelihood_is_indexed_like_an_array(fit, expected_terms, small_blocks, key):
    array = fit.to_arviz().log_likelihood["y"]
    assert_allclose(array[key], xarray.DataArray(expected_terms["y"])[key])


def test_lazy_log_likelihood_is_copied_and_pickled(fit, expected_terms, small_blocks):
    for tree in (copy.deepcopy(fit.to_arviz()), pickle.loads(pickle.dumps(fit.to_arviz()))):
        assert_allclose(tree.log_likelihood["z"], expected_terms["z"])


def test_netcdf_in_blocks_equals_the_whole_file(fit, request):
    draws = {"c": (X + 1j * Y) * np.ones((2, 50, 1)), "k": np.arange(4000).reshape(2, 50, 40)}
    fits = {"derived": fit, "stored": Fit(draws, {"lp": np.zeros((2, 50))})}
    for name, source in fits.items():
        source.to_netcdf(f"{name}.nc")
    request.getfixturevalue("small_blocks")
    for name, source in fits.items():
        source.to_netcdf("blocks.nc", replace=True)
        with xarray.open_datatree("blocks.nc") as tree, xarray.open_datatree(f"{name}.nc") as expected:
            xarray.testing.assert_identical(tree, expected)


def test_full_disk_leaves_no_file(fit, small_blocks):
    resource = pytest.importorskip("resource")
    fit.to_netcdf("fit.nc")
    size, limits = Path("fit.nc").stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 100_000, limits[1]))
    try:
        with pytest.raises(RunError, match="too large"):
            fit.to_netcdf("other.nc")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        with pytest.raises(RunError, match="TMPDIR"):
            fit.loo()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(Path().iterdir()) == [Path("fit.nc")]


def test_memory_does_not_grow_with_the_stored_log_likelihood(monkeypatch):
    terms = -np.random.default_rng(1).uniform(size=(2, 2000, 100))
    Fit({"log_lik": terms}, {"lp": terms[..., 0]}).save("run")
    stored = stanlite.load("run")
    stored.to_netcdf("imports.nc")
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 20_000)
    monkeypatch.setattr(blocks, "MAX_RESIDENT_VALUES", 20_000)
    tracemalloc.start()
    try:
        stored.to_netcdf("fit.nc")
        stored.loo()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < terms.nbytes / 2
    assert_equal(stored.draws("log_lik"), terms)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("draw_count", "efficiency"), [(100, 1.0), (1000, 0.1), (4000, 1.7)])
def test_scores_without_weights_equal_those_of_arviz(draw_count, efficiency):
    rng = np.random.default_rng(draw_count)
    z = rng.normal(size=(24, draw_count))
    terms = -np.geomspace(1e-3, 30, 24)[:, None] * (z + rng.normal(size=(24, 1))) ** 2
    terms[5] = np.round(z[5], 1)  # ties in the tail
    terms[6] = np.repeat(z[6, ::4], 4)  # repeated draws
    weights, pareto_k = array_stats.psislw(terms, r_eff=efficiency)
    scores = score_terms(terms, np.ones(24, bool), np.arange(draw_count), efficiency, keeps_weights=False)
    assert_allclose(scores.pareto_k, pareto_k, rtol=1e-8, atol=1e-8)
    assert_allclose(scores.elpd, special.logsumexp(weights + terms, axis=1), rtol=1e-9, atol=1e-9)


def test_large_replicates_are_writable_arrays_in_a_file(request, monkeypatch):
    text = """data { int N; array[N] int k; vector[N] y; } parameters { real a; }
        model { k ~ poisson_log(a); y ~ normal(a, 1); }"""
    source = create_fit(text, {"k": [1] * 300, "y": [0.0] * 300}, 1000, a=1)
    expected = source.predict(seed=1)
    request.getfixturevalue("small_blocks")
    monkeypatch.setattr(generate, "_MAX_BATCH_SIZE", 3000)
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 30_000)
    tracemalloc.start()
    try:
        result = source.predict(seed=1)
        held_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held_bytes < expected["y"].nbytes / 2 or not hasattr(os, "posix_fallocate")
    result["y"][0] = expected["y"][0] = 7
    result.save("run")
    for name in "ky":
        np.testing.assert_array_equal(stanlite.load("run")[name], expected[name], strict=True)


def test_command_prints_the_same_rows_without_summarizing_the_others(fit):
    fit.save("run")
    printed = run_command("predict", "run", "--seed=1", "--output=new").output
    assert stanlite.load("new").summary().to_text() in printed and "(35 more)" in printed


def test_command_reports_unconverged_parameters_whose_replicates_are_not_printed():
    text = "data { vector[30] y; } parameters { vector[30] a; } model { y ~ normal(a, 1); }"
    model, a = Model.from_string(text, {"y": np.zeros(30)})._bound, RNG.normal(size=(2, 1000, 30))
    a[0, :, 10] += 5
    Fit({"a": a}, {"lp": a[..., 0]}, model.info, source=model).save("run")
    assert "R-hat is above 1.01 for a[11]" in run_command("predict", "run", "--seed=1").output
