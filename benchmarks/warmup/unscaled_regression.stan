// Initial points are far from the posterior.
transformed data {
  int N = 60;
  vector[N] area, age, price;
  for (n in 1:N) {
    area[n] = uniform_rng(500, 3000);
    age[n] = uniform_rng(1900, 2020);
    price[n] = normal_rng(-2e6 + 180 * area[n] + 1100 * age[n], 4e4);
  }
}
parameters { real a; real b; real c; real<lower=0> sigma; }
model { price ~ normal(a + b * area + c * age, sigma); }
