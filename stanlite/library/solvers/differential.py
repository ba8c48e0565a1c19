"""Stan's solvers of ordinary and algebraic differential equations, with forward sensitivities.

Each takes `varies`, which says for each of its Stan arguments whether it can depend on parameters, and
`autonomous`, which is true if the user's function never reads its time argument.
"""

from collections.abc import Sequence
from typing import Any

from stanlite.dsl import (
    Array,
    check_or_reject,
    copy,
    empty,
    fill,
    full,
    integer,
    stop_gradient,
    sum_over_indices,
    with_jacobian,
)
from stanlite.library.containers.shapes import identity
from stanlite.library.domains import (
    FINITE,
    POSITIVE,
    POSITIVE_FINITE,
    check_domain,
    check_nonempty,
    check_sizes,
)
from stanlite.library.registry import Int, Kernel, Real, register_function, register_overload
from stanlite.library.runtime.values import stop_gradients
from stanlite.library.solvers.arguments import mark_varying, pack_arguments, unpack_arguments
from stanlite.library.solvers.explicit import integrate_dormand_prince
from stanlite.library.solvers.implicit import integrate_radau
from stanlite.library.solvers.pulses import PulseDetector, integrate_with_restarts
from stanlite.library.solvers.stepping import ROW_MAJOR, SolverOptions, System

VariesFlags = tuple[bool, ...]
Tolerances = tuple[float, float, int]

_RUNGE_KUTTA_DEFAULTS, _MULTISTEP_DEFAULTS = (1e-6, 1e-6, 10**6), (1e-10, 1e-10, 10**8)


def _check_problem(name: str, y0: Array, t0: Real, times: Array, options: SolverOptions) -> None:
    def check_order(k: Int) -> float:
        message_parts = (times[k], " comes before ", times[k + 1])
        check_or_reject(
            times[k] <= times[k + 1], f"{name}: the times must not decrease, but ", *message_parts
        )
        return 0.0

    check_nonempty(f"{name}: the initial state", y0)
    check_nonempty(f"{name}: the array of times", times)
    check_domain(f"{name}: the initial state", FINITE, y0)
    check_domain(f"{name}: the initial time", FINITE, t0)
    check_domain(f"{name}: a time", FINITE, times)
    check_or_reject(
        t0 < times[0],
        f"{name}: the initial time is ",
        t0,
        ", but must be less than the first time, ",
        times[0],
    )
    sum_over_indices(check_order, (len(times) - 1,))
    check_domain(f"{name}: the relative tolerance", POSITIVE_FINITE, options.relative_tolerance)
    check_domain(f"{name}: the absolute tolerance", POSITIVE_FINITE, options.absolute_tolerance)
    check_domain(f"{name}: max_num_steps", POSITIVE, options.max_steps)


def _add_size_check(name: str, f: Kernel) -> Kernel:
    def call_checked(t: Real, y: Array, *rest: Any) -> Array:
        result = f(t, y, *rest)
        check_sizes(name, "the size of the function's result", len(result), "that of the state", len(y))
        return result

    return call_checked


