"""Helpers for the front end's tests."""

from pathlib import Path

from stanlite.errors import Source, Span
from stanlite.frontend import check_source
from stanlite.frontend.formatter import format_program
from stanlite.frontend.lexer import tokenize_source
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import Call
from stanlite.library import OVERLOADS
from stanlite.utils.recursion import raise_recursion_limit

TEST_DIRECTORY = Path(__file__).parent
PROGRAMS = [TEST_DIRECTORY / "tour.stan", *sorted((TEST_DIRECTORY.parents[1] / "models").rglob("*.stan"))]
TOUR = PROGRAMS[0].read_text(encoding="utf-8")


def check_code(code):
    return check_source(Source("<string>", code), OVERLOADS)


def format_code(code):
    return format_program(Source("<string>", code), OVERLOADS)


def extract_comment_words(code):
    """Return the words of all comments in `code`, in order."""
    texts = [token.text for token in tokenize_source(Source("", code))[0] if token.kind == "COMMENT"]
    return [word for text in texts for word in text.lstrip("#/").split()]


def flatten_program(program):
    """Return a checked tree as a flat list, ignoring spans and the operator used for integer division."""

    def flatten_node(node):
        if isinstance(node, Call) and node.operator in ("/", "%/%") and node.type.kind == "int":
            node = node._replace(name="", operator="%/%", callee=None)
        if not isinstance(node, tuple) or isinstance(node, Overload):
            parts.append(node)
        elif not isinstance(node, Span):
            parts.append((type(node).__name__, len(node)))
            for part in node:
                flatten_node(part)

    parts = []
    with raise_recursion_limit():
        flatten_node(
            program._replace(sources=(), blocks=sorted(program.blocks), old_syntax=(), notices=(), text="")
        )
    return parts
