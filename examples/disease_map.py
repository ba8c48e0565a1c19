"""Smooths simulated case counts on a grid of areas with an intrinsic CAR prior. Draws disease-map.png."""

import matplotlib.pyplot as plt
import numpy as np

import stanlite

PROGRAM = """
data {
  int<lower=1> N;
  int<lower=1> E;
  array[E] int<lower=1, upper=N> first;
  array[E] int<lower=1, upper=N> second;
  vector<lower=0>[N] expected;
  array[N] int<lower=0> cases;
}
parameters {
  real alpha;
  real<lower=0> sigma;
  sum_to_zero_vector[N] phi;
}
transformed parameters {
  vector[N] log_risk = alpha + phi;
}
model {
  alpha ~ normal(0, 1);
  sigma ~ normal(0, 1);
  target += -0.5 * dot_self(phi[first] - phi[second]) / square(sigma) - (N - 1) * log(sigma);
  cases ~ poisson_log(log(expected) + log_risk);
}
"""
SIDE = 25

areas = np.arange(1, SIDE**2 + 1).reshape(SIDE, SIDE)
row, column = np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j]
risk = np.exp(0.9 * np.exp(-20 * ((row - 0.3) ** 2 + (column - 0.7) ** 2)) - 0.5 * row * (1 - column))
rng = np.random.default_rng(1)
expected = rng.gamma(2, 2, risk.shape)
cases = rng.poisson(expected * risk)
data = {
    "first": np.concatenate([areas[:-1].ravel(), areas[:, :-1].ravel()]),
    "second": np.concatenate([areas[1:].ravel(), areas[:, 1:].ravel()]),
    "expected": expected.ravel(),
    "cases": cases.ravel(),
}

fit = stanlite.Model.from_string(PROGRAM, data).sample(seed=1)
print(fit.summary(["alpha", "sigma"]))
print(f"Whitened {', '.join(fit.rescaled)} ({fit.whitening}). {fit.diagnose()}")

maps = {
    "Cases ÷ expected": cases / expected,
    "Posterior mean risk": np.exp(fit["log_risk"]).mean(axis=0).reshape(risk.shape),
    "True risk": risk,
}
figure, panels = plt.subplots(1, 3, figsize=(9, 3), layout="constrained")
for panel, (title, values) in zip(panels, maps.items()):
    image = panel.imshow(values, vmin=0.5, vmax=2.5, cmap="magma")
    panel.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=panels, label="relative risk")
figure.savefig("disease-map.png", dpi=90)
