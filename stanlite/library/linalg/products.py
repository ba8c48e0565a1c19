"""Products of vectors and matrices."""

from typing import Any

from stanlite.dsl import Array, check_same_shape, sum_over_indices, tabulate, with_fast_path
from stanlite.library.containers.shapes import as_column, as_row, extract_lower_triangle
from stanlite.library.domains import check_sizes, check_square, check_symmetric
from stanlite.library.linalg.blocked_product import multiply_blocked, should_use_blocks
from stanlite.library.registry import VECTOR, Int, Kernel, Real, register_function, register_overload


def dot(x: Array, y: Array, count: Int) -> Real:
    """Return the dot product of the first `count` elements of `x` and `y`."""
    return sum_over_indices(lambda k: x[k] * y[k], (count,))


def _multiply_numpy(numpy: Any, a: Any, b: Any) -> Any:
    return numpy.dot(a, b) if a.shape[-1] == b.shape[0] and a.size and b.size else None


@register_function(
    "matrix, vector -> vector; row_vector, matrix -> row_vector; matrix, matrix -> matrix", "multiply"
)
@register_function("row_vector, vector -> real", "multiply")
@with_fast_path(_multiply_numpy)
def matmul(a: Array, b: Array) -> Any:
    """Return the matrix product. A 1-D `a` is a row vector, and a 1-D `b` is a column vector."""
    inner_size = len(b)
    check_sizes("multiply", "the columns on the left", a.shape[-1], "the rows on the right", inner_size)
    if a.ndim == 1:
        return dot(a, b, inner_size) if b.ndim == 1 else matmul(b.T, a)
    if b.ndim == 1:
        return tabulate(lambda i: sum_over_indices(lambda k: a[i, k] * b[k], (inner_size,)), (len(a),))
    if should_use_blocks(len(a), inner_size, b.shape[1]):
        return multiply_blocked(a, b)
    return tabulate(
        lambda i, j: sum_over_indices(lambda k: a[i, k] * b[k, j], (inner_size,)), (len(a), b.shape[1])
    )


@register_function("vector, row_vector -> matrix", "multiply")
def outer_product(x: Array, y: Array) -> Array:
    return tabulate(lambda i, j: x[i] * y[j], (len(x), len(y)))


@register_function(f"{VECTOR}, {VECTOR} -> real; array[] real, array[] real -> real")
def dot_product(x: Array, y: Array) -> Real:
    check_sizes("dot_product", "the size of x", len(x), "that of y", len(y))
    return dot(x, y, len(x))


@register_function("matrix -> matrix")
def crossprod(a: Array) -> Array:
    return matmul(a.T, a)


@register_function("matrix -> matrix")
def tcrossprod(a: Array) -> Array:
    return matmul(a, a.T)


@register_function("matrix -> matrix")
def multiply_lower_tri_self_transpose(a: Array) -> Array:
    return tcrossprod(extract_lower_triangle(a))


@register_function(f"{VECTOR}, matrix -> matrix")
def diag_pre_multiply(x: Array, a: Array) -> Array:
    check_sizes("diag_pre_multiply", "the size of the vector", len(x), "the rows of the matrix", len(a))
    return tabulate(lambda i, j: x[i] * a[i, j], a.shape)


@register_function(f"matrix, {VECTOR} -> matrix")
def diag_post_multiply(a: Array, x: Array) -> Array:
    check_sizes(
        "diag_post_multiply", "the size of the vector", len(x), "the columns of the matrix", a.shape[1]
    )
    return tabulate(lambda i, j: a[i, j] * x[j], a.shape)


@register_function(f"matrix, {VECTOR} -> matrix")
def quad_form_diag(a: Array, x: Array) -> Array:
    check_square("quad_form_diag: the matrix", a)
    check_sizes("quad_form_diag", "the size of the vector", len(x), "the rows of the matrix", len(a))
    return tabulate(lambda i, j: a[i, j] * (x[i] * x[j]), a.shape)


def _register_dot_products(direction: str, argument_type: str, result_type: str, as_columns: Kernel) -> None:
    """Register `<direction>_dot_product` and `<direction>_dot_self` for `argument_type`.

    `as_columns` returns a view of an argument as a matrix whose columns are the vectors to multiply.
    """

    def compute_dot_products(x: Array, y: Array) -> Array:
        check_same_shape(x, y)
        a, b = as_columns(x), as_columns(y)
        return tabulate(lambda j: dot(a[:, j], b[:, j], len(a)), a.shape[1:])

    suffix = "" if argument_type == "matrix" else f"_{argument_type}"
    for name, pattern, function in (
        (f"{direction}_dot_product", f"{argument_type}, {argument_type}", compute_dot_products),
        (f"{direction}_dot_self", argument_type, lambda x: compute_dot_products(x, x)),
    ):
        register_overload(name, f"{pattern} -> {result_type}", function, name + suffix)


_register_dot_products("columns", "matrix", "row_vector", lambda x: x)
_register_dot_products("columns", "vector", "row_vector", as_column)
_register_dot_products("columns", "row_vector", "row_vector", as_row)
_register_dot_products("rows", "matrix", "vector", lambda x: x.T)
_register_dot_products("rows", "vector", "vector", as_row)
_register_dot_products("rows", "row_vector", "vector", as_column)


@register_function("matrix -> real")
def trace(a: Array) -> Real:
    return sum_over_indices(lambda i: a[i, i], (min(a.shape[0], a.shape[1]),))


@register_function("matrix, matrix -> real")
def trace_dot(a: Array, b: Array) -> Real:
    """Return the trace of the matrix product of `a` and `b`."""
    check_same_shape(a, b.T)
    return sum_over_indices(lambda i, j: a[i, j] * b[j, i], a.shape)


@register_function("matrix, vector -> real; matrix, matrix -> matrix")
def quad_form(a: Array, b: Array) -> Any:
    check_square("quad_form: A", a)
    return matmul(b if b.ndim == 1 else b.T, matmul(a, b))


def compute_symmetric_quad_form(a: Array, b: Array) -> Any:
    """Return bᵀ a b for a symmetric `a`, symmetrized to remove rounding differences."""
    product = quad_form(a, b)
    return product if b.ndim == 1 else 0.5 * (product + product.T)


@register_function("matrix, vector -> real; matrix, matrix -> matrix")
def quad_form_sym(a: Array, b: Array) -> Any:
    check_symmetric("quad_form_sym: A", a)
    return compute_symmetric_quad_form(a, b)


@register_function("matrix, vector|matrix -> real")
def trace_quad_form(a: Array, b: Array) -> Real:
    check_square("trace_quad_form: A", a)
    return quad_form(a, b) if b.ndim == 1 else trace_dot(b.T, matmul(a, b))


@register_function("matrix, matrix, matrix -> real")
def trace_gen_quad_form(d: Array, a: Array, b: Array) -> Real:
    return trace_dot(d, quad_form(a, b))
