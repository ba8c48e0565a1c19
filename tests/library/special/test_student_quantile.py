"""The quantile function of Student's t distribution, against SciPy and mpmath."""

import mpmath
import numpy as np
import pytest
from library.checker import (
    Case,
    Row,
    assert_raises_on_both_engines,
    call_function,
    check_case,
    compile_native,
    resolve_overload,
)
from scipy import stats

from stanlite.errors import DomainError, FatalError

CASES = [
    Case("student_t_qf", (p, nu, 0.3, 1.7), stats.t.ppf(p, nu, 0.3, 1.7), rtol=1e-10)
    for p, nu in [(0.05, 3.0), (0.6, 0.7), (0.5, 4.0), (1e-30, 2.0), (0.0, 3.0), (1.0, 3.0)]
] + [
    Case("student_t_qf", (Row([0.2, 0.9]), [1, 2], 0, 2), stats.t.ppf([0.2, 0.9], [1, 2], 0, 2), True, 1e-10)
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


def compute_relative_error(z, p, nu):
    """Return the relative size of a Newton step from `z`, in high precision."""
    with mpmath.workdps(60):
        z, p, nu = map(mpmath.mpf, (z, p, nu))
        tail = mpmath.betainc(nu / 2, 0.5, 0, nu / (nu + z * z), regularized=True) / 2
        density = (1 + z * z / nu) ** (-(nu + 1) / 2) / mpmath.sqrt(nu) / mpmath.beta(nu / 2, 0.5)
        return float((tail - p if z < 0 else 1 - p - tail) / (density * z))


def test_relative_accuracy_at_the_center_and_in_the_tails():
    function, values, _ = resolve_overload("student_t_qf", (0.1, 1.0, 0.0, 1.0))
    quantile = compile_native(function, *values)
    for p in (1e-300, 1e-100, 1e-17, 1e-4, 0.25, 0.3, 0.4999, 0.5 + 1e-13, 0.50003, 0.8, 1 - 1e-15):
        for nu in (0.01, 1.0, 2.5, 30.0, 3000.0):
            if nu > 0.01 or 0.1 < p < 0.9:  # the other quantiles overflow
                assert abs(compute_relative_error(quantile(p, nu, 0.0, 1.0), p, nu)) < 1e-12, (p, nu)
        for nu in (1e17, 1e300, np.inf):
            assert quantile(p, nu, 0.0, 1.0) == pytest.approx(stats.norm.ppf(p), rel=1e-12, abs=0)
    assert quantile(1e-10, 0.01, 0.0, 1.0) == -np.inf


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((1.1, 1.0, 0.0, 1.0), "p is 1.1"),
        ((0.1, -1.0, 0.0, 1.0), "nu is -1"),
        ((0.1, 0.0, 0.0, 1.0), "nu is 0"),
        ((0.1, 1.0, 0.0, 0.0), "sigma is 0"),
    ],
)
def test_invalid_arguments(args, message):
    assert_raises_on_both_engines("student_t_qf", args, DomainError, message)


def test_sizes_must_match():
    with pytest.raises(FatalError, match="sizes do not match"):
        call_function("student_t_qf", [0.1, 0.2], [1.0, 2.0, 3.0], 0.0, 1.0)
