"""Radau IIA collocation of order 9 (Hairer and Wanner 1996, IV.8), for stiff systems `F(t, y, y') = 0`.

The unknowns of a step are the state's increments at five nodes. A simplified Newton iteration finds them,
with one matrix for the solution and all its sensitivities. It affects only convergence, so it is not traced.
"""

# Each lambda in a loop is called within its own iteration.
# ruff: noqa: B023

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import INF, Array, compile_time, copy, empty, fill, full, tabulate
from stanlite.library.containers.shapes import identity
from stanlite.library.linalg.products import dot
from stanlite.library.registry import Int, Real
from stanlite.library.runtime.values import stop_gradients
from stanlite.library.solvers.arguments import compute_jacobian
from stanlite.library.solvers.newton_matrix import (
    BLOCK_COUNT,
    allocate_inverses,
    apply_inverses,
    invert_complex,
)
from stanlite.library.solvers.pulses import PulseDetector
from stanlite.library.solvers.stepping import (
    ROW_MAJOR,
    SolverOptions,
    System,
    check_progress,
    choose_first_step,
    compute_error_norm,
    compute_step_factor,
    find_defect,
    get_min_step,
    get_state_size,
    make_table,
    sum_weighted_rows,
)

_NODE_COUNT = 5
_MAX_ITERATIONS = 10


class _Scheme(NamedTuple):
    nodes: Any
    derivative: Any  # D, which gives the derivatives at the nodes from the increments there
    initial: Any  # gives the derivative at the start of the step
    eigenvalues: Any  # of D, one of each pair, as real and imaginary parts
    basis: Any  # the real eigenvector of D, then the parts of each complex one
    dual_basis: Any  # the inverse of `basis`


@compile_time
@cache
def _get_scheme() -> _Scheme:
    from numpy.polynomial import legendre

    nodes = np.append((legendre.legroots([0] * (_NODE_COUNT - 1) + [-1, 1]).real[:-1] + 1) / 2, 1.0)
    powers = np.arange(1, _NODE_COUNT + 1)
    coefficients = np.linalg.inv(nodes[:, None] ** powers)
    derivative = powers * nodes[:, None] ** (powers - 1) @ coefficients
    values, vectors = np.linalg.eig(derivative)
    indexes = np.argsort(values.imag)[-BLOCK_COUNT:]
    basis = np.delete(np.ascontiguousarray(vectors[:, indexes].conj()).view(float), 1, axis=1)
    eigenvalues = values[indexes].view(float).reshape(BLOCK_COUNT, 2)
    fields = nodes, derivative, coefficients[0], eigenvalues, basis, np.linalg.inv(basis)
    return _Scheme(*(x.tolist() for x in fields))


def _compute_lagrange_weights(u: Real) -> tuple[list[Real], list[Real]]:
    """Return the weights of the increments at a fraction `u` of the step, and their derivatives in `u`."""
    weights: list[Real] = []
    derivatives: list[Real] = []
    nodes = _get_scheme().nodes
    for node in nodes:
        weight, derivative = u * (1.0 / node), 1.0 / node
        for other_node in nodes:
            if other_node != node:
                derivative = (derivative * (u - other_node) + weight) * (1.0 / (node - other_node))
                weight = weight * (u - other_node) * (1.0 / (node - other_node))
        weights, derivatives = [*weights, weight], [*derivatives, derivative]
    return weights, derivatives


def _compute_jacobians(
    system: System, t: Real, state: Array, derivative: Array, is_ode: bool, out: Array
) -> None:
    """Write [dF/dy, dF/dy'] to `out`, or only dF/dy if `is_ode`."""
    n, theta = system.size, stop_gradients(system.theta)
    point = empty((2 * n,))
    point[:n], point[n:] = stop_gradients(state[:n]), stop_gradients(derivative[:n])
    if is_ode:
        out[:, :n] = compute_jacobian(lambda y: system.function(t, y, point[n:], theta), point[:n], n)
    else:
        out[...] = compute_jacobian(lambda x: system.function(t, x[:n], x[n:], theta), point, n)


