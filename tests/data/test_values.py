"""Conversion of values to their declared types, and errors that name the invalid element."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stanlite import DataError, Model


def read_back(declared, value):
    code = f"data {{\n{declared} v; }} generated quantities {{ {declared} copy = v; }}"
    return Model.from_string(code, value, engine="autograd").constrain([], generated=True)


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("vector[5]", ["NaN", "inf", "-Inf", "+Infinity", 1], [np.nan, np.inf, -np.inf, np.inf, 1]),
        ("array[2] int", [True, False], [1, 0]),
        ("array[3] int", range(3), [0, 1, 2]),
        ("array[2] int", np.array([-(2**31), 2**31 - 1]), [-(2**31), 2**31 - 1]),
        ("int", np.float32(3), 3),
        ("real", 10**30, 1e30),
        ("real", -(10**400), -np.inf),
        ("matrix[2, 2]", np.arange(8).reshape(2, 4)[::-1, ::2], [[4, 6], [0, 2]]),
        ("matrix[2, 2]", [np.array([1, 2]), (3, "inf")], [[1, 2], [3, np.inf]]),
        ("vector[2]", np.array([1, 2.5], object), [1, 2.5]),
        ("matrix[1, 1]", 4, [[4]]),
        ("matrix[2, 0]", [], np.empty((2, 0))),
        ("complex", [1, 2], 1 + 2j),
        ("complex_vector[2]", [1j, [2, 3]], [1j, 2 + 3j]),
        ("complex_vector[0]", [], np.empty(0)),
    ],
)
def test_valid_values_are_converted(declared, value, expected):
    copy = read_back(declared, {"v": value, "unused": None})["copy"]
    assert np.shape(copy) == np.shape(expected)
    assert_array_equal(copy, expected)


@pytest.mark.parametrize(
    "value",
    [
        {"v": [{"1": 1, "2": {"1": [2], "2": 3}}, {"1": 4, "2": {"1": [5], "2": 6}}]},
        {"v": [(1, ([2], 3)), (4, ([5], 6))]},
        {"v.1": [1, 4], "v.2.1": [[2], [5]], "v.2.2": [3, 6]},
    ],
)
def test_tuple_forms_are_equivalent(value):
    values = read_back("array[2] tuple(int, tuple(vector[1], real))", value)
    assert [value.tolist() for value in values.values()] == [[1, 4], [[2], [5]], [3, 6]]


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("array[2, 2] int", [[1, 2], [3.5, 4]], "'v[2, 1]' is 3.5, but must be an integer"),
        ("int", "NaN", "'v' is nan, but must be an integer"),
        ("int", 2**31, "'v' is 2147483648, but an int must be between"),
        ("int<lower=0, upper=1>", 2, "'v' is 2, but must be at most 1"),
        ("matrix<lower=0>[2, 2]", [[1, -3], [1, 1]], "'v[1, 2]' is -3, but must be at least 0"),
        ("vector<lower=[0, 5]'>[2]", [1, 2], "'v[2]' is 2, but must be at least 5"),
        ("vector<upper=0>[2]", [0, "nan"], "'v[2]' is nan"),
        ("array[3] simplex[2]", [[1, 0], [0, 1], [1, 1]], "'v[3]' sums to 2"),
        ("vector[2]", [1, None], "'v[2]' is null"),
        ("vector[2]", ["1", "2"], "'v[1]' is '1', but must be a number"),
        ("vector[2]", [1, 2j], "'v[2]' is 2j"),
        ("vector[2]", [1, [2]], "'v[2]' is a list of 1"),
        ("vector[2]", np.ma.array([1, 2], mask=[0, 1]), "'v[2]' is masked"),
        ("real", {"1": 2}, "'v' is an object"),
        ("real", [1, 2], "declared with a single number, but is given size 2"),
        ("vector[2]", 1, "declared with size 2, but is given a single number"),
        ("matrix[2, 2]", [[1, 2], [3]], "'v[1]' is a list of 2, but 'v[2]' is a list of 1"),
        ("matrix[2, 1]", [[1, 2]], "transpose"),
        ("complex", 1, "[real, imaginary]"),
        ("tuple(int, int)", {"1": 1}, "'v' must be a tuple"),
        ("array[2] tuple(int, int)", [(1, 2)], "'v' must be a list of 2"),
        ("array[2] tuple(int, real<lower=0>)", [(1, 2), (3, -4)], "'v.2[2]' is -4"),
    ],
)
def test_invalid_value_is_reported_with_its_index(declared, value, message):
    with pytest.raises(DataError) as caught:
        read_back(declared, {"v": value})
    assert message in str(caught.value)
    assert caught.value.span.line == 2


def test_missing_variable_is_rejected_unless_empty():
    with pytest.raises(DataError, match=r"(?s)no value is given for 'v'.*'V' is given"):
        read_back("real", {"V": 1})
    assert read_back("array[0] vector[2]", None)["copy"].shape == (0, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"v": 1, "v": 2}', 'duplicate key "v"'),
        (b"[1]", "one JSON object"),
        (b'{\n"v": 1,}', "not valid JSON.* line 2"),
        (b"", "not valid JSON"),
        (b'{"\xe9": 1}', "not UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"v": ' + b"[" * 100 + b"]" * 100 + b"}", "levels of lists"),
        (None, "cannot read"),
    ],
    ids=range(8),
)
def test_invalid_json_file_is_rejected(content, message, tmp_path):
    path = tmp_path / "data.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_back("real", path)


def test_json_accepts_unquoted_non_finite_values(tmp_path):
    (tmp_path / "data.json").write_text('\ufeff{"v": [NaN, Infinity, -Infinity]}', encoding="utf-8")
    assert_array_equal(read_back("vector[3]", str(tmp_path / "data.json"))["copy"], [np.nan, np.inf, -np.inf])


def test_data_must_be_a_mapping_or_a_path():
    with pytest.raises(DataError, match="or the path of a file, not 1"):
        read_back("real", [1])
