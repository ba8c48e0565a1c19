"""Attributes the terms of the likelihood that are not plain densities to the rows of data that they describe.

These are mixtures, weighted and censored terms, branches on an outcome, normalisers and paired comparisons.
"""

from collections.abc import Callable, Iterator, Sequence

from stanlite.analysis.dataflow import Role, select_names
from stanlite.analysis.expressions import (
    FULL_SLICE,
    find_element,
    get_variable_name,
    map_tree,
    strip_promotions,
)
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.slicing import NestedStatement, find_read_names, get_defined_names
from stanlite.errors import Span
from stanlite.frontend.queries import SIZE_FUNCTIONS, get_declarations, get_elementwise_operator
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    For,
    ForEach,
    If,
    Index,
    Literal,
    ProgramBlock,
    Slice,
    Variable,
    get_indexes,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.expressions import build_index, is_single_index
from stanlite.frontend.types import INT
from stanlite.library.distributions.distribution import DISTRIBUTIONS

Element = Variable | Index

_ELEMENTWISE_FUNCTIONS = ("log", "exp", "log_sum_exp", "to_vector", "to_row_vector")
_LOG_PROBABILITIES = ("log_inv_logit", "log1m_inv_logit", "std_normal_lcdf", "std_normal_lccdf")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LINK_FUNCTIONS = ("inv_logit", "Phi", "Phi_approx")


def is_same_tree(first: object, second: object) -> bool:
    """Return whether two trees are equal apart from their spans."""
    left, right = (map_tree(x, lambda node: 0 if isinstance(node, Span) else None) for x in (first, second))
    return left == right


def is_size_call(node: object) -> bool:
    return isinstance(node, Call) and node.name in SIZE_FUNCTIONS


def find_probability_calls(tree: object) -> list[Call]:
    return [node for node in walk_tree(tree) if isinstance(node, Call) and node.kind.is_probability]


def list_vectorized_arguments(call: Call) -> list[bool]:
    """Return whether each argument of the density or cdf `call` has an axis that runs over events."""
    distribution = DISTRIBUTIONS.get(call.distribution or "") if isinstance(call.callee, Overload) else None
    if distribution is None:
        return [False] * len(call.arguments)
    return [node.type.rank > rank for node, rank in zip(call.arguments, distribution.event_ranks)]


def is_sum_over_events(term: Expression) -> bool:
    """Return whether `term` adds one value for each element of a one-dimensional container."""
    term = strip_promotions(term)
    if term.type.rank or not isinstance(term, Call):
        return term.type.rank == 1
    if term.kind.is_probability:
        return term.kind.suffix != "_cdf" and any(list_vectorized_arguments(term))
    if term.name in ("sum", "dot_product"):
        return term.arguments[0].type.rank == 1
    operands = [is_sum_over_events(operand) for operand in term.arguments]
    if term.operator == "/":
        return operands == [True, False]
    return (term.operator == "*" or term.name == "minus") and sum(operands) == 1


def split_multipliers(term: Expression) -> tuple[bool, list[Expression], Expression]:
    """Return whether `term` is negated, its integer multipliers, and the rest of it without any `sum`."""
    term = strip_promotions(term)
    if isinstance(term, Call) and term.name in ("minus", "sum"):
        is_negated, counts, core = split_multipliers(term.arguments[0])
        return is_negated != (term.name == "minus"), counts, core
    if isinstance(term, Call) and term.operator == "*":
        for count, other in (term.arguments, term.arguments[::-1]):
            if strip_promotions(count).type == INT:
                is_count_negated, _, count = split_multipliers(count)
                is_negated, counts, core = split_multipliers(other)
                return is_negated != is_count_negated, [count, *counts], core
    return False, [], term


def find_normalizer(factor: Factor) -> Call | None:
    """Return the call that `factor` subtracts, if it has the form of the log probability of a region."""
    is_negated, _, core = split_multipliers(factor.term)
    if is_negated == factor.is_negated or not isinstance(core, Call):
        return None
    if core.kind.suffix in ("_lcdf", "_lccdf") or core.name in ("log1m_exp", "log_diff_exp"):
        return core
    calls = [node for node in walk_tree(core.arguments) if isinstance(node, Call)]
    has_probability = any(call.kind.is_probability or call.name == "exp" for call in calls)
    is_complement = core.name == "log1m" or (core.name == "log" and any(x.operator == "-" for x in calls[:1]))
    return core if is_complement and has_probability else None


