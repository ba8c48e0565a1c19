"""The rules by which `target_ess` lengthens a sampling run, and `timeout` shortens it."""

import math
import time
from collections.abc import Callable, Mapping

import numpy as np

from stanlite.errors import SamplingError
from stanlite.results.summary import summarize_draws

MIN_ESS_PER_DRAW = 1e-3  # below it, more draws are unlikely to reach `target_ess`
_MARGIN = 1.1  # on the length that the current ESS per draw predicts
_MAX_GROWTH = 4  # of the length, in one round
_MIN_ROW_COUNT = 100  # per chain, for a usable estimate of the ESS


def compute_min_ess(draws: Mapping[str, np.ndarray]) -> float:
    """Return the least bulk or tail ESS of the scalars in `draws` that vary, or NaN if none does."""
    summary = summarize_draws(draws, percentiles=())
    return float(np.fmin.reduce([*summary["ess_bulk"], *summary["ess_tail"]], initial=np.nan))


def choose_row_count(chains: int, row_count: int, ess: float, target_ess: float) -> int:
    """Return the draws per chain of the next round, or `row_count` to stop.

    The result depends only on the draws so far, so a resumed run has the same rounds.
    """
    if row_count < _MIN_ROW_COUNT:
        return _MIN_ROW_COUNT
    if not MIN_ESS_PER_DRAW * chains * row_count < ess < target_ess:
        return row_count
    return math.ceil(row_count * min(_MARGIN * target_ess / ess, _MAX_GROWTH))


def describe_shortfall(ess: float, target_ess: float, has_timed_out: bool) -> list[str]:
    """Return a warning if `ess` is below `target_ess`."""
    if ess >= target_ess:
        return []
    if math.isnan(ess):
        return ["target_ess does not apply, since no parameter has a defined effective sample size."]
    cause = "" if has_timed_out else f" It is under {MIN_ESS_PER_DRAW:g} per draw, so sampling stopped."
    return [f"The least effective sample size is {ess:.0f}, below target_ess={target_ess}.{cause}"]


class Deadline:
    """The time at which `timeout` seconds from now have passed."""

    def __init__(self, timeout: float) -> None:
        self.timeout, self._end_time = timeout, time.monotonic() + timeout

    @property
    def remaining_seconds(self) -> float:
        return self._end_time - time.monotonic()

    def check_warmup(self) -> None:
        if self.remaining_seconds <= 0:
            raise SamplingError(
                f"timeout={self.timeout:g} seconds passed during warm-up, so there are no draws",
                hint="raise timeout, or lower iter_warmup",
            )

    def advance_rows(self, run_until: Callable[[int], None], start: int, stop: int) -> int:
        """Take all chains from row `start` towards `stop` in equal steps, and return the row reached.

        A step is planned to take half of the remaining time, so no chain has to be interrupted.
        """
        count = 1
        while start < stop:
            previous_seconds = self.remaining_seconds
            run_until(start := min(start + count, stop))
            if (seconds := self.remaining_seconds) <= 0:
                break
            ratio = 0.5 * seconds / max(previous_seconds - seconds, 1e-9)
            count = max(int(count * min(ratio, _MAX_GROWTH)), 1)
        return start
