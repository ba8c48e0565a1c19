"""A stored run is not corrupted by concurrent writers, lost rows, or failed extensions and exports."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import stanlite
from stanlite import Fit, Model, RunError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.methods import sampling
from stanlite.results.io import array_files, writer
from stanlite.results.io.locking import claim_directory, lock_directory

PROGRAM = """parameters { real<lower=0> tau; vector[2] x; } model { tau ~ gamma(3, 1); x ~ std_normal(); }
generated quantities { int k = poisson_rng(9); }"""
OPTIONS = {"seed": 1, "chains": 2, "parallel_chains": 1, "iter_warmup": 100}


@pytest.fixture(scope="module")
def model():
    return Model.from_string(PROGRAM)


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != "run.lock")
    return {path: path.read_bytes() for path in paths}


def zero_rows(path, index):
    array = np.load(path)
    array[index] = 0
    np.save(path, array)


def interrupt_after(block_count, run, monkeypatch, on_block=lambda remaining_count: None):
    """Call `run` with blocks of 10 rows, and interrupt it after `block_count` of them."""
    append_rows, remaining = writer.RunWriter.append_rows, [block_count]

    def append_or_interrupt(*arguments):
        on_block(remaining[0])
        if remaining[0] == 0:
            raise KeyboardInterrupt
        remaining[0] -= 1
        append_rows(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sampling, "_BLOCK_ELEMENTS", 150)
        patch.setattr(sampling, "_BLOCK_SECONDS", 1e6)
        patch.setattr(writer.RunWriter, "append_rows", append_or_interrupt)
        run()


def raise_disk_full(*arguments, **keywords):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("method", ["sample", "optimize", "laplace", "variational", "pathfinder"])
def test_failure_removes_only_created_files(model, method, monkeypatch):
    def write_notes_and_fail(*arguments):
        Path("run/notes.txt").write_text("the only copy")
        raise stanlite.FatalError("failed")

    monkeypatch.setattr(BoundModel, "compute_outputs", write_notes_and_fail)
    with pytest.raises(stanlite.FatalError):
        getattr(model, method)(seed=1, output="run")
    assert os.listdir("run") == ["notes.txt"]


def test_failed_run_leaves_its_directory_as_it_was():
    impossible = Model.from_string("parameters { real x; } model { x ~ uniform(50, 51); }")
    Path("existing").mkdir()
    for name in ("new", "existing"):
        with pytest.raises(stanlite.SamplingError):
            impossible.sample(output=name)
    assert os.listdir() == ["existing"] and not os.listdir("existing")


def test_file_created_after_the_claim_is_not_overwritten(model):
    fit = model.sample(**OPTIONS)
    with pytest.raises(RunError, match="never overwrites"), claim_directory("run") as directory:
        Path("run/model.stan").write_text("the only copy")
        fit.save(directory)
    assert read_files("run") == {Path("run/model.stan"): b"the only copy"}


def test_one_of_many_threads_claims_a_new_directory(model):
    fit, barrier = model.sample(**OPTIONS), threading.Barrier(6)

    def save_fit():
        barrier.wait()
        fit.save("run")

    with ThreadPoolExecutor(6) as executor:
        errors = [future.exception() for future in [executor.submit(save_fit) for _ in range(6)]]
    assert sorted(type(error).__name__ for error in errors) == ["NoneType"] + ["RunError"] * 5
    assert_equal(stanlite.load("run").groups, fit.groups)


def test_lock_excludes_writers_and_ends_with_its_process(model):
    model.sample(iter_sampling=10, output="run", **OPTIONS)
    with lock_directory(Path("run")), pytest.raises(RunError, match="is locked"):
        stanlite.resume(Path("run").absolute(), iter_sampling=20)
    code = """import pathlib; from stanlite.results.io.locking import lock_directory
with lock_directory(pathlib.Path("run")): input("locked")"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.read(6) == b"locked"
            with pytest.raises(RunError, match="is locked"):
                stanlite.resume("run", iter_sampling=20)
            assert stanlite.load("run").num_draws == 10
        finally:
            process.kill()
    assert stanlite.resume("run", iter_sampling=20).num_draws == 20


@pytest.mark.parametrize("kind", ["streamed", "saved", "extended", "optimize"])
def test_every_array_is_checksummed(model, kind, monkeypatch):
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 40)
    if kind == "optimize":
        model.optimize(seed=1, output="run")
    elif kind == "saved":
        model.sample(iter_sampling=20, **OPTIONS).save("run")
    else:
        model.sample(iter_sampling=20, output="run", **OPTIONS)
    fit = stanlite.resume("run", iter_sampling=30) if kind == "extended" else stanlite.load("run")
    assert json.loads(Path("run/run.json").read_text())["checksums"] == {
        f"{group}/{name}": [zlib.crc32(rows.tobytes()) for rows in array]
        for group, arrays in fit.groups.items()
        for name, array in arrays.items()
    }
    for path in (path for path in Path("run").rglob("*.npy") if np.load(path).size):
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(RunError, match="checksum"):
            stanlite.load("run")
        if kind != "optimize":
            with pytest.raises(RunError, match="checksum"):
                stanlite.resume("run", iter_sampling=40)
        path.write_bytes(content)


