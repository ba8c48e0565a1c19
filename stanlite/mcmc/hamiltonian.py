"""Points on a density, and the leapfrog step between them."""

from typing import Any, NamedTuple, Protocol

from stanlite.density.interface import Evaluator, call_evaluator
from stanlite.dsl import INF, Array, Result, draw_uniform, exp, independent_range, integer, outlined
from stanlite.mcmc import integrators
from stanlite.mcmc.metric import Metric, apply_metric_factor
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded, allocate_padded_rows, dot, fill_normal

POINT_COUNT = 6  # NUTS holds four points while it computes another, and one for reversing that step
MAX_ENERGY_ERROR = 1000.0  # the energy error that ends a trajectory
NO_DEPTH_LIMIT = 62  # see `TransitionKernel.take_transition`

# How a step or a transition ended.
COMPLETE = 0
DIVERGED = 1  # the energy error exceeded MAX_ENERGY_ERROR
OUT_OF_DOMAIN = 2  # the density rejected a point
SINGULAR = 3  # the metric tensor there is not finite and positive definite
UNSOLVED = 4  # an implicit step did not converge
IRREVERSIBLE = 5  # an implicit step failed its reversibility check


class DensityPath(Protocol):
    """A record that replaces a Hamiltonian's density by one that is derived from it."""

    def evaluate_gradient(self, hamiltonian: "Hamiltonian", point_index: int) -> bool:
        """Like the function `evaluate_gradient`."""


class Hamiltonian(NamedTuple):
    """A density, a metric, and a pool of points. A point is a row index, so that none is ever copied."""

    address: int
    context: int
    metric: Metric
    position: Buffer
    gradient: Buffer
    force: Buffer  # Tᵀ·gradient
    log_density: Buffer
    transform_parameters: Buffer  # of the change of coordinates that the density applies
    transform_outputs: Buffer  # its auxiliary outputs at each point
    integrator: int = integrators.LEAPFROG
    path: DensityPath | None = None


class TransitionInfo(NamedTuple):
    """The statistics of one transition."""

    point_index: int
    acceptance: float
    energy: float
    depth: int
    steps: int
    outcome: int


def create_hamiltonian(evaluator: Evaluator, metric: Metric, output_count: int = 0) -> Hamiltonian:
    """`output_count` is that of the `CoordinateTransform` whose parameters will be set."""
    position, gradient, force = allocate_padded_rows(3 * POINT_COUNT, metric.dimension).reshape(
        3, POINT_COUNT, -1
    )
    values, outputs = allocate_padded(POINT_COUNT, 1), allocate_padded(POINT_COUNT, output_count)
    parameters = evaluator.buffers[0]
    return Hamiltonian(
        evaluator.address, evaluator.context, metric, position, gradient, force, values, parameters, outputs
    )


def find_free_point(*used_indexes: int) -> int:
    """Return the smallest point index that is not in `used_indexes`."""
    mask = 0
    for point_index in used_indexes:
        mask |= 1 << point_index
    first_clear = (mask + 1) & (mask ^ -1)
    free_index = 0
    for bit in (1, 2, 4, 8, 16):
        free_index += 1 if first_clear > bit else 0
    return free_index


def evaluate_gradient(hamiltonian: Hamiltonian, point_index: int) -> bool:
    """Compute the log density and gradient at a point, and return whether it lies in the domain."""
    if hamiltonian.path is not None:
        return hamiltonian.path.evaluate_gradient(hamiltonian, point_index)
    position, gradient = hamiltonian.position[point_index], hamiltonian.gradient[point_index]
    return call_evaluator(
        hamiltonian.address,
        hamiltonian.context,
        position,
        gradient,
        hamiltonian.log_density[point_index],
        (hamiltonian.transform_parameters, hamiltonian.transform_outputs[point_index]),
    )


def draw_acceptance(log_ratio: float, rng: Rng) -> tuple[bool, float]:
    """Return whether to accept a proposal, and the probability. A non-finite `log_ratio` is rejected."""
    probability = exp(min(log_ratio, 0.0)) if abs(log_ratio) < INF else 0.0
    return draw_uniform(rng) < probability, probability


def update_force(hamiltonian: Hamiltonian, point_index: int) -> None:
    _write_force(hamiltonian.metric, hamiltonian.gradient[point_index], hamiltonian.force[point_index])


@outlined(None)
def _write_force(metric: Metric, gradient: Array, force: Array) -> None:
    def store_force(i: int, value: float) -> float:
        force[i] = value
        return 0.0

    apply_metric_factor(metric, lambda i: metric.scale[i] * gradient[i], store_force)


