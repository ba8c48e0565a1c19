"""The whitened density whose precision Q and mean are recomputed at every value of the hyperparameters.

Q comes from differences of the view's gradient about an expansion point, one for each color, and the mean
from a Newton step. Both are exact for a Gaussian field. Constraints A·x = 0 are met by conditioning: with
Z = Q⁻¹Aᵀ and S = A·Z, x loses Z·S⁻¹·A·x, and the removed part of the noise gets its normal density.
"""

from typing import NamedTuple

from stanlite.dsl import INF, Array, Result, copy, empty, independent_range, log, outlined, sqrt
from stanlite.mcmc.fields import bounds
from stanlite.mcmc.fields.hyperparameters import HyperparameterMap, add_score_gradient, set_hyperparameters
from stanlite.mcmc.fields.polynomial import Polynomial, add_polynomial_gradient, evaluate_polynomial
from stanlite.mcmc.fields.workspace import (
    GRADIENT,
    MARGINAL_GRADIENT,
    VALUE,
    Field,
    FieldWorkspace,
    call_view,
    evaluate_view,
    gather_field,
    multiply_covariance,
    scatter_field,
)
from stanlite.mcmc.vectors import Buffer, add_scaled, assign_scaled, dot
from stanlite.sparse import cholesky

MIN_PIVOT_RATIO = 1e-15  # a smaller pivot, relative to its diagonal entry, is rounding error
MAX_EXPANSION_SCORE = 4.0  # the expansion point follows each score this far


class Probes(NamedTuple):
    """How the entries of Q follow from gradient differences. Indices are the view's."""

    shifts: Buffer  # from the expansion point: a row of zeros, then a row for each color
    inverse_steps: Buffer  # of the force's differences, for each coordinate; 0 for a hyperparameter
    sources: Buffer  # for each entry: the row of `shifts`, the gradient's index, and the index in the factor
    weights: Buffer  # for each entry: the inverse of the step that reveals it


class MovingMap(NamedTuple):
    hyperparameters: HyperparameterMap
    field: Field
    bounds: bounds.Bounds  # only without constraints
    expansion_point: Polynomial
    probes: Probes
    offset: Buffer  # added to Q. Like `fallback`, it has the factor's layout.
    fallback: Buffer  # replaces Q where a probe is rejected, or Q is not positive definite


class _Conditioning(NamedTuple):
    """The rows of A and of Zᵀ, combined so that S is the identity."""

    constraints: Array
    corrections: Array


