"""A test of an approximation's means and standard deviations, by short HMC chains started from its draws.

Importance ratios say nothing of regions that the draws do not reach. HMC leaves the posterior invariant, so
any drift of the chains' moments is approximation error (the idea of Wang, Kasprzak and Huggins 2023).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from stanlite.backends.batch import Batch

CHAIN_COUNT = 64
MAX_MEAN_ERROR = 0.2  # in posterior standard deviations
MAX_SD_RATIO = 1.3
_STAGES = (16, 32, 64)  # transition counts after which the test may stop
_INTEGRATION_TIME = math.pi / 2  # gives independent draws if the approximation is exact
_MAX_LEAPFROG_STEPS, _MAX_STEP_SIZE = 12, 1.0
_TARGET_ACCEPTANCE = 0.8
_MAX_DEVIATION = 5.0  # in standard deviations; clipping gives heavy-tailed moments a finite standard error


class CovarianceFactor(Protocol):
    """A matrix A such that A Aᵀ is the approximation's covariance. Both methods act on each row."""

    def multiply(self, rows: np.ndarray) -> np.ndarray: ...

    def multiply_transposed(self, rows: np.ndarray) -> np.ndarray: ...


class _Chains(NamedTuple):
    x: np.ndarray
    values: np.ndarray
    gradients: np.ndarray


