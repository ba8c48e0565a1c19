"""The ABI of compiled code: workspace layout, metadata, and marshalling of values as 8-byte words."""

import ctypes
import json
import struct
import sys
from collections import namedtuple
from collections.abc import Iterator, Sequence
from enum import IntEnum, StrEnum, auto
from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import Constant
from stanlite.dsl.arrays import get_array_order, rebuild_record
from stanlite.dsl.side_effects import MAX_MESSAGE_PARTS

DENSITY_ARGUMENT_COUNT = 3  # x, gradient and log_density
_DTYPES = {"float": np.float64, "int": np.int64}
_pack_double, _unpack_integer = struct.Struct("d").pack, struct.Struct("q").unpack


class Word(IntEnum):
    """The words at the start of a workspace. The first three are a `ContextHeader`."""

    CONTEXT_BUFFERS = 0
    STATUS = 2
    TOP = 3  # of the arena's current chunk: the next free byte, the end and the start
    LIMIT = 4
    BASE = 5
    TAPE = 6  # the latest value pushed
    ARGUMENTS = 7
    STACK_FLOOR = 8
    INTERRUPT = 9
    HAS_TEXT = 10  # whether `text` belongs to this evaluation
    MESSAGE = 11  # the index of the latest message, followed by its values
    MESSAGE_VALUES = 12
    MESSAGE_VALUES_END = MESSAGE_VALUES + MAX_MESSAGE_PARTS
    FUEL = 47  # the work remaining until the next interrupt poll
    EXCEPTION = 48  # what a signal handler raised: its type, value and traceback
    CALLBACK_RESULT = 51  # 0 if the callback failed
    STACK_BUDGET = 52  # bytes that recursion may take
    DISPATCHER = 53  # the workspace whose INTERRUPT applies: itself, unless it is a worker's
    WORK_LIMIT = 54  # of one evaluation, or 0 for none
    RESERVE_FUEL = 55  # the work that the limit leaves this evaluation, besides FUEL
    JOB = 56  # the chunk function; this and the following words are shared with worker threads
    JOB_ARGUMENTS = 57
    CHUNKS_LEFT = 58
    CHUNKS_DONE = 59
    FAILED_CHUNK = 60
    END = 72


class MessageKind(StrEnum):
    DOMAIN = auto()  # an error that rejects the point
    FATAL = auto()  # an error that stops the run
    INTERRUPT = auto()  # a stop that another thread requested
    TEXT = auto()  # output that the next message continues
    LINE = auto()  # output that ends a line


class MessageTemplate(NamedTuple):
    """A message. Each None in `parts` is a placeholder for the operation's next run-time value."""

    kind: MessageKind
    parts: tuple[str | None, ...]
    line: int | None


MessageTable = Sequence[str]
"""The messages of a module, in JSON. Most are never raised, so they are decoded on use."""


def encode_message(template: MessageTemplate, is_real: Sequence[bool]) -> str:
    """`is_real` has an element for each run-time value of `template`."""
    return json.dumps([*template, is_real])


def decode_message(encoded: str) -> tuple[MessageTemplate, Sequence[bool]]:
    kind, parts, line, is_real = json.loads(encoded)
    return MessageTemplate(MessageKind(kind), parts, line), is_real


WORK_EXCEEDED = MessageTemplate(MessageKind.DOMAIN, ("the evaluation exceeded its work limit",), None)


