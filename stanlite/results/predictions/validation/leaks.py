"""Tests that the values of held-out outcomes cannot reach a refit."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from stanlite.analysis.new_data import find_predictors
from stanlite.analysis.observations import find_observations
from stanlite.analysis.slicing import compute_backward_slice, find_read_names
from stanlite.errors import CompileError, Span, StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.probe import Probe, try_evaluate
from stanlite.frontend.queries import find_size_variables
from stanlite.results.draws import Draws
from stanlite.results.predictions.validation import factorization
from stanlite.results.predictions.validation.rows import sample_rows
from stanlite.transforms.prior import derive_prior, split_prior
from stanlite.utils.logs import log_warnings

_TRANSFORM_HINT = "transform the outcome row by row, and pass any centre or scale in as data"


def _make_leak_error(name: str, reason: str, span: Span, hint: str) -> CompileError:
    return CompileError(f"cannot hold out '{name}': {reason}", span, hint)


def _iterate_changed_rows(probe: Probe, name: str, source: str) -> Iterator[tuple[int, set[int]]]:
    """Alter single elements of the data `source`. Yield each one's row, and the changed rows of `name`."""
    data, before = probe.get_inputs(probe.dataset), np.atleast_1d(probe.dataset.arrays[name])
    if not (values := data[source].ravel()).size:
        return
    low, high = np.nanargmin(values), np.nanargmax(values)
    for index in (low, high, *sample_rows(values.size)):
        for replacement in (values[low], values[high], values[index] + 1):
            altered = values.copy()
            altered[index] = replacement
            inputs = data | {source: altered.reshape(data[source].shape)}
            if (dataset := try_evaluate(partial(probe.bind_data, inputs))) is None:
                continue
            after = np.atleast_1d(dataset.arrays[name])
            if after.shape == before.shape:
                is_changed = (after != before) & ~(np.isnan(after) & np.isnan(before))
                row = int(index) * len(data[source]) // values.size
                yield row, set(np.nonzero(is_changed)[0].tolist())


def _find_sources(probe: Probe, name: str) -> set[str]:
    """Return the outcome `name` and the data that it is computed from, except sizes and indexes."""
    program = probe.program
    sources = compute_backward_slice(program.transformed_data, {name}, find_names=find_read_names)[1]
    sources &= {source for source, values in probe.get_inputs(probe.dataset).items() if values.ndim}
    return {name} | sources - find_size_variables(program) - probe.schema.counted_by.keys()


def check_row_order(model: BoundModel, names: Collection[str], column: str) -> None:
    """Refuse if transformed data move the rows of an outcome in `names`, which the data `column` labels."""
    probe = model.create_probe()
    for name in names:
        for source in sorted(_find_sources(probe, name) - {name}):
            if any(rows - {row} for row, rows in _iterate_changed_rows(probe, name, source)):
                raise StanliteError(
                    f"'{column}' cannot label the rows of '{name}', since those reorder '{source}'",
                    hint=f"pass an array with a value for each row of '{name}', in its order",
                )


def select_outcomes(model: BoundModel, fit: Draws, variable: str | None) -> list[str]:
    """Return `variable`, or all outcomes that are not predictors. Refuse if their values would leak."""
    probe = model.create_probe()
    program, predictors = probe.program, find_predictors(probe.program)
    spans = {factor.variable: factor.span for factor in find_observations(program)}
    if variable is not None and variable not in spans:
        message = f"there is no observed variable '{variable}'"
        raise StanliteError(message, hint=f"choose from: {', '.join(spans)}")
    names: Collection[str] = [variable] if variable else [x for x in spans if x not in predictors] or spans
    sources = {name: _find_sources(probe, name) for name in names}
    for name in names:
        if used := sources[name] & predictors:
            reason = f"a distribution depends on '{min(used)}', so the refits would read held-out values"
            hint = "for a series, fit its first part and score the rest with model.with_data(...)"
            raise _make_leak_error(name, reason, spans[name], hint + ".log_likelihood(fit)")
        for other in spans.keys() - {name}:
            if shared := sources[name] & _find_sources(probe, other):
                reason = f"both it and the outcome '{other}' come from '{min(shared)}'"
                raise _make_leak_error(name, reason, spans[name], "pass each outcome in as data")
        for source in sorted(sources[name] - {name}):
            if any(len(rows) > 1 for _, rows in _iterate_changed_rows(probe, name, source)):
                reason = f"several of its rows are computed from one element of '{source}'"
                raise _make_leak_error(name, reason, spans[name], _TRANSFORM_HINT)
    points = factorization.find_points(probe, program) if fit.num_draws < 2 else probe.select_points(fit)
    factorization.check_prior_ignores_outcomes(
        probe, points, derive_prior(program), split_prior(program), set().union(*sources.values())
    )
    if variable is None and (others := [name for name in spans if name not in names]):
        log_warnings([f"Notice: these are predictors, so they are not held out: {', '.join(others)}."])
    return list(names)
