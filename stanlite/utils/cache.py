"""An on-disk cache of build artifacts, each keyed by a digest of its inputs."""

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import platformdirs

from stanlite.version import __version__

_DIGEST_SIZE = hashlib.sha256().digest_size
_ENTRY = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")
_LOCK_TIMEOUT = 60.0  # seconds, since the process that holds a lock may be suspended
MAX_BYTES = 100 << 20  # per directory: some thousands of models


def get_installation_directory() -> Path:
    """Return the cache directory of model-independent artifacts: parser tables and sampler code."""
    return platformdirs.user_cache_path("stanlite") / "installation"


def get_model_directory() -> Path:
    """Return the cache directory of compiled models."""
    return Path(os.environ.get("STANLITE_MODEL_CACHE") or platformdirs.user_cache_path("stanlite") / "models")


@cache
def compute_package_digest() -> str:
    """Return a digest of the version and of the path, size and mtime of every module and grammar file.

    Python validates its bytecode by the same stamps. In a checkout, the grammar lies beside the package.
    """
    package = os.path.dirname(os.path.dirname(__file__))
    grammar = os.path.join(os.path.dirname(package), "grammar")
    directories, stamps = [package, *filter(os.path.isdir, [grammar])], []
    for directory in directories:
        for entry in os.scandir(directory):
            if entry.name.endswith((".py", ".lark")):
                status = entry.stat()
                stamps.append(f"{entry.path} {status.st_size} {status.st_mtime_ns}")
            elif entry.name != "__pycache__" and entry.is_dir():
                directories.append(entry.path)
    return hashlib.sha256(repr((__version__, sorted(stamps))).encode()).hexdigest()


def load_or_build(directory: Path, key: object, build: Callable[[], bytes]) -> bytes:
    """Return the bytes stored under `repr(key)`, calling `build` if the entry is absent or corrupt.

    Of several processes that need the same entry at once, one builds it.
    """
    path = directory / hashlib.sha256(repr(key).encode()).hexdigest()
    if (content := _read_entry(path)) is None:
        with _lock_entry(path):
            if (content := _read_entry(path)) is None:
                _write_entry(path, content := build())
    return content


def _read_entry(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            with contextlib.suppress(OSError):
                path.touch()
            return stored[_DIGEST_SIZE:]
    return None


def _write_entry(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):  # an unwritable directory only causes cache misses
        temporary_path = path.with_suffix(f".{os.urandom(8).hex()}")
        temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
        temporary_path.replace(path)
        if path.name.startswith("0"):  # one store in 16
            evict_entries(path.parent)


@contextlib.contextmanager
def _lock_entry(path: Path) -> Iterator[None]:
    """Create the directory of `path`, and lock the entry if possible. The lock only avoids repeated work."""
    from fasteners import InterProcessLock

    lock_path = path.with_suffix(".lock")
    lock = InterProcessLock(lock_path)
    try:
        with contextlib.suppress(OSError, threading.ThreadError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire(timeout=_LOCK_TIMEOUT)
        yield
    finally:
        if lock.lockfile:
            lock.lockfile.close()  # releases the lock
            with contextlib.suppress(OSError):
                lock_path.unlink()


def evict_entries(directory: Path, max_bytes: int = MAX_BYTES) -> None:
    """Remove the least recently used entries until the rest fit in `max_bytes`. Other files are kept."""
    entries = [(path.stat(), path) for path in directory.iterdir() if _ENTRY.fullmatch(path.name)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        max_bytes -= status.st_size
        if max_bytes < 0:
            path.unlink(missing_ok=True)
