"""Determines which rows of a stored run are valid. Call these functions inside `report_read_errors`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from stanlite.errors import RunError, StanliteError
from stanlite.results.io import store
from stanlite.results.io.array_files import compute_checksums, open_array, read_blocks, view_rows
from stanlite.results.io.store import Checkpoint, DamagedRunError, Manifest


def verify_arrays(paths: Mapping[str, Path], checksums: Mapping[str, Sequence[int]]) -> None:
    """Require that each entire array has its recorded checksums."""
    for key, path in paths.items():
        chain_count, row_count = view_rows(open_array(path)).shape[:2]
        if compute_checksums(path, [row_count] * chain_count) != checksums[key]:
            raise DamagedRunError(f"{key} does not match its checksum, so its file is incomplete or altered")


def verify_complete_run(directory: Path, manifest: Manifest) -> None:
    paths = store.build_array_paths(directory, manifest["arrays"])
    shapes = {open_array(path).shape[:2] for key, path in paths.items() if store.has_row_axis(key)}
    if len(shapes) != 1:
        raise DamagedRunError("its arrays have different numbers of draws")
    if "checksums" in manifest:
        verify_arrays(paths, manifest["checksums"])
    else:
        ((chain_count, row_count),) = shapes
        _reject_zeroed_rows(directory, manifest, [row_count] * chain_count)


def find_final_checkpoints(directory: Path, manifest: Manifest) -> list[Checkpoint | None]:
    """Verify a complete run, and return each chain's checkpoint at its last row."""
    verify_complete_run(directory, manifest)
    _, row_count = open_array(store.build_array_paths(directory, manifest["arrays"])["stats/lp"]).shape
    checkpoints = [
        store.read_checkpoint(directory, store.LATEST, chain)
        for chain in range(manifest["options"]["chains"])
    ]
    for chain, checkpoint in enumerate(checkpoints if row_count else ()):
        if checkpoint is None or (checkpoint.row_count, checkpoint.checksums) != (
            row_count,
            store.select_chain_checksums(manifest.get("checksums", {}), chain) or None,
        ):
            raise RunError(f"{directory} has lost the state of chain {chain + 1}, so it cannot be extended")
    return checkpoints


def add_checksums(
    directory: Path, manifest: Manifest, checkpoints: Sequence[Checkpoint | None]
) -> list[Checkpoint | None]:
    """Compute the checksums of the checkpoints that have none."""
    unchecked = [
        checkpoint if checkpoint and checkpoint.checksums is None else None for checkpoint in checkpoints
    ]
    if not any(unchecked):
        return list(checkpoints)
    checksums = _compute_row_checksums(directory, manifest, unchecked)
    return [
        checkpoint._replace(checksums=store.select_chain_checksums(checksums, chain))
        if checkpoint
        else checkpoints[chain]
        for chain, checkpoint in enumerate(unchecked)
    ]


def _compute_row_checksums(
    directory: Path, manifest: Manifest, checkpoints: Sequence[Checkpoint | None]
) -> dict[str, list[int]]:
    row_counts = [checkpoint.row_count if checkpoint else 0 for checkpoint in checkpoints]
    paths = store.build_array_paths(directory, manifest["arrays"])
    return {
        key: compute_checksums(path, row_counts) for key, path in paths.items() if store.has_row_axis(key)
    }


