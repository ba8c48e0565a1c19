"""Converts source files to tokens, replacing each `#include` with the tokens of its file."""

import os
import re
from collections.abc import Iterator, Sequence
from os.path import isfile
from pathlib import Path
from typing import NamedTuple

from stanlite.errors import CompileError, FilePath, Source, Span
from stanlite.frontend.parse_tables import load_tables

MAX_CHARACTERS = 2_000_000
MAX_INCLUDES = 1000
MAX_INCLUDE_DEPTH = 50


class Token(NamedTuple):
    """`kind` is the text itself for a keyword or a symbol, and otherwise the grammar's name for it."""

    kind: str
    text: str
    span: Span


def read_source(path: FilePath, span: Span | None = None) -> Source:
    try:
        # Bytes that are not UTF-8 are ignored in a comment, and reported in code.
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return Source(str(path), file.read(MAX_CHARACTERS + 1))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CompileError(f"cannot read '{path}': {reason}", span, "give the path of a Stan file") from None


def tokenize_source(
    main_source: Source, include_paths: Sequence[FilePath] = ()
) -> tuple[list[Token], tuple[Source, ...]]:
    """Return all tokens, including whitespace and comments, and the sources that were read."""
    tables = load_tables()
    pattern = re.compile(f"{tables.pattern}|(?P<OTHER>.)")
    sources: list[Source] = []
    function_files: set[Path] = set()  # the `.stanfunctions` files, which are included once only
    if isinstance(include_paths, str | os.PathLike):
        include_paths = [include_paths]

    def scan_source(source: Source, parents: tuple[Source, ...]) -> Iterator[Token]:
        sources.append(source)
        if sum(len(scanned.text) for scanned in sources) > MAX_CHARACTERS:
            message = f"'{main_source.name}' is too long: a program may have {MAX_CHARACTERS:,} characters"
            raise CompileError(message, hint="move tables of numbers into the data")
        for match in pattern.finditer(source.text):
            kind, text, span = match.lastgroup or "", match[0], Span(source, *match.span())
            if kind == "INCLUDE":
                path = _find_include(text, span, [*include_paths, Path(main_source.name).parent])
                if path.suffix == ".stanfunctions":
                    if path.resolve() in function_files:
                        continue
                    function_files.add(path.resolve())
                included, include_stack = read_source(path, span), (*parents, source)
                if any(included.text == parent.text for parent in include_stack):
                    raise CompileError(f"'{included.name}' includes itself", span, "remove this #include")
                if len(include_stack) > MAX_INCLUDE_DEPTH or len(sources) > MAX_INCLUDES:
                    raise CompileError("too many #include directives", span, "merge some of the files")
                yield from scan_source(included, include_stack)
            elif kind == "OTHER" or (text == "/" and source.text.startswith("/*", span.start)):
                raise _make_character_error(text, span)
            else:
                yield Token(text if kind == "SYMBOL" or text in tables.keywords else kind, text, span)

    return list(scan_source(main_source, ())), tuple(sources)


def _find_include(directive: str, span: Span, directories: Sequence[FilePath]) -> Path:
    name = directive.removeprefix("#include").strip().strip('"<>')
    search_path = dict.fromkeys([*map(Path, directories), Path(span.source.name).parent])
    # As in stanc3, "/dir/file.stan" is relative to the search path. An absolute path is the last candidate.
    for relative_name in (name.lstrip("/"), name):
        for directory in search_path:
            if isfile(directory / relative_name):
                return directory / relative_name
    hint = f"looked in {', '.join(map(str, search_path))}; add the file's directory to include_paths"
    raise CompileError(f"cannot find the included file '{name}'", span, hint)


def _make_character_error(character: str, span: Span) -> CompileError:
    if character == "/":
        return CompileError("this comment is never closed", span, "end it with '*/'")
    if character == '"':
        return CompileError("this string is never closed", span, "end it with '\"' on the same line")
    hints = {
        "&": "write '&&' for logical and",
        ".": "names have only letters, digits and '_'",
        "_": "names start with a letter",
        "\ufffd": "save the file as UTF-8",
    }
    hint = hints.get(character, "remove it" if character.isascii() else "outside comments, use only ASCII")
    return CompileError(f"unexpected character {character!r}", span, hint)
