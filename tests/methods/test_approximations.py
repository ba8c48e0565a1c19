"""Optimizers and approximations, against closed forms."""

import functools

import arviz
import numpy as np
import pytest
from posteriors import get_classic_model
from threadpoolctl import threadpool_info, threadpool_limits

from stanlite import Model, SamplingError
from stanlite.backends.batch import Batch
from stanlite.methods import moment_check
from stanlite.methods.objective import limit_blas_threads
from stanlite.utils import pareto
from stanlite.utils.cores import count_usable_cores

rng = np.random.default_rng(1)
X = rng.normal(size=(30, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 30]]
Y = X @ [1, -2, 0.1] + rng.normal(size=30)
PRECISION = X.T @ X + np.eye(3) / 25
COVARIANCE = np.linalg.inv(PRECISION)
MEAN = COVARIANCE @ X.T @ Y
engines = pytest.mark.parametrize("engine", ["native", "autograd"])


@functools.cache
def make_regression(engine="native"):
    program = """data { matrix[30, 3] X; vector[30] y; } parameters { vector[3] b; }
        model { b ~ normal(0, 5); y ~ normal(X * b, 1); } generated quantities { real twice = 2 * b[1]; }"""
    return Model.from_string(program, {"X": X, "y": Y}, engine=engine)


@engines
@pytest.mark.parametrize("algorithm", ["lbfgs", "bfgs", "newton"])
def test_mode_matches_closed_form(algorithm, engine):
    mode = make_regression(engine).optimize(algorithm=algorithm, seed=1)
    assert mode.converged
    assert [*mode["b"], mode["twice"]] == pytest.approx([*MEAN, 2 * MEAN[0]], rel=1e-7)
    rate = Model.from_string("parameters { real<lower=0> r; } model { r ~ gamma(5, 2); }", engine=engine)
    modes = [rate.optimize(algorithm=algorithm, jacobian=on, seed=1)["r"] for on in (False, True)]
    assert modes == pytest.approx([2, 2.5], rel=1e-7)


def test_line_search_backtracks_from_rejected_points():
    program = 'parameters { real x; } model { if (x > 0.11) reject("far"); x ~ normal(0.1, 0.001); }'
    assert Model.from_string(program).optimize(inits={"x": 0}, seed=1)["x"] == pytest.approx(0.1)


def test_nonconvergence_is_reported(caplog):
    assert not make_regression().optimize(iter=1, seed=1).converged
    assert (
        not get_classic_model("schools-hierarchical").optimize(seed=1).converged
    )  # its density has no bound
    assert not Model.from_string("parameters { real x; } model { target += x; }").optimize(seed=1).converged
    assert caplog.text.count("did not converge") == 3


def test_mode_at_declared_bound_converges():
    code = """parameters { real<lower=0, upper=1> p; real<lower=0> s; }
        model { 5 ~ binomial(5, p); s ~ exponential(1); }"""
    mode = Model.from_string(code).optimize(seed=1)
    assert mode.converged and [mode["p"], mode["s"]] == pytest.approx([1, 0], abs=1e-5)


def assert_normal(fit, covariance):
    z = np.linalg.solve(np.linalg.cholesky(covariance), (fit["b"] - MEAN).T)
    error = fit.num_draws**-0.5
    assert abs(z.mean(axis=1)).max() < 5 * error
    assert np.cov(z) == pytest.approx(np.eye(3), abs=7 * error)


@engines
@pytest.mark.parametrize("method", ["laplace", "fullrank", "meanfield", "pathfinder"])
def test_approximation_matches_normal_posterior(method, engine, monkeypatch):
    if engine == "autograd":  # its gradients are slow
        monkeypatch.setattr(moment_check, "_STAGES", (2,))
    model, options = make_regression(engine), {"seed": 2, "draws": 4000 if engine == "native" else 100}
    if method == "pathfinder":
        fit = model.pathfinder(
            num_paths=2, num_single_draws=2 * options["draws"], num_elbo_draws=10, **options
        )
    else:
        fit = (
            model.laplace(**options)
            if method == "laplace"
            else model.variational(algorithm=method, grad_samples=8, **options)
        )
    assert_normal(fit, np.diag(1 / PRECISION.diagonal()) if method == "meanfield" else COVARIANCE)
    assert fit["twice"] == pytest.approx(2 * fit["b"][:, 0])
    assert method == "meanfield" or (fit.pareto_k < 0.7 and fit.diagnose() == "No problems found.")


