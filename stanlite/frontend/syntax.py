"""The syntax tree. The parser builds it, and the checker returns a new one with types and callees resolved.

A checked tree guarantees:

- Every expression has its `type`, and `data`, its Stan data level: true if it cannot depend on parameters.
  Integer variables and results of functions, everything in `transformed data` and `generated quantities`,
  and arguments declared `data` are data. Other arguments and real local variables are not, whatever is
  assigned to them. Any other expression is data if all its parts are (so `theta > 0` is not).
- Nothing is promoted implicitly. Arguments, assigned and returned values, the items of a literal and the
  sides of `?:` have exactly the type that they are used at, through a `Promote` where needed. Conditions,
  sizes, and the bounds of loops and slices are `int`.
- Every `Call`, operators included, has its `callee`.
- No old syntax remains: arrays are in current form, `foo_log` is `foo_lpdf`, `if_else` is a `Conditional`,
  `fabs` is `abs` of a real, a real condition is `x != 0`, and so on. Deprecated functions that Stan still
  has (`integrate_ode_rk45`, `algebra_solver`) are ordinary calls.
- No variable shadows another, but one may share its name with a function or be a word reserved later
  (`offset`). No name ends in `__`.
- Operator chains are left-deep trees, up to MAX_DEPTH levels: walk them inside `raise_recursion_limit()`.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from stanlite.errors import Source, Span
from stanlite.frontend.function_kinds import (
    FunctionKind,
    get_distribution_name,
    get_function_kind,
)
from stanlite.frontend.signatures import FunctionSignature, Overload
from stanlite.frontend.types import VOID, Type

MAX_DEPTH = 3000


class Literal(NamedTuple):
    """A number, never negative. An imaginary one has a complex value."""

    span: Span
    value: int | float | complex
    type: Type = VOID
    data: bool = True


class Variable(NamedTuple):
    span: Span
    name: str
    type: Type = VOID
    data: bool = True


class FunctionName(NamedTuple):
    """A user's function as an argument of a library function. `name` may end in `_lupdf` or `_lupmf`."""

    span: Span
    name: str
    callee: FunctionSignature
    type: Type = VOID
    data: bool = True

    @property
    def kind(self) -> FunctionKind:
        return get_function_kind(self.name)


class Call(NamedTuple):
    """A call, or an operator under its function's name (`a + b` is "add", with `operator` "+").

    `name` keeps the suffix `_lupdf` or `_lupmf`; for a user's density the callee is then the `_lpdf` or
    `_lpmf` function. `bar` is whether `|` follows the first argument.
    """

    span: Span
    name: str
    arguments: "tuple[Expression, ...]"
    operator: str = ""
    bar: bool = False
    callee: Overload | FunctionSignature | None = None
    type: Type = VOID
    data: bool = True

    @property
    def kind(self) -> FunctionKind:
        return get_function_kind(self.name)

    @property
    def distribution(self) -> str | None:
        """The name without its suffix, for a probability function or a generator."""
        return get_distribution_name(self.name)


class Logical(NamedTuple):
    """`&&` or `||`, which evaluate `right` only if they must, and give 0 or 1."""

    span: Span
    operator: str
    left: "Expression"
    right: "Expression"
    type: Type = VOID
    data: bool = True


class Conditional(NamedTuple):
    span: Span
    condition: "Expression"
    then: "Expression"
    otherwise: "Expression"
    type: Type = VOID
    data: bool = True


class Slice(NamedTuple):
    """`lower:upper` as an index, both ends included. An end that is None is the container's own."""

    lower: "Expression | None"
    upper: "Expression | None"


class Index(NamedTuple):
    """`base[indexes]`. An index is an `int`, which drops a dimension, an `array[] int` or a `Slice`."""

    span: Span
    base: "Expression"
    indexes: "tuple[Expression | Slice, ...]"
    type: Type = VOID
    data: bool = True


class Member(NamedTuple):
    """`base.position` of a tuple, counted from 1."""

    span: Span
    base: "Expression"
    position: int
    type: Type = VOID
    data: bool = True


class Collection(NamedTuple):
    """An array `{...}`, a row vector or a matrix of rows `[...]`, or a tuple `(...)`."""

    span: Span
    brackets: str  # "{}", "[]" or "()"
    items: "tuple[Expression, ...]"
    type: Type = VOID
    data: bool = True


