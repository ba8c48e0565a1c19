"""The compiler pipeline, from a function of the DSL to object code. `run_passes` lists the passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stanlite import dsl
from stanlite.backends.native.analysis.activity import remove_inactive_partials
from stanlite.backends.native.autodiff.forward import lower_jvp
from stanlite.backends.native.autodiff.reverse import differentiate_function, zero_outputs
from stanlite.backends.native.debug import print_assembly, run_pass, verify_and_print
from stanlite.backends.native.ir.ops import IRFunction, find_reachable_functions, infer_written_params
from stanlite.backends.native.llvm.codegen import emit_object
from stanlite.backends.native.llvm.cost_model import VectorizationPlan
from stanlite.backends.native.llvm.linkage import LLVMProgram
from stanlite.backends.native.llvm.module import EntryCounts, assemble_module
from stanlite.backends.native.llvm.tiers import GRADIENT_COUNT, get_work_limit, is_worth_optimizing
from stanlite.backends.native.lowering.entry import lower_density, lower_function
from stanlite.backends.native.lowering.intrinsics import register_intrinsic
from stanlite.backends.native.lowering.switches import SourceContext
from stanlite.backends.native.passes.coalesce import coalesce_copies
from stanlite.backends.native.passes.fuse import fuse_loops
from stanlite.backends.native.passes.hoist import hoist_loop_work
from stanlite.backends.native.passes.outline import outline_duplicate_loops
from stanlite.backends.native.passes.parallelize import parallelize_loops
from stanlite.backends.native.passes.privatize import privatize_buffers
from stanlite.backends.native.passes.simplify import remove_dead_code, remove_unread_stores, simplify_function
from stanlite.backends.native.passes.stage import stage_static_work
from stanlite.backends.native.passes.sums import forward_sums
from stanlite.backends.native.runtime.abi import DENSITY_ARGUMENT_COUNT, CodeMetadata
from stanlite.backends.native.runtime.loader import pack_objects
from stanlite.backends.native.runtime.markers import LocationMarkers
from stanlite.backends.native.runtime.target import get_host_processor
from stanlite.errors import CompileError
from stanlite.utils.cores import count_usable_cores
from stanlite.utils.garbage_collection import pause_garbage_collection
from stanlite.utils.recursion import raise_recursion_limit

register_intrinsic(dsl.jvp)(lower_jvp)  # registered here because autodiff depends on lowering

_FUSION_ROUNDS = 3


def run_passes(
    main: IRFunction,
    optimize: bool,
    dimension: int | None = None,
    direct_count: int = 0,
    differentiate: bool = True,
    call_count: int | None = GRADIENT_COUNT,
    shares_loops: bool = True,
) -> tuple[dict[IRFunction, EntryCounts], VectorizationPlan]:
    """Transform `main` in place. Return the entry points and the plan. It expects `call_count` calls.

    With a `dimension`, `main(x, gradient, target, ...)` is a density, and is made to set `target` and,
    if `differentiate`, `gradient`. Its first `direct_count` parameters vary between calls. Work that depends
    only on the others moves to a second entry point, `bind`, whose results replace those parameters.
    Unless `shares_loops`, identical loops stay separate, and so keep their own locations.
    """
    entries, is_density = {main: EntryCounts(direct_count, call_count)}, dimension is not None
    infer_written_params(main)
    verify_and_print("lowering", main)
    if is_density:
        x, gradient, target = main.params[:3]
        run_pass(remove_inactive_partials, main, [x] if differentiate else [])
    for function in find_reachable_functions(main) if optimize else ():
        run_pass(simplify_function, function)
        if is_density and function is main:
            run_pass(forward_sums, function, target)
        for _ in range(_FUSION_ROUNDS):
            if not run_pass(privatize_buffers, function) | run_pass(fuse_loops, function):
                break
            run_pass(simplify_function, function)
        run_pass(hoist_loop_work, function)
    if dimension is not None:
        bind = run_pass(stage_static_work, main, main.params[:direct_count], optimize)
        entries[bind], main.target = EntryCounts(0, 1), target
        outputs = {gradient: dimension, target: 1} if differentiate else {target: 1}
        if optimize:
            run_pass(coalesce_copies, main)
        if differentiate:
            run_pass(differentiate_function, main, x, gradient, target, optimize)
        run_pass(zero_outputs, main, gradient, target, outputs.get(gradient, 0))
        if optimize:
            for function in (*find_reachable_functions(main), bind):
                run_pass(simplify_function, function, differentiated=True)
            run_pass(remove_unread_stores, main)
            run_pass(remove_dead_code, main)
    plan = VectorizationPlan(main.body.ops, get_host_processor().width if optimize else 1)
    if optimize:
        if dimension is not None:
            run_pass(parallelize_loops, main, outputs, plan.costs)
        if shares_loops:
            run_pass(outline_duplicate_loops, main, plan.costs, plan.loops)
    return entries, plan


def build_function(
    function: Callable[..., Any],
    types: Any,
    source: SourceContext,
    optimize: bool,
    direct_count: int = 0,
    call_count: int | None = None,
    markers: LocationMarkers | None = None,
) -> tuple[CodeMetadata, bytes]:
    """Compile `function` for arguments of `types`, and return the metadata and the object code.

    The entry point takes the first `direct_count` arguments as C pointers. `call_count` is the expected
    number of calls, or None if it is unlimited. With `markers`, the code publishes its location there.
    """
    with _prepare_interpreter():
        main, result_layout, word_count = lower_function(function, types, source)
        optimize = optimize and (call_count is None or is_worth_optimizing(main, call_count))
        entries, _ = run_passes(
            main, optimize, direct_count=direct_count, call_count=call_count, shares_loops=not markers
        )
        module, code = _generate_code(entries, optimize, markers)
        metadata = CodeMetadata(module.exports, module.messages, word_count, result_layout)
        return metadata._replace(work_limit=get_work_limit(module) if call_count == 1 else 0), code


def build_density(
    function: Callable[..., None],
    dimension: int,
    types: Any,
    source: SourceContext,
    optimize: bool,
    buffer_sizes: tuple[int, ...],
    differentiate: bool,
    markers: LocationMarkers | None = None,
) -> tuple[CodeMetadata, bytes]:
    """Compile the density `function` and, if `differentiate`, its gradient. Return as `build_function`."""
    with _prepare_interpreter():
        main = lower_density(function, dimension, types, source, buffer_sizes)
        direct_count = DENSITY_ARGUMENT_COUNT + len(buffer_sizes)
        entries, plan = run_passes(
            main, optimize, dimension, direct_count, differentiate, shares_loops=not markers
        )
        bound = main.params[direct_count:]
        row_costs = [(bound.index(count), cost) for count, cost in plan.row_costs.items()]
        module, code = _generate_code(entries, optimize, markers)
        return CodeMetadata(module.exports, module.messages, len(bound), None, plan.cost, row_costs), code


def _generate_code(
    entries: dict[IRFunction, EntryCounts], optimize: bool, markers: LocationMarkers | None
) -> tuple[LLVMProgram, bytes]:
    if markers:
        from stanlite.backends.native.llvm.marking import bind_emitter

        program = assemble_module(entries, optimize, bind_emitter(entries, markers))
    else:
        program = assemble_module(entries, optimize)
    modules = program.format_modules(count_usable_cores())
    for module in modules:
        print_assembly(module.assembly)
    if sum(module.is_hot for module in modules) > 1:
        from stanlite.backends.native.llvm.workers import emit_objects_in_parallel

        return program, pack_objects(emit_objects_in_parallel(modules))
    return program, pack_objects(emit_object(*module) for module in modules)


@contextmanager
def _prepare_interpreter() -> Iterator[None]:
    """Raise the recursion limit, and pause the garbage collector, which would rescan the growing IR."""
    try:
        with pause_garbage_collection(), raise_recursion_limit():
            yield
    except RecursionError:  # some versions of Python also limit calls that pass through C
        hint = "move part of a long 'else if' chain into a function"
        raise CompileError("statements are nested too deeply", hint=hint) from None
