"""Reads Excel and OpenDocument workbooks. Each visible sheet that names a variable is a table."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection
from typing import Any

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from stanlite.data.columns import LoadedData
from stanlite.data.delimited import find_header, make_header_error, read_delimited
from stanlite.data.library_errors import convert_errors
from stanlite.errors import DataError

_FORMULA_WITH_ZERO = re.compile(rb'<c r="(\w+)"[^>]*><f[^>]*>[^<]*</f><v>0</v>')
_UNCALCULATED = "(formula with no stored result)"
# Patterns of formula cells with no stored result, in .xlsx and .ods, and text cells to replace them.
_UNCALCULATED_CELLS = (
    (
        re.compile(
            rb'<c( r="\w+")?(?:(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)'
            rb"|[^>]*><f\b[^>]*(?:/>|>[^<]*</f>))</c>"
        ),
        rb'<c\1 t="str"><v>%s</v></c>' % _UNCALCULATED.encode(),
    ),
    (
        re.compile(rb"(<table:table-cell(?![^>]*value-type)[^>]* table:formula=[^>]*)/>"),
        rb'\1 office:value-type="string" office:string-value="%s"/>' % _UNCALCULATED.encode(),
    ),
)
_RECALCULATE_HINT = "open the workbook in a spreadsheet program, recalculate it and save it"


def read_workbook(content: bytes, origin: str, names: Collection[str]) -> list[LoadedData]:
    with convert_errors(origin):
        if content.startswith(b"PK"):
            _check_placeholder_results(content, origin)
            content = _mark_uncalculated_cells(content)
    with convert_errors(origin), CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        texts = {
            sheet.name: _format_sheet(workbook.get_sheet_by_name(sheet.name, load_merged_cells=False))
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    headers = {sheet: header for sheet, text in texts.items() if (header := find_header(text, names, "\t"))}
    if not headers:
        raise make_header_error(origin, names)
    tables = [
        sheet
        for sheet, header in headers.items()
        if not _is_codebook(texts[sheet], header.line_count - 1, names)
    ]
    return [_read_sheet(texts[sheet], f"{origin}, sheet '{sheet}'", names) for sheet in tables or headers]


def _read_sheet(text: str, origin: str, names: Collection[str]) -> LoadedData:
    data = read_delimited(text, origin, names, "\t")
    for name, (table, indexes, _) in data.items() if _UNCALCULATED in text else ():
        for cells in map(table.get_cells, indexes):
            if isinstance(cells, list) and _UNCALCULATED in cells:
                location = f"{origin}, {table.describe_row(cells.index(_UNCALCULATED))}"
                message = f"{location}: the formula for '{name}' has not been calculated"
                raise DataError(message, hint=_RECALCULATE_HINT)
    return data


def _is_codebook(text: str, header_index: int, names: Collection[str]) -> bool:
    """Whether the apparent header has no rows below it, or is one entry in a column of variable names."""
    header_and_body = text.split("\n", header_index)[-1]
    header, _, body = header_and_body.partition("\n")
    if not body.strip():
        return True
    first, following = (find_header(rows, names, "\t") for rows in (header, body))
    rows = [row for row in body.split("\n") if row.strip()]
    return bool(
        len(set(rows)) == len(rows)
        and first
        and following
        and len(first.matcher.columns) == 1
        and first.matcher.columns.keys() != following.matcher.columns.keys()
        and [*first.matcher.columns.values()] == [*following.matcher.columns.values()]
    )


def _format_sheet(sheet: Any) -> str:
    """Return tab-separated text with one line per row, so that line numbers are row numbers."""
    output = io.StringIO()
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True) if sheet.start else []
    first_column = sheet.start[1] if rows else 0
    writer = csv.writer(output, delimiter="\t", lineterminator="\n")
    writer.writerows([_format_cell(cell) for cell in row[first_column:]] for row in rows)
    return unicodedata.normalize("NFC", output.getvalue())


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." else text  # so that 2.345 cannot be read as thousands
    return cell.value if isinstance(cell, CellError) else " ".join(str(cell).splitlines())


def _mark_uncalculated_cells(content: bytes) -> bytes:
    """Replace formulas that have no stored result with `_UNCALCULATED`. Calamine reads them as empty."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    replacement_count = 0
    for name, xml in members.items():
        if name.startswith(("xl/worksheets/", "content.xml")) and (b"<f" in xml or b":formula" in xml):
            for pattern, replacement in _UNCALCULATED_CELLS:
                members[name], count = pattern.subn(replacement, members[name])
                replacement_count += count
    if not replacement_count:
        return content
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, xml in members.items():
            archive.writestr(name, xml)
    return output.getvalue()


def _check_placeholder_results(content: bytes, origin: str) -> None:
    """XlsxWriter stores 0 as the result of every formula, and sets a flag that asks Excel to recalculate."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.namelist()
        if "xl/workbook.xml" not in members or b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml"):
            return
        for member in members:
            if member.startswith("xl/worksheets/") and (
                cell := _FORMULA_WITH_ZERO.search(archive.read(member))
            ):
                raise DataError(
                    f"{origin}: the formula in cell {cell[1].decode()} has not been calculated",
                    hint=_RECALCULATE_HINT,
                )
