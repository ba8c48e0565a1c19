"""A metric G(x) that varies with position: SoftAbs of the Hessian (Betancourt 2013), or the user's tensor.

It uses the coordinates x / scale, with the scales that warm-up adapts, so SoftAbs's floor of 1/alpha means
the same for every model. There G = Σ f(λ[i])·q[i]·q[i]ᵀ, for the eigenpairs of the source's matrix K.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stanlite.density.python_functions import PythonTensor
from stanlite.dsl import INF, NAN, Array, Result, check_or_abort, independent_range, log, outlined, tanh
from stanlite.errors import SamplingError
from stanlite.mcmc.algorithm import KernelContext
from stanlite.mcmc.hamiltonian import COMPLETE, OUT_OF_DOMAIN, SINGULAR, Hamiltonian, evaluate_gradient
from stanlite.mcmc.kernels.tensors import Eigensolver, create_eigensolver, create_tensor_source
from stanlite.mcmc.vectors import Buffer, add_scaled, assign_scaled, dot

ALPHA = 1.0
MAX_DIMENSION = 300  # for a sampler that needs derivatives of the metric
SCRATCH = 2  # slots 0 and 1 hold G and its derivatives; this one holds only G


class Geometry(NamedTuple):
    """A cache of the metric at three positions. A slot is a row index into each array."""

    source: Any
    alphas: Buffer  # its one element is SoftAbs's alpha, or 0 to take K as it is
    eigensolver: Eigensolver
    keys: Buffer  # the position and the scales at which a slot was evaluated
    vectors: Buffer  # q
    values: Buffer  # λ
    weights: Buffer  # f(λ)
    derivatives: Buffer  # q[i]ᵀ·∂G/∂x[k]·q[j] at [k, i, j], or None
    work: Buffer  # a matrix

    @property
    def alpha(self) -> float:
        return self.alphas[0]

    def multiply_vector(
        self, slot: int, transform: Callable[[float], float], vector: Array, out: Array
    ) -> None:
        """Set `out` to h(G)·`vector`, where h applies `transform` to each eigenvalue."""
        out[...] = 0.0
        for i in range(len(out)):
            q = self.vectors[slot, i]
            add_scaled(out, transform(self.weights[slot, i]) * dot(q, vector), q)

    def compute_quadratic_form(self, slot: int, transform: Callable[[float], float], vector: Array) -> float:
        """Return vᵀ·h(G)·v for v = `vector`, where h applies `transform` to each eigenvalue."""
        result = 0.0
        for i in range(self.weights.shape[1]):
            projection = dot(self.vectors[slot, i], vector)
            result += transform(self.weights[slot, i]) * projection * projection
        return result

    def compute_log_determinant(self, slot: int) -> float:
        result = 0.0
        for i in range(self.weights.shape[1]):
            result += log(self.weights[slot, i])
        return result


def keep_eigenvalue(weight: float) -> float:
    return weight


def invert_eigenvalue(weight: float) -> float:
    return 1.0 / weight


def create_geometry(
    context: KernelContext,
    derivatives: bool,
    softabs_alpha: float | None,
    metric_tensor: Callable[..., Any] | None,
    metric_tensor_derivatives: Callable[..., Any] | None,
) -> Geometry:
    size, curvature = context.dimension, context.target.curvature
    if metric_tensor is not None:
        curvature = PythonTensor(size, metric_tensor, metric_tensor_derivatives).to_curvature(is_metric=True)
    if derivatives and size > MAX_DIMENSION:
        raise SamplingError(
            f"the metric's derivatives in {size} dimensions would be {size**3:,} numbers at every step",
            hint=f"use nuts or smmala above {MAX_DIMENSION} dimensions",
        )
    return Geometry(
        create_tensor_source(context, curvature, derivatives),
        np.array([softabs_alpha or (0.0 if curvature.is_metric else ALPHA)]),
        create_eigensolver(size),
        np.full((2, 2, size), np.nan),
        np.zeros((3, size, size)),
        np.zeros((3, size)),
        np.zeros((3, size)),
        np.zeros((2, size, size, size)) if derivatives else None,
        np.zeros((size, size)),
    )


def softabs(value: float, alpha: float) -> float:
    """λ·coth(alpha·λ)."""
    return 1.0 / alpha if abs(alpha * value) < 1e-8 else value / tanh(alpha * value)


def differentiate_softabs(value: float, alpha: float) -> float:
    t = alpha * value
    if abs(t) < 1e-2:
        return t * (2.0 / 3.0 - t * t * (4.0 / 45.0 - t * t * 4.0 / 315.0))
    coth = 1.0 / tanh(t)
    return coth - t * (coth * coth - 1.0)


def compute_divided_difference(geometry: Geometry, slot: int, i: int, j: int) -> float:
    """Return (f(λ[i]) - f(λ[j])) / (λ[i] - λ[j]), or f' where the eigenvalues coincide."""
    a, b, alpha = geometry.values[slot, i], geometry.values[slot, j], geometry.alpha
    if alpha == 0.0:
        return 1.0
    if abs(a - b) < 1e-6 * max(abs(a), 1.0 / alpha):
        return differentiate_softabs(0.5 * (a + b), alpha)
    return (geometry.weights[slot, i] - geometry.weights[slot, j]) / (a - b)


