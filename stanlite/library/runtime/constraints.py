"""Stan's maps from unconstrained coordinates to its constrained vectors and matrices.

For each type, `constrain(y, x)` fills `x` from the coordinates `y` and returns the log of the Jacobian,
`unconstrain(x, y)` fills `y`, and `check(label, x)` requires `x` to be of the type.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from stanlite.dsl import (
    INF,
    Array,
    asinh,
    check_or_reject,
    cosh,
    empty,
    exp,
    fill,
    log,
    map_elementwise,
    real,
    sqrt,
    stop_gradient,
    sum_elementwise,
    sum_over_indices,
    tanh,
)
from stanlite.library.domains import (
    FINITE,
    NONNEGATIVE,
    POSITIVE,
    POSITIVE_FINITE,
    TOLERANCE,
    check_domain,
    check_lower_triangular,
    check_ordered,
    check_simplex,
)
from stanlite.library.linalg.decompositions import cholesky
from stanlite.library.linalg.products import multiply_lower_tri_self_transpose
from stanlite.library.special.elementary import LOG_TWO, compute_logistic_tails, inv_logit


class ConstraintTransform(NamedTuple):
    axes: int  # 1 for a vector, 2 for a matrix
    min_size: int
    get_unconstrained_shape: Callable[..., tuple[Any, ...]]
    constrain: Callable[[Array, Array], Any]
    unconstrain: Callable[[Array, Array], None]
    check: Callable[[str, Array], None]


# Scalars. An infinite bound is ignored. With constant bounds, these branches fold at compile time.


def constrain_bounded(y: Any, lower: Any, upper: Any) -> Any:
    if lower == -INF:
        return y if upper == INF else upper - exp(y)
    if upper == INF:
        return lower + exp(y)
    check_or_reject(
        lower < upper, "the lower bound is ", lower, ", but must be less than the upper bound, ", upper
    )
    return lower + (upper - lower) * inv_logit(y)


def compute_bounded_log_jacobian(y: Any, lower: Any, upper: Any) -> Any:
    if lower == -INF:
        return 0.0 if upper == INF else y
    if upper == INF:
        return y
    log_lower_tail, log_upper_tail = compute_logistic_tails(y)
    return log(upper - lower) + log_lower_tail + log_upper_tail


def unconstrain_bounded(x: Any, lower: Any, upper: Any) -> Any:
    if lower == -INF:
        return x if upper == INF else log(upper - x)
    return log(x - lower) if upper == INF else log(x - lower) - log(upper - x)


def constrain_scaled(y: Any, offset: Any, multiplier: Any) -> Any:
    _check_scaling(offset, multiplier)
    return offset + multiplier * y


def unconstrain_scaled(x: Any, offset: Any, multiplier: Any) -> Any:
    _check_scaling(offset, multiplier)
    return (x - offset) / multiplier


def _check_scaling(offset: Any, multiplier: Any) -> None:
    check_domain("the offset", FINITE, offset)
    check_domain("the multiplier", POSITIVE_FINITE, multiplier)


# Ordered vectors


def _constrain_ordered(y: Array, x: Array) -> Any:
    if len(y) > 0:
        _accumulate_increments(y[0], y, x)
    return sum_elementwise(real, y[1:])


def _constrain_positive_ordered(y: Array, x: Array) -> Any:
    if len(y) > 0:
        _accumulate_increments(exp(y[0]), y, x)
    return sum_elementwise(real, y)


def _accumulate_increments(value: Any, y: Array, x: Array) -> None:
    x[0] = value
    for k in range(1, len(y)):
        value = value + exp(y[k])
        x[k] = value


def _unconstrain_ordered(x: Array, y: Array) -> None:
    fill(y, lambda k: x[0] if k == 0 else log(x[k] - x[k - 1]))


def _unconstrain_positive_ordered(x: Array, y: Array) -> None:
    fill(y, lambda k: log(x[0] if k == 0 else x[k] - x[k - 1]))


def _check_positive_ordered(label: str, x: Array) -> None:
    check_domain(f"an element of {label}", NONNEGATIVE, x)
    check_ordered(label, x)


# Unit vectors


def _constrain_unit_vector(y: Array, x: Array) -> Any:
    squared_norm = _sum_squares(y)
    check_or_reject(
        (squared_norm > 0.0) & (squared_norm < INF),
        "a unit_vector's coordinates have length ",
        sqrt(squared_norm),
    )
    x[...] = y / sqrt(squared_norm)
    return -0.5 * squared_norm  # not a Jacobian: a normal prior, which makes the unused length proper


def _unconstrain_unit_vector(x: Array, y: Array) -> None:
    y[...] = x


def _check_unit_vector(label: str, x: Array) -> None:
    squared_norm = _sum_squares(x)
    check_or_reject(
        abs(squared_norm - 1.0) <= TOLERANCE,
        f"{label} has length ",
        sqrt(squared_norm),
        ", but must have length 1",
    )


def _sum_squares(x: Array) -> Any:
    return sum_elementwise(lambda element: element * element, x)


# Sums of zero, by Helmert's orthonormal basis, and simplexes as their softmax


def _constrain_sum_to_zero(y: Array, x: Array) -> Any:
    tail = 0.0
    for k in range(len(y), 0, -1):
        weight = y[k - 1] / sqrt(k * (k + 1.0))
        x[k] = tail - k * weight
        tail = tail + weight
    x[0] = tail
    return 0.0


def _unconstrain_sum_to_zero(x: Array, y: Array) -> None:
    head = 0.0
    for k in range(1, len(x)):
        head = head + x[k - 1]
        y[k - 1] = (head - k * x[k]) / sqrt(k * (k + 1.0))


def _check_sum_to_zero(label: str, x: Array) -> None:
    total = sum_elementwise(real, x)
    check_or_reject(abs(total) <= TOLERANCE, f"{label} sums to ", total, ", but must sum to 0")


def _constrain_sum_to_zero_matrix(y: Array, x: Array) -> Any:
    """The vector's transform along both axes, after which Stan has the first row and column last."""
    rows, columns = x.shape
    intermediate, rotated = empty((rows, columns - 1)), empty(x.shape)
    _constrain_by_row(_constrain_sum_to_zero, y.T, intermediate.T)
    _constrain_by_row(_constrain_sum_to_zero, intermediate, rotated)
    fill(x, lambda i, j: rotated[(i + 1) % rows, (j + 1) % columns])
    return 0.0


