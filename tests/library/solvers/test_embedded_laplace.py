"""The embedded Laplace approximation: exact for a normal likelihood, and otherwise compared with SciPy."""

import mpmath
import numpy as np
import pytest
from library.solvers.closed_forms import assert_matches_formula, build_model, parametrize_engines
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from stanlite import CompileError, FatalError, Model

FUNCTIONS = """
matrix kernel(real scale) { return scale * [[1, 0.5], [0.5, 1]]; }
real paired(vector theta, real sigma) { return normal_lpdf([1, -2] | [theta[1], sum(theta)], sigma); }"""
CORRELATION, DESIGN = np.array([[1, 0.5], [0.5, 1]]), np.array([[1.0, 0], [1, 1]])


@parametrize_engines
def test_normal_likelihood_is_integrated_exactly(engine):
    def compute_expected(scale, sigma):
        covariance = scale * mpmath.matrix(DESIGN @ CORRELATION @ DESIGN.T) + sigma**2 * mpmath.eye(2)
        y = mpmath.matrix([1, -2])
        return -((y.T * covariance**-1 * y)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * covariance))) / 2

    model = build_model(FUNCTIONS, "laplace_marginal(paired, (p[2],), 2, kernel, (p[1],))", 2, engine)
    assert_matches_formula(model, compute_expected, [1.3, 0.8], 1e-11, (1, 2))


Y, GROUPS = np.array([1, 0, 1]), np.array([0, 1, 1])
FAMILIES = {  # the log likelihood, and its negative second derivative
    "poisson_log": (lambda x: stats.poisson.logpmf(Y, np.exp(x)), np.exp),
    "bernoulli_logit": (lambda x: stats.bernoulli.logpmf(Y, special.expit(x)), stats.logistic.pdf),
    "neg_binomial_2_log": (
        lambda x: stats.nbinom.logpmf(Y, 3, 3 / (3 + np.exp(x))),
        lambda x: (Y + 3) * stats.logistic.pdf(x - np.log(3)),
    ),
}


def compute_approximation(family, scale, mean):
    likelihood, curvature = FAMILIES[family]

    def compute_log_joint(theta):
        return likelihood(theta[GROUPS] + mean).sum() + stats.multivariate_normal.logpdf(
            theta, cov=scale * CORRELATION
        )

    def compute_gradient(theta):
        return [
            (compute_log_joint(theta + h) - compute_log_joint(theta - h)) / 2e-4 for h in 1e-4 * np.eye(2)
        ]

    mode = optimize.root(compute_gradient, [0, 0], tol=1e-11).x
    precision = np.linalg.inv(scale * CORRELATION) + np.diag(
        np.bincount(GROUPS, curvature(mode[GROUPS] + mean))
    )
    return compute_log_joint(mode) - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2


@parametrize_engines
@pytest.mark.parametrize("family", FAMILIES)
def test_built_in_likelihoods(family, engine):
    data = "{1, 0, 1} | {1, 2, 2}, " + "3, " * family.startswith("neg") + "rep_vector(p[2], 2)"
    call = (
        f"laplace_marginal_tol_{family}_lpmf({data}, 1, kernel, (p[1],), generate_laplace_options([4, -3]'))"
    )
    x = np.array([1.3, 0.4])
    value, gradient = build_model(FUNCTIONS, call, 2, engine).log_density_gradient(x)
    assert value == pytest.approx(compute_approximation(family, *x), rel=1e-8)
    expected_gradient = [
        (compute_approximation(family, *x + h) - compute_approximation(family, *x - h)) / 2e-3
        for h in 1e-3 * np.eye(2)
    ]
    assert_allclose(gradient, expected_gradient, atol=1e-6)


def test_latent_draws_follow_the_normal_posterior():
    draws = Model.from_string(
        f"functions {{ {FUNCTIONS} }} generated quantities {{ array[4000] vector[2] theta;"
        "for (n in 1:4000) theta[n] = laplace_latent_rng(paired, (1.0,), 2, kernel, (1.0,)); }",
        {},
    ).constrain([], generated=True, seed=1)["theta"]
    covariance = np.linalg.inv(np.linalg.inv(CORRELATION) + DESIGN.T @ DESIGN)
    assert_allclose(draws.mean(0), covariance @ DESIGN.T @ [1, -2], atol=0.04)
    assert_allclose(np.cov(draws.T), covariance, atol=0.04)


@parametrize_engines
def test_latent_solution_is_the_normal_posterior(engine):
    values = Model.from_string(
        f"functions {{ {FUNCTIONS} }} parameters {{ real s; }} generated quantities {{"
        "vector[2] mu = laplace_latent_solve(paired, (1.0,), 2, kernel, (s,)).1;"
        "matrix[2, 2] L = laplace_latent_solve_tol("
        "paired, (1.0,), 2, kernel, (s,), generate_laplace_options(2)).2; }",
        {},
        engine=engine,
    ).constrain([1.5], generated=True, seed=1)
    covariance = np.linalg.inv(np.linalg.inv(1.5 * CORRELATION) + DESIGN.T @ DESIGN)
    assert_allclose(values["mu"], covariance @ DESIGN.T @ [1, -2], rtol=1e-10)
    assert_allclose(values["L"], np.linalg.cholesky(covariance), rtol=1e-10)


@pytest.mark.parametrize("arguments", ["(p[1],), 2, kernel, (1.0,)", "(1.0,), 2, kernel, (p[1],)"])
def test_latent_solution_requires_data_arguments(arguments):
    with pytest.raises(CompileError, match="must be data"):
        build_model(FUNCTIONS, f"sum(laplace_latent_solve(paired, {arguments}).1)", 1, "autograd")


@parametrize_engines
def test_invalid_hessian_block_size_is_fatal(engine):
    call = "laplace_marginal(paired, (1.0,), 3, kernel, (p[1],))"
    with pytest.raises(FatalError, match="hessian_block_size is 3"):
        build_model(FUNCTIONS, call, 1, engine).log_density([1])
