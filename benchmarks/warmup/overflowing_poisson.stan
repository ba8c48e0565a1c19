// The rate is huge at most initial points, where a chain may be stuck.
transformed data {
  int N = 50;
  matrix[N, 2] x;
  array[N] int y;
  for (n in 1:N) {
    x[n] = [uniform_rng(20, 90), uniform_rng(100, 200)];
    y[n] = poisson_log_rng(1 + x[n] * [0.02, 0.005]');
  }
}
parameters { real a; vector[2] b; }
model { y ~ poisson_log(a + x * b); }
