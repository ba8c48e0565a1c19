"""Partitions a factor graph into likelihood and prior, and refuses a factor that could be either."""

from collections.abc import Collection

from stanlite.analysis.dataflow import Dataflow, Role, select_names
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind, split_sum
from stanlite.analysis.row_terms import (
    RowTermFinder,
    find_definitions,
    find_normalizer,
    find_probability_calls,
)
from stanlite.analysis.slicing import compute_backward_slice, find_read_names
from stanlite.errors import CompileError, Span
from stanlite.frontend.queries import find_size_variables, get_declarations
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import (
    Call,
    For,
    Increment,
    Literal,
    Program,
    ProgramBlock,
    get_referenced_names,
    walk_tree,
)
from stanlite.library.distributions.distribution import DISTRIBUTIONS

DistributionKey = tuple[str | None, frozenset[str]]

_DEFAULT_HINT = "write it as 'y ~ distribution(...)' for data y, or compute it in generated quantities"
_PRIOR_HINT = "write a prior or an observation as 'x ~ distribution(...)', and a Jacobian with 'jacobian +='"


def make_derivation_error(reason: str, span: Span, hint: str = _DEFAULT_HINT) -> CompileError:
    return CompileError(f"cannot derive this from the model: {reason}", span, hint)


def find_data_densities(graph: FactorGraph) -> list[Factor]:
    """Return the densities in the model block whose outcome is data or transformed data."""
    return [
        factor for factor in graph.find_densities(graph.dataflow.data) if factor.block is ProgramBlock.MODEL
    ]


def find_likelihood(graph: FactorGraph) -> list[Factor]:
    """Return the factors of the likelihood. Raise CompileError if another factor may be part of it."""
    classifier = _PriorClassifier(graph)
    observations = classifier.observations
    for factor in graph.factors:
        if id(factor.term) not in classifier.observed_terms:
            classifier.check_factor(factor)
    if not observations:
        span = graph.program.blocks.get(ProgramBlock.MODEL) or Span(graph.program.sources[0], 0, 0)
        raise make_derivation_error("no statement gives data a distribution", span)
    return observations


def partition_factors(graph: FactorGraph) -> tuple[list[Factor], list[Factor]]:
    """Return the factors of the likelihood, and the others that may be part of it."""
    classifier, ambiguous = _PriorClassifier(graph), []
    observed = graph.dataflow.find_parameters(tuple(factor.inputs for factor in classifier.observations))
    for factor in (factor for factor in graph.factors if id(factor.term) not in classifier.observed_terms):
        try:
            classifier.check_factor(factor)
        except CompileError:
            ambiguous.append(factor)
            continue
        # Only a run-time test could tell these from a prior.
        is_repeated = any(isinstance(node, For) for node in factor.ancestors) or find_normalizer(factor)
        if (
            is_repeated
            and classifier.is_potential(factor)
            and graph.dataflow.find_parameters(factor.term) <= observed
        ):
            ambiguous.append(factor)
    return classifier.observations, ambiguous


def find_observations(program: Program) -> list[Factor]:
    """Return the factors of the likelihood of `program`, as `find_likelihood` does."""
    return find_likelihood(FactorGraph(program))


def find_observed_names(program: Program) -> list[str]:
    """Return the data and transformed data that are the variate of a density, or that row terms describe."""
    graph = FactorGraph(program)
    factors = (*graph.find_densities(graph.dataflow.data), *_PriorClassifier(graph).observations)
    return list(dict.fromkeys(factor.variable for factor in factors))


def check_unswitched_prior(graph: FactorGraph) -> None:
    """Refuse a term that is not a density if scalar data switch it, since they may be an observation.

    The likelihood of the other observations is correct either way, so only the prior requires this.
    """
    classifier = _PriorClassifier(graph)
    others = (factor for factor in graph.factors if id(factor.term) not in classifier.observed_terms)
    for factor in filter(classifier.is_potential, others):
        for name in sorted(classifier.find_selectors(factor, Role.CONDITION)):
            if not classifier.find_sizes(name):
                raise _make_selector_error(factor, name)


def get_distribution_key(call: Call, dataflow: Dataflow) -> DistributionKey:
    """Return the distribution of the density or cdf `call`, and the parameters in its other arguments."""
    return call.distribution, frozenset(dataflow.find_parameters(call.arguments[1:]))


