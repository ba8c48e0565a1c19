"""Delimited tables, data frames and R dumps; inferred sizes; labels."""

from pathlib import Path

import numpy as np
import pandas
import polars
import pytest
from data_helpers import write_file
from numpy.testing import assert_equal

from stanlite import DataError, Model
from stanlite.data import load_data

PROGRAM = """data { int N; int J; array[N] int<lower=1, upper=J> town; vector<lower=0>[N] net_pay;
    array[N] int<lower=0, upper=1> own; }"""
CLEAN_CSV = "town,net_pay,own\nCork,1.5,1\nBray,2000,0\nCork,0.25,1\n"
EXPECTED = {"N": 3, "J": 2, "town": [2, 1, 2], "net_pay": [1.5, 2000, 0.25], "own": [1, 0, 1]}


def read_sources(*sources, program=PROGRAM):
    return dict(Model.from_string(program, list(sources), engine="autograd").recipe.data)


def write_csv(text):
    return write_file("data.csv", text)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r").rstrip(),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", "\t").replace(".", ","),
        CLEAN_CSV.replace(",", " , "),
        CLEAN_CSV.replace("town,net_pay,own", " Town ,Net Pay,OWN"),
        "Pay survey, 2026\n\n" + CLEAN_CSV.replace("\nBray", "\n,,\n\nBray") + ",,\n",
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        '"","town","net_pay","own"\n"1","Cork","1,5",TRUE\n"2","Bray",2e+03,FALSE\n"3","Cork","0,25",1.0\n',
        CLEAN_CSV.replace("\n", ",\n"),
    ],
)
def test_table_dialects_give_equal_values(text):
    assert_equal(read_sources(write_csv(text)), EXPECTED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2000", "", "empty at line 3"),
        ("2000", "NA", "'NA' at line 3"),
        ("2000", "2_000", "'2_000' at line 3"),
        ("2000", '"2,000"', "unambiguous decimal separator.*line"),
        ("2000", "2,000", "line 3: 4 values under 3 headers"),
        ("2000", "-4", r"'net_pay\[2\]' is -4, but must be at least 0 \(data.csv, line 3\)"),
        ("Bray", "", "needs a label.*line 3"),
        ("Bray", "cork", "two spellings"),
        ("Bray", "Cork.", "two spellings"),
        ("Bray", "7", "must be a number.*'Cork' at line 2"),
        ("own\n", "own,Own \n", None),
        ("town,net_pay", "Town,TOWN", "2 columns that could be 'town'"),
        ("town,net_pay,own", "a,b,c", "no column for any of"),
        (",0\n", ",no\n", "must be a number"),
        ("Bray", "town,net_pay,own\nBray", "line 3: the header is repeated"),
    ],
)
def test_invalid_cell_or_header_is_reported(old, new, message):
    path = write_csv(CLEAN_CSV.replace(old, new))
    if message is None:
        assert_equal(read_sources(path), EXPECTED)
        return
    with pytest.raises(DataError, match=message):
        read_sources(path)


def test_point_among_decimal_commas_is_rejected():
    with pytest.raises(DataError, match=r"unambiguous decimal separator.*'2\.000' at line 3"):
        read_sources(write_csv("town;net_pay;own\nCork;1,5;1\nBray;2.000;0\n"))
    assert_equal(read_sources(write_csv("y\n1,5\n2\n"), program="data { vector[2] y; }"), {"y": [1.5, 2]})


def test_all_errors_are_reported_together():
    with pytest.raises(DataError) as caught:
        read_sources(write_csv("town,net_pay,own\nCork,x,2\n,y,0\n"))
    for fragment in (
        "'town' needs a label",
        "'x' at line 2, 'y' at line 3",
        "'own[1]' is 2",
        "array[N] int<lower=0",
    ):
        assert fragment in str(caught.value)
    with pytest.raises(DataError) as caught:
        read_sources({"N": -1, "y": [1], "s": "a"}, program="data { int<lower=0> N; vector[N] y; real s; }")
    assert [error.span.column for error in (caught.value, *caught.value.others)] == [21, 42]


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame])
def test_data_frame_is_read_as_table(frame):
    columns = {"Town": ["Cork", "Bray", "Cork"], "net pay": [1.5, 2000, 0.25], "own": [True, False, True]}
    assert_equal(read_sources(frame(columns)), EXPECTED)
    with pytest.raises(DataError, match="row 2"):
        read_sources(frame(columns | {"Town": ["Cork", None, "Cork"]}))


