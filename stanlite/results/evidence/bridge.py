"""Bridge sampling (Meng and Wong 1996), with the diagnostics of Micaletto and Vehtari (2025)."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from stanlite.errors import EvidenceError
from stanlite.results.convergence import compute_ess, split_chains
from stanlite.results.evidence.distant_mass import LogDensity, has_distant_mass
from stanlite.results.evidence.proposal import MixtureProposal
from stanlite.utils.pareto import MAX_PARETO_K, is_heavy_tailed, smooth_weights

MAX_STANDARD_ERROR = 0.2  # above it, the delta method understates the error
_PROPOSAL_BATCH_COUNT = 4  # proposal draws for each posterior draw
_MAX_DISTANT_MASS = 0.02  # relative to the estimate
_MAX_ITERATIONS = 1000
_TOLERANCE = 1e-9


class BridgeEstimate(NamedTuple):
    log_integral: float
    standard_error: float
    pareto_k: float
    problems: list[str]


def estimate_log_integral(
    log_density: LogDensity, draws: np.ndarray, rng: np.random.Generator, modes: np.ndarray | None = None
) -> BridgeEstimate:
    """Estimate the log integral of `log_density` from its `draws`, of shape (chains, draws, dimension).

    `modes` has the index of each draw's mode. The first half of each chain fits the proposal, and the second
    enters the estimate. Each mode is symmetrized about its mean, which removes its skewness (Meng and
    Schilling 2002).
    """
    modes = np.zeros(draws.shape[:2], int) if modes is None else modes.astype(int)
    fitted, retained = np.array_split(draws, 2, axis=1)
    proposal = MixtureProposal(fitted, modes[:, : fitted.shape[1]])

    def compute_log_ratios(points: np.ndarray) -> np.ndarray:
        pair = (points, proposal.reflect_points(points, rng))
        return np.logaddexp(*(log_density(x) - proposal.compute_log_density(x) for x in pair)) - math.log(2)

    posterior = compute_log_ratios(retained.reshape(-1, draws.shape[2])).reshape(retained.shape[:2])
    proposed = np.concatenate(
        [compute_log_ratios(proposal.draw_points(posterior.size, rng)) for _ in range(_PROPOSAL_BATCH_COUNT)]
    )
    if not (np.isfinite(posterior).all() and np.isfinite(proposed.max())):
        raise EvidenceError(
            "the log density is not finite at the draws, or at any draw of a normal fit to them"
        )
    estimate = _solve_bridge(posterior, proposed)
    is_distant = partial(proposal.is_distant, limits=proposal.compute_distance_limits(draws, modes))
    scale = proposal.components[proposal.weights.argmax()].scale
    counted_share = is_distant(retained.reshape(-1, draws.shape[2])).mean()  # in modes without a component
    log_limit = estimate.log_integral + math.log(_MAX_DISTANT_MASS + counted_share)
    if has_distant_mass(log_density, is_distant, scale, log_limit, rng):
        estimate.problems.append(
            "The posterior has mass far from every draw, which the evidence omits. "
            "Sample with algorithm='tempering'."
        )
    return estimate


def _compute_effective_size(values: np.ndarray) -> float:
    """Return the effective sample size of the mean of `values`, which has a row for each chain."""
    return float(compute_ess(split_chains(values[None]))[0])


def _compute_log_mean(log_values: np.ndarray) -> float:
    return float(np.logaddexp.reduce(log_values, axis=None) - math.log(log_values.size))


def _solve_bridge(posterior: np.ndarray, proposed: np.ndarray) -> BridgeEstimate:
    """Solve for the optimal bridge, from the log ratios of density to proposal at draws from each of them."""
    log_odds = math.log(min(_compute_effective_size(posterior), posterior.size) / len(proposed))
    estimate, step = float(np.median(posterior)), math.inf
    for _ in range(_MAX_ITERATIONS):
        numerator = proposed - estimate - np.logaddexp(log_odds + proposed - estimate, 0)
        denominator = -np.logaddexp(log_odds + posterior - estimate, 0)
        estimate += (step := _compute_log_mean(numerator) - _compute_log_mean(denominator))
        if abs(step) < _TOLERANCE:
            break
    # The relative variances of the two means add up (Frühwirth-Schnatter 2004).
    upper, lower = (np.exp(terms - _compute_log_mean(terms)) for terms in (numerator, denominator))
    error = math.sqrt(upper.var() / upper.size + lower.var() / _compute_effective_size(lower))
    shapes = [(smooth_weights(terms)[1], terms) for terms in (numerator, denominator.ravel())]
    pareto_k, problems = max(k for k, _ in shapes), []
    if any(is_heavy_tailed(k, terms) for k, terms in shapes):
        problems.append(f"its Pareto k is {pareto_k:.2f}, above {MAX_PARETO_K}")
    if not error <= MAX_STANDARD_ERROR:
        problems.append(f"its standard error is above {MAX_STANDARD_ERROR}, and may be understated")
    if not abs(step) < _TOLERANCE:
        problems.append("its iteration did not converge")
    advice = "Raise iter_sampling, or sample with algorithm='tempering'."
    messages = [f"Bridge sampling is unreliable: {'; '.join(problems)}. {advice}"] if problems else []
    return BridgeEstimate(estimate, error, pareto_k, messages)
