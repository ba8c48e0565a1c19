"""A vector loop checks its unit-stride indices once, and fails as the scalar loop does."""

import itertools

import numpy as np
import pytest

from stanlite.backends import native
from stanlite.backends.native import pipeline
from stanlite.dsl import check_or_reject, independent_range
from stanlite.errors import DomainError, FatalError


def sum_window(values, start, count):
    total = 0.0
    for i in independent_range(count):
        total += values[start + i]
    return total


def sum_positive(values, count):
    total = 0.0
    for i in independent_range(count):
        check_or_reject(values[i] > 0.0, "not positive")
        total += values[i]
    return total


def evaluate_or_describe(function, *args):
    try:
        return function(*args)
    except FatalError as error:
        return error.message


def test_hoisted_check_reports_the_first_invalid_index(monkeypatch):
    assemblies = []
    monkeypatch.setattr(pipeline, "print_assembly", assemblies.append)
    vector, scalar = (
        native.compile_function(sum_window, np.ones(3), 0, 0, any_size=True, optimize=optimize)
        for optimize in (True, False)
    )
    assert "x double>" in assemblies[0]
    assert "vector.reduce.or" not in assemblies[0]
    for size, start, count in itertools.product((0, 1, 19), (-3, 0, 2, 19, 2**40), (-1, 0, 1, 17, 18, 40)):
        values = np.arange(1.0, size + 1)
        actual = evaluate_or_describe(vector, values, start, count)
        assert actual == evaluate_or_describe(scalar, values, start, count)
        if count <= 0 or 0 <= start <= size - count:
            assert actual == sum(values[start + i] for i in range(count))
        else:
            assert "out of range" in actual


def test_rejection_precedes_a_later_invalid_index():
    compiled = native.compile_function(sum_positive, np.ones(3), 0, any_size=True)
    with pytest.raises(DomainError, match="not positive"):
        compiled(-np.ones(100), 200)
