"""Opens a stored run."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stanlite.errors import FilePath, RunError
from stanlite.info import Info
from stanlite.recipe import Recipe
from stanlite.results.fit import Fit
from stanlite.results.io import store, validation
from stanlite.results.io.store import DamagedRunError, Manifest

_KINDS = {
    name: list if isinstance(default, tuple) else type(default)
    for name, default in Info._field_defaults.items()
    if default is not None
}


def load(path: FilePath | Sequence[FilePath]) -> Fit:
    """Open `path`: a run's directory, finished or not, or CmdStan's CSV files or their directory."""
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else list(map(Path, path))
    if len(paths) == 1 and paths[0].is_dir() and not (paths[0] / "run.json").exists():
        from stanlite.results.stan_csv.reader import find_csv_files

        paths = find_csv_files(paths[0]) or paths
    if len(paths) > 1 and (directories := [entry for entry in paths if entry.is_dir()]):
        raise RunError(
            f"{directories[0]} is a directory", hint="give one directory, or the CSV files of one run"
        )
    if len(paths) > 1 or (paths and paths[0].is_file()):
        from stanlite.results.stan_csv.reader import read_csv

        return Fit.from_draws(read_csv(paths))
    if not paths:
        raise RunError("no run is given")
    return load_directory(paths[0])


def load_directory(directory: Path) -> Fit:
    """A writer may start or finish an extension during the read, which is then repeated."""
    manifest = store.read_manifest(directory)
    while True:
        try:
            with store.report_read_errors(directory):
                load_run = _load_complete_run if store.is_complete(manifest) else _load_partial_run
                return load_run(directory, manifest)
        except RunError:
            # Compared as text, since a NaN is not equal to itself.
            if repr(manifest) == repr(manifest := store.read_manifest(directory)):
                raise


def _parse_info(manifest: Manifest) -> Info:
    """A field that was added after the run was stored takes its default."""
    for name, kind in _KINDS.items():
        if name in manifest and not isinstance(manifest[name], kind):
            raise DamagedRunError(f"run.json has the wrong kind of value for '{name}'")
    return Info(**{name: manifest[name] for name in Info._fields if name in manifest})


def _load_complete_run(directory: Path, manifest: Manifest) -> Fit:
    info, paths = _parse_info(manifest), store.build_array_paths(directory, manifest["arrays"])
    draws, stats, sampler = store.group_arrays(store.open_arrays(paths)).values()
    validation.verify_complete_run(directory, manifest)
    chain_count, row_count = stats["lp"].shape
    checkpoints = [store.read_checkpoint(directory, store.LATEST, chain) for chain in range(chain_count)]
    states = [
        checkpoint.state for checkpoint in checkpoints if checkpoint and checkpoint.row_count == row_count
    ]
    recipe = store.read_recipe(directory, manifest)
    fit = Fit(draws, stats, info, sampler, recipe, states if len(states) == chain_count else ())
    if not manifest["finished"]:
        fit.warnings.append(f"The run's CSV export is unfinished. Run 'stanlite resume {directory}'.")
    return fit


def _load_partial_run(directory: Path, manifest: Manifest) -> Fit:
    info, recipe = _parse_info(manifest), store.read_recipe(directory, manifest)
    checkpoints = validation.find_valid_checkpoints(directory, manifest)
    row_counts = np.array([checkpoint.row_count if checkpoint else 0 for checkpoint in checkpoints], int)
    if "previous" in manifest:
        return _load_partial_extension(directory, manifest["previous"], row_counts.min(), recipe)
    row_count = max(
        row_counts.tolist(),
        key=lambda count: (count - info.saved_warmup) * (row_counts >= count).sum(),
        default=0,
    )
    if row_count <= info.saved_warmup:
        note = f"The run has no valid draws yet. Run 'stanlite resume {directory}'."
        info = info._replace(saved_warmup=0, incidents=[note])
        return Fit({}, {"lp": np.empty((len(row_counts), 0))}, info, source=recipe)
    chains = slice(None) if (row_counts >= row_count).all() else row_counts >= row_count
    arrays = store.open_arrays(store.build_array_paths(directory, manifest["arrays"]))
    groups = store.group_arrays({key: array[chains, :row_count] for key, array in arrays.items()})
    note = f"The run is unfinished, and these are its draws so far. Run 'stanlite resume {directory}'."
    info = info._replace(incidents=[note], failed=1)  # so that integers that failed show as NaN
    return Fit(groups["draws"], groups["stats"], info, groups["sampler"], recipe)


def _load_partial_extension(
    directory: Path, previous: Manifest, row_count: int, recipe: Recipe | None
) -> Fit:
    """Every chain of the finished run, with its tuning, and the new rows that all chains have."""
    info, paths = _parse_info(previous), store.build_array_paths(directory, previous["arrays"])
    tuning_paths = {key: path for key, path in paths.items() if not store.has_row_axis(key)}
    if "checksums" in previous:
        validation.verify_arrays(tuning_paths, previous["checksums"])
    arrays = {
        key: array if key in tuning_paths else array[:, :row_count]
        for key, array in store.open_arrays(paths).items()
    }
    draws, stats, sampler = store.group_arrays(arrays).values()
    note = (
        f"An extension of the run is unfinished. Run 'stanlite resume {directory}' to finish it, "
        f"or add '--iter-sampling {info.options['iter_sampling']}' to undo it."
    )
    return Fit(draws, stats, info._replace(incidents=[note, *info.incidents], failed=1), sampler, recipe)