def test_categorical_keeps_order_and_unused_levels():
    frame = pandas.DataFrame(
        EXPECTED | {"town": pandas.Categorical(["Cork", "Bray", "Cork"], ["Naas", "Cork", "Bray"])}
    )
    assert_equal(read_sources(frame.drop(columns="J")), EXPECTED | {"J": 3, "town": [2, 3, 2]})


def test_group_table_defines_label_order():
    program = PROGRAM[:-1] + "vector[J] size; }"
    groups = write_file("towns.csv", "name,size\nCork,20\nNaas,5\nBray,3\n")
    assert_equal(
        read_sources(write_csv(CLEAN_CSV), groups, program=program),
        EXPECTED | {"J": 3, "town": [1, 3, 1], "size": [20, 5, 3]},
    )
    with pytest.raises(DataError, match="cannot match the elements of 'size'"):
        read_sources(write_csv(CLEAN_CSV), {"size": [3, 20]}, program=program)


def test_sources_are_merged():
    program = "data { int N; int K; matrix[N, K] X; real s; }"
    table, other = write_csv("x1,X_2,s\n1,2,5\n3,4,\n"), write_file("more.json", '{"s": 6}')
    assert_equal(read_sources(table, program=program), {"N": 2, "K": 2, "X": [[1, 2], [3, 4]], "s": 5})
    assert read_sources(table, {"s": 7}, program=program)["s"] == 7
    with pytest.raises(DataError, match="'s' is given by two"):
        read_sources(table, other, program=program)


def test_labels_appear_in_summary_and_arviz():
    code = (
        PROGRAM.replace("<lower=1, upper=J>", "")
        + "parameters { vector[J] a; } model { net_pay ~ normal(a[town], 1); }"
    )
    fit = Model.from_string(code, write_csv(CLEAN_CSV)).sample(seed=1)
    assert fit.summary()["a[Bray]", "mean"] == pytest.approx(2000, abs=0.1)
    assert float(fit.to_arviz().posterior["a"].sel(J="Bray").mean()) == pytest.approx(2000, abs=0.1)
    assert "a[Cork]" in fit.to_frame()


def test_r_dump_is_parsed():
    program = "data { int N; array[N] int k; matrix[2, 3] m; vector[4] v; vector[0] none; }"
    text = '"N" <-\n3L # a comment\nk <- 3:1; m <- structure(c(1, 2, 3:6), .Dim = c(2L, 3L))\n'
    text += "v = c(-Inf, 1e+06, -.5, TRUE)\nnone <- numeric(0)\n"
    expected = {"N": 3, "k": [3, 2, 1], "m": [[1, 3, 5], [2, 4, 6]], "v": [-np.inf, 1e6, -0.5, 1], "none": []}
    assert_equal(read_sources(write_file("data.R", text), program=program), expected)
    for old, new, message in (
        ("TRUE", "NA", r"'v\[4\]' is null"),
        ("3L)", "4L)", "dimensions"),
    ):
        with pytest.raises(DataError, match=message):
            read_sources(write_file("data.R", text.replace(old, new)), program=program)


def test_program_with_bom_and_crlf_is_read():
    path = write_file(
        "model.stan", "\ufeff// Gödel's café\r\nparameters { real x; }\r\nmodel { x ~ normal(1, 1); }"
    )
    assert Model(path).log_density([3]) == -2


def write_tables(**texts):
    for name, text in texts.items():
        Path(f"{name}.csv").write_text(text)
    return [f"{name}.csv" for name in texts]


def test_tables_of_groups_are_matched_by_label():
    text = """data { int N; int J; array[N] int<lower=1, upper=J> g; vector[J] u; vector[J] v; }
    parameters { vector[J] a; } model { a ~ normal(0, 1); }
    generated quantities { vector[N] both = u[g] + v[g]; }"""
    files = write_tables(rows="g\nb\na\n", one="id,u\na,1\nb,2\n", two="id,v\nb,20\na,10\n")
    fit = Model.from_string(text, files).sample()
    assert fit["both"][0].tolist() == [22, 11]
    assert fit.generate_quantities(write_tables(new="id,u\nb,4\na,3\n"))["both"][0].tolist() == [24, 13]
    with pytest.raises(DataError, match="just the known labels"):
        fit.generate_quantities(write_tables(new="id,u\nb,4\nb,3\n"))


