"""The categorical, multinomial and Dirichlet distributions."""

from typing import Any

from stanlite.dsl import (
    INF,
    Array,
    check_or_reject,
    empty,
    integer,
    log,
    real,
    sum_elementwise,
    sum_over_indices,
)
from stanlite.library.containers.reductions import int_sum, log_softmax, softmax, sum_
from stanlite.library.distributions.broadcasting import count_vector_pairs, get_broadcast_vector
from stanlite.library.distributions.distribution import ArgumentSize
from stanlite.library.distributions.families import Terms, register_multivariate
from stanlite.library.distributions.variates import draw_binomial, draw_log_gamma, draw_open_uniform
from stanlite.library.domains import (
    COUNT,
    FINITE,
    INTEGER,
    POSITIVE_FINITE,
    check_domain,
    check_nonempty,
    check_simplex,
    check_sizes,
)
from stanlite.library.registry import FUNCTIONS, Int, Kernel, Real, Rng, register_function
from stanlite.library.special.elementary import lmultiply
from stanlite.library.special.gamma import log_factorial, log_gamma, log_rising


def check_category(label: str, n: Int, count: Int) -> None:
    check_or_reject((n >= 1) & (n <= count), f"{label} is ", n, ", but must be between 1 and ", count)


def _sum_selected(label: str, n: Any, values: Array, transform: Kernel) -> Real:
    """Return the sum of transform(values[k - 1]) over the categories k in `n`."""

    def evaluate_category(category: Int) -> Real:
        check_category(f"{label}: n", category, len(values))
        return transform(values[category - 1])

    return sum_elementwise(evaluate_category, n)


@register_multivariate(
    "ints, vector", (INTEGER, "simplex"), discrete=True, event=(0, 1), ends=(1.0, ArgumentSize("theta"))
)
def categorical(label: str, n: Any, theta: Array) -> Terms:
    check_simplex(f"{label}: theta", theta)
    return [("theta", _sum_selected(label, n, theta, log))]


@register_multivariate(
    "ints, vector", (INTEGER, FINITE), discrete=True, event=(0, 1), ends=(1.0, ArgumentSize("beta"))
)
def categorical_logit(label: str, n: Any, beta: Array) -> Terms:
    check_domain(f"{label}: beta", FINITE, beta)
    return [("beta", _sum_selected(label, n, log_softmax(beta), real))]


def draw_category(rng: Rng, theta: Array) -> Int:
    """Draw a one-based category. One whose probability in `theta` is 0 is never drawn, despite rounding."""
    remaining, category = draw_open_uniform(rng), 0
    for k in range(len(theta)):
        if (remaining > 0.0) & (theta[k] > 0.0):
            remaining, category = remaining - theta[k], k + 1
    return category


@register_function("vector -> int")
def categorical_rng(rng: Rng, theta: Array) -> Int:
    check_simplex("categorical_rng: theta", theta)
    return draw_category(rng, theta)


@register_function("vector -> int")
def categorical_logit_rng(rng: Rng, beta: Array) -> Int:
    check_nonempty("categorical_logit_rng: beta", beta)
    check_domain("categorical_logit_rng: beta", FINITE, beta)
    return draw_category(rng, softmax(beta))


def compute_log_multinomial_coefficient(counts: Array) -> Real:
    """Return log(sum(counts)! / prod(counts!))."""
    return log_factorial(sum_(counts)) - sum_elementwise(lambda n: log_factorial(real(n)), counts)


@register_multivariate(
    "array[] int, vector",
    (COUNT, "simplex"),
    discrete=True,
    replicate=lambda rng, n, theta: FUNCTIONS["multinomial_rng"](rng, theta, int_sum(n)),
    ends=(0.0, INF),
)
def multinomial(label: str, n: Array, theta: Array) -> Terms:
    check_sizes(label, "the size of n", len(n), "that of theta", len(theta))
    check_domain(f"{label}: n", COUNT, n)
    check_simplex(f"{label}: theta", theta)
    return [
        ("theta", sum_elementwise(lambda count, probability: lmultiply(real(count), probability), n, theta)),
        ("n", compute_log_multinomial_coefficient(n)),
    ]


@register_multivariate(
    "array[] int, vector",
    (COUNT, FINITE),
    discrete=True,
    replicate=lambda rng, n, gamma: FUNCTIONS["multinomial_logit_rng"](rng, gamma, int_sum(n)),
    ends=(0.0, INF),
)
def multinomial_logit(label: str, n: Array, gamma: Array) -> Terms:
    check_sizes(label, "the size of n", len(n), "that of gamma", len(gamma))
    check_domain(f"{label}: n", COUNT, n)
    check_domain(f"{label}: gamma", FINITE, gamma)
    return [("gamma", sum_(n * log_softmax(gamma))), ("n", compute_log_multinomial_coefficient(n))]


