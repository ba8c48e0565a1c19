// Counts whose lognormal random effects are integrated out over the real line.
functions {
  real compute_joint(real z, real xc, array[] real theta, data array[] real x_r, data array[] int x_i) {
    real eta = theta[1] + theta[2] * z;
    return abs(z) > 30 ? 0 : exp(x_i[1] * eta - exp(eta) - 0.5 * square(z));
  }
}
data {
  int N;
  vector[N] x;
  array[N] int count;
}
transformed data {
  array[0] real x_r;
}
parameters {
  vector[2] b;
  real<lower=0> sigma;
}
model {
  b ~ std_normal();
  sigma ~ std_normal();
  for (n in 1:N) {
    target += log(integrate_1d(compute_joint, negative_infinity(), positive_infinity(),
                               {b[1] + b[2] * x[n], sigma}, x_r, {count[n]}, 1e-8));
  }
}
