"""The compiled loop of one chain."""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import Array, draw_uniform, independent_range
from stanlite.mcmc.adaptation.initialization import optimize_initial_point
from stanlite.mcmc.adaptation.step_size import find_initial_step_size
from stanlite.mcmc.adaptation.warmup import (
    AdaptationState,
    Warmup,
    initialize_scales,
    replace_step_size,
    update_adaptation,
)
from stanlite.mcmc.adaptation.windows import get_depth_limit
from stanlite.mcmc.algorithm import TransitionKernel
from stanlite.mcmc.hamiltonian import COMPLETE, Hamiltonian, TransitionInfo, evaluate_gradient, update_force
from stanlite.mcmc.modes.jump import take_mode_transition
from stanlite.mcmc.modes.table import ModeTable
from stanlite.mcmc.vectors import Buffer, Rng, assign_scaled

STATISTICS = ("lp", "acceptance", "step_size", "energy", "depth", "steps", "outcome")


class RunSchedule(NamedTuple):
    """What to run and record. Warm-up and sampling are each thinned from their first iteration."""

    warmup: int
    thin: int
    first_row: int  # the row of warm-up or of sampling at which `draws` begins
    jitter: float  # the maximum relative perturbation of the step size, which prevents resonance
    initializes_metric: bool
    search_step: bool
    adapt_step: bool
    transitions: int = 1  # per iteration
    adapts_transitions: bool = False  # whether warm-up chooses `transitions`; if not, its iterations have one


class WarmupTrace(NamedTuple):
    """Statistics with one element for each iteration of warm-up."""

    log_density: Buffer  # in the sampler's coordinates
    acceptance: Buffer
    step_count: Buffer  # per transition
    model_log_density: Buffer  # in the model's coordinates


class Chain(NamedTuple):
    """The memory of one chain."""

    kernel: TransitionKernel
    hamiltonian: Hamiltonian
    warmup: Warmup
    schedule: RunSchedule
    model_position: Buffer  # the position in the model's coordinates, at the end of a call
    draws: Buffer
    statistics: Buffer  # a row for each of STATISTICS, and a column for each draw
    trace: WarmupTrace
    progress: Buffer  # one element: the iteration count, which other threads read
    rng: Rng
    modes: ModeTable


class ChainState(NamedTuple):
    """The state of a chain between calls. `point_index` is negative until it has an initial point."""

    iteration: int
    point_index: int
    adaptation: AdaptationState
    optimization_gain: float = 0.0  # in log density, by L-BFGS from the initial point


def allocate_trace(iteration_count: int) -> WarmupTrace:
    return WarmupTrace(*np.empty((len(WarmupTrace._fields), iteration_count)))


def advance_chain(chain: Chain, state: ChainState, candidates: Array, stop: int) -> ChainState:
    """Run until `stop` iterations are done. A new chain starts at the first valid row of `candidates`."""
    hamiltonian, schedule, warmup = chain.hamiltonian, chain.schedule, chain.warmup
    iteration, point_index, adaptation, optimization_gain = state
    if point_index < 0:
        point_index = find_initial_point(chain, candidates)
        if point_index < 0:
            return state
        if schedule.initializes_metric and warmup.options.initialization.enabled:
            initial_log_density = hamiltonian.log_density[point_index, 0]
            point_index = optimize_initial_point(hamiltonian, point_index, warmup.options.initialization)
            optimization_gain = hamiltonian.log_density[point_index, 0] - initial_log_density
        adaptation = initialize_adaptation(chain, adaptation, point_index)
    while iteration < stop:
        transition, step_size = run_iteration(chain, point_index, adaptation.step.value, iteration)
        record_iteration(chain, iteration, transition, step_size)
        iteration += 1
        if iteration <= warmup.iterations:
            has_moved = transition.point_index != point_index
            updated = update_adaptation(
                warmup, adaptation, hamiltonian, transition, has_moved, iteration, chain.rng
            )
            adaptation = replace_step_size(
                updated, updated.step.value if schedule.adapt_step else adaptation.step.value
            )
        point_index = transition.point_index
        chain.progress[0] = iteration
    write_model_position(chain, point_index, chain.model_position)
    return ChainState(iteration, point_index, adaptation, optimization_gain)


