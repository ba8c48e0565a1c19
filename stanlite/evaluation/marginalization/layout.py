"""Lays out the batches of a circuit so that a long chain reuses a few cache lines for its nodes and edges."""

import itertools
from collections import defaultdict

import numpy as np


def allocate_blocks(sizes: np.ndarray, last_uses: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the offset of a block of `sizes[b]` nodes for each batch b, and the total number of nodes.

    After the batch `last_uses[b]`, the block is free for a later batch of the same size.
    """
    free_offsets: dict[int, list[int]] = defaultdict(list)
    released: dict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets, total_size = [], 0
    for batch, (size, last_use) in enumerate(zip(sizes.tolist(), last_uses.tolist())):
        if free_offsets[size]:
            offsets.append(free_offsets[size].pop())
        else:
            offsets.append(total_size)
            total_size += size
        released[last_use].append((size, offsets[-1]))
        for released_size, offset in released.pop(batch, ()):
            free_offsets[released_size].append(offset)
    return np.array(offsets, np.int64), total_size


def find_first_copies(values: np.ndarray, starts: np.ndarray) -> list[int]:
    """Return, for each segment of `values` between consecutive `starts`, the start of the first equal one."""
    first_starts: dict[bytes, int] = {}
    return [
        first_starts.setdefault(values[start:stop].tobytes(), start)
        for start, stop in itertools.pairwise(starts.tolist())
    ]
