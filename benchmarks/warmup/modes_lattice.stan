// Nine modes of unequal mass.
// Exact mean: event = 0.5
parameters { vector[2] x; }
model {
  for (k in 1:2) {
    target += log_sum_exp([normal_lpdf(x[k] | -1.4, 0.05), normal_lpdf(x[k] | 0.3, 0.1), normal_lpdf(x[k] | 2.5, 0.03) + log(2)]);
  }
}
generated quantities { int event = x[1] > 1.5; }
