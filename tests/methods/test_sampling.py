"""`Model.sample`, end to end."""

import json
import re

import numpy as np
import pytest
from posteriors import QUADRATURE, assert_moments, get_classic_model, read_classic_data
from scipy import stats
from warmup_helpers import list_actions, sample_with_events

import stanlite
from stanlite import Model, SamplingError


@pytest.fixture(scope="module")
def simple():
    return Model.from_string("""
        parameters { real mu; real<lower=0> tau; }
        model { mu ~ normal(3, 2); tau ~ lognormal(0, 0.5); }
        generated quantities { real y = normal_rng(mu, tau); int k = poisson_rng(2); }
    """)


def test_pooled_and_unpooled_schools_match_their_closed_forms():
    data = read_classic_data("schools-no-pooling")
    assert_moments(get_classic_model("schools-no-pooling").sample(seed=1), "theta", data["y"], data["sigma"])
    weights = data["sigma"] ** -2.0
    fit = get_classic_model("schools-complete-pooling").sample(seed=1)
    assert_moments(fit, "theta", weights @ data["y"] / weights.sum(), weights.sum() ** -0.5)
    assert_moments(get_classic_model("schools-empty-model").sample(seed=1), "theta", 0.5, 12**-0.5)


@pytest.mark.parametrize("metric", ["auto", "diag_e", "dense_e", "unit_e"])
@pytest.mark.parametrize("name", QUADRATURE)
def test_binary_regressions_match_quadrature(name, metric):
    assert_moments(get_classic_model(name).sample(seed=2, metric=metric), "beta", *QUADRATURE[name])


def test_metric_adaptation_preconditions_a_correlated_normal():
    model = Model.from_string("""
        parameters { real a; real b; }
        model { a ~ normal(5000, 1000); b ~ normal(a / 1000, 0.001); }
    """)
    fit = model.sample(seed=3)
    assert_moments(fit, "a", 5000, 1000)
    assert fit.sample_stats["n_steps"].mean() < 8
    assert fit.inv_metric[0] == pytest.approx(np.array([[1e6, 1e3], [1e3, 1]]), rel=0.01)
    assert fit.sample_stats["acceptance_rate"].mean() == pytest.approx(0.8, abs=0.05)


def test_autograd_engine_samples():
    model = Model.from_string("parameters { real x; } model { x ~ normal(3, 2); }", engine="autograd")
    summary = model.sample(seed=1, chains=2, iter_warmup=50, iter_sampling=200).summary()
    assert abs(summary["x", "mean"] - 3) < 4 * summary["x", "mcse"] < 1.2


def test_seed_fixes_draws_for_any_parallel_chains(simple):
    first = simple.sample(parallel_chains=1)
    for threads in (2, 4):
        again = simple.sample(seed=first.seed, parallel_chains=threads)
        assert all(np.array_equal(first[name], again[name]) for name in first)
    assert len(set(first.draws("mu")[:, -1])) == 4
    assert not np.array_equal(first["mu"], simple.sample(seed=first.seed + 1)["mu"])


def test_statistics_describe_their_draws(simple):
    fit = simple.sample(seed=4, adapt_delta=0.95)
    statistics = fit.sample_stats
    lp = -0.5 * ((fit.draws("mu") - 3) / 2) ** 2 - 2 * np.log(fit.draws("tau")) ** 2
    assert np.ptp(statistics["lp"] - lp) < 1e-9
    kinetic = (statistics["energy"] + statistics["lp"]).ravel()
    assert stats.kstest(kinetic[::5], "expon").pvalue > 0.001
    assert (2 ** statistics["tree_depth"] - 1 <= statistics["n_steps"]).all()
    assert statistics["acceptance_rate"].mean() == pytest.approx(0.95, abs=0.02)
    assert fit["k"].dtype == np.int64
    assert fit.warnings == []


def test_thinning_and_saved_warmup_select_from_the_same_run(simple):
    unthinned = simple.sample(seed=5, iter_warmup=50, iter_sampling=20, save_warmup=True).draws(
        "mu", inc_warmup=True
    )
    thin = simple.sample(seed=5, iter_warmup=50, iter_sampling=20, save_warmup=True, thin=3)
    assert np.array_equal(
        thin.draws("mu", inc_warmup=True), np.hstack([unthinned[:, :50:3], unthinned[:, 50::3]])
    )
    assert np.array_equal(
        simple.sample(seed=5, iter_warmup=50, iter_sampling=20).draws("mu"), unthinned[:, 50:]
    )
    assert simple.sample(iter_sampling=0)["mu"].shape == (0,)


