"""DSL kernels for the thin columns of a factor. Each is unrolled for every width.

In a chained run, a column's result is next needed two columns on. The kernels keep those two values in
registers, since a store followed by a load takes several times as long as the arithmetic.
"""

from collections.abc import Callable

from stanlite.dsl import Array, compile_time, independent_range, sum_over_indices
from stanlite.sparse.structure import (
    MAX_CHAINED_WIDTH,
    MAX_THIN_WIDTH,
    ColumnRun,
    Structure,
    subtract_products,
    unroll_range,
)


def _dispatch_width(
    run: ColumnRun, width: int, kernel: Callable[[int, bool], None], constant: int = 1
) -> None:
    """Call `kernel(width, run.is_chained)` with constants, unless `width` is 0."""
    if width == constant:
        if constant <= MAX_CHAINED_WIDTH and run.is_chained == 1:
            kernel(constant, True)
        else:
            kernel(constant, False)
    elif constant < MAX_THIN_WIDTH:
        _dispatch_width(run, width, kernel, constant + 1)


def _locate_entries(run: ColumnRun, column: int, width: int) -> list[int]:
    return [run.start + k * run.length + column for k in range(width)]


def _load_pair(values: Array, start: int, is_chained: bool) -> tuple[float, float]:
    return (values[start], values[start + 1]) if is_chained else (0.0, 0.0)


@compile_time
def _list_pairs(width: int) -> list[tuple[int, int]]:
    """Return the pairs of a column's entries, in the order of `Structure.targets`."""
    return [(i, k) for i in range(width) for k in range(i + 1)]


@compile_time
def _get_pair_index(i: int, k: int) -> int:
    return _list_pairs(max(i, k) + 1).index((max(i, k), min(i, k)))


def eliminate_run(structure: Structure, run: ColumnRun, factor: Array) -> None:
    """Subtract the columns' outer products from later columns, and divide them by their pivots."""

    def eliminate_columns(width: int, is_chained: bool) -> None:
        pairs = _list_pairs(width)
        current, following = _load_pair(factor, run.first_column, is_chained)
        for t in range(run.length):
            column, indices = run.first_column + t, _locate_entries(run, t, width)
            entries = [factor[index] for index in indices]
            reciprocal = 1.0 / (current if is_chained else factor[column])
            for index, entry in zip(indices, entries):
                factor[index] = entry * reciprocal
            for pair, (i, k) in enumerate(pairs):
                is_carried = is_chained and pair == 0
                target = (
                    column + 2 if is_carried else structure.targets[run.target_start + t * len(pairs) + pair]
                )
                updated = factor[target] = factor[target] - entries[i] * reciprocal * entries[k]
                if is_carried:
                    current, following = following, updated

    _dispatch_width(run, run.width, eliminate_columns)


def substitute_run_forward(structure: Structure, run: ColumnRun, factor: Array, x: Array) -> None:
    """Apply the run's part of L⁻¹ to `x`."""

    def substitute_columns(width: int, is_chained: bool) -> None:
        current, following = _load_pair(x, run.first_column, is_chained)
        for t in range(run.length):
            value = current if is_chained else x[run.first_column + t]
            for k, index in enumerate(_locate_entries(run, t, width)):
                row = run.first_column + t + 2 if is_chained and k == 0 else structure.rows[index]
                updated = x[row] = x[row] - factor[index] * value
                if is_chained and k == 0:
                    current, following = following, updated

    def substitute_shared_row(start: int) -> None:
        total = sum_over_indices(lambda t: factor[start + t] * x[run.first_column + t], (run.length,))
        x[structure.rows[start]] -= total

    _dispatch_width(run, run.width - run.shared_count, substitute_columns)
    for k in range(run.width - run.shared_count, run.width):
        substitute_shared_row(run.start + k * run.length)


def substitute_run_backward(structure: Structure, run: ColumnRun, factor: Array, x: Array) -> None:
    """Apply the run's part of L⁻ᵀ to `x`."""

    def substitute_columns(width: int, is_chained: bool) -> None:
        following, current = _load_pair(x, run.first_column + run.length, is_chained)
        for t in reversed(range(run.length)):
            column, indices = run.first_column + t, _locate_entries(run, t, width)
            later = [
                current if is_chained and k == 0 else x[structure.rows[indices[k]]] for k in range(width)
            ]
            value = x[column] = subtract_products(x[column], [factor[index] for index in indices], later)
            current, following = following, value

    for k in range(run.width - run.shared_count, run.width):
        start = run.start + k * run.length
        value = x[structure.rows[start]]
        for t in independent_range(run.length):
            x[run.first_column + t] -= factor[start + t] * value
    _dispatch_width(run, run.width - run.shared_count, substitute_columns)


def reverse_run(
    structure: Structure, run: ColumnRun, factor: Array, left: Array, weights: Array, adjoint: Array
) -> None:
    """Apply the recurrence of `cholesky._reverse_factorization` to the run's columns."""

    def reverse_columns(width: int, is_chained: bool) -> None:
        pair_count = len(_list_pairs(width))
        following, current = _load_pair(adjoint, run.first_column + run.length, is_chained)
        for t in reversed(range(run.length)):
            column, indices = run.first_column + t, _locate_entries(run, t, width)
            entries, weight = [factor[index] for index in indices], weights[column]
            start = run.target_start + t * pair_count
            later = [
                current if is_chained and pair == 0 else adjoint[structure.targets[start + pair]]
                for pair in range(pair_count)
            ]
            results = [
                subtract_products(
                    weight * left[structure.rows[indices[i]]],
                    entries,
                    [later[_get_pair_index(i, k)] for k in range(width)],
                )
                for i in range(width)
            ]
            for i in unroll_range(width):
                adjoint[indices[i]] = results[i]
            diagonal = adjoint[column] = subtract_products(adjoint[column], entries, results)
            current, following = following, diagonal

    _dispatch_width(run, run.width, reverse_columns)