def find_censored_count(factor: Factor) -> Variable | None:
    """Return M, if `factor` adds `M * lccdf(limit | ...)` or that with `lcdf`, for M censored values."""
    is_negated, counts, core = split_multipliers(factor.term)
    if is_negated or factor.is_negated or factor.ancestors or not isinstance(core, Call):
        return None
    is_tail = core.kind.suffix in ("_lcdf", "_lccdf") and not any(x.type.rank for x in core.arguments)
    has_limit = is_tail and isinstance(strip_promotions(core.arguments[0]), Variable)
    return counts[0] if has_limit and len(counts) == 1 and isinstance(counts[0], Variable) else None


def find_definitions(graph: FactorGraph, factor: Factor) -> list[NestedStatement]:
    """Return the statements of the model and transformed parameters that the term of `factor` depends on."""
    found: list[NestedStatement] = []
    pending, visited = sorted(get_referenced_names(factor.term)), set[str]()
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        definitions = [item for item in graph.statements if name in get_defined_names(item.statement)]
        inner = [
            item
            for item in definitions
            if item.ancestors and factor.ancestors and item.ancestors[0] is factor.ancestors[0]
        ]
        if any(isinstance(item.statement, Declaration) for item in inner):
            definitions = inner  # another scope may reuse the name
        found += definitions
        pending += sorted(get_referenced_names(tuple(item.statement for item in definitions)))
    return found


def get_row_indexes(element: Element) -> list[tuple[int, Expression | Slice]]:
    """Return the scalar indexes of `element`, each after its axis."""
    return [(axis, index) for axis, index in enumerate(get_indexes(element)) if is_single_index(index)]


def is_same_row(first: Element, second: Element) -> bool:
    return get_variable_name(first) == get_variable_name(second) and is_same_tree(
        tuple(get_row_indexes(first)), tuple(get_row_indexes(second))
    )


