import gc
import os
import shutil
import subprocess
import sys
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stanlite import Model
from stanlite.backends import native
from stanlite.backends.native.runtime.target import get_host_processor
from stanlite.utils import cache


def test_entry_is_built_once(tmp_path):
    assert cache.load_or_build(tmp_path, "key", lambda: b"first") == b"first"
    assert cache.load_or_build(tmp_path, "key", lambda: b"second") == b"first"
    assert cache.load_or_build(tmp_path, "other", lambda: b"third") == b"third"


@pytest.mark.parametrize("kept_bytes", [0, 10, 34])
def test_truncated_entry_is_rebuilt(tmp_path, kept_bytes):
    cache.load_or_build(tmp_path, "key", lambda: b"first")
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:kept_bytes])
    assert cache.load_or_build(tmp_path, "key", lambda: b"second") == b"second"


def test_unwritable_directory_is_not_an_error(tmp_path):
    (tmp_path / "file").touch()
    assert cache.load_or_build(tmp_path / "file" / "directory", "key", lambda: b"built") == b"built"


def test_concurrent_writers_leave_complete_entries(tmp_path):
    def fetch_entry(n):
        return cache.load_or_build(tmp_path, n % 3, lambda: bytes([n % 3]) * 100_000)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fetch_entry, range(60))) == [bytes([n % 3]) * 100_000 for n in range(60)]
    assert len(list(tmp_path.iterdir())) == 3


def test_eviction_keeps_recent_entries_and_foreign_files(tmp_path):
    for key in range(5):
        cache.load_or_build(tmp_path, key, lambda: bytes(1000))
    (tmp_path / "notes.txt").write_bytes(bytes(10_000))
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    cache.load_or_build(tmp_path, 3, lambda: b"")
    cache.evict_entries(tmp_path, 1500)
    assert len(list(tmp_path.iterdir())) == 2
    assert (tmp_path / "notes.txt").exists()
    assert cache.load_or_build(tmp_path, 3, lambda: b"") == bytes(1000)


def start_gradient_process(setup="", **env):
    """Start a process that compiles one model, or loads it from the cache."""
    code = f"""import stanlite; {setup}
model = stanlite.Model.from_string("parameters {{ vector[9] x; }} model {{ x ~ normal(2, 1); }}")
assert (model.log_density_gradient([0] * 9)[1] == 2).all()"""
    return subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | {"STANLITE_MODEL_CACHE": "models"} | env
    )


def test_processes_share_entries_unless_their_version_or_processor_differs():
    assert [process.wait() for process in [start_gradient_process() for _ in range(3)]] == [0, 0, 0]
    assert len(os.listdir("models")) == 3  # the translation, the density and the outputs
    assert start_gradient_process("stanlite.version.__version__ = 'next'").wait() == 0
    assert len(os.listdir("models")) == 6
    if get_host_processor().has_feature("avx2"):
        assert start_gradient_process(STANLITE_DISABLE_FEATURES="avx fma").wait() == 0
        assert len(os.listdir("models")) == 8  # the translation does not depend on the processor


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the package and its grammar, which `compute_package_digest` reads instead of the original."""
    root = Path(cache.__file__).parents[2]
    for name in ("stanlite", "grammar"):
        if (root / name).is_dir():
            shutil.copytree(root / name, tmp_path / "checkout" / name)
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "checkout" / "stanlite" / "utils" / "cache.py"))
    cache.compute_package_digest.cache_clear()
    yield tmp_path / "checkout"
    cache.compute_package_digest.cache_clear()


@pytest.mark.parametrize("pattern", ["stanlite/errors.py", "stanlite/*/*/__init__.py", "**/stan.lark"])
def test_source_edit_invalidates_compiled_code(checkout, tmp_path, pattern):
    def count_entries_after_compiling():
        cache.compute_package_digest.cache_clear()
        assert (
            native.compile_function(lambda x: x + 1.0, 1.0, cache=(tmp_path / "entries", pattern))(1.0) == 2.0
        )
        return len(os.listdir(tmp_path / "entries"))

    assert [count_entries_after_compiling(), count_entries_after_compiling()] == [1, 1]
    with next(checkout.glob(pattern)).open("a") as file:
        file.write("\n")
    assert count_entries_after_compiling() == 2


def test_moving_a_module_changes_the_digest(checkout):
    original_digest = cache.compute_package_digest.__wrapped__()
    (checkout / "stanlite" / "moved").mkdir()
    (checkout / "stanlite" / "errors.py").rename(checkout / "stanlite" / "moved" / "errors.py")
    assert cache.compute_package_digest.__wrapped__() != original_digest


def test_code_of_unreferenced_models_is_freed(monkeypatch):
    monkeypatch.setattr(native.compiled, "_MAX_LOADED", 2)
    monkeypatch.setattr(native.compiled, "_loaded", OrderedDict())
    codes = [
        weakref.ref(
            Model.from_string(
                f"parameters {{ real x; }} model {{ x ~ normal({n}, 1); }}"
            )._bound.density._code
        )
        for n in range(4)
    ]
    gc.collect()
    assert [code() is None for code in codes] == [True, True, True, False]
