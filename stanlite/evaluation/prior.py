"""The prior that defines the evidence, and its mass within the declared constraints.

The evidence is the integral of the target divided by that of the prior. A normalizer that the program adds by
hand is made part of the prior, so it cancels.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stanlite.analysis.factor_graph import Factor
from stanlite.analysis.prior_factors import PriorFactors
from stanlite.backends.batch import Batch
from stanlite.density.interface import Density
from stanlite.errors import EvaluationError, EvaluationInterrupted, EvidenceError
from stanlite.evaluation.densities import DensityForm, ModelDensities
from stanlite.evaluation.integration import LogIntegral, integrate_density
from stanlite.evaluation.outputs import flatten_values
from stanlite.evaluation.prior_cycles import Evaluate, check_factorization
from stanlite.evaluation.probe import Arrays, Probe
from stanlite.evaluation.translation import Translation, translate_program
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import Program, get_referenced_names
from stanlite.library.runtime.constraints import TRANSFORMS
from stanlite.library.runtime.declarations import VariableSpec, get_unconstrained_size
from stanlite.transforms import prior_mass
from stanlite.transforms.factor_code import FactorWriter
from stanlite.transforms.normalize import normalize_program
from stanlite.transforms.pointwise import add_results
from stanlite.transforms.templates import get_derived_name
from stanlite.utils.recursion import raise_recursion_limit

POINT_COUNT = 16  # at which a mass that may depend on parameters is tested to be constant
_COORDINATE_RANGE = 3.0  # of those points, on the unconstrained scale
_TOLERANCE = 1e-6  # of a log mass
_LITERAL_TOLERANCE = 5e-3  # of a normalizer that is written as a rounded number
_ORDERED_TYPES = ("ordered", "positive_ordered")
_SIMPLEX_AXES = {"simplex": -1, "row_stochastic_matrix": -1, "column_stochastic_matrix": -2}
_COMPACT_TYPES = (*_SIMPLEX_AXES, "unit_vector", "corr_matrix", "cholesky_factor_corr")
_UNNORMALIZED_DISTRIBUTIONS = ("lkj_cov", "wiener")  # their densities do not integrate to 1


class Mass(NamedTuple):
    """The log mass, at each point, of one `factor` of the prior of `name`, or else of its declared type.

    `values` are NaN if there is no closed form.
    """

    name: str
    values: np.ndarray
    factor: Factor | None = None


def is_constant(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and np.ptp(values) <= _TOLERANCE)


def generate_coordinates(dimension: int) -> np.ndarray:
    """Return `POINT_COUNT` unconstrained points, at increasing distances from the origin."""
    scales = np.linspace(1, _COORDINATE_RANGE, POINT_COUNT)[:, None]
    return np.random.default_rng(0).uniform(-1, 1, (POINT_COUNT, dimension)) * scales


class ModelPrior:
    """The prior of the program in `translation`, for the data of `probe`.

    `log_mass` is the log integral of `density`. `uniform_parameters` have an element without a distribution
    statement. Raises EvidenceError if the prior is improper or ambiguous.

    If the program conditions on integer parameters, `log_mass` is that of the real ones given those.
    """

    def __init__(self, translation: Translation, probe: Probe) -> None:
        self._translation, self._probe, self._dataset = translation, probe, probe.dataset
        self._specs = {spec.name: spec for spec in self._dataset.parameters}
        with raise_recursion_limit():
            self._program = normalize_program(probe.program)
            self._factors = PriorFactors(self._program)
            try:
                self._normalize_prior()
            except EvaluationInterrupted:
                raise
            except EvaluationError as error:
                raise EvidenceError(
                    f"the prior rejects parameter values within the declared constraints: {error.message}",
                    error.span,
                    "declare constraints on the parameters that exclude those values",
                ) from None

    @cached_property
    def density(self) -> Density:
        """The prior's log density on the model's unconstrained space, with the Jacobian."""
        included = {*map(id, (*self._densities, *self._normalizers))}
        graph = self._factors.graph
        with raise_recursion_limit():
            factors = [factor for factor in (*graph.factors, *graph.literals) if id(factor) in included]
            return self._compile_density(prior_mass.derive_density(self._program, factors))

    def check_draws(self, values: Arrays) -> None:
        """Raise EvidenceError unless the prior has the same mass at the rows of parameter `values`."""
        if not self._mass_parents:
            return
        values = {name: np.concatenate([rows[:1], values[name]]) for name, rows in self._points.items()}
        self._sum_exact_masses(*self._compute_masses(values))

    def _normalize_prior(self) -> None:
        factors = self._factors
        self._names = [name for name, spec in self._specs.items() if get_unconstrained_size(spec)]
        self._densities = factors.list_densities(self._specs)
        self._points = self._generate_points()
        program = prior_mass.derive_density(self._program, self._densities)
        self._is_flat = self._find_flat_elements(program)
        self.uniform_parameters = [name for name in self._names if self._is_flat[name].any()]
        factors.check_integer_priors(self.uniform_parameters)
        self._names = [name for name in self._names if name not in factors.integers]
        check_factorization(factors, program, self._compile_outputs, self._select_points(2))
        if checks := prior_mass.derive_constraint_checks(self._program):
            self._interpret_outputs(checks)(self._points)
        self._univariate = [
            item for item in factors.list_densities(self._names) if self._has_mass_formula(item)
        ]
        self._mass_parents = set().union(*map(factors.find_parents, self._names))
        self._candidates = factors.find_normalizer_candidates(self._mass_parents)
        totals, self._total_names = prior_mass.derive_totals(
            self._program, self._univariate, self._candidates
        )
        self._evaluate_totals = self._interpret_outputs(totals)
        masses, terms = self._compute_masses(self._select_points(POINT_COUNT if self._mass_parents else 1))
        remaining = self._match_normalizers(masses, terms)
        self._joint_names = self._find_joint_parameters(remaining)
        integral = self._integrate_joint_parameters()
        self._check_unmatched_terms(remaining, terms, integral)
        total = self._sum_exact_masses(masses, terms)
        self.log_mass = LogIntegral(total + integral.value, integral.standard_error)

    # Evaluation of derived programs

    def _translate_program(self, program: Program) -> Translation:
        return Translation(
            translate_program(program, rescales=False),
            self._translation.engine_name,
            self._translation.external,
        )

    def _compile_density(self, program: Program) -> Density:
        specs = [self._specs[node.name] for node in program.parameters]
        densities = ModelDensities(self._translate_program(program), self._dataset.bound, specs)
        return densities.get_density(DensityForm())

    def _flatten_points(self, values: Arrays) -> np.ndarray:
        return flatten_values(self._dataset.parameters, values, len(next(iter(values.values()))))

    def _interpret_outputs(self, program: Program) -> Evaluate:
        compute_outputs = self._probe.create_outputs(program)
        return lambda values: compute_outputs(self._dataset, self._flatten_points(values))

    def _compile_outputs(self, program: Program) -> Evaluate:
        """Like `_interpret_outputs`, but for many points. A point that fails gives NaN."""
        translation = self._translate_program(program)
        outputs = translation.create_outputs(self._dataset.bound, translation.engine, constrained=True)
        return lambda values: outputs(self._flatten_points(values), np.random.SFC64(0), True)[0]

    def _generate_points(self) -> Arrays:
        """Return `POINT_COUNT` values of each parameter, spread over its declared constraints."""
        translation = self._translate_program(prior_mass.derive_marginal(self._program, (), self._specs))
        outputs = translation.create_outputs(self._dataset.bound, translation.interpreter, constrained=False)
        coordinates = generate_coordinates(sum(map(get_unconstrained_size, self._specs.values())))
        values, failures = outputs(coordinates, np.random.SFC64(0), False)
        if failures:
            raise failures[0]
        return values

    def _select_points(self, count: int) -> Arrays:
        return {name: rows[:count] for name, rows in self._points.items()}

    # The mass of each part of the prior

    def _find_flat_elements(self, program: Program) -> Arrays:
        """Return a mask of each parameter's elements without a density. Refuse an element with several."""
        densities = PriorFactors(program).list_densities(self._specs)
        counts: Arrays = {}
        if densities:
            counting = add_results(program, densities, FactorWriter.write_counts)
            counts = self._interpret_outputs(counting)(self._select_points(1))
        masks = {}
        for name in self._names:
            count = counts.get(get_derived_name(program, name), np.zeros((1, *self._specs[name].shape)))[0]
            if (count > 1).any():
                raise EvidenceError(
                    f"an element of '{name}' has several distribution statements, so its prior is ambiguous",
                    self._factors.densities[name][-1].span,
                    "if one of them is a likelihood, put the data on the left of '~'",
                )
            masks[name] = np.asarray(count == 0)
        return masks

    def _has_mass_formula(self, factor: Factor) -> bool:
        """Return whether `factor` is univariate, and on elements that are bounded individually or ordered."""
        distribution, keyword = factor.distribution, self._specs[factor.variable].keyword
        assert distribution is not None
        return (
            not any(distribution.event_ranks)
            and distribution.name not in _UNNORMALIZED_DISTRIBUTIONS
            and (keyword not in TRANSFORMS or keyword in _ORDERED_TYPES)
        )

    def _compute_masses(self, values: Arrays) -> tuple[list[Mass], list[np.ndarray]]:
        """Return the masses of the prior's parts, and each candidate normalizer, at the rows of `values`."""
        outputs = self._evaluate_totals(values) if self._total_names else {}
        totals = [outputs[name] for name in self._total_names]
        masses = [Mass(factor.variable, total, factor) for factor, total in zip(self._univariate, totals)]
        points = self._flatten_points(values)
        masses += [Mass(name, self._compute_type_mass(self._specs[name], points)) for name in self._names]
        for mass in masses:
            if np.isposinf(mass.values).any():
                raise EvidenceError(
                    f"'{mass.name}' has an improper prior, so the evidence is undefined",
                    self._factors.declarations[mass.name].span,
                    "give every element a distribution statement of its own, or both bounds",
                )
        return masses, totals[len(self._univariate) :]

    def _compute_type_mass(self, spec: VariableSpec, points: np.ndarray) -> np.ndarray:
        """Return the log mass of the prior of `spec`, apart from that of its univariate densities."""
        is_flat, densities = self._is_flat[spec.name], self._factors.densities[spec.name]
        others = [factor for factor in densities if not self._has_mass_formula(factor)]
        value = 0.0 if all(self._matches_type(factor) for factor in others) else math.nan
        if spec.keyword not in TRANSFORMS:
            if not is_flat.any():
                return np.full(len(points), value)
            rows = points if self._factors.find_bound_parameters(spec.name) else points[:1]
            bounds = np.array([self._probe.compute_bounds(point, spec.name) for point in rows])
            log_widths = np.log(bounds[:, 1] - bounds[:, 0])[:, is_flat.ravel()].sum(axis=1)
            return np.where(np.isposinf(log_widths), np.inf, np.full(len(points), value) + log_widths)
        if is_flat.any() and spec.keyword not in _COMPACT_TYPES:
            value = math.inf
        elif is_flat.all() and spec.keyword in _SIMPLEX_AXES:
            size = spec.shape[_SIMPLEX_AXES[spec.keyword]]
            value = -is_flat.size / size * math.lgamma(size)
        elif is_flat.any():
            value = math.nan
        elif spec.keyword in _ORDERED_TYPES and (size := spec.shape[-1]) > 1:
            value = -is_flat.size / size * math.lgamma(size + 1) if self._is_iid(densities) else math.nan
        return np.full(len(points), value)

    def _matches_type(self, factor: Factor) -> bool:
        """Return whether the multivariate `factor` has the declared type of its parameter as its support."""
        distribution, spec = factor.distribution, self._specs[factor.variable]
        assert distribution is not None
        if distribution.name in _UNNORMALIZED_DISTRIBUTIONS or factor.truncation:
            return False
        if isinstance(domain := distribution.arguments[0].domain, str):
            is_square = (
                len(spec.shape) < 2 or domain != "cholesky_factor_cov" or spec.shape[-1] == spec.shape[-2]
            )
            return is_square and domain == ("simplex" if spec.keyword in _SIMPLEX_AXES else spec.keyword)
        declared = self._factors.declarations[spec.name].declared
        return spec.keyword not in TRANSFORMS and not (declared.lower or declared.upper)

    def _is_iid(self, densities: Sequence[Factor]) -> bool:
        """Return whether `densities` give the elements of their parameter one univariate distribution."""
        factor, program = densities[0], self._program
        global_names = self._factors.dataflow.data | self._specs.keys()
        global_names |= {node.name for node in get_declarations(program.transformed_parameters)}
        names = get_referenced_names((factor.arguments, factor.truncation and factor.truncation[:2]))
        return (
            len(densities) == 1
            and self._has_mass_formula(factor)
            and not any(factor.is_vectorized[1:])
            and (not factor.loops or names <= global_names)
            and factor.variable not in self._factors.find_hyperparameters(factor.variable)
        )

    def _may_vary(self, mass: Mass) -> bool:
        """Return whether `mass` is unknown or depends on parameters.

        A fixed density within variable bounds does, even if all the points lie in one of its tails.
        """
        factors = self._factors
        return not is_constant(mass.values) or bool(
            mass.factor
            and factors.find_bound_parameters(mass.name)
            and not factors.find_hyperparameters(mass.name)
        )

    def _sum_exact_masses(self, masses: Sequence[Mass], terms: Sequence[np.ndarray]) -> float:
        """Return the log mass without the jointly integrated parameters. Refuse one that is not constant."""
        normalizers = {*map(id, self._normalizers)}
        parts = [mass.values for mass in masses if mass.name not in self._joint_names]
        parts += [values for factor, values in zip(self._candidates, terms) if id(factor) in normalizers]
        total = sum(parts, np.zeros(1))
        if not is_constant(total):
            raise self._make_hierarchy_error(min(masses, key=lambda mass: is_constant(mass.values)))
        return float(total[0])

    # Normalizers that the program adds by hand

    def _find_cdf_families(self, factor: Factor) -> set[str | None]:
        return {call.distribution for call in self._factors.find_calls(factor) if call.kind.is_probability}

    def _match_normalizers(self, masses: Sequence[Mass], terms: Sequence[np.ndarray]) -> list[Mass]:
        """Find the terms that cancel one of `masses`. Return the masses other than 1 that none cancels.

        A constant may equal a normalizer by coincidence, so it must also be in the statement of the density,
        or use the cdf of its distribution.
        """
        remaining = [mass for mass in masses if self._may_vary(mass) or abs(mass.values[0]) > _TOLERANCE]
        self._normalizers: list[Factor] = []
        for term, values in zip(self._candidates, terms):
            for index, mass in enumerate(remaining):
                factor = mass.factor
                densities = [factor] if factor else self._factors.densities[mass.name]
                is_related = (
                    not is_constant(values)
                    or any(item.statement is term.statement for item in densities)
                    or (factor and factor.density.distribution in self._find_cdf_families(term))
                )
                if is_related and np.allclose(values, -mass.values, rtol=1e-9, atol=_TOLERANCE):
                    self._normalizers.append(term)
                    del remaining[index]
                    break
        return remaining

    def _check_unmatched_terms(
        self, remaining: Sequence[Mass], terms: Sequence[np.ndarray], integral: LogIntegral
    ) -> None:
        """Refuse a term that resembles a normalizer but is not recognized as one."""
        factors, normalizers = self._factors, {*map(id, self._normalizers)}
        constants = [mass.values[0] for mass in remaining if is_constant(mass.values)]
        exact = [mass.values[0] for mass in remaining if mass.name not in self._joint_names]
        # The mass of each part, of several equal parts, and of the entire prior.
        suspects = np.array(
            [value * np.isclose(constants[: index + 1], value).sum() for index, value in enumerate(constants)]
            + [integral.value, sum(exact) + integral.value]
        )
        truncated = {
            factor.density.distribution
            for factor in self._densities
            if self._specs[factor.variable].keyword in TRANSFORMS
            or (declared := factors.declarations[factor.variable].declared).lower
            or declared.upper
        }
        tolerance = _LITERAL_TOLERANCE + 4 * integral.standard_error
        total = 0.0
        for term, values in zip(self._candidates, terms):
            if id(term) in normalizers or (np.abs(values) <= tolerance).all():
                continue
            if is_constant(values):
                total += values[0]
                is_suspect = np.abs(np.add.outer(suspects, [values[0], total])).min() <= tolerance or (
                    values[0] > 0 and self._find_cdf_families(term) & truncated
                )
            else:
                is_suspect = factors.find_parameters(term) <= factors.find_ancestors(
                    self._joint_names
                ) and not factors.depends_on_data(term.term)
            if is_suspect:
                raise EvidenceError(
                    "cannot determine whether this term normalizes a prior or is part of the likelihood",
                    term.span,
                    "remove a normalizer of a prior, or write it as T[lower, upper]",
                )

    # Parameters whose mass has no closed form

    def _find_joint_parameters(self, remaining: Sequence[Mass]) -> set[str]:
        """Return the parameters that must be integrated numerically, with those that they depend on."""
        names = set()
        for mass in (mass for mass in remaining if self._may_vary(mass)):
            if self._factors.find_hyperparameters(mass.name):
                raise self._make_hierarchy_error(mass)
            if mass.name in self.uniform_parameters and not self._factors.has_bounded_range(mass.name):
                raise EvidenceError(
                    f"the bounds of '{mass.name}' have no finite limit, so a flat prior may be improper",
                    self._factors.declarations[mass.name].span,
                    "give it a distribution statement, such as uniform(lower, upper)",
                )
            names.add(mass.name)
        ancestors = self._factors.find_ancestors(names)
        if integers := ancestors & self._factors.integers:
            raise EvidenceError(
                f"the prior of {', '.join(map(repr, sorted(names)))} has no closed-form normalizer, and "
                f"depends on the integer parameter '{min(integers)}'",
                self._factors.declarations[min(names)].span,
                "use a distribution whose support is the declared type",
            )
        return names | ancestors

    def _integrate_joint_parameters(self) -> LogIntegral:
        names = [name for name in self._specs if name in self._joint_names]
        if not names:
            return LogIntegral(0.0, 0.0)
        program = prior_mass.derive_marginal(self._program, self._factors.list_densities(names), names)
        batch = Batch(self._compile_density(program))
        integral = integrate_density(lambda x: batch(x)[0], batch.density.dimension, np.random.default_rng(0))
        if integral is None:
            raise EvidenceError(
                f"cannot integrate the prior of {', '.join(map(repr, names))} within the declared "
                "constraints, so it may be improper",
                self._factors.declarations[names[-1]].span,
                "use a distribution whose support is the declared type",
            )
        return integral

    def _make_hierarchy_error(self, mass: Mass) -> EvidenceError:
        parents = ", ".join(map(repr, sorted(self._factors.find_parents(mass.name))))
        return EvidenceError(
            f"the constraints of '{mass.name}' truncate its prior, whose normalizer depends on {parents} "
            "but is not in the target",
            (mass.factor or self._factors.declarations[mass.name]).span,
            "add the normalizer, as in T[lower, upper], and sample again. For censored data, use the cdf",
        )
