"""The entry point of every script. Each tool's module is imported when it runs."""

import atexit
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from stanlite.errors import StanliteError

_TOOLS = {
    "stanc": ("compiler", "run_stanc"),
    "build-model": ("compiler", "build_model"),
    "stansummary": ("reports", "run_stansummary"),
    "diagnose": ("reports", "run_diagnose"),
    "model": ("executable", "run_executable"),
}


def run_tool(name: str, words: Sequence[str]) -> int:
    """Run the tool `name` with the command line `words`, and return its exit status."""
    module_name, function_name = _TOOLS[name]
    try:
        return getattr(importlib.import_module(f"stanlite.cmdstan.{module_name}"), function_name)(words)
    except (StanliteError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def run_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.disable(logging.WARNING)  # the tools print each warning in the form that clients parse
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the client decides how many threads there are
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    sys.exit(run_tool(sys.argv[1], sys.argv[2:]))
