"""Generated quantities, pointwise log likelihoods and replicates, at the draws of an earlier fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import SFC64

from stanlite import data as reader
from stanlite.analysis import new_data
from stanlite.analysis.factor_graph import FactorKind
from stanlite.analysis.observations import find_observations
from stanlite.backends.threads import run_tasks
from stanlite.errors import CompileError, EvaluationError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.outputs import Outputs, describe_failures, flatten_draws
from stanlite.evaluation.translation import get_written_program
from stanlite.results.blocks import allocate_array, split_range
from stanlite.results.draws import Draws
from stanlite.results.io.array_files import release_pages
from stanlite.results.predictions.latents import (
    bind_latents,
    check_held_out_integers,
    check_latent_bounds,
    condition_on_integers,
    count_densities,
    find_new_latents,
    select_results,
)
from stanlite.results.predictions.new_data import bind_new_data, restore_fitted_model
from stanlite.results.predictions.skipped_elements import check_skipped_elements
from stanlite.results.predictions.validation import plans
from stanlite.transforms import mixtures, simulation
from stanlite.transforms.conditional import derive_summed_log_likelihood
from stanlite.transforms.pointwise import (
    derive_log_likelihood,
    derive_outcome_counts,
    derive_predictive,
)
from stanlite.utils.cores import count_usable_cores
from stanlite.utils.logs import log_warnings
from stanlite.utils.seeds import create_conditional_rng, create_output_rng, resolve_seed

_MAX_BATCH_SIZE = 2**20  # output values that are computed in one call
_MAX_FAILED_FRACTION = 0.01
_SIMULATION_HINTS = {
    mixtures.MASS_MESSAGE: mixtures.HINT,
    simulation.ORDER_MESSAGE: "compute each element's arguments from earlier elements, in the loop that "
    "has its distribution statement; or write the prediction in generated quantities",
}


def compute_blocks(
    outputs: Outputs, fit: Draws, seed: int, blocks: slice
) -> tuple[dict[str, np.ndarray], list[EvaluationError]]:
    """Return the variables of the output `blocks` at each constrained draw of `fit`, and the errors."""
    parameters = outputs.blocks[0]
    names = outputs.get_names(blocks)
    reads_integers = not set(fit.info.integers).isdisjoint(outputs.get_names(slice(1)))
    create_rng = create_conditional_rng if reads_integers else create_output_rng
    empty = outputs(flatten_draws(parameters, fit, 0, slice(0)), SFC64(0), True)[0]
    arrays = {
        name: allocate_array((fit.chains, fit.num_draws, *empty[name].shape[1:]), empty[name].dtype)
        for name in names
    }
    failures: list[list[EvaluationError]] = [[] for _ in range(fit.chains)]
    promoted: list[tuple[str, tuple[int, slice], np.ndarray]] = []  # integers that have NaN among them

    def compute_chain(chain: int) -> None:
        rng, step = create_rng(seed, chain), max(_MAX_BATCH_SIZE // outputs.width, 1)
        for start in range(0, fit.num_draws, step):
            rows = slice(start, start + step)
            values, failed = outputs(flatten_draws(parameters, fit, chain, rows), rng, True)
            failures[chain] += failed
            for name in names:
                if values[name].dtype == arrays[name].dtype:
                    arrays[name][chain, rows] = values[name]
                else:
                    promoted.append((name, (chain, rows), values[name]))
            release_pages(arrays.values())

    run_tasks([partial(compute_chain, chain) for chain in range(fit.chains)], count_usable_cores())
    for name, index, values in promoted:
        arrays[name] = arrays[name].astype(float, copy=False)
        arrays[name][index] = values
    return arrays, [failure for chain in failures for failure in chain]


def build_draws(
    model: BoundModel,
    method: str,
    fit: Draws,
    seed: int,
    arrays: dict[str, np.ndarray],
    failures: list[EvaluationError],
    new_data: bool = False,
    **options: Any,
) -> Draws:
    """Return the `arrays` that `method` computed from `fit`, and log a warning about any `failures`."""
    warnings = describe_failures(len(failures), fit.chains * fit.num_draws, next(iter(failures), None))
    info = model.info._replace(
        method=method if fit.info.is_chain else f"{method} after {fit.info.method}",
        options=options,
        uses_prior_draws=fit.info.is_prior,
        uses_new_data=new_data,
        seed=seed,
        incidents=warnings,
        failed=len(failures),
    )
    draws = Draws(arrays, {"lp": fit.sample_stats["lp"]}, info, source=model)
    log_warnings(draws.warnings)
    return draws


def generate_quantities(
    model: BoundModel, fit: Draws, data: reader.DataInput = None, *, seed: int | None = None
) -> Draws:
    """Run the generated quantities of `model` at each draw of `fit`, optionally with new `data`."""
    seed, (fitted, model) = resolve_seed(seed), restore_fitted_model(model, fit)
    if data is not None or model is not fitted:
        fitted, model, fit = _condition_on_integers(fitted, model, fit, seed)
    model = bind_new_data(model, fit, data)[0]
    if model is not fitted:
        plans.check_generated_quantities(fitted, model, fit)
    results = compute_blocks(model.create_derived_outputs(None), fit, seed, slice(None))
    return build_draws(model, "generate_quantities", fit, seed, *results, new_data=model is not fitted)


def add_integer_draws(model: BoundModel, fit: Draws, seed: int) -> Draws:
    """Return `fit`, with draws of the integer parameters of `model` if it has not kept those."""
    if all(name in fit for name in model.info.integers):
        return fit
    arrays = compute_blocks(model.create_derived_outputs(None), fit, seed, slice(None))[0]
    return Draws(arrays, {"lp": fit.sample_stats["lp"]}, fit.info._replace(saved_warmup=0), source=model)


def _condition_on_integers(
    fitted: BoundModel, model: BoundModel, fit: Draws, seed: int
) -> tuple[BoundModel, BoundModel, Draws]:
    """Return the results of `restore_fitted_model` as models that read their integers from the fit."""
    conditional = condition_on_integers(fitted)
    model = conditional if model is fitted else condition_on_integers(model)
    return conditional, model, add_integer_draws(fitted, fit, seed + 1)


def create_log_likelihood(model: BoundModel, fit: Draws) -> Callable[[Draws], dict[str, np.ndarray]]:
    """Return `log_likelihood` as a function of any subset of `fit`. It is checked and compiled once."""
    fitted, model = restore_fitted_model(model, fit)
    if model.program.marginalization:
        conditional, completed = condition_on_integers(fitted), add_integer_draws(fitted, fit, 0)
        plans.check_likelihood(conditional, completed)
        if model is not fitted:
            check_held_out_integers(conditional, model, completed)
        outputs = model.apply_transform(derive_summed_log_likelihood).create_derived_outputs(None)
    else:
        plans.check_likelihood(fitted, fit)
        plans.check_held_out_likelihood(fitted, model, fit)
        outputs = model.create_derived_outputs(derive_log_likelihood)

    def compute_terms(draws: Draws) -> dict[str, np.ndarray]:
        arrays, failures = compute_blocks(outputs, draws, 0, slice(2, None))
        if failures:
            raise failures[0]
        return select_results(model, arrays)

    return compute_terms


def log_likelihood(model: BoundModel, fit: Draws) -> dict[str, np.ndarray]:
    """Return the normalised log density of each observed element at each draw of `fit`."""
    return create_log_likelihood(model, fit)(fit)


def _check_simulation(failures: list[EvaluationError], draw_count: int) -> None:
    """Refuse if the derived program's own checks fail more often than rounding at extreme draws explains."""
    for message, hint in _SIMULATION_HINTS.items():
        failed = [failure for failure in failures if message in failure.message]
        if len(failed) > _MAX_FAILED_FRACTION * draw_count:
            raise CompileError(f"cannot derive this from the model: {message}", failed[0].span, hint)


