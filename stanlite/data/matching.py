"""Matches the headers of a table to the names of variables."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from stanlite.data.columns import Column, Frame, LoadedData, Table, to_array, to_table
from stanlite.data.order import parse_permutation
from stanlite.data.totals import check_summary_rows
from stanlite.errors import DataError

_UNIT = re.compile(r"(?<=\S)\s*(\((?!\d+\))[^()]*\)|\[(?![\d, ]+\])[^][]*\])\s*$")  # but not an index: X[1]
_COLUMN_NUMBER = re.compile(r"[\[(]?([0-9]{1,9})[\])]?")


def _normalize_header(header: str) -> str:
    return re.sub(r"[\s._-]+", "", header).casefold()


class HeaderMatcher:
    """Tries the exact name, then ignores case and separators, then units, then finds numbered columns."""

    def __init__(self, headers: Sequence[Any], names: Collection[str]) -> None:
        self.headers = [str(header).strip() for header in headers]
        self.columns: dict[str, list[int]] = {}
        self.matrices: set[str] = set()
        self.problem: tuple[str, str] | None = None  # a message and a hint
        exact, normalized, unitless = (dict[str, list[int]]() for _ in range(3))
        for index, header in enumerate(self.headers):
            if header in names:
                exact.setdefault(header, []).append(index)
            else:
                normalized.setdefault(_normalize_header(header), []).append(index)
                unitless.setdefault(_normalize_header(_UNIT.sub("", header)), []).append(index)
        keys = {name: _normalize_header(name) for name in names}
        for name, key in keys.items():
            indexes = exact.get(name)
            if not indexes and list(keys.values()).count(key) == 1:
                indexes = normalized.get(key) or unitless.get(key)
                if not indexes and (numbered := self._find_numbered(name, key, unitless)):
                    self.columns[name] = numbered
                    self.matrices.add(name)
            if indexes:
                self.columns[name] = self._check_unique(name, indexes)

    def _check_unique(self, name: str, indexes: list[int]) -> list[int]:
        if len(indexes) > 1:
            self.problem = f"has {len(indexes)} columns that could be '{name}'", "rename all but one"
        return indexes

    def _find_numbered(self, name: str, key: str, candidates: dict[str, list[int]]) -> list[int]:
        """Return the indexes of columns such as X1, X2, ..., in order of their numbers."""
        numbered: dict[int, list[int]] = {}
        for header, indexes in candidates.items():
            if header.startswith(key) and (match := _COLUMN_NUMBER.fullmatch(header[len(key) :])):
                numbered.setdefault(int(match[1]), []).extend(indexes)
        if 1 not in numbered:
            return []
        for expected, number in enumerate(sorted(numbered), 1):
            self._check_unique(f"{name}{number}", numbered[number])
            if number != expected:
                self.problem = (
                    f"has a column '{self.headers[numbered[number][0]]}' that is out of sequence",
                    f"number the columns of '{name}' from 1 without a gap, or rename that one",
                )
                break
        return [numbered[number][0] for number in sorted(numbered)]

    def bind_columns(self, table: Table) -> LoadedData:
        if self.problem:
            raise DataError(f"{table.origin} {self.problem[0]}", hint=self.problem[1])
        data = LoadedData(
            {name: Column(table, indexes, name in self.matrices) for name, indexes in self.columns.items()}
        )
        used = {index for indexes in self.columns.values() for index in indexes}
        data.unmatched = [header for index, header in enumerate(self.headers) if header and index not in used]
        if self.columns.get("x") == [0] and self._has_r_row_numbers(table, data.unmatched):
            raise DataError(
                f"column 'X' of {table.origin} holds R's row numbers, but would be read as 'x'",
                hint="give the intended column the header 'x'",
            )
        check_summary_rows(table, used)
        return data

    def _has_r_row_numbers(self, table: Table, unmatched: Sequence[str]) -> bool:
        """R names a first column that has no header "X", which differs from `x` only in case."""
        if self.headers[0] != "X" or not unmatched or all(map(str.isupper, self.headers)):
            return False
        numbers = parse_permutation(to_array(table.get_cells(0)))
        return numbers == sorted(numbers) != []


def read_frame(frame: Frame, origin: str, names: Collection[str]) -> LoadedData:
    return HeaderMatcher(frame.columns, names).bind_columns(to_table(frame, origin))
