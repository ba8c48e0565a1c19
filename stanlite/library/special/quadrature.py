"""Fixed-node tanh-sinh quadrature (Takahasi and Mori 1974) on the log scale, for special functions.

The integrand should be analytic, and vary slowly except near the ends of the interval.
"""

from stanlite.dsl import exp, log, tabulate
from stanlite.library.containers.reductions import container_log_sum_exp
from stanlite.library.registry import Int, Kernel, Real
from stanlite.library.special.elementary import PI, compute_logistic_tails

_MAX_ABSCISSA = 3.25  # the nodes beyond this have weights below 1e-16


def compute_log_mean(
    log_integrand: Kernel, start: Real, length: Real, panel_count: Int = 1, half_node_count: int = 52
) -> Real:
    """Return the log of the mean of exp(log_integrand) over [start, start + length].

    The interval is divided into `panel_count` equal panels, each with 2 * `half_node_count` + 1 nodes.
    """
    node_count, step = 2 * half_node_count + 1, _MAX_ABSCISSA / half_node_count

    def compute_log_term(k: Int) -> Real:
        exp_abscissa = exp(step * (k % node_count - half_node_count))
        log_left, log_right = compute_logistic_tails(0.5 * PI * (exp_abscissa - 1.0 / exp_abscissa))
        log_weight = (
            log_left + log_right + log(0.5 * PI * step * (exp_abscissa + 1.0 / exp_abscissa) / panel_count)
        )
        return log_weight + log_integrand(start + length * ((k // node_count + exp(log_left)) / panel_count))

    return container_log_sum_exp(tabulate(compute_log_term, (panel_count * node_count,)))
