"""Exclusive write access to a run directory. Readers take no lock."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stanlite.errors import FilePath, RunError

LOCK_FILE = "run.lock"
# The (process ID, device, inode) of each locked directory. A POSIX record lock is not inherited by forked
# workers, so it ends with its process, but it does not exclude other threads of that process.
_locked_directories: dict[tuple[int, int, int], object] = {}


class LockedDirectory(os.PathLike[str]):
    """A directory that this process may write to, and the paths that it has created there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.created_paths: list[Path] = []
        # The exceptions after which `created_paths` are kept.
        self.keep_after: tuple[type[BaseException], ...] = ()
        self._write_mutex = threading.Lock()
        self._is_closed = False

    def __fspath__(self) -> str:
        return str(self.path)

    @contextmanager
    def guard_write(self) -> Iterator[None]:
        """Stop a chain's thread that outlives an interrupt from writing after the lock is released."""
        with self._write_mutex:
            if self._is_closed:
                raise RunError(f"the lock on {self.path} has been released")
            yield

    def close(self) -> None:
        with self._write_mutex:
            self._is_closed = True

    def remove_created_paths(self) -> None:
        """A directory is removed only if it is empty by then."""
        for path in reversed(self.created_paths):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()


@contextmanager
def lock_directory(path: Path, *, is_new: bool = False) -> Iterator[LockedDirectory]:
    """Hold the lock of an existing directory. Raises RunError if another process or thread holds it."""
    from fasteners import InterProcessLock

    directory, lock = LockedDirectory(path), InterProcessLock(path.absolute() / LOCK_FILE)
    with ExitStack() as cleanup:
        try:
            status = path.stat()
            key = (os.getpid(), status.st_dev, status.st_ino)
            if is_acquired := _locked_directories.setdefault(key, directory) is directory:
                cleanup.callback(_locked_directories.pop, key)
                cleanup.callback(lambda: lock.lockfile and lock.lockfile.close())  # releases the lock
                # A failed claim unlinks the lock file, possibly after this process has opened it.
                is_acquired = lock.acquire(blocking=False) and os.fstat(lock.lockfile.fileno()).st_nlink > 0
        except OSError as error:
            raise RunError(f"cannot write to {path}: {error.strerror or error}") from None
        except threading.ThreadError:
            # A new run is still exclusive, since it creates its files exclusively and `resume` is refused.
            if not (is_acquired := is_new):
                hint = "copy the run to a file system that supports locks"
                raise RunError(f"the file system of {path} cannot lock {LOCK_FILE}", hint=hint) from None
        if not is_acquired:
            hint = "wait for it to finish, or stop it" + "; or name a new directory" * is_new
            raise RunError(f"{path} is locked: another process or thread is writing a run there", hint=hint)
        cleanup.callback(directory.close)
        yield directory


@contextmanager
def claim_directory(output: FilePath) -> Iterator[LockedDirectory]:
    """Lock a new or empty directory. After an exception, remove only the paths that this claim created.

    If `output` is already a LockedDirectory, the enclosing claim is in charge of it.
    """
    if isinstance(output, LockedDirectory):
        yield output
        return
    if not isinstance(output, str | os.PathLike) or "\0" in os.fspath(output):
        raise RunError(f"output must be the path of a directory, not {output!r}")
    path, is_created, is_discarded = Path(output), False, False
    try:
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            is_created = True
    except OSError as error:
        raise RunError(f"cannot start the run in {path}: {error.strerror or error}") from None
    _require_empty(path)  # before locking too, so that no lock file is left among other files
    try:
        with lock_directory(path, is_new=True) as directory:
            _require_empty(path)
            directory.created_paths.append(path / LOCK_FILE)
            try:
                yield directory
            except BaseException as error:
                if is_discarded := not isinstance(error, directory.keep_after):
                    directory.close()
                    directory.remove_created_paths()
                raise
    finally:
        with suppress(OSError):
            if is_discarded and os.name == "nt":  # Windows cannot unlink a file while it is open
                (path / LOCK_FILE).unlink()
            if is_discarded and is_created:
                path.rmdir()


def _require_empty(path: Path) -> None:
    """The lock file of a killed process does not count."""
    try:
        is_empty = all(entry.name == LOCK_FILE for entry in path.iterdir())
    except OSError as error:
        raise RunError(f"cannot start the run in {path}: {error.strerror or error}") from None
    if not is_empty:
        hint = (
            "name a new directory" + "; 'stanlite resume' continues that run" * (path / "run.json").exists()
        )
        raise RunError(f"{path} is not empty, and a run never overwrites", hint=hint)
