"""The interface that a sampler implements, so that one chain loop and one warm-up can run it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from stanlite.density.interface import Density, Evaluator, SamplingTarget
from stanlite.mcmc.adaptation.schedules import Monitor
from stanlite.mcmc.hamiltonian import Hamiltonian, TransitionInfo
from stanlite.mcmc.vectors import Buffer, Rng
from stanlite.utils.options import Option

Statistics = dict[str, np.ndarray]
WindowCallback = Callable[[Any, Hamiltonian, Monitor], None]
"""Adapts a kernel's parameters after each monitoring window of warm-up."""


class TransitionKernel(Protocol):
    """A record of options and working memory, whose `take_transition` is written in the DSL."""

    @property
    def momenta(self) -> Buffer:
        """At least two rows, which callers may overwrite between transitions."""

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        """Move from the point `start`. An adaptive step count is under 2 ** `depth_limit`."""

    def get_state_views(self, dimension: int, include_warmup: bool) -> dict[str, np.ndarray]:
        """Return, by checkpoint key, writable views of the arrays that later transitions depend on.

        `include_warmup` adds those that only adaptation reads. Omit scratch memory and caches. Not compiled.
        """

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        """Return this kernel's entries of `Fit.sample_stats` from the `recorded` fields. Not compiled."""


class KernelContext:
    """The target of one chain's kernel. It tracks evaluators, to interrupt them and read their errors."""

    def __init__(self, target: SamplingTarget, threads: int = 1) -> None:
        self.target, self.dimension, self.threads = target, target.dimension, threads
        self.evaluators: dict[tuple[int, str], Evaluator] = {}

    def create_evaluator(self, density: Density, role: str = "") -> Evaluator:
        """Return a new evaluator, and release the previous one of the same machine code and `role`."""
        evaluator = density.create_evaluator(self.threads)
        self.evaluators[evaluator.address, role] = evaluator
        return evaluator


class AdaptationDefaults(NamedTuple):
    """A sampler's warm-up settings. `iter_warmup` and `adapt_delta` are defaults for those options."""

    iter_warmup: int
    adapt_delta: float
    diagonal: bool = False  # whether the kernel supports only a diagonal metric
    window_callback: WindowCallback | None = None
    reparameterize: bool = False
    join_modes: bool = False
    transitions: int | None = 1  # in an iteration; None lets warm-up choose
    # Whether the kernel fits the metric itself. Then `create_kernel` takes a `KernelWarmup` as `warmup`.
    is_self_adapting: bool = False


class KernelWarmup(NamedTuple):
    """The settings of warm-up that a self-adapting kernel needs."""

    iterations: int
    adaptation_iterations: int  # `iterations`, or 0 without adaptation
    target_acceptance: float
    metric: str


class Algorithm(NamedTuple):
    options: tuple[Option, ...]  # in addition to the options that all samplers share
    create_kernel: Callable[
        ..., TransitionKernel
    ]  # from a `KernelContext`, and the sampler's options as keywords
    get_defaults: Callable[[Mapping[str, Any]], AdaptationDefaults]  # from its options
