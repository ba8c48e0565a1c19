// The Fisher-KPP equation with an inflow, by the method of lines.
functions {
  vector compute_rates(real t, vector u, real diffusion, real growth, real inflow) {
    int S = num_elements(u);
    vector[S] rates;
    for (i in 1:S) {
      real left = i == 1 ? inflow : u[i - 1];
      real right = i == S ? u[S] : u[i + 1];
      rates[i] = 0.01 * diffusion * square(S) * (left - 2 * u[i] + right) + growth * u[i] * (1 - u[i]);
    }
    return rates;
  }
}
data {
  int S;
  int T;
  array[T] real times;
  array[T] vector[S] y;
}
parameters {
  real<lower=0> diffusion;
  real<lower=0> growth;
  real<lower=0> inflow;
  real<lower=0> sigma;
}
model {
  array[T] vector[S] u = ode_bdf(compute_rates, rep_vector(0.01, S), 0, times, diffusion, growth, inflow);
  [diffusion, growth, inflow, sigma] ~ lognormal(0, 1);
  for (k in 1:T) y[k] ~ normal(u[k], sigma);
}
