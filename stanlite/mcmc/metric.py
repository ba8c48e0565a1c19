"""A constant metric, held as a factor T of its inverse: M⁻¹ = TTᵀ with T = diag(scale)·R and R symmetric.

Momenta are kept as Tᵀp. They are then standard normal and their kinetic energy is half their squared length,
so a kernel is the same for every metric.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.dsl import independent_range
from stanlite.mcmc.vectors import Buffer, add_scaled, allocate_padded, allocate_padded_rows, dot


class Metric(NamedTuple):
    """R is I + Σ stretch[k]·rows[k]·rows[k]ᵀ over k < rank. At full rank, `rows` is R itself."""

    dimension: int
    scale: Buffer
    ranks: Buffer  # its one element is the rank
    rows: Buffer
    stretch: Buffer
    scratch: Buffer

    @property
    def rank(self) -> int:
        return self.ranks[0]


def create_unit_metric(dimension: int, max_rank: int) -> Metric:
    vectors = allocate_padded_rows(3 + max_rank, dimension)
    vectors[0] = 1.0
    return Metric(
        dimension,
        vectors[0],
        allocate_padded(1, dtype=np.int64),
        vectors[3:],
        allocate_padded(max_rank),
        vectors[1:3],
    )


def set_inverse(metric: Metric, inverse: np.ndarray) -> None:
    """Set M⁻¹ to `inverse`, which is a diagonal or a positive definite matrix."""
    size = metric.dimension
    metric.scale[:size] = scale = np.sqrt(inverse if inverse.ndim == 1 else inverse.diagonal())
    if inverse.ndim == 2:
        values, vectors = np.linalg.eigh(inverse / np.outer(scale, scale))
        metric.rows[:size, :size] = vectors * np.sqrt(values) @ vectors.T
        metric.ranks[0] = size


def compute_inverse(metric: Metric, dense: bool) -> np.ndarray:
    """Return M⁻¹ as a matrix if `dense`, and otherwise its diagonal at rank 0."""
    size, rank = metric.dimension, metric.rank
    scale, rows = metric.scale[:size], metric.rows[:rank, :size]
    if not dense:
        return scale**2
    factor = rows if rank == size else np.eye(size) + rows.T * metric.stretch[:rank] @ rows
    return np.outer(scale, scale) * (factor @ factor)


def compute_inverse_diagonal(metric: Metric) -> np.ndarray:
    """Return the diagonal of M⁻¹, at any rank, without forming the matrix."""
    size, rank = metric.dimension, metric.rank
    rows = metric.rows[:rank, :size]
    if rank == size:
        return metric.scale[:size] ** 2 * np.square(rows).sum(axis=0)
    stretched = metric.stretch[:rank, None] * rows
    return metric.scale[:size] ** 2 * (1 + (stretched * (2 * rows + rows @ rows.T @ stretched)).sum(axis=0))


def stack_metrics(metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """Return `metrics` as the arrays of a stored run, zero-padded to the highest rank."""
    size, max_rank = metrics[0].dimension, max(metric.rank for metric in metrics)
    masks = [np.arange(max_rank) < metric.rank for metric in metrics]
    parts = [
        (
            m.scale[:size],
            m.rank,
            np.where(mask[:, None], m.rows[:max_rank, :size], 0),
            np.where(mask, m.stretch[:max_rank], 0),
        )
        for m, mask in zip(metrics, masks)
    ]
    return dict(zip(("scale", "rank", "directions", "stretch"), map(np.array, zip(*parts))))


def compute_stored_inverses(
    scales: np.ndarray, ranks: np.ndarray, rows: np.ndarray, stretches: np.ndarray
) -> np.ndarray:
    metrics = [Metric(len(s), s, [k], r, t, None) for s, k, r, t in zip(scales, ranks, rows, stretches)]
    return np.array([compute_inverse(metric, bool(ranks.any())) for metric in metrics])


def compute_log_determinant(metric: Metric) -> float:
    """Return log det T."""
    size, rank = metric.dimension, metric.rank
    if rank == size:
        log_determinant = np.linalg.slogdet(metric.rows[:size, :size])[1]
    else:
        log_determinant = np.log1p(metric.stretch[:rank]).sum()
    return np.log(metric.scale[:size]).sum() + log_determinant


def apply_metric_factor(
    metric: Metric, source: Callable[[int], float], sink: Callable[[int, float], float]
) -> float:
    """Multiply the vector of `source(i)` by R, and return the sum of `sink(i, product[i])`.

    Each is called once for each i, and may touch only element i of any vector. For a diagonal metric they
    then fuse into one loop.
    """
    width, rank = len(metric.scale), metric.rank
    result = 0.0
    if rank == 0:
        for i in independent_range(width):
            result += sink(i, source(i))
    else:
        vector, product = metric.scratch[0], metric.scratch[1]
        for i in independent_range(width):
            vector[i] = product[i] = source(i)
        if rank == metric.dimension:
            for k in range(rank):
                product[k] = dot(metric.rows[k], vector)
        else:
            for k in range(rank):
                add_scaled(product, metric.stretch[k] * dot(metric.rows[k], vector), metric.rows[k])
        for i in independent_range(width):
            result += sink(i, product[i])
    return result


def estimate_step_cost(dimension: int, rank: int) -> float:
    """Return the cost of a leapfrog step without its gradient, in equivalent floating-point operations."""
    return (
        600.0 + 5.0 * dimension + rank * (50.0 + dimension if rank == dimension else 120.0 + 2.0 * dimension)
    )
