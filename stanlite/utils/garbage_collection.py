"""Pausing Python's cyclic garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """For work that creates many long-lived objects, which each collection would scan again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def promote_to_oldest_generation() -> None:
    """Move all objects to the oldest generation without scanning them, unless the program froze any.

    Call it after imports only: promoted garbage does not count towards the next full collection.
    """
    if gc.get_freeze_count() == 0:
        gc.freeze()
        gc.unfreeze()
