"""The sparse Cholesky factorization Q = C Cᵀ, its solves and its derivatives, in the DSL.

Vectors are in the permuted order of an `Analysis`, and are changed in place. C is stored as L D^(1/2), in
the layout of `structure.py`, so a solve has no division.
"""

from stanlite.dsl import (
    INF,
    Array,
    Result,
    check_or_abort,
    compile_time,
    independent_range,
    integer,
    log,
    outlined,
    remove_bounds_checks,
    sqrt,
    sum_over_indices,
    tabulate,
)
from stanlite.sparse import supernodes, thin_columns
from stanlite.sparse.structure import Structure


@compile_time
def _remove_all_bounds_checks(structure: Structure, *arrays: Array) -> tuple:
    return Structure(*map(remove_bounds_checks, structure)), *map(remove_bounds_checks, arrays)


def _validate_sizes(structure: Structure, matrices: tuple[Array, ...], vectors: tuple[Array, ...]) -> tuple:
    """Check the arrays' sizes once, and return `structure` and the arrays without bounds checks."""
    for size, arrays in ((len(structure.rows), matrices), (structure.dimension, vectors)):
        for array in arrays:
            check_or_abort(
                len(array) == size, "an array has size ", len(array), ", but the factor needs ", size
            )
    return _remove_all_bounds_checks(structure, *matrices, *vectors)


@outlined(Result(int))
def factorize(structure: Structure, factor: Array, min_pivot_ratio: float) -> int:
    """Replace the lower triangle of Q in `factor` by its factor, and return the number of failed pivots.

    A pivot fails unless it is finite and exceeds `min_pivot_ratio` times the magnitude of Q's diagonal entry.
    After a failure, `factor` may hold NaN.
    """
    thresholds = tabulate(lambda j: min_pivot_ratio * abs(factor[j]), (structure.dimension,))
    structure, factor = _validate_sizes(structure, (factor,), ())
    for index in range(structure.run_count):
        thin_columns.eliminate_run(structure, structure.get_run(index), factor)
    front, stack = supernodes.allocate_front(structure), supernodes.allocate_stack(structure)
    for index in range(structure.supernode_count):
        supernodes.eliminate_supernode(structure, structure.get_supernode(index), factor, front, stack)
    failure_count = sum_over_indices(
        lambda j: 0.0 if (factor[j] > thresholds[j]) & (factor[j] < INF) else 1.0, thresholds.shape
    )
    for j in independent_range(structure.dimension):
        factor[j] = 1.0 / sqrt(factor[j])
    return integer(failure_count)


def sum_log_diagonal(structure: Structure, factor: Array) -> float:
    """Return Σ log C_jj, which is half the log determinant of Q."""
    return -sum_over_indices(lambda j: log(factor[j]), (structure.dimension,))


@outlined(None)
def solve_lower(structure: Structure, factor: Array, x: Array) -> None:
    """Replace `x` by C⁻¹x."""
    structure, factor, x = _validate_sizes(structure, (factor,), (x,))
    for index in range(structure.run_count):
        thin_columns.substitute_run_forward(structure, structure.get_run(index), factor, x)
    local = supernodes.allocate_column(structure)
    for index in range(structure.supernode_count):
        supernodes.substitute_supernode_forward(structure, structure.get_supernode(index), factor, x, local)
    for j in independent_range(len(x)):
        x[j] *= factor[j]


@outlined(None)
def solve_upper(structure: Structure, factor: Array, x: Array) -> None:
    """Replace `x` by C⁻ᵀx."""
    structure, factor, x = _validate_sizes(structure, (factor,), (x,))
    for j in independent_range(len(x)):
        x[j] *= factor[j]
    local = supernodes.allocate_column(structure)
    for index in reversed(range(structure.supernode_count)):
        supernodes.substitute_supernode_backward(structure, structure.get_supernode(index), factor, x, local)
    for index in reversed(range(structure.run_count)):
        thin_columns.substitute_run_backward(structure, structure.get_run(index), factor, x)


@outlined(None)
def differentiate_factor(
    structure: Structure, factor: Array, left: Array, right: Array, log_weight: float, adjoint: Array
) -> None:
    """Set `adjoint` to the derivative of leftᵀ C right + log_weight Σ log C_jj in each stored entry of Q.

    An entry below the diagonal stands for both Q_ij and Q_ji. With the symmetric derivative S, reversing the
    elimination of column j gives Takahashi's recurrence with one more term. For i ≥ j,
    2 S_ij = left_i right_j / C_jj + [i = j] log_weight / C_jj² - Σ_{k > j} 2 S_ik L_kj.
    """
    structure, factor, adjoint, left, right = _validate_sizes(structure, (factor, adjoint), (left, right))
    weights = remove_bounds_checks(tabulate(lambda j: right[j] * factor[j], left.shape))
    for j in independent_range(len(left)):
        adjoint[j] = left[j] * weights[j] + log_weight * factor[j] * factor[j]
    front, stack = supernodes.allocate_front(structure), supernodes.allocate_stack(structure)
    workspace = supernodes.allocate_column(structure), front, stack
    for index in reversed(range(structure.supernode_count)):
        node = structure.get_supernode(index)
        supernodes.reverse_supernode(structure, node, factor, left, weights, adjoint, workspace)
    for index in reversed(range(structure.run_count)):
        thin_columns.reverse_run(structure, structure.get_run(index), factor, left, weights, adjoint)
    for j in range(structure.dimension):
        adjoint[j] *= 0.5


def add_symmetric_product(
    structure: Structure, scale: float, left: Array, right: Array, adjoint: Array
) -> None:
    """Add to `adjoint` the derivative of scale leftᵀ Q right in each stored entry of Q."""
    structure, adjoint, left, right = _validate_sizes(structure, (adjoint,), (left, right))
    for j in independent_range(len(left)):
        adjoint[j] += scale * left[j] * right[j]
    for index in range(len(left), len(adjoint)):
        row, column = structure.rows[index], structure.columns[index]
        adjoint[index] += scale * (left[row] * right[column] + left[column] * right[row])
