"""The ordered logistic and ordered probit distributions."""

from typing import Any

from stanlite.dsl import INF, Array, exp, integer, log1p, map_elementwise, real, sum_elementwise, tabulate
from stanlite.library.distributions.categorical import check_category
from stanlite.library.distributions.distribution import ArgumentSize
from stanlite.library.distributions.families import Terms, register_multivariate
from stanlite.library.distributions.variates import draw_normal, draw_open_uniform
from stanlite.library.domains import FINITE, INTEGER, check_domain, check_ordered, check_sizes
from stanlite.library.registry import Int, Kernel, Real, Rng, register_function
from stanlite.library.special.elementary import log1m_exp, log_diff_exp, logit
from stanlite.library.special.gaussian import log_Phi


def _check_ordinal_arguments(label: str, eta: Any, c: Array) -> None:
    check_domain(f"{label}: eta", FINITE, eta)
    check_domain(f"{label}: c", FINITE, c)
    if c.ndim == 1:
        check_ordered(f"{label}: c", c)
    else:
        for i in range(len(c)):
            check_ordered(f"{label}: c", c[i])


def _get_cut_points(c: Array, k: Int) -> tuple[Real, Real]:
    """Return the lower and upper cut points of category `k`, which are infinite at the two ends."""
    return (c[k - 2] if k > 1 else real(-INF)), (c[k - 1] if k <= len(c) else real(INF))


def _compute_ordinal_terms(
    label: str, k: Any, eta: Any, c: Array, width_term: Kernel, interval_term: Kernel
) -> Terms:
    """Return the terms of the log probability `interval_term(eta, lower, upper) + width_term(lower, upper)`.

    `lower` and `upper` are the cut points of category `k`.
    """
    _check_ordinal_arguments(label, eta, c)
    category_count = c.shape[-1] + 1

    def evaluate_observation(category: Int, location: Real, cut_points: Array) -> Real:
        check_category(f"{label}: k", category, category_count)
        lower, upper = _get_cut_points(cut_points, category)
        return interval_term(location, lower, upper) + width_term(lower, upper)

    if not isinstance(k, Array) and not isinstance(eta, Array):
        return [("eta c", evaluate_observation(k, eta, c))]
    if c.ndim == 2:
        check_sizes(label, "the size of k", len(k), "that of c", len(c))
        return [
            (
                "eta c",
                sum_elementwise(
                    lambda n, x, i: evaluate_observation(n, x, c[i]), k, eta, tabulate(lambda i: i, k.shape)
                ),
            )
        ]
    # Tabulate the shared cut points by category, so that the loop over observations has no branch.
    lowers = tabulate(lambda j: _get_cut_points(c, j + 1)[0], (category_count,))
    uppers = tabulate(lambda j: _get_cut_points(c, j + 1)[1], (category_count,))
    widths = map_elementwise(width_term, lowers, uppers)

    def evaluate_tabulated(category: Int, location: Real) -> Real:
        check_category(f"{label}: k", category, category_count)
        return interval_term(location, lowers[category - 1], uppers[category - 1]) + widths[category - 1]

    return [("eta c", sum_elementwise(evaluate_tabulated, k, eta))]


def _compute_logistic_interval_term(eta: Real, lower: Real, upper: Real) -> Real:
    """Return log_inv_logit(eta - lower) + log_inv_logit(upper - eta), with one call of log1p."""
    above, below = eta - lower, upper - eta
    first, second = exp(-above if above > 0.0 else above), exp(-below if below > 0.0 else below)
    linear = (0.0 if above > 0.0 else above) + (0.0 if below > 0.0 else below)
    return linear - log1p(first + second + first * second)


@register_multivariate(
    "int, real, vector; array[] int, vector, vectors",
    (INTEGER, FINITE, "ordered"),
    discrete=True,
    event=(0, 0, 1),
    ends=(1.0, ArgumentSize("c", 1)),
)
def ordered_logistic(label: str, k: Any, eta: Any, c: Array) -> Terms:
    return _compute_ordinal_terms(
        label, k, eta, c, lambda lower, upper: log1m_exp(lower - upper), _compute_logistic_interval_term
    )


def _compute_probit_interval_term(eta: Real, lower: Real, upper: Real) -> Real:
    """Return log(Phi(upper - eta) - Phi(lower - eta)), reflected into the lower tail for accuracy."""
    near, far = (upper - eta, lower - eta) if upper - eta < eta - lower else (eta - lower, eta - upper)
    if far == -INF:
        return real(0) if near == INF else log_Phi(near)
    return log_diff_exp(log_Phi(near), log_Phi(far))


@register_multivariate(
    "int, real, vector; array[] int, real|vector, vectors",
    (INTEGER, FINITE, "ordered"),
    discrete=True,
    event=(0, 0, 1),
    ends=(1.0, ArgumentSize("c", 1)),
)
def ordered_probit(label: str, k: Any, eta: Any, c: Array) -> Terms:
    return _compute_ordinal_terms(label, k, eta, c, lambda lower, upper: 0.0, _compute_probit_interval_term)


def _find_category(latent: Real, c: Array) -> Int:
    return 1 + integer(sum_elementwise(lambda cut: real(cut < latent), c))


@register_function("real, vector -> int")
def ordered_logistic_rng(rng: Rng, eta: Real, c: Array) -> Int:
    _check_ordinal_arguments("ordered_logistic_rng", eta, c)
    return _find_category(eta + logit(draw_open_uniform(rng)), c)


@register_function("real, vector -> int")
def ordered_probit_rng(rng: Rng, eta: Real, c: Array) -> Int:
    _check_ordinal_arguments("ordered_probit_rng", eta, c)
    return _find_category(eta + draw_normal(rng), c)