def _have_same_nodes(first: Sequence[object], second: Sequence[object]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _have_same_iterations(first: Factor, second: Factor, data: set[str]) -> bool:
    """Return whether two factors are in `for` loops and conditions that are alike and read only `data`."""
    headers = [
        (tuple(loop[1:-1] for loop in factor.loops), tuple(factor.conditions)) for factor in (first, second)
    ]
    counters = {loop.variable.name for loop in first.loops if isinstance(loop, For)}
    return is_same_tree(*headers) and get_referenced_names((headers[0], first.element)) <= data | counters


def _compares_outcome(factor: Factor, anchor: Factor) -> bool:
    """Return whether the term or a condition of `factor` compares the outcome of `anchor` with a literal."""
    for node in walk_tree((factor.term, *[condition for condition, _ in factor.conditions])):
        if isinstance(node, Call) and node.operator in _COMPARISONS:
            for operand, other in (node.arguments, node.arguments[::-1]):
                element = find_element(operand) if isinstance(strip_promotions(other), Literal) else None
                if element and anchor.element and is_same_row(element, anchor.element):
                    return True
    return False


def _attribute_factor(factor: Factor, element: Element, is_vectorized: bool = False) -> Factor:
    factor = factor._replace(kind=FactorKind.ROW_TERM, element=element)
    axes = [axis for axis, index in enumerate(factor.indexes) if not is_single_index(index)]
    return factor._replace(summed_axes=() if is_vectorized else tuple(axes))


class RowTermFinder:
    """Finds the row terms of `graph`. `find_sizes` gives the sizes of a variable of data or a parameter."""

    def __init__(self, graph: FactorGraph, find_sizes: Callable[[str], set[str]]) -> None:
        self.graph, self.dataflow, self.find_sizes = graph, graph.dataflow, find_sizes
        declarations = get_declarations((*graph.program.data, *graph.program.transformed_data))
        self.declared = {node.name: node.declared for node in declarations}

    def extend_likelihood(self, densities: list[Factor]) -> list[Factor]:
        """Return the `densities` of data and the row terms, in the order of their statements."""
        found = {id(factor.term): factor for factor in densities}
        factors = (*self.graph.factors, *self.graph.literals)
        candidates = [factor for factor in factors if self._is_candidate(factor)]
        for attribute in (self._attribute_mixture, self._attribute_censoring, self._attribute_companion):
            anchors = list(found.values())
            for factor in candidates:
                if id(factor.term) not in found and (attributed := attribute(factor, anchors)):
                    found[id(factor.term)] = attributed
        observations = [found[id(factor.term)] for factor in factors if id(factor.term) in found]
        events = {factor.variable: factor.summed_axes for factor in observations if factor.summed_axes}
        for index, factor in enumerate(observations):
            assert factor.element is not None
            if (axes := _attribute_factor(factor, factor.element).summed_axes) == events.get(factor.variable):
                observations[index] = factor._replace(summed_axes=axes)
        return observations

    def _is_candidate(self, factor: Factor) -> bool:
        has_literal_outcome = factor.kind is FactorKind.DENSITY and isinstance(
            strip_promotions(factor.outcome), Literal
        )
        return (
            factor.block is ProgramBlock.MODEL
            and (factor.kind is FactorKind.TERM or (has_literal_outcome and not factor.truncation))
            and not select_names(self.dataflow.trace_tree(factor.term), Role.OUTCOME)
        )

    def _find_variate(self, call: Call) -> Element | None:
        """Return the outcome of the density or cdf `call`, if it is an element of data."""
        element = None if call.arguments[0].type.is_composite else find_element(call.arguments[0])
        return element if element and get_variable_name(element) in self.dataflow.data else None

    def _iterate_variates(self, factor: Factor, is_density: bool) -> Iterator[tuple[Element, Element]]:
        """Yield the data variates of the densities or cdfs in `factor`, as written and as seen from it."""
        trees = [
            (factor.term, None),
            *((item.statement, item) for item in find_definitions(self.graph, factor)),
        ]
        for tree, definition in trees:
            for call in find_probability_calls(tree):
                if call.kind.is_density != is_density or not (element := self._find_variate(call)):
                    continue
                if definition is None or not isinstance(element, Index):
                    yield element, element
                    continue
                indexes = [
                    index if self._is_in_scope(index, definition, factor) else FULL_SLICE
                    for index in element.indexes
                ]
                widened = build_index(element.span, element.base, indexes)
                assert isinstance(widened, Index)
                yield element, widened

    def _is_in_scope(self, index: object, definition: NestedStatement, factor: Factor) -> bool:
        """Return whether `index`, which is in `definition`, has the same value at `factor`."""
        statement, shared = definition.statement, set(map(id, factor.ancestors))
        counters = {node.variable.name for node in factor.loops if isinstance(node, For)}
        loops = {node.variable.name: node for node in definition.ancestors if isinstance(node, For | ForEach)}
        stored = get_referenced_names(statement.target) if isinstance(statement, Assign) else set()
        for name in get_referenced_names(index) - self.dataflow.data:
            if name in loops:
                is_equal = id(loops[name]) in shared or name in counters & stored
            else:
                sources = [x for x in self.graph.statements if name in get_defined_names(x.statement)]
                is_equal = len(sources) == 1 and set(map(id, sources[0].ancestors)) <= shared
            if not is_equal:
                return False
        return True

    def _attribute_to_variates(self, factor: Factor, is_density: bool) -> Factor | None:
        pairs = list(self._iterate_variates(factor, is_density))
        if not pairs:
            return None
        element = pairs[0][1]
        rows = tuple(get_row_indexes(element))
        if not all(is_same_tree(rows, tuple(get_row_indexes(other))) for _, other in pairs):
            return None
        if rows or (element.type.rank == 0 and is_density):
            is_valid = not is_sum_over_events(factor.term) or element.type.rank
            return _attribute_factor(factor, element) if is_valid and not self._is_final(factor) else None
        if element.type.rank != 1 or not is_sum_over_events(factor.term):
            return None
        if all(written is widened for written, widened in pairs):
            is_aligned = len(pairs) == len(find_probability_calls(factor.term)) == 1 and not any(
                isinstance(node, Call) and node.type.rank and find_probability_calls(node)
                for node in walk_tree(factor.term)
            )
        else:
            is_aligned = self._is_stored_by_row(factor)
        return _attribute_factor(factor, element, is_vectorized=True) if is_aligned else None

    def _is_final(self, factor: Factor) -> bool:
        """Return whether `factor` may add, in one iteration, densities that a loop has accumulated."""
        counters = {node.variable.name for node in factor.loops if isinstance(node, For)}
        return not find_probability_calls(factor.term) and any(
            isinstance(operand, Variable) and operand.name in counters
            for node in walk_tree(tuple(condition for condition, _ in factor.conditions))
            if isinstance(node, Call) and node.operator
            for operand in node.arguments
        )

    def _is_stored_by_row(self, factor: Factor) -> bool:
        """Return whether the term of `factor` combines, element by element, vectors that hold row terms."""
        for node in walk_tree(factor.term):
            is_elementwise = isinstance(node, Call) and (
                get_elementwise_operator(node) or node.name in ("sum", "dot_product", *_ELEMENTWISE_FUNCTIONS)
            )
            if isinstance(node, Call | Index) and not is_elementwise:
                return False
        for statement, _ in find_definitions(self.graph, factor):
            for element in filter(None, map(self._find_variate, find_probability_calls(statement))):
                if not (
                    isinstance(statement, Assign)
                    and get_defined_names(statement) <= get_referenced_names(factor.term)
                    and element.type.rank == 0
                    and is_same_tree(get_indexes(statement.target), get_indexes(element))
                ):
                    return False
        return True

    def _attribute_mixture(self, factor: Factor, anchors: list[Factor]) -> Factor | None:
        """A function of the densities of one row, such as a mixture or a weighted density."""
        return self._attribute_to_variates(factor, is_density=True)

    def _attribute_censoring(self, factor: Factor, anchors: list[Factor]) -> Factor | None:
        """A log probability at data, or at a limit in a branch beside the row's density."""
        calls = [call for call in find_probability_calls(factor.term) if not call.kind.is_density]
        if (
            not calls
            or factor.is_negated != split_multipliers(factor.term)[0]
            or any(self.dataflow.find_parameters(call.arguments[0]) for call in calls)
        ):
            return None
        if (count := find_censored_count(factor)) and (limit := self._find_variate(calls[0])):
            is_new = not any(anchor.variable == get_variable_name(limit) for anchor in anchors)
            return _attribute_factor(factor, limit) if is_new and count.name in self.dataflow.data else None
        own = self._attribute_to_variates(factor, is_density=False)
        if own and any(anchor.variable == own.variable for anchor in anchors):
            return own
        # A limit is an outcome of its own only if the term cannot be a weighted normaliser.
        term, siblings = strip_promotions(factor.term), self._find_alternatives(factor, anchors)
        operands = term.arguments if isinstance(term, Call) and term.operator == "*" else (term,)
        is_added = not factor.is_negated and all(
            find_element(x) or (isinstance(x, Call) and x.name.endswith(("_lcdf", "_lccdf", "log_diff_exp")))
            for x in operands
        )
        return self._attribute_to_sibling(factor, siblings) or (own if is_added else None)

    def _find_alternatives(self, factor: Factor, anchors: list[Factor]) -> list[Factor]:
        """Return the `anchors` that are in the same `if` statement as `factor`, inside its innermost loop."""
        depth = max((i + 1 for i, node in enumerate(factor.ancestors) if not isinstance(node, If)), default=0)
        if not 0 < depth < len(factor.ancestors):
            return []
        return [
            x for x in anchors if _have_same_nodes(x.ancestors[: depth + 1], factor.ancestors[: depth + 1])
        ]

    def _attribute_to_sibling(self, factor: Factor, siblings: list[Factor]) -> Factor | None:
        """Attribute the scalar `factor` to the row of the `siblings`, if they all describe the same one."""
        elements = [x.element for x in siblings if x.element and _have_same_nodes(x.loops, factor.loops)]
        if not elements or not all(is_same_row(elements[0], other) for other in elements):
            return None
        is_row = get_row_indexes(elements[0]) or elements[0].type.rank == 0
        return (
            _attribute_factor(factor, elements[0]) if is_row and not is_sum_over_events(factor.term) else None
        )

    def _attribute_companion(self, factor: Factor, anchors: list[Factor]) -> Factor | None:
        """A term with no variate: in a branch on the outcome, a normaliser, or a paired comparison."""
        tested = find_read_names(tuple(condition for condition, _ in factor.conditions))
        alternatives = [x for x in self._find_alternatives(factor, anchors) if x.variable in tested]
        return (
            self._attribute_to_sibling(factor, alternatives)
            or self._attribute_normalizer(factor, anchors)
            or self._attribute_comparison(factor)
            or self._attribute_to_sibling(factor, [x for x in anchors if _compares_outcome(factor, x)])
        )

    def _attribute_normalizer(self, factor: Factor, anchors: list[Factor]) -> Factor | None:
        if not (core := find_normalizer(factor)) or not self.dataflow.find_parameters(core):
            return None
        siblings = [anchor for anchor in anchors if self._may_normalize(core, anchor)]
        counts = split_multipliers(factor.term)[1]
        if not counts and (attributed := self._attribute_to_sibling(factor, siblings)):
            return attributed
        if len(siblings) != 1 or not (element := siblings[0].element) or siblings[0].event_axes:
            return None
        (anchor,) = siblings
        if element.type.rank != 1:
            is_scalar = not (element.type.rank or counts or is_sum_over_events(core))
            is_parallel = is_scalar and _have_same_iterations(anchor, factor, self.dataflow.data)
            return _attribute_factor(factor, element) if is_parallel else None
        if _have_same_nodes(anchor.ancestors, factor.ancestors):
            is_vectorized = len(counts) + is_sum_over_events(core) == 1
            return _attribute_factor(factor, element, is_vectorized=True) if is_vectorized else None
        declared, loop = self.declared[anchor.variable], factor.ancestors[-1] if factor.ancestors else None
        if (
            isinstance(loop, For)
            and isinstance(element, Variable)
            and not (counts or is_sum_over_events(core))
            and _have_same_nodes(anchor.ancestors, factor.ancestors[:-1])
            and is_same_tree((loop.upper,), (*declared.dimensions, *declared.sizes))
        ):
            row = build_index(loop.span, element, [loop.variable])
            assert isinstance(row, Index)
            return _attribute_factor(factor, row)
        return None

    def _may_normalize(self, core: Call, anchor: Factor) -> bool:
        """Return whether `core` may normalise the distribution of `anchor`, and cannot normalise a prior."""
        find_parameters = self.dataflow.find_parameters
        parameters = find_parameters(core)
        if not parameters <= find_parameters(anchor.inputs):
            return False
        cdfs = [call for call in find_probability_calls(core) if not call.kind.is_density]
        priors = self.graph.find_densities(self.dataflow.parameters)
        if any(find_parameters(prior.arguments) == parameters for prior in priors) and (
            not cdfs or {x.density.distribution for x in priors} & {x.distribution for x in cdfs}
        ):
            return False
        if cdfs:
            return not any(find_parameters(call.arguments[0]) for call in cdfs)
        sizes = self.find_sizes(anchor.variable)
        return bool(sizes) and not any(sizes & self.find_sizes(name) for name in parameters)

    def _attribute_comparison(self, factor: Factor) -> Factor | None:
        """The log probability that one of two items, which data index, is preferred to the other."""
        is_negated, counts, core = split_multipliers(factor.term)
        if is_negated or factor.is_negated or counts or not isinstance(core, Call):
            return None
        inner = core.arguments[0] if core.arguments else core
        is_probability = core.name in _LOG_PROBABILITIES or (
            core.name == "log" and isinstance(inner, Call) and inner.name in _LINK_FUNCTIONS
        )
        if not is_probability and core.distribution not in ("bernoulli", "bernoulli_logit"):
            return None
        items = [
            element
            for node in walk_tree(core)
            if isinstance(node, Index) and self.dataflow.find_parameters(node.base)
            for index in node.indexes[:1]
            if not isinstance(index, Slice) and (element := find_element(index))
            if get_variable_name(element) in self.dataflow.data
        ]
        if len(items) < 2 or get_variable_name(items[0]) == get_variable_name(items[1]):
            return None
        if not is_same_tree(get_indexes(items[0]), get_indexes(items[1])):
            return None
        is_vectorized = is_sum_over_events(core)
        has_rows = items[0].type.rank == 1 if is_vectorized else get_row_indexes(items[0])
        return _attribute_factor(factor, items[0], is_vectorized) if has_rows else None
