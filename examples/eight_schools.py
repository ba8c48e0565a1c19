"""The eight schools of Rubin (1981), sampled through the Python API."""

import stanlite

PROGRAM = """
data {
  int<lower=0> J;
  vector[J] y;               // the estimated effect of coaching in each school
  vector<lower=0>[J] sigma;  // its standard error
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] eta;
}
transformed parameters {
  vector[J] theta = mu + tau * eta;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  eta ~ std_normal();
  y ~ normal(theta, sigma);
}
"""
DATA = {"J": 8, "y": [28, 8, -3, 7, -1, 1, 18, 12], "sigma": [15, 10, 16, 11, 9, 11, 10, 18]}

model = stanlite.Model.from_string(PROGRAM, DATA)
fit = model.sample(seed=1)
print(fit.summary(["mu", "tau", "theta"]))

theta = fit["theta"]  # (4000, 8)
print(
    f"\nProbability that the first school's effect is the largest: {(theta.argmax(axis=1) == 0).mean():.2f}"
)
