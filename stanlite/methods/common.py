"""What the methods share: claiming the output directory, logging warnings, and building a fit."""

import functools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np

from stanlite.errors import SamplingError
from stanlite.evaluation.outputs import describe_failures
from stanlite.evaluation.posterior import Posterior
from stanlite.info import Info
from stanlite.results import Fit
from stanlite.results.io.locking import claim_directory
from stanlite.results.io.store import MISSING
from stanlite.utils.logs import log_warnings
from stanlite.utils.method_options import MethodOptions
from stanlite.utils.seeds import create_output_rng

ModelType = TypeVar("ModelType", bound=Posterior)
OptionsType = TypeVar("OptionsType", bound=MethodOptions)


def wrap_method(run: Callable[[ModelType, OptionsType], Fit]) -> Callable[[ModelType, OptionsType], Fit]:
    """Claim the directory `options.output` while `run` executes, and log the warnings of its fit."""

    @functools.wraps(run)
    def run_method(model: ModelType, options: OptionsType) -> Fit:
        try:
            with nullcontext() if options.output is None else claim_directory(options.output) as directory:
                return report_warnings(run(model, options.replace(output=directory)))
        except MemoryError:
            hint = "keep fewer draws or variables, or sample with output, which streams the draws to disk"
            raise SamplingError("there is not enough memory for the run", hint=hint) from None

    return run_method


def report_warnings(fit: Fit) -> Fit:
    log_warnings(fit.notes + fit.warnings)
    return fit


def encode_missing(values: np.ndarray, kind: np.dtype[Any]) -> np.ndarray:
    """Integers that failure has turned into reals, as integers again."""
    return values if values.dtype == kind else np.where(np.isnan(values), float(MISSING), values).astype(kind)


def build_fit(
    model: Posterior, options: MethodOptions, info: Info, points: np.ndarray, stats: Mapping[str, np.ndarray]
) -> Fit:
    """Return the unconstrained `points` as a fit of one chain, and save it if `options.output` is set."""
    values, failures = model.compute_outputs(points, create_output_rng(options.seed))
    info = info._replace(
        options={name: value for name, value in options.to_dict().items() if name not in ("output", "inits")},
        seed=options.seed,
        failed=len(failures),
        incidents=[
            *info.incidents,
            *describe_failures(len(failures), len(points), next(iter(failures), None)),
        ],
    )
    draws, stats, sampler = (
        {name: rows[None] for name, rows in group.items()} for group in (values, stats, {"position": points})
    )
    fit = Fit(draws, stats, info, sampler, model)
    if options.output is not None:
        fit.save(options.output, options.format)
    return fit
