"""The whitened density whose mean and factor are polynomials in the hyperparameters' scores.

A step takes one gradient of the view and two triangular solves. The field's deviation from its mean is
v = C⁻ᵀ·u = L⁻ᵀ·(scales·u), where L is unit triangular. Constraints A·x = 0 are met by subtracting
Zᵀ·A·v, where A·Zᵀ is the identity, and A·v gets a normal density.
"""

from typing import NamedTuple

from stanlite.dsl import Array, copy, empty, exp, independent_range
from stanlite.mcmc.fields.hyperparameters import HyperparameterMap, add_score_gradient, set_hyperparameters
from stanlite.mcmc.fields.polynomial import Polynomial, add_polynomial_gradient, evaluate_polynomial
from stanlite.mcmc.fields.workspace import GRADIENT, VALUE, Field, FieldWorkspace, evaluate_view, gather_field
from stanlite.mcmc.vectors import Buffer, add_scaled, assign_scaled, dot
from stanlite.sparse import cholesky


class InterpolatedMap(NamedTuple):
    hyperparameters: HyperparameterMap
    field: Field
    mean: Polynomial  # over the view's coordinates
    factor: Polynomial  # the concatenation that `split_factor` divides


def split_factor(field: Field, values: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """Return the log scales with the entries of L, the log standard deviations of A·v, and Z by rows."""
    entry_count = len(field.structure.rows)
    correction_start = entry_count + len(field.constraints)
    return values[:entry_count], values[entry_count:correction_start], values[correction_start:]


def evaluate_interpolated(
    position: Array, gradient: Array, log_density: Array, transform: InterpolatedMap, work: FieldWorkspace
) -> None:
    """The `GradientFunction` of the scores z, followed by the noise u."""
    field, point = transform.field, work.point
    count, size = len(transform.hyperparameters.indices), len(field.indices)
    scores, noise = position[:count], position[count : count + size]
    evaluate_polynomial(transform.mean, scores, point)
    evaluate_polynomial(transform.factor, scores, work.factor)
    log_jacobian, derivatives = set_hyperparameters(transform.hyperparameters, scores, point)
    factor, log_deviations, corrections = split_factor(field, work.factor)

    for i in independent_range(size):
        log_jacobian += factor[i]
        factor[i] = exp(factor[i])
    deviation = copy(noise)
    cholesky.solve_upper(field.structure, factor, deviation)
    projected, removed = copy(deviation), empty((len(log_deviations),))
    for row in range(len(removed)):
        removed[row] = dot(field.constraints[row], deviation)
        add_scaled(projected, -removed[row], corrections[row * size : (row + 1) * size])
        standardized = removed[row] * exp(-log_deviations[row])
        log_jacobian -= 0.5 * standardized * standardized + log_deviations[row]
    for i in range(size):
        point[field.indices[i]] += projected[i]
    work.log_jacobian[0] = log_jacobian

    if work.mode[0] >= VALUE:
        evaluate_view(work, log_density)
    if work.mode[0] >= GRADIENT:
        noise_gradient, score_gradient = gradient[count : count + size], gradient[:count]
        adjoint, field_gradient = empty((len(work.factor),)), projected
        factor_adjoint, deviation_adjoint, correction_adjoint = split_factor(field, adjoint)
        gather_field(field, work.gradient, field_gradient)
        assign_scaled(noise_gradient, 1.0, field_gradient)
        for row in range(len(removed)):
            start, stop = row * size, (row + 1) * size
            force = removed[row] * exp(-2.0 * log_deviations[row])
            weight = dot(corrections[start:stop], field_gradient) + force
            add_scaled(noise_gradient, -weight, field.constraints[row])
            assign_scaled(correction_adjoint[start:stop], -removed[row], field_gradient)
            deviation_adjoint[row] = force * removed[row] - 1.0
        cholesky.solve_lower(field.structure, factor, noise_gradient)
        if len(transform.factor.terms) > 1:
            rows, columns, unscaled = field.structure.rows, field.structure.columns, field_gradient
            for i in independent_range(size):
                factor_adjoint[i] = noise_gradient[i] * noise[i] + 1.0
                unscaled[i] = noise_gradient[i] / factor[i]
            for entry in range(size, len(factor)):
                factor_adjoint[entry] = -deviation[rows[entry]] * unscaled[columns[entry]]
        score_gradient[...] = 0.0
        add_polynomial_gradient(transform.factor, scores, adjoint, score_gradient)
        add_polynomial_gradient(transform.mean, scores, work.gradient, score_gradient)
        add_score_gradient(transform.hyperparameters, derivatives, work.gradient, score_gradient)
