"""Matrix products, factorizations, matrix functions and covariance functions, against NumPy and SciPy."""

import math

import numpy as np
import pytest
from library.checker import Case, Row, assert_raises_on_both_engines, check_case
from library.real_inputs import A, B, S, random, tall, u, v, w
from scipy import linalg, sparse, special
from scipy.spatial.distance import cdist

from stanlite.errors import DomainError, FatalError

wide, distances = random.normal(size=(23, 25)), cdist(tall, tall) / 1.7
with_zeros = tall * [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]]
csr = sparse.csr_array(with_zeros)
columns, starts = (csr.indices + 1).tolist(), (csr.indptr + 1).tolist()


def compute_matern(nu, scaled_distances):
    r = np.sqrt(2 * nu) * scaled_distances + 1e-30
    return 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)


def compute_squared_exponential(x, y, scale):
    return 1.5**2 * np.exp(-cdist(x / scale, y / scale, "sqeuclidean") / 2)


CASES = [
    Case("multiply", (tall, u), tall @ u),
    Case("multiply", (Row(u), B), u @ B),
    Case("multiply", (tall, B), tall @ B),
    Case("multiply", (Row(u), v), u @ v),
    Case("multiply", (u, Row(w)), np.outer(u, w)),
    Case("multiply", (np.zeros((2, 0)), np.zeros((0, 3))), np.zeros((2, 3)), fixed=True),
    Case("mdivide_right", (tall, A), tall @ np.linalg.inv(A)),
    Case("dot_product", (u, Row(v)), u @ v),
    Case("crossprod", (B,), B.T @ B),
    Case("tcrossprod", (B,), B @ B.T),
    Case("multiply_lower_tri_self_transpose", (tall,), np.tril(tall) @ np.tril(tall).T),
    Case("diag_pre_multiply", (u, B), np.diag(u) @ B),
    Case("diag_post_multiply", (B, w), B @ np.diag(w)),
    Case("quad_form_diag", (A, u), np.diag(u) @ A @ np.diag(u)),
    Case("cholesky_decompose", (S,), np.linalg.cholesky(S)),
    Case("mdivide_left_tri_low", (A, B), linalg.solve_triangular(A, B, lower=True)),
    Case("mdivide_left_tri_low", (A, u), linalg.solve_triangular(A, u, lower=True)),
    Case("mdivide_left", (A, u), np.linalg.solve(A, u)),
    Case("mdivide_left", (np.array([[0.0, 2.0], [1.0, 3.0]]), B.T), np.linalg.solve([[0, 2], [1, 3]], B.T)),
    Case("mdivide_right", (Row(u), A), u @ np.linalg.inv(A)),
    Case("inverse", (A,), np.linalg.inv(A)),
    Case("inverse_spd", (S,), np.linalg.inv(S)),
    Case("determinant", (A,), np.linalg.det(A)),
    Case("determinant", (A[::-1],), -np.linalg.det(A)),
    Case("determinant", (np.ones((3, 3)),), 0, fixed=True),
    Case("log_determinant", (A,), np.linalg.slogdet(A)[1]),
    Case("log_determinant_spd", (S,), np.linalg.slogdet(S)[1]),
    Case("chol2inv", (np.linalg.cholesky(S),), np.linalg.inv(S)),
    Case("mdivide_left_spd", (S, B), np.linalg.solve(S, B)),
    Case("mdivide_right_spd", (Row(u), S), np.linalg.solve(S, u)),
    Case("mdivide_right_tri_low", (tall, A), tall @ np.linalg.inv(np.tril(A))),
    Case("multiply", (wide, wide.T * 1.5 + 1), wide @ (wide.T * 1.5 + 1), atol=1e-13),
    Case("matrix_power", (A, 5), np.linalg.matrix_power(A, 5)),
    Case("matrix_power", (A, 0), np.eye(3)),
    Case("matrix_exp", (3 * A,), linalg.expm(3 * A)),
    Case("matrix_exp", (A / 100,), linalg.expm(A / 100)),
    Case("matrix_exp_multiply", (A, B), linalg.expm(A) @ B),
    Case("scale_matrix_exp_multiply", (0.7, A, B), linalg.expm(0.7 * A) @ B),
    Case("trace", (A,), np.trace(A)),
    Case("trace_dot", (B, B.T + 1), np.trace(B @ (B.T + 1))),
    Case("quad_form", (A, u), u @ A @ u),
    Case("quad_form", (A, B), B.T @ A @ B),
    Case("quad_form_sym", (S, B), B.T @ S @ B),
    Case("trace_quad_form", (A, B), np.trace(B.T @ A @ B)),
    Case("trace_gen_quad_form", (A[:2, :2], A, B), np.trace(A[:2, :2] @ B.T @ A @ B)),
    Case("columns_dot_product", (A, S), (A * S).sum(0)),
    Case("columns_dot_product", (Row(u), Row(v)), u * v),
    Case("columns_dot_self", (u,), [u @ u]),
    Case("rows_dot_product", (u, v), u * v),
    Case("rows_dot_self", (B,), (B * B).sum(1)),
    Case("csr_extract", (with_zeros,), (csr.data, columns, starts), fixed=True),
    Case("csr_extract_u", (with_zeros,), starts),
    Case("csr_to_dense_matrix", (4, 3, csr.data, columns, starts), with_zeros),
    Case("csr_matrix_times_vector", (4, 3, csr.data, columns, starts, u), with_zeros @ u),
    Case("gp_exponential_cov", (list(tall), 1.5, 1.7), 2.25 * np.exp(-distances)),
    Case("gp_matern32_cov", (list(tall), 1.5, 1.7), 2.25 * compute_matern(1.5, distances)),
    Case("gp_matern52_cov", (list(tall), 1.5, 1.7), 2.25 * compute_matern(2.5, distances)),
    Case(
        "gp_periodic_cov",
        (list(tall), 1.5, 0.8, 1.7),
        2.25 * np.exp(-2 * (np.sin(np.pi * distances) / 0.8) ** 2),
    ),
    Case("gp_dot_prod_cov", (list(tall), list(A), 1.5), 2.25 + tall @ A.T),
    Case("gp_dot_prod_cov", (u.tolist(), 1.5), 2.25 + np.outer(u, u)),
    Case("gp_exp_quad_cov", (u.tolist(), 1.5, 0.7), compute_squared_exponential(u[:, None], u[:, None], 0.7)),
    Case("gp_exp_quad_cov", (list(tall), list(A), 1.5, 1.7), compute_squared_exponential(tall, A, 1.7)),
    Case(
        "gp_exp_quad_cov", (list(B), 1.5, [0.7, 2.0]), compute_squared_exponential(B, B, np.array([0.7, 2]))
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        (
            "multiply",
            (B, u),
            FatalError,
            r"the columns on the left \(2\) must equal the rows on the right \(3\)",
        ),
        ("csr_to_dense_matrix", (4, 2, csr.data, columns, starts), FatalError, "a column in v is 3"),
        ("inverse", (B,), FatalError, "inverse: A has 3 rows and 2 columns, but must be square"),
        ("cholesky_decompose", (A,), DomainError, "cholesky_decompose: A must be symmetric"),
        ("cholesky_decompose", (-S,), DomainError, "cholesky_decompose: A must be positive definite"),
        ("cholesky_decompose", (np.full((1, 1), math.nan),), DomainError, "must be positive definite"),
    ],
)
def test_invalid_arguments_raise(name, args, error, message):
    assert_raises_on_both_engines(name, args, error, message)


@pytest.mark.parametrize("size", [24, 25, 31])
def test_tiled_cholesky_matches_numpy(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    matrix = root @ root.T + size * np.eye(size)
    check_case(Case("cholesky_decompose", (matrix,), np.linalg.cholesky(matrix), atol=1e-14))
    matrix[-1, -1] = 0.0
    assert_raises_on_both_engines("cholesky_decompose", (matrix,), DomainError, "must be positive definite")
