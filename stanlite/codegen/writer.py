"""Collects lines of generated Python, each with the span of the Stan code that it translates."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from stanlite.analysis.loop_dependence import LoopIndependence
from stanlite.codegen.names import NameAllocator
from stanlite.errors import Span
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import Variable
from stanlite.frontend.types import Type

WIDTH = 100


class Line(NamedTuple):
    """A line of Python. `independence`, which only the interpreter reads, marks a loop that it may batch."""

    text: str
    span: Span | None
    independence: LoopIndependence | None = None


class Writer:
    """The state of a translation: the lines emitted so far, and the scope of the current Python function."""

    def __init__(
        self,
        names: NameAllocator,
        propto_functions: frozenset[FunctionSignature],
        has_function_arguments: bool = False,
    ) -> None:
        self.has_function_arguments = has_function_arguments  # as in a program that calls a solver
        self.has_switches = False
        self.names = names
        self.propto_functions = propto_functions  # those with a `varies` parameter
        self.lines: list[Line] = []
        self.function_lines: dict[str, range] = {}  # the indexes of each function's lines
        self.indent_level = 0
        self.span: Span | None = None
        self.header: FunctionSignature | None = None  # of the user's function being written
        self.locals: dict[str, tuple[str, Type]] = {}
        self.is_conditional = False

    def emit_line(self, text: str = "", independence: LoopIndependence | None = None) -> None:
        self.lines.append(Line("    " * self.indent_level + text if text else "", self.span, independence))

    def emit_list(self, prefix: str, items: Sequence[str], suffix: str) -> None:
        """Emit the comma-separated `items` between `prefix` and `suffix`, wrapped to WIDTH."""
        if len(text := f"{prefix}{', '.join(items)}{suffix}") <= WIDTH:
            self.emit_line(text)
            return
        self.emit_line(prefix)
        for line in textwrap.wrap(", ".join(items) + ",", WIDTH, break_long_words=False):
            self.emit_line("    " + line)
        self.emit_line(suffix.removeprefix(","))

    @contextmanager
    def open_block(self, opening: str, independence: LoopIndependence | None = None) -> Iterator[None]:
        self.emit_line(opening + ":", independence)
        with self.indent_lines():
            yield

    @contextmanager
    def indent_lines(self) -> Iterator[None]:
        line_count = len(self.lines)
        self.indent_level += 1
        yield
        if len(self.lines) == line_count:
            self.emit_line("pass")
        self.indent_level -= 1

    @contextmanager
    def open_function(
        self,
        name: str,
        parameters: Sequence[str],
        decorator: str = "",
        header: FunctionSignature | None = None,
    ) -> Iterator[None]:
        self.locals, self.header, self.span = {}, header, header and header.span
        self.emit_line()
        self.emit_line()
        start = len(self.lines)
        if decorator:
            self.emit_line(decorator)
        self.emit_list(f"def {name}(", parameters, "):")
        with self.indent_lines():
            yield
        self.function_lines[name] = range(start, len(self.lines))

    @contextmanager
    def enter_conditional(self, is_conditional: bool = True) -> Iterator[None]:
        """Mark the expressions translated inside as evaluated zero or several times, so not hoistable."""
        previous, self.is_conditional = self.is_conditional, is_conditional
        yield
        self.is_conditional = previous

    def declare_local(self, name: str, type: Type) -> str:
        """Return the Python name for the new local variable `name`.

        Python has no block scopes, and compiled code gives a name one type and one array. So a name that an
        earlier block declared is reused only for a scalar of the same `type`.
        """
        if name not in self.locals:
            self.locals[name] = (self.names.variables[name], type)
        elif self.locals[name][1] != type or not type.is_scalar:
            self.locals[name] = (self.names.allocate_name(name), type)
        return self.locals[name][0]

    def get_python_name(self, name: str) -> str:
        return self.locals[name][0] if name in self.locals else self.names.variables[name]

    def emit_temporary(self, stem: str, code: str) -> str:
        """Assign `code` to a new local whose name starts with `stem`, and return that name."""
        name = self.names.allocate_name(stem)
        self.emit_line(f"{name} = {code}")
        return name

    def bind_temporary(self, stem: str, code: str, span: Span, type: Type) -> Variable:
        """Assign `code` to a new local, and return a tree node that refers to it."""
        name = self.emit_temporary(stem, code)
        self.locals[name] = (name, type)
        return Variable(span, name, type)


def format_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def quote_string(text: str) -> str:
    """Return a Python string literal for `text`."""
    literal = repr(text)
    return literal if '"' in text else f'"{literal[1:-1]}"'
