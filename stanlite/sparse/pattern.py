"""Finds the sparsity pattern of a density's Hessian by group testing.

A test moves a group of coordinates, and observes which entries of the gradient change. Rows of low degree are
resolved together by binary splitting (Price and Scarlett 2020), in O(degree log n) tests. Symmetry gives
their columns, and the other rows, such as an intercept's, form a smaller problem of the same kind.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from stanlite.density.interface import Density, evaluate_density
from stanlite.errors import DomainError
from stanlite.sparse.coloring import color_pattern

_STEP, _RELATIVE_STEP = 1e-3, 1e-6
_STEP_SCALES = (1.0, 1e-2, 1e-4)  # tried in turn, for a point near the boundary of the density's domain
_NOISE_STEP, _DERIVATIVE_STEP = 1e-6, 2e-2  # relative to the step of a test
_NOISE_SAMPLE_COUNT, _NOISE_MULTIPLE = 3, 30
_MIN_RELATIVE_CHANGE = 1e-11  # of the change when every coordinate moves
_PRODUCT_TOLERANCE = 1e-2
_MIN_GROUP_COUNT = 12
_DENSE_GROUP_COUNT = 48  # a row that each of so many groups changes is dense


class Detection(NamedTuple):
    pattern: sparse.csr_array | None  # symmetric, with its diagonal
    gradient_count: int


class _DetectionError(Exception):
    """The Hessian is dense or not smooth, or the budget is exhausted."""


class _GradientTester:
    """Differences of the gradient near a point, in coordinates in which the step of a test is 1."""

    def __init__(self, density: Density, candidates: np.ndarray, max_gradients: int) -> None:
        self._evaluator, self._candidates = density.create_evaluator(), candidates
        self.max_gradients, self.gradient_count = max_gradients, 0

    def center_at(self, point: np.ndarray, scale: float, rng: np.random.Generator) -> None:
        """Move to a generic point near `point`, at which no entry is zero by chance, and measure rounding."""
        steps = scale * (_STEP + _RELATIVE_STEP * abs(point))
        self._point = point + steps * _draw_direction(rng, len(point))
        self._steps = steps[self._candidates] * _draw_direction(rng, len(self._candidates))
        self._gradient = self.compute_gradient(np.zeros(len(self._steps)))
        change = abs(self.compute_gradient(np.ones(len(self._steps))) - self._gradient)
        # Second differences over a tiny step are rounding error. Reassociated sums spread it to other rows.
        noise = np.spacing(abs(self._gradient))
        for _ in range(_NOISE_SAMPLE_COUNT):
            offset = _NOISE_STEP * _draw_direction(rng, len(self._steps))
            difference = self.compute_gradient(offset) + self.compute_gradient(-offset) - 2 * self._gradient
            noise = np.maximum(noise, abs(difference))
        self.thresholds = _NOISE_MULTIPLE * noise + _MIN_RELATIVE_CHANGE * change

    def require_budget(self, gradient_count: int) -> None:
        if self.gradient_count + gradient_count > self.max_gradients:
            raise _DetectionError

    def compute_gradient(self, offset: np.ndarray) -> np.ndarray:
        self.require_budget(1)
        self.gradient_count += 1
        point = self._point.copy()
        point[self._candidates] += self._steps * offset
        value, gradient = evaluate_density(self._evaluator, point)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise DomainError("the log density or its gradient is not finite")
        return gradient[self._candidates] * self._steps

    def multiply_hessian(self, direction: np.ndarray) -> np.ndarray:
        offset = _DERIVATIVE_STEP * direction
        return (self.compute_gradient(offset) - self.compute_gradient(-offset)) / (2 * _DERIVATIVE_STEP)

    def test_groups(self, indices: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
        """Return whether moving the `indices` of each group changes the gradient at each of `indices`."""
        self.require_budget(group_count)
        labels, changed = np.full(len(self._steps), -1), np.empty((group_count, len(indices)), bool)
        labels[indices] = groups
        for group in range(group_count):
            changed[group] = (abs(self.compute_gradient(labels == group) - self._gradient) > self.thresholds)[
                indices
            ]
        return changed


def _draw_direction(rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.uniform(0.5, 1.0, size) * rng.choice([-1.0, 1.0], size)


def detect_pattern(
    density: Density, point: np.ndarray, candidates: np.ndarray, rng: np.random.Generator, max_gradients: int
) -> Detection:
    """Return the pattern of the Hessian of `density` in the coordinates `candidates`, near `point`.

    The pattern is None if most rows have hundreds of entries, if it needs over `max_gradients` gradients, or
    if the density is not finite and smooth there.
    """
    tester = _GradientTester(density, candidates, max_gradients)
    for scale in _STEP_SCALES:
        try:
            tester.center_at(point, scale, rng)
            pattern = _verify_pattern(tester, _find_superset(tester, len(candidates), rng), rng)
            return Detection(pattern, tester.gradient_count)
        except DomainError:
            continue
        except _DetectionError:
            break
    return Detection(None, tester.gradient_count)


def _count_levels(size: int, group_count: int) -> int:
    """Return how often `size` indices, split into `group_count` blocks, are halved to reach single ones."""
    return ((size - 1) // group_count).bit_length()


def _find_superset(tester: _GradientTester, size: int, rng: np.random.Generator) -> sparse.csr_array:
    """Return each entry of the Hessian in at least one triangle, with a few false positives."""
    remaining, group_count, entries = np.arange(size), _MIN_GROUP_COUNT, []
    while len(remaining) > group_count * (_count_levels(len(remaining), group_count) + 2):
        groups = rng.permutation(len(remaining)) % group_count
        changed = tester.test_groups(remaining, groups, group_count)
        degrees = changed.sum(axis=0)  # a lower bound
        if group_count >= _DENSE_GROUP_COUNT and 2 * np.count_nonzero(degrees == group_count) > size:
            raise _DetectionError
        if np.mean(3 * degrees <= group_count) < 1 / 3:
            group_count *= 2
            continue
        is_resolved = 2 * degrees <= group_count
        rows, columns = _split_blocks(tester, remaining, is_resolved, group_count, rng)
        is_kept = changed[groups[columns], rows]
        matrix = _build_matrix(rows[is_kept], columns[is_kept], len(remaining))
        # An entry between two resolved rows appears in both.
        rows, columns = (matrix.multiply(matrix.T) + matrix.multiply(~is_resolved)).nonzero()
        entries.append(remaining[np.array([rows, columns])])
        remaining, group_count = remaining[~is_resolved], _MIN_GROUP_COUNT
    changed = tester.test_groups(remaining, np.arange(len(remaining)), len(remaining))
    entries.append(remaining[np.array(changed.nonzero())])
    rows, columns = np.hstack(entries)
    return _build_matrix(rows, columns, size)


def _build_matrix(rows: np.ndarray, columns: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(size, size))


def _split_blocks(
    tester: _GradientTester,
    indices: np.ndarray,
    is_resolved: np.ndarray,
    group_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the possible entries, as positions in `indices`, of the rows that `is_resolved` selects.

    Each level halves the blocks of consecutive columns, assigns them to groups at random, and keeps a row's
    blocks whose groups change it. A row that keeps too many is cleared in `is_resolved`.
    """
    size, level_count = len(indices), _count_levels(len(indices), group_count)
    tester.require_budget((level_count + 1) * group_count)
    positions = np.arange(size)
    blocks, rows = (
        tester.test_groups(indices, positions >> level_count, group_count) & is_resolved
    ).nonzero()
    for level in reversed(range(level_count)):
        # One more block, which is empty, is in a group that changes nothing.
        groups = np.append(rng.permutation(((size - 1) >> level) + 1) % group_count, group_count)
        changed = tester.test_groups(indices, groups[positions >> level], group_count)
        is_resolved &= np.bincount(rows, minlength=size) <= 2 * group_count
        is_possible = np.concatenate([(changed & is_resolved).ravel(), np.zeros(size, bool)])
        rows, blocks = np.concatenate([rows, rows]), np.concatenate([2 * blocks, 2 * blocks + 1])
        kept = np.flatnonzero(is_possible[(groups * size)[blocks] + rows])
        rows, blocks = rows[kept], blocks[kept]
    return rows, blocks


