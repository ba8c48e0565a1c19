"""The `CoordinateTransform` of group effects. `stanlite.density.group_effects` defines m, s, d, b and k."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.density.group_effects import (
    Effect,
    compute_conditional_moments,
    get_context_layout,
    get_effect_slices,
)
from stanlite.dsl import (
    INF,
    Array,
    Result,
    copy,
    draw_uniform,
    empty,
    full,
    independent_range,
    integer,
    log,
    outlined,
    real,
    sum_over_indices,
)
from stanlite.mcmc.adaptation.fisher import Window
from stanlite.mcmc.adaptation.options import ReparameterizationOptions
from stanlite.mcmc.hamiltonian import Hamiltonian, evaluate_gradient, find_free_point
from stanlite.mcmc.vectors import Buffer, Rng, assign_scaled, dot


class GroupEffectTransform(NamedTuple):
    """Partial non-centring of group effects."""

    effects: Buffer  # a row for each `Effect`
    output_count: int
    first_fit: int
    options: ReparameterizationOptions

    def to_model_coordinates(self, hamiltonian: Hamiltonian, outputs: Array, position: Array) -> float:
        if len(self.effects) == 0:
            return 0.0
        return apply_transform(self.effects, hamiltonian.transform_parameters, outputs, position)

    def from_model_coordinates(self, hamiltonian: Hamiltonian, point_index: int) -> None:
        if _is_enabled(self.effects, hamiltonian.transform_parameters):
            _invert_point(self.effects, hamiltonian, point_index)

    def fit_parameters(
        self,
        hamiltonian: Hamiltonian,
        window: Window,
        outputs: Buffer,
        point_index: int,
        iteration: int,
        due_iteration: int,
        rng: Rng,
    ) -> int:
        if len(self.effects) == 0:
            return due_iteration
        is_first = due_iteration == self.first_fit
        if is_first:
            _enable_effects(self.effects, hamiltonian, window, outputs, find_free_point(point_index))
        if _is_enabled(self.effects, hamiltonian.transform_parameters):
            _fit_effects(self, hamiltonian, window, outputs, point_index, not is_first, rng)
        return integer(self.options.growth * iteration)

    def get_previous_fit(self, due_iteration: int) -> int:
        return 0 if due_iteration == self.first_fit else math.ceil(due_iteration / self.options.growth)


def create_group_effect_transform(
    effects: Sequence[Effect], iteration_count: int, options: ReparameterizationOptions
) -> GroupEffectTransform:
    """Return the transform of `effects`, for a warm-up of `iteration_count` iterations."""
    table = np.array(effects, np.int64).reshape(len(effects), len(Effect._fields))
    first_fit = iteration_count // options.first_fit_divisor
    return GroupEffectTransform(table, get_context_layout(effects).output_count, first_fit, options)


# The change of coordinates


def _get_effect(effects: Array, index: int) -> Effect:
    return Effect(*[effects[index, field] for field in range(len(Effect._fields))])


def _visit_enabled_effects(effects: Array, parameters: Array, visit: Callable[[int, Effect], None]) -> None:
    for index in range(len(effects)):
        if parameters[index] != 0.0:
            visit(index, _get_effect(effects, index))


def _is_enabled(effects: Array, parameters: Array) -> bool:
    return sum_over_indices(lambda index: parameters[index], (len(effects),)) > 0.0


def _get_coordinates(vector: Array, effect: Effect) -> Array:
    return vector[effect.start : effect.start + effect.size]


def _make_affine_map(
    effects: Array, parameters: Array, outputs: Array, index: int
) -> Callable[[int], tuple[float, float]]:
    """Return a function from an element of effect `index` to its offset and factor in the model."""
    effect, mode = _get_effect(effects, index), parameters[index]
    d, b = get_effect_slices(parameters, len(effects), effect)
    m, s = get_effect_slices(outputs, 0, effect)

    def get_coefficients(i: int) -> tuple[float, float]:
        mean, sd = compute_conditional_moments(m[i], s[i], d[i], b[i], mode)
        return (m[i] + s[i] * mean, s[i] * sd) if effect.centred != 0 else (mean, sd)

    return get_coefficients


@outlined(Result(float))
def apply_transform(effects: Array, parameters: Array, outputs: Array, position: Array) -> float:
    """Move `position` to the model's coordinates, in place, and return the log Jacobian."""
    log_jacobian = full((1,), 0.0)

    def transform_effect(index: int, effect: Effect) -> None:
        get_coefficients = _make_affine_map(effects, parameters, outputs, index)
        u, log_factors = _get_coordinates(position, effect), 0.0
        for i in independent_range(effect.size):
            offset, factor = get_coefficients(i)
            u[i] = offset + factor * u[i]
            log_factors += log(factor)
        log_jacobian[0] += log_factors

    _visit_enabled_effects(effects, parameters, transform_effect)
    return log_jacobian[0]


