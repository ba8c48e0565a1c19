"""Every name in generated code is defined, and none can collide with a name in the Stan program."""

import ast
import builtins
import dis
import types
from pathlib import Path

import pytest
from frontend.trees import PROGRAMS, check_code

from stanlite.codegen.blocks import write_program
from stanlite.codegen.module import GeneratedModule
from stanlite.codegen.names import RESERVED
from stanlite.codegen.source import generate_source

PATHS = [*PROGRAMS, Path(__file__).with_name("runtime_calls.stan")]
for_each_program = pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def find_global_names(code):
    names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    return names.union(*[find_global_names(c) for c in code.co_consts if isinstance(c, types.CodeType)])


@for_each_program
def test_global_names_are_defined(path):
    module = GeneratedModule(generate_source(check_code(path.read_text(encoding="utf-8"))))
    defined = module.log_density.__globals__.keys() | vars(builtins).keys()
    assert find_global_names(module.compile_source()) - defined == set()


@for_each_program
def test_names_are_reserved_or_allocated(path):
    writer = write_program(check_code(path.read_text(encoding="utf-8")), [])
    tree = ast.parse("\n".join(line.text for line in writer.lines))
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert names - RESERVED - writer.names._used == set()
