"""Predictions that need new elements of parameters: the effects of unseen groups, or later latent states."""

from collections.abc import Collection

import numpy as np

from stanlite.analysis.observations import make_derivation_error
from stanlite.data.columns import LoadedData
from stanlite.errors import CompileError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.outputs import Outputs, get_leaves
from stanlite.evaluation.probe import POINT_COUNT
from stanlite.frontend.syntax import Program
from stanlite.results import blocks
from stanlite.results.draws import Draws
from stanlite.results.predictions.generate import compute_blocks, predict
from stanlite.results.predictions.latents import condition_on_integers, select_results
from stanlite.results.predictions.new_sizes import bind_new_sizes, select_leading
from stanlite.transforms.new_levels import GIVEN_LOG_DENSITY, HINT, LOG_DENSITY, derive_new_elements
from stanlite.transforms.normalize import normalize_program
from stanlite.transforms.pointwise import derive_log_likelihood
from stanlite.transforms.prior import derive_prior
from stanlite.utils.seeds import resolve_seed

_TOLERANCE = 1e-7  # relative, of a log density


def _make_refusal(model: BoundModel, names: Collection[str], reason: str) -> CompileError:
    span = next(node.span for node in model.program.parameters if node.name in names)
    listing = ", ".join(map(repr, names))
    return make_derivation_error(f"new elements of {listing} cannot be drawn: {reason}", span, HINT)


def _run_pass(model: BoundModel, outputs: Outputs, draws: Draws, seed: int) -> dict[str, np.ndarray]:
    arrays, failures = compute_blocks(outputs, draws, seed, slice(2, None))
    if failures:
        raise failures[0]
    return select_results(model, arrays)


def _draw_new_elements(extended: BoundModel, fit: Draws, seed: int) -> Draws:
    """Return `fit` with parameters of the sizes in `extended`, or refuse."""
    model, values, names = condition_on_integers(extended), dict[str, np.ndarray](), list[str]()
    for leaf in get_leaves(model.create_probe().dataset.parameters):
        values[leaf.name] = fitted = fit.draws(leaf.name)
        if fitted.shape[2:] != leaf.shape:
            names.append(leaf.name.partition(".")[0])
            values[leaf.name] = np.full((fit.chains, fit.num_draws, *leaf.shape), np.nan)
            select_leading(values[leaf.name], fitted.shape)[...] = fitted

    def derive_elements(program: Program) -> Program:
        return derive_new_elements(program, names)

    def count_undrawn() -> int:
        return sum(int(np.isnan(values[name]).sum()) for name in names)

    outputs, rng = model.create_derived_outputs(derive_elements), np.random.default_rng(seed)
    info = fit.info._replace(labels=extended.info.labels, saved_warmup=0)
    log_density = np.zeros((fit.chains, fit.num_draws))
    while True:
        draws = Draws(values, {"lp": fit.sample_stats["lp"]}, info, source=extended)
        if not (undrawn_count := count_undrawn()):
            break
        results = _run_pass(model, outputs, draws, int(rng.integers(2**62)))
        log_density += results[LOG_DENSITY]
        values |= {name: results[name] for name in names}
        for name in names:
            if not np.array_equal(select_leading(values[name], fit.draws(name).shape), fit.draws(name)):
                raise _make_refusal(model, [name], "they have a joint distribution with the fitted ones")
        if count_undrawn() == undrawn_count:
            undrawn = [name for name in names if np.isnan(values[name]).any()]
            raise _make_refusal(model, undrawn, "they have no distribution given the fitted ones")
    _check_extension(fit, draws, names, log_density)
    # A comparison or `fmax` hides the NaN of an undrawn element, and that may matter at only some draws.
    fitted_outputs = condition_on_integers(fit.bound_model).create_derived_outputs(derive_elements)
    expected = _run_pass(model, fitted_outputs, fit, 0)[GIVEN_LOG_DENSITY] + log_density
    if not np.allclose(
        _run_pass(model, outputs, draws, 0)[GIVEN_LOG_DENSITY], expected, _TOLERANCE, _TOLERANCE
    ):
        raise _make_refusal(model, names, "a distribution depends on an element that is drawn after it")
    return draws


def _evaluate_model(draws: Draws) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the log prior and the terms of the likelihood at the `draws` of the first chain."""
    probe = condition_on_integers(draws.bound_model).create_probe()
    arguments = probe.dataset, probe.select_points(draws)
    terms = probe.create_outputs(derive_log_likelihood(probe.program))(*arguments)
    prior = probe.create_density(normalize_program(derive_prior(probe.program)))(*arguments)
    return prior, select_results(draws.bound_model, terms)


def _check_extension(fit: Draws, draws: Draws, names: list[str], log_density: np.ndarray) -> None:
    """The extended model must be the fitted one times the density of the new elements, `log_density`."""
    rows, model = blocks.thin_range(fit.num_draws, POINT_COUNT), condition_on_integers(draws.bound_model)
    (old_prior, old_terms), (prior, terms) = (_evaluate_model(x.select_draws(rows)) for x in (fit, draws))
    difference = prior - log_density[0, rows] - old_prior
    offset = difference[0] if len(difference) > 1 else 0.0
    if not (abs(difference - offset) <= _TOLERANCE * (1 + abs(prior))).all():
        raise _make_refusal(model, names, "another term of the prior depends on them, or on their number")
    for name, expected in old_terms.items():
        if not np.allclose(select_leading(terms[name], expected.shape), expected, _TOLERANCE, _TOLERANCE):
            raise _make_refusal(model, names, f"they would change the distribution of the fitted '{name}'")


def predict_new_levels(fit: Draws, data: LoadedData, seed: int | None) -> Draws:
    """Return the result of `predict`, after drawing the elements of parameters that `data` add."""
    model, seed = fit.bound_model, resolve_seed(seed)
    extended, padded = bind_new_sizes(model, data)
    if extended is model:
        return predict(model, fit, data, seed=seed)
    result = predict(extended, _draw_new_elements(extended, fit, seed), data, seed=seed)
    unobserved = {*result.info.unobserved, *padded - data.keys()}
    unobserved |= model.observed.keys() - model.schema.declarations.keys() if unobserved else set()
    result.info = result.info._replace(options={"unobserved": sorted(unobserved)}, uses_new_data=True)
    return result
