"""Compresses a loop's table of data, at bind time, to fewer rows that give the same sums.

Each row has a weight, keys and features. The loop uses the keys arbitrarily, and the features only in squares
of linear forms. Rows with equal keys are therefore merged, their weights are added, and their features are
replaced by rows with the same Gram matrix: those of a QR factor.
"""

from typing import NamedTuple

import numpy as np

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_SCALE = 1e100  # in (1e-100, 1e100), sums of squares neither overflow nor underflow
_MAX_LOCAL_FEATURES = 16  # each costs one traversal of the table
_BLOCK_ROWS = 1 << 14  # rows that are factorised at a time


class TableLayout(NamedTuple):
    """The number of columns of each kind. They follow the weight column, in this order."""

    integer_keys: int
    real_keys: int
    local_features: int  # their coefficients depend on the keys
    shared_features: int

    @property
    def keys(self) -> int:
        return self.integer_keys + self.real_keys

    def get_fixed_row_count(self) -> int | None:
        """Return the number of rows that will be left, if that does not depend on the data."""
        return None if self.keys else max(self.shared_features, 1)


def compress_rows(table: np.ndarray, layout: TableLayout) -> int:
    """Compress `table[column, row]` in place into its first rows, and return the new row count."""
    keys, features = table[1 : 1 + layout.keys].view(np.int64), table[1 + layout.keys :]
    if not layout.keys:
        count = layout.get_fixed_row_count() or 1
        nonfinite_rows = np.flatnonzero(~np.isfinite(features).all(axis=0))  # one such row determines the sum
        features[:, :count] = (
            features[:, nonfinite_rows[:1]] if len(nonfinite_rows) else _compute_qr_factor(features)
        )
        table[0, :count] = table.shape[1] / count
        return count
    if not all(map(_is_well_scaled, features)):
        table[0] = 1.0
        return table.shape[1]
    order = np.argsort(_compute_sort_key(keys, layout.integer_keys))
    starts_group = np.arange(len(order)) == 0
    for column in table[1:]:
        column[:] = column[order]
    for column in keys:
        starts_group[1:] |= column[1:] != column[:-1]
    starts = np.flatnonzero(starts_group)
    sizes = np.diff(starts, append=len(order))
    if len(features):
        groups, reduced = _reduce_groups(features, starts, sizes, layout.local_features)
    else:
        groups, reduced = np.arange(len(starts)), features[:, : len(starts)]
    count = len(groups)
    for column in keys:
        column[:count] = column[starts[groups]]
    features[:, :count], table[0, :count] = reduced, (sizes / np.bincount(groups))[groups]
    return count


def _is_well_scaled(column: np.ndarray) -> bool:
    size = np.abs(column)
    return bool(((size < _MAX_SCALE) & ((size > 1 / _MAX_SCALE) | (size == 0))).all())


def _compute_sort_key(keys: np.ndarray, integer_key_count: int) -> np.ndarray:
    """Return a key that is equal for equal rows, and sorts by the integer keys for locality of gathers."""
    key, digest = np.zeros((2, keys.shape[1]), np.uint64)
    free_bits = 64
    spans = [(int(column.max()) - int(column.min())).bit_length() for column in keys[:integer_key_count]]
    for index in [*np.argsort(spans, kind="stable"), *range(integer_key_count, len(keys))]:
        if index < integer_key_count and free_bits - spans[index] >= 24:
            free_bits -= spans[index]
            key |= (keys[index] - keys[index].min()).view(np.uint64) << np.uint64(free_bits % 64)
        else:
            digest = (digest ^ keys[index].view(np.uint64)) * _HASH_MULTIPLIER
            digest ^= digest >> np.uint64(29)
    return key | (digest * _HASH_MULTIPLIER) >> np.uint64(64 - free_bits)


def _compute_qr_factor(features: np.ndarray) -> np.ndarray:
    """Return a square matrix with the same Gram matrix as `features`. Both are indexed column first."""
    factor = np.zeros((len(features), len(features)))
    for start in range(0, features.shape[1], _BLOCK_ROWS):
        stacked = np.hstack([factor, features[:, start : start + _BLOCK_ROWS]]).T
        factor = np.transpose(np.linalg.qr(stacked, "r"))
    return factor


def _reduce_groups(
    features: np.ndarray, starts: np.ndarray, sizes: np.ndarray, local: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the group of each new row, and the rows' features.

    Modified Gram-Schmidt, on all large groups at once, extracts one row for each of the `local` features. The
    residual is zero in those features, so it is independent of the group and is factorised as one matrix.
    """
    group_of = np.repeat(np.arange(len(starts)), sizes)
    large = sizes > local
    if (sizes[large] - max(local, 1)).sum() <= len(features) or local > _MAX_LOCAL_FEATURES:
        return group_of, features
    small_rows = ~large[group_of]
    groups, rows = [group_of[small_rows]], [features[:, small_rows]]
    features[:, small_rows] = 0.0
    for j in range(max(local, 1)):
        length = np.sqrt(np.add.reduceat(features[j] ** 2, starts))
        unit, row = (
            features[j] / np.where(length > 0, length, 1.0)[group_of],
            np.zeros((len(features), len(starts))),
        )
        for k in range(j + 1, len(features)):
            row[k] = np.add.reduceat(unit * features[k], starts)
            features[k] -= unit * row[k][group_of]
        row[j], features[j] = length, 0.0
        kept = np.flatnonzero(large & ((length > 0) | (j == 0)))
        groups.append(kept)
        rows.append(row[:, kept])
    rest = _compute_qr_factor(features)
    rest = rest[:, rest.any(axis=0)]
    all_groups = np.concatenate([*groups, np.zeros(rest.shape[1], int)])
    order = np.argsort(all_groups, kind="stable")
    return all_groups[order], np.hstack([*rows, rest])[:, order]
