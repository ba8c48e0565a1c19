"""Lists the instances of a term, the integer elements that each reads, and their joint values."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stanlite.errors import CompileError, DataError, Span
from stanlite.evaluation.marginalization.circuit import repeat_rows
from stanlite.evaluation.marginalization.elimination import MAX_TABLE_SIZE, MAX_TOTAL_SIZE, Scope
from stanlite.evaluation.marginalization.queries import Columns, QueryEvaluator
from stanlite.frontend.syntax import Expression
from stanlite.transforms.marginalize.expressions import make_number, make_refusal
from stanlite.transforms.marginalize.program import IntegerParameter
from stanlite.transforms.marginalize.scope import Loop
from stanlite.transforms.marginalize.terms import LoweredTerm, Read

UNUSED = -1  # in place of an element that an instance does not read
_SIZE_HINT = (
    "let each term read few integer parameters, or narrow their bounds; a transformed parameter's bound"
    " counts as a term, unlike that of a generated quantity"
)


def select_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def list_iterations(steps: Sequence[Loop | Expression], evaluator: QueryEvaluator) -> tuple[Columns, int]:
    """Return the counters and the number of the iterations of `steps`, which are loops and conditions."""
    columns: Columns = {}
    count = 1
    for step in steps:
        if isinstance(step, Loop):
            lower, upper = (evaluator.evaluate_query(end, columns, count) for end in step[1:])
            lengths = np.maximum(upper - lower + 1, 0)
            if lengths.sum() > MAX_TOTAL_SIZE:
                reason = f"this is evaluated {lengths.sum():,} times, and the limit is {MAX_TOTAL_SIZE:,}"
                raise make_refusal(reason, step.counter.span)
            rows, offsets = repeat_rows(lengths)
            columns = select_rows(columns, rows) | {step.counter.name: lower[rows] + offsets}
        else:
            rows = np.flatnonzero(evaluator.evaluate_query(step, columns, count))
            columns = select_rows(columns, rows)
        count = len(rows)
    return columns, count


class Elements:
    """The scalars of all integer parameters, numbered in row-major order.

    Each has `sizes` values from `lowers`. An unbounded one has the size 0. A last entry serves UNUSED.
    """

    def __init__(self, parameters: Sequence[IntegerParameter], evaluator: QueryEvaluator) -> None:
        self.parameters, self._evaluator = parameters, evaluator
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.starts: dict[str, int] = {}
        lowers, sizes = list[np.ndarray](), list[np.ndarray]()
        for span, name, dimensions, counters, lower, upper in parameters:
            self.shapes[name] = tuple(int(evaluator.evaluate_query(size, {}, 1)[0]) for size in dimensions)
            self.starts[name] = sum(map(len, sizes))
            loops = [Loop(counter, make_number(1, span), size) for counter, size in zip(counters, dimensions)]
            iterations = list_iterations(loops, evaluator)
            lowers.append(evaluator.evaluate_query(lower, *iterations))
            sizes.append(
                evaluator.evaluate_query(upper, *iterations) - lowers[-1] + 1 if upper else 0 * lowers[-1]
            )
            if upper and (sizes[-1] < 1).any():
                raise DataError(f"the upper bound of '{name}' is below its lower bound", span)
        self.lowers, self.sizes = np.concatenate([*lowers, [0]]), np.concatenate([*sizes, [1]])

    def locate_read(self, read: Read, columns: Columns, count: int) -> np.ndarray:
        """Return the elements that `read` covers, with a row for each of the `count` rows of `columns`."""
        shape = self.shapes[read.parameter]
        rows = np.flatnonzero(self._evaluator.evaluate_query(read.condition, columns, count))
        columns, offsets = select_rows(columns, rows), np.zeros(len(rows), np.int64)
        for query, size in zip(read.indexes, shape):
            indexes = self._evaluator.evaluate_query(query, columns, len(rows))
            for index in indexes[(indexes < 1) | (indexes > size)][:1]:
                message = (
                    f"the index {index} of '{read.parameter}' is out of range: it must be from 1 to {size}"
                )
                raise DataError(message, read.span)
            offsets = offsets * size + indexes - 1
        width = math.prod(shape[len(read.indexes) :])
        if len(rows) and width > MAX_TABLE_SIZE.bit_length():
            start = self.starts[read.parameter] + int(offsets[0]) * width
            self.check_scope(tuple(range(start, start + width)), read.span)
        elements = np.full((count, width), UNUSED)
        elements[rows] = self.starts[read.parameter] + offsets[:, None] * width + np.arange(width)
        return elements

    def format_element(self, element: int) -> str:
        name = list(self.starts)[bisect.bisect_right(list(self.starts.values()), element) - 1]
        indexes = np.unravel_index(element - self.starts[name], self.shapes[name] or (1,))
        return f"{name}[{','.join(str(index + 1) for index in indexes)}]" if self.shapes[name] else name

    def check_scope(self, scope: Scope, span: Span) -> None:
        """Refuse a sum over the joint values of `scope` if they are too many."""
        digits = np.log10(self.sizes[list(scope)]).sum()
        if digits > math.log10(MAX_TABLE_SIZE + 0.5):
            size = f"{round(10**digits):,}" if digits < 10 else f"about 10^{digits:.0f}"
            names = ", ".join(map(self.format_element, scope[:3])) + (", ..." if len(scope) > 3 else "")
            reason = f"a sum over {len(scope)} coupled integers ({names}) has {size} terms"
            raise make_refusal(f"{reason}, and the limit is {MAX_TABLE_SIZE:,}", span, _SIZE_HINT)


def make_total_size_error(size: int, span: Span) -> CompileError:
    reason = f"the sums have at least {size:,} terms in all, and the limit is {MAX_TOTAL_SIZE:,}"
    return make_refusal(reason, span, _SIZE_HINT)


class Instances(NamedTuple):
    """The `counters` of each instance of `term`, and for each of its reads the `elements` that it covers."""

    term: LoweredTerm
    counters: Columns
    size: int
    elements: list[np.ndarray]

    @property
    def slots(self) -> np.ndarray:
        """The elements of all reads, with a row for each instance."""
        return np.concatenate([np.empty((self.size, 0), np.int64), *self.elements], axis=1)


def list_instances(term: LoweredTerm, elements: Elements, evaluator: QueryEvaluator) -> Instances:
    counters, count = list_iterations(term.steps, evaluator)
    return Instances(
        term, counters, count, [elements.locate_read(read, counters, count) for read in term.reads]
    )


def remove_duplicates(slots: np.ndarray) -> np.ndarray:
    """Return `slots` with UNUSED for each element that occurs earlier in its row."""
    distinct = slots.copy()
    for slot in range(1, slots.shape[1]):
        distinct[(slots[:, :slot] == slots[:, slot, None]).any(axis=1), slot] = UNUSED
    return distinct


def list_scopes(slots: np.ndarray) -> list[Scope]:
    if (slots == UNUSED).any():
        return [tuple(element for element in row if element != UNUSED) for row in slots.tolist()]
    return list(map(tuple, slots.tolist()))


class Cells(NamedTuple):
    """Boxes that partition the joint values of each row of slots, in row-major order.

    Cell k belongs to `rows[k]`. It has the zero-based values from `starts[k]` up to, but without, `stops[k]`.
    """

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def list_cells(slots: np.ndarray, cuts: Sequence[np.ndarray | None], elements: Elements, span: Span) -> Cells:
    """Divide each of the distinct `slots` at its `cuts`, or into single values where those are None."""
    sizes = elements.sizes[slots]
    if len(slots):
        elements.check_scope(list_scopes(slots[[np.log(sizes).sum(axis=1).argmax()]])[0], span)
    counts = [
        sizes[:, k] if points is None else np.full(len(slots), points.shape[1] + 1)
        for k, points in enumerate(cuts)
    ]
    if (total := np.prod(counts, axis=0, dtype=float).sum()) > MAX_TOTAL_SIZE:
        raise make_total_size_error(int(total), span)
    rows = np.arange(len(slots))
    starts = stops = np.empty((len(slots), 0), np.int32)
    for slot, points in enumerate(cuts):
        cells, first = repeat_rows(counts[slot][rows])
        last = first + 1
        if points is not None:
            size = sizes[:, slot, None]
            offsets = np.sort(np.clip(points - elements.lowers[slots[:, slot], None], 0, size)).astype(
                np.int64
            )
            ends = np.concatenate([0 * size, offsets, size], axis=1)
            first, last = ends[rows[cells], first], ends[rows[cells], last]
            cells, first, last = (values[first < last] for values in (cells, first, last))
        rows = rows[cells]
        starts, stops = (
            np.column_stack([old[cells], new.astype(np.int32)])
            for old, new in ((starts, first), (stops, last))
        )
    return Cells(rows, starts, stops)


def get_cell_values(cells: Cells, slots: np.ndarray, read: np.ndarray, elements: Elements) -> np.ndarray:
    """Return the first value in each cell of the elements `read`, which has a row for each row of `slots`."""
    values = elements.lowers[read][cells.rows]
    for column in range(read.shape[1] if slots.shape[1] else 0):
        is_same = (slots == read[:, column, None]) & (slots != UNUSED)
        offsets = cells.starts[np.arange(len(cells.rows)), is_same.argmax(axis=1)[cells.rows]]
        values[:, column] += offsets * is_same.any(axis=1)[cells.rows]
    return values
