"""What a run stores about its ladders, and the warning about too few round trips."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.errors import StanliteError

MIN_ROUND_TRIPS_PER_CHAIN = 20
MIN_TOTAL_ROUND_TRIPS = 80  # even if they are independent, fewer leave a share of 0.5 an error above 0.055
MAX_MEAN_REJECTION_RATE = 0.6  # above it, more rungs would raise the rate of round trips per gradient

# Checkpoint entries that a finished run also keeps in its group "sampler", stacked by chain.
STORED_KEYS = (
    "inverse_temperatures",
    "swap_rejection_sums",
    "ladder_counts",
    "stepping_stone_log_sums",
    "reference_is_prior",
)


class LadderSummary(NamedTuple):
    """One chain's temperature ladder, and its statistics after warm-up.

    Attributes:
        inverse_temperatures: From 0, the reference distribution, to 1, the posterior.
        rejection_rates: The rejection rate of swaps between each pair of adjacent temperatures.
        scans: The number of scans, each of which updates the replicas and then proposes swaps.
        round_trips: The number of times that a replica went from the posterior to the reference and back.
    """

    inverse_temperatures: np.ndarray
    rejection_rates: np.ndarray
    scans: int
    round_trips: int


def stack_ladder_entries(checkpoints: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return the arrays that a run stores, from the checkpoint of each chain."""
    return {key: np.array([entries[key] for entries in checkpoints]) for key in STORED_KEYS}


def get_ladders(sampler_arrays: Mapping[str, np.ndarray]) -> list[LadderSummary]:
    """Return each chain's ladder, from the group "sampler" of a run."""
    if "ladder_counts" not in sampler_arrays:
        raise StanliteError("this fit has no ladders", hint="sample with algorithm='tempering'")
    return [
        LadderSummary(np.array(betas[:size]), np.array(sums[: size - 1]) / max(scans, 1), scans, round_trips)
        for betas, sums, (size, _, scans, round_trips) in zip(
            sampler_arrays["inverse_temperatures"],
            sampler_arrays["swap_rejection_sums"],
            sampler_arrays["ladder_counts"].tolist(),
        )
    ]


def check_round_trips(ladders: Sequence[LadderSummary]) -> list[str]:
    """Return a warning if one of `ladders`, or all together, made too few round trips."""
    counts = [ladder.round_trips for ladder in ladders]
    if min(counts) < MIN_ROUND_TRIPS_PER_CHAIN:
        subject, count, min_count = "A chain", min(counts), MIN_ROUND_TRIPS_PER_CHAIN
    elif sum(counts) < MIN_TOTAL_ROUND_TRIPS:
        subject, count, min_count = "The run", sum(counts), MIN_TOTAL_ROUND_TRIPS
    else:
        return []
    rejection_rate = max(ladder.rejection_rates.mean() for ladder in ladders)
    remedy = (
        f"Swaps were rejected at a rate of {rejection_rate:.2f}: raise max_temperatures and iter_warmup."
        if rejection_rate > MAX_MEAN_REJECTION_RATE
        else "Raise iter_sampling or transitions."
    )
    return [
        f"{subject} made {count} round trips between the reference and the posterior, fewer than "
        f"{min_count}, so the weights of modes and the evidence may be wrong. {remedy}"
    ]
