"""The replicas of one chain, and the swaps between them.

A rung is an index into the inverse temperatures: 0 is the reference and `rung_count - 1` the posterior.
A replica is the state that a rung currently holds.
"""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import INF, draw_uniform, exp, independent_range
from stanlite.mcmc.tempering.path import POSTERIOR, REFERENCE
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded, allocate_padded_rows

POSITION, MOMENTUM = 2, 3  # rows of a replica's vectors, after the gradient of each endpoint

INITIAL_RUNG_COUNT = 12
INITIAL_MIN_BETA = 1e-5


class Ladder(NamedTuple):
    """Arrays with a row for each possible rung, of which the first `rung_count` are in use."""

    betas: Buffer
    vectors: Buffer
    log_densities: Buffer  # by rung and endpoint
    is_ascending: Buffer  # 1 if the replica has visited the reference since it was last at the posterior
    rejections: Buffer  # of a swap with the next rung: the sum of its probability since the last reset
    counts: Buffer  # of rungs, of scans, and of scans and round trips since the last reset

    @property
    def rung_count(self) -> int:
        return self.counts[0]

    @property
    def scan_count(self) -> int:
        return self.counts[1]

    @property
    def recorded_scan_count(self) -> int:
        return self.counts[2]

    @property
    def round_trip_count(self) -> int:
        return self.counts[3]

    def get_log_ratio(self, rung: int) -> float:
        """Return log p - log q at the replica of `rung`, or -inf where p is 0."""
        values = self.log_densities[rung]
        return values[POSTERIOR] - values[REFERENCE] if values[POSTERIOR] > -INF else -INF


def create_ladder(dimension: int, max_rung_count: int) -> Ladder:
    """Return a geometric ladder whose replicas are not initialized."""
    rung_count = min(INITIAL_RUNG_COUNT, max_rung_count)
    ladder = Ladder(
        allocate_padded(max_rung_count),
        allocate_padded_rows(4 * max_rung_count, dimension).reshape(max_rung_count, 4, -1),
        allocate_padded(max_rung_count, 2),
        allocate_padded(max_rung_count, dtype=np.int64),
        allocate_padded(max_rung_count),
        allocate_padded(4, dtype=np.int64),
    )
    ladder.betas[1:rung_count] = np.geomspace(1.0, INITIAL_MIN_BETA, rung_count - 1)[::-1]
    ladder.counts[0] = rung_count
    return ladder


def reset_swap_statistics(ladder: Ladder) -> None:
    for rung in range(len(ladder.rejections)):
        ladder.rejections[rung] = 0.0
    ladder.counts[2] = ladder.counts[3] = 0


def compute_swap_probability(ladder: Ladder, rung: int) -> float:
    """Return the Metropolis probability of exchanging the replicas of `rung` and `rung + 1`."""
    difference = ladder.get_log_ratio(rung) - ladder.get_log_ratio(rung + 1)
    log_ratio = (ladder.betas[rung + 1] - ladder.betas[rung]) * difference
    return exp(min(log_ratio, 0.0)) if abs(log_ratio) < INF else 0.0


def exchange_replicas(ladder: Ladder, rung: int) -> None:
    """Exchange the replicas of `rung` and `rung + 1`."""
    for row in range(ladder.vectors.shape[1]):
        lower, upper = ladder.vectors[rung, row], ladder.vectors[rung + 1, row]
        for i in independent_range(len(lower)):
            lower[i], upper[i] = upper[i], lower[i]
    for column in (
        ladder.log_densities[:, REFERENCE],
        ladder.log_densities[:, POSTERIOR],
        ladder.is_ascending,
    ):
        column[rung], column[rung + 1] = column[rung + 1], column[rung]


def swap_replicas(ladder: Ladder, rng: Rng) -> None:
    """End a scan by proposing swaps: of the even pairs after an even scan, and otherwise of the odd pairs.

    The strict alternation keeps a replica moving in one direction until a swap is rejected.
    """
    last_rung = ladder.rung_count - 1
    for rung in range(last_rung):
        ladder.rejections[rung] += 1.0 - compute_swap_probability(ladder, rung)
    for rung in range(ladder.scan_count % 2, last_rung, 2):
        if draw_uniform(rng) < compute_swap_probability(ladder, rung):
            exchange_replicas(ladder, rung)
    ladder.counts[3] += ladder.is_ascending[last_rung]
    ladder.is_ascending[0], ladder.is_ascending[last_rung] = 1, 0
    ladder.counts[1] += 1
    ladder.counts[2] += 1
