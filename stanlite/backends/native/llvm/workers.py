"""Compiles LLVM modules in child processes. Threads cannot, since llvmlite locks around every call."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stanlite.backends.native.llvm.codegen import emit_object
from stanlite.backends.native.llvm.linkage import LLVMModule
from stanlite.backends.native.runtime.target import get_host_processor

_CHILD_PACKAGES = ("stanlite", "llvmlite", "numpy", "platformdirs")


def emit_objects_in_parallel(modules: list[LLVMModule]) -> list[bytes]:
    """Return the object code of each of `modules`. Each hot module after the first has a child process."""
    with ExitStack() as stack:
        children = {
            index: stack.enter_context(_start_child(module.assembly))
            for index, module in enumerate(modules)
            if module.is_hot and index > 0
        }
        objects = {
            index: emit_object(*module) for index, module in enumerate(modules) if index not in children
        }
        for index, wait_for_object in children.items():
            objects[index] = wait_for_object() or emit_object(*modules[index])
    return [objects[index] for index in range(len(modules))]


@contextmanager
def _start_child(assembly: str) -> Iterator[Callable[[], bytes | None]]:
    """Yield a function that waits for the object code of `assembly`, or returns None if the child failed."""
    with ExitStack() as stack:
        process = None
        # In an embedded or frozen interpreter, `sys.executable` is another program.
        if Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen"):
            with suppress(OSError):
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "module"
                path.write_text(assembly, encoding="utf-8")
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, path, repr(get_host_processor())],
                    env=os.environ | {"PYTHONPATH": _get_child_search_path()},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                stack.enter_context(process)
                stack.callback(process.kill)

        def wait_for_object() -> bytes | None:
            if process is None:
                return None
            process.wait()  # its status proves nothing: it is always 0 if SIGCHLD is ignored
            return path.with_suffix(".o").read_bytes() if path.with_suffix(".o").exists() else None

        yield wait_for_object


def _get_child_search_path() -> str:
    """Return PYTHONPATH for a child. It omits the user's directories, whose scripts may shadow modules."""
    directories = [Path(sys.modules[name].__path__[0]).parent for name in _CHILD_PACKAGES]
    return os.pathsep.join([sysconfig.get_path("stdlib"), *map(str, directories)])


def _run_child(path: Path, parent_processor: str) -> None:
    if repr(get_host_processor()) != parent_processor:
        sys.exit("the parent process has another target processor")
    path.write_bytes(emit_object(path.read_text(encoding="utf-8"), optimize=True))
    path.rename(path.with_suffix(".o"))  # so that the object file is complete if it exists


if __name__ == "__main__":
    _run_child(Path(sys.argv[1]), sys.argv[2])
