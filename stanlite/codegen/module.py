"""Loads the Python source that was generated for a Stan program."""

import ast
import itertools
import linecache
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from stanlite.codegen.names import EntryPoint
from stanlite.codegen.writer import Line
from stanlite.errors import CompileError, Span
from stanlite.frontend.queries import find_size_variables, get_declarations
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import Program
from stanlite.utils.garbage_collection import pause_garbage_collection
from stanlite.utils.recursion import raise_recursion_limit

GeneratedFunction: TypeAlias = Callable[..., Any]
_module_numbers = itertools.count(1)


class GeneratedSource(NamedTuple):
    """The result of code generation. It pickles, so it can be cached."""

    program: Program
    lines: list[Line]
    function_lines: dict[str, range]  # the indexes of each function's lines, in order
    function_names: dict[FunctionSignature, str]  # the Python name of each user-defined function
    effects: list[tuple[int, bool, int | None]]  # each group effect's parameter index, centering and axis


class GeneratedModule:
    """The Python `source` for a program, and the functions that it defines.

    Each entry point that other packages call is an attribute, which is None if the program does not need it.
    `is_size` says, for each variable of `data` and then of `transformed data`, whether compiled code should
    be specialized on its value.
    """

    def __init__(self, generated: GeneratedSource) -> None:
        self.program, self.lines, self.function_lines, function_names, self.effects = generated
        program = self.program
        self.source = "".join(line.text + "\n" for line in self.lines)
        self.filename = f"<stanlite {next(_module_numbers)}>"
        self.notices = [str(notice) for notice in program.notices]
        sizes = find_size_variables(program)
        self.data_declarations = get_declarations((*program.data, *program.transformed_data))
        self.is_size = [declaration.name in sizes for declaration in self.data_declarations]
        namespace: dict[str, Any] = {"__name__": "model"}
        exec(self.compile_source(), namespace)
        self.user_functions: dict[FunctionSignature, GeneratedFunction] = {
            header: namespace[name] for header, name in function_names.items()
        }
        self.read_data: GeneratedFunction = namespace[EntryPoint.READ_DATA.function_name]
        self.get_variable_specs: GeneratedFunction = namespace[EntryPoint.GET_VARIABLE_SPECS.function_name]
        self.parameters: GeneratedFunction = namespace[EntryPoint.PARAMETERS.function_name]
        self.log_density: GeneratedFunction = namespace[EntryPoint.LOG_DENSITY.function_name]
        self.compute_outputs: GeneratedFunction = namespace[EntryPoint.COMPUTE_OUTPUTS.function_name]
        self.transformed_data: GeneratedFunction | None = namespace.get(
            EntryPoint.TRANSFORMED_DATA.function_name
        )
        self.rescaled_log_density: GeneratedFunction | None = namespace.get(
            EntryPoint.RESCALED_LOG_DENSITY.function_name
        )
        # With no modification time, the entry survives `linecache.checkcache`.
        lines = [line.text + "\n" for line in self.lines]
        linecache.cache[self.filename] = (len(self.source), None, lines, self.filename)
        weakref.finalize(self, linecache.cache.pop, self.filename, None)

    def get_span(self, line: int) -> Span | None:
        """Return the span of the Stan code behind the one-based `line` of `source`."""
        return self.lines[line - 1].span

    def compile_source(
        self, transform_tree: Callable[[ast.Module], Any] | None = None, line_indexes: range | None = None
    ) -> Any:
        """Return the code object for `source`, after applying `transform_tree` to its syntax tree.

        With `line_indexes`, only those lines are compiled, and they keep their numbers.
        """
        source = self.source
        if line_indexes is not None:
            source = "\n" * line_indexes.start + "".join(
                [self.lines[index].text + "\n" for index in line_indexes]
            )
        try:
            with raise_recursion_limit(), pause_garbage_collection():
                return compile(
                    transform_tree(ast.parse(source)) if transform_tree else source, self.filename, "exec"
                )
        except (SyntaxError, RecursionError, MemoryError) as error:
            if isinstance(error, SyntaxError) and "too many" not in error.msg:
                raise
            line = getattr(error, "lineno", None)
            hint = "move inner loops, or part of a long 'else if' chain, into a function"
            raise CompileError(
                "statements are nested too deeply", line and self.get_span(line), hint
            ) from None
