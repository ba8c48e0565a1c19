// Plateaus of negligible mass surround the mode.
transformed data {
  int N = 40;
  vector[N] t = linspaced_vector(N, 0, 60);
  array[N] real y = normal_rng(300 * inv_logit(0.2 * (t - 35)), 8);
}
parameters { real<lower=0> capacity; real rate; real midpoint; real<lower=0> sigma; }
model {
  capacity ~ lognormal(5, 2);
  rate ~ normal(0, 2);
  midpoint ~ normal(0, 50);
  y ~ normal(capacity * inv_logit(rate * (t - midpoint)), sigma);
}
