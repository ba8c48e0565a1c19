"""The reference engine: interprets the DSL on NumPy, and differentiates it with autograd."""

import ast
import contextlib
import contextvars
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from stanlite.backends.interpreter.loops import run_independent_loop
from stanlite.density.callback import CallbackDensity, autograd_lock, check_interrupt
from stanlite.density.context import ContextLayout
from stanlite.dsl import Array, empty
from stanlite.dsl.arrays import use_fast_paths
from stanlite.dsl.batching import get_raw_value, is_traced
from stanlite.dsl.conversion import from_numpy, to_ieee, to_numpy
from stanlite.dsl.side_effects import take_message
from stanlite.errors import FatalError, StanliteError

if TYPE_CHECKING:
    from stanlite.codegen.module import GeneratedModule


class AutogradEngine:
    def __init__(self, module: "GeneratedModule", external: Mapping[str, Any] | None = None) -> None:
        self.module = module
        self.namespace: dict[str, Any] = {
            "_ieee": to_ieee,
            "_check_interrupt": check_interrupt,
            "_run_independent_loop": run_independent_loop,
            "EXTERNAL": external,
        }
        self._defined_names: set[str] = set()  # of the generated functions whose callees are defined too
        self._execute_lines(range(min(lines.start for lines in module.function_lines.values())))

    def compile_function(self, function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
        adapted = self._adapt_value(function)

        def run_function(*arguments: Any) -> Any:
            with self._locate_errors():
                return to_numpy(adapted(*map(self._adapt_value, from_numpy(arguments))))

        return run_function

    def compile_density(
        self,
        function: Callable[..., None],
        dimension: int,
        *fixed: Any,
        layout: ContextLayout | None = None,
        differentiate: bool = True,
    ) -> CallbackDensity:
        adapted, arguments = (
            self._adapt_value(function),
            [self._adapt_value(value) for value in from_numpy(fixed)],
        )

        def compute_target(x: Any, buffers: tuple[np.ndarray, ...]) -> Any:
            target = empty(())  # the interpreter's arrays start as zeros
            adapted(Array.from_numpy(x), target, *from_numpy(buffers), *arguments)
            value = get_raw_value(target[()])
            return value if is_traced(value) else value + x[:0].sum()  # or autograd warns of a constant

        def evaluate_once(x: np.ndarray, *buffers: np.ndarray) -> tuple[float, Any]:
            with autograd_lock, self._locate_errors():
                vjp, value = self.trace_function(lambda x: compute_target(x, buffers), x)
                return value, vjp(np.float64(1.0)) if differentiate else None

        def evaluate_with_retry(*inputs: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = evaluate_once(*inputs)
            if np.isfinite(value) and np.isnan(gradient).any():
                # A fast path's dense algebra propagates an infinite derivative that belongs to a constant.
                context = contextvars.copy_context()
                context.run(use_fast_paths.set, False)
                return context.run(evaluate_once, *inputs)
            return value, gradient

        return CallbackDensity(dimension, evaluate_with_retry if differentiate else evaluate_once, layout)

    def trace_function(self, function: Callable[[Any], Any], x: Any) -> tuple[Callable[[float], Any], Any]:
        """Return the reverse pass of `function(x)`, and its value."""
        from autograd.core import make_vjp

        return make_vjp(function, x)

    def create_adapter(self) -> "ModuleAdapter":
        return ModuleAdapter(self.module)

    def _adapt_value(self, value: Any) -> Any:
        is_generated = inspect.isfunction(value) and value.__code__.co_filename == self.module.filename
        return self._define_function(value.__name__) if is_generated else value

    def _define_function(self, name: str) -> Any:
        """Return the generated function `name`. It is adapted on first use, with those that it refers to."""
        if name not in self._defined_names:
            names, function_lines = [name], self.module.function_lines
            for caller in names:
                self._execute_lines(function_lines[caller])
                referenced = (
                    set(_iterate_global_names(self.namespace[caller].__code__)) & function_lines.keys()
                )
                names += referenced.difference(names, self._defined_names)
            self._defined_names.update(names)
        return self.namespace[name]

    def _execute_lines(self, line_indexes: range) -> None:
        exec(self.module.compile_source(self.create_adapter().visit, line_indexes), self.namespace)

    @contextlib.contextmanager
    def _locate_errors(self) -> Iterator[None]:
        """Suppress floating-point warnings, and attach its span in the Stan program to each error."""
        try:
            with np.errstate(all="ignore"):
                yield
        except StanliteError as error:
            error.span = error.span or self._find_span(error)
            raise
        except (RecursionError, OverflowError, MemoryError) as error:
            take_message()
            message = next(text for kind, text in _RESOURCE_ERROR_MESSAGES.items() if isinstance(error, kind))
            raise FatalError(message, self._find_span(error)) from None

    def _find_span(self, error: BaseException) -> Any:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == self.module.filename]
        return next(filter(None, map(self.module.get_span, reversed(lines))), None)


def _iterate_global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_global_names(constant)


_RESOURCE_ERROR_MESSAGES = {
    RecursionError: "the recursion is too deep: check that it ends",
    OverflowError: "an integer has overflowed",
    MemoryError: "there is not enough memory",
}


class ModuleAdapter(ast.NodeTransformer):
    """Rewrites a generated module for the interpreter.

    Its reals become NumPy's, so that 1.0 / 0.0 is infinite. Its loops can be interrupted, and those with
    independent iterations go to `run_independent_loop`.
    """

    def __init__(self, module: "GeneratedModule") -> None:
        self.lines = module.lines

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return make_call("_ieee", node, node) if isinstance(node.value, float) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        return make_call("_ieee", node, node)

    def visit_While(self, node: ast.While | ast.For) -> ast.stmt:
        self.generic_visit(node)
        node.body.insert(
            0, ast.copy_location(ast.Expr(make_call("_check_interrupt", node.body[0])), node.body[0])
        )
        return node

    def visit_For(self, node: ast.For) -> ast.stmt | list[ast.stmt]:
        self.visit_While(node)
        if (independence := self.lines[node.lineno - 1].independence) is None:
            return node
        sums, arrays = ("".join(f"{name}, " for name in names) for names in independence)
        axes = list(independence.axes.values())
        template: Any = ast.parse(
            f"def _run_iteration({ast.unparse(node.target)}, {sums}{arrays}): return ({sums})\n"
            f"({sums}) = _run_independent_loop(_run_iteration, ..., ({sums}), ({arrays}), {axes})"
        )
        for part in ast.walk(template):
            ast.copy_location(part, node.iter)
        definition, call = template.body
        definition.body[:0], call.value.args[1] = node.body, node.iter
        return template.body


def make_call(name: str, location: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), location)
    return ast.copy_location(ast.Call(function, list(arguments), []), location)
