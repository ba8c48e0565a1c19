"""Resuming a finished run of release 0.4.0 that has a CSV export."""

import shutil
from pathlib import Path

import stanlite


def test_complete_export_is_not_written_again(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "results/release-0.4.0/nuts", tmp_path / "run")
    manifest_path = directory / "run.json"
    manifest_path.write_text(manifest_path.read_text().replace('"format": "npy"', '"format": "csv"'))
    fit = stanlite.load(directory)
    fit.save_csvfiles(directory)

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}

    expected = get_modification_times()
    assert stanlite.resume(directory).num_draws == fit.num_draws
    assert get_modification_times() == expected
