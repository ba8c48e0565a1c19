"""Argument domains and argument checks.

A check's `label` names the function and the argument, as in "normal_lpdf: sigma". An invalid value raises
`DomainError`, which rejects the proposal. An invalid size or index raises `FatalError`, which aborts the run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from stanlite.dsl import INF, Array, check_or_abort, check_or_reject, sum_elementwise, sum_over_indices

TOLERANCE = 1e-8  # Stan's tolerance for equality constraints
INT_MAX = 2**31 - 1


class Domain(NamedTuple):
    """A set of numbers, with its membership `test` and its description `text` for error messages.

    In a univariate distribution, further parameters of `test` name the other arguments that it depends on.
    """

    text: str
    test: Callable[..., Any]
    is_integer: bool = False


NUMBER = Domain("a number", lambda x: x == x)
FINITE = Domain("finite", lambda x: abs(x) < INF)
POSITIVE = Domain("positive", lambda x: x > 0.0)
POSITIVE_FINITE = Domain("positive and finite", lambda x: (x > 0.0) & (x < INF))
NONNEGATIVE = Domain("at least 0", lambda x: x >= 0.0)
NONNEGATIVE_FINITE = Domain("at least 0 and finite", lambda x: (x >= 0.0) & (x < INF))
PROBABILITY = Domain("between 0 and 1", lambda x: (x >= 0.0) & (x <= 1.0))
OPEN_PROBABILITY = Domain("strictly between 0 and 1", lambda x: (x > 0.0) & (x < 1.0))
INTEGER = Domain("an integer", lambda n: True, is_integer=True)
COUNT = Domain("at least 0", lambda n: n >= 0, is_integer=True)
BIT = Domain("0 or 1", lambda n: (n >= 0) & (n <= 1), is_integer=True)


def check_domain(label: str, domain: Domain, x: Any, *others: Any) -> None:
    """Reject unless `x`, or every element of it, is in `domain`. `others` are passed to `domain.test`."""

    def check_element(value: Any) -> float:
        check_or_reject(domain.test(value, *others), f"{label} is ", value, f", but must be {domain.text}")
        return 0.0

    sum_elementwise(check_element, x)


def check_domain_or_nan(label: str, domain: Domain, x: Any) -> None:
    """Reject unless the scalar `x` is in `domain` or is NaN, which Stan's special functions propagate."""
    check_or_reject(domain.test(x) | (x != x), f"{label} is ", x, f", but must be {domain.text}")


def check_sizes(name: str, left_label: str, left_size: Any, right_label: str, right_size: Any) -> None:
    """Abort unless `left_size` equals `right_size`. `name` is the calling function's Stan name."""
    check_or_abort(
        left_size == right_size,
        f"{name}: {left_label} (",
        left_size,
        f") must equal {right_label} (",
        right_size,
        ")",
    )


def check_index(label: str, index: Any, size: Any) -> None:
    check_or_abort(
        (index >= 1) & (index <= size), f"{label} is ", index, ", but must be between 1 and ", size
    )


def check_nonempty(label: str, x: Array) -> None:
    check_or_abort(x.size > 0, f"{label} has no elements, but needs at least one")


def check_square(label: str, a: Array) -> None:
    rows, columns = a.shape
    check_or_abort(
        rows == columns, f"{label} has ", rows, " rows and ", columns, " columns, but must be square"
    )


def check_symmetric(label: str, a: Array) -> None:
    def check_element(i: Any, j: Any) -> float:
        details = (
            "element [",
            i + 1,
            ", ",
            j + 1,
            "] is ",
            a[i, j],
            " and the transposed element is ",
            a[j, i],
        )
        check_or_reject(
            (i == j) | (abs(a[i, j] - a[j, i]) <= TOLERANCE), f"{label} must be symmetric, but ", *details
        )
        return 0.0

    check_square(label, a)
    sum_over_indices(check_element, a.shape)


def check_lower_triangular(label: str, a: Array) -> None:
    def check_element(i: Any, j: Any) -> float:
        details = ("element [", i + 1, ", ", j + 1, "] is ", a[i, j])
        check_or_reject((j <= i) | (a[i, j] == 0.0), f"{label} must be lower triangular, but ", *details)
        return 0.0

    sum_over_indices(check_element, a.shape)


def check_simplex(label: str, x: Array) -> None:
    check_domain(label, NONNEGATIVE, x)
    total = sum_elementwise(lambda value: value, x)
    check_or_reject(abs(total - 1.0) <= TOLERANCE, f"{label} sums to ", total, ", but must be a simplex")


def check_ordered(label: str, x: Array) -> None:
    def check_adjacent_pair(i: Any) -> float:
        check_or_reject(
            x[i] < x[i + 1], f"{label} must be increasing, but ", x[i], " comes before ", x[i + 1]
        )
        return 0.0

    sum_over_indices(check_adjacent_pair, (max(len(x) - 1, 0),))
