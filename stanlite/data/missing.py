"""Finds the missing values of a variable, and drops the rows that have any."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from stanlite.data.cells import parse_number
from stanlite.data.columns import Column, Series, Table, get_categories, to_array, to_column, to_objects
from stanlite.data.schema import Schema
from stanlite.data.values import flatten_lists
from stanlite.errors import DataError

_NULL_TEXTS = frozenset({"", "na", "n/a", "#n/a", "null", "<na>", "."})


class IncompleteValue(NamedTuple):
    """A variable whose elements are missing where `mask` is true. `has_nulls` if some of those are not NaN.

    `filled` has the smallest given value in their place. `positions` numbers them from 1, and is 0
    elsewhere. Both are inputs of the reader, so that it matches their rows to labels alike.
    """

    mask: np.ndarray
    has_nulls: bool
    filled: Any
    positions: Any


def _is_null(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().casefold() in _NULL_TEXTS)


def _is_nan(cell: object) -> bool:
    return cell.strip().casefold() == "nan" if isinstance(cell, str) else cell != cell


def _get_magnitude(cell: object) -> float:
    number = parse_number(str(cell), has_decimal_comma=True)
    return math.inf if number is None else number


def _fill_cells(cells: np.ndarray, mask: np.ndarray) -> np.ndarray:
    filled = cells.copy()
    filled[mask] = min(cells[~mask], key=_get_magnitude, default=1)
    return filled


def _get_column(name: str, value: Any, schema: Schema) -> Column | None:
    type = schema.declarations[name].declared.type
    return value if isinstance(value, Column) else to_column(name, value, type.rank, type.kind == "int")


def _replace_cells(series: Any, cells: np.ndarray) -> Series:
    """Return a column of `cells` that has the categories of `series`."""
    return Series(cells, None, *get_categories(series))


def _has_numbers_only(value: Any) -> bool:
    """Return whether `value` is a plain numeric array without NaN, which needs no search cell by cell."""
    return type(value) is np.ndarray and value.dtype.kind in "biuf" and not np.isnan(value).any()


def _read_cells(name: str, value: Any, column: Column | None) -> np.ndarray | None:
    """Return the elements of a container as objects, or None if it has none missing or is malformed."""
    if column:
        parts = [to_array(column.table.get_cells(index)) for index in column.indexes]
        if all(map(_has_numbers_only, parts)):
            return None
        if column.is_matrix:
            return np.stack([part.astype(object) for part in parts], axis=1)
        if all(cell is None or np.isscalar(cell) for cell in parts[0]):
            return parts[0].astype(object)
        value = list(parts[0])  # the rows of a matrix
    try:
        shape, items = ((), []) if _has_numbers_only(value) else flatten_lists(value, name)
    except DataError:
        return None
    is_valid = shape and all(item is None or np.isscalar(item) for item in items)
    return np.fromiter(items, object, len(items)).reshape(shape) if is_valid else None


def find_missing_values(name: str, value: Any, schema: Schema) -> IncompleteValue | None:
    """Return the missing values in the input `value` of the container `name`, if it has any."""
    type = schema.declarations[name].declared.type
    if type.is_composite or not type.rank:
        return None
    column = _get_column(name, value, schema)
    if (cells := _read_cells(name, value, column)) is None:
        return None
    with np.errstate(invalid="ignore"):  # comparing a NaN sets that flag
        is_null, is_nan = (np.frompyfunc(test, 1, 1)(cells).astype(bool) for test in (_is_null, _is_nan))
    if column is None:  # the string "NaN" is how Stan's JSON format writes that value
        is_nan &= cells != cells
    elif not column.is_matrix and (categories := get_categories(_get_series(column))[0]):
        is_label = np.frompyfunc(categories.__contains__, 1, 1)(cells).astype(bool)
        is_null, is_nan = is_null & ~is_label, is_nan & ~is_label
    if not (mask := is_null | is_nan).any():
        return None
    filled, positions = _fill_cells(cells, mask), np.cumsum(mask).reshape(mask.shape) * mask
    if column is None or cells.ndim != 1 + column.is_matrix:
        return IncompleteValue(mask, bool(is_null.any()), filled.tolist(), positions)
    table, indexes = column.table, list(column.indexes)
    added = [
        _replace_cells(table.get_cells(index), part)
        for index, part in zip(indexes, filled.reshape(len(mask), -1).T)
    ] + list(positions.reshape(len(mask), -1).T)
    replaced = dict(zip([*indexes, *range(table.column_count, table.column_count + len(indexes))], added))
    extended = table._replace(
        get_cells=lambda index: replaced[index] if index in replaced else table.get_cells(index)
    )
    return IncompleteValue(
        mask,
        bool(is_null.any()),
        column._replace(table=extended),
        Column(extended, list(replaced)[len(indexes) :], column.is_matrix),
    )


def _get_series(column: Column) -> Any:
    return column.table.get_cells(column.indexes[0])


def _select_table_rows(table: Table, rows: np.ndarray) -> Table:
    def get_cells(index: int) -> Series:
        series = table.get_cells(index)
        return _replace_cells(series, to_array(series)[rows])

    return table._replace(
        get_cells=get_cells,
        describe_row=lambda row: table.describe_row(rows[row]),
        row_index=None if table.row_index is None else np.asarray(table.row_index)[rows],
    )


def drop_rows(
    schema: Schema, inputs: Mapping[str, Any], size: str, masks: Collection[np.ndarray]
) -> tuple[dict[str, Any], int]:
    """Return `inputs` without the rows along `size` that any of `masks` marks, and their number."""
    row_counts = {len(mask) for mask in masks}
    mismatch = DataError(f"rows cannot be dropped, since the variables of size {size} differ in length")
    if len(row_counts) > 1:
        raise mismatch
    (row_count,) = row_counts
    rows = np.flatnonzero(~np.any([mask.reshape(row_count, -1).any(axis=1) for mask in masks], axis=0))
    kept, tables = dict(inputs), dict[object, Table]()
    if size in inputs:
        given = inputs[size]
        counts = to_array(_get_series(given)).tolist() if isinstance(given, Column) else np.ravel(given)
        if {_get_magnitude(count) for count in counts if not _is_null(count)} != {row_count}:
            raise DataError(
                f"{size} is not given as {row_count}, the number of rows", hint=f"leave {size} out"
            )
        kept[size] = len(rows)
    for name in (name for name in schema.get_variables_of_size(size) if name in inputs):
        axes = [axis for axis, other in enumerate(schema.dims[name]) if other == size]
        if axes == [0] and (column := _get_column(name, inputs[name], schema)):
            if len(to_array(_get_series(column))) != row_count:
                raise mismatch
            if column.table.get_cells not in tables:
                tables[column.table.get_cells] = _select_table_rows(column.table, rows)
            kept[name] = column._replace(table=tables[column.table.get_cells])
            continue
        values = (
            inputs[name] if _has_numbers_only(inputs[name]) else np.array(to_objects(inputs[name]), object)
        )
        for axis in axes:
            if values.shape[axis : axis + 1] != (row_count,):
                raise mismatch
            values = values.take(rows, axis)
        kept[name] = values.tolist() if values.dtype == object else values
    return kept, row_count - len(rows)
