"""What the methods of an executable share: its model, its input files and its output files."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from stanlite.cmdstan.arguments import Arguments, parse_value
from stanlite.cmdstan.scripts import STANC_VERSION, EmbeddedProgram
from stanlite.cmdstan.strict_model import bind_strictly
from stanlite.data.files import read_objects
from stanlite.errors import DataError, RunError, SamplingError, Source
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.translation import get_written_program
from stanlite.frontend.syntax import Block, walk_tree
from stanlite.results.stan_csv.formatting import (
    RowWriter,
    format_config,
    format_config_comments,
    format_config_json,
)
from stanlite.results.stan_csv.reader import WARNING_KEY_PREFIX
from stanlite.utils.cores import count_usable_cores
from stanlite.utils.seeds import resolve_seed
from stanlite.version import __version__

_REFUSED = {
    "output.diagnostic_file": "momenta, gradients and optimizer traces are not recorded",
    "optimize.save_iterations": "the optimizer's iterates are not recorded",
    "pathfinder.save_single_paths": "psis_resample=0 gives each path's draws, with the column path__",
}


def read_values(path: str) -> Mapping[str, Any]:
    """Return the named values in a JSON or R dump file."""
    objects = read_objects(Path(path))
    if len(objects) != 1 or not isinstance(objects[0], Mapping):
        raise DataError(f"{path} must have one set of named values, such as a JSON object")
    return objects[0]


def _get_stem(key: str) -> str:
    return re.split(r"[.\[]", key)[0]


def check_no_integer_values(model: BoundModel, keys: Iterable[str], action: str) -> None:
    """Refuse `keys` that give an integer parameter, since `action` would not use its value."""
    for name in map(_get_stem, keys):
        if name in model.info.integers:
            raise SamplingError(
                f"{action} cannot use a given value of the integer parameter '{name}', which is summed out",
                hint="sample draws it, and the generated quantities that depend on it",
            )


def _add_suffix(path: str, suffix: str) -> str:
    stem, extension = os.path.splitext(path)
    return stem + suffix + extension


class Invocation:
    """One run of an executable. It resolves the seed and the thread count in `arguments`."""

    def __init__(self, program: EmbeddedProgram, arguments: Arguments) -> None:
        self._program, self.arguments = program, arguments
        self._start_datetime = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        if arguments["random.seed"] < 0:
            arguments["random.seed"] = resolve_seed(None) % 2**31  # R's integers are signed
        if arguments.get_given("num_threads") is None:
            arguments["num_threads"] = parse_value("num_threads", os.environ.get("STAN_NUM_THREADS") or "1")
        if arguments["num_threads"] < 1:
            arguments["num_threads"] = count_usable_cores()
        if arguments["sample.algorithm"] == "fixed_param" and not arguments.get_given("sample.num_chains"):
            # CmdStanPy omits it. A comma may also be part of a directory's name.
            arguments["sample.num_chains"] = arguments["output.file"].count(".csv,") + 1
        method, first_id = arguments["method"], arguments["id"]
        chain_count = arguments[f"{method}.num_chains"] if method in ("sample", "generate_quantities") else 1
        self.chain_ids = range(first_id, first_id + chain_count)

    def derive_seed(self, chain_id: int) -> int:
        """Return the seed of the streams that start at `chain_id`. For the id 1, it is the given seed."""
        return self.arguments["random.seed"] + (0 if chain_id == 1 else (chain_id + 1) << 64)

    @property
    def seed(self) -> int:
        return self.derive_seed(self.chain_ids[0])

    def print_arguments(self) -> None:
        print("\n".join(format_config(self.arguments.build_config())), end="\n\n")
        if unused := self.arguments.list_unused():
            print(f"Warning: these tune CmdStan's algorithm, and have no effect: {', '.join(unused)}.")

    def check_arguments(self) -> None:
        """Refuse what cannot be honoured or written, before any work is done."""
        for path, reason in _REFUSED.items():
            is_hessian_file = (self.arguments["method"], path) == ("laplace", "output.diagnostic_file")
            if self.arguments[path] and not is_hessian_file:
                raise SamplingError(f"stanlite does not support {path.partition('.')[2]}: {reason}")
        for output_path in self.output_paths:
            if output_path.is_dir() or not os.access(
                output_path if output_path.exists() else output_path.parent, os.W_OK
            ):
                raise RunError(f"cannot write the output file {output_path}")

    # Input

    @cached_property
    def model(self) -> BoundModel:
        source = Source(self._program.file_name, self._program.text)
        values = read_values(self.arguments["data.file"]) if self.arguments["data.file"] else {}
        return bind_strictly(source, values, self.arguments["random.seed"])

    def list_paths(self, argument: str, ids: Sequence[int], may_be_shared: bool = False) -> list[str]:
        """Return a path for each of `ids`, from a comma-separated list or by appending the id to the stem.

        With `may_be_shared`, a single path serves every id unless the first numbered file exists.
        """
        text = self.arguments[argument]
        paths = text.split(",") if len(ids) > 1 else [text]
        if len(paths) == len(ids):
            if may_be_shared and not os.path.exists(text) and os.path.exists(_add_suffix(text, f"_{ids[0]}")):
                return [_add_suffix(text, f"_{ids[0]}")]
            return paths
        if len(paths) > 1:
            raise SamplingError(f"{argument} has {len(paths)} paths, but 1 or {len(ids)} are expected")
        numbered = [_add_suffix(text, f"_{number}") for number in ids]
        return paths * len(ids) if may_be_shared and not os.path.exists(numbered[0]) else numbered

    def read_inits(self, count: int = 1) -> list[object]:
        """Return `count` entries for the option `inits`. As in CmdStan, only parameters are read."""
        text, first_id = self.arguments["init"], self.chain_ids[0]
        try:
            radius = float(text)
        except ValueError:
            stems = {name.partition(".")[0] for name in self.model.info.parameters}
            paths = self.list_paths("init", range(first_id, first_id + count), may_be_shared=True)
            files = list(map(read_values, paths))
            for values in files if self.arguments["sample.algorithm"] == "fixed_param" else ():
                check_no_integer_values(self.model, values, "fixed_param")
            return [
                {key: x for key, x in values.items() if _get_stem(key) in stems} or None for values in files
            ]
        if not 0 <= radius < 1e300:
            raise SamplingError(f"init must be a radius of 0 or more, or a file, not {text}")
        return [radius] * count

    # Output

    @cached_property
    def output_paths(self) -> list[Path]:
        paths = map(Path, self.list_paths("output.file", self.chain_ids))
        return [
            path if path.suffix or path.exists() else path.with_name(f"{path.name}.csv") for path in paths
        ]

    @cached_property
    def has_profile_blocks(self) -> bool:
        nodes = walk_tree(get_written_program(self.model.program))
        return any(isinstance(node, Block) and node.profile is not None for node in nodes)

    def write_profiles(self, draws: np.ndarray | None, gradient_count: int = 1, draw_count: int = 1) -> None:
        """Write `profile_file`, if the program has a `profile` block. `draws` are unconstrained."""
        if self.has_profile_blocks:
            from stanlite.cmdstan.profiles import write_profile_file

            path = self.arguments["output.profile_file"]
            write_profile_file(path, self.model, draws, gradient_count, draw_count)

    def get_json_path(self, chain: int, kind: str) -> Path:
        path = self.output_paths[chain]
        return path.with_name(f"{path.stem}_{kind}.json")

    def create_row_writer(
        self, scalars: Mapping[str, np.ndarray], variables: Mapping[str, np.ndarray]
    ) -> RowWriter:
        sig_figs = self.arguments["output.sig_figs"]
        return RowWriter(scalars, variables, self.model.info.dims, None if sig_figs < 0 else sig_figs)

    @contextmanager
    def open_output(
        self, chain: int = 0, warnings: Sequence[str] = (), **provenance: object
    ) -> Iterator[TextIO]:
        """Yield the CSV file of `chain` after its comments. They omit each None in `provenance`."""
        provenance = {
            "version": __version__,
            "unused_arguments": " ".join(self.arguments.list_unused()) or None,
            **provenance,
        }
        config: dict[str, object] = {"start_datetime": self._start_datetime, **self.arguments.build_config()}
        config["stanc_version"] = STANC_VERSION
        config |= {f"stanlite_{key}": value for key, value in provenance.items() if value is not None}
        config |= {f"{WARNING_KEY_PREFIX}{number}": text for number, text in enumerate(warnings, 1)}
        model_name, path = self._program.model_name, self.output_paths[chain]
        with open(path, "w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
            file.write(format_config_comments(model_name, config | {"id": self.chain_ids[chain]}))
            yield file
        if chain == 0 and self.arguments["output.save_cmdstan_config"]:
            self.get_json_path(0, "config").write_text(format_config_json(model_name, config))
