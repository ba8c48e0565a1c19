
data { vector[4] y; }
parameters { real<lower=0> s; real<lower=0> t; array[2] vector[2] a; vector[4] b; }
model { s ~ lognormal(0, 0.5); t ~ lognormal(0, 0.5); y ~ normal(b + append_row(a[1], a[2]), 3); b ~ normal(0, t); for (j in 1:2) for (k in 1:2) a[j][k] ~ normal(0, s); }
