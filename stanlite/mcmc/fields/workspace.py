"""What the compiled whitened densities share: the field, an evaluator's memory, and calls of the view."""

from typing import NamedTuple

from stanlite.density.interface import FAILED, OK
from stanlite.dsl import (
    INF,
    Array,
    call_foreign,
    check_or_abort,
    check_or_reject,
    independent_range,
    outlined,
)
from stanlite.mcmc.vectors import Buffer
from stanlite.sparse import cholesky
from stanlite.sparse.structure import Structure

# How much an evaluation computes. Each mode includes those before it.
TRANSFORM = 0  # the view's point, and the log Jacobian
VALUE = 1  # the log density
GRADIENT = 2
MARGINAL_GRADIENT = 3  # of a moving map: its expansion point follows the conditional mode

PASS_COST = 1.0  # of one element of a vectorized loop, in the unit of `Density.cost`
GATHER_COST = 5.0  # of one element of a loop with indirect indices


class Field(NamedTuple):
    """The latent coordinates. Every vector over them is in the elimination order."""

    indices: Buffer  # in the view
    structure: Structure
    constraints: Buffer


class FieldWorkspace(NamedTuple):
    """The memory of one evaluator. Its arrays hold the results of the latest evaluation."""

    address: int  # of the view's evaluator
    context: int
    mode: Buffer
    point: Buffer  # of the view
    gradient: Buffer  # of the view's density there
    log_jacobian: Buffer
    factor: Buffer
    precision: Buffer  # of a moving map: the entries of Q
    expansion: (
        Buffer  # of a moving map: the view's log density at the expansion point, then whether Q is valid
    )
    corrections: Buffer  # of a moving map: rows that span Q⁻¹Aᵀ, and are orthonormal in the metric Q
    direction: Buffer  # of a moving map with bounds: see `bounds.py`
    unshifted: Buffer  # the field before its move along `direction`
    probe_gradients: Buffer  # of a moving map


def call_view(work: FieldWorkspace, point: Array, gradient: Array, log_density: Array) -> bool:
    """Evaluate the view's density, and return whether `point` is in its domain."""
    status = call_foreign(work.address, work.context, point, gradient, log_density)
    check_or_abort(status != FAILED, "the log density evaluation failed")
    return status == OK


def evaluate_view(work: FieldWorkspace, log_density: Array) -> None:
    """Set `log_density[0]` to the whitened log density, and `work.gradient` to the view's gradient."""
    check_or_reject(work.log_jacobian[0] > -INF, "the point is outside the field's bounds")
    check_or_reject(call_view(work, work.point, work.gradient, log_density), "the point has no density")
    log_density[0] += work.log_jacobian[0]


@outlined(None)
def multiply_covariance(field: Field, factor: Array, vector: Array) -> None:
    """Multiply `vector` by Q⁻¹."""
    cholesky.solve_lower(field.structure, factor, vector)
    cholesky.solve_upper(field.structure, factor, vector)


def gather_field(field: Field, vector: Array, out: Array) -> None:
    """Copy the latent elements of the view's `vector` to `out`."""
    for i in independent_range(len(out)):
        out[i] = vector[field.indices[i]]


def scatter_field(field: Field, values: Array, vector: Array) -> None:
    """Copy `values` to the latent elements of the view's `vector`."""
    for i in range(len(values)):
        vector[field.indices[i]] = values[i]
