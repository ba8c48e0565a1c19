"""Seeded complex vectors and matrices, shared by the tests of `complex_numbers` and `spectral`."""

import numpy as np

random = np.random.default_rng(8)


def draw_complex(*shape):
    return random.normal(size=shape) + 1j * random.normal(size=shape)


u, v, Z, tall = draw_complex(3), draw_complex(6), draw_complex(3, 3), draw_complex(4, 3)
