"""Roots of algebraic systems, by Powell's (1970) dogleg method, with derivatives of the implicit function."""

from collections.abc import Sequence
from typing import Any

from stanlite.dsl import INF, Array, check_or_reject, copy, empty, map_elementwise, sqrt, with_partials
from stanlite.library.containers.shapes import identity
from stanlite.library.domains import FINITE, NONNEGATIVE, POSITIVE, check_domain, check_sizes
from stanlite.library.linalg.decompositions import solve_linear_system
from stanlite.library.linalg.products import dot, matmul
from stanlite.library.registry import Kernel, Real, register_overload
from stanlite.library.runtime.values import stop_gradients
from stanlite.library.solvers.arguments import compute_jacobian

_MAX_DERIVATIVE_ORDER = 3  # the highest order that a sampler requires


@with_partials(None, lambda out, value, x: 1.0)
def _copy_derivatives(value: Real, x: Real) -> Real:
    return value


def attach_implicit_derivatives(residual: Kernel, root: Array, jacobian: Array) -> Array:
    """Return the untraced `root` of `residual` with its implicit derivatives. `jacobian` is taken at `root`.

    Each Newton step with that fixed Jacobian makes one more order exact.
    """
    inverse, x = solve_linear_system(jacobian, identity(len(root))), copy(root)
    for _ in range(_MAX_DERIVATIVE_ORDER):
        x[...] = map_elementwise(_copy_derivatives, root, x - matmul(inverse, residual(x)))
    return x


def compute_norm(x: Array) -> Real:
    return sqrt(dot(x, x, len(x)))


def _compute_dogleg_step(jacobian: Array, residual: Array, newton_step: Array, radius: Real) -> Array:
    """Return the step of length at most `radius` on the path from steepest descent to `newton_step`."""
    if compute_norm(newton_step) <= radius:
        return copy(newton_step)
    gradient = matmul(jacobian.T, residual)
    gradient_norm = compute_norm(gradient)
    ratio = gradient_norm / compute_norm(matmul(jacobian, gradient))
    length = ratio * ratio * gradient_norm
    descent = (-min(length, radius) / gradient_norm) * gradient
    if length >= radius or not compute_norm(newton_step) < INF:
        return descent
    segment = newton_step - descent
    projection, slack = dot(descent, segment, len(segment)), (radius - length) * (radius + length)
    return (
        descent
        + (slack / (projection + sqrt(projection * projection + slack * dot(segment, segment, len(segment)))))
        * segment
    )


def _find_root(name: str, f: Kernel, x: Array, jacobian: Array, options: Sequence[Any]) -> None:
    """Update `x` to a root of `f`, and write the Jacobian there to `jacobian`."""
    step_tolerance, tolerance, max_steps = options
    residual, radius, step_count, is_converged = copy(f(x)), 100.0 * max(compute_norm(x), 1.0), 0, False
    while True:
        jacobian[...], residual_norm = compute_jacobian(f, x, len(x)), compute_norm(residual)
        if is_converged or not 0.0 < residual_norm < INF or step_count >= max_steps:
            break
        newton_step = -solve_linear_system(jacobian, residual)
        step = _compute_dogleg_step(jacobian, residual, newton_step, radius)
        length, step_count = compute_norm(step), step_count + 1
        if not length > 1e-16 * compute_norm(x):
            break
        trial = f(x + step)
        predicted_norm, trial_norm = compute_norm(residual + matmul(jacobian, step)), compute_norm(trial)
        gain_ratio = (residual_norm - trial_norm) / (residual_norm - predicted_norm)
        radius = (
            max(radius, 2.0 * length) if gain_ratio > 0.5 else radius if gain_ratio > 0.1 else 0.5 * length
        )
        is_converged = min(residual_norm, trial_norm) <= tolerance and length <= min(
            step_tolerance, 1e-8
        ) * compute_norm(x)
        if trial_norm < residual_norm:
            x[...], residual[...] = x + step, trial
        elif not gain_ratio <= 0.1:  # rounding error has made the ratio meaningless
            radius = 0.5 * length
    message_parts = (
        " steps the norm of the function is ",
        compute_norm(residual),
        ", above the tolerance ",
        tolerance,
    )
    check_or_reject(
        compute_norm(residual) <= tolerance, f"{name}: no root was found: after ", step_count, *message_parts
    )


def _solve_system(name: str, f: Kernel, guess: Array, options: Sequence[Any], args: Sequence[Any]) -> Array:
    check_domain(f"{name}: the initial guess", FINITE, guess)
    check_domain(f"{name}: the step tolerance", NONNEGATIVE, options[0])
    check_domain(f"{name}: the function tolerance", NONNEGATIVE, options[1])
    check_domain(f"{name}: max_num_steps", POSITIVE, options[2])
    constant_args, x, jacobian = stop_gradients(args), stop_gradients(guess), empty((len(guess), len(guess)))

    def compute_residual(y: Array) -> Array:
        result = f(y, *constant_args)
        check_sizes(name, "the size of the function's result", len(result), "that of the guess", len(y))
        return result

    _find_root(name, compute_residual, x, jacobian, options)
    return attach_implicit_derivatives(lambda y: f(y, *args), x, jacobian)


def _register_solver(name: str, legacy_name: str, default: tuple[float, float, int]) -> None:
    def solve_with_defaults(f: Kernel, guess: Array, *args: Any) -> Array:
        return _solve_system(name, f, guess, default, args)

    def solve_with_tolerances(f: Kernel, guess: Array, *args: Any) -> Array:
        return _solve_system(f"{name}_tol", f, guess, args[:3], args[3:])

    def solve_legacy(f: Kernel, guess: Array, *args: Any) -> Array:
        return _solve_system(legacy_name, f, guess, args[3:] if len(args) > 3 else default, args[:3])

    prefix = "function(vector, ... -> vector), vector"
    register_overload(name, f"{prefix}, ... -> vector", solve_with_defaults)
    register_overload(
        f"{name}_tol", f"{prefix}, data real, data real, data int, ... -> vector", solve_with_tolerances
    )
    data_pattern = "vector, data array[] real, data array[] int"
    prefix = f"function(vector, {data_pattern} -> vector), vector, {data_pattern}"
    register_overload(
        legacy_name, f"{prefix} -> vector; {prefix}, data real, data real, data real -> vector", solve_legacy
    )


_register_solver("solve_newton", "algebra_solver_newton", (1e-3, 1e-6, 200))
_register_solver("solve_powell", "algebra_solver", (1e-10, 1e-6, 1000))
