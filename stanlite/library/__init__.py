"""Stan's functions, each written once in the DSL. docs/library.md describes the layout and how to add one.

`OVERLOADS` maps a Stan name to its overloads, and each overload's function is an attribute of this package
under its `__name__`. The tables' indexes are cached on disk, so a module is imported only when it is used.
"""

import importlib
import marshal
import sys
from pathlib import Path
from typing import Any

from stanlite.library.distributions.distribution import DISTRIBUTIONS
from stanlite.library.lazy_tables import IndexedTable
from stanlite.library.registry import FUNCTIONS, INTERNAL_OVERLOADS, OVERLOADS
from stanlite.utils.cache import compute_package_digest, get_installation_directory, load_or_build

__all__ = ["OVERLOADS"]

_TABLES: tuple[IndexedTable[Any, Any], ...] = (FUNCTIONS, DISTRIBUTIONS, OVERLOADS, INTERNAL_OVERLOADS)


def _build_indexes() -> bytes:
    for path in sorted(Path(__file__).parent.glob("*/[!_]*.py")):  # importing registers the functions
        importlib.import_module(f"{__name__}.{path.parent.name}.{path.stem}")
    return marshal.dumps([table.index for table in _TABLES])


def _load_indexes() -> None:
    key = ("library index", compute_package_digest(), sys.version)
    indexes = marshal.loads(load_or_build(get_installation_directory(), key, _build_indexes))
    for table, index in zip(_TABLES, indexes):
        table.index = index


def __getattr__(name: str) -> Any:
    if name not in FUNCTIONS:
        raise AttributeError(f"the library has no function '{name}'")
    return FUNCTIONS[name]


_load_indexes()
