"""Recovers the distribution of an outcome from terms that are weighted or censored, to draw from it."""

from collections.abc import Sequence

from stanlite.analysis.dataflow import select_names
from stanlite.analysis.expressions import (
    build_call,
    find_element,
    get_variable_name,
    map_tree,
    strip_promotions,
)
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.observations import find_likelihood
from stanlite.analysis.row_terms import (
    find_censored_count,
    find_definitions,
    find_probability_calls,
    is_same_tree,
)
from stanlite.frontend.syntax import Call, Expression, Program
from stanlite.transforms.templates import TemplateCompiler, Tree

_TAIL_SUFFIXES = ("_lcdf", "_lccdf")


def _split_weight(graph: FactorGraph, factor: Factor) -> tuple[Expression, Expression] | None:
    """Return the data that multiply the term of `factor`, and the rest of that term."""
    term = strip_promotions(factor.term)
    term = term.arguments[0] if isinstance(term, Call) and term.name == "sum" else term
    if not isinstance(term, Call) or not (term.operator in ("*", ".*") or term.name == "dot_product"):
        return None
    for weight, rest in (term.arguments, term.arguments[::-1]):
        names = select_names(graph.dataflow.trace_tree(weight))
        if factor.variable not in names and not names & graph.dataflow.parameters:
            return weight, build_call("sum", rest) if rest.type.rank else rest
    return None


def remove_weights(graph: FactorGraph, factors: Sequence[Factor]) -> Sequence[Factor]:
    """Return the `factors` of one outcome without their weight, if they all have the same one."""
    splits = [split for factor in factors if (split := _split_weight(graph, factor))]
    if len(splits) < len(factors) or not all(is_same_tree(splits[0][0], weight) for weight, _ in splits):
        return factors
    return [factor._replace(term=rest) for factor, (_, rest) in zip(factors, splits)]


def _list_tail_calls(node: object) -> Sequence[Call]:
    """Return the cdfs in `node`, if it is the log probability of a tail or interval of one distribution."""
    if not isinstance(node, Call):
        return []
    operands = node.arguments if node.name == "log_diff_exp" else (node,)
    calls = [x for x in operands if isinstance(x, Call) and x.kind.suffix in _TAIL_SUFFIXES]
    is_region = len(calls) == len(operands) and all(
        x.name == calls[0].name and is_same_tree(x.arguments[1:], calls[0].arguments[1:]) for x in calls
    )
    return calls if is_region else []


def _find_variate(call: Call, name: str) -> Expression | None:
    element = None if call.arguments[0].type.is_composite else find_element(call.arguments[0])
    return element if element and get_variable_name(element) == name else None


def _is_censored_branch(graph: FactorGraph, factor: Factor) -> bool:
    """A term that the outcome itself selects is a point mass, as in a Tobit model."""
    is_selected = factor.variable in select_names(graph.dataflow.trace_controls(factor.ancestors))
    return bool(_list_tail_calls(strip_promotions(factor.term))) and not (factor.is_negated or is_selected)


def find_unmatched_tail(graph: FactorGraph, factors: Sequence[Factor]) -> Call | None:
    """Return a censoring cdf among one outcome's `factors` that may describe a function of that outcome.

    A cdf at any value other than the outcome must have the distribution of one of the outcome's densities.
    """
    calls = find_probability_calls(tuple(factor.term for factor in factors))
    densities = [x for x in calls if x.kind.is_density and _find_variate(x, factors[0].variable)]
    for factor in (factor for factor in factors if _is_censored_branch(graph, factor)):
        cdf, *_ = cdfs = _list_tail_calls(strip_promotions(factor.term))
        if not any(_find_variate(x, factor.variable) for x in cdfs) and not any(
            x.distribution == cdf.distribution and is_same_tree(x.arguments[1:], cdf.arguments[1:])
            for x in densities
        ):
            return cdf
    return None


def _write_density(compiler: TemplateCompiler, cdf: Call, outcome: Expression) -> Expression:
    """Return the log density of `outcome` under the distribution of `cdf`."""
    arguments = {f"argument{index}": node for index, node in enumerate(cdf.arguments[1:])}
    suffix = "_lpmf" if compiler.has_function(f"{cdf.distribution}_lpmf") else "_lpdf"
    text = f"{cdf.distribution}{suffix}(outcome{' | ' * bool(arguments)}{', '.join(arguments)})"
    return compiler.compile_expression(text, cdf.span, {"outcome": outcome, **arguments})


def replace_censored_term(compiler: TemplateCompiler, graph: FactorGraph, factor: Factor) -> Factor:
    """Return `factor`, which has one event, as a density if it adds the probability of a tail or interval."""
    assert factor.element is not None
    if not _is_censored_branch(graph, factor):
        return factor
    cdf = _list_tail_calls(strip_promotions(factor.term))[0]
    return factor._replace(term=_write_density(compiler, cdf, factor.element))


def replace_outcome_cdfs(compiler: TemplateCompiler, tree: Tree, name: str) -> Tree:
    """Return `tree` with a density in place of each tail or interval that the outcome `name` bounds."""

    def replace_node(node: object) -> Expression | None:
        for call in _list_tail_calls(node):
            if element := _find_variate(call, name):
                return _write_density(compiler, call, element)
        return None

    return map_tree(tree, replace_node)


def find_adjusted_factor(program: Program) -> Factor | None:
    """Return a factor of the likelihood whose weight or censoring the replicates lack, if there is one."""
    graph = FactorGraph(program)
    observations = find_likelihood(graph)
    for factor in (factor for factor in observations if factor.kind is FactorKind.ROW_TERM):
        group = [other for other in observations if other.variable == factor.variable]
        calls = find_probability_calls((factor.term, *[x.statement for x in find_definitions(graph, factor)]))
        has_cdf = any(_list_tail_calls(call) and _find_variate(call, factor.variable) for call in calls)
        if (
            has_cdf
            or find_censored_count(factor)
            or _is_censored_branch(graph, factor)
            or remove_weights(graph, group) is not group
        ):
            return factor
    return None
