"""Short pulses in the right-hand side, which an adaptive step can skip. Expected values are closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stanlite import Model

FUNCTIONS = """
real get_rate(real t, real rate, real a, real b) { return t > a && t < b ? rate : 0; }
vector f(real t, vector y, vector p, real a, real b) { return [get_rate(t, p[1], a, b) - p[2] * y[1]]'; }
vector clocked(real t, vector y, vector p, real a, real b) { return [f(y[2], y, p, a, b)[1], 1]'; }
vector residual(real t, vector y, vector v, vector p, real a, real b) {
  return [v[1] - y[2] + p[2] * y[1], y[2] - get_rate(t, p[1], a, b)]';
}
array[] real old(real t, array[] real y, array[] real p, array[] real x_r, array[] int x_i) {
  return {get_rate(t, p[1], x_r[1], x_r[2]) - p[2] * y[1]};
}"""
ADJOINT_CONTROLS = "1e-8, [1e-8]', 1e-8, [1e-8]', 1e-8, 1e-8, 10000, 10, 1, 2, 2"
CALLS = {
    **{name: f"ode_{name}(f, [y0]', 0, times, p, a, b)" for name in ("rk45", "ckrk", "adams", "bdf")},
    "adjoint": f"ode_adjoint_tol_ctl(f, [y0]', 0, times, {ADJOINT_CONTROLS}, p, a, b)",
    "dae": "dae(residual, [y0, 0]', [-0.02 * y0, 0]', 0, times, p, a, b)",
    "old_rk45": "integrate_ode_rk45(old, {y0}, 0, times, to_array_1d(p), {a, b}, {0})",
    "old_bdf": "integrate_ode_bdf(old, {y0}, 0, times, to_array_1d(p), {a, b}, {0})",
}
HOURLY = np.arange(1.0, 49.0)


def assert_pulse_detected(call, times, y0, a, b, rate=100.0, engine="native"):
    """Compare the last state and its gradient, for an infusion at `rate` from time `a` to `b`."""
    model = Model.from_string(
        f"functions {{ {FUNCTIONS} }} data {{ int N; array[N] real times; real y0, a, b; }}"
        f"parameters {{ vector[2] p; }} model {{ target += {call}[N, 1]; }}",
        {"N": len(times), "times": times, "y0": y0, "a": a, "b": b},
        engine=engine,
    )
    end, k = times[-1], 0.02 + 1e-30j  # a complex step gives the derivative in k
    response = (np.exp(-k * (end - min(b, end))) - np.exp(-k * (end - a))) / k
    state = y0 * np.exp(-k * end) + rate * response
    value, gradient = model.log_density_gradient([rate, k.real])
    expected = [state.real, response.real, state.imag / k.imag]
    assert_allclose([value, *gradient], expected, rtol=2e-3, err_msg=f"y0={y0}, a={a}, b={b}")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_pulse_that_covers_an_output_time(call):
    rng = np.random.default_rng(0)
    for y0 in (0.0, 50.0) * 5:
        time, (before, after) = rng.choice(HOURLY), 10 ** rng.uniform(-1.5, 0.3, 2)
        assert_pulse_detected(call, HOURLY, y0, max(time - before, 0.0), time + after)


@pytest.mark.parametrize("solver", ["rk45", "bdf"])
def test_pulse_on_autograd_engine(solver):
    call = f"ode_{solver}_tol(f, [y0]', 0, times, 1e-6, 1e-6, 1000, p, a, b)"
    assert_pulse_detected(call, HOURLY[:4], 0.0, 3.99, 5.0, engine="autograd")


@pytest.mark.parametrize("solver", ["rk45", "bdf", "dae"])
def test_pulse_between_output_times(solver):
    for y0 in (0.0, 50.0):
        assert_pulse_detected(CALLS[solver], HOURLY, y0, 24.0, 24.05)
        assert_pulse_detected(CALLS[solver], HOURLY, y0, 24.5, 24.75)
        assert_pulse_detected(CALLS[solver], [48.0], y0, 24.0, 24.5)
        assert_pulse_detected(CALLS[solver], [200.0], y0, 0.25, 0.5)


@pytest.mark.parametrize("solver", ["rk45", "bdf"])
def test_pulse_that_only_the_sensitivities_show(solver):
    assert_pulse_detected(CALLS[solver], HOURLY, 0.0, 23.9, 24.1, rate=0.0)


@pytest.mark.parametrize("solver", ["rk45", "bdf"])
def test_pulse_triggered_by_the_state(solver):
    assert_pulse_detected(f"ode_{solver}(clocked, [y0, 0]', 0, times, p, a, b)", HOURLY, 0.0, 23.9, 24.1)


def test_ckrk_detects_state_triggered_pulse_between_output_times():
    assert_pulse_detected("ode_ckrk(clocked, [y0, 0]', 0, times, p, a, b)", HOURLY, 0.0, 24.1, 24.5)


@pytest.mark.parametrize("solver", ["adams", "bdf", "dae"])
def test_jump_too_large_to_locate_within_tolerance(solver):
    assert_pulse_detected(CALLS[solver], 1000.0 + HOURLY, 0.0, 1023.5, 1026.0, rate=1e7)


def create_dosing_model(solver, rate, engine="native"):
    """Doses every 24 hours from `lag` on. `rate` is an expression in the time `u` since the last one."""
    call = "dae(g, [0]', [0]'" if solver == "dae" else f"ode_{solver}(f, [0]'"
    return Model.from_string(
        f"""functions {{
          vector f(real t, vector y, real k, real lag, real width) {{
            real u = fmod(t + 24 - lag, 24);
            return [({rate}) - k * y[1]]';
          }}
          vector g(real t, vector y, vector v, real k, real lag, real width) {{
            return v - f(t, y, k, lag, width);
          }}
        }}
        data {{ real lag, width; }} parameters {{ real k; }}
        model {{ target += {call}, 0, {{24., 168., 336.}}, k, lag, width)[3, 1]; }}""",
        {"lag": 0, "width": 1},
        engine=engine,
    )


def assert_doses_detected(model, lag, width, compute_response):
    """`compute_response(k)` is one dose's contribution to the state, discounted to the time `u` = 0."""
    k = 0.01 + 1e-30j
    state = compute_response(k) * np.exp(-k * (336 - lag - 24 * np.arange(14))).sum()
    value, gradient = model.with_data({"lag": lag, "width": width}).log_density_gradient([k.real])
    assert_allclose([value, *gradient], [state.real, state.imag / k.imag], rtol=2e-3, err_msg=f"{lag, width}")


@pytest.mark.parametrize("solver", ["rk45", "bdf", "dae"])
def test_repeated_doses_between_output_times(solver):
    model, rng = create_dosing_model(solver, "u < width ? 100 : 0"), np.random.default_rng(0)
    cases = [(0, 0.5), (0, 0.01), *zip(np.zeros(10), 10 ** rng.uniform(-2, 0.7, 10))]
    for lag, width in cases + list(zip(rng.uniform(0, 20, 10), rng.uniform(1, 3, 10))):
        assert_doses_detected(model, lag, width, lambda k: 100 * (np.exp(k * width) - 1) / k)  # noqa: B023


@pytest.mark.parametrize("solver", ["rk45", "bdf"])
def test_repeated_smooth_doses(solver):
    model = create_dosing_model(solver, "exp(normal_lpdf(u | 6 * width, width))")
    for width in (0.01, 0.03, 0.1, 0.3):
        assert_doses_detected(model, 0, width, lambda k: np.exp(6 * width * k + (width * k) ** 2 / 2))  # noqa: B023
