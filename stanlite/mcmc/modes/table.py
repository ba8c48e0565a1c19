"""The normal fits of a posterior's modes, as arrays that compiled code reads and checkpoints store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stanlite.mcmc.metric import Metric, compute_log_determinant
from stanlite.mcmc.vectors import Buffer, allocate_padded_rows

UNIFORM_FRACTION = 0.2  # of the proposals, which ignore the estimated masses in case they are wrong


class ModeFit(NamedTuple):
    """A normal approximation of one mode, in the sampler's coordinates."""

    mean: np.ndarray
    metric: Metric  # its inverse is the covariance
    log_mass: float  # an estimate, up to a constant that all modes share
    step_size: float
    location: np.ndarray  # a point of high density, in the model's coordinates


class ModeTable(NamedTuple):
    """Arrays with a row for each mode. A chain that does not jump has a table with no rows."""

    means: Buffer
    locations: Buffer
    scales: Buffer
    ranks: Buffer
    rows: Buffer  # [mode, 0] is `Metric.rows` of R, and [mode, 1] that of its inverse
    stretches: Buffer  # likewise
    log_determinants: Buffer
    weights: Buffer  # the estimated probabilities
    proposal_probabilities: Buffer
    step_factors: Buffer  # multiply the chain's step size
    visit_counts: Buffer  # transitions in each mode, after warm-up
    entry_counts: Buffer  # those that followed a transition in another mode
    current: Buffer  # one element: the mode of the latest transition
    responsibilities: Buffer  # scratch
    vectors: Buffer  # scratch

    def get_factor(self, metric: Metric, mode: int, is_inverse: int) -> Metric:
        """Return the metric of `mode`, with R inverted if `is_inverse` is 1. It shares `metric.scratch`."""
        rows, stretch = self.rows[mode, is_inverse], self.stretches[mode, is_inverse]
        return Metric(metric.dimension, self.scales[mode], self.ranks[mode:], rows, stretch, metric.scratch)


def allocate_mode_table(mode_count: int, dimension: int, max_rank: int) -> ModeTable:
    means, locations, scales = (allocate_padded_rows(mode_count, dimension) for _ in range(3))
    scales[:] = 1.0
    rows = allocate_padded_rows(mode_count * 2 * max_rank, dimension)
    return ModeTable(
        means,
        locations,
        scales,
        np.zeros(mode_count, np.int64),
        rows.reshape(mode_count, 2, max_rank, rows.shape[1]),
        np.zeros((mode_count, 2, max_rank)),
        log_determinants=np.zeros(mode_count),
        weights=np.zeros(mode_count),
        proposal_probabilities=np.zeros(mode_count),
        step_factors=np.zeros(mode_count),
        visit_counts=np.zeros(mode_count, np.int64),
        entry_counts=np.zeros(mode_count, np.int64),
        current=np.zeros(1, np.int64),
        responsibilities=np.zeros(mode_count),
        vectors=allocate_padded_rows(2 if mode_count else 0, dimension),
    )


def get_table_views(table: ModeTable, dimension: int) -> dict[str, np.ndarray]:
    """Return writable views of the arrays of `table` by checkpoint key, or none if it has no rows."""
    if len(table.means) == 0:
        return {}
    return {
        "mode_means": table.means[:, :dimension],
        "mode_locations": table.locations[:, :dimension],
        "mode_scales": table.scales[:, :dimension],
        "mode_ranks": table.ranks,
        "mode_directions": table.rows[..., :dimension],
        "mode_eigenvalue_offsets": table.stretches,
        "mode_log_determinants": table.log_determinants,
        "mode_weights": table.weights,
        "mode_proposal_probabilities": table.proposal_probabilities,
        "mode_step_factors": table.step_factors,
        "mode_visit_counts": table.visit_counts,
        "mode_entry_counts": table.entry_counts,
        "current_mode": table.current,
    }


def build_mode_table(fits: Sequence[ModeFit]) -> ModeTable:
    """Return the table of `fits`. Step sizes become relative to that of the first."""
    dimension = fits[0].metric.dimension
    table = allocate_mode_table(len(fits), dimension, max(fit.metric.rank for fit in fits))
    for mode, (mean, metric, _, step_size, location) in enumerate(fits):
        table.means[mode, :dimension], table.locations[mode, :dimension] = mean, location
        table.scales[mode, :dimension] = metric.scale[:dimension]
        table.ranks[mode] = rank = metric.rank
        rows, stretch = metric.rows[:rank, :dimension], metric.stretch[:rank]
        if rank == dimension:
            table.rows[mode, :, :, :dimension] = rows, np.linalg.inv(rows)
        elif rank > 0:  # the inverse is exact only for exactly orthonormal rows
            table.rows[mode, :, :rank, :dimension] = np.linalg.qr(rows.T)[0].T
            table.stretches[mode, :, :rank] = stretch, -stretch / (1 + stretch)
        table.log_determinants[mode] = compute_log_determinant(metric)
        table.step_factors[mode] = step_size / fits[0].step_size
    log_masses = np.array([fit.log_mass for fit in fits])
    table.weights[:] = np.exp(log_masses - np.logaddexp.reduce(log_masses))
    table.proposal_probabilities[:] = (1 - UNIFORM_FRACTION) * table.weights + UNIFORM_FRACTION / len(fits)
    return table
