"""Shared by the integrators: the system with its sensitivities, tolerances, and step size control.

A state is one flat array: the solution, followed by its derivative with respect to each parameter.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stanlite.dsl import (
    INF,
    Array,
    check_or_reject,
    empty,
    independent_range,
    jvp,
    power,
    sqrt,
    stop_gradient,
    sum_over_indices,
)
from stanlite.library.registry import Int, Kernel, Real

ROW_MAJOR = (0, 1)

_MAX_DEFECT = 30.0  # in tolerance units; an interpolant's defect is several times the step's error estimate
_PROBES_PER_INTERVAL = 5  # between consecutive output times
_MAX_FORCED_STEPS = 4


class SolverOptions(NamedTuple):
    """Local error tolerances, and the maximum number of steps between two output times."""

    relative_tolerance: Real
    absolute_tolerance: Real
    max_steps: Int
    autonomous: bool = False  # whether the system is known not to depend on time


class System(NamedTuple):
    """`function(t, *vectors, theta)` on vectors of length `size`. Rows of `seeds` are tangents of `theta`."""

    name: str
    function: Kernel
    size: Int
    theta: Array
    seeds: Array | None

    def evaluate_function(self, t: Real, states: Sequence[Array], out: Array) -> None:
        """Write the function and its sensitivities to `out`."""
        n = self.size
        point = (*[state[:n] for state in states], self.theta)
        out[:n] = self.function(t, *point)
        if self.seeds is not None:
            shape = (len(self.seeds) + 1, n)
            tangents, derivatives = (
                [state.reshape(shape, ROW_MAJOR) for state in states],
                out.reshape(shape, ROW_MAJOR),
            )
            for j in independent_range(len(self.seeds)):
                direction = (*[tangent[j + 1] for tangent in tangents], self.seeds[j])
                derivatives[j + 1] = jvp(lambda *inputs: self.function(t, *inputs), point, direction)[1]


def get_state_size(system: System) -> Int:
    return system.size if system.seeds is None else system.size * (len(system.seeds) + 1)


def drop_sensitivities(system: System) -> System:
    return System(system.name, system.function, system.size, system.theta, None)


def make_table(rows: Sequence[Sequence[float]]) -> Array:
    """Return the constants in `rows` as a matrix that supports run-time indexing."""
    matrix = empty((len(rows), len(rows[0])), float, ROW_MAJOR)
    for i, row in enumerate(rows):
        for j, number in enumerate(row):
            matrix[i, j] = number
    return matrix


def sum_weighted_rows(weights: Any, rows: Array, i: Int) -> Real:
    """Return element `i` of the sum of the first `len(weights)` of `rows`, scaled by `weights`."""
    return sum([weights[j] * rows[j, i] for j in range(len(weights))])


def compute_error_norm(error: Kernel, old: Array, new: Array, options: SolverOptions) -> Real:
    """Return the Euclidean norm of `error(i)`, with each element divided by its tolerance."""

    def compute_squared_ratio(i: Int) -> Real:
        magnitude = max(abs(old[i]), abs(new[i]))
        ratio = stop_gradient(
            error(i) / (options.absolute_tolerance + options.relative_tolerance * magnitude)
        )
        return ratio * ratio

    return sqrt(sum_over_indices(compute_squared_ratio, old.shape))


def choose_first_step(state: Array, derivative: Array, span: Real, options: SolverOptions) -> Real:
    """Return a step size that changes `state` by about 1%, and is at most 1% of `span`."""
    state_norm = max(compute_error_norm(lambda i: state[i], state, state, options), 1.0)
    derivative_norm = compute_error_norm(lambda i: derivative[i], state, state, options)
    return 0.01 * (
        max(state_norm / derivative_norm, 1e-6 * span) if derivative_norm * span > state_norm else span
    )


def compute_step_factor(error: Real, order: int) -> Real:
    """Return the step size multiplier for an `error` proportional to the step size to the power `order`."""
    return min(max(0.9 * power(error, -1.0 / order), 0.2), 6.0) if error < INF else 0.2


def get_min_step(t: Real) -> Real:
    """Return the minimum step size at `t`: a smaller step is only a few ulps of `t`."""
    return 1e-14 * abs(t) + 1e-290


def check_progress(name: str, t: Real, step_count: Int, forced_count: Int, options: SolverOptions) -> None:
    """`forced_count` is the number of consecutive steps of minimum size that missed the tolerances.

    A few such steps cross a jump in the right-hand side, which cannot be located more precisely.
    """
    limit_message = (f"{name}: max_num_steps (", options.max_steps, ") was reached at time ", t)
    check_or_reject(step_count < options.max_steps, *limit_message)
    explanation = ": the solution may be singular or not a number there, or the tolerances too tight"
    check_or_reject(
        forced_count <= _MAX_FORCED_STEPS, f"{name}: the step size underflowed at time ", t, explanation
    )


def find_defect(
    compute_defect: Kernel,
    system: System,
    t0: Real,
    times: Array,
    index: Int,
    bounds: Any,
    max_spacing: Real,
    options: SolverOptions,
) -> Real:
    """Return the first probed time at which a step's interpolant violates the equations, or infinity.

    The error estimate misses a forcing term that is zero at every stage. So the defect is tested at the
    output times inside the step, from `times[index]` on. Unless the system is autonomous, it is also tested
    just after each output time and on a grid of at most `max_spacing`, there without sensitivities.
    `bounds` are the step's start and end. `compute_defect(system, time)` is in tolerance units.
    """
    (time, end), span, defect_time = bounds, times[len(times) - 1] - t0, INF
    while True:
        previous, probe_time = times[index - 1] if index > 0 else t0, times[index]
        if not options.autonomous:
            spacing = min((times[index] - previous) / _PROBES_PER_INTERVAL, max_spacing)
            spacing = min(spacing, 0.5 * (time - t0) + 1e-6 * span)  # geometric near the initial time
            if time == previous:
                probe_time = min(probe_time, time + 1e-3 * spacing + get_min_step(time))
            elif end - bounds[0] > 2.0 * spacing:  # otherwise the stages are as dense as the grid
                probe_time = min(probe_time, time + spacing + get_min_step(time))
        if probe_time >= end:
            break
        time = probe_time
        if options.autonomous or time == times[index]:
            defect, index = compute_defect(system, time), index + 1
        else:
            defect = compute_defect(drop_sensitivities(system), time)
        if not defect <= _MAX_DEFECT:
            defect_time = time
            break
    return defect_time
