"""The basic random variates from which the `_rng` functions are built. Counts are returned as reals."""

import math

from stanlite.dsl import draw_uniform, exp, floor, log, real, sqrt
from stanlite.library.registry import Real, Rng
from stanlite.library.special.elementary import PI, evaluate_polynomial, inv_logit
from stanlite.library.special.gamma import log_factorial

_SINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11))


def draw_open_uniform(rng: Rng) -> Real:
    """Draw uniformly from the open interval (0, 1)."""
    return max(draw_uniform(rng), real(5e-17))


def draw_exponential(rng: Rng) -> Real:
    return -log(draw_open_uniform(rng))


def draw_normal(rng: Rng) -> Real:
    """Draw a standard normal variate by the Box-Muller method.

    Angles in [-pi / 2, pi / 2] give every value of the sine, and there its Taylor series needs no range
    reduction.
    """
    radius, angle = sqrt(2.0 * draw_exponential(rng)), PI * (draw_uniform(rng) - 0.5)
    return radius * angle * evaluate_polynomial(angle * angle, _SINE_COEFFICIENTS)


def _draw_large_gamma(rng: Rng, shape: Real) -> Real:
    """Draw a gamma variate for `shape` >= 1 (Marsaglia and Tsang 2000). The squeeze test avoids most logs."""
    d = shape - 1.0 / 3.0
    cube, accepted = real(0), False
    while not accepted:
        z, uniform = draw_normal(rng), draw_open_uniform(rng)
        root = 1.0 + z / sqrt(9.0 * d)
        cube = root * root * root
        accepted = root > 0.0 and (
            uniform < 1.0 - 0.0331 * (z * z) * (z * z)
            or d > 1e10
            or log(uniform) < 0.5 * z * z + d * (1.0 - cube + log(cube))
        )
    return d * cube


def _draw_gamma_factors(rng: Rng, shape: Real) -> tuple[Real, Real]:
    """Return (base, exponent) such that base * exp(exponent) is a gamma variate."""
    base = _draw_large_gamma(rng, shape + 1.0 if shape < 1.0 else shape)
    return base, -draw_exponential(rng) / shape if shape < 1.0 else real(0)


def draw_log_gamma(rng: Rng, shape: Real) -> Real:
    """Draw the log of a gamma variate, without underflow for a small `shape`."""
    base, exponent = _draw_gamma_factors(rng, shape)
    return log(base) + exponent


def draw_gamma(rng: Rng, shape: Real) -> Real:
    base, exponent = _draw_gamma_factors(rng, shape)
    return base * exp(exponent) if exponent < 0.0 else base


def draw_chi_square(rng: Rng, nu: Real) -> Real:
    return 2.0 * draw_gamma(rng, 0.5 * nu)


def draw_student_scale(rng: Rng, nu: Real) -> Real:
    """Draw sqrt(nu / chi_square(nu)), the factor that converts a normal variate to a Student t variate."""
    return exp(0.5 * (log(0.5 * nu) - draw_log_gamma(rng, 0.5 * nu)))


def draw_beta(rng: Rng, a: Real, b: Real) -> Real:
    return inv_logit(draw_log_gamma(rng, a) - draw_log_gamma(rng, b))


def draw_bernoulli(rng: Rng, p: Real) -> Real:
    return real(draw_uniform(rng) < p)


def draw_binomial(rng: Rng, n: Real, p: Real) -> Real:
    """Count how many of `n` uniforms are below `p`, halving `n` by drawing their median (Knuth, 3.4.1)."""
    count = real(0)
    while n > 32.0:
        rank = floor(0.5 * n) + 1.0
        median = draw_beta(rng, rank, n + 1.0 - rank)
        if median < p:
            count, n, p = count + rank, n - rank, (p - median) / (1.0 - median)
        else:
            n, p = rank - 1.0, p / median
    while n > 0.0:
        count, n = count + draw_bernoulli(rng, p), n - 1.0
    return count


def draw_poisson(rng: Rng, rate: Real) -> Real:
    """Draw by inversion if `rate` < 10, and otherwise by Hörmann's transformed rejection (1993)."""
    count = real(0)
    if rate < 10.0:
        remaining, mass = draw_uniform(rng), exp(-rate)
        while remaining > mass > 1e-30:
            count += 1.0
            remaining, mass = remaining - mass, mass * (rate / count)
        return count
    if not rate < 1e12:  # the draw would exceed INT_MAX, so the caller rejects it
        return rate
    b = 0.931 + 2.53 * sqrt(rate)
    a = -0.059 + 0.02483 * b
    accepted = False
    while not accepted:
        u = draw_open_uniform(rng) - 0.5
        margin = 0.5 - abs(u)
        count = floor((2.0 * a / margin + b) * u + rate + 0.43)
        scaled_uniform = draw_open_uniform(rng) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
        accepted = count >= 0.0 and log(scaled_uniform) <= count * log(rate) - rate - log_factorial(count)
    return count
