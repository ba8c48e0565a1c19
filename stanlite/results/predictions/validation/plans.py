"""Chooses the tests that each derived result needs, and gives them the derived programs."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from stanlite.analysis import new_data
from stanlite.analysis.observations import find_observations, make_derivation_error
from stanlite.analysis.priors import find_imputed_parameters
from stanlite.analysis.slicing import (
    compute_backward_slice,
    find_dependencies,
    get_defined_names,
    iterate_simple_statements,
    slice_target,
)
from stanlite.errors import CompileError, Span
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.outputs import flatten_values
from stanlite.evaluation.probe import Arrays, Probe, try_evaluate
from stanlite.frontend.queries import find_size_variables
from stanlite.frontend.syntax import Declaration, Program, ProgramBlock
from stanlite.results.draws import Draws
from stanlite.results.predictions.validation import factorization
from stanlite.results.predictions.validation.influence import EXACT_TOLERANCE, InfluenceTest
from stanlite.results.predictions.validation.new_rows import (
    HINT,
    SOLVER_TOLERANCE,
    RowCheck,
    create_untested_error,
)
from stanlite.results.predictions.validation.priors import remove_densities
from stanlite.results.predictions.validation.rows import RowLayout
from stanlite.transforms.pointwise import derive_log_likelihood, derive_predictive
from stanlite.transforms.prior import derive_prior, split_prior
from stanlite.transforms.templates import get_derived_name

Subjects = dict[str, tuple[str, Span]]


def _find_outcome_sources(program: Program) -> set[str]:
    """Return the observed variables, and those that they are computed from."""
    return compute_backward_slice(
        program.transformed_data, {factor.variable for factor in find_observations(program)}
    )[1]


def _check_factorization(probe: Probe, points: np.ndarray) -> None:
    program, prior = probe.program, derive_prior(probe.program)
    outcomes = _find_outcome_sources(program)
    factorization.check_prior_ignores_rows(probe, points, prior, split_prior(program), outcomes)
    factorization.check_sum(probe, points, prior, derive_log_likelihood(program))


def check_likelihood(model: BoundModel, fit: Draws) -> None:
    """The statements about observed variables must be the whole likelihood."""
    probe = model.create_probe()
    points = probe.select_points(fit)
    if len(np.unique(points, axis=0)) < 2:
        points = np.concatenate([points, factorization.find_points(probe, probe.program)])
    _check_factorization(probe, points)


def check_prior(model: BoundModel, values: Arrays | None = None) -> None:
    """The prior and the prior predictive distribution must not depend on the outcomes.

    The tests use the rows of the parameter `values`, or else random points.
    """
    probe = model.create_probe()
    program, prior = probe.program, derive_prior(probe.program)
    observations = find_observations(program)
    if values:
        points = flatten_values(probe.dataset.parameters, values, len(next(iter(values.values()))))
    else:
        points = factorization.find_points(probe, prior)
    _check_factorization(probe, points)
    # A source of an outcome that is also a predictor, such as an exposure, is part of the design.
    outcomes = {factor.variable for factor in observations} | new_data.find_outcome_only_data(program)
    outcomes -= RowLayout(program).collect_sizes(probe.schema.declarations)
    factorization.check_prior_ignores_outcomes(probe, points, prior, split_prior(program), outcomes)
    if used := (outcomes - new_data.find_simulated_outcomes(program)) & new_data.find_predictors(program):
        spans = {
            get_derived_name(program, factor.variable): factor.span
            for factor in observations
            if not new_data.keeps_total(factor)
        }
        factorization.check_replicates_ignore_outcomes(probe, points, derive_predictive(program), spans, used)
    for factor in find_imputed_parameters(program):
        factorization.check_not_censored(probe, points, prior, factor.variable, factor.span)


def _find_changes(old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray]) -> Arrays:
    return {
        name: values
        for name, values in new.items()
        if name in old and not np.array_equal(old[name], values, equal_nan=True)
    }


def _describe_variables(program: Program, layout: RowLayout, names: Collection[str]) -> Subjects:
    """Return the transformed data and parameters in `names`, except sizes, with their last assignments."""
    statements, sizes = (
        (*program.transformed_data, *program.transformed_parameters),
        find_size_variables(program),
    )
    spans = {
        name: node.span
        for node, _ in iterate_simple_statements(statements)
        for name in get_defined_names(node)
    }
    declared = [node.name for node in statements if isinstance(node, Declaration) and node.name in names]
    return {
        leaf: (f"'{name}'", spans[name])
        for name in declared
        for leaf in layout.sizes
        if leaf.partition(".")[0] == name and name not in sizes and f"{leaf}.1" not in layout.sizes
    }


def _describe_outcomes(program: Program) -> Subjects:
    return {
        get_derived_name(program, factor.variable): (f"the distribution of '{factor.variable}'", factor.span)
        for factor in find_observations(program)
    }


def _choose_sizes(layout: RowLayout, changed: Iterable[str], row_sizes: Collection[str]) -> list[str]:
    """For each `changed` variable, its first size among `row_sizes`, preferring one that is resizable."""
    chosen = []
    for name in changed:
        sizes = [size for size in (name, *layout.list_sizes(name)) if size in row_sizes]
        chosen += sorted(sizes, key=lambda size: not layout.is_resizable(size))[:1]
    return list(dict.fromkeys(chosen))


def _merge_equal_sizes(probe: Probe, layout: RowLayout, changed: Arrays, row_sizes: set[str]) -> None:
    """A `changed` predictor may count its rows by a second integer, equal to that of the outcome."""
    old = probe.get_inputs(probe.dataset)
    new, groups = old | changed, probe.schema.counted_by.values()
    for name in changed:
        sizes = layout.list_sizes(name)
        if not sizes or row_sizes.intersection(sizes) or sizes[0] in groups:
            continue
        for size in filter(layout.is_resizable, sorted(row_sizes)) if layout.is_resizable(sizes[0]) else ():
            if all(data[size] == data[sizes[0]] for data in (old, new)):
                layout.merge_size(sizes[0], size)
                break


def _choose_row_sizes(layout: RowLayout, name: str, changed: Collection[str]) -> list[str]:
    """Return the sizes of the variable `name` that are `changed`, or else the likeliest to count its rows."""
    sizes = layout.list_sizes(name)
    resized = [size for size in sizes if size in changed]
    return resized or sorted(sizes, key=lambda size: not layout.is_resizable(size))[:1]


def _check_distributions(
    probe: Probe, points: np.ndarray, changed: Arrays, is_prediction: bool, scores_outcomes: bool = False
) -> None:
    """Unless `is_prediction`, the program itself says what becomes of latent values and of joint draws.

    With `scores_outcomes`, outcomes in transformed data must be computed row by row too.
    """
    program = probe.program
    likelihood, terms = derive_log_likelihood(program), _describe_outcomes(program)
    layout, outcomes = RowLayout(likelihood), {factor.variable for factor in find_observations(program)}
    predictors = new_data.find_predictors(program)
    outcomes |= _find_outcome_sources(program) - predictors
    subjects = _describe_variables(program, layout, predictors | outcomes if scores_outcomes else predictors)
    retained = () if scores_outcomes else outcomes
    check = RowCheck(probe, likelihood, layout, points, changed, retained, subjects | terms)
    row_sizes = layout.collect_sizes(outcomes)
    _merge_equal_sizes(probe, layout, changed, row_sizes)
    for size in _choose_sizes(layout, changed, row_sizes):
        if is_prediction:
            check.check_rows(size, terms, terms, is_strict=True)
        elif layout.is_resizable(size):
            check.check_rows(
                size, [name for name in terms if layout.find_axes(name, size)], (), is_strict=False
            )
    tables = [name for name in changed if not row_sizes.intersection(layout.list_sizes(name)[:1])]
    for size in _choose_sizes(layout, tables, set(probe.schema.counted_by.values())):
        check.check_table(size, terms)
    for name in sorted(changed.keys() & predictors & set(layout.integers) - row_sizes):
        check.check_extent(name, terms)
    indexed = {size for name, size in probe.schema.counted_by.items() if layout.sizes.get(name)}
    for name in changed:
        if name.partition(".")[0] in predictors and not (row_sizes | indexed) & set(layout.list_sizes(name)):
            for size in _choose_row_sizes(layout, name, changed):
                check.check_predictor(name, size, terms)


def _remove_priors(program: Program, layout: RowLayout, changed: Collection[str]) -> Program:
    """Return the target without the densities of parameters that share no row size with `changed` data."""
    sizes = {size for name in changed for size in _choose_row_sizes(layout, name, changed)}
    names = [node.name for node in program.parameters if not layout.collect_sizes([node.name]) & sizes]
    return slice_target(remove_densities(program, names))


def _check_additivity(probe: Probe, points: np.ndarray, changed: Arrays) -> None:
    """The target must be a sum of local terms over the rows of `changed` data. No likelihood is derived."""
    layout = RowLayout(probe.program)
    program = _remove_priors(probe.program, layout, changed)
    used = find_dependencies(program, (program.transformed_parameters, program.model))
    names = [name for name in changed if name.partition(".")[0] in used and probe.dataset.arrays[name].size]
    compute_density, span = (
        probe.create_density(program),
        probe.program.blocks.get(ProgramBlock.MODEL, Span(program.sources[0], 0, 0)),
    )

    def evaluate_data(data: Arrays) -> np.ndarray | None:
        return try_evaluate(lambda: compute_density(probe.bind_data(data), points))

    test = InfluenceTest(
        probe, layout, evaluate_data, SOLVER_TOLERANCE if probe.has_solver else EXACT_TOLERANCE
    )
    for name in names:
        for size in _choose_row_sizes(layout, name, changed):
            if test.is_index(name) or (is_additive := test.is_additive(name, size)):
                continue
            if is_additive is None:
                raise create_untested_error(name, span)
            reason = (
                f"the term for a row of '{name}' depends on the other rows along {size}, or on their number, "
                "so the new rows would not be treated as the fitted ones were"
            )
            raise make_derivation_error(reason, span, HINT)


def _has_independent_rows(program: Program) -> bool:
    """Return whether a likelihood can be derived, and no outcome is a predictor as in an autoregression."""
    try:
        derive_log_likelihood(program)
    except CompileError:
        return False
    return not new_data.find_predictors(program) & {factor.variable for factor in find_observations(program)}


def _has_pointwise_terms(program: Program) -> bool:
    """Return whether the rows are independent, and each outcome has a term for each of its rows."""
    if not _has_independent_rows(program):
        return False
    layout = RowLayout(derive_log_likelihood(program))
    names = {observation.variable for observation in find_observations(program)}
    return all(layout.sizes[get_derived_name(program, name)] or not layout.sizes[name] for name in names)


def check_predictions(
    fitted: BoundModel,
    new: BoundModel,
    fit: Draws,
    absent: Collection[str] = (),
    scores_outcomes: bool = False,
) -> None:
    """The `new` rows must get the distributions that they would have had among the `fitted` ones."""
    changed = _find_changes(fitted.recipe.data, new.recipe.data)
    if changed := {name: values for name, values in changed.items() if name not in absent}:
        probe = fitted.create_probe()
        _check_distributions(probe, probe.select_points(fit), changed, True, scores_outcomes)


def check_new_outcomes(fitted: BoundModel, new: BoundModel, absent: Collection[str]) -> None:
    """New values of only some outcomes suggest that the others are to be predicted given those."""
    observations = find_observations(new.program)
    changed = _find_changes(fitted.recipe.data, new.recipe.data).keys() - set(absent)
    if (
        changed
        and changed < {factor.variable for factor in observations}
        and not any(map(new_data.keeps_total, observations))
    ):
        factor = next(factor for factor in observations if factor.variable in changed)
        reason = (
            f"the new data change only the outcome '{factor.variable}', on which no prediction is conditioned"
        )
        raise make_derivation_error(
            reason, factor.span, "fit the model again, with the new values among its data"
        )


def check_held_out_likelihood(fitted: BoundModel, new: BoundModel, fit: Draws) -> None:
    """The `new` rows must get the terms that they would have had among the `fitted` ones."""
    if changed := _find_changes(fitted.recipe.data, new.recipe.data):
        probe = fitted.create_probe()
        points = probe.select_points(fit)
        if _has_independent_rows(new.program):
            _check_distributions(probe, points, changed, is_prediction=True, scores_outcomes=True)
        else:
            _check_additivity(probe, points, changed)


def check_generated_quantities(fitted: BoundModel, new: BoundModel, fit: Draws) -> None:
    """Values that the `fitted` model used, and that the `new` data change, must be computed row by row."""
    probe = fitted.create_probe()
    program, layout = probe.program._replace(generated_quantities=()), RowLayout(probe.program)
    used = find_dependencies(program, (program.parameters, program.model))
    changes = _find_changes(probe.dataset.arrays, new.create_probe().dataset.arrays)
    used |= layout.collect_sizes(used)
    changes = {name: values for name, values in changes.items() if name.partition(".")[0] in used}
    changed = {name: values for name, values in changes.items() if name in fitted.recipe.data}
    subjects = _describe_variables(program, layout, used)
    if not changed:
        for name in subjects.keys() & changes.keys():
            reason = f"the fit used '{name}', whose random value would change with the new data"
            raise make_derivation_error(
                reason, subjects[name][1], "draw it outside the program and pass it in as data"
            )
        return
    generated = find_dependencies(program, probe.program.generated_quantities)
    reported = generated | find_dependencies(program, program.transformed_parameters)
    likelihood = _remove_priors(program, layout, changed)
    # Generated quantities that read the source of a fitted centre or scale may recompute it.
    for name in find_dependencies(likelihood, (likelihood.transformed_parameters, likelihood.model)):
        sources = compute_backward_slice(program.transformed_data, {name})[1]
        if any(values.ndim and source in sources & generated for source, values in changed.items()):
            reported.add(name)
    transformed_data = [name for name in subjects if name in changes and name.partition(".")[0] in reported]
    parameters = [name for name in subjects if name not in probe.dataset.arrays]
    if not layout.collect_sizes(changed) and not changed.keys() & layout.collect_sizes(used):
        # Only scalars are new. What is computed from them may still pool rows that are not.
        sources = compute_backward_slice(program.transformed_data, set(transformed_data))[1]
        changed |= {
            name: values for name, values in fitted.recipe.data.items() if name in sources and values.ndim
        }
    points = probe.select_points(fit)
    check = RowCheck(
        probe,
        program,
        layout,
        points,
        changed,
        (),
        {name: subjects[name] for name in transformed_data + parameters},
    )
    for size in _choose_sizes(layout, changed, layout.collect_sizes(probe.schema.declarations)):
        required = transformed_data + [
            name for name in parameters if name.partition(".")[0] in generated or layout.find_axes(name, size)
        ]
        if layout.is_resizable(size) and size not in probe.schema.counted_by.values():
            check.check_rows(size, required, (), is_strict=bool(transformed_data))
        else:
            check.check_table(size, required)
    if generated & changed.keys() and _has_independent_rows(program):
        _check_distributions(probe, points, changed, is_prediction=False)
    if generated & changed.keys() and not _has_pointwise_terms(program):
        _check_additivity(probe, points, changed)
