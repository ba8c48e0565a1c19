"""Tables and their columns, with one interface to pandas, Polars, Arrow and NumPy containers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Table(NamedTuple):
    origin: str
    column_count: int
    get_cells: Callable[[int], Any]  # by column index
    describe_row: Callable[[int], str]  # such as "line 3", by row index
    has_decimal_commas: bool = False  # in some number, or as the likely decimal separator
    has_semicolons: bool = False  # as the delimiter, which suggests decimal commas
    has_certain_decimal_comma: bool = False  # so a point may be a thousands separator
    row_index: Any = None


class Column(NamedTuple):
    """A variable's cells: one column of `table`, or several that form a matrix."""

    table: Table
    indexes: Sequence[int]
    is_matrix: bool = False


class LoadedData(dict[str, Any]):
    """Values by name. `unmatched` lists the table headers and the keys that matched no variable."""

    unmatched: Sequence[str] = ()


class LabelledValues(NamedTuple):
    """Labels given for an integer variable. `indexes` has each element's index in `labels`."""

    labels: list[str]
    indexes: np.ndarray
    is_ordered: bool  # whether the source defines the order of `labels`


class Series:
    """A named vector or a factor from a file. It has the part of pandas' interface that is read here."""

    def __init__(
        self,
        values: np.ndarray,
        index: Any = None,
        categories: list[Any] | None = None,
        ordered: bool = False,
    ) -> None:
        self.values, self.index, self.categories, self.ordered = values, index, categories, ordered

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


class Frame:
    """A data frame or a matrix with named axes. `series` has the cells under each header in `columns`."""

    def __init__(
        self, columns: list[Any], series: list[Any], index: Any = None, is_matrix: bool = False
    ) -> None:
        self.columns, self.series, self.index = columns, series, index
        self.is_matrix = is_matrix  # an R matrix, whose column names are not variable names

    @property
    def shape(self) -> tuple[int, int]:
        return len(to_array(self.series[0])) if self.series else 0, len(self.series)

    def __getitem__(self, headers: list[Any]) -> "Frame":
        return Frame(headers, [self.series[self.columns.index(header)] for header in headers], self.index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array([to_array(series) for series in self.series], dtype).T


def to_frame(value: Any) -> Frame | None:
    """Adapt a pandas or Polars frame, an Arrow table or a structured array. Return None for other values."""
    if isinstance(value, Frame):
        return value
    if isinstance(value, np.ndarray):
        fields = list(value.dtype.names or ())
        return Frame(fields, [np.atleast_1d(value)[field] for field in fields]) if fields else None
    if not hasattr(type(value), "columns"):
        return None
    if hasattr(type(value), "column_names"):
        return Frame(value.column_names, value.columns)
    value = value.collect() if type(value).__name__ == "LazyFrame" else value
    headers = list(value.columns)
    if hasattr(type(value), "items"):  # pandas, whose headers may repeat
        return Frame(headers, [series for _, series in value.items()], get_row_index(value))
    return Frame(headers, [value[header] for header in headers])


def get_row_index(value: Any) -> Any:
    """Return the index of a series or frame, or None."""
    index = getattr(value, "index", None)
    return index if hasattr(index, "dtype") else None


def to_table(frame: Frame, origin: str, row_noun: str = "row") -> Table:
    """An index of strings becomes an extra column, so that rows can be matched by label."""
    has_text_index = frame.index is not None and isinstance(next(iter(frame.index), None), str)
    series = [*frame.series, frame.index] if has_text_index else frame.series
    return Table(
        origin, len(series), series.__getitem__, lambda row: f"{row_noun} {row + 1}", row_index=frame.index
    )


def to_column(name: str, value: Any, rank: int, allow_labels: bool) -> Column | None:
    """Wrap a series or a list of labels (`rank` 1), or a frame (`rank` 2). Return None for other values."""
    if rank == 2 and (frame := to_frame(value)) and frame.series:
        return Column(to_table(frame, f"'{name}'"), range(len(frame.series)), is_matrix=True)
    is_sequence = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) == 1
    is_series = hasattr(value, "to_pylist") or (
        is_sequence and (isinstance(value, Series) or hasattr(value, "to_list") or hasattr(value, "codes"))
    )
    if rank == 1 and (
        is_series or (is_sequence and allow_labels and isinstance(next(iter(value), None), str | bytes))
    ):
        return Column(to_table(Frame([name], [value], get_row_index(value)), f"'{name}'", "element"), [0])
    return None


def to_objects(value: Any) -> Any:
    """Convert an array or series to nested lists, in which a null stays distinct from NaN."""
    if (frame := to_frame(value)) is not None:
        return [list(row) for row in zip(*map(to_objects, frame.series))]
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if isinstance(value, np.ndarray) or not hasattr(value, "__array__"):
        return value.tolist() if isinstance(value, np.ndarray) else value
    if hasattr(value, "isna") and not isinstance(value.dtype, np.dtype):  # a pandas extension type
        return np.ma.array(np.asarray(value.astype(object)), mask=np.asarray(value.isna())).tolist()
    return value.to_list() if hasattr(value, "to_list") else np.asarray(value).tolist()


def to_strings(series: Any) -> list[str]:
    """Spell a column's cells as labels, with 2.0 as "2"."""
    return [f"{x:.15g}" if isinstance(x, float) else str(x).strip() for x in to_array(series).tolist()]


def to_array(series: Any) -> np.ndarray:
    """Convert one column to an array. Nulls become None, and dates become strings."""
    if isinstance(series, list | tuple):
        return np.fromiter(series, object, len(series))
    values = np.asarray(series)
    kind = values.dtype.kind
    if kind in "mMS":
        values = np.strings.decode(values, errors="replace") if kind == "S" else values.astype(str)
    if (mask := getattr(series, "_mask", None)) is not None and mask.any():
        return to_array(np.ma.array(values, mask=mask).tolist())
    is_numpy_backed = isinstance(getattr(series, "dtype", None), np.dtype)
    if getattr(series, "null_count", 0) and hasattr(series, "to_pylist"):
        return to_array(series.to_pylist())
    if not is_numpy_backed and (
        np.isnan(values).any() if kind == "f" else kind == "O" and hasattr(series, "categories")
    ):
        return to_array(to_objects(series))
    return values


def get_categories(series: Any) -> tuple[list[str] | None, bool]:
    """Return the categories of a categorical column, or None, and whether they are declared ordered."""
    dtype = getattr(series, "dtype", None)
    categories, is_ordered = None, False
    if isinstance(series, Series):
        categories, is_ordered = series.categories, series.ordered
    elif dtype is not None and type(dtype).__name__ in ("CategoricalDtype", "Enum"):  # pandas, Polars
        categories, is_ordered = dtype.categories, getattr(dtype, "ordered", True)
    elif hasattr(series, "to_pylist") and hasattr(series.type, "ordered"):  # an Arrow dictionary
        array = series.combine_chunks() if hasattr(series, "chunks") else series
        categories, is_ordered = array.dictionary.to_pylist(), series.type.ordered
    return None if categories is None else [str(category).strip() for category in categories], is_ordered
