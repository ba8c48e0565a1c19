"""Reads delimited text: finds the header and the delimiter, and rejects rows that are not data."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stanlite.data.cells import parse_number, parse_plain_numbers
from stanlite.data.columns import LoadedData, Table
from stanlite.data.matching import HeaderMatcher
from stanlite.errors import DataError

Row = Sequence[str]

_DELIMITERS = ",;\t| "
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error value
_LEADING_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+")
_EMPTY_ROW = re.compile(r'\n[ \t]*(?:"")?[ \t]*$', re.MULTILINE)
_MAX_PREAMBLE_ROWS = 50  # above the header, not counting leading comments
_MAX_PREAMBLE_CHARACTERS = 100_000
_CERTAIN_DECIMAL_POINT = re.compile(  # one that cannot be a thousands separator
    r"""(?:^|;)[\s"]*[-+]?(?:(?:0?|\d{4,})\.\d+|\d+\.(?:\d\d?|\d{4,}))[\s"]*(?:$|;|[eE])""", re.MULTILINE
)
_CERTAIN_DECIMAL_COMMA = re.compile(
    r"""(?:^|[;\t|"])[ -]*\d+,(?:\d\d?|\d{4,}) *(?:$|[;\t|"])""", re.MULTILINE
)
_DECIMAL_COMMA = re.compile(
    r"""(?:^|[;\t|"])\s*[-+]?\d*,\d+(?:[eE][-+]?\d+)?\s*(?:$|[;\t|"])""", re.MULTILINE
)


class TableHeader(NamedTuple):
    delimiter: str
    line_count: int  # up to and including the header
    cells: list[str]
    matcher: HeaderMatcher


def _parse_rows(text: str, delimiter: str) -> Any:
    """Return a `csv.reader`. The delimiter " " stands for any run of spaces and tabs."""
    lines: Iterator[str] = io.StringIO(text)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _is_filled(row: Row) -> bool:
    return bool("".join(row).strip())


def _is_comment(row: Row, delimiter: str) -> bool:
    """Whether a row that starts with # is certainly prose, and not data with a label such as #3."""
    if not _COMMENT.match(row[0]):
        return False
    if delimiter == " ":
        return row[0] == "#" or all(parse_number(cell, True) is None for cell in row[1:])
    is_prose = bool(re.match(r"#+(\s+[^\s\d]|\s*$)", row[0])) or (len(row) == 1 and " " in row[0])
    return is_prose and all(parse_number(cell, True) is None for cell in row[1:])


def find_header(text: str, names: Collection[str], delimiters: str = _DELIMITERS) -> TableHeader | None:
    """Return the row and delimiter that match the most variables. The last leading comment is a candidate."""
    comments = _LEADING_COMMENTS.match(text)[0].rstrip()  # type: ignore[index]
    start = comments.rfind("\n") + 1
    skipped_count, sample = text.count("\n", 0, start), text[start : start + _MAX_PREAMBLE_CHARACTERS]
    best, best_score = None, (0, False, False, False, 0)
    for delimiter in delimiters:
        reader = _parse_rows(sample, delimiter)
        rows = [(row, reader.line_num) for row in islice(reader, _MAX_PREAMBLE_ROWS + 2) if _is_filled(row)]
        for index, (row, line_number) in enumerate(rows):
            is_comment = row[0].startswith("#")
            cells = [row[0].lstrip("#% "), *row[1:]] if row[0].startswith(("#", "%")) else row
            if delimiter == " ":
                cells = cells if cells[0] else cells[1:]
                following: Row = next((row for row, _ in rows[index + 1 :] if not row[0].startswith("#")), [])
                if not _is_space_separated(cells, following):
                    continue
            if re.search(r"[^\W\d]", "".join(cells)) and (matcher := HeaderMatcher(cells, names)).columns:
                is_comment = is_comment and bool(cells[0])  # a column may have the header #
                exact_count = sum(cell in names for cell in matcher.headers)
                score = (len(matcher.columns), not is_comment, delimiter != " ", len(cells) > 1, exact_count)
                if score > best_score:
                    best, best_score = (
                        TableHeader(delimiter, skipped_count + line_number, cells, matcher),
                        score,
                    )
    if best and len(best.cells) == 1 and best.delimiter == ",":
        first_row = text.split("\n", best.line_count + 1)[best.line_count :][:1]
        is_named = first_row and re.fullmatch(r'"[^"]*"([ \t]) *[^\s;,|].*', first_row[0])
        return best._replace(delimiter=is_named[1] if is_named else ";")  # a comma is then a decimal comma
    return best


