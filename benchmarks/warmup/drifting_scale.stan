// A latent random walk whose scale is far below its initial values, so the chains drift for long.
transformed data { int N = 100; array[N] real y = normal_rng(rep_vector(1, N), 0.1); }
parameters { vector[N] x; real log_scale; }
model {
  log_scale ~ normal(-5, 0.1);
  target += -0.5 * dot_self(x[2:] - x[:N - 1]) * exp(-2 * log_scale) - (N - 1) * log_scale;
  y ~ normal(x, 0.1);
}
