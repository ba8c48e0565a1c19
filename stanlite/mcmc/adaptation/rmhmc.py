"""Adapts RMHMC's SoftAbs alpha and trajectory length, from the metric at the latest draws of warm-up."""

from typing import Any, NamedTuple

import numpy as np

from stanlite.mcmc.adaptation.schedules import Monitor
from stanlite.mcmc.hamiltonian import Hamiltonian
from stanlite.mcmc.kernels.riemannian_metric import ALPHA, Geometry
from stanlite.mcmc.vectors import Buffer, allocate_padded

HISTORY_LENGTH = 300
WINDOW_FRACTION = 0.6  # of the iterations so far, that an update uses
MIN_WINDOW_LENGTH = 20
LAST_UPDATE_FRACTION = 0.8  # the fraction of warm-up after which only the step size is adapted
MAX_ALPHA = 1e6
MAX_MOMENT_RATIO = (
    6.0  # how far a lower floor may raise the fourth moment of the gradient, in the metric's norm
)
MIN_WIDTH, MAX_WIDTH = 0.5, 10.0  # in the metric's units; a larger standard deviation is probably drift


class MetricHistory(NamedTuple):
    """A ring buffer of x, the diagonal of G⁻¹, the eigenvalues λ, and the gradient along each eigenvector."""

    entries: Buffer
    count: Buffer  # one element: the number of entries ever appended

    def append_entry(self, geometry: Geometry, slot: int, hamiltonian: Hamiltonian, point_index: int) -> None:
        entry, scale = self.entries[self.count[0] % HISTORY_LENGTH], hamiltonian.metric.scale
        vectors, weights = geometry.vectors[slot], geometry.weights[slot]
        for i in range(len(weights)):
            variance = projected_gradient = 0.0
            for j in range(len(weights)):
                variance += vectors[j, i] * vectors[j, i] / weights[j]
                projected_gradient += vectors[i, j] * scale[j] * hamiltonian.gradient[point_index, j]
            entry[0, i], entry[1, i] = hamiltonian.position[point_index, i], scale[i] * scale[i] * variance
            entry[2, i], entry[3, i] = geometry.values[slot, i], projected_gradient
        self.count[0] += 1


def create_history(dimension: int) -> MetricHistory:
    return MetricHistory(allocate_padded(HISTORY_LENGTH, 4, dimension), allocate_padded(1, dtype=np.int64))


def adapt_rmhmc(
    adapts_alpha: bool, adapts_time: bool, kernel: Any, hamiltonian: Hamiltonian, monitor: Monitor
) -> None:
    """Update alpha and the integration time of `kernel`, where the user has not fixed them."""
    count = min(int(WINDOW_FRACTION * monitor.iteration), HISTORY_LENGTH)
    if count < MIN_WINDOW_LENGTH or monitor.iteration > LAST_UPDATE_FRACTION * monitor.iter_warmup:
        return
    latest = np.arange(monitor.iteration - count, monitor.iteration) % HISTORY_LENGTH
    x, variances, eigenvalues, projected_gradients = kernel.history.entries[latest].transpose(1, 0, 2)
    if adapts_alpha and kernel.geometry.alpha > 0:
        kernel.geometry.alphas[0] = choose_alpha(eigenvalues, projected_gradients)
        kernel.geometry.keys[:] = np.nan
    if adapts_time:
        kernel.length.time[0] = choose_integration_time(x, variances)


def choose_alpha(eigenvalues: np.ndarray, projected_gradients: np.ndarray) -> float:
    """Return the alpha whose floor 1 / alpha is the smallest of `eigenvalues`, or else the default.

    The floor is lowered if no eigenvalue changes sign and `projected_gradients` shrink with the eigenvalues.
    Then, as in the wide end of a funnel, the floor only slows the chain. Otherwise, as at an inflection or
    in a linear tail, it keeps the implicit steps solvable.
    """

    def compute_fourth_moment(alpha: float) -> float:
        return np.square(np.square(projected_gradients) / np.hypot(eigenvalues, 1 / alpha)).sum()

    raised_alpha = 1 / np.clip(abs(eigenvalues).min(), 1 / MAX_ALPHA, 1 / ALPHA)
    changes_sign = np.ptp((eigenvalues < 0).sum(axis=1)) > 0
    return (
        raised_alpha
        if not changes_sign
        and compute_fourth_moment(raised_alpha) < MAX_MOMENT_RATIO * compute_fourth_moment(ALPHA)
        else ALPHA
    )


def choose_integration_time(x: np.ndarray, variances: np.ndarray) -> float:
    """Return half the period of the slowest coordinate of the draws `x`, whose G⁻¹ has `variances`."""
    widths = np.sqrt(x.var(axis=0) / variances.mean(axis=0))
    return np.pi * np.clip(widths.max(), MIN_WIDTH, MAX_WIDTH)
