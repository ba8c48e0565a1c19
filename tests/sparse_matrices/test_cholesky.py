"""The sparse factorization against dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import solve_triangular
from sparse_matrices.patterns import (
    PATTERNS,
    add_dense_rows,
    build_band,
    build_lattice,
    build_nested,
    build_random,
    draw_precision,
    shuffle_pattern,
)

from stanlite.errors import FatalError
from stanlite.sparse import cholesky
from stanlite.sparse.structure import run_compiled
from stanlite.sparse.symbolic import analyze_pattern


def pack_values(analysis, matrix):
    entries, values = sparse.coo_array(matrix), np.zeros(analysis.entry_count)
    values[analysis.locate_entries(*entries.coords)] = entries.data
    return values


def solve_rows(structure, factor, rows, solves_lower):
    for index in range(len(rows)):
        if solves_lower:
            cholesky.solve_lower(structure, factor, rows[index])
        cholesky.solve_upper(structure, factor, rows[index])


class SparseCholesky:
    def __init__(self, matrix):
        self.analysis = analyze_pattern(matrix)
        self.factor = pack_values(self.analysis, matrix)
        self.arguments = self.analysis.structure, self.factor
        self.is_positive_definite = run_compiled(cholesky.factorize, *self.arguments, 1e-14) == 0

    def solve_upper(self, vector):
        rows = np.array([vector])
        run_compiled(solve_rows, *self.arguments, rows, False)
        return rows[0]

    def solve(self, vectors):
        rows = np.ascontiguousarray(vectors[:, self.analysis.order])
        run_compiled(solve_rows, *self.arguments, rows, True)
        return rows[:, self.analysis.positions]

    def compute_variances(self):
        """The derivative of the log determinant is the inverse."""
        zeros, adjoint = np.zeros(len(self.analysis.order)), np.empty(len(self.factor))
        run_compiled(cholesky.differentiate_factor, *self.arguments, zeros, zeros, 2.0, adjoint)
        return adjoint[self.analysis.positions]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("name", PATTERNS)
def test_solves_match_dense_factor(name):
    rng = np.random.default_rng(1)
    matrix = draw_precision(PATTERNS[name], rng)
    factor, dense = SparseCholesky(matrix), matrix.toarray()
    order, vectors = factor.analysis.order, rng.normal(size=(3, len(dense)))
    lower = np.linalg.cholesky(dense[np.ix_(order, order)])
    assert factor.is_positive_definite
    assert_close(factor.solve(vectors), np.linalg.solve(dense, vectors.T).T)
    assert_close(factor.solve_upper(vectors[0]), np.linalg.solve(lower.T, vectors[0]))
    assert_close(factor.compute_variances(), np.diag(np.linalg.inv(dense)))
    assert_close(run_compiled(cholesky.sum_log_diagonal, *factor.arguments), np.log(np.diag(lower)).sum())


@pytest.mark.parametrize("name", PATTERNS)
def test_adjoint_matches_dense_directional_derivative(name):
    rng = np.random.default_rng(2)
    matrix, direction = draw_precision(PATTERNS[name], rng), draw_precision(PATTERNS[name], rng)
    factor = SparseCholesky(matrix)
    analysis, (left, right) = factor.analysis, rng.normal(size=(2, matrix.shape[0]))
    adjoint = np.full(analysis.entry_count, np.nan)
    run_compiled(cholesky.differentiate_factor, analysis.structure, factor.factor, left, right, -0.7, adjoint)
    run_compiled(cholesky.add_symmetric_product, analysis.structure, 0.3, left, right, adjoint)

    permutation = np.ix_(analysis.order, analysis.order)
    lower, change = np.linalg.cholesky(matrix.toarray()[permutation]), direction.toarray()[permutation]
    whitened = solve_triangular(lower, solve_triangular(lower, change, lower=True).T, lower=True)
    lower_change = lower @ (np.tril(whitened) - np.diag(np.diag(whitened)) / 2)
    expected = left @ (lower_change + 0.3 * change) @ right - 0.7 * np.trace(whitened) / 2
    assert_close(adjoint @ pack_values(analysis, direction), expected)


def test_random_patterns_of_every_size():
    """Small sizes put the ends of runs and blocks at every offset."""
    rng = np.random.default_rng(5)
    for size in range(1, 140):
        pattern = build_random(size, rng.integers(3 * size), size)
        if size % 3 == 0:
            pattern = build_band(size, rng.integers(3))
        matrix = draw_precision(add_dense_rows(pattern, 1) if size % 2 else pattern, rng)
        factor, inverse = SparseCholesky(matrix), np.linalg.inv(matrix.toarray())
        assert_close(factor.solve(np.eye(len(inverse))), inverse)
        assert_close(factor.compute_variances(), np.diag(inverse))


def test_band_longer_than_a_run():
    rng = np.random.default_rng(6)
    matrix = draw_precision(add_dense_rows(build_band(40000, 1), 1), rng)
    x = rng.normal(size=matrix.shape[0])
    assert_close(SparseCholesky(matrix).solve((matrix @ x)[None])[0], x)


@pytest.mark.parametrize("name", ["band-1", "band-13", "lattice"])
@pytest.mark.parametrize("value", [-1.0, 0.0, np.nan, np.inf])
def test_invalid_diagonal_is_reported(name, value):
    matrix = draw_precision(PATTERNS[name], np.random.default_rng(3))
    matrix[70, 70] = value
    assert not SparseCholesky(matrix).is_positive_definite


def test_singular_laplacian_is_reported():
    assert not SparseCholesky(sparse.csgraph.laplacian(build_lattice(9) * 0.1)).is_positive_definite


def test_array_of_wrong_size_is_refused():
    factor = SparseCholesky(draw_precision(build_band(10, 1), np.random.default_rng(4)))
    with pytest.raises(FatalError, match="size 9, but the factor needs 10"):
        factor.solve_upper(np.zeros(9))
    with pytest.raises(ValueError, match="outside the factor's pattern"):
        factor.analysis.locate_entries(np.array([0]), np.array([7]))


@pytest.mark.parametrize(
    "pattern", [shuffle_pattern(build_band(3000, 3)), add_dense_rows(build_nested(10, 12), 2)]
)
def test_chordal_pattern_has_no_fill(pattern):
    assert analyze_pattern(pattern).nonzero_count == sparse.tril(pattern).nnz


def test_lattice_fills_less_than_its_band():
    assert analyze_pattern(build_lattice(60)).entry_count < 0.4 * 60**3


def test_cost_over_budget_is_refused():
    pattern = build_random(1000, 5000, 0)
    cost = analyze_pattern(pattern).factorization_cost
    assert analyze_pattern(pattern, cost) is not None
    assert analyze_pattern(pattern, cost / 2) is None
    assert analyze_pattern(pattern, 1.0) is None
