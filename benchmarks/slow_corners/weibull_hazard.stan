// Survival times with a Weibull baseline hazard and a covariate whose effect changes with time.
functions {
  real compute_hazard(real t, real xc, array[] real theta, data array[] real x_r, data array[] int x_i) {
    return theta[1] * pow(t, theta[1] - 1) * exp(theta[2] + theta[3] * t);
  }
}
data {
  int N;
  vector[N] x;
  vector[N] time;
  array[N] int event;
}
transformed data {
  array[0] real x_r;
  array[0] int x_i;
}
parameters {
  real<lower=1> shape;
  vector[3] b;
}
model {
  shape ~ gamma(3, 2);
  b ~ std_normal();
  for (n in 1:N) {
    array[3] real theta = {shape, b[1] + b[2] * x[n], b[3] * x[n]};
    if (event[n]) target += log(compute_hazard(time[n], 0, theta, x_r, x_i));
    target += -integrate_1d(compute_hazard, 0, time[n], theta, x_r, x_i, 1e-8);
  }
}
