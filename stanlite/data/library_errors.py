"""Converts the exceptions of file-reading libraries."""

from collections.abc import Iterator
from contextlib import contextmanager

from stanlite.errors import DataError, StanliteError


@contextmanager
def convert_errors(origin: str) -> Iterator[None]:
    """Report a library's failure as a `DataError`. A corrupt file raises many unrelated exception types."""
    try:
        yield
    except StanliteError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise DataError(f"cannot read {origin}: {reason}") from None
