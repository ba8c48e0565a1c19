"""Continues a stored run."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stanlite.errors import FilePath, RunError, SamplingError, StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.mcmc import registry
from stanlite.methods.common import report_warnings
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import Run
from stanlite.results import Fit
from stanlite.results.io import store, validation
from stanlite.results.io.locking import lock_directory
from stanlite.results.io.store import Checkpoint, DamagedRunError, Manifest
from stanlite.results.io.writer import RunWriter
from stanlite.results.loading import load_directory
from stanlite.utils import options


def resume(
    path: FilePath,
    *,
    iter_sampling: int | None = None,
    parallel_chains: int | None = None,
    show_progress: bool | None = None,
    executor: Any = None,
) -> Fit:
    """Finish the interrupted run in `path`, or extend it to a larger total `iter_sampling`."""
    directory = Path(path)
    with store.report_read_errors(directory):
        manifest = _read_manifest(directory)
        is_unchanged = _choose_length(directory, manifest, iter_sampling) is None and manifest["finished"]
    if is_unchanged:  # needs no write access
        return load_directory(directory)
    with lock_directory(directory) as locked_directory:
        writer = RunWriter(locked_directory, is_new=False)
        with store.report_read_errors(directory):
            manifest = _read_manifest(directory)  # another writer may have changed it before the lock
            length = _choose_length(directory, manifest, iter_sampling)
            recipe = store.read_recipe(directory, manifest)
        if length is None:
            if not manifest["finished"]:
                export_csv = partial(load_directory(directory).save_csvfiles, directory, replace=True)
                writer.finish_export(manifest, export_csv)
            return load_directory(directory)
        assert recipe
        keywords = manifest["options"] | {"iter_sampling": length}
        if iter_sampling is not None:
            keywords["target_ess"] = None
        if "csv" in manifest:
            keywords["format"] = "csv"
        keywords = {name: value for name, value in keywords.items() if value != _DEFAULTS.get(name)}
        keywords |= {"parallel_chains": parallel_chains, "show_progress": show_progress, "executor": executor}
        run = Run(BoundModel.from_recipe(recipe), SampleOptions(**keywords, output=directory))
        run.writer = writer
        _prepare_run(run, writer, manifest)
        return report_warnings(run.finish_sampling())


def _read_manifest(directory: Path) -> Manifest:
    """Release 0.4.0 marked a run finished before its CSV export, so an incomplete one counts as pending."""
    manifest = store.read_manifest(directory)
    is_unverified = "checksums" not in manifest and "csv" not in manifest
    has_export = manifest["finished"] and manifest["options"].get("format") == "csv"
    if is_unverified and has_export and not _is_export_complete(directory):
        return manifest | {"finished": False, "csv": "pending"}
    return manifest


def _is_export_complete(directory: Path) -> bool:
    """Whether the CSV files in `directory` have all draws of the run that is stored there."""
    from stanlite.results.stan_csv.reader import find_csv_files, read_csv

    fit = load_directory(directory)
    try:
        paths = find_csv_files(directory)
        exported = read_csv(paths)
    except StanliteError:
        return False
    return (
        all(path.with_name(f"{path.stem}_config.json").exists() for path in paths)
        and (exported.chains, exported.num_draws) == (fit.chains, fit.num_draws)
        and all(
            name in exported and np.array_equal(exported[name], fit[name], equal_nan=True)
            for name in fit
            if fit[name].size
        )
    )


def _choose_length(directory: Path, manifest: Manifest, iter_sampling: int | None) -> int | None:
    """Return the `iter_sampling` to sample to, or None if the run already has those draws."""
    if manifest.get("csv") == "pending" and iter_sampling is None:
        return None
    if manifest["method"] != "sample" or manifest["model"] is None or _has_function(manifest["options"]):
        raise RunError(f"{directory} cannot be resumed: only a sampling run that used no Python function can")
    length: int = manifest["options"]["iter_sampling"]
    finished = _get_finished_manifest(manifest)
    if iter_sampling is not None:
        length = options.check_integer(
            "iter_sampling", iter_sampling, finished["options"]["iter_sampling"] if finished else 0
        )
    return None if finished is manifest and length == manifest["options"]["iter_sampling"] else length


def _get_finished_manifest(manifest: Manifest) -> Manifest | None:
    """Return the manifest of the run when it was last complete."""
    return manifest if store.is_complete(manifest) else manifest.get("previous")


def _prepare_run(run: Run, writer: RunWriter, manifest: Manifest) -> None:
    """Restore each chain and resize the files. Nothing is written until all stored rows are verified."""
    is_complete = store.is_complete(manifest)
    with store.report_read_errors(writer.path):
        checkpoints = _find_checkpoints(writer.path, manifest, run.row_count)
        if any(checkpoints):
            _use_stored_layout(run, writer.path, manifest)
    if (row_count := max(x.row_count if x else 0 for x in checkpoints)) > run.row_count:
        minimum = (row_count - run.warmup_row_count) * run.options.thin
        raise SamplingError(f"iter_sampling must be at least {minimum}, which a chain has already run")
    for job, checkpoint in zip(run.jobs, checkpoints):
        if checkpoint:
            job.restore_snapshot(checkpoint.state)
    previous = _get_finished_manifest(manifest) if all(checkpoints) else None
    writer.write_checkpoints(store.FINISHED if is_complete else store.LATEST, checkpoints)
    try:
        writer.write_manifest(run.build_partial_manifest() | ({"previous": previous} if previous else {}))
        writer.allocate_rows(run.layout, run.row_count, checkpoints)
    except BaseException:
        if is_complete:
            with suppress(RunError):  # if this fails too, the run is still a valid unfinished extension
                writer.allocate_rows(run.layout, row_count, checkpoints)
                writer.write_manifest(manifest)
                writer.remove_fallback_checkpoints(len(checkpoints))
        raise


def _find_checkpoints(directory: Path, manifest: Manifest, row_count: int) -> Sequence[Checkpoint | None]:
    """Return each chain's checkpoint. An extension that is past `row_count` uses an earlier one."""
    if "previous" in manifest:
        return validation.find_valid_checkpoints(directory, manifest, row_count)
    find = (
        validation.find_final_checkpoints
        if store.is_complete(manifest)
        else validation.find_valid_checkpoints
    )
    return validation.add_checksums(directory, manifest, find(directory, manifest))


def _use_stored_layout(run: Run, directory: Path, manifest: Manifest) -> None:
    """Continue exactly the stored arrays: a later version may record more statistics."""
    paths, layout = store.build_array_paths(directory, manifest["arrays"]), store.flatten_groups(run.layout)
    stored = store.open_arrays({key: path for key, path in paths.items() if store.has_row_axis(key)})
    for key, array in stored.items():
        expected = key in layout and (len(run.jobs), layout[key].shape[1:], layout[key].dtype)
        if (len(array), array.shape[2:], array.dtype) != expected:
            raise DamagedRunError(f"{key} does not have the shape and type that the program declares")
    run.layout = store.group_arrays({key: layout[key] for key in stored})


_DEFAULTS = {option.name: option.default for option in registry.OPTIONS}


def _has_function(value: Any) -> bool:
    if isinstance(value, dict):
        return list(value) == ["python"] or any(map(_has_function, value.values()))
    return isinstance(value, list) and any(map(_has_function, value[:100]))
