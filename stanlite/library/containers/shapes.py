"""Size queries, slicing, replication, reshaping and concatenation of containers."""

from typing import Any

from stanlite.dsl import (
    Array,
    check_or_abort,
    copy,
    empty,
    fill,
    full,
    get_layout,
    independent_range,
    real,
    tabulate,
)
from stanlite.library.domains import check_sizes, check_square
from stanlite.library.registry import ANYTHING, LINEAR, SEQUENCE, VECTOR, Int, Real, register_function


@register_function("int|real|vector|row_vector|matrix -> int", "size")
@register_function(f"{LINEAR} -> int; array[] T: {ANYTHING} -> int")
def num_elements(x: Any) -> Int:
    return x.size if isinstance(x, Array) else 1


@register_function(f"array[] T: {ANYTHING} -> int", "size")
@register_function("vector|matrix -> int", "rows")
@register_function("row_vector -> int", "cols")
def get_length(x: Array) -> Int:
    return x.shape[0]


@register_function("matrix -> int")
def cols(x: Array) -> Int:
    return x.shape[1]


@register_function("row_vector -> int", "rows")
@register_function("vector -> int", "cols")
def get_unit_extent(x: Array) -> Int:
    return 1


@register_function("array[*] int|array[*] real|array[*] matrix -> array[] int")
def dims(x: Any) -> Array:
    return _make_int_array(x.shape if isinstance(x, Array) else ())


@register_function("array[*] vector -> array[] int", "dims")
def vector_dims(x: Array) -> Array:
    return _make_int_array(x.shape + (1,))


@register_function("array[*] row_vector -> array[] int", "dims")
def row_vector_dims(x: Array) -> Array:
    return _make_int_array(x.shape[:-1] + (1, x.shape[-1]))


def _make_int_array(values: tuple[Int, ...]) -> Array:
    result = empty((len(values),), int)
    for index, value in enumerate(values):
        result[index] = value
    return result


def _get_segment(name: str, x: Array, first: Int, count: Int) -> Array:
    """Return a view of `count` elements of `x`, starting at the one-based index `first`."""
    is_in_range = (count >= 0) & (first >= 1) & (first - 1 + count <= len(x))
    check_or_abort(
        is_in_range, f"{name}: cannot take ", count, " elements starting at index ", first, " from ", len(x)
    )
    return x[first - 1 : first - 1 + count]


_HEAD_TAIL_PATTERN = f"T: {VECTOR}, int -> T; array[] T: {ANYTHING}, int -> array[] T"


@register_function(_HEAD_TAIL_PATTERN)
def head(x: Array, count: Int) -> Array:
    return _get_segment("head", x, 1, count)


@register_function(_HEAD_TAIL_PATTERN)
def tail(x: Array, count: Int) -> Array:
    return _get_segment("tail", x, len(x) - count + 1, count)


@register_function(_HEAD_TAIL_PATTERN.replace(", int", ", int, int"))
def segment(x: Array, first: Int, count: Int) -> Array:
    return _get_segment("segment", x, first, count)


@register_function("matrix, int -> row_vector")
def row(x: Array, i: Int) -> Array:
    return x[i - 1]


@register_function("matrix, int -> vector")
def col(x: Array, j: Int) -> Array:
    return x[:, j - 1]


@register_function("matrix, int, int, int -> vector")
def sub_col(x: Array, i: Int, j: Int, count: Int) -> Array:
    return _get_segment("sub_col", col(x, j), i, count)


@register_function("matrix, int, int, int -> row_vector")
def sub_row(x: Array, i: Int, j: Int, count: Int) -> Array:
    return _get_segment("sub_row", row(x, i), j, count)


@register_function("matrix, int, int, int, int -> matrix")
def block(x: Array, i: Int, j: Int, rows: Int, columns: Int) -> Array:
    return _get_segment("block", _get_segment("block", x, i, rows).T, j, columns).T


@register_function("matrix, array[] int, array[] int -> vector")
def zip_index(x: Array, rows: Array, columns: Array) -> Array:
    check_sizes("zip_index", "the number of row indexes", len(rows), "that of column indexes", len(columns))
    return tabulate(lambda k: x[rows[k] - 1, columns[k] - 1], rows.shape)


@register_function(f"T: {VECTOR} -> T; array[] T: {ANYTHING} -> array[] T")
def reverse(x: Array) -> Array:
    result = empty(x.shape, x.kind, x.order)
    fill(result, lambda i, *rest: x[(len(x) - 1 - i, *rest)])
    return result


@register_function("matrix -> vector")
def diagonal(x: Array) -> Array:
    return tabulate(lambda i: x[i, i], (min(x.shape[0], x.shape[1]),))


@register_function(f"{VECTOR} -> matrix")
def diag_matrix(x: Array) -> Array:
    return tabulate(lambda i, j: x[i] if i == j else 0.0, (len(x), len(x)))


@register_function(f"matrix, real|{VECTOR} -> matrix")
def add_diag(x: Array, increment: Any) -> Array:
    size = min(x.shape[0], x.shape[1])
    if isinstance(increment, Array):
        check_sizes("add_diag", "the size of the diagonal", size, "that of the vector", len(increment))
    result = copy(x)
    for i in independent_range(size):
        result[i, i] = result[i, i] + (increment[i] if isinstance(increment, Array) else increment)
    return result


@register_function("int -> matrix", "identity_matrix")
def identity(size: Int) -> Array:
    return tabulate(lambda i, j: real(i == j), (size, size))


def extract_lower_triangle(x: Array) -> Array:
    return tabulate(lambda i, j: x[i, j] if j <= i else 0.0, x.shape)