def scale_matrix(matrix: Array, factor: float, scale: Array) -> bool:
    """Transform `matrix` to the scaled coordinates in place, and return whether it is finite."""
    zero_if_finite = 0.0
    for i in range(len(matrix)):
        for j in independent_range(len(matrix)):
            matrix[i, j] *= factor * scale[i] * scale[j]
            zero_if_finite += 0.0 * matrix[i, j]
    return zero_if_finite == 0.0


@outlined(Result(int))
def decompose_metric(geometry: Geometry, slot: int, x: Array, scale: Array) -> int:
    """Compute the eigendecomposition of G at `x` in `slot`, and return an outcome code."""
    vectors, values, weights = geometry.vectors[slot], geometry.values[slot], geometry.weights[slot]
    if not geometry.source.compute_tensor(x, vectors):
        return OUT_OF_DOMAIN
    if not (scale_matrix(vectors, 1.0, scale) and geometry.eigensolver.decompose_matrix(vectors, values)):
        return SINGULAR
    for i in range(len(x)):
        weights[i] = softabs(values[i], geometry.alpha) if geometry.alpha > 0.0 else values[i]
        if not 0.0 < weights[i] < INF:
            return SINGULAR
    return COMPLETE


def differentiate_metric(geometry: Geometry, slot: int, x: Array, scale: Array) -> int:
    """Compute the derivatives of G from those of K. No eigenvector is differentiated."""
    size, vectors, derivatives, work = (
        len(x),
        geometry.vectors[slot],
        geometry.derivatives[slot],
        geometry.work,
    )
    if not geometry.source.compute_derivatives(x, derivatives):
        return OUT_OF_DOMAIN
    for k in range(size):
        if not scale_matrix(derivatives[k], scale[k], scale):
            return SINGULAR
        for i in range(size):
            for j in range(size):
                work[i, j] = dot(vectors[i], derivatives[k, j])
        for i in range(size):
            for j in range(i + 1):
                derivatives[k, i, j] = derivatives[k, j, i] = dot(work[i], vectors[j])
    for i in range(size):
        for j in range(size):
            factor = compute_divided_difference(geometry, slot, i, j)
            for k in range(size):
                derivatives[k, i, j] *= factor
    return COMPLETE


@outlined(Result(int))
def evaluate_metric(geometry: Geometry, slot: int, x: Array, scale: Array) -> int:
    """Fill `slot` with G and its derivatives at `x`, and return an outcome code."""
    geometry.keys[slot, 0, 0] = NAN
    outcome = decompose_metric(geometry, slot, x, scale)
    if geometry.derivatives is not None and outcome == COMPLETE:
        outcome = differentiate_metric(geometry, slot, x, scale)
    if outcome == COMPLETE:
        assign_scaled(geometry.keys[slot, 0], 1.0, x)
        assign_scaled(geometry.keys[slot, 1], 1.0, scale)
    return outcome


def evaluate_point(geometry: Geometry, slot: int, hamiltonian: Hamiltonian, point: int) -> int:
    """Compute the density and the metric at a new point, and return an outcome."""
    if not evaluate_gradient(hamiltonian, point):
        return OUT_OF_DOMAIN
    return evaluate_metric(
        geometry, slot, hamiltonian.position[point, : hamiltonian.metric.dimension], hamiltonian.metric.scale
    )


def find_cache_slot(geometry: Geometry, hamiltonian: Hamiltonian, point: int) -> int:
    """Return the slot that holds the metric at `point`, evaluating it on a cache miss."""
    x, scale = hamiltonian.position[point, : hamiltonian.metric.dimension], hamiltonian.metric.scale
    for slot in range(2):
        distance = 0.0
        for i in independent_range(len(x)):
            distance += abs(geometry.keys[slot, 0, i] - x[i]) + abs(geometry.keys[slot, 1, i] - scale[i])
        if distance == 0.0:
            return slot
    check_or_abort(
        evaluate_metric(geometry, 0, x, scale) == COMPLETE,
        "the metric tensor is not finite and positive definite where a chain starts; "
        "give other inits, or repair the tensor with softabs_alpha",
    )
    return 0
