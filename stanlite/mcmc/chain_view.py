"""Read-only access to a chain, for the stages of warm-up and for the results."""

import numpy as np

from stanlite.mcmc.chain import Chain, ChainState
from stanlite.mcmc.integrators import count_stages

_RECENT_DIVISOR = 4  # the latest 1 / 4 of the iterations are recent
_MIN_RELATIVE_STEP = 1e-13  # a smaller step is lost in rounding


def compute_median(values: np.ndarray) -> float:
    """Return the median. `np.median` imports `numpy.ma`, which takes as long as a small run."""
    return float(np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]].mean())


class ChainView:
    """A chain between two calls of its loop. The view is invalid once the chain advances."""

    def __init__(self, chain: Chain, state: ChainState) -> None:
        self._chain, self._state = chain, state
        self.iteration, self.is_initialized = state.iteration, state.point_index >= 0
        self.step_size, self.transitions = state.adaptation.step, chain.schedule.transitions
        self.metric, self.transform, self.modes = (
            chain.hamiltonian.metric,
            chain.warmup.transform,
            chain.modes,
        )
        self.stage_count = count_stages(chain.hamiltonian.integrator)  # `step_counts` count each stage
        # One element per iteration of warm-up. `log_densities` are in the sampler's coordinates.
        self.log_densities, self.model_log_densities = chain.trace.log_density, chain.trace.model_log_density
        self.acceptance_rates, self.step_counts = chain.trace.acceptance, chain.trace.step_count

    @property
    def model_position(self) -> np.ndarray:
        """A copy of the current position, in the model's coordinates."""
        return self._chain.model_position.copy()

    @property
    def position(self) -> np.ndarray:
        """The current position, in the sampler's coordinates."""
        return self._chain.hamiltonian.position[self._state.point_index, : self.metric.dimension]

    @property
    def log_density(self) -> float:
        return float(self._chain.hamiltonian.log_density[self._state.point_index, 0])

    @property
    def mean_log_density(self) -> float:
        """The mean over recent iterations since the last change of coordinates, which shifts its scale."""
        last_change = self._chain.warmup.transform.get_previous_fit(self._state.adaptation.next_transform_fit)
        start = max(self.iteration - self.iteration // _RECENT_DIVISOR, last_change)
        return float(np.append(self.log_densities[start : self.iteration], self.log_density).mean())

    @property
    def log_density_slope(self) -> float:
        """The recent increase per iteration of the log density in the model's coordinates."""
        length = self.iteration // _RECENT_DIVISOR
        values = self.model_log_densities[self.iteration - 2 * length : self.iteration]
        earlier, later = values.reshape(2, length).mean(axis=1)
        return float(later - earlier) / length

    @property
    def log_jacobian(self) -> float:
        """The log density in the sampler's coordinates minus that in the model's, at the last iteration."""
        return float(self.log_densities[self.iteration - 1] - self.model_log_densities[self.iteration - 1])

    @property
    def is_stuck(self) -> bool:
        """Whether a step along some coordinate is lost in rounding."""
        dimension = self.metric.dimension
        position = self._chain.hamiltonian.position[self._state.point_index, :dimension]
        step_lengths = self.step_size.value * self.metric.scale[:dimension]
        return bool((step_lengths < _MIN_RELATIVE_STEP * abs(position)).any())

    @property
    def transform_parameters(self) -> np.ndarray:
        return self._chain.hamiltonian.transform_parameters

    @property
    def window_length(self) -> int:
        """The number of accepted positions that the ring buffer of warm-up holds."""
        return min(len(self._chain.warmup.positions), self._state.adaptation.draw_count)

    def get_halving_positions(self) -> np.ndarray:
        """Return the latest points of high density at which NUTS halved a step, as rows."""
        views = self._chain.kernel.get_state_views(self.metric.dimension, include_warmup=True)
        return views["halving_positions"][: views["halving_count"].item()]

    def get_latest_positions(self, count: int) -> np.ndarray:
        """Return warm-up's last `count` accepted positions, oldest first, in the sampler's coordinates."""
        stop, positions = self._state.adaptation.draw_count, self._chain.warmup.positions
        return positions[:, : self.metric.dimension].take(np.arange(stop - count, stop), axis=0, mode="wrap")
