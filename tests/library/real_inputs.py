"""Seeded real vectors and matrices, shared by the tests of `containers` and `linalg`."""

import numpy as np

random = np.random.default_rng(3)
u, v, w = random.normal(size=3), random.normal(size=3), random.normal(size=2)
A, B, tall = random.normal(size=(3, 3)), random.normal(size=(3, 2)), random.normal(size=(4, 3))
S = A @ A.T + np.eye(3)
