"""Converts parameter values, complete or by element and possibly rounded, to unconstrained coordinates."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from stanlite.data import values as data_values
from stanlite.dsl import Array
from stanlite.dsl.conversion import to_numpy
from stanlite.errors import DataError
from stanlite.evaluation.outputs import get_leaves, name_leaves
from stanlite.library.runtime.constraints import TRANSFORMS
from stanlite.library.runtime.declarations import (
    VariableSpec,
    read_unconstrained,
    remove_constraints,
    split_coordinates,
    unconstrain_value,
)
from stanlite.library.runtime.values import map_leaves

# Twice the maximum error of rounding to 6 significant digits, and to 6 decimal places.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-5, 1e-6

_INDEX_SUFFIX = re.compile(r"(\.\d+|\[ *\d+ *(, *\d+ *)*\])*")

Elements = dict[str, tuple[tuple[int, ...], Any]]
"""For each key such as "slope[2]", its indexes, counted from 1, and its value."""


def parse_element_name(key: str, names: Collection[str]) -> tuple[str, tuple[int, ...]] | None:
    """Split "a", "a[1,2]" or "a.1.2" into one of `names` and its indexes. Returns None if none matches."""
    for end in [len(key), *(match.start() for match in re.finditer(r"[.\[]", key))]:
        if key[:end] in names and _INDEX_SUFFIX.fullmatch(key, end):
            return key[:end], tuple(map(int, re.findall(r"\d+", key[end:])))
    return None


def select_elements(inputs: Mapping[str, Any], name: str) -> Elements:
    """The entries of `inputs` that set an element or a row of the variable `name`."""
    parsed = {key: parse_element_name(key, [name]) for key in map(str, inputs) if key.startswith(name)}
    elements = {key: (match[1], inputs[key]) for key, match in parsed.items() if match and match[1]}
    if elements and name in inputs:
        raise DataError(f"both '{name}' and '{next(iter(elements))}' are given", hint="remove one of them")
    return elements


def assign_elements(name: str, elements: Elements, default: np.ndarray, allow_missing: bool) -> np.ndarray:
    """A copy of `default` in which `elements` are set."""
    result, is_assigned = np.array(default), np.zeros(np.shape(default), bool)
    for key, (indexes, value) in elements.items():
        if len(indexes) > result.ndim or not all(1 <= i <= size for i, size in zip(indexes, result.shape)):
            raise DataError(f"'{key}' is out of range: '{name}' has shape {result.shape}")
        index = tuple(i - 1 for i in indexes)
        if is_assigned[index].any():
            raise DataError(f"'{key}' is given twice", hint="remove one of its spellings")
        keyword = "complex" if np.iscomplexobj(result) else "real"
        spec = VariableSpec(key, keyword, result.shape[len(index) :])
        result[index] = name_leaves([spec], (to_numpy(data_values.read_variable({key: value}, spec)),))[key]
        is_assigned[index] = True
    if not (allow_missing or is_assigned.all()):
        missing = ",".join(map(str, np.argwhere(~is_assigned)[0] + 1))
        raise DataError(f"no value is given for '{name}[{missing}]'")
    return result


def _normalize_sum(x: np.ndarray, axis: int = -1) -> np.ndarray:
    return x / x.sum(axis, keepdims=True)


def _normalize_length(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def _subtract_mean(x: np.ndarray, axis: int = -1) -> np.ndarray:
    return x - x.mean(axis, keepdims=True)


def _symmetrize_matrix(x: np.ndarray) -> np.ndarray:
    return (x + x.swapaxes(-1, -2)) / 2


# For each type with an equality constraint, a map to a nearby value that satisfies it.
_PROJECTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "simplex": _normalize_sum,
    "row_stochastic_matrix": _normalize_sum,
    "column_stochastic_matrix": lambda x: _normalize_sum(x, -2),
    "unit_vector": _normalize_length,
    "cholesky_factor_corr": _normalize_length,
    "sum_to_zero_vector": _subtract_mean,
    "sum_to_zero_matrix": lambda x: _subtract_mean(_subtract_mean(x), -2),
    "cov_matrix": _symmetrize_matrix,
    "corr_matrix": lambda x: np.where(np.eye(x.shape[-1], dtype=bool), 1.0, _symmetrize_matrix(x)),
}


def _correct_rounding(spec: VariableSpec, values: np.ndarray) -> np.ndarray:
    """Project each vector or matrix onto its constraint, if rounding explains its distance from it."""
    if spec.keyword not in _PROJECTIONS:
        return values
    axes = tuple(range(-TRANSFORMS[spec.keyword].axes, 0))
    with np.errstate(all="ignore"):
        projected = _PROJECTIONS[spec.keyword](values)
        excess = abs(projected - values) - RELATIVE_TOLERANCE * abs(values) - ABSOLUTE_TOLERANCE
        return np.where(excess.sum(axes, keepdims=True) <= 0, projected, values)


def write_parameter(
    inputs: Mapping[str, Any], allow_missing: bool, spec: VariableSpec, unconstrained: Array
) -> tuple[Any, Array]:
    """Write the coordinates of `spec` at the start of `unconstrained`. Return its value and the remainder.

    With `allow_missing`, a parameter or element that is not in `inputs` keeps its coordinates.
    """
    inputs, members = dict(inputs), list(get_leaves([spec]))
    for member in members:
        if elements := select_elements(inputs, member.name):
            default = name_leaves([spec], (to_numpy(read_unconstrained(spec, unconstrained)[0]),))[
                member.name
            ]
            inputs[member.name] = assign_elements(member.name, elements, default, allow_missing)
    if allow_missing and not data_values.is_given(inputs, spec):
        return read_unconstrained(spec, unconstrained)
    if any(member.keyword in _PROJECTIONS for member in members):
        arrays = name_leaves([spec], (to_numpy(data_values.read_variable(inputs, remove_constraints(spec))),))
        inputs = {member.name: _correct_rounding(member, arrays[member.name]) for member in members}

    def check_finite(y: Array) -> None:
        if not np.isfinite(y.to_numpy()).all():
            message = f"'{spec.name}' is not finite, or lies on the edge of its constraint"
            raise DataError(message, hint="give a value strictly inside the constraint")

    value, (y, rest) = data_values.read_variable(inputs, spec), split_coordinates(spec, unconstrained)
    unconstrain_value(spec, value, y)
    map_leaves(check_finite, y)
    return value, rest
