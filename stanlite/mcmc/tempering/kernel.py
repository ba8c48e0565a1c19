"""The tempering kernel. One transition is a scan: a NUTS transition at each rung, and then the swaps.

A chain is one complete ladder, and its draws are the replicas at the last rung. The chain's loop adapts that
rung's step size and records its statistics; the kernel adapts everything else.
"""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import draw_uniform, independent_range
from stanlite.mcmc.adaptation import windows
from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION
from stanlite.mcmc.algorithm import KernelContext, KernelWarmup, Statistics
from stanlite.mcmc.hamiltonian import (
    COMPLETE,
    Hamiltonian,
    TransitionInfo,
    update_force,
)
from stanlite.mcmc.kernels.nuts import SELECTED, Nuts, create_nuts
from stanlite.mcmc.metric import Metric
from stanlite.mcmc.tempering.jumps import COMPONENTS_PER_RUNG, fit_component, jump_replica
from stanlite.mcmc.tempering.ladder import (
    MOMENTUM,
    POSITION,
    Ladder,
    create_ladder,
    reset_swap_statistics,
    swap_replicas,
)
from stanlite.mcmc.tempering.path import (
    MIN_REFERENCE_SCALE,
    POSTERIOR,
    REFERENCE,
    GeometricPath,
    create_path,
)
from stanlite.mcmc.tempering.stepping_stones import BATCH_CAPACITY, accumulate_weights
from stanlite.mcmc.tempering.tuning import (
    WINDOW_CAPACITY,
    RungTuning,
    create_rung_tuning,
    fit_rung_metric,
    get_last_round_end,
    is_round_end,
    retune_ladder,
)
from stanlite.mcmc.vectors import Buffer, Rng, assign_scaled

STEP_SIZE_JITTER = 0.1
MAX_TRACE_LENGTH = 1200


class ScanSchedule(NamedTuple):
    """The phases of warm-up, in scans, and the settings of adaptation."""

    warmup: int
    adaptation: int  # `warmup`, or 0 without adaptation
    last_round_end: int  # later scans of warm-up adapt only the step sizes
    fits_metric: bool
    target_acceptance: float
    gradient_cost: float  # in operations; infinite for dense metrics


class Tempering(NamedTuple):
    nuts: Nuts
    path: GeometricPath
    ladder: Ladder
    tuning: RungTuning
    schedule: ScanSchedule
    log_sums: Buffer  # of stepping-stone weights
    trace: Buffer  # the last rung's positions in warm-up, since the start of its last round

    @property
    def momenta(self) -> Buffer:
        return self.nuts.momenta

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        """Run a scan. `step_size` is that of the last rung. Only the first scan reads the point `start`."""
        ladder, schedule = self.ladder, self.schedule
        if ladder.scan_count == 0:
            initialize_replicas(self, hamiltonian, start, step_size)
        self.tuning.step_sizes[ladder.rung_count - 1, 0] = step_size
        transition, gradient_count = TransitionInfo(0, 0.0, 0.0, 0, 0, COMPLETE), 0
        for rung in range(ladder.rung_count):
            transition = explore_rung(self, hamiltonian, rung, rng)
            gradient_count += transition.steps
        if ladder.scan_count >= schedule.warmup:
            accumulate_weights(self.log_sums, ladder)
        swap_replicas(ladder, rng)
        if is_round_end(ladder.scan_count, schedule.last_round_end):
            finish_round(self, hamiltonian, rng)
        if ladder.scan_count == schedule.warmup:
            reset_swap_statistics(ladder)
        load_replica(self, hamiltonian, ladder.rung_count - 1)
        row = ladder.scan_count - 1 - (schedule.warmup - len(self.trace))
        if 0 <= row < len(self.trace):
            assign_scaled(self.trace[row], 1.0, hamiltonian.position[0])
        return TransitionInfo(
            0, transition.acceptance, transition.energy, transition.depth, gradient_count, transition.outcome
        )

    def get_state_views(self, dimension: int, include_warmup: bool) -> dict[str, np.ndarray]:
        ladder, tuning = self.ladder, self.tuning
        views = {
            "reference_is_prior": self.path.reference.prior_flag,
            "reference_scale": self.path.reference.scale,
            "inverse_temperatures": ladder.betas,
            "replica_vectors": ladder.vectors[:, :, :dimension],
            "replica_log_densities": ladder.log_densities,
            "replica_is_ascending": ladder.is_ascending,
            "swap_rejection_sums": ladder.rejections,
            "ladder_counts": ladder.counts,
            "stepping_stone_log_sums": self.log_sums,
            "rung_step_sizes": tuning.step_sizes,
            "rung_max_depth": tuning.max_depth,
            "rung_proposal_centres": tuning.proposal.centres,
            "rung_proposal_inverse_widths": tuning.proposal.inverse_widths,
            "rung_metric_scales": tuning.scales[:, :dimension],
            "rung_metric_ranks": tuning.ranks,
            "rung_metric_directions": tuning.directions[:, :, :dimension],
            "rung_metric_eigenvalue_offsets": tuning.stretches,
        }
        if include_warmup:
            views |= {
                "posterior_trace": self.trace,
                "rung_displacements": tuning.displacements[:, :, :dimension],
                "rung_gradient_changes": tuning.gradient_changes[:, :, :dimension],
                "rung_window_counts": tuning.window_counts,
                "rung_step_counts": tuning.step_counts,
            }
        return views

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        return self.nuts.compute_statistics(recorded)


