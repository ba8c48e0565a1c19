// Crossed group effects, of which the data identify only sums.
transformed data {
  int J = 6, K = 5;
  array[J] real row_effect = normal_rng(rep_vector(0, J), 1);
  array[K] real column_effect = normal_rng(rep_vector(0, K), 0.5);
  array[J] vector[K] y;
  for (j in 1:J) y[j] = to_vector(normal_rng(row_effect[j] + to_vector(column_effect), 0.3));
}
parameters { real mu; vector[J] a; vector[K] b; real<lower=0> sd_a; real<lower=0> sd_b; }
model {
  [sd_a, sd_b] ~ normal(0, 2);
  a ~ normal(0, sd_a);
  b ~ normal(0, sd_b);
  for (j in 1:J) y[j] ~ normal(mu + a[j] + b, 0.3);
}
