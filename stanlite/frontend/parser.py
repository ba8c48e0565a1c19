"""An LALR(1) driver for the grammar's tables.

It replaces Lark's driver because it needs to query the parser's state stack. That resolves contextual tokens
(`offset` as a name or a keyword, `<-` as one operator or two), and gives syntax errors the exact set of
expected tokens, which LALR tables yield only after trial reductions.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from stanlite.errors import CompileError, FilePath, Source, Span
from stanlite.frontend import ast_builders
from stanlite.frontend.hints import suggest_name
from stanlite.frontend.lexer import Token, tokenize_source
from stanlite.frontend.parse_tables import END, load_tables
from stanlite.frontend.syntax import MAX_DEPTH, CompileWarning, Program

MAX_BRACKETS = 150

# Keywords that were valid identifiers in older versions of Stan.
LATER_RESERVED = frozenset(
    {"array", "lower", "upper", "offset", "multiplier", "jacobian", "profile", "tuple", "complex"}
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ASSIGNMENTS = ("=", "<-", "+=", "-=", "*=", "/=", ".*=", "./=", "~")


class _Spliced(list[Any]):
    """Values that become arguments of the enclosing rule's builder."""


class _StackEntry(NamedTuple):
    """A token or a node on the parser's stack, the span of its first token, and its depth as a tree."""

    value: Any
    first: Span
    depth: int = 0


def parse_program(source: Source, include_paths: Sequence[FilePath] = ()) -> Program:
    """Return the unchecked syntax tree of `source`."""
    tables = load_tables()
    scanned, sources = tokenize_source(source, include_paths)
    old_syntax = [
        CompileWarning("'#' comments", t.span) for t in scanned if t.kind == "COMMENT" and t.text[0] == "#"
    ]
    end = len(source.text.rstrip())
    pending = [t for t in scanned if t.kind not in ("SPACE", "COMMENT")]
    pending = [Token(END, "", Span(source, end, end)), *reversed(pending)]

    last = pending[-1]
    brackets: list[Token] = []
    actions, rules = tables.actions, tables.rules
    states, stack = [tables.start], list[_StackEntry]()
    while True:
        token = _pop_contextual_token(pending, states)
        previous_states, kind = states.copy(), token.kind
        while (action := actions[states[-1]].get(kind)) is not None and action < 0:
            origin, length, builder, argument_positions = rules[~action]
            if builder == "?" and length == 1:  # most reductions, which only climb the precedence levels
                states[-1] = actions[states[-2]][origin]
                continue
            base = len(stack) - length
            stack[base:] = [_reduce_rule(builder, argument_positions, stack[base:], last.span, old_syntax)]
            states[base + 1 :] = [actions[states[base]][origin]]
            if kind == END and states[-1] == tables.accept:
                return stack[-1].value._replace(
                    sources=sources, old_syntax=tuple(old_syntax), text=_join_tokens(scanned)
                )
        if action is None:
            raise _make_syntax_error(token, last, previous_states, brackets)
        if len(states) > 3 * MAX_DEPTH:  # a level of the tree takes at most three states
            raise _make_depth_error(token.span)
        _track_brackets(token, brackets)
        states.append(action)
        stack.append(_StackEntry(token, token.span))
        last = token


def _join_tokens(tokens: Sequence[Token]) -> str:
    return "\n".join("".join(t.text for t in run) for _, run in groupby(tokens, lambda t: t.span.source.name))


