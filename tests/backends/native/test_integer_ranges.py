"""The range of an integer minimum or maximum bounds the loops that it counts."""

import numpy as np
import pytest

from stanlite.backends.native import pipeline
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.runtime.abi import infer_type


def fill_minimum(counts, values):
    for index in range(min(counts[0], len(values))):
        values[index] = 1.0


def fill_clamped(counts, values):
    for index in range(max(3, min(7, counts[0]))):
        values[index] = 1.0


@pytest.mark.parametrize(("function", "expected"), [(fill_minimum, 100), (fill_clamped, 7)])
def test_minimum_bounds_a_trip_count(function, expected):
    types = infer_type((np.ones(1, np.int64), np.ones(100)), False)
    main = pipeline.lower_function(function, types, None)[0]
    (loop,) = (op for op in main.body.ops if op.code is opcodes.FOR)
    assert loop.args[0].high == expected
