"""Tables that know all their keys from the library's index, and import a value's module on first lookup."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from stanlite.dsl import compile_time
from stanlite.frontend.signatures import Overload

Entry = TypeVar("Entry")
Value = TypeVar("Value")


class IndexedTable(Mapping[str, Value], Generic[Entry, Value]):
    """A mapping whose keys are those of `index`, which holds plain values and so can be stored."""

    index: dict[str, Entry]

    def __contains__(self, name: object) -> bool:
        return name in self.index

    def __iter__(self) -> Iterator[str]:
        return iter(self.index)

    def __len__(self) -> int:
        return len(self.index)


class LazyTable(IndexedTable[str, Value]):
    """Values that modules register when they are imported. `index` maps each name to that module."""

    def __init__(self) -> None:
        self.index = {}
        self._values: dict[str, Value] = {}

    def register_value(self, name: str, value: Value) -> None:
        if self._values.setdefault(name, value) is not value:
            raise ValueError(f"the library registers '{name}' twice")
        if name not in self.index:
            self.index[name] = _get_importing_module()

    @compile_time
    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            importlib.import_module(self.index[name])
        return self._values[name]


class LazyOverloads(IndexedTable[list[tuple[str, str]], list[Overload]]):
    """Overloads by Stan name. `index` lists the pattern of each, and the key of its function in `functions`.

    The index also fixes their order, which breaks ties, so that it does not depend on the order of imports.
    """

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.index = {}
        self._functions = functions

    def register_pattern(self, name: str, pattern: str, key: str) -> None:
        entries = self.index.setdefault(name, [])
        if (pattern, key) not in entries:
            entries.append((pattern, key))

    def __getitem__(self, name: str) -> list[Overload]:
        return [Overload(name, pattern, self._functions[key]) for pattern, key in self.index[name]]

    def __or__(self, other: "LazyOverloads") -> "LazyOverloads":
        merged = LazyOverloads(self._functions)
        merged.index = self.index | other.index
        return merged


def _get_importing_module() -> str:
    """Return the name of the innermost module whose body is executing."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return frame.f_globals["__name__"]