def write_model_position(chain: Chain, point_index: int, out: Array) -> float:
    """Write a point to `out` in the model's coordinates, and return its log density in them."""
    hamiltonian = chain.hamiltonian
    assign_scaled(out, 1.0, hamiltonian.position[point_index])
    outputs = hamiltonian.transform_outputs[point_index]
    log_jacobian = chain.warmup.transform.to_model_coordinates(hamiltonian, outputs, out)
    return hamiltonian.log_density[point_index, 0] - log_jacobian


def count_transitions(schedule: RunSchedule, iteration: int) -> int:
    return schedule.transitions if iteration >= schedule.warmup or schedule.adapts_transitions else 1


def run_iteration(
    chain: Chain, point_index: int, nominal_step_size: float, iteration: int
) -> tuple[TransitionInfo, float]:
    """Return the combined statistics of an iteration's transitions, and the last jittered step size."""
    schedule, warmup, rng = chain.schedule, chain.warmup, chain.rng
    transition_count = count_transitions(schedule, iteration)
    depth_limit = get_depth_limit(iteration, warmup.last_fit, warmup.options.depth_limit)
    combined, step_size = TransitionInfo(point_index, 0.0, 0.0, 0, 0, COMPLETE), nominal_step_size
    for _ in range(transition_count):
        step_size = nominal_step_size * (1.0 + schedule.jitter * (2.0 * draw_uniform(rng) - 1.0))
        transition = take_mode_transition(
            chain.modes,
            chain.kernel,
            chain.hamiltonian,
            combined.point_index,
            step_size,
            depth_limit,
            iteration >= schedule.warmup,
            rng,
        )
        combined = TransitionInfo(
            transition.point_index,
            combined.acceptance + transition.acceptance / transition_count,
            transition.energy,
            max(combined.depth, transition.depth),
            combined.steps + transition.steps,
            transition.outcome if combined.outcome == COMPLETE else combined.outcome,
        )
    return combined, step_size


def find_initial_point(chain: Chain, candidates: Array) -> int:
    """Put the first of `candidates` with a finite density and gradient in point 0. Return 0, or -1 if none.

    Taking the best of several would send all chains to one basin, and hide other modes from R-hat.
    """
    hamiltonian, point_index = chain.hamiltonian, -1
    for k in range(len(candidates)):
        assign_scaled(hamiltonian.position[0, : candidates.shape[1]], 1.0, candidates[k])
        chain.warmup.transform.from_model_coordinates(hamiltonian, 0)
        if evaluate_gradient(hamiltonian, 0):
            zero_if_finite = 0.0 * hamiltonian.log_density[0, 0]
            for i in independent_range(candidates.shape[1]):
                zero_if_finite += 0.0 * hamiltonian.gradient[0, i]
            if zero_if_finite == 0.0:
                point_index = 0
                break
    return point_index


def initialize_adaptation(chain: Chain, adaptation: AdaptationState, point_index: int) -> AdaptationState:
    """Choose the initial metric, and return `adaptation` with the initial step size."""
    hamiltonian, step_size = chain.hamiltonian, adaptation.step.value
    if chain.schedule.initializes_metric:
        initialize_scales(hamiltonian, point_index)
    update_force(hamiltonian, point_index)
    if chain.schedule.search_step:
        step_size = find_initial_step_size(
            hamiltonian, point_index, chain.kernel.momenta, step_size, chain.rng
        )
    return replace_step_size(adaptation, step_size)


def record_iteration(chain: Chain, iteration: int, transition: TransitionInfo, step_size: float) -> None:
    """Write `transition` to the trace during warm-up, and to the draws unless it is thinned out."""
    schedule, trace = chain.schedule, chain.trace
    point_index, acceptance, energy, depth, step_count, outcome = transition
    is_warmup = iteration < schedule.warmup
    if is_warmup:
        trace.model_log_density[iteration] = write_model_position(chain, point_index, chain.model_position)
        trace.log_density[iteration] = chain.hamiltonian.log_density[point_index, 0]
        trace.acceptance[iteration] = acceptance
        trace.step_count[iteration] = step_count / count_transitions(schedule, iteration)
    phase_iteration = iteration if is_warmup else iteration - schedule.warmup
    if phase_iteration % schedule.thin == 0 and len(chain.draws) > 0:
        row = phase_iteration // schedule.thin - schedule.first_row
        lp = write_model_position(chain, point_index, chain.draws[row])
        for k, value in enumerate((lp, acceptance, step_size, energy, depth, step_count, outcome)):
            chain.statistics[k, row] = value