def _compute_trajectory(
    name: str, run_integrator: Kernel, f: Kernel, inputs: Sequence[Any], varies: VariesFlags
) -> Array:
    """Return the flattened solution, differentiable in `inputs`: the initial state and f's arguments.

    `run_integrator(system, start)` returns the state at each output time.
    """
    n, mask = len(inputs[0]), mark_varying(inputs, varies)

    def call_with_theta(t: Real, *rest: Array) -> Array:
        return f(t, *rest[:-1], *unpack_arguments(rest[-1], inputs, mask)[1:])

    def flatten_solution(trajectory: Array) -> Array:
        flat = empty((len(trajectory) * n,))
        flat.reshape((len(trajectory), n), ROW_MAJOR)[...] = trajectory[:, :n]
        return flat

    def solve_values(theta: Array) -> Array:
        return flatten_solution(
            run_integrator(
                System(name, call_with_theta, n, theta, None), unpack_arguments(theta, inputs, mask)[0]
            )
        )

    def solve_with_jacobian(theta: Array) -> tuple[Array, Array]:
        parameter_count = len(theta)
        start, seeds = full(((parameter_count + 1) * n,), 0.0), identity(parameter_count)
        start[:n] = unpack_arguments(theta, inputs, mask)[0]
        if varies[0]:  # then theta begins with the initial state
            start[n:].reshape((parameter_count, n), ROW_MAJOR)[...] = seeds[:, :n]
        trajectory = run_integrator(System(name, call_with_theta, n, theta, seeds), start)
        sensitivities = empty((len(trajectory) * n, parameter_count), float, ROW_MAJOR)
        fill(sensitivities, lambda row, j: trajectory[row // n, (j + 1) * n + row % n])
        return flatten_solution(trajectory), sensitivities

    theta = pack_arguments(inputs, mask)
    return with_jacobian(solve_values, solve_with_jacobian, theta) if any(varies) else solve_values(theta)


def _shift_time(f: Kernel, y: Array, t: Real, step: Real) -> Array:
    """Take one step of Heun's third-order method. A `step` of value 0 adds three exact time derivatives."""
    result, derivative = copy(y), full(y.shape, 0.0)
    for stage in range(3):
        offset = step * stage / 3.0
        derivative[...] = f(t + offset, y + offset * derivative)
        result[...] = result + (step * (0.25 if stage == 0 else 0.0 if stage == 1 else 0.75)) * derivative
    return result


def _integrate_stiff(system: System, start: Array, times: Array, detector: PulseDetector, out: Array) -> None:
    def compute_residual(t: Real, y: Array, derivative: Array, theta: Array) -> Array:
        return derivative - system.function(t, y, theta)

    derivative = empty(start.shape)
    system.evaluate_function(detector.t0, (start,), derivative)
    implicit_system = System(system.name, compute_residual, system.size, system.theta, system.seeds)
    integrate_radau(implicit_system, start, derivative, times, detector, out, is_ode=True)


def _solve_ode(
    name: str,
    method: Kernel,
    problem: Sequence[Any],
    options: SolverOptions,
    args: Sequence[Any],
    varies: VariesFlags,
) -> Array:
    """`varies` covers `problem`, which is (f, y0, t0, times), and then `args`."""
    f, (y0, t0, times) = _add_size_check(name, problem[0]), problem[1:]
    _check_problem(name, y0, t0, times, options)
    fixed_t0, fixed_times = stop_gradient(t0), stop_gradients(times)

    def compute_derivative(t: Real, y: Array) -> Array:
        return f(t, y, *args)

    def run_integrator(system: System, start: Array) -> Array:
        return integrate_with_restarts(method, system, start, fixed_t0, fixed_times, options)

    start = _shift_time(compute_derivative, y0, t0, fixed_t0 - t0) if varies[2] else y0
    flat = _compute_trajectory(name, run_integrator, f, (start, *args), (varies[1] or varies[2], *varies[4:]))
    rows = flat.reshape((len(times), len(y0)), ROW_MAJOR)
    if varies[3]:
        for k in range(len(times)):
            rows[k] = _shift_time(compute_derivative, rows[k], fixed_times[k], times[k] - fixed_times[k])
    return rows


_ODE = "function(real, vector, ... -> vector), vector, real, array[] real"
_TOLERANCES = "data real, data real, data int"


def _register_ode(name: str, method: Kernel, default: Tolerances) -> None:
    # Stan's ode_ckrk has stages between all output times, so it also detects pulses that the state triggers.
    always_probes = name == "ode_ckrk"

    def solve_with_defaults(*args: Any, varies: VariesFlags, autonomous: bool = False) -> Array:
        autonomous = autonomous and not always_probes
        return _solve_ode(name, method, args[:4], SolverOptions(*default, autonomous), args[4:], varies)

    def solve_with_tolerances(*args: Any, varies: VariesFlags, autonomous: bool = False) -> Array:
        options = SolverOptions(args[4], args[5], args[6], autonomous and not always_probes)
        return _solve_ode(f"{name}_tol", method, args[:4], options, args[7:], varies[:4] + varies[7:])

    register_overload(name, f"{_ODE}, ... -> array[] vector", solve_with_defaults)
    register_overload(f"{name}_tol", f"{_ODE}, {_TOLERANCES}, ... -> array[] vector", solve_with_tolerances)


def _register_legacy_ode(name: str, method: Kernel, default: Tolerances, has_tolerances: bool = True) -> None:
    def solve_legacy(*args: Any, varies: VariesFlags, autonomous: bool = False) -> Array:
        relative_tolerance, absolute_tolerance, max_steps = (
            stop_gradients(args[7:]) if len(args) > 7 else default
        )
        options = SolverOptions(
            relative_tolerance, absolute_tolerance, integer(min(1e18, max_steps)), autonomous
        )
        return _solve_ode(name, method, args[:4], options, args[4:7], varies[:7])

    data_pattern = "array[] real, data array[] real, data array[] int"
    callback = f"function(real, array[] real, {data_pattern} -> array[] real)"
    prefix = f"{callback}, array[] real, real, array[] real, {data_pattern}"
    suffixes = ("", ", data real, data real, data real") if has_tolerances else ("",)
    register_overload(
        name, "; ".join(f"{prefix}{suffix} -> array[,] real" for suffix in suffixes), solve_legacy
    )


_register_ode("ode_rk45", integrate_dormand_prince, _RUNGE_KUTTA_DEFAULTS)
_register_ode("ode_ckrk", integrate_dormand_prince, _RUNGE_KUTTA_DEFAULTS)
_register_ode("ode_adams", integrate_dormand_prince, _MULTISTEP_DEFAULTS)
_register_ode("ode_bdf", _integrate_stiff, _MULTISTEP_DEFAULTS)
_register_legacy_ode("integrate_ode", integrate_dormand_prince, _RUNGE_KUTTA_DEFAULTS, has_tolerances=False)
_register_legacy_ode("integrate_ode_rk45", integrate_dormand_prince, _RUNGE_KUTTA_DEFAULTS)
_register_legacy_ode("integrate_ode_adams", integrate_dormand_prince, _MULTISTEP_DEFAULTS)
_register_legacy_ode("integrate_ode_bdf", _integrate_stiff, _MULTISTEP_DEFAULTS)


@register_function(
    f"{_ODE}{', data real, data vector' * 2}{', data real' * 2}{', data int' * 5}, ... -> array[] vector"
)
def ode_adjoint_tol_ctl(*args: Any, varies: VariesFlags, autonomous: bool = False) -> Array:
    """Uses forward sensitivities, so only the forward tolerances and `max_num_steps` apply."""
    name, y0, relative_tolerance, absolute_tolerance = "ode_adjoint_tol_ctl", args[1], args[4], args[5]
    check_sizes(
        name, "the number of absolute tolerances", len(absolute_tolerance), "the size of the state", len(y0)
    )
    check_domain(f"{name}: an absolute tolerance", POSITIVE_FINITE, absolute_tolerance)
    min_tolerance = 1.0
    for i in range(len(absolute_tolerance)):
        min_tolerance = min(min_tolerance, absolute_tolerance[i])
    options = SolverOptions(relative_tolerance, min_tolerance, args[10], autonomous)
    return _solve_ode(name, _integrate_stiff, args[:4], options, args[15:], varies[:4] + varies[15:])


def _solve_dae(
    name: str, problem: Sequence[Any], options: SolverOptions, args: Sequence[Any], varies: VariesFlags
) -> Array:
    """The equations determine the initial derivative, so the solution is constant with respect to it."""
    residual, y0, derivative, t0, times = problem
    _check_problem(name, y0, t0, times, options)
    check_sizes(name, "the size of the initial derivative", len(derivative), "that of the state", len(y0))
    check_domain(f"{name}: the initial derivative", FINITE, derivative)
    guess = stop_gradients(derivative)

    def integrate_dae(
        system: System, start: Array, times: Array, detector: PulseDetector, out: Array
    ) -> None:
        start_derivative = full(start.shape, 0.0)
        start_derivative[: len(y0)] = guess
        integrate_radau(system, start, start_derivative, times, detector, out)

    def run_integrator(system: System, start: Array) -> Array:
        return integrate_with_restarts(integrate_dae, system, start, t0, times, options)

    flat = _compute_trajectory(
        name, run_integrator, _add_size_check(name, residual), (y0, *args), (varies[1], *varies[5:])
    )
    return flat.reshape((len(times), len(y0)), ROW_MAJOR)


_DAE = "function(real, vector, vector, ... -> vector), vector, vector, data real, data array[] real"


@register_function(f"{_DAE}, ... -> array[] vector")
def dae(*args: Any, varies: VariesFlags, autonomous: bool = False) -> Array:
    return _solve_dae("dae", args[:5], SolverOptions(*_MULTISTEP_DEFAULTS, autonomous), args[5:], varies)


@register_function(f"{_DAE}, {_TOLERANCES}, ... -> array[] vector")
def dae_tol(*args: Any, varies: VariesFlags, autonomous: bool = False) -> Array:
    options = SolverOptions(args[5], args[6], args[7], autonomous)
    return _solve_dae("dae_tol", args[:5], options, args[8:], varies[:5] + varies[8:])
