"""Does a star have one planet or two? A Bayes factor from radial velocities, with unknown periods.

The orbits are circular, so each planet adds a sinusoid. The posterior has hundreds of optima in the periods.
The planets' labels can be exchanged, so each pair of periods is two modes, and the evidence includes both.
"""

import numpy as np

import stanlite

PROGRAM = """
data {
  int<lower=1> planet_count;
  int<lower=1> N;
  vector[N] time;      // days from the middle of the survey
  vector[N] velocity;  // m/s
  real<lower=0> sigma; // the error of a measurement
}
parameters {
  vector<lower=log(2), upper=log(500)>[planet_count] log_period; // uniform
  vector[planet_count] a;
  vector[planet_count] b;
  real systemic_velocity;
}
model {
  a ~ normal(0, 10);
  b ~ normal(0, 10);
  systemic_velocity ~ normal(0, 10);
  vector[N] mu = rep_vector(systemic_velocity, N);
  for (k in 1:planet_count) {
    vector[N] phase = 2 * pi() * time / exp(log_period[k]);
    mu += a[k] * sin(phase) + b[k] * cos(phase);
  }
  velocity ~ normal(mu, sigma);
}
"""

# Forty measurements in one season, of planets with periods of 41 and 7.3 days.
rng = np.random.default_rng(1)
time = np.sort(rng.uniform(-60, 60, 40))
signal = 6 * np.sin(2 * np.pi * time / 41 + 1) + 4 * np.sin(2 * np.pi * time / 7.3 + 2)
data = {"N": len(time), "time": time, "velocity": rng.normal(signal, 2), "sigma": 2.0}

estimates = {}
for planet_count in (1, 2):
    fit = stanlite.Model.from_string(PROGRAM, data | {"planet_count": planet_count}).sample(seed=1)
    estimates[planet_count] = estimate = fit.estimate_evidence(seed=1)
    print(f"{planet_count}-planet model: log evidence {estimate.log_evidence:.2f}")
    periods = np.sort(np.exp(fit["log_period"]), axis=1)  # sorting each draw removes the labels
    for lower, median, upper in np.quantile(periods, [0.05, 0.5, 0.95], axis=0).T:
        print(f"  period {median:.2f} days, 90% interval {lower:.2f} to {upper:.2f}")

factor = estimates[2].compute_bayes_factor(estimates[1])
print(f"Log Bayes factor for two planets: {factor.log_bayes_factor:.3f} ± {factor.standard_error:.3f}")
print("The estimate is reliable." if factor.is_reliable else "The estimate is unreliable: see the warnings.")
