"""The interpreter's memory: mutable elements on top of autograd's immutable values."""

import operator
from typing import Any

import numpy as np

from stanlite.dsl.batching import (
    BatchedScalar,
    get_raw_value,
    get_untraced_value,
    is_batched,
    is_traced,
    partition_labels,
    wrap_value,
)
from stanlite.dsl.recording import take_elements
from stanlite.dsl.side_effects import check_or_abort

MAX_ELEMENTS = 2**31 - 1
_UNTRACED = -1  # in `source`: the element is in `values`
_SCALAR = -1  # in `position`: the element is the piece itself, a scalar
_NO_ELEMENTS = np.empty(0, np.int64)


def format_index_error(index: Any, size: Any, name: str | None) -> tuple[Any, ...]:
    """The message for a bad index, counted from 1 as the user counts."""
    variable = f" for '{name}'" if name else ""
    return "index ", index + 1, f" is out of range{variable}: it must be between 1 and ", size


def format_size_error(size: Any, name: str | None) -> tuple[Any, ...]:
    return (
        f"the size of '{name}' is " if name else "a size is ",
        size,
        f", but must be from 0 to {MAX_ELEMENTS}",
    )


class Memory:
    """A flat block of numbers.

    Untraced numbers are kept in `values`. A traced store only appends its value to `pieces` and records, for
    each element, which piece and which position holds it. So a store costs nothing like a copy of the block.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self.kind = float if values.dtype.kind == "f" else int
        self.pieces: list[Any] = []
        self.source = self.position = _NO_ELEMENTS

    @staticmethod
    def check_extent(size: Any, name: str | None) -> int:
        """Check the size of an axis."""
        if not 0 <= size <= MAX_ELEMENTS:
            check_or_abort(False, *format_size_error(size, name))
        return operator.index(size)

    @staticmethod
    def check_index(index: Any, size: int, name: str | None) -> Any:
        """Check an index."""
        if not 0 <= index < size:
            check_or_abort(False, *format_index_error(index, size, name))
        return index

    def check_slice(self, start: Any, stop: Any, size: int, name: str | None) -> tuple[Any, int]:
        """Check a slice, and return its start and length."""
        if stop <= start:
            return 0, 0
        self.check_index(start, size, name)
        self.check_index(stop - 1, size, name)
        return start, operator.index(stop - start)

    def load(self, offset: Any) -> Any:
        if isinstance(offset, BatchedScalar):
            return BatchedScalar(self.gather(offset.raw))
        if not self.pieces or (source := self.source.item(offset)) == _UNTRACED:
            return self.values[offset] if self.kind is float else int(self.values[offset])
        piece, position = self.pieces[source], self.position.item(offset)
        return wrap_value(piece if position == _SCALAR else take_elements(piece, position))

    def store(self, offset: Any, value: Any) -> None:
        offset = operator.index(offset)
        if isinstance(value, BatchedScalar):
            self._record_piece(
                offset, value.raw if self.kind is int or is_traced(value.raw) else value.raw * 1.0, _SCALAR
            )
        else:
            self.scatter(offset, value)

    def accumulate(self, offset: Any, value: Any) -> None:
        self.store(offset, self.load(offset) + value)

    def scatter(self, offsets: Any, values: Any) -> None:
        """Store one raw value, or one for each offset."""
        if is_traced(values):
            self._record_piece(offsets, values, np.arange(len(offsets)) if is_batched(values) else _SCALAR)
            return
        self.values[offsets] = values
        if self.pieces:
            self.source[offsets] = _UNTRACED

    def gather(self, offsets: np.ndarray) -> Any:
        """The raw array of the elements at these offsets."""
        if not (self.pieces and offsets.size):
            return self.values[offsets]
        sources = self.source[offsets]
        groups = partition_labels(sources) if np.count_nonzero(sources != sources[0]) else [slice(None)]
        parts = [self._gather_from_source(offsets[group], offsets) for group in groups]
        if len(parts) == 1 and is_batched(parts[0]):
            return parts[0]
        from stanlite.dsl.tracing import assemble_parts

        values = assemble_parts(len(offsets), groups, *parts)
        if len(parts) > 2:  # so that the next gather finds them together
            self.scatter(offsets, values)
        return values if self.kind is float else values.astype(np.int64)

    def _gather_from_source(self, group_offsets: np.ndarray, offsets: np.ndarray) -> Any:
        source, positions = self.source[group_offsets[0]], self.position[group_offsets]
        if source == _UNTRACED:
            return self.values[group_offsets]
        piece = self.pieces[source]
        if positions[0] != _SCALAR:
            count = len(positions)
            is_whole = count == len(get_untraced_value(piece)) and not np.count_nonzero(
                positions != np.arange(count)
            )
            return piece if is_whole else take_elements(piece, positions)
        if is_batched(piece):  # a kernel's own array, whose elements are batched
            return get_raw_value(self.load(operator.index(BatchedScalar(offsets))))
        return piece

    def _record_piece(self, offsets: Any, piece: Any, positions: Any) -> None:
        if not self.pieces:
            self.source, self.position = np.empty(len(self.values), int), np.empty(len(self.values), int)
            self.source.fill(_UNTRACED)
        self.source[offsets], self.position[offsets] = len(self.pieces), positions
        self.pieces.append(piece)
