// Mixes slowly, with regions of high curvature.
transformed data {
  int N = 25, K = 12;
  matrix[N, K] x;
  for (n in 1:N) for (k in 1:K) x[n, k] = normal_rng(0, 1);
  array[N] real y = normal_rng(2 * x[, 1] - 0.6 * x[, 2], 1);
}
parameters { vector[K] z; vector<lower=0>[K] lambda; real<lower=0> tau; real<lower=0> sigma; }
model {
  z ~ std_normal();
  lambda ~ student_t(3, 0, 1);
  tau ~ normal(0, 0.2);
  sigma ~ exponential(1);
  y ~ normal(x * (tau * lambda .* z), sigma);
}
