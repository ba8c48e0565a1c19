"""Moves an initial point that is far from the posterior toward it, by L-BFGS.

Far out, any leapfrog step changes the energy by more than a sampler tolerates. The optimizer stops short of
the mode, which in a hierarchical model lies deep in a funnel: it accepts an iterate only for a large gain.
"""

from stanlite.dsl import Result, empty, full, outlined, sqrt
from stanlite.mcmc.adaptation.options import InitializationOptions
from stanlite.mcmc.hamiltonian import Hamiltonian
from stanlite.mcmc.lbfgs import HISTORY_SIZE, compute_direction, search_line, store_pair


@outlined(Result(int))
def optimize_initial_point(hamiltonian: Hamiltonian, start: int, options: InitializationOptions) -> int:
    """Return the index of the last iterate that gained enough log density, or `start` if none did."""
    width = hamiltonian.position.shape[1]
    history, direction = full((HISTORY_SIZE, 2, width), 0.0, (0, 1, 2)), empty((width,))
    accepted = current = start
    min_gain = options.min_gain + options.min_gain_per_dimension * hamiltonian.metric.dimension
    count, stalled_count, trust_radius = 0, 0, 1.0
    for _ in range(options.max_iterations):
        compute_direction(history, count, hamiltonian.gradient[current], direction)
        new, _ = search_line(hamiltonian, current, accepted, direction, trust_radius, count > 0)
        has_gained = hamiltonian.log_density[new, 0] > hamiltonian.log_density[accepted, 0] + min_gain
        stalled_count = 0 if has_gained else stalled_count + 1
        if (new == current and count == 0) or stalled_count == options.max_stalled_iterations:
            break
        count, distance_squared = store_pair(history, count, hamiltonian, current, new)
        trust_radius = max(2.0 * sqrt(distance_squared), 1.0)
        accepted, current = new if has_gained else accepted, new
    return accepted
