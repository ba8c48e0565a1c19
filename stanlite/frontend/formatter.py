"""Prints a program in current syntax, preserving its comments and semantics."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stanlite.errors import FilePath, Source
from stanlite.frontend import syntax
from stanlite.frontend.ast_builders import DECLARED_TYPES
from stanlite.frontend.layout import Fragments, LineWriter, SoftBreak
from stanlite.frontend.lexer import Token, tokenize_source
from stanlite.frontend.parser import LATER_RESERVED, parse_program
from stanlite.frontend.signatures import OverloadTable, Parameter
from stanlite.frontend.syntax import (
    Block,
    Call,
    Declaration,
    Expression,
    Program,
    ProgramBlock,
    SizedType,
    Slice,
    Statement,
)
from stanlite.frontend.typecheck.program import check_program
from stanlite.frontend.typecheck.statements import CONSTRAINTS
from stanlite.frontend.types import INT
from stanlite.utils.recursion import raise_recursion_limit

# Operators by increasing precedence. That of `?:` is 0.
_PRECEDENCE_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / % .* ./", "%/% \\", "prefix", "^ .^", "'")
_PRECEDENCES = {
    operator: precedence
    for precedence, level in enumerate(_PRECEDENCE_LEVELS, 1)
    for operator in level.split()
}
_PREFIX, _PRIMARY = _PRECEDENCES["prefix"], len(_PRECEDENCE_LEVELS) + 1


def format_program(source: Source, library: OverloadTable, include_paths: Sequence[FilePath] = ()) -> str:
    """The text of a valid program in current syntax, with any included files expanded.

    Names that Stan has since reserved (`offset`) get a trailing `_`, except those of data and outputs, which
    other files refer to: a comment asks for those to be renamed.
    """
    program = check_program(parse_program(source, include_paths), library)
    tokens, _ = tokenize_source(source, include_paths)
    if len(program.sources) > 1:
        expanded = "".join(
            token.text + "\n"
            if token.span.end == len(token.span.source.text) and token.kind != "SPACE"
            else token.text
            for token in tokens
        )
        return format_program(Source(source.name, expanded), library)
    writer = LineWriter(source.text, [token.span for token in tokens if token.kind == "COMMENT"])
    reserved_names = _get_public_names(program) & LATER_RESERVED
    with raise_recursion_limit():
        _Printer(writer, _choose_new_names(LATER_RESERVED - reserved_names, tokens)).write_program(program)
    notes = [
        f"// Stan now reserves '{name}': rename it here, and in data and scripts."
        for name in sorted(reserved_names)
    ]
    return "".join(
        f"{line}\n" for line in [*(note for note in notes if note not in source.text), *writer.lines]
    )


def format_tree(program: Program) -> str:
    """Return Stan source for the tree `program`, which may contain nodes that a transform built.

    Only the tree is read, not its spans or `program.text`, so comments are lost. `Promote` nodes are implicit
    in the result, and a function without a body becomes a forward declaration.
    """
    writer = LineWriter("", [])
    with raise_recursion_limit():
        _Printer(writer, {}).write_program(program)
    return "".join(f"{line}\n" for line in writer.lines)


def _get_public_names(program: Program) -> set[str]:
    nodes = program.data + program.parameters + program.transformed_parameters + program.generated_quantities
    return {node.name for node in nodes if isinstance(node, Declaration)}


def _choose_new_names(keywords: frozenset[str], tokens: Sequence[Token]) -> dict[str, str]:
    used_names = {token.text for token in tokens}
    names = {}
    for keyword in keywords:
        candidates = (f"{keyword}_{index or ''}" for index in range(len(used_names) + 1))
        names[keyword] = next(candidate for candidate in candidates if candidate not in used_names)
    return names


def _get_operator(node: Call | syntax.Logical) -> str:
    return "%/%" if node.operator == "/" and node.type == INT else node.operator


def _get_precedence(node: Expression) -> int:
    match node:
        case syntax.Promote(value=value):
            return _get_precedence(value)
        case syntax.Conditional():
            return 0
        case Call(arguments=(_,), operator="-" | "+" | "!"):
            return _PREFIX
        case Call(operator=operator) | syntax.Logical(operator=operator) if operator:
            return _PRECEDENCES[_get_operator(node)]
    return _PRIMARY


def _format_number(number: int | float | complex) -> str:
    if isinstance(number, complex):
        return _format_number(number.imag) + "i"
    return "1e999" if number == math.inf else repr(number)


def _get_start(node: Any) -> int:
    """Return the source offset of `node`, or 0 if it has no span."""
    return node.span.start if hasattr(node, "span") else 0


def _format_list(
    items: Sequence[Any], format_item: Callable[[Any], Fragments], first_separator: str = ","
) -> Fragments:
    fragments: Fragments = []
    for index, item in enumerate(items):
        fragments += [first_separator if index == 1 else ",", SoftBreak(_get_start(item))] if index else []
        fragments += format_item(item)
    return fragments


class _Printer:
    def __init__(self, writer: LineWriter, names: Mapping[str, str]) -> None:
        self.writer = writer
        self.names = names

    def get_name(self, name: str) -> str:
        return self.names.get(name, name)

    def write_program(self, program: Program) -> None:
        for block in ProgramBlock:
            if (statements := getattr(program, block.field)) or block in program.blocks:
                span = program.blocks.get(block) or statements[0].span
                self.writer.start_line(span.start, [block.value])
                self.write_block(Block(span, statements))
        self.writer.flush_comments(len(self.writer.text))

    def write_block(self, block: Block) -> None:
        self.writer.open_block()
        for statement in block.statements:
            self.write_statement(statement)
        self.writer.close_block(block.span.end)

    def write_statement(self, node: Statement | syntax.Function) -> None:
        writer, start, format_expression = self.writer, node.span.start, self.format_expression
        match node:
            case syntax.Function(_, header, body):
                parameters = _format_list(header.parameters, self.format_parameter)
                writer.start_line(
                    start, [f"{header.result} {self.get_name(header.name)}", "(", *parameters, ")"]
                )
                if body:
                    self.write_block(body)
                else:
                    writer.extend_line([";"])
            case Block(profile=label):
                writer.start_line(start, [] if label is None else [f'profile("{label}")'])
                self.write_block(node)
            case syntax.If(_, branches, otherwise):
                writer.start_line(start, [])
                for index, (condition, body) in enumerate(branches):
                    writer.extend_line(
                        [" else if " if index else "if ", "(", *format_expression(condition), ")"]
                    )
                    self.write_block(body)
                if otherwise:
                    writer.extend_line([" else"])
                    self.write_block(otherwise)
            case syntax.While(_, condition, body):
                writer.start_line(start, ["while ", "(", *format_expression(condition), ")"])
                self.write_block(body)
            case syntax.For(_, variable, lower, upper, body):
                writer.start_line(
                    start,
                    [
                        "for ",
                        "(",
                        *format_expression(variable),
                        " in ",
                        *self.format_index(Slice(lower, upper)),
                        ")",
                    ],
                )
                self.write_block(body)
            case syntax.ForEach(_, variable, container, body):
                writer.start_line(
                    start,
                    ["for ", "(", *format_expression(variable), " in ", *format_expression(container), ")"],
                )
                self.write_block(body)
            case Declaration(_, name, declared, value):
                initial: Fragments = [" = ", *format_expression(value)] if value else []
                first = not re.search(r",\s*$", writer.text[declared.span.end : start])
                fragments = [*self.format_sized_type(declared), f" {self.get_name(name)}", *initial, ";"]
                writer.start_line(declared.span.start if first else start, fragments)
            case _:
                writer.start_line(start, [*self.format_simple_statement(node), ";"])

    def format_simple_statement(self, node: Statement | syntax.Function) -> Fragments:
        format_expression = self.format_expression
        match node:
            case syntax.Assign(_, target, Call(arguments=(_, value)), operator) if operator:
                return [*format_expression(target), f" {operator}= ", *format_expression(value)]
            case syntax.Assign(_, target, value):
                return [*format_expression(target), " = ", *format_expression(value)]
            case syntax.Increment(_, accumulator, value):
                return [f"{accumulator} += ", *format_expression(value)]
            case syntax.Tilde(_, density, truncation):
                outcome, *parameters = density.arguments
                fragments = [
                    *format_expression(outcome),
                    f" ~ {density.distribution if density.kind.is_density else density.name}",
                    *self.format_bracketed("()", parameters),
                ]
                if truncation:
                    lower, upper = (format_expression(end) if end else [] for end in truncation[:2])
                    fragments += [" T", "[", *lower, ", ", *upper, "]"]
                return fragments
            case syntax.Evaluate(_, call):
                return format_expression(call)
            case syntax.Print(_, keyword, items):
                return [
                    keyword,
                    "(",
                    *_format_list(items, lambda i: [f'"{i}"'] if type(i) is str else format_expression(i)),
                    ")",
                ]
            case syntax.Return(_, result):
                return ["return ", *format_expression(result)] if result else ["return"]
            case syntax.Jump(_, keyword):
                return [keyword]
        raise AssertionError(f"unexpected node type {type(node).__name__} in a checked program")

    def format_parameter(self, parameter: Parameter) -> Fragments:
        return [f"{'data ' if parameter.data else ''}{parameter.type} {self.get_name(parameter.name)}"]

    def format_sized_type(self, node: SizedType) -> Fragments:
        fragments: Fragments = (
            ["array", *self.format_bracketed("[]", node.dimensions), " "] if node.dimensions else []
        )
        fragments.append(node.keyword)
        if node.members:
            return [
                *fragments,
                "(",
                *_format_list(node.members, self.format_sized_type),
                "," if len(node.members) == 1 else "",
                ")",
            ]
        keywords = [keyword for keyword in CONSTRAINTS if getattr(node, keyword)]
        if keywords:
            bounds = _format_list(
                keywords,
                lambda keyword: [
                    f"{keyword}=",
                    *self.format_expression(getattr(node, keyword), _PRECEDENCES["+"]),
                ],
            )
            fragments += ["<", *bounds, ">"]
        size_counts = DECLARED_TYPES[node.keyword][1]
        is_square = size_counts == (1,) or (1 in size_counts and node.sizes[0] is node.sizes[-1])
        return fragments + (
            self.format_bracketed("[]", node.sizes[: 1 if is_square else 2]) if node.sizes else []
        )

    def format_bracketed(
        self, brackets: str, items: Sequence[Expression], first_separator: str = ","
    ) -> Fragments:
        return [brackets[0], *_format_list(items, self.format_expression, first_separator), brackets[1]]

    def format_index(self, node: Expression | Slice) -> Fragments:
        if not isinstance(node, Slice):
            return self.format_expression(node)
        lower, upper = [self.format_operand(end, 1) if end else [] for end in node]
        return [*lower, ":", *upper]

    def format_operand(self, node: Expression, precedence: int) -> Fragments:
        """Format `node`, in parentheses if `precedence` requires them or the source has them."""
        text, (_, start, end) = self.writer.text, node.span
        has_parentheses = text[max(start - 40, 0) : start].rstrip().endswith("(") and text[
            end : end + 40
        ].lstrip().startswith(")")
        return self.format_expression(node, _PRIMARY if has_parentheses else precedence)

    def format_expression(self, node: Expression, precedence: int = 0) -> Fragments:
        """Format `node`, in parentheses if its operator's precedence is below `precedence`."""
        node_precedence = _get_precedence(node)
        if node_precedence < precedence:
            return ["(", *self.format_expression(node), ")"]
        match node:
            case syntax.Promote(_, value):
                return self.format_expression(value)
            case syntax.Literal(span, literal):
                return [self.writer.text[span.start : span.end] or _format_number(literal)]
            case syntax.Variable(_, name) | syntax.FunctionName(_, name):
                return [self.get_name(name)]
            case syntax.Target():
                return ["target()"]
            case Call(_, name, arguments, ""):
                separator = " |" if node.kind.is_probability else ","
                return [self.get_name(name), *self.format_bracketed("()", arguments, separator)]
            case Call(_, _, (value,), "'"):
                return [*self.format_operand(value, node_precedence), "'"]
            case Call(_, _, (value,), operator):
                return [operator, *self.format_operand(value, node_precedence)]
            case Call(_, _, (left, right)) | syntax.Logical(_, _, left, right):
                precedences = (
                    (node_precedence + 1, _PREFIX)
                    if node_precedence == _PRECEDENCES["^"]
                    else (node_precedence, node_precedence + 1)
                )
                soft_break, operator = SoftBreak(right.span.start, node_precedence), _get_operator(node)
                return [
                    *self.format_operand(left, precedences[0]),
                    soft_break,
                    f"{operator} ",
                    *self.format_operand(right, precedences[1]),
                ]
            case syntax.Conditional(_, condition, then, otherwise):
                fragments = [
                    *self.format_operand(condition, 1),
                    SoftBreak(then.span.start),
                    "? ",
                    *self.format_operand(then, 1),
                ]
                return [*fragments, SoftBreak(otherwise.span.start), ": ", *self.format_operand(otherwise, 0)]
            case syntax.Index(_, base, indexes):
                return [
                    *self.format_expression(base, _PRIMARY),
                    "[",
                    *_format_list(indexes, self.format_index),
                    "]",
                ]
            case syntax.Member(_, base, position):
                return [*self.format_expression(base, _PRIMARY), f".{position}"]
            case syntax.Collection(_, "()", (item,)):
                return ["(", *self.format_expression(item), ",", ")"]
            case syntax.Collection(_, brackets, items):
                return self.format_bracketed(brackets, items)
        raise AssertionError(f"unexpected node type {type(node).__name__} in a checked program")