class Promote(NamedTuple):
    """`value` with its numbers widened along int, real, complex. The shape stays the same."""

    span: Span
    value: "Expression"
    type: Type = VOID
    data: bool = True


class Target(NamedTuple):
    """`target()`."""

    span: Span
    type: Type = VOID
    data: bool = True


Expression: TypeAlias = (
    Literal
    | Variable
    | FunctionName
    | Call
    | Logical
    | Conditional
    | Index
    | Member
    | Collection
    | Promote
    | Target
)


class SizedType(NamedTuple):
    """A declared type: `array[dimensions] keyword<lower, upper>[sizes]`, or an array of tuples of `members`.

    `keyword` is as written ("real", "simplex", "tuple"). Once checked, `sizes` has one entry for each axis
    (two for `cov_matrix[K]`), and each bound is a scalar or has the whole `type`, with int scalars only if
    the variable has. In a tuple's member, `type` leaves out the dimensions of the arrays around the tuple.
    """

    span: Span
    keyword: str
    type: Type
    dimensions: tuple[Expression, ...] = ()
    sizes: tuple[Expression, ...] = ()
    members: "tuple[SizedType, ...]" = ()
    lower: Expression | None = None
    upper: Expression | None = None
    offset: Expression | None = None
    multiplier: Expression | None = None

    @property
    def is_constrained(self) -> bool:
        """Whether the type, or a member of it, has a bound or a constrained `keyword`."""
        has_constraint = self.lower or self.upper or self.keyword != self.type.kind
        return bool(has_constraint) or any(member.is_constrained for member in self.members)

    def get_leaves(self) -> "list[SizedType]":
        """Return the innermost members of a tuple, or else the type itself."""
        return [leaf for member in self.members for leaf in member.get_leaves()] or [self]


class Declaration(NamedTuple):
    """One variable, whose name `span` covers: `real a, b;` is two declarations.

    Only those directly in a program block other than `model` have constraints.
    """

    span: Span
    name: str
    declared: SizedType
    value: Expression | None = None


class Assign(NamedTuple):
    """`target = value`.

    The target is a `Variable` under any `Index` and `Member` nodes, of which only the outermost has slices
    or arrays as indexes; or a tuple `Collection` of targets. Once checked, `x += y` has `operator` "+" and
    the whole of `x + y` as its value, so that the operator can be ignored.
    """

    span: Span
    target: Expression
    value: Expression
    operator: str = ""


class Increment(NamedTuple):
    """`target += value` or `jacobian += value`, which add up all the ints or reals in the value."""

    span: Span
    accumulator: str
    value: Expression


class Truncation(NamedTuple):
    """`T[lower, upper]`, with scalar bounds, at least one of them.

    The checker adds the calls that normalise the density, on the distribution's own arguments (so they sum
    over any containers among those). `at_upper` is `lcdf(upper | ...)`. `at_lower` is `lcdf(lower | ...)`
    if there is an upper bound and `lccdf(lower | ...)` if not, at `lower - 1` for an integer outcome.
    """

    lower: Expression | None
    upper: Expression | None
    at_lower: Call | None = None
    at_upper: Call | None = None


class Tilde(NamedTuple):
    """`y ~ foo(...)`. Once checked, `density` is the call `foo_lupdf(y | ...)` or `foo_lupmf(y | ...)`."""

    span: Span
    density: Call
    truncation: Truncation | None = None


class Evaluate(NamedTuple):
    """A call of a `void` function."""

    span: Span
    call: Call


class Print(NamedTuple):
    span: Span
    keyword: str  # "print", "reject" or "fatal_error"
    items: tuple[str | Expression, ...]


class Return(NamedTuple):
    span: Span
    value: Expression | None


class Jump(NamedTuple):
    span: Span
    keyword: str  # "break" or "continue"


class Block(NamedTuple):
    """A scope: `{...}`, `profile("label") {...}`, or a body with or without braces. `;` is left out."""

    span: Span
    statements: "tuple[Statement, ...]"
    profile: str | None = None


class If(NamedTuple):
    """A whole `if`, `else if`, ..., `else` chain."""

    span: Span
    branches: tuple[tuple[Expression, Block], ...]
    otherwise: Block | None = None


class While(NamedTuple):
    span: Span
    condition: Expression
    body: Block


