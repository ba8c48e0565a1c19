// A population model that is chaotic at many initial points, where a chain may be stuck.
transformed data {
  int N = 80;
  vector[N] state = rep_vector(0.05, N);
  for (n in 2:N) state[n] = state[n - 1] * exp(0.15 * (1 - state[n - 1] / 2));
  array[N] real y = normal_rng(state, 0.1);
}
parameters { real<lower=0> rate; real<lower=0> capacity; real<lower=0> sigma; }
model {
  vector[N] x = rep_vector(0.05, N);
  for (n in 2:N) x[n] = x[n - 1] * exp(rate * (1 - x[n - 1] / capacity));
  [rate, capacity, sigma] ~ lognormal(0, 2);
  y ~ normal(x, sigma);
}
