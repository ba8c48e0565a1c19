import sys
from pathlib import Path

import pytest

from stanlite import RunError
from stanlite.results.io.atomic import write_atomically


def read_directory():
    return {path.name: path.read_text() for path in Path().iterdir()}


def test_files_appear_only_after_success():
    with write_atomically(["a.json", "b.csv"], replace=False) as paths:
        for path in paths:
            path.write_text(path.suffix)
        assert not Path("a.json").exists()
    assert read_directory() == {"a.json": ".json", "b.csv": ".csv"}


@pytest.mark.parametrize(
    ("error", "expected"), [(OSError(28, "No space left"), RunError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_failure_preserves_previous_content(error, expected):
    Path("a").write_text("old")
    with pytest.raises(expected), write_atomically(["a", "b"], replace=True) as paths:
        paths[0].write_text("new")
        raise error
    assert read_directory() == {"a": "old"}


def test_concurrently_created_file_is_preserved():
    with pytest.raises(RunError, match="exists"), write_atomically(["a", "b"], replace=False) as paths:
        for path in paths:
            path.write_text("new")
        Path("b").write_text("concurrent")
    assert read_directory() == {"b": "concurrent"}


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions and symbolic links")
def test_replace_preserves_permissions_and_symbolic_links():
    Path("a").touch(mode=0o600)
    Path("link").symlink_to("a")
    with write_atomically(["link"], replace=True) as (path,):
        path.write_text("new")
    assert Path("link").is_symlink()
    assert (Path("a").read_text(), Path("a").stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("path", [".", "missing/a"])
def test_invalid_destination_is_refused(path):
    with pytest.raises(RunError, match="cannot write"), write_atomically([path], replace=True):
        pytest.fail("the block must not run")
