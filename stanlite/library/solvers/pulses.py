"""Adapts the spacing of defect probes to the narrowest pulse in a system's dependence on time.

A pulse that an integrator meets makes its step size dip. The pulse's width is measured there. If it is less
than the probe spacing, other pulses may have been skipped, so the integration restarts with a finer spacing.
"""

from typing import NamedTuple

from stanlite.dsl import INF, Array, empty, full
from stanlite.library.registry import Kernel, Real
from stanlite.library.runtime.values import stop_gradients
from stanlite.library.solvers.stepping import ROW_MAJOR, SolverOptions, System, compute_error_norm

_INITIAL_SPACING, _MIN_SPACING = 1 / 128, 1e-6  # as fractions of the time span
_BASELINE_DISTANCE = 1.5 + 1.25**0.5  # in spacings; irrational, so that it is no multiple of a dosing period
_RECOVERY_FACTOR = 8.0  # the growth of the step size that ends a dip

_SPACING, _NEEDS_RESTART, _PREVIOUS_STEP, _DIP_STEP, _DIP_TIME = range(5)


class PulseDetector(NamedTuple):
    """Monitors the accepted steps of an integration from `t0` to `end`. `fields` is its mutable state."""

    t0: Real
    end: Real
    options: SolverOptions
    fields: Array

    def get_spacing(self) -> Real:
        """Return the maximum distance between defect probes."""
        return self.fields[_SPACING]

    def record_step(self, system: System, states: tuple[Array, ...], t: Real, step: Real) -> bool:
        """Record an accepted `step` that ends at `t`, and return whether the integration must restart.

        `states` are the vector arguments of the system's function at `t`.
        """
        if self.options.autonomous:
            return False
        fields = self.fields
        if step < min(fields[_PREVIOUS_STEP], fields[_DIP_STEP], fields[_SPACING]):
            fields[_DIP_STEP], fields[_DIP_TIME] = step, t - 0.5 * step
        fields[_PREVIOUS_STEP] = step
        has_recovered = step > min(_RECOVERY_FACTOR * fields[_DIP_STEP], fields[_SPACING]) or t >= self.end
        if has_recovered and fields[_DIP_STEP] < INF:
            width = _measure_pulse(self, system, states)
            if width < INF:
                fields[_SPACING], fields[_NEEDS_RESTART] = 0.9 * width, 1.0
            fields[_DIP_STEP] = INF
        return fields[_NEEDS_RESTART] > 0.0


def _measure_pulse(detector: PulseDetector, system: System, states: tuple[Array, ...]) -> Real:
    """Return 0.5 to 1 times the width of a pulse at the dip, or infinity if the probes resolve it.

    With `states` fixed, the function is evaluated on both sides of the dip, at doubling distances. Its
    excursion is the amount by which it leaves the range of two distant baseline values, so a single jump has
    none. The product of excursion and distance collapses beyond the width of a pulse.
    """
    size, spacing, centre = system.size, detector.get_spacing(), detector.fields[_DIP_TIME]
    vectors, theta = [stop_gradients(state[:size]) for state in states], stop_gradients(system.theta)
    values, baseline = empty((2, size), float, ROW_MAJOR), empty((2, size), float, ROW_MAJOR)
    min_distance = max(detector.fields[_DIP_STEP], _MIN_SPACING * (detector.end - detector.t0))
    first_distance = spacing
    while first_distance > min_distance:
        first_distance *= 0.5

    def compute_excursion(i: int) -> Real:
        above = max(values[0, i], values[1, i]) - max(baseline[0, i], baseline[1, i])
        below = min(baseline[0, i], baseline[1, i]) - min(values[0, i], values[1, i])
        return max(above, below, 0.0)

    distance, max_area, peak_distance, width = _BASELINE_DISTANCE * spacing, 1.0, INF, INF
    while True:
        for side in range(2):
            offset = (2 * side - 1) * distance
            time = centre + offset if detector.t0 < centre + offset < detector.end else centre - offset
            values[side] = system.function(time, *vectors, theta)
        if distance > spacing:
            baseline[...], distance = values, first_distance
            continue
        area = distance * compute_error_norm(compute_excursion, vectors[0], vectors[0], detector.options)
        if area > max_area:  # in tolerance units
            max_area, peak_distance = area, distance
        elif area < 0.25 * max_area:
            width = peak_distance
        distance *= 2.0
        if width < INF or distance > spacing:
            break
    return width


def integrate_with_restarts(
    integrate: Kernel, system: System, start: Array, t0: Real, times: Array, options: SolverOptions
) -> Array:
    """Return the state at each of `times`, from the first call of `integrate` that needs no restart."""
    end, fields = times[len(times) - 1], full((5,), INF)
    trajectory = empty((len(times), len(start)), float, ROW_MAJOR)
    fields[_SPACING], fields[_NEEDS_RESTART] = _INITIAL_SPACING * (end - t0), 1.0
    while fields[_NEEDS_RESTART] > 0.0:
        fields[_NEEDS_RESTART], fields[_PREVIOUS_STEP] = 0.0, INF
        integrate(system, start, times, PulseDetector(t0, end, options, fields), trajectory)
    return trajectory
