"""The processor cores that are available to this process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_core_limits: list[int] = []


def count_usable_cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([count, *_core_limits])


@contextmanager
def limit_usable_cores(core_count: int) -> Iterator[None]:
    """Make `count_usable_cores` return at most `core_count`, in every thread."""
    _core_limits.append(core_count)
    try:
        yield
    finally:
        _core_limits.remove(core_count)
