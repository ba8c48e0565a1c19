"""Parses the subset of R's syntax that `dump` and RStan's `stan_rdump` write. Nothing is evaluated."""

import math
import re
from typing import Any

import numpy as np

from stanlite.data.columns import Frame, Series, to_strings
from stanlite.errors import DataError

_TOKEN = re.compile(
    r"""#.*|(<-|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*'|`[^`\n]*`|[-+]?[\w.]+(?:(?<=\d[eEpP])[-+]\d+)?|[^\s;])"""
)
_ESCAPE = re.compile(r"\\(?:[uU]\{?([0-9a-fA-F]{4})\}?|(.))")
_CONSTANTS: dict[str, Any] = {"TRUE": 1.0, "FALSE": 0.0, "T": 1.0, "F": 0.0} | dict.fromkeys(
    ("NULL", "NA", "NA_integer_", "NA_real_", "NA_character_")
)
_ZERO_VECTORS = ("integer", "double", "numeric", "logical", "character")
_ATTRIBUTE_ALIASES = {".Dim": "dim", ".Dimnames": "dimnames", ".Names": "names", ".Label": "levels"}
_TIME_CLASSES = {"Date", "POSIXct", "difftime"}
_MAX_LENGTH, _MAX_DEPTH, _MAX_RANK = 10**8, 20, 32


def _unquote_string(token: str) -> str:
    if len(token) < 2 or token[0] not in "\"'`":
        return token
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else match[2], token[1:-1])


def _to_vector(value: Any) -> np.ndarray:
    """Flatten `value` in R's column-major order."""
    if isinstance(value, dict | list):
        return np.fromiter(value.values() if isinstance(value, dict) else value, object, len(value))
    return np.ravel(np.array(value, object) if isinstance(value, str) else np.asarray(value), "F")


def _to_names(value: Any) -> list[str]:
    return [] if value is None else to_strings(_to_vector(value))