def _convert_to_integers(values: np.ndarray) -> np.ndarray:
    """Return the draws `values` as integers, or unchanged if they include NaN."""
    integers = allocate_array(values.shape, np.dtype(np.int64))
    for rows in split_range(values.shape[1], values[:, :1].size):
        if np.isnan(values[:, rows]).any():
            return values
        integers[:, rows] = values[:, rows]
        release_pages([values, integers])
    return integers


def draw_replicates(
    model: BoundModel, fit: Draws, seed: int
) -> tuple[dict[str, np.ndarray], list[EvaluationError]]:
    """Return a replicate of each observed variable at each draw of `fit`, and the errors."""
    factors = find_observations(model.program)
    for name, counts in count_densities(model, derive_outcome_counts).items():
        if (counts > 1).any():
            span = next(factor.span for factor in factors if factor.variable == name)
            raise CompileError(
                f"cannot draw '{name}', since some element of it has several distributions", span
            )
    arrays, failures = compute_blocks(
        model.create_derived_outputs(derive_predictive), fit, seed, slice(2, None)
    )
    _check_simulation(failures, fit.chains * fit.num_draws)
    if failures and len(failures) == fit.chains * fit.num_draws:
        raise failures[0]
    check_skipped_elements(model.program, select_results(model, arrays), len(failures))
    variates = [(x.variable, x.outcome if x.kind is FactorKind.DENSITY else x.element) for x in factors]
    continuous = {name for name, node in variates if node and not node.type.is_discrete}
    return {
        name: values if name in continuous else _convert_to_integers(values)
        for name, values in select_results(model, arrays).items()
    }, failures


def predict(
    model: BoundModel, fit: Draws, data: reader.DataInput = None, *, seed: int | None = None
) -> Draws:
    """Draw each observed variable from its own distribution statements, at each draw of `fit`."""
    seed, program = resolve_seed(seed), get_written_program(model.program)
    outcomes = {factor.variable for factor in find_observations(program)}
    derive_predictive(program)  # its errors are more specific than those of the checks below
    fitted, model, fit = _condition_on_integers(*restore_fitted_model(model, fit), fit, seed)
    optional, latents = outcomes | new_data.find_outcome_only_data(model.program), set[str]()
    written = fitted
    if data is not None and model is fitted:
        data = reader.load_data(data, model.schema.declarations)
        if latents := find_new_latents(model, data, optional):
            fitted = model = bind_latents(model, fit, latents)
    model, new, absent = bind_new_data(model, fit, data, optional | latents)
    new_data.check_outcomes_unused(model.program, new, absent - latents)
    plans.check_likelihood(written, fit)
    plans.check_predictions(fitted, model, fit, absent)
    plans.check_new_outcomes(fitted, model, absent)
    unobserved = absent | (outcomes - set(model.schema.declarations) if absent else set())
    results = draw_replicates(model, fit, seed)
    check_latent_bounds(model, results[0], latents)
    return build_draws(
        model, "predict", fit, seed, *results, unobserved=sorted(unobserved), new_data=model is not fitted
    )
