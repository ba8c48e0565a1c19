// Generalised Lotka-Volterra equations with a dense interaction matrix and rates over three decades.
functions {
  vector compute_rates(real t, vector u, vector growth, matrix interaction, vector theta) {
    return growth .* u .* (theta[1] - theta[2] * u - theta[3] * (interaction * u)) + 0.1 * theta[4];
  }
}
data {
  int S;
  int T;
  array[T] real times;
  vector[S] growth;
  matrix[S, S] interaction;
  array[T] vector[S] y;
}
parameters {
  vector<lower=0>[4] theta;
  real<lower=0> sigma;
}
model {
  array[T] vector[S] u = ode_bdf(compute_rates, rep_vector(0.1, S), 0, times, growth, interaction, theta);
  theta ~ lognormal(0, 1);
  sigma ~ lognormal(0, 1);
  for (k in 1:T) y[k] ~ normal(u[k], sigma);
}
