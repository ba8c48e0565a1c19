"""Specialisation on switches: decides conditions from integer arguments, and records a guard for each."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRRegion, Op
from stanlite.backends.native.runtime.guards import (
    MAX_RANGE_LENGTH,
    OPERATORS,
    Guards,
    GuardTerm,
    Query,
    TermKind,
    answer_query,
)

_MAX_TERM_DEPTH = 40  # guards are evaluated recursively


class SwitchArray(NamedTuple):
    """An integer array argument: the word with its address, and its number of elements."""

    word: int
    size: int


class _TermInfo(NamedTuple):
    reads_switch: bool
    variables: frozenset[int]
    depth: int


class Switches:
    """The switches of one compilation. `words` are the packed arguments, or None to specialise on nothing.

    A term is referred to by its index.
    """

    def __init__(self, words: Sequence[int] | None = None) -> None:
        self._words = words
        self._argument_words: dict[Op, int] = {}
        self._terms: list[GuardTerm] = []
        self._infos: list[_TermInfo] = []
        self._term_indexes: dict[GuardTerm, int] = {}
        self._op_terms: dict[Op, int | None] = {}
        self._arrays: dict[Op, SwitchArray] = {}
        self._answers: dict[Query, int | None] = {}
        self._variable_numbers = itertools.count()
        self._has_switches = False

    @property
    def guards(self) -> Guards:
        return Guards(self._terms if self._answers else (), list(self._answers.items()))

    def set_arguments(self, params: Sequence[Op]) -> None:
        """Record that `params` receive the argument words, in order."""
        if self._words is not None:
            self._argument_words = {param: word for word, param in enumerate(params)}

    def mark_argument(self, param: Op, size: int | None = None) -> None:
        """Make `param` a switch, if it is an argument: a scalar, or a buffer of `size` elements."""
        if (word := self._argument_words.get(param)) is not None:
            origin = self._add_term(TermKind.SCALAR, (word,)) if size is None else SwitchArray(word, size)
            self.set_origin(param, origin)

    def get_origin(self, op: Op) -> int | SwitchArray | None:
        """Return the switch array that `op` is, or its term if that reads a switch, or else None."""
        if op in self._arrays or not self._has_switches:
            return self._arrays.get(op)
        term = self._find_term(op)
        return term if term is not None and self._infos[term].reads_switch else None

    def set_origin(self, op: Op, origin: int | SwitchArray) -> None:
        """Record that `op` always has a value of which `get_origin` returned `origin`."""
        self._has_switches = True
        if isinstance(origin, SwitchArray):
            self._arrays[op] = origin
        else:
            self._op_terms[op] = origin

    def record_selection(self, result: Op, condition: Op, if_true: Op, if_false: Op) -> None:
        """Record that `result` is the value of a conditional expression."""
        if self._has_switches:
            self._op_terms[result] = self._combine_terms(TermKind.SELECT, [condition, if_true, if_false])

    def decide_value(self, op: Op, region: IRRegion, ignores_false: bool = False) -> int | None:
        """Return the value that the integer or Boolean `op` always has in `region`, or None.

        With `ignores_false`, the guard does not distinguish a value that is always 0 from one that varies.
        """
        term = self.get_origin(op)
        if not isinstance(term, int):
            return None
        variables = self._infos[term].variables
        conditions = [
            condition
            for condition in (self._iterate_conditions(region) if variables else ())
            if self._infos[condition].variables <= variables
        ]
        query = Query(term, tuple(conditions), tuple(sorted(variables)), ignores_false)
        if query not in self._answers:
            self._answers[query] = answer_query(query, self._terms, self._words or ())
        return self._answers[query]

    def _iterate_conditions(self, region: IRRegion) -> Iterator[int]:
        """Yield the terms that are true in `region`, because of the branches around it."""
        while owner := region.owner:
            if owner.code is opcodes.IF and isinstance(term := self.get_origin(owner.args[0]), int):
                yield term if region is owner.body else self._add_term(opcodes.NOT, (), (term,))
            region = owner.parent

    def _add_term(self, kind: str, constants: tuple[int, ...] = (), operands: tuple[int, ...] = ()) -> int:
        term, infos = GuardTerm(kind, constants, operands), [self._infos[operand] for operand in operands]
        if term not in self._term_indexes:
            index = self._term_indexes[term] = len(self._terms)
            variables = frozenset([index] if kind is TermKind.VARIABLE else [])
            info = _TermInfo(
                kind in (TermKind.SCALAR, TermKind.ELEMENT) or any(info.reads_switch for info in infos),
                variables.union(*[info.variables for info in infos]),
                1 + max([info.depth for info in infos], default=0),
            )
            self._terms.append(term)
            self._infos.append(info)
        return self._term_indexes[term]

    def _add_variable(self, first: int, length: int) -> int | None:
        """Return a new variable with `length` values, or None if those are too many."""
        if not 0 < length <= MAX_RANGE_LENGTH:
            return None
        length_term = self._add_term(TermKind.CONSTANT, (length,))
        return self._add_term(TermKind.VARIABLE, (next(self._variable_numbers), first), (length_term,))

    def _find_term(self, op: Op) -> int | None:
        """Return the term for `op`, or None if no arguments could make its values known."""
        if op not in self._op_terms:
            term = self._translate_op(op) if op.type in (int, bool) else None
            if term is None and op.type is int:
                term = self._add_variable(op.low, op.high - op.low + 1)
            self._op_terms[op] = term
        return self._op_terms[op]

    def _translate_op(self, op: Op) -> int | None:
        match op.code:
            case opcodes.CONST:
                return self._add_term(TermKind.CONSTANT, (int(op.constant),))
            case opcodes.CONVERT if op.args[0].type is bool:
                return self._find_term(op.args[0])
            case opcodes.LOAD if array := self._arrays.get(op.args[0]):
                offset = self._find_term(op.args[1])
                offset = self._add_variable(0, array.size) if offset is None else offset
                return None if offset is None else self._add_term(TermKind.ELEMENT, tuple(array), (offset,))
            case opcodes.INDEX if (count := op.parent.owner.args[0]).code is not opcodes.CONST:
                return self._combine_terms(TermKind.VARIABLE, [count], (next(self._variable_numbers), 0))
            case opcodes.CHECK_BOUNDS:
                return self._combine_terms(TermKind.CHECKED_INDEX, op.args[:2])
            case opcodes.SELECT:
                return self._combine_terms(TermKind.SELECT, op.args)
        return self._combine_terms(op.code, op.args) if op.code in OPERATORS else None

    def _combine_terms(self, kind: str, args: Sequence[Op], constants: tuple[int, ...] = ()) -> int | None:
        operands = [term for arg in args if (term := self._find_term(arg)) is not None]
        if len(operands) < len(args) or any(self._infos[term].depth >= _MAX_TERM_DEPTH for term in operands):
            return None
        return self._add_term(kind, constants, tuple(operands))


class SourceContext(NamedTuple):
    """The user's source: messages record its line numbers, and `switches` decide its conditions."""

    filename: str | None
    switches: Switches
