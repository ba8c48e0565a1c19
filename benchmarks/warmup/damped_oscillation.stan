// The frequency has many modes of negligible mass.
transformed data {
  int N = 60;
  vector[N] t = linspaced_vector(N, 0, 10);
  array[N] real y = normal_rng(2 * exp(-0.1 * t) .* cos(2.6 * t), 0.3);
}
parameters { real<lower=0> amplitude; real<lower=0, upper=0.5> decay; real<lower=0, upper=6> frequency; }
model {
  amplitude ~ lognormal(0.5, 0.3);
  y ~ normal(amplitude * exp(-decay * t) .* cos(frequency * t), 0.3);
}
