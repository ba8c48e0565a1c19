"""Reads data that have missing values, and selects the program that accounts for them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stanlite import data as reader
from stanlite.analysis.factor_graph import FactorGraph, FactorKind
from stanlite.analysis.masks import MASK_SUFFIX, find_imputed_names
from stanlite.analysis.missing import (
    MissingPlan,
    Treatment,
    is_self_selected,
    may_be_series,
    plan_missing_values,
    tests_for_nan,
)
from stanlite.analysis.observations import find_observed_names
from stanlite.data.missing import IncompleteValue, drop_rows, find_missing_values
from stanlite.errors import DataError
from stanlite.evaluation.probe import Probe
from stanlite.evaluation.translation import Translation, translate_program
from stanlite.transforms.factor_code import FactorWriter
from stanlite.transforms.missing import mask_missing_values
from stanlite.transforms.pointwise import add_results
from stanlite.transforms.registry import TRANSFORMS
from stanlite.transforms.templates import get_derived_name
from stanlite.utils.recursion import raise_recursion_limit

_DROP_OPTION = "drop_incomplete_rows=True (--drop-incomplete-rows)"


def _find_incomplete_values(
    schema: reader.Schema, inputs: Mapping[str, Any], names: Iterable[str]
) -> dict[str, IncompleteValue]:
    found = {
        name: find_missing_values(name, inputs[name], schema)
        for name in names
        if name in schema.declarations and name in inputs and inputs[name] is not reader.PLACEHOLDER
    }
    return {name: value for name, value in found.items() if value}


def _explain_undroppable_rows(schema: reader.Schema, name: str) -> str | None:
    """Return why the rows of `name` cannot be dropped, or None if they can."""
    size = schema.dims[name][0]
    if size is None or not schema.is_integer_scalar(size):
        return "its first size is not an integer of the data block"
    if size in schema.counted_by.values():
        return f"other data index the {size} rows"
    if may_be_series(schema.program):
        return "the program may depend on the positions of the rows, as a time series does"
    return None


def _drop_incomplete_rows(
    schema: reader.Schema, inputs: Mapping[str, Any]
) -> tuple[Mapping[str, Any], list[str]]:
    """Return `inputs` without the rows in which any variable has a missing value, and the notices."""
    masks: dict[str, dict[str, np.ndarray]] = {}  # by size, then by variable
    for name, value in _find_incomplete_values(schema, inputs, schema.declarations).items():
        if tests_for_nan(schema.program, name):
            continue
        if reason := _explain_undroppable_rows(schema, name):
            message = f"the rows in which '{name}' is missing cannot be dropped, since {reason}"
            raise DataError(message, schema.declarations[name].span)
        masks.setdefault(schema.dims[name][0] or "", {})[name] = value.mask
    notices = []
    for size, by_name in masks.items():
        inputs, count = drop_rows(schema, inputs, size, list(by_name.values()))
        notices.append(f"dropped {count} of the {size} rows, for missing values of {', '.join(by_name)}")
    return inputs, notices


def _select_translation(translation: Translation, names: frozenset[str]) -> Translation:
    """Return the variant of `translation` in which the variables `names` have missing values."""
    selected = root = translation.root or translation
    if names:
        if names not in root.missing_variants:
            program = mask_missing_values(root.schema.program, names)
            root.missing_variants[names] = Translation(
                translate_program(program), root.engine_name, root.external, root=root
            )
        selected = root.missing_variants[names]
    for name in translation.transforms:
        selected = selected.apply_transform(TRANSFORMS[name], rescales=True)
    return selected


def _count_missing_densities(
    root: Translation, plan: MissingPlan, values: tuple[Any, ...], mask: np.ndarray, seed: int
) -> np.ndarray:
    """Return how many densities each missing element has, with the filled data `values`."""
    probe, program = (
        Probe(root, root.transform_data(values, seed, root.interpreter), seed),
        root.schema.program,
    )
    counts = probe.evaluate_anywhere(add_results(program, plan.factors, FactorWriter.write_counts))
    return counts[get_derived_name(program, plan.declaration.name)][mask > 0]


def _read_refused_data(
    translation: Translation, inputs: Mapping[str, Any], labels: reader.Labels, causes: Mapping[str, str]
) -> reader.ParsedData:
    """Read `inputs`. The error for a variable whose missing values are refused gets its cause as a hint."""
    schema = (translation.root or translation).schema
    try:
        return translation.read_data(inputs, labels)
    except DataError as first:
        for error in (first, *first.others):
            names = [name for name, node in schema.declarations.items() if node.span == error.span]
            for name in _find_incomplete_values(schema, inputs, names):
                cause = causes.get(name, "it has no distribution statement")
                if tests_for_nan(schema.program, name):
                    error.hint = "the program tests for NaN itself, so write a missing value as NaN"
                    continue
                error.hint = f"a missing value of '{name}' cannot be imputed, since {cause}"
                if not _explain_undroppable_rows(schema, name):
                    error.hint += f"; {_DROP_OPTION} drops such rows"
        raise


def read_incomplete_data(
    translation: Translation, inputs: Mapping[str, Any], labels: reader.Labels, seed: int, drops_rows: bool
) -> tuple[Translation, reader.ParsedData]:
    """Return the variant of `translation` for the missing values in `inputs`, and the data for it.

    A NaN is missing only where a library density would otherwise reject it.
    """
    root = translation.root or translation
    inputs, notices = _drop_incomplete_rows(root.schema, inputs) if drops_rows else (inputs, [])
    plans, causes = dict[str, MissingPlan](), dict[str, str]()
    with raise_recursion_limit():
        graph = FactorGraph(root.schema.program)
        incomplete = _find_incomplete_values(root.schema, inputs, find_observed_names(root.schema.program))
        for name, value in incomplete.items():
            try:
                plan = plan_missing_values(graph, name)
            except DataError as error:
                causes[name] = error.message
                continue
            densities = [factor for factor in plan.factors if factor.kind is FactorKind.DENSITY]
            rejects_nan = all(x.distribution for x in densities) and not is_self_selected(graph, plan.factors)
            if value.has_nulls or rejects_nan or plan.declaration.declared.type.is_discrete:
                plans[name] = plan

        def read_inputs() -> tuple[Translation, reader.ParsedData]:
            filled = {**inputs, **{name: incomplete[name].filled for name in plans}}
            filled |= {name + MASK_SUFFIX: incomplete[name].positions for name in plans}
            names = frozenset(name for name in root.schema.declarations if name + MASK_SUFFIX in filled)
            selected = _select_translation(translation, names)
            return selected, _read_refused_data(selected, filled, labels, causes)

        selected, parsed = read_inputs()
        given, plan_count = dict(zip(selected.schema.declarations, parsed.values)), len(plans)
        for name, plan in list(plans.items()):
            is_imputed, has_nulls = plan.treatment is Treatment.IMPUTE, incomplete[name].has_nulls
            if (has_nulls and not is_imputed) or any(x.kind is FactorKind.ROW_TERM for x in plan.factors):
                continue
            values, mask = (
                parsed.values[: len(root.schema.declarations)],
                given[name + MASK_SUFFIX],
            )
            counts = _count_missing_densities(root, plan, values, mask, seed)
            if not (counts.all() if is_imputed else counts.any()):
                causes[name] = "a missing element, such as an initial value, has no distribution statement"
                del plans[name]
        if len(plans) < plan_count:
            selected, parsed = read_inputs()
    copies = find_imputed_names(selected.schema.program)
    for name in plans:
        effect = "their terms are dropped, and predict imputes them"
        effect = f"they are parameters, and '{copies[name]}' has their draws" if name in copies else effect
        mask = incomplete[name].mask
        notices.append(f"'{name}' is missing in {mask.sum()} of {mask.size} elements: {effect}")
    return selected, parsed._replace(notices=notices + parsed.notices)
