"""Zero-variance estimators."""

import numpy as np
import pytest
from posteriors import QUADRATURE, get_classic_model

from stanlite import Model, StanliteError, linear_zv, quadratic_zv


def test_normal_means_and_second_moments_are_exact():
    covariance = np.array([[2.0, 0.7], [0.7, 1.0]])
    x = np.random.default_rng(1).multivariate_normal([3, -1], covariance, 200)
    z = 0.5 * np.linalg.solve(covariance, (x - [3, -1]).T).T
    corrected, coefficients = linear_zv(x, z)
    assert corrected == pytest.approx(np.tile([3, -1], (200, 1)))
    assert coefficients == pytest.approx(-2 * covariance)
    assert quadratic_zv(x, z)[1].shape == (5, 2)

    program = "parameters { real a; } model { a ~ normal(3, 2); } generated quantities { real square = a^2; }"
    assert Model.from_string(program).sample(seed=1).zero_variance("square") == pytest.approx(13)


@pytest.mark.parametrize(("order", "factor"), [(1, 10), (2, 700)])
def test_controls_reduce_variance_of_logistic_regression(order, factor):
    fit = get_classic_model("banknotes-logit").sample(seed=1)
    corrected = fit.zero_variance("beta", order)
    assert (fit["beta"].var(axis=0) / corrected.var(axis=(0, 1))).min() > factor
    summary = fit.summary(zero_variance=order)
    assert (abs(summary["zv_mean"] - QUADRATURE["banknotes-logit"][0]) < 4 * summary["zv_mcse"] + 5e-5).all()


def test_zv_mcse_is_calibrated():
    model = Model.from_string(
        "parameters { vector<lower=0>[3] a; } model { a ~ gamma(4, 1); }"
        "generated quantities { vector[3] b = a .* a; }"
    )
    summaries = [
        model.sample(seed=seed, iter_sampling=250).summary("b", zero_variance=2) for seed in range(40)
    ]
    assert np.std([(summary["zv_mean"] - 20) / summary["zv_mcse"] for summary in summaries]) == pytest.approx(
        1, abs=0.3
    )


def test_too_few_draws_or_undeclared_bound_are_refused():
    with pytest.raises(StanliteError, match="14 controls need at least 140 distinct draws"):
        get_classic_model("banknotes-logit").sample(seed=1, iter_sampling=20).zero_variance("beta")
    truncated = Model.from_string(
        'parameters { real x; } model { if (x < 0) reject("low"); x ~ std_normal(); }'
    )
    with pytest.raises(StanliteError, match="does not average to zero"):
        truncated.sample(seed=1).zero_variance("x")


@pytest.mark.parametrize("statement", ['if (x > 2.5) reject("far");', "if (x > 0) target += 0.1;"])
def test_discontinuous_density_is_refused(statement):
    fit = Model.from_string(f"parameters {{ real x; }} model {{ x ~ normal(0, 1); {statement} }}").sample(
        seed=1
    )
    with pytest.raises(StanliteError, match="would add bias"):
        fit.zero_variance("x")


def test_nondifferentiable_density_is_corrected():
    fit = Model.from_string("parameters { real x; } model { x ~ double_exponential(3, 1); }").sample(seed=1)
    corrected = fit.zero_variance("x", order=1)
    # The control is sign(x - 3), with coefficient E|x - 3| = 1: it halves the variance of 2.
    expected = fit.draws("x") - np.sign(fit.draws("x") - 3)
    assert corrected == pytest.approx(expected, abs=0.2)
    assert corrected.var() / fit["x"].var() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "make_fit",
    [
        lambda model: model.variational(seed=1),
        lambda model: model.laplace(seed=1),
        lambda model: model.pathfinder(seed=1),
        lambda model: model.optimize(seed=1),
        lambda model: model.sample(algorithm="fixed_param", seed=1),
        lambda model: model.prior_predict(seed=1),
        lambda model: model.laplace(seed=1).generate_quantities(),
        lambda model: model.laplace(seed=1).predict(),
    ],
)
def test_draws_that_are_not_a_posterior_chain_are_refused(make_fit):
    program = "data { real y; } parameters { real x; } model { x ~ normal(0, 1); y ~ normal(x, 1); }"
    fit = make_fit(Model.from_string(program, {"y": 1}))
    with pytest.raises(StanliteError, match="require a Markov chain on the posterior"):
        fit.summary(zero_variance=True)
    with pytest.raises(StanliteError, match="require a Markov chain on the posterior"):
        fit.zero_variance(fit.keys()[0])
