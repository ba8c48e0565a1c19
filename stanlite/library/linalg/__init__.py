"""Real matrix products, Cholesky and LU factorizations, matrix functions and covariance functions."""
