"""NumPy files with a chain axis and a row axis, read and written in blocks of bounded size."""

import io
import math
import mmap
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

_BLOCK_BYTES = 1 << 24
_MAP_THRESHOLD_BYTES = 1 << 20


def open_array(path: Path) -> np.ndarray:
    """A small array is read, since each memory map holds a file descriptor."""
    is_large = path.stat().st_size > _MAP_THRESHOLD_BYTES
    return np.asarray(np.load(path, "r" if is_large else None, allow_pickle=False))


def release_pages(arrays: Iterable[np.ndarray]) -> None:
    """Drop the resident pages of those `arrays` that are views of a memory map. Its file has the values."""
    for array in arrays:
        while isinstance(array.base, np.ndarray):
            array = array.base
        is_shared = isinstance(array, np.memmap) and array.mode != "c"  # copy-on-write pages are in no file
        if is_shared and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            array.base.madvise(mmap.MADV_DONTNEED)


def view_rows(array: np.ndarray) -> np.ndarray:
    """An array with one scalar per chain has one row."""
    return array if array.ndim > 1 else array.reshape(-1, 1)


def _split_rows(array: np.ndarray, row_count: int) -> Iterator[slice]:
    step = max(_BLOCK_BYTES // max(math.prod(array.shape[2:]) * array.itemsize, 1), 1)
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def read_blocks(path: Path, row_counts: Sequence[int]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield (chain, first row, contiguous block) over the first `row_counts[chain]` rows of each chain."""
    array, mapped_bytes = view_rows(open_array(path)), 0
    for chain, row_count in enumerate(row_counts):
        for rows in _split_rows(array, row_count):
            if mapped_bytes >= _BLOCK_BYTES:  # a new map releases the pages of the old one
                array, mapped_bytes = view_rows(open_array(path)), 0
            block = np.ascontiguousarray(array[chain, rows])
            mapped_bytes += block.nbytes
            yield chain, rows.start, block


def update_checksum(checksum: int, rows: np.ndarray) -> int:
    """Continue a CRC-32 over the bytes of one chain's `rows`, in C order."""
    for block in _split_rows(rows[None], len(rows)):
        checksum = zlib.crc32(np.ascontiguousarray(rows[block]).data, checksum)
        release_pages([rows])
    return checksum


def compute_checksums(path: Path, row_counts: Sequence[int]) -> list[int]:
    checksums = [0] * len(row_counts)
    for chain, _, block in read_blocks(path, row_counts):
        checksums[chain] = update_checksum(checksums[chain], block)
    return checksums


@contextmanager
def open_replacement(path: Path, *, sync: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file, and rename it to `path` if the block succeeds. `sync` flushes it first."""
    temporary_path = path.with_name(path.name + ".part")
    try:
        with open(temporary_path, "wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_array(file: BinaryIO, array: np.ndarray) -> None:
    """Write `array` as `np.save` does. A large one is written in blocks, since it may be a memory map."""
    if array.nbytes <= _BLOCK_BYTES:
        np.save(file, array, allow_pickle=False)
        return
    header = np.lib.format.header_data_from_array_1_0(array) | {"fortran_order": False}
    np.lib.format.write_array_header_1_0(file, header)
    for rows in view_rows(array):
        for block in _split_rows(rows[None], len(rows)):
            file.write(np.ascontiguousarray(rows[block]).data)
            release_pages([array])


def sync_file(path: Path) -> None:
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


class RowFile:
    """An array file of a fixed shape, whose rows are written as they are drawn."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
        self.path, self.shape, self.dtype = path, shape, dtype
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": dtype.str, "fortran_order": False, "shape": shape}
        )
        self._header, self._row_bytes = header.getvalue(), math.prod(shape[2:]) * dtype.itemsize

    def _compute_offset(self, chain: int, row: int) -> int:
        return len(self._header) + (chain * self.shape[1] + row) * self._row_bytes

    def allocate_rows(self, valid_row_counts: Sequence[int]) -> None:
        """Give the file its shape, and keep the first `valid_row_counts[chain]` rows of each chain."""
        if has_rows := any(valid_row_counts):
            with open(self.path, "rb") as file:
                if file.read(len(self._header)) == self._header:
                    return
        with open_replacement(self.path, sync=has_rows) as replacement:
            replacement.write(self._header)
            replacement.truncate(self._compute_offset(self.shape[0], 0))
            if has_rows:
                self._copy_rows(replacement, valid_row_counts)

    def _copy_rows(self, destination: BinaryIO, row_counts: Sequence[int]) -> None:
        """No memory map outlives this call, since Windows cannot replace a mapped file."""
        for chain, first_row, block in read_blocks(self.path, row_counts):
            destination.seek(self._compute_offset(chain, first_row))
            destination.write(block.data)

    def write_rows(self, chain: int, first_row: int, rows: np.ndarray) -> None:
        """Not through a memory map, where a full disk would kill the process."""
        with open(self.path, "r+b") as file:
            file.seek(self._compute_offset(chain, first_row))
            file.write(np.ascontiguousarray(rows).data)
