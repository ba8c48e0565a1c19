data {
  int D;
}
transformed data {
  vector[D] centre = 3.5 * one_hot_vector(D, 1);
}
parameters {
  vector<lower=-7, upper=7>[D] x;
}
model {
  target += log_sum_exp(normal_lpdf(distance(x, centre) | 2, 0.1), normal_lpdf(distance(x, -centre) | 2, 0.1));
}
