"""Rows of totals are rejected, and data that satisfy the same arithmetic by chance are not."""

import numpy as np
import pandas
import pytest
from data_helpers import read_values, write_file

from stanlite import DataError
from stanlite.data import load_data

PROGRAM = "int N; vector[N] y;"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("g,y A,1 B,2 A,3 Total,6", "line 5: this row is the sum of line 2 to line 4"),
        ("g,y A,1 B,2 A,3 Total,6 SD,1", "line 5"),
        ("g,y Cork,12 Bray,30 Galway,8 合計,50", "line 5"),
        ("g;y a;1,5 b;3 c;5 Summe;9,5", "line 5"),
        ("g,y a,-1.25 b,3.5 c,-0.75 d,0.3 ,1.8", "line 6"),
        ("g,y Cork,-1.27 Bray,3.51 Galway,-0.75 Sligo,0.32 Gesamt,1.81", "line 6"),
        ("x,y 1.5,2 3,4.5 5,6 9.5,12.5", "line 5"),
        ("id,y 1,4 2,2 3,7 Yhteensä,13", "line 5"),
        ("g,y All,61.1 a,10.2 b,20.4 c,30.5", "line 2: this row is the sum of line 3 to line 5"),
        ("g,y a,10.2 b,20.4 c,30.4 d,5.1 Total,66.2", "line 6"),  # of unrounded addends
        ("g,y a,1.5 b,3 c,5 Moyenne,3.166667", "line 5: this row is the mean"),
        ("g,y A,1.5 A,2.2 Sub,3.7 B,4.1 B,0.3 Sub,4.4", "line 4"),
        ("g,y Al,28 Bo,8 Cy,-3 Di,7 Ed,-1 Flo,1 Gus,18 Hal,12 Average,8.75", "line 10: this row is the mean"),
        ("g,y Cork,3 Dublin,1 Galway,2 Total,6", "line 5"),
        ("g,y Alice,1 Bob,0 Carol,1 Dave,0 Total,2", "line 6"),
        ("g,y Al,2.8 Bo,-1.8 Cy,-3.1 Di,0.7 Ed,-1.2 Total,-2.6", "line 7"),
        ("y,note 3,ok 1,ok 2,ok 6,", "line 5"),
        ("g,x,y Al,310,12 Bo,1200,45 Cy,220,9 Di,80,4 Total,1815,72", "line 6"),  # of a deleted row too
    ],
)
def test_summary_row_is_rejected(rows, message):
    with pytest.raises(DataError, match=message):
        read_values(PROGRAM, write_file("data.csv", rows.replace(" ", "\n")))


@pytest.mark.parametrize(
    "rows",
    [
        "y 1 2 3",
        "y 0 0 0 0",
        "y 0 1 0 0 1",
        "y 1 -1 2 -2 0",
        "y 1 2 3 6",
        "y 10 20 30",
        "y 1 1 2 4 8 16 32 64",
        "y 1 2 4 8 16 32 64 128 256",
        "y 0.1 0.2 0.4 0.8 1.6 3.2",
        "y 2.5 2.5 2.5 2.5",
        "x,y 1,2 2,4 3,6",
        "x,y 0.5,10 1.0,20 1.5,30",
        "g,y a,1 b,2 c,3 d,4 e,10",
        "run,x,z,y 1,150.5,20.25,3.17 2,170.7,20.25,4.1 3,150.5,40.75,5.3 4,170.7,40.75,7.7 ,160.6,30.5,5.9",
        "g,y Cork,1 Bray,2 Total,7",
        "g,y Cork,0 Bray,0 Cork,0 Galway,0",
    ],
)
def test_coincidence_is_accepted(rows):
    expected = [float(row.split(",")[-1]) for row in rows.split()[1:]]
    assert read_values(PROGRAM, write_file("data.csv", rows.replace(" ", "\n")))["y"] == expected


def test_random_tables_are_rejected_only_with_totals():
    rng = np.random.default_rng(1)
    for _ in range(200):
        count = rng.integers(8, 40)
        columns = [
            rng.poisson(3, count),
            rng.normal(0, 5, count).round(2),
            rng.lognormal(size=count).round(1),
        ]
        values = np.column_stack(columns)[:, : rng.integers(1, 4)]
        text = (
            ",".join("yxz"[: values.shape[1]]) + "\n" + "".join(",".join(map(str, x)) + "\n" for x in values)
        )
        assert "y" in load_data(write_file("data.csv", text), ["y"])
        with pytest.raises(DataError, match=f"line {count + 2}: this row is the sum"):
            load_data(write_file("data.csv", text + ",".join(map(str, values.sum(0)))), ["y"])


def test_mean_under_many_numbered_rows_is_rejected():
    values = np.random.default_rng(0).normal(size=3000).round(2)
    rows = "".join(f"{index},{value}\n" for index, value in enumerate(values))
    with pytest.raises(DataError, match="line 3002: this row is the mean"):
        load_data(write_file("data.csv", f"id,y\n{rows}Mean,{values.mean():.2f}"), ["y"])


def test_named_rows_are_rarely_rejected_without_a_summary():
    rng, rejected_count = np.random.default_rng(2), 0
    for _ in range(100):
        values = rng.normal(0, 5, 12).round(2)
        rows = "".join(f"site {name},{value}\n" for name, value in zip("abcdefghijkl", values))
        for summary in values.sum(), values.mean():
            with pytest.raises(DataError):
                load_data(write_file("data.csv", f"g,y\n{rows}All,{summary:.2f}"), ["y"])
        try:
            load_data(write_file("data.csv", f"g,y\n{rows}"), ["y"])
        except DataError:
            rejected_count += 1
    assert rejected_count <= 3


def test_summary_row_is_rejected_in_every_kind_of_table():
    columns = {"g": ["a", "b", "c", "All"], "y": [12.5, 30.25, 41, 83.75]}
    frame = pandas.DataFrame(columns)
    frame.to_json("data.json", orient="records")
    frame.to_parquet("data.parquet")
    for source in "data.json", "data.parquet", frame, frame.set_index("g"):
        with pytest.raises(DataError, match="row 4: this row is the sum"):
            read_values(PROGRAM, source)
    assert read_values(PROGRAM, columns)["y"] == columns["y"]