def evaluate_moving(
    position: Array, gradient: Array, log_density: Array, transform: MovingMap, work: FieldWorkspace
) -> None:
    """The `GradientFunction` of the scores z, followed by the noise u."""
    field, structure, factor = transform.field, transform.field.structure, work.factor
    count, size = len(transform.hyperparameters.indices), len(field.indices)
    scores, clipped, center = position[:count], empty((count,)), empty((len(work.point),))
    for i in range(count):
        clipped[i] = min(max(scores[i], -MAX_EXPANSION_SCORE), MAX_EXPANSION_SCORE)
    evaluate_polynomial(transform.expansion_point, clipped, center)
    log_jacobian, derivatives = set_hyperparameters(transform.hyperparameters, scores, center)

    conditioning = _Conditioning(_allocate_rows(len(field.constraints), size), work.corrections)
    step, deviation, latent = empty((size,)), empty((size,)), empty((size,))
    is_valid, log_determinant = _probe_precision(transform, work, center), INF
    if is_valid:
        log_determinant = _factorize_precision(field, work.precision, factor, conditioning)
        is_valid = log_determinant < INF
    if is_valid:
        gather_field(field, work.probe_gradients[0], step)
        multiply_covariance(field, factor, step)
    else:
        log_determinant = _factorize_precision(field, transform.fallback, factor, conditioning)
        step[...] = 0.0
    work.expansion[1] = 1.0 if is_valid else 0.0
    assign_scaled(deviation, 1.0, position[count : count + size])
    cholesky.solve_upper(structure, factor, deviation)
    gather_field(field, center, latent)
    for i in independent_range(size):
        latent[i] += step[i] + deviation[i]
    removed = empty((len(field.constraints),))
    for row in range(len(removed)):
        constraint, correction = conditioning.constraints[row], conditioning.corrections[row]
        removed[row], violation = dot(constraint, deviation), dot(constraint, latent)
        add_scaled(latent, -violation, correction)
        add_scaled(step, -violation, correction)
    is_bounded, interval = len(transform.bounds.weights) > 0, bounds.Interval(INF, 0, INF, 0)
    if is_bounded:
        bounds.compute_direction(transform.bounds, field, factor, work.direction)
        interval = bounds.find_interval(transform.bounds, work.direction, latent)
        shift, shift_log_jacobian = bounds.compute_shift(interval)
        assign_scaled(work.unshifted, 1.0, latent)
        add_scaled(latent, shift, work.direction)
        log_jacobian += shift_log_jacobian
    assign_scaled(work.point, 1.0, center)
    scatter_field(field, latent, work.point)
    work.log_jacobian[0] = log_jacobian - 0.5 * (log_determinant + dot(removed, removed))

    if work.mode[0] >= VALUE:
        evaluate_view(work, log_density)
    if work.mode[0] >= GRADIENT:
        noise_gradient, score_gradient = gradient[count : count + size], gradient[:count]
        gather_field(field, work.gradient, noise_gradient)
        adjoint, direction_adjoint = copy(work.gradient), empty((len(work.direction),))
        if is_bounded:
            bounds.differentiate_shift(interval, work.direction, noise_gradient, direction_adjoint)
            scatter_field(field, noise_gradient, adjoint)
        for row in range(len(removed)):
            weight = dot(conditioning.corrections[row], noise_gradient) + removed[row]
            add_scaled(noise_gradient, -weight, conditioning.constraints[row])
        cholesky.solve_lower(structure, factor, noise_gradient)
        if is_valid:
            entry_adjoint = empty((len(factor),))
            step_adjoint = _differentiate_precision(
                field, factor, conditioning, (step, deviation, removed), noise_gradient, entry_adjoint
            )
            if is_bounded:
                bounds.differentiate_direction(
                    field, factor, work.direction, direction_adjoint, entry_adjoint
                )
            _differentiate_probes(transform, work, center, entry_adjoint, step_adjoint, adjoint)
            if work.mode[0] == MARGINAL_GRADIENT:
                _differentiate_mode(transform, work, conditioning, center, adjoint)
        score_gradient[...] = 0.0
        add_polynomial_gradient(transform.expansion_point, clipped, adjoint, score_gradient)
        for i in range(count):
            if clipped[i] != scores[i]:
                score_gradient[i] = 0.0
        add_score_gradient(transform.hyperparameters, derivatives, adjoint, score_gradient)


def _allocate_rows(count: int, size: int) -> Array:
    return empty((count, size), float, (0, 1))


def _probe_precision(transform: MovingMap, work: FieldWorkspace, center: Array) -> bool:
    """Set `work.precision` to Q at the view's point `center`. Return whether the view accepts every probe."""
    probes, gradients, precision = transform.probes, work.probe_gradients, work.precision
    point, color, is_accepted = empty((len(center),)), len(probes.shifts), True
    while color > 0 and is_accepted:  # the last evaluation is at `center`, and leaves its log density
        color -= 1
        for i in independent_range(len(point)):
            point[i] = center[i] + probes.shifts[color, i]
        is_accepted = call_view(work, point, gradients[color], work.expansion)
    if is_accepted:
        assign_scaled(precision, 1.0, transform.offset)
        for entry in range(len(probes.weights)):
            index = probes.sources[entry, 1]
            difference = gradients[0, index] - gradients[probes.sources[entry, 0], index]
            precision[probes.sources[entry, 2]] += difference * probes.weights[entry]
    return is_accepted


@outlined(Result(float))
def _factorize_precision(field: Field, precision: Array, factor: Array, conditioning: _Conditioning) -> float:
    """Set `factor` and `conditioning`. Return log det Q + log det S, or INF unless both are finite."""
    assign_scaled(factor, 1.0, precision)
    if cholesky.factorize(field.structure, factor, MIN_PIVOT_RATIO) > 0:
        return INF
    log_determinant = 2.0 * cholesky.sum_log_diagonal(field.structure, factor)
    constraints, corrections = conditioning
    for row in range(len(constraints)):  # Gram-Schmidt, in the inner product of Q⁻¹
        constraint, correction = constraints[row], corrections[row]
        assign_scaled(constraint, 1.0, field.constraints[row])
        for earlier in range(row):
            add_scaled(constraint, -dot(corrections[earlier], constraint), constraints[earlier])
        assign_scaled(correction, 1.0, constraint)
        multiply_covariance(field, factor, correction)
        variance = dot(constraint, correction)
        assign_scaled(constraint, 1.0 / sqrt(variance), constraint)
        assign_scaled(correction, 1.0 / sqrt(variance), correction)
        log_determinant += log(variance)
    return log_determinant if abs(log_determinant) < INF else INF


