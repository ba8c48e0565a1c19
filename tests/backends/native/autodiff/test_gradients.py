"""Compiled gradients, optimised and not, against the interpreter's value and its finite differences."""

import numpy as np
import pytest
from backends.native.programs import DIMENSION, PROGRAMS, make_data

from stanlite.backends import native
from stanlite.density.interface import evaluate_density
from stanlite.dsl import Array, full, jvp


def interpret_density(function, x, data):
    target = full((), 0.0)
    arrays = data._make(Array.from_numpy(v) if isinstance(v, np.ndarray) else v for v in data)
    with np.errstate(all="ignore"):
        function(Array.from_numpy(x), target, arrays)
    return target[()]


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.parametrize("rows", [5, 101])
def test_gradient_matches_finite_differences(function, rows):
    data, rng = make_data(rows), np.random.default_rng(rows)
    unoptimized, optimized = (
        native.NativeDensity(function, DIMENSION, data, optimize=on).create_evaluator()
        for on in (False, True)
    )
    for _ in range(3):
        x, direction = rng.uniform(-1, 1, (2, DIMENSION))
        value, gradient = evaluate_density(unoptimized, x)
        assert value == pytest.approx(interpret_density(function, x, data), rel=1e-11)
        ahead, behind = (interpret_density(function, x + step * direction, data) for step in (1e-6, -1e-6))
        assert gradient @ direction == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)
        optimized_value, optimized_gradient = evaluate_density(optimized, x)
        assert optimized_value == pytest.approx(value, rel=1e-11)
        np.testing.assert_allclose(optimized_gradient, gradient, rtol=1e-9, atol=1e-11)


def make_directional_derivative(function):
    """Return the directional derivative of `function`, with the direction as additional coordinates."""

    def add_derivative(both, target, data):
        def compute_value(x):
            total = full((), 0.0)
            function(x, total, data)
            return total[()]

        half = len(both) // 2
        target += jvp(compute_value, (both[:half],), (both[half:],))[1]

    return add_derivative


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.parametrize("order", [2, 3])
def test_higher_derivative_matches_finite_differences(function, order):
    data, lower_order = make_data(9), function if order == 2 else make_directional_derivative(function)
    dimension = DIMENSION * (order - 1)
    x, direction = np.random.default_rng(order).uniform(-1, 1, (2, dimension))
    below = native.NativeDensity(lower_order, dimension, data).create_evaluator()
    above = native.NativeDensity(
        make_directional_derivative(lower_order), 2 * dimension, data
    ).create_evaluator()
    derivative, gradient = evaluate_density(above, np.concatenate([x, direction]))
    ahead, behind = (evaluate_density(below, x + step * direction)[1] for step in (1e-6, -1e-6))
    np.testing.assert_allclose(gradient[:dimension], (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(gradient[dimension:], evaluate_density(below, x)[1], rtol=1e-9, atol=1e-11)
    assert derivative == pytest.approx(
        interpret_density(make_directional_derivative(lower_order), np.concatenate([x, direction]), data),
        rel=1e-9,
    )
