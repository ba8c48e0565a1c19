"""Total versions of library functions. Outside its domain, each returns log(0) or NaN and does not reject."""

from typing import Any

from stanlite.dsl import (
    INF,
    NAN,
    Array,
    compile_time,
    empty,
    map_elementwise,
    real,
    sqrt,
    stop_gradient,
    sum_elementwise,
    sum_over_indices,
)
from stanlite.library.distributions.distribution import DISTRIBUTIONS, ArgumentSize, Distribution
from stanlite.library.domains import FINITE, NUMBER, PROBABILITY, TOLERANCE, Domain, check_square
from stanlite.library.registry import FUNCTIONS, Kernel, Real, get_parameter_names

TOTAL_SUFFIX = "_total_log_density"  # after the name of a distribution
NAN_SUFFIX = "_or_nan"  # after the name of a distribution, of one of its cdfs, or of one of SCALAR_DOMAINS

SCALAR_DOMAINS: dict[str, Kernel] = {
    "log1m": lambda x: x <= 1.0,
    "log1p": lambda x: x >= -1.0,
    "Phi": NUMBER.test,
    "inv_Phi": PROBABILITY.test,
    "lbeta": lambda a, b: (a >= 0.0) & (b >= 0.0),
    "lchoose": lambda n, k: (n >= -1.0) & (k >= -1.0) & (n - k >= -1.0),
    "log_mix": lambda theta, first, second: PROBABILITY.test(theta) & (first == first) & (second == second),
}
"""Elementwise functions, each with the test of its arguments."""


def _count_violations(distribution: Distribution, args: tuple[Any, ...], is_cdf: bool = False) -> Real:
    """Count the elements of `args` that are outside their domains. The outcome of a cdf may be any number."""
    names, count = [argument.name for argument in distribution.arguments], real(0)
    for argument, value in zip(distribution.arguments, args):
        domain = NUMBER if is_cdf and argument.name == names[0] else argument.domain
        if isinstance(domain, Domain):
            others = [args[names.index(name)] for name in get_parameter_names(domain.test)[1:]]
            count = count + _count_failures(domain.test, value, *others)
        elif domain in ("simplex", "ordered"):
            count = count + _count_vector_violations(domain, value)
        elif domain == "cov_matrix":
            count = count + _count_covariance_violations(distribution.name, value)
        elif domain == "cholesky_factor_cov":
            count = count + _count_factor_violations(distribution.name, value)
    upper = distribution.support.upper
    if isinstance(upper, ArgumentSize) and not is_cdf:
        size = args[names.index(upper.name)].shape[-1] + upper.offset
        count = count + _count_failures(lambda n: (n >= distribution.support.lower) & (n <= size), args[0])
    return count


def _count_vector_violations(keyword: str, x: Array) -> Real:
    """Count the violations of the constraint `keyword` by `x`, a vector or an array of them."""
    if x.ndim > 1:
        return sum_over_indices(lambda i: _count_vector_violations(keyword, x[i]), (len(x),))
    if keyword == "ordered":
        descents = sum_over_indices(lambda i: 0.0 if x[i] < x[i + 1] else 1.0, (max(len(x) - 1, 0),))
        return descents + _count_failures(FINITE.test, x)
    is_normalized = abs(sum_elementwise(stop_gradient, x) - 1.0) <= TOLERANCE
    return _count_failures(lambda value: value >= 0.0, x) + (0.0 if is_normalized else 1.0)


def _count_covariance_violations(label: str, a: Array) -> Real:
    """Count the asymmetric elements of `a`, and the pivots of its Cholesky factor that are not positive."""
    check_square(label, a)
    count = sum_over_indices(lambda i, j: 0.0 if abs(a[i, j] - a[j, i]) <= TOLERANCE else 1.0, a.shape)
    factor = empty(a.shape)
    for i in range(len(a)):
        for j in range(i + 1):
            value = stop_gradient(a[i, j])
            for k in range(j):
                value = value - factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = value / factor[j, j]
            else:
                count = count + (0.0 if value > 0.0 else 1.0)
                factor[i, i] = sqrt(value if value > 0.0 else 1.0)
    return count


def _count_factor_violations(name: str, a: Array) -> Real:
    """Count the elements of `a` that are invalid in a Cholesky factor of the distribution `name`."""
    ignores_upper = name == "multi_normal_cholesky"

    def count_element(i: Any, j: Any) -> Real:
        is_valid = a[i, j] > 0.0 if i == j else (j < i) | (a[i, j] == 0.0) | ignores_upper
        return 0.0 if is_valid else 1.0

    return sum_over_indices(count_element, a.shape)


def _count_failures(test: Kernel, *args: Any) -> Real:
    return sum_elementwise(lambda *scalars: 0.0 if test(*scalars) else 1.0, *args)


