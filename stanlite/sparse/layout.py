"""Builds the index arrays of a `Structure` from the pattern of a factor."""

from typing import NamedTuple

import numpy as np

from stanlite.sparse.structure import (
    BLOCK_WIDTH,
    COUNT_LIMIT,
    MAX_THIN_WIDTH,
    ColumnRun,
    Structure,
    Supernode,
)

_CHUNK_LENGTH = 32  # consecutive thin columns that are padded to one width


class EntryIndex:
    """Finds entries of the lower triangle among `rows` and `columns`, for permuted indices."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, dimension: int) -> None:
        self._dimension = dimension
        # The first of equal keys is the diagonal entry, and the others are padding.
        self._keys, self._indices = np.unique(columns * dimension + rows, return_index=True)

    def locate_entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        keys = np.minimum(rows, columns) * self._dimension + np.maximum(rows, columns)
        positions = np.searchsorted(self._keys, keys)
        if not np.array_equal(self._keys[positions], keys):
            raise ValueError("an entry of rows and columns is outside the factor's pattern")
        return self._indices[positions]


class FactorPattern(NamedTuple):
    """The rows below the diagonal, by compressed column."""

    starts: np.ndarray
    counts: np.ndarray
    rows: np.ndarray


def _concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `range(start, start + count)` for each start and count, concatenated."""
    return np.repeat(starts - _sum_preceding(counts), counts) + np.arange(counts.sum())


