"""Tests that find which rows influence each other by perturbing values, with the data's structure fixed.

They apply where rows cannot be selected: if integers address the rows, if a predictor has a size of its own,
or if the program has no pointwise likelihood.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stanlite.evaluation.probe import Arrays, Probe
from stanlite.frontend.syntax import Literal
from stanlite.results.predictions.validation.rows import RowLayout

EXACT_TOLERANCE = 1e-11  # relative; a result that no perturbed value reaches is computed identically
_LARGE_INDEX = 10**9


def _perturb_rows(values: np.ndarray, axis: int, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield copies of `values` with other `rows` along `axis`. Some will violate its constraints."""
    source = np.moveaxis(values, axis, 0)
    finite = values.real[np.isfinite(values)]
    shift = np.ptp(finite) + 1 if finite.size else 1
    totals = source.real.reshape(len(source), -1).sum(axis=1)
    for replacement in (source[rows] + shift, source[totals.argmax()], source[totals.argmin()]):
        result = values.copy()
        np.moveaxis(result, axis, 0)[rows] = replacement
        if not np.array_equal(result, values, equal_nan=True):
            yield result
    if values.dtype.kind == "f":
        result = values.copy()
        np.moveaxis(result, axis, 0)[rows] *= 0.5
        yield result


@dataclass
class InfluenceTest:
    """`evaluate(data)` returns terms, indexed by point and then by row, or None for invalid `data`."""

    probe: Probe
    layout: RowLayout
    evaluate: Callable[[Arrays], np.ndarray | None]
    tolerance: float

    @cached_property
    def data(self) -> Arrays:
        return self.probe.get_inputs(self.probe.dataset)

    @cached_property
    def _baseline(self) -> np.ndarray | None:
        return self.evaluate(self.data)

    def _compare_terms(self, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Return a flat mask of the terms that differ at some point."""
        is_close = np.isclose(actual, expected, rtol=self.tolerance, atol=0, equal_nan=True)
        return ~is_close.all(axis=0).ravel()

    def is_index(self, name: str) -> bool:
        """Return whether the data variable `name` holds integers that address elements."""
        values = self.data[name]
        if values.dtype.kind != "i" or name in self.probe.schema.counted_by:
            return values.dtype.kind == "i"
        has_range = isinstance(self.layout.declarations[name.partition(".")[0]].declared.upper, Literal)
        return not has_range and self.evaluate(self.data | {name: values + _LARGE_INDEX}) is None

    def _evaluate_perturbed(
        self, data: Arrays, name: str, axis: int, rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the terms for each valid perturbation of `rows` of the variable `name`."""
        for values in _perturb_rows(data[name], axis, rows) if len(rows) else ():
            if (terms := self.evaluate(data | {name: values})) is not None:
                yield terms

    def _find_influenced(self, name: str, axis: int, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the terms that the first valid perturbation of `rows` changes."""
        assert self._baseline is not None
        terms = next(self._evaluate_perturbed(self.data, name, axis, rows), self._baseline)
        return self._compare_terms(terms, self._baseline)

    def depends_on(self, name: str) -> bool:
        """Return whether any term changes with the first or the last rows of the variable `name`."""
        partitions = np.array_split(np.arange(len(self.data[name])), 2)
        return any(
            self._compare_terms(terms, self._baseline).any()
            for rows in partitions
            for terms in self._evaluate_perturbed(self.data, name, 0, rows)
            if self._baseline is not None
        )

    def _choose_rows(self, name: str, axis: int) -> list[int]:
        """Return the row that bisection finds to change most terms, the last row, and the extreme ones."""
        values = np.moveaxis(self.data[name].real, axis, 0)
        rows, totals = np.arange(len(values)), values.reshape(len(values), -1).sum(axis=1)
        while len(rows) > 1:
            rows = max(
                np.array_split(rows, 2), key=lambda half: self._find_influenced(name, axis, half).sum()
            )
        selected = [int(rows[0]), len(values) - 1, int(totals.argmin()), int(totals.argmax())]
        return list(dict.fromkeys(selected))

    def _is_shared_setting(self, name: str, axis: int, baseline: np.ndarray) -> bool:
        """Return whether swapping rows changes nearly all dependent terms, as for coefficients or knots.

        A centre or a scale is symmetric in most rows, so that a swap changes only those rows' own terms.
        """
        rows = np.arange(self.data[name].shape[axis])
        is_dependent = self._find_influenced(name, axis, rows)
        if is_dependent.sum() <= len(rows):
            return False
        for pair in ([0, 1], [-2, -1]):
            order = rows.copy()
            order[pair] = order[pair[::-1]]
            terms = self.evaluate(self.data | {name: self.data[name].take(order, axis)})
            if terms is not None and self._compare_terms(terms, baseline)[is_dependent].mean() <= 0.75:
                return False
        return True

    def is_pooled(self, name: str, size: str, weights: Collection[str], is_resized: bool) -> bool | None:
        """Return whether terms that share a row of `name` along `size` also depend on its other rows.

        A term may combine rows that no other term reads, as in a sparse product, and many terms may look up
        one row. `weights` are matrices whose columns along `size` select the rows that a term combines.
        Returns None if no perturbation is valid data.
        """
        axis = self.layout.find_axes(name, size)[0]
        row_count, is_tested = self.data[name].shape[axis], False
        if self._baseline is None or row_count < 2:
            return None
        term_row_count = self._baseline.shape[1]
        for row in self._choose_rows(name, axis):
            others = np.delete(np.arange(row_count), row)
            changes = [
                self._compare_terms(terms, self._baseline)
                for terms in self._evaluate_perturbed(self.data, name, axis, np.array([row]))
            ]
            is_tested |= bool(changes)
            is_influenced = np.any(changes, axis=0)
            if is_influenced.sum() < 2:
                continue
            if term_row_count > 1 and is_influenced.reshape(term_row_count, -1).any(axis=1).sum() < 2:
                continue
            data = self.data | {weight: self.data[weight].copy() for weight in weights}
            for weight in weights:
                np.moveaxis(data[weight], self.layout.find_axes(weight, size)[0], 0)[others] = 0
            if (baseline := self.evaluate(data)) is None:
                data, baseline = self.data, self._baseline
            for terms in self._evaluate_perturbed(data, name, axis, others):
                if self._compare_terms(terms, baseline)[is_influenced].any():
                    return is_resized or not self._is_shared_setting(name, axis, self._baseline)
        return False if is_tested else None

    def _fill_data(self, names: Collection[str]) -> Arrays:
        """Return the data with each array among `names` filled with its element of greatest magnitude."""
        arrays = {name: self.data[name] for name in names if self.data[name].size}
        return self.data | {
            name: np.full_like(values, values.flat[abs(values).argmax()]) for name, values in arrays.items()
        }

    def _pad_data(self, data: Arrays, size: str) -> Arrays:
        """Return `data` with twice as many rows along `size`, the new ones being copies of the last."""
        row_count = self.layout.count_rows(data, size)
        padded = data | self.layout.assign_size(size, 2 * row_count)
        for name, values in data.items():
            for axis in self.layout.find_axes(name, size) if values.size else ():
                length = values.shape[axis]
                extra_count = max(1, round(length / row_count)) * row_count
                padded[name] = padded[name].take(np.arange(length + extra_count), axis, mode="clip")
        return padded

    def depends_on_row_count(
        self, size: str, other_sizes: Collection[str], constants: Collection[str]
    ) -> bool:
        """Return whether appending rows along `size` changes most terms.

        `other_sizes` grow too if the program requires it. The arrays `constants` are filled with one value,
        so that their layout does not matter.
        """
        data = self._fill_data(constants)
        before, padded = self.evaluate(data), self._pad_data(data, size)
        if (after := self.evaluate(padded)) is None:
            for other_size in other_sizes:
                padded = self._pad_data(padded, other_size)
            after = self.evaluate(padded)
        if before is None or after is None:
            return False
        is_described = before.any(axis=0).ravel()
        after = after[tuple(map(slice, before.shape))]
        return bool(2 * self._compare_terms(after, before)[is_described].sum() > is_described.sum())

    def depends_on_extent(self, name: str) -> bool:
        """Return whether halving the integer `name` drops some terms, and changes those that remain."""
        terms = self.evaluate(self.data | {name: np.asarray((self.data[name] + 1) // 2)})
        if terms is None or self._baseline is None or terms.shape != self._baseline.shape:
            return False
        is_kept, was_described = terms.any(axis=0).ravel(), self._baseline.any(axis=0).ravel()
        is_changed = self._compare_terms(terms, self._baseline)
        return bool((is_kept != was_described).any() and is_changed[is_kept & was_described].any())

    def depends_on_position(self, size: str) -> bool:
        """Return whether identical rows along `size` have different nonzero terms."""
        counted_by = self.probe.schema.counted_by
        row_count = self.layout.count_rows(self.data, size)
        terms = self.evaluate(self._fill_data([name for name in self.data if counted_by.get(name) != size]))
        if terms is None or terms.shape[1] != row_count:
            return False
        rows = np.moveaxis(terms, 1, 0).reshape(row_count, -1)
        rows = rows[rows.any(axis=1)]
        return bool(len(rows) and self._compare_terms(rows, rows[0]).any())

    @np.errstate(invalid="ignore")
    def is_additive(self, name: str, size: str) -> bool | None:
        """Return whether the effect on the target of the first rows of `name` is the same in any context.

        The context is the last rows, and the number of rows. The rows in between separate the two, so that
        an autoregression passes. Returns None if no perturbation is valid data.
        """
        axis = self.layout.find_axes(name, size)[0]
        rows = np.arange(self.data[name].shape[axis])
        head, tail = rows[: max(1, len(rows) // 4)], rows[max(1, len(rows) - max(1, len(rows) // 4)) :]
        for values in _perturb_rows(self.data[name], axis, head):
            changed = self.evaluate(self.data | {name: values})
            if self._baseline is not None and changed is not None and np.isfinite(changed).any():
                break
        else:
            return None
        contexts = []
        for context in _perturb_rows(self.data[name], axis, tail) if len(tail) else ():
            both = context.copy()
            np.moveaxis(both, axis, 0)[head] = np.moveaxis(values, axis, 0)[head]
            contexts.append([self.data | {name: context}, self.data | {name: both}])
        if self.layout.is_resizable(size) and len(tail):
            contexts.append([self._pad_data(data, size) for data in (self.data, self.data | {name: values})])
        for before, after in (map(self.evaluate, pair) for pair in contexts):
            if before is not None and after is not None:
                effect, scale = changed - self._baseline, abs(before) + abs(after)
                interaction = abs(after - before - effect)
                if (interaction > self.tolerance * scale + 1e-6 * abs(effect)).any():
                    return False
        return True
