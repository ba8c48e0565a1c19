"""Adaptation within one chain: it observes transitions, and tunes the step size, transform and metric."""

from typing import NamedTuple

import numpy as np

from stanlite.density.interface import Density
from stanlite.dsl import independent_range, sqrt
from stanlite.mcmc.adaptation import fisher, windows
from stanlite.mcmc.adaptation.coordinates import CoordinateTransform
from stanlite.mcmc.adaptation.metric_rank import choose_subspace_size, get_max_rank
from stanlite.mcmc.adaptation.options import AdaptationOptions
from stanlite.mcmc.adaptation.step_size import StepSize, raise_target_acceptance, reset_gain, update_step_size
from stanlite.mcmc.hamiltonian import DIVERGED, Hamiltonian, TransitionInfo, update_force
from stanlite.mcmc.metric import estimate_step_cost
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded_rows, assign_scaled


class Warmup(NamedTuple):
    """The settings of adaptation, and its ring buffers of draws."""

    iterations: int  # 0 disables adaptation
    last_fit: int  # 0 keeps the metric fixed
    max_rank: int
    gradient_cost: float
    transform: CoordinateTransform
    positions: Buffer
    gradients: Buffer
    transform_outputs: Buffer
    options: AdaptationOptions


class AdaptationState(NamedTuple):
    step: StepSize
    draw_count: int  # draws written to the ring buffers
    next_metric_fit: int  # of the metric
    next_transform_fit: int
    work: float  # operations spent on draws since correlations were last fitted


def create_warmup(
    density: Density, iterations: int, metric: str, transform: CoordinateTransform, options: AdaptationOptions
) -> Warmup:
    last_fit = 0 if metric == "unit_e" else windows.get_last_fit(iterations, options.windows)
    capacity = windows.get_window_capacity(last_fit, options.windows)
    max_rank = get_max_rank(density.dimension, metric, options.metric)
    cost = np.inf if metric == "dense_e" else float(density.cost)
    positions, gradients = allocate_padded_rows(2 * capacity, density.dimension).reshape(2, capacity, -1)
    outputs = np.zeros((capacity, transform.output_count))
    return Warmup(iterations, last_fit, max_rank, cost, transform, positions, gradients, outputs, options)


def create_adaptation_state(warmup: Warmup, step_size: float, target_acceptance: float) -> AdaptationState:
    step = StepSize(step_size, target_acceptance, 0.0, True)
    return AdaptationState(step, 0, warmup.options.windows.first_fit, warmup.transform.first_fit, 0.0)


def replace_step_size(state: AdaptationState, step_size: float) -> AdaptationState:
    """Return `state` with another step size."""
    return AdaptationState(StepSize(step_size, *state.step[1:]), *state[1:])


def initialize_scales(hamiltonian: Hamiltonian, point_index: int) -> None:
    """Set the metric's scales before there are draws: small along coordinates with a large gradient."""
    for i in independent_range(hamiltonian.metric.dimension):
        hamiltonian.metric.scale[i] = 1.0 / sqrt(max(abs(hamiltonian.gradient[point_index, i]), 1.0))


def adapt_step_size(warmup: Warmup, step: StepSize, transition: TransitionInfo, iteration: int) -> StepSize:
    """Return `step` updated for `transition`, which completed `iteration` iterations."""
    step, options = update_step_size(step, transition.acceptance), warmup.options.step_size
    if transition.outcome == DIVERGED and iteration > options.transient_fraction * warmup.iterations:
        step = raise_target_acceptance(step, options)
    return step


def store_draw(warmup: Warmup, hamiltonian: Hamiltonian, point_index: int, draw_count: int) -> None:
    """Copy a point to the ring buffers, which have received `draw_count` draws."""
    row = draw_count % len(warmup.positions)
    assign_scaled(warmup.positions[row], 1.0, hamiltonian.position[point_index])
    assign_scaled(warmup.gradients[row], 1.0, hamiltonian.gradient[point_index])
    assign_scaled(warmup.transform_outputs[row], 1.0, hamiltonian.transform_outputs[point_index])


def fit_geometry(
    warmup: Warmup,
    state: AdaptationState,
    hamiltonian: Hamiltonian,
    point_index: int,
    iteration: int,
    rng: Rng,
) -> AdaptationState:
    """Fit the transform if it is due, and then the metric. Too few draws or too little work skips both."""
    step, draw_count, _, next_transform_fit, work = state
    metric, options = hamiltonian.metric, warmup.options
    length = windows.get_window_length(draw_count, len(warmup.positions), options.windows)
    factor = options.metric.last_budget_factor if iteration == warmup.last_fit else 1.0
    budget = factor * options.metric.budget_fraction * work
    size = choose_subspace_size(metric, warmup.max_rank, length, budget, options.metric)
    if draw_count >= length and (size > 0 or metric.rank == 0):
        window = fisher.Window(warmup.positions, warmup.gradients, draw_count, length)
        if iteration >= next_transform_fit:
            next_transform_fit = warmup.transform.fit_parameters(
                hamiltonian, window, warmup.transform_outputs, point_index, iteration, next_transform_fit, rng
            )
        fisher.fit_metric(metric, window, size, warmup.gradient_cost, rng)
        update_force(hamiltonian, point_index)
        step = reset_gain(step, iteration / options.step_size.iterations_per_reversal)
        work = work if size == 0 else 0.0
    next_fit = windows.get_next_fit(iteration, warmup.last_fit, options.windows)
    return AdaptationState(step, draw_count, next_fit, next_transform_fit, work)


def update_adaptation(
    warmup: Warmup,
    state: AdaptationState,
    hamiltonian: Hamiltonian,
    transition: TransitionInfo,
    has_moved: bool,
    iteration: int,
    rng: Rng,
) -> AdaptationState:
    """Return `state` updated for `transition`, which completed `iteration` iterations."""
    step, draw_count, next_fit, next_transform_fit, work = state
    step, metric = adapt_step_size(warmup, step, transition, iteration), hamiltonian.metric
    if has_moved:
        store_draw(warmup, hamiltonian, transition.point_index, draw_count)
        draw_count += 1
    if iteration <= warmup.last_fit:
        work += transition.steps * (warmup.gradient_cost + estimate_step_cost(metric.dimension, metric.rank))
    state = AdaptationState(step, draw_count, next_fit, next_transform_fit, work)
    if next_fit <= iteration <= warmup.last_fit:
        state = fit_geometry(warmup, state, hamiltonian, transition.point_index, iteration, rng)
    return state
