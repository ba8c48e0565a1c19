"""Every univariate distribution against SciPy, and its extreme tails against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from library.checker import (
    Case,
    assert_raises_on_both_engines,
    call_function,
    check_case,
    draw_sample,
    resolve_overload,
    run_interpreted,
)
from scipy import special, stats

import stanlite.library as stan
from stanlite.errors import DomainError, FatalError

INF = math.inf

# Stan's parameters, and the same distribution in SciPy.
DISTRIBUTIONS = {
    "std_normal": ((), stats.norm()),
    "normal": ((0.4, 1.7), stats.norm(0.4, 1.7)),
    "student_t": ((4.0, 0.4, 1.7), stats.t(4, 0.4, 1.7)),
    "cauchy": ((0.4, 1.7), stats.cauchy(0.4, 1.7)),
    "logistic": ((0.4, 1.7), stats.logistic(0.4, 1.7)),
    "double_exponential": ((0.4, 1.7), stats.laplace(0.4, 1.7)),
    "skew_double_exponential": ((0.4, 1.7, 0.2), stats.laplace_asymmetric(0.5, 0.4, 1.7 / 0.8)),
    "gumbel": ((0.4, 1.7), stats.gumbel_r(0.4, 1.7)),
    "exp_mod_normal": ((0.4, 1.7, 0.8), stats.exponnorm(1 / (1.7 * 0.8), 0.4, 1.7)),
    "skew_normal": ((0.4, 1.7, 2.5), stats.skewnorm(2.5, 0.4, 1.7)),
    "lognormal": ((0.4, 0.7), stats.lognorm(0.7, 0, math.exp(0.4))),
    "exponential": ((1.7,), stats.expon(0, 1 / 1.7)),
    "gamma": ((3.0, 1.7), stats.gamma(3, 0, 1 / 1.7)),
    "inv_gamma": ((0.7, 1.7), stats.invgamma(0.7, 0, 1.7)),
    "chi_square": ((2.6,), stats.chi2(2.6)),
    "inv_chi_square": ((2.6,), stats.invgamma(1.3, 0, 0.5)),
    "scaled_inv_chi_square": ((2.6, 1.7), stats.invgamma(1.3, 0, 1.3 * 1.7**2)),
    "weibull": ((1.4, 1.7), stats.weibull_min(1.4, 0, 1.7)),
    "frechet": ((1.4, 1.7), stats.invweibull(1.4, 0, 1.7)),
    "rayleigh": ((1.7,), stats.rayleigh(0, 1.7)),
    "loglogistic": ((1.7, 2.5), stats.fisk(2.5, 0, 1.7)),
    "pareto": ((1.7, 2.5), stats.pareto(2.5, 0, 1.7)),
    "pareto_type_2": ((0.4, 1.7, 2.5), stats.lomax(2.5, 0.4, 1.7)),
    "uniform": ((-0.4, 1.7), stats.uniform(-0.4, 2.1)),
    "beta": ((0.7, 3.0), stats.beta(0.7, 3)),
    "beta_proportion": ((0.3, 7.0), stats.beta(2.1, 4.9)),
    "von_mises": ((0.0, 1.7), stats.vonmises_line(1.7)),
    "bernoulli": ((0.3,), stats.bernoulli(0.3)),
    "bernoulli_logit": ((-0.4,), stats.bernoulli(special.expit(-0.4))),
    "binomial": ((150, 0.3), stats.binom(150, 0.3)),
    "binomial_logit": ((9, -0.4), stats.binom(9, special.expit(-0.4))),
    "beta_binomial": ((12, 1.7, 2.5), stats.betabinom(12, 1.7, 2.5)),
    "hypergeometric": ((9, 12, 7), stats.hypergeom(19, 12, 9)),
    "poisson": ((23.5,), stats.poisson(23.5)),
    "poisson_log": ((0.7,), stats.poisson(math.exp(0.7))),
    "neg_binomial": ((2.5, 0.4), stats.nbinom(2.5, 0.4 / 1.4)),
    "neg_binomial_2": ((6.5, 2.0), stats.nbinom(2, 2 / 8.5)),
    "neg_binomial_2_log": ((1.2, 2.5), stats.nbinom(2.5, 2.5 / (2.5 + math.exp(1.2)))),
    "beta_neg_binomial": ((3.0, 4.5, 2.5), stats.betanbinom(3, 4.5, 2.5)),
    "yule_simon": ((2.5,), stats.yulesimon(2.5)),
    "discrete_range": ((-2, 6), stats.randint(-2, 7)),
}


def is_discrete(name):
    return f"{name}_lpmf" in stan.OVERLOADS


def get_density_name(name):
    return f"{name}_lpmf" if is_discrete(name) else f"{name}_lpdf"


def compute_test_points(name):
    quantiles = DISTRIBUTIONS[name][1].ppf([0.01, 0.3, 0.6, 0.99])
    return (quantiles.astype(int) if is_discrete(name) else quantiles).tolist()


def make_bulk_cases():
    for name, (parameters, reference) in DISTRIBUTIONS.items():
        y = compute_test_points(name)
        density = reference.logpmf if is_discrete(name) else reference.logpdf
        lower, upper = reference.cdf, reference.sf
        yield Case(get_density_name(name), (y[1], *parameters), density(y[1]))
        yield Case(get_density_name(name), (y, *([x] * 4 for x in parameters)), density(y).sum())
        with np.errstate(divide="ignore"):
            expected = {
                "cdf": lower(y).prod(),
                "lcdf": np.log(lower(y)).sum(),
                "lccdf": np.log(upper(y)).sum(),
            }
        for suffix, value in expected.items():
            if f"{name}_{suffix}" in stan.OVERLOADS:
                skip = suffix == "cdf" and f"{name}_lcdf" in stan.OVERLOADS
                skip |= name == "von_mises"  # slow for many points at once; `make_tail_cases` has scalars
                yield Case(f"{name}_{suffix}", (y, *parameters), value, fixed=skip or (), rtol=1e-11)


@mp.workdps(60)
def make_tail_cases():
    def compute_skew_normal_lcdf(z, alpha):  # the cdf, for z below 0
        ends = [alpha + step / (abs(z) * max(1, abs(z) * alpha)) for step in (0, 1, 4, 16, 64)] + [mp.inf]
        scaled = mp.quad(lambda t: mp.exp(-z * z * (t * t - alpha**2) / 2) / (1 + t * t), ends)
        return mp.log(scaled / mp.pi) - mp.mpf(z) ** 2 * (1 + alpha**2) / 2

    def compute_von_mises_log_mass(kappa, low, high):
        mass = mp.quad(lambda t: mp.exp(kappa * (mp.cos(t) - mp.cos(high))), mp.linspace(low, high, 30))
        return mp.log(mass / (2 * mp.pi * mp.besseli(0, kappa))) + kappa * mp.cos(high)

    def compute_negative_binomial_lpmf(n, mu, phi):
        mu, phi = mp.mpf(mu), mp.mpf(phi)
        return mp.log(mp.binomial(n + phi - 1, n)) + n * mp.log(mu / (mu + phi)) - phi * mp.log1p(mu / phi)

    def compute_beta_lcdf(a, b, x):
        return mp.log(mp.betainc(a, b, 0, x, regularized=True))

    def compute_gamma_log_mass(a, low, high):
        return mp.log(mp.gammainc(a, low, high, regularized=True))

    def compute_crossing_probability(z, rate):
        return mp.exp(rate * (mp.mpf(rate) / 2 - z)) * mp.ncdf(z - rate)

    huge, half = mp.mpf(10) ** 13, mp.mpf(0.5)
    tail_probability = 1 - mp.fsum(
        mp.binomial(k + 2, k) * mp.beta(7.5, k + 2.5) for k in range(301)
    ) / mp.beta(4.5, 2.5)
    cases = [
        ("normal_lcdf", (-89.0, 1.0, 2.0), mp.log(mp.ncdf(-45))),
        ("normal_lcdf", (-14.9, 0.0, 1.0), mp.log(mp.ncdf(-14.9))),
        ("normal_lcdf", (-15.0, 0.0, 1.0), mp.log(mp.ncdf(-15))),
        ("normal_lcdf", (9.0, 0.0, 1.0), mp.log(mp.ncdf(9))),
        ("normal_lcdf", (0.0, 0.0, 1.0), mp.log(0.5)),
        ("std_normal_lccdf", (1e6,), mp.log(mp.ncdf(-1e6))),
        ("lognormal_lcdf", (1e-20, 0.0, 1.0), mp.log(mp.ncdf(mp.log(1e-20)))),
        (
            "student_t_lccdf",
            (80.0, 30.0, 0.0, 1.0),
            compute_beta_lcdf(15, 0.5, mp.mpf(30) / 6430) - mp.log(2),
        ),
        ("student_t_lccdf", (0.0, 3.0, 0.0, 2.5), mp.log(0.5)),
        ("student_t_lcdf", (-3.0, 1e15, 0.0, 1.0), mp.log(mp.ncdf(-3))),
        (
            "student_t_lpdf",
            (1.25, 1e13, 0.0, 1.0),
            -mp.log(mp.beta(huge / 2, half) * mp.sqrt(huge)) - (huge + 1) / 2 * mp.log1p(1.5625 / huge),
        ),
        ("cauchy_lccdf", (1e12, 0.0, 1.0), mp.log(mp.acot(1e12) / mp.pi)),
        ("cauchy_lcdf", (0.0, 0.0, 1.0), mp.log(0.5)),
        ("logistic_lccdf", (50.0, 0.0, 1.0), -mp.log1p(mp.exp(50))),
        ("logistic_lcdf", (-800.0, 0.0, 1.0), -800),
        ("gumbel_lccdf", (45.0, 0.0, 1.0), mp.log(-mp.expm1(-mp.exp(-45)))),
        ("gumbel_lccdf", (900.0, 0.0, 1.0), -900),
        (
            "exp_mod_normal_lcdf",
            (-40.0, 0.0, 1.0, 2.0),
            mp.log(mp.ncdf(-40) - compute_crossing_probability(-40, 2)),
        ),
        ("exp_mod_normal_lccdf", (500.0, 0.0, 1.0, 2.0), mp.log(compute_crossing_probability(500, 2))),
        ("exp_mod_normal_lpdf", (0.5, 0.0, 1.0, 1e6), mp.log(1e6 * compute_crossing_probability(0.5, 1e6))),
        ("skew_normal_lcdf", (-9.0, 0.0, 1.0, 6.0), compute_skew_normal_lcdf(-9, 6)),
        ("skew_normal_lcdf", (-0.2, 0.0, 1.0, 7.0), compute_skew_normal_lcdf(-0.2, 7)),
        ("skew_normal_lcdf", (-50.0, 0.0, 1.0, 0.015625), compute_skew_normal_lcdf(-50, 0.015625)),
        ("skew_normal_lccdf", (50.0, 0.0, 1.0, 3.0), mp.log(2 * mp.ncdf(-50))),
        ("skew_normal_lcdf", (0.0, 0.0, 1.0, 3.0), mp.log(mp.acot(3) / mp.pi)),
        ("skew_normal_lcdf", (-1.0, 0.0, 1.0, 0.0), mp.log(mp.ncdf(-1))),
        ("von_mises_lcdf", (-1.0, 0.5, 30.0), compute_von_mises_log_mass(30, -mp.pi - 0.5, -1.5)),
        ("von_mises_lcdf", (0.0, 0.0, 2.0), mp.log(0.5)),
        ("von_mises_lccdf", (2.0, -2.5, 4.0), compute_von_mises_log_mass(4, 4.5, mp.pi + 2.5)),
        (
            "von_mises_lpdf",
            (0.02, 0.0, 5000.0),
            5000 * mp.cos(0.02) - mp.log(2 * mp.pi * mp.besseli(0, 5000)),
        ),
        ("exponential_lcdf", (1e-18, 2.0), mp.log(-mp.expm1(-2e-18))),
        ("weibull_lcdf", (1e-40, 30.0, 1.0), 30 * mp.log(1e-40)),
        ("gamma_lccdf", (450.0, 3.0, 2.0), compute_gamma_log_mass(3, 900, mp.inf)),
        ("gamma_lccdf", (55.0, 50.0, 1.0), compute_gamma_log_mass(50, 55, mp.inf)),
        ("gamma_lccdf", (2.5, 1.0, 1.0), -2.5),
        ("gamma_lccdf", (0.5, 0.01, 1.0), compute_gamma_log_mass(0.01, 0.5, mp.inf)),
        ("gamma_lcdf", (0.5, 200.0, 1.0), compute_gamma_log_mass(200, 0, 0.5)),
        ("beta_lccdf", (0.875, 2.0, 25.0), compute_beta_lcdf(25, 2, 0.125)),
        ("beta_lcdf", (0.001, 150.0, 3.0), compute_beta_lcdf(150, 3, 0.001)),
        ("beta_lcdf", (0.2, 1.0, 1.0), mp.log(0.2)),
        ("bernoulli_lpmf", (0, 1e-20), -1e-20),
        ("bernoulli_logit_lpmf", (1, 23.0), -mp.log1p(mp.exp(-23))),
        ("bernoulli_logit_lpmf", (0, 850.0), -850),
        ("bernoulli_logit_lpmf", (0, 0.0), mp.log(0.5)),
        ("binomial_logit_lpmf", (2, 5, -850.0), mp.log(10) - 1700),
        ("binomial_lccdf", (900, 1000, 0.25), compute_beta_lcdf(901, 100, 0.25)),
        (
            "binomial_lpmf",
            (3, 2000000000, 1e-9),
            mp.log(mp.binomial(2e9, 3) * mp.mpf(1e-9) ** 3) + (2e9 - 3) * mp.log1p(-1e-9),
        ),
        (
            "beta_binomial_lpmf",
            (4, 10, 3e11, 7e11),
            mp.log(210 * mp.beta(3e11 + 4, 7e11 + 6) / mp.beta(3e11, 7e11)),
        ),
        ("beta_binomial_lccdf", (29, 30, 2.0, 90.0), mp.log(mp.beta(32, 90) / mp.beta(2, 90))),
        ("poisson_lccdf", (300, 2.0), compute_gamma_log_mass(301, 0, 2)),
        ("poisson_lcdf", (3, 2000.0), compute_gamma_log_mass(4, 2000, mp.inf)),
        ("neg_binomial_2_lpmf", (140, 11.0, 2e5), compute_negative_binomial_lpmf(140, 11, 2e5)),
        ("neg_binomial_2_lpmf", (25, 11.0, 1e15), compute_negative_binomial_lpmf(25, 11, 1e15)),
        ("neg_binomial_2_log_lpmf", (25, 2.5, 1e15), compute_negative_binomial_lpmf(25, mp.exp(2.5), 1e15)),
        ("neg_binomial_2_lcdf", (4, 11.0, 1e15), compute_gamma_log_mass(5, 11, mp.inf)),
        ("beta_neg_binomial_lccdf", (300, 3.0, 4.5, 2.5), mp.log(tail_probability)),
    ]
    return [Case(name, args, float(value)) for name, args, value in cases]


BOUNDARY_CASES = [
    Case(name, args, value, fixed=True, atol=1e-15)
    for name, args, value in [
        ("binomial_lpmf", (6, 6, 1.0), 0.0),
        ("binomial_lpmf", (0, 6, 0.0), 0.0),
        ("binomial_lpmf", (5, 6, 1.0), -INF),
        ("binomial_lcdf", (-1, 6, 0.5), -INF),
        ("binomial_lcdf", (7, 6, 0.5), 0.0),
        ("binomial_lcdf", (2, 6, 0.0), 0.0),
        ("bernoulli_lpmf", ([1, 0], [1.0, 0.0]), 0.0),
        ("bernoulli_logit_lpmf", ([1, 0], [INF, -INF]), 0.0),
        ("beta_binomial_lpmf", (7, 6, 1.0, 2.0), -INF),
        ("poisson_lpmf", (0, 0.0), 0.0),
        ("poisson_lpmf", (1, 0.0), -INF),
        ("poisson_lpmf", (1, INF), -INF),
        ("poisson_lpmf", ([0, 2], [0.0, 3.0]), math.log(4.5) - 3),
        ("poisson_log_lpmf", (0, -INF), 0.0),
        ("poisson_log_lpmf", (1, -INF), -INF),
        ("poisson_log_lpmf", (1, INF), -INF),
        ("beta_lpdf", (0.0, 1.0, 4.0), math.log(4)),
        ("beta_lpdf", (1.0, 4.0, 1.0), math.log(4)),
        ("exponential_lpdf", (0.0, 4.0), math.log(4)),
        ("weibull_lpdf", (0.0, 1.0, 4.0), -math.log(4)),
        ("weibull_lpdf", (-1.0, 1.0, 4.0), -INF),
        ("lognormal_lpdf", ([1.0, 0.0], 0.0, 1.0), -INF),
        ("inv_gamma_lpdf", (-1.0, 2.0, 1.0), -INF),
        ("pareto_lpdf", (1.0, 2.0, 1.0), -INF),
        ("uniform_lpdf", (3.0, 0.0, 1.0), -INF),
        ("uniform_cdf", (3.0, 0.0, 1.0), 1.0),
        ("normal_lpdf", (INF, 0.0, 1.0), -INF),
        ("normal_lpdf", ([], 0.0, 1.0), 0.0),
        ("normal_cdf", (-INF, 0.0, 1.0), 0.0),
        ("gamma_lccdf", (0.0, 2.0, 1.0), 0.0),
        ("gamma_lccdf", (INF, 2.0, 1.0), -INF),
    ]
]
LARGE_ARGUMENT_CASES = [
    Case("gamma_cdf", (1e8 + 5e3, 1e8, 1.0), special.gammainc(1e8, 1e8 + 5e3), fixed=True, rtol=1e-10),
    Case("poisson_cdf", (1000300, 1e6), special.pdtr(1000300, 1e6), fixed=True, rtol=1e-10),
    Case("binomial_cdf", (300200, 10**6, 0.3), stats.binom.cdf(300200, 10**6, 0.3), fixed=True, rtol=1e-9),
]
CASES = [*make_bulk_cases(), *make_tail_cases(), *BOUNDARY_CASES, *LARGE_ARGUMENT_CASES]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


GENERATORS = [(name, *DISTRIBUTIONS[name]) for name in DISTRIBUTIONS if f"{name}_rng" in stan.OVERLOADS] + [
    ("gamma", (0.05, 1.0), stats.gamma(0.05)),
    ("poisson", (10.0,), stats.poisson(10)),
    ("poisson", (1e8,), stats.poisson(1e8)),
    ("binomial", (10**9, 2e-9), stats.binom(10**9, 2e-9)),
    ("von_mises", (0.0, 0.0), stats.uniform(-math.pi, 2 * math.pi)),
    ("von_mises", (0.0, 1e20), stats.norm(0, 1e-10)),
]


@pytest.mark.parametrize(("name", "parameters", "reference"), GENERATORS, ids=[g[0] for g in GENERATORS])
def test_draws_follow_the_cdf(name, parameters, reference):
    count = 3000
    sample = draw_sample(f"{name}_rng", count, *parameters)
    assert sample.dtype.kind == "fi"[is_discrete(name)]
    cdf_values = reference.cdf(sample)
    if is_discrete(name):  # randomized probability integral transform
        cdf_values -= np.random.default_rng(0).uniform(size=count) * reference.pmf(sample)
    assert stats.kstest(cdf_values, "uniform").pvalue > 1e-3


def test_degenerate_distributions_draw_their_only_outcome():
    assert draw_sample("binomial_rng", 1, [0, 90, 90], [0.4, 1.0, 0.0]).tolist() == [[0, 90, 0]]
    assert draw_sample("bernoulli_rng", 1, [0.0, 1.0]).tolist() == [[0, 1]]
    assert draw_sample("poisson_rng", 1, 0.0).tolist() == [0]
    assert draw_sample("discrete_range_rng", 1, 4, 4).tolist() == [4]


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_dropped_terms_are_constant_in_varying_arguments(name):
    args = (compute_test_points(name)[1], *DISTRIBUTIONS[name][0])
    normalized = get_density_name(name)
    unnormalized = normalized[:-3] + "u" + normalized[-3:]
    assert call_function(unnormalized, *args, varies=(False,) * len(args)) == 0
    for index, x in enumerate(args):
        if isinstance(x, float):
            varies = tuple(n == index for n in range(len(args)))
            perturbed = (*args[:index], x + 0.01, *args[index + 1 :])
            change = call_function(unnormalized, *perturbed, varies=varies) - call_function(
                unnormalized, *args, varies=varies
            )
            assert change == pytest.approx(
                call_function(normalized, *perturbed) - call_function(normalized, *args), abs=1e-13
            )


def test_lupdf_keeps_only_terms_of_varying_arguments():
    assert call_function("normal_lupdf", 3.0, 1.0, 2.0, varies=(False, True, False)) == -0.5
    assert call_function("normal_lupdf", 3.0, 1.0, 2.0, varies=(False, False, True)) == -0.5 - math.log(2)
    assert call_function("uniform_lupdf", 3.0, 0.0, 2.0, varies=(True, False, False)) == -INF


def test_integer_arguments_are_promoted():
    function, _, _ = resolve_overload("normal_lpdf", (1.0, 0.0, 1.0))
    assert run_interpreted(function, np.array([1, 2]), 0, 2) == pytest.approx(
        stats.norm(0, 2).logpdf([1, 2]).sum()
    )


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_nan_is_rejected_in_every_real_argument(name):
    args = (compute_test_points(name)[1], *DISTRIBUTIONS[name][0])
    for index, x in enumerate(args):
        if isinstance(x, float):
            with pytest.raises(DomainError, match=f"{get_density_name(name)}: .* must be"):
                call_function(get_density_name(name), *args[:index], [x, math.nan], *args[index + 1 :])


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("normal_lpdf", (0.0, 0.0, -1.0), "normal_lpdf: sigma is -1, but must be positive"),
        ("binomial_lpmf", ([1, 7], 6, 0.5), "binomial_lpmf: n is 7, but must be between 0 and N"),
        ("uniform_lcdf", (0.0, 1.0, 1.0), "uniform_lcdf: beta is 1, but must be finite and above alpha"),
        ("gamma_lccdf", (-1.0, 1.0, 1.0), "gamma_lccdf: y is -1, but must be at least 0"),
        ("poisson_rng", (1e12,), "poisson_rng: the draw is 1e.12, too large for an integer"),
        ("normal_rng", (0.0, INF), "normal_rng: sigma is inf, but must be finite"),
    ],
)
def test_invalid_arguments_raise(name, args, message):
    assert_raises_on_both_engines(name, args, DomainError, message)


def test_mismatched_sizes_are_fatal():
    with pytest.raises(FatalError, match="sizes do not match"):
        call_function("normal_lpdf", [1.0, 2.0], [1.0, 2.0, 3.0], 1.0)
    with pytest.raises(FatalError, match="sizes do not match"):
        draw_sample("normal_rng", 1, [1.0, 2.0], [1.0, 2.0, 3.0])