def _is_space_separated(header: Row, first_row: Row) -> bool:
    """A title is also separated by spaces, but the row below it has a different number of cells."""
    has_other_delimiter = any(cell[-1:] in (",", ";", "|") for cell in header)
    return len(header) > 1 and len(first_row) - len(header) in (0, 1) and not has_other_delimiter


def make_header_error(origin: str, names: Collection[str]) -> DataError:
    hint = "a header row must name the columns after the variables"
    return DataError(f"{origin} has no column for any of {', '.join(names) or 'the variables'}", hint=hint)


def _parse_numeric_rows(text: str, header: TableHeader) -> np.ndarray | None:
    """Return the rows if they contain only plain numbers. NumPy parses those several times faster."""
    delimiter = None if header.delimiter == " " else header.delimiter
    try:
        with warnings.catch_warnings(action="ignore"):
            lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")  # faster than StringIO
            rows = np.loadtxt(lines, delimiter=delimiter, skiprows=header.line_count, comments=None, ndmin=2)
    except ValueError:
        return None
    return rows if len(rows) and rows.shape[1] == len(header.cells) else None


def _iterate_body(text: str, header: TableHeader) -> tuple[Any, Iterator[Row]]:
    """Return a `csv.reader` of the lines below the header, and its rows that are not empty or comments."""
    body = "".join(text.split("\n", header.line_count)[header.line_count :])
    reader = _parse_rows(body, header.delimiter)
    rows = filter(_is_filled, reader)
    return reader, (row for row in rows if not _is_comment(row, header.delimiter)) if "#" in body else rows


def read_delimited(
    text: str, origin: str, names: Collection[str], delimiters: str = _DELIMITERS
) -> LoadedData:
    try:
        if (header := find_header(text, names, delimiters)) is None:
            raise make_header_error(origin, names)
        delimiter, column_count = header.delimiter, len(header.cells)
        has_semicolons = delimiter == ";" and column_count > 1
        has_commas = "," in text and (delimiter != "," or '"' in text)
        spaceless = text.replace(" ", "\t") if has_commas and delimiter == " " else text
        has_commas = has_commas and bool(_DECIMAL_COMMA.search(spaceless))
        has_commas = has_commas or (
            has_semicolons and "." in text and not _CERTAIN_DECIMAL_POINT.search(text)
        )
        numbers = None if has_commas or not header.cells[-1].strip() else _parse_numeric_rows(text, header)
        rows = list(map(tuple, _iterate_body(text, header)[1])) if numbers is None else []
    except csv.Error as error:
        hint = "look for a quotation mark that is not closed"
        raise DataError(f"cannot read {origin}: {error}", hint=hint) from None

    def describe_row(row_index: int) -> str:
        reader, body = _iterate_body(text, header)
        next(islice(body, row_index, None))
        return f"line {header.line_count + reader.line_num}"

    def locate_row(row_index: int) -> str:
        return f"{origin}, {describe_row(row_index)}"

    if numbers is None and not rows:
        raise DataError(f"{origin} has a header but no rows", hint="for an empty data set, use JSON")
    if '"' in text:
        _check_quotes(rows, delimiter, column_count, origin)
    if "#" in text:
        _check_commented_rows(rows, locate_row)
    if tuple(header.cells) in rows:
        location = locate_row(rows.index(tuple(header.cells)))
        raise DataError(f"{location}: the header is repeated", hint="remove that line")
    if _has_row_names(text, header, rows):  # they become the last column
        rows, column_count = [(*row[1:], row[0]) for row in rows], column_count + 1
    else:
        _check_row_lengths(rows, header, locate_row)
    if column_count == 1:
        _check_empty_rows(text, header.line_count, origin)
    used = {index for indexes in header.matcher.columns.values() for index in indexes}

    @cache
    def get_cells(index: int) -> Any:
        if numbers is not None:
            return numbers[:, index]
        cells = [row[index] if index < len(row) else "" for row in rows]
        values = parse_plain_numbers(cells) if index in used and not has_commas else None
        return cells if values is None else values

    has_certain_comma = has_commas and bool(_CERTAIN_DECIMAL_COMMA.search(spaceless))
    table = Table(
        origin, column_count, get_cells, describe_row, has_commas, has_semicolons, has_certain_comma
    )
    return header.matcher.bind_columns(table)


