// A narrow mode on the flank of a broad one.
// Exact mean: event = 0.3
parameters { vector[2] x; }
model { target += log_mix(0.3, normal_lpdf(x | [1.2, -0.7]', 0.02), normal_lpdf(x | 0, 1)); }
generated quantities { int event = distance(x, [1.2, -0.7]') < 0.08; }
