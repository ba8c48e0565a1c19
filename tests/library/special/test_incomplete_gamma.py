"""The native gradient of the incomplete gamma function's tails, in a vectorized loop, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from stanlite.backends import native
from stanlite.density.interface import evaluate_density
from stanlite.library.special.incomplete import compute_gamma_tails

SHAPES = (1e-3, 0.5, 1.0, 2.0, 7.9, 8.1, 300.0)
POINTS = [(a, ratio * (a + 1)) for a in SHAPES for ratio in (1e-3, 0.3, 0.99, 1.0, 1.4, 3.0)]


def add_log_tails(x, target, side):
    for n in range(len(POINTS)):
        tails = compute_gamma_tails(x[n], x[len(POINTS) + n])
        target += tails[0] if side[0] == 0 else tails[1]


def compute_log_tail(side, a, x):
    lower, upper = mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)
    tail, other = (upper, lower) if side else (lower, upper)
    return mp.log(tail) if tail < other else mp.log1p(-other)


@pytest.mark.parametrize("side", [0, 1])
def test_gradient_matches_mpmath(side):
    density = native.NativeDensity(add_log_tails, 2 * len(POINTS), np.array([side]))
    value, gradient = evaluate_density(density.create_evaluator(), np.transpose(POINTS).ravel())
    with mp.workdps(30):
        expected_value = sum(compute_log_tail(side, *point) for point in POINTS)
        expected = [
            float(mp.diff(lambda a, x: compute_log_tail(side, a, x), point, order))
            for order in ((1, 0), (0, 1))
            for point in POINTS
        ]
    assert value == pytest.approx(float(expected_value), rel=1e-13)
    np.testing.assert_allclose(gradient, expected, rtol=2e-12)
