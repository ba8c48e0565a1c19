"""Links object code into this process."""

import ctypes
import os
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from stanlite.backends.native.runtime.target import (
    LLVM_LOCK,
    get_host_processor,
    get_target_machine,
    supports_jitlink,
)
from stanlite.backends.native.runtime.workspace import CALLBACKS
from stanlite.dsl import scalars

_LENGTH = struct.Struct("<Q")


@cache
def _get_imports() -> dict[str, Any]:
    """Return the imported symbols. On Windows, bind math to the UCRT, since msvcrt has other edge cases."""
    if os.name != "nt":
        return CALLBACKS
    names = [
        primitive.name for primitive in vars(scalars).values() if isinstance(primitive, scalars.Primitive)
    ]
    ucrt = ctypes.CDLL("ucrtbase")
    return CALLBACKS | {name: ucrt[name] for name in names if hasattr(ucrt, name)}


def pack_objects(objects: Iterable[bytes]) -> bytes:
    """Concatenate the object files `objects`, each after its length."""
    return b"".join(_LENGTH.pack(len(image)) + image for image in objects)


def unpack_objects(code: bytes) -> Iterator[bytes]:
    while code:
        end = _LENGTH.size + _LENGTH.unpack_from(code)[0]
        yield code[_LENGTH.size : end]
        code = code[end:]


def link_object_code(code: bytes, exports: list[str]) -> Any:
    """Link `code`, and return a mapping of `exports` to addresses. Releasing it unmaps the code."""
    library = llvm.JITLibraryBuilder().add_current_process()
    for image in unpack_objects(code):
        library.add_object_img(image)
    for name, function in _get_imports().items():
        library.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    for name in exports:
        library.export_symbol(name)
    with LLVM_LOCK:
        # An LLJIT retains part of every library until it is destroyed, so each library has its own.
        linker = llvm.create_lljit_compiler(
            get_target_machine(), use_jit_link=supports_jitlink(get_host_processor().triple)
        )
        return library.link(linker, "stanlite")
