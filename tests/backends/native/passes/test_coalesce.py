"""Coalescing removes only the copies whose source and destination can share memory."""

import numpy as np
import pytest

from stanlite.backends import native
from stanlite.backends.native import pipeline
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import walk_ops
from stanlite.backends.native.passes.coalesce import coalesce_copies
from stanlite.backends.native.passes.simplify import simplify_function
from stanlite.backends.native.runtime.abi import infer_type
from stanlite.density.interface import evaluate_density
from stanlite.dsl import copy, full, sum_over_indices, tabulate

SIZE = 40
GRID = np.add.outer(np.arange(SIZE), 2.0 * np.arange(SIZE))


def make_matrix(x):
    """Return x[0] * GRID, by loops that cannot be fused with a copy."""
    matrix = tabulate(lambda i, j: x[0] * (i + 2.0 * j), (SIZE, SIZE))
    matrix[0, 0] = 0.0
    return matrix


def sum_products(a, b):
    return sum_over_indices(lambda i, j: a[i, j] * b[SIZE - 1 - i, j], (SIZE, SIZE))


def add_chain_of_copies(x, target):
    first = copy(make_matrix(x))
    first[1, 1] = 2.0 * first[1, 1]
    second = copy(first)
    target += sum_products(second, second)


def add_source_read_later(x, target):
    source = make_matrix(x)
    result = copy(source)
    result[1, 1] = 2.0 * result[1, 1]
    target += sum_products(source, result)


def add_source_read_earlier(x, target):
    source = make_matrix(x)
    target += sum_products(source, source)
    result = copy(source)
    result[1, 1] = 2.0 * result[1, 1]
    target += sum_products(result, result)


def add_repeated_copy(x, target):
    source = make_matrix(x)
    for _ in range(2):
        result = copy(source)
        result[1, 1] = 2.0 * result[1, 1]
        target += sum_products(result, result)


def add_transposed_copy(x, target):
    result = full((SIZE, SIZE), 0.0)
    result[...] = make_matrix(x).T
    target += sum_products(result, result)


def add_partial_copy(x, target):
    result = full((SIZE, SIZE), 0.0)
    result[:, :30] = make_matrix(x)[:, :30]
    target += sum_products(result, result)


EDITED, PARTIAL = GRID * (1 + np.diag(np.arange(SIZE) == 1)), GRID * (np.arange(SIZE) < 30)


@pytest.mark.parametrize(
    ("function", "removed_count", "pairs"),
    [
        (add_chain_of_copies, 2, [(EDITED, EDITED)]),
        (add_source_read_later, 0, [(GRID, EDITED)]),
        (add_source_read_earlier, 0, [(GRID, GRID), (EDITED, EDITED)]),
        (add_repeated_copy, 0, [(EDITED, EDITED)] * 2),
        (add_transposed_copy, 0, [(GRID.T, GRID.T)]),
        (add_partial_copy, 0, [(PARTIAL, PARTIAL)]),
    ],
)
def test_removed_buffers_and_gradient(function, removed_count, pairs):
    main = pipeline.lower_density(function, 1, infer_type((), False), None)
    simplify_function(main)
    buffers = {op for op in walk_ops(main.body.ops) if op.code is opcodes.ALLOC}
    coalesce_copies(main)
    assert len(buffers - set(walk_ops(main.body.ops))) == removed_count
    value, gradient = evaluate_density(native.NativeDensity(function, 1).create_evaluator(), np.array([0.5]))
    coefficient = sum(np.sum(a * b[::-1]) for a, b in pairs)
    np.testing.assert_allclose([value, *gradient], [0.25 * coefficient, coefficient], rtol=1e-14)
