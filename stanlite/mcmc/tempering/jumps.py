"""An independence Metropolis move within a rung, from a kernel density estimate of warm-up's replicas.

Where a narrow mode takes over from a wide one, replicas cross between them only by finding the narrow one,
however close the temperatures are. The estimate spans a rung and its neighbours, so it covers both.
"""

from typing import NamedTuple

from stanlite.dsl import INF, Array, draw_uniform, exp, independent_range, integer, log, outlined, sqrt
from stanlite.mcmc.hamiltonian import Hamiltonian, draw_acceptance, evaluate_gradient, find_free_point
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded, assign_scaled, fill_normal

MAX_DIMENSION = 8  # above it, a kernel density estimate from so few points is rarely accepted
COMPONENTS_PER_RUNG = 32
DIFFERENCE_STEP = 1e-3  # for the curvature, relative to the metric's scale
MAX_WIDTH = 4.0  # of a component, relative to the metric's scale


class KernelDensity(NamedTuple):
    """An equal mixture of diagonal normals for each rung. Above MAX_DIMENSION it has no coordinates."""

    centres: Buffer  # by rung, coordinate and component
    inverse_widths: Buffer  # likewise; the reciprocals of standard deviations
    scratch: Buffer  # two rows

    @property
    def dimension(self) -> int:
        return self.centres.shape[1]

    def draw_position(self, first: int, stop: int, out: Array, rng: Rng) -> None:
        """Write a draw from the mixtures of the rungs `first` to `stop - 1` to `out`."""
        rung = first + integer(draw_uniform(rng) * (stop - first))
        index = integer(draw_uniform(rng) * COMPONENTS_PER_RUNG)
        fill_normal(out[: self.dimension], self.scratch[0], rng)
        for i in range(self.dimension):
            out[i] = self.centres[rung, i, index] + out[i] / self.inverse_widths[rung, i, index]

    def compute_log_density(self, first: int, stop: int, position: Array) -> float:
        """Return the log density of `draw_position` at `position`, up to a constant; -inf on underflow."""
        squares, heights, total = self.scratch[0], self.scratch[1], 0.0
        for rung in range(first, stop):
            for k in independent_range(len(squares)):
                squares[k], heights[k] = 0.0, 1.0
            for i in range(self.dimension):
                centres, inverse_widths = self.centres[rung, i], self.inverse_widths[rung, i]
                for k in independent_range(len(squares)):
                    z = (position[i] - centres[k]) * inverse_widths[k]
                    squares[k] += z * z
                    heights[k] *= inverse_widths[k]
            for k in independent_range(len(squares)):
                total += heights[k] * exp(-0.5 * squares[k])
        return log(total) if total > 0.0 else -INF


def create_kernel_density(dimension: int, max_rung_count: int) -> KernelDensity:
    """Return mixtures of standard normals."""
    shape = max_rung_count, dimension if dimension <= MAX_DIMENSION else 0, COMPONENTS_PER_RUNG
    density = KernelDensity(
        allocate_padded(*shape), allocate_padded(*shape), allocate_padded(2, COMPONENTS_PER_RUNG)
    )
    density.inverse_widths[:] = 1.0
    return density


@outlined(None)
def fit_component(
    proposal: KernelDensity, hamiltonian: Hamiltonian, point_index: int, rung: int, index: int
) -> None:
    """Centre component `index` of `rung` on a point, with widths from the Hessian's diagonal there."""
    position, probe = hamiltonian.position[point_index], find_free_point(point_index)
    for i in range(proposal.dimension):
        scale = hamiltonian.metric.scale[i]
        assign_scaled(hamiltonian.position[probe], 1.0, position)
        hamiltonian.position[probe, i] += DIFFERENCE_STEP * scale
        inverse_width = 1.0 / scale
        if evaluate_gradient(hamiltonian, probe):
            change = hamiltonian.gradient[point_index, i] - hamiltonian.gradient[probe, i]
            if 0.0 < change < INF:
                inverse_width = max(sqrt(change / (DIFFERENCE_STEP * scale)), 1.0 / (MAX_WIDTH * scale))
        proposal.centres[rung, i, index], proposal.inverse_widths[rung, i, index] = position[i], inverse_width


def jump_replica(
    proposal: KernelDensity, hamiltonian: Hamiltonian, start: int, rung: int, rung_count: int, rng: Rng
) -> int:
    """Return the point after a move from the point `start`. `rung` must be positive."""
    first, stop, end = rung - 1, min(rung + 2, rung_count), find_free_point(start)
    proposal.draw_position(first, stop, hamiltonian.position[end], rng)
    if not evaluate_gradient(hamiltonian, end):
        return start

    def compute_log_weight(point_index: int) -> float:
        log_proposal = proposal.compute_log_density(first, stop, hamiltonian.position[point_index])
        return hamiltonian.log_density[point_index, 0] - log_proposal

    return end if draw_acceptance(compute_log_weight(end) - compute_log_weight(start), rng)[0] else start