@pytest.mark.parametrize(
    ("declared", "table", "message"),
    [
        ("matrix[N, K] X", "X0,X1,X2\n1,2,3\n", "'X0' that is out of sequence"),
        ("matrix[N, K] X", "X1,X2,X4\n1,2,3\n", "'X4' that is out of sequence"),
        ("vector[N] y", 'y\n"1,500"\n"2,250"\n900\n', "unambiguous decimal separator"),
        ("vector[N] y", "g;y\nA;1.234\nB;12.500\nA;987\n", "unambiguous decimal separator"),
        ("vector[N] y", 'y,note\n1,ok\n2,"approx\n3,ok\n', "one cell of several rows"),
        ("vector[N] y", 'y\tnote\n1\tok\n2\t"\n3\t"\n4\tok\n', "one cell of several rows"),
        ("vector[N] y", 'g\ty\na\t1\n"\t2\n"\t3\nb\t4\n', "one cell of several rows"),
        ("vector[N] y", "y\tx\n1.234\t2,5\n12\t3,25\n", "unambiguous decimal separator"),
        ("vector[N] y", "x,y,\n1,2,\n3,4,5\n", "3 values under 2 headers"),
        ("array[N] int y", "y\nyes\nno\n", "must be 0 or 1"),
        ("array[N] int<upper=K> y", "y\n1\n2a\n2b\n", "labels and numbers are mixed"),
        ("vector<lower=0>[N] y", "y\n-1\n2\n-3\n", r"invalid elements are 'y\[1\]', 'y\[3\]'"),
    ],
)
def test_ambiguous_table_is_rejected(declared, table, message):
    with pytest.raises(DataError, match=message):
        Model.from_string(f"data {{ int N; int K; {declared}; }}", write_tables(table=table))


def test_unused_column_may_be_multiline_or_unnamed():
    text = 'x,y,note,\n1,2,"one, and\nanother",\n3,4,5" nail,check\n'
    assert read_sources(write_csv(text), program="data { vector[2] y; }")["y"].tolist() == [2, 4]


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    "series",
    [
        polars.Series("y", [1.0, None]),
        pandas.Series([1.0, None], dtype="Float64", name="y"),
        pandas.Series(pandas.to_datetime(["2020-01-01", "2020-01-02"]).as_unit("ns"), name="y"),
        pandas.Series(pandas.to_timedelta([1, 2], "D").as_unit("ns"), name="y"),
    ],
)
def test_nulls_and_times_are_rejected(series, as_frame):
    with pytest.raises(DataError, match="must be a number"):
        read_sources(series.to_frame() if as_frame else {"y": series}, program="data { vector[2] y; }")


@pytest.mark.parametrize("form", ["series", "frame", "key", "lazy"])
def test_group_values_are_aligned_by_index_or_key(form):
    rows, u = pandas.DataFrame({"g": pandas.Categorical(list("aab"))}), pandas.Series([20, 10], ["b", "a"])
    key = {"g": ["b", "a"], "u": [20, 10]}
    groups = {
        "series": {"u": u},
        "frame": u.to_frame("u"),
        "key": pandas.DataFrame(key),
        "lazy": polars.LazyFrame(key),
    }[form]
    data = read_sources(rows, groups, program="data { int J; array[3] int<upper=J> g; vector[J] u; }")
    assert data["u"][data["g"] - 1].tolist() == [10, 10, 20]


def test_r_matrix_with_dimnames_is_read():
    Path("x.R").write_text('X <- structure(1:4, .Dim=c(2L, 2L), .Dimnames=list(NULL, c("a)", "b")))')
    text = "data { matrix[2, 2] X; } generated quantities { real x = X[1, 2]; }"
    assert Model.from_string(text, "x.R").sample()["x"][0] == 3


def test_ordinal_labels_require_order():
    text = """data { int N; int K; array[N] int<lower=1, upper=K> y; } parameters { ordered[K - 1] c; }
    model { for (n in 1:N) y[n] ~ ordered_logistic(0, c); }"""
    grades = ["low", "high", "medium"]
    with pytest.raises(DataError, match="'y' is ordinal, but has unordered"):
        Model.from_string(text, {"y": grades}, engine="autograd")
    categorical = pandas.Series(pandas.Categorical(grades, ["low", "medium", "high"]))
    model = Model.from_string(text, {"y": categorical}, engine="autograd")
    assert model.recipe.data["y"].tolist() == [1, 3, 2]
    assert model.notices == ["the labels of K are coded as low = 1, medium = 2, high = 3"]


