"""Reads JSON: Stan's format, and the tables that pandas, Polars and jsonlite write."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any, TypeGuard

import jiter
import numpy as np

from stanlite.data.columns import Frame, Series, to_array
from stanlite.errors import DataError

_HINT = 'data look like {"N": 2, "y": [1.5, "NaN"]}; name a table .csv, JSON Lines .jsonl, and an R dump .R'
_STRING_OR_INF = re.compile(r'("(?:[^"\\]|\\.)*+"?)|\bInf\b')


JsonDocument = dict[str, Any] | list[dict[str, Any]]


def parse_json(content: bytes, origin: str, is_lines: bool) -> JsonDocument:
    try:
        text = content.decode(json.detect_encoding(content))
        if "I" in text and re.search(r'Inf(?![\w"])', text):  # CmdStan accepts it, but jiter needs Infinity
            text = _STRING_OR_INF.sub(lambda match: match[1] or "Infinity", text)
        if is_lines:
            text = "[" + ",\n".join(filter(str.strip, text.replace("\r", "\n").split("\n"))) + "]"
        document = jiter.from_json(text.encode(), catch_duplicate_keys=True)
    except UnicodeDecodeError:
        raise DataError(f"{origin} is not UTF-8 or UTF-16 text", hint="save it as UTF-8") from None
    except ValueError as error:
        raise DataError(f"{origin} is not valid JSON: {error}", hint=_HINT) from None
    if isinstance(document, dict) or _is_list_of(document, dict):
        return document
    raise DataError(f"{origin} must hold one JSON object, or a list of objects", hint=_HINT)


def convert_document(document: JsonDocument, origin: str, names: Collection[str]) -> dict[str, Any] | Frame:
    """Return `document` as a table if it has the layout of one, and otherwise as values by name."""
    if isinstance(document, list):
        return _convert_records(document)
    if names and (frame := _convert_pandas_object(document, origin, names)):
        return frame
    for name in names:
        if _is_list_of(document.get(name), dict) and not _is_tuple(name, names):
            document[name] = _convert_records(document[name])
    return document


def _is_list_of(value: Any, item_type: type) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and all(isinstance(item, item_type) for item in value)


def _is_tuple(name: str, names: Collection[str]) -> bool:
    """A Stan tuple is written {"1": ..., "2": ...}, as is a pandas column, so its declaration decides."""
    return isinstance(names, Mapping) and name in names and names[name].declared.type.kind == "tuple"


def _convert_cells(cells: Sequence[Any]) -> np.ndarray:
    values = np.array(cells) if set(map(type, cells)) <= {int, float, bool} else None
    return to_array(cells) if values is None else values


def _convert_records(records: list[dict[str, Any]], row_keys: Sequence[Any] | None = None) -> Frame:
    """An absent key is a null, as jsonlite writes NA. Its row names are under the key "_row"."""
    headers = list(dict.fromkeys(chain.from_iterable(records)))
    columns = {header: _convert_cells([record.get(header) for record in records]) for header in headers}
    row_index = columns.pop("_row", None) if row_keys is None else _convert_cells(row_keys)
    return Frame(list(columns), list(columns.values()), row_index)


def _convert_pandas_object(document: dict[str, Any], origin: str, names: Collection[str]) -> Frame | None:
    """Convert the output of `to_json` with `orient` table, split, columns or index. Otherwise return None."""
    schema, headers, rows = document.get("schema"), document.get("columns"), document.get("data")
    if isinstance(schema, dict) and _is_list_of(schema.get("fields"), dict) and _is_list_of(rows, dict):
        frame = _convert_records(rows)
        for field in schema["fields"]:
            constraints = field.get("constraints")
            categories = constraints.get("enum") if isinstance(constraints, dict) else None
            if isinstance(categories, list) and field.get("name") in frame.columns:
                index = frame.columns.index(field["name"])
                frame.series[index] = Series(
                    frame.series[index], None, categories, bool(field.get("ordered"))
                )
        return frame
    if isinstance(headers, list) and "data" not in names and _is_list_of(rows, list):
        row_keys = document.get("index")
        if set(map(len, rows)) != {len(headers)}:
            raise DataError(f"{origin}: each row of 'data' must have {len(headers)} values, as 'columns' has")
        row_index = _convert_cells(row_keys) if isinstance(row_keys, list) else None
        return Frame(headers, [_convert_cells(cells) for cells in zip(*rows)], row_index)
    members = list(document.values())
    if not _is_list_of(members, dict) or any(_is_tuple(name, names) for name in document):
        return None
    from stanlite.data.matching import HeaderMatcher

    inner_keys = list(dict.fromkeys(chain.from_iterable(members)))
    # Only the shorter list of keys is matched, since the other is usually the long row index.
    if len(document) <= len(inner_keys):
        has_columns_outside = bool(HeaderMatcher(list(document), names).columns)
    else:
        has_columns_outside = not HeaderMatcher(inner_keys, names).columns
    if not has_columns_outside:
        return _convert_records(members, list(document))
    series = [_convert_cells(list(map(member.get, inner_keys))) for member in members]
    return Frame(list(document), series, _convert_cells(inner_keys))
