"""The Runge-Kutta pair of Dormand and Prince (1980), with Shampine's (1986) interpolant."""

from stanlite.dsl import INF, Array, copy, empty, fill, full
from stanlite.library.registry import Int, Real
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

# For each stage, its time and the weights of the earlier derivatives. The last stage is the step's result.
_STAGES = (
    (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
    (1 / 5, 1 / 5, 0.0, 0.0, 0.0, 0.0, 0.0),
    (3 / 10, 3 / 40, 9 / 40, 0.0, 0.0, 0.0, 0.0),
    (4 / 5, 44 / 45, -56 / 15, 32 / 9, 0.0, 0.0, 0.0),
    (8 / 9, 19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0.0, 0.0),
    (1.0, 9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0.0),
    (1.0, 35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_QUARTIC = (
    -12715105075 / 11282082432,
    0.0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


def _interpolate_state(
    old_state: Array, new_state: Array, derivatives: Array, step: Real, u: Real, out: Array
) -> None:
    """Write to `out` the state at a fraction `u` of the step: a cubic Hermite term plus a quartic one."""

    def compute_element(i: Int) -> Real:
        increment, v = new_state[i] - old_state[i], 1.0 - u
        cubic_term = v * (step * derivatives[0, i] - increment) + u * (increment - step * derivatives[6, i])
        return old_state[i] + u * (
            increment + v * (cubic_term + u * v * step * sum_weighted_rows(_QUARTIC, derivatives, i))
        )

    fill(out, compute_element)


def _compute_defect(
    system: System,
    old_state: Array,
    new_state: Array,
    derivatives: Array,
    step: Real,
    u: Real,
    time: Real,
    options: SolverOptions,
) -> Real:
    """Return `step` times the interpolant's derivative minus the right-hand side, in tolerance units."""
    size, v = get_state_size(system), 1.0 - u
    state, derivative = empty((size,)), empty((size,))
    _interpolate_state(old_state, new_state, derivatives, step, u, state)
    system.evaluate_function(time, (state,), derivative)

    def compute_element(i: Int) -> Real:
        increment = new_state[i] - old_state[i]
        left, right = step * derivatives[0, i] - increment, increment - step * derivatives[6, i]
        quartic = 2.0 * u * v * (v - u) * step * sum_weighted_rows(_QUARTIC, derivatives, i)
        return (
            increment + v * (v - 2.0 * u) * left + u * (2.0 * v - u) * right + quartic - step * derivative[i]
        )

    return compute_error_norm(compute_element, old_state[:size], new_state, options)


def _try_step(
    system: System,
    stages: Array,
    end: Real,
    step: Real,
    old_state: Array,
    new_state: Array,
    derivatives: Array,
) -> None:
    """Write `derivatives[1:]` and `new_state`. The last stage is evaluated at exactly `end`."""
    for stage in range(1, 7):
        weights = [step * stages[stage, j + 1] for j in range(6)]
        fill(new_state, lambda i: old_state[i] + sum_weighted_rows(weights, derivatives, i))  # noqa: B023
        system.evaluate_function(end - step * (1.0 - stages[stage, 0]), (new_state,), derivatives[stage])


def integrate_dormand_prince(
    system: System, start: Array, times: Array, detector: PulseDetector, trajectory: Array
) -> None:
    """Integrate from the state `start`, and write one row of `trajectory` for each of `times`."""
    stages, t0, end, options = make_table(_STAGES), detector.t0, detector.end, detector.options
    old_state, new_state, derivatives = copy(start), copy(start), full((7, len(start)), 0.0, ROW_MAJOR)
    system.evaluate_function(t0, (old_state,), derivatives[0])
    step, max_factor, output_index, step_count = (
        choose_first_step(old_state, derivatives[0], end - t0, options),
        INF,
        0,
        0,
    )
    t, stop_time, forced_count = t0, end, 0

    def compute_defect(probed_system: System, time: Real) -> Real:
        return _compute_defect(
            probed_system, old_state, new_state, derivatives, step, (time - t) / step, time, options
        )

    while output_index < len(times):
        check_progress(system.name, t, step_count, forced_count, options)
        is_minimal, step = step <= get_min_step(t), max(step, get_min_step(t))
        next_time = stop_time if t + 1.01 * step >= stop_time else t + step
        step = next_time - t
        _try_step(system, stages, next_time, step, old_state, new_state, derivatives)
        error = step * compute_error_norm(
            lambda i: sum_weighted_rows(_ERROR, derivatives, i), old_state, new_state, options
        )
        forced_count = 0 if error <= 1.0 else forced_count + (1 if is_minimal else 0)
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
                stop_time = defect_time
                continue
        if error <= 1.0 or (is_minimal and error < INF):
            step_count += 1
            while output_index < len(times) and times[output_index] <= next_time:
                _interpolate_state(
                    old_state,
                    new_state,
                    derivatives,
                    step,
                    (times[output_index] - t) / step,
                    trajectory[output_index],
                )
                output_index, step_count = output_index + 1, 0
            old_state[...], derivatives[0], t = new_state, derivatives[6], next_time
            stop_time = stop_time if t < stop_time else end
            if detector.record_step(system, (old_state,), t, step):
                break
        elif not error < INF:
            derivatives[1:] = 0.0  # the next attempt multiplies them by zero weights
        step *= min(compute_step_factor(error, 5), max_factor)
        max_factor = INF if error <= 1.0 else 1.0  # no growth directly after a rejection