class CodeMetadata(NamedTuple):
    """What the compiler records about object code, for loading and calling it."""

    exports: list[str]
    messages: MessageTable
    result_word_count: int
    result_layout: Any = None  # of a function: the argument of `unpack_result`
    cost: float = 0.0  # of a density: the estimate for one gradient, in additions, without compressed tables
    row_costs: Sequence[
        tuple[int, float]
    ] = ()  # of each table: the word with its row count, and a row's cost
    work_limit: int = 0  # of a function that runs once: the work from which optimising it is faster, if any

    def to_json(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def from_json(cls, encoded: bytes) -> "CodeMetadata":
        return cls(*json.loads(encoded))


class ArrayType(NamedTuple):
    kind: str
    order: tuple[int, ...]
    shape: tuple[int, ...] | None  # None for any


class ConstantType(NamedTuple):
    """An argument that is known when compiling."""

    value: Any

    def __repr__(self) -> str:
        return getattr(self.value, "__qualname__", None) or repr(self.value)


def infer_type(value: Any, any_size: bool) -> Any:
    """Return the type that compiled code assumes for `value`. Its `repr` is the same in every process."""
    if type(value) in (float, int, bool):
        return type(value)
    if isinstance(value, Constant):
        return ConstantType(value.value)
    if isinstance(value, tuple):
        return rebuild_record(value, [infer_type(item, any_size) for item in value])
    if isinstance(value, np.ndarray):
        if value.dtype not in _DTYPES.values():
            raise TypeError(f"compiled code takes arrays of float64 or int64, not {value.dtype}")
        return ArrayType(
            "float" if value.dtype.kind == "f" else "int",
            get_array_order(value),
            None if any_size else value.shape,
        )
    if isinstance(value, int | float | np.number | np.bool_):
        return type(value.item() if isinstance(value, np.generic) else value)
    return "generator" if hasattr(value, "random_raw") else ConstantType(value)


class RecordMemo:
    """The words of recently packed records. Records are immutable, and the memo keeps them alive."""

    _MAX_SIZE = 128

    def __init__(self) -> None:
        self._entries: dict[tuple[int, int], tuple[Any, list[int]]] = {}

    def pack_record(self, types: Any, record: Any) -> list[int]:
        key = id(types), id(record)
        if (entry := self._entries.get(key)) is None:
            entry = record, []
            _pack_values(types, record, entry[1])
            if len(self._entries) >= self._MAX_SIZE:
                self._entries.clear()
            self._entries[key] = entry
        return entry[1]


def pack_arguments(
    types: Any, values: Any, spare_count: int = 0, memo: RecordMemo | None = None
) -> np.ndarray:
    """Return the words of `values`, then `spare_count` zeros. The caller must keep `values` alive.

    `memo` serves the records that are fields of an argument.
    """
    words: list[int] = []
    _pack_values(types, values, words, memo)
    return np.array(words + [0] * spare_count, np.int64)


def _pack_values(
    types: Any, values: Any, words: list[int], memo: RecordMemo | None = None, is_field: bool = False
) -> None:
    for kind, value in zip(types, values, strict=True):
        if kind is float:
            words += _unpack_integer(_pack_double(value))
        elif kind is int or kind is bool:
            words.append(kind(value))
        elif isinstance(kind, ArrayType):
            words += _pack_array(kind, value)
        elif isinstance(kind, str):
            words.append(value.ctypes.bit_generator.value)
        elif isinstance(kind, ConstantType):
            continue
        elif memo and is_field:
            words += memo.pack_record(kind, value)
        else:
            _pack_values(kind, value, words, memo, is_field=True)


def _pack_array(kind: ArrayType, value: np.ndarray) -> tuple[int, ...]:
    fits = value.dtype == _DTYPES[kind.kind] and kind.shape in (None, value.shape)
    if not (fits and value.ndim == len(kind.order) and value.transpose(kind.order).flags.c_contiguous):
        raise TypeError(
            f"expected a contiguous {kind}, not an array of {value.dtype} with shape {value.shape}"
        )
    return value.ctypes.data, *(value.shape if kind.shape is None else ())


def unpack_result(result_layout: Any, words: Iterator[np.int64], scope: dict[str, Any]) -> Any:
    """Copy a result out of `words`. `scope` may hold the record classes that `result_layout` names."""
    match result_layout:
        case "float":
            return next(words).view(np.float64)
        case "int" | "bool":
            return (int if result_layout == "int" else bool)(next(words))
        case ["known", value]:
            return value
        case ["array", kind, ndim]:
            address, offset, *numbers = (int(next(words)) for _ in range(2 + 2 * ndim))
            shape, strides = numbers[:ndim], numbers[ndim:]
            if 0 in shape:
                return np.zeros(shape, _DTYPES[kind])
            size = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides))
            memory: Any = (ctypes.c_int64 * size).from_address(address + 8 * offset)
            return np.ndarray(shape, _DTYPES[kind], memory, 0, [8 * stride for stride in strides]).copy("K")
    module, name, fields, items = result_layout
    values = [unpack_result(item, words, scope) for item in items]
    if fields is None:
        return tuple(values)
    record = scope.get(name) if scope["__name__"] == module else getattr(sys.modules.get(module), name, None)
    return tuple.__new__(record or namedtuple(name, fields), values)
