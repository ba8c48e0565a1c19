"""Optimises LLVM assembly and emits object code for the host processor."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from stanlite.backends.native.runtime.target import LLVM_LOCK, get_target_machine


def _parse_assembly(assembly: str) -> Any:
    module = llvm.parse_assembly(assembly, llvm.create_context())
    module.triple, module.data_layout = get_target_machine().triple, str(get_target_machine().target_data)
    return module


@cache
def _get_pass_manager() -> Any:
    """Return the shared pass manager. llvmlite never frees one, so there is only one."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def optimize_assembly(assembly: str) -> Any:
    """Parse `assembly` and run local passes. Loops are already vectorised, unrolled and hoisted."""
    module = _parse_assembly(assembly)
    _get_pass_manager().run(
        module, llvm.create_pass_builder(get_target_machine(), llvm.create_pipeline_tuning_options(2))
    )
    return module


def emit_object(assembly: str, optimize: bool) -> bytes:
    with LLVM_LOCK:
        return get_target_machine(optimize).emit_object(
            optimize_assembly(assembly) if optimize else _parse_assembly(assembly)
        )
