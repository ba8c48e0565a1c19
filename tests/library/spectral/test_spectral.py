"""The QR, singular value, eigenvalue and Schur decompositions, against NumPy."""

import numpy as np
import pytest
from library.checker import Case, call_function, check_case, compile_native, resolve_overload
from library.complex_inputs import Z, tall

A, H = Z.real, Z @ Z.conj().T
S, deficient = A @ A.T, np.outer([1.0, 2, 3], [1.0, -1])


def normalize_phases(vectors):
    return vectors * (abs(vectors[0]) / vectors[0])


def compute_qr(a, mode):
    q, r = np.linalg.qr(a, mode)
    signs = np.r_[np.sign(np.diag(r)), np.ones(len(r) - min(r.shape))]
    return q * signs, r * signs[:, None]


def compute_svd(a):
    _, values, right = np.linalg.svd(a, full_matrices=False)
    right = normalize_phases(right.conj().T)
    return a @ right / values, values, right


def compute_eigh(a):
    values, vectors = np.linalg.eigh(a)
    return normalize_phases(vectors), values.astype(a.dtype)


def compute_eig(a):
    values, vectors = np.linalg.eig(a + 0j)
    order = np.argsort(abs(values) - 1e-6 * values.imag)
    return normalize_phases(vectors[:, order]), values[order]


CASES = [
    Case("qr_thin", (tall.real,), compute_qr(tall.real, "reduced")),
    Case("qr", (tall.real,), compute_qr(tall.real, "complete")),
    Case("qr", (tall.real.T,), compute_qr(tall.real.T, "complete")),
    Case("svd", (tall.real[:3, :2],), compute_svd(tall.real[:3, :2]), atol=1e-14),
    Case("svd", (tall[:2],), compute_svd(tall[:2]), atol=1e-14),
    Case("singular_values", (deficient,), [28**0.5, 0], fixed=True, atol=1e-14),
    Case("generalized_inverse", (tall.real.T,), np.linalg.pinv(tall.real.T)),
    Case("generalized_inverse", (deficient,), np.linalg.pinv(deficient), fixed=True),
    Case("eigendecompose_sym", (S,), compute_eigh(S)),
    Case("eigendecompose_sym", (H,), compute_eigh(H), atol=1e-13),
    Case("eigenvalues_sym", (np.eye(2),), [1, 1], fixed=True),
    Case("eigendecompose", (Z,), compute_eig(Z), atol=1e-13),
    Case("eigenvalues", (A,), compute_eig(A)[1], atol=1e-13),
    Case("eigenvalues", (np.array([[0.0, -1], [1, 0]]),), np.array([1j, -1j]), atol=1e-14),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


@pytest.mark.parametrize("a", [Z, A, np.roll(np.eye(4), 1, 0), np.eye(3) + np.eye(3, k=1), np.zeros((2, 2))])
def test_schur_decomposition_is_unitary_and_triangular(a):
    vectors, form = (re + 1j * im for re, im in call_function("complex_schur_decompose", a))
    np.testing.assert_allclose(vectors @ form @ vectors.conj().T, a, atol=1e-13)
    np.testing.assert_allclose(vectors @ vectors.conj().T, np.eye(len(a)), atol=1e-14)
    assert not np.tril(form, -1).any()


def test_decompositions_of_tiny_and_rank_deficient_matrices():
    x = np.random.default_rng(8).normal(size=(30, 30))
    grid = np.exp(-(np.subtract.outer(range(30), range(30)) ** 2) / 50.0)
    native_eigen, native_svd = (
        compile_native(resolve_overload(name, (x,))[0], x) for name in ("eigendecompose_sym", "svd")
    )
    for a in (x + x.T, 1e-200 * (x + x.T), grid, x[:, :3] @ x[:, :3].T):
        a, tolerance = np.ascontiguousarray(a), 1e-13 * abs(a).max()
        vectors, values = native_eigen(a)
        np.testing.assert_allclose(values, np.linalg.eigvalsh(a), rtol=1e-13, atol=tolerance)
        np.testing.assert_allclose(vectors * values @ vectors.T, a, rtol=0, atol=tolerance)
        left, values, right = native_svd(a)
        np.testing.assert_allclose(left * values @ right.T, a, rtol=0, atol=tolerance)
        np.testing.assert_allclose(left.T @ left, np.eye(30), atol=1e-13)
