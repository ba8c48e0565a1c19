"""The errors that a user can cause. Any other exception is a bug in stanlite."""

import importlib
import os
from collections.abc import Sequence
from typing import NamedTuple

FilePath = str | os.PathLike[str]

_CONTEXT_LENGTH = 100  # characters shown on each side of an error


class Source(NamedTuple):
    """The text of one Stan file, and the name to show for it."""

    name: str
    text: str


class Span(NamedTuple):
    """A range of characters in a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __repr__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def format_excerpt(self) -> str:
        """The span's first line, or the nearby part of a long one, with carets beneath the span."""
        line, start = self.source.text.split("\n")[self.line - 1].rstrip(), self.column - 1
        if len(line) > start + _CONTEXT_LENGTH:
            line = line[: start + _CONTEXT_LENGTH] + "..."
        if start > _CONTEXT_LENGTH:
            line, start = "..." + line[start - _CONTEXT_LENGTH :], len("...") + _CONTEXT_LENGTH
        line = "".join(char if char.isprintable() or char == "\t" else "?" for char in line)
        before = line[:start].expandtabs(4)
        through = line[: start + self.end - self.start].expandtabs(4)
        carets = " " * len(before) + "^" * max(1, len(through) - len(before))
        gutter = " " * len(str(self.line))
        return f"  {self.line} | {line.expandtabs(4)}\n  {gutter} | {carets}"


class StanliteError(Exception):
    """An error with a `message`, a `span` in the program if known, and a `hint` at a remedy if any."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint

    def __str__(self) -> str:
        text = f"{self.span!r}: {self.message}\n{self.span.format_excerpt()}" if self.span else self.message
        return f"{text}\nhint: {self.hint}" if self.hint else text


class CompileError(StanliteError):
    """The program is unreadable, invalid or unsupported, or a quantity cannot be derived from it."""


class DataError(StanliteError):
    """Data or initial values cannot be read, or violate their declarations. `others` has further errors."""

    others: "Sequence[DataError]" = ()

    def __str__(self) -> str:
        return "\n\n".join([super().__str__(), *map(str, self.others)])


class EvaluationError(StanliteError):
    """The program failed while running."""


class DomainError(EvaluationError):
    """A value is outside a function's domain, or the program called `reject`: samplers reject the point."""


class FatalError(EvaluationError):
    """An index or size is wrong, or the program called `fatal_error`: the run stops."""


class EvaluationInterrupted(FatalError):
    """Another thread requested that the evaluation stop."""

    def __init__(self, message: str = "the evaluation was interrupted") -> None:
        super().__init__(message)


class SamplingError(StanliteError):
    """An option is invalid, or a method cannot start (no valid initial point) or continue."""


class ZeroVarianceError(StanliteError):
    """The draws do not satisfy the conditions for an unbiased zero-variance estimate."""


class EvidenceError(StanliteError):
    """The evidence is undefined, or cannot be estimated from a run."""


class RunError(StanliteError):
    """A run cannot be saved, opened or resumed."""


def require_extra(extra: str, *modules: str) -> None:
    """Import the optional `modules`, or raise StanliteError with the command that installs `extra`."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError:
            hint = f'in the stanlite checkout, run: pip install ".[{extra}]"'
            raise StanliteError(f"this needs {module}", hint=hint) from None
