"""`Fit.estimate_evidence`: validates a run, integrates its target, and divides by the mass of its prior."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stanlite.backends.batch import Batch
from stanlite.errors import EvidenceError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.densities import DensityForm
from stanlite.evaluation.integration import LogIntegral
from stanlite.evaluation.prior import POINT_COUNT
from stanlite.mcmc.tempering.stepping_stones import estimate_log_ratio, is_tempered
from stanlite.results.draws import Draws
from stanlite.results.evidence.bridge import estimate_log_integral
from stanlite.results.evidence.integer_prior import compute_integer_log_mass
from stanlite.results.evidence.observations import Observations, check_same_observations, collect_observations
from stanlite.results.predictions.generate import add_integer_draws
from stanlite.results.predictions.latents import condition_on_integers
from stanlite.results.summary import summarize_draws
from stanlite.transforms.normalize import normalize_program
from stanlite.utils.logs import log_warnings
from stanlite.utils.recursion import raise_recursion_limit
from stanlite.utils.seeds import resolve_seed

MAX_R_HAT = 1.05  # above it there is no estimate. The diagnosis has a lower limit, which gives a warning
MIN_DRAW_COUNT = 40  # of each chain


class BayesFactor(NamedTuple):
    """The ratio of two marginal likelihoods.

    Attributes:
        log_bayes_factor: Its natural logarithm.
        standard_error: The Monte Carlo standard error of that logarithm.
        is_reliable: Whether both estimates are reliable.
    """

    log_bayes_factor: float
    standard_error: float
    is_reliable: bool


@dataclass(frozen=True)
class Evidence:
    """An estimate of the marginal likelihood.

    Attributes:
        log_evidence: Its natural logarithm.
        standard_error: The Monte Carlo standard error of that logarithm.
        method: The name of the estimator.
        pareto_k: The Pareto shape diagnostic if `method` is "bridge sampling", and otherwise None.
        warnings: The reasons why the estimate is not reliable.
        uniform_parameters: The parameters that have an element with no distribution statement, whose
            prior is thus uniform.
    """

    log_evidence: float
    standard_error: float
    method: str
    pareto_k: float | None
    warnings: list[str]
    uniform_parameters: list[str]
    observations: Observations | None = field(repr=False, compare=False)

    @property
    def is_reliable(self) -> bool:
        """Whether there are no `warnings`."""
        return not self.warnings

    def compute_bayes_factor(self, other: "Evidence") -> BayesFactor:
        """Return the Bayes factor in favor of this model against `other`, which must have the same data."""
        if self.observations and other.observations:
            check_same_observations(self.observations, other.observations)
        return BayesFactor(
            self.log_evidence - other.log_evidence,
            math.hypot(self.standard_error, other.standard_error),
            self.is_reliable and other.is_reliable,
        )


def estimate_evidence(fit: Draws, seed: int | None) -> Evidence:
    """Estimate the evidence of the model of `fit`, and log the warnings. `seed` is for bridge sampling."""
    rng = np.random.default_rng(resolve_seed(seed))
    _check_posterior_chain(fit)
    model = fit.model
    if isinstance(model, BoundModel):
        conditional = condition_on_integers(model)
        log_mass, uniform_parameters = conditional.prior.log_mass, conditional.prior.uniform_parameters
    elif not getattr(model, "has_log_prior", False):
        raise EvidenceError(
            "the evidence requires a normalized prior, but this model has only log_density",
            hint="give CallableModel log_prior and log_likelihood, with all their constants",
        )
    warnings = _check_convergence(fit)
    if isinstance(model, BoundModel):
        completed = add_integer_draws(model, fit, 0)
        conditional.prior.check_draws(_select_draws(completed))
        constant = _compute_dropped_constant(model, fit.unconstrained_draws)
        if model.info.integers:
            constant -= compute_integer_log_mass(model, fit.unconstrained_draws)
        observations = collect_observations(conditional.create_probe(), completed)
    else:
        log_mass, uniform_parameters, constant, observations = LogIntegral(0.0, 0.0), [], 0.0, None
    if is_tempered(fit.groups["sampler"]):
        method, pareto_k = "stepping stones", None
        value, error, is_relative_to_prior, problems = estimate_log_ratio(fit.groups["sampler"])
        if is_relative_to_prior:
            log_mass = LogIntegral(0.0, 0.0)  # the ratio is already divided by it
    else:
        method, batch = "bridge sampling", Batch(model.density)
        value, error, pareto_k, problems = estimate_log_integral(
            lambda x: batch(x)[0], fit.unconstrained_draws, rng, fit.sample_stats.get("mode")
        )
    warnings = list(dict.fromkeys(warnings + problems))
    log_warnings(warnings)
    error = math.hypot(error, log_mass.standard_error)
    return Evidence(
        value + constant - log_mass.value, error, method, pareto_k, warnings, uniform_parameters, observations
    )


def _check_posterior_chain(fit: Draws) -> None:
    if fit.info.integers and not fit.info.parameters:
        raise EvidenceError(
            "the evidence requires a real parameter, but this program has only integer ones",
            hint="declare an unused 'real<lower=0, upper=1> u;', which leaves the evidence unchanged",
        )
    is_fixed = fit.info.options.get("algorithm") == "fixed_param"
    if fit.info.method != "sample" or is_fixed:
        raise EvidenceError(
            "the evidence requires a Markov chain on the posterior, "
            f"but these draws are from {'fixed_param' if is_fixed else fit.info.method}",
            hint="estimate it from the result of sample",
        )
    if "position" not in fit.groups["sampler"]:
        raise EvidenceError(
            "the evidence requires the unconstrained draws, which this run did not store",
            hint="sample with stanlite, and keep every parameter",
        )
    if fit.num_draws < MIN_DRAW_COUNT:
        raise EvidenceError(
            f"the evidence requires at least {MIN_DRAW_COUNT} draws in each chain, not {fit.num_draws}",
            hint="raise iter_sampling",
        )


def _check_convergence(fit: Draws) -> list[str]:
    """Return the problems of the chains, or raise EvidenceError if they clearly disagree."""
    variables = {name: fit.draws(name) for name in fit.info.parameters if name in fit}
    summary = summarize_draws(variables | {"lp__": fit.sample_stats["lp"]}, (), fit.get_axis_labels)
    r_hat = np.nan_to_num(summary["r_hat"], nan=1.0, posinf=np.inf)
    if r_hat[worst := r_hat.argmax()] > MAX_R_HAT:
        raise EvidenceError(
            f"the chains have not converged: R-hat is {r_hat[worst]:.2f} for {summary.labels[worst]}",
            hint="raise iter_sampling or, for several modes, sample with algorithm='tempering'",
        )
    return fit.warnings + fit.find_convergence_problems(summary)


def _select_draws(fit: Draws) -> dict[str, np.ndarray]:
    """Return `POINT_COUNT` draws of each parameter, from across the chains."""
    rows = np.linspace(0, fit.chains * fit.num_draws - 1, POINT_COUNT).astype(int)
    return {name: fit[name][rows] for name in (*fit.info.parameters, *fit.info.integers) if name in fit}


def _compute_dropped_constant(model: BoundModel, draws: np.ndarray) -> float:
    """Return the sum of the terms that the sampled density omits, which must be the same at all `draws`."""
    with raise_recursion_limit():
        if normalize_program(model.program) == model.program:
            return 0.0
    points = draws.reshape(-1, draws.shape[2])
    sampled = Batch(model.density)(points)[0]
    differences = Batch(model.densities.get_density(DensityForm(propto=False)))(points)[0] - sampled
    if not np.ptp(differences) <= 1e-5 + 1e-9 * np.abs(sampled).max():
        raise EvidenceError(
            "the terms that '~' drops differ between draws, so the draws are not from the normalized model",
            hint="where a parameter selects a statement, write 'target += distribution_lpdf(...)'",
        )
    return float(differences.mean())
