"""Bounds the memory of computations over draws and observations, by splitting them into blocks."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from stanlite.errors import RunError

BLOCK_VALUES = 2**22
MAX_RESIDENT_VALUES = 2**24  # a larger array of derived values is never held in memory


def split_range(count: int, item_size: int) -> list[slice]:
    """Split `count` items, of `item_size` values each, into blocks of `BLOCK_VALUES` or of one item."""
    step = max(BLOCK_VALUES // max(item_size, 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def thin_range(count: int, max_count: int) -> slice:
    """Return the slice with the smallest step that selects at most `max_count` of `count` items."""
    return slice(None, None, max(math.ceil(count / max(max_count, 1)), 1))


def allocate_array(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> np.ndarray:
    """Return an uninitialized array. Above `MAX_RESIDENT_VALUES`, it maps a temporary file if one fits.

    The file's space is reserved first, since a write to a memory map on a full disk kills the process.
    """
    if math.prod(shape) > MAX_RESIDENT_VALUES and hasattr(os, "posix_fallocate"):
        with suppress(OSError), tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * dtype.itemsize)
            return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
    return np.empty(shape, dtype)


class TransposeBuffer:
    """Takes an array of shape (chains, draws, terms) by blocks of draws, and yields it by blocks of terms."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._draw_counts = file, list[int]()
        self._chain_count = self._term_count = 0

    def append_draws(self, block: np.ndarray) -> None:
        self._chain_count, draw_count, self._term_count = block.shape
        self._draw_counts.append(draw_count)
        self._file.write(np.ascontiguousarray(block.transpose(2, 0, 1), float).data)

    def read_terms(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the range of each block of terms, and its values as (terms, chains * draws)."""
        total_count = sum(self._draw_counts)
        for terms in split_range(self._term_count, self._chain_count * total_count):
            values, start = np.empty((terms.stop - terms.start, self._chain_count, total_count)), 0
            for draw_count in self._draw_counts:
                target = values[..., start : start + draw_count]
                offset = self._chain_count * (start * self._term_count + terms.start * draw_count)
                self._file.seek(offset * values.itemsize)
                target[:] = np.frombuffer(self._file.read(target.nbytes)).reshape(target.shape)
                start += draw_count
            yield terms, values.reshape(len(values), -1)


@contextmanager
def open_transpose_buffer() -> Iterator[TransposeBuffer]:
    """Yield a buffer that moves to a temporary file once it exceeds `MAX_RESIDENT_VALUES`."""
    try:
        with tempfile.SpooledTemporaryFile(8 * MAX_RESIDENT_VALUES) as file:
            yield TransposeBuffer(file)
    except OSError as error:
        raise RunError(
            f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror or error}",
            hint="set TMPDIR to a directory with 8 bytes free for each draw of each observation",
        ) from None
