"""The densities q^(1 - β)·p^β between a reference q and the posterior p.

The reference is the target's prior if it has one. Otherwise it is a normalized product of Student t
densities with 2 degrees of freedom, centred at the origin, whose tails cover every mode.
"""

from typing import NamedTuple

import numpy as np

from stanlite.density.interface import call_evaluator
from stanlite.dsl import INF, Array, check_or_abort, draw_uniform, independent_range, log, sqrt
from stanlite.mcmc.algorithm import KernelContext
from stanlite.mcmc.hamiltonian import POINT_COUNT, Hamiltonian
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded, allocate_padded_rows, assign_scaled

REFERENCE, POSTERIOR = range(2)  # the endpoints of the path
MIN_REFERENCE_SCALE = 2.0  # the default radius of initial points


class Reference(NamedTuple):
    """The evaluator of the prior if `is_prior`, and otherwise the Student t density with `scale`."""

    prior_flag: Buffer  # one element; checkpoints restore it, so a run never changes its reference
    address: int  # 0 if the target has no prior
    context: int
    scale: Buffer

    @property
    def is_prior(self) -> bool:
        return self.prior_flag[0] != 0

    def evaluate_density(self, position: Array, gradient: Array, log_density: Array) -> bool:
        """Write `gradient` and `log_density[0]`, and return whether `position` is in the domain."""
        if self.is_prior:
            check_or_abort(
                self.address != 0, "the run was tempered from a prior that the model does not provide"
            )
            return call_evaluator(self.address, self.context, position, gradient, log_density)
        total = 0.0
        for i in independent_range(len(self.scale)):
            z = position[i] / self.scale[i]
            base = 2.0 + z * z
            gradient[i] = -3.0 * z / (base * self.scale[i])
            total -= log(self.scale[i] * base * sqrt(base))
        log_density[0] = total
        return True

    def draw_position(self, position: Array, rng: Rng) -> None:
        """Write an independent draw of the Student t density to `position`, by its quantile function."""
        for i in range(len(self.scale)):
            uniform = max(draw_uniform(rng), 2.0**-53)
            position[i] = self.scale[i] * (2.0 * uniform - 1.0) / sqrt(2.0 * uniform * (1.0 - uniform))


class GeometricPath(NamedTuple):
    """A `DensityPath`. It keeps both endpoints' densities for each point, so a swap evaluates nothing."""

    reference: Reference
    beta: Buffer  # its one element is the current inverse temperature
    gradients: Buffer  # by point and endpoint
    log_densities: Buffer  # by point and endpoint; -inf outside the domain

    def evaluate_gradient(self, hamiltonian: Hamiltonian, point_index: int) -> bool:
        """Evaluate the tempered density. An endpoint whose weight is 0 is left to `complete_point`."""
        if self.beta[0] < 1.0 and not self.evaluate_endpoint(hamiltonian, point_index, REFERENCE):
            return False
        if self.beta[0] > 0.0 and not self.evaluate_endpoint(hamiltonian, point_index, POSTERIOR):
            return False
        self.combine_endpoints(hamiltonian, point_index)
        return True

    def complete_point(self, hamiltonian: Hamiltonian, point_index: int) -> None:
        """Evaluate the endpoint that `evaluate_gradient` omits, if any."""
        if self.beta[0] == 0.0:
            self.evaluate_endpoint(hamiltonian, point_index, POSTERIOR)
        if self.beta[0] == 1.0:
            self.evaluate_endpoint(hamiltonian, point_index, REFERENCE)

    def evaluate_endpoint(self, hamiltonian: Hamiltonian, point_index: int, endpoint: int) -> bool:
        """Evaluate one endpoint's density at a point, and return whether the point is in its domain."""
        position, gradient = hamiltonian.position[point_index], self.gradients[point_index, endpoint]
        value = self.log_densities[point_index, endpoint : endpoint + 1]
        if endpoint == REFERENCE:
            is_in_domain = self.reference.evaluate_density(position, gradient, value)
        else:
            is_in_domain = call_evaluator(hamiltonian.address, hamiltonian.context, position, gradient, value)
        if not (is_in_domain and abs(value[0]) < INF):
            value[0] = -INF
        return is_in_domain

    def combine_endpoints(self, hamiltonian: Hamiltonian, point_index: int) -> None:
        """Write the tempered log density and gradient of a point to `hamiltonian`."""
        beta, gradient = self.beta[0], hamiltonian.gradient[point_index]
        gradients, values = self.gradients[point_index], self.log_densities[point_index]
        if 0.0 < beta < 1.0:
            for i in independent_range(len(gradient)):
                gradient[i] = (1.0 - beta) * gradients[REFERENCE, i] + beta * gradients[POSTERIOR, i]
            value = (1.0 - beta) * values[REFERENCE] + beta * values[POSTERIOR]
        else:  # the other endpoint may not be finite
            endpoint = REFERENCE if beta == 0.0 else POSTERIOR
            assign_scaled(gradient, 1.0, gradients[endpoint])
            value = values[endpoint]
        hamiltonian.log_density[point_index, 0] = value


def create_path(context: KernelContext) -> GeometricPath:
    """Return the path from the reference of `context.target` to its density."""
    scale = allocate_padded(context.dimension)
    scale[:] = MIN_REFERENCE_SCALE
    reference = Reference(np.array([0]), 0, 0, scale)
    if (prior := context.target.prior_density) is not None:
        evaluator = context.create_evaluator(
            prior, "prior"
        )  # it may share its machine code with the posterior
        reference = Reference(np.array([1]), evaluator.address, evaluator.context, scale)
    gradients = allocate_padded_rows(2 * POINT_COUNT, context.dimension).reshape(POINT_COUNT, 2, -1)
    return GeometricPath(reference, allocate_padded(1), gradients, allocate_padded(POINT_COUNT, 2))
