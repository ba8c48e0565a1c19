"""Reads a program's data from any sources: infers sizes, codes labels, and reports every error."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from stanlite.data import values as checked
from stanlite.data.columns import (
    Column,
    LabelledValues,
    Table,
    get_categories,
    get_row_index,
    to_column,
    to_frame,
    to_objects,
    to_strings,
)
from stanlite.data.order import check_group_order, check_index_order
from stanlite.data.schema import Schema
from stanlite.data.sources import DataInput, load_data
from stanlite.errors import DataError, StanliteError
from stanlite.library.runtime.declarations import VariableSpec, declare_variable

__all__ = ["PLACEHOLDER", "DataInput", "ParsedData", "Schema", "get_headers", "load_data", "read_data"]

PLACEHOLDER = object()
"""A placeholder for a variable whose values are not used. It is read as values that fit the declaration."""

Labels = Mapping[str, list[str]]
"""Maps the name of a size, such as "J", to the labels of its indexes 1, 2, ....

If a data frame was given for the matrix X, "X.columns" maps to its headers.
"""


class ParsedData(NamedTuple):
    values: tuple[Any, ...]
    labels: Labels
    notices: list[str]
    has_nan: bool  # in a real container


def read_data(
    schema: Schema, run: Callable[..., Any], inputs: Mapping[str, Any], labels: Labels
) -> ParsedData:
    """`run(read_variable)` evaluates the declarations in order. `labels` are codings that must be kept."""
    reader = _Reader(schema, inputs, labels)
    try:
        values = run(reader.read_variable)
    except StanliteError:
        if not reader.errors:
            raise
    if reader.errors:
        first, *others = [reader.errors[name] for name in schema.declarations if name in reader.errors]
        first.others = others
        raise first
    reals = (value for value in values if isinstance(value, np.ndarray) and value.dtype.kind == "f")
    has_nan = any(np.isnan(value).any() for value in reals)
    return ParsedData(values, reader.labels, reader.notices, has_nan)


def _normalize_label(label: str) -> str:
    """Remove the differences that are probably typos: case, spacing and final punctuation."""
    characters = (x for x in unicodedata.normalize("NFKC", label) if x.isprintable() or x.isspace())
    return " ".join("".join(characters).casefold().split()).rstrip(".,; ")


def _are_boolean_labels(labels: list[str]) -> bool:
    return {label.casefold() for label in labels} <= {"yes", "no", "y", "n", "t", "f"}


def get_headers(value: Any) -> list[str]:
    """Return the headers of a data frame if they are distinct strings, and otherwise an empty list."""
    names = frame.columns if (frame := to_frame(value)) else []
    return list(names) if all(isinstance(x, str) for x in names) and len(set(names)) == len(names) else []


class _Reader:
    def __init__(self, schema: Schema, inputs: Mapping[str, Any], labels: Labels) -> None:
        self.schema, self.labels = schema, dict(labels)
        self.errors: dict[str, DataError] = {}
        self.failed: set[str] = set()  # they have an error, or their declarations refer to one that has
        self.notices: list[str] = []
        self.columns: dict[str, Column] = {}
        self.placeholders = {name for name in inputs if inputs[name] is PLACEHOLDER}
        self.values = {name: value for name, value in inputs.items() if value is not PLACEHOLDER}
        for name in schema.declarations:
            self._record_errors([name], self._read_cells, name)
        labelled: dict[str, list[str]] = {}  # variables, by the size that counts their labels
        for name in schema.declarations:
            if isinstance(self.values.get(name), LabelledValues):
                labelled.setdefault(schema.counted_by.get(name, name), []).append(name)
        self.label_variables = {name for names in labelled.values() for name in names}
        for size, names in labelled.items():
            self._record_errors(names, self._encode_labels, size, names)
        for size in self.labels:
            for name in schema.get_variables_of_size(size):
                is_numeric = name not in self.failed and name not in labelled.get(size, ())
                if name in self.columns and is_numeric and schema.dims[name][0] == size:
                    self._record_errors([name], self._align_rows, name, self.labels[size])
        row_indexes: dict[str, dict[str, Any]] = {}  # by size, then by variable
        for name in schema.declarations:
            rows = next(iter(schema.dims[name]), None)
            if rows and name in self.values and name not in self.failed and rows not in self.labels:
                other_indexes = row_indexes.setdefault(rows, {})
                self._record_errors([name], self._check_order, name, inputs[name], other_indexes)
        for name in schema.declarations:
            if name not in self.values and name not in self.failed:
                self._infer_size(name)

    def _record_errors(self, names: Collection[str], action: Callable[..., Any], *args: Any) -> Any:
        """Call `action`. If it raises `DataError`, mark `names` as failed and return None."""
        try:
            return action(*args)
        except DataError as error:
            name = next(iter(names))
            error.span = self.schema.declarations[name].span
            self.errors[name] = error
            self.failed.update(names)
            return None

    def _read_cells(self, name: str) -> None:
        type, value = self.schema.declarations[name].declared.type, self.values.get(name)
        is_integer, column = type.kind == "int", value if isinstance(value, Column) else None
        if column is None and type.kind != "tuple" and not type.kind.startswith("complex"):
            column = to_column(name, value, type.rank, is_integer)
            if type.rank == 0 and checked.get_shape(value) == (1,):  # jsonlite writes a scalar as [3]
                self.values[name] = next(iter(to_objects(value)))
        if type.rank == 2 and (names := get_headers(value)):
            self.labels[f"{name}.columns"] = names
        if column is None:
            return
        from stanlite.data.cells import label_numbers, read_column

        self.columns[name] = column
        self.values[name] = values = read_column(name, column, is_integer, type.rank == 0)
        is_vector = type.rank == 1 and isinstance(values, np.ndarray) and values.ndim == 1
        if is_integer and is_vector and (labels := self._get_numeric_labels(name, column)):
            self.values[name] = label_numbers(values, labels)

    def _get_numeric_labels(self, name: str, column: Column) -> list[str] | None:
        """Return the labels that an integer column's numbers spell, or None if they are plain values."""
        from stanlite.data.cells import parse_number

        size = self.schema.counted_by.get(name, name)
        categories, is_ordered = get_categories(column.table.get_cells(column.indexes[0]))
        labels = self.labels.get(size) or (categories if is_ordered else None) or []
        numbers = [number for number in map(parse_number, labels) if number is not None]
        if len(set(numbers)) < len(numbers) or not numbers or numbers == list(range(1, len(labels) + 1)):
            return None
        if size in self.labels:
            return labels
        is_ordinal = self.schema.is_ordinal(name)
        is_ascending = len(numbers) == len(labels) and numbers == sorted(numbers)
        if self.schema.has_bound(name, "lower", 0):  # codes start at 1, so a reordered scale is rejected
            return labels if is_ordinal and not is_ascending else None
        # If the size is in the data, ascending categories are already valid indexes.
        is_index = size != name and not (is_ascending and size in self.values)
        return labels if is_ordinal or is_index else None

    def _encode_labels(self, size: str, names: list[str]) -> None:
        from stanlite.data.cells import merge_labels, parse_number

        columns = [self.values[name] for name in names]
        labels = self.labels.get(size)
        if not labels:
            labels = merge_labels(columns)
            is_ordered = any(column.is_ordered for column in columns)
            is_scale = any(map(self.schema.is_ordinal, names)) or None not in map(parse_number, labels)
            if not (is_ordered and is_scale):  # a table of groups must not reorder the points of a scale
                labels = self._find_label_order(size, labels, is_ordered) or labels
        codes = {label: code for code, label in enumerate(labels, 1)}
        if len(spellings := {_normalize_label(label): label for label in labels}) < len(labels):
            duplicate = next(label for label in labels if label not in spellings.values())
            raise DataError(
                f"'{names[0]}' has the label {duplicate!r} in two spellings", hint="make them the same"
            )
        for name, column in zip(names, columns):
            self._check_encodable(name, column, size, labels)
            used = [column.labels[index] for index in np.unique(column.indexes)]
            if unseen := [label for label in used if label not in codes]:
                raise DataError(
                    f"'{name}' has the unseen label {unseen[0]!r}",
                    hint=f"the labels are {', '.join(labels):.200}",
                )
            self.values[name] = np.array([codes.get(x, 0) for x in column.labels], np.int64)[column.indexes]
        is_size_given = size in self.values and size not in names and np.ndim(self.values[size]) == 0
        if is_size_given and self.values[size] != len(labels):
            raise DataError(
                f"'{names[0]}' has {len(labels)} labels, but {size} is given as {self.values[size]}",
                hint=f"leave {size} out",
            )
        if size not in self.labels and not self.schema.is_output_size(size):
            coding = ", ".join(f"{label} = {code}" for label, code in codes.items())
            self.notices.append(f"the labels of {size} are coded as {coding:.200}")
        self.labels[size] = labels

    def _check_encodable(self, name: str, column: LabelledValues, size: str, labels: list[str]) -> None:
        schema, example = self.schema, f"labels such as {labels[0]!r}"
        is_zero_based = schema.has_bound(name, "lower", 0)
        may_be_zero = size == name and (is_zero_based or schema.has_no_lower_bound(name))
        is_binary = is_zero_based and schema.has_bound(name, "upper", 1)
        if is_binary or (may_be_zero and _are_boolean_labels(labels)):
            hint = "write 0 and 1, or false and true"
            raise DataError(f"'{name}' must be 0 or 1, but has {example}", hint=hint)
        if is_zero_based:
            hint = "labels are coded from 1, so declare it with lower=1"
            raise DataError(f"'{name}' counts from 0, but has {example}", hint=hint)
        if size not in self.labels and not column.is_ordered and schema.is_ordinal(name):
            hint = "write them as 1, 2, ..., or use a categorical column that lists them in order"
            raise DataError(f"'{name}' is ordinal, but has unordered {example}", hint=hint)

    def _iterate_keys(self, table: Table, labels: list[str]) -> Iterator[list[str]]:
        """Yield, as strings, the columns of `table` that may hold `labels`: all but numeric variables."""
        numeric = {
            index
            for name, column in self.columns.items()
            if column.table.get_cells is table.get_cells and name not in self.label_variables
            for index in column.indexes
        }
        yield from (to_strings(table.get_cells(x)) for x in range(table.column_count) if x not in numeric)
        if table.row_index is not None and sorted(keys := to_strings(table.row_index)) == sorted(labels):
            yield keys

    def _find_label_order(self, size: str, labels: list[str], is_ordered: bool) -> list[str] | None:
        """If other data have one element per label, return the labels in the order of their table."""
        names = [
            x for x in self.schema.get_variables_of_size(size) if x in self.values and x not in self.failed
        ]
        for table in (self.columns[name].table for name in names if name in self.columns):
            for keys in self._iterate_keys(table, labels):
                if len(set(keys)) == len(keys) and set(labels) <= set(keys):
                    return keys
        if names and not is_ordered:
            hint = f"give '{names[0]}' in a table with a column of the labels, or use a categorical column"
            raise DataError(f"cannot match the elements of '{names[0]}' to the labels of {size}", hint=hint)
        return None

    def _align_rows(self, name: str, labels: list[str]) -> None:
        """Put a variable's rows in the order of `labels`, if its table has a column of them."""
        column = self.columns[name]
        table, known = column.table, set(labels)
        candidates = [
            x for x in self._iterate_keys(table, labels) if 2 * len(known.intersection(x)) > len(set(x))
        ]
        complete = [keys for keys in candidates if sorted(keys) == sorted(labels)]
        if candidates and not complete:
            hint = f"list each of these once: {', '.join(labels):.200}"
            raise DataError(f"{table.origin} does not give '{name}' for just the known labels", hint=hint)
        if complete and labels not in complete:
            rows = {label: row for row, label in enumerate(complete[0])}
            order, values = [rows[label] for label in labels], self.values[name]
            self.values[name] = [values[row] for row in order] if isinstance(values, list) else values[order]
            self.columns[name] = column._replace(
                table=table._replace(describe_row=lambda row: table.describe_row(order[row]))
            )

    def _check_order(self, name: str, source: Any, other_indexes: dict[str, Any]) -> None:
        column = self.columns.get(name)
        row_index = column.table.row_index if column else get_row_index(source)
        has_keys = column or row_index is not None
        if has_keys and self.schema.dims[name][0] in self.schema.counted_by.values():
            check_group_order(name, row_index, column, self.columns.values())
        if row_index is not None:
            check_index_order(name, row_index, other_indexes)
            other_indexes[name] = row_index

    def _infer_size(self, size: str) -> None:
        """Take `size` from the first variable that has it. The others are then checked against that."""
        if size in self.labels:
            self.values[size] = len(self.labels[size])
            return
        names = [name for name in self.schema.get_variables_of_size(size) if name in self.values]
        for name in [name for name in names if name not in self.failed]:
            shape, axis = checked.get_shape(self.values[name]), self.schema.dims[name].index(size)
            if axis < len(shape):
                self.values[size] = shape[axis]
                return
        coded = [name for name in self.columns if self.schema.counted_by.get(name) == size]
        coded = [name for name in coded if not isinstance(self.values[name], list)]
        if self.failed.intersection(names + coded):
            self.failed.add(size)
        elif coded and self.schema.is_integer_scalar(size):
            self.values[size] = largest = max(np.max(self.values[name], initial=0) for name in coded)
            self.notices.append(
                f"{size} is not given, so it is taken as {largest:g}, the largest of {coded[0]}"
            )

    def read_variable(self, spec: VariableSpec) -> Any:
        """Return the variable's value, or an empty one if it failed, so that later ones are still checked."""
        name = spec.name
        if self.schema.mentions[name] & self.failed:
            self.failed.add(name)
        value = None if name in self.failed else self._record_errors([name], self._read_checked, spec)
        if name not in self.failed:
            return value
        if spec.keyword == "int" and not spec.shape:
            return 0
        return declare_variable(spec._replace(shape=(0,) * len(spec.shape), members=()))

    def _read_checked(self, spec: VariableSpec) -> Any:
        if spec.name in self.placeholders:
            return checked.make_placeholder(spec)
        try:
            return checked.read_variable(self.values, spec)
        except DataError as error:
            if spec.name in self.columns and isinstance(error, checked.ElementError) and error.index:
                table = self.columns[spec.name].table
                error.message += f" ({table.origin}, {table.describe_row(error.index[0])})"
            raise
