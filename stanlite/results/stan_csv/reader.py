"""Reads the Stan CSV files of one run, as CmdStan, RStan or stanlite wrote them."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TextIO

import numpy as np

from stanlite.errors import FilePath, RunError
from stanlite.info import Info
from stanlite.results.draws import Draws

SAMPLER_COLUMNS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
}
WARNING_KEY_PREFIX = "stanlite_warning_"
_STATISTIC_NAMES = SAMPLER_COLUMNS | {"n_divergent__": "diverging"}
_STATISTIC_DTYPES = {"tree_depth": int, "n_steps": int, "diverging": bool}
_CONVERGED_CODES = (10, 20, 21, 30, 31)  # of Stan's TerminationCondition
_RSTAN_KEYS = {
    "warmup": "num_warmup",
    "chain_id": "id",
    "max_treedepth": "max_depth",
    "sample_file": "file",
    "sampler_t": "algorithm",
}
# RStan writes no `method`, and a file may have lost its comments. These keys and columns imply the method.
_METHOD_MARKERS = {
    "grad_samples": "variational",
    "log_g__": "variational",
    "save_iterations": "optimize",
    "converged__": "optimize",
    "lp_approx__": "pathfinder",
    "log_q__": "laplace",
}
_RUN_KEYS = (
    "model",
    "data_file",
    "algorithm",
    "num_samples",
    "num_warmup",
    "thin",
    "iter",
    "delta",
    "max_depth",
)
_UNRECORDED_SEEDS = {None, "-1", "4294967295"}  # older versions of CmdStan record a random seed as -1
_COLUMN_PATTERN = re.compile(r"[^\W\d][^.:\[]*([.:]\d+)*(\.real|\.imag)?")


class StanCsvHeader(NamedTuple):
    """A file's column names, and the `key = value` comments above them under CmdStan's keys."""

    path: Path
    config: dict[str, str]
    columns: list[str]

    def get_integer(self, key: str, default: int = 0) -> int:
        return int(self.config[key]) if self.config.get(key, "").isdecimal() else default

    def count_thinned_rows(self, iteration_count: int) -> int:
        return math.ceil(iteration_count / max(self.get_integer("thin"), 1))

    @property
    def method(self) -> str:
        implied = (
            method for key, method in _METHOD_MARKERS.items() if key in self.config or key in self.columns
        )
        return self.config.get("stanlite_method") or self.config.get("method") or next(implied, "sample")

    @property
    def is_export(self) -> bool:
        """Whether `save_csvfiles` wrote the file. An export has the layout of `sample` for every method."""
        return "stanlite_version" in self.config and "stanc_version" not in self.config

    @property
    def is_stan_output(self) -> bool:
        return "stan_version_major" in self.config or not {"lp__", "log_p__"}.isdisjoint(self.columns)

    @property
    def is_auxiliary(self) -> bool:
        """Whether this is a profile file or a diagnostic file, neither of which holds constrained draws."""
        if self.columns[:2] == ["name", "thread_id"]:
            return True
        if "file" in self.config and not self.config.get("diagnostic_file"):
            return False
        if self.method == "variational" and self.columns:  # the ELBO trace
            return "lp__" not in self.columns
        names = [name for name in self.columns if not name.endswith("__")]
        positions = names[: len(names) // 3]
        return bool(names) and names == [prefix + name for prefix in ("", "p_", "g_") for name in positions]


class StanCsvChain(NamedTuple):
    """A file's complete rows, of which the first `warmup_count` are warm-up."""

    header: StanCsvHeader
    table: np.ndarray
    warmup_count: int
    warnings: list[str]


@contextmanager
def _open_csv(path: Path) -> Iterator[TextIO]:
    try:
        # File paths in comments may be in another encoding.
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            yield file
    except (OSError, ValueError, csv.Error) as error:
        raise RunError(f"cannot read {path} as Stan CSV: {error}") from None


def _parse_header(path: Path, file: TextIO) -> StanCsvHeader:
    """Consume `file` through its header row. `columns` is empty if the file ends before that row does."""
    config, section = dict[str, str](), ""
    for line in file:
        if line.startswith("#"):
            key, separator, value = (part.strip() for part in line[1:].partition("="))
            if separator:
                key = "data_file" if (section, key) == ("data", "file") else _RSTAN_KEYS.get(key, key)
                config.setdefault(key, value.removesuffix("(Default)").strip())
            elif key.lower().startswith("point estimate generated"):
                config["method"] = "optimize"
            section = key
        elif line.strip() and line.endswith("\n"):
            dotted_line = re.sub(r"\[([\d, ]+)\]", lambda match: "." + re.sub(", *", ".", match[1]), line)
            return StanCsvHeader(path, config, [name.strip() for name in next(csv.reader([dotted_line]))])
    return StanCsvHeader(path, config, [])


