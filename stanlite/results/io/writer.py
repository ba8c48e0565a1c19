"""Writes a run into a locked directory, in an order that leaves it loadable after any failure."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from stanlite.errors import RunError
from stanlite.recipe import Recipe
from stanlite.results.io import store
from stanlite.results.io.array_files import (
    RowFile,
    open_replacement,
    sync_file,
    update_checksum,
    view_rows,
    write_array,
)
from stanlite.results.io.locking import LockedDirectory
from stanlite.results.io.store import Checkpoint, Groups, Manifest, State
from stanlite.version import __version__

_SYNC_INTERVAL_SECONDS = 30.0  # about the most work that a power failure loses
_FULL_DISK_HINT = "the draws so far are safe: make room, and run 'stanlite resume'"


def _encode_json(value: object) -> object:
    """A function cannot be stored, and leaves only a marker."""
    if isinstance(value, np.ndarray | np.generic | complex):
        array = np.asarray(value)
        return (np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array).tolist()
    return dict(value) if isinstance(value, Mapping) else {"python": type(value).__name__}


def build_manifest(description: Manifest, recipe: Recipe | None) -> Manifest:
    model = recipe and {
        "name": recipe.name,
        "engine": recipe.engine,
        "seed": recipe.seed,
        "functions": list(recipe.functions),
        "transforms": list(recipe.transforms),
    }
    return {"format": store.FORMAT, "stanlite": __version__, "model": model, **description}


class RunWriter:
    """`is_new` is false for a directory that already holds the run."""

    def __init__(self, directory: LockedDirectory, *, is_new: bool) -> None:
        self.directory, self.path, self.is_new = directory, directory.path, is_new
        self._row_files: dict[str, RowFile] = {}
        self._checksums: list[dict[str, int]] = []  # of each chain's written rows, by array key
        self._checkpoints: dict[int, Checkpoint] = {}
        self._last_sync_time = time.monotonic()
        self._has_synced = False

    @contextmanager
    def _guard_write(self, action: str, hint: str | None = None) -> Iterator[None]:
        try:
            with self.directory.guard_write():
                yield
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RunError(f"cannot {action} the run in {self.path}: {cause}", hint=hint) from None

    def _register_path(self, path: Path) -> Path:
        """Record a path that a new run is about to create. It must not be another writer's file."""
        if self.is_new:
            if path.exists():
                raise RunError(f"{path} exists, and a run never overwrites", hint="name a new directory")
            self.directory.created_paths.append(path)
        return path

    @staticmethod
    def _write_archive(path: Path, arrays: Mapping[str, np.ndarray], sync: bool) -> None:
        """Names are stored as a list, since a variable may have the name of a keyword of `savez`."""
        with open_replacement(path, sync=sync) as file:
            np.savez(file, *arrays.values(), names=np.array(list(arrays), str), allow_pickle=False)

    def _write_checkpoint(self, kind: str, chain: int, checkpoint: Checkpoint) -> None:
        arrays = {**checkpoint.state, "checksums": np.array(json.dumps(checkpoint.checksums))}
        path = store.build_checkpoint_path(self.path, kind, chain)
        self._write_archive(path, arrays, sync=kind != store.LATEST or self._has_synced)

    def create_run(self, recipe: Recipe | None, manifest: Manifest | None = None) -> None:
        """Create the group directories, the model's files and, if given, run.json."""
        with self._guard_write("start"):
            for group in store.GROUPS:
                (self.path / group).mkdir()
                self.directory.created_paths.append(self.path / group)
            if recipe:
                self._register_path(self.path / "model.stan").write_text(recipe.text, encoding="utf-8")
                self._write_archive(self._register_path(self.path / "data.npz"), recipe.data, sync=False)
            self._register_path(self.path / "run.json")
        if manifest:
            self.write_manifest(manifest)
            self.directory.keep_after = (KeyboardInterrupt,)

    def write_manifest(self, manifest: Manifest) -> None:
        sync = self._has_synced or not self.is_new
        with self._guard_write("update"), open_replacement(self.path / "run.json", sync=sync) as file:
            file.write(json.dumps(manifest, indent=1, default=_encode_json).encode())

    def write_checkpoints(self, kind: str, checkpoints: Sequence[Checkpoint | None]) -> None:
        with self._guard_write("update"):
            for chain, checkpoint in enumerate(checkpoints):
                if checkpoint:
                    self._write_checkpoint(kind, chain, checkpoint)

    def allocate_rows(self, layout: Groups, row_count: int, checkpoints: Sequence[Checkpoint | None]) -> None:
        """Size a file for each zero-row array of `layout`. Each chain continues from its checkpoint."""
        paths = store.build_array_paths(self.path, layout)
        valid_row_counts = [checkpoint.row_count if checkpoint else 0 for checkpoint in checkpoints]
        self._checksums = [dict((checkpoint and checkpoint.checksums) or {}) for checkpoint in checkpoints]
        with self._guard_write(f"allocate {row_count} rows for each chain of"):
            for key, empty in store.flatten_groups(layout).items():
                shape = (len(checkpoints), row_count, *empty.shape[1:])
                self._row_files[key] = RowFile(self._register_path(paths[key]), shape, empty.dtype)
                self._row_files[key].allocate_rows(valid_row_counts)

    def resize_rows(self, row_count: int, valid_row_counts: Sequence[int]) -> None:
        """Give each file `row_count` rows for each chain, and keep the first `valid_row_counts[chain]`."""
        with self._guard_write(f"allocate {row_count} rows for each chain of", _FULL_DISK_HINT):
            for key, old in self._row_files.items():
                self._row_files[key] = RowFile(old.path, (old.shape[0], row_count, *old.shape[2:]), old.dtype)
                self._row_files[key].allocate_rows(valid_row_counts)

    def append_rows(self, chain: int, first_row: int, block: Groups, state: State | None) -> None:
        """Write a chain's next rows and then, if given, the `state` that declares them valid."""
        self.directory.keep_after = (BaseException,)
        arrays, checksums = store.flatten_groups(block), self._checksums[chain]
        for key, rows in arrays.items():
            checksums[key] = update_checksum(checksums.get(key, 0), rows)
        with self._guard_write("add to", _FULL_DISK_HINT):
            for key, rows in arrays.items():
                self._row_files[key].write_rows(chain, first_row, rows)
            if state:
                # Copied, since the sampler goes on to modify the arrays of `state` in place.
                copied_state = {name: array.copy() for name, array in state.items()}
                self._checkpoints[chain] = Checkpoint(copied_state, dict(checksums))
                self._write_checkpoint(store.LATEST, chain, self._checkpoints[chain])
            if time.monotonic() - self._last_sync_time > _SYNC_INTERVAL_SECONDS:
                self._sync_rows()
                for index, checkpoint in self._checkpoints.items():
                    self._write_checkpoint(store.SYNCED, index, checkpoint)

    def _sync_rows(self) -> None:
        for row_file in self._row_files.values():
            sync_file(row_file.path)
        if self.is_new and not self._has_synced:
            for path in (self.path / "model.stan", self.path / "data.npz", self.path / "run.json"):
                if path.exists():
                    sync_file(path)
        self._last_sync_time, self._has_synced = time.monotonic(), True

    def open_rows(self) -> Groups:
        with store.report_read_errors(self.path):
            paths = {key: row_file.path for key, row_file in self._row_files.items()}
            return store.group_arrays(store.open_arrays(paths))

    def finish_run(
        self,
        manifest: Manifest,
        groups: Groups,
        states: Sequence[State],
        export_csv: Callable[[], object] | None,
    ) -> None:
        """Write the arrays that were not streamed, the final states, any CSV export, and `manifest`."""
        paths, checksums = store.build_array_paths(self.path, groups), {}
        with self._guard_write("save"):
            if self._has_synced or not self.is_new:
                self._sync_rows()
            for key, array in store.flatten_groups(groups).items():
                if key in self._row_files:
                    checksums[key] = [chain_checksums.get(key, 0) for chain_checksums in self._checksums]
                    continue
                with open_replacement(self._register_path(paths[key]), sync=self._has_synced) as file:
                    write_array(file, array)
                checksums[key] = [update_checksum(0, rows) for rows in view_rows(array)]
            for chain, state in enumerate(states):
                if not self._row_files:
                    self._register_path(store.build_checkpoint_path(self.path, store.LATEST, chain))
                if self._has_synced or chain not in self._checkpoints:
                    checkpoint = Checkpoint(state, store.select_chain_checksums(checksums, chain))
                    self._write_checkpoint(store.LATEST, chain, checkpoint)
        manifest = manifest | {"checksums": checksums}
        self.write_manifest(manifest | {"finished": False, "csv": "pending"} if export_csv else manifest)
        self.directory.keep_after = (BaseException,)
        self.remove_fallback_checkpoints(len(states))
        if export_csv:
            self.finish_export(manifest, export_csv)

    def remove_fallback_checkpoints(self, chain_count: int) -> None:
        with self._guard_write("update"):
            for chain in range(chain_count if self._has_synced or not self.is_new else 0):
                for kind in (store.SYNCED, store.FINISHED):
                    store.build_checkpoint_path(self.path, kind, chain).unlink(missing_ok=True)

    def finish_export(self, manifest: Manifest, export_csv: Callable[[], object]) -> None:
        try:
            export_csv()
        except RunError as error:
            error.hint = f"the draws are safe; to complete the CSV export, run 'stanlite resume {self.path}'"
            raise
        self.write_manifest(manifest | {"finished": True, "csv": "complete"})
