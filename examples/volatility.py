"""Stochastic volatility of simulated daily returns, with a forecast. Draws volatility.png."""

import matplotlib.pyplot as plt
import numpy as np

import stanlite

PROGRAM = """
data {
  int<lower=2> T;
  int<lower=1> horizon;
  vector[T] y;
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[T] h;
}
model {
  mu ~ normal(0, 5);
  sigma ~ normal(0, 1);
  h[1] ~ normal(mu, sigma / sqrt(1 - square(phi)));
  h[2:] ~ normal(mu + phi * (h[:T - 1] - mu), sigma);
  y ~ normal(0, exp(h / 2));
}
generated quantities {
  vector[horizon] h_future;
  for (t in 1:horizon) {
    h_future[t] = normal_rng(mu + phi * ((t == 1 ? h[T] : h_future[t - 1]) - mu), sigma);
  }
}
"""
DAY_COUNT, HORIZON = 750, 60

rng, h = np.random.default_rng(1), np.full(DAY_COUNT + HORIZON, -1.0)
for t in range(1, len(h)):
    h[t] = rng.normal(-1 + 0.97 * (h[t - 1] + 1), 0.2)
returns = rng.normal(0, np.exp(h[:DAY_COUNT] / 2))

fit = stanlite.Model.from_string(PROGRAM, {"y": returns, "horizon": HORIZON}).sample(seed=1)
print(fit.summary(["mu", "phi", "sigma"]))
print(f"Whitened {', '.join(fit.rescaled)} ({fit.whitening}). {fit.diagnose()}")

lower, median, upper = np.quantile(np.exp(np.hstack([fit["h"], fit["h_future"]]) / 2), [0.05, 0.5, 0.95], 0)
figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
axes.plot(abs(returns), ".", color="0.7", markersize=2, label="absolute return")
axes.fill_between(range(len(h)), lower, upper, alpha=0.3, label="90% interval")
axes.plot(median, label="median")
axes.plot(np.exp(h / 2), "k", linewidth=0.6, label="true volatility")
axes.axvline(DAY_COUNT, color="k", linestyle=":", label="start of the forecast")
axes.set(xlabel="day", ylabel="volatility", xlim=(0, len(h)), ylim=(0, 2.5))
axes.legend(ncols=5, loc="upper center", fontsize="small")
figure.savefig("volatility.png", dpi=90)
