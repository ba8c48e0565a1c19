"""Reads a data file according to its extension. Libraries are imported on use, and nothing is unpickled."""

import importlib
import io
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stanlite.data.columns import Frame, to_frame
from stanlite.data.library_errors import convert_errors
from stanlite.errors import DataError, require_extra

Parts = Sequence[Mapping[str, Any]]

_COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".prn")
_JSON_START = re.compile(rb'[\xef\xbb\xbf\xfe\xff\s]*(\[\s*)?\{\s*["}]')  # after any byte-order mark
_UNSUPPORTED_SUFFIXES = (".pkl", ".pickle", ".rds", ".rda", ".rdata", ".mat", ".sav", ".dta", ".zst")


def _read_content(path: Path) -> tuple[bytes, str, str]:
    """Return a file's decompressed bytes, its stem, and the extension that selects its reader."""
    with convert_errors(origin := str(path)):
        content = path.read_bytes()
        if module := _COMPRESSION_MODULES.get(path.suffix.lower()):
            content, path = importlib.import_module(module).decompress(content), Path(path.stem)
        elif path.suffix.lower() == ".zip":
            content, path = _extract_member(content, origin)
    suffix = path.suffix.lower()
    is_json = suffix in _TEXT_SUFFIXES and _JSON_START.match(content[:1000].replace(b"\0", b""))
    return content, path.stem, ".json" if is_json else suffix


def read_objects(path: Path) -> Parts:
    """Return each object of a JSON list, or else the file's one set of named values. A table is an error."""
    parts = read_file(path, None)
    if any(getattr(part, "unmatched", ()) for part in parts):
        raise DataError(f"{path} is a table, but must have named values", hint="save them as a JSON object")
    return parts


def read_file(path: Path, variable_names: Collection[str] | None) -> Parts:
    """Return one mapping for each table or set of named values. An unknown extension means JSON.

    If `variable_names` is None, the objects of a JSON list are such sets, and not the rows of a table.
    """
    origin, names = str(path), variable_names or ()
    content, stem, suffix = _read_content(path)
    match suffix:
        case _ if suffix in _TEXT_SUFFIXES:
            from stanlite.data.delimited import read_delimited

            return [read_delimited(_decode_text(content, origin), origin, names)]
        case ".r" | ".rdump" | ".dump":
            from stanlite.data.rdump import read_dump

            return _expand_containers(read_dump(_decode_text(content, origin), origin), origin, names)
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            require_extra("excel", "python_calamine")
            from stanlite.data.workbooks import read_workbook

            return read_workbook(content, origin, names)
        case ".parquet" | ".pq" | ".feather" | ".arrow":
            return [_read_table(_read_arrow(content, suffix, origin), origin, names)]
        case ".npz" | ".npy":
            return _read_numpy(content, stem, origin, names)
        case _ if suffix in _UNSUPPORTED_SUFFIXES:
            raise DataError(f"cannot read {origin}: {suffix} is not supported", hint="save it as JSON or CSV")
        case _:
            from stanlite.data.json_files import convert_document, parse_json

            document = parse_json(content, origin, suffix in (".jsonl", ".ndjson"))
            if variable_names is None and isinstance(document, list):
                return document
            values = convert_document(document, origin, names)
            return [_read_table(values, origin, names) if isinstance(values, Frame) else values]


def _extract_member(content: bytes, origin: str) -> tuple[bytes, Path]:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
        if len(members) != 1:
            raise DataError(f"{origin} must contain one file, but has {len(members)}", hint="extract it")
        return archive.read(members[0]), Path(members[0])


def _decode_text(content: bytes, origin: str) -> str:
    import charset_normalizer

    # A sample of one character disables the statistical scoring, which takes short UTF-8 tables for cp1252.
    matches = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=np.inf,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    )
    with convert_errors(origin):
        text = str(matches[0]) if matches else None
    if text is None or "\0" in text[:8]:
        hint = "save it as 'CSV UTF-8'"
        raise DataError(f"{origin} is not UTF-8, Windows-1252, or UTF-16 with a byte-order mark", hint=hint)
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return unicodedata.normalize("NFC", text)


def _read_table(frame: Frame, origin: str, names: Collection[str]) -> Mapping[str, Any]:
    from stanlite.data.matching import read_frame

    return read_frame(frame, origin, names)


def _read_arrow(content: bytes, suffix: str, origin: str) -> Frame:
    require_extra("parquet", "pyarrow")
    from pyarrow import BufferReader, ipc, parquet

    with convert_errors(origin):
        buffer = BufferReader(content)
        is_parquet = suffix in (".parquet", ".pq")
        table = parquet.ParquetFile(buffer).read() if is_parquet else ipc.open_file(buffer).read_all()
    return Frame(table.column_names, table.columns)


def _read_numpy(content: bytes, stem: str, origin: str, names: Collection[str]) -> Parts:
    """A .npy file gives the variable `stem`, unless it holds a structured array."""
    with convert_errors(origin):
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        arrays = {stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    return _expand_containers(arrays, origin, names)


def _expand_containers(values: dict[str, Any], origin: str, names: Collection[str]) -> Parts:
    """Search the R lists and tables that are not variables themselves for the `names` still missing."""
    parts: list[Mapping[str, Any]] = [values]
    missing = [name for name in names if name not in values]
    for key in [key for key in values if key not in names and missing]:
        if isinstance(values[key], dict):
            members = {name: value for name, value in values[key].items() if name not in values}
            parts += _expand_containers(members, origin, missing)
        elif (frame := to_frame(values[key])) is not None and not frame.is_matrix:
            parts.append(_read_table(frame, f"'{key}' in {origin}", missing))
    return parts
