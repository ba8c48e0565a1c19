"""The data that a plot draws against or groups by, and the replicates that it compares with them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stanlite.errors import StanliteError
from stanlite.results.blocks import thin_range
from stanlite.results.draws import Draws
from stanlite.results.pointwise import compute_replicates
from stanlite.results.summary import get_entry


class DataColumn(NamedTuple):
    name: str
    values: np.ndarray  # a missing value is NaN
    levels: Sequence[str] | None = None  # the text of the codes 1, 2, ...


def _read_variable(fit: Draws, name: str) -> DataColumn:
    """Return the data variable `name`, or the matrix column that it names, as in "X[2]" or "X[age]"."""
    variable, _, index = name.removesuffix("]").partition("[")
    model = fit.bound_model
    data = {key: x for key, x in model.recipe.data.items() if key not in fit.info.unobserved} | fit.observed
    values = np.asarray(get_entry(data, variable, "data variable"))
    if variable in model.missing:
        values = np.where(model.missing[variable], np.nan, values)
    if not index:
        return DataColumn(name, values, fit.labels.get(model.schema.counted_by.get(variable, variable)))
    columns = {str(number): x for number, x in enumerate(values.T if values.ndim == 2 else (), 1)}
    columns |= dict(zip(fit.info.labels.get(f"{variable}.columns", ()), list(columns.values())))
    return DataColumn(name, get_entry(columns, index, f"column of '{variable}' called"))


def read_column(fit: Draws, option: str, source: str | ArrayLike, shape: tuple[int, ...]) -> DataColumn:
    """Return `source`, a name in the data or an array, which must have `shape`. Text becomes codes."""
    if isinstance(source, str):
        column = _read_variable(fit, source)
    else:
        column = DataColumn(str(getattr(source, "name", None) or option), np.asarray(source))
    if column.values.shape != shape:
        raise StanliteError(
            f"{option} must have the size {shape} of the plotted variable, but '{column.name}' has "
            f"{column.values.shape}"
        )
    if column.values.dtype.kind in "biufM":
        return column
    levels, codes = np.unique(column.values.astype(str), return_inverse=True)
    return column._replace(values=codes + 1, levels=levels.tolist())


def split_groups(
    fit: Draws, title: str, by: str | ArrayLike | None, shape: tuple[int, ...]
) -> list[tuple[str, np.ndarray]]:
    """Return a title and the indexes of the elements for each distinct value of `by`.

    `by` has one value for each element of a variable of `shape`, or for each index of its first axis.
    """
    indexes = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if by is None:
        return [(title, indexes.ravel())]
    try:
        column = read_column(fit, "by", by, shape[:1])
    except StanliteError:
        column = read_column(fit, "by", by, shape)
    values, codes, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    rows = indexes.reshape(codes.size, -1)[np.argsort(codes, axis=None, kind="stable")]
    texts = [_format_value(value, column.levels) for value in values]
    parts = np.split(rows, counts.cumsum()[:-1])
    return [(f"{title}, {column.name} = {text}", part.ravel()) for text, part in zip(texts, parts)]


def _format_value(value: np.generic, levels: Sequence[str] | None) -> str:
    if np.isnan(value.item()):
        return "missing"
    return levels[int(value.item()) - 1] if levels else str(value).removesuffix(".0")


def sample_replicates(fit: Draws, max_values: int, min_count: int) -> Mapping[str, np.ndarray]:
    """Return replicates, as (draws, *shape), at evenly spaced draws: about `max_values` numbers in all."""
    size = max(sum(map(np.size, fit.observed.values())), 1)
    rows = thin_range(fit.num_draws, -(-max(max_values // size, min_count) // fit.chains))
    subset = fit.select_draws(rows)
    count = subset.chains * subset.num_draws
    return {name: x.reshape(count, *x.shape[2:]) for name, x in compute_replicates(subset).items()}