@register_function("matrix -> matrix")
def symmetrize_from_lower_tri(x: Array) -> Array:
    check_square("symmetrize_from_lower_tri: x", x)
    return tabulate(lambda i, j: x[i, j] if j <= i else x[j, i], x.shape)


@register_function("real, int -> row_vector", "rep_row_vector")
@register_function("real, int -> vector")
def rep_vector(x: Real, size: Int) -> Array:
    return full((size,), real(x))


@register_function("real, int, int -> matrix")
def rep_matrix(x: Real, rows: Int, columns: Int) -> Array:
    return full((rows, columns), real(x))


@register_function("vector, int -> matrix", "rep_matrix")
def rep_columns(x: Array, columns: Int) -> Array:
    return tabulate(lambda i, j: x[i], (len(x), columns))


@register_function("row_vector, int -> matrix", "rep_matrix")
def rep_rows(x: Array, rows: Int) -> Array:
    return tabulate(lambda i, j: x[j], (rows, len(x)))


@register_function(f"T: {ANYTHING}, int, int, int -> array[,,] T")
@register_function(f"T: {ANYTHING}, int -> array[] T; T: {ANYTHING}, int, int -> array[,] T")
def rep_array(x: Any, *sizes: Int) -> Array:
    depth = len(sizes)
    outer = get_layout(depth, False)
    if not isinstance(x, Array):
        return full(sizes, x, outer)
    result = empty(sizes + x.shape, x.kind, outer + tuple([axis + depth for axis in x.order]))
    fill(result, lambda *index: x[index[depth:]])
    return result


def flatten_array(x: Array, kind: type, by_column: bool) -> Array:
    """Return the elements of `x` as a 1-D array of `kind`: column-major if `by_column`, else row-major."""
    if x.ndim == 1 and x.kind is kind:
        return x
    result = empty((x.size,), kind)
    result.reshape(x.shape, get_layout(x.ndim, by_column and x.ndim > 1))[...] = x
    return result


@register_function(f"{LINEAR} -> array[] real", "to_array_1d")
@register_function(f"{LINEAR}|array[] real|array[] int -> row_vector", "to_row_vector")
@register_function(f"{LINEAR}|array[] real|array[] int -> vector")
def to_vector(x: Array) -> Array:
    return flatten_array(x, float, True)


@register_function("array[] T: array[*] int -> array[] int; array[] T: array[*] real -> array[] real")
def to_array_1d(x: Array) -> Array:
    return flatten_array(x, x.kind, False)


@register_function("matrix|array[] row_vector|array[,] real -> matrix")
def to_matrix(x: Array) -> Array:
    return tabulate(lambda i, j: real(x[i, j]), x.shape)


@register_function("matrix -> array[] row_vector", "to_row_vector_array")
@register_function("matrix -> array[,] real")
def to_array_2d(x: Array) -> Array:
    return x


@register_function("matrix -> array[] vector")
def to_vector_array(x: Array) -> Array:
    return x.T


@register_function("vector -> matrix", "to_matrix")
def as_column(x: Array) -> Array:
    return x.reshape((len(x), 1))


@register_function("row_vector -> matrix", "to_matrix")
def as_row(x: Array) -> Array:
    return x.reshape((1, len(x)))


@register_function(
    f"matrix|{SEQUENCE}, int, int -> matrix; matrix|{SEQUENCE}, int, int, int -> matrix", "to_matrix"
)
def reshape_to_matrix(x: Array, rows: Int, columns: Int, by_column: Int = 1) -> Array:
    check_sizes("to_matrix", "rows * columns", rows * columns, "the number of elements", x.size)
    flat = to_vector(x)
    row_stride, column_stride = (1, rows) if by_column != 0 else (columns, 1)
    return tabulate(lambda i, j: flat[i * row_stride + j * column_stride], (rows, columns))


@register_function("array[] vector -> matrix", "to_matrix")
def stack_columns(x: Array) -> Array:
    return to_matrix(x.T)


def _concatenate_arrays(name: str, x: Array, y: Array) -> Array:
    """Concatenate `x` and `y` along the first axis."""
    for x_extent, y_extent in zip(x.shape[1:], y.shape[1:]):
        check_sizes(name, "the extent of the first argument", x_extent, "that of the second", y_extent)
    result = empty((len(x) + len(y),) + x.shape[1:], x.kind if x.kind is y.kind else float, x.order)
    result[: len(x)] = x
    result[len(x) :] = y
    return result


@register_function(f"array[] T: {ANYTHING}, array[] T -> array[] T")
def append_array(x: Array, y: Array) -> Array:
    return _concatenate_arrays("append_array", x, y)


@register_function("row_vector|real, row_vector -> row_vector; row_vector, real -> row_vector", "append_col")
@register_function("vector|real, vector -> vector; vector, real -> vector", "append_row")
def concatenate_vectors(x: Any, y: Any) -> Array:
    first, second = [part if isinstance(part, Array) else rep_vector(part, 1) for part in (x, y)]
    return _concatenate_arrays("append", first, second)


@register_function("matrix|row_vector, matrix|row_vector -> matrix")
def append_row(x: Array, y: Array) -> Array:
    first, second = [part if part.ndim == 2 else as_row(part) for part in (x, y)]
    return _concatenate_arrays("append_row", first, second)


@register_function("matrix|vector, matrix|vector -> matrix")
def append_col(x: Array, y: Array) -> Array:
    first, second = [part if part.ndim == 2 else as_column(part) for part in (x, y)]
    return _concatenate_arrays("append_col", first.T, second.T).T
