// A steep wall beside the bulk, where full steps diverge.
transformed data { int N = 12; vector[N] x = linspaced_vector(N, -1, 1); array[N] int y = rep_array(0, N); y[N] = 1; }
parameters { real a; real b; }
model { [a, b] ~ normal(0, 10); y ~ poisson_log(a + b * x); }
