"""Rejects data whose row numbers or index contradict the order of their rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stanlite.data.columns import Column
from stanlite.errors import DataError


def parse_permutation(cells: Any) -> list[int]:
    """Return the values of `cells` if they are a permutation of 1, 2, ..., and otherwise an empty list."""
    try:
        numbers = np.asarray(cells, float)
    except (TypeError, ValueError):
        return []
    is_permutation = np.array_equal(np.sort(numbers, None), np.arange(1, len(numbers) + 1))
    return numbers.astype(int).tolist() if is_permutation else []


def check_group_order(name: str, row_index: Any, column: Column | None, variables: Iterable[Column]) -> None:
    """Check a variable that has one element per numeric group code. Columns of `variables` are not keys."""
    keys = [] if row_index is None else [row_index]
    if column:
        table = column.table
        used = {index for variable in variables if variable.table is table for index in variable.indexes}
        keys += [table.get_cells(index) for index in range(table.column_count) if index not in used]
    orders = [codes for codes in map(parse_permutation, keys) if codes]
    if orders and not any(codes == sorted(codes) for codes in orders):
        row_numbers = ", ".join(map(str, orders[0]))
        raise DataError(
            f"the rows of '{name}' are numbered {row_numbers:.40}, but rows are read by position",
            hint="sort them by group code; or if those numbers are not codes, remove them",
        )


def check_index_order(name: str, row_index: Any, other_indexes: Mapping[str, Any]) -> None:
    """pandas pairs two series by index, but Stan pairs them by position."""
    for other_name, other_index in other_indexes.items():
        if row_index is other_index or len(row_index) != len(other_index):
            continue
        keys, other_keys = np.asarray(row_index), np.asarray(other_index)
        if np.array_equal(keys, other_keys):
            continue
        if len(key_set := set(keys.tolist())) == len(keys) and key_set == set(other_keys.tolist()):
            raise DataError(
                f"'{name}' and '{other_name}' have the same index in different orders",
                hint="put them in one order; or to pair them by position, remove the index (.to_numpy())",
            )
