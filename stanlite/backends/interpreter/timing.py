"""An interpreter that times each line of the generated module, in the forward and the reverse pass."""

import ast
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from autograd.core import VJPNode, backward_pass
from autograd.tracer import notrace_primitives, trace

from stanlite.backends.interpreter.engine import AutogradEngine, ModuleAdapter, make_call
from stanlite.backends.native.runtime.markers import REVERSE_PASS, Location

if TYPE_CHECKING:
    from stanlite.codegen.module import GeneratedModule


class TimingEngine(AutogradEngine):
    def __init__(
        self,
        module: "GeneratedModule",
        external: Mapping[str, Any] | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        super().__init__(module, external)
        self.namespace |= {"_enter_line": self._enter_line, "_open_frame": self._open_frame}
        self.location: Location = ()  # the current line of each active generated function
        self._clock, self._start_time = clock, clock()
        self._seconds = defaultdict[Location, float](float)

    def record_locations(self, run: Callable[[], object]) -> dict[Location, float]:
        """Call `run`, and return the seconds spent at each location."""
        self.switch_location(())
        self._seconds.clear()
        run()
        self.switch_location(())
        return dict(self._seconds)

    def switch_location(self, location: Location) -> None:
        now = self._clock()
        self._seconds[self.location] += now - self._start_time
        self.location, self._start_time = location, now

    def _enter_line(self, line: int) -> None:
        self.switch_location((*self.location[:-1], line))

    @contextmanager
    def _open_frame(self, line: int) -> Iterator[None]:
        caller = self.location
        self.switch_location((*caller, line))
        try:
            yield
        finally:
            self.switch_location(caller)

    def create_adapter(self) -> ModuleAdapter:
        return _TimingAdapter(self.module)

    def trace_function(self, function: Callable[[Any], Any], x: Any) -> tuple[Callable[[float], Any], Any]:
        root = _TimedNode.new_root()
        root.engine = self
        value, last_node = trace(root, function, x)

        def run_reverse_pass(adjoint: float) -> Any:
            try:
                return backward_pass(adjoint, last_node)
            finally:
                self.switch_location(())

        return run_reverse_pass, value


class _TimedNode(VJPNode):
    """A node of autograd's graph, whose adjoint is timed at the location that created it."""

    engine: TimingEngine

    def __setattr__(self, name: str, value: Any) -> None:
        """Wrap `vjp`, which is set after `parents`, and not always by `__init__`."""
        if name == "vjp" and self.parents:
            self.engine = self.parents[0].engine
            value = partial(_run_adjoint, self.engine, (*self.engine.location, REVERSE_PASS), value)
        super().__setattr__(name, value)


notrace_primitives[_TimedNode] = notrace_primitives[VJPNode]


def _run_adjoint(engine: TimingEngine, location: Location, vjp: Callable[[Any], Any], adjoint: Any) -> Any:
    engine.switch_location(location)
    return vjp(adjoint)


class _TimingAdapter(ModuleAdapter):
    """Opens a frame in each function, and enters the line of each of its statements."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        for parent in list(ast.walk(node)):
            for block in (getattr(parent, "body", None), getattr(parent, "orelse", None)):
                if isinstance(block, list):
                    block[:] = [
                        item
                        for statement in block
                        for item in (ast.Expr(_call_with_line("_enter_line", statement)), statement)
                    ]
        node.body = [ast.With([ast.withitem(_call_with_line("_open_frame", node))], node.body)]
        return self.generic_visit(ast.fix_missing_locations(node))


def _call_with_line(name: str, statement: ast.stmt) -> ast.expr:
    return make_call(name, statement, ast.Constant(statement.lineno))
