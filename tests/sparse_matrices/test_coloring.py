"""Star colorings recover a symmetric matrix from few products."""

import numpy as np
import pytest
from scipy import sparse
from sparse_matrices.patterns import (
    PATTERNS,
    add_dense_rows,
    build_band,
    build_lattice,
    build_nested,
    draw_precision,
    shuffle_pattern,
)

from stanlite.sparse.coloring import color_pattern


@pytest.mark.parametrize("name", PATTERNS)
def test_products_recover_lower_triangle(name):
    matrix, coloring = draw_precision(PATTERNS[name], np.random.default_rng(0)), color_pattern(PATTERNS[name])
    products = np.array([matrix @ (coloring.colors == color) for color in range(coloring.color_count)])
    recovered = np.zeros(matrix.shape)
    recovered[coloring.rows, coloring.columns] = products[coloring.source_colors, coloring.source_rows]
    np.testing.assert_array_equal(recovered, sparse.tril(matrix).toarray())


@pytest.mark.parametrize(
    ("pattern", "max_count"),
    [
        (build_band(500, 0), 1),
        (build_band(500, 1), 3),
        (shuffle_pattern(build_band(500, 4)), 9),
        (add_dense_rows(build_band(500, 1), 2), 5),
        (shuffle_pattern(build_nested(7, 5)), 3),
        (build_lattice(30), 7),
    ],
)
def test_color_count(pattern, max_count):
    assert color_pattern(pattern).color_count <= max_count
