"""Scalar operators, and the elementary and special functions, against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from library.checker import Case, assert_raises_on_both_engines, call_function, check_case
from scipy import special

from stanlite.errors import DomainError

INF, NAN = math.inf, math.nan


def expit(x):
    return 1 / (1 + mp.exp(-x))


def compute_normal_quantile(log_p):
    start = -mp.sqrt(-2 * log_p) if log_p < -5 else mp.sqrt(2) * mp.erfinv(2 * mp.exp(log_p) - 1)
    return mp.findroot(lambda z: mp.log(mp.ncdf(z)) - log_p, start)


def owens_t(h, a):
    breakpoints = [a * fraction for fraction in (0, 0.01, 0.03, 0.1, 0.3, 1)]
    return (
        mp.quad(lambda t: mp.exp(-h * h * t * t / 2) / (1 + t * t), breakpoints)
        * mp.exp(-h * h / 2)
        / (2 * mp.pi)
    )


def inv_inc_beta(a, b, p):
    start = mp.mpf(special.betaincinv(float(a), float(b), float(p)))
    return mp.findroot(
        lambda x: mp.log(mp.betainc(a, b, 0, x, regularized=True) / p), (start, start * (1 - 1e-9))
    )


# Each function in mpmath, and the points to try: numbers, or tuples of arguments.
FUNCTIONS = {
    **{
        name: (getattr(mp, name), [0.3])
        for name in ["exp", "expm1", "log", "sqrt", "cbrt", "erf", "erfc", "log1p"]
    },
    **{
        name: (getattr(mp, name), [0.3])
        for name in ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"]
    },
    "asinh": (mp.asinh, [-2.5]),
    "acosh": (mp.acosh, [2.5]),
    "atanh": (mp.atanh, [-0.4]),
    "atan2": (mp.atan2, [(0.3, -2.0)]),
    "floor": (mp.floor, [-2.5]),
    "ceil": (mp.ceil, [-2.5]),
    "trunc": (int, [-2.5]),
    "round": (round, [-2.7, 2.2]),
    "abs": (abs, [-2.5, 0.3]),
    "square": (lambda x: x**2, [-2.5]),
    "inv": (lambda x: 1 / x, [-2.5]),
    "inv_sqrt": (lambda x: x**-0.5, [2.5]),
    "inv_square": (lambda x: x**-2, [-2.5]),
    "exp2": (lambda x: 2**x, [-2.5]),
    "log2": (lambda x: mp.log(x, 2), [0.3, 8.0]),
    "log10": (mp.log10, [0.3, 1000.0]),
    "log1m": (lambda x: mp.log1p(-x), [1e-20, 0.7]),
    "pow": (mp.power, [(1.5, 2.0), (0.3, -1.7)]),
    "elt_pow": (mp.power, [(0.3, -1.7)]),
    "hypot": (mp.hypot, [(3.0, -4.0), (3e100, 4e100)]),
    "fma": (lambda x, y, z: x * y + z, [(1.5, 2.0, 0.3)]),
    "fmax": (max, [(1.5, 2.0), (2.0, 1.5)]),
    "fmin": (min, [(1.5, 2.0), (2.0, 1.5)]),
    "fdim": (lambda x, y: max(x - y, 0), [(1.5, 2.0), (2.0, 1.5)]),
    "fmod": (math.fmod, [(-7.5, 2.0)]),
    "ldexp": (mp.ldexp, [(0.3, 5), (0.3, -5)]),
    "lmultiply": (lambda x, y: x * mp.log(y), [(0.0, 2.5), (1.5, 0.3)]),
    "logit": (lambda p: mp.log(p / (1 - p)), [1e-30, 0.2, 0.5 + 1e-9, 0.9]),
    "inv_logit": (expit, [-700.0, -1.0, 0.0, 2.0, 800.0]),
    "inv_cloglog": (lambda x: -mp.expm1(-mp.exp(x)), [-50.0, 0.3]),
    "log1p_exp": (lambda x: mp.log1p(mp.exp(x)), [-50.0, 0.0, 2.0, 850.0]),
    "log_inv_logit": (lambda x: mp.log(expit(x)), [-850.0, 0.0, 40.0]),
    "log1m_inv_logit": (lambda x: mp.log(expit(-x)), [-40.0, 0.0, 850.0]),
    "log1m_exp": (lambda x: mp.log(-mp.expm1(x)), [-46.0, -0.3, -1e-18]),
    "log_sum_exp": (lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), [(0.3, 0.3), (9.0, 9.5), (0.0, -40.0)]),
    "log_diff_exp": (lambda x, y: mp.log(mp.exp(x) - mp.exp(y)), [(9.0, 8.0), (0.0, -40.0)]),
    "log_inv_logit_diff": (lambda x, y: mp.log(expit(x) - expit(y)), [(0.7, 0.3), (61.0, 50.0)]),
    "log_mix": (lambda t, x, y: mp.log(t * mp.exp(x) + (1 - t) * mp.exp(y)), [(0.25, -20.0, -21.0)]),
    "binary_log_loss": (lambda y, p: -mp.log(p if y else 1 - p), [(0, 0.3), (1, 0.3)]),
    "lgamma": (lambda x: mp.log(abs(mp.gamma(x))), [-2.5, 1e-8, 0.7, 8.0, 1e14]),
    "tgamma": (mp.gamma, [-2.5, 0.7, 20.0]),
    "digamma": (mp.digamma, [-2.3, 1e-8, 0.7, 8.0, 1e14]),
    "trigamma": (lambda x: mp.psi(1, x), [-2.3, 1e-8, 0.7, 1e14]),
    "lbeta": (lambda a, b: mp.log(mp.beta(a, b)), [(0.3, 0.3), (1e-9, 7.9), (8.0, 30.0), (1e14, 2.5)]),
    "beta": (mp.beta, [(0.3, 2.5)]),
    "lchoose": (lambda n, k: mp.log(mp.binomial(n, k)), [(5.0, 2.5), (1e14, 3.0), (0.3, -0.5), (60.0, 57.0)]),
    "lmgamma": (lambda k, x: 1.5 * mp.log(mp.pi) + sum(mp.loggamma(x - j / 2) for j in range(k)), [(3, 2.5)]),
    "rising_factorial": (mp.rf, [(-2.5, 4), (1.5, 2)]),
    "falling_factorial": (mp.ff, [(2.5, 4), (3.0, 5)]),
    "log_rising_factorial": (lambda x, n: mp.log(mp.rf(x, n)), [(0.3, 2.5), (1e14, 2.5), (2.5, -2.0)]),
    "log_falling_factorial": (lambda x, n: mp.log(mp.ff(x, n)), [(3.3, 2.5), (1e14, 2.5)]),
    "gamma_p": (lambda a, x: mp.gammainc(a, 0, x, regularized=True), [(0.3, 0.1), (4.0, 9.0), (30.0, 2.0)]),
    "gamma_q": (lambda a, x: mp.gammainc(a, x, regularized=True), [(0.3, 1.4), (4.0, 3.0), (2.0, 60.0)]),
    "inc_beta": (
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        [(0.3, 2.0, 0.1), (4.0, 7.5, 0.6)],
    ),
    "inv_inc_beta": (inv_inc_beta, [(0.3, 2.0, 0.1), (4.0, 7.5, 0.9), (20.0, 3.0, 1e-40)]),
    "Phi": (mp.ncdf, [-20.0, 0.0, 1.5]),
    "Phi_approx": (lambda x: expit(0.07056 * x**3 + 1.5976 * x), [0.3]),
    "inv_Phi": (lambda p: compute_normal_quantile(mp.log(p)), [1e-200, 0.01, 0.3, 0.5 + 1e-9, 0.99]),
    "std_normal_qf": (lambda p: compute_normal_quantile(mp.log(p)), [0.8]),
    "std_normal_log_qf": (compute_normal_quantile, [-1e10, -900.0, -2.0, -0.3, -1e-20]),
    "inv_erfc": (lambda x: mp.erfinv(1 - x), [1e-20, 1.3]),
    "lambert_w0": (mp.lambertw, [-0.36, -0.1, 1e-20, 2.5, 1e100]),
    "lambert_wm1": (lambda x: mp.lambertw(x, -1).real, [-0.36, -0.2, -1e-100]),
    "owens_t": (owens_t, [(0.0, 0.5), (0.7, 1.0), (-0.3, -6.0), (9.0, 0.9), (3.0, 20.0)]),
    "bessel_first_kind": (mp.besselj, [(0, 0.3), (1, -2.5), (-3, 7.0), (30, 2.0), (2, 60.0), (70, 60.0)]),
    "bessel_second_kind": (mp.bessely, [(0, 0.01), (1, 2.5), (-3, 7.0), (30, 2.0), (0, 24.0), (2, 60.0)]),
    "modified_bessel_first_kind": (mp.besseli, [(0, 0.3), (1, -2.5), (-3, 7.0), (30, 2.0), (2, 60.0)]),
    "modified_bessel_second_kind": (mp.besselk, [(0, 1e-6), (1, 2.5), (-3, 7.0), (30, 2.0), (2, 60.0)]),
    "log_modified_bessel_first_kind": (
        lambda v, x: mp.log(mp.besseli(v, x, maxterms=10**5)),
        [(-0.5, 0.3), (0.0, 1e-5), (1.5, 29.0), (2.0, 3000.0), (90.0, 400.0), (900.0, 2.0)],
    ),
    "hypergeometric_1F0": (lambda a, z: (1 - z) ** -a, [(1.5, 0.3)]),
    "hypergeometric_2F1": (mp.hyp2f1, [(0.3, 1.5, 2.5, 0.6), (-2.0, 1.5, 2.5, 0.6), (0.3, 1.5, 2.5, -6.0)]),
}


def make_scalar_cases():
    for name, (reference, points) in FUNCTIONS.items():
        for args in (x if isinstance(x, tuple) else (x,) for x in points):
            with mp.workdps(60):
                exact = reference(*(x if isinstance(x, int) else mp.mpf(x) for x in args))
            yield Case(name, args, float(exact))


def make_batched_cases():
    """Yield one case per function with all its points, so that batch elements take different branches."""
    by_name = {}
    for case in SCALAR_CASES:
        by_name.setdefault(case.name, []).append(case)
    for name, cases in by_name.items():
        if len(cases) > 1 and len(cases[0].args) < 3:
            columns = tuple(map(list, zip(*(case.args for case in cases))))
            yield Case(name, columns, [case.expected for case in cases], fixed=True)


SCALAR_CASES = list(make_scalar_cases())
EXACT_CASES = [
    Case(name, args, value, fixed=True, rtol=0)
    for name, args, value in [
        ("pi", (), math.pi),
        ("e", (), math.e),
        ("sqrt2", (), math.sqrt(2)),
        ("log2", (), math.log(2)),
        ("log10", (), math.log(10)),
        ("machine_precision", (), 2.0**-52),
        ("not_a_number", (), NAN),
        ("positive_infinity", (), INF),
        ("negative_infinity", (), -INF),
        ("add", (2, 3), 5),
        ("subtract", (2, 3.5), -1.5),
        ("multiply", (2, 3), 6),
        ("elt_multiply", (2, 3), 6),
        ("minus", (2,), -2),
        ("plus", (2,), 2),
        ("divide", (-17, 5), -3),
        ("divide", (1.0, 0), INF),
        ("elt_divide", (17, -5), -3),
        ("int_divide", (-17, -5), 3),
        ("modulus", (-17, 5), -2),
        ("modulus", (17, -5), 2),
        ("pow", (0.0, 0.0), 1),
        ("pow", (0, -1), INF),
        ("pow", (-8.0, 0.5), NAN),
        ("pow", (-2.0, 3), -8),
        ("logical_eq", (NAN, NAN), 0),
        ("logical_neq", (NAN, NAN), 1),
        ("logical_lt", (1, 1.5), 1),
        ("logical_lte", (2, 2), 1),
        ("logical_gt", (2, 2), 0),
        ("logical_gte", (2.0, 2), 1),
        ("logical_and", (2, 4), 1),
        ("logical_or", (0, 0), 0),
        ("logical_negation", (3,), 0),
        ("abs", ([-2, 3],), [2, 3]),
        ("round", ([0.5, 2.5, -2.5, 0.49999999999999994, INF],), [1, 3, -3, 0, INF]),
        ("step", (0.0,), 1),
        ("step", (-1.0,), 0),
        ("int_step", (0.0,), 0),
        ("is_inf", (-INF,), 1),
        ("is_nan", (NAN,), 1),
        ("to_int", ([2.9, -2.9],), [2, -2]),
        ("fmax", ([NAN, 2.0], [2.0, NAN]), [2, 2]),
        ("fmin", ([NAN, 2.0], [2.0, NAN]), [2, 2]),
        ("log2", ([8.0, 2.0**29, 0.0],), [3, 29, -INF]),
        ("log10", ([1000.0, 1e15],), [3, 15]),
        ("hypot", ([0.0, INF, 3e300], [0.0, NAN, 4e300]), [0, INF, 5e300]),
        ("lmultiply", (0, 0), 0),
        ("logit", ([0.0, 1.0],), [-INF, INF]),
        ("log_sum_exp", ([-INF, -INF, INF, NAN], [-3.0, -INF, INF, -INF]), [-3, -INF, INF, NAN]),
        ("log_diff_exp", ([2.0, -INF, -4.0, 1.0], [2.0, -INF, -INF, 2.0]), [-INF, -INF, -4, NAN]),
        ("log_mix", (0.0, 0.0, -2000.0), -2000),
        ("choose", ([33, 5, 5, 2**31 - 1], [16, 0, 6, 1]), [1166803110, 1, 0, 2**31 - 1]),
        ("lchoose", (7, [0, 7, 8]), [0, 0, -INF]),
        ("lbeta", ([0.0, INF], 2.0), [INF, -INF]),
        ("rising_factorial", (3, 4), 360),
        ("falling_factorial", (6, 4), 360),
        ("digamma", ([0.0, -2.0, INF],), [NAN, NAN, INF]),
        ("inv_Phi", ([0.0, 0.5, 1.0],), [-INF, 0, INF]),
        ("gamma_p", (2.0, [0.0, INF]), [0, 1]),
        ("inc_beta", (2.0, 3.0, 1.0), 1),
        ("lambert_w0", ([0.0, -math.exp(-1), INF],), [0, -1, INF]),
        ("bessel_first_kind", ([0, 1], 0.0), [1, 0]),
        ("modified_bessel_first_kind", ([0, 1], 0.0), [1, 0]),
        ("log_modified_bessel_first_kind", ([0.0, 1.0], 0.0), [0, -INF]),
    ]
]
with mp.workdps(30):
    SERIES_CASES = [
        Case("hypergeometric_2F1", (0.3, 1.5, 2.5, 1.0), float(mp.hyp2f1(0.3, 1.5, 2.5, 1)), fixed=(3,)),
        Case(
            "hypergeometric_3F2",
            ([0.3, 1.0, 2.0], [1.5, 2.5], 0.7),
            float(mp.hyp3f2(0.3, 1, 2, 1.5, 2.5, 0.7)),
        ),
        Case(
            "hypergeometric_3F2",
            ([0.3, 1.0, 2.0], [1.5, 2.5], 1.0),
            float(mp.hyp3f2(0.3, 1, 2, 1.5, 2.5, 1)),
            True,
            1e-10,
        ),
        Case("hypergeometric_pFq", ([0.3], [1.5, 2.5], 30.0), float(mp.hyper([0.3], [1.5, 2.5], 30))),
        Case("hypergeometric_pFq", ([0.3], [1.5], 0.0), 1.0),
    ]
CASES = [*SCALAR_CASES, *make_batched_cases(), *EXACT_CASES, *SERIES_CASES, Case("pow", (0.0, 2), 0.0)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


def test_elementwise_functions_keep_the_shape():
    x = np.arange(1.0, 13.0).reshape(2, 2, 3)
    np.testing.assert_allclose(call_function("pow", list(x), 1.5), x**1.5)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("int_divide", (12, 0), "integer division of 12 by zero"),
        ("modulus", (12, 0), "integer division of 12 by zero"),
        ("log1m", ([0.5, 2.0],), "log1m: x is 2, but must be at most 1"),
        ("log_mix", (1.5, 0.0, 0.0), "log_mix: theta is 1.5, but must be between 0 and 1"),
        ("to_int", (NAN,), "to_int: x is nan, which an integer cannot hold"),
        ("choose", (40, 20), "choose: the result is .*, which an integer cannot hold"),
        ("lchoose", (2.0, 4.0), "lchoose: n - k is -2, but must be at least -1"),
        ("inv_Phi", (2.0,), "inv_Phi: p is 2, but must be between 0 and 1"),
        ("hypergeometric_2F1", (0.5, 0.5, 1.5, 2.0), "hypergeometric_2F1 does not converge"),
    ],
)
def test_invalid_arguments_raise(name, args, message):
    assert_raises_on_both_engines(name, args, DomainError, message)
