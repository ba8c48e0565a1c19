"""Emits the thread pool, in which a dispatcher and its workers run the chunks of a parallel loop.

A job is published in the dispatcher's workspace. A thread reads it only after acquiring a chunk, and the
dispatcher waits for every chunk, so the job cannot change while it is being read.
"""

from stanlite.backends.native.ir.ops import Pointer
from stanlite.backends.native.llvm.assembly import AssemblyBuilder, LLVMValue, StatusType, make_literal
from stanlite.backends.native.llvm.linkage import Definition
from stanlite.backends.native.runtime.abi import Word
from stanlite.density.interface import OK

MAX_SPIN_COUNT = 1 << 21  # spins before a worker sleeps: about a millisecond
_WORKER, _DISPATCHER = LLVMValue("%worker", Pointer), LLVMValue("%dispatcher", Pointer)


class _ThreadPoolBuilder(AssemblyBuilder):
    def get_word_address(self, word: Word) -> LLVMValue:
        return self.get_address(_DISPATCHER, int(word))

    def load_atomic(self, word: Word) -> LLVMValue:
        return self.emit_value(f"load atomic i64, {self.get_word_address(word)} acquire, align 8", int)

    def update_atomic(self, operation: str, word: Word, value: LLVMValue) -> LLVMValue:
        return self.emit_value(
            f"atomicrmw {operation} {self.get_word_address(word)}, {value} acq_rel, align 8", int
        )

    def run_chunk(self, workspace: LLVMValue, chunk: LLVMValue) -> LLVMValue:
        function, block = (
            self.load_value(self.get_word_address(word), Pointer) for word in (Word.JOB, Word.JOB_ARGUMENTS)
        )
        return self.emit_value(f"call i32 {function.name}({workspace}, {block}, {chunk})", StatusType)

    def try_run_chunk(self, workspace: LLVMValue) -> LLVMValue:
        """Run a chunk if one remains, and return whether one did."""
        remaining = self.load_atomic(Word.CHUNKS_LEFT)
        has_chunk = self.emit_binary("lt", make_literal(0), remaining)
        with self.open_if(has_chunk):
            chunk = self.emit_binary("sub", remaining, 1)
            pair = self.emit_value(
                f"cmpxchg {self.get_word_address(Word.CHUNKS_LEFT)}, {remaining}, {chunk} acq_rel acquire",
                None,
            )
            with self.open_if(self.emit_value(f"extractvalue {{i64, i1}} {pair.name}, 1", bool)):
                with self.open_if(self.emit_value(f"icmp ne {self.run_chunk(workspace, chunk)}, {OK}", bool)):
                    self.update_atomic("umin", Word.FAILED_CHUNK, chunk)
                self.update_atomic("add", Word.CHUNKS_DONE, make_literal(1))
        return has_chunk

    def format_definition(self, header: str) -> Definition:
        return Definition(header, "\n".join([*self.allocas, *self.lines]))


def emit_dispatcher(declarations: dict[str, str]) -> Definition:
    """Emit `dispatch(workspace, function, arguments, chunk_count)`, which returns a status."""
    emitter, chunk_count = _ThreadPoolBuilder(declarations), LLVMValue("%chunk_count", int)
    emitter.store_value(emitter.get_word_address(Word.JOB), LLVMValue("%function", Pointer))
    emitter.store_value(emitter.get_word_address(Word.JOB_ARGUMENTS), LLVMValue("%arguments", Pointer))
    emitter.store_value(emitter.get_word_address(Word.CHUNKS_DONE), make_literal(0))
    emitter.store_value(emitter.get_word_address(Word.FAILED_CHUNK), chunk_count)
    emitter.update_atomic("xchg", Word.CHUNKS_LEFT, chunk_count)
    spin_count, poll = emitter.emit_alloca(1), f"call i32 @poll_interrupt({_DISPATCHER})"
    emitter.store_value(spin_count, make_literal(0))
    with emitter.open_do_until(
        lambda: emitter.emit_binary("eq", emitter.load_atomic(Word.CHUNKS_DONE), chunk_count)
    ):
        emitter.try_run_chunk(_DISPATCHER)
        emitter.add_to_memory(spin_count, make_literal(1))
        with emitter.open_if(
            emitter.emit_binary("lt", make_literal(MAX_SPIN_COUNT), emitter.load_value(spin_count, int))
        ):  # a worker may never terminate
            emitter.store_value(spin_count, make_literal(0))
            emitter.emit_value(poll, StatusType)
    with emitter.open_if(emitter.emit_binary("ne", emitter.load_atomic(Word.INTERRUPT), 0)):
        emitter.emit_instruction(f"ret {emitter.emit_value(poll, StatusType)}\ninterrupted:")
    failed = emitter.load_atomic(Word.FAILED_CHUNK)
    with emitter.open_if(
        emitter.emit_binary("lt", failed, chunk_count)
    ):  # rerun the chunk on this thread to obtain its message
        emitter.emit_instruction(f"ret {emitter.run_chunk(_DISPATCHER, failed)}\nunreached:")
    emitter.emit_instruction(f"ret i32 {OK}")
    return emitter.format_definition(
        f"i32 @dispatch({_DISPATCHER}, ptr %function, ptr %arguments, {chunk_count})"
    )


def emit_worker(declarations: dict[str, str]) -> Definition:
    """Emit `run_worker(worker, dispatcher)`, which spins until idle and returns whether it ran a chunk."""
    emitter = _ThreadPoolBuilder(declarations)
    spin_count, worked = emitter.emit_alloca(1), emitter.emit_alloca(1)
    emitter.store_value(spin_count, make_literal(0))
    emitter.store_value(worked, make_literal(0))
    with emitter.open_do_until(
        lambda: emitter.emit_binary("lt", make_literal(MAX_SPIN_COUNT), emitter.load_value(spin_count, int))
    ):
        emitter.add_to_memory(spin_count, make_literal(1))
        with emitter.open_if(emitter.try_run_chunk(_WORKER)):
            emitter.store_value(spin_count, make_literal(0))
            emitter.store_value(worked, make_literal(1))
    emitter.emit_instruction(f"ret {emitter.load_value(worked, int)}")
    return emitter.format_definition(f"i64 @run_worker({_WORKER}, {_DISPATCHER})")
