"""Random-walk Metropolis, on all coordinates at once or on one at a time."""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import INF, NAN
from stanlite.mcmc.adaptation.schedules import Monitor
from stanlite.mcmc.algorithm import KernelContext, Statistics, TransitionKernel
from stanlite.mcmc.hamiltonian import (
    COMPLETE,
    OUT_OF_DOMAIN,
    Hamiltonian,
    TransitionInfo,
    draw_acceptance,
    draw_momentum,
    evaluate_gradient,
    find_free_point,
)
from stanlite.mcmc.metric import apply_metric_factor
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded, allocate_padded_rows, assign_scaled

ACCEPTANCE_RANGE = (0.2, 0.6)  # a coordinate whose acceptance rate lies outside has its width corrected


def accept_or_reject(hamiltonian: Hamiltonian, start: int, end: int, rng: Rng) -> TransitionInfo:
    """Accept or reject a symmetric proposal, which is already in the position of `end`."""
    is_in_domain = evaluate_gradient(hamiltonian, end)
    log_ratio = hamiltonian.log_density[end, 0] - hamiltonian.log_density[start, 0] if is_in_domain else -INF
    is_accepted, probability = draw_acceptance(log_ratio, rng)
    return TransitionInfo(
        end if is_accepted else start, probability, NAN, 0, 1, COMPLETE if is_in_domain else OUT_OF_DOMAIN
    )


class RandomWalk(NamedTuple):
    """Proposes N(x, ε²M⁻¹)."""

    momenta: Buffer

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        noise, end = self.momenta[0], find_free_point(start)
        draw_momentum(hamiltonian, start, noise, rng)

        def write_proposal(i: int, value: float) -> float:
            hamiltonian.position[end, i] = (
                hamiltonian.position[start, i] + step_size * hamiltonian.metric.scale[i] * value
            )
            return 0.0

        apply_metric_factor(hamiltonian.metric, lambda i: noise[i], write_proposal)
        return accept_or_reject(hamiltonian, start, end, rng)

    def get_state_views(self, dimension: int, include_warmup: bool) -> dict[str, np.ndarray]:
        return {}

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        return {}


class CoordinatewiseWalk(NamedTuple):
    """Proposes for each coordinate in turn, with a width of ε times its scale."""

    correction: float
    momenta: Buffer
    tallies: Buffer  # in this window: each coordinate's summed acceptance, then the sweep count

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        size, noise = hamiltonian.metric.dimension, self.momenta[0]
        draw_momentum(hamiltonian, start, noise, rng)
        point, acceptance, outcome = start, 0.0, COMPLETE
        for i in range(size):
            end = find_free_point(start, point)
            assign_scaled(hamiltonian.position[end], 1.0, hamiltonian.position[point])
            hamiltonian.position[end, i] += step_size * hamiltonian.metric.scale[i] * noise[i]
            transition = accept_or_reject(hamiltonian, point, end, rng)
            point, acceptance, outcome = (
                transition.point_index,
                acceptance + transition.acceptance,
                max(outcome, transition.outcome),
            )
            self.tallies[i] += transition.acceptance
        self.tallies[size] += 1.0
        return TransitionInfo(point, acceptance / size, NAN, 0, size, outcome)

    def get_state_views(self, dimension: int, include_warmup: bool) -> dict[str, np.ndarray]:
        return {"coordinate_acceptance": self.tallies} if include_warmup else {}

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        return {}


def correct_widths(kernel: CoordinatewiseWalk, hamiltonian: Hamiltonian, monitor: Monitor) -> None:
    rates = kernel.tallies[:-1] / kernel.tallies[-1]
    hamiltonian.metric.scale[: len(rates)] *= 1 + kernel.correction * np.sign(
        rates - rates.clip(*ACCEPTANCE_RANGE)
    )
    kernel.tallies[:] = 0


def create_metropolis(
    context: KernelContext, coordinatewise: bool, width_correction: float
) -> TransitionKernel:
    momenta = allocate_padded_rows(2, context.dimension)
    if coordinatewise:
        return CoordinatewiseWalk(width_correction, momenta, allocate_padded(context.dimension + 1))
    return RandomWalk(momenta)
