"""Every file format and encoding gives the same values as a clean CSV file."""

import bz2
import datetime
import gzip
import lzma
import random
import subprocess
import sys

import numpy as np
import pandas
import polars
import pyarrow
import pytest
import xlsxwriter
from data_helpers import XY, read_values, write_file

from stanlite import DataError, Model, StanliteError

EXPECTED = {"N": 3, "x": [1.5, 3, 5], "y": [2, 4.5, 6]}
COLUMNS = {"x": [1.5, 3.0, 5.0], "y": [2.0, 4.5, 6.0]}
CSV = "x,y\n1.5,2\n3,4.5\n5,6\n"
JSON = '{"x": [1.5, 3, 5], "y": [2, 4.5, 6]}'
ROWS = [["x", "y"], [1.5, 2], [3, 4.5], [5, 6]]
GROUPS = "int N; int J; array[N] int<lower=1, upper=J> g; vector[J] u;"
MATRIX = "int N; int K; matrix[N, K] X;"


@pytest.mark.parametrize(
    "text",
    [
        "   x    y\n 1.5  2.0\n 3.0  4.5\n 5.0  6.0\n",
        "x y \n1,5 2\n3 4,5\n5 6",
        '"x" "y"\n"1" 1.5 2\n"7" 3 4.5\n"9" 5 6\n',
        '"x","y"\n"a",1.5,2\n"b",3,4.5\n"c",5,6\n',
        "x\ty\nMazda\t1.5\t2\nFiat\t3\t4.5\nVolvo\t5\t6\n",
        JSON,
        '[{"x": 1.5, "y": 2}, {"x": 3, "y": 4.5}, {"x": 5, "y": 6}]',
        "     x    y\n0  1.5  2.0\n1  3.0  4.5\n2  5.0  6.0",
        '"note" "x" "y"\n"1" "a, b" 1.5 2\n"2" "c d" 3 4.5\n"3" "" 5 6\n',
        "# x y\n1.5e+00 2\n3 4.5\n5 6\n",
        "# x,y\n1.5,2\n3,4.5\n5,6\n",
        "#,x,y\n1,1.5,2\n2,3,4.5\n3,5,6\n",
        "# x and y\n" * 200 + CSV,
        "# x,y\n" + CSV,
        "N samples of x and y\n" + CSV,
        "x against y\nx y\n1.5 2\n3 4.5\n5 6\n",
        "x,y\n1.5,2\n# second day, recalibrated\n3,4.5\n5,6\n# end\n",
        "x y\n1.5 2\n# day 2\n3 4.5\n5 6\n",
        CSV.replace("x,y", "X (cm),y [kg/m2]"),
        "x,y (sd),Y\n1.5,0,2\n3,0,4.5\n5,0,6\n",
    ],
)
def test_text_layout_is_read(text):
    assert read_values(XY, write_file("data.txt", text)) == EXPECTED


def test_single_column_with_row_names_is_read():
    path = write_file("data.txt", '"y"\n"1" 1.5\n"2" 4\n')
    assert read_values("vector[2] y;", path) == {"y": [1.5, 4]}


@pytest.mark.parametrize(
    ("declarations", "text", "message"),
    [
        (XY, "x,y\n", "a header but no rows"),
        (XY, "x y z\n1 2 3\n4 5\n", "line 3: 2 values under 3 headers"),
        (XY, "x,y\n1,5,2\n2,5,4\n", "line 2: 3 values under 2 headers"),
        (XY, "x,y\n1,2\n# 3,4\n5,7\n8,3\n", "line 3: this row looks commented out"),
        (XY, "id,x,y\na,1,2\n#b,3,4\n#c,5,7\n", "line 3: this row looks commented out"),
        (XY, "x\ty\n1\t2.5\t9\n2\t3.5\t8\n", "line 2: 3 values under 2 headers"),
        (XY, " x y\n 1 2.5 9\n 2 3.5 8\n", "line 2: 3 values under 2 headers"),
        (XY, "X,dose,y\n1,0.5,2\n2,0.1,4\n", "row numbers"),
        (XY, "x (cm),x (in),y\n1,2,3\n", "2 columns that could be 'x'"),
        (MATRIX, "X1,X2,X2\n1,2,3\n", "2 columns that could be 'X2'"),
        (XY, CSV.encode("utf-16-le"), "byte-order mark"),
    ],
)
def test_ambiguous_text_is_rejected(declarations, text, message):
    with pytest.raises(DataError, match=message):
        read_values(declarations, write_file("data.csv", text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_labels_survive_encoding(encoding):
    rng = random.Random(encoding)
    words = ["café", "München", "€ zone", "°C", "µg", "Ñ", "ß", "“a”", "ÅÄÖ", "plain"]
    words += [] if encoding == "cp1252" else ["Łódź", "東京", "Москва"]
    for _ in range(15):
        labels = rng.sample(words, rng.randint(1, 3))
        text = f"{rng.choice(words)},g\r\n" + "".join(f"a,{label}\r\n" for label in labels)
        path = write_file("data.csv", text.encode(encoding))
        model = Model.from_string("data { int N; array[N] int g; }", path, engine="autograd")
        assert set(model._bound.info.labels["g"]) == set(labels)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
@pytest.mark.parametrize(("name", "text"), [("data.csv", CSV), ("data.json", JSON)])
def test_compressed_file_is_read(suffix, module, name, text):
    content = module.compress(text.encode("utf-16"))
    assert read_values(XY, write_file(f"{name}.{suffix}", content)) == EXPECTED
    with pytest.raises(DataError, match="cannot read"):
        read_values(XY, write_file(f"{name}.{suffix}", content[:-9]))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("d.csv.zip", "to_csv"),
        ("d.parquet", "to_parquet"),
        ("d.feather", "to_feather"),
        ("d.xlsx", "to_excel"),
    ],
)
def test_pandas_export_is_read(name, method):
    getattr(pandas.DataFrame(COLUMNS), method)(name)
    assert read_values(XY, name) == EXPECTED


