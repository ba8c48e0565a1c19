"""Binds the fitted rows to the larger sizes that new data give to the parameters."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from stanlite import data as reader
from stanlite.analysis.masks import MASK_SUFFIX
from stanlite.analysis.new_data import find_outcome_only_data, find_predictors
from stanlite.analysis.observations import make_derivation_error
from stanlite.data.cells import label_numbers, parse_number, read_column
from stanlite.data.columns import Column, LabelledValues, to_column
from stanlite.data.values import get_shape
from stanlite.errors import DataError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.frontend.syntax import get_referenced_names
from stanlite.transforms.factor_code import get_axis_sizes
from stanlite.transforms.statistics import FITTED_SUFFIX


def select_leading(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the part of `values` that has `shape` and starts at its first element."""
    return values[tuple(map(slice, shape))]


def read_values(schema: reader.Schema, name: str, value: Any) -> Any:
    """Return the `value` of the variable `name`, with a column parsed into numbers or labels."""
    type = schema.declarations[name].declared.type
    column = value if isinstance(value, Column) else to_column(name, value, type.rank, type.is_discrete)
    return read_column(name, column, type.is_discrete, type.rank == 0) if column else value


def _extend_labels(labels: list[str], columns: Collection[Any]) -> list[str]:
    """Return `labels`, followed by those that only `columns` use."""
    numbers = [number for number in map(parse_number, labels) if number is not None]
    extended = dict.fromkeys(labels)
    for values in columns:
        if isinstance(values, np.ndarray) and numbers and numbers != list(range(1, len(labels) + 1)):
            values = label_numbers(values, labels)
        if isinstance(values, LabelledValues):
            extended |= dict.fromkeys(values.labels[index] for index in np.unique(values.indexes))
    return list(extended)


def _find_largest_integer(values: Any) -> int:
    """Return the largest finite number in `values`, or 0. The data reader reports any invalid value."""
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError):
        return 0
    return int(numbers[np.isfinite(numbers)].max(initial=0))


def _find_new_sizes(
    model: BoundModel, data: Mapping[str, Any]
) -> tuple[dict[str, int], dict[str, list[str]]]:
    """Return the sizes of parameters that `data` increase, and all the labels."""
    schema, labels, counts = model.schema, dict(model.info.labels), dict[str, int]()
    axes = tuple(get_axis_sizes(node.declared) for node in schema.program.parameters)
    for size in filter(schema.is_integer_scalar, sorted(get_referenced_names(axes))):
        indexes = [name for name in data if schema.counted_by.get(name) == size]
        columns = [read_values(schema, name, data[name]) for name in indexes]
        if size in labels:
            labels[size] = _extend_labels(labels[size], columns)
            count = len(labels[size])
        elif size in data:
            count = _find_largest_integer(read_values(schema, size, data[size]))
        else:
            count = max(map(_find_largest_integer, columns), default=0)
            for name in data.keys() & schema.get_variables_of_size(size):
                values = read_values(schema, name, data[name])
                shape = get_shape(values.indexes if isinstance(values, LabelledValues) else values)
                count = max(count, 0, *shape[schema.dims[name].index(size) :][:1])
        if count > model.recipe.data[size]:
            counts[size] = count
    return counts, labels


def _bind_sizes(
    model: BoundModel, data: Mapping[str, Any], counts: Mapping[str, int], labels: Mapping[str, list[str]]
) -> BoundModel:
    """Return `model` with the sizes `counts`. Outcomes are padded, and other variables come from `data`."""
    schema, old, outcomes = model.schema, model.recipe.data, _find_outcomes(model)
    inputs: dict[str, Any] = {**old, **counts}
    for name in schema.declarations:
        if not (sizes := [size for size in schema.dims[name] if size and size in counts]):
            continue
        if name in outcomes or name.endswith(MASK_SUFFIX):
            widths = [(0, counts.get(x or "", n) - n) for x, n in zip(schema.dims[name], old[name].shape)]
            inputs[name] = np.pad(old[name], widths, "edge" if name in outcomes else "constant")
        elif name.endswith(FITTED_SUFFIX):
            reason = f"this statistic of the fitted rows has no value for the new levels of {sizes[0]}"
            hint = "compute it outside the program, and pass it in as data"
            raise make_derivation_error(reason, schema.declarations[name].span, hint)
        elif name in data:
            inputs[name] = data[name]
        else:
            raise DataError(
                f"the new data increase {sizes[0]} to {counts[sizes[0]]}, but do not give '{name}'",
                hint="give it for the fitted elements and then the new ones",
            )
    return model.rebind_data(inputs, labels)


def _find_outcomes(model: BoundModel) -> set[str]:
    return {*model.observed, *find_outcome_only_data(model.schema.program)} & model.schema.declarations.keys()


def bind_new_sizes(model: BoundModel, data: Mapping[str, Any]) -> tuple[BoundModel, set[str]]:
    """Return `model` with the levels and times that `data` add, and the outcomes that this has padded.

    New rows that do not begin with the fitted ones replace those, and so add nothing.
    """
    schema, old, outcomes = model.schema, model.recipe.data, _find_outcomes(model)
    counts, labels = _find_new_sizes(model, data)
    while counts:
        extended = _bind_sizes(model, data, counts, labels)
        altered = [
            name
            for name, values in extended.recipe.data.items()
            if values.ndim and not np.array_equal(select_leading(values, old[name].shape), old[name], True)
        ]
        if not altered:
            padded = {name for name in outcomes if counts.keys() & set(schema.dims[name])}
            for name in sorted(padded & find_predictors(schema.program)):
                reason = (
                    f"the distributions depend on '{name}' itself, so a forecast must start from its values"
                )
                hint = f"append missing values to '{name}', and fit again"
                raise make_derivation_error(reason, schema.declarations[name].span, hint)
            return extended, padded
        row_sizes = {size for name in outcomes for size in schema.dims[name]}
        if not (replaced := [x for x in schema.dims[altered[0]] if x in counts and x in row_sizes]):
            hint = "give its fitted values, and then those of the new levels"
            raise DataError(f"the new data change '{altered[0]}' for levels that were fitted", hint=hint)
        del counts[replaced[0]]
    return model, set()
