"""Predictions for unseen groups and later times, and the log prior, at draws that the tests supply."""

import numpy as np
import pytest
from cli_helpers import run_command
from numpy.testing import assert_allclose
from prediction_helpers import assert_normal_moments, create_fit
from scipy import stats

import stanlite
from stanlite import Model, StanliteError

GROUPS = "int N; int J; array[N] int<lower=1, upper=J> site; vector[N] y;"
DATA = {"site": ["b", "a", "b", "c"], "y": [1.0, 2.0, 0.5, -1.0]}
SERIES = {"y": [0.5, 1.0, 2.5]}


def test_new_groups_match_the_closed_form_of_a_normal_hierarchical_model():
    text = f"""data {{ {GROUPS} }} parameters {{ real mu; vector[J] a; }}
        model {{ mu ~ normal(0, 2); a ~ normal(mu, 1.5); y ~ normal(a[site], 1); }}"""
    fit, new = Model.from_string(text, DATA).sample(seed=1, thin=2, iter_sampling=2000), ["z", "b", "z", "d"]
    sites = np.array(DATA["site"] + new)
    joint = 4 + 2.25 * (sites[:, None] == sites) + np.eye(8)
    weights = np.linalg.solve(joint[:4, :4], joint[:4, 4:]).T
    predicted = fit.predict({"site": new}, allow_new_levels=True, seed=1)
    assert_normal_moments(predicted["y"], weights @ DATA["y"], joint[4:, 4:] - weights @ joint[:4, 4:])
    with pytest.raises(StanliteError, match="unseen label 'd'"):
        fit.predict({"site": new})
    fit.save("run")
    with open("new.csv", "w") as file:
        file.write("\n".join(["site", *new]))
    assert (
        run_command("predict", "run", "new.csv", "--allow-new-levels", "--seed=1", "--output=new").exit_code
        == 0
    )
    assert_allclose(stanlite.load("new")["y"], predicted["y"])


def test_correlated_non_centred_effects_take_integer_codes():
    text = f"""data {{ {GROUPS} vector[N] x; }} parameters {{ matrix[2, J] z; }}
        transformed parameters {{ matrix[2, J] b = [[2, 0], [1, 1]] * z; }}
        model {{ to_vector(z) ~ std_normal(); y ~ normal(b[1, site]' + b[2, site]' .* x, 0.5); }}"""
    fit = create_fit(text, {"J": 2, "site": [1, 2, 2], "x": [0, 1, 2], "y": [1, 2, 3]}, z=[[1, 2], [3, 4]])
    draws = fit.predict({"site": [3, 3, 1], "x": [0, 1, 0]}, allow_new_levels=True, seed=1)["y"]
    assert_normal_moments(draws, [0, 0, 2], np.array([[4, 6, 0], [6, 10, 0], [0, 0, 0]]) + np.eye(3) / 4)


def test_nested_effects_are_drawn_in_order_of_dependence_and_within_bounds():
    text = f"""data {{ {GROUPS} vector[J] u; }} parameters {{ vector[J] a; vector<lower=0>[J] c; }}
        model {{ a ~ normal(c + u, 0.01); c ~ normal(0, 2); y ~ normal(a[site], 0.01); }}"""
    fit = create_fit(text, {"site": [1, 2], "u": [0, 1], "y": [1, 2]}, a=[1, 2], c=[1, 1])
    draws = fit.predict({"site": [3], "u": [0, 1, 5]}, allow_new_levels=True, seed=1)["y"][:, 0]
    assert stats.kstest(draws, stats.halfnorm(5, 2).cdf).pvalue > 0.001
    with pytest.raises(StanliteError, match="do not give 'u'"):
        fit.predict({"site": [3]}, allow_new_levels=True)
    with pytest.raises(StanliteError, match="change 'u' for levels that were fitted"):
        fit.predict({"site": [3], "u": [5, 0, 1]}, allow_new_levels=True)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("x[1] ~ std_normal(); x[2:T] ~ normal(x[1:T - 1], 2); y ~ normal(x, 1);", [0, 1, 3]),
        ("x ~ normal(0, 2); y ~ normal(cumulative_sum(x), 1);", [0, 1, 2]),
    ],
)
def test_forecast_continues_a_random_walk(body, x):
    fit = create_fit(
        f"data {{ int T; vector[T] y; }} parameters {{ vector[T] x; }} model {{ {body} }}", SERIES, x=x
    )
    forecast, steps = fit.predict({"T": 6}, allow_new_levels=True, seed=1), np.array([0, 0, 0, 1, 2, 3])
    assert_normal_moments(forecast["y"], [0, 1, 3, 3, 3, 3], 4 * np.minimum.outer(steps, steps) + np.eye(6))
    assert forecast.observed == {}


