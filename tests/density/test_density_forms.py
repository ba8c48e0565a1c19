"""The forms of a model's log density: with constants, without a gradient, and Hessian-vector products."""

import autograd.numpy as anp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from stanlite import CallableModel, DataError, DomainError, Model

ENGINES = ["native", "autograd"]
Y, COUNTS, COVARIANCE = np.array([0.4, 1.3, 2.2]), np.array([2, 0, 5]), np.array([[2, 0.5], [0.5, 1]])
PROGRAM = """
functions {
  real inner_lpdf(real y, real mu) { return logistic_lupdf(y | mu, 3); }
  real outer_lpdf(real y, real mu) { return inner_lupdf(y | mu) + cauchy_lupdf(y | mu, 2); }
  real partial_lpmf(array[] int k, int start, int end, real rate) { return poisson_lupmf(k | rate); }
  void prior_lp(real s) { s ~ gamma(3, 2); }
}
data { vector[3] y; array[3] int k; matrix[2, 2] S; }
parameters { real mu; real<lower=0> s; vector[2] a; }
model {
  prior_lp(s);
  mu ~ outer(1);
  a ~ normal(mu, s);
  target += multi_normal_lupdf(a | [0, 1]', S);
  y ~ normal(mu, 2) T[0, 4];
  y[1] ~ exponential(3);
  y[2] ~ normal(0, 1) T[1, ];
  target += reduce_sum(partial_lupmf, k, 1, s);
}
"""


def compute_expected_density(x, jacobian=True):
    mu, s, a = x[0], np.exp(x[1]), x[2:]
    return (
        stats.gamma.logpdf(s, 3, scale=0.5)
        + stats.logistic.logpdf(mu, 1, 3)
        + stats.cauchy.logpdf(mu, 1, 2)
        + stats.norm.logpdf(a, mu, s).sum()
        + stats.multivariate_normal.logpdf(a, [0, 1], COVARIANCE)
        + stats.truncnorm.logpdf(Y, -mu / 2, (4 - mu) / 2, mu, 2).sum()
        + stats.expon.logpdf(Y[0], scale=1 / 3)
        + stats.truncnorm.logpdf(Y[1], 1, np.inf)
        + stats.poisson.logpmf(COUNTS, s).sum()
        + (x[1] if jacobian else 0)
    )


def differentiate_numerically(function, x, step=1e-4):
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))])


@pytest.fixture(scope="module", params=ENGINES)
def model(request):
    return Model.from_string(PROGRAM, {"y": Y, "k": COUNTS, "S": COVARIANCE}, engine=request.param)


@pytest.mark.parametrize("jacobian", [True, False])
def test_propto_false_matches_scipy(model, jacobian):
    for x in np.random.default_rng(1).normal(size=(3, 4)):
        expected = compute_expected_density(x, jacobian)
        assert model.log_density(x, jacobian=jacobian, propto=False) == pytest.approx(expected, rel=1e-12)


def test_derivatives_with_propto_false_match_finite_differences(model):
    x, v = np.random.default_rng(2).normal(size=(2, 4))
    gradient = differentiate_numerically(compute_expected_density, x)
    hessian = differentiate_numerically(lambda x: differentiate_numerically(compute_expected_density, x), x)
    expected = compute_expected_density(x), gradient, hessian
    for actual, reference in zip(model.log_density_hessian(x, propto=False), expected, strict=True):
        assert_allclose(actual, reference, rtol=1e-5, atol=1e-5)
    assert model.log_density_gradient(x, propto=False)[0] == pytest.approx(expected[0], rel=1e-12)
    value, product = model.log_density_hessian_vector_product(x, v, propto=False)
    assert isinstance(value, float)
    assert value == pytest.approx(expected[0], rel=1e-12)
    assert_allclose(product, hessian @ v, rtol=1e-5, atol=1e-5)


def test_default_density_differs_by_constant_and_equals_gradient_value(model):
    points = np.random.default_rng(3).normal(size=(3, 4))
    values = [model.log_density(x) for x in points]
    assert_allclose(values, [model.log_density_gradient(x)[0] for x in points], rtol=1e-13)
    constants = np.subtract([compute_expected_density(x) for x in points], values)
    assert constants[0] < -1
    assert_allclose(constants, constants[0], rtol=1e-10)


@pytest.mark.parametrize("engine", ENGINES)
def test_log_density_of_adaptive_solver_equals_gradient_value(engine):
    """At these tolerances, the sensitivities change the solver's steps and hence the solution."""
    code = """functions { vector f(real t, vector y, real k) { return [k * y[2], -k * y[1]]'; } }
        parameters { real k; }
        model { target += ode_rk45_tol(f, [1, 0]', 0, {2}, 1e-3, 1e-3, 1000, k)[1, 1]; }"""
    model = Model.from_string(code, engine=engine)
    assert model.log_density([3]) == pytest.approx(np.cos(6), abs=0.02)
    assert model.log_density([3]) == pytest.approx(model.log_density_gradient([3])[0], rel=1e-12)


def test_hessian_vector_product_rejects_direction_of_wrong_shape(model):
    with pytest.raises(DataError, match=r"direction v has shape \(3,\)"):
        model.log_density_hessian_vector_product(np.zeros(4), np.zeros(3))


@pytest.mark.parametrize("engine", ENGINES)
def test_log_density_matches_scipy_over_many_rows_and_raises_on_rejection(engine):
    """The native engine compresses these rows and splits their loop into chunks."""
    rng = np.random.default_rng(4)
    x, k = rng.normal(size=20_000), rng.integers(2, size=20_000)
    code = """data { vector[20000] x; array[20000] int k; } parameters { real a; real s; }
        model { x ~ normal(a, s); k ~ bernoulli_logit(a * x); }"""
    model = Model.from_string(code, {"x": x, "k": k}, engine=engine)
    expected = stats.norm.logpdf(x, 0.3, 2).sum() + stats.bernoulli.logpmf(k, special.expit(0.3 * x)).sum()
    assert model.log_density([0.3, 2], propto=False) == pytest.approx(expected, rel=1e-11)
    with pytest.raises(DomainError, match="normal"):
        model.log_density([0.3, -2], propto=False)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda x: -anp.sum(x**4) + x[0] * x[1], [-12 * 3 + 5, 3 - 48 * 5]), (lambda x: x[0], [0, 0])],
)
def test_callable_model_hessian_vector_product_matches_closed_form(function, expected):
    value, product = CallableModel(2, function).log_density_hessian_vector_product([1, 2], [3, 5])
    assert value == function(np.array([1.0, 2.0]))
    assert_allclose(product, expected)
