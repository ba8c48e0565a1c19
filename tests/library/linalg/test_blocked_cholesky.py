"""The Cholesky factorization in panels, against LAPACK and the closed form of its derivative."""

import numpy as np
import pytest
from scipy import linalg

from stanlite.backends import native
from stanlite.density.interface import evaluate_density
from stanlite.dsl import jvp, sum_over_indices
from stanlite.errors import DomainError
from stanlite.library.linalg.decompositions import cholesky_decompose


def make_problem(size):
    """Return a positive definite matrix, a symmetric direction, and weights for the factor's elements."""
    root, direction, weights = np.random.default_rng(size).normal(size=(3, size, size))
    matrix = root @ root.T / size + np.eye(size)
    return 0.5 * (matrix + matrix.T), direction + direction.T, weights


def compute_weighted_factor(t, matrix, direction, weights):
    factor = cholesky_decompose(matrix + t * direction)
    return sum_over_indices(lambda i, j: weights[i, j] * factor[i, j], factor.shape)


def compute_expected(matrix, direction, weights):
    """Return `compute_weighted_factor` and its derivative at 0 (Murray 2016, equation 6)."""
    factor = np.linalg.cholesky(matrix)
    half = linalg.solve_triangular(factor, direction, lower=True)
    whitened = linalg.solve_triangular(factor, half.T, lower=True)
    tangent = factor @ (np.tril(whitened) - 0.5 * np.diag(np.diag(whitened)))
    return np.sum(weights * factor), np.sum(weights * tangent)


def add_two_factors(x, target, *problem):
    for k in range(2):
        target += (k + 1.0) * compute_weighted_factor(x[k], *problem)


@pytest.mark.parametrize("size", [528, 529, 575])  # whole panels, one further row, and a padded tile
def test_value_and_gradient_in_a_loop(size):
    problem = make_problem(size)
    density = native.NativeDensity(add_two_factors, 2, *problem)
    value, gradient = evaluate_density(density.create_evaluator(), np.zeros(2))
    expected_value, derivative = compute_expected(*problem)
    np.testing.assert_allclose(
        [value, *gradient], [3 * expected_value, derivative, 2 * derivative], rtol=1e-11
    )


def compute_tangent(*problem):
    return jvp(lambda t: compute_weighted_factor(t, *problem), (0.0,), (1.0,))


def test_forward_derivative_and_rejection():
    problem = make_problem(514)
    run = native.compile_function(compute_tangent, *problem)
    np.testing.assert_allclose(run(*problem), compute_expected(*problem), rtol=1e-11)
    problem[0][-1, -1] = 0.0
    with pytest.raises(DomainError, match="must be positive definite"):
        run(*problem)