class For(NamedTuple):
    span: Span
    variable: Variable
    lower: Expression
    upper: Expression
    body: Block


class ForEach(NamedTuple):
    """A loop over an array's outermost dimension, or the elements of a vector or (by row) a matrix."""

    span: Span
    variable: Variable
    container: Expression
    body: Block


Statement: TypeAlias = (
    Declaration
    | Assign
    | Increment
    | Tilde
    | Evaluate
    | Print
    | Return
    | Jump
    | Block
    | If
    | While
    | For
    | ForEach
)


class Function(NamedTuple):
    """A user's function. Calls name it by its `header`. Only a forward declaration has no body."""

    span: Span
    header: FunctionSignature
    body: Block | None


class CompileWarning(NamedTuple):
    """A warning about a valid program."""

    message: str
    span: Span

    def __str__(self) -> str:
        return f"{self.span!r}: {self.message}"


class ProgramBlock(StrEnum):
    """The blocks of a program, in their order. The value is the block's keyword."""

    FUNCTIONS = "functions"
    DATA = "data"
    TRANSFORMED_DATA = "transformed data"
    PARAMETERS = "parameters"
    TRANSFORMED_PARAMETERS = "transformed parameters"
    MODEL = "model"
    GENERATED_QUANTITIES = "generated quantities"

    @property
    def field(self) -> str:
        """The name of the field of `Program` that holds this block."""
        return self.replace(" ", "_")


STATEMENT_BLOCKS = tuple(block for block in ProgramBlock if block is not ProgramBlock.FUNCTIONS)
# The blocks whose variables a draw contains.
OUTPUT_BLOCKS = (
    ProgramBlock.PARAMETERS,
    ProgramBlock.TRANSFORMED_PARAMETERS,
    ProgramBlock.GENERATED_QUANTITIES,
)


class Program(NamedTuple):
    """A program with its includes expanded. Once checked, `functions` has no forward declarations.

    `sources` are the main file and then each included one. `blocks` gives the span of each block that is
    present, by its `ProgramBlock`. `old_syntax` are the removed forms that the text used.
    """

    sources: tuple[Source, ...]
    blocks: Mapping[ProgramBlock, Span]
    functions: tuple[Function, ...] = ()
    data: tuple[Declaration, ...] = ()
    transformed_data: tuple[Statement, ...] = ()
    parameters: tuple[Declaration, ...] = ()
    transformed_parameters: tuple[Statement, ...] = ()
    model: tuple[Statement, ...] = ()
    generated_quantities: tuple[Statement, ...] = ()
    old_syntax: tuple[CompileWarning, ...] = ()
    notices: tuple[CompileWarning, ...] = ()
    text: str = ""  # the full source, with includes expanded
    marginalization: Any = None  # a `Marginalization`, once integer parameters are summed out
    is_conditional: bool = False  # whether those are instead read from a fit, like real parameters

    @property
    def integer_parameters(self) -> tuple[Declaration, ...]:
        return tuple(node for node in self.parameters if node.declared.type.contains_scalar("int"))

    @property
    def up_to_model(self) -> tuple[Statement, ...]:
        """The statements that the log density may depend on."""
        return (*self.transformed_data, *self.transformed_parameters, *self.model)

    def get_statements(self, *blocks: ProgramBlock) -> tuple[Statement, ...]:
        """Return the top-level statements of `blocks`, which are among STATEMENT_BLOCKS."""
        return tuple(statement for block in blocks for statement in getattr(self, block.field))


_LEAF_RECORDS = (Span, Source, Type, FunctionSignature, Overload)  # tuples that are not nodes


@cache
def _has_children(kind: type) -> bool:
    return issubclass(kind, tuple) and not issubclass(kind, _LEAF_RECORDS)


def walk_tree(node: object) -> Iterator[object]:
    """Yield every node of `node`, a tree or a tuple of trees, in preorder."""
    pending: list[Any] = [node]
    while pending:
        part = pending.pop()
        kind: type = type(part)
        if _has_children(kind):
            if kind is not tuple:
                yield part
            pending += part[::-1]


def get_referenced_names(node: object) -> set[str]:
    """Return the names of the variables that `node` references."""
    return {part.name for part in walk_tree(node) if isinstance(part, Variable)}


def get_indexes(node: Expression) -> tuple[Expression | Slice, ...]:
    return node.indexes if isinstance(node, Index) else ()
