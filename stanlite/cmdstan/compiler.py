"""`bin/stanc`, and the makefile's recipe for a model. Data arrive later, so both only type-check."""

import argparse
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stanlite.cmdstan.installation import NO_CPP_MESSAGE
from stanlite.cmdstan.scripts import STANC_VERSION, EmbeddedProgram, write_executable
from stanlite.errors import CompileError

if TYPE_CHECKING:
    from stanlite.frontend.syntax import Program, Statement
    from stanlite.frontend.types import Type

_UNUSED_SWITCHES = ("O0", "O1", "Oexperimental", "use-opencl")
# cmdstanr compiles this, and so gets the error, only if it finds a function in it.
_HEADER = f"""#error "{NO_CPP_MESSAGE}"
// [[stan::function]]
auto unavailable() {{
}}
"""


def _parse_flags(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("stanc", description="Check a Stan program.", allow_abbrev=False)
    parser.add_argument("path")
    parser.add_argument("--version", action="version", version=STANC_VERSION)
    parser.add_argument("--include-paths", action="extend", type=lambda text: text.split(","), default=[])
    for name in ("name", "filename-in-msg", "canonicalize", "max-line-length"):
        parser.add_argument(f"--{name}")
    parser.add_argument("-o", "--o")
    for name in ("info", "auto-format", "print-canonical", "allow-undefined", "standalone-functions"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--warn-pedantic", "--warn-uninitialized", action="store_true")
    parser.add_argument("--O", *(f"--{name}" for name in _UNUSED_SWITCHES), action="store_true")
    return parser.parse_args(words)


def _check_program(flags: argparse.Namespace) -> "Program":
    from stanlite.frontend import check_source
    from stanlite.frontend.lexer import read_source
    from stanlite.frontend.parser import parse_program
    from stanlite.library import OVERLOADS

    source, undefined = read_source(flags.path), set[str]()
    if flags.allow_undefined:
        functions = parse_program(source, flags.include_paths).functions
        undefined = {x.header.name for x in functions} - {x.header.name for x in functions if x.body}
    return check_source(source, OVERLOADS, flags.include_paths, undefined)


def _describe_type(type: "Type") -> dict[str, object]:
    members = [_describe_type(member) for member in type.members]
    return {"type": members or type.scalar, "dimensions": type.rank}


def _describe_variables(statements: "Iterable[Statement]") -> dict[str, object]:
    from stanlite.frontend.queries import get_declarations

    return {node.name: _describe_type(node.declared.type) for node in get_declarations(statements)}


def _describe_program(program: "Program") -> dict[str, object]:
    """Return the object that `stanc --info` prints. Its lists of calls omit the user's functions."""
    from stanlite.frontend.signatures import Overload
    from stanlite.frontend.syntax import STATEMENT_BLOCKS, Call, walk_tree

    calls = [
        node
        for node in walk_tree((program.functions, program.get_statements(*STATEMENT_BLOCKS)))
        if isinstance(node, Call) and isinstance(node.callee, Overload) and not node.operator
    ]
    return {
        "inputs": _describe_variables(program.data),
        "parameters": _describe_variables(program.parameters),
        "transformed parameters": _describe_variables(program.transformed_parameters),
        "generated quantities": _describe_variables(program.generated_quantities),
        "functions": sorted({call.name for call in calls if not call.kind.is_probability}),
        "distributions": sorted({call.name for call in calls if call.kind.is_probability}),
        "included_files": list(dict.fromkeys(source.name for source in program.sources[1:])),
    }


def _format_program(flags: argparse.Namespace) -> str:
    from stanlite.model import format_file

    may_expand = flags.print_canonical or "includes" in (flags.canonicalize or "").split(",")
    if not may_expand and len(_check_program(flags).sources) > 1:  # clients may overwrite the file with it
        raise CompileError(
            f"formatting would replace each #include in {flags.path} with the text of its file",
            hint="to allow that, canonicalize includes",
        )
    if flags.canonicalize or flags.max_line_length:
        print("Warning: the formatter has one style and one line length.", file=sys.stderr)
    return format_file(flags.path, include_paths=flags.include_paths)


def _print_notices(program: "Program", flags: argparse.Namespace) -> None:
    if flags.warn_pedantic:
        print("Warning: stanlite has no pedantic mode, so its checks did not run.", file=sys.stderr)
    for notice in program.notices:
        print(f"Warning: {notice}", file=sys.stderr)


def run_stanc(words: Sequence[str]) -> int:
    flags = _parse_flags(words)
    if flags.info:
        print(json.dumps(_describe_program(_check_program(flags)), indent=2))
    elif flags.auto_format or flags.print_canonical:
        text = _format_program(flags)
        if flags.o:
            Path(flags.o).write_text(text, encoding="utf-8")
        else:
            print(text, end="")
    else:
        if not flags.standalone_functions:  # cmdstanr asks for these before each build, which is checked
            _print_notices(_check_program(flags), flags)
        if flags.o:
            Path(flags.o).write_text(_HEADER)
    return 0


def split_flags(text: str) -> list[str]:
    """Split STANCFLAGS as a shell would, with no expansion. An unmatched quote is part of its flag."""
    words = []
    for part in re.split(r"(?<!\\)\s+(?=--)", text):
        try:
            words += shlex.split(part)
        except ValueError:
            words.append(re.sub(r"^([\w-]+=)'(.*)'$", r"\1\2", part.strip()).replace("\\ ", " "))
    return words


def build_model(words: Sequence[str]) -> int:
    """Write the executable that the makefile names in the environment."""
    target = os.environ["STANLITE_TARGET"]
    if header := os.environ["STANLITE_USER_HEADER"]:
        raise CompileError(f"cannot use the header {header}: {NO_CPP_MESSAGE}")
    flags = _parse_flags([*split_flags(os.environ["STANLITE_STANCFLAGS"]), "--", f"{target}.stan"])
    program = _check_program(flags)
    if undefined := [function for function in program.functions if function.body is None]:
        raise CompileError(f"'{undefined[0].header.name}' has no body: {NO_CPP_MESSAGE}", undefined[0].span)
    _print_notices(program, flags)
    file_name = flags.filename_in_msg or Path(flags.path).name
    model_name = flags.name or re.sub(r"\W", "_", Path(file_name).stem) + "_model"
    write_executable(Path(target), EmbeddedProgram(model_name, file_name, program.text))
    return 0
