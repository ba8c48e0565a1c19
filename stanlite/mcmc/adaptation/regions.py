"""Compares the regions that chains occupy: their probability, and whether they are separate modes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stanlite.backends.batch import Batch
from stanlite.density.interface import Density
from stanlite.mcmc.adaptation.options import RegionOptions
from stanlite.mcmc.chain_view import ChainView
from stanlite.mcmc.metric import compute_log_determinant
from stanlite.mcmc.runner import Runner

DIFFERENCE_STEP = 1e-4  # in units of the metric's scales
# Points on a segment, closer together near its ends, since a mode may be far narrower than the segment.
SEGMENT_FRACTIONS = np.concatenate([[0], 1 / (1 + np.exp(np.linspace(6, -6, 33))), [1]])


def compute_margin(dimension: int, options: RegionOptions) -> float:
    """Return the gap in roughly estimated log mass beyond which a region is negligible."""
    return options.margin + options.margin_per_root_dimension * dimension**0.5


class Region:
    """A summary of a chain's latest iterations. The chain's later progress does not change it."""

    def __init__(self, density: Density, view: ChainView, options: RegionOptions) -> None:
        metric = view.metric
        self._density, self._options = density, options
        self._scale = metric.scale[: metric.dimension].copy()
        self.position = view.model_position
        with np.errstate(all="ignore"):
            self.is_stuck = view.is_stuck
            self.mean_log_density = -np.inf if self.is_stuck else view.mean_log_density
            self._log_jacobian = view.log_jacobian
            self._metric_log_volume = float(compute_log_determinant(metric))
        self.log_density_slope = view.log_density_slope
        self.margin = compute_margin(metric.dimension, options)

    @cached_property
    def _batch(self) -> Batch:
        return Batch(self._density)

    @cached_property
    def log_mass(self) -> float:
        """The mean log density plus the log volume, which is the log probability up to a constant.

        An early metric lacks correlations and so overstates the volume, as the Hessian does where the density
        is flat. The smaller of the two is used.
        """
        log_volume = self._metric_log_volume
        if len(self.position) <= self._options.max_hessian_dimension:
            steps = DIFFERENCE_STEP * self._scale
            gradients = self._batch(np.vstack([self.position + np.diag(steps), self.position]))[1]
            with np.errstate(all="ignore"):
                log_determinant = np.linalg.slogdet((gradients[:-1] - gradients[-1]) / steps[:, None])[1]
            log_volume = np.fmin(log_volume, -0.5 * log_determinant - self._log_jacobian)
        return self.mean_log_density + log_volume

    def is_negligible_beside(self, other: "Region") -> bool:
        """Return whether `other` is higher by more than `margin`, in both log density and log mass."""
        if self.mean_log_density == -np.inf:
            return True
        return (
            other.mean_log_density - self.mean_log_density > self.margin
            and other.log_mass - self.log_mass > self.margin
        )

    def is_separated_from(self, other: "Region") -> bool:
        """Return whether the density has a barrier on the segment between the two positions."""
        if -np.inf in (self.mean_log_density, other.mean_log_density):
            return False
        points = self.position + np.outer(SEGMENT_FRACTIONS, other.position - self.position)
        values = self._batch(points)[0]
        return bool(values.min() < min(values[0], values[-1]) - self._options.min_barrier_depth)


def measure_regions(runners: Sequence[Runner]) -> list[Region]:
    return [
        Region(runner.density, runner.inspect_chain(), runner.settings.adaptation.regions)
        for runner in runners
    ]
