"""Decompositions of matrices with elements whose squares are subnormal, as in a narrow covariance kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stanlite import Model
from stanlite.backends.engine import ENGINES

PROGRAM = """
data { matrix[4, 4] a; }
generated quantities {
  vector[4] symmetric = eigenvalues_sym(a), general = get_real(eigenvalues(a)), singular = singular_values(a);
  tuple(matrix[4, 4], matrix[4, 4]) factors = qr(a);
  matrix[4, 4] product = factors.1 * factors.2, gram = crossprod(factors.1);
}
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_decompositions_are_accurate(engine):
    model = Model.from_string(PROGRAM, {"a": np.eye(4)}, engine=engine)
    a = np.array([[0, 0, 0, 0], [0, 2, 0.5, 0.3], [0, 0.5, 3, 0.2], [0, 0.3, 0.2, 4]])
    for tiny in (1e-158, 3e-161, 2e-162, 1e-320):
        for corner, border in ((1, tiny), (tiny, tiny), (tiny, 1)):
            a[0], a[:, 0], a[0, 0] = border, border, corner
            outputs = model.with_data({"a": a}).constrain([], generated=True)
            expected = np.linalg.eigvalsh(a)
            assert_allclose(outputs["symmetric"], expected, rtol=0, atol=1e-13)
            assert_allclose(np.sort(outputs["general"]), expected, rtol=0, atol=1e-13)
            assert_allclose(outputs["singular"], np.sort(abs(expected))[::-1], rtol=0, atol=1e-13)
            assert_allclose(outputs["product"], a, rtol=0, atol=1e-13)
            assert_allclose(outputs["gram"], np.eye(4), rtol=0, atol=1e-13)
