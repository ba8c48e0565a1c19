"""Adapts each rung's step size and metric, and the number and spacing of the rungs.

Warm-up runs in rounds that double in length. Each ends by fitting the metrics and respacing the ladder.
"""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import Array, ceil, copy, empty, integer, log, outlined, power, real, sqrt
from stanlite.mcmc.adaptation import fisher
from stanlite.mcmc.adaptation.metric_rank import choose_subspace_size, get_max_rank
from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION, MetricOptions
from stanlite.mcmc.adaptation.step_size import StepSize, update_step_size
from stanlite.mcmc.adaptation.windows import MIN_WINDOW_LENGTH, get_last_fit
from stanlite.mcmc.metric import Metric, estimate_step_cost
from stanlite.mcmc.tempering.jumps import KernelDensity, create_kernel_density
from stanlite.mcmc.tempering.ladder import Ladder
from stanlite.mcmc.vectors import Buffer, Rng, allocate_padded, allocate_padded_rows

TARGET_BARRIER = 0.4  # between adjacent rungs; their rejection rate is about the same
MAX_REJECTION_RATE = 0.999  # a higher estimate is not informative
MAX_EXPONENT = 8.0  # of the interpolation between the first two rungs
MIN_BETA = 1e-200
MIN_ROUND_LENGTH = 4
MAX_KEPT_REVERSALS = 2.0  # of a step size after a round, which raises its gain for the new metric
MIN_TREE_DEPTH = 4
WINDOW_CAPACITY = 100
METRIC_OPTIONS = MetricOptions(max_rank=32, max_element_count=2**14)  # lower limits, since each rung has one


class RungTuning(NamedTuple):
    """Arrays with a row for each possible rung.

    The metric is fitted to the changes of position and gradient over single transitions. Unlike draws, these
    do not span several modes, so the metric has the scale of one mode.
    """

    step_sizes: Buffer  # the value, reversals and too_small of a `StepSize`
    scales: Buffer
    ranks: Buffer
    directions: Buffer
    stretches: Buffer
    displacements: Buffer  # a ring buffer
    gradient_changes: Buffer  # a ring buffer
    window_counts: Buffer  # rows written to the ring buffers in this round
    step_counts: Buffer  # leapfrog steps in this round
    max_depth: Buffer  # its one element limits the tree depth between the first and last rungs
    proposal: KernelDensity
    scratch: Buffer  # shared by the metrics

    def get_metric(self, rung: int, dimension: int) -> Metric:
        """Return a view of the metric of `rung`."""
        ranks = self.ranks[rung : rung + 1]
        return Metric(
            dimension, self.scales[rung], ranks, self.directions[rung], self.stretches[rung], self.scratch
        )

    def adapt_step_size(self, rung: int, acceptance: float, target_acceptance: float) -> None:
        row = self.step_sizes[rung]
        step = update_step_size(StepSize(row[0], target_acceptance, row[1], row[2] != 0.0), acceptance)
        row[0], row[1], row[2] = step.value, step.reversals, real(step.too_small)


def create_rung_tuning(dimension: int, max_rung_count: int, metric: str) -> RungTuning:
    """Return unit metrics, with room for the ranks that the option `metric` allows."""
    max_rank = get_max_rank(dimension, metric, METRIC_OPTIONS)
    scales = allocate_padded_rows(max_rung_count, dimension)
    scales[:] = 1.0

    def allocate_matrices(row_count: int) -> np.ndarray:
        rows = allocate_padded_rows(max_rung_count * row_count, dimension)
        return rows.reshape(max_rung_count, row_count, rows.shape[1])

    return RungTuning(
        allocate_padded(max_rung_count, 3),
        scales,
        allocate_padded(max_rung_count, dtype=np.int64),
        allocate_matrices(max_rank),
        allocate_padded(max_rung_count, max_rank),
        allocate_matrices(WINDOW_CAPACITY),
        allocate_matrices(WINDOW_CAPACITY),
        allocate_padded(max_rung_count, dtype=np.int64),
        allocate_padded(max_rung_count),
        np.array([MIN_TREE_DEPTH]),
        create_kernel_density(dimension, max_rung_count),
        allocate_padded_rows(2, dimension),
    )


def get_last_round_end(adaptation_scans: int) -> int:
    """Return the scan count at the end of the last round, or 0 if warm-up is too short for rounds."""
    return get_last_fit(adaptation_scans, DEFAULT_ADAPTATION.windows)


def is_round_end(scan_count: int, last_round_end: int) -> bool:
    """Return whether `scan_count` is `last_round_end` divided by a power of 2, rounded down."""
    round_end = last_round_end
    while round_end > scan_count:
        round_end //= 2
    return round_end == scan_count and scan_count >= MIN_ROUND_LENGTH