def draw_momentum(hamiltonian: Hamiltonian, point_index: int, momentum: Array, rng: Rng) -> float:
    """Fill `momentum`, and return the energy of the point with it."""
    fill_normal(momentum[: hamiltonian.metric.dimension], hamiltonian.metric.scratch[0], rng)
    return 0.5 * dot(momentum, momentum) - hamiltonian.log_density[point_index, 0]


def take_leapfrog_step(
    hamiltonian: Hamiltonian, step: float, start: int, old_momentum: Array, end: int, new_momentum: Array
) -> tuple[float, bool]:
    """Step from the point `start` with `old_momentum`, writing the point `end` and `new_momentum`.

    Returns the new energy, which is infinite if anything is not finite, and whether `end` is in the domain.
    """
    if hamiltonian.integrator == integrators.LEAPFROG:
        return _take_stage(hamiltonian, (0.5 * step, step), start, old_momentum, end, new_momentum)
    energy, is_in_domain = _take_harmonic_step(hamiltonian, step, start, old_momentum, end, new_momentum)
    return energy, is_in_domain == 1


@outlined((Result(float), Result(int)))
def _take_harmonic_step(
    hamiltonian: Hamiltonian, step: float, start: int, old_momentum: Array, end: int, new_momentum: Array
) -> Any:
    """`take_leapfrog_step` for the integrators HARMONIC and LOBATTO. Its second result is 0 or 1."""
    is_lobatto = hamiltonian.integrator == integrators.LOBATTO
    stage_count = integrators.count_stages(hamiltonian.integrator)
    outer, inner = integrators.compute_residual_coefficients(step) if is_lobatto else (0.0, 0.0)
    _add_residual_force(hamiltonian, outer, start, old_momentum, new_momentum)
    energy, is_in_domain, stage = 0.0, True, 0
    while stage < stage_count and energy < INF:
        fraction = integrators.get_stage_fraction(stage) if is_lobatto else 1.0
        coefficients = integrators.compute_harmonic_coefficients(step, fraction)
        energy, is_in_domain = _take_stage(
            hamiltonian, coefficients, end if stage > 0 else start, new_momentum, end, new_momentum
        )
        stage += 1
        if is_lobatto and energy < INF:
            weight = inner if stage < stage_count else outer
            kinetic = _add_residual_force(hamiltonian, weight, end, new_momentum, new_momentum)
            energy = kinetic - hamiltonian.log_density[end, 0]
    return energy, integer(is_in_domain)


def _add_residual_force(
    hamiltonian: Hamiltonian, weight: float, point_index: int, old_momentum: Array, new_momentum: Array
) -> float:
    """Add `weight` times the residual force at a point to the momentum, and return the kinetic energy.

    The residual is relative to the centred normal with the metric's scales.
    """
    position, force = hamiltonian.position[point_index], hamiltonian.force[point_index]
    scale, square = hamiltonian.metric.scale, 0.0
    for i in independent_range(len(scale)):
        new_momentum[i] = momentum = old_momentum[i] + weight * (force[i] + position[i] / scale[i])
        square += momentum * momentum
    return 0.5 * square


def _take_stage(
    hamiltonian: Hamiltonian,
    coefficients: tuple[float, float],
    start: int,
    old_momentum: Array,
    end: int,
    new_momentum: Array,
) -> tuple[float, bool]:
    """Update the momentum, the position and the momentum, with the `coefficients` of force and velocity."""
    scale, (half_step, step) = hamiltonian.metric.scale, coefficients
    old_position, old_force = hamiltonian.position[start], hamiltonian.force[start]
    position, gradient, force = hamiltonian.position[end], hamiltonian.gradient[end], hamiltonian.force[end]

    def take_first_half_step(i: int) -> float:
        new_momentum[i] = momentum = old_momentum[i] + half_step * old_force[i]
        return momentum

    def update_position(i: int, velocity: float) -> float:
        position[i] = old_position[i] + step * scale[i] * velocity
        return 0.0

    def take_second_half_step(i: int, value: float) -> float:
        force[i] = value
        new_momentum[i] = momentum = new_momentum[i] + half_step * value
        return momentum * momentum

    apply_metric_factor(hamiltonian.metric, take_first_half_step, update_position)
    if not evaluate_gradient(hamiltonian, end):
        return INF, False
    kinetic = 0.5 * apply_metric_factor(
        hamiltonian.metric, lambda i: scale[i] * gradient[i], take_second_half_step
    )
    energy = kinetic - hamiltonian.log_density[end, 0]
    return (energy if abs(energy) < INF else INF), True
