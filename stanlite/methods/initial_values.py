"""Initial values: reading `inits`, and explaining why no initial point is usable."""

import math
import numbers
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator

from stanlite.density.interface import evaluate_density
from stanlite.errors import DataError, DomainError, SamplingError
from stanlite.evaluation.parameter_values import parse_element_name
from stanlite.evaluation.posterior import Posterior
from stanlite.mcmc.initial_points import BATCH_SIZE, MAX_BATCHES, Initializer
from stanlite.results import Fit
from stanlite.utils import options

_RADIUS = 2.0


def resolve_inits(model: Posterior, inits: Any, chain_count: int, seed: int) -> list[Any]:
    """Return None, a radius or a dict for each chain. Files and fits are read now, so it can be stored."""
    rng, entries = Generator(SFC64([seed, 0, 2])), options.expand_per_chain("inits", inits, chain_count)
    results = []
    for chain, entry in enumerate(entries):
        if isinstance(entry, str | os.PathLike):
            from stanlite.results.loading import load

            entry = load(entry) if os.path.isdir(entry) else _read_inits_file(Path(entry), chain, chain_count)
        if isinstance(entry, Fit):
            names = [name for name in model.info.parameters if name in entry]
            if not names or not entry.num_draws:
                raise SamplingError("the fit in inits has no draws of this model's parameters")
            index = rng.integers(entry.chains), rng.integers(entry.num_draws)
            entry = {name: entry.draws(name)[index] for name in names}
        elif isinstance(entry, Mapping):
            entry = _replace_labels(model, entry)
            _check_names(model, entry)
        elif entry is not None and not (isinstance(entry, numbers.Real) and 0 <= float(entry) < 1e300):
            raise SamplingError(
                f"inits must be a radius of 0 or more, a dict, a file's path or a fit, not {entry!r}"
            )
        results.append(entry)
    return results


def _read_inits_file(path: Path, chain: int, chain_count: int) -> Mapping[str, Any]:
    """Return the values for `chain` from a file that has one object, or a list with one for each chain."""
    from stanlite.data.files import read_objects

    objects = read_objects(path)
    if len(objects) not in (1, chain_count):
        raise DataError(
            f"{path} has {len(objects)} sets of initial values, but {chain_count} are expected",
            hint="give one object, or a list with one for each chain",
        )
    return objects[chain % len(objects)]


def _replace_labels(model: Posterior, inits: Mapping[str, Any]) -> dict[str, Any]:
    """Return `inits` with a key such as "theta[Ohio]" changed to "theta[3]".

    As in a summary, an index on a labelled axis is a label if it spells one.
    """
    result, info = {}, model.info
    for key, value in inits.items():
        name, _, suffix = str(key).partition("[")
        axis_labels = [info.labels.get(size or "", []) for size in info.dims.get(name, ())]
        if any(axis_labels) and suffix.endswith("]"):
            parts = [part.strip() for part in suffix[:-1].split(",", len(axis_labels) - 1)]
            indexes = [
                str(labels.index(part) + 1) if part in labels else part
                for part, labels in zip(parts, axis_labels)
            ]
            key = f"{name}[{','.join(indexes)}]"
        if key in result:
            raise DataError(f"inits set '{key}' twice", hint="use either its label or its index")
        result[key] = value
    return result


def _check_names(model: Posterior, inits: Mapping[str, Any]) -> None:
    """Reject a key that names no variable, unless `inits` set every element of every parameter without it."""

    def get_stem(key: str) -> str:
        return re.split(r"[.\[:]", key)[0]

    parameters = {*model.info.parameters, *map(get_stem, model.info.parameters)}
    other_keys = [key for key in map(str, inits) if not parse_element_name(key, parameters)]
    if not other_keys:
        return
    outputs = model.compute_outputs(np.empty((0, model.dimension)), SFC64(0))[0]
    derived_names = set(map(get_stem, outputs)) - parameters
    unknown_keys = [key for key in other_keys if get_stem(key) not in derived_names and key[-2:] != "__"]
    if unknown_keys or len(other_keys) == len(inits):
        try:
            model.unconstrain(inits)
        except DataError as error:
            raise DataError(
                f"inits has the key '{(unknown_keys or other_keys)[0]}', which is not a parameter, "
                f"and {error.message}",
                hint=f"the parameters are {', '.join(model.info.parameters):.200}",
            ) from None


def create_initializer(model: Posterior, inits: Any) -> Initializer:
    if isinstance(inits, Mapping):
        return Initializer(_RADIUS, partial(_apply_values, model, inits))
    if inits is None:
        return Initializer(_RADIUS, model.prior_draw and partial(_draw_from_prior, model))
    return Initializer(float(inits))


def _apply_values(model: Posterior, inits: Any, x: np.ndarray, rng: Generator) -> np.ndarray:
    return model.unconstrain(inits, fill=x)


def _draw_from_prior(model: Any, x: np.ndarray, rng: Generator) -> np.ndarray:
    return model.prior_draw(rng)


def make_initialization_error(model: Posterior, x: np.ndarray) -> SamplingError:
    """Return an error that explains why `x`, the last candidate for an initial point, was rejected."""
    span = None
    try:
        value, gradient = evaluate_density(model.density.create_evaluator(), x)
    except DomainError as error:
        cause, span = error.message, error.span
    else:
        if math.isfinite(value):
            names = [model.parameter_names[i] for i in np.flatnonzero(~np.isfinite(gradient))]
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            cause = f"the gradient is not finite for {', '.join(names[:5])}{more}"
        else:
            cause, span = f"the log density is {value}", model.find_nonfinite_statement(x)
    cause = model.append_nan_origin(cause, x)
    return SamplingError(
        f"no usable starting point in {MAX_BATCHES * BATCH_SIZE} tries; at the last, {cause}",
        span,
        hint="check the data, and that each parameter's constraints match its support; or give inits",
    )