def _unconstrain_sum_to_zero_matrix(x: Array, y: Array) -> None:
    rows, columns = x.shape
    intermediate, rotated = empty((rows, columns - 1)), empty(x.shape)
    fill(rotated, lambda i, j: x[(i + rows - 1) % rows, (j + columns - 1) % columns])
    _unconstrain_by_row(_unconstrain_sum_to_zero, rotated, intermediate)
    _unconstrain_by_row(_unconstrain_sum_to_zero, intermediate.T, y.T)


def _check_sum_to_zero_matrix(label: str, x: Array) -> None:
    _check_by_row(_check_sum_to_zero, f"a row of {label}", x)
    _check_by_row(_check_sum_to_zero, f"a column of {label}", x.T)


def _constrain_simplex(y: Array, x: Array) -> Any:
    size = len(x)
    logs = empty((size,))
    _constrain_sum_to_zero(y, logs)
    max_log = -INF
    for k in range(size):
        max_log = max(max_log, stop_gradient(logs[k]))
    weights = empty((size,))
    fill(weights, lambda k: exp(logs[k] - max_log))
    total = sum_elementwise(real, weights)
    x[...] = weights / total
    return 0.5 * log(real(size)) - size * (max_log + log(total))


def _unconstrain_simplex(x: Array, y: Array) -> None:
    logs = empty(x.shape)
    fill(logs, lambda k: log(x[k]))
    _unconstrain_sum_to_zero(logs, y)


def _constrain_by_row(constrain: Callable[[Array, Array], Any], y: Array, x: Array) -> Any:
    log_jacobian = 0.0
    for i in range(len(x)):
        log_jacobian = log_jacobian + constrain(y[i], x[i])
    return log_jacobian


