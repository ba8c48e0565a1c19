"""Selects the factors that form the prior in the definition of the evidence, and refuses ambiguous ones."""

from collections.abc import Iterable

from stanlite.analysis.dataflow import Role, select_names
from stanlite.analysis.expressions import find_element, get_variable_name
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.priors import is_bounded
from stanlite.analysis.slicing import compute_backward_slice, slice_target
from stanlite.errors import EvidenceError
from stanlite.frontend.queries import find_size_variables
from stanlite.frontend.syntax import Call, Declaration, Program, Target, get_referenced_names, walk_tree

_MIXTURE_FUNCTIONS = {"log_mix", "log_sum_exp", "exp"}
_LOCALLY_BOUNDED_FUNCTIONS = {
    *("add", "subtract", "minus", "multiply", "elt_multiply", "sum", "square", "sqrt", "abs", "exp"),
    *("min", "max", "fmin", "fmax"),
}
_STATEMENT_HINT = "write each prior as 'parameter ~ distribution(...)' in the model block"


class PriorFactors:
    """The distribution statements on each parameter of `program`, in `densities`.

    Raises EvidenceError if another factor may be meant as a prior.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.graph = program, FactorGraph(program)
        self.dataflow = self.graph.dataflow
        self.declarations = {node.name: node for node in program.parameters}
        self.integers = {node.name for node in program.integer_parameters}
        self.densities: dict[str, list[Factor]] = {name: [] for name in self.declarations}
        self._check_program()
        for factor in self.graph.factors:
            if factor.element and factor.variable in self.declarations:
                if factor.variable not in self.integers:  # an exact sum normalizes any statements on those
                    self._check_prior(factor)
                self.densities[factor.variable].append(factor)
            else:
                self._check_likelihood(factor)

    def list_densities(self, names: Iterable[str]) -> list[Factor]:
        return [factor for name in names for factor in self.densities[name]]

    def find_hyperparameters(self, name: str) -> set[str]:
        """Return the parameters that select or parameterize the densities of the parameter `name`."""
        densities = self.densities[name]
        controls = [select_names(self.dataflow.trace_controls(item.ancestors)) for item in densities]
        inputs = tuple((item.inputs, item.indexes) for item in densities)
        return self.dataflow.find_parameters(inputs) | set().union(*controls) & self.dataflow.parameters

    def find_bound_parameters(self, name: str) -> set[str]:
        """Return the parameters in the declared bounds of the parameter `name`."""
        declared = self.declarations[name].declared
        return self.dataflow.find_parameters((declared.lower, declared.upper))

    def find_parents(self, name: str) -> set[str]:
        return self.find_hyperparameters(name) | self.find_bound_parameters(name)

    def find_ancestors(self, names: Iterable[str]) -> set[str]:
        """Return the parameters that the priors of `names` depend on, directly or not."""
        ancestors: set[str] = set()
        pending = list(names)
        while pending:
            parents = self.find_parents(pending.pop()) - ancestors
            ancestors |= parents
            pending += parents
        return ancestors

    def has_bounded_range(self, name: str) -> bool:
        """Return whether the parameter `name` provably has a finite range, for any value of the others."""
        declaration = self.declarations[name]
        for node in walk_tree((declaration.declared.lower, declaration.declared.upper)):
            if isinstance(node, Call) and node.name not in _LOCALLY_BOUNDED_FUNCTIONS:
                operands = node.arguments[1:] if node.name == "divide" else node.arguments
                if self.dataflow.find_parameters(operands):
                    return False
        return is_bounded(declaration) and all(map(self.has_bounded_range, self.find_bound_parameters(name)))

    def find_parameters(self, factor: Factor) -> set[str]:
        return select_names(self.graph.find_dependencies(factor)) & self.dataflow.parameters

    def depends_on_data(self, tree: object) -> bool:
        """Return whether `tree` depends on the value of data other than sizes."""
        return bool(self._find_data(tree))

    def _find_data(self, tree: object) -> set[str]:
        names = select_names(self.dataflow.trace_tree(tree), Role.VALUE) & self.dataflow.data
        return names - find_size_variables(self.program)

    def find_calls(self, factor: Factor) -> list[Call]:
        """Return the calls in the term of `factor`, and in the definitions of the variables that it reads."""
        statements = (*self.program.transformed_parameters, *self.program.model)
        definitions = compute_backward_slice(statements, get_referenced_names(factor.term))[0]
        return [node for node in walk_tree((factor.term, definitions)) if isinstance(node, Call)]

    def find_normalizer_candidates(self, parameters: set[str]) -> list[Factor]:
        """Return the terms without a density that depend on no parameter outside `parameters`."""
        return [
            factor
            for factor in (*self.graph.factors, *self.graph.literals)
            if factor.kind is FactorKind.TERM
            and self.find_parameters(factor) <= parameters
            and not any(call.kind.is_density for call in self.find_calls(factor))
        ]

    def check_integer_priors(self, uniform_parameters: Iterable[str]) -> None:
        """Refuse an integer whose prior is in a cycle with a real one's, or may be among the other terms."""
        for name in sorted(self.integers):
            self._check_integer_bounds(self.declarations[name])
            for other in sorted(self.find_ancestors([name]) - self.integers):
                if name in self.find_ancestors([other]):
                    raise EvidenceError(
                        f"the priors of '{name}' and '{other}' depend on each other, so they may be improper",
                        self.declarations[name].span,
                    )
        uniform_integers = self.integers.intersection(uniform_parameters)
        for factor in (*self.graph.factors, *self.graph.literals):
            names = self.find_parameters(factor) & uniform_integers
            is_prior = factor.element and factor.variable in self.declarations
            if names and not is_prior and not self._is_data_probability(factor.term):
                raise EvidenceError(
                    f"cannot determine whether this term is a prior of '{min(names)}' or a likelihood",
                    factor.span,
                    f"{_STATEMENT_HINT}; a uniform one is 'discrete_range(lower, upper)'",
                )

    def _is_data_probability(self, term: object) -> bool:
        """Return whether `term` is one density or cdf of data. Any other term may include a prior weight."""
        return isinstance(term, Call) and term.kind.is_probability and self.depends_on_data(term.arguments[0])

    def _check_integer_bounds(self, declaration: Declaration) -> None:
        """Refuse a bound such as `max(y)`: renormalizing the prior to it would condition on the outcome."""
        calls = [call for factor in self.graph.factors for call in self.find_calls(factor)]
        variates = tuple(call.arguments[0] for call in calls if call.kind.is_probability)
        bounds = (declaration.declared.lower, declaration.declared.upper)
        if names := self._find_data(bounds) & self._find_data(variates):
            raise EvidenceError(
                f"a bound of '{declaration.name}' depends on the observed '{min(names)}', "
                "so it may belong to the prior or to the likelihood",
                declaration.span,
                "declare the bounds of the prior, let the likelihood exclude other values, and sample again",
            )

    def _check_program(self) -> None:
        sliced = slice_target(self.program)
        for node in walk_tree((sliced.transformed_parameters, sliced.model)):
            if isinstance(node, Target):
                raise EvidenceError("target() mixes the prior with the likelihood", node.span)
        for declaration in self.program.parameters:
            _check_declaration(declaration)

    def _check_prior(self, factor: Factor) -> None:
        name = factor.variable
        if factor.distribution is None:
            raise EvidenceError(
                f"the prior of '{name}' is a user-defined density, whose normalizing constant is unknown",
                factor.span,
                "use a built-in distribution",
            )
        if select_names(self.dataflow.trace_tree(factor.indexes)) & self.dataflow.parameters or (
            select_names(self.dataflow.trace_controls(factor.ancestors)) & self.dataflow.parameters
        ):
            raise EvidenceError(f"a parameter's value selects this prior of '{name}'", factor.span)
        if any(factor.is_vectorized) and not factor.is_vectorized[0]:
            raise EvidenceError(
                f"this statement gives one value of '{name}' several distributions",
                factor.span,
                "if it is a likelihood, put the data on the left of '~'",
            )

    def _check_likelihood(self, factor: Factor) -> None:
        if factor.kind is FactorKind.JACOBIAN:
            reason = "a Jacobian adjustment implies a prior on a transformed parameter"
        elif factor.kind is FactorKind.CALL and self._may_call_prior(factor):
            reason = "this function may add a prior to the target"
        elif factor.kind is FactorKind.DENSITY and self._is_transformed_parameter(factor.outcome):
            reason = "this statement gives a distribution to a function of parameters"
        elif factor.kind is FactorKind.TERM and self._has_parameter_density(factor):
            reason = "this term contains the density of a parameter"
        else:
            return
        raise EvidenceError(f"cannot normalize the prior: {reason}", factor.span, _STATEMENT_HINT)

    def _is_transformed_parameter(self, outcome: object) -> bool:
        """Return whether `outcome` is a function of parameters alone. A residual is not."""
        return bool(self.dataflow.find_parameters(outcome)) and not self.depends_on_data(outcome)

    def _has_parameter_density(self, factor: Factor) -> bool:
        """Return whether the term of `factor` has the density of a parameter, other than in a mixture."""
        if not select_names(self.dataflow.trace_tree(factor.term), Role.OUTCOME):
            return False
        return not any(call.name in _MIXTURE_FUNCTIONS for call in self.find_calls(factor))

    def _may_call_prior(self, factor: Factor) -> bool:
        """Return False if the `_lp` function of `factor` has densities only of arguments that are data."""
        call = factor.term
        assert isinstance(call, Call)
        function = next(node for node in self.program.functions if node.header == call.callee)
        data_arguments = {
            parameter.name
            for parameter, argument in zip(function.header.parameters, call.arguments)
            if not self.dataflow.find_parameters(argument)
        }
        for node in walk_tree(function.body):
            if isinstance(node, Target) or (isinstance(node, Call) and node.kind.increments_target):
                return True
            if isinstance(node, Call) and node.kind.is_density:
                element = find_element(node.arguments[0])
                if element is None or get_variable_name(element) not in data_arguments:
                    return True
        return call.name.endswith("_jacobian")


def _check_declaration(declaration: Declaration) -> None:
    declared = declaration.declared
    if declared.members or declared.keyword.startswith("complex"):
        raise EvidenceError(
            f"cannot normalize the prior of '{declaration.name}', which is a tuple or is complex",
            declaration.span,
            "declare each component as a real parameter",
        )