@outlined(None)
def _apply_inverse(effects: Array, parameters: Array, outputs: Array, position: Array) -> None:
    """Move `position` from the model's coordinates, in place. `outputs` has its locations and scales."""

    def invert_effect(index: int, effect: Effect) -> None:
        get_coefficients = _make_affine_map(effects, parameters, outputs, index)
        x = _get_coordinates(position, effect)
        for i in independent_range(effect.size):
            offset, factor = get_coefficients(i)
            x[i] = (x[i] - offset) / factor

    _visit_enabled_effects(effects, parameters, invert_effect)


@outlined(Result(int))
def _invert_point(effects: Array, hamiltonian: Hamiltonian, point_index: int) -> int:
    """Move a point from the model's coordinates. Return 1 if its log density is then finite, or else 0.

    This is a fixed-point iteration: each evaluation gives the correct outputs of one more level or component.
    """
    position, outputs = hamiltonian.position[point_index], hamiltonian.transform_outputs[point_index]
    model_position, component_count = copy(position), 0
    for index in range(len(effects)):
        component_count += _get_effect(effects, index).components
    for _ in range(component_count):
        evaluate_gradient(hamiltonian, point_index)
        assign_scaled(position, 1.0, model_position)
        _apply_inverse(effects, hamiltonian.transform_parameters, outputs, position)
    is_in_domain = evaluate_gradient(hamiltonian, point_index)
    return 1 if is_in_domain and abs(hamiltonian.log_density[point_index, 0]) < INF else 0


# Fitting


@outlined(None)
def _enable_effects(
    effects: Array, hamiltonian: Hamiltonian, window: Window, outputs: Buffer, scratch_index: int
) -> None:
    """Enable every effect with d and b zero, and move the draws of `window` to those coordinates."""
    modes = hamiltonian.transform_parameters[: len(effects)]
    modes[:] = 1.0
    for k in range(window.length):
        position, gradient = window.get_draw(k)
        assign_scaled(hamiltonian.position[scratch_index], 1.0, position)
        if _invert_point(effects, hamiltonian, scratch_index) == 0 and k == 0:
            modes[:] = 0.0
            return
        assign_scaled(position, 1.0, hamiltonian.position[scratch_index])
        assign_scaled(gradient, 1.0, hamiltonian.gradient[scratch_index])
        assign_scaled(outputs[window.get_row_index(k)], 1.0, hamiltonian.transform_outputs[scratch_index])


@outlined(None)
def _fit_effects(
    transform: GroupEffectTransform,
    hamiltonian: Hamiltonian,
    window: Window,
    outputs: Buffer,
    point_index: int,
    may_disable: bool,
    rng: Rng,
) -> None:
    """Refit each enabled effect, and move `window` to the new coordinates. Its newest draw is the point."""
    effects, parameters = transform.effects, hamiltonian.transform_parameters
    fitted = copy(parameters)

    def fit_effect(index: int, effect: Effect) -> None:
        d, b = get_effect_slices(fitted, len(effects), effect)
        _fit_precision(transform, hamiltonian, window, outputs, point_index, effect, d, rng)
        sample = _collect_sample(transform, parameters, window, outputs, index)
        mode, is_beneficial = _choose_parameters(sample, effect.centred != 0, d, b, transform.options)
        fitted[index] = 0.0 if may_disable and not is_beneficial else mode

    _visit_enabled_effects(effects, parameters, fit_effect)
    for k in range(window.length):
        apply_transform(effects, parameters, outputs[window.get_row_index(k)], window.get_draw(k)[0])
        _apply_inverse(effects, fitted, outputs[window.get_row_index(k)], window.get_draw(k)[0])
    assign_scaled(parameters, 1.0, fitted)
    for k in range(window.length - 1, -1, -1):
        position, gradient = window.get_draw(k)
        assign_scaled(hamiltonian.position[point_index], 1.0, position)
        if evaluate_gradient(hamiltonian, point_index):
            assign_scaled(gradient, 1.0, hamiltonian.gradient[point_index])


