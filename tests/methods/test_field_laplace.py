"""`laplace` integrates a latent field out. Gaussian fields have exact marginals to compare with."""

import numpy as np
import pytest
from scipy import optimize, stats

import stanlite
from stanlite import Model

LOCAL_LEVEL = """
data { int T; vector[T] y; }
parameters { vector[T] level; real<lower=0> tau; real<lower=0> sigma; }
model {
  target += lognormal_lpdf(tau | -1, 1) + lognormal_lpdf(sigma | 0, 1);
  target += normal_lpdf(level[1] | 0, 2) + normal_lpdf(level[2:T] | level[1:T - 1], tau);
  target += normal_lpdf(y | level, sigma);
}"""

NON_CENTERED_LEVEL = """
data { int T; vector[T] y; }
parameters { vector[T] z; real<lower=0> tau; real<lower=0> sigma; }
transformed parameters { vector[T] level = cumulative_sum(append_row(2 * z[1], tau * z[2:T])); }
model {
  target += lognormal_lpdf(tau | -1, 1) + lognormal_lpdf(sigma | 0, 1);
  target += std_normal_lpdf(z) + normal_lpdf(y | level, sigma);
}"""


@pytest.fixture
def without_moment_check(monkeypatch):
    """Omit the check, which takes most of the time."""
    monkeypatch.setattr("stanlite.methods.field_laplace.FieldApproximation.check_moments", lambda *_: [])


def simulate_series(length):
    rng = np.random.default_rng(1)
    return np.cumsum(rng.normal(0, 0.5, length)) + rng.normal(0, 1, length)


def run_kalman_filter(y, log_tau, log_sigma):
    """Return the log posterior of the log scales, and the mean and variance of the last level."""
    mean, variance, total = 0.0, 4.0, stats.norm.logpdf(log_tau, -1) + stats.norm.logpdf(log_sigma)
    for t, value in enumerate(y):
        variance = variance + (t > 0) * np.exp(2 * log_tau)
        spread = variance + np.exp(2 * log_sigma)
        total = total - 0.5 * (np.log(2 * np.pi * spread) + (value - mean) ** 2 / spread)
        mean, variance = mean + variance / spread * (value - mean), variance * (1 - variance / spread)
    return total, mean, variance


