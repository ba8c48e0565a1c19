"""Whether progress is shown and on which stream, and the notice that a long compilation prints."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

_show_progress: ContextVar[bool | None] = ContextVar("show_progress", default=None)


def _is_notebook() -> bool:
    return "ipykernel" in sys.modules


def get_progress_stream(show_progress: bool | None) -> TextIO | None:
    """Return the stream for progress, or None. By default, only terminals and notebooks show it."""
    if show_progress is None:
        show_progress = _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not show_progress:
        return None
    return sys.stdout if _is_notebook() else sys.stderr  # a notebook styles standard error as an error


@contextmanager
def override_compile_notice(show_progress: bool | None) -> Iterator[None]:
    """Enable or disable the notice of a long compilation in this context. None changes nothing."""
    token = _show_progress.set(_show_progress.get() if show_progress is None else show_progress)
    try:
        yield
    finally:
        _show_progress.reset(token)


class CompileNotice:
    """Prints one line when consecutive compilations have together taken `delay` seconds.

    Compilations are consecutive if less than `max_gap` seconds separate them.
    """

    def __init__(self, delay: float = 2.0, max_gap: float = 5.0) -> None:
        self._delay, self._max_gap = delay, max_gap
        self._remaining_seconds, self._last_end_time = delay, -math.inf

    @contextmanager
    def track_compilation(self) -> Iterator[None]:
        start_time = time.monotonic()
        if start_time - self._last_end_time > self._max_gap:
            self._remaining_seconds = self._delay
        stream, timer = get_progress_stream(_show_progress.get()), None
        if stream and self._remaining_seconds < math.inf:
            timer = threading.Timer(self._remaining_seconds, self._print_notice, [stream])
            timer.daemon = True
            timer.start()
        try:
            yield
        finally:
            if timer:
                timer.cancel()
                timer.join()
            self._last_end_time = time.monotonic()
            self._remaining_seconds -= self._last_end_time - start_time

    def _print_notice(self, stream: TextIO) -> None:
        self._remaining_seconds = math.inf
        print("Compiling to machine code, which is cached for later runs...", file=stream, flush=True)


COMPILE_NOTICE = CompileNotice()