def _differentiate_precision(
    field: Field,
    factor: Array,
    conditioning: _Conditioning,
    primal: tuple[Array, Array, Array],
    noise_gradient: Array,
    entry_adjoint: Array,
) -> Array:
    """Set `entry_adjoint` to the adjoint of Q, and return that of the gradient at the expansion point."""
    structure, (step, deviation, removed) = field.structure, primal
    assign_scaled(deviation, -1.0, deviation)
    cholesky.differentiate_factor(structure, factor, deviation, noise_gradient, -1.0, entry_adjoint)
    step_adjoint, removed_deviation = copy(noise_gradient), deviation
    cholesky.solve_upper(structure, factor, step_adjoint)
    if len(removed) > 0:
        removed_deviation[...] = 0.0
        for row in range(len(removed)):
            correction = conditioning.corrections[row]
            add_scaled(removed_deviation, removed[row], correction)
            cholesky.add_symmetric_product(structure, 0.5, correction, correction, entry_adjoint)
        cholesky.add_symmetric_product(structure, -0.5, removed_deviation, removed_deviation, entry_adjoint)
        add_scaled(step_adjoint, 1.0, removed_deviation)
    cholesky.add_symmetric_product(structure, -1.0, step_adjoint, step, entry_adjoint)
    return step_adjoint


def _differentiate_probes(
    transform: MovingMap,
    work: FieldWorkspace,
    center: Array,
    entry_adjoint: Array,
    step_adjoint: Array,
    out: Array,
) -> None:
    """Add the adjoint of `center` through the probes' gradients to `out`."""
    probes = transform.probes
    directions = work.probe_gradients  # the adjoints of the gradients replace them
    for color in range(len(directions)):
        directions[color][...] = 0.0
    scatter_field(transform.field, step_adjoint, directions[0])
    for entry in range(len(probes.weights)):
        index, weight = (
            probes.sources[entry, 1],
            entry_adjoint[probes.sources[entry, 2]] * probes.weights[entry],
        )
        directions[0, index] += weight
        directions[probes.sources[entry, 0], index] = -weight
    for color in range(len(directions)):
        _add_hessian_product(probes, work, center, color, directions[color], out)


def _differentiate_mode(
    transform: MovingMap, work: FieldWorkspace, conditioning: _Conditioning, center: Array, adjoint: Array
) -> None:
    """Add to `adjoint` the path through the conditional mode `center`, by implicit differentiation."""
    field, direction = transform.field, work.probe_gradients[0]
    latent = empty((len(field.indices),))
    gather_field(field, adjoint, latent)
    multiply_covariance(field, work.factor, latent)
    for row in range(len(field.constraints)):
        add_scaled(latent, -dot(conditioning.constraints[row], latent), conditioning.corrections[row])
    scatter_field(field, latent, direction)
    _add_hessian_product(transform.probes, work, center, 0, direction, adjoint)


@outlined(None)
def _add_hessian_product(
    probes: Probes, work: FieldWorkspace, center: Array, color: int, direction: Array, out: Array
) -> None:
    """Add the product of `direction` and the view's Hessian at the probe `color`, by central differences.

    A product that cannot be computed is omitted: leapfrog steps are exact with any deterministic force.
    """
    size, norm = len(center), 0.0
    for i in independent_range(size):
        ratio = direction[i] * probes.inverse_steps[i]
        norm += (ratio * ratio) * (ratio * ratio)
    if 0.0 < norm < INF:
        length = 1.0 / sqrt(sqrt(norm))  # so that no coordinate moves by more than its step
        points, gradients, value = _allocate_rows(2, size), _allocate_rows(2, size), empty((1,))
        for i in independent_range(size):
            probe = center[i] + probes.shifts[color, i]
            points[0, i], points[1, i] = probe + length * direction[i], probe - length * direction[i]
        is_accepted = call_view(work, points[0], gradients[0], value)
        if is_accepted and call_view(work, points[1], gradients[1], value):
            weight = 0.5 / length
            for i in independent_range(size):
                out[i] += weight * (gradients[0, i] - gradients[1, i])