def _compute_any_density(distribution: Distribution, args: tuple[Any, ...]) -> Real:
    """Return the log density. Where it is log(0), it has no derivative, which could be NaN."""
    if _count_violations(distribution, args) > 0.0:
        return real(-INF)
    constants = [
        map_elementwise(stop_gradient, x) if flag else x for x, flag in zip(args, _find_reals(distribution))
    ]
    if distribution.log_density(distribution.name, None, *constants) == -INF:
        return real(-INF)
    return distribution.log_density(distribution.name, None, *args)


@compile_time
def _find_reals(distribution: Distribution) -> list[bool]:
    return [not getattr(argument.domain, "is_integer", False) for argument in distribution.arguments]


@compile_time
def _find_excluded_ends(distribution: Distribution) -> list[tuple[float, ...]] | None:
    """Return the ends of each argument's domain, or None unless all real ones are intervals around 0.5."""
    ends = []
    for argument, is_real in zip(distribution.arguments, _find_reals(distribution)):
        domain = argument.domain
        if not isinstance(domain, Domain) or (is_real and len(get_parameter_names(domain.test)) > 1):
            return None
        if is_real and not domain.test(0.5):
            return None
        ends.append(tuple(x for x in (0.0, 1.0) if is_real and domain.test(x) and not domain.test(3 * x - 1)))
    return ends


def _is_interior(domain: Any, ends: tuple[float, ...], x: Real) -> Any:
    is_interior = domain.test(x)
    for end in ends:
        is_interior = is_interior & (x != end)
    return is_interior


def _compute_scalar_density(
    distribution: Distribution, ends: list[tuple[float, ...]], args: tuple[Any, ...]
) -> Real:
    """Return `_compute_any_density`, with no branch on a real argument around the usual case.

    The compiler can then move work out of the loop over rows. An unusual argument is replaced by 0.5.
    """
    flags = _find_reals(distribution)
    are_usual = [
        _is_interior(argument.domain, excluded, x) if flag else True
        for argument, excluded, x, flag in zip(distribution.arguments, ends, args, flags)
    ]
    usual_args = tuple([x if is_usual else 0.5 for x, is_usual in zip(args, are_usual)])
    if _count_violations(distribution, tuple([0.5 if flag else x for x, flag in zip(args, flags)])) > 0.0:
        return real(-INF)
    result, is_usual = distribution.log_density(distribution.name, None, *usual_args), True
    for flag in are_usual:
        is_usual = is_usual & flag
    if True not in [len(excluded) > 0 for excluded in ends]:
        return result if is_usual else -INF
    if flags.count(True) == 1:  # at an end of its domain, that argument is at an extremum
        args = tuple([stop_gradient(x) if flag else x for x, flag in zip(args, flags)])
    return result if is_usual else _compute_any_density(distribution, args)


def _create_total_density(name: str) -> Kernel:
    def compute_log_density(*args: Any) -> Real:
        distribution = DISTRIBUTIONS[name]
        ends = _find_excluded_ends(distribution)
        if ends is None or True in [isinstance(x, Array) for x in args]:
            return _compute_any_density(distribution, args)
        return _compute_scalar_density(distribution, ends, args)

    compute_log_density.__name__ = name + TOTAL_SUFFIX
    return compute_log_density


def _register_nan_version(name: str, function: Kernel) -> None:
    function.__name__ = name + NAN_SUFFIX
    FUNCTIONS.register_value(function.__name__, function)


def _register_probability_function(name: str, distribution_name: str, target: str) -> None:
    """Register the version of the library function `target` that is NaN outside its domain, as `name`."""
    is_cdf = name != distribution_name

    def compute_probability(*args: Any) -> Real:
        if _count_violations(DISTRIBUTIONS[distribution_name], args, is_cdf) > 0.0:
            return real(NAN)
        return _get_function(target)(*args)

    _register_nan_version(name, compute_probability)


def _register_elementwise_function(name: str, test: Kernel) -> None:
    def compute_element(*scalars: Any) -> Real:
        return _get_function(name)(*scalars) if test(*scalars) else real(NAN)

    _register_nan_version(name, lambda *args: map_elementwise(compute_element, *args))


@compile_time
def _get_function(name: str) -> Kernel:
    return FUNCTIONS[name]


for _name in DISTRIBUTIONS:
    FUNCTIONS.register_value(_name + TOTAL_SUFFIX, _create_total_density(_name))
    _register_probability_function(_name, _name, _name + TOTAL_SUFFIX)
    for _cdf_name in DISTRIBUTIONS[_name].cdfs:
        if _cdf_name.startswith(f"{_name}_"):
            _register_probability_function(_cdf_name, _name, _cdf_name)
for _name, _test in SCALAR_DOMAINS.items():
    _register_elementwise_function(_name, _test)
