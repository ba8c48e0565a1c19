// Two signs, of which the initial points favour one.
// Exact mean: event = 0.5
parameters { real x; }
model { target += log_sum_exp([normal_lpdf(x | 7, 0.1), normal_lpdf(x | -7, 0.1), normal_lpdf(x | 5, 2) - 12]); }
generated quantities { int event = x > 0; }
