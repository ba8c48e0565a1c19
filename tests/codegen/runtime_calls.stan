// Needs the runtime's functions for values, indexing and statements.
functions {
  real inner_lpdf(real y, real mu) {
    return normal_lupdf(y | mu, 1);
  }
  int count_down(int n) {
    return n == 0 ? 0 : count_down(n - 1);
  }
}
parameters {
  vector[2] x;
}
model {
  x[1] ~ inner(0);
  x ~ normal(0, 1) T[-1, 1];
  target += x;
}
generated quantities {
  vector<lower=-1>[2] v = x;
  complex_vector[2] z = v;
  matrix[2, 2] m = [[1, 2], [3, 4]];
  tuple(real, vector[2]) pair;
  pair = (1, v);
  v[{2, 1}] = v;
  for (element in m) {
    print(pair, z[1], element > 0);
  }
}
