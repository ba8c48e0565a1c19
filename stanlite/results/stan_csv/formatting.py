"""The parts of a Stan CSV file and of its JSON files, as text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TextIO

import numpy as np
import orjson

from stanlite.results.io.array_files import release_pages
from stanlite.version import CMDSTAN_VERSION

_BLOCK_SIZE = 1 << 16  # numbers formatted per call
_SortKey = list[tuple[int, list[int]]]
_Dims = Mapping[str, Sequence[str | None]]


def _split_index(name: str, index: list[int], dims: _Dims) -> list[list[int]]:
    """Return the part of `index` for each level of `name`, which may be a tuple member such as "pairs.2"."""
    if "." not in name:
        return [index]
    parts = name.split(".")
    ends = [len(dims.get(".".join(parts[:count]), ())) for count in range(1, len(parts))]
    return [index[start:end] for start, end in pairwise([0, *ends, len(index)])]


def format_column_name(name: str, index: list[int], dims: _Dims) -> str:
    """Return CmdStan's name for an element of `name`, such as "pairs.3:2.1". `index` counts from 1."""
    levels = zip(name.split("."), _split_index(name, index, dims))
    return ":".join(".".join([prefix, *map(str, level)]) for prefix, level in levels)


def _list_columns(name: str, values: np.ndarray, dims: _Dims) -> Iterator[tuple[_SortKey, str]]:
    """Yield a sort key and a column name for each scalar of variable `name`.

    The keys give CmdStan's order: arrays are column-major, and the members of a tuple are adjacent.
    """
    members = name.split(".")[1:]
    for reversed_index in np.ndindex(values.shape[:1:-1]):
        index = [i + 1 for i in reversed_index[::-1]]
        levels, column_name = _split_index(name, index, dims), format_column_name(name, index, dims)
        key = [(int(member), level[::-1]) for member, level in zip(["0", *members], levels)]
        for suffix in (".real", ".imag") if np.iscomplexobj(values) else ("",):
            yield key, column_name + suffix


def _flatten_rows(rows: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(rows.transpose(0, *range(rows.ndim - 1, 0, -1))).reshape(len(rows), -1)
    return flat.view(float) if np.iscomplexobj(flat) else flat


def _format_rows(table: np.ndarray, sig_figs: int | None = None) -> str:
    """Return `table` to `sig_figs` digits, or else as its shortest round-trip text."""
    if sig_figs is not None:
        row_format = ",".join([f"%.{sig_figs}g"] * table.shape[1]) + "\n"
        return row_format * len(table) % tuple(table.ravel().tolist())
    text = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY).decode()  # ten times as fast as `repr`
    if nonfinite_values := table[~np.isfinite(table)].tolist():
        text = text.replace("null", "%r") % tuple(nonfinite_values)
    return (text[2:-2].replace("],[", "\n") + "\n").replace(".0,", ",").replace(".0\n", "\n")


class RowWriter:
    """Writes a column for each of `scalars`, and then `variables` in CmdStan's order.

    Each array is shaped (chains, rows, *shape). `dims` is that of `Info`.
    """

    def __init__(
        self,
        scalars: Mapping[str, np.ndarray],
        variables: Mapping[str, np.ndarray],
        dims: _Dims,
        sig_figs: int | None = None,
    ) -> None:
        stems = dict.fromkeys(name.partition(".")[0] for name in variables)
        stem_indices = {stem: index for index, stem in enumerate(stems)}
        columns: list[tuple[int, _SortKey, str]] = [(-1, [], name) for name in scalars]
        columns += [
            (stem_indices[name.partition(".")[0]], *column)
            for name, values in variables.items()
            for column in _list_columns(name, values, dims)
        ]
        order = sorted(range(len(columns)), key=lambda index: columns[index][:2])
        self.header = ",".join(columns[index][2] for index in order) + "\n"
        self._order, self._sig_figs = np.array(order), sig_figs
        self._arrays = [array for array in (*scalars.values(), *variables.values()) if array.size]

    def write_rows(self, file: TextIO, chain: int, start: int = 0, stop: int | None = None) -> None:
        arrays = [array[chain, start:stop] for array in self._arrays]
        step = max(_BLOCK_SIZE // len(self._order), 1)
        for first in range(0, len(arrays[0]) if arrays else 0, step):
            table = np.hstack([_flatten_rows(array[first : first + step]) for array in arrays], dtype=float)
            file.write(_format_rows(table.take(self._order, axis=1), self._sig_figs))
            release_pages(arrays)


def format_comments(lines: Iterable[str]) -> str:
    """Return one comment for each of `lines`. A line break within one becomes a space."""
    return "".join(f"# {' '.join(line.splitlines())}\n" for line in lines)


def format_config(config: Mapping[str, object], depth: int = 0) -> Iterator[str]:
    """Yield the nested `config` as indented lines."""
    for key, value in config.items():
        prefix = "  " * depth + key
        if not isinstance(value, dict):
            # RStan parses 0 and 1, but not CmdStan's `false` and `true`.
            yield f"{prefix} = {int(value) if isinstance(value, bool) else value}"
        else:
            yield f"{prefix} = {value['value']}" if "value" in value else prefix
            yield from format_config({name: x for name, x in value.items() if name != "value"}, depth + 1)


def format_config_comments(model_name: str, config: Mapping[str, object]) -> str:
    version = {f"stan_version_{part}": number for part, number in CMDSTAN_VERSION.items()}
    return format_comments(format_config({**version, "model": model_name, **config}))


def format_config_json(model_name: str, config: Mapping[str, object]) -> str:
    version = {f"stan_{part}_version": str(number) for part, number in CMDSTAN_VERSION.items()}
    return json.dumps({**config, **version, "model_name": model_name}, indent=1)


def format_adaptation(step_size: float, inv_metric: np.ndarray | None) -> str:
    lines = ["Adaptation terminated", f"Step size = {step_size}"]
    if inv_metric is not None:
        lines.append(f"{'Elements' if inv_metric.ndim == 2 else 'Diagonal elements'} of inverse mass matrix:")
        lines += _format_rows(np.atleast_2d(inv_metric)).replace(",", ", ").splitlines()
    return format_comments(lines)


def format_metric_json(step_size: float, metric_type: str, inv_metric: np.ndarray) -> str:
    metric = {"stepsize": step_size, "metric_type": metric_type, "inv_metric": inv_metric}
    return orjson.dumps(metric, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("null", "NaN")


def format_timing(warmup_seconds: float, sampling_seconds: float) -> list[str]:
    return [
        "",
        f" Elapsed Time: {warmup_seconds:g} seconds (Warm-up)",
        f"               {sampling_seconds:g} seconds (Sampling)",
        f"               {warmup_seconds + sampling_seconds:g} seconds (Total)",
        "",
    ]
