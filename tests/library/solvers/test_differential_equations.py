"""ODEs and DAEs, against closed forms and SciPy."""

import numpy as np
import pytest
from library.solvers.closed_forms import assert_matches_formula, build_model, parametrize_engines
from mpmath import exp
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from stanlite import DomainError, FatalError, Model

LOGISTIC = "vector f(real t, vector y, real r) { return r * t * y .* (1 - y); }"


def solve_logistic(y0, r, t0, t):
    return 1 / (1 + (1 / y0 - 1) * exp(-r * (t * t - t0 * t0) / 2))


@parametrize_engines
@pytest.mark.parametrize("solver", ["ode_rk45_tol", "ode_bdf_tol"])
def test_derivatives_in_state_times_and_argument(solver, engine):
    call = f"{solver}(f, p[1:1], p[3], {{0.6, p[4], 0.9}}, 1e-8, 1e-8, 1000, p[2])[2, 1]"
    assert_matches_formula(
        build_model(LOGISTIC, call, 4, engine), solve_logistic, [0.2, 1.1, 0.5, 0.8], 2e-7, (1, 2, 3)
    )


ADJOINT_CONTROLS = "1e-8, [1e-8]', 1e-8, [1e-8]', 1e-8, 1e-8, 1000, 10, 1, 2, 2"


@pytest.mark.parametrize(
    "call",
    [
        "ode_rk45(f, [0.2]', 0, {1.5}, p[1])",
        "ode_ckrk(f, [0.2]', 0, {1.5}, p[1])",
        "ode_adams(f, [0.2]', 0, {1.5}, p[1])",
        f"ode_adjoint_tol_ctl(f, [0.2]', 0, {{1.5}}, {ADJOINT_CONTROLS}, p[1])",
        "integrate_ode(g, {0.2}, 0, {1.5}, {p[1]}, x_r, x_i)",
        "integrate_ode_bdf(g, {0.2}, 0, {1.5}, {p[1]}, x_r, x_i, 1e-7, 1e-7, 1e3)",
    ],
)
def test_ode_solver_variants(call):
    legacy_function = """
    array[] real g(real t, array[] real y, array[] real r, array[] real x_r, array[] int x_i) {
        return {r[1] * t * y[1] * (1 - y[1])}; }"""
    model = build_model(LOGISTIC + legacy_function, f"{call}[1, 1]", 1, "native")
    assert_matches_formula(model, lambda r: solve_logistic(0.2, r, 0, 1.5), [1.1], 2e-5)
    assert model.constrain([1.1])["value"] == pytest.approx(float(solve_logistic(0.2, 1.1, 0, 1.5)), rel=2e-5)


@parametrize_engines
def test_sensitivity_error_control_at_equilibrium(engine):
    functions = """vector f(real t, vector y, tuple(int, matrix) a, real k) {
        return [a.2[1, 2] * cos(a.1 * t) - k * y[1]]'; }"""
    call = "1 + ode_rk45(f, [0]', 0, {2.0}, (3, [[0, p[1]], [0, 0]]), 0)[1, 1]"
    assert_matches_formula(
        build_model(functions, call, 1, engine), lambda a: 1 + a * np.sin(6) / 3, [0], 1e-4
    )


def solve_robertson(rates):
    def compute_slope(t, y):
        flows = rates * [y[0], y[1] * y[2], y[1] ** 2]
        return [flows[1] - flows[0], flows[0] - flows[1] - flows[2], flows[2]]

    y = solve_ivp(compute_slope, (0, 4e3), [1, 0, 0], "LSODA", [0.4, 40, 4e3], rtol=1e-12, atol=1e-16).y
    return y[0, 0] + 1e4 * y[1, 1] + y[2, 2]


@pytest.mark.parametrize(
    "call",
    [
        "ode_bdf(f, [1, 0, 0]', 0, {0.4, 40, 4e3}, exp(p))",
        "dae(g, [1, 0, 0]', [-0.04, 0.04, 0]', 0, {0.4, 40, 4e3}, exp(p))",
    ],
)
def test_stiff_kinetics_against_scipy(call):
    functions = """
    vector f(real t, vector y, vector k) {
      vector[3] flow = k .* [y[1], y[2] * y[3], y[2]^2]';
      return [flow[2] - flow[1], flow[1] - flow[2] - flow[3], flow[3]]';
    }
    vector g(real t, vector y, vector yp, vector k) { return append_row((yp - f(t, y, k))[1:2], sum(y) - 1); }
    real score(array[] vector y) { return y[1, 1] + 1e4 * y[2, 2] + y[3, 3]; }"""
    x = np.log([0.04, 1e4, 3e7])
    value, gradient = build_model(functions, f"score({call})", 3, "native").log_density_gradient(x)
    assert value == pytest.approx(solve_robertson(np.exp(x)), rel=1e-7)
    expected_gradient = [
        (solve_robertson(np.exp(x + h)) - solve_robertson(np.exp(x - h))) / 2e-4 for h in 1e-4 * np.eye(3)
    ]
    assert_allclose(gradient, expected_gradient, rtol=1e-5)


@parametrize_engines
def test_dae_constraint_with_parameter(engine):
    functions = "vector g(real t, vector y, vector v, real k) { return [v[1] + y[2], y[2] - k * y[1]^2]'; }"
    call = "dae_tol(g, [p[1], 0.5]', [-0.5, -0.5]', 0, {0.3}, 1e-8, 1e-8, 1000, p[2])[1, 2]"
    model = build_model(functions, call, 2, engine)
    assert_matches_formula(model, lambda y0, k: k / (1 / y0 + k * 0.3) ** 2, [1, 0.5], 2e-7, (1, 2))


@parametrize_engines
@pytest.mark.parametrize("solver", ["ode_rk45_tol", "ode_bdf_tol"])
def test_solver_failures_raise_domain_error(solver, engine):
    functions = "vector f(real t, vector y) { return [t > 5 ? not_a_number() : cos(t * t * y[1])]'; }"
    call = f"{solver}(f, p[1:1], p[2], {{p[3], p[4]}}, 1e-2, 1e-2, steps)[2, 1]"
    low_limit_model, high_limit_model = (
        build_model(functions, call, 4, engine, f"int steps = {n};") for n in (1, 1000)
    )
    for model, point, message in [
        (high_limit_model, [0, 1, 1, 2], "initial time is 1, but must be less"),
        (high_limit_model, [0, 0, 2, 1], "must not decrease"),
        (high_limit_model, [0, 6, 7, 8], "step size underflowed"),
        (low_limit_model, [1, 0, 1, 4], r"max_num_steps \(1\)"),
    ]:
        with pytest.raises(DomainError, match=message):
            model.log_density(point)


@parametrize_engines
def test_wrong_result_size_is_fatal(engine):
    functions = "vector f(real t, vector y) { return [1, 2]'; }"
    with pytest.raises(FatalError, match=r"function's result \(2\)"):
        build_model(functions, "ode_rk45(f, p, 0, {1.0})[1, 1]", 1, engine).log_density([0])


@pytest.mark.parametrize("solver", ["rk45", "bdf"])
def test_singular_solution_is_rejected(solver):
    model = Model.from_string(f"""
    functions {{ vector f(real t, vector y, real a) {{ return a * square(y); }} }}
    parameters {{ real a; }}
    model {{ target += ode_{solver}_tol(f, [1]', 0, {{9}}, 1e-5, 1e-3, 100000, a)[1]; }}""")
    for a in np.linspace(1, 2, 50):
        with pytest.raises(DomainError, match="step size underflowed"):
            model.log_density([a])
