"""Grammar callbacks: one per rule, named after it, which builds a node from the rule's span and children."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from stanlite.errors import CompileError, Span
from stanlite.frontend import syntax
from stanlite.frontend.lexer import Token
from stanlite.frontend.signatures import FunctionSignature, Parameter
from stanlite.frontend.syntax import Block, Call, Declaration, Expression, SizedType, Slice, Statement
from stanlite.frontend.types import KINDS, VOID, Type, make_tuple_type

BLOCK_KEYWORDS = tuple(block.value for block in syntax.ProgramBlock)
# For each type that can be declared: its unsized kind, and how many sizes it may be given.
DECLARED_TYPES: dict[str, tuple[str, tuple[int, ...]]] = {
    **{kind: (kind, (axes,)) for kind, (axes, _) in KINDS.items()},
    **dict.fromkeys(["ordered", "positive_ordered", "simplex"], ("vector", (1,))),
    **dict.fromkeys(["unit_vector", "sum_to_zero_vector"], ("vector", (1,))),
    **dict.fromkeys(["corr_matrix", "cov_matrix", "cholesky_factor_corr"], ("matrix", (1,))),
    **dict.fromkeys(["column_stochastic_matrix", "row_stochastic_matrix"], ("matrix", (2,))),
    "sum_to_zero_matrix": ("matrix", (2,)),
    "cholesky_factor_cov": ("matrix", (1, 2)),
}
BINARY = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "%": "modulus",
    "%/%": "int_divide",
    "\\": "mdivide_left",
    ".*": "elt_multiply",
    "./": "elt_divide",
    "^": "pow",
    ".^": "pow",
    "==": "logical_eq",
    "!=": "logical_neq",
    "<": "logical_lt",
    "<=": "logical_lte",
    ">": "logical_gt",
    ">=": "logical_gte",
}
PREFIX = {"-": "minus", "+": "plus", "!": "logical_negation"}
MAX_INT = 2**31 - 1
MAX_DIMENSIONS = 30

Expressions: TypeAlias = tuple[Expression, ...]


class _ParsedBlock(NamedTuple):
    span: Span
    name: Token
    content: tuple[Any, ...]


def describe_old_syntax(builder: str, parts: Sequence[Any]) -> str | None:
    """Return a description of the removed syntax that the rule `builder` matched, or None."""
    if builder == "old_unsized_array":
        return "array types such as 'real[]'"
    if builder == "declarator" and parts[1]:
        return "array sizes after the name"
    return "'<-'" if builder == "assign" and parts[1].text == "<-" else None


def group(span: Span, *parts: Any) -> tuple[Any, ...]:
    return parts


def words(span: Span, *tokens: Token) -> Token:
    return Token("WORDS", " ".join(token.text for token in tokens), span)


def _flatten_statements(parts: Sequence[Any]) -> tuple[Any, ...]:
    """Flatten `parts`, in which a declaration is a plain tuple of statements and `;` an empty tuple."""
    return tuple(item for part in parts for item in (part if type(part) is tuple else [part]))


# Programs and functions


def program(span: Span, *blocks: _ParsedBlock) -> syntax.Program:
    for (_, before, _), (_, after, _) in pairwise(blocks):
        if before.text == after.text:
            raise CompileError(f"there is already a '{after.text}' block", after.span, "merge the two")
        if BLOCK_KEYWORDS.index(before.text) > BLOCK_KEYWORDS.index(after.text):
            message = f"the '{after.text}' block must come before '{before.text}'"
            raise CompileError(message, after.span, f"the order is {', '.join(BLOCK_KEYWORDS)}")
    parsed = {syntax.ProgramBlock(block.name.text): block for block in blocks}
    spans = {name: block.span for name, block in parsed.items()}
    contents: dict[str, Any] = {name.field: block.content for name, block in parsed.items()}
    return syntax.Program((), spans, **contents)


def program_block(span: Span, name: Token, *parts: Any) -> _ParsedBlock:
    content = _flatten_statements(parts)
    for statement in (
        content if name.text in (syntax.ProgramBlock.DATA, syntax.ProgramBlock.PARAMETERS) else ()
    ):
        hint = f"compute values in 'transformed {name.text}'"
        if not isinstance(statement, Declaration):
            hint = "move it to the 'model' block" if isinstance(statement, syntax.Tilde) else hint
            raise CompileError(f"the '{name.text}' block holds only declarations", statement.span, hint)
        if statement.value:
            message = f"a variable in the '{name.text}' block cannot be given a value"
            raise CompileError(message, statement.value.span, hint)
    return _ParsedBlock(span, name, content)


def function(span: Span, result: Type, name: Token, *rest: Any) -> syntax.Function:
    parameters, body = (rest[:-1], rest[-1]) if rest and isinstance(rest[-1], Block) else (rest, None)
    if body is not None:
        referenced = syntax.get_referenced_names(body)
        parameters = tuple([p._replace(is_used=p.name in referenced) for p in parameters])
    return syntax.Function(span, FunctionSignature(name.span, name.text, parameters, result), body)


def parameter(span: Span, data: Token | None, declared: Type, name: Token) -> Parameter:
    return Parameter(name.span, name.text, declared, data is not None)


def void(span: Span) -> Type:
    return VOID


def unsized_basic(span: Span, name: Token) -> Type:
    if name.text not in KINDS:
        message = f"a function's arguments and result cannot have the constrained type '{name.text}'"
        raise CompileError(message, span, f"write '{DECLARED_TYPES[name.text][0]}'")
    return Type(name.text)


def unsized_tuple(span: Span, *members: Type) -> Type:
    return make_tuple_type(*members)


def unsized_array(span: Span, dimensions: Token, element: Type) -> Type:
    return _make_array_type(element, dimensions.text.count(",") + 1, span)


def _make_array_type(element: Type, depth: int, span: Span) -> Type:
    if depth > MAX_DIMENSIONS:
        raise CompileError(f"an array can have {MAX_DIMENSIONS} dimensions", span, "merge some of them")
    return element.add_dimensions(depth)


def old_unsized_array(span: Span, element: Type, dimensions: Token) -> Type:
    return unsized_array(span, dimensions, element)


# Declarations


def sized_basic(
    span: Span, name: Token, constraints: Sequence[tuple[Token, Expression]] | None, sizes: Expressions | None
) -> SizedType:
    kind, counts = DECLARED_TYPES[name.text]
    if len(sizes or ()) not in counts:
        count, example = [("no size", ""), ("one size", "[N]"), ("two sizes", "[M, N]")][counts[-1]]
        hint = f"write '{name.text}{example}', or 'array[K] {name.text}{example}' for an array"
        raise CompileError(f"'{name.text}' takes {count}", span, hint)
    bounds: dict[str, Any] = {}
    for keyword, value in constraints or ():
        if name.text != kind or KINDS[kind][1] == "complex":
            raise CompileError(
                f"'{name.text}' takes no bounds, offset or multiplier", keyword.span, "remove it"
            )
        if keyword.text in bounds:
            raise CompileError(f"'{keyword.text}' is given twice", keyword.span, "remove one")
        bounds[keyword.text] = value
        if bounds.keys() & {"offset", "multiplier"} and (kind == "int" or bounds.keys() & {"lower", "upper"}):
            message = "an offset or a multiplier applies only to real values without bounds"
            raise CompileError(message, keyword.span, "remove it")
    return SizedType(span, name.text, Type(kind), sizes=sizes or (), **bounds)


def sized_tuple(span: Span, *members: SizedType) -> SizedType:
    return SizedType(span, "tuple", make_tuple_type(*(member.type for member in members)), members=members)


def sized_array(span: Span, dimensions: Expressions, element: SizedType) -> SizedType:
    array_type = _make_array_type(element.type, len(dimensions), span)
    return element._replace(span=span, dimensions=dimensions, type=array_type)


declarator = group


def declaration(
    span: Span, declared: SizedType, *variables: tuple[Token, Expressions | None, Expression | None]
) -> tuple[Declaration, ...]:
    declarations = []
    for name, dimensions, value in variables:
        if dimensions and declared.dimensions:
            message = f"'{name.text}' has array sizes both before and after its name"
            raise CompileError(message, name.span, "put them all in 'array[...]'")
        variable_type = sized_array(declared.span, dimensions, declared) if dimensions else declared
        declarations.append(Declaration(name.span, name.text, variable_type, value))
    return tuple(declarations)


# Statements


def block(span: Span, *parts: Any) -> Block:
    return Block(span, _flatten_statements(parts))


def body(span: Span, part: Any) -> Block:
    return part if isinstance(part, Block) and part.profile is None else block(span, part)


def profile(span: Span, label: Token, content: Block) -> Block:
    return Block(span, content.statements, label.text[1:-1])


def assign(span: Span, target: Expression, operator: Token, value: Expression) -> Statement:
    return syntax.Assign(span, target, value, "" if operator.text == "<-" else operator.text[:-1])


def increment(span: Span, value: Expression) -> Statement:
    return syntax.Increment(span, "target", value)


def tilde(
    span: Span, outcome: Expression, name: Token, arguments: Expressions, bounds: syntax.Truncation | None
) -> Statement:
    return syntax.Tilde(span, Call(name.span, name.text, (outcome, *arguments), bar=True), bounds)


def truncation(span: Span, lower: Expression | None, upper: Expression | None) -> syntax.Truncation | None:
    return syntax.Truncation(lower, upper) if lower or upper else None


def print_items(span: Span, keyword: Token, *items: Token | Expression) -> Statement:
    return syntax.Print(span, keyword.text, tuple(i.text[1:-1] if isinstance(i, Token) else i for i in items))


def jump(span: Span, keyword: Token) -> Statement:
    return syntax.Jump(span, keyword.text)


def if_else(span: Span, condition: Expression, then: Block, otherwise: Block | None) -> Statement:
    match otherwise:
        case Block(statements=(syntax.If() as chain,)) if chain.span == otherwise.span:
            return syntax.If(span, ((condition, then), *chain.branches), chain.otherwise)
    return syntax.If(span, ((condition, then),), otherwise)


def for_loop(
    span: Span, name: Token, first: Expression, last: Expression | None, content: Block
) -> Statement:
    counter = variable(name.span, name)
    return (
        syntax.For(span, counter, first, last, content)
        if last
        else syntax.ForEach(span, counter, first, content)
    )


evaluate = syntax.Evaluate
return_value = syntax.Return
while_loop = syntax.While


# Expressions

conditional = syntax.Conditional
target = syntax.Target


def logical(span: Span, left: Expression, operator: Token, right: Expression) -> Expression:
    return syntax.Logical(span, operator.text, left, right)


def binary(span: Span, left: Expression, operator: Token, right: Expression) -> Expression:
    return Call(span, BINARY[operator.text], (left, right), operator.text)


def prefix(span: Span, operator: Token, operand: Expression) -> Expression:
    return Call(span, PREFIX[operator.text], (operand,), operator.text)


def transpose(span: Span, operand: Expression) -> Expression:
    return Call(span, "transpose", (operand,), "'")


def indexed(span: Span, base: Expression, *indexes: Expression | Slice) -> Expression:
    return syntax.Index(span, base, indexes)


def slice_between(span: Span, lower: Expression | None = None, upper: Expression | None = None) -> Slice:
    return Slice(lower, upper)


def member(span: Span, base: Expression, position: Token) -> Expression:
    return syntax.Member(span, base, _parse_integer(position.text[1:], position.span))


def variable(span: Span, name: Token) -> syntax.Variable:
    return syntax.Variable(span, name.text)


def number(span: Span, token: Token) -> Expression:
    if token.kind == "INTEGER":
        return syntax.Literal(span, _parse_integer(token.text, span))
    value = float(token.text.removesuffix("i"))
    return syntax.Literal(span, complex(0, value) if token.kind == "IMAGINARY" else value)


def _parse_integer(digits: str, span: Span) -> int:
    value = float(digits)  # unlike int(), takes any number of digits
    if value > MAX_INT:
        raise CompileError(f"an integer can be at most {MAX_INT}", span, "add '.0' to make it a real")
    return int(value)


def call(span: Span, name: Token, arguments: Expressions) -> Expression:
    return Call(span, name.text, arguments)


def conditional_call(span: Span, name: Token, outcome: Expression, arguments: Expressions) -> Expression:
    return Call(span, name.text, (outcome, *arguments), bar=True)


def array_literal(span: Span, *items: Expression) -> Expression:
    return syntax.Collection(span, "{}", items)


def row_literal(span: Span, *items: Expression) -> Expression:
    return syntax.Collection(span, "[]", items)


def tuple_literal(span: Span, *items: Expression) -> Expression:
    return syntax.Collection(span, "()", items)
