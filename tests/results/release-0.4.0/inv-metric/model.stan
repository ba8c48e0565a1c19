data { int J; vector[J] y; }
parameters { real mu; real<lower=0> tau; vector[J] theta; }
model { mu ~ normal(0, 2); tau ~ lognormal(0, 0.5); theta ~ normal(mu, tau); y ~ normal(theta, 3); }
generated quantities { real total = sum(theta); int count = poisson_rng(3); }
