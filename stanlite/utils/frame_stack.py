"""Speeds up deeply recursive Python code, such as the compiler."""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_FRAME_WORDS = 2**16  # CPython rounds a chunk up to a power of two, so about as many words stay free


def call_with_reserved_stack(function: Callable[[], Result]) -> Result:
    """Call `function` with room for its frames in one chunk of CPython's frame stack.

    A chunk normally has 16 kB, and is mapped and unmapped by each call that crosses its boundary. This
    function's frame is made large, so that CPython allocates a large chunk for it.
    """
    return function()


call_with_reserved_stack.__code__ = call_with_reserved_stack.__code__.replace(co_stacksize=_FRAME_WORDS)
