"""The stiff solver's linear algebra, against NumPy and the matrix exponential."""

import numpy as np
import pytest
from library.checker import compile_native
from scipy import linalg

from stanlite import Model
from stanlite.library.solvers.newton_matrix import invert_complex


@pytest.mark.parametrize("scale", [1.0, 1e200, 1e-200])
@pytest.mark.parametrize("size", [1, 11])
def test_complex_inverse_of_a_sparse_matrix_that_needs_pivoting(size, scale):
    rng = np.random.default_rng(size)
    pattern = np.eye(size) + (rng.uniform(size=(size, size)) < 0.3) > 0
    parts = rng.normal(size=(2, size, size)) * pattern[rng.permutation(size)]
    real, imaginary = scale * compile_native(invert_complex, parts)(scale * parts)
    np.testing.assert_allclose(real + 1j * imaginary, np.linalg.inv(parts[0] + 1j * parts[1]), atol=1e-11)


def test_large_stiff_system_matches_matrix_exponential():
    size, rng = 21, np.random.default_rng(0)
    basis, start, weights = np.eye(size) + rng.normal(0, 0.1, (size, size)), *rng.normal(size=(2, size))
    rates = -basis * np.geomspace(0.1, 1e4, size) @ np.linalg.inv(basis)
    model = Model.from_string(
        """
        functions { vector f(real t, vector y, real k, matrix A) { return k * (A * y); } }
        data { int n; matrix[n, n] A; vector[n] y0, w; }
        parameters { real k; }
        model { target += dot_product(w, ode_bdf(f, y0, 0, {1.0}, k, A)[1]); }
        """,
        {"n": size, "A": rates, "y0": start, "w": weights},
    )
    value, gradient = model.log_density_gradient(np.array([0.7]))
    state = linalg.expm(0.7 * rates) @ start
    np.testing.assert_allclose([value, *gradient], [weights @ state, weights @ rates @ state], rtol=1e-7)
