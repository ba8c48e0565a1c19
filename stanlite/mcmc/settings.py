"""The validated options of one chain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stanlite.mcmc.adaptation.options import AdaptationOptions
from stanlite.mcmc.adaptation.schedules import Schedule
from stanlite.mcmc.algorithm import KernelContext, TransitionKernel, WindowCallback
from stanlite.mcmc.given_metric import Rescaling


class ChainSettings(NamedTuple):
    """A field that is named like a keyword of `sample` has that keyword's meaning."""

    algorithm: str
    create_kernel: Callable[[KernelContext], TransitionKernel]
    window_callback: WindowCallback | None
    iter_warmup: int
    thin: int
    save_warmup: bool
    adapt_engaged: bool
    adapt_step_size: bool
    adapt_delta: float
    monitor_window: int
    metric: str
    reparameterize: bool
    transitions: int | None  # None lets warm-up choose
    thread_count: int
    step_size: float | None
    schedule: Schedule | None
    inv_metric: np.ndarray | None
    rescaling: Rescaling | None  # replaces `inv_metric` if warm-up is too short to fit the coordinates
    adaptation: AdaptationOptions

    @property
    def saved_warmup(self) -> int:
        """The number of warm-up draws that are kept."""
        return -(-self.iter_warmup // self.thin) if self.save_warmup else 0

    @property
    def adaptation_iterations(self) -> int:
        return self.iter_warmup if self.adapt_engaged else 0

    @property
    def adapts_step_size(self) -> bool:
        return self.adaptation_iterations > 0 and self.adapt_step_size and self.schedule is None
