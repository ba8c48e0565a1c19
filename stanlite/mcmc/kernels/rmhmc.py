"""Riemannian manifold HMC (Girolami and Calderhead 2011), for H = -log π + (log det G + pᵀG⁻¹p) / 2.

The generalised leapfrog is reversible only if its implicit halves have one solution and it is found. So each
is solved to a tolerance, and again backwards, and a trajectory on which either fails is rejected.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import INF, Array, Result, independent_range, outlined, sqrt
from stanlite.mcmc.adaptation.rmhmc import MetricHistory, create_history
from stanlite.mcmc.algorithm import KernelContext, Statistics
from stanlite.mcmc.hamiltonian import (
    COMPLETE,
    DIVERGED,
    IRREVERSIBLE,
    MAX_ENERGY_ERROR,
    SINGULAR,
    UNSOLVED,
    Hamiltonian,
    TransitionInfo,
    draw_acceptance,
    draw_momentum,
    find_free_point,
)
from stanlite.mcmc.kernels.hmc import (
    TrajectoryLength,
    compute_hamiltonian_statistics,
    create_trajectory_length,
)
from stanlite.mcmc.kernels.riemannian_metric import (
    SCRATCH,
    Geometry,
    create_geometry,
    decompose_metric,
    evaluate_point,
    find_cache_slot,
    invert_eigenvalue,
    keep_eigenvalue,
)
from stanlite.mcmc.vectors import Buffer, Rng, add_scaled, allocate_padded_rows, assign_scaled, dot
from stanlite.utils import options

REVERSAL_FACTOR = 100.0  # tolerances by which a reversed step may miss its start
MAX_SQUARED_RESIDUAL = 1e6  # a squared residual, in standard deviations, at which a solve is abandoned

# Rows of `Rmhmc.momenta`.
MOMENTUM, HALF_STEP, SHIFT, RETRACED, VELOCITY, WORK, IMAGE, LAST_IMAGE, LAST_RESIDUAL, ROW_COUNT = range(10)


class FixedPointOptions(NamedTuple):
    tolerance: float
    min_iterations: int
    max_iterations: int


class Rmhmc(NamedTuple):
    geometry: Geometry
    length: TrajectoryLength
    solver: FixedPointOptions
    history: MetricHistory
    momenta: Buffer

    def get_row(self, index: int) -> Array:
        return self.momenta[index, : len(self.geometry.work)]

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        step_count, slot = (
            self.length.draw_step_count(step_size, depth_limit, rng),
            find_cache_slot(self.geometry, hamiltonian, start),
        )
        self.history.append_entry(self.geometry, slot, hamiltonian, start)
        draw_momentum(hamiltonian, start, self.momenta[WORK], rng)
        self.geometry.multiply_vector(slot, sqrt, self.get_row(WORK), self.get_row(MOMENTUM))
        start_energy = compute_energy(self, hamiltonian, start, slot)
        point, steps, outcome = start, 0, COMPLETE
        while steps < step_count and outcome == COMPLETE:
            end = find_free_point(start, point)
            outcome = take_generalized_leapfrog_step(self, hamiltonian, step_size, point, slot, end)
            point, slot, steps = end, 1 - slot, steps + 1
        energy = compute_energy(self, hamiltonian, point, slot) if outcome == COMPLETE else INF
        if outcome == COMPLETE and not energy - start_energy < MAX_ENERGY_ERROR:
            outcome = DIVERGED
        is_accepted, probability = draw_acceptance(start_energy - energy, rng)
        return TransitionInfo(
            point if is_accepted else start,
            probability,
            energy if is_accepted else start_energy,
            0,
            steps,
            outcome,
        )

    def get_state_views(self, dimension: int, include_warmup: bool) -> dict[str, np.ndarray]:
        views = {"softabs_alpha": self.geometry.alphas, "integration_time": self.length.time}
        if include_warmup:
            views |= {"metric_history": self.history.entries, "metric_history_count": self.history.count}
        return views

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        failures = {"singular_metric": SINGULAR, "solver_failed": UNSOLVED, "irreversible": IRREVERSIBLE}
        flags = {name: recorded["outcome"] == outcome for name, outcome in failures.items()}
        return compute_hamiltonian_statistics(recorded) | flags


def compute_energy(kernel: Rmhmc, hamiltonian: Hamiltonian, point: int, slot: int) -> float:
    kinetic = kernel.geometry.compute_quadratic_form(slot, invert_eigenvalue, kernel.get_row(MOMENTUM))
    return 0.5 * (kinetic + kernel.geometry.compute_log_determinant(slot)) - hamiltonian.log_density[point, 0]


def take_generalized_leapfrog_step(
    kernel: Rmhmc, hamiltonian: Hamiltonian, step_size: float, start: int, slot: int, end: int
) -> int:
    """Step to the point `end` and the other slot, updating the momentum in place. Returns an outcome."""
    geometry, other = kernel.geometry, 1 - slot
    momentum, half_step, shift, retraced = [
        kernel.get_row(row) for row in (MOMENTUM, HALF_STEP, SHIFT, RETRACED)
    ]
    if solve_implicit_kick(kernel, hamiltonian, step_size, start, slot, half_step) != COMPLETE:
        return UNSOLVED
    if solve_implicit_drift(kernel, hamiltonian, step_size, start, slot, shift) != COMPLETE:
        return UNSOLVED
    displace_position(hamiltonian, start, shift, hamiltonian.position[end])
    outcome = evaluate_point(geometry, other, hamiltonian, end)
    if outcome != COMPLETE:
        return outcome
    assign_scaled(momentum, 1.0, half_step)
    apply_kick(kernel, hamiltonian, step_size, end, other, half_step, momentum)

    max_error = REVERSAL_FACTOR * kernel.solver.tolerance
    outcome = solve_implicit_kick(kernel, hamiltonian, -step_size, end, other, retraced)
    add_scaled(retraced, -1.0, half_step)
    if (
        outcome != COMPLETE
        or sqrt(geometry.compute_quadratic_form(other, invert_eigenvalue, retraced)) > max_error
    ):
        return IRREVERSIBLE
    outcome = solve_implicit_drift(kernel, hamiltonian, -step_size, end, other, retraced)
    add_scaled(retraced, 1.0, shift)
    if (
        outcome != COMPLETE
        or sqrt(geometry.compute_quadratic_form(other, keep_eigenvalue, retraced)) > max_error
    ):
        return IRREVERSIBLE
    return COMPLETE


def displace_position(hamiltonian: Hamiltonian, point: int, shift: Array, out: Array) -> None:
    for i in independent_range(len(shift)):
        out[i] = hamiltonian.position[point, i] + hamiltonian.metric.scale[i] * shift[i]


def apply_kick(
    kernel: Rmhmc,
    hamiltonian: Hamiltonian,
    step_size: float,
    point: int,
    slot: int,
    momentum: Array,
    out: Array,
) -> None:
    """Subtract half a step of ∂H/∂x from `out`."""
    geometry, velocity = kernel.geometry, kernel.get_row(WORK)  # G⁻¹p, along the eigenvectors
    weights, derivatives = geometry.weights[slot], geometry.derivatives[slot]
    for i in range(len(out)):
        velocity[i] = dot(geometry.vectors[slot, i], momentum) / weights[i]
    for k in range(len(out)):
        metric_term = 0.0
        for i in range(len(out)):
            metric_term += velocity[i] * dot(derivatives[k, i], velocity) - derivatives[k, i, i] / weights[i]
        out[k] += (
            0.5
            * step_size
            * (hamiltonian.metric.scale[k] * hamiltonian.gradient[point, k] + 0.5 * metric_term)
        )


@outlined(Result(int))
def solve_implicit_kick(
    kernel: Rmhmc, hamiltonian: Hamiltonian, step_size: float, point: int, slot: int, out: Array
) -> int:
    """Solve out = p - (ε/2)·∂H/∂x(x, out)."""

    def apply_map(new: Array) -> bool:
        assign_scaled(new, 1.0, kernel.get_row(MOMENTUM))
        apply_kick(kernel, hamiltonian, step_size, point, slot, out, new)
        return True

    assign_scaled(out, 1.0, kernel.get_row(MOMENTUM))
    return solve_fixed_point(kernel, apply_map, slot, invert_eigenvalue, out)


@outlined(Result(int))
def solve_implicit_drift(
    kernel: Rmhmc, hamiltonian: Hamiltonian, step_size: float, point: int, slot: int, out: Array
) -> int:
    """Solve out = (ε/2)·(G(x)⁻¹ + G(x + out)⁻¹)·p, where p is the half-step momentum."""
    geometry, half_step, velocity, x = (
        kernel.geometry,
        kernel.get_row(HALF_STEP),
        kernel.get_row(VELOCITY),
        kernel.get_row(WORK),
    )

    def apply_map(new: Array) -> bool:
        displace_position(hamiltonian, point, out, x)
        outcome = decompose_metric(geometry, SCRATCH, x, hamiltonian.metric.scale)
        geometry.multiply_vector(SCRATCH, lambda weight: 0.5 * step_size / weight, half_step, new)
        add_scaled(new, 0.5 * step_size, velocity)
        return outcome == COMPLETE

    geometry.multiply_vector(slot, invert_eigenvalue, half_step, velocity)
    assign_scaled(out, step_size, velocity)
    return solve_fixed_point(kernel, apply_map, slot, keep_eigenvalue, out)


def solve_fixed_point(
    kernel: Rmhmc,
    apply_map: Callable[[Array], bool],
    slot: int,
    transform: Callable[[float], float],
    out: Array,
) -> int:
    """Solve out = update(out) from a first guess, to a tolerance in the metric's norm. Returns an outcome.

    Each iterate combines the last two images so as to cancel their residuals (Anderson acceleration).
    """
    image, last_image, last_residual = [kernel.get_row(row) for row in (IMAGE, LAST_IMAGE, LAST_RESIDUAL)]
    solver, last_squared_residual = kernel.solver, 0.0
    for iteration in range(1, solver.max_iterations + 1):
        if not apply_map(image):
            break
        add_scaled(out, -1.0, image)
        squared_residual = kernel.geometry.compute_quadratic_form(slot, transform, out)
        if squared_residual < solver.tolerance * solver.tolerance and iteration >= solver.min_iterations:
            assign_scaled(out, 1.0, image)
            return COMPLETE
        if not squared_residual < MAX_SQUARED_RESIDUAL:
            break
        add_scaled(last_residual, -1.0, out)
        squared_change = kernel.geometry.compute_quadratic_form(slot, transform, last_residual)
        mixing = (
            0.5 * (squared_residual + squared_change - last_squared_residual) / squared_change
            if iteration > 1 and squared_change > 0.0
            else 0.0
        )
        for i in independent_range(len(out)):
            last_residual[i], out[i] = out[i], image[i] + mixing * (last_image[i] - image[i])
            last_image[i] = image[i]
        last_squared_residual = squared_residual
    return UNSOLVED


def create_rmhmc(
    context: KernelContext, tolerance: float, min_passes: int, max_passes: int, **rest: Any
) -> Rmhmc:
    length = create_trajectory_length(rest.pop("num_steps"), rest.pop("int_time"), rest.pop("jitter_steps"))
    solver = FixedPointOptions(
        tolerance, min_passes, options.check_integer("max_passes", max_passes, min_passes)
    )
    geometry, size = create_geometry(context, True, **rest), context.dimension
    return Rmhmc(geometry, length, solver, create_history(size), allocate_padded_rows(ROW_COUNT, size))
