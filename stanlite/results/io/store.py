"""The files of a run directory, which docs/runs.md specifies, and how they are read."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stanlite.errors import RunError, StanliteError
from stanlite.recipe import Recipe
from stanlite.results.io.array_files import open_array

FORMAT = 1
GROUPS = ("draws", "stats", "sampler")
MISSING = np.iinfo(np.int64).min  # an integer whose draw failed
# The prefixes of a chain's checkpoint files, newest first: the latest; the last that was flushed to the
# device; and, during an extension, that of the finished run.
LATEST, SYNCED, FINISHED = CHECKPOINT_KINDS = ("chain", "synced", "finished")

Groups = dict[str, dict[str, np.ndarray]]
"""For each of GROUPS, arrays whose first axis is the chain."""
Manifest = dict[str, Any]
"""The content of run.json."""
State = Mapping[str, np.ndarray]
"""A chain's sampler state, with its count of valid `rows`."""


class Checkpoint(NamedTuple):
    state: State
    checksums: Mapping[str, int] | None  # of the valid rows, by array key; release 0.4.0 stored none

    @property
    def row_count(self) -> int:
        return int(self.state["rows"])


class DamagedRunError(ValueError):
    """Raised inside `report_read_errors`, which adds the directory to the message."""


@contextmanager
def report_read_errors(directory: Path) -> Iterator[None]:
    """Any failure in the block is attributed to the run's files."""
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot open the run in {directory}: {error.strerror or error}") from None
    except (StanliteError, MemoryError):
        raise
    except Exception as error:
        raise RunError(f"the run in {directory} is damaged: {error}") from None


def build_array_paths(directory: Path, names: Mapping[str, Iterable[str]]) -> dict[str, Path]:
    """Each array's file, by its key "group/name". The number separates names that differ only in case."""
    return {
        f"{group}/{name}": directory / group / f"{number}-{re.sub(r'[^A-Za-z0-9_.]', '_', name)[:80]}.npy"
        for group in GROUPS
        for number, name in enumerate(names[group], 1)
    }


def has_row_axis(key: str) -> bool:
    """Whether an array has a row per draw. The others hold each chain's tuning."""
    return key == "sampler/position" or not key.startswith("sampler/")


def select_chain_checksums(checksums: Mapping[str, Sequence[int]], chain: int) -> dict[str, int]:
    return {key: values[chain] for key, values in checksums.items() if has_row_axis(key)}


def flatten_groups(groups: Groups) -> dict[str, np.ndarray]:
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def group_arrays(arrays: Mapping[str, np.ndarray]) -> Groups:
    groups: Groups = {group: {} for group in GROUPS}
    for key, array in arrays.items():
        group, _, name = key.partition("/")
        groups[group][name] = array
    return groups


def open_arrays(paths: Mapping[str, Path]) -> dict[str, np.ndarray]:
    return {key: open_array(path) for key, path in paths.items()}


def is_complete(manifest: Manifest) -> bool:
    """Whether every array is whole. The run is finished once any CSV export is too."""
    return bool(manifest["finished"] or manifest.get("csv") == "pending")


def _read_archive(path: Path) -> dict[str, np.ndarray]:
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as stored:
        return {name: stored[f"arr_{index}"] for index, name in enumerate(stored["names"].tolist())}


def build_checkpoint_path(directory: Path, kind: str, chain: int) -> Path:
    return directory / f"{kind}-{chain + 1}.npz"


def read_checkpoint(directory: Path, kind: str, chain: int) -> Checkpoint | None:
    """None if the file is absent or damaged."""
    try:
        state = _read_archive(build_checkpoint_path(directory, kind, chain))
        checksums = json.loads(state.pop("checksums").item()) if "checksums" in state else None
        checkpoint = Checkpoint(state, checksums)
        return checkpoint if checkpoint.row_count >= 0 else None
    except Exception as error:
        if isinstance(error, OSError | MemoryError) and not isinstance(error, FileNotFoundError):
            raise
        return None


def read_manifest(directory: Path) -> Manifest:
    if not (directory / "run.json").is_file():
        raise RunError(f"{directory} is not the directory of a run", hint="it would have a file run.json")
    with report_read_errors(directory):
        manifest: Manifest = json.loads((directory / "run.json").read_bytes())
        if manifest["format"] != FORMAT:
            hint = "update the stanlite checkout, and there run: pip install ."
            raise RunError(f"{directory} is from stanlite {manifest['stanlite']}", hint=hint)
        return manifest


def read_recipe(directory: Path, manifest: Manifest) -> Recipe | None:
    if (model := manifest["model"]) is None:
        return None
    text = (directory / "model.stan").read_text(encoding="utf-8")
    data, functions = _read_archive(directory / "data.npz"), dict.fromkeys(model["functions"])
    transforms = tuple(model.get("transforms", ()))
    return Recipe(
        model["name"], text, model["engine"], model["seed"], data, manifest["labels"], functions, transforms
    )
