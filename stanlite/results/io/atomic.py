"""Atomic file output: a destination has either its previous content or the complete new content."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stanlite.errors import FilePath, RunError


@contextmanager
def write_atomically(paths: Sequence[FilePath], *, replace: bool) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, and rename them all, in order, if the block succeeds.

    `paths` are in one existing directory. A temporary path has the file name of its destination.
    Raises RunError for any OSError, and if a destination exists while `replace` is false.
    """
    destinations = [Path(os.path.realpath(path)) for path in paths]
    try:
        for path in map(Path, paths):
            if path.exists() and not path.is_file():
                raise RunError(f"cannot write {path}: it is not a regular file")
            if path.exists() and not replace:
                raise RunError(f"{path} exists, and an export never overwrites", hint="choose a new path")
        with tempfile.TemporaryDirectory(prefix=".stanlite-", dir=destinations[0].parent) as directory:
            temporary_paths = [Path(directory, Path(path).name) for path in paths]
            yield temporary_paths
            _commit_files(temporary_paths, destinations, replace)
    except OSError as error:
        raise RunError(f"cannot write {os.fspath(paths[-1])}: {error.strerror or error}") from None


def _commit_files(sources: Sequence[Path], destinations: Sequence[Path], replace: bool) -> None:
    """Flush `sources` and rename them to `destinations`. On failure, remove the files that this created."""
    for source in sources:
        with open(source, "r+b") as file:
            os.fsync(file.fileno())
    with ExitStack() as rollback:
        for source, destination in zip(sources, destinations):
            if replace and destination.exists():
                shutil.copymode(destination, source)
            else:
                destination.touch(exist_ok=False)  # exclusive creation: of two concurrent writers, one fails
                rollback.callback(destination.unlink)
            source.replace(destination)
        rollback.pop_all()