def _reduce_rule(
    builder: str,
    argument_positions: Sequence[int | None],
    parts: list[_StackEntry],
    last: Span,
    old_syntax: list[CompileWarning],
) -> _StackEntry:
    first = parts[0].first if parts else last
    depth = max([part.depth for part in parts], default=0)
    values: list[Any] = [
        None if position is None else parts[position].value for position in argument_positions
    ]
    # Growing the first list in place keeps long lists linear in time.
    arguments = values.pop(0) if values and type(values[0]) is _Spliced else _Spliced()
    for value in values:
        arguments += value if type(value) is _Spliced else [value]
    if builder in ("_", "?"):
        return _StackEntry(arguments if builder == "_" else arguments[0], first, depth)
    # A node that an #include splits is located by its first token.
    span = Span(first.source, first.start, last.end) if first.source is last.source else first
    if depth >= MAX_DEPTH:
        raise _make_depth_error(span)
    if form := ast_builders.describe_old_syntax(builder, arguments):
        old_syntax.append(CompileWarning(form, span))
    return _StackEntry(getattr(ast_builders, builder)(span, *arguments), first, depth + 1)


def _make_depth_error(span: Span) -> CompileError:
    message = "this chain of operators or statements is too long"
    return CompileError(message, span, "split it into several statements, or use a loop")


def _track_brackets(token: Token, brackets: list[Token]) -> None:
    if token.kind in _CLOSERS:
        brackets.append(token)
        if len(brackets) > MAX_BRACKETS:
            message = f"brackets are nested more than {MAX_BRACKETS} deep"
            raise CompileError(message, token.span, "move the inner part into a variable or a function")
    elif token.kind in (")", "]", "}"):
        brackets.pop()


def _accepts_tokens(states: list[int], *kinds: str) -> bool:
    """Return whether tokens of `kinds` can follow `states`. LALR tables decide that only after reducing."""
    tables, states = load_tables(), states.copy()
    for kind in kinds:
        while (action := tables.actions[states[-1]].get(kind)) is not None and action < 0:
            origin, length, _, _ = tables.rules[~action]
            del states[len(states) - length :]
            states.append(tables.actions[states[-1]][origin])
        if action is None:
            return False
        states.append(action)
    return True


def _pop_contextual_token(pending: list[Token], states: list[int]) -> Token:
    """Pop the next token from `pending`, resolving contextual keywords and `<-` against `states`."""
    token = pending.pop()
    if token.kind == "<-" and not _accepts_tokens(states, "<-"):
        pending.append(Token("-", "-", token.span._replace(start=token.span.start + 1)))
        return Token("<", "<", token.span._replace(end=token.span.start + 1))
    is_ambiguous = token.kind == "T" or token.kind in LATER_RESERVED
    if (
        is_ambiguous
        and _accepts_tokens(states, "NAME")
        and (not _accepts_tokens(states, token.kind) or _is_assigned(pending))
    ):
        return token._replace(kind="NAME")
    return token


def _is_assigned(pending: list[Token]) -> bool:
    """Return whether `pending` starts with an assignment operator, after any indexes."""
    depth = 0
    for token in reversed(pending):
        if depth == 0 and token.kind != "[":
            return token.kind in _ASSIGNMENTS
        depth += (token.kind == "[") - (token.kind == "]")
    return False


