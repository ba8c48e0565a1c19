// The recursion explodes for most initial points.
transformed data {
  int N = 120;
  array[N + 2] real noise = normal_rng(rep_vector(0, N + 2), 1);
  vector[N] y;
  for (n in 1:N) y[n] = noise[n + 2] + 0.5 * noise[n + 1] - 0.2 * noise[n];
}
parameters { real mu; vector[2] theta; real<lower=0> sigma; }
model {
  vector[N + 2] e = rep_vector(0, N + 2);
  for (n in 1:N) e[n + 2] = y[n] - mu - theta[1] * e[n + 1] - theta[2] * e[n];
  e[3:] ~ normal(0, sigma);
}
