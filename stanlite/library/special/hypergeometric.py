"""Hypergeometric functions (DLMF 15.2, 16.2). Derivatives come from differentiating the series."""

from stanlite.dsl import (
    INF,
    Array,
    check_or_reject,
    empty,
    exp,
    floor,
    log1p,
    power,
    real,
    stop_gradient,
    sum_elementwise,
)
from stanlite.library.containers.reductions import sum_
from stanlite.library.domains import FINITE, Domain, check_domain, check_sizes
from stanlite.library.registry import SEQUENCE, Real, register_function
from stanlite.library.special.gamma import lgamma

_MAX_TERM_COUNT = 1e7


def _compute_term_ratio(a: Array, b: Array, z: Real, k: Real) -> tuple[Real, Real]:
    """Return the ratio of term k + 1 to term `k`, and an upper bound on its magnitude.

    The bound stays positive where a term is 0, since that term's derivatives need not be 0.
    """
    ratio = z / (k + 1.0)
    bound = max(abs(stop_gradient(z)), 1e-3) / (k + 1.0)
    for i in range(len(a)):
        ratio, bound = ratio * (a[i] + k), bound * max(abs(stop_gradient(a[i]) + k), 1.0)
    for j in range(len(b)):
        ratio, bound = ratio / (b[j] + k), bound / abs(stop_gradient(b[j]) + k)
    return ratio, bound


def _find_termination_degree(parameters: Array) -> Real:
    """Return the smallest integer k >= 0 for which an element of `parameters` equals -k, or infinity."""
    degree = real(INF)
    for i in range(len(parameters)):
        value = stop_gradient(parameters[i])
        degree = min(degree, -value) if value <= 0.0 and value == floor(value) else degree
    return degree


def _extrapolate_series(a: Array, b: Array, z: Real, exponent: Real, initial_count: Real) -> Real:
    """Sum the series at `z` = 1 or -1, by Richardson extrapolation from `initial_count` terms.

    The truncation error after n terms is a series in n^-exponent, n^-(exponent + 1), ...
    """
    level_count = 7
    sums, term, partial_sum, k = empty((level_count,)), real(1), real(0), 0.0
    for level in range(level_count):
        while k < initial_count * (1 << level):
            partial_sum, term, k = partial_sum + term, term * _compute_term_ratio(a, b, z, k)[0], k + 1.0
        sums[level] = partial_sum
    for iteration in range(level_count - 1):
        gain = 1.0 / (power(2.0, exponent + iteration) - 1.0)
        for level in range(level_count - 1 - iteration):
            sums[level] = sums[level + 1] + (sums[level + 1] - sums[level]) * gain
    return sums[0]


def _sum_series(name: str, a: Array, b: Array, z: Real) -> Real:
    """Return pFq(a; b; z). Reject if the series has a pole, diverges or cannot be summed accurately."""
    check_domain(f"{name}: a", FINITE, a)
    check_domain(f"{name}: b", FINITE, b)
    check_domain(f"{name}: z", FINITE, z)
    degree, pole, has_unit_radius = (
        _find_termination_degree(a),
        _find_termination_degree(b),
        len(a) == len(b) + 1,
    )
    check_or_reject(pole >= degree, f"{name} has a pole, since b is ", -pole)
    parameter_norm = stop_gradient(
        sum_elementwise(lambda x: abs(x), a) + sum_elementwise(lambda x: abs(x), b)
    )
    converges = pole == INF and (len(a) <= len(b) or (has_unit_radius and abs(z) < 1.0))
    if not converges and degree == INF and z != 0.0:
        exponent = sum_(b) - sum_(a) + (0.0 if z > 0.0 else 1.0)
        check_or_reject(
            has_unit_radius and abs(z) == 1.0 and exponent > 0.0, f"{name} does not converge at z = ", z
        )
        check_or_reject(parameter_norm < 300.0, f"{name} converges too slowly at z = ", z)
        return _extrapolate_series(
            a, b, z, exponent, 2.0 * floor(8.0 + 0.25 * parameter_norm * parameter_norm)
        )
    # Until k exceeds -b for every negative b, small terms may be followed by large ones.
    min_term_count = stop_gradient(sum_elementwise(lambda x: max(-x, 0.0), b))
    term, result, bound, largest, k = real(1), real(1), real(1), real(1), 0.0
    while (
        (bound > 1e-19 * largest or k <= min_term_count)
        if converges
        else k < (degree if degree < INF else 1.0)
    ):
        check_or_reject(k < _MAX_TERM_COUNT, f"{name} converges too slowly at z = ", z)
        ratio, growth = _compute_term_ratio(a, b, z, k)
        term, bound, k = term * ratio, bound * growth, k + 1.0
        result, largest = result + term, max(largest, abs(stop_gradient(term)))
    check_or_reject(
        not largest > 1e8 * max(abs(result), 1.0), f"{name} loses precision to cancellation at z = ", z
    )
    return result


@register_function("real, real -> real")
def hypergeometric_1F0(a: Real, z: Real) -> Real:
    check_domain("hypergeometric_1F0: z", Domain("strictly between -1 and 1", lambda x: abs(x) < 1.0), z)
    return exp(-a * log1p(-z))


def _compute_gamma_sign(x: Real) -> Real:
    return -1.0 if x < 0.0 and floor(x) != 2.0 * floor(0.5 * x) else 1.0


@register_function("real, real, real, real -> real")
def hypergeometric_2F1(a1: Real, a2: Real, b: Real, z: Real) -> Real:
    """Use Gauss's sum at `z` = 1 (15.4.20), Pfaff's transformation for `z` < 0 (15.8.1), else the series."""
    upper, lower = empty((2,)), empty((1,))
    upper[0], upper[1], lower[0] = real(a1), real(a2), real(b)
    has_no_pole = _find_termination_degree(lower) == INF
    if z == 1.0 and has_no_pole and b - a1 - a2 > 0.0:
        magnitude = exp(lgamma(b) + lgamma(b - a1 - a2) - lgamma(b - a1) - lgamma(b - a2))
        return magnitude * _compute_gamma_sign(b) * _compute_gamma_sign(b - a1) * _compute_gamma_sign(b - a2)
    factor = real(1)
    if z < 0.0 and has_no_pole and _find_termination_degree(upper) == INF:
        upper[1], factor, z = real(b - a2), exp(-a1 * log1p(-z)), z / (z - 1.0)
    return factor * _sum_series("hypergeometric_2F1", upper, lower, real(z))


@register_function(f"{SEQUENCE}, {SEQUENCE}, real -> real")
def hypergeometric_3F2(a: Array, b: Array, z: Real) -> Real:
    check_sizes("hypergeometric_3F2", "the size of a", len(a), "three", 3)
    check_sizes("hypergeometric_3F2", "the size of b", len(b), "two", 2)
    return _sum_series("hypergeometric_3F2", a, b, real(z))


@register_function(f"{SEQUENCE}, {SEQUENCE}, real -> real")
def hypergeometric_pFq(a: Array, b: Array, z: Real) -> Real:
    return _sum_series("hypergeometric_pFq", a, b, real(z))
