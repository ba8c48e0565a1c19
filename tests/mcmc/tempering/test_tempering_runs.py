"""Tempered runs weigh modes and estimate normalizing constants, wherever they run."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy import stats

import stanlite
from stanlite.errors import SamplingError, StanliteError
from stanlite.mcmc.algorithm import KernelContext
from stanlite.mcmc.tempering.path import create_path
from stanlite.mcmc.tempering.stepping_stones import estimate_log_ratio

# The density integrates to exp(3).
MIXTURE = """parameters { vector[2] x; }
model { target += 3 + log_mix(0.25, normal_lpdf(-5 | x, 0.05), normal_lpdf(4 | x, 0.3)); }"""
SHORT = {"algorithm": "tempering", "seed": 1, "chains": 2, "iter_warmup": 100, "iter_sampling": 50}


@pytest.fixture(scope="module")
def model():
    return stanlite.Model.from_string(MIXTURE)


@pytest.fixture(scope="module")
def fit(model):
    return model.sample(algorithm="tempering", seed=1)


def assert_log_normalizer(fit, expected, max_error):
    estimate = estimate_log_ratio(fit.groups["sampler"])
    assert not estimate.is_relative_to_prior
    assert abs(estimate.value - expected) < 4 * estimate.standard_error < 4 * max_error


def test_modes_get_their_weights_and_widths(fit):
    x = fit["x"][:, 0]
    assert (x < 0).mean() == pytest.approx(0.25, abs=0.03)
    assert [x[x < 0].std(), x[x > 0].std()] == pytest.approx([0.05, 0.3], rel=0.1)


def test_lp_is_the_posterior_density(model, fit):
    expected = [model.log_density(x) for x in fit.unconstrained_draws[0, :20]]
    assert fit.sample_stats["lp"][0, :20] == pytest.approx(expected)


def test_ladders_have_equal_rejection_rates_and_many_round_trips(fit):
    for ladder in fit.ladders:
        betas = ladder.inverse_temperatures
        assert (betas[0], betas[-1]) == (0, 1) and (np.diff(betas) > 0).all()
        assert ladder.rejection_rates.min() > 0.2 and ladder.rejection_rates.max() < 0.55
        assert ladder.scans == fit.num_draws * fit.transitions
        assert 50 < ladder.round_trips < ladder.scans / 2
    assert "round trips" not in fit.diagnose()


def test_standard_error_matches_the_spread_of_estimates(model):
    fits = [
        model.sample(**SHORT | {"seed": seed, "iter_warmup": 500, "iter_sampling": 300}) for seed in range(30)
    ]
    estimates = [estimate_log_ratio(fit.groups["sampler"]) for fit in fits]
    errors, standard_errors = np.transpose([(x.value - 3, x.standard_error) for x in estimates])
    assert 0.5 < np.sqrt(np.mean(errors**2) / np.mean(standard_errors**2)) < 1.5
    assert abs(errors.mean()) < 4 * stats.sem(errors)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("target += normal_lpdf(1e4 | x, 1e-2);", 0.0),
        ('if (x[1] < 0) reject("negative"); target += normal_lpdf(0 | x, 1);', np.log(0.5)),
        ("target += normal_lpdf(0 | x, 1) + (x[1] < 0 ? negative_infinity() : 0);", np.log(0.5)),
    ],
    ids=["distant", "rejection", "zero-density"],
)
def test_log_normalizer_with_an_unsuitable_reference(statements, expected):
    model = stanlite.Model.from_string(f"parameters {{ vector[2] x; }} model {{ {statements} }}")
    assert_log_normalizer(model.sample(algorithm="tempering", seed=1, iter_sampling=300), expected, 0.2)


def test_prior_reference_reaches_distant_modes(tmp_path):
    program = """parameters { real x; }
    model { target += normal_lpdf(x | 100, 1000);
        target += log_mix(0.5, normal_lpdf(-900 | x, 5), normal_lpdf(600 | x, 5)); }"""
    stanlite.Model.from_string(program).sample(algorithm="tempering", seed=1, output=tmp_path / "run")
    fit = stanlite.resume(tmp_path / "run", iter_sampling=1100)
    masses = 0.5 * stats.norm(100, np.hypot(1000, 5)).pdf([-900, 600])
    assert (fit["x"] < 0).mean() == pytest.approx(masses[0] / masses.sum(), abs=0.04)
    estimate = estimate_log_ratio(fit.groups["sampler"])
    assert estimate.is_relative_to_prior
    assert abs(estimate.value - np.log(masses.sum())) < 4 * estimate.standard_error < 0.2


def test_model_without_a_likelihood_has_two_live_evaluators():
    model = stanlite.Model.from_string(
        "parameters { vector[2] x; } model { target += normal_lpdf(x | 3, 2); }"
    )
    context = KernelContext(model._bound)
    create_path(context)
    context.create_evaluator(model._bound.density)
    assert len(context.evaluators) == 2
    fit = model.sample(algorithm="tempering", seed=1)
    assert [fit["x"].mean(), fit["x"].std()] == pytest.approx([3, 2], abs=0.1)
    assert fit.ladders[0].inverse_temperatures.tolist() == [0, 1]
    assert_equal(estimate_log_ratio(fit.groups["sampler"])[:2], (0, 0))


def test_too_few_round_trips_are_diagnosed(model):
    fit = model.sample(**SHORT | {"iter_sampling": 200, "transitions": 1, "max_temperatures": 2})
    assert "round trips" in fit.diagnose() and "raise max_temperatures" in fit.diagnose()
    assert estimate_log_ratio(fit.groups["sampler"]).problems


@pytest.mark.parametrize("thin", [1, 3])
def test_resumed_run_equals_a_longer_run(model, tmp_path, thin):
    model.sample(**SHORT, thin=thin, output=tmp_path / "run")
    stanlite.resume(tmp_path / "run", iter_sampling=120)
    loaded, expected = (
        stanlite.load(tmp_path / "run"),
        model.sample(**SHORT | {"iter_sampling": 120}, thin=thin),
    )
    assert_equal(loaded.groups, expected.groups)
    assert estimate_log_ratio(loaded.groups["sampler"]) == estimate_log_ratio(expected.groups["sampler"])


def test_process_pool_gives_the_same_run(model):
    keywords = SHORT | {"save_warmup": True}
    expected = model.sample(**keywords)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        assert_equal(model.sample(executor=executor, **keywords).groups, expected.groups)


def test_callable_model_weighs_modes():
    def compute_components(x):
        return np.array([0.25, 0.75]) * np.exp(-0.5 * np.square(x[0] - np.array([-6.0, 6.0]))) + 1e-300

    model = stanlite.CallableModel(
        1,
        lambda x: np.log(compute_components(x).sum()) - 1e-3 * np.logaddexp(0, x[0] ** 2 - 400),
        gradient=lambda x: np.average([-6 - x, 6 - x], 0, compute_components(x)),
    )
    fit = model.sample(**SHORT | {"chains": 1, "iter_warmup": 200, "iter_sampling": 400})
    assert (fit["x"] < 0).mean() == pytest.approx(0.25, abs=0.1)
    assert_log_normalizer(fit, 0.5 * np.log(2 * np.pi), 0.1)


def test_engines_agree():
    program = "parameters { real x; } model { x ~ normal(0, 2); 1 ~ normal(x, 1); }"
    keywords = SHORT | {"chains": 1, "iter_warmup": 0, "iter_sampling": 5, "max_temperatures": 3}
    first, second = (
        stanlite.Model.from_string(program, engine=engine).sample(**keywords)["x"]
        for engine in ("native", "autograd")
    )
    assert np.ptp(first) > 0 and first == pytest.approx(second)


@pytest.mark.parametrize(
    "keywords",
    [
        {"metric": "dense_e"},
        {"metric": "unit_e"},
        {"adapt_engaged": False},
        {"iter_warmup": 5},
        {"transitions": 3},
    ],
    ids=str,
)
def test_shared_options_keep_the_target(keywords):
    model = stanlite.Model.from_string(
        "parameters { vector[2] x; } model { target += normal_lpdf(1 | x, 1); }"
    )
    fit = model.sample(**SHORT | {"iter_sampling": 1000} | keywords)
    assert fit["x"].mean() == pytest.approx(1, abs=0.15)
    assert_log_normalizer(fit, 0.0, 0.3)


def test_invalid_requests_are_refused(model):
    with pytest.raises(SamplingError, match="takes no inv_metric"):
        model.sample(**SHORT, inv_metric=[1.0, 1.0])
    with pytest.raises(SamplingError, match="raise iter_sampling"):
        estimate_log_ratio(model.sample(**SHORT | {"iter_sampling": 0}).groups["sampler"])
    with pytest.raises(StanliteError, match="no ladders"):
        _ = model.sample(algorithm="fixed_param", iter_sampling=1).ladders
