"""The year in which the rate of some counts changed, as an integer parameter."""

import numpy as np

import stanlite

PROGRAM = """
data {
  int T;
  array[T] int year;
  array[T] int<lower=0> counts;
}
parameters {
  real<lower=0> early;
  real<lower=0> late;
  int<lower=min(year), upper=max(year)> change;
}
model {
  early ~ exponential(0.5);
  late ~ exponential(0.5);
  for (t in 1:T) {
    counts[t] ~ poisson(year[t] < change ? early : late);
  }
}
generated quantities {
  real avoided = (early - late) * (max(year) - change + 1);
}
"""
year = np.arange(1901, 2001)
counts = np.random.default_rng(1).poisson(np.where(year < 1940, 3.0, 1.0))

fit = stanlite.Model.from_string(PROGRAM, {"year": year, "counts": counts}).sample(seed=1)
print("The data were made with rates 3 and 1, and a change in 1940.")
print(fit.summary())
