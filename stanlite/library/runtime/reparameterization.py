"""Maps a sampler's coordinates to the model's. `stanlite.density.group_effects` defines the transform."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from stanlite.density.group_effects import (
    MAX_COMPONENTS,
    Effect,
    compute_conditional_moments,
    count_elements,
    get_effect_slices,
)
from stanlite.dsl import (
    Array,
    Order,
    compile_time,
    empty,
    fill,
    independent_range,
    log,
    real,
    stop_gradient,
    sum_over_indices,
)
from stanlite.library.registry import Int, Real
from stanlite.library.runtime.declarations import (
    VariableSpec,
    get_unconstrained_shape,
    get_unconstrained_size,
)

LocationScaleFunction = Callable[..., tuple[Any, Any]]
"""Maps each parameter's coordinates and the data to an effect's location and scale or Cholesky factor."""


class EffectLayout(NamedTuple):
    """The end of each parameter's coordinates, and for each effect its parameter's index, shape and order."""

    ends: tuple[int, ...]
    parameter_indexes: tuple[int, ...]
    layouts: tuple[tuple[tuple[int, ...], Order], ...]
    effects: tuple[Effect, ...]


def compute_effect_layout(
    parameters: Sequence[VariableSpec], candidates: Sequence[tuple[int, bool, int | None]]
) -> EffectLayout:
    """Each of `candidates` has a parameter's index, whether it is centred, and its correlated axis."""
    ends = tuple(accumulate(map(get_unconstrained_size, parameters)))
    layout = EffectLayout(ends, (), (), ())
    for parameter_index, centred, axis in candidates:
        grid = Array.from_memory(None, *get_unconstrained_shape(parameters[parameter_index]))
        components, stride = (1, 0) if axis is None else (grid.shape[axis], grid.strides[axis])
        # One non-centred vector, as of a Gaussian process, gains less than factorising twice would cost.
        is_process = axis is not None and not centred and components == grid.size
        if grid.size and components <= MAX_COMPONENTS and not is_process:
            effect = Effect(
                ends[parameter_index] - grid.size,
                count_elements(layout.effects),
                grid.size,
                int(centred),
                components,
                stride,
            )
            layout = EffectLayout(
                ends,
                (*layout.parameter_indexes, parameter_index),
                (*layout.layouts, (grid.shape, grid.order)),
                (*layout.effects, effect),
            )
    return layout


@compile_time
def split_by_parameter(unconstrained: Array, ends: Sequence[int]) -> tuple[Array, ...]:
    """Return each parameter's coordinates."""
    return tuple(unconstrained[start:end] for start, end in zip((0, *ends), ends))


def transform_effect(
    unconstrained: tuple[Array, ...],
    parameter_index: int,
    locate: LocationScaleFunction,
    data: Any,
    context: tuple[Any, ...],
) -> tuple[Array, ...]:
    """Return `unconstrained` with the entry `parameter_index` transformed, if it is an enabled effect."""
    target, parameters, outputs, layout = context
    if parameter_index not in layout.parameter_indexes:
        return unconstrained
    effect_index = layout.parameter_indexes.index(parameter_index)
    effect, (shape, order) = layout.effects[effect_index], layout.layouts[effect_index]
    u, x = unconstrained[parameter_index], empty((effect.size,))
    if parameters[effect_index] == 0.0:
        x[...] = u
    else:
        location, scale = locate(unconstrained, data)
        (d, b), (locations, scales) = (
            get_effect_slices(parameters, len(layout.effects), effect),
            get_effect_slices(outputs, 0, effect),
        )

        def transform_element(i: Int, m: Real, s: Real) -> Real:
            """Write one coordinate, and return it standardised."""
            mean, sd = compute_conditional_moments(m, s, d[i], b[i], parameters[effect_index])
            standard = mean + sd * u[i]
            x[i], locations[i], scales[i] = (
                m + s * standard if effect.centred else standard,
                stop_gradient(m),
                stop_gradient(s),
            )
            log_jacobian = target
            log_jacobian += log(sd * s if effect.centred else sd)
            return standard

        get_location = _make_element_getter(location, shape, order)
        if effect.stride:
            _transform_correlated(effect, get_location, scale, transform_element)
        else:
            get_scale = _make_element_getter(scale, shape, order)
            for i in independent_range(effect.size):
                transform_element(i, get_location(i), get_scale(i))
    return (*unconstrained[:parameter_index], x, *unconstrained[parameter_index + 1 :])


def _make_element_getter(value: Any, shape: tuple[int, ...], order: Order) -> Callable[[Int], Real]:
    """Return a getter by coordinate. `value` is a number, flat, or shaped like the last axes of `shape`."""
    if not isinstance(value, Array):
        return lambda i: real(value)
    if value.ndim == 1:
        return lambda i: real(value[i if len(value) == _get_size(shape) else i % shape[-1]])
    flat = empty((_get_size(shape),))
    fill(flat.reshape(shape, order), lambda *indexes: value[indexes[-value.ndim :]])
    return lambda i: flat[i]


@compile_time
def _get_size(shape: tuple[int, ...]) -> int:
    return Array.from_memory(None, shape, ()).size


def _transform_correlated(
    effect: Effect, get_location: Callable[[Int], Real], factor: Array, transform_element: Callable[..., Real]
) -> None:
    count, stride = effect.components, effect.stride
    standard = empty((effect.size,))
    for k in range(count):
        for group in independent_range(effect.size // count):
            first = group * count if stride == 1 else group // stride * (count * stride) + group % stride
            conditional_shift = sum_over_indices(lambda j: factor[k, j] * standard[first + j * stride], (k,))  # noqa: B023
            i = first + k * stride
            standard[i] = transform_element(i, get_location(i) + conditional_shift, factor[k, k])