@pytest.mark.parametrize("iterations", [0, 1, 5, 19, 20, 50])
def test_short_warmup_still_samples(simple, iterations):
    summary = simple.sample(seed=6, iter_warmup=iterations).summary("mu")
    assert abs(summary["mu", "mean"] - 3) < 4 * summary["mu", "mcse"] < 1


def test_step_size_and_inv_metric_are_kept_without_adaptation(simple, tmp_path):
    matrix = [[4.0, 0.2], [0.2, 0.25]]
    (tmp_path / "metric.json").write_text(json.dumps({"inv_metric": matrix}))
    fit = simple.sample(
        seed=7, chains=2, adapt_engaged=False, step_size=[0.5, 0.7], inv_metric=tmp_path / "metric.json"
    )
    assert (fit.sample_stats["step_size"] == [[0.5], [0.7]]).all()
    assert fit.inv_metric == pytest.approx(np.array([matrix, matrix]))
    assert_moments(fit, "mu", 3, 2)
    tuned = simple.sample(seed=7, metric="diag_e")
    again = simple.sample(iter_warmup=0, step_size=tuned.step_size, inv_metric=tuned.inv_metric)
    assert again.inv_metric == pytest.approx(tuned.inv_metric)


def test_inits_set_the_first_position(simple, tmp_path):
    def get_initial_values(inits):
        fit = simple.sample(
            chains=2, inits=inits, iter_warmup=0, iter_sampling=1, step_size=1e-12, max_treedepth=1
        )
        return fit["mu"], fit["tau"]

    (tmp_path / "init.json").write_text('{"mu": -4, "tau": 7}')
    assert np.allclose(get_initial_values(0), [[0, 0], [1, 1]])
    assert np.allclose(get_initial_values([{"mu": 9, "tau": 2}, tmp_path / "init.json"]), [[9, -4], [2, 7]])
    mu, tau = get_initial_values({"tau": 30})
    assert np.allclose(tau, 30) and mu[0] != mu[1] and abs(mu).max() < 2
    with pytest.raises(stanlite.DataError, match="tau"):
        get_initial_values({"tau": -1})


def test_fixed_param_keeps_the_parameters(simple):
    fit = simple.sample(algorithm="fixed_param", inits={"mu": 10, "tau": 3}, seed=8)
    assert (fit["mu"] == 10).all()
    assert_moments(fit, "y", 10, 3)
    fit = Model.from_string("generated quantities { real u = uniform_rng(0, 1); }").sample(seed=8)
    assert_moments(fit, "u", 0.5, 12**-0.5)
    assert fit.diagnose() == "No problems found."


def test_sampling_recovers_from_a_huge_initial_gradient():
    model = Model.from_string("parameters { real b; } model { target += 3 * 150 * b - exp(150 * b); }")
    distribution = stats.loggamma(3, scale=1 / 150)
    assert_moments(model.sample(seed=9, inits={"b": 1.5}), "b", distribution.mean(), distribution.std())


@pytest.fixture(scope="module")
def two_modes():
    program = """
        data { real gap; }
        parameters { real x; }
        model { target += log_sum_exp(normal_lpdf(x | 1, 0.02), normal_lpdf(x | -1, 0.02) - gap); }
    """
    return Model.from_string(program, {"gap": 0})


def test_modes_of_comparable_weight_keep_their_chains_without_jumps(two_modes):
    inits = [{"x": 1}, {"x": 1}, {"x": 1}, {"x": -1}]
    fit = two_modes.with_data({"gap": 3}).sample(seed=10, inits=inits, join_modes=False)
    assert fit.draws("x").mean(axis=1) == pytest.approx([1, 1, 1, -1], abs=0.01)
    assert "R-hat" in fit.diagnose()


def test_chains_in_a_negligible_mode_are_restarted(two_modes):
    model = two_modes.with_data({"gap": 100})
    fits = [
        model.sample(seed=11, parallel_chains=n, inits=[{"x": 1}, {"x": 1}, {"x": -1}, {"x": -1}])
        for n in (1, 3)
    ]
    assert_moments(fits[0], "x", 1, 0.02)
    assert np.array_equal(fits[0]["x"], fits[1]["x"])
    assert [event.chain for event in fits[0].warmup_events if event.action == "join"] == [2, 3]
    assert fits[0].warnings == []