def _invert_blocks(jacobians: Array, step: Real, out: Array) -> None:
    """For each eigenvalue e, write the real and imaginary parts of inverse(dF/dy + e / step * dF/dy')."""
    n, eigenvalues = len(jacobians), make_table(_get_scheme().eigenvalues)
    block = empty((2, n, n), float, (0, 2, 1))
    for index in range(BLOCK_COUNT):
        block[0] = jacobians[:, :n] + (eigenvalues[index, 0] / step) * jacobians[:, n:]
        block[1] = (eigenvalues[index, 1] / step) * jacobians[:, n:]
        out[index] = invert_complex(block)


def _solve_collocation(
    system: System,
    inverses: Array,
    end: Real,
    step: Real,
    old_state: Array,
    increments: Array,
    options: SolverOptions,
) -> Int:
    """Update `increments` in place. Return the number of iterations, or 0 if they do not converge."""
    nodes, differentiation, m = (
        make_table([_get_scheme().nodes])[0],
        make_table(_get_scheme().derivative),
        len(old_state),
    )
    residuals, state, derivative = empty((_NODE_COUNT, m), float, ROW_MAJOR), empty((m,)), empty((m,))
    bases = make_table(_get_scheme().basis), make_table(_get_scheme().dual_basis)
    previous_norm, iteration_count = INF, 0
    for iteration in range(_MAX_ITERATIONS):
        for a in range(_NODE_COUNT):
            weights = [differentiation[a, b] / step for b in range(_NODE_COUNT)]
            fill(state, lambda i: old_state[i] + increments[a, i])
            fill(derivative, lambda i: sum_weighted_rows(weights, increments, i))
            system.evaluate_function(end - step * (1.0 - nodes[a]), (state, derivative), residuals[a])
        correction = apply_inverses(inverses, *bases, residuals)
        increments[...] = increments - correction
        correction_norm = compute_error_norm(
            lambda i: sum([abs(correction[b, i]) for b in range(_NODE_COUNT)]), old_state, state, options
        )
        rate = correction_norm / previous_norm
        if iteration > 0 and (correction_norm < 0.05 or correction_norm * rate < 0.01 * (1.0 - rate)):
            iteration_count = iteration + 1
            break
        if not correction_norm < INF or (
            iteration > 1 and rate >= 1.0
        ):  # the sensitivities lag by one iteration
            break
        previous_norm = correction_norm
    return iteration_count