class _Integrator(Protocol):
    """Splits the Hamiltonian into a part with an exact flow, and a force."""

    def compute_force(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray: ...

    def apply_flow(
        self, x: np.ndarray, momentum: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]: ...


class _Leapfrog(NamedTuple):
    factor: CovarianceFactor

    def compute_force(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        return self.factor.multiply_transposed(gradients)

    def apply_flow(
        self, x: np.ndarray, momentum: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return x + times * self.factor.multiply(momentum), momentum


class _Rotation:
    """Exact for a standard normal, so its step size suits any dimension (Beskos et al. 2011)."""

    def compute_force(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        return gradients + x

    def apply_flow(
        self, x: np.ndarray, momentum: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        cosine, sine = np.cos(times), np.sin(times)
        return cosine * x + sine * momentum, cosine * momentum - sine * x


def _take_hmc_step(
    batch: Batch, integrator: _Integrator, chains: _Chains, step_size: float, rng: Generator
) -> tuple[_Chains, float]:
    """Advance every chain by one transition. Also returns the fraction accepted."""
    step_sizes = step_size * rng.uniform(0.3, 1.7, (len(chains.x), 1))  # the curvature varies with position
    x, values, gradients = chains
    momentum = rng.standard_normal(x.shape)
    initial_energy = np.square(momentum).sum(axis=1) / 2 - values
    impulse = step_sizes / 2 * integrator.compute_force(x, gradients)
    for _ in range(min(math.ceil(_INTEGRATION_TIME / step_size), _MAX_LEAPFROG_STEPS)):
        # A diverged trajectory is rejected, and is not evaluated again: a solver could take long on it.
        momentum = momentum + impulse
        is_active = np.square(momentum).sum(axis=1) / 2 - values < initial_energy + 1000
        x, momentum = integrator.apply_flow(x, momentum, step_sizes)
        values, gradients = np.full(len(x), -np.inf), np.zeros(x.shape)
        if is_active.any():
            values[is_active], gradients[is_active] = batch(x[is_active])
        impulse = step_sizes / 2 * integrator.compute_force(x, gradients)
        momentum = momentum + impulse
    energy = np.square(momentum).sum(axis=1) / 2 - values
    is_accepted = np.log(rng.random(len(x))) < initial_energy - energy
    for proposed, current in zip((x, values, gradients), chains):
        proposed[~is_accepted] = current[~is_accepted]
    return _Chains(x, values, gradients), is_accepted.mean()


def _estimate_errors(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each coordinate's mean error and log sd ratio in units of their limits, and standard errors.

    `moments` is (2, chains, dimension): each chain's first two moments of the standardized coordinates.
    """
    first, second = moments
    mean = first.mean(axis=0)
    variances = second - 2 * mean * first + mean**2
    variance = variances.mean(axis=0)
    limits = np.array([[MAX_MEAN_ERROR], [math.log(MAX_SD_RATIO)]])
    errors = np.array([mean / np.sqrt(variance), np.log(variance) / 2])
    spreads = np.array([first.std(axis=0) / np.sqrt(variance), variances.std(axis=0) / variance / 2])
    return errors / limits, spreads / limits / math.sqrt(len(first) - 1)


def check_moments(
    batch: Batch,
    factor: CovarianceFactor,
    starts: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    names: Sequence[str],
    rng: Generator,
) -> list[str]:
    """Return a warning if the unconstrained posterior's moments differ from `mean` and `sd`.

    `starts` are draws from the approximation, one for each chain. `names` label the coordinates.
    """
    return _compare_moments(
        batch, _Leapfrog(factor), len(mean) ** -0.25, np.asarray, starts, mean, sd, names, rng
    )


def check_whitened_moments(
    batch: Batch,
    to_model: Callable[[np.ndarray], np.ndarray],
    starts: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    names: Sequence[str],
    rng: Generator,
) -> list[str]:
    """Like `check_moments`, but `batch` and `starts` are in coordinates that are near standard normal."""
    return _compare_moments(batch, _Rotation(), _MAX_STEP_SIZE, to_model, starts, mean, sd, names, rng)


def _compare_moments(
    batch: Batch,
    integrator: _Integrator,
    step_size: float,
    to_model: Callable[[np.ndarray], np.ndarray],
    starts: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    names: Sequence[str],
    rng: Generator,
) -> list[str]:
    chains = _Chains(starts, *batch(starts))
    chains = _Chains(*(array[chains.values > -np.inf] for array in chains))
    critical_value = 1 + math.sqrt(2 * math.log(4 * len(mean)))
    burn_in = _STAGES[0] // 4
    moments, count = np.zeros((2, len(chains.x), len(mean))), 0
    with np.errstate(all="ignore"):
        for transition in range(1, _STAGES[-1] + 1):
            chains, acceptance = _take_hmc_step(batch, integrator, chains, step_size, rng)
            gain = 2 / transition**0.5
            step_size = min(step_size * math.exp(gain * (acceptance - _TARGET_ACCEPTANCE)), _MAX_STEP_SIZE)
            if transition > burn_in:
                z = np.clip((to_model(chains.x) - mean) / sd, -_MAX_DEVIATION, _MAX_DEVIATION)
                moments, count = moments + np.array([z, z * z]), count + 1
            if transition not in _STAGES:
                continue
            errors, standard_errors = _estimate_errors(moments / count)
            if (abs(errors) + 2.5 * standard_errors < 1).all():
                return []
            # At the last stage, an error above its limit need only be significantly above a third of it.
            null_error = 1 / 3 if transition == _STAGES[-1] else 1
            is_wrong = ~(abs(errors) <= np.maximum(1, null_error + critical_value * standard_errors))
            if is_wrong.any():
                return [_describe_errors(errors, is_wrong, names)]
    if step_size * _MAX_LEAPFROG_STEPS < _INTEGRATION_TIME / 4:
        return [
            "The approximation cannot be trusted: HMC chains started from it require a step size of "
            f"{step_size:.2g} of its standard deviations, so it does not match the posterior's curvature. "
            "Use it only to initialize a sampler."
        ]
    return []


def _describe_errors(errors: np.ndarray, is_wrong: np.ndarray, names: Sequence[str]) -> str:
    kind, index = divmod(int(np.argmax(abs(errors) * is_wrong)), len(names))
    error, other_count = errors[kind, index], is_wrong.any(axis=0).sum() - 1
    change = (
        f"the standard deviation of {names[index]} changed by a factor of {MAX_SD_RATIO**error:.2f}"
        if kind
        else f"the mean of {names[index]} moved by {MAX_MEAN_ERROR * error:+.2f} standard deviations"
    )
    others = f", and the moments of {other_count} more changed too" if other_count else ""
    return (
        f"The approximation cannot be trusted: in short HMC chains started from it, {change} on the "
        f"unconstrained scale{others}. Use it only to initialize a sampler."
    )
