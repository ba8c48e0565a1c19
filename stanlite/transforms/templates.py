"""Builds type-checked code for a derived program from Stan text with placeholders."""

import itertools
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from stanlite.analysis.expressions import map_tree
from stanlite.analysis.slicing import rewrite_statements
from stanlite.errors import Source, Span
from stanlite.frontend.parser import parse_program
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import Expression, Function, Print, Program, ProgramBlock, Statement, Variable
from stanlite.frontend.typecheck.program import check_function_definition
from stanlite.frontend.typecheck.scope import Binding, ProgramContext, Scope
from stanlite.frontend.typecheck.statements import check_statements
from stanlite.library.registry import INTERNAL_OVERLOADS, OVERLOADS

Tree = TypeVar("Tree")

DERIVED_LIBRARY = OVERLOADS | INTERNAL_OVERLOADS
"""The functions that a derived program may call."""


def get_derived_name(program: Program, name: str) -> str:
    """Return `name` with a suffix that occurs nowhere in the text of `program`."""
    suffixes = (f"_derived{number or ''}" for number in itertools.count())
    return name + next(suffix for suffix in suffixes if suffix not in program.text)


def get_local_name(program: Program, name: str) -> str:
    """Return a name for a local variable, which differs from those of `program` and of its results."""
    return get_derived_name(program, name) + "_local"


class TemplateCompiler:
    """Type-checks new code for `block` of `program`. `functions` are those that it has defined.

    The code takes the `span` of the statement that it is derived from, so that errors point to that.
    """

    def __init__(self, program: Program, block: ProgramBlock = ProgramBlock.GENERATED_QUANTITIES) -> None:
        self.program, self.block = program, block
        self.functions: list[Function] = []
        headers: dict[str, list[FunctionSignature]] = {}
        for function in program.functions:
            headers.setdefault(function.header.name, []).append(function.header)
        self._context = ProgramContext(DERIVED_LIBRARY, headers, {}, set(), [])

    def has_function(self, name: str) -> bool:
        return name in DERIVED_LIBRARY or name in self._context.functions

    def define_function(self, text: str, span: Span) -> None:
        (function,) = parse_program(Source("<derived>", f"functions {{ {text} }}")).functions
        self._context.functions[function.header.name] = [function.header]
        checked = check_function_definition(function, Scope(self._context, ProgramBlock.FUNCTIONS, {}))
        self.functions.append(_instantiate_tree(checked, span, {}))

    def compile_statements(
        self, text: str, span: Span, placeholders: Mapping[str, Expression], **inserts: Sequence[Statement]
    ) -> tuple[Statement, ...]:
        """Return the statements in `text`, with the expressions that `placeholders` names.

        Only the placeholder `result` and those from `get_local_name` can be assigned to. A statement
        `print("name");` stands for the statements `inserts[name]`.
        """
        block, marker = self.block, get_local_name(self.program, "")
        variables = {
            name: Binding(
                span,
                value.type,
                value.data or block is ProgramBlock.GENERATED_QUANTITIES,
                block if name == "result" or marker in name else ProgramBlock.DATA,
            )
            for name, value in placeholders.items()
        }
        checked = check_statements(_parse_statements(text, block), Scope(self._context, block, variables))
        compiled = _instantiate_tree(checked, span, placeholders)

        def insert_statements(node: Statement) -> Sequence[Statement]:
            is_marker = isinstance(node, Print) and node.keyword == "print"
            return inserts[str(node.items[0])] if isinstance(node, Print) and is_marker else [node]

        return rewrite_statements(compiled, insert_statements) if inserts else compiled

    def compile_expression(self, text: str, span: Span, placeholders: Mapping[str, Expression]) -> Expression:
        """Return the expression in `text`, with the expressions that `placeholders` names."""
        (statement,) = self.compile_statements(f"print({text});", span, placeholders)
        assert isinstance(statement, Print) and not isinstance(statement.items[0], str)
        return statement.items[0]


@lru_cache(maxsize=256)
def _parse_statements(text: str, block: ProgramBlock) -> tuple[Statement, ...]:
    return parse_program(Source("<derived>", f"{block} {{ {text} }}")).get_statements(block)


def _instantiate_tree(tree: Tree, span: Span, placeholders: Mapping[str, Expression]) -> Tree:
    def replace_node(node: object) -> object | None:
        if isinstance(node, Variable):
            return placeholders.get(node.name)
        return span if isinstance(node, Span) else None

    return map_tree(tree, replace_node)