def read_header(path: Path) -> StanCsvHeader:
    with _open_csv(path) as file:
        return _parse_header(path, file)


def _count_expected_draws(header: StanCsvHeader) -> int:
    """Return the number of draws that the configuration requests, or 0 if it is unknown."""
    if "num_warmup" in header.config and "iter" in header.config:  # RStan's `iter` includes warm-up
        return header.count_thinned_rows(header.get_integer("iter") - header.get_integer("num_warmup"))
    counts = (header.get_integer(key) for key in ("num_samples", "output_samples", "draws"))
    return header.count_thinned_rows(max(counts))


def _count_warmup_rows(header: StanCsvHeader, row_count: int, is_finished: bool) -> int:
    """Return the number of warm-up rows of a file that has no adaptation block to mark their end."""
    config = header.config
    if fitted_path := config.get("fitted_params"):
        # Depending on its version, CmdStan also generates quantities for the saved warm-up rows of its input.
        for path in (header.path.parent / PureWindowsPath(fitted_path).name, Path(fitted_path)):
            if path.is_file() and read_header(path).method == "sample":
                fitted = _read_chain(path)
                return fitted.warmup_count if len(fitted.table) == row_count else 0
    # For a model without parameters, older versions of CmdStan ran fixed_param but recorded hmc.
    is_fixed_param = [name for name in header.columns if name.endswith("__")] == ["lp__", "accept_stat__"]
    is_fixed_param |= config.get("algorithm", "").lower() == "fixed_param"
    if is_fixed_param or config.get("save_warmup") not in ("1", "true"):
        return 0
    if is_finished and row_count == _count_expected_draws(header):  # RStan records save_warmup=1 regardless
        return 0
    return header.count_thinned_rows(header.get_integer("num_warmup"))


def _read_rows(path: Path) -> tuple[StanCsvHeader, np.ndarray, int | None, bool, list[str]]:
    """Return the header, the rows, the count of warm-up rows if marked, whether it finished, and warnings."""
    rows, warnings, warmup_count, is_finished = list[str](), list[str](), None, False
    with _open_csv(path) as file:
        header = _parse_header(path, file)
        for line in file:
            if not line.startswith("#"):
                if line.strip():
                    rows.append(line)
            elif re.search("adaptation (terminated|finished)", line, re.IGNORECASE):
                warmup_count = len(rows)
            elif "Elapsed Time" in line:
                is_finished = True
        if header.config and rows and not rows[-1].endswith("\n"):
            if header.method == "optimize":
                raise ValueError("its last row, the optimum, has no line terminator and may be truncated")
            warnings.append(
                f"The last row of {path} has no line terminator and may be truncated: it was skipped."
            )
            rows.pop()
        column_count = len(header.columns)
        table = (
            np.loadtxt(rows, delimiter=",", quotechar='"', ndmin=2) if rows else np.empty((0, column_count))
        )
        if table.shape[1] != column_count:
            raise ValueError(f"its header has {column_count} columns, but its rows have {table.shape[1]}")
    return header, table, warmup_count, is_finished, warnings


def _read_chain(path: Path) -> StanCsvChain:
    header, table, warmup_count, is_finished, warnings = _read_rows(path)
    if not header.is_export and header.method == "variational":
        table = table[1:]  # the first row is the mean of the approximation
    if header.method == "optimize":
        table = table[-1:]  # earlier rows are iterates
    if warmup_count is None:
        warmup_count = _count_warmup_rows(header, len(table), is_finished)
    draw_count, expected_count = max(len(table) - warmup_count, 0), _count_expected_draws(header)
    if draw_count < expected_count:
        warnings.append(f"{path} is incomplete: it has {draw_count} of {expected_count} draws.")
    return StanCsvChain(header, table, warmup_count, warnings)


def _split_numbers(path: Path) -> tuple[list[str], list[int]]:
    """Return the text segments of the file name, and the numbers between them."""
    parts = re.split(r"(\d+)", path.name)
    return parts[::2], list(map(int, parts[1::2]))


def _are_numbered_consecutively(paths: Sequence[Path]) -> bool:
    texts, numbers = zip(*map(_split_numbers, paths))
    varying = [set(column) for column in zip(*numbers) if len(set(column)) > 1]
    is_consecutive = len(varying) == 1 and max(varying[0]) - min(varying[0]) < len(paths)
    return is_consecutive and all(text == texts[0] for text in texts)


