"""The DSL functions that evaluate a program with cuts.

They work on a vector of *variables*: the program's unconstrained parameters, then a state for each number
that passes through a cut. A state's *residual* is the number computed for it minus the state. Where all
residuals are 0, the program computes what it does without cuts.

A view's coordinates are some of the variables. Each of the others is the *pivot* of one residual, which is
affine in it with a coefficient c, and is solved for in one of a few stages. A computed number depends only on
earlier states, so the log Jacobian of the parameters in the coordinates is -Σ log|c|.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stanlite.dsl import Array, empty, full, independent_range, jvp, log, real, sum_elementwise, tabulate
from stanlite.library.runtime.cuts import CutBuffers
from stanlite.library.runtime.declarations import (
    VariableSpec,
    create_parameter_reader,
    get_unconstrained_size,
    read_constrained,
    read_unconstrained,
    remove_constraints,
    split_coordinates,
    unconstrain_value,
)
from stanlite.library.runtime.values import assign_value

Generated = Callable[..., Any]
CutRanges = Sequence[tuple[Any, Any, bool] | None]
"""For each cut, the start and stop of its states among the variables and whether it has a mask, or None."""
Indexes = Array | tuple[int, int]
"""Indexes of variables: an array, or the start and stop of a range."""


class CutLayout(NamedTuple):
    """What is known about a view when compiling."""

    parameter_count: int
    variable_count: int
    state_ranges: CutRanges  # with the reductions disabled
    ranges: CutRanges


class CutArrays(NamedTuple):
    """The integer arrays of a view."""

    mask: Any  # by variable, whether the state replaces the computed number
    free: tuple[tuple[int, int, Indexes], ...]  # ranges of coordinates, each with its variables
    # Each has the `Indexes` of its residuals and of their pivots, the cuts that it records, and None or
    # offsets that divide it into several stages. With no stages, the coordinates are all the variables.
    stages: tuple[tuple[Any, ...], ...]


def _create_cuts(
    ranges: CutRanges, variables: Array, mask: Array, computed: Any = None, recorded: Sequence[int] = ()
) -> tuple[CutBuffers | None, ...]:
    """The cuts `recorded` write to `computed`, which is indexed like `variables`."""

    def create_cut(index: int, start: Any, stop: Any, has_mask: bool) -> CutBuffers:
        return CutBuffers(
            variables[start:stop],
            computed[start:stop] if index in recorded else None,
            mask[start:stop] if has_mask else None,
            full((1,), 0),
        )

    return tuple([None if entry is None else create_cut(i, *entry) for i, entry in enumerate(ranges)])


def _run_slice(
    variables: Array, cuts: tuple[CutBuffers | None, ...], run: Generated, read: Generated, data: Any
) -> None:
    run(*data, cuts, *read(variables, (*data, cuts), read_unconstrained))


def probe_cuts(
    variables: Array, tangent: Array, mask: Array, starts: Array, indexes: Sequence[int], *program: Any
) -> tuple[Array, Array]:
    """Return the numbers computed for the states, and their derivatives along `tangent`.

    The cuts `indexes` are enabled, and cut `i` has the states from `starts[i]` to `starts[i + 1]`. The count
    of the numbers that pass through each cut is appended. `program` is as for `_run_slice`.
    """
    size, cut_count = starts[len(starts) - 1], len(starts) - 1
    ranges = [(starts[i], starts[i + 1], True) if i in indexes else None for i in range(cut_count)]

    def compute_numbers(point: Array) -> Array:
        computed = full((size + cut_count,), 0.0)
        cuts = _create_cuts(ranges, point, mask, computed, indexes)
        _run_slice(point, cuts, *program)
        for i, cut in enumerate(cuts):
            if cut is not None:
                computed[size + i] = real(cut.cursor[0])
        return computed

    return jvp(compute_numbers, (variables[:size],), (tangent[:size],))


def _compute_numbers(
    variables: Array, ranges: CutRanges, mask: Array, recorded: Sequence[int], *program: Any
) -> Array:
    computed = empty(variables.shape)
    _run_slice(variables, _create_cuts(ranges, variables, mask, computed, recorded), *program)
    return computed


def _gather_values(array: Array, indexes: Indexes) -> Array:
    if isinstance(indexes, Array):
        return tabulate(lambda i: array[indexes[i]], indexes.shape)
    return array[indexes[0] : indexes[1]]


def _scatter_values(array: Array, indexes: Indexes, values: Any) -> None:
    """`values` is an array, or a number for every index."""
    if isinstance(indexes, Array):
        for i in independent_range(len(indexes)):
            array[indexes[i]] = values[i] if isinstance(values, Array) else values
    else:
        array[indexes[0] : indexes[1]] = values


def _solve_variables(y: Array, target: Array, layout: CutLayout, arrays: CutArrays, *program: Any) -> Array:
    """Return the variables at the coordinates `y`, and add the log Jacobian to `target`."""
    if not arrays.stages:
        return y
    variables = full((layout.variable_count,), 0.0)
    for start, stop, indexes in arrays.free:
        _scatter_values(variables, indexes, y[start:stop])

    def solve_stage(residuals: Indexes, pivots: Indexes, recorded: Sequence[int]) -> None:
        tangent, log_jacobian = full(variables.shape, 0.0), target
        _scatter_values(tangent, pivots, 1.0)
        computed, derivatives = jvp(
            lambda point: _compute_numbers(point, layout.state_ranges, arrays.mask, recorded, *program),
            (variables,),
            (tangent,),
        )
        differences = _gather_values(variables, residuals) - _gather_values(computed, residuals)
        coefficients = _gather_values(derivatives, residuals)
        _scatter_values(variables, pivots, differences / coefficients)
        log_jacobian += sum_elementwise(lambda c: -log(abs(c)), coefficients)

    for residuals, pivots, recorded, offsets in arrays.stages:
        if offsets is None:
            solve_stage(residuals, pivots, recorded)
        else:
            for k in range(len(offsets) - 1):
                start, stop = offsets[k], offsets[k + 1]
                solve_stage(residuals[start:stop], pivots[start:stop], recorded)
    return variables


def compute_parameters(y: Array, layout: CutLayout, arrays: CutArrays, *program: Any) -> tuple[Array, Any]:
    """Return the program's unconstrained parameters at `y`, and their log Jacobian."""
    log_jacobian = full((), 0.0)
    variables = _solve_variables(y, log_jacobian, layout, arrays, *program)
    return variables[: layout.parameter_count], log_jacobian[()]