def create_tempering(
    context: KernelContext, warmup: KernelWarmup, max_treedepth: int, max_halvings: int, max_temperatures: int
) -> Tempering:
    dimension, gradient_cost = context.dimension, float(context.target.density.cost)
    schedule = ScanSchedule(
        warmup.iterations,
        warmup.adaptation_iterations,
        get_last_round_end(warmup.adaptation_iterations),
        warmup.metric != "unit_e",
        warmup.target_acceptance,
        np.inf if warmup.metric == "dense_e" else gradient_cost,
    )
    return Tempering(
        create_nuts(dimension, max_treedepth, max_halvings),
        create_path(context),
        create_ladder(dimension, max_temperatures),
        create_rung_tuning(dimension, max_temperatures, warmup.metric),
        schedule,
        np.full((BATCH_CAPACITY, 2, max_temperatures), -np.inf),
        np.zeros((min(schedule.warmup - schedule.last_round_end // 2, MAX_TRACE_LENGTH), dimension)),
    )


def load_replica(kernel: Tempering, hamiltonian: Hamiltonian, rung: int) -> None:
    """Set the path to the temperature of `rung`, and copy its replica to point 0."""
    path, vectors, momenta = kernel.path, kernel.ladder.vectors[rung], kernel.nuts.momenta
    path.beta[0] = kernel.ladder.betas[rung]
    assign_scaled(hamiltonian.position[0], 1.0, vectors[POSITION])
    assign_scaled(momenta[len(momenta) + SELECTED], 1.0, vectors[MOMENTUM])
    for endpoint in (REFERENCE, POSTERIOR):
        assign_scaled(path.gradients[0, endpoint], 1.0, vectors[endpoint])
        path.log_densities[0, endpoint] = kernel.ladder.log_densities[rung, endpoint]
    path.combine_endpoints(hamiltonian, 0)
    update_force(hamiltonian, 0)


def store_replica(kernel: Tempering, hamiltonian: Hamiltonian, point_index: int, rung: int) -> None:
    """Copy a point, at which both endpoints have been evaluated, to the replica of `rung`."""
    path, vectors, momenta = kernel.path, kernel.ladder.vectors[rung], kernel.nuts.momenta
    assign_scaled(vectors[POSITION], 1.0, hamiltonian.position[point_index])
    assign_scaled(vectors[MOMENTUM], 1.0, momenta[len(momenta) + SELECTED])
    for endpoint in (REFERENCE, POSTERIOR):
        assign_scaled(vectors[endpoint], 1.0, path.gradients[point_index, endpoint])
        kernel.ladder.log_densities[rung, endpoint] = path.log_densities[point_index, endpoint]


def initialize_replicas(kernel: Tempering, hamiltonian: Hamiltonian, start: int, step_size: float) -> None:
    """Start every rung at the point `start`, with `step_size`."""
    for endpoint in (REFERENCE, POSTERIOR):
        kernel.path.evaluate_endpoint(hamiltonian, start, endpoint)
    for rung in range(kernel.ladder.rung_count):
        store_replica(kernel, hamiltonian, start, rung)
        kernel.tuning.step_sizes[rung, 0] = step_size


def explore_rung(kernel: Tempering, posterior: Hamiltonian, rung: int, rng: Rng) -> TransitionInfo:
    """Move the replica of `rung` by a transition that preserves that rung's density."""
    path, ladder, tuning, schedule = kernel.path, kernel.ladder, kernel.tuning, kernel.schedule
    metric = tuning.get_metric(rung, posterior.metric.dimension)
    hamiltonian = Hamiltonian(posterior.address, posterior.context, metric, *posterior[3:-1], path)
    load_replica(kernel, hamiltonian, rung)
    transition = TransitionInfo(0, 1.0, 0.0, 0, 0, COMPLETE)
    if rung == 0 and not path.reference.is_prior:
        path.reference.draw_position(hamiltonian.position[0], rng)
        path.evaluate_endpoint(hamiltonian, 0, REFERENCE)
    else:
        jitter = 0.0 if rung == ladder.rung_count - 1 else STEP_SIZE_JITTER * (2.0 * draw_uniform(rng) - 1.0)
        step_size = tuning.step_sizes[rung, 0] * (1.0 + jitter)
        depth_limit = windows.get_depth_limit(
            ladder.scan_count, schedule.last_round_end, DEFAULT_ADAPTATION.depth_limit
        )
        max_depth = kernel.nuts.max_depth
        if 0 < rung < ladder.rung_count - 1:
            max_depth = min(max_depth, tuning.max_depth[0])
        nuts = Nuts(max_depth, *kernel.nuts[1:])
        transition = nuts.take_transition(hamiltonian, 0, step_size, depth_limit, rng)
        if ladder.scan_count < schedule.adaptation:
            tuning.adapt_step_size(rung, transition.acceptance, schedule.target_acceptance)
            record_displacement(kernel, hamiltonian, transition, rung)
    point_index, gradient_count = transition.point_index, transition.steps
    if rung > 0 and tuning.proposal.dimension > 0:
        point_index = jump_replica(tuning.proposal, hamiltonian, point_index, rung, ladder.rung_count, rng)
        gradient_count += 1
    path.complete_point(hamiltonian, point_index)
    store_replica(kernel, hamiltonian, point_index, rung)
    if ladder.scan_count < schedule.last_round_end:  # the components are evenly spaced over the rounds
        progress = ladder.scan_count * COMPONENTS_PER_RUNG
        if progress % schedule.last_round_end < COMPONENTS_PER_RUNG:
            fit_component(
                tuning.proposal, hamiltonian, point_index, rung, progress // schedule.last_round_end
            )
    return TransitionInfo(point_index, *transition[1:4], gradient_count, transition.outcome)


def record_displacement(
    kernel: Tempering, hamiltonian: Hamiltonian, transition: TransitionInfo, rung: int
) -> None:
    """Add the move from the replica of `rung` to the end of `transition` to that rung's ring buffers."""
    tuning, metric, beta = kernel.tuning, hamiltonian.metric, kernel.path.beta[0]
    old, end = kernel.ladder.vectors[rung], transition.point_index
    tuning.step_counts[rung] += transition.steps
    if hamiltonian.position[end, 0] != old[POSITION, 0]:
        row = tuning.window_counts[rung] % WINDOW_CAPACITY
        tuning.window_counts[rung] += 1
        for i in independent_range(metric.dimension):
            old_gradient = (1.0 - beta) * old[REFERENCE, i] + (beta * old[POSTERIOR, i] if rung > 0 else 0.0)
            tuning.displacements[rung, row, i] = hamiltonian.position[end, i] - old[POSITION, i]
            tuning.gradient_changes[rung, row, i] = hamiltonian.gradient[end, i] - old_gradient


def finish_round(kernel: Tempering, hamiltonian: Hamiltonian, rng: Rng) -> None:
    """Fit the metrics, respace the ladder, and widen a Student t reference."""
    ladder, tuning, dimension = kernel.ladder, kernel.tuning, hamiltonian.metric.dimension
    if kernel.schedule.fits_metric:
        for rung in range(ladder.rung_count):
            fit_rung_metric(tuning, rung, dimension, kernel.schedule.gradient_cost, rng)
        copy_metric(tuning.get_metric(ladder.rung_count - 1, dimension), hamiltonian.metric)
    retune_ladder(ladder, tuning)
    reset_swap_statistics(ladder)
    # The last round keeps the reference, since no later one would adapt the ladder to the change.
    if not kernel.path.reference.is_prior and ladder.scan_count < kernel.schedule.last_round_end:
        widen_reference(kernel)


def widen_reference(kernel: Tempering) -> None:
    """Scale the Student t reference to cover the posterior's replica, and evaluate it at every replica."""
    ladder, reference = kernel.ladder, kernel.path.reference
    for i in range(len(reference.scale)):
        reference.scale[i] = max(MIN_REFERENCE_SCALE, abs(ladder.vectors[ladder.rung_count - 1, POSITION, i]))
    for rung in range(ladder.rung_count):
        vectors, value = ladder.vectors[rung], ladder.log_densities[rung, REFERENCE : REFERENCE + 1]
        reference.evaluate_density(vectors[POSITION], vectors[REFERENCE], value)


def copy_metric(source: Metric, destination: Metric) -> None:
    assign_scaled(destination.scale, 1.0, source.scale)
    destination.ranks[0] = source.rank
    for k in range(source.rank):
        assign_scaled(destination.rows[k], 1.0, source.rows[k])
        destination.stretch[k] = source.stretch[k]
