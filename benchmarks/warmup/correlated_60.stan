// Strong correlations in many directions, which only a late fit of the metric finds.
parameters { vector[60] x; }
model { target += -0.5 * square(x[1]) - 50 * dot_self(x[2:] - 0.99 * x[:59]); }
