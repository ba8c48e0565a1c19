"""Object code links wherever the operating system maps it, and is unmapped when it is released."""

import struct
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

from stanlite.backends.native.llvm import codegen
from stanlite.backends.native.runtime import target

# A constant pool entry, an imported function, an internal call, a function address and a large frame.
ASSEMBLY = """
declare double @compute_root(double)
declare void @stanlite_write(ptr, ptr)
define double @scale(double %x) noinline nounwind {
  %y = fmul double %x, 1.2345
  ret double %y
}
define double @entry(double %x) nounwind {
  %z = call double @compute_root(double %x)
  ret double %z
}
define void @unused() nounwind {
  %frame = alloca [8192 x i64]
  call void @stanlite_write(ptr %frame, ptr @scale)
  ret void
}
"""
# The two modules call each other.
COLD_ASSEMBLY = """
declare double @cbrt(double)
declare double @scale(double)
define double @compute_root(double %x) nounwind {
  %y = call double @scale(double %x)
  %z = call double @cbrt(double %y)
  ret double %z
}
"""
SETUP = f"""
import ctypes, math, mmap
from stanlite.backends.native.llvm import codegen
from stanlite.backends.native.runtime import loader, target
if not USE_JITLINK:
    loader.supports_jitlink = target.supports_jitlink = lambda triple: False  # as on Windows
code = loader.pack_objects(map(codegen.emit_object, [{ASSEMBLY!r}, {COLD_ASSEMBLY!r}], [True, False]))

def link_and_call():
    library = loader.link_object_code(code, ["entry"])
    result = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library["entry"])(2.0)
    assert math.isclose(result, 2.469 ** (1 / 3))
    return library
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's mmap and /proc")


def run_script(source_filename, use_jitlink):
    source = f"USE_JITLINK = {use_jitlink}\n{SETUP}\n{source_filename}"
    process = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@linux_only
@pytest.mark.parametrize("use_jitlink", [True, False])
def test_linking_succeeds_when_free_pages_are_gigabytes_apart(use_jitlink):
    source_filename = """
library = link_and_call()
libc = ctypes.CDLL(None)
libc.mmap.restype, libc.mmap.argtypes = ctypes.c_size_t, [ctypes.c_size_t] * 6

def reserve(size):
    return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

gap, reservation = mmap.mmap(-1, mmap.PAGESIZE), reserve(6 << 30)
for size in (1 << 20, mmap.PAGESIZE):
    while reserve(size) > reservation:  # Linux maps downward, so this fills every gap above the reservation
        pass
gap.close()  # one section fits here, and the next is mapped below the reservation
link_and_call()
"""
    run_script(source_filename, use_jitlink)


@linux_only
@pytest.mark.parametrize("use_jitlink", [True, False])
def test_released_code_is_unmapped(use_jitlink):
    source_filename = """
def is_executable(address):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)

library = link_and_call()
address = library["entry"]
assert is_executable(address)
del library
assert not is_executable(address)
"""
    run_script(source_filename, use_jitlink)


@pytest.mark.skipif(not llvm.get_process_triple().startswith("x86_64"), reason="needs LLVM's x86-64 target")
def test_windows_relocations_have_unlimited_range(monkeypatch):
    triple = "x86_64-pc-windows-msvc-elf"
    target.get_host_processor()  # initialises the target
    monkeypatch.setattr(target, "get_host_processor", lambda: target.Processor(triple, "", "", ""))
    monkeypatch.setattr(codegen, "get_target_machine", target.get_target_machine.__wrapped__)
    images = [codegen.emit_object(ASSEMBLY, True), codegen.emit_object(COLD_ASSEMBLY, False)]
    relocation_types = {
        relocation_type
        for image in images
        for section in llvm.ObjectFileRef.from_data(image).sections()
        if (section.name() or b"").startswith(b".rela")
        for _, relocation_type, _, _ in struct.iter_unpack("<QIIq", section.data())
    }
    assert relocation_types == {1}  # R_X86_64_64
