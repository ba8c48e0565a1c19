"""Compressed sparse row (CSR) matrices: nonzero values `w`, column indices `v` and row start indices `u`."""

from stanlite.dsl import (
    Array,
    check_or_abort,
    empty,
    full,
    integer,
    real,
    sum_elementwise,
    sum_over_indices,
    tabulate,
    with_fast_path,
)
from stanlite.library.domains import check_index, check_sizes
from stanlite.library.registry import Int, Real, register_function, register_overload


def _check_csr(name: str, rows: Int, columns: Int, w: Array, v: Array, u: Array) -> None:
    def check_column_index(j: Int) -> float:
        check_index(f"{name}: a column in v", j, columns)
        return 0.0

    def check_row_start(i: Int) -> float:
        check_or_abort(
            u[i] <= u[i + 1], f"{name}: u must not decrease, but ", u[i], " comes before ", u[i + 1]
        )
        return 0.0

    check_sizes(name, "the size of u", len(u), "the rows plus one", rows + 1)
    check_sizes(name, "the size of w", len(w), "that of v", len(v))
    check_sizes(name, "the span of u", u[rows] - u[0], "the size of w", len(w))
    check_or_abort(u[0] == 1, f"{name}: u starts at ", u[0], ", but must start at 1")
    sum_over_indices(check_row_start, (rows,))
    sum_elementwise(check_column_index, v)


@with_fast_path(lambda numpy, u: numpy.repeat(numpy.arange(len(u) - 1), u[1:] - u[:-1]))
def _expand_row_indices(u: Array) -> Array:
    """Return the zero-based row index of each nonzero value, from the row start indices `u`."""
    result = empty((u[len(u) - 1] - 1,), int)
    for i in range(len(u) - 1):
        result[u[i] - 1 : u[i + 1] - 1] = i
    return result


@register_function("int, int, vector, array[] int, array[] int, vector -> vector")
def csr_matrix_times_vector(rows: Int, columns: Int, w: Array, v: Array, u: Array, b: Array) -> Array:
    _check_csr("csr_matrix_times_vector", rows, columns, w, v, u)
    check_sizes("csr_matrix_times_vector", "the columns", columns, "the size of b", len(b))

    def multiply_row(i: Int) -> Real:
        return sum_over_indices(lambda k: w[u[i] - 1 + k] * b[v[u[i] - 1 + k] - 1], (u[i + 1] - u[i],))

    return tabulate(multiply_row, (rows,))


@register_function("int, int, vector, array[] int, array[] int -> matrix")
def csr_to_dense_matrix(rows: Int, columns: Int, w: Array, v: Array, u: Array) -> Array:
    _check_csr("csr_to_dense_matrix", rows, columns, w, v, u)
    dense, row_indices = full((rows, columns), 0.0), _expand_row_indices(u)
    for k in range(len(w)):
        dense[row_indices[k], v[k] - 1] = w[k]
    return dense


@register_function("matrix -> tuple(vector, array[] int, array[] int)")
def csr_extract(a: Array) -> tuple[Array, Array, Array]:
    nonzero_count, index = integer(sum_elementwise(lambda x: real(x != 0.0), a)), 0
    w, v, u = empty((nonzero_count,)), empty((nonzero_count,), int), full((len(a) + 1,), 1)
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] != 0.0:
                w[index], v[index], index = a[i, j], j + 1, index + 1
        u[i + 1] = index + 1
    return w, v, u


register_overload("csr_extract_w", "matrix -> vector", lambda a: csr_extract(a)[0])
register_overload("csr_extract_v", "matrix -> array[] int", lambda a: csr_extract(a)[1])
register_overload("csr_extract_u", "matrix -> array[] int", lambda a: csr_extract(a)[2])
