"""Loop parallelisation: splits a long loop into chunks for the thread pool.

The number of chunks depends only on the trip count. Each has private accumulators, which are summed in order,
so the result does not depend on the number of threads.
"""

from stanlite.backends.native.analysis.dependence import (
    are_iterations_disjoint,
    find_external_accesses,
    is_parallel,
)
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import insert_at
from stanlite.backends.native.ir.opcodes import LOOPS
from stanlite.backends.native.ir.ops import (
    IRFunction,
    Op,
    Pointer,
    find_reachable_functions,
    get_fixed_size,
    iterate_ancestors,
    walk_ops,
)
from stanlite.backends.native.passes.outline import RegionOutliner

_MIN_CHUNK_COST = 1e5  # in additions: about 20 microseconds
_MAX_CHUNKS = 16
_MIN_COST_PER_REDUCED_ELEMENT = 50  # the work per chunk for each element of its private accumulators
_ALIGNMENT = 32  # iterations


def parallelize_loops(function: IRFunction, sizes: dict[Op, int], costs: dict[Op, float]) -> None:
    """Split long loops.

    `sizes` has the lengths of accumulated parameters; `costs` assume maximum trip counts.
    """
    for loop in walk_ops(function.body.ops):
        if loop.code is not opcodes.FOR or not (
            loop.args[0].code is opcodes.CONST or loop.loop_info.iterates_rows
        ):
            continue
        if (
            any(outer.code in LOOPS for outer in iterate_ancestors(loop))
            or loop.args[0].high < 2 * _ALIGNMENT
        ):
            continue
        cost = costs[loop]
        if (
            cost >= 2 * _MIN_CHUNK_COST
            and is_parallel(loop)
            and (reductions := _find_reductions(loop, sizes)) is not None
        ):
            min_cost = max(_MIN_CHUNK_COST, _MIN_COST_PER_REDUCED_ELEMENT * sum(reductions.values()))
            if cost >= 2 * min_cost:
                _split_loop(function, loop, reductions, int(loop.args[0].high * min_cost / cost) + 1)


def _find_reductions(loop: Op, sizes: dict[Op, int]) -> dict[Op, int] | None:
    """Return the size of each buffer that `loop` reduces into, or None if it cannot be parallelised."""
    reductions = {}
    for buffer, accesses in find_external_accesses(loop).items():
        if buffer.code is opcodes.DEFERRED_BUFFER:
            return None
        if any(op.code is not opcodes.LOAD for op in accesses) and not are_iterations_disjoint(
            accesses, [loop]
        ):
            reductions[buffer] = get_fixed_size(buffer) or sizes.get(buffer, 0)
            if not reductions[buffer] or any(op.code is not opcodes.ACCUMULATE for op in accesses):
                return None
    taped = any(op.code is opcodes.STORE and op.args[2].type is Pointer for op in walk_ops(loop.body.ops))
    return None if taped else reductions


def _split_loop(function: IRFunction, loop: Op, reductions: dict[Op, int], min_iterations: int) -> None:
    region, count = loop.parent, loop.args[0]
    chunk = _ChunkOutliner(f"{function.name}.chunk{len(find_reachable_functions(function))}")
    position = region.ops.index(loop)
    del region.ops[position]
    with insert_at(region, position) as builder:
        emit_op = builder.emit_op
        even_length = builder.emit_maximum(
            emit_op(opcodes.FLOORDIV, emit_op(opcodes.ADD, count, _MAX_CHUNKS - 1), _MAX_CHUNKS),
            min_iterations,
        )
        length = emit_op(opcodes.AND, emit_op(opcodes.ADD, even_length, _ALIGNMENT - 1), -_ALIGNMENT)
        chunk_count = emit_op(
            opcodes.FLOORDIV, emit_op(opcodes.ADD, count, emit_op(opcodes.SUB, length, 1)), length
        )
        partials = {
            buffer: builder.emit_alloc(buffer.element_type, _MAX_CHUNKS * size)
            for buffer, size in reductions.items()
        }
        chunk.emit_body(loop, length, reductions, partials, function.target)
        builder.emit_opaque(opcodes.CALL, None, [chunk_count, *chunk.captured_values], chunk.function)
        for buffer, size in reductions.items():
            with builder.open_for(chunk_count) as chunk_index, builder.open_for(size) as i:
                builder.emit_accumulate(
                    buffer,
                    i,
                    builder.emit_load(
                        partials[buffer], emit_op(opcodes.ADD, emit_op(opcodes.MUL, chunk_index, size), i)
                    ),
                )


class _ChunkOutliner(RegionOutliner):
    """Emits the function for one chunk. Its first parameter is the chunk index."""

    def __init__(self, name: str) -> None:
        super().__init__(IRFunction(name, [Op(opcodes.PARAM, int)]))
        self.function.is_chunk = True

    def emit_body(
        self, loop: Op, length: Op, reductions: dict[Op, int], partials: dict[Op, Op], target: Op | None
    ) -> None:
        builder, chunk_index = self.builder, self.function.params[0]
        for buffer, size in reductions.items():
            private_buffer = self.value_map[buffer] = builder.emit_zeros(size, buffer.element_type)
            self.function.target = private_buffer if buffer is target else self.function.target
        for buffer in find_external_accesses(loop):
            self.map_value(buffer)
        start = builder.emit_op(opcodes.MUL, chunk_index, self.map_value(length))
        remaining = builder.emit_op(opcodes.SUB, self.map_value(loop.args[0]), start)
        count = builder.emit_op(
            opcodes.SELECT,
            builder.emit_op(opcodes.LT, remaining, self.map_value(length)),
            remaining,
            self.map_value(length),
        )
        count.low, count.high = 1, loop.args[0].high
        with builder.open_for(
            count, loop.loop_info._replace(independent=True, iterates_rows=True), *self.get_loop_effects(loop)
        ) as counter:
            index = self.value_map[loop.body.index] = builder.emit_op(opcodes.ADD, counter, start)
            index.low, index.high = 0, loop.body.index.high
            self.rewrite_ops(loop.body.ops)
        for buffer, size in reductions.items():
            with builder.open_for(size) as i:
                offset = builder.emit_op(opcodes.ADD, builder.emit_op(opcodes.MUL, chunk_index, size), i)
                builder.emit_store(
                    self.map_value(partials[buffer]), offset, builder.emit_load(self.value_map[buffer], i)
                )
