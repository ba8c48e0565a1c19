"""Vector operations that the samplers share."""

import math
from typing import Any

import numpy as np

from stanlite.dsl import Array, draw_uniform, expm1, independent_range, integer, log, outlined, sqrt

Rng = Any  # a NumPy bit generator
Buffer = Any  # a NumPy array in Python, and an `Array` in compiled code

CACHE_LINE_REALS = 8  # reals in a cache line, and in the widest vector register


def allocate_padded_rows(count: int, length: int) -> np.ndarray:
    """Return `count` zero rows, aligned and padded to cache lines so that loops need no remainder."""
    width = -(-length // CACHE_LINE_REALS) * CACHE_LINE_REALS
    memory = np.zeros(count * width + CACHE_LINE_REALS)
    start = -memory.ctypes.data // memory.itemsize % CACHE_LINE_REALS
    return memory[start : start + count * width].reshape(count, width)


def allocate_padded(*shape: int, dtype: type = float) -> np.ndarray:
    """Return zeros of `shape`, padded against false sharing between chains."""
    size = math.prod(shape)
    return np.zeros(size + 2 * CACHE_LINE_REALS, dtype)[CACHE_LINE_REALS : CACHE_LINE_REALS + size].reshape(
        shape
    )


def dot(a: Array, b: Array) -> float:
    product = 0.0
    for i in independent_range(len(a)):
        product += a[i] * b[i]
    return product


def add_scaled(out: Array, factor: float, a: Array) -> None:
    for i in independent_range(len(out)):
        out[i] += factor * a[i]


def assign_scaled(out: Array, factor: float, a: Array) -> None:
    """Set `out` to `factor` * `a`. `out` may alias `a`."""
    for i in independent_range(len(out)):
        out[i] = factor * a[i]


@outlined(None)
def fill_normal(out: Array, radii: Array, rng: Rng) -> None:
    """Draw standard normals by Marsaglia's polar method. `radii` is scratch space, no shorter than `out`."""
    count = len(out)
    filled_count = 0
    while filled_count < count:
        u, v = 2.0 * draw_uniform(rng) - 1.0, 2.0 * draw_uniform(rng) - 1.0
        radius = u * u + v * v
        second = min(filled_count + 1, count - 1)
        out[second], radii[second] = v, radius
        out[filled_count], radii[filled_count] = u, radius
        filled_count += 2 if (radius > 0.0) & (radius < 1.0) else 0
    for i in independent_range(count):
        out[i] *= sqrt(-2.0 * log(radii[i]) / radii[i])


@outlined(None)
def overrelax(normals: Array, signs: Array, rng: Rng) -> None:
    """Replace `normals` by standard normals whose squares are antithetic to theirs (after Neal 1998).

    Each pair is swapped, takes random signs, and has its radius moved to the opposite quantile.
    `signs` is scratch space, no shorter than `normals`.
    """
    count, half = len(normals), len(normals) // 2
    for first in range(0, 2 * half, 32):
        bits = integer(draw_uniform(rng) * 2.0**32)
        for i in independent_range(min(32, 2 * half - first)):
            signs[first + i] = 1.0 if (bits >> i) & 1 == 1 else -1.0
    for i in independent_range(half):
        a, b = normals[i], normals[half + i]
        square = max(a * a + b * b, 1e-200)
        factor = sqrt(abs(2.0 * log(-expm1(-0.5 * square))) / square)
        normals[i], normals[half + i] = signs[i] * factor * b, signs[half + i] * factor * a
    if count > 2 * half:
        fill_normal(normals[count - 1 :], signs, rng)
