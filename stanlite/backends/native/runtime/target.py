"""The host processor, its LLVM target machine, and the environment variables that affect compilation."""

import os
import threading
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

LLVM_LOCK = threading.RLock()


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    llvmlite: str

    def has_feature(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def width(self) -> int:
        """The number of doubles in a vector register."""
        return 8 if self.has_feature("avx512f") else 4 if self.has_feature("avx2") else 2


def is_debug_enabled() -> bool:
    """Return whether STANLITE_DEBUG has a value other than "" and "0"."""
    return os.environ.get("STANLITE_DEBUG", "") not in ("", "0")


def supports_jitlink(triple: str) -> bool:
    """Return whether llvmlite offers JITLink on `triple`. On Windows it offers only RuntimeDyld.

    JITLink maps an object's sections contiguously, as the small code model requires. RuntimeDyld maps each
    separately, possibly more than 2 GiB apart, so it requires the large code model's absolute addresses.
    """
    return "windows" not in triple


@cache
def get_host_processor() -> Processor:
    """Return the host, without features whose prefix STANLITE_DISABLE_FEATURES lists, such as "avx512"."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    for name in features:
        features[name] &= not name.startswith(tuple(os.environ.get("STANLITE_DISABLE_FEATURES", "").split()))
    # With COFF objects, LLVM's linker aborts with a relocation overflow.
    triple = llvm.get_process_triple() + "-elf" * (os.name == "nt")
    return Processor(triple, llvm.get_host_cpu_name(), features.flatten(), llvmlite.__version__)


@cache
def get_target_machine(optimize: bool = True) -> Any:
    host = get_host_processor()
    # LLVM has no large code model for Windows on Arm: it emits page-relative addresses regardless.
    is_small = supports_jitlink(host.triple) or host.triple.startswith("aarch64-pc-windows")
    relocation_model, code_model = ("pic", "small") if is_small else ("static", "large")
    return llvm.Target.from_triple(host.triple).create_target_machine(
        host.name,
        host.features,
        opt=2 if optimize else 0,
        reloc=relocation_model,
        codemodel=code_model,
        jit=True,
    )