def _sum_preceding(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def build_structure(factor: FactorPattern, labels: np.ndarray) -> tuple[Structure, EntryIndex]:
    """Lay out `factor`, whose last columns belong to the supernodes that `labels` distinguishes."""
    dimension = len(factor.counts)
    diagonal, thin_count = np.arange(dimension), dimension - len(labels)
    runs, thin_rows, thin_columns = _lay_out_runs(factor, thin_count)
    nodes = _SupernodeLayout(factor, labels, dimension + len(thin_rows))
    rows = np.concatenate([diagonal, thin_rows, nodes.rows])
    columns = np.concatenate([diagonal, thin_columns, nodes.columns])
    entry_index = EntryIndex(rows, columns, dimension)
    structure = Structure(
        np.array([dimension, np.max(nodes.table.height, initial=0), nodes.stack_size]),
        rows,
        columns,
        np.column_stack(runs).ravel(),
        _locate_targets(runs, rows, columns, entry_index),
        np.column_stack(nodes.table).ravel(),
        nodes.children,
        nodes.parent_rows,
    )
    return structure, entry_index


def _lay_out_runs(factor: FactorPattern, count: int) -> tuple[ColumnRun, np.ndarray, np.ndarray]:
    """Return the runs of the first `count` columns as one record of arrays, and their entries' indices."""
    dimension, counts, columns = len(factor.counts), factor.counts[:count], np.arange(count)
    padded = np.repeat(columns[:, None], MAX_THIN_WIDTH, axis=1)  # each column's rows, aligned at the end
    padded[np.arange(MAX_THIN_WIDTH) >= MAX_THIN_WIDTH - counts[:, None]] = factor.rows[: counts.sum()]
    is_last_row = (padded == np.arange(dimension - MAX_THIN_WIDTH, dimension)) & (padded > columns[:, None])
    chunks = columns[::_CHUNK_LENGTH]
    widths = np.maximum.reduceat(counts, chunks)
    shared_counts = np.minimum.reduceat(is_last_row.sum(axis=1), chunks)
    first_slots = MAX_THIN_WIDTH - np.maximum(widths, 1)[columns // _CHUNK_LENGTH]
    is_chained = np.minimum.reduceat(padded[columns, first_slots] == columns + 2, chunks)
    is_first = np.diff([widths, shared_counts, is_chained], prepend=-1).any(axis=0)
    is_first |= chunks % (COUNT_LIMIT // 2) == 0
    firsts, widths = chunks[is_first], widths[is_first]
    lengths = np.diff(firsts, append=count)
    starts = dimension + _sum_preceding(lengths * widths)
    target_starts = _sum_preceding(lengths * widths * (widths + 1) // 2)
    slot_lengths = np.repeat(lengths, widths)
    entry_columns = _concatenate_ranges(np.repeat(firsts, widths), slot_lengths)
    slots = np.repeat(_concatenate_ranges(MAX_THIN_WIDTH - widths, widths), slot_lengths)
    runs = ColumnRun(
        firsts, lengths, widths, shared_counts[is_first], is_chained[is_first], starts, target_starts
    )
    return runs, padded[entry_columns, slots], entry_columns


def _locate_targets(
    runs: ColumnRun, rows: np.ndarray, columns: np.ndarray, entry_index: EntryIndex
) -> np.ndarray:
    targets = [np.empty(0, np.int64)]
    for run in map(ColumnRun._make, zip(*runs)):
        later, earlier = (
            run.start + slots * run.length + np.arange(run.length)[:, None]
            for slots in np.tril_indices(run.width)
        )
        located = entry_index.locate_entries(rows[later], rows[earlier])
        # A pair with padding subtracts zero from its own column's diagonal.
        targets.append(np.where(rows[earlier] == columns[earlier], columns[earlier], located).ravel())
    return np.concatenate(targets)


class _SupernodeLayout:
    """The supernodes of the last `len(labels)` columns of `factor`, whose values begin at `start`."""

    def __init__(self, factor: FactorPattern, labels: np.ndarray, start: int) -> None:
        dimension = len(factor.counts)
        _, offsets, widths = np.unique(labels, return_index=True, return_counts=True)
        firsts, nodes = dimension - len(labels) + offsets, np.arange(len(widths))
        lasts = firsts + widths - 1
        update_sizes = factor.counts[lasts]
        update_rows = factor.rows[_concatenate_ranges(factor.starts[lasts], update_sizes)]
        heights, own_columns = widths + update_sizes, _concatenate_ranges(firsts, widths)
        owners, front_starts = np.repeat(nodes, widths), _sum_preceding(heights)
        update_keys = np.repeat(nodes, update_sizes) * dimension + update_rows
        front_keys = np.sort(np.concatenate([owners * dimension + own_columns, update_keys]))

        local_columns = own_columns - firsts[owners]
        counts = heights[owners] - local_columns - 1
        rows = front_keys[_concatenate_ranges(front_starts[owners] + local_columns + 1, counts)] % dimension
        padding = np.repeat(np.cumsum(counts)[offsets + widths - 1], BLOCK_WIDTH)
        self.rows = np.insert(rows, padding, 0)
        self.columns = np.insert(np.repeat(own_columns, counts), padding, 0)

        children = np.flatnonzero(update_sizes)
        first_entries = factor.starts[lasts[children]]  # one more level of indexing takes mypy minutes
        first_rows = factor.rows[first_entries]
        parents = np.searchsorted(lasts, first_rows)
        row_parents = np.repeat(parents, update_sizes[children])
        self.parent_rows = (
            np.searchsorted(front_keys, row_parents * dimension + update_rows) - front_starts[row_parents]
        )
        self.children = children[np.argsort(parents, kind="stable")]
        child_counts = np.bincount(parents, minlength=len(nodes))

        pushed, popped = update_sizes * (update_sizes + 1) // 2, np.zeros(len(nodes), np.int64)
        np.add.at(popped, parents, pushed[children])
        stack_tops = np.cumsum(pushed - popped)
        self.stack_size = stack_tops.max(initial=0)
        self.table = Supernode(
            firsts,
            widths,
            heights,
            start + _sum_preceding(counts)[offsets] + BLOCK_WIDTH * nodes,
            _sum_preceding(child_counts),
            np.cumsum(child_counts),
            stack_tops - pushed,
            _sum_preceding(update_sizes),
        )
