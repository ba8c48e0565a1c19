"""QR and singular value decompositions for metric adaptation.

They are compiled with the chain rather than left to LAPACK: on a small model a few NumPy calls per window
would take longer than the draws, and BLAS threads would compete with the chains.
"""

from stanlite.dsl import Array, independent_range, outlined, sqrt
from stanlite.mcmc.vectors import add_scaled, assign_scaled, dot


@outlined(None)
def orthonormalize_rows(rows: Array, factor: Array) -> None:
    """Modified Gram-Schmidt. `factor` becomes upper triangular, with old rows = factorᵀ · new rows."""
    for j in range(len(rows)):
        for i in range(j):
            factor[i, j] = projection = dot(rows[i], rows[j])
            factor[j, i] = 0.0
            add_scaled(rows[j], -projection, rows[i])
        factor[j, j] = norm = sqrt(dot(rows[j], rows[j]))
        assign_scaled(rows[j], 1.0 / norm, rows[j])


@outlined(None)
def compute_jacobi_svd(rows: Array, width: int) -> None:
    """One-sided Jacobi: rotate pairs of rows until their first `width` columns are orthogonal.

    Those columns then hold the right singular vectors, each scaled by its singular value.
    """
    for _ in range(30):
        max_cosine = 0.0
        for j in range(len(rows)):
            for i in range(j):
                max_cosine = max(max_cosine, _rotate_rows(rows[i], rows[j], width))
        if max_cosine < 1e-4:  # convergence is quadratic, so the residual after this sweep is far smaller
            break


def _rotate_rows(a: Array, b: Array, width: int) -> float:
    """Apply the Givens rotation that makes `a` and `b` orthogonal. Return their previous absolute cosine."""
    aa = ab = bb = 0.0
    for i in independent_range(width):
        aa += a[i] * a[i]
        ab += a[i] * b[i]
        bb += b[i] * b[i]
    if not ab * ab > 1e-20 * aa * bb:
        return 0.0
    half_difference = 0.5 * (bb - aa)
    root = sqrt(half_difference * half_difference + ab * ab)
    tangent = ab / (half_difference + root if half_difference >= 0.0 else half_difference - root)
    cosine = 1.0 / sqrt(1.0 + tangent * tangent)
    for i in independent_range(len(a)):
        a[i], b[i] = cosine * (a[i] - tangent * b[i]), cosine * (b[i] + tangent * a[i])
    return abs(ab) / sqrt(aa * bb)
