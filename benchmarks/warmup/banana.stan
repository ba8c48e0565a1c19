// Mixes slowly along a curved ridge.
// Exact mean: x = 0
parameters { real x; vector[2] y; }
model { x ~ normal(0, 1); y ~ normal(square(x), 0.15); }
