"""Guards: what compiled code assumes about its integer arguments, evaluated before the code is used.

A term is an integer expression of the argument words and of variables with short ranges, such as loop
counters. A guard records the value that a term has for every assignment of its variables, or that there is
no such value. So the same arguments select the same code, whatever the cache holds.
"""

import ctypes
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum, auto
from itertools import islice
from typing import NamedTuple

MAX_RANGE_LENGTH = 16  # of a variable, and so the longest loop that is analysed
_MAX_ASSIGNMENT_COUNT = 64  # of the variables of one guard


class TermKind(StrEnum):
    """The terms other than `OPERATORS`. The comments list each one's `constants`, then its `operands`."""

    CONSTANT = auto()  # its value
    SCALAR = auto()  # the index of an argument word
    ELEMENT = auto()  # the index of the word with an array's address, and the array's size; the offset
    VARIABLE = auto()  # a unique number, and its first value; the length of its range
    CHECKED_INDEX = auto()  # an index and its exclusive limit
    SELECT = auto()  # a condition, and the values if it is true and if it is false


OPERATORS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "neg", "abs")},
    **{
        name: getattr(operator, f"__{name}__") for name in ("lt", "le", "eq", "ne", "and", "or", "xor", "not")
    },
}
"""The operators of terms, by the name of the IR's opcode."""


class GuardTerm(NamedTuple):
    """`kind` is a `TermKind` or a key of `OPERATORS`. `operands` are the indexes of earlier terms."""

    kind: str
    constants: Sequence[int] = ()
    operands: Sequence[int] = ()


class Query(NamedTuple):
    """Asks for the value of `term` wherever all `conditions` hold. These and `variables` are term indexes."""

    term: int
    conditions: Sequence[int]
    variables: Sequence[int]  # in ascending order
    ignores_false: bool  # if true, a term that is always 0 counts as one that varies


class Guards(NamedTuple):
    """`expected` pairs each query with its answer from `answer_query`."""

    terms: Sequence[GuardTerm] = ()
    expected: Sequence[tuple[Query, int | None]] = ()

    def find_mismatch(self, words: Sequence[int]) -> tuple[int, int | None] | None:
        """Return the index of the first guard that fails for the argument `words`, with its answer there."""
        for index, (query, expected) in enumerate(self.expected):
            if (actual := answer_query(query, self.terms, words)) != expected:
                return index, actual
        return None


class _IndexOutOfRange(Exception):
    """With this assignment of the variables, compiled code fails a bounds check before it uses the term."""


class _RangeTooLong(Exception):
    """A variable has more than MAX_RANGE_LENGTH values."""


def answer_query(query: Query, terms: Sequence[GuardTerm], words: Sequence[int]) -> int | None:
    """Return the only value that `query` can have for the argument `words`, or None."""
    term, conditions, variables, ignores_false = query

    def evaluate_term(index: int, values: dict[int, int]) -> int:
        if index not in values:
            value = _evaluate_term(terms[index], lambda operand: evaluate_term(operand, values), words)
            values[index] = (value + 2**63) % 2**64 - 2**63
        return values[index]

    def iterate_assignments(remaining: Sequence[int], values: dict[int, int]) -> Iterator[dict[int, int]]:
        if not remaining:
            yield values
            return
        _, (_, first), (length_term,) = terms[remaining[0]]
        with suppress(_IndexOutOfRange):
            if (length := evaluate_term(length_term, values)) > MAX_RANGE_LENGTH:
                raise _RangeTooLong
            for value in range(first, first + length):
                yield from iterate_assignments(remaining[1:], values | {remaining[0]: value})

    try:
        assignments = list(islice(iterate_assignments(variables, {}), _MAX_ASSIGNMENT_COUNT + 1))
    except _RangeTooLong:
        return None
    results = set()
    for values in assignments:
        with suppress(_IndexOutOfRange):
            if all(evaluate_term(condition, values) for condition in conditions):
                results.add(evaluate_term(term, values))
    if len(results) != 1 or len(assignments) > _MAX_ASSIGNMENT_COUNT or (ignores_false and 0 in results):
        return None
    return results.pop()


def _evaluate_term(term: GuardTerm, evaluate_operand: Callable[[int], int], words: Sequence[int]) -> int:
    kind, constants, operands = term
    match kind:
        case TermKind.CONSTANT:
            return constants[0]
        case TermKind.SCALAR:
            return words[constants[0]]
        case TermKind.ELEMENT:
            offset = _check_index(evaluate_operand(operands[0]), constants[1])
            return ctypes.c_int64.from_address(words[constants[0]] + 8 * offset).value
        case TermKind.CHECKED_INDEX:
            return _check_index(*map(evaluate_operand, operands))
        case TermKind.SELECT:
            return evaluate_operand(operands[1] if evaluate_operand(operands[0]) else operands[2])
    return int(OPERATORS[kind](*map(evaluate_operand, operands)))


def _check_index(index: int, limit: int) -> int:
    if not 0 <= index < limit:
        raise _IndexOutOfRange
    return index
