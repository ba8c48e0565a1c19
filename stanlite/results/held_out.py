"""The predictive density of held-out observations, and its Monte Carlo error."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.outputs import flatten_draws, get_leaves
from stanlite.results import blocks
from stanlite.results.convergence import MIN_DRAW_COUNT, compute_ess, split_chains
from stanlite.results.draws import Draws
from stanlite.results.predictions.latents import condition_on_integers
from stanlite.transforms.pointwise import derive_log_likelihood
from stanlite.transforms.templates import get_derived_name


class HeldOutScores(NamedTuple):
    """The log predictive density of each unit, its Monte Carlo error, and the variance of their sum."""

    elpd: np.ndarray
    mcse: np.ndarray
    total_variance: float


@np.errstate(all="ignore")
def _estimate_variances(values: np.ndarray, chain_count: int) -> np.ndarray:
    """Return the variance of the mean of each row of `values`, which has the chains one after another."""
    variances, chains = values.var(axis=1), values.reshape(len(values), chain_count, -1)
    if chains.shape[2] < MIN_DRAW_COUNT:
        return np.full(len(values), np.inf)
    return np.where(variances == 0, 0.0, variances / compute_ess(split_chains(chains)))


class TermEvaluator:
    """Evaluates the derived log likelihood of the outcomes `names`, given any integer parameters.

    Its terms are numbered from 0, variable by variable in row-major order. `shapes` describes every outcome.
    """

    def __init__(self, model: BoundModel, names: Sequence[str]) -> None:
        self._outputs = condition_on_integers(model).create_derived_outputs(derive_log_likelihood)
        self._suffix, self.names = get_derived_name(model.program, ""), names
        results = get_leaves(self._outputs.blocks[2])
        self.shapes = {leaf.name.removesuffix(self._suffix): leaf.shape for leaf in results}
        self.term_counts = [math.prod(self.shapes[name]) for name in names]

    def iterate_blocks(self, fit: Draws) -> Iterator[np.ndarray]:
        """Yield the terms as (chains, draws, terms), by blocks of draws."""
        outputs = self._outputs
        for rows in blocks.split_range(fit.num_draws, fit.chains * outputs.width):
            points = [flatten_draws(outputs.blocks[0], fit, chain, rows) for chain in range(fit.chains)]
            values, failures = outputs(np.concatenate(points), np.random.SFC64(0), True)
            if failures:
                raise failures[0]
            arrays = [
                values[name + self._suffix].reshape(fit.chains, len(points[0]), count)
                for name, count in zip(self.names, self.term_counts)
            ]
            yield np.concatenate(arrays, axis=2)

    def find_observed_terms(self, fit: Draws) -> np.ndarray:
        """Return the indexes of the terms that have a distribution and are not missing."""
        return np.flatnonzero(np.any([terms.any(axis=(0, 1)) for terms in self.iterate_blocks(fit)], axis=0))

    @np.errstate(all="ignore")
    def score_units(self, fit: Draws, terms: np.ndarray, units: np.ndarray) -> HeldOutScores:
        """Score the joint density of the `terms` that share a value in `units`, in the order of the values.

        The errors are from the delta method. The units share the draws, so their errors are correlated.
        """
        order = np.argsort(units, kind="stable")
        starts = np.unique(units[order], return_index=True)[1]
        elpd, variances = np.empty((2, len(starts)))
        total = np.zeros((1, fit.chains * fit.num_draws))
        with blocks.open_transpose_buffer() as buffer:
            for values in self.iterate_blocks(fit):
                buffer.append_draws(np.add.reduceat(values[..., terms[order]], starts, axis=2))
            for block, values in buffer.read_terms():
                largest = np.nan_to_num(values.max(axis=1, keepdims=True), neginf=0.0)
                densities = np.exp(values - largest)
                means = densities.mean(axis=1, keepdims=True)
                elpd[block] = (largest + np.log(means))[:, 0]
                densities /= means
                variances[block] = _estimate_variances(densities, fit.chains)
                total += densities.sum(axis=0)
        return HeldOutScores(elpd, np.sqrt(variances), float(_estimate_variances(total, fit.chains)[0]))
