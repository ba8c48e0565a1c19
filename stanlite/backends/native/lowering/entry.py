"""Lowers an entry point: its parameters, its body and its results."""

from collections.abc import Callable
from typing import Any, TypeVar

from stanlite.backends.native.ir.ops import (
    IRFunction,
    Op,
    Pointer,
    find_reachable_functions,
    infer_written_params,
    walk_ops,
)
from stanlite.backends.native.lowering.calls import Lowerer
from stanlite.backends.native.lowering.switches import SourceContext
from stanlite.backends.native.lowering.symbols import (
    Symbol,
    SymbolicMemory,
    get_scalar_type,
    is_number,
    is_sequence,
)
from stanlite.backends.native.runtime.abi import ArrayType, ConstantType
from stanlite.dsl import Array
from stanlite.dsl.arrays import rebuild_record

Results = TypeVar("Results")

_PASS_COST_RATIO = 5  # about how many times longer an operation takes in later passes than in lowering


def lower_function(
    function: Callable[..., Any], types: Any, source: SourceContext | None
) -> tuple[IRFunction, Any, int]:
    """Return `main(*arguments, results)`, the layout of its results, and their size in words."""

    def lower_body(lowerer: Lowerer, main: IRFunction) -> tuple[Any, int]:
        args = _receive_argument(lowerer, main, types)
        lowerer.switches.set_arguments(main.params)
        results = lowerer.add_parameter(main, Pointer, int)
        words: list[Op] = []
        result_layout = _flatten_result(lowerer, lowerer.call_function(function, *args), words)
        for position, word in enumerate(words):
            lowerer.builder.emit_store(results, position, word)
        return result_layout, len(words)

    main, (result_layout, word_count) = _lower_main(lower_body, source, order=0)
    infer_written_params(main)
    return main, result_layout, word_count


def lower_density(
    function: Callable[..., None],
    dimension: int,
    types: Any,
    source: SourceContext | None,
    buffer_sizes: tuple[int, ...] = (),
) -> IRFunction:
    """Return `main(x, gradient, target, *buffers, *fixed)`, which so far only adds to the target."""
    vector, number = ArrayType("float", (0,), (dimension,)), ArrayType("float", (), ())
    arrays = [ArrayType("float", (0,), (size,)) for size in buffer_sizes]

    def lower_body(lowerer: Lowerer, main: IRFunction) -> None:
        x, _, *outputs = _receive_argument(lowerer, main, (vector, vector, number, *arrays))
        direct_count = len(main.params)
        fixed = _receive_argument(lowerer, main, types)
        lowerer.switches.set_arguments(main.params[direct_count:])
        lowerer.call_function(function, x, *outputs, *fixed)

    return _lower_main(lower_body, source, order=1)[0]


def _lower_main(
    lower_body: Callable[[Lowerer, IRFunction], Results], source: SourceContext | None, order: int
) -> tuple[IRFunction, Results]:
    """Call `lower_body` on a new function.

    A function's first calls are inlined before it exceeds its budget. If those are a large part of the
    result, the body is lowered again with them outlined too.
    """
    main = IRFunction("main")
    lowerer = Lowerer(main.body, source, order)
    results = lower_body(lowerer, main)
    outlined = {key: group for key, group in lowerer.call_groups.items() if group.is_outlined}
    redundant_size = sum(group.inlined_size for group in outlined.values())
    if redundant_size and redundant_size * _PASS_COST_RATIO > _count_ops(main):
        main = IRFunction("main")
        lowerer = Lowerer(main.body, source, order)
        lowerer.call_groups = outlined
        results = lower_body(lowerer, main)
    return main, results


def _count_ops(main: IRFunction) -> int:
    return sum(len(walk_ops(function.body.ops)) for function in find_reachable_functions(main))


def _receive_argument(lowerer: Lowerer, function: IRFunction, kind: Any) -> Any:
    """Return an argument of type `kind`, with a parameter for each word that `pack_arguments` writes."""
    if isinstance(kind, ConstantType):
        return kind.value
    if isinstance(kind, ArrayType):
        memory = SymbolicMemory(
            lowerer, lowerer.add_parameter(function, Pointer, float if kind.kind == "float" else int)
        )
        shape = (
            [lowerer.add_size_parameter(function) for _ in kind.order] if kind.shape is None else kind.shape
        )
        return Array.from_memory(memory, shape, kind.order)
    if isinstance(kind, tuple):
        return rebuild_record(kind, [_receive_argument(lowerer, function, item) for item in kind])
    return Symbol(lowerer, lowerer.add_parameter(function, Pointer if kind == "generator" else kind))


def _flatten_result(lowerer: Lowerer, value: Any, words: list[Op]) -> Any:
    """Append the words of `value` to `words`, and return its layout for `unpack_result`."""
    if is_number(value):
        words.append(lowerer.to_op(value))
        return get_scalar_type(value).__name__
    if isinstance(value, Array):
        lowerer.builder.mark_read(value.memory.buffer)
        words += [value.memory.buffer, *map(lowerer.to_op, (value.offset, *value.shape, *value.strides))]
        return "array", value.kind.__name__, value.ndim
    if not is_sequence(value):
        return "known", value
    record = type(value)
    return (
        record.__module__,
        record.__name__,
        getattr(record, "_fields", None),
        [_flatten_result(lowerer, item, words) for item in value],
    )
