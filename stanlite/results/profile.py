"""The result of profiling a model, and its text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

_MIN_PRINTED_SHARE = 0.001
_MAX_CODE_LENGTH = 70
_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))


class LineTime(NamedTuple):
    """The time per gradient of the statements that start on one line.

    Attributes:
        file: The name of the program, or of the included file.
        line: The line number, from 1.
        code: The text of the line.
        forward_seconds: The time in the forward pass, without the user-defined functions that it calls.
        reverse_seconds: The same for the reverse pass.
        cumulative_seconds: The time in both passes, with those functions.
    """

    file: str
    line: int
    code: str
    forward_seconds: float
    reverse_seconds: float
    cumulative_seconds: float

    @property
    def seconds(self) -> float:
        """The sum of `forward_seconds` and `reverse_seconds`."""
        return self.forward_seconds + self.reverse_seconds


class BlockTime(NamedTuple):
    """The time in the `profile` blocks of one name, with the functions that they call.

    Attributes:
        name: The name in the program.
        per: "gradient", "draw" for the outputs of one draw, or "run" for transformed data.
        forward_seconds: The time in the forward pass.
        reverse_seconds: The time in the reverse pass, which only a gradient has.
    """

    name: str
    per: str
    forward_seconds: float
    reverse_seconds: float

    @property
    def seconds(self) -> float:
        """The sum of `forward_seconds` and `reverse_seconds`."""
        return self.forward_seconds + self.reverse_seconds


class Profile(NamedTuple):
    """Where the time of a gradient goes. `print` shows it as tables.

    Attributes:
        engine: The engine that was measured.
        gradient_seconds: The CPU time of one gradient on one thread.
        lines: The lines that took any time, slowest first.
        other_seconds: The rest of `gradient_seconds`, which belongs to no line.
        blocks: The program's `profile` blocks.
    """

    engine: str
    gradient_seconds: float
    lines: list[LineTime]
    other_seconds: float
    blocks: list[BlockTime]

    def to_dict(self) -> dict[str, Any]:
        """Return the profile as plain values, for JSON."""
        lines, blocks = [row._asdict() for row in self.lines], [row._asdict() for row in self.blocks]
        return self._asdict() | {"lines": lines, "blocks": blocks}

    def __str__(self) -> str:
        title = f"One gradient takes {_format_seconds(self.gradient_seconds)} with the {self.engine} engine."
        return "\n\n".join([title, self._format_lines(), *([self._format_blocks()] if self.blocks else [])])

    def _format_lines(self) -> str:
        total = self.gradient_seconds
        lines = [line for line in self.lines if line.cumulative_seconds >= _MIN_PRINTED_SHARE * total]
        rows = [["share", "time", "forward", "reverse", "cumulative", "line", "code"]]
        for line in lines:
            times = line.seconds, line.forward_seconds, line.reverse_seconds, line.cumulative_seconds
            code = line.code if len(line.code) <= _MAX_CODE_LENGTH else line.code[:_MAX_CODE_LENGTH] + "..."
            share = f"{line.seconds / total:.1%}"
            rows.append([share, *map(_format_seconds, times), f"{line.file}:{line.line}", code])
        rest = max(total - sum(line.seconds for line in lines), 0.0)
        rows.append([f"{rest / total:.1%}", _format_seconds(rest), "", "", "", "other", ""])
        return _format_table(rows, 5)

    def _format_blocks(self) -> str:
        rows = [["share", "time", "forward", "reverse", "per", "profile block"]]
        for block in self.blocks:
            share = f"{block.seconds / self.gradient_seconds:.1%}" if block.per == "gradient" else ""
            times = block.seconds, block.forward_seconds, block.reverse_seconds
            rows.append([share, *map(_format_seconds, times), block.per, block.name])
        return _format_table(rows, 4)


def _format_seconds(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")
    scale, unit = next((pair for pair in _UNITS if seconds >= pair[0]), _UNITS[-1])
    return f"{round(seconds / scale, 2):g} {unit}" if seconds else "0"


def _format_table(rows: Sequence[Sequence[str]], number_count: int) -> str:
    """Align the first `number_count` columns to the right, and the others to the left."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    formats = [f"{'>' if index < number_count else '<'}{width}" for index, width in enumerate(widths)]
    text = "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)
