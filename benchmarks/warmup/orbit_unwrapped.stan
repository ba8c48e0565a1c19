// Radial velocities of an orbit, to first order in its eccentricity, with unwrapped angles.
transformed data {
  int N = 30;
  vector[N] t;
  for (n in 1:N) t[n] = uniform_rng(0, 60);
  array[N] real v = normal_rng(9 * (cos(2 * pi() * t / 12.3 + 1) + 0.1 * cos(4 * pi() * t / 12.3 + 1.5)), 2);
}
parameters {
  real<lower=11, upper=14> period;
  real<lower=0> amplitude;
  real<lower=0, upper=0.5> eccentricity;
  real phase;
  real periastron;
  real baseline;
  real<lower=0> sigma;
}
model {
  vector[N] anomaly = 2 * pi() * t / period + phase;
  amplitude ~ normal(0, 20);
  baseline ~ normal(0, 10);
  sigma ~ normal(0, 5);
  [phase, periastron] ~ normal(0, 10);
  v ~ normal(baseline + amplitude * (cos(anomaly + periastron) + eccentricity * cos(2 * anomaly + periastron)), sigma);
}
