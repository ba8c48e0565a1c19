"""Detects rows of totals or means by arithmetic, whatever their label or language.

Data can satisfy the same arithmetic by coincidence, as 1, 2, 3 does. A row is therefore rejected if the
probability of its match, under a normal fit to each column, is below a threshold that depends on its label.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from stanlite.data.cells import parse_number
from stanlite.data.columns import Series, Table, to_array, to_strings
from stanlite.errors import DataError

_UNLABELLED_THRESHOLD = 1e-4
_LABELLED_THRESHOLD = 0.05  # if every row has its own label; higher if such a label is unexpected
_MAX_THRESHOLD = 0.5
_PENALTY = 20  # a factor for each column that does not match, and for other rows above or below
_MAX_FOOTER_ROWS = 6
_MAX_SMALL_TABLE_ROWS = 2000  # in a larger table, only the numbers of variables are examined
_MAX_SUBTOTALS = 3
_MAX_COLUMNS = 40
_SAMPLE_SIZE = 500


class _Candidate(NamedTuple):
    row: int
    start: int  # the range of rows that it would summarise
    stop: int


class _NumericColumn(NamedTuple):
    values: np.ndarray  # NaN where a cell is not a finite number
    sums: np.ndarray  # of the first 0, 1, ... values
    counts: np.ndarray  # of the numbers among them
    resolutions: dict[int, float]  # of a sample of the values, by row


def check_summary_rows(table: Table, used: Collection[int]) -> None:
    """Raise `DataError` if a row is the sum or mean of others. `used` indexes the columns of variables."""
    row_count = len(table.get_cells(min(used))) if used else 0
    if row_count < 3:
        return
    indexes = _select_columns(table) if row_count <= _MAX_SMALL_TABLE_ROWS else []
    with np.errstate(all="ignore"):
        parsed = [_parse_column(table, index) for index in {*indexes, *sorted(used)[:_MAX_COLUMNS]}]
        columns = [column for column in parsed if column]
        for candidate in dict.fromkeys(_list_candidates(columns, row_count)):
            probability, statistic = _estimate_row_probability(columns, candidate)
            is_last = candidate.row == candidate.stop == row_count - 1
            probability *= 1 if is_last else _PENALTY ** (1 + (candidate.row > candidate.stop))
            if probability < _MAX_THRESHOLD and probability < _get_threshold(table, candidate, is_last):
                row, start, stop = candidate
                location, first, last = map(table.describe_row, (row, start, stop - 1))
                raise DataError(
                    f"{table.origin}, {location}: this row is the {statistic} of {first} to {last}",
                    hint="remove that row; or if it is data, move it among the other rows, "
                    "or give the columns in a dict or in Stan's JSON format",
                )


def _select_columns(table: Table) -> Sequence[int]:
    """Return the indexes of the first and last columns, to bound the cost for a wide table."""
    indexes = range(table.column_count)
    return sorted({*indexes[: _MAX_COLUMNS // 2], *indexes[-_MAX_COLUMNS // 2 :]})


def _get_texts(table: Table, index: int, start: int, stop: int) -> list[str]:
    """Return rows `start` to `stop` of a column as strings, without converting its other rows."""
    cells = table.get_cells(index)
    rows = cells.values if isinstance(cells, Series) else getattr(cells, "iloc", cells)
    return to_strings(rows[start:stop])


def _parse_column(table: Table, index: int) -> _NumericColumn | None:
    """Return the column at `index` if it is mostly numeric, and otherwise None."""
    sample = _get_texts(table, index, 0, 20)
    if 2 * sum(parse_number(text, table.has_decimal_commas) is None for text in sample) >= len(sample):
        return None
    cells = to_array(table.get_cells(index))
    if cells.dtype.kind not in "biuf":
        texts = to_strings(cells)
        numbers = {text: parse_number(text, table.has_decimal_commas) for text in set(texts)}
        cells = np.array([numbers[text] for text in texts], float)
    is_finite = np.isfinite(cells)
    values = np.where(is_finite, cells.astype(float), np.nan)
    sums, counts = (np.append(0, np.cumsum(x)) for x in (np.where(is_finite, values, 0), is_finite))
    rows = np.flatnonzero(is_finite)[:: 1 + len(values) // 30].tolist()
    return _NumericColumn(values, sums, counts, {row: _get_resolution(values[row]) for row in rows})


def _get_resolution(value: float) -> float:
    """Return the unit of the last decimal place of `value`, or 1 for an integer."""
    exponent = Decimal(f"{value:.14g}").as_tuple().exponent
    return 10.0 ** min(exponent, 0) if isinstance(exponent, int) else 1.0


def _list_candidates(columns: Sequence[_NumericColumn], row_count: int) -> Iterator[_Candidate]:
    """Yield the first subtotals of each column, the footer rows and the first row."""
    for values, sums, _, _ in columns:
        head = values[2 : _MAX_SMALL_TABLE_ROWS * 10]
        rows = np.flatnonzero(abs(head - sums[2 : len(head) + 2]) < 1e-9 * abs(head)) + 2
        yield from (_Candidate(row, 0, row) for row in rows[:_MAX_SUBTOTALS].tolist())
    for stop in range(max(row_count - _MAX_FOOTER_ROWS, 2), row_count):
        yield from (_Candidate(row, 0, stop) for row in range(stop, row_count))
    yield _Candidate(0, 1, row_count)


def _estimate_row_probability(columns: Sequence[_NumericColumn], candidate: _Candidate) -> tuple[float, str]:
    """Return the probability that a row of data matches so well, and the statistic that matches best."""
    row, start, stop = candidate
    matches, mismatches = {}, []
    for column in columns:
        if math.isnan(column.values[row]) or column.counts[stop] - column.counts[start] < 2:
            continue
        addends = column.values[start:stop]
        estimates = [
            (probability, statistic)
            for statistic in ("sum", "mean")
            if (probability := _estimate_cell_probability(column, candidate, statistic)) is not None
        ]
        if estimates:  # proportional columns are one piece of evidence
            head = addends[:_SAMPLE_SIZE]
            matches[(head / (np.nansum(abs(head)) or 1)).round(9).tobytes()] = min(estimates)
        else:
            mismatches.append(addends[:_SAMPLE_SIZE])
    if not matches:
        return 1.0, ""
    # Row numbers and years continue through a summary row, so they are no evidence against one.
    mismatch_count = sum(not (np.diff(addends) == 1).all() for addends in mismatches)
    probability = math.prod(probability for probability, _ in matches.values())
    return probability * _PENALTY**mismatch_count, min(matches.values())[1]


def _estimate_cell_probability(column: _NumericColumn, candidate: _Candidate, statistic: str) -> float | None:
    """Return the probability that a data value is this close to `statistic`, or None if it does not match."""
    row, start, stop = candidate
    value, count = float(column.values[row]), int(column.counts[stop] - column.counts[start])
    total = float(column.sums[stop] - column.sums[start])
    divisor = count if statistic == "mean" else 1
    error, printed_resolution = abs(value - total / divisor), _get_resolution(value)
    data_resolution = min(
        (x for index, x in column.resolutions.items() if start <= index < stop), default=1.0
    )
    resolution = min(data_resolution, printed_resolution)
    # The statistic may have been computed before the addends were rounded, unless they are small counts.
    is_rounded = data_resolution < 1 or abs(total) > 20 * count
    rounding_error = 0.75 * data_resolution * math.sqrt(count) / divisor if is_rounded else 0
    tolerances = [resolution / 2, resolution / 2 + rounding_error]
    if statistic == "mean":
        tolerances.append(printed_resolution / 2 + rounding_error)
    elif count > 3:
        tolerances.append(0.01 * abs(total))  # a small row may have been deleted
    tolerance = next((x for x in tolerances if error <= x + 1e-7 * abs(value)), None)
    if tolerance is None:
        return None
    addends = column.values[start : stop : 1 + count // _MAX_SMALL_TABLE_ROWS]
    addends = addends[~np.isnan(addends)]
    if len(addends) < 2 or _is_designed(addends, value, statistic):
        return 1.0
    step = _find_common_step(np.append(addends[:_SAMPLE_SIZE], value), resolution)
    scale = max(addends.std(ddof=1) * math.sqrt(1 + 1 / count), step / 2)
    density = np.exp(-0.5 * ((value - total / count) / scale) ** 2) / (scale * math.sqrt(2 * math.pi))
    width = max(2 * tolerance, 2 * error, step)
    if statistic == "mean":
        has_extra_decimals = printed_resolution < data_resolution
        return min(1.0, width * density / (count + 1 if has_extra_decimals else 1))
    # The normal tail is too thin for a few values. One of k + 1 uniform values exceeds the sum of the others
    # with probability 1 / (k + 1)!.
    density = max(density, math.exp(-math.lgamma(count + 2)) / max(abs(value), width))
    frequency = (np.count_nonzero(column.values == value) - 1) / len(column.values)
    return min(1.0, max(width * density, float(frequency)))


def _is_designed(addends: np.ndarray, value: float, statistic: str) -> bool:
    """Whether `value` continues a doubling sequence, or is the centre point of a symmetric design."""
    if statistic == "sum":
        return len(addends) > 2 and np.allclose(addends[-3:] * [8, 4, 2], value, rtol=0.04, atol=0)
    levels = np.sort(addends - addends.mean())
    is_symmetric = np.allclose(levels, -levels[::-1], rtol=0, atol=1e-9 * levels[-1])
    return is_symmetric and (levels[-1] == 0 or len(np.unique(levels)) < len(levels))


def _find_common_step(values: np.ndarray, resolution: float) -> float:
    """Return the grid spacing of `values`, since 10, 20, 30 coincide as often as 1, 2, 3."""
    steps = np.abs(values / resolution).round()
    divisor = int(np.gcd.reduce(steps.astype(np.int64))) if steps.max() < 2**62 else 1
    return resolution * (divisor if divisor and (resolution == 1 or steps.max() <= 8 * divisor) else 1)


def _get_threshold(table: Table, candidate: _Candidate, is_last: bool) -> float:
    """Return the probability below which `candidate` is rejected. Only the last row needs no label."""
    row, start, stop = candidate
    footer_rows = range(min(stop, row), row + 1)
    probability = max(_estimate_label_probability(table, index, start, stop) for index in footer_rows)
    if math.isinf(probability):
        return _UNLABELLED_THRESHOLD if is_last else 0.0
    return _LABELLED_THRESHOLD / probability


def _estimate_label_probability(table: Table, row: int, start: int, stop: int) -> float:
    """Return the Good-Turing probability of a label as new as that of `row`, or infinity if it has none."""
    probability = math.inf
    for index in _select_columns(table):
        label, *following = _get_texts(table, index, row, row + 2)
        others = _get_texts(table, index, max(start, stop - _SAMPLE_SIZE), stop)
        patterns, pattern = Counter(map(_get_pattern, others)), _get_pattern(label)
        if pattern not in patterns and not (pattern and label in following):  # the latter starts a group
            singleton_count = list(patterns.values()).count(1) if pattern else 0
            probability = min(probability, (singleton_count + 1) / (len(others) + 1))
    return probability


def _get_pattern(label: str) -> str:
    """Map all blanks to one string, and likewise all numbers, single letters, and labels such as S1, S2."""
    if label in ("None", "nan", "<NA>", "NaT"):
        return ""
    if parse_number(label, True) is not None:
        return "0"
    return re.sub(r"^[A-Za-z]$", "a", re.sub(r"\d+", "0", label))