@pytest.mark.parametrize("index", [None, [1, 2, 3], ["c", "a", "b"]])
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "lines"])
def test_pandas_json_is_read(orient, index):
    name, options = ("d.jsonl", {"orient": "records", "lines": True}) if orient == "lines" else ("d.json", {})
    pandas.DataFrame(COLUMNS | {"note": ["a", None, "b"]}, index).to_json(
        name, **{"orient": orient} | options
    )
    assert read_values(XY, name) == EXPECTED
    pandas.DataFrame(COLUMNS | {"y": [1, None, 2]}, index).to_json(name, **{"orient": orient} | options)
    with pytest.raises(DataError, match="null at row 2"):
        read_values(XY, name)


def test_json_tuple_is_not_taken_for_a_table():
    path = write_file("data.json", '{"t": {"1": 4, "2": 5}}')
    assert read_values("tuple(int, real) t;", path) == {"t.1": 4, "t.2": 5}
    assert read_values("vector[2] t;", path) == {"t": [4, 5]}


def test_jsonlite_output_is_read():
    text = '{"N":[2],"s":[0.5],"X":[{"a":1,"b":2,"_row":"p"},{"a":3,"b":-Inf,"_row":"Inf"}]}'
    values = read_values(MATRIX + "real s;", write_file("data.json", text))
    assert values == {"N": 2, "K": 2, "X": [[1, 2], [3, -np.inf]], "s": 0.5}


def test_matrix_rows_may_be_cells():
    records = write_file("data.json", '[{"X": [1, 2]}, {"X": [3, 4]}]')
    columns = {"X": [[1, 2], [3, 4]]}
    for source in records, polars.DataFrame(columns), pandas.DataFrame(columns), pyarrow.table(columns):
        assert read_values(MATRIX, source)["X"] == [[1, 2], [3, 4]]


def test_numpy_containers_are_read():
    table = np.array([(1.5, 2, b"b"), (3, 4.5, b"a"), (5, 6, b"b")], [("x", "f8"), ("Y", "f4"), ("g", "S1")])
    np.save("table.npy", table)
    np.savez("nested.npz", table=table)
    np.savez_compressed("arrays.npz", N=3, g=["b", "a", "b"], **COLUMNS)
    for source in table, table.view(np.recarray), "table.npy", "nested.npz", "arrays.npz":
        assert read_values(XY + "array[N] int g;", source) == EXPECTED | {"g": [2, 1, 2]}


def test_pickles_are_never_loaded():
    np.savez("data.npz", x=np.array([1, None], object))
    pandas.DataFrame(COLUMNS).to_pickle("data.pkl")
    for name in "data.npz", "data.pkl":
        with pytest.raises(DataError, match="cannot read"):
            read_values(XY, name)


