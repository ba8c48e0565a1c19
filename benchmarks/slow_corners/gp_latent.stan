// A non-centred latent Gaussian process.
data {
  int N;
  array[N] real x;
  vector[N] y;
}
parameters {
  real<lower=0> alpha;
  real<lower=0> rho;
  real<lower=0> sigma;
  vector[N] z;
}
model {
  matrix[N, N] K = add_diag(gp_exp_quad_cov(x, alpha, rho), 1e-4);
  z ~ std_normal();
  y ~ normal(cholesky_decompose(K) * z, sigma);
}
