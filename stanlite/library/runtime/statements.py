"""Statements with no Python equivalent: sums for `target +=`, truncation, printing and rejecting."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import (
    INF,
    Array,
    check_or_abort,
    check_or_reject,
    end_line,
    real,
    sum_elementwise,
    write_message,
)
from stanlite.dsl.batching import (
    get_raw_value,
    get_untraced_value,
    is_traced,
    require_serial_execution,
    wrap_value,
)
from stanlite.dsl.side_effects import MAX_MESSAGE_PARTS
from stanlite.errors import FatalError
from stanlite.library.runtime.indexing import get_extent, get_indexed
from stanlite.library.runtime.values import Complex, map_leaves
from stanlite.library.special.elementary import log_diff_exp


def sum_elements(container: Array) -> Any:
    return sum_elementwise(real, container)


def dispatch_density(lpdf: Callable[..., Any], lupdf: Callable[..., Any], *args: Any, varies: Any) -> Any:
    """Evaluate a `_lupdf` call inside a user's density: `lpdf` if `varies` is None, and otherwise `lupdf`."""
    return lpdf(*args) if varies is None else lupdf(*args, varies=varies)


def call_external(function: Callable[..., Any], name: str, rank: int, *args: Any) -> Any:
    """Call the Python `function` on `args`, which autograd may be tracing. Runs only interpreted."""
    require_serial_execution()
    result = function(*[x.to_numpy() if isinstance(x, Array) else get_raw_value(x) for x in args])
    if np.ndim(get_untraced_value(result)) != rank or result is None:
        expected = f"an array with {rank} axes" if rank else "a number"
        raise FatalError(f"the Python function for '{name}' must return {expected}")
    return (
        Array.from_numpy(result if is_traced(result) else np.asarray(result)) if rank else wrap_value(result)
    )


def compute_truncation_term(
    y: Any, lower: Any, upper: Any, log_cdf_lower: Any, log_cdf_upper: Any, *args: Any
) -> Any:
    """Return the term that `T[lower, upper]` adds to the log density of `y`.

    `log_cdf_lower(*args)` and `log_cdf_upper(*args)` give the log CDF at the bounds, except that with no
    `upper` the first gives the log CCDF. An absent bound and its function are both None.
    """

    def is_out_of_bounds(outcome: Any) -> Any:
        return real((lower is not None and outcome < lower) or (upper is not None and outcome > upper))

    def compute_log_mass(*args: Any) -> Any:
        if lower is None or upper is None:
            return log_cdf_upper(*args) if lower is None else log_cdf_lower(*args)
        return log_diff_exp(log_cdf_upper(*args), log_cdf_lower(*args))

    if sum_elementwise(is_out_of_bounds, y) > 0.0:
        return -INF
    if isinstance(y, Array) and not any(isinstance(arg, Array) for arg in args):
        return -len(y) * compute_log_mass(*args) if len(y) > 0 else 0.0
    return -sum_elementwise(compute_log_mass, *args)


class PrintableTuples(NamedTuple):
    """A `value` that contains tuples. `nesting` is their array depth, then the nesting of each member."""

    value: Any
    nesting: tuple[Any, ...]


def print_line(*items: Any) -> None:
    _write_items(items)
    end_line()


def reject(*items: Any) -> None:
    _raise_with_message(check_or_reject, items)


def fatal_error(*items: Any) -> None:
    _raise_with_message(check_or_abort, items)


def _raise_with_message(check_condition: Callable[..., None], items: tuple[Any, ...]) -> None:
    if len(items) > MAX_MESSAGE_PARTS or any(isinstance(item, (Array, tuple)) for item in items):
        _write_items(items)
        check_condition(False)
    else:
        check_condition(False, *items)


def _write_items(items: tuple[Any, ...]) -> None:
    for item in items:
        if isinstance(item, PrintableTuples):
            _write_value(item.value, item.nesting)
        else:
            _write_value(item, ())


def _write_value(value: Any, nesting: tuple[Any, ...]) -> None:
    first = value.re if isinstance(value, Complex) else value
    if isinstance(first, Array) or (nesting and nesting[0] > 0):
        write_message("[")
        for i in range(get_extent(value)):
            if i > 0:
                write_message(",")
            _write_value(get_indexed(value, i + 1), (nesting[0] - 1, *nesting[1:]) if nesting else ())
        write_message("]")
    elif isinstance(value, tuple):
        for index, member in enumerate(value):
            write_message("," if index else "(")
            _write_value(member, nesting[index + 1] if nesting else ())
        write_message(")")
    else:
        write_message(value)


def store_row(results: Any, row: Any, values: Any) -> None:
    """Copy `values` to index `row` of the arrays `results`, which have the same structure."""

    def store_leaf(result: Array, value: Any) -> None:
        result[row] = value

    map_leaves(store_leaf, results, values)
