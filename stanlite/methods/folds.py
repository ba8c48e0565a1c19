"""Assigns observations to units, which are scored jointly, and units to folds."""

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from stanlite.errors import StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.utils.options import check_integer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Shapes = Mapping[str, tuple[int, ...]]

_ASSIGNMENT_SEED = 0  # fixed, so that models of the same data get the same folds


def get_data_labels(model: BoundModel, name: str) -> np.ndarray:
    """Return the data variable `name`, with its labels in place of its codes."""
    data = model.recipe.data
    if name not in data:
        choices = ", ".join(x for x, values in data.items() if values.ndim == 1 and not x.endswith("__"))
        hint = f"choose from: {choices}; or pass a value for each row"
        raise StanliteError(f"there is no data variable '{name}'", hint=hint)
    labels = model.info.labels.get(model.schema.counted_by.get(name, name))
    return np.array(labels)[data[name] - 1] if labels else data[name]


def _expand_row_labels(
    model: BoundModel, option: str, value: "str | ArrayLike", shapes: Shapes
) -> np.ndarray:
    """Return a label for each term, from the keyword `option`, whose `value` has one for each row."""
    labels = get_data_labels(model, value) if isinstance(value, str) else np.asarray(value)
    for name, shape in shapes.items():
        if labels.ndim != 1 or labels.shape != shape[:1]:
            raise StanliteError(
                f"{option} must have a value for each of the {(*shape, 1)[0]} rows of '{name}', "
                f"but has the shape {labels.shape}"
            )
    labels = labels.astype(str)
    if (is_missing := np.isin(labels, ("nan", "None", "<NA>", "NaT", ""))).any():
        raise StanliteError(f"{option} has no value for row {is_missing.argmax() + 1}")
    return np.concatenate([np.repeat(labels, math.prod(shape[1:])) for shape in shapes.values()])


def _encode_labels(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return a code from 0 for each of `labels`, and the distinct labels, in order of first appearance."""
    distinct, first_indexes, codes = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first_indexes)
    return np.argsort(order)[codes], distinct[order].tolist()


def _select_units(units: np.ndarray, subset: "ArrayLike") -> tuple[np.ndarray, np.ndarray]:
    """Return `units` renumbered within `subset`, with -1 for the others, and the sorted `subset`."""
    indexes, codes = np.unique(subset), np.full(units.max() + 1, -1)
    if indexes.dtype.kind not in "iu" or not len(indexes) or indexes[0] < 0 or indexes[-1] >= len(codes):
        raise StanliteError(f"subset must have integers from 0 to {len(codes) - 1}, not {subset!r:.80}")
    codes[indexes] = np.arange(len(indexes))
    return codes[units], indexes


def _collect_folds(labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return the fold of each unit, from 0, given the fold `labels` and the `units` of the terms."""
    codes, folds = _encode_labels(labels)[0], np.zeros(units.max() + 1, int)
    folds[units] = codes
    if (folds[units] != codes).any():
        raise StanliteError("folds must have the same value in all the rows of a group")
    return folds


def partition_terms(
    model: BoundModel,
    shapes: Shapes,
    terms: np.ndarray,
    folds: "int | str | ArrayLike",
    groups: "str | ArrayLike | None",
    subset: "ArrayLike | None",
) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    """Return the unit of each of `terms`, the fold of each unit, and the labels of any groups.

    Units and folds count from 0. A term that is never held out has the unit -1.
    """
    units, labels = np.arange(len(terms)), None
    if groups is not None:
        units, labels = _encode_labels(_expand_row_labels(model, "groups", groups, shapes)[terms])
    if (unit_count := len(np.unique(units))) < 2:
        noun = "observations" if groups is None else "groups"
        raise StanliteError(f"cross-validation needs at least 2 {noun}, but there are {unit_count}")
    if subset is not None:
        units, indexes = _select_units(units, subset)
        labels = labels and [labels[index] for index in indexes.tolist()]
    if isinstance(folds, numbers.Number):
        order = np.random.default_rng(_ASSIGNMENT_SEED).permutation(int(units.max()) + 1)
        return units, order % min(check_integer("folds", folds, 2), len(order)), labels
    fold_labels = _expand_row_labels(model, "folds", folds, shapes)[terms]
    unit_folds = _collect_folds(fold_labels[units >= 0], units[units >= 0])
    if not unit_folds.any() and (units >= 0).all():
        raise StanliteError("folds must have at least 2 distinct values")
    return units, unit_folds, labels
