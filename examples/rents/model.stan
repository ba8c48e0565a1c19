data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> town;
  vector[N] rooms;
  vector<lower=0>[N] rent;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] a;
  real slope;
  real<lower=0> sigma;
}
model {
  mu ~ normal(7, 1);
  tau ~ normal(0, 0.5);
  a ~ normal(mu, tau);
  slope ~ normal(0, 0.5);
  sigma ~ normal(0, 0.5);
  rent ~ lognormal(a[town] + slope * (rooms - 2), sigma);
}
