"""Assembles IR functions into LLVM modules."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from stanlite.backends.native.analysis.activity import find_reachable_ops
from stanlite.backends.native.ir.ops import IRFunction
from stanlite.backends.native.llvm import thread_pool
from stanlite.backends.native.llvm.buffers import BufferUses
from stanlite.backends.native.llvm.cost_model import VectorizationPlan
from stanlite.backends.native.llvm.hot_loops import TieredEmitter
from stanlite.backends.native.llvm.linkage import LLVMProgram
from stanlite.backends.native.llvm.support import (
    emit_allocator,
    emit_chunk_entry,
    emit_entry_point,
    emit_fuel_refill,
    emit_interrupt_poll,
)
from stanlite.backends.native.llvm.tiers import TierPlan, plan_tiers
from stanlite.backends.native.runtime.target import get_host_processor


class EntryCounts(NamedTuple):
    direct_count: int  # the number of parameters that vary between calls
    call_count: int | None  # the expected number of calls, or None if it is unlimited


def assemble_module(
    entries: Mapping[IRFunction, EntryCounts],
    optimize: bool,
    create_emitter: Callable[..., TieredEmitter] = TieredEmitter,
) -> LLVMProgram:
    """Return the definitions of `entries` and their callees. Unless `optimize`, all are cold."""
    program, host = LLVMProgram(), get_host_processor()
    plans: dict[IRFunction, VectorizationPlan] = {}
    pending = list(entries)
    for function in pending:
        if function not in plans:
            plans[function] = VectorizationPlan(function.body.ops, host.width if optimize else 1)
            program.buffers[function] = BufferUses(function)
            pending += plans[function].callees
    program.taping_functions = find_reachable_ops(
        ((callee, function) for function, plan in plans.items() for callee in plan.callees),
        [function for function in plans if program.buffers[function].has_push],
    )
    call_counts = {function: entry.call_count for function, entry in entries.items()}
    tiers = plan_tiers(plans, call_counts) if optimize else TierPlan()
    for function, plan in plans.items():
        is_callee = not (function in entries or function.is_chunk)
        create_emitter(
            program, function, is_callee, plan, tiers, host.has_feature("avx512f")
        ).emit_definition()
    for function, entry in entries.items():
        emit_entry_point(program, function, entry.direct_count, function in tiers.hot)
        program.exports.append(f"enter_{function.name}")
    if chunks := [function for function in plans if function.is_chunk]:
        for function in chunks:
            emit_chunk_entry(program, function)
        program.definitions[True] += [
            thread_pool.emit_dispatcher(program.declarations),
            thread_pool.emit_worker(program.declarations),
        ]
        program.exports.append("run_worker")
    emit_allocator(program, bool(tiers.hot))
    is_all_hot = not program.definitions[False]
    emit_interrupt_poll(program, is_all_hot)
    emit_fuel_refill(program, is_all_hot)
    return program
