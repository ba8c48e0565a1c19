"""Markers that tell the native compiler how to treat a function, an argument or a loop."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Result(NamedTuple):
    """The type of a result: `int` or `float`, and its number of axes."""

    kind: type
    ndim: int = 0


class Constant(NamedTuple):
    """Wraps an argument that an engine should know when compiling. The function receives the bare value."""

    value: Any


def compile_time(function: Function) -> Function:
    """Run the function as ordinary Python while compiling.

    It may use all of Python, and do arithmetic on run-time numbers, but cannot branch on them.
    """
    function.compile_time = True  # type: ignore[attr-defined]
    return function


def outlined(result: Any) -> Callable[[Function], Function]:
    """Compile the function separately from its callers instead of inlining it, which lets it recurse.

    `result` is None, a `Result`, or a tuple or record of them.
    """

    def decorate_function(function: Function) -> Function:
        function.outlined = (result,)  # type: ignore[attr-defined]
        return function

    return decorate_function


def outlinable(result: Any) -> Callable[[Function], Function]:
    """Let the compiler choose, for each call, between inlining the function and `outlined(result)`.

    The function may recurse. If it always fails a check, it need not return a value.
    """

    def decorate_function(function: Function) -> Function:
        function.outlinable = (result,)  # type: ignore[attr-defined]
        return function

    return decorate_function


def mark_switches(values: Sequence[Any], indexes: Sequence[int]) -> None:
    """Let the compiler decide conditions from the `values` at `indexes`, ignoring indexes past the end.

    Each is an integer or a whole integer array that the entry point receives, and that nothing writes.
    """


def specialize_size(size: int) -> int:
    """Return `size`, as a compile-time constant if the switches determine it."""
    return size


def independent_range(count: int) -> range:
    """`range(count)`, with the promise that no iteration accesses an element that another writes."""
    return range(count)
