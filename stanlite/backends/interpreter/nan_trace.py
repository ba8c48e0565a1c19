"""An interpreter that traces the NaN in a failing statement back to the assignment that produced it."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stanlite.backends.interpreter.engine import AutogradEngine, ModuleAdapter, make_call
from stanlite.dsl.conversion import to_numpy
from stanlite.errors import EvaluationInterrupted, Span

if TYPE_CHECKING:
    from stanlite.codegen.module import GeneratedModule

MAX_STATEMENTS = 100_000  # executed; tracing takes some tens of microseconds for each
# The generated functions whose variables have the program's scope. A NaN from any other is that of its call.
_TRACED_FUNCTIONS = ("transformed_data", "transformed_parameters", "log_density")
_STORING_FUNCTIONS = {"declare_variable": 2, "assign_value": 2, "set_indexed": 3}  # with argument counts


class NanOrigin(NamedTuple):
    """`element` is the first to be NaN. `span` is that of its assignment, or None if it has none."""

    element: str
    span: Span | None


class NanTracingEngine(AutogradEngine):
    """Records which variables hold a NaN, and from where. It raises EvaluationInterrupted at its limit."""

    def __init__(self, module: "GeneratedModule", external: Mapping[str, Any] | None = None) -> None:
        super().__init__(module, external)
        self.namespace |= {"_enter_statement": self._enter_statement, "_record_store": self._record_store}
        self._origins: dict[str, NanOrigin] = {}  # by variable
        self._inputs: dict[str, Any] = {}  # the variables that the latest statement reads
        self._statement_count = 0

    def create_adapter(self) -> ModuleAdapter:
        return _TracingAdapter(self.module)

    def find_origin(self) -> NanOrigin | None:
        """Return the origin of a NaN that the latest statement read, if it read one."""
        unassigned = (
            NanOrigin(element, None)
            for name, value in self._inputs.items()
            if (element := _find_nan_element(name, (), value))
        )
        return next(self._iterate_origins(), None) or next(unassigned, None)

    def _iterate_origins(self) -> Iterator[NanOrigin]:
        return (self._origins[name] for name in self._inputs if name in self._origins)

    def _enter_statement(self, names: Sequence[str], variables: Mapping[str, Any]) -> None:
        self._statement_count += 1
        if self._statement_count > MAX_STATEMENTS:
            raise EvaluationInterrupted
        self._inputs = {name: variables[name] for name in names if name in variables}

    def _record_store(self, value: Any, name: str, indexes: Sequence[Any] | None, line: int) -> Any:
        """Record that `value` is assigned to the zero-based `indexes` of `name`, or to others if None."""
        if element := _find_nan_element(name, indexes, value):
            origin = next(self._iterate_origins(), NanOrigin(element, self.module.get_span(line)))
            self._origins[name] = origin if indexes == () else self._origins.get(name, origin)
        elif indexes == ():
            self._origins.pop(name, None)
        return value


def _find_nan_element(name: str, indexes: Sequence[Any] | None, value: Any) -> str:
    """Return the label of the first NaN in `value`, which is the part `indexes` of `name`, or ""."""
    value = to_numpy(value)
    if not isinstance(value, float | np.ndarray) or not np.isnan(value).any():
        return ""
    if indexes is None or not all(isinstance(index, int | np.integer) for index in indexes):
        return f"an element of {name}"
    element = [*indexes, *np.argwhere(np.isnan(value))[0]]
    return f"{name}[{','.join(str(index + 1) for index in element)}]" if element else name


class _TracingAdapter(ModuleAdapter):
    """Instruments the statements of `_TRACED_FUNCTIONS`, and runs every loop one iteration at a time."""

    _is_traced = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._is_traced = node.name in _TRACED_FUNCTIONS
        return self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.stmt | list[ast.stmt]:
        return self.visit_While(node) if self._is_traced else super().visit_For(node)

    def visit_Assign(self, node: ast.Assign | ast.AugAssign | ast.Expr) -> ast.AST | list[ast.AST]:
        if not self._is_traced:
            return self.generic_visit(node)
        call = node.value if isinstance(node.value, ast.Call) else None
        function_name = getattr(call and call.func, "id", "")
        arguments = call.args if call and function_name in _STORING_FUNCTIONS else None
        has_value = arguments is None or len(arguments) == _STORING_FUNCTIONS[function_name]
        value = arguments[-1] if arguments else node.value
        names = [x.id for x in ast.walk(value) if isinstance(x, ast.Name)]
        target = node.targets[0] if isinstance(node, ast.Assign) else arguments and arguments[0]
        self.generic_visit(node)
        if target and has_value and names != ["NAN"]:
            if arguments:
                arguments[-1] = _wrap_store(arguments[-1], target, function_name != "set_indexed")
            else:
                node.value = _wrap_store(node.value, target, True)
        entry = make_call(
            "_enter_statement", node, _make_constant(tuple(names), node), make_call("locals", node)
        )
        return [ast.copy_location(ast.Expr(entry), node), node]

    visit_AugAssign = visit_Expr = visit_Assign


def _wrap_store(value: ast.expr, target: ast.expr, has_indexes: bool) -> ast.expr:
    """Return `value` inside a call that records its assignment to `target`, unless that is a tuple."""
    indexes: list[ast.expr] = []
    while isinstance(target, ast.Subscript):
        key = target.slice
        indexes[:0], target = key.elts if isinstance(key, ast.Tuple) else [key], target.value
    if not isinstance(target, ast.Name):
        return value
    indexes = [key for key in indexes if getattr(key, "value", None) is not Ellipsis]
    has_indexes &= not any(isinstance(x, ast.Slice | ast.Call) for key in indexes for x in ast.walk(key))
    keys = (
        ast.copy_location(ast.Tuple(indexes, ast.Load()), value)
        if has_indexes
        else _make_constant(None, value)
    )
    name, line = _make_constant(target.id, value), _make_constant(value.lineno, value)
    return make_call("_record_store", value, value, name, keys, line)


def _make_constant(value: Any, location: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Constant(value), location)