GROUP_PROGRAM = "data { int N; int J; array[N] int<lower=1, upper=J> g; vector[J] u; }"
GROUP_CODES = {"g": [1, 3, 2, 3]}


@pytest.mark.parametrize("key", ["g", "code"])
def test_groups_with_numeric_codes_must_be_in_order(key):
    rows = write_file("rows.csv", "g\n1\n3\n2\n3\n")
    assert_equal(
        read_sources(rows, write_csv(f"{key},u\n1,10\n2,20\n3,30\n"), program=GROUP_PROGRAM)["u"],
        [10, 20, 30],
    )
    with pytest.raises(DataError, match=r"out of order|numbered 3, 1, 2"):
        read_sources(rows, write_csv(f"{key},u\n3,30\n1,10\n2,20\n"), program=GROUP_PROGRAM)


def test_index_of_codes_must_be_sorted():
    u = pandas.Series([30.0, 10.0, 20.0], index=[3, 1, 2], name="u")
    assert_equal(read_sources(GROUP_CODES, {"u": u.sort_index()}, program=GROUP_PROGRAM)["u"], [10, 20, 30])
    for source in {"u": u}, u.to_frame(), u.reset_index():
        with pytest.raises(DataError, match="numbered 3, 1, 2"):
            read_sources(GROUP_CODES, source, program=GROUP_PROGRAM)


def test_variable_that_permutes_codes_is_not_a_key():
    assert_equal(read_sources(GROUP_CODES, write_csv("u\n3\n1\n2\n"), program=GROUP_PROGRAM)["u"], [3, 1, 2])


@pytest.mark.parametrize("index", [None, ["a", "b", "c"]])
@pytest.mark.parametrize("x", ["vector[N]", "matrix[N, 1]"])
def test_series_in_different_orders_are_not_paired(index, x):
    program = f"data {{ int N; {x} x; vector[N] y; }}"
    frame = pandas.DataFrame({"x": [1.0, 2.0, 3.0], "y": [4.0, 5.0, 6.0]}, index)
    columns, reversed_frame = "x" if x.startswith("vector") else ["x"], frame[::-1]
    assert_equal(
        read_sources({"x": reversed_frame[columns], "y": reversed_frame.y}, program=program)["y"], [6, 5, 4]
    )
    with pytest.raises(DataError, match="different orders"):
        read_sources({"x": frame[columns], "y": reversed_frame.y}, program=program)


VECTOR_PROGRAM = "data { int N; vector[N] y; }"


@pytest.mark.parametrize("text", ["y\n1\n3\n\n\n", "y\r\r\n1\r\r\n3\r\r\n", "Title\n\ny\n1\n3"])
def test_single_column_ignores_surrounding_empty_lines(text):
    assert_equal(read_sources(write_csv(text), program=VECTOR_PROGRAM)["y"], [1, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('y\n1\n""\n3\n', "line 3: the only column"),
        ("Title\ny\n1\n\n3\n", "line 4: the only column"),
        ('y\n1\n3\n""\n', "line 4: the only column"),
        ('y\r\r\n1\r\r\n""\r\r\n3\r\r\n', "line 5: the only column"),
        ("id,y\na,1\n#b,100\nc,3\n", "line 3: this row looks commented out"),
        ("y\n1\n#DIV/0!\n3\n", "must be a number"),
        ("y\n1\n#N/A\n3\n", "must be a number"),
    ],
)
def test_non_data_row_is_rejected(text, message):
    with pytest.raises(DataError, match=message):
        read_sources(write_csv(text), program=VECTOR_PROGRAM)


def test_notices_are_logged(caplog):
    read_sources(write_csv("g\n10\n20\n"), program="data { int N; int J; array[N] int<lower=1, upper=J> g; }")
    assert caplog.messages == ["Notice: J is not given, so it is taken as 20, the largest of g"]


def test_load_lists_unmatched_headers_and_keys():
    sources = [
        write_csv("X1,X2,dosee,\n1,2,3,\n"),
        pandas.DataFrame({"Y": [1], "note": ["a"]}),
        {"z": 1, "t.1": 2},
    ]
    assert load_data(sources, ["X", "dose", "y", "t"]).unmatched == ["dosee", "note", "z"]