def _find_run_mismatch(headers: Sequence[StanCsvHeader]) -> str | None:
    """Return the evidence that `headers` belong to more than one run, if there is any."""
    first, file_count = headers[0], len(headers)
    for header in headers[1:]:
        for key in (*_RUN_KEYS, "seed") if first.is_export else _RUN_KEYS:
            if header.config.get(key) != first.config.get(key):
                return f"{first.path} and {header.path} differ in '{key}'"
    seeds, chain_ids = ({header.config.get(key) for header in headers} for key in ("seed", "id"))
    if len(seeds) == 1 and len(chain_ids) == file_count:
        return None
    # Chains started by a shell loop each have a seed. The chains of one process can record the same id.
    are_distinct = len(seeds) == file_count or seeds <= _UNRECORDED_SEEDS
    is_one_process = len(seeds) == 1 and first.get_integer("num_chains") >= file_count
    if (are_distinct or is_one_process) and _are_numbered_consecutively([header.path for header in headers]):
        return None
    return f"the {file_count} files have {len(chain_ids)} distinct chain ids and {len(seeds)} distinct seeds"


def find_csv_files(directory: Path) -> list[Path]:
    """Return the chain files in `directory`, in numeric order. Raises RunError if it holds several runs."""
    paths = sorted(filter(Path.is_file, directory.glob("*.csv")), key=_split_numbers)
    headers = [read_header(path) for path in paths if not path.name.startswith(".")]
    headers = [
        header
        for header in headers
        if (header.is_stan_output or not header.columns) and not header.is_auxiliary
    ]
    # Laplace's input and Pathfinder's single paths are intermediate results of those runs.
    mode_names = {PureWindowsPath(header.config.get("mode", "")).name for header in headers}
    stems = {header.path.stem for header in headers if header.method == "pathfinder"}
    headers = [
        header
        for header in headers
        if header.path.name not in mode_names and header.path.stem.rpartition("_path_")[0] not in stems
    ]
    started = [header for header in headers if header.columns]
    if started and (mismatch := _find_run_mismatch(started)):
        raise RunError(
            f"{directory} holds more than one run: {mismatch}", hint="pass the CSV files of one run"
        )
    return [header.path for header in headers]


def _validate_headers(headers: Sequence[StanCsvHeader]) -> None:
    first = headers[0]
    if first.method in ("log_prob", "diagnose"):
        raise RunError(f"{first.path} holds no draws: its method is {first.method}")
    for name in first.columns:
        if not _COLUMN_PATTERN.fullmatch(name) or name == "chain__":
            raise RunError(f"cannot read {first.path} as Stan CSV: it has a column named {name!r}")
    if len(set(first.columns)) < len(first.columns):
        raise RunError(f"cannot read {first.path} as Stan CSV: it has duplicate column names")
    for header in headers[1:]:
        if (header.columns, header.method) != (first.columns, first.method):
            message = f"{first.path} and {header.path} do not have the same columns and method"
            raise RunError(message, hint="pass the CSV files of one run")
        if not Info(first.method).is_chain:
            message = f"{first.path} and {header.path} are separate runs of {first.method}"
            raise RunError(message, hint="pass one file")


def _assemble_arrays(header: StanCsvHeader, table: np.ndarray) -> dict[str, np.ndarray]:
    """Group the columns of `table`, shaped (chains, rows, columns), into one array per variable."""
    column_indices: dict[str, dict[tuple[int, ...], int]] = {}
    for column_index, column in enumerate(header.columns):
        index = tuple(int(i) - 1 for i in re.findall(r"\.(\d+)", column))
        column_indices.setdefault(re.sub(r"\.\d+", "", column).replace(":", "."), {})[index] = column_index
    arrays: dict[str, np.ndarray] = {}
    for name, columns in column_indices.items():
        indices = sorted(columns)
        shape = tuple(i + 1 for i in indices[-1])
        if math.prod(shape) != len(indices) or indices != list(np.ndindex(shape)):
            raise RunError(f"{header.path} lacks some columns of '{name}'")
        values = table[..., [columns[index] for index in indices]].reshape(*table.shape[:2], *shape)
        stem, _, suffix = name.rpartition(".")
        if suffix in ("real", "imag") and {f"{stem}.real", f"{stem}.imag"} <= column_indices.keys():
            setattr(arrays.setdefault(stem, np.zeros(values.shape, complex)), suffix, values)
        else:
            arrays[name] = values
    return arrays


