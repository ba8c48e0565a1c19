"""The latent values of derived results: a fit's draws of integer parameters, and the values of new rows."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from stanlite import data as reader
from stanlite.analysis.dataflow import select_names
from stanlite.analysis.factor_graph import FactorGraph, FactorKind
from stanlite.analysis.observations import find_likelihood, make_derivation_error
from stanlite.errors import DataError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.translation import ProgramTransform
from stanlite.results.draws import Draws
from stanlite.results.predictions.validation import plans
from stanlite.transforms.conditional import derive_conditional
from stanlite.transforms.pointwise import derive_prior_counts
from stanlite.transforms.row_latents import derive_row_latents, find_row_latents
from stanlite.transforms.templates import get_derived_name


def select_results(model: BoundModel, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the derived results among `arrays`, by the name of the variable that each describes."""
    suffix = get_derived_name(model.program, "")
    return {name.removesuffix(suffix): values for name, values in arrays.items() if name.endswith(suffix)}


def count_densities(model: BoundModel, derive: ProgramTransform) -> dict[str, np.ndarray]:
    """Return the counts that the transform `derive` computes, at the first random point that is valid."""
    return select_results(model, model.create_probe().evaluate_anywhere(derive(model.program)))


def condition_on_integers(model: BoundModel) -> BoundModel:
    """Return `model` with integer parameters that are read from a fit, if it sums any out."""
    return model.apply_transform(derive_conditional) if model.program.marginalization else model


def _has_new_rows(model: BoundModel, data: Mapping[str, Any], size: str, outcomes: set[str]) -> bool:
    for name in data.keys() & {size, *model.schema.get_variables_of_size(size)} - outcomes:
        try:
            bound = model.rebind_data({**model.recipe.data, name: data[name]}, model.info.labels).recipe.data
        except DataError:
            return True
        if not np.array_equal(bound[name], model.recipe.data[name], equal_nan=True):
            return True
    return False


def _check_unconstrained(model: BoundModel, latents: Collection[str]) -> None:
    """Refuse if a `reject` or a transformed parameter's bound reads one of the integer `latents`."""
    from stanlite.transforms.marginalize.program import LoweredProgram

    terms = LoweredProgram(model.program).terms
    # A density may exclude values too, and so may a point mass of an outcome.
    density_spans = {term.span for term in terms if term.value is not None}
    density_spans |= {factor.span for factor in find_likelihood(FactorGraph(model.program))}
    for term in (term for term in terms if term.span not in density_spans):
        if names := {read.parameter for read in term.reads}.intersection(latents):
            reason = f"new rows cannot draw '{min(names)}', since its distribution lacks this constraint"
            hint = "remove the constraint, or give the excluded values probability 0 in that distribution"
            raise make_derivation_error(reason, term.span, hint)


def _check_row_terms(model: BoundModel, integers: Collection[str]) -> None:
    """Refuse if one of the `integers` selects a point mass or another row term of an outcome."""
    graph = FactorGraph(model.program)
    for factor in (factor for factor in find_likelihood(graph) if factor.kind is FactorKind.ROW_TERM):
        if names := select_names(graph.find_dependencies(factor)).intersection(integers):
            reason = (
                f"new rows cannot draw '{factor.variable}', since this term depends on '{min(names)}' "
                "and is not a distribution statement"
            )
            hint = (
                "write one distribution for every value, as in 'y[n] ~ poisson(z[n] * rate)'; "
                "or draw the new rows in generated quantities"
            )
            raise make_derivation_error(reason, factor.span, hint)