@register_multivariate(
    "array[] int, vector",
    (COUNT, POSITIVE_FINITE),
    discrete=True,
    replicate=lambda rng, n, alpha: FUNCTIONS["dirichlet_multinomial_rng"](rng, alpha, int_sum(n)),
    ends=(0.0, INF),
)
def dirichlet_multinomial(label: str, n: Array, alpha: Array) -> Terms:
    check_sizes(label, "the size of n", len(n), "that of alpha", len(alpha))
    check_domain(f"{label}: n", COUNT, n)
    check_domain(f"{label}: alpha", POSITIVE_FINITE, alpha)
    category_sum = sum_elementwise(lambda count, a: log_rising(a, real(count)), n, alpha)
    return [
        ("alpha", category_sum - log_rising(sum_(alpha), sum_(n))),
        ("n", compute_log_multinomial_coefficient(n)),
    ]


def draw_multinomial(rng: Rng, theta: Array, trials: Int) -> Array:
    size = len(theta)
    counts, suffix_sums, mass, remaining_trials = empty((size,), int), empty((size,)), real(0), real(trials)
    for k in range(size - 1, -1, -1):  # suffix sums, so that the last nonzero category has ratio 1
        mass = mass + theta[k]
        suffix_sums[k] = mass
    for k in range(size):
        count = draw_binomial(rng, remaining_trials, theta[k] / suffix_sums[k]) if theta[k] > 0.0 else real(0)
        counts[k], remaining_trials = integer(count), remaining_trials - count
    return counts


@register_function("vector, int -> array[] int")
def multinomial_rng(rng: Rng, theta: Array, trials: Int) -> Array:
    check_simplex("multinomial_rng: theta", theta)
    check_domain("multinomial_rng: N", COUNT, trials)
    return draw_multinomial(rng, theta, trials)


@register_function("vector, int -> array[] int")
def multinomial_logit_rng(rng: Rng, gamma: Array, trials: Int) -> Array:
    check_domain("multinomial_logit_rng: gamma", FINITE, gamma)
    check_domain("multinomial_logit_rng: N", COUNT, trials)
    return draw_multinomial(rng, softmax(gamma), trials)


@register_multivariate(
    "vectors|row_vectors, vectors|row_vectors", ("simplex", POSITIVE_FINITE), event=(1, 1), ends=(0.0, 1.0)
)
def dirichlet(label: str, theta: Array, alpha: Array) -> Terms:
    count = count_vector_pairs(label, ("theta", "alpha"), theta, alpha)
    check_domain(f"{label}: alpha", POSITIVE_FINITE, alpha)

    def compute_log_kernel(n: Int) -> Real:
        check_simplex(f"{label}: theta", get_broadcast_vector(theta, n))
        return sum_elementwise(
            lambda x, a: lmultiply(a - 1.0, x), get_broadcast_vector(theta, n), get_broadcast_vector(alpha, n)
        )

    def compute_log_normalizer(a: Array) -> Real:
        return log_gamma(sum_(a)) - sum_elementwise(log_gamma, a)

    if theta.ndim == 1 and alpha.ndim == 1:
        return [("theta alpha", compute_log_kernel(0)), ("alpha", compute_log_normalizer(alpha))]
    log_normalizer = (
        count * compute_log_normalizer(alpha)
        if alpha.ndim == 1
        else sum_over_indices(lambda n: compute_log_normalizer(alpha[n]), (count,))
    )
    return [("theta alpha", sum_over_indices(compute_log_kernel, (count,))), ("alpha", log_normalizer)]


def draw_dirichlet(rng: Rng, alpha: Array) -> Array:
    logs = empty(alpha.shape)
    for k in range(len(alpha)):
        logs[k] = draw_log_gamma(rng, alpha[k])
    return softmax(logs)


@register_function("vector -> vector")
def dirichlet_rng(rng: Rng, alpha: Array) -> Array:
    check_domain("dirichlet_rng: alpha", POSITIVE_FINITE, alpha)
    return draw_dirichlet(rng, alpha)


@register_function("vector, int -> array[] int")
def dirichlet_multinomial_rng(rng: Rng, alpha: Array, trials: Int) -> Array:
    check_domain("dirichlet_multinomial_rng: alpha", POSITIVE_FINITE, alpha)
    check_domain("dirichlet_multinomial_rng: N", COUNT, trials)
    return draw_multinomial(rng, draw_dirichlet(rng, alpha), trials)
