"""User-defined step size schedules for warm-up."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from stanlite.errors import SamplingError
from stanlite.utils import options


class Monitor(NamedTuple):
    """The argument of a step size schedule, before warm-up and after every `monitor_window` iterations.

    Attributes:
        iteration: The number of completed iterations.
        acceptance_rate: The mean over the last window; NaN at iteration 0.
        step_size: The current step size.
        iter_warmup: The total number of warm-up iterations.
    """

    iteration: int
    acceptance_rate: float
    step_size: float
    iter_warmup: int


Schedule = Callable[[Monitor], float]

_LADDER_LENGTH = 10


def step_ladder(steps: Sequence[float], band: tuple[float, float] = (0.5, 0.8)) -> Schedule:
    """Return GeometricMCMC.jl's schedule for `step_size`, which chooses among the ten step sizes `steps`.

    It starts with `steps[0]`. Stage k = 1, ..., 9 ends after (k + 1)/20 of warm-up. In it, a low acceptance
    rate selects `steps[k]`, and a high one `steps[(k + 1) % 10]`. The interval of rates that keep the
    current step size narrows with each stage, down to `band`.
    """
    step_sizes = [
        options.check_interval("each step of a ladder", step, 0, math.inf)
        for step in np.ravel(steps).tolist()
    ]
    if len(step_sizes) != _LADDER_LENGTH:
        raise SamplingError(f"a ladder has {_LADDER_LENGTH} steps, not {len(step_sizes)}")
    low = options.check_interval("the band's lower rate", band[0], 0, 1)
    high = options.check_interval("the band's upper rate", band[1], low, 1)
    return partial(_choose_ladder_step, step_sizes, low, high)


def _choose_ladder_step(steps: Sequence[float], low: float, high: float, monitor: Monitor) -> float:
    if monitor.iteration == 0:
        return steps[0]
    stage = max(math.ceil(20 * monitor.iteration / monitor.iter_warmup) - 1, 1)
    slack = 0.05 * (9 - stage)
    if stage <= 9 and monitor.acceptance_rate < low - slack:
        return steps[stage]
    if stage <= 9 and monitor.acceptance_rate >= min(high + slack, max(high, 0.9)):
        return steps[(stage + 1) % _LADDER_LENGTH]
    return monitor.step_size
