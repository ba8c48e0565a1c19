"""What a run reports about its modes: their shares and locations, and whether the shares are reliable."""

from collections.abc import Sequence

import numpy as np

from stanlite.mcmc.modes.table import ModeTable

MIN_ENTRIES = 10  # into a mode whose share is of note
MIN_NOTABLE_SHARE = 0.01
MAX_SHARE_ERROR = 0.03  # a standard error


def compute_shares(tables: Sequence[ModeTable]) -> np.ndarray:
    """Return the fraction of all chains' transitions in each mode, or its estimate if there were none."""
    visit_counts = np.sum([table.visit_counts for table in tables], axis=0)
    return visit_counts / visit_counts.sum() if visit_counts.any() else tables[0].weights


def rank_coordinates(table: ModeTable, dimension: int) -> np.ndarray:
    """Return the coordinates in decreasing order of how well they separate the modes."""
    separations = np.ptp(table.means, axis=0) / table.scales.mean(axis=0)
    return np.argsort(-separations[:dimension], kind="stable")


def check_jumps(tables: Sequence[ModeTable]) -> list[str]:
    """Return a warning if the chains changed mode too rarely to measure the shares."""
    if not any(table.visit_counts.any() for table in tables):
        return []
    shares, estimates = compute_shares(tables), tables[0].weights
    entry_counts = np.sum([table.entry_counts for table in tables], axis=0)
    variances = shares * (1 - shares)
    is_notable = np.maximum(variances, estimates * (1 - estimates)) > MIN_NOTABLE_SHARE
    # The share of an alternating renewal process with n cycles has a variance of 2 (p (1 - p))² / n.
    is_imprecise = 2 * variances**2 > MAX_SHARE_ERROR**2 * entry_counts
    is_unreliable = is_imprecise | (is_notable & (entry_counts < MIN_ENTRIES))
    if not is_unreliable.any():
        return []
    return [
        f"The chains entered one of the {len(shares)} modes only {entry_counts[is_unreliable].min()} times, "
        "so the modes' shares, and every summary that depends on them, are unreliable. "
        'Raise iter_sampling, or use algorithm="tempering".'
    ]
