// A factor model, whose loadings have two signs.
// Exact mean: loading = 0
transformed data {
  int N = 40, K = 4;
  array[N] vector[K] y;
  for (n in 1:N) y[n] = to_vector(normal_rng(normal_rng(0, 1) * [2, 1.5, -1, 1]', 0.7));
}
parameters { vector[K] loading; }
model {
  loading ~ normal(0, 3);
  y ~ multi_normal(rep_vector(0, K), add_diag(loading * loading', 0.49));
}