def _find_drawable_latents(model: BoundModel, size: str, latents: Collection[str]) -> set[str]:
    """Return the `latents` of the `size` rows, if new rows can draw them all. Refuse such an integer."""
    if size in model.schema.counted_by.values():
        return set()
    counts = count_densities(model, derive_prior_counts) if latents else {}
    for node in model.program.integer_parameters:
        if size in model.schema.dims[node.name] and not np.all(counts.get(node.name, 0) == 1):
            if node.name in latents:
                cause = "not every element has exactly one distribution"
                hint = "give each one; a uniform distribution is 'discrete_range(lower, upper)'"
            else:
                cause = f"it needs bounds from the data block, and {size} as the first size of every outcome"
                cause += " and of every parameter that has it"
                hint = "draw the new rows' own latent values in generated quantities"
            raise make_derivation_error(f"new rows cannot draw '{node.name}': {cause}", node.span, hint)
    if latents and model.program.integer_parameters:
        _check_unconstrained(model, latents)
    return set(latents) if all((counts[name] == 1).all() for name in latents) else set()


def find_new_latents(model: BoundModel, data: Mapping[str, Any], outcomes: set[str]) -> set[str]:
    """Return the parameters with an element for each row, if `data` have new rows that can draw them.

    Refuse new values of one of several outcomes, since no draw is conditioned on them.
    """
    size, latents = find_row_latents(model.program)
    if (
        not (latents or model.info.integers)
        or data.keys() & latents
        or size in model.schema.counted_by.values()
    ):
        return set()
    if len(model.observed) > 1 and (observed := data.keys() & model.observed.keys()) and latents:
        if _has_new_rows(model, data, size, set()):
            node = next(node for node in model.program.parameters if node.name in latents)
            reason = f"the new rows' values of '{node.name}' would have to be inferred from '{min(observed)}'"
            hint = "append the new rows to the data, with the outcomes to predict missing, and fit again"
            raise make_derivation_error(reason, node.span, hint)
        return set()
    if not _has_new_rows(model, data, size, outcomes):
        return set()
    drawable = _find_drawable_latents(model, size, latents)
    _check_row_terms(model, drawable.intersection(model.info.integers))
    return drawable


def bind_latents(model: BoundModel, fit: Draws, latents: Collection[str]) -> BoundModel:
    """Return `model` with `latents` as outcomes. The tests of new rows use their values in one draw."""
    recipe = model.recipe
    data = {**recipe.data, **{name: fit.draws(name)[0, 0] for name in latents}}
    transforms = (*recipe.transforms, derive_row_latents.__name__)
    return BoundModel.from_recipe(recipe._replace(data=data, transforms=transforms))


def check_held_out_integers(fitted: BoundModel, new: BoundModel, fit: Draws) -> None:
    """The `new` rows must have integers of their own, since the sum over those ignores the `fitted` rows."""
    latents = _find_drawable_latents(fitted, *find_row_latents(fitted.program))
    for node in fitted.program.parameters:
        if node.declared.type.is_discrete != (node.name in latents):
            reason = f"the new rows would need the fitted rows' values of '{node.name}'"
            hint = "compute their log likelihood in generated quantities, from variables such as y_new"
            raise make_derivation_error(reason, node.span, hint)
    fitted = bind_latents(fitted, fit, latents)
    new = fitted.rebind_data(
        {**new.recipe.data, **dict.fromkeys(latents, reader.PLACEHOLDER)}, new.info.labels
    )
    plans.check_predictions(fitted, new, fit, latents, scores_outcomes=True)


def check_latent_bounds(
    model: BoundModel, replicates: Mapping[str, np.ndarray], latents: Collection[str]
) -> None:
    """Refuse if the bounds of one of the integer `latents` exclude some of its `replicates`."""
    for node in model.program.data:
        if node.name not in latents or not node.declared.type.is_discrete:
            continue
        for reduce in (np.nanmin, np.nanmax):
            extremes = reduce(replicates[node.name], axis=(0, 1)).astype(np.int64)
            try:
                model.rebind_data({**model.recipe.data, node.name: extremes}, model.info.labels)
            except DataError:
                reason = (
                    f"the bounds of '{node.name}' cut off part of its distribution, so it cannot be drawn"
                )
                hint = "widen the bounds, or truncate the distribution with T[lower, upper]"
                raise make_derivation_error(reason, node.span, hint) from None
