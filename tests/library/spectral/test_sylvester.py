"""The Sylvester and Lyapunov equations, against SciPy."""

import numpy as np
import pytest
from library.checker import Case, assert_raises_on_both_engines, call_function, check_case
from library.complex_inputs import Z
from scipy import linalg

from stanlite.errors import DomainError, FatalError

JORDAN_BLOCK, C = np.array([[-1.0, 1], [0, -1]]), np.array([[1.0, 0.3], [-0.2, 2]])
ROTATION = np.array([[-0.5, 2], [-1, -0.3]])

CASES = [
    Case("solve_lyapunov", (a, C), linalg.solve_continuous_lyapunov(a, C) + 0j, atol=1e-14)
    for a in (JORDAN_BLOCK, ROTATION)
] + [
    Case("solve_sylvester", (Z, ROTATION, Z[:, :2]), linalg.solve_sylvester(Z, ROTATION + 0j, Z[:, :2])),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


def test_complex_lyapunov_equation_has_the_conjugate_transpose():
    re, im = call_function("solve_lyapunov", Z, Z.real)
    np.testing.assert_allclose(re + 1j * im, linalg.solve_continuous_lyapunov(Z, Z.real + 0j), rtol=1e-11)


def test_empty_matrices():
    re, im = call_function("solve_sylvester", np.zeros((0, 0)), C, np.zeros((0, 2)))
    assert re.shape == im.shape == (0, 2)


def test_invalid_arguments():
    assert_raises_on_both_engines("solve_lyapunov", (C * np.nan, C), DomainError, "A is nan")
    with pytest.raises(FatalError, match="the columns of C"):
        call_function("solve_lyapunov", C, np.ones((2, 3)))
    with pytest.raises(FatalError, match="B has 2 rows and 3 columns"):
        call_function("solve_sylvester", C, np.ones((2, 3)), C)