def _verify_pattern(
    tester: _GradientTester, superset: sparse.sparray, rng: np.random.Generator
) -> sparse.csr_array:
    """Remove the false positives of `superset`, and check that it reproduces a random Hessian product."""
    coloring, size = color_pattern(superset), superset.shape[0]
    tester.require_budget(3 * coloring.color_count + 2)
    rows, columns, sources = coloring.rows, coloring.columns, (coloring.source_colors, coloring.source_rows)
    changed = tester.test_groups(np.arange(size), coloring.colors, coloring.color_count)
    is_nonzero = changed[sources] | (rows == columns)
    products = np.array([tester.multiply_hessian(coloring.colors == c) for c in range(coloring.color_count)])
    values, direction = products[sources] * is_nonzero, _draw_direction(rng, size)

    def multiply_symmetric(entries: np.ndarray, vector: np.ndarray) -> np.ndarray:
        upper = np.bincount(columns, entries * vector[rows] * (rows != columns), size)
        return upper + np.bincount(rows, entries * vector[columns], size)

    errors = _PRODUCT_TOLERANCE * abs(values) + tester.thresholds[coloring.source_rows] / _DERIVATIVE_STEP
    residuals = abs(tester.multiply_hessian(direction) - multiply_symmetric(values, direction))
    if (residuals > multiply_symmetric(errors, np.ones(size))).any():
        raise _DetectionError
    lower = _build_matrix(rows[is_nonzero], columns[is_nonzero], size)
    return lower + lower.T