class _Parser:
    """Maps NA to None, a named list to a dict, and a value with attributes to a `Series` or `Frame`."""

    def __init__(self, text: str, origin: str) -> None:
        self.text, self.origin = text, origin
        self.tokens = [*filter(None, _TOKEN.findall(text)), "", ""]
        self.index = 0

    def make_error(self, expected: str) -> DataError:
        starts = [match.start() for match in _TOKEN.finditer(self.text) if match[1]] + [len(self.text)]
        line, token = self.text.count("\n", 0, starts[self.index]) + 1, self.tokens[self.index]
        actual = f"{token!r:.40}" if token else "the end"
        return DataError(
            f"{self.origin}:{line}: expected {expected}, but found {actual}",
            hint="an R dump has lines such as: y <- c(1.5, 2); it cannot hold code",
        )

    def accept_token(self, *tokens: str) -> bool:
        is_match = self.tokens[self.index] in tokens
        self.index += is_match
        return is_match

    def expect_token(self, *tokens: str) -> None:
        if not self.accept_token(*tokens):
            raise self.make_error(f"'{tokens[0]}'")

    def parse_literal(self) -> Any:
        token = self.tokens[self.index]
        try:
            if token in _CONSTANTS:
                value = _CONSTANTS[token]
            elif len(token) > 1 and token[0] in "\"'":
                value = _unquote_string(token)
            elif "x" in token and token.lstrip("+-").startswith("0x"):
                value = float.fromhex(token.removesuffix("L"))
            else:
                value = float(token.removesuffix("L").replace("_", "?"))
        except (ValueError, OverflowError):
            raise self.make_error("a number") from None
        self.index += 1
        return value

    def parse_arguments(self, depth: int) -> tuple[list[Any], dict[str, int]]:
        """Return the arguments of a call, and the indexes of those that have names."""
        self.expect_token("(")
        arguments: list[Any] = []
        indexes = {}
        while not self.accept_token(")"):
            if arguments:
                self.expect_token(",")
            if self.tokens[self.index + 1] == "=":
                indexes[_unquote_string(self.tokens[self.index])] = len(arguments)
                self.index += 2
            arguments.append(self.parse_value(depth + 1))
        return arguments, indexes

    def parse_value(self, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise self.make_error(f"at most {_MAX_DEPTH} nested calls")
        if self.tokens[self.index + 1] == "(":
            return self.parse_call(depth)
        first = self.parse_literal()
        if not self.accept_token(":"):
            return first
        last = self.parse_literal()
        if not (type(first) is type(last) is float and abs(last - first) < _MAX_LENGTH):
            raise self.make_error(f"a range of fewer than {_MAX_LENGTH:,} numbers before this")
        return first + np.copysign(np.arange(int(abs(last - first)) + 1), last - first)

    def parse_call(self, depth: int) -> Any:
        function = self.tokens[self.index]
        if not self.accept_token("c", "list", "structure", *_ZERO_VECTORS):
            raise self.make_error("a number, c, list or structure")
        arguments, indexes = self.parse_arguments(depth)
        named = {name: arguments[index] for name, index in indexes.items()}
        has_names = len(named) == len(arguments) > 0
        if function == "list":
            return named if has_names else arguments
        if function == "c":
            is_numeric = all(type(item) is float for item in arguments)
            values = np.array(arguments) if is_numeric else np.hstack(list(map(_to_vector, arguments)))
            return (
                Series(values, np.array(list(named), object))
                if has_names and len(values) == len(named)
                else values
            )
        if function == "structure" and arguments:
            return self.apply_attributes(
                arguments[0], {_ATTRIBUTE_ALIASES.get(k, k): named[k] for k in named}
            )
        match arguments:
            case [float(length)] if 0 <= length < _MAX_LENGTH:
                return np.full(int(length), "", object) if function == "character" else np.zeros(int(length))
        raise self.make_error(f"a length of less than {_MAX_LENGTH:,} before this")

    def apply_attributes(self, value: Any, attributes: dict[str, Any]) -> Any:
        classes, names = _to_names(attributes.get("class")), _to_names(attributes.get("names"))
        if isinstance(value, dict | list):
            members, names = (
                list(_to_vector(value)),
                names or (list(value) if isinstance(value, dict) else []),
            )
            if "data.frame" in classes:
                return self.build_frame(names, members, attributes.get("row.names"))
            return dict(zip(names, members)) if len(names) == len(members) else members
        row_index = np.array(names, object) if names else value.index if isinstance(value, Series) else None
        values = _to_vector(value)
        if _TIME_CLASSES.intersection(classes):
            return Series(np.array([f"{classes[0]} {text}" for text in _to_names(values)], object), row_index)
        levels = _to_names(attributes["levels"]) if "levels" in attributes else None
        if levels is not None:
            labels: dict[Any, str | None] = {None: None, **dict(enumerate(levels, 1))}
            if values.dtype.kind != "f" and any(
                isinstance(code, list | dict | np.ndarray) for code in values
            ):
                raise self.make_error("factor codes before this")
            if not labels.keys() >= set(codes := values.tolist()):
                raise self.make_error(f"factor codes from 1 to {len(levels)} before this")
            values = np.array([labels[code] for code in codes], object)
        if "dim" in attributes:
            return self.build_array(values, attributes["dim"], attributes.get("dimnames"))
        if row_index is not None and len(row_index) != len(values):
            raise self.make_error(f"names for {len(values)} values before this")
        return Series(values, row_index, levels, ordered=levels is not None)

    def build_frame(self, headers: list[str], members: list[Any], row_names: Any) -> Frame:
        series = [x if isinstance(x, Series | Frame | np.ndarray) else _to_vector(x) for x in members]
        if len(headers) != len(series) or len({x.shape[0] for x in series}) > 1:
            raise self.make_error("a data frame with named columns of equal length before this")
        row_index = _to_vector(row_names)
        has_row_names = series and len(row_index) == series[0].shape[0] and row_index[:1].tolist() != [None]
        return Frame(headers, series, row_index if has_row_names else None)

    def build_array(self, values: np.ndarray, dim: Any, dimnames: Any) -> Any:
        sizes = _to_vector(dim).tolist()
        is_valid = all(isinstance(size, float) and size.is_integer() and 0 <= size < 2**31 for size in sizes)
        if not is_valid or not 0 < len(sizes) <= _MAX_RANK or math.prod(sizes) != len(values):
            raise self.make_error(f"dimensions for {len(values)} values before this")
        array = values.reshape([int(size) for size in sizes], order="F")
        axes = [] if dimnames is None else [_to_names(names) for names in _to_vector(dimnames)]
        if len(axes) != array.ndim or any(len(names) not in (0, n) for names, n in zip(axes, array.shape)):
            return array
        row_index = np.array(axes[0], object) if axes[0] else None
        if array.ndim == 2 and array.size:
            return Frame(axes[1] or [*range(array.shape[1])], list(array.T), row_index, is_matrix=True)
        return Series(array, row_index) if array.ndim == 1 else array


def read_dump(text: str, origin: str) -> dict[str, Any]:
    parser, values = _Parser(text, origin), dict[str, Any]()
    while token := parser.tokens[parser.index]:
        name = _unquote_string(token)
        if not values and parser.tokens[parser.index + 1] == "(":  # the output of `dput`, which has no name
            values[""] = parser.parse_value()
            continue
        if name in values:
            raise parser.make_error("a name that has not been assigned")
        parser.index += 1
        parser.expect_token("<-", "=")
        values[name] = parser.parse_value()
    return values