def test_divergences_are_reported(caplog):
    model = Model.from_string("""
        parameters { real v; vector[9] x; }
        model { v ~ normal(0, 3); x ~ normal(0, exp(v / 2)); }
    """)
    fit = model.sample(seed=12, adapt_engaged=False, step_size=0.7, max_halvings=0)
    assert f"{fit.sample_stats['diverging'].sum()} of 4000 transitions" in caplog.text
    assert "E-BFMI" in caplog.text


def test_rejections_are_counted_and_truncate_the_distribution(caplog):
    model = Model.from_string('parameters { real x; } model { if (x < -1) reject("low"); x ~ std_normal(); }')
    fit, distribution = model.sample(seed=13), stats.truncnorm(-1, np.inf)
    assert_moments(fit, "x", distribution.mean(), distribution.std())
    assert f"{fit.sample_stats['rejected'].sum()} of 4000 transitions" in caplog.text


def test_failed_generated_quantities_are_nan_and_reported(caplog):
    model = Model.from_string("""
        parameters { real x; } model { x ~ std_normal(); }
        generated quantities { int k = 1; if (x > 2) reject("too high"); }
    """)
    fit = model.sample(seed=14)
    assert np.array_equal(fit["k"], np.where(fit["x"] > 2, np.nan, 1), equal_nan=True)
    assert f"in {(fit['x'] > 2).sum()} of 4000 draws" in caplog.text
    assert "too high" in caplog.text


@pytest.mark.parametrize("engine", ["native", "autograd"])
@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("4.5 ~ uniform(0, b);", SamplingError, ":3:.*no usable starting point.*-inf"),
        ("a ~ normal(0, -b);", SamplingError, ":3:.*no usable starting point.*normal"),
        ("target += 1e10 * sin(1e308 * b);", SamplingError, "gradient is not finite for b\n"),
        ('if (a > 2.2) fatal_error("too far");', stanlite.FatalError, ":3:.*too far"),
    ],
)
def test_failures_name_their_cause(engine, statement, error, message):
    program = (
        f"parameters {{ real a; real<lower=0, upper=1> b; }}\nmodel {{ a ~ normal(2, 1);\n{statement} }}"
    )
    with pytest.raises(error, match=message):
        Model.from_string(program, engine=engine).sample(seed=15)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "gibbs"},
        {"chains": 0},
        {"chains": 2.5},
        {"parallel_chains": 0},
        {"iter_warmup": -1},
        {"iter_sampling": "many"},
        {"thin": 0},
        {"seed": -1},
        {"save_warmup": "no"},
        {"max_treedepth": 0},
        {"adapt_delta": 1},
        {"adapt_delta": np.nan},
        {"step_size": 0},
        {"step_size": [1, 1]},
        {"inits": -1},
        {"inits": [0, 0]},
        {"metric": "dense"},
        {"inv_metric": [1, 2, 3]},
        {"inv_metric": [1, -2]},
        {"inv_metric": [[1, 2], [2, 1]]},
        {"inv_metric": [[1, 0.5], [0, 1]]},
        {"inv_metric": np.eye(2), "metric": "diag_e"},
        {"inv_metric": "absent.json"},
    ],
    ids=str,
)
def test_invalid_options_are_refused_by_name(simple, options):
    with pytest.raises(SamplingError, match=re.escape(next(iter(options)))):
        simple.sample(**options)


def test_variances_mix_in_high_dimensions():
    """On a normal, a trajectory of a full period gives squares a lag-one correlation of 0.5 or more."""
    fit = Model.from_string("parameters { vector[400] x; } model { x ~ std_normal(); }").sample(seed=1)
    squares = (fit.draws("x") ** 2 - 1) / 2**0.5
    assert (squares[:, 1:] * squares[:, :-1]).mean() < 0.5
    assert fit.summary()["r_hat"].max() < 1.01


def test_stiff_posterior_raises_the_target_acceptance():
    model = Model.from_string(
        "parameters { real v; vector[4] x; } model { v ~ normal(0, 2); x ~ normal(0, exp(v / 2)); }"
    )
    fit, events = sample_with_events(model, seed=1, reparameterize=False)
    assert "raise_target_acceptance" in list_actions(events, "thinning")
    assert fit.transitions > 5 and fit.sample_stats["acceptance_rate"].mean() > 0.9
    assert_moments(fit, "v", 0, 2)
