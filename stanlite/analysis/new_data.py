"""Which data a model needs in order to predict new rows."""

from collections.abc import Collection

from stanlite.analysis.dataflow import list_controls
from stanlite.analysis.expressions import find_element, get_variable_name, map_tree
from stanlite.analysis.factor_graph import Factor, FactorKind
from stanlite.analysis.observations import find_observations, make_derivation_error
from stanlite.analysis.row_terms import is_same_row
from stanlite.analysis.slicing import compute_backward_slice, find_read_names
from stanlite.frontend.syntax import Call, Index, Program, get_indexes, get_referenced_names


def find_predictors(program: Program) -> set[str]:
    """Return the variables whose values the distributions of the outcomes depend on.

    Row terms read their own element of the outcome, which does not make it a predictor.
    """
    factors = find_observations(program)
    elements = [factor.element for factor in factors if factor.element and factor.kind is FactorKind.ROW_TERM]

    def mask_node(node: object) -> object | None:
        if isinstance(node, Call) and node.kind.is_probability and node.arguments[0].type.rank <= 1:
            variate = find_element(node.arguments[0])
            if variate and get_variable_name(variate) in map(get_variable_name, elements):
                return get_indexes(variate), map_tree(node.arguments[1:], mask_node)
        if isinstance(node, Index) and (element := find_element(node)):
            return node.indexes if any(is_same_row(element, other) for other in elements) else None
        return None

    def find_names(tree: object) -> set[str]:
        return find_read_names(map_tree(tree, mask_node) if elements else tree)

    inputs = tuple((factor.inputs, *list_controls(factor.ancestors)) for factor in factors)
    statements = (*program.transformed_parameters, *program.model)
    names = compute_backward_slice(statements, find_names(inputs), find_names=find_names)[1]
    return compute_backward_slice(program.transformed_data, names, find_names=find_read_names)[1]


def find_simulated_outcomes(program: Program) -> set[str]:
    """Return the outcomes that distributions read only in the model block, where they are simulated."""
    outcomes = {factor.variable for factor in find_observations(program)}
    others = find_predictors(program) - outcomes
    return outcomes - compute_backward_slice(program.transformed_data, others, find_names=find_read_names)[1]


def find_outcome_only_data(program: Program) -> set[str]:
    """Return the data that only serve to compute observed variables, such as y when log_y is observed."""
    outcomes = {factor.variable for factor in find_observations(program)}
    sources = compute_backward_slice(program.up_to_model, outcomes)[1]
    in_declarations = {name for node in program.data for name in get_referenced_names(node.declared)}
    return sources - find_predictors(program) - in_declarations


def keeps_total(factor: Factor) -> bool:
    """Return whether a replicate of `factor` has the total of the observed counts, like a multinomial."""
    distribution = factor.distribution if factor.kind is FactorKind.DENSITY else None
    return distribution is not None and distribution.is_discrete and distribution.event_ranks[0] > 0


def check_outcomes_unused(program: Program, new: Collection[str], absent: Collection[str]) -> None:
    """Refuse if predictions would read a `new` outcome, or the placeholder of an `absent` one."""
    predictors = find_predictors(program)
    for factor in find_observations(program):
        name = factor.variable
        if name in predictors and name in {*new, *absent}:
            hint = "write the prediction in generated quantities"
            raise make_derivation_error(f"the distributions depend on '{name}' itself", factor.span, hint)
        if keeps_total(factor) and compute_backward_slice(program.up_to_model, {name})[1] & set(absent):
            hint = "give it in the new data, with any counts that have the required totals"
            reason = f"a replicate of '{name}' keeps the total of its counts"
            raise make_derivation_error(reason, factor.span, hint)