def write_workbook(sheets, hidden=()):
    """A tuple is a formula and its cached result."""
    with xlsxwriter.Workbook("data.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            if name in hidden:
                sheet.hide()
            for row_index, row in enumerate(rows):
                for index, cell in enumerate(row, 1):
                    if isinstance(cell, tuple):
                        sheet.write_formula(row_index, index, cell[0], None, cell[1])
                    else:
                        sheet.write(row_index, index, cell)
    return "data.xlsx"


def test_workbook_with_title_formulas_and_other_sheets_is_read():
    date = datetime.date(2026, 1, 2)
    rows = [["Survey of x and y"], [], ["x", "y", "day"], [1.5, 2, date], [("=B4*2", 3), "4.5"], [5, 6, date]]
    codebook = [["name", "meaning"], ["x", "dose"], ["y", "response"]]
    sheets = {"Notes": [["Collected in May"]], "Codebook": codebook, "Data": rows, "Old": ROWS, "Empty": []}
    assert read_values(XY, write_workbook(sheets, hidden=["Old"])) == EXPECTED


def test_typed_numbers_are_not_ambiguous():
    path = write_workbook({"A": [["teeth", "y"], ["11,12", 2.345], ["21", 3.111]]})
    assert read_values("vector[2] y;", path) == {"y": [2.345, 3.111]}


def test_formula_without_stored_result_is_rejected_only_where_it_is_read():
    path = write_workbook({"A": [["x", "y", "z"], [1.5, 2, ("=1", "")], [3, 4.5, ("=2", "")], [5, 6]]})
    assert read_values(XY, path) == EXPECTED
    path = write_workbook({"A": [*ROWS, [("=1/3", ""), ("=2/3", "")]]})
    with pytest.raises(DataError, match="line 5: the formula for 'x' has not been calculated"):
        read_values(XY, path)


def test_workbook_sheets_are_combined():
    sheets = {"Rows": [["g"], ["a"], ["b"], ["a"]], "Groups": [["g", "u"], ["b", 20], ["a", 10]]}
    assert read_values(GROUPS, write_workbook(sheets)) == {"N": 3, "J": 2, "g": [2, 1, 2], "u": [20, 10]}


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"May": ROWS, "June": ROWS}, "sheet 'May' and data.xlsx, sheet 'June'"),
        ({"A": [*ROWS, [datetime.date(2026, 1, 2), 1]]}, "'2026-01-02' at line 5"),
        ({"A": [*ROWS, [("=1/0", "#DIV/0!"), 1]]}, "'#DIV/0!' at line 5"),
        ({"A": [*ROWS, [None, 1]]}, "empty at line 5"),
        ({"A": [*ROWS, ["=B2*3", 1]]}, "cell B5 has not been calculated"),
        ({"A": [*ROWS, [("=SUM(B2:B4)", 9.5), ("=SUM(C2:C4)", 12.5)]]}, "line 5: this row is the sum"),
        ({"A": [["a", "b"], [1, 2]]}, "no column for any of"),
    ],
)
def test_ambiguous_workbook_is_rejected(sheets, message):
    with pytest.raises(DataError, match=message):
        read_values(XY, write_workbook(sheets))


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("d.xlsx", "python_calamine", "excel"), ("d.parquet", "pyarrow", "parquet")]
)
def test_missing_library_names_its_extra(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(StanliteError, match=rf"\[{extra}\]"):
        read_values(XY, write_file(name, ""))


def test_json_imports_no_other_reader():
    code = "import sys, stanlite.data as d; d.load_data('d.json', ['x']); print(*sys.modules)"
    write_file("d.json", JSON)
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"charset_normalizer", "pyarrow", "python_calamine", "pandas", "gzip"} & set(modules.split())


@pytest.mark.parametrize(
    "text",
    [
        "x <-\nc(first = 1.5, `a b` = 3, c = 5)\ny <-\nstructure(c(2, 4.5, 6), tsp=c(1, 3, 1), class='ts')",
        'd <-\nstructure(list(x = c(1.5, 3, 5), y = c(2, 4.5, 6), s = c("a\\"", NA, "#")),'
        " class = 'data.frame', row.names = c(NA, \n-3L))",
        'structure(list(c(1.5, 3, 5), c(2, 4.5, 6)), .Names = c("x", "y"), class = "data.frame")',
        "stan_data <-\nlist(N = 3L, x = c(0x1.8p+0, 3, 5), y = c(2, 4.5, 6), other = NULL)",
    ],
)
def test_r_objects_are_read(text):
    assert read_values(XY, write_file("data.R", text)) == EXPECTED


def test_r_factor_and_names_are_aligned():
    text = """g <- structure(c(2L, 1L, 2L), levels = c("low", "high"), class = "factor")
    u <- c(high = 20, low = 10)
    X <- structure(1:4, dim = c(2L, 2L), dimnames = list(c("low", "high"), c("p", "q")), assign = 0:1)
    z <- structure(c(1L, 2L, 2L), .Label = c("0", "1"), class = "factor")"""
    values = read_values(GROUPS + "matrix[J, 2] X; array[N] int<lower=0> z;", write_file("data.R", text))
    assert [values["u"][code - 1] for code in values["g"]] == [20, 10, 20]
    assert [values["X"][code - 1] for code in values["g"]] == [[2, 4], [1, 3], [2, 4]]
    assert values["z"] == [0, 1, 1]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("c(1, NA)", "null"),
        ('structure(c(19000, 19001), class = "Date")', "must be a number"),
        ('structure(c(1L, 3L), levels = c("a", "b"), class = "factor")', "factor codes from 1 to 2"),
        ("rnorm(2)", "found 'rnorm'"),
        ("double(1e12)", "a length of less than"),
    ],
)
def test_invalid_r_value_is_rejected(value, message):
    with pytest.raises(DataError, match=message):
        read_values("vector[2] y;", write_file("data.R", f"y <- {value}"))
