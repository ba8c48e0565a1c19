"""The directory in which a command stores its run."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from stanlite.errors import StanliteError
from stanlite.results.io.locking import LockedDirectory, claim_directory

DEFAULT_PARENT = "stanlite-runs"


def create_default_directory(name: str) -> str:
    """Create a unique directory under DEFAULT_PARENT, named after `name` and the time."""
    base = Path(DEFAULT_PARENT) / f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    for path in (f"{base}-{number}" if number > 1 else str(base) for number in itertools.count(1)):
        try:
            Path(path).mkdir(parents=True)
        except FileExistsError:
            if not Path(DEFAULT_PARENT).is_dir():
                raise StanliteError(
                    f"'{DEFAULT_PARENT}' is a file", hint="choose a directory with --output"
                ) from None
        except OSError as error:
            raise StanliteError(
                f"cannot create {path}: {error.strerror}", hint="choose a directory with --output"
            ) from None
        else:
            break
    return path


@contextmanager
def claim_run_directory(output: str | None, name: str) -> Iterator[LockedDirectory]:
    """Claim `output`, or a default directory for `name`, and afterwards print what it holds."""
    path, directory = Path(output or create_default_directory(name)), None
    start_time = time.perf_counter()
    try:
        with claim_directory(path) as directory:
            yield directory
    except BaseException as error:
        if directory and isinstance(error, directory.keep_after):
            click.echo(f"The draws so far are in {path}. To finish, run: stanlite resume {path}", err=True)
        elif not output:
            with suppress(OSError):
                path.rmdir()
        raise
    seconds = time.perf_counter() - start_time
    click.echo(
        f"Finished in {seconds:.2f} s, not counting the model's compilation. The run is in {path}", err=True
    )
