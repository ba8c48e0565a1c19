"""Nonsmooth modes against linear and quadratic programs, and densities that have no mode."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog, lsq_linear

from stanlite import Model

algorithms = pytest.mark.parametrize("algorithm", ["lbfgs", "bfgs", "newton"])


def make_regression(statements, x, y):
    program = f"""data {{ int N; int K; matrix[N, K] X; vector[N] y; }} parameters {{ vector[K] b; }}
        model {{ {statements} }}"""
    return Model.from_string(program, {"N": x.shape[0], "K": x.shape[1], "X": x, "y": y})


def simulate_correlated_data(row_count, column_count):
    rng = np.random.default_rng(1)
    x = 0.4 * rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    return x, 2 * x[:, :3].sum(axis=1) + rng.normal(size=row_count)


def solve_generalized_lasso(x, y, penalty):
    """Minimize |y - x b|² / 2 + |penalty b|₁ through its dual, a bounded least-squares problem."""
    factor = np.linalg.cholesky(x.T @ x)
    matrix, vector = np.linalg.solve(factor, penalty.T), np.linalg.solve(factor, x.T @ y)
    dual = lsq_linear(matrix, vector, (-1, 1), method="bvls", tol=1e-14).x
    return np.linalg.solve(factor.T, vector - matrix @ dual)


def assert_mode(model, expected, algorithm):
    for seed in range(2):
        mode = model.optimize(algorithm=algorithm, seed=seed)
        assert mode.converged and mode["b"] == pytest.approx(expected, abs=1e-5 * abs(expected).max())


@algorithms
def test_correlated_lasso_matches_dual_solution(algorithm):
    x, y = simulate_correlated_data(60, 20)
    model = make_regression("b ~ double_exponential(0, 0.1); y ~ normal(X * b, 1);", x, y)
    assert_mode(model, solve_generalized_lasso(x, y, 10 * np.eye(20)), algorithm)


def test_high_dimensional_lasso_matches_soft_threshold():
    program = """transformed data { vector[2500] y = linspaced_vector(2500, -3, 3); }
        parameters { vector[2500] b; } model { b ~ double_exponential(0, 1); y ~ normal(b, 1); }"""
    y = np.linspace(-3, 3, 2500)
    assert_mode(Model.from_string(program), y - np.clip(y, -1, 1), "lbfgs")


@algorithms
def test_fused_lasso_matches_dual_solution(algorithm):
    x, y = np.eye(16), np.repeat([0, 3, 1, -2], 4) + np.random.default_rng(1).normal(size=16)
    model = make_regression("target += -2 * sum(abs(b[2:] - b[:K - 1])); y ~ normal(b, 1);", x, y)
    assert_mode(model, solve_generalized_lasso(x, y, 2 * np.diff(x, axis=0)), algorithm)


@algorithms
@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_quantile_regression_matches_linear_program(scale, algorithm):
    x, y = simulate_correlated_data(50, 5)
    costs, bounds = np.repeat([0, 0.8, 0.2], [5, 50, 50]), [(None, None)] * 5 + [(0, None)] * 100
    expected = linprog(costs, A_eq=np.hstack([x, np.eye(50), -np.eye(50)]), b_eq=y, bounds=bounds).x[:5]
    model = make_regression("y ~ skew_double_exponential(X * b, 1, 0.8);", x, scale * y)
    assert_mode(model, scale * expected, algorithm)
    assert not model.optimize(algorithm=algorithm, iter=10, seed=1).converged


@algorithms
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("separation", ["none", "complete", "quasi-complete"])
def test_logistic_regression_converges_unless_separated(separation, scale, algorithm):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(60, 4)), rng.integers(2, size=60)
    if separation == "complete":
        y = (x.sum(axis=1) > 0).astype(int)
    elif separation == "quasi-complete":
        x[:, 0], y[:6] = np.arange(60) < 6, 1
    x = scale * x @ rng.normal(size=(4, 4))  # so that no coordinate axis is the separating direction
    model = make_regression("target += sum(log_inv_logit((2 * y - 1) .* (X * b)));", x, y)
    for seed in range(3):
        assert model.optimize(algorithm=algorithm, seed=seed).converged == (separation == "none")


@pytest.mark.parametrize("separated_group", [None, 0, 5])
def test_separation_is_detected_without_dense_hessian(separated_group):
    program = """data { array[600] int y; } parameters { real a; vector[599] b; }
        model { y ~ binomial_logit(5, a + append_row(0, b)); }"""
    y = np.where(np.arange(600) == separated_group, 5, 3)
    assert Model.from_string(program, {"y": y}).optimize(seed=1).converged == (separated_group is None)


@algorithms
@pytest.mark.parametrize(
    ("parameters", "statements", "has_mode"),
    [
        ("real x;", "20 ~ binomial_logit(20, 1000 * x);", False),
        ("real x;", "20 ~ binomial_logit(20, x); x ~ normal(0, 1000);", True),
        ("real<lower=0> phi;", "{3, 3, 4, 3} ~ neg_binomial_2(3, phi);", False),
        ("real<lower=0> x;", "x ~ gamma(0.5, 1);", False),
        ("real mu; real<lower=0> sigma;", "1 ~ normal(mu, sigma);", False),
        ("real a; real b;", "2 ~ normal(a + b, 1);", True),
        ("real a; real b;", "2 ~ normal(a * b, 1);", True),
        ("simplex[4] p;", "{3, 0, 2, 0} ~ multinomial(p);", True),
        ("real mu;", "[1, 2, 5, 9] ~ double_exponential(mu, 1);", True),
    ],
)
def test_converged_reports_whether_mode_exists(parameters, statements, has_mode, algorithm):
    model = Model.from_string(f"parameters {{ {parameters} }} model {{ {statements} }}")
    assert [model.optimize(algorithm=algorithm, seed=seed).converged for seed in range(3)] == [has_mode] * 3


@algorithms
@pytest.mark.parametrize("declaration", ["vector<lower=0, upper=1>", "vector<lower=0>", "simplex"])
def test_saturated_bounds_match_bounded_least_squares(declaration, algorithm):
    x = np.random.default_rng(0).random((100, 4))
    program = f"""data {{ matrix[100, 4] X; vector[100] y; }} parameters {{ {declaration}[4] b; }}
        model {{ y ~ normal(X * b, 0.01); }}"""
    model = Model.from_string(program, {"X": x, "y": x @ [0.9, 0.05, 0.03, 0.02]})
    cases = [([0.9, 0.05, 0.03, 0.02], model)]
    if declaration != "simplex":
        y = x @ [0.7, -0.2, 0.03, 0.4]
        cases.append((lsq_linear(x, y, (0, 1), method="bvls").x, model.with_data({"X": x, "y": y})))
    for (expected, model), seed in itertools.product(cases, range(30)):
        mode = model.optimize(algorithm=algorithm, seed=seed)
        assert mode.converged and mode["b"] == pytest.approx(expected, abs=1e-4), seed


@pytest.mark.parametrize(
    ("declaration", "init", "expected"),
    [
        ("vector<lower=0>[2]", [1e-9, 1e-300], [3, 2]),
        ("vector<lower=0>[1]", [1], [1e10]),
        ("vector<upper=5>[2]", [5 - 1e-12, 0], [3, 2]),
        ("vector<lower=0, upper=1>[2]", [1 - 1e-15, 1e-40], [0.5, 0.2]),
        ("ordered[3]", [0, 1e-30, 1e-20], [-1, 0.5, 2]),
        ("positive_ordered[3]", [1e-30, 2e-30, 1], [1, 2, 3]),
        ("simplex[4]", [1e-30, 0.5, 1e-60, 0.5], [0.1, 0.2, 0.3, 0.4]),
        ("array[2] simplex[3]", [[0.5, 1e-30, 0.5], [1e-20, 1e-50, 1]], [[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]]),
        ("row_stochastic_matrix[1, 3]", [[1e-30, 0.5, 0.5]], [[0.1, 0.2, 0.7]]),
        ("column_stochastic_matrix[3, 1]", [[0.5], [1e-30], [0.5]], [[0.1], [0.2], [0.7]]),
        ("corr_matrix[2]", [[1, 1 - 1e-12], [1 - 1e-12, 1]], [[1, 0.3], [0.3, 1]]),
    ],
)
def test_saturated_inits_reach_interior_mode(declaration, init, expected):
    terms = [
        f"b{[index + 1 for index in indexes]} ~ normal({value:e}, {np.max(expected):e});"
        for indexes, value in np.ndenumerate(expected)
    ]
    model = Model.from_string(f"parameters {{ {declaration} b; }} model {{ {' '.join(terms)} }}")
    mode = model.optimize(inits={"b": init}, seed=1)
    assert mode.converged and mode["b"] == pytest.approx(np.array(expected), rel=1e-2)
