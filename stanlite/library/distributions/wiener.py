"""The first passage time of a Wiener process at its upper boundary (the drift diffusion model).

The series are summed to machine precision, so Stan's optional tolerance argument has no effect. The helpers
take the decision time `t`, the boundary separation `a`, the distance `w` to the upper boundary as a fraction
of `a`, and the mean `drift` and standard deviation `drift_sd` of the normally distributed drift rate.
"""

from typing import Any

from stanlite.dsl import INF, exp, integer, log, log1p, real, sin, sqrt, stop_gradient, sum_over_indices
from stanlite.library.containers.operators import square
from stanlite.library.distributions.distribution import Distribution, DistributionArgument, Support
from stanlite.library.distributions.families import Varies, create_summed_density, register_density
from stanlite.library.domains import FINITE, NONNEGATIVE_FINITE, OPEN_PROBABILITY, POSITIVE_FINITE, Domain
from stanlite.library.registry import Int, Kernel, Real, register_overload
from stanlite.library.special.elementary import LOG_PI, LOG_SQRT_TWO_PI, PI, log_diff_exp, log_sum_exp
from stanlite.library.special.gaussian import log_Phi
from stanlite.library.special.quadrature import compute_log_mean

_MAX_SCALED_TIME = 10.0  # the probability that t / a^2 exceeds this is below exp(-49)


def _compute_log_density(t: Real, a: Real, w: Real, drift: Real, drift_sd: Real) -> Real:
    """Return the log density by Navarro and Fuss's two series (2009), with the drift rate integrated out."""
    u, relative_variance = t / (a * a), drift_sd * drift_sd * t
    if u < 0.5:
        small_time_sum = sum_over_indices(
            lambda k: (w + 2.0 * (k - 4)) * exp(-2.0 * (k - 4) * (w + (k - 4)) / u), (9,)
        )
        driftless = log(small_time_sum) - 0.5 * w * w / u - 1.5 * log(u) - LOG_SQRT_TWO_PI
    else:
        large_time_sum = sum_over_indices(
            lambda k: (k + 1) * sin((k + 1) * PI * w) * exp(-0.5 * PI * PI * k * (k + 2) * u), (5,)
        )
        driftless = log(large_time_sum) - 0.5 * PI * PI * u + LOG_PI
    drift_term = (square(drift_sd * a * w) + drift * (2.0 * a * w - drift * t)) / (
        2.0 * (1.0 + relative_variance)
    )
    return driftless + drift_term - 0.5 * log1p(relative_variance) - 2.0 * log(a)


def _compute_log_cdf(t: Real, a: Real, w: Real, drift: Real, drift_sd: Real) -> Real:
    """Return the log cdf by the method of images (Blurton, Kesselmeier and Gondan 2017)."""
    t = t if t < _MAX_SCALED_TIME * a * a else _MAX_SCALED_TIME * a * a
    scale = 1.0 / sqrt(t * (1.0 + drift_sd * drift_sd * t))

    def compute_one_sided_term(distance: Real, sign: float) -> Real:
        rate = a * w + sign * distance
        displacement = -sign * t * (drift + rate * drift_sd * drift_sd) - distance
        return rate * drift + 0.5 * square(rate * drift_sd) + log_Phi(displacement * scale)

    def compute_image_term(k: Int) -> Real:
        distance = a * (k + (w if k % 2 == 0 else 1.0 - w))
        return log_sum_exp(compute_one_sided_term(distance, 1.0), compute_one_sided_term(distance, -1.0))

    first, term_count = compute_image_term(0), integer(stop_gradient(sqrt(90.0 * t) / a)) + 2
    return first + log1p(
        sum_over_indices(
            lambda k: (-1.0 if k % 2 == 0 else 1.0) * exp(compute_image_term(k + 1) - first), (term_count,)
        )
    )


def _compute_log_ccdf(t: Real, a: Real, w: Real, drift: Real, drift_sd: Real) -> Real:
    """Return log(cdf(infinity) - cdf(t)).

    In the upper tail, where that difference cancels, the density is integrated over log(t).
    """
    log_total = _compute_log_cdf(real(INF), a, w, drift, drift_sd)
    log_cdf = _compute_log_cdf(t, a, w, drift, drift_sd)
    if log_cdf < log_total - 0.01:
        return log_diff_exp(log_total, log_cdf)
    length = stop_gradient(log1p(_MAX_SCALED_TIME * a * a / t))
    return log(t * length) + compute_log_mean(
        lambda s: s + _compute_log_density(t * exp(s), a, w, drift, drift_sd), 0.0, length
    )


