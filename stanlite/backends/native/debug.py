"""With STANLITE_DEBUG set, verifies the IR after each pass, and prints it and the LLVM assembly to stderr."""

import sys
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from stanlite.backends.native.ir.ops import IRFunction, find_reachable_functions
from stanlite.backends.native.runtime.target import is_debug_enabled

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def run_pass(
    transform: Callable[Concatenate[IRFunction, _Arguments], _Result],
    function: IRFunction,
    *args: _Arguments.args,
    **keywords: _Arguments.kwargs,
) -> _Result:
    """Apply `transform` to `function`, then verify and print that and any function that it returns."""
    result = transform(function, *args, **keywords)
    verify_and_print(transform.__name__, function)
    if isinstance(result, IRFunction):
        verify_and_print(transform.__name__, result)
    return result


def verify_and_print(pass_name: str, function: IRFunction) -> None:
    if is_debug_enabled():
        from stanlite.backends.native.ir.verify import verify_function

        for callee in find_reachable_functions(function):
            print(f"; IR after {pass_name}\n{callee}\n", file=sys.stderr)
            verify_function(callee)


def print_assembly(assembly: str) -> None:
    if is_debug_enabled():
        print(f"; LLVM assembly\n{assembly}", file=sys.stderr)