def fit_rung_metric(tuning: RungTuning, rung: int, dimension: int, gradient_cost: float, rng: Rng) -> None:
    """Fit the metric of `rung` to its ring buffers, unless they have too few rows.

    With an infinite `gradient_cost`, it is dense as far as those rows allow.
    """
    metric, count = tuning.get_metric(rung, dimension), tuning.window_counts[rung]
    length = min(count, WINDOW_CAPACITY)
    if length >= MIN_WINDOW_LENGTH:
        budget = tuning.step_counts[rung] * (gradient_cost + estimate_step_cost(dimension, metric.rank))
        size = choose_subspace_size(metric, len(metric.rows), length, budget, METRIC_OPTIONS)
        window = fisher.Window(tuning.displacements[rung], tuning.gradient_changes[rung], count, length)
        fisher.fit_metric(metric, window, size, gradient_cost, rng)


def estimate_barrier(rejection_rate: float) -> float:
    """Return the sum of rejection rates that a finely divided interval would have, from its own rate.

    If log p - log q is normal, the rate is erf(√π·barrier / 2). This approximates the inverse within 7%.
    """
    rate = min(rejection_rate, MAX_REJECTION_RATE)
    return max(sqrt(-log(1.0 - rate * rate)), 1e-6)


def interpolate_beta(lower: float, upper: float, fraction: float, rejection_rate: float) -> float:
    """Return the inverse temperature at `fraction` of the barrier between `lower` and `upper`."""
    if lower > 0.0:
        return lower * power(upper / lower, fraction)
    # The barrier is linear in beta while it is small, and then grows as its logarithm.
    return max(upper * power(fraction, 1.0 / max(1.0 - rejection_rate, 1.0 / MAX_EXPONENT)), MIN_BETA)


def respace_ladder(ladder: Ladder, sources: Array) -> None:
    """Choose rungs with equal barriers between them. Write the nearest old rung of each to `sources`."""
    old_count, old_betas = ladder.rung_count, copy(ladder.betas)
    cumulative = empty((old_count,))
    cumulative[0] = 0.0
    for rung in range(old_count - 1):
        barrier = estimate_barrier(ladder.rejections[rung] / ladder.recorded_scan_count)
        cumulative[rung + 1] = cumulative[rung] + barrier
    total = cumulative[old_count - 1]
    count = min(integer(ceil(total / TARGET_BARRIER)) + 1, len(ladder.betas))
    lower = 0
    for rung in range(1, count - 1):
        level = total * rung / (count - 1)
        while cumulative[lower + 1] < level:
            lower += 1
        fraction = (level - cumulative[lower]) / (cumulative[lower + 1] - cumulative[lower])
        rate = ladder.rejections[lower] / ladder.recorded_scan_count
        ladder.betas[rung] = interpolate_beta(old_betas[lower], old_betas[lower + 1], fraction, rate)
        # The replica of rung 0 may lie outside the posterior's support.
        sources[rung] = lower if lower > 0 and fraction < 0.5 else lower + 1
    sources[0], sources[count - 1] = 0, old_count - 1
    ladder.betas[count - 1] = 1.0
    ladder.counts[0] = count


def gather_rows(array: Array, sources: Array) -> None:
    """Set each `array[k]` to the old `array[sources[k]]`, in place. `sources` must be non-decreasing."""
    for k in range(len(sources)):
        if sources[k] > k:
            array[k] = array[sources[k]]
    for k in range(len(sources) - 1, -1, -1):
        if sources[k] < k:
            array[k] = array[sources[k]]


@outlined(None)
def retune_ladder(ladder: Ladder, tuning: RungTuning) -> None:
    """Respace `ladder` and start a round. A new rung takes the replica and tuning of the nearest old one."""
    # Swaps make the long moves, so a tempered trajectory need not be longer than the posterior's.
    mean_step_count = tuning.step_counts[ladder.rung_count - 1] / ladder.recorded_scan_count
    tuning.max_depth[0] = max(MIN_TREE_DEPTH, integer(log(1.0 + mean_step_count) / log(2.0) + 0.5))
    sources = empty(ladder.betas.shape, int)
    respace_ladder(ladder, sources)
    replicas = ladder.vectors, ladder.log_densities, ladder.is_ascending
    metrics = tuning.scales, tuning.ranks, tuning.directions, tuning.stretches
    components = tuning.proposal.centres, tuning.proposal.inverse_widths
    for array in (*replicas, *metrics, *components, tuning.step_sizes):
        gather_rows(array, sources[: ladder.rung_count])
    for rung in range(ladder.rung_count):
        tuning.step_sizes[rung, 1] = min(tuning.step_sizes[rung, 1], MAX_KEPT_REVERSALS)
        tuning.window_counts[rung], tuning.step_counts[rung] = 0, 0.0
