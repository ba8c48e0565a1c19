// High dimension, with skewed coordinates.
transformed data { int D = 200; array[D] int y = poisson_rng(rep_vector(25, D)); }
parameters { vector<lower=0>[D] rate; }
model { rate ~ gamma(2, 0.1); y ~ poisson(rate); }
