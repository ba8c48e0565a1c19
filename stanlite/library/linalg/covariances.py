"""Covariance functions of Gaussian processes."""

from typing import Any

from stanlite.dsl import Array, exp, real, sin, sqrt, sum_over_indices, tabulate
from stanlite.library.containers.operators import square
from stanlite.library.containers.shapes import as_column
from stanlite.library.domains import FINITE, NONNEGATIVE_FINITE, NUMBER, POSITIVE, check_domain, check_sizes
from stanlite.library.linalg.products import matmul
from stanlite.library.registry import Int, Kernel, Real, register_function, register_overload
from stanlite.library.special.elementary import PI

_STATIONARY_PATTERN = "; ".join(
    f"{points}, real, {scale} -> matrix"
    for point, scale in (("array[] real", "real"), ("array[] vector", "real|array[] real"))
    for points in (point, f"{point}, {point}")
)


def _compute_stationary_covariance(name: str, correlation: Kernel, args: tuple[Any, ...]) -> Array:
    """Return sigma^2 * correlation(d^2) for each pair of points, where d is their distance in length scales.

    `args` is (x1, [x2,] sigma, length scale).
    """
    first, second, sigma, scale = args[0], args[-3], args[-2], args[-1]
    check_domain(f"{name}: sigma", POSITIVE, sigma)
    check_domain(f"{name}: the length scale", POSITIVE, scale)
    for points in args[:-2]:
        check_domain(f"{name}: x", NUMBER, points)
    if first.ndim == 2:
        check_sizes(name, "the size of a point", first.shape[1], "that of the others", second.shape[1])
    if isinstance(scale, Array):
        check_sizes(name, "the size of a point", first.shape[1], "the number of length scales", len(scale))

    def compute_squared_distance(i: Int, j: Int) -> Real:
        if isinstance(scale, Array):
            return sum_over_indices(
                lambda k: square(first[i, k] - second[j, k]) * (1.0 / square(scale[k])), scale.shape
            )
        if first.ndim == 1:
            return square(first[i] - second[j]) * (1.0 / square(real(scale)))
        return sum_over_indices(lambda k: square(first[i, k] - second[j, k]), first.shape[1:]) * (
            1.0 / square(real(scale))
        )

    return tabulate(
        lambda i, j: square(sigma) * correlation(compute_squared_distance(i, j)), (len(first), len(second))
    )


@register_function(_STATIONARY_PATTERN)
def gp_exp_quad_cov(*args: Any) -> Array:
    return _compute_stationary_covariance("gp_exp_quad_cov", lambda squared: exp(-0.5 * squared), args)


def _register_matern(name: str, order: float, polynomial: Kernel) -> None:
    """Register the Matérn covariance of smoothness `order` / 2, with correlation polynomial(r) exp(-r)."""

    def compute_correlation(squared: Real) -> Real:
        if squared == 0.0:  # sqrt has no derivative at 0, so use the Taylor expansion
            return 1.0 - (0.0 if order == 1.0 else 1.5 if order == 3.0 else 5.0 / 6.0) * squared
        r = sqrt(order * squared)
        return polynomial(r) * exp(-r)

    register_overload(
        name,
        _STATIONARY_PATTERN,
        lambda *args: _compute_stationary_covariance(name, compute_correlation, args),
    )


_register_matern("gp_exponential_cov", 1.0, lambda r: 1.0)
_register_matern("gp_matern32_cov", 3.0, lambda r: 1.0 + r)
_register_matern("gp_matern52_cov", 5.0, lambda r: 1.0 + r + r * r / 3.0)


def _make_covariance_pattern(hyperparameter_types: str) -> str:
    forms = [f"array[] {kind}, " * count for kind in ("real", "vector") for count in (1, 2)]
    return "; ".join(f"{points}{hyperparameter_types} -> matrix" for points in forms)


@register_function(_make_covariance_pattern("real, real, real"))
def gp_periodic_cov(*args: Any) -> Array:
    """`args` is (x1, [x2,] sigma, length scale, period)."""
    scale = args[-2]
    check_domain("gp_periodic_cov: the length scale", POSITIVE, scale)
    check_domain("gp_periodic_cov: the period", POSITIVE, args[-1])

    def compute_correlation(squared: Real) -> Real:
        sine_squared = PI * PI * squared if squared == 0.0 else square(sin(PI * sqrt(squared)))
        return exp(-2.0 * sine_squared * (1.0 / square(real(scale))))

    return _compute_stationary_covariance("gp_periodic_cov", compute_correlation, (*args[:-2], args[-1]))


@register_function(_make_covariance_pattern("real"))
def gp_dot_prod_cov(*args: Any) -> Array:
    """`args` is (x1, [x2,] sigma)."""
    check_domain("gp_dot_prod_cov: sigma", NONNEGATIVE_FINITE, args[-1])
    first, second = [x if x.ndim == 2 else as_column(x) for x in (args[0], args[-2])]
    for points in args[:-1]:
        check_domain("gp_dot_prod_cov: x", FINITE, points)
    check_sizes(
        "gp_dot_prod_cov", "the size of a point", first.shape[1], "that of the others", second.shape[1]
    )
    return square(real(args[-1])) + matmul(first, second.T)
