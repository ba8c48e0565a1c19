"""Tests that a row's results depend on that row alone, so that new rows get the model that was fitted.

Fitted rows are passed as new data would be: a subset, reordered, singly, and beside some of the new rows.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stanlite.analysis.observations import make_derivation_error
from stanlite.errors import CompileError, DataError, DomainError, EvaluationError, Span
from stanlite.evaluation.probe import Arrays, Dataset, Probe, try_evaluate
from stanlite.frontend.syntax import Program
from stanlite.results.predictions.validation.influence import EXACT_TOLERANCE, InfluenceTest
from stanlite.results.predictions.validation.rows import RowLayout, resample_rows, sample_rows

TOLERANCE = 1e-6
SOLVER_TOLERANCE = 1e-3  # an adaptive solver's steps depend on the output times
ROUNDING_ERROR = 1e-13  # absolute, of a log density
MAX_SINGLE_ROWS = 3

HINT = (
    "predict keeps a fitted centre or scale that is a call such as mean(x), or a real in transformed data; "
    "otherwise compute centres, scales and times outside the program and pass them in as data, "
    "or give the new rows their own variables, such as x_new, and use them in generated quantities"
)


def create_untested_error(name: str, span: Span) -> CompileError:
    reason = f"the program fails on every perturbation of '{name}', so its rows may depend on each other"
    return make_derivation_error(reason, span, HINT)


class _Selection(NamedTuple):
    """Data whose leading rows are the fitted `rows`."""

    data: Arrays
    rows: np.ndarray
    is_conclusive: bool = True  # a mere permutation leaves a mean unchanged


class RowCheck:
    """Compares the variables of `program` on the fitted data with those on selections of their rows.

    `new_data` has the data that differ from the fitted ones. `outcomes` in transformed data keep their fitted
    values, so that only their distributions are compared. `subjects` gives, for each variable of interest in
    the order of evaluation, its description and position in the source.
    """

    def __init__(
        self,
        probe: Probe,
        program: Program,
        layout: RowLayout,
        points: np.ndarray,
        new_data: Arrays,
        outcomes: Collection[str],
        subjects: Mapping[str, tuple[str, Span]],
    ) -> None:
        self.probe, self.new_data, self.subjects = probe, new_data, subjects
        self.layout, self.data = layout, probe.get_inputs(probe.dataset)
        self._program, self._outcomes = program, outcomes
        self._transformed_outcomes = set(outcomes) & probe.dataset.arrays.keys() - self.data.keys()
        has_solver = probe.has_solver
        self.points = points[:1] if has_solver else points  # an interpreted solver is slow
        self._tolerance = SOLVER_TOLERANCE if has_solver else TOLERANCE
        self._exact_tolerance = SOLVER_TOLERANCE if has_solver else EXACT_TOLERANCE

    @cached_property
    def _compute_outputs(self) -> Callable[[Dataset, np.ndarray], Arrays]:
        return self.probe.create_outputs(self._program)

    @cached_property
    def _fitted(self) -> Arrays:
        return self.probe.dataset.arrays | self._compute_outputs(self.probe.dataset, self.points)

    def _evaluate_selection(self, size: str, selection: _Selection) -> Arrays | None:
        def evaluate_data() -> Arrays:
            dataset = self.probe.bind_data(selection.data)
            for name in self._transformed_outcomes:
                fitted, values = self._take_fitted(name, size, selection.rows), dataset.arrays[name]
                is_plain = self.layout.find_axes(name, size) and self._is_aligned(name, size)
                if is_plain and all(np.less_equal(fitted.shape, values.shape)):
                    values[tuple(map(slice, fitted.shape))] = fitted
            return dataset.arrays | self._compute_outputs(dataset, self.points)

        return try_evaluate(evaluate_data)

    def _is_aligned(self, name: str, size: str) -> bool:
        """Return whether the variable has an axis with the same number of elements for each row."""
        lengths = [
            self._fitted[name].shape[axis - len(self.layout.sizes[name])]
            for axis in self.layout.find_axes(name, size)
        ]
        return any(length % self.layout.count_rows(self.data, size) == 0 for length in lengths)

    def _take_fitted(self, name: str, size: str, rows: np.ndarray) -> np.ndarray:
        return self.layout.take_rows(
            name, self._fitted[name], size, self.layout.count_rows(self.data, size), rows
        )

    def _is_close(self, actual: np.ndarray, expected: np.ndarray, name: str) -> bool:
        if actual.shape != expected.shape:
            return False
        scale = min(1.0, np.abs(expected[np.isfinite(expected)]).max(initial=0.0))
        absolute = self._tolerance * scale + (0.0 if name in self.probe.dataset.arrays else ROUNDING_ERROR)
        return np.allclose(actual, expected, rtol=self._tolerance, atol=absolute, equal_nan=True)

    def _select_rows(self, size: str, rows: np.ndarray, is_conclusive: bool = True) -> _Selection:
        return _Selection(self.layout.select_rows(self.data, size, rows), rows, is_conclusive)

    def _list_selections(self, size: str) -> Iterator[_Selection]:
        layout, row_count = self.layout, self.layout.count_rows(self.data, size)
        new_arrays = {name: self.data[name] for name in self.new_data if layout.find_axes(name, size)}
        rows, every_row = sample_rows(row_count), np.arange(row_count)
        if not new_arrays:  # only the number of rows is new, so a row is identified by its index
            longer = layout.select_rows(self.data, size, np.zeros(2, int))
            yield (
                self._select_rows(size, every_row[: len(rows)]) if row_count > 1 else _Selection(longer, rows)
            )
            return
        keeps_order = not self._find_pairwise_data(size) and any(map(self._is_sorted, new_arrays))
        if not keeps_order:
            yield self._select_rows(size, np.roll(every_row, 1), is_conclusive=False)
        yield from self._append_new_rows(size, rows)
        if layout.is_resizable(size) and self._find_pairwise_data(size):
            return  # a subset would cut links between rows
        resampled = resample_rows(row_count)
        yield self._select_rows(size, np.sort(resampled) if keeps_order else resampled)
        if layout.is_resizable(size):
            yield self._select_rows(size, rows)
        for row in layout.find_extreme_rows(new_arrays, size, row_count)[:MAX_SINGLE_ROWS]:
            yield self._select_rows(size, np.full(1 if layout.is_resizable(size) else row_count, row))

    def _is_sorted(self, name: str) -> bool:
        """Return whether the fitted and new values of `name` increase, as a program may assume of times."""
        old, new = self.data[name], self.new_data[name]
        return old.ndim == 1 and old.dtype.kind == "f" and all(np.diff(old) > 0) and all(np.diff(new) >= 0)

    def _find_pairwise_data(self, size: str) -> list[str]:
        return [name for name in self.data if len(self.layout.find_axes(name, size)) > 1]

    def _append_new_rows(self, size: str, rows: np.ndarray) -> Iterator[_Selection]:
        """Yield the fitted `rows`, followed by the most extreme of the new ones.

        With pairwise data, such as a matrix of weights, all fitted rows are kept, with no link to the others.
        """
        layout, pairwise = self.layout, self._find_pairwise_data(size)
        new_arrays = {name: values for name, values in self.new_data.items() if layout.find_axes(name, size)}
        new_count, length = (layout.count_rows(data, size) for data in (self.data | self.new_data, self.data))
        extremes = np.array(layout.find_extreme_rows(new_arrays, size, new_count), int)
        if layout.is_resizable(size):
            rows = np.arange(length) if pairwise else rows
            length = len(rows) + len(extremes)
        if not len(extremes := extremes[: length - len(rows)]):
            return
        data = layout.select_rows(self.data, size, np.resize(rows, length))
        for name in new_arrays.keys() - pairwise:
            new = layout.take_rows(name, new_arrays[name], size, new_count, extremes)
            destination, part = (
                np.moveaxis(array, layout.find_axes(name, size)[0], 0) for array in (data[name], new)
            )
            if destination.shape[1:] == part.shape[1:] and 0 < len(part) < len(destination):
                destination[-len(part) :] = part
        for name in pairwise:
            values = np.moveaxis(data[name], layout.find_axes(name, size)[:2], (0, 1))
            values[: len(rows), len(rows) :] = values[len(rows) :, : len(rows)] = 0
        yield _Selection(data, rows)

    def check_rows(
        self, size: str, required: Collection[str], totals: Collection[str], is_strict: bool
    ) -> None:
        """The `required` variables must keep their values for every selection of the rows along `size`.

        Those among `totals` are log densities: without that axis, they must be sums over the rows. If no
        selection is valid data, refuse only if `is_strict`.
        """
        if not required or not self.layout.count_rows(self.data, size):
            return
        if totals and self.layout.count_rows(self.data, size) == 1 and self._find_latent_parameters(size):
            raise self._create_error(min(totals), size)  # one row cannot be reordered
        try:
            self._check_selections(size, required, totals, is_strict)
        except CompileError:
            if not self._is_addressed_by_integers(size) or not self._is_row_wise(size, required, totals):
                raise

    def _check_selections(
        self, size: str, required: Collection[str], totals: Collection[str], is_strict: bool
    ) -> None:
        is_tested, joint = False, set[str]()
        for selection in self._list_selections(size):
            if (values := self._evaluate_selection(size, selection)) is None:
                continue
            is_tested |= selection.is_conclusive
            changed = [
                name for name in self.subjects if not self._is_preserved(name, size, selection, values)
            ]
            joint |= {name for name in changed if name in totals and not self._is_aligned(name, size)}
            if set(changed).intersection(required) - joint:
                raise self._create_error(changed[0], size)
        for name in sorted(joint):
            if not self.layout.is_resizable(size) or not self._is_additive(name, size):
                description, span = self.subjects[name]
                reason = (
                    f"{description} makes the {size} rows one joint draw, so new rows depend on fitted ones"
                )
                raise make_derivation_error(reason, span, "write the prediction in generated quantities")
        if is_strict and not is_tested:
            description, span = next(self.subjects[name] for name in self.subjects if name in required)
            reason = (
                f"the program fails on every subset of the {size} fitted rows, "
                f"so {description} may depend on the other rows"
            )
            raise make_derivation_error(reason, span, HINT)

    def _create_influence_test(self, name: str, size: str) -> InfluenceTest:
        """Return a test of the variable `name`, whose rows are along `size` if it has that size."""

        def evaluate_data(data: Arrays) -> np.ndarray:
            dataset = self.probe.bind_data(data)
            if name in dataset.arrays:
                values = dataset.arrays[name][None]
            else:
                values = self._compute_outputs(dataset, self.points)[name]
            axis = 1 + min(self.layout.find_axes(name, size), default=0)
            return np.moveaxis(values, axis, 1) if values.ndim > 1 else values[:, None]

        return InfluenceTest(
            self.probe,
            self.layout,
            lambda data: try_evaluate(partial(evaluate_data, data)),
            self._exact_tolerance,
        )

    def _list_new_arrays(self) -> list[str]:
        """Return the nonempty data arrays that have new values, except for outcomes."""
        names = [name for name in self.new_data if name not in self._outcomes]
        return [name for name in names if self.data[name].ndim and self.data[name].size]

    def _has_rows(self, name: str) -> bool:
        return any(map(self.layout.is_resizable, self.layout.list_sizes(name)))

    def _is_addressed_by_integers(self, size: str) -> bool:
        """Return whether a selection along `size` may separate the rows from their predictors."""
        if not self.layout.is_resizable(size):
            return False
        row_count = self.layout.count_rows(self.data, size)
        for name in filter(self._has_rows, self._list_new_arrays()):
            lengths = [self.data[name].shape[axis] for axis in self.layout.find_axes(name, size)]
            if row_count not in lengths:
                return True

        def is_out_of_range(rows: np.ndarray) -> bool:
            try:
                data = self.layout.select_rows(self.data, size, rows)
                self._compute_outputs(self.probe.bind_data(data), self.points)
            except (DataError, EvaluationError) as error:
                return not isinstance(error, DomainError)
            return False

        return all(is_out_of_range(np.arange(min(count, max(1, row_count - 1)))) for count in (1, 2))

    def _depends_on_row_count(self, test: InfluenceTest, size: str) -> bool:
        resized = [name for name in self.new_data if name != size and self.layout.is_resizable(name)]
        reals = [name for name, values in self.data.items() if values.dtype.kind == "f"]
        return size in self.new_data and test.depends_on_row_count(size, resized, reals)

    def _is_row_wise(self, size: str, required: Collection[str], totals: Collection[str]) -> bool:
        """Return whether the `required` variables are row-wise along `size`, with no row moved or dropped."""
        new_arrays = self._list_new_arrays()
        for name in required:
            test = self._create_influence_test(name, size)
            predictors = [array for array in new_arrays if not test.is_index(array)]
            if self._depends_on_row_count(test, size):
                return False
            if not self._has_rows(name):
                if name in totals or any(map(test.depends_on, filter(self._has_rows, predictors))):
                    return False
                continue
            if (
                name in totals
                and predictors
                and self._is_aligned(name, size)
                and test.depends_on_position(size)
            ):
                return False
            aligned = [predictor for predictor in predictors if self.layout.find_axes(predictor, size)]
            if any(
                test.is_pooled(predictor, size, (), is_resized=True) is not False for predictor in aligned
            ):
                return False
        return True

    def check_extent(self, integer: str, required: Collection[str]) -> None:
        """The `required` terms must not change with an `integer` that selects their rows, as in `y[1:M]`."""
        for name in required:
            if self._create_influence_test(name, integer).depends_on_extent(integer):
                raise self._create_error(name, integer)

    def check_predictor(self, predictor: str, size: str, required: Collection[str]) -> None:
        """The `required` variables must not pool the rows of `predictor` along a `size` that they lack."""
        layout, is_resized = self.layout, size in self.new_data
        if predictor not in self._list_new_arrays():
            return
        weights = [
            name
            for name, values in self.data.items()
            if values.ndim > 1 and layout.find_axes(name, size)
            if layout.collect_sizes(required).intersection(layout.list_sizes(name))
        ]
        for name in required:
            test = self._create_influence_test(name, size)
            if test.is_index(predictor):
                is_pooled: bool | None = (
                    layout.is_resizable(size)
                    and self._has_rows(name)
                    and test.depends_on_row_count(size, (), ())
                )
            elif self.data[predictor].shape[layout.find_axes(predictor, size)[0]] > 1 or is_resized:
                is_pooled = test.is_pooled(predictor, size, weights, is_resized)
                if is_pooled is False and self._has_rows(name):
                    is_pooled = self._depends_on_row_count(test, size)
                elif is_pooled is False:  # one joint term hides which rows influence each other
                    is_pooled = is_resized and test.depends_on(predictor)
            else:
                continue
            if is_pooled is None:
                raise create_untested_error(predictor, self.subjects[name][1])
            if is_pooled:
                raise self._create_error(name, size)

    def _is_preserved(self, name: str, size: str, selection: _Selection, values: Arrays) -> bool:
        expected, actual = self._take_fitted(name, size, selection.rows), values[name]
        if self._is_aligned(name, size):
            actual = actual[tuple(map(slice, expected.shape))]
        return self._is_close(actual, expected, name)

    def _is_additive(self, name: str, size: str) -> bool:
        def compute_total(rows: np.ndarray) -> np.ndarray:
            values = (
                self._evaluate_selection(size, self._select_rows(size, rows))
                if len(rows)
                else {name: np.zeros(len(self.points))}
            )
            return (
                np.array(np.nan) if values is None else values[name].reshape(len(self.points), -1).sum(axis=1)
            )

        row_count = self.layout.count_rows(self.data, size)
        rows, fitted = sample_rows(row_count), self._fitted[name].reshape(len(self.points), -1).sum(axis=1)
        part, rest = compute_total(rows), compute_total(np.setdiff1d(np.arange(row_count), rows))
        return self._is_close(part + rest, fitted, name) and self._is_close(
            compute_total(np.tile(rows, 2)), 2 * part, name
        )

    def check_table(self, size: str, required: Collection[str]) -> None:
        """Results for one entry of a lookup table along `size` must not depend on the other entries.

        Those results are the entry's own, those of a row that indexes it, and those with no rows at all.
        """
        layout, entry_count = self.layout, self.layout.count_rows(self.data, size)
        if not required or entry_count < 2:
            return
        tables = {name: self.data[name] for name in self.new_data if layout.find_axes(name, size)}
        indexes = {
            name: self.data[name]
            for name, counted in self.probe.schema.counted_by.items()
            if counted == size
            and name in self.data
            and self.data[name].ndim
            and self.data[name].size
            and name not in tables
        }
        for entry in list(dict.fromkeys([0, *layout.find_extreme_rows(tables, size, entry_count)]))[
            :MAX_SINGLE_ROWS
        ]:
            kept, compared = [entry], {size: entry}
            for name, values in indexes.items():
                row_size = layout.list_sizes(name)[0] if layout.sizes[name][0] else size
                if row_size not in compared:
                    compared[row_size] = int(np.argwhere(values == entry + 1)[:1, 0].sum())
                kept += list(np.ravel(values[compared[row_size]] - 1)) if row_size != size else []
            rows = np.where(np.isin(np.arange(entry_count), kept), np.arange(entry_count), entry)
            data = self.data | {
                name: layout.take_rows(name, array, size, entry_count, rows) for name, array in tables.items()
            }
            if (dataset := try_evaluate(partial(self.probe.bind_data, data))) is None:
                continue
            outputs = try_evaluate(partial(self._compute_outputs, dataset, self.points))
            values_by_name = dataset.arrays | (outputs or {})
            changed = [
                name
                for name in self.subjects
                if name in values_by_name and self._is_changed_at(name, values_by_name[name], compared)
            ]
            if set(changed).intersection(required) or (
                changed and not set(required) <= values_by_name.keys()
            ):
                raise self._create_error(changed[0], size)

    def _is_changed_at(self, name: str, actual: np.ndarray, rows: Mapping[str, int]) -> bool:
        """Return whether a variable differs from its fitted value, in the given row along each size."""
        expected = self._fitted[name]
        if actual.shape != expected.shape:
            return True
        if not rows.keys() & self.layout.list_sizes(name) and (
            name not in self.probe.dataset.arrays
            or any(map(self.layout.is_resizable, self.layout.list_sizes(name)))
        ):
            return False  # it may legitimately combine all the entries, as X * w does
        for size, row in rows.items():
            arguments = (size, self.layout.count_rows(self.data, size), np.array([row]))
            actual, expected = (
                self.layout.take_rows(name, array, *arguments) for array in (actual, expected)
            )
        return not self._is_close(actual, expected, name)

    def _find_latent_parameters(self, size: str) -> list[str]:
        """Return the parameters with an element for each row along `size`, unless data index those rows."""
        names = [
            node.name for node in self.probe.program.parameters if self.layout.find_axes(node.name, size)
        ]
        return [] if size in self.probe.schema.counted_by.values() else names

    def _create_error(self, name: str, size: str) -> CompileError:
        description, span = self.subjects[name]
        if (latent := self._find_latent_parameters(size)) and name not in self.probe.dataset.arrays:
            reason = (
                f"{description} changes when the {size} rows are reordered, so the new rows would be given "
                f"the fitted rows' values of the parameter '{latent[0]}'"
            )
            return make_derivation_error(
                reason, span, "draw the new rows' own latent values in generated quantities"
            )
        reason = (
            f"{description} depends on the other rows along {size}, or on their number or order, "
            "so the new rows would not be treated as the fitted ones were"
        )
        return make_derivation_error(reason, span, HINT)