def fit_kalman_normal(y):
    def compute_loss(scales):
        return -run_kalman_filter(y, *scales)[0]

    mode, steps = optimize.minimize(compute_loss, [-1, 0], method="Nelder-Mead").x, 1e-3 * np.eye(2)
    hessian = [
        [sum(s * t * compute_loss(mode + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps]
        for b in steps
    ]
    return stats.multivariate_normal(mode, np.linalg.inv(np.array(hessian) / 4e-6))


def get_log_ratios(fit):
    return fit.sample_stats["lp"].ravel() - fit.sample_stats["lp_approx"].ravel()


def assert_matches_kalman_filter(fit, y):
    scales, expected = np.log([fit["tau"], fit["sigma"]]), fit_kalman_normal(y)
    log_posterior, mean, variance = run_kalman_filter(y, *scales)
    # The field's conditional is exact, so the ratios leave the normalized density of the scales.
    log_density = log_posterior - get_log_ratios(fit)
    a, b = scales - expected.mean[:, None]
    design = np.column_stack([a**0, a, b, -a * a / 2, -a * b, -b * b / 2])
    weights = np.linalg.lstsq(design, log_density)[0]
    np.testing.assert_allclose(design @ weights, log_density, atol=1e-3)
    covariance = np.linalg.inv([weights[3:5], weights[4:6]])
    shift = covariance @ weights[1:3]
    assert (abs(shift) < 0.1 * np.sqrt(np.diag(expected.cov))).all()
    np.testing.assert_allclose(covariance, expected.cov, rtol=0.1)
    actual = stats.multivariate_normal(expected.mean + shift, covariance)
    np.testing.assert_allclose(log_density, actual.logpdf(scales.T), atol=1e-3)
    whitened_scales = np.linalg.solve(np.linalg.cholesky(covariance), scales - actual.mean[:, None])
    for scores in (*whitened_scales, (fit["level"][:, -1] - mean) / np.sqrt(variance)):
        assert stats.kstest(scores, "norm").pvalue > 1e-3


@pytest.mark.parametrize(("program", "name"), [(LOCAL_LEVEL, "level"), (NON_CENTERED_LEVEL, "z")])
def test_local_level_matches_kalman_filter(program, name):
    y = simulate_series(300)
    model = Model.from_string(program, {"T": len(y), "y": y})
    fit = model.laplace(seed=1)
    assert_matches_kalman_filter(fit, y)
    assert fit.sample_stats["lp"].ravel()[0] == pytest.approx(
        model.log_density(fit.unconstrained_draws[0, 0])
    )
    assert fit.notes == [
        f"The latent field ({name}) was integrated out, and drawn given the other parameters."
    ]
    assert fit.converged
    assert fit.warnings == []


def test_autograd_engine_integrates_a_field(without_moment_check):
    program = (
        "parameters { vector[25] x; } model { target += -0.5 * (dot_self(x[2:] - x[:24]) + square(x[1])); }"
    )
    fit = Model.from_string(program, engine="autograd").laplace(seed=1, draws=5)
    assert fit.info.integrated == ["x"]
    np.testing.assert_allclose(get_log_ratios(fit), 12.5 * np.log(2 * np.pi), atol=1e-4)


def test_dimension_has_no_limit(without_moment_check):
    y = simulate_series(10500)
    assert_matches_kalman_filter(
        Model.from_string(LOCAL_LEVEL, {"T": len(y), "y": y}).laplace(seed=1, draws=100), y
    )


@pytest.mark.parametrize("is_hard", [True, False])
def test_sum_constraint_keeps_lp_approx_normalized(is_hard):
    size, y = 40, simulate_series(40)
    program = f"""
    data {{ vector[40] y; }}
    parameters {{ {"sum_to_zero_vector" if is_hard else "vector"}[40] x; }}
    model {{
      target += -0.5 * dot_self(x[2:40] - x[1:39]) - 0.5 * dot_self(y - x);
      {"" if is_hard else "target += -0.5 * square(sum(x) / 0.1);"}
    }}"""
    fit = Model.from_string(program, {"y": y}).laplace(seed=1)
    differences, basis = np.diff(np.eye(size), axis=0), np.linalg.svd(np.ones((1, size)))[2][is_hard:].T
    precision = basis.T @ (differences.T @ differences + np.eye(size) + 100 * (not is_hard)) @ basis
    mean = basis @ np.linalg.solve(precision, basis.T @ y)
    log_integral = 0.5 * (y @ mean - y @ y - np.linalg.slogdet(precision / (2 * np.pi))[1])
    np.testing.assert_allclose(get_log_ratios(fit), log_integral, atol=1e-4)
    np.testing.assert_allclose(fit["x"].mean(axis=0), mean, atol=0.1)
    assert fit.info.integrated == ["x"]
    assert fit.warnings == []


def test_moment_check_covers_the_field(monkeypatch):
    monkeypatch.setattr("stanlite.methods.importance.check_importance_ratios", lambda *_: [])
    program = "parameters { vector[30] x; } model { x[2:30] ~ normal(x[1], 1); x[1] ~ normal(0, 1); "
    program += "target += -square(x[7]) / 200 + 20 * log_inv_logit(x[7]) + square(x[7] - x[1]) / 2; }"
    fit = Model.from_string(program).laplace(seed=1)
    assert fit.info.integrated == ["x"]
    assert "x[7]" in fit.warnings[0]


def test_field_near_its_bound_stays_inside():
    program = (
        "parameters { vector<lower=0>[60] x; } model { x[2:60] ~ normal(x[1:59], 1); x ~ normal(1, 1); }"
    )
    fit = Model.from_string(program).laplace(seed=1, draws=200)
    assert fit.info.integrated == ["x"]
    assert (fit["x"] > 0).all()
    assert np.isfinite(get_log_ratios(fit)).all()


def test_unidentified_field_is_an_error():
    model = Model.from_string("parameters { vector[30] x; } model { x[2:29] ~ normal(x[1:28], 1); }")
    with pytest.raises(stanlite.SamplingError, match="not negative definite"):
        model.laplace(seed=1)


def test_separated_effect_has_no_mode():
    program = "parameters { vector[30] x; } model { x[2:] ~ normal(0, 1); 1 ~ bernoulli_logit(x[1] - x[2]); }"
    fit = Model.from_string(program).laplace(seed=1)
    assert not fit.converged
    assert "no finite mode" in fit.warnings[0]


def test_dense_coefficients_are_not_a_field():
    rng = np.random.default_rng(2)
    design, y = rng.normal(size=(100, 25)), rng.normal(size=100)
    program = """
    data { matrix[100, 25] X; vector[100] y; }
    parameters { vector[25] beta; real<lower=0> sigma; }
    model { y ~ normal(X * beta, sigma); }"""
    fit = Model.from_string(program, {"X": design, "y": y}).laplace(seed=1)
    assert fit.notes == []
    joint_mode = np.sqrt(np.linalg.lstsq(design, y)[1][0] / 99)  # the marginal's has 74 in place of 99
    assert np.median(fit["sigma"]) == pytest.approx(joint_mode, rel=0.02)


def test_seed_repeats_and_stored_run_keeps_its_note(tmp_path):
    model = Model.from_string(LOCAL_LEVEL, {"T": 300, "y": simulate_series(300)})
    fit = model.laplace(seed=3, draws=10, output=tmp_path / "run")
    stored = stanlite.load(tmp_path / "run")
    np.testing.assert_array_equal(stored["level"], model.laplace(seed=3, draws=10)["level"])
    assert stored.notes == fit.notes != []
