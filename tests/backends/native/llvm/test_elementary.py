"""The vector versions of the C functions, against mpmath and NumPy."""

import mpmath as mp
import numpy as np
import pytest

from stanlite import dsl
from stanlite.backends import native
from stanlite.dsl import map_elementwise

RNG = np.random.default_rng(1)
EDGES = np.array(
    [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, 0.5, 5e-324, 1e-310, 1e308, -1e308, 710]
)


def draw_magnitudes(low, high):
    return 10 ** RNG.uniform(low, high, 300)


def draw_signed_values(low, high):
    return draw_magnitudes(low, high) * RNG.choice([-1, 1], 300)


def evaluate_vectorized(primitive, *args):
    return native.compile_function(lambda f, *args: map_elementwise(f, *args), primitive, *args)(
        primitive, *args
    )


def compute_ulp_errors(actual, exact, *args):
    with mp.workdps(40):
        expected = [exact(*map(mp.mpf, row)) for row in zip(*args)]
        return np.array([float(abs(x - y) / np.spacing(abs(float(y)))) for x, y in zip(actual, expected)])


@pytest.mark.parametrize(
    ("name", "exact", "points", "max_ulps"),
    [
        ("exp", mp.exp, [draw_signed_values(-20, 2.85), draw_signed_values(-1, 1)], 2),
        ("expm1", mp.expm1, [draw_signed_values(-20, 2.85), draw_signed_values(-1, 1)], 3),
        ("tanh", mp.tanh, [draw_signed_values(-20, 2), draw_signed_values(-1, 1)], 4),
        ("cosh", mp.cosh, [draw_signed_values(-20, 2.85), draw_signed_values(-1, 1)], 2),
        ("log", mp.log, [draw_magnitudes(-320, 308), 1 + draw_signed_values(-15, -0.1)], 2),
        ("log1p", mp.log1p, [draw_magnitudes(-20, 308), draw_signed_values(-3, -0.001)], 2),
        ("sin", mp.sin, [draw_signed_values(-20, 12), np.pi * np.arange(1, 99)], 2),
        ("cos", mp.cos, [draw_signed_values(-20, 12), np.pi * np.arange(0.5, 99)], 2),
        ("erf", mp.erf, [draw_signed_values(-20, 1), draw_signed_values(-1, 0.5)], 4),
        ("erfc", mp.erfc, [draw_signed_values(-20, 1.4), draw_signed_values(-1, 1.4)], 6),
        (
            "c_lgamma",
            mp.loggamma,
            [draw_magnitudes(-300, 300), draw_magnitudes(-1, 1.2), 1 + draw_signed_values(-12, -1)],
            8,
        ),
    ],
)
def test_error_is_within_ulp_bound(name, exact, points, max_ulps):
    primitive, x = getattr(dsl, name), np.concatenate(points)
    assert compute_ulp_errors(evaluate_vectorized(primitive, x), exact, x).max() <= max_ulps
    edges = EDGES[~np.isin(EDGES, [-np.inf, 5e-324, 1e-310])] if name == "c_lgamma" else EDGES
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            evaluate_vectorized(primitive, edges), primitive.evaluate(edges), rtol=1e-15, atol=1e-322
        )


def test_power_error_is_within_ulp_bound():
    x = np.concatenate([draw_magnitudes(-30, 30), draw_magnitudes(-1, 1)])
    y = np.concatenate([draw_signed_values(-3, 1), draw_signed_values(-1, 2.4)])
    assert (
        compute_ulp_errors(evaluate_vectorized(dsl.power, x, y), mp.power, x, y)
        <= 2 + abs(y * np.log(x)) / 30
    ).all()
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate_vectorized(dsl.power, x, y), x**y, rtol=1e-15)


def test_integer_powers_of_integers_are_exact():
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-12, 13), np.arange(13)))
    assert (evaluate_vectorized(dsl.power, x * 1.0, y * 1.0) == x**y).all()
