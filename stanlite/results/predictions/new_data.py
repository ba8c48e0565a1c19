"""Binds a model to new data in a way that preserves the meaning of a fit's parameters."""

import difflib
import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from stanlite import data as reader
from stanlite.analysis.masks import MASK_SUFFIX, find_imputed_names
from stanlite.data.columns import to_frame
from stanlite.errors import DataError, SamplingError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.frontend.syntax import Call, Program, walk_tree
from stanlite.results.draws import Draws
from stanlite.transforms.statistics import FITTED_SUFFIX
from stanlite.utils.logs import log_warnings


def _collect_labels(model: BoundModel, fit: Draws) -> dict[str, list[str]]:
    """Return the labels of `fit`, also under the names that `model` gives to the sizes of its parameters."""
    if not isinstance(fit, Draws):
        raise SamplingError(f"expected a fit, not {fit!r:.40}", hint="stanlite.load opens a stored run")
    pairs = [zip(model.schema.dims[name], fit.get_axis_labels(name)) for name in model.info.parameters]
    return {**fit.labels, **{size: labels for axes in pairs for size, labels in axes if size and labels}}


def _check_labels(model: BoundModel, fit: Draws) -> dict[str, list[str]]:
    """Return the labels of `fit`. Raise DataError if `model` labels the axis of a parameter differently."""
    labels, current = _collect_labels(model, fit), model.info.labels
    for name in model.info.parameters:
        for size in (size for size in model.schema.dims[name] if size in current and size in labels):
            if current[size] != labels[size]:
                hint = f"make the model with labels={ {size: labels[size]}!r:.200}"
                raise DataError(f"the elements of '{name}' have other labels here than in the fit", hint=hint)
    return labels


def _check_imputed_values(model: BoundModel, fit: Draws) -> None:
    """Raise DataError if `model` would take the draws of missing values in `fit` for those of other data."""
    fitted, current = fit.recipe.data if fit.recipe else {}, model.recipe.data
    for name in find_imputed_names(model.schema.program):
        keys = (name, name + MASK_SUFFIX)
        if not all(key in fitted and np.array_equal(fitted[key], current[key]) for key in keys):
            message = (
                f"the missing values of '{name}' are parameters, which the fit has only for its own data"
            )
            raise DataError(message, hint="fit the model again, with the new rows among its data")


def restore_fitted_model(model: BoundModel, fit: Draws) -> tuple[BoundModel, BoundModel]:
    """Return `model` with the data that `fit` used, and with its own data.

    Both have the fit's seed of transformed data. They are one object if the data are the same, or if `fit`
    is of another program.
    """
    _check_labels(model, fit)
    recipe, current = fit.recipe, model.recipe
    _check_imputed_values(model, fit)
    if recipe is None or recipe.text != current.text:
        return model, model
    if recipe.seed != current.seed and _has_random_data(model.program):
        model = model.rebind_data(current.data, current.labels, recipe.seed)
    if recipe.data.keys() == current.data.keys() and all(
        np.array_equal(recipe.data[name], values, equal_nan=True) for name, values in current.data.items()
    ):
        return model, model
    return model.rebind_data(recipe.data, recipe.labels), model


def _has_random_data(program: Program) -> bool:
    return any(
        isinstance(node, Call) and node.name.endswith("_rng") for node in walk_tree(program.transformed_data)
    )


def _is_similar(header: str, variable: str) -> bool:
    """Whether `header` may be `variable` misspelt, abbreviated, or with a unit, a prefix or a suffix."""
    tokens = [re.findall(r"[^\W_]+", name.casefold()) for name in (header, variable)]
    shorter, longer = sorted(map("".join, tokens), key=len)
    if sorted(shorter) == sorted(longer) or "".join(tokens[1]) in tokens[0]:
        return True
    if len(shorter) < 3:
        return bool(shorter) and len(longer) == len(shorter) + 1 and longer.startswith(shorter)
    return shorter in longer or difflib.SequenceMatcher(None, shorter, longer).ratio() > 0.65


def _check_unmatched_names(unmatched: Sequence[str], retained: Sequence[str]) -> None:
    """Report the headers and keys that match no variable, if some variable keeps its fitted value."""
    for header, variable in itertools.product(unmatched, retained):
        if _is_similar(header, variable):
            message = f"the new data give '{header}' but not '{variable}', which would keep its fitted value"
            raise DataError(message, hint=f"rename or remove '{header}', or give '{variable}' too")
    if unmatched and retained:
        ignored, kept = (f"{', '.join(names):.200}" for names in (unmatched, retained))
        log_warnings(
            [f"Notice: these names match no variable: {ignored}. These keep their fitted values: {kept}."]
        )


def _reorder_columns(
    schema: reader.Schema, fit: Draws, new: dict[str, Any], fixed: Collection[Any]
) -> dict[str, Any]:
    """Return the data frames in `new` whose columns are permuted, with the column order of `fit`."""
    moved = {}
    for name, frame in new.items():
        headers, fitted = reader.get_headers(frame), fit.info.labels.get(f"{name}.columns")
        if not fitted or len(headers) != len(fitted) or headers == fitted:
            continue
        size = schema.dims[name][1]
        is_shared = size and sum(schema.dims[other].count(size) for other in new) > 1
        if not is_shared and sorted(headers) == sorted(fitted):
            table = to_frame(frame)
            assert table is not None  # it has headers
            moved[name] = table[fitted]
        elif not is_shared or size in fixed:
            hint = f"give it the headers {', '.join(fitted):.200}; or give an array"
            raise DataError(f"the columns of '{name}' are not those that were fitted", hint=hint)
    return moved


def bind_new_data(
    model: BoundModel, fit: Draws, data: Any, optional: Collection[str] = ()
) -> tuple[BoundModel, set[str], set[str]]:
    """Return `model` bound to `data`, with the labels of `fit`. An omitted variable keeps its value
    unless its size changes, in which case an `optional` one gets a placeholder.

    Also return the names of the new variables, and of the placeholders.
    """
    labels = _check_labels(model, fit)
    if data is None:
        return model, set(), set()
    schema = model.schema
    loaded = reader.load_data(data, schema.declarations)
    new = {name: value for name, value in loaded.items() if name in schema.declarations}
    if not new:
        raise DataError(f"the new data give none of {', '.join(schema.declarations)}")
    fixed = {size for name in model.info.parameters for size in schema.dims[name]}
    changed = {size for name in new for size in (name, *schema.dims[name]) if size} - fixed
    old = {
        key: value
        for key, value in model.recipe.data.items()
        if (name := key.partition(".")[0]) not in new
        and name.removesuffix(MASK_SUFFIX) not in new
        and name not in changed
        and (name.endswith(FITTED_SUFFIX) or not schema.mentions[name] & changed)
    }
    absent = {
        name: reader.PLACEHOLDER for name in optional if name in schema.declarations and name not in new | old
    }
    _check_unmatched_names(
        loaded.unmatched,
        sorted(x for x in old.keys() - fixed if not x.endswith((MASK_SUFFIX, FITTED_SUFFIX))),
    )
    new |= _reorder_columns(schema, fit, new, fixed)
    model = model.rebind_data(old | new | absent, {**model.info.labels, **labels})
    _check_imputed_values(model, fit)
    return model, set(new), set(absent)