def _unconstrain_by_row(unconstrain: Callable[[Array, Array], None], x: Array, y: Array) -> None:
    for i in range(len(x)):
        unconstrain(x[i], y[i])


def _check_by_row(check_row: Callable[[str, Array], None], label: str, x: Array) -> None:
    for i in range(len(x)):
        check_row(label, x[i])


# Correlations. Each coordinate is the inverse tanh of a partial correlation. Stan lists those of a Cholesky
# factor by row, and those of a correlation matrix by column.


def _get_row_major_index(size: Any, i: Any, j: Any) -> Any:
    return i * (i - 1) // 2 + j


def _get_column_major_index(size: Any, i: Any, j: Any) -> Any:
    return j * (2 * size - j - 1) // 2 + i - j - 1


def _constrain_correlation_factor(
    y: Array, factor: Array, get_index: Callable[..., Any], get_exponent: Callable[..., Any]
) -> Any:
    """Fill `factor`, a Cholesky factor with unit rows, and return the log Jacobian determinant.

    The determinant is the product of each coordinate's sech to the power `get_exponent(i, j)`.
    """
    size, log_jacobian = len(factor), 0.0
    factor[...] = 0.0
    for i in range(size):
        remaining_norm = 1.0  # the length of the rest of the row
        for j in range(i):
            coordinate = y[get_index(size, i, j)]
            factor[i, j] = tanh(coordinate) * remaining_norm
            cosh_coordinate = cosh(coordinate)
            remaining_norm = remaining_norm / cosh_coordinate
            log_jacobian = log_jacobian - get_exponent(i, j) * log(cosh_coordinate)
        factor[i, i] = remaining_norm
    return log_jacobian


def _unconstrain_correlation_factor(factor: Array, y: Array, get_index: Callable[..., Any]) -> None:
    for i in range(len(factor)):
        for j in range(i):
            y[get_index(len(factor), i, j)] = asinh(factor[i, j] / sqrt(_sum_squares(factor[i, j + 1 :])))


def _constrain_cholesky_factor_corr(y: Array, x: Array) -> Any:
    return _constrain_correlation_factor(y, x, _get_row_major_index, lambda i, j: i - j + 1)


def _check_cholesky_factor_corr(label: str, x: Array) -> None:
    _check_cholesky_factor_cov(label, x)
    _check_by_row(_check_unit_vector, f"a row of {label}", x)


def _constrain_corr_matrix(y: Array, x: Array) -> Any:
    factor = empty(x.shape)
    log_jacobian = _constrain_correlation_factor(y, factor, _get_column_major_index, lambda i, j: len(x) - j)
    x[...] = multiply_lower_tri_self_transpose(factor)
    return log_jacobian


def _check_corr_matrix(label: str, x: Array) -> None:
    for k in range(len(x)):
        check_or_reject(
            abs(x[k, k] - 1.0) <= TOLERANCE, f"{label} has ", x[k, k], " on its diagonal, but must have 1"
        )
    _check_cov_matrix(label, x)


# Covariances. The coordinates are the Cholesky factor by row, with the log of its diagonal.


