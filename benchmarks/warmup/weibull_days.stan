// Survival times in days, with a raw covariate. The hazard overflows at many initial points.
transformed data {
  int N = 80;
  vector[N] age, days;
  for (n in 1:N) {
    age[n] = uniform_rng(40, 80);
    days[n] = weibull_rng(2, exp(9 - 0.03 * age[n]));
  }
}
parameters { real a; real b; real<lower=0> shape; }
model { days ~ weibull(shape, exp(a + b * age)); }
