"""Compares a Stan expression in parameters `p`, and its derivatives, with a formula evaluated by mpmath."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from stanlite import Model
from stanlite.backends.engine import ENGINES
from stanlite.density.interface import evaluate_density

parametrize_engines = pytest.mark.parametrize("engine", ENGINES)


def build_model(functions, expression, size, engine, data=""):
    return Model.from_string(
        f"functions {{ {functions} }} transformed data {{ array[0] real x_r; array[0] int x_i; {data} }}"
        f"parameters {{ vector[{size}] p; }} transformed parameters {{ real value = {expression}; }}"
        "model { target += value; }",
        {},
        engine=engine,
    )


def compute_derivative(model, point, directions):
    """Return the gradient of the directional derivative along 0, 1 or 2 `directions`."""
    if not directions:
        return model.log_density_gradient(point)[1]
    density = model._bound.curvature[len(directions)]()
    return evaluate_density(density.create_evaluator(), np.concatenate([point, *directions]))[1][: len(point)]


def assert_matches_formula(model, formula, point, tolerance, orders=(1,)):
    point, rng = np.array(point, float), np.random.default_rng(1)
    with mpmath.workdps(25):
        expected = float(formula(*map(mpmath.mpf, point)))
        assert model.log_density(point) == pytest.approx(expected, rel=tolerance)
        for order in orders:
            directions = list(rng.uniform(-1, 1, (order - 1, len(point))))

            def differentiate_formula(axis, directions=directions, order=order):
                def evaluate_displaced(*steps):
                    return formula(*(point + sum(d * s for s, d in zip(steps, [axis, *directions]))))

                return float(mpmath.diff(evaluate_displaced, [0] * order, [1] * order))

            expected_gradient = [differentiate_formula(axis) for axis in np.eye(len(point))]
            order_tolerance = tolerance * 10 ** (order - 1)  # higher orders have no error control
            actual = compute_derivative(model, point, directions)
            assert_allclose(
                actual,
                expected_gradient,
                rtol=0,
                atol=order_tolerance * np.abs(expected_gradient).max(),
                err_msg=f"order {order}",
            )
