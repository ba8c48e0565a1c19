// A mode whose basin lies outside the range of the initial points.
// Exact mean: event = 0.4
parameters { vector[3] x; }
model { target += log_mix(0.4, normal_lpdf(x | [6.5, 0, 0]', 0.3), normal_lpdf(x | [-1, 0, 0]', 0.3)); }
generated quantities { int event = x[1] > 3; }
