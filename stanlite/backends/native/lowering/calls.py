"""Lowers calls: by inlining, by compile-time evaluation, as primitives, or as calls to outlined functions."""

import ast
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import IRRegion
from stanlite.backends.native.lowering import source
from stanlite.backends.native.lowering.expressions import CallFrame, Closure
from stanlite.backends.native.lowering.intrinsics import INTRINSICS, WRAPPERS
from stanlite.backends.native.lowering.joins import join_values
from stanlite.backends.native.lowering.outlining import OutliningLowerer
from stanlite.backends.native.lowering.switches import SourceContext, Switches
from stanlite.dsl.scalars import Primitive


class Lowerer(OutliningLowerer):
    """Lowers functions of the DSL by symbolic execution.

    `order` is the highest derivative that will be taken, which functions with explicit partials must support.
    """

    def __init__(self, region: IRRegion, context: SourceContext | None = None, order: int = 0) -> None:
        super().__init__(region, context or SourceContext(None, Switches()), order)
        self._closures: dict[FunctionType, Closure] = {}  # of the functions that are always inlined

    @contextmanager
    def use_derivative_order(self, order: int) -> Iterator[None]:
        outer, self.order = self.order, order
        try:
            yield
        finally:
            self.order = outer

    def apply_function(self, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        kind = type(function)
        if kind is Closure:
            return self._inline_call(function, args, keywords)
        if closure := kind is FunctionType and self._closures.get(function):
            return self._inline_call(closure, args, keywords)
        if kind is MethodType:
            return self.apply_function(function.__func__, (function.__self__, *args), keywords)
        if isinstance(function, Primitive):
            return self.apply_op(opcodes.MATH, *args, attr=function)
        if isinstance(function, functools.partial):
            return self.apply_function(function.func, (*function.args, *args), function.keywords | keywords)
        if isinstance(function, tuple):
            return self.apply_function(kind.__call__, (function, *args), keywords)
        if kind.__hash__ is not None and (intrinsic := INTRINSICS.get(function)):
            return intrinsic(self, *args, **keywords)
        if kind is not FunctionType or _is_compile_time(function):
            return function(*args, **keywords)
        if wrapper := WRAPPERS.get(function.__code__):
            return wrapper(self, function, *args)
        if hasattr(function, "outlined"):
            return self.call_outlined(function, args, keywords)
        if hasattr(function, "outlinable"):
            return self.call_outlinable(function, args, keywords)
        closure = self._closures[function] = _make_closure(function)
        return self._inline_call(closure, args, keywords)

    def inline_function(self, function: FunctionType, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return self._inline_call(_make_closure(function), args, keywords)

    def _inline_call(self, closure: Closure, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        node, caller, line, builder = closure.node, self.frame, self.line, self.builder
        parameters = source.get_parameters(node)
        if len(args) == parameters.plain_count and not keywords:
            names = dict(zip(parameters.positional, args))
        else:
            names = _bind_arguments(closure, parameters, args, keywords)
        location = builder.location
        frame = CallFrame(node, closure.frame.filename, names, closure.frame, builder.region, location or ())
        self.frame = frame
        try:
            if type(node) is ast.Lambda:
                return self.evaluate_expression(node.body)
            self.execute_block(node.body)
        finally:
            self.frame, self.line, builder.location = caller, line, location
        if len(frame.returns) == 1 and frame.returns[0][0] is frame.region:
            return frame.returns[0][1]
        # If any path returns a value, those that return None have already failed a check.
        paths = [path for path in frame.returns if path[1] is not None]
        return join_values(self, paths) if paths else None


def _is_compile_time(function: FunctionType) -> bool:
    """Return whether `function` is marked `compile_time`, or is a generated method of a named tuple."""
    return hasattr(function, "compile_time") or function.__globals__.get("__name__") == "collections"


def _make_closure(function: Any) -> Closure:
    code = function.__code__
    free = {name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or ())}
    frame = CallFrame(None, code.co_filename, free, function.__globals__)
    return Closure(
        source.find_definition(code), frame, function.__defaults__ or (), function.__kwdefaults__ or {}
    )


def _bind_arguments(
    closure: Closure, parameters: source.Parameters, args: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    spec, (positional, named, _), extra = closure.node.args, parameters, dict[str, Any]()
    names = dict(zip(positional[::-1], closure.defaults[::-1]), **closure.keyword_defaults)
    names.update(zip(positional, args))
    for name, value in keywords.items():
        (names if name in named else extra)[name] = value
    if (
        len(names) < len(named)
        or (len(args) > len(positional) and not spec.vararg)
        or (extra and not spec.kwarg)
    ):
        raise TypeError(
            f"wrong arguments for {getattr(closure.node, 'name', 'a lambda')}({', '.join(named)})"
        )
    if spec.vararg:
        names[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg:
        names[spec.kwarg.arg] = extra
    return names
