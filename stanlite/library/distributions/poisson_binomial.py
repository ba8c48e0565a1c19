"""The Poisson-binomial distribution: the number of successes in trials with unequal probabilities.

The probabilities come from convolving the trials one at a time, on the log scale.
"""

from typing import Any

from stanlite.dsl import (
    INF,
    Array,
    check_or_reject,
    exp,
    full,
    log,
    log1p,
    real,
    sum_elementwise,
    sum_over_indices,
    tabulate,
)
from stanlite.library.containers.reductions import container_log_sum_exp
from stanlite.library.distributions.distribution import ArgumentSize
from stanlite.library.distributions.families import Terms, register_multivariate
from stanlite.library.distributions.variates import draw_open_uniform
from stanlite.library.domains import COUNT, PROBABILITY, check_domain, check_sizes
from stanlite.library.registry import SEQUENCE, Int, Kernel, Real, Rng, register_function
from stanlite.library.special.elementary import complete_log_tails, log_sum_exp

_PARAMETER_TYPES = f"ints, {SEQUENCE}|array[] vector|array[] row_vector"
_ZERO_OFFSET = 1e-300  # added to a probability of exactly 0, whose logarithm would lose the derivative


def _compute_log_masses(theta: Array, max_count: Int) -> Array:
    """Return the log probabilities of 0 to `max_count` successes, followed by that of any larger count."""
    padded = full((max_count + 3,), -INF)  # element 0 stands for -1 successes
    padded[1] = 0.0

    def add_trial(p: Real) -> Array:
        log_success = log(p + (_ZERO_OFFSET if p == 0.0 else 0.0))
        log_failure = log((1.0 - p) + _ZERO_OFFSET) if p == 1.0 else log1p(-p)
        return tabulate(
            lambda k: log_sum_exp(
                padded[k] + log_success, padded[k + 1] + (log_failure if k <= max_count else 0.0)
            ),
            (max_count + 2,),
        )

    for i in range(len(theta)):
        padded[1:] = add_trial(theta[i])
    return padded[1:]


def _sum_over_outcomes(label: str, evaluate_outcome: Kernel, n: Any, theta: Array) -> Real:
    """Return the sum of `evaluate_outcome(count, log_masses, lower, upper)` over the counts in `n`.

    `lower` and `upper` are the least and greatest counts that have a positive probability.
    """
    if theta.ndim == 2:
        if isinstance(n, Array):
            check_sizes(label, "the size of n", len(n), "the number of vectors in theta", len(theta))
        return sum_over_indices(
            lambda i: _sum_over_outcomes(
                label, evaluate_outcome, n[i] if isinstance(n, Array) else n, theta[i]
            ),
            (len(theta),),
        )
    check_domain(f"{label}: theta", PROBABILITY, theta)
    counts, max_count = n if isinstance(n, Array) else full((1,), n), 0
    for i in range(len(counts)):
        is_valid = (counts[i] >= 0) & (counts[i] <= len(theta))
        check_or_reject(is_valid, f"{label}: n is ", counts[i], ", but must be between 0 and ", len(theta))
        max_count = max(max_count, counts[i])
    log_masses = _compute_log_masses(theta, max_count)
    lower = sum_elementwise(lambda p: real(p == 1.0), theta)
    upper = sum_elementwise(lambda p: real(p > 0.0), theta)
    return sum_elementwise(lambda count: evaluate_outcome(count, log_masses, lower, upper), counts)


def _get_log_mass(count: Int, log_masses: Array, lower: Real, upper: Real) -> Real:
    return log_masses[count] if (count >= lower) & (count <= upper) else real(-INF)


def _create_cdf(suffix: str) -> Kernel:
    label = f"poisson_binomial_{suffix}"

    def compute_log_tail(count: Int, log_masses: Array, lower: Real, upper: Real) -> Real:
        if count >= upper if suffix == "lccdf" else count < lower:
            return real(-INF)
        log_cdf = container_log_sum_exp(log_masses[: count + 1])
        log_ccdf = real(-INF) if count >= upper else container_log_sum_exp(log_masses[count + 1 :])
        is_lower = log_cdf < log_ccdf
        return complete_log_tails(log_cdf if is_lower else log_ccdf, is_lower)[int(suffix == "lccdf")]

    def compute_cdf(n: Any, theta: Array) -> Real:
        logarithm = _sum_over_outcomes(label, compute_log_tail, n, theta)
        return exp(logarithm) if suffix == "cdf" else logarithm

    return compute_cdf


@register_multivariate(
    _PARAMETER_TYPES,
    (COUNT, PROBABILITY),
    discrete=True,
    event=(0, 1),
    ends=(0.0, ArgumentSize("theta")),
    cdfs={f"poisson_binomial_{suffix}": _create_cdf(suffix) for suffix in ("cdf", "lcdf", "lccdf")},
)
def poisson_binomial(label: str, n: Any, theta: Array) -> Terms:
    return [("theta", _sum_over_outcomes(label, _get_log_mass, n, theta))]


@register_function(f"{SEQUENCE} -> int")
def poisson_binomial_rng(rng: Rng, theta: Array) -> Int:
    check_domain("poisson_binomial_rng: theta", PROBABILITY, theta)
    count = 0
    for i in range(len(theta)):
        count += 1 if draw_open_uniform(rng) < theta[i] else 0
    return count