def _make_syntax_error(token: Token, last: Token, states: list[int], brackets: list[Token]) -> CompileError:
    tables = load_tables()
    kinds = [kind for kind in tables.actions[states[-1]] if not (kind[0] == "<" and kind[-1] == ">")]
    expected = {kind for kind in kinds if kind != END and _accepts_tokens(states, kind)}
    actual = "the end of the file" if token.kind == END else f"'{token.text}'"
    if "model" in expected:
        hint = (
            suggest_name(token.text, ast_builders.BLOCK_KEYWORDS)
            or f"the blocks are {', '.join(ast_builders.BLOCK_KEYWORDS)}"
        )
        hint = "remove it, or look for a missing '{' above" if token.kind == "}" else hint
        return CompileError(f"expected the name of a block, found {actual}", token.span, hint)
    is_new_line = token.span.source is not last.span.source or token.span.line > last.span.line
    if ";" in expected and "NAME" not in expected and (is_new_line or token.kind in ("}", END)):
        after = last.span._replace(start=last.span.end, end=last.span.end + 1)
        return CompileError(f"missing ';' after '{last.text}'", after, "end each statement with a semicolon")
    if brackets and (closer := _CLOSERS[brackets[-1].kind]) in expected:
        is_new_block = (
            token.kind in ("data", "transformed", "parameters", "model", "generated") and is_new_line
        )
        if token.kind in (END, ";", ")", "]", "}") or (is_new_block and len(brackets) == 1):
            hint = f"add '{closer}' before {actual} on line {token.span.line}"
            return CompileError(f"this '{brackets[-1].text}' is never closed", brackets[-1].span, hint)
    if token.kind in tables.keywords and "NAME" in expected and "INTEGER" not in expected and not is_new_line:
        is_second_type = last.kind == "," and token.kind in ast_builders.DECLARED_TYPES
        hint = (
            "a declaration has one type: write ';' before this" if is_second_type else "choose another name"
        )
        return CompileError(f"{actual} is a reserved word", token.span, hint)
    if token.kind == last.kind == "NAME" and "=" in expected and "~" in expected and not is_new_line:
        hint = (
            suggest_name(last.text, ast_builders.DECLARED_TYPES)
            or "declare a variable with a type such as 'real'"
        )
        return CompileError(f"'{last.text}' is not a type", last.span, hint)
    message = f"expected {_describe_expected(expected)}, found {actual}"
    return CompileError(message, token.span, _get_syntax_hint(token, last, expected))


def _describe_expected(expected: set[str]) -> str:
    """Summarize the token kinds in `expected` for an error message."""
    groups = [
        ("while", "a statement", expected - {"}"}),
        (
            "INTEGER",
            "an expression",
            {*"([{+-!", "NAME", "INTEGER", "REAL_NUMBER", "DOT_DIGITS", "IMAGINARY"},
        ),
        ("real", "a type", {*ast_builders.DECLARED_TYPES, "array", "tuple", "void", "data"}),
        (
            "*",
            "an operator",
            {*ast_builders.BINARY, *"([?'", "&&", "||", "<-", "DOT_DIGITS", *_ASSIGNMENTS[2:-1]},
        ),
        ("NAME", "a name", {"NAME"}),
        ("STRING", "a string", {"STRING"}),
    ]
    if "lower" not in expected and {"*", ">"} <= expected and "<" not in expected:
        return "'>', ',' or an arithmetic operator"
    words, remaining = [], expected - {"target", "<-"}
    for marker, word, members in groups:
        if marker in remaining:
            words.append(word)
            remaining = remaining - members
    words = [f"'{kind}'" for kind in sorted(remaining)] + words
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _get_syntax_hint(token: Token, last: Token, expected: set[str]) -> str | None:
    if last.kind == "target":
        return "add to the log density with 'target += ...;', and read it with 'target()'"
    if last.kind in ast_builders.DECLARED_TYPES and token.kind == "<":
        return "a function's arguments and result have no bounds"
    if last.kind == "[" and expected == {",", "]"}:
        return "a function's arguments and result have no sizes: write 'vector' or 'array[] real'"
    if token.kind == "=" and expected == {"("}:
        return "the 'functions' block holds only functions; put constants in 'transformed data'"
    if token.kind == "=" and "==" in expected:
        return "write '==' to compare; only a variable, or a part of one, can be assigned to"
    if token.kind == "else":
        return "an 'else' follows the body of an 'if'; put braces around a body of several statements"
    if last.kind == token.kind == "*":
        return "write '^' for a power"
    if last.kind == token.kind == "+" or (last.kind == "+" and token.kind == ";"):
        return "write '+= 1' to add one"
    if token.kind == "(" and "=" in expected and "~" not in expected:
        return "functions are defined in the 'functions' block"
    return (
        suggest_name(token.text, [kind for kind in expected if kind.islower()])
        if token.kind == "NAME"
        else None
    )
