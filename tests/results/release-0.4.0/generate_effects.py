"""Run with release 0.4.0. It stores runs of programs in which later versions recognize more priors."""

import stanlite

TEMPLATE = """
data { vector[4] y; }
parameters { real<lower=0> s; real<lower=0> t; array[2] vector[2] a; vector[4] b; }
model { s ~ lognormal(0, 0.5); t ~ lognormal(0, 0.5); y ~ normal(b + append_row(a[1], a[2]), 3); %s }
"""
PRIORS = {
    "new-effect": "b ~ normal(0, t); for (j in 1:2) for (k in 1:2) a[j][k] ~ normal(0, s);",
    "changed-effect": "b ~ normal(0, 1); for (k in 1:2) { a[1, k] ~ normal(0, s); a[2][k] ~ normal(1, t); }",
}
for name, priors in PRIORS.items():
    model = stanlite.Model.from_string(TEMPLATE % priors, {"y": [1, 2, -1, 0]})
    assert model.sample(seed=1, chains=1, iter_sampling=10, output=name).rescaled