def _multiply_blocks(matrix: Array, x: Array) -> Array:
    """Multiply the solution's block of `x`, and each sensitivity's, by `matrix`."""
    n = len(matrix)
    blocks, product = x.reshape((len(x) // n, n), ROW_MAJOR), empty(x.shape)
    fill(product.reshape(blocks.shape, ROW_MAJOR), lambda p, i: dot(matrix[i], blocks[p], n))
    return product


def _compute_residual(
    system: System, old_state: Array, increments: Array, step: Real, u: Real, time: Real
) -> Array:
    """Return the residual of the collocation polynomial at `time`, a fraction `u` of the step."""
    shape, (weights, derivatives) = (get_state_size(system),), _compute_lagrange_weights(u)
    state = tabulate(lambda i: old_state[i] + sum_weighted_rows(weights, increments, i), shape)
    derivative, residual = (
        tabulate(lambda i: sum_weighted_rows(derivatives, increments, i) / step, shape),
        empty(shape),
    )
    system.evaluate_function(time, (state, derivative), residual)
    return residual


def _extrapolate_increments(increments: Array, origin: Real, ratio: Real) -> None:
    """Predict `increments` for a step `ratio` times as long, from the start (`origin` 0) or end (1)."""
    nodes, previous_increments = make_table([_get_scheme().nodes])[0], copy(increments)
    for a in range(_NODE_COUNT):
        weights, _ = _compute_lagrange_weights(origin + ratio * nodes[a])
        fill(
            increments[a],
            lambda i: (
                sum_weighted_rows(weights, previous_increments, i)
                - origin * previous_increments[_NODE_COUNT - 1, i]
            ),
        )


def integrate_radau(
    system: System,
    start: Array,
    start_derivative: Array,
    times: Array,
    detector: PulseDetector,
    trajectory: Array,
    is_ode: bool = False,
) -> None:
    """Integrate from the state `start`, and write one row of `trajectory` for each of `times`.

    `is_ode` states that dF/dy' is the identity.
    """
    scheme, n, m = _get_scheme(), system.size, len(start)
    t0, end, options = detector.t0, detector.end, detector.options
    increments = full((_NODE_COUNT, m), 0.0, ROW_MAJOR)
    jacobians, inverses = empty((n, 2 * n)), allocate_inverses(n)
    jacobians[:, n:] = identity(n)
    old_state, new_state, derivative = copy(start), copy(start), copy(start_derivative)
    step = min(choose_first_step(old_state, derivative, end - t0, options), 0.5 * (times[0] - t0))
    t, stop_time, output_index, step_count, forced_count = t0, end, 0, 0, 0
    is_stale = True  # whether `inverses` must be recomputed

    def compute_defect(probed_system: System, time: Real) -> Real:
        residual = _compute_residual(probed_system, old_state, increments, step, (time - t) / step, time)
        defect = _multiply_blocks(inverses[0, 0], residual)
        return compute_error_norm(lambda i: defect[i], old_state[: len(defect)], new_state, options)

    while output_index < len(times):
        check_progress(system.name, t, step_count, forced_count, options)
        is_minimal, step = step <= get_min_step(t), max(step, get_min_step(t))
        next_time, is_stale = t + step, is_stale or is_minimal
        if t + 1.01 * step >= stop_time:
            next_time, step, is_stale = stop_time, stop_time - t, True
        forced_count += 1 if is_minimal else 0
        if is_stale:
            _compute_jacobians(system, t, old_state, derivative, is_ode, jacobians)
            _invert_blocks(jacobians, step, inverses)
        iterations = _solve_collocation(system, inverses, next_time, step, old_state, increments, options)
        if iterations == 0:
            increments[...], step, is_stale = 0.0, 0.3 * step, True
            continue
        new_state[...] = old_state + increments[_NODE_COUNT - 1]
        derivative_jump = tabulate(
            lambda i: derivative[i] - sum_weighted_rows(scheme.initial, increments, i) / step, (m,)
        )
        jump = stop_gradients(derivative_jump)
        # The real block's inverse damps the stiff components of the error estimate.
        estimate = _multiply_blocks(
            inverses[0, 0], jump if is_ode else _multiply_blocks(jacobians[:, n:], jump)
        )
        error = compute_error_norm(lambda i: estimate[i], old_state, new_state, options)
        forced_count = 0 if error <= 1.0 else forced_count
        if error <= 1.0 and not is_minimal:
            defect_time = find_defect(
                compute_defect,
                system,
                t0,
                times,
                output_index,
                (t, next_time),
                detector.get_spacing(),
                options,
            )
            if defect_time < INF:
                stop_time, increments[...] = defect_time, 0.0
                continue
        is_accepted = error <= 1.0 or (is_minimal and error < INF)
        if is_accepted:
            step_count += 1
            while output_index < len(times) and times[output_index] <= next_time:
                weights, _ = _compute_lagrange_weights((times[output_index] - t) / step)
                fill(
                    trajectory[output_index],
                    lambda i: old_state[i] + sum_weighted_rows(weights, increments, i),
                )
                output_index, step_count = output_index + 1, 0
            fill(
                derivative,
                lambda i: sum_weighted_rows(scheme.derivative[_NODE_COUNT - 1], increments, i) / step,
            )
            old_state[...], t = new_state, next_time
            stop_time = stop_time if t < stop_time else end
            if detector.record_step(system, (old_state, derivative), t, step):
                break
        factor = compute_step_factor(error, _NODE_COUNT + 1)
        is_stale = iterations > 3 or not 0.95 < factor < 1.25
        factor = factor if is_stale else 1.0
        _extrapolate_increments(increments, 1.0 if is_accepted else 0.0, factor)
        step *= factor
