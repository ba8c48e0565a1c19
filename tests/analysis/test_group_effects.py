"""Equivalent spellings of a group effect are sampled in the same coordinates."""

import numpy as np
import pytest

from stanlite import Model

PROGRAM = """data {{ array[3] vector[2] y; }}
parameters {{ vector[2] mu; vector<lower=0>[2] tau; array[3] vector[2] a; }}
transformed parameters {{ real lprior = 0; {} }}
model {{ mu ~ normal(0, 1); tau ~ exponential(1); target += lprior; {}
    for (j in 1:3) y[j] ~ normal(a[j], 10); }}"""
LOOPS = "for (j in 1:3) for (k in 1:2)"


@pytest.mark.parametrize(
    "blocks",
    [
        ("", f"{LOOPS} a[j][k] ~ normal(mu[k], tau[k]);"),
        (f"{LOOPS} lprior += normal_lpdf(a[j][k] | mu[k], tau[k]);", ""),
    ],
)
def test_spelling_is_rescaled_and_recovers_prior_scale(blocks):
    fit = Model.from_string(PROGRAM.format(*blocks), {"y": [[0, 0]] * 3}).sample(seed=1)
    standardized = (fit["a"] - fit["mu"][:, None]) / fit["tau"][:, None]
    assert list(fit.rescaled) == ["a"]
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=0.04)


@pytest.mark.parametrize(
    ("prior", "rescaled"),
    [
        ("a - mu ~ normal(1, tau);", ["a"]),
        ("for (j in 1:5) a[j] - mu ~ normal(1, tau);", ["a"]),
        ("a[1] - mu ~ normal(1, 1); a[2:] - a[:4] ~ normal(0, tau);", []),
    ],
)
def test_prior_of_a_difference_keeps_the_prior_moments(prior, rescaled):
    fit = Model.from_string(f"""
        parameters {{ real mu; real<lower=0> tau; vector[5] a; }}
        model {{ mu ~ normal(2, 1); tau ~ lognormal(0, 0.5); {prior} }}""").sample(seed=1)
    assert fit.rescaled == rescaled
    for name, mean in {"a[1]": 3, "a[5]": 3, "tau": np.exp(0.125)}.items():
        row = fit.summary()[name]
        assert abs(row["mean"] - mean) < 4 * row["mcse"]
