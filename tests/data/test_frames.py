"""Nulls and categorical columns in pandas, Polars, Arrow and NumPy containers."""

import datetime

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from data_helpers import read_values, write_file
from numpy.testing import assert_equal

from stanlite import DataError

NULL_COLUMNS = {"a": [1.0, 2.0], "b": [3.0, None]}
NULL_ROWS = [[1.0, 3.0], [2.0, None]]
MASKED = np.ma.array([[1, 3], [2, 4]], mask=[[0, 0], [0, 1]])
CODES = "int N; int K; array[N] int<lower=1, upper=K> y;"


@pytest.mark.parametrize(
    "matrix",
    [
        polars.DataFrame(NULL_COLUMNS),
        polars.DataFrame(NULL_COLUMNS).cast(polars.Int64).lazy(),
        polars.Series(NULL_ROWS),
        polars.Series(NULL_ROWS, dtype=polars.Array(polars.Float64, 2)),
        [polars.Series(row) for row in NULL_ROWS],
        pandas.DataFrame(NULL_COLUMNS, dtype="Float64"),
        pandas.DataFrame(NULL_COLUMNS, dtype="Int64"),
        pandas.DataFrame(NULL_COLUMNS, dtype="float64[pyarrow]"),
        pandas.DataFrame(NULL_COLUMNS, dtype="category"),
        [pandas.array(row, dtype="Float64") for row in NULL_ROWS],
        pyarrow.table(NULL_COLUMNS),
        pyarrow.array(NULL_ROWS),
        [pyarrow.array(row) for row in NULL_ROWS],
        MASKED,
        list(MASKED),
        np.ma.array([(1, 3), (2, 4)], mask=[(0, 0), (0, 1)], dtype=[("a", float), ("b", float)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_null_in_matrix_is_rejected(matrix):
    with pytest.raises(DataError, match=r"null at row 2|'X\[2, 2\]' is (null|masked)"):
        read_values("matrix[2, 2] X;", {"X": matrix})
    with pytest.raises(DataError, match=r"null|masked"):
        read_values("array[1] matrix[2, 2] X;", {"X": [matrix]})


@pytest.mark.parametrize("library", [polars.DataFrame, pandas.DataFrame, pyarrow.table])
def test_nan_in_matrix_is_kept_and_date_is_rejected(library):
    values = read_values("matrix[2, 2] X;", {"X": library({"a": [1, 2], "b": [3.0, np.nan]})})
    assert_equal(values["X"], [[1, 3], [2, np.nan]])
    with pytest.raises(DataError, match="must be a number"):
        read_values("matrix[1, 2] X;", {"X": library({"a": [1.0], "b": [datetime.date(2026, 1, 2)]})})


def make_ordered(form, values, categories):
    frame = pandas.DataFrame({"y": pandas.Categorical(values, categories, ordered=True)})
    match form:
        case "pandas":
            return frame
        case "categorical":
            return {"y": frame["y"].array}
        case "polars":
            return {"y": polars.Series(list(map(str, values)), dtype=polars.Enum(list(map(str, categories))))}
        case "arrow":
            return pyarrow.Table.from_pandas(frame)
        case "json":
            return write_file("data.json", frame.to_json(orient="table"))


@pytest.mark.parametrize("form", ["pandas", "categorical", "polars", "arrow", "json"])
@pytest.mark.parametrize("categories", [["3", "2", "1"], [10, 20, 30], [2, 1, 0], [1, 2, 3]])
def test_ordered_categorical_of_digits_is_coded_in_order(form, categories):
    source = make_ordered(form, [categories[index] for index in (0, 2, 0, 1)], categories)
    assert read_values(CODES, source) == {"N": 4, "K": 3, "y": [1, 3, 1, 2]}


def test_digits_among_unused_word_categories_are_coded_in_order():
    assert read_values(CODES, make_ordered("pandas", ["2", "1"], ["never", "1", "2"]))["y"] == [3, 2]


def test_parquet_keeps_category_order_and_nulls():
    make_ordered("pandas", ["1", "3"], ["3", "2", "1"]).to_parquet("data.parquet")
    assert read_values(CODES, "data.parquet") == {"N": 2, "K": 3, "y": [3, 1]}
    polars.DataFrame(NULL_COLUMNS).write_parquet("data.parquet")
    with pytest.raises(DataError, match="null at row 2"):
        read_values("vector[2] b;", "data.parquet")


def test_categorical_of_numbers_keeps_values_where_codes_are_not_expected():
    source = make_ordered("pandas", [0, 5], [0, 5])
    assert read_values("array[2] int<lower=0> y;", source)["y"] == [0, 5]
    assert read_values("vector[2] y;", make_ordered("pandas", [0, 5], [5, 0]))["y"] == [0, 5]


def test_numeric_labels_apply_to_new_tables():
    labels = {"K": ["3", "2", "1"]}
    assert read_values(CODES, write_file("new.csv", "y\n3\n1\n"), labels=labels)["y"] == [1, 3]
    with pytest.raises(DataError, match="unseen label '4'"):
        read_values(CODES, write_file("new.csv", "y\n4\n"), labels=labels)


def test_group_values_are_aligned_with_numeric_labels():
    rows, program = make_ordered("pandas", [3, 1], [3, 2, 1]), CODES + "vector[K] u;"
    assert read_values(program, rows, write_file("u.csv", "u\n1\n3\n2\n"))["u"] == [1, 3, 2]
    for groups in (
        write_file("u.csv", "id,u\n1,10\n2,20\n3,35\n"),
        {"u": pandas.Series([10, 20, 35], [1, 2, 3])},
    ):
        values = read_values(program, rows, groups)
        assert values["y"] == [1, 3]
        assert values["u"] == [35, 20, 10]


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize("bounds", ["", "<lower=0>", "<lower=0, upper=10>"])
def test_reordered_categories_keep_values_of_plain_integers(form, bounds):
    for values, categories in ([0, 1, 1], [1, 0]), ([10, 2, 5], [10, 2, 5]):
        assert read_values(f"array[3] int{bounds} y;", make_ordered(form, values, categories))["y"] == values
