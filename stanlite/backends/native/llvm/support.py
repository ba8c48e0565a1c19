"""Emits a module's support functions: entry points, the arena allocator and the interrupt poll."""

from stanlite.backends.native.ir.ops import IRFunction, Pointer
from stanlite.backends.native.llvm.assembly import LLVMValue, StatusType, make_literal
from stanlite.backends.native.llvm.cost_model import POLL_INTERVAL
from stanlite.backends.native.llvm.functions import WORKSPACE, FunctionBuilder
from stanlite.backends.native.llvm.linkage import LLVMProgram
from stanlite.backends.native.runtime.abi import DENSITY_ARGUMENT_COUNT, WORK_EXCEEDED, Word
from stanlite.density.interface import FAILED, OK


def emit_entry_point(program: LLVMProgram, function: IRFunction, direct_count: int, is_hot: bool) -> None:
    """Emit the exported wrapper. The first `direct_count` parameters of `function` vary between calls.

    Those are the arguments of a `GradientFunction`, then the context's buffers. The rest are bound.
    """
    emitter = FunctionBuilder(program, is_hot)
    direct_args = [LLVMValue(f"%p{position}", Pointer) for position in range(direct_count)][
        :DENSITY_ARGUMENT_COUNT
    ]
    buffers = [
        emitter.read_word(Word.CONTEXT_BUFFERS + index, Pointer)
        for index in range(direct_count - len(direct_args))
    ]
    emitter.write_word(Word.STATUS, make_literal(FAILED))  # remains if the interrupt check returns
    emitter.write_word(Word.TOP, emitter.read_word(Word.BASE))
    emitter.write_word(Word.HAS_TEXT, make_literal(0))
    emitter.check_interrupt()
    work_limit = emitter.read_word(Word.WORK_LIMIT)
    with emitter.open_if(emitter.emit_binary("ne", work_limit, 0)):
        fuel = emitter.emit_binary("urem", work_limit, int(POLL_INTERVAL))
        emitter.write_word(Word.FUEL, fuel)
        emitter.write_word(Word.RESERVE_FUEL, emitter.emit_binary("sub", work_limit, fuel))
    emitter.write_word(
        Word.STACK_FLOOR,
        emitter.emit_binary(
            "sub",
            emitter.emit_cast("ptrtoint", emitter.emit_alloca(1), int),
            emitter.read_word(Word.STACK_BUDGET),
        ),
    )
    rest = emitter.unpack_arguments(
        emitter.read_word(Word.ARGUMENTS, Pointer), function.params[direct_count:]
    )
    status = emitter.call_internal(function.name, [*direct_args, *buffers, *rest])
    emitter.write_word(Word.STATUS, emitter.emit_cast("sext", status, int))
    emitter.emit_instruction(f"ret {status}")
    emitter.add_definition(f"i32 @enter_{function.name}", [WORKSPACE, *direct_args])


def emit_chunk_entry(program: LLVMProgram, function: IRFunction) -> None:
    """Emit a wrapper that takes an argument block and a chunk index, and releases the chunk's memory."""
    emitter = FunctionBuilder(program, True)
    block, chunk_index = LLVMValue("%block", Pointer), LLVMValue("%number", int)
    mark = emitter.mark_arena()
    status = emitter.call_internal(
        function.name, [chunk_index, *emitter.unpack_arguments(block, function.params[1:])]
    )
    emitter.release_arena(*mark)
    emitter.emit_instruction(f"ret {status}")
    emitter.add_definition(f'i32 @"enter_{function.name}"', [WORKSPACE, block, chunk_index])


def emit_allocator(program: LLVMProgram, is_hot: bool) -> None:
    """Emit `allocate(workspace, words)`, which returns null if memory is exhausted."""
    emitter = FunctionBuilder(program, is_hot)
    words, top = LLVMValue("%words", int), emitter.read_word(Word.TOP)
    size = emitter.emit_binary("shl", words, 3)
    start = emitter.emit_select(
        emitter.emit_binary("lt", words, 8),
        top,
        emitter.emit_binary("and", emitter.emit_binary("add", top, 63), -64),
    )
    end = emitter.emit_binary("add", start, size)
    with emitter.open_cold_block(emitter.emit_binary("lt", emitter.read_word(Word.LIMIT), end)):
        emitter.emit_instruction(
            f"ret {emitter.emit_cast('inttoptr', emitter.call_python('grow', size), Pointer)}"
        )
    emitter.write_word(Word.TOP, end)
    emitter.emit_instruction(f"ret {emitter.emit_cast('inttoptr', start, Pointer)}")
    emitter.add_definition("ptr @allocate", [WORKSPACE, words])


def emit_fuel_refill(program: LLVMProgram, is_hot: bool) -> None:
    """Emit a function that rejects the point if the work limit is reached, and otherwise polls."""
    emitter = FunctionBuilder(program, is_hot)
    with emitter.open_if(emitter.emit_binary("ne", emitter.read_word(Word.WORK_LIMIT), 0)):
        reserve = emitter.read_word(Word.RESERVE_FUEL)
        emitter.emit_failure_if(emitter.emit_binary("eq", reserve, 0), WORK_EXCEEDED)
        emitter.write_word(Word.RESERVE_FUEL, emitter.emit_binary("sub", reserve, int(POLL_INTERVAL)))
    emitter.emit_instruction(f"ret {emitter.call_internal('poll_interrupt', [])}")
    emitter.add_definition("i32 @refill_fuel", [WORKSPACE], "cold")


def emit_interrupt_poll(program: LLVMProgram, is_hot: bool) -> None:
    """Emit a function that runs Python's signal handlers, and stores any exception that they raise."""
    emitter = FunctionBuilder(program, is_hot)
    emitter.write_word(Word.FUEL, make_literal(int(POLL_INTERVAL)))
    emitter.check_interrupt()
    state = emitter.call_external("PyGILState_Ensure", [], StatusType)
    raised = emitter.emit_value(
        f"icmp ne {emitter.call_external('PyErr_CheckSignals', [], StatusType)}, 0", bool
    )
    with emitter.open_if(raised):
        emitter.call_external(
            "PyErr_Fetch", [emitter.get_address(WORKSPACE, Word.EXCEPTION + part) for part in range(3)]
        )
        emitter.write_word(Word.INTERRUPT, make_literal(1))  # stops the other chunks
    emitter.call_external("PyGILState_Release", [state])
    status = emitter.emit_select(raised, LLVMValue(str(FAILED), StatusType), LLVMValue(str(OK), StatusType))
    emitter.emit_instruction(f"ret {status}")
    emitter.add_definition("i32 @poll_interrupt", [WORKSPACE], "cold")
