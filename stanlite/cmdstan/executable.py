"""A model's executable: it parses the command line, and runs the method."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from stanlite.cmdstan.arguments import format_help, parse_arguments
from stanlite.cmdstan.console import format_exception
from stanlite.cmdstan.scripts import INFO_LINES, read_executable
from stanlite.errors import StanliteError
from stanlite.utils.cores import limit_usable_cores

_MODULES = {
    "sample": "sampling",
    **dict.fromkeys(("optimize", "laplace", "variational", "pathfinder"), "estimation"),
    **dict.fromkeys(("generate_quantities", "log_prob", "diagnose"), "evaluation"),
}


def run_executable(words: Sequence[str]) -> int:
    """Run the executable `words[0]`, and return its exit status."""
    if "info" in words[1:]:
        print("\n".join(INFO_LINES))
        return 0
    if not {"help", "help-all"}.isdisjoint(words[1:]):
        print("\n".join(format_help()))
        return 0
    # By default brms shows only standard output, and only what follows the echo of the arguments.
    error_stream = sys.stderr
    try:
        arguments = parse_arguments(words[1:])
        from stanlite.cmdstan.invocation import Invocation

        invocation, method = Invocation(read_executable(Path(words[0])), arguments), arguments["method"]
        module = importlib.import_module(f"stanlite.cmdstan.{_MODULES[method]}")
        if method == "sample":
            module.resolve_warmup(arguments)
        invocation.print_arguments()
        error_stream = sys.stdout
        invocation.check_arguments()
        with limit_usable_cores(arguments["num_threads"]):
            return getattr(module, f"run_{method}")(invocation)
    except (StanliteError, OSError, MemoryError) as error:
        print(format_exception(str(error) or "there is not enough memory"), file=error_stream)
        return 1
