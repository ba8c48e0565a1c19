"""Breaks text fragments into lines, and reinserts the program's comments."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from stanlite.errors import Span

WIDTH = 100
INDENT = 2


class SoftBreak(NamedTuple):
    """A space that may become a line break, before source `position`. Low `precedence` breaks first."""

    position: int
    precedence: int = 0


Fragments: TypeAlias = list[str | SoftBreak]  # a bracket is a separate fragment


class LineWriter:
    """The output lines, and the comments that remain to be written."""

    def __init__(self, text: str, comments: Sequence[Span]) -> None:
        self.text = text
        self.comments = list(reversed(comments))
        self.lines: list[str] = []
        self.indent = 0
        self.is_block_start = True  # whether the last line ends in the brace that opens a block
        self.ends_in_comment = False  # whether the last line ends in a `//` comment

    def start_line(self, position: int, fragments: Fragments) -> None:
        """Start a line for the source at `position`."""
        self.flush_comments(position)
        self._keep_blank_line(position)
        self._append_line(self.indent)
        self.extend_line(fragments)

    def extend_line(self, fragments: Fragments) -> None:
        """Add to the last line. Continuation lines align with the innermost open bracket."""
        indents = [self.indent + 2 * INDENT]
        for index, fragment in enumerate(fragments):
            if isinstance(fragment, SoftBreak):
                self.flush_comments(fragment.position, indents[-1])
                available_width = WIDTH - len(self.lines[-1]) - 1
                is_break_useful = len(self.lines[-1]) > indents[-1] + 4 * INDENT
                if self.ends_in_comment or (
                    is_break_useful and not _fits_width(fragments, index, available_width)
                ):
                    self._append_line(indents[-1])
                else:
                    self.lines[-1] += " "
                continue
            self.lines[-1] += fragment
            if fragment in ("(", "[", "{"):
                column = len(self.lines[-1])
                indents.append(column if column < WIDTH * 0.6 else indents[-1] + INDENT)
            elif fragment in (")", "]", "}"):
                indents.pop()

    def open_block(self) -> None:
        self.lines[-1] += " {" if self.lines[-1].strip() else "{"
        self.indent += INDENT
        self.is_block_start = True

    def close_block(self, position: int) -> None:
        """End a block whose source ends at `position`."""
        next_comment = self.comments[-1].start if self.comments else position
        if self.text.startswith(";", position - 1) and not self.text[position:next_comment].strip(" \t"):
            position = next_comment + 1  # a body without braces keeps the comment on its line
        self.flush_comments(position)
        self.indent -= INDENT
        self._append_line(self.indent)
        self.lines[-1] += "}"

    def flush_comments(self, position: int, indent: int | None = None) -> None:
        """Write the comments that start before `position`. `indent` is given inside a statement."""
        while self.comments and self.comments[-1].start < position:
            span = self.comments.pop()
            comment = re.sub("^#+", "//", self.text[span.start : span.end])
            if (
                self.lines
                and not self.ends_in_comment
                and self.text[span.start - span.column + 1 : span.start].strip()
            ):
                self.lines[-1] += " "
            else:
                if indent is None:
                    self._keep_blank_line(span.start)
                self._append_line(self.indent if indent is None else indent)
            first, *rest = [line.rstrip() for line in comment.split("\n")]
            shift = len(self.lines[-1]) - span.column + 1
            self.lines[-1] += first
            self.lines += [_shift_line(line, shift) for line in rest]
            self.ends_in_comment = comment.startswith("//")

    def _keep_blank_line(self, position: int) -> None:
        start = position
        while self.text[start - 1 : start].isspace():
            start -= 1
        if self.text.count("\n", start, position) > 1 and not self.is_block_start:
            self.lines.append("")

    def _append_line(self, indent: int) -> None:
        self.lines.append(" " * indent)
        self.is_block_start = self.ends_in_comment = False


def _shift_line(line: str, shift: int) -> str:
    """Indent a continuation `line` of a block comment by `shift` more columns."""
    text = line.lstrip(" ")
    return text and " " * (len(line) - len(text) + shift) + text


def _fits_width(fragments: Fragments, start: int, available_width: int) -> bool:
    """Return whether the text from break `start` to the next of no higher precedence fits the width."""
    soft_break, depth = fragments[start], 0
    assert isinstance(soft_break, SoftBreak)
    for index in range(start + 1, len(fragments)):
        fragment = fragments[index]
        if isinstance(fragment, SoftBreak) and (depth, fragment.precedence) <= (0, soft_break.precedence):
            break
        depth += (fragment in ("(", "[", "{")) - (fragment in (")", "]", "}"))
        available_width -= 1 if isinstance(fragment, SoftBreak) else len(fragment)
        if available_width < 0:
            return False
    return True