def _constrain_cholesky_factor_cov(y: Array, x: Array) -> Any:
    def compute_element(i: Any, j: Any) -> Any:
        if j > i:
            return 0.0
        coordinate = y[_get_row_offset(i, x.shape[1]) + j]
        return exp(coordinate) if i == j else coordinate

    fill(x, compute_element)
    return sum_over_indices(lambda k: y[k * (k + 3) // 2], (x.shape[1],))


def _unconstrain_cholesky_factor_cov(x: Array, y: Array) -> None:
    rows, columns = x.shape
    for i in range(rows):
        for j in range(min(i + 1, columns)):
            y[_get_row_offset(i, columns) + j] = log(x[i, j]) if i == j else x[i, j]


def _get_row_offset(i: Any, columns: Any) -> Any:
    """The number of elements in the first `i` rows of a lower-triangular matrix."""
    square = min(i, columns)
    return square * (square + 1) // 2 + (i - square) * columns


def _check_cholesky_factor_cov(label: str, x: Array) -> None:
    check_lower_triangular(label, x)
    for k in range(x.shape[1]):
        check_domain(f"an element of the diagonal of {label}", POSITIVE, x[k, k])


def _constrain_cov_matrix(y: Array, x: Array) -> Any:
    size, factor = len(x), empty(x.shape)
    _constrain_cholesky_factor_cov(y, factor)
    x[...] = multiply_lower_tri_self_transpose(factor)
    return size * LOG_TWO + sum_over_indices(lambda k: (size - k + 1) * y[k * (k + 3) // 2], (size,))


def _check_cov_matrix(label: str, x: Array) -> None:
    cholesky(label, map_elementwise(stop_gradient, x))


TRANSFORMS = {
    "ordered": ConstraintTransform(
        1, 0, lambda n: (n,), _constrain_ordered, _unconstrain_ordered, check_ordered
    ),
    "positive_ordered": ConstraintTransform(
        1,
        0,
        lambda n: (n,),
        _constrain_positive_ordered,
        _unconstrain_positive_ordered,
        _check_positive_ordered,
    ),
    "unit_vector": ConstraintTransform(
        1, 1, lambda n: (n,), _constrain_unit_vector, _unconstrain_unit_vector, _check_unit_vector
    ),
    "simplex": ConstraintTransform(
        1, 1, lambda n: (n - 1,), _constrain_simplex, _unconstrain_simplex, check_simplex
    ),
    "sum_to_zero_vector": ConstraintTransform(
        1, 1, lambda n: (n - 1,), _constrain_sum_to_zero, _unconstrain_sum_to_zero, _check_sum_to_zero
    ),
    "sum_to_zero_matrix": ConstraintTransform(
        2,
        1,
        lambda m, n: (m - 1, n - 1),
        _constrain_sum_to_zero_matrix,
        _unconstrain_sum_to_zero_matrix,
        _check_sum_to_zero_matrix,
    ),
    "row_stochastic_matrix": ConstraintTransform(
        2,
        1,
        lambda m, n: (m, n - 1),
        lambda y, x: _constrain_by_row(_constrain_simplex, y, x),
        lambda x, y: _unconstrain_by_row(_unconstrain_simplex, x, y),
        lambda label, x: _check_by_row(check_simplex, f"a row of {label}", x),
    ),
    "column_stochastic_matrix": ConstraintTransform(
        2,
        1,
        lambda m, n: (m - 1, n),
        lambda y, x: _constrain_by_row(_constrain_simplex, y.T, x.T),
        lambda x, y: _unconstrain_by_row(_unconstrain_simplex, x.T, y.T),
        lambda label, x: _check_by_row(check_simplex, f"a column of {label}", x.T),
    ),
    "cholesky_factor_corr": ConstraintTransform(
        2,
        0,
        lambda n, _: (n * (n - 1) // 2,),
        _constrain_cholesky_factor_corr,
        lambda x, y: _unconstrain_correlation_factor(x, y, _get_row_major_index),
        _check_cholesky_factor_corr,
    ),
    "corr_matrix": ConstraintTransform(
        2,
        0,
        lambda n, _: (n * (n - 1) // 2,),
        _constrain_corr_matrix,
        lambda x, y: _unconstrain_correlation_factor(cholesky("the matrix", x), y, _get_column_major_index),
        _check_corr_matrix,
    ),
    "cholesky_factor_cov": ConstraintTransform(
        2,
        0,
        lambda m, n: (_get_row_offset(m, n),),
        _constrain_cholesky_factor_cov,
        _unconstrain_cholesky_factor_cov,
        _check_cholesky_factor_cov,
    ),
    "cov_matrix": ConstraintTransform(
        2,
        0,
        lambda n, _: (n * (n + 1) // 2,),
        _constrain_cov_matrix,
        lambda x, y: _unconstrain_cholesky_factor_cov(cholesky("the matrix", x), y),
        _check_cov_matrix,
    ),
}
