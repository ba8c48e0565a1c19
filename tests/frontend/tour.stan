// Each form of the language, once.
functions {
  real half_lpdf(real y, data real scale);
  real half_lpdf(real y, data real scale) {
    if (y < 0) reject("negative: ", y);
    else if (is_nan(y)) fatal_error("not a number");
    return normal_lupdf(y | 0, scale) + log(2);
  }
  void nudge_lp(array[] vector x, tuple(real,) by) {
    for (row in x) target += row * by.1;
    return;
  }
  real grow_jacobian(real x) {
    jacobian += x;
    return exp(x);
  }
}
data {
  int<lower=1> N, K;
  array[N] int<lower=0, upper=K> counts;
  tuple(real, array[2] vector<upper=(N > 1 ? 1 : 2)>[K]) pair;
}
transformed data {
  complex z = 1.5e-3 + 2i;
  int steps = 1_000 %/% N % 7;
  real old[2];
  (old[1], steps) = (.5, 2);
  while (steps > 0 && !(N == K) || steps != 3) {
    steps -= 1;
    if (steps <= 1) break; else continue;
  }
}
parameters {
  real<offset=1, multiplier=2> mu;
  cholesky_factor_cov[N, K] L;
  cov_matrix[K] S;
  simplex[K] p;
}
transformed parameters {
  real sigma = grow_jacobian(mu);
  row_vector[2] r = [1, -mu^2] * [[1, 2], [3, 4]]';
  r .*= r ./ r .^ 2;
}
model {
  profile("priors") {
    sigma ~ half(1);
    mu ~ normal(0, 1) T[-1, ];
  }
  for (n in 1:N) {
    real rate;
    rate <- sum((S \ p)[{1, 2}]) + sum(L[n, 2:]) + sum(L[:K, ]);
    counts[n] ~ poisson(rate) T[0, K];
  }
  nudge_lp(pair.2, (target(),));
  { ; }
}
generated quantities {
  real draw = normal_rng(mu, sigma);
  print("draw ", draw);
}
