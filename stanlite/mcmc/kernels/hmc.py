"""Hamiltonian Monte Carlo with a static trajectory length, and its one-step case, the Langevin algorithm."""

import math
from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import INF, ceil, draw_uniform, integer, real
from stanlite.mcmc.algorithm import KernelContext, Statistics
from stanlite.mcmc.hamiltonian import (
    COMPLETE,
    DIVERGED,
    MAX_ENERGY_ERROR,
    OUT_OF_DOMAIN,
    Hamiltonian,
    TransitionInfo,
    draw_acceptance,
    draw_momentum,
    find_free_point,
    take_leapfrog_step,
)
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded_rows

MAX_STEPS = 1024  # unless the user sets num_steps


class TrajectoryLength(NamedTuple):
    """A trajectory's step count. Depending on the position would break detailed balance."""

    steps: int  # 0 to derive it from `time`
    time: Buffer  # its one element may be tuned
    jitter: bool

    def draw_step_count(self, step_size: float, depth_limit: int, rng: Rng) -> int:
        max_steps = self.steps
        if max_steps == 0:
            max_steps = integer(min(ceil(self.time[0] / step_size), real(min(1 << depth_limit, MAX_STEPS))))
        return 1 + integer(draw_uniform(rng) * max_steps) if self.jitter else max_steps


def create_trajectory_length(
    num_steps: int | None, int_time: float | None, jitter_steps: bool
) -> TrajectoryLength:
    """`int_time` defaults to half a period on a standard normal, which jitter reduces to a quarter."""
    return TrajectoryLength(num_steps or 0, np.array([int_time or math.pi]), jitter_steps)


def compute_hamiltonian_statistics(recorded: Statistics) -> Statistics:
    outcome = recorded["outcome"]
    return {"energy": recorded["energy"], "diverging": (outcome == DIVERGED) | (outcome == OUT_OF_DOMAIN)}


class Hmc(NamedTuple):
    length: TrajectoryLength
    momenta: Buffer

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        step_count = self.length.draw_step_count(step_size, depth_limit, rng)
        energy = start_energy = draw_momentum(hamiltonian, start, self.momenta[0], rng)
        point, steps, outcome = start, 0, COMPLETE
        # Only an energy that is not finite ends a trajectory early, because its reverse would end there too.
        while steps < step_count and energy < INF:
            end, row = find_free_point(start, point), steps & 1
            energy, is_in_domain = take_leapfrog_step(
                hamiltonian, step_size, point, self.momenta[row], end, self.momenta[1 - row]
            )
            point, steps = end, steps + 1
            if energy - start_energy > MAX_ENERGY_ERROR:
                outcome = DIVERGED if is_in_domain else OUT_OF_DOMAIN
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
        return {}

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        return compute_hamiltonian_statistics(recorded)


def create_hmc(context: KernelContext, **length: Any) -> Hmc:
    return Hmc(create_trajectory_length(**length), allocate_padded_rows(2, context.dimension))