@pytest.mark.parametrize("method", ["laplace", "variational", "pathfinder"])
def test_poor_approximation_warns_and_can_initialize_sampler(method):
    model = Model.from_string("parameters { vector[40] x; } model { x ~ cauchy(50, 1); }")
    fit = getattr(model, method)(seed=3)
    assert fit.pareto_k > 0.7
    assert "cannot be trusted" in fit.diagnose()
    first = model.sample(inits=fit, iter_warmup=0, iter_sampling=1, step_size=1e-12, max_treedepth=1)["x"]
    assert all(np.isclose(fit["x"], row).all(axis=1).any() for row in first)


def test_smoothing_matches_arviz():
    ratios = np.random.default_rng(4).standard_t(3, 2500)  # a tail of exactly 150, however it is rounded
    weights, k = pareto.smooth_weights(ratios)
    if hasattr(arviz, "psislw"):
        expected_weights, expected_k = arviz.psislw(ratios)
    else:
        expected_weights, expected_k = pytest.importorskip("arviz_stats.base").array_stats.psislw(-ratios)
    assert k == pytest.approx(float(expected_k))
    assert np.log(weights) == pytest.approx(expected_weights)


def test_invalid_models_and_options_raise():
    with pytest.raises(SamplingError, match="not negative definite"):
        Model.from_string("parameters { real a; real b; } model { a ~ std_normal(); }").laplace()
    with pytest.raises(SamplingError, match="needs parameters"):
        Model.from_string("model {}").optimize()
    with pytest.raises(SamplingError, match="no option draw\nhint: try draws"):
        make_regression().pathfinder(draw=3)


@pytest.mark.parametrize("algorithm", ["lbfgs", "bfgs", "newton"])
def test_optimizer_leaves_local_minimum(algorithm):
    model = Model.from_string("parameters { real x; } model { target += x^2 - x^4; }")
    mode = model.optimize(inits=0, algorithm=algorithm)
    assert mode.converged and abs(mode["x"]) == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_pathfinder_fits_ill_conditioned_regression(scale):
    x = np.linspace(1990, 2020, 50)
    y = scale * (30 + 0.4 * (x - 1990) + np.random.default_rng(1).normal(size=50))
    text = """data { vector[50] x; vector[50] y; } parameters { real a; real b; real<lower=0> s; }
    model { y ~ normal(a + b * x, s); }"""
    fit = Model.from_string(text, {"x": x, "y": y}).pathfinder(seed=1)
    assert fit["b"].mean() == pytest.approx(np.polyfit(x, y, 1)[0], rel=0.02)


def test_blas_thread_limit_is_restored():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with limit_blas_threads(), threadpool_limits(2, "blas"):
        with limit_blas_threads():
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}


def test_batch_distributes_points_across_cores():
    points = np.random.default_rng(0).normal(size=(500_001, 3))
    batch = Batch(make_regression()._bound.density)
    np.testing.assert_allclose(batch(points)[1], (MEAN - points) @ PRECISION, atol=1e-8)
    assert len(batch.evaluators) > 1 or count_usable_cores() == 1


def make_normal_with_one_other_coordinate(log_density):
    return Model.from_string(
        f"parameters {{ vector[20] z; real x; }} model {{ z ~ std_normal(); target += {log_density}; }}"
    )


@pytest.mark.parametrize(
    ("method", "log_density"),
    [
        ("laplace", "-x^2 / 200 + 20 * log_inv_logit(x)"),  # the mean is 0.8 sd above the mode
        ("laplace", "student_t_lpdf(x | 3, 0, 1)"),  # the sd is twice the approximation's
        ("laplace", "-x^4 - x^2 / 20"),  # the sd is a fifth of the approximation's
        ("variational", "0.3 * x - exp(x)"),  # the sd is 1.8 times the approximation's
        ("pathfinder", "cauchy_lpdf(x | 0, 1)"),
    ],
)
def test_wrong_moments_are_reported_whatever_pareto_k_is(method, log_density, monkeypatch):
    monkeypatch.setattr(pareto, "MAX_PARETO_K", np.inf)
    model = make_normal_with_one_other_coordinate(log_density)
    for seed in range(3):
        fit = getattr(model, method)(seed=seed)
        assert " of x " in fit.warnings[0] and "cannot be trusted" in fit.diagnose()


@pytest.mark.parametrize("log_density", ["student_t_lpdf(x | 30, 0, 1)", "50 * x - exp(x)"])
def test_accurate_approximations_have_no_warning(log_density):
    model = make_normal_with_one_other_coordinate(log_density)
    for seed in range(5):
        assert model.laplace(seed=seed).warnings == model.variational(seed=seed).warnings == []