def _has_row_names(text: str, header: TableHeader, rows: Sequence[Row]) -> bool:
    """R's `write.table` starts each row with a unique name, over which the header has no cell."""
    expected_length = len(header.cells) + 1
    if not rows or any(len(row) != expected_length or not row[-1].strip() for row in rows):
        return False
    row_names = [row[0] for row in rows]
    if len(set(row_names)) < len(rows):
        return False
    if text.split("\n", header.line_count)[-1].lstrip().startswith('"'):
        return True
    if header.delimiter == "," or len(header.cells) == 1:  # the extra cell may come from a decimal comma
        return False
    # Unquoted row numbers could also be the first variable, unless the header is indented past them.
    header_line, first_line = text.split("\n", header.line_count + 1)[header.line_count - 1 :][:2]
    is_indented = header_line[: first_line.find(row_names[0]) + len(row_names[0]) + 1].isspace()
    is_numbered = any(row_names == [str(start + i) for i in range(len(rows))] for start in (0, 1))
    return (is_numbered and is_indented) or (
        all(parse_number(name, True) is None for name in row_names)
        and (header.delimiter != " " or all(parse_number(row[1], True) is not None for row in rows))
    )


def _check_quotes(rows: Sequence[Row], delimiter: str, column_count: int, origin: str) -> None:
    """A cell may span lines, but if it has the delimiters of complete rows, a stray quote has merged them."""
    for cell in (cell for row in rows for cell in row if "\n" in cell):
        line_count = sum(map(bool, cell.rstrip("\n").split("\n")[1:]))
        line_count += cell.endswith("\n") and cell.startswith(delimiter)
        if line_count and cell.count(delimiter) >= line_count * (column_count - 1):
            raise DataError(
                f"{origin}: a quotation mark makes one cell of several rows: {cell!r:.60}",
                hint="remove the mark, or close it on its own line",
            )


def _check_commented_rows(rows: Sequence[Row], locate_row: Callable[[int], str]) -> None:
    commented = [index for index, row in enumerate(rows) if _COMMENT.match(row[0])]
    if 0 < len(commented) < len(rows):
        hint = "remove that line, or if it is data, remove its #"
        raise DataError(f"{locate_row(commented[0])}: this row looks commented out", hint=hint)


def _check_empty_rows(text: str, header_line: int, origin: str) -> None:
    """In a table of one column, an empty row is a missing value, unless the file is double-spaced."""
    body = text.split("\n", header_line - 1)[-1].rstrip()
    spacing = 2 if 2 * body.count("\n\n") == body.count("\n") and "\n\n\n" not in body else 1
    if empty_row := _EMPTY_ROW.search(body := body.replace("\n" * spacing, "\n")):
        line_number = header_line + spacing * body.count("\n", 0, empty_row.end())
        hint = "write NA if a value is missing; otherwise delete the empty line"
        raise DataError(f"{origin}, line {line_number}: the only column is empty here", hint=hint)


def _check_row_lengths(rows: Sequence[Row], header: TableHeader, locate_row: Callable[[int], str]) -> None:
    """Rows may omit trailing empty cells, but a value under no header means that cells have shifted."""
    header_count = max(index + 1 for index, cell in enumerate(header.cells) if cell.strip())
    min_length = header_count if header.delimiter == " " else 0  # spaces cannot show which cell is empty
    if all(min_length <= length <= header_count for length in set(map(len, rows))):
        return
    for index, row in enumerate(rows):
        if (
            len(row) < min_length
            or _is_filled(row[len(header.cells) :])
            or any(cell.strip().isdecimal() for cell in row[header_count:])
        ):
            hint = "give every column a header, even row names, and quote a value that contains the delimiter"
            raise DataError(f"{locate_row(index)}: {len(row)} values under {header_count} headers", hint=hint)
