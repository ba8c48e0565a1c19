"""Finds the statements that give the elements of a parameter their location and scale."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from stanlite.analysis.expressions import (
    FULL_SLICE,
    build_call,
    get_variable_name,
    map_tree,
    normalize_element,
    strip_promotions,
)
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.slicing import NestedStatement, get_defined_names
from stanlite.frontend.queries import get_elementwise_operator
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    Index,
    Literal,
    Promote,
    Return,
    Slice,
    Statement,
    Tilde,
    Variable,
    get_indexes,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import MATRIX, REAL
from stanlite.library.distributions.distribution import GaussianForm

_MAX_USES = 32  # analysed in one statement: each costs a traversal of it


class EffectSite(NamedTuple):
    """A statement, `source`, that gives `element` of a parameter its location and scale."""

    source: NestedStatement
    element: Variable | Index
    shifts: tuple[Expression, ...] = ()  # whose sum is the location
    scales: tuple[Expression, ...] = ()  # whose product is the scale
    matrix: Expression | None = None  # a Cholesky factor, instead of `scales`
    axis: int | None = None  # of the parameter, along which `matrix` acts


def is_literal(node: Expression | None, number: int) -> bool:
    return node is not None and isinstance(value := strip_promotions(node), Literal) and value.value == number


def multiply_elementwise(left: Expression, right: Expression) -> Expression:
    return build_call("elt_multiply" if left.type.rank and right.type.rank else "multiply", left, right)


def _transpose_if(node: Expression, condition: bool) -> Expression:
    return build_call("transpose", node) if condition and node.type.rank else node


def _get_gaussian_form(factor: Factor) -> GaussianForm | None:
    return factor.distribution.gaussian if factor.distribution and not factor.truncation else None


def _is_standard(factor: Factor, form: GaussianForm) -> bool:
    """Return whether `factor` has location 0 and scale 1."""
    if form.location is None or form.scale is None:
        return True
    location, scale = map(factor.get_argument, (form.location, form.scale))
    return not form.is_logarithmic and is_literal(location, 0) and is_literal(scale, 1)


def _move_shift_to_location(factor: Factor) -> tuple[Factor, GaussianForm] | None:
    """Rewrite a univariate `a - shift ~ normal(m, s)` as `a ~ normal(m + shift, s)`."""
    form = _get_gaussian_form(factor) if factor.kind is FactorKind.DENSITY else None
    if not form or form.location is None or form.is_logarithmic or factor.event_ranks[0]:
        return None
    outcome, location = factor.outcome, factor.get_argument(form.location)
    if not (isinstance(outcome, Call) and outcome.name == "subtract" and factor.distribution):
        return None
    variate, shift = outcome.arguments
    element = normalize_element(variate)
    if element is None or variate.type != outcome.type or location.type.rank:
        return None
    arguments = [variate, *factor.arguments]
    arguments[factor.distribution.get_argument_index(form.location)] = build_call("add", location, shift)
    return factor._replace(term=factor.density._replace(arguments=tuple(arguments)), element=element), form


def _find_uses(
    node: Expression, name: str, callers: tuple[Call, ...] = ()
) -> Iterator[tuple[Expression, Variable | Index, tuple[Call, ...]]]:
    """Yield each use of the variable `name` among calls, its normal form, and its callers from the inside."""
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from _find_uses(argument, name, (node, *callers))
    elif (element := normalize_element(node)) and get_variable_name(element) == name:
        yield node, element, callers


def _get_value(statement: Statement) -> Expression | None:
    return statement.density if isinstance(statement, Tilde) else getattr(statement, "value", None)


class SiteFinder:
    """Finds sites in `graph`. `standardized` are the parameters whose priors have location 0, scale 1."""

    def __init__(self, graph: FactorGraph) -> None:
        self._readers: dict[str, list[NestedStatement]] = {}  # the statements whose value has each variable
        self._assigned_values: dict[str, list[Expression]] = {}
        for source in graph.statements:
            for name in get_referenced_names(_get_value(source.statement)):
                self._readers.setdefault(name, []).append(source)
            if isinstance(source.statement, Assign | Declaration) and source.statement.value:
                for name in get_defined_names(source.statement):
                    self._assigned_values.setdefault(name, []).append(source.statement.value)
        self.parameters = {node.name: node for node in graph.program.parameters}
        self.priors: dict[str, list[tuple[Factor, GaussianForm]]] = {}
        for factor in graph.find_densities(self.parameters):
            if form := _get_gaussian_form(factor):
                self.priors.setdefault(factor.variable, []).append((factor, form))
        without_prior = self.parameters.keys() - {
            factor.variable for factor in graph.find_densities(self.parameters)
        }
        for factor, form in filter(None, map(_move_shift_to_location, graph.factors)):
            if factor.variable in without_prior:
                self.priors.setdefault(factor.variable, []).append((factor, form))
        self.standardized = {
            name for name, priors in self.priors.items() if all(_is_standard(*prior) for prior in priors)
        }
        self.inlinable = {
            function.header: statement.value
            for function in graph.program.functions
            if function.body and len(function.body.statements) == 1
            if isinstance(statement := function.body.statements[0], Return) and statement.value
            if all(
                isinstance(node, Call | Index | Promote | Slice | Variable | Literal)
                for node in walk_tree(statement.value)
            )
        }

    def find_sites(self, name: str, is_positive: bool) -> list[EffectSite]:
        """Return the sites that give a scale to the parameter `name`, or to its log if `is_positive`."""
        if name in self.standardized:
            sources = self._readers.get(name, ())
            sites = [site for source in sources for site in self._find_scaled_uses(source, name)]
        else:
            priors = (prior for prior in self.priors.get(name, ()) if prior[1].is_logarithmic == is_positive)
            sites = [self._create_prior_site(*prior) for prior in priors]
        return [site for site in sites if site and (site.scales or site.matrix)]

    def _create_prior_site(self, factor: Factor, form: GaussianForm) -> EffectSite | None:
        if form.location is None or form.scale is None or factor.element is None:
            return None
        location, scale = map(factor.get_argument, (form.location, form.scale))
        site = EffectSite(NestedStatement(factor.statement, factor.ancestors), factor.element, (location,))
        rank, event_rank = factor.element.type.rank, factor.event_ranks[0]
        if rank < max(location.type.rank, event_rank or scale.type.rank):
            return None
        if not event_rank:
            return site._replace(scales=(scale,))
        matrix = build_call("cholesky_decompose", scale) if form.is_covariance else scale
        return self._set_axis(site._replace(matrix=matrix), -1) if rank == factor.outcome.type.rank else None

    def _set_axis(self, site: EffectSite, position: int) -> EffectSite | None:
        """Return `site` with its `axis`: the one at `position` among those that its indexes span fully."""
        indexes = get_indexes(site.element)
        rank = self.parameters[get_variable_name(site.element)].declared.type.rank
        axes = [axis for axis in range(rank) if axis >= len(indexes) or indexes[axis] == FULL_SLICE]
        return site._replace(axis=axes[position]) if len(axes) == site.element.type.rank else None

    def _inline_calls(self, node: Expression) -> Expression:
        """Return `node`, with each call of a single-expression function replaced by that expression."""
        if not isinstance(node, Call):
            return node
        arguments = tuple(map(self._inline_calls, node.arguments))
        if not isinstance(node.callee, FunctionSignature) or node.callee not in self.inlinable:
            return node._replace(arguments=arguments)
        values = dict(zip([parameter.name for parameter in node.callee.parameters], arguments))
        return map_tree(
            self.inlinable[node.callee],
            lambda part: values[part.name] if isinstance(part, Variable) else None,
        )

    def _find_scaled_uses(self, source: NestedStatement, name: str) -> Iterator[EffectSite | None]:
        """Yield a site for each use in `source` of the standardised parameter `name`."""
        value = _get_value(source.statement)
        assert value is not None
        for node, element, callers in islice(_find_uses(self._inline_calls(value), name), _MAX_USES):
            site, is_transposed, acts_on_rows = EffectSite(source, element), False, False
            for caller in callers:
                if caller.name == "transpose":
                    is_transposed = not is_transposed
                elif (extended := self._extend_site(site, node, caller, is_transposed)) is None:
                    break
                else:
                    if extended.matrix and not site.matrix:
                        acts_on_rows = is_transposed and element.type.rank == 2
                    site = extended
                node = caller
            yield self._set_axis(site, int(acts_on_rows)) if site.matrix else site

    def _extend_site(
        self, site: EffectSite, node: Expression, caller: Call, is_transposed: bool
    ) -> EffectSite | None:
        """Return `site` with `caller` included, if that only scales or shifts its operand `node`."""
        if len(caller.arguments) != 2 or caller.type.rank != node.type.rank or caller.type.is_composite:
            return None
        is_left, operator = caller.arguments[0] is node, get_elementwise_operator(caller)
        other = strip_promotions(caller.arguments[is_left])
        if operator == "+" or (operator == "-" and is_left):
            if get_referenced_names(other) & self.standardized:
                return site
            shift = other if operator == "+" else build_call("minus", other)
            return site._replace(shifts=(*site.shifts, _transpose_if(shift, is_transposed)))
        if site.shifts:
            return None
        if operator == "/" and is_left:
            division = "elt_divide" if other.type.rank else "divide"
            operator, other = "*", build_call(division, Literal(other.span, 1.0, REAL), other)
        if site.matrix:
            if operator == "*" and other.type.rank == 0:
                return site._replace(matrix=multiply_elementwise(other, site.matrix))
            if (operator == "*" and node.type.rank == 1) or caller.name == "diag_pre_multiply":
                return site._replace(matrix=build_call("diag_pre_multiply", other, site.matrix))
        elif operator == "*":
            return site._replace(scales=(*site.scales, _transpose_if(other, is_transposed)))
        elif caller.operator == "*" and not is_left and not site.scales and self._is_triangular(other, set()):
            return site._replace(matrix=other)
        return None

    def _is_triangular(self, node: Expression, visited: set[str]) -> bool:
        """Return whether `node` is a square, lower triangular matrix. It skips `visited` variables."""
        if node.type != MATRIX:
            return False
        if isinstance(node, Call):
            if node.name in ("cholesky_decompose", "diag_matrix"):
                return True
            matrices = [argument for argument in node.arguments if argument.type == MATRIX]
            is_product = node.operator == "*" or node.name in ("diag_pre_multiply", "diag_post_multiply")
            return is_product and bool(matrices) and all(self._is_triangular(m, visited) for m in matrices)
        if (element := normalize_element(node)) is None or (name := get_variable_name(element)) in visited:
            return False
        if name in self.parameters:
            declared = self.parameters[name].declared
            is_square = "cholesky" in declared.keyword and declared.sizes[0] == declared.sizes[-1]
            return is_square and len(get_indexes(element)) == declared.type.depth
        values = self._assigned_values.get(name, ())
        return (
            isinstance(node, Variable)
            and bool(values)
            and all(self._is_triangular(value, visited | {name}) for value in values)
        )
