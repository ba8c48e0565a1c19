"""Old programs pass a function's unqualified arguments and local variables to solvers as data."""

import numpy as np
import pytest
from library.solvers.closed_forms import build_model, parametrize_engines
from numpy.testing import assert_allclose

from stanlite import CompileError

DATA_PARAMETERS = "array[] real x_r, array[] int x_i"
# For each solver: a callback, and a call whose value is exp(-theta * x_r[1]).
CASES = {
    "integrate_ode_rk45": (
        f"array[] real f(real t, array[] real y, array[] real theta, {DATA_PARAMETERS})"
        "{ return {-theta[1] * x_r[1] * y[1]}; }",
        "integrate_ode_rk45(f, {1.0}, 0, {1.0}, {theta}, x_r, x_i, tolerance, tolerance, steps)[1, 1]",
    ),
    "algebra_solver": (
        f"vector f(vector y, vector theta, {DATA_PARAMETERS}) {{ return y - exp(-theta * x_r[1]); }}",
        "algebra_solver(f, [1]', [theta]', x_r, x_i, tolerance, tolerance, steps)[1]",
    ),
    "integrate_1d": (
        f"real f(real x, real xc, array[] real theta, {DATA_PARAMETERS})"
        "{ return 2 * x * exp(-theta[1] * x_r[1]); }",
        "integrate_1d(f, 0, 1, {theta}, x_r, x_i, tolerance)",
    ),
    "map_rect": (
        f"vector f(vector phi, vector theta, {DATA_PARAMETERS}) {{ return exp(-theta * x_r[1]); }}",
        "map_rect(f, [1]', {[theta]'}, {x_r}, {x_i})[1]",
    ),
}


def build_wrapper_model(callback, call, engine):
    wrapper = f"""real solve(real theta, {DATA_PARAMETERS}, real tolerance) {{
        real steps = 1e4;
        return {call}; }}"""
    return build_model(callback + wrapper, "solve(p[1], {p[2]}, x_i, 1e-9 * p[1])", 2, engine)


@parametrize_engines
@pytest.mark.parametrize(("callback", "call"), CASES.values(), ids=CASES)
def test_gradient_flows_through_data_arguments(callback, call, engine):
    value, gradient = build_wrapper_model(callback, call, engine).log_density_gradient([0.5, 3.0])
    assert_allclose([value, *gradient], np.exp(-1.5) * np.array([1.0, -3.0, -0.5]), rtol=1e-6)


@pytest.mark.parametrize(("callback", "call"), CASES.values(), ids=CASES)
def test_data_qualifier_of_callback_is_enforced(callback, call):
    with pytest.raises(CompileError, match="must be data"):
        build_wrapper_model(callback.replace(DATA_PARAMETERS, f"data {DATA_PARAMETERS}"), call, "autograd")
