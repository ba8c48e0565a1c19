"""Declared variables: allocation, constraint checks, and transforms to and from unconstrained space."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stanlite.dsl import (
    INF,
    NAN,
    Array,
    Order,
    check_or_reject,
    check_same_shape,
    compile_time,
    empty,
    floor,
    full,
    get_layout,
    independent_range,
    integer,
    log,
    map_elementwise,
    sum_elementwise,
    sum_over_indices,
)
from stanlite.dsl.arrays import validate_shape
from stanlite.dsl.memory import Memory
from stanlite.errors import FatalError
from stanlite.library.runtime.constraints import (
    TRANSFORMS,
    compute_bounded_log_jacobian,
    constrain_bounded,
    constrain_scaled,
    unconstrain_bounded,
    unconstrain_scaled,
)
from stanlite.library.runtime.values import INT_MIN, Complex, assign_value, map_leaves, with_name


class VariableSpec(NamedTuple):
    """A declaration with its expressions evaluated. `shape` has the array dimensions, then the type's own.

    The shapes of a tuple's `members` begin with the dimensions of the arrays around the tuple. Their bounds
    leave those out.
    """

    name: str
    keyword: str
    shape: tuple[Any, ...] = ()
    lower: Any = None
    upper: Any = None
    offset: Any = None
    multiplier: Any = None
    members: "tuple[VariableSpec, ...]" = ()


@compile_time
def get_memory_order(spec: VariableSpec) -> Order:
    return get_layout(len(spec.shape), "matrix" in spec.keyword or "cholesky" in spec.keyword)


@compile_time
def is_complex(spec: VariableSpec) -> bool:
    return spec.keyword.startswith("complex")


def build_value(spec: VariableSpec, make_leaf: Callable[[VariableSpec], Any]) -> Any:
    """Return a value of the type of `spec`, in which `make_leaf` creates each scalar or array."""
    if spec.members:
        return tuple([build_value(member, make_leaf) for member in spec.members])
    return Complex(make_leaf(spec), make_leaf(spec)) if is_complex(spec) else make_leaf(spec)


def declare_variable(spec: VariableSpec, value: Any = None) -> Any:
    """Allocate the variable `spec`, initialized with a copy of `value` or else with NaN or INT_MIN."""
    return (
        build_value(spec, _create_unset_leaf)
        if value is None
        else assign_value(build_value(spec, _allocate_leaf), value)
    )


def _create_unset_leaf(spec: VariableSpec) -> Any:
    value = INT_MIN if spec.keyword == "int" else NAN
    return full(spec.shape, value, get_memory_order(spec), spec.name) if spec.shape else value


def _allocate_leaf(spec: VariableSpec) -> Any:
    kind = int if spec.keyword == "int" else float
    return empty(spec.shape, kind, get_memory_order(spec), spec.name) if spec.shape else None


def check_sizes(spec: VariableSpec) -> VariableSpec:
    """Return `spec`, or raise FatalError if its shape is invalid for its type. Runs only interpreted."""
    for member in spec.members:
        check_sizes(member)
    validate_shape(Memory, spec.shape, spec.name)
    if math.prod(int(size) or 1 for size in spec.shape) > 2**48:
        raise FatalError(f"'{spec.name}' is empty, but its other sizes are too large")
    transform = TRANSFORMS.get(spec.keyword)
    if transform and min(spec.shape[-transform.axes :]) < transform.min_size:
        raise FatalError(f"'{spec.name}' has size 0, which no {spec.keyword} can have")
    if spec.keyword == "cholesky_factor_cov" and spec.shape[-2] < spec.shape[-1]:
        rows, columns = spec.shape[-2:]
        raise FatalError(
            f"'{spec.name}' has {rows} rows, but needs at least as many as its {columns} columns"
        )
    return spec


# Constraints


def check_constraint(value: Any, spec: VariableSpec) -> None:
    """Reject unless `value` satisfies the constraint of `spec`. `spec.shape` is ignored."""
    for index, member in enumerate(spec.members):
        check_constraint(value[index], member)
    if spec.keyword in TRANSFORMS:
        _check_structure(value, spec.name, spec.keyword)
    elif spec.lower is not None or spec.upper is not None:
        _check_bounds(
            value, spec.name, _broadcast_bound(spec.lower, value), _broadcast_bound(spec.upper, value)
        )


def _check_structure(value: Array, name: str, keyword: str) -> None:
    transform = TRANSFORMS[keyword]
    label = f"'{name}'" if value.ndim == transform.axes else f"an element of '{name}'"

    def check_element(*index: Any) -> float:
        transform.check(label, value[index])
        return 0.0

    sum_over_indices(check_element, value.shape[: -transform.axes])


def _check_bounds(value: Any, name: str, lower: Any, upper: Any) -> None:
    def check_element(*index: Any) -> float:
        x, low, high = [part[index] if isinstance(part, Array) else part for part in (value, lower, upper)]
        if low is not None:
            check_or_reject(
                x >= low, *_format_element_name(name, index), " is ", x, ", but must be at least ", low
            )
        if high is not None:
            check_or_reject(
                x <= high, *_format_element_name(name, index), " is ", x, ", but must be at most ", high
            )
        return 0.0

    if isinstance(value, Array):
        sum_over_indices(check_element, value.shape, value.order)
    else:
        check_element()


@compile_time
def _format_element_name(name: str, index: Sequence[Any]) -> tuple[Any, ...]:
    """Return the message parts of `'name[1, 2]'` for the zero-based `index`."""
    parts = [part for i in index for part in (", ", i + 1)]
    return (f"'{name}[", *parts[1:], "]'") if parts else (f"'{name}'",)


def _broadcast_bound(bound: Any, value: Any) -> Any:
    """Broadcast a container `bound` over the arrays around a tuple, and check its shape against `value`."""
    if not isinstance(bound, Array):
        return bound
    repeated = _create_broadcast_view(bound, value)
    check_same_shape(value, repeated)
    return repeated


@compile_time
def _create_broadcast_view(bound: Array, value: Array) -> Array:
    extra_axis_count = value.ndim - bound.ndim
    shape, strides = value.shape[:extra_axis_count] + bound.shape, (0,) * extra_axis_count + bound.strides
    return Array(bound.memory, bound.offset, shape, strides, value.order, bound.name)


def _get_bounds(spec: VariableSpec, value: Any) -> tuple[Any, Any]:
    return (
        -INF if spec.lower is None else _broadcast_bound(spec.lower, value),
        INF if spec.upper is None else _broadcast_bound(spec.upper, value),
    )


def _get_scaling(spec: VariableSpec, value: Any) -> tuple[Any, Any]:
    return (
        0.0 if spec.offset is None else _broadcast_bound(spec.offset, value),
        1.0 if spec.multiplier is None else _broadcast_bound(spec.multiplier, value),
    )


# Unconstrained coordinates. They lie along the last axis of `unconstrained`, whose other axes are the
# dimensions of the arrays of tuples around the variable: Stan keeps the coordinates of each tuple together.


def get_unconstrained_shape(spec: VariableSpec) -> tuple[tuple[Any, ...], Order]:
    """Return the shape and memory order of the unconstrained coordinates of `spec`."""
    if spec.members:
        width = sum(
            [
                _count_elements(get_unconstrained_shape(member)[0][len(spec.shape) :])
                for member in spec.members
            ]
        )
        return (*spec.shape, width), get_layout(len(spec.shape) + 1, False)
    if is_complex(spec):
        return (*spec.shape, 2), (*get_memory_order(spec), len(spec.shape))
    if spec.keyword in TRANSFORMS:
        transform = TRANSFORMS[spec.keyword]
        inner_shape = transform.get_unconstrained_shape(*spec.shape[-transform.axes :])
        shape = (*spec.shape[: -transform.axes], *inner_shape)
        return shape, get_layout(len(shape), len(inner_shape) == 2)
    return spec.shape, get_memory_order(spec)


@compile_time
def _count_elements(shape: Sequence[Any]) -> Any:
    return math.prod(shape)


def get_unconstrained_size(spec: VariableSpec) -> Any:
    """Return the number of unconstrained coordinates of `spec`."""
    return _count_elements(get_unconstrained_shape(spec)[0])


def split_coordinates(spec: VariableSpec, unconstrained: Any) -> tuple[Any, Any]:
    """Split `unconstrained` into a view with the structure of `spec` and the remaining coordinates.

    `unconstrained` may already be a tuple with one array per variable.
    """
    if isinstance(unconstrained, tuple):
        return split_coordinates(spec, unconstrained[0])[0], unconstrained[1:]
    shape, order = get_unconstrained_shape(spec)
    block, rest = _split_block(unconstrained, shape, order, spec.name)
    if spec.members:
        return _split_members(spec.members, block), rest
    return (Complex(_get_column(block, 0), _get_column(block, 1)) if is_complex(spec) else block), rest


def _split_members(members: Sequence[VariableSpec], unconstrained: Array) -> tuple[Any, ...]:
    if not members:
        return ()
    first, rest = split_coordinates(members[0], unconstrained)
    return (first, *_split_members(members[1:], rest))


@compile_time
def _split_block(unconstrained: Array, shape: Sequence[Any], order: Order, name: str) -> tuple[Array, Array]:
    outer = unconstrained.ndim - 1
    inner_shape, size = validate_shape(unconstrained.memory, shape[outer:], name)
    outer_slices = (slice(None),) * outer
    start = unconstrained.view((*outer_slices, slice(0, size)))
    inner_strides = Array.from_memory(
        None, inner_shape, tuple(axis - outer for axis in order[outer:])
    ).strides
    strides = unconstrained.strides[:-1] + tuple(step * unconstrained.strides[-1] for step in inner_strides)
    block = Array(
        unconstrained.memory, start.offset, unconstrained.shape[:-1] + inner_shape, strides, order, name
    )
    return block, unconstrained.view((*outer_slices, slice(size, None)))


@compile_time
def _get_column(block: Array, index: int) -> Array:
    return block.view((*[slice(None)] * (block.ndim - 1), index))


def create_parameter_reader(
    target: Array | None, jacobian: bool
) -> Callable[[VariableSpec, Array], tuple[Any, Array]]:
    """Return a function that constrains the next parameter, and returns it with the remaining coordinates.

    If `jacobian` is true, that function adds the log Jacobian determinant to `target`.
    """

    def read_parameter(spec: VariableSpec, unconstrained: Array) -> tuple[Any, Array]:
        y, rest = split_coordinates(spec, unconstrained)
        return with_name(constrain_value(spec, y, target if jacobian else None), spec.name), rest

    return read_parameter


def read_unconstrained(spec: VariableSpec, unconstrained: Array) -> tuple[Any, Array]:
    return create_parameter_reader(None, False)(spec, unconstrained)


def read_constrained(spec: VariableSpec, unconstrained: Array) -> tuple[Any, Array]:
    """Read the next parameter from `unconstrained` with no transform, since it holds constrained values."""
    return read_unconstrained(remove_constraints(spec), unconstrained)


@compile_time
def remove_constraints(spec: VariableSpec) -> VariableSpec:
    keyword = (
        ("vector", "matrix")[TRANSFORMS[spec.keyword].axes - 1]
        if spec.keyword in TRANSFORMS
        else spec.keyword
    )
    return VariableSpec(spec.name, keyword, spec.shape, members=tuple(map(remove_constraints, spec.members)))


def constrain_value(spec: VariableSpec, y: Any, target: Any) -> Any:
    """Return the value at the coordinates `y`. Add the log Jacobian determinant to `target`, unless None."""
    if spec.members:
        return tuple([constrain_value(member, part, target) for member, part in zip(spec.members, y)])
    if spec.keyword == "int":
        return _constrain_integers(spec, y[...])
    if spec.keyword in TRANSFORMS:
        x = empty(spec.shape, float, get_memory_order(spec))
        transform = TRANSFORMS[spec.keyword]
        _apply_to_slices(
            lambda y, x: _increment_target(target, transform.constrain(y, x)), y, x, x.ndim - transform.axes
        )
        return x
    return map_leaves(lambda part: _constrain_scalars(spec, part, target), y)


def _constrain_integers(spec: VariableSpec, y: Any) -> Any:
    """Map the reals `y` onto the range of `spec`. Only a program that conditions on integers reads them."""

    def constrain_element(x: Any, lower: Any, upper: Any) -> Any:
        return integer(floor(constrain_bounded(x, lower + 0.0, upper + 1.0)))

    return declare_variable(spec, map_elementwise(constrain_element, y, *_get_bounds(spec, y)))


def _constrain_scalars(spec: VariableSpec, y: Any, target: Any) -> Any:
    y = y[...] if isinstance(y, Array) else y  # a scalar's coordinate comes as an array with no axes
    if spec.lower is not None or spec.upper is not None:
        lower, upper = _get_bounds(spec, y)
        x = map_elementwise(constrain_bounded, y, lower, upper)
        if target is not None:
            target += sum_elementwise(compute_bounded_log_jacobian, y, lower, upper)
        return x
    if spec.offset is not None or spec.multiplier is not None:
        offset, multiplier = _get_scaling(spec, y)
        x = map_elementwise(constrain_scaled, y, offset, multiplier)
        if target is not None and spec.multiplier is not None:
            target += sum_elementwise(lambda _, scale: log(scale), y, multiplier)
        return x
    return y


def unconstrain_value(spec: VariableSpec, x: Any, y: Any) -> None:
    """Write to `y` the coordinates of `x`, which satisfies the constraint of `spec`."""
    if spec.members:
        for member, part, coordinates in zip(spec.members, x, y):
            unconstrain_value(member, part, coordinates)
    elif spec.keyword in TRANSFORMS:
        transform = TRANSFORMS[spec.keyword]
        _apply_to_slices(transform.unconstrain, x, y, x.ndim - transform.axes)
    else:
        assign_value(y, map_leaves(lambda part: _unconstrain_scalars(spec, part), x))


def _unconstrain_scalars(spec: VariableSpec, x: Any) -> Any:
    if spec.offset is not None or spec.multiplier is not None:
        return map_elementwise(unconstrain_scaled, x, *_get_scaling(spec, x))
    return map_elementwise(unconstrain_bounded, x, *_get_bounds(spec, x))


def _apply_to_slices(
    function: Callable[[Array, Array], None], source: Array, result: Array, depth: int
) -> None:
    if depth == 0:
        function(source, result)
    else:
        for i in independent_range(len(source)):
            _apply_to_slices(function, source[i], result[i], depth - 1)


def _increment_target(target: Any, term: Any) -> None:
    if target is not None:
        target += term