def _average_over_interval(kernel: Kernel, start: Real, length: Real, half_node_count: int) -> Real:
    """Return the log of the mean of exp(kernel) over [start, start + length], where `length` may be 0."""
    return (
        kernel(start)
        if length == 0.0
        else compute_log_mean(kernel, start, length, half_node_count=half_node_count)
    )


def _make_averaged_term(kernel: Kernel, late_start_kernel: Kernel | None = None) -> Kernel:
    """Return a term that averages `kernel` over the uniform starting point and non-decision time.

    Where the non-decision time exceeds y, the value is `late_start_kernel` at infinite time, or -inf if that
    is None.
    """

    def compute_term(
        y: Real, alpha: Real, tau: Real, beta: Real, delta: Real, sv: Real, sw: Real, st: Real
    ) -> Real:
        def average_over_start_points(inner: Kernel, t: Real) -> Real:
            return _average_over_interval(
                lambda w: inner(t, alpha, w, delta, sv), 1.0 - beta - 0.5 * sw, sw, 26
            )

        is_truncated = st > y - tau
        length = y - tau if is_truncated else st
        result = _average_over_interval(
            lambda t: average_over_start_points(kernel, t), y - tau - length, length, 52
        )
        if not is_truncated:
            return result
        log_late_mass = (
            -INF
            if late_start_kernel is None
            else log1p(-length / st) + average_over_start_points(late_start_kernel, real(INF))
        )
        return log_sum_exp(result + log(length / st), log_late_mass)

    return compute_term


_DOMAINS = {
    "y": Domain("finite and above tau", lambda y, tau: (y > tau) & (y < INF)),
    "alpha": POSITIVE_FINITE,
    "tau": NONNEGATIVE_FINITE,
    "beta": OPEN_PROBABILITY,
    "delta": FINITE,
    "sv": NONNEGATIVE_FINITE,
    "sw": Domain(
        "at least 0 and below 2 min(beta, 1 - beta)",
        lambda sw, beta: (sw >= 0.0) & (sw < 2.0 * beta) & (sw < 2.0 * (1.0 - beta)),
    ),
    "st": NONNEGATIVE_FINITE,
}


def _make_variadic_density(term: Kernel, argument_counts: tuple[int, ...]) -> Kernel:
    """Return a density that takes any of `argument_counts` arguments, and an optional, ignored tolerance.

    The omitted trailing arguments are 0.
    """
    full_density = create_summed_density(_DOMAINS, [term], None)

    def compute_log_density(label: str, varies: Varies | None, *args: Any) -> Real:
        argument_count = len(args) if len(args) in argument_counts else len(args) - 1
        missing_count = len(_DOMAINS) - argument_count
        flags = None if varies is None else tuple(varies[:argument_count]) + (False,) * missing_count
        return full_density(label, flags, *args[:argument_count], *(0.0,) * missing_count)

    return compute_log_density


def _make_parameter_patterns(*argument_counts: int) -> str:
    """Return the all-real and all-vector parameter lists of each length, with and without a tolerance."""
    parameter_lists = [", ".join([kind] * count) for count in argument_counts for kind in ("real", "vector")]
    return "; ".join(f"{parameters}; {parameters}, data real" for parameters in parameter_lists)


def _register_tail_function(name: str, term: Kernel) -> None:
    density = _make_variadic_density(term, (5, 8))
    register_overload(
        name,
        _make_parameter_patterns(5, 8).replace(";", " -> real;") + " -> real",
        lambda *args: density(name, None, *args),
    )


register_density(
    Distribution(
        "wiener",
        tuple(DistributionArgument(*item) for item in (_DOMAINS | {"precision": POSITIVE_FINITE}).items()),
        False,
        _make_variadic_density(_make_averaged_term(_compute_log_density), (5, 6, 8)),
        Support("tau"),
    ),
    f"reals, reals, reals, reals, reals; {_make_parameter_patterns(6, 8)}",
)
_register_tail_function("wiener_lcdf_unnorm", _make_averaged_term(_compute_log_cdf))
_register_tail_function("wiener_lccdf_unnorm", _make_averaged_term(_compute_log_ccdf, _compute_log_cdf))