def find_valid_checkpoints(
    directory: Path, manifest: Manifest, max_row_count: float = math.inf
) -> list[Checkpoint | None]:
    """For each chain of an unfinished run, the newest checkpoint whose rows are all in the files."""
    valid: list[Checkpoint | None] = [None] * manifest["options"].get("chains", 0)
    for kind in store.CHECKPOINT_KINDS:
        candidates = [
            None if accepted else store.read_checkpoint(directory, kind, chain)
            for chain, accepted in enumerate(valid)
        ]
        candidates = [
            checkpoint if checkpoint and checkpoint.row_count <= max_row_count else None
            for checkpoint in candidates
        ]
        if not any(candidates):
            continue
        if any(checkpoint and checkpoint.checksums is None for checkpoint in candidates):
            _reject_zeroed_rows(
                directory, manifest, [checkpoint.row_count if checkpoint else 0 for checkpoint in candidates]
            )
        actual = _compute_row_checksums(directory, manifest, candidates)
        for chain, checkpoint in enumerate(candidates):
            if checkpoint and checkpoint.checksums in (None, store.select_chain_checksums(actual, chain)):
                valid[chain] = checkpoint
    if "previous" in manifest and not all(valid):
        raise DamagedRunError(f"chain {valid.index(None) + 1} has lost draws from before its extension")
    return valid


def _find_zero_rows(path: Path, row_counts: Sequence[int]) -> dict[int, tuple[int, int, int]]:
    """The (first, last, count) of the all-zero rows of each chain that has any, in a real array."""
    zero_rows: dict[int, tuple[int, int, int]] = {}
    array = open_array(path)
    if len(array) != len(row_counts) or array.shape[1] < max(row_counts):
        raise DamagedRunError(f"{path.name} has lost draws")
    if array.dtype.kind in "fc" and array.size:
        for chain, first_row, block in read_blocks(path, row_counts):
            if len(rows := first_row + np.flatnonzero(~block.reshape(len(block), -1).any(axis=1))):
                first, _, count = zero_rows.get(chain, (int(rows[0]), 0, 0))
                zero_rows[chain] = (first, int(rows[-1]), count + len(rows))
    return zero_rows


def _reject_zeroed_rows(directory: Path, manifest: Manifest, row_counts: Sequence[int]) -> None:
    """Without checksums, an all-zero row is corrupt if it is a step size or contradicts its position."""
    paths = store.build_array_paths(directory, manifest["arrays"])
    always_checked = {"sampler/position", "stats/lp", *(f"draws/{name}" for name in manifest["parameters"])}
    suspects: set[tuple[int, int]] = set()
    for key in filter(store.has_row_axis, paths):
        for chain, (first, last, count) in _find_zero_rows(paths[key], row_counts).items():
            if key == "stats/step_size":
                raise DamagedRunError(f"{key} has lost row {first + 1} of chain {chain + 1}")
            # Other variables are often zero, so only a zero suffix is worth building the model for.
            if key in always_checked or (key.startswith("draws/") and first + count == row_counts[chain]):
                suspects |= {(chain, first), (chain, last)}
    if suspects and "sampler/position" in paths:
        _compare_with_positions(directory, manifest, sorted(suspects))


def _compare_with_positions(directory: Path, manifest: Manifest, rows: Sequence[tuple[int, int]]) -> None:
    """Recompute the deterministic values of each (chain, row), and compare them with the stored ones."""
    arrays = store.open_arrays(store.build_array_paths(directory, manifest["arrays"]))
    if (recipe := store.read_recipe(directory, manifest)) is None or recipe.functions:
        return
    from stanlite.evaluation.bound_model import BoundModel

    try:
        model = BoundModel.from_recipe(recipe)
    except StanliteError:
        return
    for chain, row in rows:
        position = arrays["sampler/position"][chain, row]
        try:
            expected = {f"draws/{name}": value for name, value in model.constrain(position).items()}
            if manifest["method"] == "sample" and arrays["stats/lp"][chain, row] == 0:
                expected["stats/lp"] = model.log_density(position)
        except StanliteError:
            continue
        for key in expected.keys() & arrays.keys():
            stored = arrays[key][chain, row]
            has_zero_row = not (position.any() and np.any(stored))
            if has_zero_row and np.isfinite(stored).all() and not np.allclose(stored, expected[key]):
                lost_key = "sampler/position" if np.any(stored) else key
                raise DamagedRunError(f"{lost_key} has lost row {row + 1} of chain {chain + 1}")
