"""The parts of L-BFGS, which maximize a log density on the points of a `Hamiltonian`."""

from collections.abc import Callable

from stanlite.dsl import INF, Array, copy, empty
from stanlite.mcmc.hamiltonian import Hamiltonian, evaluate_gradient, find_free_point
from stanlite.mcmc.vectors import add_scaled, assign_scaled, dot

HISTORY_SIZE = 8  # pairs of a displacement and its change of gradient
MAX_LINE_SEARCH_STEPS = 20
CURVATURE_RATIO = 0.3  # the line search ends once the directional derivative falls by this factor
BACKTRACKING_FACTOR = 0.25


def compute_direction(
    history: Array,
    count: int,
    gradient: Array,
    out: Array,
    precondition: Callable[[Array], None] | None = None,
) -> None:
    """Write Nocedal's two-loop recursion to `out`. If `count` is 0, that is the preconditioned `gradient`.

    `precondition` multiplies a vector in place by an estimate of the inverse Hessian.
    """
    coefficients, pair_count = empty((HISTORY_SIZE,)), min(count, HISTORY_SIZE)
    assign_scaled(out, 1.0, gradient)
    for k in range(pair_count):
        displacement, gradient_change = _get_pair(history, count - 1 - k)
        coefficients[k] = dot(displacement, out) / dot(displacement, gradient_change)
        add_scaled(out, -coefficients[k], gradient_change)
    if precondition is not None:
        precondition(out)
    if count > 0:
        displacement, gradient_change = _get_pair(history, count - 1)
        preconditioned = copy(gradient_change)
        if precondition is not None:
            precondition(preconditioned)
        assign_scaled(out, dot(displacement, gradient_change) / dot(gradient_change, preconditioned), out)
    for k in range(pair_count - 1, -1, -1):
        displacement, gradient_change = _get_pair(history, count - 1 - k)
        correction = dot(gradient_change, out) / dot(displacement, gradient_change)
        add_scaled(out, coefficients[k] - correction, displacement)


def _get_pair(history: Array, index: int) -> tuple[Array, Array]:
    return history[index % HISTORY_SIZE, 0], history[index % HISTORY_SIZE, 1]


def store_pair(history: Array, count: int, hamiltonian: Hamiltonian, old: int, new: int) -> tuple[int, float]:
    """Append the step from the point `old` to `new`. Return the new `count`, and the squared step length.

    A step along which the density is not concave clears `history`.
    """
    displacement, gradient_change = _get_pair(history, count)
    displacement[...] = hamiltonian.position[new] - hamiltonian.position[old]
    gradient_change[...] = hamiltonian.gradient[old] - hamiltonian.gradient[new]
    is_concave = 0.0 < dot(displacement, gradient_change) / dot(gradient_change, gradient_change) < INF
    return count + 1 if is_concave else 0, dot(displacement, displacement)


def search_line(
    hamiltonian: Hamiltonian,
    start: int,
    reserved: int,
    direction: Array,
    trust_radius: float,
    is_scaled: bool,
) -> tuple[int, int]:
    """Return the best point along `direction` from the point `start`, and the gradient count.

    The first trial moves a coordinate by `trust_radius`, or by `direction` if that `is_scaled` and shorter.
    The length shrinks until the density rises, and doubles while the directional derivative stays large.
    The point `reserved` is not overwritten.
    """
    norm, gradient_count = 0.0, 0
    for i in range(len(direction)):
        norm = max(norm, abs(direction[i]))
    length = min(trust_radius / norm, 1.0) if is_scaled else trust_radius / norm
    best, initial_derivative, has_backtracked = start, dot(direction, hamiltonian.gradient[start]), False
    for _ in range(MAX_LINE_SEARCH_STEPS):
        trial, gradient_count = find_free_point(start, reserved, best), gradient_count + 1
        assign_scaled(hamiltonian.position[trial], 1.0, hamiltonian.position[start])
        add_scaled(hamiltonian.position[trial], length, direction)
        is_higher = (
            evaluate_gradient(hamiltonian, trial)
            and hamiltonian.log_density[best, 0] < hamiltonian.log_density[trial, 0] < INF
        )
        if is_higher and abs(dot(direction, hamiltonian.gradient[trial])) < INF:
            best, length = trial, 2.0 * length
            if (
                has_backtracked
                or dot(direction, hamiltonian.gradient[trial]) < CURVATURE_RATIO * initial_derivative
            ):
                break
        elif best == start:
            length, has_backtracked = BACKTRACKING_FACTOR * length, True
        else:
            break
    return best, gradient_count
