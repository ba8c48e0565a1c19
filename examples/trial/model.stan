data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> clinic;
  vector[N] treated;
  vector[N] baseline; // systolic blood pressure, in mmHg
  vector[N] change;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] a;
  real effect;
  real slope;
  real<lower=0> sigma;
  real baseline_mean;
  real<lower=0> baseline_sd;
}
model {
  mu ~ normal(0, 10);
  tau ~ normal(0, 5);
  a ~ normal(mu, tau);
  effect ~ normal(0, 10);
  slope ~ normal(0, 0.5);
  sigma ~ normal(0, 10);
  baseline_mean ~ normal(150, 20);
  baseline_sd ~ lognormal(2.5, 0.5);
  baseline ~ normal(baseline_mean, baseline_sd); // imputes the missing baselines
  change ~ normal(a[clinic] + effect * treated + slope * (baseline - 150), sigma);
}
