"""A regression with an outlier indicator for each row, compared by LOO with one that has none."""

import numpy as np

import stanlite

PROGRAM = """
data {{ int N; vector[N] x; vector[N] y; }}
parameters {{ real a; real b; real<lower=0> sigma; {indicators} }}
model {{
  a ~ normal(0, 5);
  b ~ normal(0, 5);
  sigma ~ exponential(0.5);
  {likelihood}
}}
"""
NORMAL = PROGRAM.format(indicators="", likelihood="y ~ normal(a + b * x, sigma);")
MIXTURE = PROGRAM.format(
    indicators="array[N] int<lower=0, upper=1> outlier;",
    likelihood="""outlier ~ bernoulli(0.05);
  for (n in 1:N) y[n] ~ normal(a + b * x[n], outlier[n] ? 10 * sigma : sigma);""",
)

rng = np.random.default_rng(1)
x = rng.normal(size=80)
y = rng.normal(1 + 2 * x, 0.5) + np.r_[5, -4, 4, -5, np.zeros(76)]

fits = {
    name: stanlite.Model.from_string(program, {"x": x, "y": y}).sample(seed=1)
    for name, program in {"normal": NORMAL, "mixture": MIXTURE}.items()
}
print("The first four rows were made outliers. The probabilities of the first six:")
print(fits["mixture"]["outlier"].mean(axis=0)[:6].round(2))
print(stanlite.compare(fits))
print("At x = 0 and 1, new rows have the 1%, 50% and 99% quantiles:")
print(np.quantile(fits["mixture"].predict({"x": [0, 1]}, seed=1)["y"], [0.01, 0.5, 0.99], axis=0).T.round(1))
