"""Lowering rules for the DSL's primitives, and for builtins that accept run-time values."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stanlite import dsl
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import Op, Pointer
from stanlite.backends.native.lowering.expressions import SymbolicRange, get_static_items
from stanlite.backends.native.lowering.symbols import (
    Symbol,
    SymbolicMemory,
    get_offset,
    get_scalar_type,
    is_number,
    is_sequence,
    rebuild_sequence,
)
from stanlite.backends.native.runtime.abi import MessageKind
from stanlite.dsl import Array, get_layout
from stanlite.dsl.arrays import validate_shape

INTRINSICS: dict[Any, Callable[..., Any]] = {}
"""Keyed by the function that is replaced. Each takes the lowerer, then the call's arguments."""


def register_intrinsic(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register_lowering(lowering: Callable[..., Any]) -> Callable[..., Any]:
        INTRINSICS.update(dict.fromkeys(functions, lowering))
        return lowering

    return register_lowering


# Numbers

register_intrinsic(dsl.real)(lambda lowerer, x: lowerer.to_value(lowerer.to_op(x, float)))
register_intrinsic(dsl.integer)(lambda lowerer, x: lowerer.to_value(lowerer.to_op(x, int)))
register_intrinsic(dsl.is_integer)(lambda lowerer, x: get_scalar_type(x) is not float)
register_intrinsic(dsl.stop_gradient)(
    lambda lowerer, x: (
        lowerer.apply_op(opcodes.STOP_GRADIENT, x) if lowerer.order and get_scalar_type(x) is float else x
    )
)
register_intrinsic(abs, operator.abs)(
    lambda lowerer, x: abs(x) if is_number(x) else lowerer.call_function(x.__abs__)
)
register_intrinsic(operator.neg)(lambda lowerer, x: -x if is_number(x) else lowerer.call_function(x.__neg__))
register_intrinsic(bool)(lambda lowerer, x: lowerer.to_bool(x))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"):
    register_intrinsic(getattr(operator, _name))(
        lambda lowerer, a, b, name=_name: lowerer.apply_operator(name, a, b)
    )


def _lower_extremum(builtin: Any, compare: Any, lowerer: Any, *values: Any, **keywords: Any) -> Any:
    items = get_static_items(values[0]) if len(values) == 1 else values
    if not any(isinstance(item, Symbol) for item in items):
        return builtin(items, **keywords)
    return functools.reduce(lambda best, item: lowerer.select_value(compare(item, best), item, best), items)


register_intrinsic(max)(functools.partial(_lower_extremum, max, operator.gt))
register_intrinsic(min)(functools.partial(_lower_extremum, min, operator.lt))
register_intrinsic(sum)(
    lambda lowerer, items, start=0: functools.reduce(
        functools.partial(lowerer.apply_operator, "add"), items, start
    )
)
register_intrinsic(all)(
    lambda lowerer, items: functools.reduce(operator.and_, map(lowerer.to_bool, items), True)
)
register_intrinsic(any)(
    lambda lowerer, items: functools.reduce(operator.or_, map(lowerer.to_bool, items), False)
)


def _lower_partials(lowerer: Any, wrapper: Any, *args: Any) -> Any:
    with lowerer.use_derivative_order(0):
        value = result = lowerer.call_function(wrapper.__wrapped__, *args)
    varying = [
        (x, rule)
        for x, rule in zip(args, wrapper.rules)
        if rule and isinstance(x, Symbol) and get_scalar_type(x) is float
    ]
    # A rule may use the result, so each round makes one more derivative exact.
    for remaining in range(lowerer.order):
        with lowerer.use_derivative_order(remaining):
            partials = [
                item for x, rule in varying for item in (x, lowerer.call_function(rule, result, *args))
            ]
        result = lowerer.apply_op(
            opcodes.LINEAR,
            lowerer.apply_op(opcodes.STOP_GRADIENT, lowerer.call_function(dsl.real, value)),
            *partials,
        )
    return result


register_intrinsic(dsl.get_derivative_order)(lambda lowerer: lowerer.order)


@register_intrinsic(dsl.with_jacobian)
def _lower_with_jacobian(lowerer: Any, solve: Any, solve_with_jacobian: Any, theta: Array) -> Any:
    if not lowerer.order:
        return lowerer.call_function(solve, theta)
    with lowerer.use_derivative_order(lowerer.order - 1):
        values, jacobian = lowerer.call_function(solve_with_jacobian, theta)
    result = lowerer.allocate_array(values.shape)

    def add_partial(index: tuple[Any, Any]) -> None:
        term = lowerer.apply_op(opcodes.LINEAR, 0.0, theta[index[1]], jacobian[index])
        result.memory.accumulate(index[0], term)

    lowerer.emit_loop_nest(
        values.shape,
        (0,),
        lambda i: result.memory.store(i[0], lowerer.apply_op(opcodes.STOP_GRADIENT, values[i])),
    )
    lowerer.emit_loop_nest((values.shape[0], theta.shape[0]), jacobian.order, add_partial)
    return result


WRAPPERS: dict[Any, Callable[..., Any]] = {
    dsl.with_partials()(abs).__code__: _lower_partials,
    dsl.with_fast_path(abs)(abs).__code__: lambda lowerer, wrapper, *args: lowerer.call_function(
        wrapper.__wrapped__, *args
    ),
}
"""Like INTRINSICS, for the functions that the DSL's decorators make, keyed by their shared code."""


# Sequences

register_intrinsic(dsl.independent_range)(lambda lowerer, count: SymbolicRange(0, count, 1, True))
register_intrinsic(zip)(
    lambda lowerer, *parts, strict=False: list(zip(*map(get_static_items, parts), strict=strict))
)
register_intrinsic(enumerate)(lambda lowerer, items, start=0: list(enumerate(get_static_items(items), start)))
register_intrinsic(tuple)(lambda lowerer, items=(): tuple(get_static_items(items)))
register_intrinsic(list)(lambda lowerer, items=(): get_static_items(items))
register_intrinsic(map)(
    lambda lowerer, f, *parts: [lowerer.call_function(f, *row) for row in zip(*map(get_static_items, parts))]
)


@register_intrinsic(len)
def _lower_len(lowerer: Any, value: Any) -> Any:
    return value.shape[0] if isinstance(value, Array) else lowerer.call_function(value.__len__)


@register_intrinsic(range)
def _lower_range(lowerer: Any, *ends: Any) -> SymbolicRange:
    if any(get_scalar_type(end) is float for end in ends) or any(
        isinstance(step, Symbol) for step in ends[2:]
    ):
        raise TypeError("a range has integer ends and a constant step")
    return SymbolicRange(0, *ends) if len(ends) == 1 else SymbolicRange(*ends)


@register_intrinsic(reversed)
def _lower_reversed(lowerer: Any, items: Any) -> Any:
    if isinstance(items, SymbolicRange) and items.step == 1:
        return SymbolicRange(items.stop - 1, items.start - 1, -1)
    return get_static_items(items)[::-1]


# Arrays

register_intrinsic(dsl.empty)(lambda lowerer, *args, **keywords: lowerer.allocate_array(*args, **keywords))


def _is_empty(shape: Sequence[Any]) -> bool:
    return any(not isinstance(extent, Symbol) and extent == 0 for extent in shape)


@register_intrinsic(dsl.fill)
def _lower_fill(lowerer: Any, array: Array, kernel: Any) -> None:
    if _is_empty(array.shape):
        return
    lowerer.emit_loop_nest(
        array.shape,
        array.order,
        lambda i: array.memory.store(get_offset(array, i), lowerer.call_function(kernel, *i)),
    )


@register_intrinsic(dsl.tabulate)
def _lower_tabulate(lowerer: Any, kernel: Any, shape: Any, order: Any = None) -> Any:
    shape, size = validate_shape(SymbolicMemory(lowerer, None), shape, None)
    grid = Array.from_memory(None, shape, get_layout(len(shape)) if order is None else order)
    region, size_op, results = lowerer.builder.region, lowerer.to_op(size), []

    def store_element(value: Any, index: tuple[Any, ...]) -> Any:
        if is_sequence(value):
            return rebuild_sequence(value, [store_element(field, index) for field in value])
        # The element type is known only now. The loop is not yet appended, so this precedes it.
        kind = float if get_scalar_type(value) is float else int
        buffer = region.append(Op(opcodes.ALLOC, Pointer, [size_op], kind, lowerer.builder.location))
        array = Array(SymbolicMemory(lowerer, buffer), 0, grid.shape, grid.strides, grid.order)
        array.memory.store(get_offset(array, index), value)
        return array

    lowerer.emit_loop_nest(
        shape,
        grid.order,
        lambda index: results.append(store_element(lowerer.call_function(kernel, *index), index)),
    )
    return results[0]


@register_intrinsic(dsl.sum_over_indices)
def _lower_total(lowerer: Any, kernel: Any, shape: Any, order: Any = None) -> Any:
    if _is_empty(shape):
        return 0.0
    cell = SymbolicMemory(lowerer, lowerer.builder.emit_cell(0.0))
    lowerer.emit_loop_nest(
        shape,
        get_layout(len(shape)) if order is None else order,
        lambda i: cell.accumulate(0, lowerer.call_function(kernel, *i)),
    )
    return cell.load(0)


# Switches


@register_intrinsic(dsl.mark_switches)
def _lower_mark_switches(lowerer: Any, values: Sequence[Any], indexes: Sequence[int]) -> None:
    for value in [values[index] for index in indexes if index < len(values)]:
        if isinstance(value, Symbol):
            lowerer.switches.mark_argument(value.op)
        elif isinstance(value, Array) and not isinstance(value.size, Symbol):
            lowerer.switches.mark_argument(value.memory.buffer, value.size)


@register_intrinsic(dsl.specialize_size)
def _lower_specialize_size(lowerer: Any, size: Any) -> Any:
    decided = (
        lowerer.switches.decide_value(size.op, lowerer.builder.region) if isinstance(size, Symbol) else None
    )
    return size if decided is None else decided


# Side effects


def _lower_check(kind: MessageKind, lowerer: Any, condition: Any, *message: Any) -> None:
    if (condition := lowerer.to_bool(condition)) is not True:
        lowerer.builder.emit_check(lowerer.to_op(condition), *lowerer.make_message(kind, message))


def _lower_write(kind: MessageKind, lowerer: Any, *parts: Any) -> None:
    message, *message_values = lowerer.make_message(kind, parts)
    lowerer.builder.append_op(opcodes.WRITE, None, message_values, message)


register_intrinsic(dsl.check_or_reject)(functools.partial(_lower_check, MessageKind.DOMAIN))
register_intrinsic(dsl.check_or_abort)(functools.partial(_lower_check, MessageKind.FATAL))
register_intrinsic(dsl.write_message)(functools.partial(_lower_write, MessageKind.TEXT))
register_intrinsic(dsl.end_line)(functools.partial(_lower_write, MessageKind.LINE))
register_intrinsic(dsl.draw_uniform)(
    lambda lowerer, rng: Symbol(lowerer, lowerer.builder.append_op(opcodes.UNIFORM, float, [rng.op]))
)


@register_intrinsic(dsl.call_foreign)
def _lower_foreign(lowerer: Any, address: Any, *args: Any, indirect: tuple[Array, ...] = ()) -> Any:
    operands = [lowerer.to_op(address)]
    for arg in (*args, *indirect):  # a buffer is followed by an offset into it
        operands += (
            [arg.memory.buffer, lowerer.to_op(arg.offset)] if isinstance(arg, Array) else [lowerer.to_op(arg)]
        )
    return Symbol(lowerer, lowerer.builder.emit_opaque(opcodes.FOREIGN, int, operands, len(args)))
