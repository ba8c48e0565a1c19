"""Every sampler, end to end, with its default tuning and with the user's."""

import numpy as np
import pytest
from posteriors import (
    QUADRATURE,
    assert_hierarchy,
    assert_means,
    assert_moments,
    get_classic_model,
    read_classic_data,
)
from scipy import stats

from stanlite import Model, SamplingError, step_ladder

OTHERS = ["mh", "hmc", "mala", "smmala", "mmala", "rmhmc"]
NON_CENTRED = """
    data { int J; vector[J] y; vector[J] sigma; }
    parameters { real mu; real<lower=0> tau; vector[J] z; }
    transformed parameters { vector[J] theta = mu + tau * z; }
    model { z ~ std_normal(); y ~ normal(theta, sigma); }
"""


@pytest.mark.parametrize(
    "options",
    [*({"algorithm": name} for name in OTHERS), {"algorithm": "mh", "coordinatewise": True}],
    ids=str,
)
@pytest.mark.parametrize("name", QUADRATURE)
def test_binary_regressions_match_quadrature(name, options):
    assert_moments(get_classic_model(name).sample(seed=1, **options), "beta", *QUADRATURE[name], min_ess=100)


@pytest.mark.parametrize("algorithm", OTHERS)
def test_non_centered_hierarchy_matches_quadrature(algorithm):
    data, thin = (
        read_classic_data("schools-hierarchical"),
        {"mh": 100, "hmc": 2, "rmhmc": 1}.get(algorithm, 10),
    )
    fit = Model.from_string(NON_CENTRED, data).sample(
        algorithm=algorithm, seed=2, iter_sampling=600 * thin, thin=thin
    )
    assert_hierarchy(fit, data["y"], data["sigma"], min_ess=100)


def test_rmhmc_reaches_both_funnel_tails():
    funnel = Model.from_string(
        "parameters { real v; vector[9] x; } model { v ~ normal(0, 3); x ~ normal(0, exp(v / 2)); }"
    )
    v = funnel.sample(algorithm="rmhmc", seed=3, chains=2, iter_sampling=1500).draws("v")
    assert_means(np.stack([v < -5, v > 5], axis=-1), stats.norm.cdf(-5 / 3), min_ess=100)


@pytest.mark.parametrize("algorithm", OTHERS)
def test_engines_give_equal_draws(algorithm):
    options = {"algorithm": algorithm, "seed": 4, "chains": 1, "iter_warmup": 0, "iter_sampling": 4}
    options |= {"step_size": 0.1, "inits": 0.3} | ({"num_steps": 1} if "hmc" in algorithm else {})
    native, interpreted = (
        get_classic_model("vasoconstriction-probit", e).sample(**options)["beta"]
        for e in ("native", "autograd")
    )
    assert native == pytest.approx(interpreted, rel=1e-7)
    assert np.ptp(native, axis=0).all()


def test_schedule_is_called_only_during_warmup():
    monitors = []

    def choose_step_size(monitor):
        monitors.append(monitor)
        return 0.1 + monitor.iteration / 1000

    model = get_classic_model("banknotes-logit")
    fit = model.sample(
        algorithm="mala",
        chains=1,
        iter_warmup=200,
        monitor_window=80,
        step_size=choose_step_size,
        seed=5,
        save_warmup=True,
    )
    assert [monitor.iteration for monitor in monitors] == [0, 80, 160]
    assert monitors[2].acceptance_rate == pytest.approx(
        fit.warmup_sample_stats["acceptance_rate"][0, 80:160].mean()
    )
    assert (fit.sample_stats["step_size"] == 0.26).all()


def test_step_ladder_selects_usable_step_size():
    step_sizes = [1e-3, 1e-4, 3e-3, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.45]
    fit = get_classic_model("banknotes-logit").sample(
        algorithm="mala", metric="unit_e", step_size=step_ladder(step_sizes), iter_warmup=2000, seed=6
    )
    assert set(fit.step_size) <= set(step_sizes[5:])
    assert_moments(fit, "beta", *QUADRATURE["banknotes-logit"], min_ess=100)


def test_num_steps_is_fixed_or_jittered():
    model = get_classic_model("banknotes-logit")
    for jitter, expected in ((False, {4}), (True, {1, 2, 3, 4})):
        fit = model.sample(algorithm="hmc", num_steps=4, jitter_steps=jitter, seed=7)
        assert set(fit.sample_stats["n_steps"].flat) == expected


def test_unsolved_steps_are_rejected_and_counted():
    fit = get_classic_model("banknotes-logit").sample(
        algorithm="rmhmc", max_passes=2, iter_warmup=0, iter_sampling=20, step_size=0.5, seed=8
    )
    assert fit.sample_stats["solver_failed"].all()
    assert not np.ptp(fit.draws("beta"), axis=1).any()
    assert "did not converge" in fit.diagnose()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "mh", "max_treedepth": 3}, "mh has no option max_treedepth\nhint: it belongs to nuts"),
        ({"algorithm": "mh", "width_correction": 0.2}, "requires coordinatewise"),
        ({"algorithm": "hmc", "num_steps": 3, "int_time": 1.0}, "but not both"),
        ({"algorithm": "hmc", "inv_metric": np.ones((4, 4))}, "positive definite"),
        ({"algorithm": "smmala", "metric_tensor": lambda x: -np.eye(4)}, "positive definite"),
        ({"algorithm": "rmhmc", "metric_tensor": lambda x: np.eye(3)}, r"shape \(4, 4\)"),
        ({"algorithm": "mala", "step_size": lambda monitor: -1}, "what step_size returns"),
    ],
)
def test_invalid_sampler_options_are_rejected(options, message):
    with pytest.raises(SamplingError, match=message):
        get_classic_model("banknotes-logit").sample(**options)


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_hessian_matches_closed_form(engine):
    X, beta = read_classic_data("banknotes-logit")["X"], np.array([0.3, -0.2, 1.0, 2.0])
    p = 1 / (1 + np.exp(-X @ beta))
    hessian = get_classic_model("banknotes-logit", engine).log_density_hessian(beta)[2]
    assert hessian == pytest.approx(-(X.T * p * (1 - p)) @ X - np.eye(4) / 100, rel=1e-12)
