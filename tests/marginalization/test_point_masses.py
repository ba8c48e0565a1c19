"""Replicates of a zero-inflated Poisson model, whose point mass is a branch that excludes other values."""

import numpy as np
import pytest
from marginalization.test_derived import create_fit
from scipy import stats

from stanlite import CompileError, Model

P, RATE, COUNTS = 0.4, 1.5, np.array([0, 3, 0, 1])
PROGRAM = """data {{ int N; array[N] int<lower=0> y; }}
    parameters {{ real<lower=0, upper=1> p; real<lower=0> rate; {} }}
    model {{ rate ~ gamma(2, 1); {} for (n in 1:N) {{ {} }} }}"""
LOG_ZERO, POISSON = "negative_infinity()", "poisson_lpmf(y[n] | rate)"
LIKELIHOODS = [
    f"if (z[n]) {{ if (y[n] != 0) target += {LOG_ZERO}; }} else y[n] ~ poisson(rate);",
    f"if (z[n] == 0) y[n] ~ poisson(rate); else if (y[n] >= 1) target += {LOG_ZERO};",
    f"if (z[n]) target += y[n] == 0 ? 0 : {LOG_ZERO}; else y[n] ~ poisson(rate);",
    f"if (!z[n]) y[n] ~ poisson(rate); if (z[n] && y[n] > 0) target += {LOG_ZERO};",
    "if (z[n]) target += log(y[n] == 0); else y[n] ~ poisson(rate);",
    f"target += log_sum_exp(0 == y[n] ? log(p) : {LOG_ZERO}, log1m(p) + {POISSON});",
    f"target += log_mix(p, y[n] < 1 ? 0 : {LOG_ZERO}, {POISSON});",
]


def fit_likelihood(likelihood, draw_count, rate=RATE, engine="autograd"):
    indicator = (
        ("array[N] int<lower=0, upper=1> z;", "z ~ bernoulli(p);") if "z[n]" in likelihood else ("", "")
    )
    code = PROGRAM.format(*indicator, likelihood)
    return create_fit(code, {"N": 4, "y": COUNTS}, {"p": P, "rate": rate}, draw_count, engine)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_point_mass_has_its_probability(likelihood):
    fit = fit_likelihood(likelihood, 3000, engine="native")
    masses = P * (COUNTS == 0) + (1 - P) * stats.poisson.pmf(COUNTS, RATE)
    inflation = P * (COUNTS == 0) / masses if "z[n]" in likelihood else np.full(4, P)
    replicates = fit.predict(seed=1)["y"]
    assert replicates.dtype == np.int64
    for value in (0, 1, 2):
        expected = inflation + (1 - inflation) * stats.poisson.cdf(value, RATE)
        np.testing.assert_allclose((replicates <= value).mean(axis=0), expected, atol=0.035)
    np.testing.assert_allclose(fit_likelihood(likelihood, 2).log_likelihood()["y"][0, 0], np.log(masses))


@pytest.mark.parametrize("likelihood", LIKELIHOODS[:5])
def test_new_rows_are_scored_but_not_drawn(likelihood):
    fit, counts = fit_likelihood(likelihood, 2), np.array([2, 0, 0, 5, 1])
    with pytest.raises(CompileError, match="new rows cannot draw 'y', since this term depends on 'z'"):
        fit.predict({"N": 6}, seed=1)
    terms = Model.from_recipe(fit.recipe).with_data({"y": counts}).log_likelihood(fit)["y"][0, 0]
    np.testing.assert_allclose(terms, np.log(P * (counts == 0) + (1 - P) * stats.poisson.pmf(counts, RATE)))


def test_point_mass_that_data_select_is_drawn():
    likelihood = (
        f"if (n == 1) {{ if (y[n] != 0) target += {LOG_ZERO}; }} else if (n < 4) y[n] ~ poisson(rate);"
    )
    replicates = fit_likelihood(likelihood, 20).predict(seed=1)["y"]
    assert (replicates[:, 0] == 0).all()
    assert np.isnan(replicates).any(axis=0).tolist() == [False, False, False, True]


@pytest.mark.parametrize("branch", [f"if (y[n] > 3) target += {LOG_ZERO};", "if (y[n] != 0) target += -2;"])
def test_branch_that_allows_other_values_is_refused(branch):
    fit = fit_likelihood(f"if (z[n]) {{ {branch} }} else y[n] ~ poisson(rate);", 20)
    with pytest.raises(CompileError, match="not a normalised distribution"):
        fit.predict(seed=1)


@pytest.mark.parametrize("rate", [RATE, 40.0])
@pytest.mark.parametrize("branch", ['else { if (y[n] != 0) reject("not zero"); }', ""])
def test_branch_without_a_distribution_is_refused(branch, rate):
    fit = fit_likelihood(f"if (!z[n]) y[n] ~ poisson(rate); {branch}", 20, rate)
    with pytest.raises(CompileError, match="'y' has no distribution for some values of 'z'"):
        fit.predict(seed=1)


def test_rejected_values_do_not_make_the_observation_a_replicate():
    fit = fit_likelihood('if (!z[n]) y[n] ~ poisson(rate); else if (y[n] > 3) reject("too large");', 2)
    with pytest.raises(CompileError, match="selects its own distribution"):
        fit.predict(seed=1)


@pytest.mark.parametrize("limit", ["3", "N - 1"])
def test_censoring_that_the_outcome_selects_is_refused(limit):
    likelihood = (
        f"if (y[n] >= {limit}) target += poisson_lccdf({limit} - 1 | rate); else y[n] ~ poisson(rate);"
    )
    with pytest.raises(CompileError, match="this comparison of its own value") as caught:
        fit_likelihood(likelihood, 2).predict(seed=1)
    assert "for censoring" in caught.value.hint
