"""Translates a checked Stan program to the source of a Python module in the DSL."""

import re
from collections.abc import Iterator, Sequence

from stanlite.analysis.group_effects import find_effects
from stanlite.codegen.blocks import write_program
from stanlite.codegen.call_graph import check_expansion
from stanlite.codegen.module import GeneratedSource
from stanlite.codegen.names import IMPORTS, LIBRARY_MODULE, NameAllocator
from stanlite.codegen.writer import Line, Writer
from stanlite.frontend.syntax import Program
from stanlite.utils.garbage_collection import pause_garbage_collection
from stanlite.utils.recursion import raise_recursion_limit


def generate_source(program: Program, rescales: bool = True) -> GeneratedSource:
    """With `rescales`, the source also has a log density in which the group effects are rescaled."""
    with raise_recursion_limit(), pause_garbage_collection():
        check_expansion(program)
        effects = find_effects(program) if rescales else []
        writer = write_program(program, effects)
    imports = list(_generate_imports(writer.lines))
    return GeneratedSource(
        program,
        [*imports, *writer.lines],
        {
            name: range(len(imports) + lines.start, len(imports) + lines.stop)
            for name, lines in writer.function_lines.items()
        },
        writer.names.functions,
        [(program.parameters.index(effect.parameter), effect.centred, effect.axis) for effect in effects],
    )


def _generate_imports(body: Sequence[Line]) -> Iterator[Line]:
    identifiers = set(re.findall(r"\w+", "\n".join(line.text for line in body)))
    writer = Writer(NameAllocator((), ()), frozenset())
    writer.emit_line(f"import stanlite.library as {LIBRARY_MODULE}")
    for module, names in IMPORTS.items():
        if used := sorted(identifiers.intersection(names)):
            writer.emit_list(f"from {module} import (", used, ")")
    writer.emit_line()
    return iter(writer.lines)
