"""The per-thread workspace of compiled code, and its callbacks into Python."""

import ctypes
import sys
import threading
import weakref
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from stanlite.backends.native.runtime.abi import (
    MessageKind,
    MessageTable,
    MessageTemplate,
    Word,
    decode_message,
)
from stanlite.backends.native.runtime.compress_rows import TableLayout, compress_rows
from stanlite.dsl.side_effects import format_message
from stanlite.errors import DomainError, EvaluationError, EvaluationInterrupted, FatalError

_INITIAL_ARENA_SIZE = 1 << 16
_stack_size_lock = threading.Lock()


def _get_stack_budget() -> int:
    """Return a quarter of a thread's minimum stack size. Only glibc defaults to the main thread's size."""
    size = 1 << 20 if sys.platform == "win32" else 1 << 19
    if sys.platform == "linux":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
        size = 1 << 21 if limit == resource.RLIM_INFINITY else limit
    with _stack_size_lock:
        threading.stack_size(chosen := threading.stack_size())  # querying resets it
    return min(size, chosen or size) // 4


class Workspace:
    def __init__(
        self, messages: MessageTable, arguments: np.ndarray, dispatcher: "Workspace | None" = None
    ) -> None:
        self.messages = messages
        self.arguments = arguments
        self.words = np.zeros(8 + Word.END, np.int64)[8:]  # padded against false sharing
        self.words[Word.ARGUMENTS] = arguments.ctypes.data
        self.address = self.words.ctypes.data
        self.words[Word.DISPATCHER], self.words[Word.STACK_BUDGET] = (
            (dispatcher or self).address,
            _get_stack_budget(),
        )
        self.chunks: list[np.ndarray] = []  # earlier chunks may be in use; doubling bounds their total size
        self.text = ""
        self.line_count = self.skipped_line_count = 0  # of the output; an earlier call printed those skipped
        self.callback_error: Any = None  # raised by a Python callback
        self.thread = threading.current_thread()
        _live_workspaces[self.address] = self
        self.grow_arena(0)

    def grow_arena(self, size: int) -> int:
        """Switch the arena to a larger chunk, and allocate `size` bytes from it."""
        chunk = np.empty(max(_INITIAL_ARENA_SIZE, size + sum(map(len, self.chunks))) + 64, np.uint8)
        self.chunks.append(chunk)
        address = chunk.ctypes.data
        start = -(-address // 64) * 64
        self.words[Word.TOP : Word.BASE + 1] = start + size, address + len(chunk), start
        return start

    def compress_rows(self, address: int, rows: int, *layout: int) -> int:
        table = (ctypes.c_double * rows * (1 + sum(layout))).from_address(address)
        return compress_rows(np.ctypeslib.as_array(table), TableLayout(*layout))

    def format_message(self) -> tuple[MessageTemplate, str]:
        """Return the latest message template, and its text appended to any pending output."""
        message, reals = decode_message(self.messages[int(self.words[Word.MESSAGE])])
        message_values = self.words[Word.MESSAGE_VALUES :]
        numbers = (
            message_values.view(np.float64)[n] if real else message_values[n] for n, real in enumerate(reals)
        )
        before = self.text if self.words[Word.HAS_TEXT] else ""
        return message, before + format_message(
            next(numbers) if part is None else part for part in message.parts
        )

    def write_output(self) -> int:
        message, self.text = self.format_message()
        self.words[Word.HAS_TEXT] = message.kind is MessageKind.TEXT
        if message.kind is MessageKind.LINE:
            self.line_count += 1
            if self.line_count > self.skipped_line_count:
                sys.stdout.write(self.text + "\n")
        return 1

    def take_error(self) -> tuple[EvaluationError, int | None]:
        """Return the latest error and its source line, or re-raise an exception from Python."""
        words, raised, self.callback_error = (
            self.words[Word.EXCEPTION : Word.EXCEPTION + 2],
            self.callback_error,
            None,
        )
        for address in words[words != 0].tolist():
            value = ctypes.cast(address, ctypes.py_object).value
            raised = value if isinstance(value, BaseException | type) else raised
        self.words[Word.INTERRUPT] &= not words.any()  # a signal stops only the one evaluation
        words[:] = 0
        if raised:
            raise raised
        message, text = self.format_message()
        if message.kind is MessageKind.INTERRUPT:
            return EvaluationInterrupted(), None
        return (DomainError if message.kind is MessageKind.DOMAIN else FatalError)(text), message.line

    def get_work(self) -> int:
        """Return the fuel that the latest evaluation consumed, if it had a work limit."""
        return int(self.words[Word.WORK_LIMIT] - self.words[Word.RESERVE_FUEL] - self.words[Word.FUEL])

    def request_interrupt(self) -> None:
        self.words[Word.INTERRUPT] = 1


_live_workspaces: "weakref.WeakValueDictionary[int, Workspace]" = weakref.WeakValueDictionary()


def interrupt_calls(threads: Container[threading.Thread]) -> None:
    """Interrupt the compiled functions that `threads` are running, at their next poll."""
    for reference in _live_workspaces.valuerefs():
        if (workspace := reference()) and workspace.thread in threads:
            workspace.request_interrupt()


def _make_callback(method: Callable[..., int], argument_count: int) -> Any:
    """Wrap `method` for C. Its result goes in a zeroed word, since a callback that raises returns none."""

    def call_method(address: int, *args: int) -> None:
        workspace = _live_workspaces[address]
        try:
            workspace.words[Word.CALLBACK_RESULT] = method(workspace, *args)
        except MemoryError:
            pass
        except BaseException as error:
            workspace.callback_error = error

    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + argument_count))(call_method)


_PYTHON = ("PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch")
CALLBACKS = {
    "stanlite_compress_rows": _make_callback(Workspace.compress_rows, 6),
    "stanlite_grow": _make_callback(Workspace.grow_arena, 1),
    "stanlite_write": _make_callback(Workspace.write_output, 0),
    **{name: getattr(ctypes.pythonapi, name) for name in _PYTHON},
}
