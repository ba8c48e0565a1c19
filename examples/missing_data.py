"""Missing outcomes: gaps in a regression, and in a series that is then forecast."""

import stanlite

REGRESSION = """
data { int N; vector[N] dose; vector[N] response; }
parameters { real a; real b; real<lower=0> sigma; }
model {
  sigma ~ exponential(1);
  response ~ normal(a + b * dose, sigma);
}
"""
SERIES = """
data { int T; vector[T] level; }
parameters { real<lower=-1, upper=1> phi; real<lower=0> sigma; }
model {
  sigma ~ exponential(1);
  level[2:] ~ normal(phi * level[:T - 1], sigma);
}
"""

data = {"dose": range(8), "response": [0.9, 3.2, None, 6.8, 9.1, None, 13.2, 14.9]}
fit = stanlite.Model.from_string(REGRESSION, data).sample(seed=1)
print("imputed responses:", fit.predict(seed=1)["response"].mean(axis=0)[[2, 5]].round(1))

level = [2.1, 1.6, 1.5, None, 0.7, 0.9, 0.4, 0.6, 0.2, 0.5, 0.8, None, None]
fit = stanlite.Model.from_string(SERIES, {"level": level}).sample(seed=1)
print("the gap, then a forecast of two steps:", fit["level_missing"].mean(axis=0).round(2))
