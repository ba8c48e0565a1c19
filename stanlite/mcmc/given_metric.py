"""Reads and checks the inverse metric that the user supplies."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stanlite.errors import SamplingError
from stanlite.utils.options import expand_per_chain


class Rescaling(NamedTuple):
    """The coordinates and inverse metric of an earlier chain."""

    transform_parameters: np.ndarray
    inv_metric: np.ndarray
    whitening: bytes = b""  # the archive of a `WhitenedTarget`


def read_rescalings(value: Any, chains: int) -> Sequence[Rescaling | None]:
    """Return the rescaling that `resolve_metrics` added to each chain's `inv_metric`, if any."""
    entries = (
        value if isinstance(value, list) and all(isinstance(x, Mapping) for x in value) else [{}] * chains
    )
    return [_decode_rescaling(entry["rescaling"]) if "rescaling" in entry else None for entry in entries]


def _decode_rescaling(stored: Mapping[str, Any]) -> Rescaling:
    parameters, inv_metric = (np.array(stored[key], float) for key in ("transform_parameters", "inv_metric"))
    return Rescaling(parameters, inv_metric, base64.b64decode(stored.get("whitening", "")))


def read_inverse_metrics(value: Any, chains: int, dimension: int, metric: str) -> Sequence[np.ndarray | None]:
    """Return each chain's `inv_metric`. An array that could be a vector per chain or a matrix is a matrix."""
    if value is None:
        return [None] * chains
    if isinstance(value, list | tuple) and any(
        isinstance(item, str | os.PathLike | Mapping) for item in value
    ):
        arrays = [_read_metric(item) for item in expand_per_chain("inv_metric", value, chains)]
    else:
        array = _read_metric(value)
        is_per_chain = array.shape in [(chains, dimension), (chains, dimension, dimension)]
        is_matrix = array.shape == (dimension, dimension) and metric != "diag_e"
        arrays = list(array) if is_per_chain and not is_matrix else [array] * chains
    return [_validate_metric(array, dimension, metric) for array in arrays]


def _read_metric(value: Any) -> np.ndarray:
    try:
        if isinstance(value, str | os.PathLike):
            value = json.loads(Path(value).read_text(encoding="utf-8-sig"))
        return np.array(value["inv_metric"] if isinstance(value, Mapping) else value, float)
    except (OSError, ValueError, TypeError, KeyError) as error:
        cause = "it has no entry 'inv_metric'" if isinstance(error, KeyError) else error
        hint = 'give a vector or a matrix, or a JSON file such as {"inv_metric": [1, 2]}'
        raise SamplingError(f"cannot read inv_metric: {cause}", hint=hint) from None


def _validate_metric(array: np.ndarray, dimension: int, metric: str) -> np.ndarray:
    if metric == "unit_e":
        raise SamplingError("inv_metric cannot be given with the metric unit_e")
    shapes = [(dimension,)] if metric == "diag_e" else [(dimension,), (dimension, dimension)]
    if array.shape not in shapes:
        raise SamplingError(
            f"inv_metric has shape {array.shape}, but must have {' or '.join(map(str, shapes))}"
        )
    diagonal = array if array.ndim == 1 else array.diagonal()
    if not (np.isfinite(array).all() and (diagonal > 0).all()):
        raise SamplingError("inv_metric must be finite, with a positive diagonal")
    if array.ndim == 2:
        correlation = array / np.sqrt(diagonal) / np.sqrt(diagonal)[:, None]
        if abs(correlation - correlation.T).max() > 1e-8 or np.linalg.eigvalsh(correlation)[0] < 1e-14:
            raise SamplingError("inv_metric must be symmetric and positive definite")
    return array
