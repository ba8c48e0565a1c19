"""The primitives that take derivatives inside a function, or supply them for an entire array."""

from collections.abc import Callable, Iterator
from typing import Any

from stanlite.dsl.arrays import Array, rebuild_record, wrap_any
from stanlite.dsl.batching import get_raw_value, get_untraced_value, is_traced, require_serial_execution
from stanlite.dsl.scalars import real


def find_active_parts(value: Any, tangent: Any) -> Iterator[tuple[Any, Any]]:
    """The numbers and arrays in a value that have a tangent, each with it."""
    if isinstance(tangent, tuple | list):
        for pair in zip(value, tangent, strict=True):
            yield from find_active_parts(*pair)
    elif tangent is not None:
        yield value, tangent


def replace_active_parts(value: Any, tangent: Any, replacements: Iterator[Any]) -> Any:
    """Return `value` with the next of `replacements` for each part that `find_active_parts` yields."""
    if isinstance(tangent, tuple | list):
        return rebuild_record(
            tuple(value) if isinstance(value, list) else value,
            [replace_active_parts(*pair, replacements) for pair in zip(value, tangent)],
        )
    return value if tangent is None else next(replacements)


def _unwrap_real(value: Any) -> Any:
    return value.to_numpy() * 1.0 if isinstance(value, Array) else get_raw_value(real(value))


def jvp(function: Callable[..., Any], args: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """`function(*args)`, which is a real or a real array, and its derivative in the direction of `tangents`.

    Each tangent has the form of its argument, or is None for one that stays fixed. Calls may be nested.
    """
    from autograd import make_jvp

    require_serial_execution()
    pairs = [
        (_unwrap_real(value), _unwrap_real(tangent)) for value, tangent in find_active_parts(args, tangents)
    ]

    def evaluate_at_offset(step: Any) -> Any:
        perturbed = (wrap_any(value + step * tangent) for value, tangent in pairs)
        return _unwrap_real(function(*replace_active_parts(args, tangents, perturbed)))

    value, derivative = make_jvp(evaluate_at_offset)(0.0)(1.0)
    return wrap_any(value), wrap_any(derivative)


def get_derivative_order() -> int:
    """The highest derivative that may be taken of this code. It is known when compiling."""
    return 3


def with_jacobian(
    solve: Callable[[Array], Array], solve_with_jacobian: Callable[[Array], tuple[Array, Array]], theta: Array
) -> Array:
    """A one-axis function of a one-axis `theta`, whose Jacobian (a row for each result) is supplied.

    `solve(theta)` runs where no derivative is needed, and `solve_with_jacobian(theta)` elsewhere. Higher
    derivatives come from differentiating the second. All that varies with the parameters must be in `theta`.
    """
    require_serial_execution()
    values = theta.to_numpy()
    if not is_traced(values):
        return solve(theta)
    from stanlite.dsl.tracing import attach_jacobian

    def solve_untraced(point: Any) -> tuple[Any, ...]:
        return tuple(part.to_numpy() for part in solve_with_jacobian(Array.from_numpy(point)))

    result, jacobian = solve_untraced(get_untraced_value(values))
    return Array.from_numpy(
        attach_jacobian(
            result, lambda point: solve_untraced(point)[1] if is_traced(point) else jacobian, values
        )
    )
