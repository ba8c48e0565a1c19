"""Finds posterior mass that a whitening cannot reach.

Q adds a scale's inverse square to the data's precision, so a scale below 1e-8 of the noise rounds that away.
"""

import numpy as np

from stanlite.mcmc.fields.hyperparameters import to_hyperparameters
from stanlite.mcmc.fields.marginal import NOISE_SEED
from stanlite.mcmc.fields.whitening import Whitening
from stanlite.mcmc.fields.workspace import GRADIENT, VALUE

MAX_DEPTH = 6.0  # of the log density below the center's. A normal tail beyond it has a mass of 0.03%.
MAX_RESIDUAL = 1e6  # the mean squared non-Gaussian part of the gradient, with which no chain can move
_SCORES = np.arange(0.5, 10.0, 0.5)


def find_unresolved_tail(whitening: Whitening) -> np.ndarray | None:
    """Return hyperparameters of notable density at which the factor is useless, or None."""
    evaluator, transform = whitening.density.create_evaluator(), whitening.transform
    root, size = transform.hyperparameters.root, len(transform.field.indices)
    noise = np.random.default_rng(NOISE_SEED).standard_normal(size)

    def evaluate_marginal(scores: np.ndarray) -> float:
        return evaluator.evaluate_position(np.concatenate([scores, np.zeros(size)]), VALUE)[0]

    min_value = evaluate_marginal(np.zeros(len(root))) - MAX_DEPTH
    for direction in (*root, *-root):
        for scores in np.outer(_SCORES, direction):
            value, gradient = evaluator.evaluate_position(np.concatenate([scores, noise]), GRADIENT)
            if value > -np.inf and not np.square(gradient[len(root) :] + noise).mean() < MAX_RESIDUAL:
                return to_hyperparameters(transform.hyperparameters, scores)
            if evaluate_marginal(scores) < min_value:
                break
    return None