def find_distribution_keys(graph: FactorGraph, observations: Collection[Factor]) -> set[DistributionKey]:
    """Return the keys of the `observations` that are densities, and of the calls in the others."""
    calls = [factor.density for factor in observations if factor.kind is FactorKind.DENSITY]
    for factor in (factor for factor in observations if factor.kind is FactorKind.ROW_TERM):
        definitions = [item.statement for item in find_definitions(graph, factor)]
        calls += find_probability_calls((factor.term, *definitions))
    return {get_distribution_key(call, graph.dataflow) for call in calls}


def _make_selector_error(factor: Factor, name: str) -> CompileError:
    reason = (
        f"the data '{name}' select this term, so it may be part of the likelihood, but it is not a density"
    )
    return make_derivation_error(reason, factor.span, _PRIOR_HINT)


class _PriorClassifier:
    """Finds the `observations` of `graph`, and checks that another factor belongs to the prior."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.dataflow, program = graph, graph.dataflow, graph.program
        declarations = get_declarations((*program.data, *program.transformed_data, *program.parameters))
        self.declared = {node.name: node.declared for node in declarations}
        self._sizes: dict[str, set[str]] = {}
        observations = RowTermFinder(graph, self.find_sizes).extend_likelihood(find_data_densities(graph))
        self.observations, self.observed_terms = observations, {id(factor.term) for factor in observations}
        self.outcomes = {factor.variable for factor in observations}
        self.observed_nodes = {
            id(node) for factor in observations for node in (factor.statement, *factor.loops)
        }
        self.observed_keys = find_distribution_keys(graph, observations)
        self.prior_keys = {
            get_distribution_key(factor.density, self.dataflow)
            for factor in graph.find_densities(self.dataflow.parameters)
        }

    def check_factor(self, factor: Factor) -> None:
        if factor.kind is FactorKind.JACOBIAN:
            return
        is_density = factor.kind is FactorKind.DENSITY
        self._check_no_data(factor, factor.outcome if is_density else factor.term)
        if is_density:
            is_ambiguous = not self.dataflow.find_parameters(factor.outcome)
        else:
            nodes = (factor.statement, *factor.loops)
            is_ambiguous = any(id(node) in self.observed_nodes for node in nodes) or self._is_censoring(
                factor
            )
        if is_ambiguous:
            reason = "this term may be part of the likelihood, but is not a density of data"
            raise make_derivation_error(reason, factor.span)
        if (
            factor.kind is FactorKind.TERM
            and self._find_cdf_keys(factor) & self.observed_keys - self.prior_keys
        ):
            reason = "this term normalises the distribution of data, so it is part of the likelihood"
            raise make_derivation_error(reason, factor.span, "write the truncation as T[lower, upper]")
        if self.is_potential(factor):
            self._check_potential(factor)

    def _check_no_data(self, factor: Factor, tree: object) -> None:
        """Refuse `factor` if `tree` depends on the value of data, or in any way on an outcome."""
        dependencies = self.dataflow.trace_tree(tree) | self.dataflow.trace_controls(factor.ancestors)
        names = select_names(dependencies, Role.VALUE) & self.dataflow.data
        names |= select_names(dependencies) & self.outcomes
        names |= {f"size({name})" for name in select_names(dependencies, Role.SIZE) & self.outcomes}
        if names and any(call.kind.is_density for call in find_probability_calls(tree)):
            reason = f"this term involves the data '{min(names)}', but is not a sum of one term for each row"
            hint = "to mix each row by itself, loop over the rows; otherwise define log_lik"
            raise make_derivation_error(reason, factor.span, hint)
        if names:
            reason = f"this term involves the data '{min(names)}', but is not their density"
            raise make_derivation_error(reason, factor.span)

    def _is_censoring(self, factor: Factor) -> bool:
        """Return whether `factor` may add the log probability of a constant, given parameters.

        Subtracting one normalises a truncated prior. A cdf that takes no parameters, such as `Phi`, does not
        show which of the two it is.
        """
        standard_cdfs = {
            name for item in DISTRIBUTIONS.values() if len(item.arguments) == 1 for name in item.cdfs
        }
        for call in (node for node in walk_tree(factor.term) if isinstance(node, Call)):
            if call.name in standard_cdfs and self.dataflow.find_parameters(call):
                return True
            if call.kind.is_probability and not factor.is_negated:
                outcome, arguments = map(
                    self.dataflow.find_parameters, (call.arguments[0], call.arguments[1:])
                )
                if arguments and not outcome:
                    return True
        return False

    def _find_cdf_keys(self, factor: Factor) -> set[DistributionKey]:
        """Return the keys of the cdfs in `factor` that depend on parameters."""
        calls = (
            node for node in walk_tree(factor.term) if isinstance(node, Call) and node.kind.is_probability
        )
        keys = (get_distribution_key(call, self.dataflow) for call in calls if not call.kind.is_density)
        return {key for key in keys if key[1]}

    def is_potential(self, factor: Factor) -> bool:
        """Return whether `factor` is a function of parameters that involves no distribution of parameters."""
        dependencies = self.dataflow.trace_tree(factor.term)
        return (
            (factor.kind is FactorKind.TERM or self._calls_potential(factor))
            and bool(select_names(dependencies) & self.dataflow.parameters)
            and not select_names(dependencies, Role.OUTCOME)
            and not self._find_cdf_keys(factor) & self.prior_keys
        )

    def _calls_potential(self, factor: Factor) -> bool:
        """Return whether `factor` calls a function that adds a term with no density to the target."""
        if factor.kind is not FactorKind.CALL:
            return False
        bodies = {function.header: function.body for function in self.graph.program.functions}
        pending: list[object] = [factor.term]
        while pending:
            for node in walk_tree(pending.pop()):
                if isinstance(node, Call) and isinstance(node.callee, FunctionSignature):
                    pending.append(bodies.pop(node.callee, None))
                elif isinstance(node, Increment) and node.accumulator == "target":
                    for term, _ in split_sum(node.value):
                        if not any(isinstance(x, Call) and x.kind.is_density for x in walk_tree(term)):
                            return True
        return False

    def _check_potential(self, factor: Factor) -> None:
        """Refuse `factor` if data that cannot be resized select it, or it has a parameter for each outcome.

        A factor over rows of data that can be resized is left to the run-time tests, which drop those rows.
        """
        parameter_sizes = {size for name in self.dataflow.parameters for size in self.find_sizes(name)}
        indexes, has_rows = self.find_selectors(factor, Role.INDEX), False
        for name in sorted(indexes | self.find_selectors(factor, Role.CONDITION)):
            sizes = self.find_sizes(name)
            if sizes <= parameter_sizes and (sizes or name in indexes):
                raise _make_selector_error(factor, name)
            has_rows |= bool(sizes)
        for observation in () if has_rows else self.observations:
            sizes = self.find_sizes(observation.variable)
            shared = self.dataflow.find_parameters(factor.term) & self.dataflow.find_parameters(
                observation.inputs
            )
            for name in sorted(shared):
                if not sizes or sizes & self.find_sizes(name):
                    reason = (
                        f"'{name}' has a value for each element of '{observation.variable}', so this term "
                        "may be part of the likelihood, such as a normaliser, but it is not a density"
                    )
                    raise make_derivation_error(reason, factor.span, _PRIOR_HINT)

    def _find_inputs(self, names: set[str]) -> set[str]:
        """Return the variables of the data block whose values determine `names`."""
        program = self.graph.program
        sources = compute_backward_slice(program.transformed_data, names, find_names=find_read_names)[1]
        return sources & {node.name for node in program.data}

    def find_selectors(self, factor: Factor, role: Role) -> set[str]:
        """Return the variables of the data block, except sizes, on which `factor` depends in `role`."""
        program = self.graph.program
        sizes = find_size_variables(program) & {node.name for node in program.data}
        sizes |= {size for name in self.declared for size in self.find_sizes(name)}
        return self._find_inputs(select_names(self.graph.find_dependencies(factor), role)) - sizes

    def find_sizes(self, name: str) -> set[str]:
        """Return the literals and the integers of the data block that determine the shape of `name`."""
        if name in self._sizes:
            return self._sizes[name]
        program, declared, sizes = (
            self.graph.program,
            self.declared[name],
            self._sizes.setdefault(name, set()),
        )
        for axis in (*declared.dimensions, *declared.sizes):
            if isinstance(axis, Literal):
                sizes.add(str(axis.value))
            sources = compute_backward_slice(program.transformed_data, get_referenced_names(axis))[1]
            for source in (node for node in program.data if node.name in sources):
                sizes |= self.find_sizes(source.name) if source.declared.type.rank else {source.name}
        return sizes
