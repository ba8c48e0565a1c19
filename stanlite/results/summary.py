"""The table of means, quantiles and convergence diagnostics."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from stanlite.backends.threads import run_tasks
from stanlite.errors import StanliteError
from stanlite.results.convergence import (
    MIN_DRAW_COUNT,
    compute_ess,
    compute_r_hat,
    normalize_ranks,
    split_chains,
)
from stanlite.results.io.array_files import release_pages
from stanlite.utils.cores import count_usable_cores

_BLOCK_SIZE = 2**16  # numbers per task, sized for the CPU cache
_DIAGNOSTICS = ("ess_bulk", "ess_tail", "r_hat")
_TAIL_PERCENTILES = (5, 95)
MAX_UNFOLDED_ROWS = 20  # per variable
_FOLDED_ROW_COUNT = 6  # rows shown of a variable that exceeds it
_SHOWN_VALUE_COUNT = 4  # the most probable values that are printed for an integer parameter
_FORMATS = {
    "mcse": ".2g",
    "sd": ".4g",
    "ess_bulk": ".0f",
    "ess_tail": ".0f",
    "r_hat": ".3f",
    "zv_mean": ".6g",
    "zv_mcse": ".2g",
    "estimate": ".7g",
}

AxisLabels = Callable[[str], list[list[str] | None]]
"""For a variable, the labels along each axis that has some."""


class UnknownNameError(StanliteError, KeyError):
    """A result has no variable, row or column with the requested name."""


class Summary:
    """A table with a row for each scalar. Indexes in its labels start at 1, as in Stan.

    `summary["mean"]` is a column, `summary["theta[2]"]` a row as a dict, and `summary["theta[2]", "mean"]`
    one number.
    """

    probabilities: Mapping[str, Mapping[int, float]] = {}
    """For each element of an integer parameter, the share of the draws that have each value."""
    display_names: Mapping[str, str] = {}
    """What is printed for a label, such as "b[age]" for "b[1]". Either one selects the row."""

    def __init__(self, variables: Mapping[str, Sequence[str]], columns: Mapping[str, np.ndarray]) -> None:
        """`variables` maps each variable name to its row labels."""
        self.variables = variables
        self.labels = labels = [label for row_labels in variables.values() for label in row_labels]
        self.columns = dict(columns)
        self._rows = {label: row for row, label in enumerate(labels)}

    def set_display_names(self, names: Mapping[str, str]) -> None:
        self.display_names = {label: name for label, name in names.items() if label in self._rows}
        self._rows = {name: self._rows[label] for label, name in self.display_names.items()} | self._rows

    def get_display_name(self, label: str) -> str:
        return self.display_names.get(label, label)

    def __contains__(self, label: object) -> bool:
        return label in self._rows

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        if isinstance(key, tuple):
            label, column = key
            return float(get_entry(self.columns, column, "column")[get_entry(self._rows, label, "row")])
        if key in self.columns:
            return self.columns[key]
        return {column: self[key, column] for column in self.columns}

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def to_dict(self) -> dict[str, dict[str, float | None]]:
        """Return JSON-compatible rows by label. Non-finite values become None."""
        rows = zip(*[values.tolist() for values in self.columns.values()])
        return {
            label: {name: x if math.isfinite(x) else None for name, x in zip(self.columns, row)}
            for label, row in zip(self.labels, rows)
        }

    def _format_cells(self, fold: bool) -> list[list[str]]:
        """Return the header and the rows. `fold` replaces the middle of a long array with one row."""
        table, start = [["", *self.columns]], 0
        means, sds = (self.columns.get(name, np.zeros(len(self))) for name in ("mean", "sd"))
        for row_labels in self.variables.values():
            rows = _list_printed_rows(len(row_labels)) if fold else range(len(row_labels))
            hidden_count = len(row_labels) - len(rows)
            for row in [*rows[:-1], None, rows[-1]] if hidden_count else rows:
                if row is None:
                    table.append([f"({hidden_count} more)"] + [""] * len(self.columns))
                else:
                    name = self.get_display_name(row_labels[row])
                    label = "".join(char if char.isprintable() else "?" for char in name)
                    location_format = choose_location_format(means[start + row], sds[start + row])
                    numbers = [
                        format(values[start + row], _FORMATS.get(name, location_format))
                        for name, values in self.columns.items()
                    ]
                    table.append([label, *numbers])
            start += len(row_labels)
        if self.probabilities:
            table[0].append("probabilities")
            for cells in table[1:]:
                cells.append(_format_probabilities(self.probabilities.get(cells[0], {})))
        return table

    def to_text(self, fold: bool = True) -> str:
        """Return the table as text. `fold` omits the middle rows of long arrays."""
        table = self._format_cells(fold)
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = [[label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])] for label, *cells in table]
        return "\n".join("  ".join(line).rstrip() for line in lines)

    __repr__ = to_text

    def to_html(self, fold: bool = True) -> str:
        """Return the table as HTML. `fold` omits the middle rows of long arrays."""
        from html import escape

        def render_row(cells: list[str], tag: str) -> str:
            rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
            return f"<tr><th>{escape(cells[0])}</th>{rest}</tr>"

        header, *rows = self._format_cells(fold)
        body = "".join(render_row(cells, "td") for cells in rows)
        return f"<table><thead>{render_row(header, 'th')}</thead><tbody>{body}</tbody></table>"

    _repr_html_ = to_html


def _list_printed_rows(row_count: int) -> Sequence[int]:
    """Return the rows of one variable that a folded table shows."""
    is_long = row_count > MAX_UNFOLDED_ROWS
    return [*range(_FOLDED_ROW_COUNT - 1), row_count - 1] if is_long else range(row_count)


def _format_probabilities(probabilities: Mapping[int, float]) -> str:
    shown = sorted(sorted(probabilities, key=probabilities.__getitem__)[-_SHOWN_VALUE_COUNT:])
    return ", ".join(
        [f"{value}: {probabilities[value]:.3f}" for value in shown]
        + ["..."] * (len(shown) < len(probabilities))
    )


def compute_probabilities(
    variables: Mapping[str, np.ndarray], axis_labels: AxisLabels
) -> dict[str, dict[int, float]]:
    """Return the share of each value among the draws of each scalar of the integer `variables`."""
    probabilities = {}
    for labels, columns in get_scalar_columns(variables, axis_labels):
        for label, draws in zip(labels, columns):
            values, counts = np.unique(draws[np.isfinite(draws)], return_counts=True)
            probabilities[label] = dict(zip(map(int, values), (counts / counts.sum()).tolist()))
    return probabilities


def choose_location_format(mean: float, sd: float, min_digits: int = 4) -> str:
    """Return a format with at least `min_digits` digits, and enough to resolve a tenth of `sd`."""
    if not (0 < sd < abs(mean) < math.inf):
        return f".{min_digits}g"
    digits = math.floor(math.log10(abs(mean))) - math.floor(math.log10(sd)) + 2
    return f".{min(max(digits, min_digits), 17)}g"


def get_entry(entries: Mapping[str, Any], name: str, kind: str) -> Any:
    """Return `entries[name]`, or raise UnknownNameError with the valid names of this `kind`."""
    if name not in entries:
        names = list(entries)
        shown = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
        raise UnknownNameError(
            f"there is no {kind} '{name}'", hint=f"choose from: {shown}" if names else None
        )
    return entries[name]


def get_no_labels(name: str) -> list[list[str] | None]:
    return []


def summarize_draws(
    variables: Mapping[str, np.ndarray],
    percentiles: Sequence[float] = (5, 50, 95),
    axis_labels: AxisLabels = get_no_labels,
    is_chain: bool = True,
    folded: Collection[str] = (),
) -> Summary:
    """Summarize variables shaped (chains, draws, *shape). Only Markov chains get diagnostics.

    Of the variables `folded`, the rows that a folded table omits are NaN.
    """
    names = ["mean", "mcse", "sd", *(f"{percent:g}%" for percent in percentiles), *_DIAGNOSTICS]
    labels, blocks = dict[str, list[str]](), list[np.ndarray]()
    computed_rows, row_count = list[int](), 0
    for (name, _), (row_labels, columns) in zip(
        _split_complex(variables), get_scalar_columns(variables, axis_labels)
    ):
        labels[name] = row_labels
        rows = _list_printed_rows(len(row_labels)) if name in folded else range(len(row_labels))
        columns = columns if len(rows) == len(columns) else _copy_columns(columns, rows)
        computed_rows += [row_count + row for row in rows]
        row_count += len(row_labels)
        step = max(_BLOCK_SIZE // max(math.prod(columns.shape[1:]), 1), 8)
        blocks += [columns[start : start + step] for start in range(0, len(columns), step)]

    @np.errstate(all="ignore")
    def summarize_block(block_index: int) -> None:
        blocks[block_index] = _compute_statistics(
            np.ascontiguousarray(blocks[block_index], float), percentiles, is_chain
        )

    tasks = [partial(summarize_block, block_index) for block_index in range(len(blocks))]
    run_tasks(tasks, count_usable_cores() if sum(block.size for block in blocks) > 4 * _BLOCK_SIZE else 1)
    values = np.full((len(names), row_count), np.nan)
    values[:, computed_rows] = np.concatenate([np.empty((len(names), 0)), *blocks], axis=1)
    table = dict(zip(names, values))
    return Summary(
        labels, {name: x for name, x in table.items() if is_chain or name not in ("mcse", *_DIAGNOSTICS)}
    )


def _copy_columns(columns: np.ndarray, indexes: Sequence[int]) -> np.ndarray:
    """Return `columns[indexes]`, without keeping the pages of a memory map that this reads."""
    from stanlite.results.blocks import split_range

    result = np.empty((len(indexes), *columns.shape[1:]))
    for draws in split_range(columns.shape[2], columns[..., :1].size):
        result[..., draws] = columns[list(indexes), :, draws]
        release_pages([columns])
    return result


def get_scalar_columns(
    variables: Mapping[str, np.ndarray], axis_labels: AxisLabels
) -> Iterator[tuple[list[str], np.ndarray]]:
    """For each variable, the labels of its scalars, and their draws as (scalars, chains, draws)."""
    for name, values in _split_complex(variables):
        chains, draws, *shape = values.shape
        labels_by_axis = [*axis_labels(name), *[None] * len(shape)]
        axes = [
            axis if axis and len(axis) == size else map(str, range(1, size + 1))
            for size, axis in zip(shape, labels_by_axis)
        ]
        if len(shape) > 1:  # quote commas, so that element labels are unique
            axes = [[repr(label) if "," in label else label for label in axis] for axis in axes]
        labels = [f"{name}[{','.join(index)}]" if shape else name for index in product(*axes)]
        yield labels, values.reshape(chains, draws, len(labels)).transpose(2, 0, 1)


def _split_complex(variables: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    for name, values in variables.items():
        if np.iscomplexobj(values):
            yield from ((f"{name}.real", values.real), (f"{name}.imag", values.imag))
        else:
            yield name, values


def _compute_statistics(x: np.ndarray, percentiles: Sequence[float], is_chain: bool) -> np.ndarray:
    """Return the statistics of `x`, which is shaped (columns, chains, draws), as (statistics, columns)."""
    table = np.full((3 + len(percentiles) + len(_DIAGNOSTICS), len(x)), np.nan)
    ordered = np.sort(x.reshape(len(x), -1), axis=1)
    if ordered.size == 0:
        return table
    low, high = ordered[:, 0], ordered[:, -1]  # NaN sorts last
    table[0] = np.where(low == high, low, ordered.mean(axis=1))
    if ordered.shape[1] > 1:
        table[2] = np.where(low == high, 0.0, ordered.std(axis=1, ddof=1))
    table[3:-3] = np.where(np.isnan(high), np.nan, _interpolate_percentiles(ordered, percentiles))
    is_varying = np.isfinite(low) & np.isfinite(high) & (low < high)
    if is_chain and x.shape[2] >= MIN_DRAW_COUNT and is_varying.any():
        half_chains, ordered = split_chains(x[is_varying]), ordered[is_varying]
        scores = normalize_ranks(half_chains)
        tails = _interpolate_percentiles(ordered, _TAIL_PERCENTILES)[..., None, None]
        if x.shape[2] % 2:
            ordered = np.sort(half_chains.reshape(len(half_chains), -1), axis=1)
        folded = normalize_ranks(abs(half_chains - _interpolate_percentiles(ordered, [50])[0, :, None, None]))
        table[1, is_varying] = table[2, is_varying] / np.sqrt(compute_ess(half_chains))
        table[-3, is_varying] = compute_ess(scores)
        table[-2, is_varying] = np.minimum(
            *(compute_ess((half_chains <= tail).astype(float)) for tail in tails)
        )
        table[-1, is_varying] = np.fmax(compute_r_hat(scores), compute_r_hat(folded))
    return table


def _interpolate_percentiles(ordered: np.ndarray, percentiles: Sequence[float]) -> np.ndarray:
    """Interpolate `percentiles` linearly in each sorted row of `ordered`."""
    positions = np.array(percentiles, float) / 100 * (ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(positions).astype(int)], ordered[:, np.ceil(positions).astype(int)]
    fraction = positions % 1
    return np.where(below == above, below, (1 - fraction) * below + fraction * above).T
