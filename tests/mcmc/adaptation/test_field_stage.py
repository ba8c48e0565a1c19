"""Default runs of state-space models, against a Kalman filter with quadrature."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import stanlite
from stanlite import Model

LOCAL_LEVEL = """
    data { int T; vector[T] y; }
    parameters { real<lower=0> sigma_level; real<lower=0> sigma_y; vector[T] level; }
    model {
      sigma_level ~ normal(0, 1);
      sigma_y ~ normal(0, 2);
      level[1] ~ normal(0, 10);
      level[2:] ~ normal(level[:T - 1], sigma_level);
      y ~ normal(level, sigma_y);
    }"""
NONCENTERED_LEVEL = """
    data { int T; vector[T] y; }
    parameters { real<lower=0> sigma_level; real<lower=0> sigma_y; real start; vector[T - 1] z; }
    transformed parameters { vector[T] level = start + sigma_level * cumulative_sum(append_row(0, z)); }
    model {
      sigma_level ~ normal(0, 1);
      sigma_y ~ normal(0, 2);
      start ~ normal(0, 10);
      z ~ std_normal();
      y ~ normal(level, sigma_y);
    }"""
SHORT_RUN = {"seed": 3, "iter_sampling": 40}


def simulate_series(length, sigma_level, sigma_y):
    rng = np.random.default_rng(1)
    return np.cumsum(sigma_level * rng.standard_normal(length)) + sigma_y * rng.standard_normal(length)


def compute_exact_posterior(y):
    """Return a grid of scales, the cdf of each scale on it, and the mean and sd of the last level."""
    grid = np.exp(np.linspace(-12, 1.5, 1200))
    sigma_level, sigma_y = grid[:, None], np.linspace(0.3, 1.5, 300)[None] * np.diff(y).std()
    log_weight = stats.norm.logpdf(sigma_level) + stats.norm.logpdf(sigma_y, 0, 2) + np.log(sigma_level)
    mean, variance = 0.0, 100.0 - sigma_level**2
    for value in y:
        variance = variance + sigma_level**2
        total = variance + sigma_y**2
        log_weight = log_weight - 0.5 * (np.log(total) + (value - mean) ** 2 / total)
        mean, variance = mean + variance / total * (value - mean), variance * sigma_y**2 / total
    weights = np.exp(log_weight - log_weight.max())
    weights /= weights.sum()
    marginals = {"sigma_level": (grid, weights.sum(axis=1)), "sigma_y": (sigma_y[0], weights.sum(axis=0))}
    last_mean = (weights * mean).sum()
    last_sd = np.sqrt((weights * (variance + (mean - last_mean) ** 2)).sum())
    return {name: (x, p.cumsum() - p / 2) for name, (x, p) in marginals.items()}, last_mean, last_sd


@pytest.fixture(scope="module")
def model():
    return Model.from_string(LOCAL_LEVEL, {"y": simulate_series(200, 0.01, 1.0)})


@pytest.fixture(scope="module")
def fit(model):
    return model.sample(seed=1)


def assert_matches_kalman_filter(fit, y):
    cdfs, last_mean, last_sd = compute_exact_posterior(y)
    assert fit.whitening and fit.diagnose() == "No problems found."
    for name, (grid, cdf) in cdfs.items():
        ranks, ess = np.interp(fit[name], grid, cdf), fit.summary(name)[name, "ess_tail"]
        assert ess > 1000
        for probability in (0.01, 0.05, 0.5, 0.95, 0.99):
            error = np.sqrt(probability * (1 - probability) / ess)
            assert abs((ranks < probability).mean() - probability) < 4 * error
    last = fit["level"][:, -1]
    assert abs(last.mean() - last_mean) < 4 * last_sd / np.sqrt(1000)
    assert last.std() == pytest.approx(last_sd, rel=4 / np.sqrt(2 * 1000))


def test_scale_with_mass_at_zero_matches_kalman_filter(fit):
    assert (fit.rescaled, fit.whitening) == (["level"], "moving")
    assert_matches_kalman_filter(fit, simulate_series(200, 0.01, 1.0))


def test_noncentered_walk_matches_kalman_filter():
    y = simulate_series(500, 0.5, 0.5)
    fit = Model.from_string(NONCENTERED_LEVEL, {"y": y}).sample(seed=1)
    assert_matches_kalman_filter(fit, y)


def test_chains_in_separate_modes_are_joined_although_whitening_looks_cheaper():
    model = Model.from_string("""
        parameters { real a; vector[50] z; }
        model {
          real correlated = -0.5 * (dot_self(z - mean(z)) / 0.01 + 50 * square(mean(z)) / 49.51)
                            - 0.5 * (49 * log(0.01) + log(49.51) + 50 * log(2 * pi()));
          target += log_mix(0.3, normal_lpdf(a | -1, 0.01) + correlated,
                            normal_lpdf(a | 1, 0.01) + normal_lpdf(z | 0, 1));
        }""")
    assert (model.sample(seed=1)["a"] < 0).mean() == pytest.approx(0.3, abs=0.05)


def test_lp_and_zero_variance_estimates_refer_to_the_model(model, fit):
    expected = [model.log_density(x) for x in fit.unconstrained_draws[0, :20]]
    assert fit.sample_stats["lp"][0, :20] == pytest.approx(expected, abs=1e-6)
    assert fit.control_variates[1, 5] == pytest.approx(
        -0.5 * model.log_density_gradient(fit.unconstrained_draws[1, 5])[1]
    )


def test_events_record_the_counted_costs(fit):
    events = [event for event in fit.warmup_events if event.action == "whiten"]
    assert [event.chain for event in events] == [0, 1, 2, 3]
    assert events[0].values["cost"] < events[0].values["previous_cost"]


def test_reparameterize_false_keeps_the_coordinates(model):
    assert model.sample(**SHORT_RUN, reparameterize=False, transitions=1, max_treedepth=6).whitening is None


def test_extended_run_equals_longer_run(model, tmp_path):
    model.sample(**SHORT_RUN | {"iter_sampling": 15}, save_warmup=True, output=tmp_path / "run")
    extended, expected = stanlite.resume(tmp_path / "run", iter_sampling=40), model.sample(**SHORT_RUN)
    assert extended.whitening == expected.whitening == "moving"
    assert np.array_equal(extended["level"], expected["level"])
    assert np.array_equal(extended.sample_stats["lp"], expected.sample_stats["lp"])


def test_executor_gives_the_same_draws(model):
    with ThreadPoolExecutor(2) as executor:
        remote = model.sample(**SHORT_RUN, executor=executor)
    assert remote.whitening and np.array_equal(remote["level"], model.sample(**SHORT_RUN)["level"])


@pytest.mark.parametrize("has_source", [True, False])
def test_restart_without_warmup_whitens_too(model, fit, has_source, tmp_path):
    source = pickle.loads(pickle.dumps(fit))
    inits = source if has_source else [{name: fit.draws(name)[0, -1] for name in fit}] * 4
    tuning = {"step_size": fit.step_size, "inv_metric": fit.inv_metric, "iter_warmup": 0}
    restarted = model.sample(seed=2, inits=inits, iter_sampling=100, output=tmp_path / "run", **tuning)
    assert restarted.whitening and restarted.summary("sigma_level")["sigma_level", "ess_bulk"] > 100
    assert stanlite.resume(tmp_path / "run", iter_sampling=110).num_draws == 110


def test_run_that_costs_less_than_a_trial_has_none():
    """The chains take many steps for an effective draw, but each step is cheap."""
    fit = Model.from_string(LOCAL_LEVEL, {"y": simulate_series(25, 0.3, 1.0)}).sample(**SHORT_RUN)
    assert "fields" not in {event.stage for event in fit.warmup_events}
