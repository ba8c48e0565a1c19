"""The `stanlite` command. Results go to standard output, and everything else to standard error.

Everything slow is imported inside `run`, so that Ctrl-C during imports is handled there.
"""

import atexit
import gc
import os
import signal
import sys

from stanlite.cli.exit_status import INTERRUPTED_STATUS


def run() -> None:
    """The process's entry point."""
    interrupts: list[int] = []

    def raise_interrupt(signal_number: int, frame: object) -> None:
        interrupts.append(signal_number)
        raise KeyboardInterrupt

    def report_unraisable(event: "sys.UnraisableHookArgs") -> None:
        if isinstance(event.exc_value, KeyboardInterrupt):  # raised in a callback, such as one of importlib's
            _exit_with_message("Interrupted.", INTERRUPTED_STATUS)
        sys.__unraisablehook__(event)

    try:
        sys.unraisablehook = report_unraisable
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, raise_interrupt)
        try:
            _run_command()
        finally:
            if signal.getsignal(signal.SIGINT) is raise_interrupt:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from the interpreter's shutdown
    except SystemExit:
        if interrupts:
            sys.exit(INTERRUPTED_STATUS)
        raise
    except BaseException as error:
        # An extension module that is interrupted while it loads raises ImportError instead.
        if interrupts or isinstance(error, KeyboardInterrupt):
            _exit_with_message("Interrupted.", INTERRUPTED_STATUS)
        if isinstance(error, OSError):
            _exit_with_message(f"Error: input or output failed: {error}", 1)
        raise


def _run_command() -> None:
    # Searching the imports for garbage would be a seventh of a small model's run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        _exit_with_message("Error: standard output is closed", 1)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from stanlite.cli.group import main

    try:
        main(prog_name="stanlite")
    finally:
        sys.stdout.flush()  # so that a failure is reported by `run`, not by the interpreter's shutdown


def _exit_with_message(message: str, status: int) -> None:
    """Exit without the interpreter's final flush, which would fail again on an unwritable stream."""
    try:
        print(message, file=sys.stderr, flush=True)
    finally:
        os._exit(status)
