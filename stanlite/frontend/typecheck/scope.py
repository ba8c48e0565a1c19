"""The type checker's symbol table and context at one point in a program."""

from typing import Literal, NamedTuple

from stanlite.errors import CompileError, Span
from stanlite.frontend.function_kinds import (
    get_function_kind,
    get_normalized_name,
)
from stanlite.frontend.parser import LATER_RESERVED
from stanlite.frontend.signatures import Argument, FunctionSignature, Match, Overload, OverloadTable
from stanlite.frontend.syntax import CompileWarning, ProgramBlock
from stanlite.frontend.types import Type

_RESERVED = {"repeat", "until", "then", "true", "false", "typedef", "struct", "var", "export", "extern"}
_RESERVED |= {"static", "auto"}
_DATA_BLOCKS = (ProgramBlock.DATA, ProgramBlock.TRANSFORMED_DATA, ProgramBlock.GENERATED_QUANTITIES)


class Binding(NamedTuple):
    """A variable. `origin` is the block that it is global in, or "local", "argument" or "loop"."""

    span: Span
    type: Type
    data: bool
    origin: ProgramBlock | Literal["local", "argument", "loop"]


class ProgramContext(NamedTuple):
    """Program-wide tables, and the results that the type checker accumulates."""

    library: OverloadTable
    functions: dict[str, list[FunctionSignature]]
    resolved: dict[tuple[str, bool, tuple[Argument, ...]], list[tuple[Overload | FunctionSignature, Match]]]
    used: set[str]
    old_syntax: list[CompileWarning]


class Scope(NamedTuple):
    program: ProgramContext
    block: ProgramBlock
    variables: dict[str, Binding]
    function: FunctionSignature | None = None
    nesting: int = 0
    in_loop: bool = False
    in_global_size: bool = False

    def enter_block(self) -> "Scope":
        return self._replace(variables=self.variables.copy(), nesting=self.nesting + 1)

    def is_function(self, name: str) -> bool:
        return name in self.program.library or get_normalized_name(name) in self.program.functions

    def is_data_type(self, declared: Type) -> bool:
        """Return whether every variable of type `declared` is data in this scope."""
        return declared.is_discrete or self.block in _DATA_BLOCKS

    def declare_variable(self, name: str, binding: Binding) -> None:
        self.check_name(name, binding.span)
        if name in self.variables:
            hint = f"it was declared at {self.variables[name].span!r}; choose another name"
            raise CompileError(f"'{name}' is already declared", binding.span, hint)
        self.variables[name] = binding

    def check_name(self, name: str, span: Span) -> None:
        """Raise CompileError if `name` is invalid for a variable or a user's function."""
        if name in _RESERVED:
            raise CompileError(f"'{name}' is a reserved word", span, "choose another name")
        if name.endswith("__"):
            raise CompileError("names that end in '__' are reserved", span, "choose another name")
        if get_function_kind(name).is_unnormalized:
            hint = f"Stan provides '{name}' once a function '{get_normalized_name(name)}' is defined"
            raise CompileError("a name cannot end in '_lupdf' or '_lupmf'", span, hint)
        if name in LATER_RESERVED:
            self.record_old_syntax(f"'{name}' as a name", span)

    def record_old_syntax(self, description: str, span: Span) -> None:
        self.program.old_syntax.append(CompileWarning(description, span))
