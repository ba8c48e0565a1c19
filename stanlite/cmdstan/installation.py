"""Writes the installation directory."""

import os
from pathlib import Path

from stanlite.cmdstan.scripts import VERSION_TEXT, replace_file, write_tool
from stanlite.errors import FilePath, StanliteError

NO_CPP_MESSAGE = (
    "this CmdStan is stanlite, which generates no C++, so expose_functions, init_model_methods and user "
    "headers need the real CmdStan"
)
_MARKER = "# Written by stanlite install-cmdstan.\n"
_TOOL_NAMES = ("stanc", "build-model", "stansummary", "diagnose")
# Paths and flags reach the tools through the environment, so neither make nor the shell evaluates them.
_MAKEFILE = f"""{_MARKER}CMDSTAN_VERSION := {VERSION_TEXT}

MAKEFLAGS += --no-builtin-rules
MAKEOVERRIDES =
-include make/local
unexport STANCFLAGS USER_HEADER
export STANLITE_TARGET = $@
export STANLITE_STANCFLAGS = $(value STANCFLAGS)
export STANLITE_USER_HEADER = $(value USER_HEADER)$(value user_header)

.PHONY: help build clean clean-all print-STANCFLAGS FORCE
help:
\t@echo 'make PATH builds the executable PATH from PATH.stan, with stanlite.'

build clean clean-all FORCE makefile make/local {" ".join(f"bin/{name}" for name in _TOOL_NAMES)}:
\t@:

print-STANCFLAGS:
\t@printf 'STANCFLAGS = %s\\n' "$$STANLITE_STANCFLAGS"

# Clients ask for the other variables only to compile C++.
print-%: FORCE
\t@echo 'Error: {NO_CPP_MESSAGE}' >&2; exit 1

# A prerequisite %.stan would be split at spaces. The condition excludes other makefiles.
%: FORCE
\t@$(if $(findstring $@,$(MAKECMDGOALS)),bin/build-model,:)
"""


def _is_installation(directory: Path) -> bool:
    makefile = directory / "makefile"
    return makefile.is_file() and makefile.read_bytes().startswith(_MARKER.encode())


def install_cmdstan(path: FilePath) -> Path:
    """Create the installation `path`, or update one that this function created. Return its absolute path."""
    directory = Path(path).absolute()
    if os.name == "nt":
        raise StanliteError("CmdStan's clients on Windows require bin/stanc.exe", hint="use WSL")
    try:
        if not _is_installation(directory):
            if os.path.lexists(directory):
                raise StanliteError(
                    f"{directory} exists, and install-cmdstan did not create it", hint="name a new directory"
                )
            directory.mkdir(parents=True)
        replace_file(directory / "makefile", _MAKEFILE, 0o666)
        for name in ("bin", "make"):
            (directory / name).mkdir(exist_ok=True)
        for name in _TOOL_NAMES:
            write_tool(directory / "bin" / name)
    except OSError as error:
        raise StanliteError(f"cannot write to {directory}: {error.strerror}") from None
    return directory