def _fit_precision(
    transform: GroupEffectTransform,
    hamiltonian: Hamiltonian,
    window: Window,
    outputs: Buffer,
    scratch_index: int,
    effect: Effect,
    out: Array,
    rng: Rng,
) -> None:
    """Write d to `out`, by least squares on each coordinate's curvature, which should be (1 + d·s²)·sd².

    All elements of a component are perturbed at once. Random signs make the cross terms average to zero.
    """
    size, step = effect.size, transform.options.difference_step
    probe_count = min(transform.options.probe_count, window.length)
    d, b = get_effect_slices(hamiltonian.transform_parameters, len(transform.effects), effect)
    sums = full((3, size), 0.0, (0, 1))
    for probe in range(probe_count * effect.components):
        row, component = (
            window.get_row_index(probe % probe_count * window.length // probe_count),
            probe // probe_count,
        )
        assign_scaled(hamiltonian.position[scratch_index], 1.0, window.positions[row])
        u, perturbations = _get_coordinates(hamiltonian.position[scratch_index], effect), sums[2]
        for i in range(size):
            is_perturbed = effect.components == 1 or i // effect.stride % effect.components == component
            perturbations[i] = (step if draw_uniform(rng) < 0.5 else -step) if is_perturbed else 0.0
            u[i] += perturbations[i]
        if evaluate_gradient(hamiltonian, scratch_index):
            before = _get_coordinates(window.gradients[row], effect)
            after = _get_coordinates(hamiltonian.gradient[scratch_index], effect)
            m, s = get_effect_slices(outputs[row], 0, effect)
            for i in independent_range(size):
                sd = compute_conditional_moments(m[i], s[i], d[i], b[i], 1.0)[1]
                weight = 0.0 if perturbations[i] == 0.0 else s[i] * s[i] * sd * sd
                curvature = (before[i] - after[i]) * perturbations[i] * (1.0 / (step * step))
                sums[0, i] += weight * (curvature - sd * sd)
                sums[1, i] += weight * weight
    for i in independent_range(size):
        precision = sums[0, i] / sums[1, i]
        out[i] = max(precision, 0.0) if abs(precision) < INF else d[i]


def _collect_sample(
    transform: GroupEffectTransform, parameters: Array, window: Window, outputs: Buffer, index: int
) -> Array:
    """Return m, s, the standardised value z and the gradient along z, as [draw, field, element]."""
    effect, mode = _get_effect(transform.effects, index), parameters[index]
    draw_count = min(transform.options.sample_size, window.length)
    d, b = get_effect_slices(parameters, len(transform.effects), effect)
    sample = empty((draw_count, 4, effect.size), float, (0, 1, 2))
    for k in range(draw_count):
        row = window.get_row_index(k * window.length // draw_count)
        m, s = get_effect_slices(outputs[row], 0, effect)
        u, g = (
            _get_coordinates(window.positions[row], effect),
            _get_coordinates(window.gradients[row], effect),
        )
        for i in independent_range(effect.size):
            mean, sd = compute_conditional_moments(m[i], s[i], d[i], b[i], mode)
            for field, value in enumerate((m[i], s[i], mean + sd * u[i], g[i] / sd)):
                sample[k, field, i] = value
    return sample


def _fit_linear_term(sample: Array, d: Array, out: Array) -> float:
    """Write b to `out` and return the mode 1 + k, by least squares on the gradient along z.

    That gradient should be s·(b - d·(θ - k·m)) - z.
    """
    sums = full((5, len(d)), 0.0, (0, 1))
    for draw in range(len(sample)):
        for i in independent_range(len(d)):
            m, s, z, g = [sample[draw, field, i] for field in range(4)]
            weight, shift = s / (1.0 + d[i] * s * s), d[i] * (m - sample[0, 0, i])
            response = g + z + s * d[i] * (m + s * z)
            for field, value in enumerate((response, s, s * shift, response * shift, s * shift * shift)):
                sums[field, i] += weight * value
    covariance = sum_over_indices(lambda i: sums[3, i] - sums[0, i] * sums[2, i] / sums[1, i], (len(d),))
    variance = sum_over_indices(lambda i: sums[4, i] - sums[2, i] * sums[2, i] / sums[1, i], (len(d),))
    k = min(covariance / variance, 1.0) if covariance > 0.0 and variance > 0.0 else 0.0
    for i in independent_range(len(d)):
        coefficient = (sums[0, i] - k * sums[2, i]) / sums[1, i] - k * d[i] * sample[0, 0, i]
        out[i] = coefficient if abs(coefficient) < INF else 0.0
    return 1.0 + k


def _compute_variances(sample: Array, compute_term: Callable[..., float]) -> tuple[float, float]:
    """Return the variance over `sample` of the sum of the elements' terms, and the sum of their variances."""
    count, size = len(sample), sample.shape[2]
    means, mean, mean_square, sum_of_squares = full((size,), 0.0), 0.0, 0.0, 0.0
    for k in range(count):
        total = 0.0
        for i in independent_range(size):
            value = compute_term(i, *[sample[k, field, i] for field in range(4)])
            means[i] += value * (1.0 / count)
            total += value
            sum_of_squares += value * value
        mean, mean_square = mean + total / count, mean_square + total * total / count
    return mean_square - mean * mean, sum_of_squares / count - dot(means, means)


def _estimate_scale_information(
    sample: Array, get_moments: Callable[[int, float, float], tuple[float, float]]
) -> float:
    """Return the variance of the gradient along log s, with z standardised by `get_moments` held fixed.

    It is the Fisher information of those coordinates about the scale. More of it means a narrower funnel.
    """

    def compute_score(i: int, m: float, s: float, z: float, g: float) -> float:
        mean, sd = get_moments(i, m, s)
        return (g * (mean + z) + 1.0) * sd * sd + z * z - 1.0

    return 0.5 * sum(_compute_variances(sample, compute_score))


def _choose_parameters(
    sample: Array, is_centred: bool, d: Array, b: Array, options: ReparameterizationOptions
) -> tuple[float, bool]:
    """Scale `d` to minimise the scale information, and set `b`.

    Returns the mode, and whether the result improves on the model's coordinates. The measured curvature is
    best if the data identify each element. If they identify only its sum with other parameters, as with
    crossed effects, a larger `d` is better.
    """
    trial_d, trial_b, min_information = copy(d), copy(b), INF
    curvature, mode = copy(d), 1.0
    for k in range(options.candidate_count):
        assign_scaled(trial_d, real(1 << 2 * k) / 16.0, curvature)
        trial_mode = _fit_linear_term(sample, trial_d, trial_b)
        information = _estimate_scale_information(
            sample,
            lambda i, m, s: compute_conditional_moments(m, s, trial_d[i], trial_b[i], trial_mode),  # noqa: B023
        )
        if information < min_information:
            min_information, mode = information, trial_mode
            assign_scaled(d, 1.0, trial_d)
            assign_scaled(b, 1.0, trial_b)
    baseline = _estimate_scale_information(sample, lambda i, m, s: (0.0, 0.0 if is_centred else 1.0))
    variance = _compute_variances(sample, lambda i, m, s, z, g: log(abs(s)))[1] / len(d)
    return mode, variance > options.max_log_scale_variance or (
        baseline > options.min_gain * min_information and baseline * variance > options.min_funnel_strength
    )
