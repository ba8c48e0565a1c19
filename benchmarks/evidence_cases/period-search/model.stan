data {
  int N;
  vector[N] t; // nightly observations, so frequencies f, 1 - f and 1 + f fit almost alike
  vector[N] y;
}
parameters {
  real<lower=0.01, upper=1.5> frequency;
  real a;
  real b;
  real<lower=0> sigma;
}
model {
  a ~ normal(0, 5);
  b ~ normal(0, 5);
  sigma ~ lognormal(0, 0.5);
  y ~ normal(a * sin(2 * pi() * frequency * t) + b * cos(2 * pi() * frequency * t), sigma);
}
