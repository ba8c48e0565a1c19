"""The shell scripts that stand in for CmdStan's binaries."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from stanlite.version import CMDSTAN_VERSION, __version__

VERSION_TEXT = ".".join(map(str, CMDSTAN_VERSION.values()))
STANC_VERSION = f"stanlite {__version__}, as stanc3 v{VERSION_TEXT}"
INFO_LINES = (
    *(f"stan_version_{part} = {number}" for part, number in CMDSTAN_VERSION.items()),
    "STAN_THREADS=true",
    "STAN_MPI=false",
    "STAN_OPENCL=false",
    "STAN_NO_RANGE_CHECKS=false",
)
# The first argument is the directory that contains the package, which a client's environment may not have.
_BOOTSTRAP = (
    "import sys; root = sys.argv.pop(1); root in sys.path or sys.path.insert(0, root); "
    "from stanlite.cmdstan.entry import run_process; run_process()"
)


class EmbeddedProgram(NamedTuple):
    model_name: str
    file_name: str  # for messages
    text: str  # with its includes expanded


def _format_command(tool: str) -> str:
    """Return the shell command that runs `tool`. -P keeps the working directory off the module path."""
    return shlex.join(["exec", sys.executable, "-P", "-c", _BOOTSTRAP, str(Path(__file__).parents[2]), tool])


def replace_file(path: Path, text: str, mode: int = 0o777) -> None:
    """Write `text` atomically, with the permissions `mode` less the umask."""
    temporary_path = path.with_name(f".stanlite-{os.urandom(8).hex()}")
    try:
        temporary_path.touch(mode, exist_ok=False)
        temporary_path.write_bytes(os.fsencode(text))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_tool(path: Path) -> None:
    replace_file(path, f'#!/bin/sh\n{_format_command(path.name)} "$@"\n')


def write_executable(path: Path, program: EmbeddedProgram) -> None:
    """Write a script whose last line is `program`, as a comment. It answers `info` without Python."""
    lines = [
        "#!/bin/sh",
        f"if [ \"$*\" = info ]; then printf '%s\\n' {shlex.join(INFO_LINES)}; exit; fi",
        f'{_format_command("model")} "$0" "$@"',
        f"# {json.dumps(program._asdict())}",
    ]
    replace_file(path, "\n".join(lines) + "\n")


def read_executable(path: Path) -> EmbeddedProgram:
    return EmbeddedProgram(**json.loads(path.read_bytes().splitlines()[-1].removeprefix(b"#")))
