"""The Newton step and the flat directions at a point, from finite differences of the gradient.

Finite differences avoid compiling second derivatives.
"""

from typing import NamedTuple

import numpy as np

from stanlite.methods.objective import Objective

MAX_HESSIAN_DIMENSION = 500  # above this, only Hessian-vector products are used
_MAX_PRODUCTS = 100  # Hessian-vector products for one linear system
_FLAT_EIGENVALUES = (1e-8, 1e-5, 1e-2)  # thresholds for a flat subspace of the scaled Hessian


class NewtonAnalysis(NamedTuple):
    step: np.ndarray  # NaN if the Hessian is not finite
    saddle_steps: list[np.ndarray]  # along the direction of greatest positive curvature, if there is one
    flat_directions: list[np.ndarray]  # components of the point along which the curvature is negligible


def analyze_curvature(objective: Objective, x: np.ndarray, gradient: np.ndarray) -> NewtonAnalysis:
    return (_analyze_hessian if len(x) <= MAX_HESSIAN_DIMENSION else _analyze_products)(
        objective, x, gradient
    )


def _analyze_hessian(objective: Objective, x: np.ndarray, gradient: np.ndarray) -> NewtonAnalysis:
    """Use the absolute eigenvalues of the Hessian, scaled to a unit diagonal."""
    steps = 1e-6 * np.maximum(abs(x), 1e-2)
    rows = [objective(x + step)[1] - objective(x - step)[1] for step in np.diag(steps)]
    hessian = np.array(rows) / (2 * steps[:, None])
    if not np.isfinite(hessian).all():  # at the boundary of the support, or of the floating-point range
        return NewtonAnalysis(np.full(len(x), np.nan), [], [])
    scale = 1 / np.sqrt(abs(hessian.diagonal()) + 1e-30)
    values, vectors = np.linalg.eigh(np.clip((hessian + hessian.T) / 2 * np.outer(scale, scale), -1e6, 1e6))
    ascent = np.minimum(scale, 1e3) * vectors[:, -1]
    flat_directions = [x * (abs(hessian.diagonal()) * x * x < 1e-2)]
    for threshold in _FLAT_EIGENVALUES:
        if (is_flat := abs(values) < threshold).any():
            flat, curved = vectors[:, is_flat], vectors[:, ~is_flat]
            direction = scale * (flat @ (x / scale @ flat))
            # One step of iterative refinement removes the error of the finite differences.
            residual = scale * (objective(x + direction)[1] - gradient)
            flat_directions += [
                direction,
                direction - scale * (curved @ (residual @ curved / values[~is_flat])),
            ]
    return NewtonAnalysis(
        scale * (vectors @ (vectors.T @ (scale * gradient) / np.maximum(abs(values), 1e-9))),
        [length * ascent for length in (1, -1, 0.1, -0.1, 1e-3, -1e-3) if values[-1] > 1e-4],
        flat_directions,
    )


def _analyze_products(objective: Objective, x: np.ndarray, gradient: np.ndarray) -> NewtonAnalysis:
    """Use conjugate gradients, with the Hessian's row norms from random products as the preconditioner."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import LinearOperator, cg

    sizes = np.maximum(abs(x), 1e-2)

    def multiply(vector: np.ndarray) -> np.ndarray:
        length = 1e-6 / max(abs(vector / sizes).max(), 1e-300)
        return (gradient - objective(x + length * vector)[1]) / length

    probes = np.random.default_rng(0).choice([-1.0, 1.0], (4, len(x)))
    row_norms = np.linalg.norm([multiply(probe) for probe in probes], axis=0) / 2
    is_flat = row_norms * x * x < 1e-2
    operator = LinearOperator((len(x), len(x)), multiply, dtype=float)
    preconditioner = diags_array(1 / np.maximum(row_norms, 1e-6 / sizes**2))
    step, curved_part = (
        cg(operator, vector, rtol=rtol, maxiter=_MAX_PRODUCTS, M=preconditioner)[0]
        for vector, rtol in ((gradient, 1e-2), (multiply(x), 1e-6))
    )
    return NewtonAnalysis(step, [], [x - curved_part, x * is_flat])
