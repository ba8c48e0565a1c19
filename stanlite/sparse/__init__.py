"""Sparse symmetric matrices: a Hessian's pattern and coloring, and a compiled Cholesky factorization."""
