"""Langevin proposals on a manifold (Girolami and Calderhead 2011), simplified or in full.

Both propose N(x + (ε²/2)·G⁻¹(g - c), ε²G⁻¹). The simplified form has c = 0. The full one has
c = Σ ∂G/∂x[k]·G⁻¹·e[k], which makes π the diffusion's stationary distribution (Xifara et al. 2014).
"""

from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import INF, NAN, Array, independent_range, sqrt
from stanlite.mcmc.algorithm import KernelContext, Statistics
from stanlite.mcmc.hamiltonian import (
    COMPLETE,
    SINGULAR,
    Hamiltonian,
    TransitionInfo,
    draw_acceptance,
    draw_momentum,
    find_free_point,
)
from stanlite.mcmc.kernels.riemannian_metric import (
    Geometry,
    create_geometry,
    evaluate_point,
    find_cache_slot,
    keep_eigenvalue,
)
from stanlite.mcmc.vectors import Buffer, Rng, add_scaled, allocate_padded_rows, dot


class Langevin(NamedTuple):
    geometry: Geometry
    momenta: Buffer

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        geometry, size = self.geometry, hamiltonian.metric.dimension
        noise, displacement, work = [self.momenta[row, :size] for row in range(3)]
        slot, end = find_cache_slot(geometry, hamiltonian, start), find_free_point(start)
        draw_momentum(hamiltonian, start, self.momenta[0], rng)
        geometry.multiply_vector(slot, lambda weight: step_size / sqrt(weight), noise, displacement)
        add_drift(geometry, slot, hamiltonian, start, step_size, work, displacement)
        for i in independent_range(size):
            hamiltonian.position[end, i] = (
                hamiltonian.position[start, i] + hamiltonian.metric.scale[i] * displacement[i]
            )

        outcome, log_ratio = evaluate_point(geometry, 1 - slot, hamiltonian, end), -INF
        if outcome == COMPLETE:
            add_drift(
                geometry, 1 - slot, hamiltonian, end, step_size, work, displacement
            )  # now minus the reverse noise
            forward_term = geometry.compute_log_determinant(slot) - dot(noise, noise)
            reverse_term = geometry.compute_log_determinant(1 - slot) - geometry.compute_quadratic_form(
                1 - slot, keep_eigenvalue, displacement
            ) / (step_size * step_size)
            log_ratio = (
                hamiltonian.log_density[end, 0]
                - hamiltonian.log_density[start, 0]
                + 0.5 * (reverse_term - forward_term)
            )
        is_accepted, probability = draw_acceptance(log_ratio, rng)
        return TransitionInfo(end if is_accepted else start, probability, NAN, 0, 1, outcome)

    def get_state_views(self, dimension: int, include_warmup: bool) -> dict[str, np.ndarray]:
        return {}

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        return {"singular_metric": recorded["outcome"] == SINGULAR}


def add_drift(
    geometry: Geometry,
    slot: int,
    hamiltonian: Hamiltonian,
    point: int,
    step_size: float,
    work: Array,
    out: Array,
) -> None:
    size, vectors, weights = len(out), geometry.vectors[slot], geometry.weights[slot]
    for i in independent_range(size):
        work[i] = hamiltonian.metric.scale[i] * hamiltonian.gradient[point, i]
    for i in range(size):
        component = dot(vectors[i], work)
        if geometry.derivatives is not None:
            for k in range(size):
                for j in independent_range(size):
                    component -= geometry.derivatives[slot, k, i, j] * vectors[j, k] / weights[j]
        add_scaled(out, 0.5 * step_size * step_size * component / weights[i], vectors[i])


def create_langevin(use_derivatives: bool, context: KernelContext, **tensor_options: Any) -> Langevin:
    return Langevin(
        create_geometry(context, use_derivatives, **tensor_options),
        allocate_padded_rows(3, context.dimension),
    )
