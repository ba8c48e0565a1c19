"""Contains the failures of work that only makes a method faster."""

from collections.abc import Iterator
from contextlib import contextmanager

from stanlite.errors import EvaluationInterrupted


@contextmanager
def suppress_failure(description: str) -> Iterator[None]:
    """End the block at any error but an interrupt, and log it at the debug level.

    Such work evaluates a user's program where the method itself never would, so it can raise any error.
    """
    try:
        yield
    except EvaluationInterrupted:
        raise
    except Exception:
        import logging

        logging.getLogger("stanlite").debug("%s failed", description, exc_info=True)
