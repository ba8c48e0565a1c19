"""Selects rows of a program's data, along every axis that has a given size."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from stanlite.evaluation.probe import Arrays
from stanlite.frontend.syntax import (
    Declaration,
    Expression,
    Literal,
    Program,
    SizedType,
    Variable,
    get_referenced_names,
)
from stanlite.frontend.types import INT

SAMPLE_SIZE = 12


def _list_axes(
    name: str, declared: SizedType, outer: tuple[Expression, ...]
) -> Iterator[tuple[str, tuple[Expression, ...]]]:
    axes = (*outer, *declared.dimensions, *declared.sizes)
    yield name, axes
    for position, member in enumerate(declared.members, 1):
        yield from _list_axes(f"{name}.{position}", member, axes)


class RowLayout:
    """The sizes along each axis of a program's variables.

    A size is the name of an integer in the data block, or the digits of a literal. An axis such as `2 * J`
    has the size J, and a block of consecutive elements for each row.
    """

    def __init__(self, program: Program) -> None:
        statements = (
            *program.data,
            *program.transformed_data,
            *program.parameters,
            *program.transformed_parameters,
            *program.generated_quantities,
        )
        self.declarations = {node.name: node for node in statements if isinstance(node, Declaration)}
        self.integers = [node.name for node in program.data if node.declared.type == INT]
        self.sizes: dict[str, list[set[str]]] = {}
        for node in self.declarations.values():
            for name, axes in _list_axes(node.name, node.declared, ()):
                self.sizes[name] = list(map(self._resolve_sizes, axes))
        self._merged: dict[str, str] = {}
        self._parameter_sizes = self.collect_sizes(node.name for node in program.parameters)

    def _resolve_sizes(self, axis: Expression) -> set[str]:
        if isinstance(axis, Literal):
            return {str(axis.value)}
        if isinstance(axis, Variable) and axis.name in self.integers:
            return {axis.name}
        sizes: set[str] = set()
        for name in get_referenced_names(axis):
            if name in self.integers:
                sizes.add(name)
            elif self.sizes[name]:  # as in size(x)
                sizes |= set() if getattr(axis, "name", "") == "cols" else self.sizes[name][0]
            elif value := self.declarations[name].value:  # an integer in transformed data
                sizes |= self._resolve_sizes(value) if name not in get_referenced_names(value) else set()
        return sizes

    def merge_size(self, other: str, size: str) -> None:
        """Treat the integer `other` as a second name for `size`."""
        self._merged[other] = size
        for axis in (axis for axes in self.sizes.values() for axis in axes if other in axis):
            axis.remove(other)
            axis.add(size)

    def collect_sizes(self, names: Iterable[str]) -> set[str]:
        """Return the sizes of some variables and of their members."""
        names = set(names)
        leaves = (axes for name, axes in self.sizes.items() if name.partition(".")[0] in names)
        return {size for axes in leaves for axis in axes for size in axis}

    def list_sizes(self, name: str) -> list[str]:
        return [size for axis in self.sizes[name] for size in sorted(axis)]

    def is_resizable(self, size: str) -> bool:
        return size in self.integers and size not in self._parameter_sizes

    def find_axes(self, name: str, size: str) -> list[int]:
        return [axis for axis, sizes in enumerate(self.sizes[name]) if size in sizes]

    def count_rows(self, data: Mapping[str, np.ndarray], size: str) -> int:
        return int(data[size]) if size in self.integers else int(size)

    def take_rows(
        self, name: str, values: np.ndarray, size: str, row_count: int, rows: np.ndarray
    ) -> np.ndarray:
        """Return the `rows` of a variable that has `row_count`. `values` may have extra leading axes."""
        for axis in self.find_axes(name, size):
            axis -= len(self.sizes[name])
            block, remainder = divmod(values.shape[axis], row_count)
            if not remainder:
                values = values.take((rows[:, None] * block + np.arange(block)).ravel(), axis)
        return values

    def select_rows(self, data: Mapping[str, np.ndarray], size: str, rows: np.ndarray) -> Arrays:
        """Return the data with only `rows`, which count from 0 and may repeat."""
        row_count = self.count_rows(data, size)
        selected = {
            name: self.take_rows(name, values, size, row_count, rows) for name, values in data.items()
        }
        return selected | self.assign_size(size, len(rows))

    def assign_size(self, size: str, row_count: int) -> Arrays:
        """Return the value `row_count` for each integer that stands for `size`."""
        names = [name for name in self.integers if self._merged.get(name, name) == size]
        return dict.fromkeys(names, np.asarray(row_count))

    def find_extreme_rows(self, data: Mapping[str, np.ndarray], size: str, row_count: int) -> list[int]:
        """Return the rows where each variable with that size is least and greatest."""
        rows = []
        for name, values in data.items():
            if (axes := self.find_axes(name, size)) and values.shape[axes[0]] == row_count and values.size:
                totals = np.moveaxis(values.real, axes[0], 0).reshape(row_count, -1).sum(axis=1)
                rows += [int(totals.argmin()), int(totals.argmax())]
        return list(dict.fromkeys(rows))


def sample_rows(row_count: int) -> np.ndarray:
    """Return a fixed, sorted sample of at most half of the rows, rounded up."""
    count = min(SAMPLE_SIZE, math.ceil(row_count / 2))
    return np.sort(np.random.default_rng(0).choice(row_count, count, replace=False))


def resample_rows(row_count: int) -> np.ndarray:
    """`row_count` rows in a fixed random order, of which a third are copies that replace others."""
    order = np.random.default_rng(0).permutation(row_count)
    return np.resize(order[: max(1, 2 * row_count // 3)], row_count)
