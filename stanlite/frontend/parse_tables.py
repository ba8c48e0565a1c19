"""The grammar compiled to plain tables. Lark builds them once, so that later runs need not import it."""

import marshal
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from stanlite.utils.cache import get_installation_directory, load_or_build

END = "$END"


class Tables(NamedTuple):
    """A fixed token is named by its text, and any other by its name in the grammar.

    An action is the state to shift to, or `~n` to reduce by rule n. A rule is its left side, its length, its
    builder's name, and the positions of the builder's arguments (None for an absent option). The builder
    "_" collects the arguments into the enclosing rule's, and "?" passes the only one through.
    """

    pattern: str  # matches any token, in a group named for its kind; keywords match as NAME
    keywords: frozenset[str]
    actions: list[dict[str, int]]
    rules: list[tuple[str, int, str, tuple[int | None, ...]]]
    start: int
    accept: int


@cache
def load_tables() -> Tables:
    package = Path(__file__).parents[1]
    directory = package / "grammar" if (package / "grammar").is_dir() else package.parent / "grammar"
    grammar = (directory / "stan.lark").read_text(encoding="utf-8")
    key = ("parser tables", grammar, Path(__file__).read_bytes(), sys.version)
    return Tables(
        *marshal.loads(
            load_or_build(get_installation_directory(), key, lambda: marshal.dumps(_build_tables(grammar)))
        )
    )


def _build_tables(grammar: str) -> tuple[Any, ...]:
    import lark

    compiled = lark.Lark(grammar, parser="lalr", lexer="basic", start="program")
    literals = {t.name: t.pattern.value for t in compiled.terminals if t.pattern.type == "str"}
    keywords = frozenset(text for text in literals.values() if text.isidentifier())
    symbols = sorted(set(literals.values()) - keywords, key=lambda text: (-len(text), text))
    patterns = sorted((t for t in compiled.terminals if t.name not in literals), key=lambda t: -t.priority)
    groups = [f"(?P<{t.name}>{t.pattern.to_regexp()})" for t in patterns]
    characters = re.escape("".join(text for text in symbols if len(text) == 1))  # a set compiles faster
    operators = "|".join(re.escape(text) for text in symbols if len(text) > 1)
    groups.append(f"(?P<SYMBOL>{operators}|[{characters}])")

    # Rules are prefixed so that they cannot be taken for a keyword of the same name.
    names = literals | {rule.origin.name: f"<{rule.origin.name}>" for rule in compiled.rules}
    reduce_actions = {rule: ~index for index, rule in enumerate(compiled.rules)}
    table = compiled.parse_interactive().parser_state.parse_conf.parse_table
    actions = [
        {
            sys.intern(str(names.get(name, name))): reduce_actions.get(action, action)
            for name, (_, action) in row.items()
        }
        for _, row in sorted(table.states.items())
    ]
    rules = [
        (names[rule.origin.name], len(rule.expansion), *_describe_builder(rule)) for rule in compiled.rules
    ]
    start, accept = table.start_states["program"], table.end_states["program"]
    return "|".join(groups), keywords, actions, rules, start, accept


def _describe_builder(rule: Any) -> tuple[str, tuple[int | None, ...]]:
    """Return the builder name and argument positions of `rule`, following Lark's tree-shaping rules."""
    symbols = iter(enumerate(rule.expansion))
    argument_positions: list[int | None] = []
    for is_absent in rule.options.empty_indices or [False] * len(rule.expansion):
        position, symbol = (None, None) if is_absent else next(symbols)
        if symbol is None or rule.options.keep_all_tokens or not (symbol.is_term and symbol.filter_out):
            argument_positions.append(position)
    name = str(rule.alias or rule.origin.name)
    if name.startswith("_"):
        name = "_"
    elif rule.options.expand1 and not rule.alias:
        name = "?"
    return name, tuple(argument_positions)