def _convert_statistics(header: StanCsvHeader, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    placeholders = header.config.get("stanlite_placeholder_columns", "").split()
    statistics: dict[str, np.ndarray] = {}
    for column, values in columns.items():
        if column not in placeholders:
            name = _STATISTIC_NAMES.get(column, column[:-2])
            statistics[name] = values.astype(_STATISTIC_DTYPES.get(name, float))
    if "log_p" in statistics:  # ADVI's lp__ is always 0, and Laplace has none
        statistics["lp"] = statistics["log_p"]
    if "tree_depth" in statistics:
        statistics["reached_max_treedepth"] = statistics["tree_depth"] >= header.get_integer("max_depth", 10)
    return statistics


def _build_info(chain: StanCsvChain, statistics: Mapping[str, np.ndarray], warnings: Sequence[str]) -> Info:
    header, config = chain.header, chain.header.config
    option_keys = {"thin": "thin", "iter_warmup": "num_warmup", "max_treedepth": "max_depth"}
    options: dict[str, object] = {
        option: value for option, key in option_keys.items() if (value := header.get_integer(key))
    }
    options |= {flag: True for flag in ("new_data", "prior") if header.get_integer(f"stanlite_{flag}")}
    if "stanlite_algorithm" in config:
        options["algorithm"] = config["stanlite_algorithm"]
    converged = config["stanlite_converged"] == "1" if "stanlite_converged" in config else None
    if "converged" in statistics:
        converged = bool(np.isin(statistics["converged"], _CONVERGED_CODES).all())
    if converged is False:
        warnings = [*warnings, f"{header.path} records that {header.method} did not converge."]
    return Info(
        header.method,
        options,
        seed=header.get_integer("seed") if config.get("seed", "").isdecimal() else None,
        saved_warmup=chain.warmup_count,
        parameters=config.get("stanlite_parameters", "").split(),
        incidents=warnings,
        converged=converged,
    )


def _select_chains(chains: Sequence[StanCsvChain]) -> tuple[list[StanCsvChain], list[str]]:
    """Return the chains that have draws, and all warnings. If none has draws, return the complete ones."""
    selected = [chain for chain in chains if len(chain.table) > chain.warmup_count]
    selected = selected or [
        chain
        for chain in chains
        if "num_samples" in chain.header.config and chain.header.columns and not chain.warnings
    ]
    if not selected:
        raise RunError(
            f"{chains[0].header.path} has no draws", hint="the run may have stopped during warm-up"
        )
    selected_paths = {chain.header.path for chain in selected}
    warnings = [warning for chain in chains for warning in chain.warnings]
    recorded = [item for chain in chains for item in chain.header.config.items()]
    warnings += dict.fromkeys(value for key, value in recorded if key.startswith(WARNING_KEY_PREFIX))
    warnings += [
        f"{chain.header.path} has no draws, so its chain was skipped."
        for chain in chains
        if chain.header.path not in selected_paths
    ]
    return selected, warnings


def read_all_rows(path: Path) -> Draws:
    """Read every row of one file as a draw, including warm-up, iterates and the mean of an approximation."""
    header, table, _, _, warnings = _read_rows(path)
    if not len(table):
        raise RunError(f"{path} has no draws")
    _validate_headers([header])
    arrays = {name: x for name, x in _assemble_arrays(header, table[None]).items() if not name.endswith("__")}
    return Draws(arrays, {"lp": np.full((1, len(table)), np.nan)}, Info(incidents=warnings))


def read_csv(paths: Sequence[FilePath]) -> Draws:
    """Read one chain from each of `paths`. Every omitted row or chain is reported in `Fit.warnings`."""
    headers = [header for header in map(read_header, map(Path, paths)) if not header.is_auxiliary]
    if not headers:
        raise RunError(f"{paths[0]} is a diagnostic or profile file", hint="pass the CSV files of the draws")
    for header in headers:
        if not header.is_stan_output and (header.columns or len(headers) == 1):
            raise RunError(
                f"cannot read {header.path} as Stan CSV: it has no Stan comments and no lp__ column"
            )
    if started := [header for header in headers if header.columns]:
        _validate_headers(started)
    chains, warnings = _select_chains([_read_chain(header.path) for header in headers])
    if len({chain.warmup_count for chain in chains}) > 1:
        raise RunError(
            "the files differ in their number of warm-up rows", hint="pass the CSV files of one run"
        )
    if mismatch := _find_run_mismatch([chain.header for chain in chains]):
        warnings.append(f"The files were combined as chains, but may be from different runs: {mismatch}.")
    first, row_counts = chains[0], [len(chain.table) for chain in chains]
    if min(row_counts) < max(row_counts):
        draw_counts = [row_count - first.warmup_count for row_count in row_counts]
        warnings.append(
            f"The chains have {draw_counts} draws: only the first {min(draw_counts)} of each are used."
        )
    table = np.stack([chain.table[: min(row_counts)] for chain in chains])
    arrays = _assemble_arrays(first.header, table)
    statistic_columns = {name: arrays.pop(name) for name in list(arrays) if name.endswith("__")}
    statistics = _convert_statistics(first.header, statistic_columns)
    statistics.setdefault("lp", np.full(table.shape[:2], np.nan))
    return Draws(arrays, statistics, _build_info(first, statistics, warnings))
