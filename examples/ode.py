"""Logistic growth as an ODE, sampled by SMMALA. Its metric needs second derivatives through the solver."""

import numpy as np

import stanlite

PROGRAM = """
functions {
  vector growth(real t, vector y, real rate, real capacity) {
    return rate * y .* (1 - y / capacity);
  }
}
data {
  int N;
  array[N] real times;
  vector[N] counts;
}
parameters {
  real<lower=0> rate;
  real<lower=0> capacity;
  real<lower=0> sigma;
}
model {
  array[N] vector[1] y = ode_rk45(growth, [1]', 0, times, rate, capacity);
  rate ~ lognormal(0, 1);
  capacity ~ lognormal(3, 1);
  sigma ~ lognormal(-2, 1);
  counts ~ lognormal(log(y[:, 1]), sigma);
}
"""
times = np.arange(1.0, 13)
truth = 30 / (1 + 29 * np.exp(-0.7 * times))
counts = np.random.default_rng(1).lognormal(np.log(truth), 0.1)

fit = stanlite.Model.from_string(PROGRAM, {"times": times, "counts": counts}).sample(
    algorithm="smmala", seed=1
)
print("The data were made with rate 0.7, capacity 30 and sigma 0.1.")
print(fit.summary())
