"""Parses a table's cells as numbers, or as labels that are coded as integers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stanlite.data.columns import Column, LabelledValues, Table, get_categories, to_array, to_objects
from stanlite.errors import DataError

_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none", "nan", "<na>", ".", "-", "?", "--"})
_BOOLEANS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII)
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal or a thousands separator
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]?\s?[\d.,'\s]*\d[\d.,'\s]*[%$€£)]?")
_MAX_SHOWN = 5


def read_column(name: str, column: Column, allow_labels: bool, is_scalar: bool) -> Any:
    """Return an array, `LabelledValues` or nested lists. A scalar may be given once, or in every row."""
    table = column.table
    if column.is_matrix:
        parts = [read_column(name, Column(table, [index]), False, False) for index in column.indexes]
        return np.column_stack(parts) if all(isinstance(part, np.ndarray) for part in parts) else parts
    series = table.get_cells(column.indexes[0])
    values = to_array(series)
    if values.dtype.kind not in "biuf":
        cells = values.tolist()
        try:
            cells = [cell for cell in cells if cell is not None and str(cell).strip()] if is_scalar else cells
            values = _parse_cells(name, cells, table, allow_labels and not is_scalar, series)
        except TypeError:  # unhashable cells, such as the rows of a matrix
            return [to_objects(cell) for cell in to_objects(series)]
    if not is_scalar:
        return values
    if len(distinct := np.unique(values)) != 1:
        raise DataError(
            f"'{name}' is a scalar, but {table.origin} has {len(distinct)} distinct values for it"
        )
    return distinct[0]


def parse_plain_numbers(cells: Sequence[Any]) -> np.ndarray | None:
    """Return the values if every cell is a string in plain notation, and otherwise None."""
    try:
        return None if "_" in "".join(cells) else np.array(cells, float)  # Python accepts 1_000
    except (TypeError, ValueError):
        return None


def parse_number(text: str, has_decimal_comma: bool = False) -> float | None:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    text = text.replace(",", ".") if has_decimal_comma else text
    return float(text) if _NUMBER.fullmatch(text) else _BOOLEANS.get(text.casefold())


def _parse_cells(name: str, cells: list[Any], table: Table, allow_labels: bool, series: Any) -> Any:
    if not table.has_decimal_commas and (plain := parse_plain_numbers(cells)) is not None:
        return plain
    distinct = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    indexes = np.fromiter(map(distinct.__getitem__, cells), np.int64, len(cells))
    texts = [str(cell).strip().replace("\N{MINUS SIGN}", "-") for cell in distinct]

    def reject_cells(is_invalid: Sequence[bool], rule: str, hint: str) -> None:
        if len(rows := np.flatnonzero(np.array(is_invalid, bool)[indexes])):
            shown = [
                f"{_describe_cell(cells[row])} at {table.describe_row(row)}"
                for row in rows[:_MAX_SHOWN].tolist()
            ]
            more = f" and {len(rows) - _MAX_SHOWN} more" if len(rows) > _MAX_SHOWN else ""
            raise DataError(
                f"'{name}' {rule}, but in {table.origin} it is {', '.join(shown)}{more}", hint=hint
            )

    numbers = [parse_number(text, table.has_decimal_commas) for text in texts]
    is_missing = [text.casefold() in _MISSING for text in texts]
    is_label = [
        number is None and not missing and not _FORMATTED_NUMBER.fullmatch(text)
        for number, missing, text in zip(numbers, is_missing, texts)
    ]
    hint = "write numbers without units or separators, and a missing outcome as NA"
    if allow_labels and any(is_label):
        categories, _ = get_categories(series)
        if categories or all(label or missing for label, missing in zip(is_label, is_missing)):
            known = {"none", "None", *(categories or ())}
            is_absent = [
                cell is None or (missing and text not in known)
                for missing, text, cell in zip(is_missing, texts, distinct)
            ]
            hint = "give the label, or rename one that looks like a missing value"
            reject_cells(is_absent, "needs a label in every row", hint)
            labels = categories or sorted(set(texts), key=_get_natural_sort_key)
            codes = {label.replace("\N{MINUS SIGN}", "-"): code for code, label in enumerate(labels)}
            reject_cells([text not in codes for text in texts], "must be one of its categories", "add it")
            label_indexes = np.array([codes[text] for text in texts], np.int64)[indexes]
            return LabelledValues(labels, label_indexes, categories is not None)
        hint = "labels and numbers are mixed: correct the typo, or put a letter before every label"
    reject_cells([number is None for number in numbers], "must be a number", hint)
    if table.has_decimal_commas:
        separated = {text for text in texts if "," in text or "." in text}
        if all(map(_AMBIGUOUS_NUMBER.fullmatch, separated)) or len({"," in text for text in separated}) > 1:
            uses_points = not table.has_certain_decimal_comma and all("." in text for text in separated)
            separator = "," if table.has_semicolons else "." if uses_points else "?"
            reject_cells(
                [text in separated and separator not in text for text in texts],
                "must have an unambiguous decimal separator",
                "save the numbers with a decimal point, and no thousands separator",
            )
    return np.array(numbers)[indexes]


def _describe_cell(cell: Any) -> str:
    return "null" if cell is None else f"{cell!r:.40}" if str(cell).strip() else "empty"


def label_numbers(values: np.ndarray, labels: Sequence[str]) -> LabelledValues:
    """Interpret `values` as the `labels` that spell them. Any other value becomes an additional label."""
    spellings = {parse_number(label): label for label in labels}
    distinct, inverse = np.unique(values, return_inverse=True)
    used = [spellings.get(number, f"{number:g}") for number in distinct.tolist()]
    codes = {label: code for code, label in enumerate(dict.fromkeys([*labels, *used]))}
    return LabelledValues(list(codes), np.array([codes[label] for label in used], np.int64)[inverse], True)


def _get_natural_sort_key(label: str) -> tuple[Any, ...]:
    """Sorts "site 2" before "site 10"."""
    parts = re.split(r"([0-9]{1,18})", label.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], label


def merge_labels(columns: Sequence[LabelledValues]) -> list[str]:
    """Return all labels: those of the first ordered column, then the others in natural order."""
    ordered = next((column.labels for column in columns if column.is_ordered), [])
    others = {label for column in columns for label in column.labels} - set(ordered)
    return ordered + sorted(others, key=_get_natural_sort_key)
