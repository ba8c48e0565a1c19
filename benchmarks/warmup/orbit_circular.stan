// Radial velocities of two circular orbits, whose phases are unit vectors.
transformed data {
  int N = 30;
  vector[N] t;
  for (n in 1:N) t[n] = uniform_rng(-30, 30);
  array[N] real v = normal_rng(9 * sin(2 * pi() * t / 12.3 + 1) + 4 * sin(2 * pi() * t / 31 - 2), 2);
}
parameters {
  vector<lower=[11, 25]', upper=[14, 40]'>[2] period;
  vector<lower=0>[2] amplitude;
  array[2] unit_vector[2] phase;
  real<lower=0> sigma;
}
model {
  vector[N] mu = rep_vector(0, N);
  for (k in 1:2) mu += amplitude[k] * sin(2 * pi() * t / period[k] + atan2(phase[k, 1], phase[k, 2]));
  amplitude ~ normal(0, 20);
  sigma ~ normal(0, 5);
  v ~ normal(mu, sigma);
}