@pytest.mark.parametrize("damage", ["rows", "checkpoint"])
def test_lost_rows_of_an_unfinished_run_are_drawn_again(model, damage, monkeypatch):
    def sync_first_blocks(remaining_count):
        monkeypatch.setattr(writer, "_SYNC_INTERVAL_SECONDS", -1 if remaining_count > 2 else 1e6)

    interrupt_after(
        6, lambda: model.sample(iter_sampling=60, output="run", **OPTIONS), monkeypatch, sync_first_blocks
    )
    assert stanlite.load("run").num_draws == 30
    if damage == "rows":
        zero_rows("run/draws/1-tau.npy", np.s_[0, 25:])
    else:
        Path("run/chain-1.npz").write_bytes(b"")
    expected = model.sample(iter_sampling=60, **OPTIONS)
    assert_equal(stanlite.load("run").draws("tau"), expected.draws("tau")[:, :20])
    assert_equal(stanlite.resume("run").groups, expected.groups)


def test_backup_with_arrays_older_than_its_checkpoints(model, monkeypatch):
    def copy_draws(remaining_count):
        if remaining_count == 3:
            shutil.copytree("run/draws", "early")

    interrupt_after(
        6, lambda: model.sample(iter_sampling=60, output="run", **OPTIONS), monkeypatch, copy_draws
    )
    shutil.copytree("early", "run/draws", dirs_exist_ok=True)
    assert stanlite.load("run").num_draws == 0
    assert_equal(stanlite.resume("run").groups, model.sample(iter_sampling=60, **OPTIONS).groups)


@pytest.mark.parametrize("block_count", [0, 1, 9])
@pytest.mark.parametrize("length", [20, 25, 55, 300, None])
def test_interrupted_extension_continues_to_any_length(model, block_count, length, monkeypatch):
    original = model.sample(iter_sampling=20, output="run", **OPTIONS)
    interrupt_after(
        block_count, lambda: stanlite.resume("run", iter_sampling=200, parallel_chains=1), monkeypatch
    )
    partial = stanlite.load("run")
    assert_equal((partial.draws("x")[:, :20], partial.step_size), (original.draws("x"), original.step_size))
    with pytest.raises(stanlite.SamplingError, match="at least 20"):
        stanlite.resume("run", iter_sampling=19)
    stanlite.resume("run", iter_sampling=length)
    assert_equal(stanlite.load("run").groups, model.sample(iter_sampling=length or 200, **OPTIONS).groups)
    assert sorted(path.name for path in Path("run").glob("*-?.npz")) == ["chain-1.npz", "chain-2.npz"]


def test_extension_that_cannot_allocate_is_rolled_back(model, monkeypatch):
    model.sample(iter_sampling=20, output="run", **OPTIONS)
    expected, allocate = read_files("run"), array_files.RowFile.allocate_rows

    def fail_on_statistics(row_file, row_counts):
        is_full = row_file.shape[1] > 20 and row_file.path.parent.name == "stats"
        (raise_disk_full if is_full else allocate)(row_file, row_counts)

    monkeypatch.setattr(array_files.RowFile, "allocate_rows", fail_on_statistics)
    with pytest.raises(RunError, match="No space left"):
        stanlite.resume("run", iter_sampling=1000)
    assert read_files("run") == expected


@pytest.mark.parametrize("method", ["sample", "laplace"])
def test_resume_completes_a_failed_csv_export(model, method, monkeypatch):
    def fail_export(*arguments, **keywords):
        raise RunError("cannot write")

    with monkeypatch.context() as patch, pytest.raises(RunError, match="stanlite resume run"):
        patch.setattr(Fit, "save_csvfiles", fail_export)
        getattr(model, method)(seed=1, output="run", format="csv")
    assert not json.loads(Path("run/run.json").read_text())["finished"]
    assert "CSV export is unfinished" in stanlite.load("run").warnings[-1]
    fit = stanlite.resume("run")
    assert json.loads(Path("run/run.json").read_text())["finished"]
    assert_equal(stanlite.load(sorted(Path("run").glob("*.csv")))["x"], fit["x"])


def test_extension_updates_a_saved_csv_export(model):
    model.sample(iter_sampling=20, **OPTIONS).save("run", format="csv")
    fit = stanlite.resume("run", iter_sampling=30)
    assert_equal(stanlite.load(sorted(Path("run").glob("*.csv")))["x"], fit["x"])
