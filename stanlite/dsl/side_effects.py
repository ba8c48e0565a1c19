"""The primitives with side effects: failing, printing, random numbers and foreign calls."""

import sys
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from stanlite.dsl.batching import get_untraced_value, require_serial_execution
from stanlite.errors import DomainError, FatalError

MAX_MESSAGE_PARTS = 35  # of one message
_thread = threading.local()


def format_message(parts: Iterable[Any]) -> str:
    """Join strings and numbers. A batched number is represented by its first element."""
    values = (
        part if isinstance(part, str) else np.ravel(get_untraced_value(part)).tolist()[0] for part in parts
    )
    return "".join(f"{value:.10g}" if isinstance(value, float) else str(value) for value in values)


def take_message() -> str:
    """Return and clear this thread's message buffer."""
    return vars(_thread).pop("text", "")


def write_message(*parts: Any) -> None:
    """Add strings and numbers to the text that the next `end_line` prints or the next failure reports."""
    require_serial_execution()
    _thread.text = take_message() + format_message(parts)


def end_line() -> None:
    """Print and clear this thread's message buffer."""
    require_serial_execution()
    sys.stdout.write(take_message() + "\n")


def check_or_reject(condition: Any, *message: Any) -> None:
    """Raise a DomainError unless the condition holds. The message's parts are strings and numbers."""
    if not condition:
        raise DomainError(take_message() + format_message(message))


def check_or_abort(condition: Any, *message: Any) -> None:
    """Like `check_or_reject`, but the error is fatal."""
    if not condition:
        raise FatalError(take_message() + format_message(message))


def draw_uniform(rng: "np.random.BitGenerator") -> float:
    """The generator's next number in [0, 1). Both engines read the same stream."""
    require_serial_execution()
    interface = rng.ctypes
    return np.float64(interface.next_double(interface.state))


def call_foreign(address: int, *args: Any, indirect: tuple[Any, ...] = ()) -> int:
    """Call the C function `int32 f(args...)`. Compiled code only.

    Integers go as int64, reals as doubles, and an array as the address of its first element.
    The addresses of the `indirect` arrays are first stored in consecutive words at the address `args[0]`.
    """
    raise NotImplementedError("foreign functions can be called only from compiled code")
