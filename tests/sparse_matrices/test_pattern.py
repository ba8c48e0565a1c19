"""Group testing recovers the known pattern of a density's Hessian."""

import numpy as np
import pytest
from scipy import sparse
from sparse_matrices.patterns import (
    PATTERNS,
    add_dense_rows,
    build_band,
    build_lattice,
    build_nested,
    draw_precision,
    shuffle_pattern,
)

from stanlite.density.python_functions import create_python_density
from stanlite.errors import DomainError
from stanlite.sparse.pattern import detect_pattern


def detect_from_gradient(gradient, point, candidates=None, max_gradients=5000):
    density = create_python_density(len(point), lambda x: (0.0, gradient(x)))
    candidates = np.arange(len(point)) if candidates is None else candidates
    return detect_pattern(density, point, candidates, np.random.default_rng(5), max_gradients)


def create_gradient(pattern):
    matrix = draw_precision(pattern, np.random.default_rng(6))
    return lambda x: -matrix @ x - np.exp(x)


def assert_same_pattern(detection, expected):
    assert detection.pattern is not None
    assert (detection.pattern != expected).nnz == 0


@pytest.mark.parametrize("name", PATTERNS)
def test_small_pattern_is_exact(name):
    pattern = PATTERNS[name]
    assert_same_pattern(detect_from_gradient(create_gradient(pattern), np.zeros(pattern.shape[0])), pattern)


@pytest.mark.parametrize(
    ("pattern", "max_gradients"),
    [
        (build_band(20000, 1), 250),
        (add_dense_rows(shuffle_pattern(build_lattice(70)), 2), 500),
        (shuffle_pattern(add_dense_rows(build_nested(30, 20), 1)), 500),
        (build_band(5000, 12), 1200),
    ],
)
def test_large_pattern_takes_few_gradients(pattern, max_gradients):
    point = np.random.default_rng(7).normal(size=pattern.shape[0])
    assert_same_pattern(detect_from_gradient(create_gradient(pattern), point, None, max_gradients), pattern)


def test_entries_that_vanish_at_the_point_are_found():
    def compute_gradient(x):  # of x[0] Σ x[t] x[t + 1]
        return np.r_[x[1:-1] @ x[2:], x[0] * np.convolve(x[1:], [1, 0, 1], "same")]

    detection = detect_from_gradient(compute_gradient, np.zeros(401), np.arange(1, 401))
    assert_same_pattern(detection, build_band(400, 1))


def test_rounding_error_is_not_an_entry():
    pattern, rng = build_band(200, 2), np.random.default_rng(8)
    root = (
        np.linalg.qr(rng.normal(size=(200, 200)))[0]
        @ np.linalg.cholesky(draw_precision(pattern, rng).toarray()).T
    )
    assert_same_pattern(
        detect_from_gradient(lambda x: -root.T @ (root @ x), 50 + rng.normal(size=200)), pattern
    )


def test_badly_scaled_coordinates():
    pattern, rng = build_band(1000, 2), np.random.default_rng(9)
    scales = sparse.diags_array(10 ** rng.uniform(-3, 3, 1000))
    matrix = scales @ draw_precision(pattern, rng) @ scales
    assert_same_pattern(detect_from_gradient(lambda x: -matrix @ x, rng.normal(size=1000)), pattern)


def test_step_shrinks_near_a_bound():
    pattern = build_band(300, 1)
    gradient = create_gradient(pattern)

    def compute_bounded_gradient(x):
        if x.min() < 0:
            raise DomainError("x is negative")
        return gradient(x)

    assert_same_pattern(detect_from_gradient(compute_bounded_gradient, np.full(300, 1e-4)), pattern)
    assert detect_from_gradient(compute_bounded_gradient, np.full(300, -1.0)).pattern is None


def test_dense_hessian_is_abandoned_early():
    detection = detect_from_gradient(lambda x: -x - 1e-4 * x.sum(), np.zeros(3000))
    assert detection.pattern is None
    assert detection.gradient_count < 100


def test_budget_is_respected():
    detection = detect_from_gradient(create_gradient(build_band(3000, 5)), np.zeros(3000), None, 150)
    assert detection.pattern is None
    assert detection.gradient_count <= 150


def test_product_check_refuses_a_field_that_is_not_a_gradient():
    assert detect_from_gradient(lambda x: np.roll(x, 1) - 2 * x, np.zeros(500)).pattern is None
