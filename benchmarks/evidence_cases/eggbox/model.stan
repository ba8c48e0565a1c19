parameters {
  vector<lower=0, upper=10 * pi()>[2] x;
}
model {
  target += (2 + cos(x[1] / 2) * cos(x[2] / 2)) ^ 5;
}
