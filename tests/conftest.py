import os
import shutil
import tempfile

import pytest

os.environ["MPLBACKEND"] = "agg"


def pytest_configure(config):
    """Use a temporary cache unless one is chosen. Workers and subprocesses inherit it."""
    if "XDG_CACHE_HOME" not in os.environ:
        directory = os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="stanlite-cache-")
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    """The command stores its runs under the working directory."""
    monkeypatch.chdir(tmp_path)
