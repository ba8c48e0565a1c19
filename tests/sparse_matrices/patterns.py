"""Symmetric sparsity patterns of typical latent fields."""

import numpy as np
from scipy import sparse


def build_pattern(size, rows, columns):
    """Return the symmetric pattern with a full diagonal and the given entries."""
    half = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
    return sparse.csr_array(half + half.T + sparse.eye_array(size)).astype(bool)


def build_band(size, width):
    offsets = range(-width, width + 1)
    return sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(size, size)).tocsr().astype(bool)


def build_lattice(side):
    return sparse.csr_array(sparse.kronsum(build_band(side, 1) * 1.0, build_band(side, 1) * 1.0)).astype(bool)


def build_nested(top_count, branching):
    """Three levels of nested effects."""
    leaves = np.arange(top_count * branching**2)
    middle = len(leaves) + leaves // branching
    top = middle[-1] + 1 + leaves // branching**2
    return build_pattern(top[-1] + 1, np.r_[leaves, leaves, middle], np.r_[middle, top, top])


def build_random(size, entry_count, seed):
    return build_pattern(size, *np.random.default_rng(seed).integers(size, size=(2, entry_count)))


def add_dense_rows(pattern, count):
    """Prepend `count` dense rows and columns."""
    border = np.ones((count, pattern.shape[0]), bool)
    return sparse.block_array([[np.ones((count, count), bool), border], [border.T, pattern]], format="csr")


def shuffle_pattern(pattern, seed=0):
    order = np.random.default_rng(seed).permutation(pattern.shape[0])
    return pattern[order][:, order]


def draw_precision(pattern, rng):
    """Return a random positive definite matrix with the non-zeros of `pattern`."""
    lower = sparse.tril(pattern, -1).astype(float)
    lower.data = rng.uniform(0.2, 1, lower.nnz) * rng.choice([-1, 1], lower.nnz)
    matrix = lower + lower.T
    return sparse.csr_array(matrix + sparse.diags_array(abs(matrix).sum(axis=1) + 0.1))


PATTERNS = {
    "single": build_band(1, 0),
    "diagonal": build_band(40, 0),
    "dense": build_band(23, 22),
    **{f"band-{width}": build_band(150, width) for width in (1, 2, 3, 4, 5, 6, 7, 13, 25)},
    "shuffled-band": shuffle_pattern(build_band(150, 2)),
    "bordered-band": add_dense_rows(build_band(150, 1), 2),
    "bordered-diagonal": add_dense_rows(build_band(100, 0), 3),
    "lattice": build_lattice(16),
    "bordered-lattice": add_dense_rows(build_lattice(12), 2),
    "nested": add_dense_rows(build_nested(4, 6), 1),
    "panel": sparse.block_diag([build_band(30, 1), build_band(30, 9), build_lattice(9)] * 2, format="csr"),
    **{f"random-{seed}": build_random(20 * seed, 6 * seed**2, seed) for seed in range(1, 11)},
}