@pytest.mark.parametrize(
    ("type", "body", "message"),
    [
        ("vector", "y ~ normal(a[site], 1);", "no distribution statement"),
        ("vector", "a[1:3] ~ std_normal(); y ~ normal(a[site], 1);", "no distribution given"),
        ("sum_to_zero_vector", "a ~ std_normal(); y ~ normal(a[site], 1);", "constrain each other"),
        ("vector", "a ~ std_normal(); sum(a) ~ normal(0, 0.1); y ~ normal(a[site], 1);", "another term"),
        ("vector", "a ~ std_normal(); y ~ normal(a[site] - mean(a), 1);", "distribution of the fitted 'y'"),
        ("vector", "a ~ multi_normal(zeros_vector(J), identity_matrix(J)); y ~ normal(a[site], 1);", "joint"),
    ],
)
def test_effects_without_a_population_distribution_are_refused(type, body, message):
    text = f"data {{ {GROUPS} }} parameters {{ {type}[J] a; }} model {{ {body} }}"
    with pytest.raises(StanliteError, match=message):
        create_fit(text, DATA, 2, "autograd", a=[1, -3, 2]).predict({"site": ["d"]}, allow_new_levels=True)


def test_a_branch_on_a_later_element_is_refused_even_if_few_draws_take_it():
    text = f"""data {{ {GROUPS} }} parameters {{ vector[J] a; vector[J] h; }}
        model {{ BODY y ~ normal(a[site], 0.1); }}"""
    branch, prior = "for (j in 1:J) a[j] ~ normal(h[j] > 2 ? 10 : 0, 0.1);", "h ~ std_normal();"
    ordered, unordered = (
        create_fit(text.replace("BODY", body), DATA, a=[0, 0, 0], h=[0, 0, 0])
        for body in (prior + branch, branch + prior)
    )
    draws = ordered.predict({"site": ["d"]}, allow_new_levels=True, seed=1)["y"]
    assert (draws > 5).mean() == pytest.approx(stats.norm.sf(2), abs=0.01)
    with pytest.raises(StanliteError, match="drawn after it"):
        unordered.predict({"site": ["d"]}, allow_new_levels=True, seed=1)


def test_log_prior_has_constants_and_truncation_but_no_jacobian():
    text = f"""data {{ {GROUPS} }} parameters {{ real<lower=0> tau; real mu; vector<lower=0>[J] a; }}
        transformed parameters {{ real lprior = exponential_lpdf(tau | 2); lprior += -square(mu); }}
        model {{ target += lprior; a ~ normal(mu, tau) T[0, ]; y ~ normal(a[site], 1); }}"""
    fit = create_fit(text, DATA, 2, "autograd", tau=0.7, mu=0.4, a=[1, 3, 2])
    expected = {
        "tau": stats.expon.logpdf(0.7, scale=0.5),
        "mu": -0.16,
        "a": stats.truncnorm.logpdf([1, 3, 2], -0.4 / 0.7, np.inf, 0.4, 0.7).sum(),
    }
    assert_allclose(fit.log_prior(), np.full((1, 2), sum(expected.values())), strict=True)
    assert {x: float(y[0, 0]) for x, y in fit.to_arviz()["log_prior"].items()} == pytest.approx(expected)


def test_arviz_detects_a_conflict_of_prior_and_data():
    import arviz_stats

    text = "data { real y; real s; } parameters { real mu; } model { mu ~ normal(0, s); y ~ normal(mu, 1); }"
    fits = [Model.from_string(text, {"y": 6, "s": scale}).sample(seed=1) for scale in (1, 100)]
    narrow, wide = (float(arviz_stats.psense(fit.to_arviz(), group="prior")["mu"]) for fit in fits)
    assert wide < 0.05 < narrow
