"""The entry point of predictions. It gives new rows the fitted data's statistics, and any new levels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stanlite import data as reader
from stanlite.analysis.slicing import find_read_names
from stanlite.errors import DataError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.probe import try_evaluate
from stanlite.evaluation.translation import ProgramTransform
from stanlite.frontend.queries import find_size_variables, get_declarations
from stanlite.results.draws import Draws
from stanlite.results.predictions.generate import predict
from stanlite.results.predictions.new_data import restore_fitted_model
from stanlite.results.predictions.new_sizes import read_values, select_leading
from stanlite.transforms.pointwise import derive_predictive
from stanlite.transforms.statistics import (
    FITTED_SUFFIX,
    derive_fixed_statistics,
    derive_recorded_statistics,
    find_sources,
)


def _bind_transform(model: BoundModel, derive: ProgramTransform, values: Mapping[str, Any]) -> BoundModel:
    """Return `model` transformed by `derive`, with the additional data `values`."""
    recipe = model.recipe
    transforms = (*recipe.transforms, derive.__name__)
    return BoundModel.from_recipe(recipe._replace(data={**recipe.data, **values}, transforms=transforms))


def _keeps_fitted_values(model: BoundModel, name: str, value: Any, is_extensible: bool) -> bool:
    """Return whether the new `value` of `name` is its fitted one or, if `is_extensible`, begins with that."""
    fitted = model.recipe.data[name]
    try:
        values = np.asarray(read_values(model.schema, name, value), float)
    except (TypeError, ValueError, DataError):  # the data reader reports any invalid value
        return False
    if is_extensible and values.ndim == fitted.ndim:
        values = select_leading(values, fitted.shape)
    return np.array_equal(values, fitted, equal_nan=True)


def _can_fix_statistics(model: BoundModel, changed: Mapping[str, Any]) -> bool:
    """Return whether the model uses a statistic of the `changed` data, and new rows should reuse it.

    Each changed source must have the rows of every outcome, or be a table of groups that only gains levels,
    and the model must read it directly too. Otherwise its new values would be ignored.
    """
    schema = model.schema
    recorded, fixed = derive_recorded_statistics(schema.program), derive_fixed_statistics(schema.program)
    used = find_read_names((fixed.transformed_parameters, fixed.model))
    predictors = find_sources(fixed, used)
    names = [name.removesuffix(FITTED_SUFFIX) for name in predictors if name.endswith(FITTED_SUFFIX)]
    sources = find_sources(recorded, names).intersection(changed) - find_size_variables(schema.program)
    outcome_sizes = [schema.dims[name][:1] for name in model.observed]

    def is_used(name: str) -> bool:
        size = schema.dims[name][:1]
        if size and all(size == other for other in outcome_sizes):
            return name in predictors
        is_extensible = name in predictors and not set(size).isdisjoint(schema.counted_by.values())
        return _keeps_fitted_values(model, name, changed[name], is_extensible)

    return bool(sources) and all(map(is_used, sources))


def _fix_statistics(fitted: BoundModel, model: BoundModel) -> tuple[BoundModel, BoundModel] | None:
    """Return both models with the statistics of `fitted`, or None unless that reproduces its values."""

    def bind_statistics() -> tuple[BoundModel, dict[str, np.ndarray]]:
        arrays = _bind_transform(fitted, derive_recorded_statistics, {}).create_probe().dataset.arrays
        values = {
            node.name: arrays[node.name.removesuffix(FITTED_SUFFIX)]
            for node in derive_fixed_statistics(written.program).data
            if node.name.endswith(FITTED_SUFFIX)
        }
        return _bind_transform(fitted, derive_fixed_statistics, values), values

    # The names of statistics have offsets in the text, whose includes a recipe has expanded.
    written = BoundModel.from_recipe(fitted.recipe).schema
    if not (result := try_evaluate(bind_statistics)):
        return None
    fixed, statistics = result
    row_counts = {length for values in fitted.observed.values() for length in values.shape}
    if any(row_counts.intersection(values.shape) for values in statistics.values()):
        return None  # such an axis may be that of the rows, under another size
    expected, actual = (x.create_probe().dataset.arrays for x in (fitted, fixed))
    names = (node.name for node in get_declarations(written.program.transformed_data))
    # Random transformed data differ if a statistic consumed random numbers.
    if any(not np.allclose(actual[x], expected[x], 1e-12, 0, True) for x in names if x in expected):
        return None
    return fixed, fixed if model is fitted else _bind_transform(model, derive_fixed_statistics, statistics)


def _replace_model(fit: Draws, model: BoundModel) -> Draws:
    return Draws(fit.groups["draws"], fit.groups["stats"], fit.info, fit.groups["sampler"], model)


def predict_outcomes(
    model: BoundModel, fit: Draws, data: reader.DataInput, seed: int | None, allow_new_levels: bool
) -> Draws:
    """Return the result of `predict`. Centres and scales keep the values that they had in `fit`."""
    derive_predictive(model.schema.program)  # its errors are more specific than those of later steps
    fitted, model = restore_fitted_model(model, fit)
    if allow_new_levels and model is not fitted:
        hint = "call fit.predict(data, allow_new_levels=True), with the new rows as data"
        raise DataError("allow_new_levels requires the model to have the fitted data", hint=hint)
    if data is None and model is fitted:
        return predict(model, fit, seed=seed)
    loaded = None if data is None else reader.load_data(data, model.schema.declarations)
    old, new = fitted.recipe.data, {**model.recipe.data, **(loaded or {})}
    changed = {
        name: new[name] for name in old.keys() & new.keys() if not np.array_equal(old[name], new[name])
    }
    if _can_fix_statistics(fitted, changed):
        fitted, model = _fix_statistics(fitted, model) or (fitted, model)
    fit = _replace_model(fit, fitted)
    if allow_new_levels and loaded is not None:
        from stanlite.results.predictions.new_levels import predict_new_levels

        return predict_new_levels(fit, loaded, seed)
    return predict(model, fit, loaded, seed=seed)
