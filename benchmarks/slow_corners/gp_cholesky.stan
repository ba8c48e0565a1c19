// A marginal Gaussian process, through its Cholesky factor.
data {
  int N;
  array[N] real x;
  vector[N] y;
}
parameters {
  real<lower=0> alpha;
  real<lower=0> rho;
  real<lower=0> sigma;
}
model {
  matrix[N, N] K = add_diag(gp_exp_quad_cov(x, alpha, rho), square(sigma));
  y ~ multi_normal_cholesky(rep_vector(0, N), cholesky_decompose(K));
}
