// Two modes that are far from normal.
// Exact mean: event = 0.25
parameters { vector[8] x; }
model { target += log_mix(0.25, gumbel_lpdf(x | 1, 0.1), double_exponential_lpdf(x | -1, 0.2)); }
generated quantities { int event = mean(x) > 0; }