def add_log_density(
    y: Array, target: Array, log_density: Generated, layout: CutLayout, arrays: CutArrays, *program: Any
) -> None:
    variables = _solve_variables(y, target, layout, arrays, *program)
    cuts = _create_cuts(layout.ranges, variables, arrays.mask)
    log_density(variables[: layout.parameter_count], target, (*program[2], cuts), True)


def add_weighted_reductions(
    y: Array, target: Array, cuts: Sequence[int], layout: CutLayout, arrays: CutArrays, *program: Any
) -> None:
    """Add the sum of the reductions `cuts`, each times its own coordinate. Their mask must be 0."""
    variables = _solve_variables(y, full((), 0.0), layout, arrays, *program)
    computed = _compute_numbers(variables, layout.ranges, arrays.mask, cuts, *program)
    for cut, entry in enumerate(layout.ranges):
        if entry is not None and cut in cuts:
            start, stop, _ = entry
            target += sum_elementwise(real, variables[start:stop] * computed[start:stop])


# Parameters that a view has on their constrained scale


def _copy_coordinates(spec: VariableSpec, source: Array, destination: Array) -> None:
    size = get_unconstrained_size(spec)
    destination[:size] = source[:size]


def unconstrain_parameters(
    relaxed: Array, position: Array, names: Sequence[str], read: Generated, data: Any
) -> Any:
    """Write `position` from `relaxed`, in which the parameters `names` are constrained values.

    Returns the log Jacobian of their constraining transforms.
    """
    log_jacobian = full((), 0.0)

    def convert_parameter(spec: VariableSpec, remaining: tuple[Array, Array]) -> tuple[Any, Any]:
        source, destination = remaining
        if spec.name in names:
            value, source = read_constrained(spec, source)
            unconstrain_value(spec, value, split_coordinates(spec, destination)[0])
        else:
            _copy_coordinates(spec, source, destination)
            source = split_coordinates(spec, source)[1]
        value, destination = create_parameter_reader(log_jacobian, spec.name in names)(spec, destination)
        return value, (source, destination)

    read((relaxed, position), data, convert_parameter)
    return log_jacobian[()]


def constrain_parameters(
    position: Array, relaxed: Array, names: Sequence[str], read: Generated, data: Any
) -> None:
    """The inverse of `unconstrain_parameters`."""

    def convert_parameter(spec: VariableSpec, remaining: tuple[Array, Array]) -> tuple[Any, Any]:
        source, destination = remaining
        value, rest = read_unconstrained(spec, source)
        if spec.name in names:
            values, destination = split_coordinates(remove_constraints(spec), destination)
            assign_value(values, value)
        else:
            _copy_coordinates(spec, source, destination)
            destination = split_coordinates(spec, destination)[1]
        return value, (rest, destination)

    read((position, relaxed), data, convert_parameter)
