"""Adapts the step size toward a target acceptance rate."""

from typing import NamedTuple

from stanlite.dsl import exp, log
from stanlite.mcmc.adaptation.options import StepSizeOptions
from stanlite.mcmc.hamiltonian import Hamiltonian, draw_momentum, find_free_point, take_leapfrog_step
from stanlite.mcmc.vectors import Buffer, Rng

MIN_STEP_SIZE, MAX_STEP_SIZE = 1e-100, 1e10
SEARCH_ACCEPTANCE = 0.8  # of one leapfrog step, in the search for the initial step size
MAX_LOG_DECREASE = 2.0  # in one update


class StepSize(NamedTuple):
    value: float
    target: float  # the target acceptance rate
    reversals: float  # how often the acceptance rate has crossed the target
    too_small: bool  # whether the latest acceptance rate was above the target


def find_initial_step_size(
    hamiltonian: Hamiltonian, point_index: int, momenta: Buffer, step_size: float, rng: Rng
) -> float:
    """Double or halve `step_size`, to the largest at which one leapfrog step exceeds SEARCH_ACCEPTANCE."""
    start_energy = draw_momentum(hamiltonian, point_index, momenta[0], rng)
    previous_factor = 0.0
    while MIN_STEP_SIZE < step_size < MAX_STEP_SIZE:
        energy, _ = take_leapfrog_step(
            hamiltonian, step_size, point_index, momenta[0], find_free_point(point_index), momenta[1]
        )
        factor = 2.0 if start_energy - energy > log(SEARCH_ACCEPTANCE) else 0.5
        if factor * previous_factor == 1.0:
            return step_size * min(factor, 1.0)
        previous_factor = factor
        step_size *= factor
    return step_size


def update_step_size(step: StepSize, acceptance: float) -> StepSize:
    """Return `step` after a Robbins-Monro update for `acceptance`, with Kesten's rule for the gain.

    The rejection rate grows as the square of the step size, so at full gain this is Newton's method on its
    log. Unlike dual averaging it converges, so the acceptance rate while sampling matches the target.
    """
    too_small = acceptance > step.target
    reversals = step.reversals + (0.0 if too_small == step.too_small else 1.0)
    change = (acceptance - step.target) / (2.0 * (1.0 - step.target) * (1.0 + reversals))
    value = min(max(step.value * exp(max(change, -MAX_LOG_DECREASE)), MIN_STEP_SIZE), MAX_STEP_SIZE)
    return StepSize(value, step.target, reversals, too_small)


def reset_gain(step: StepSize, reversals: float) -> StepSize:
    """Return `step` with at most `reversals` reversals, which raises the gain after a change of metric."""
    return StepSize(step.value, step.target, min(step.reversals, reversals), step.too_small)


def raise_target_acceptance(step: StepSize, options: StepSizeOptions) -> StepSize:
    """Return `step` with its target rejection rate multiplied by `options.rejection_factor`."""
    target = min(1.0 - options.rejection_factor * (1.0 - step.target), options.max_target_acceptance)
    return StepSize(step.value, max(step.target, target), step.reversals, step.too_small)
