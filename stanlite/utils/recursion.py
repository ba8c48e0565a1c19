"""Raises Python's recursion limit for recursive traversals of deeply nested programs."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LIMIT = 30_000  # ten calls for each level of the deepest tree that the parser accepts
_lock = threading.RLock()  # all threads share one recursion limit


@contextmanager
def raise_recursion_limit() -> Iterator[None]:
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _LIMIT))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
