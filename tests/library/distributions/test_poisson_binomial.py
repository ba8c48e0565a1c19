"""The Poisson-binomial distribution, against exact convolution in mpmath."""

import mpmath
import numpy as np
import pytest
from library.checker import Case, assert_raises_on_both_engines, call_function, check_case, draw_sample
from library.solvers.closed_forms import assert_matches_formula, build_model, parametrize_engines
from scipy import stats

from stanlite.errors import DomainError, FatalError

THETA = np.array([0.2, 0.7, 0.45, 0.9])


def compute_expected(suffix, counts, theta):
    with mpmath.workdps(max(mpmath.mp.dps, 1000)):
        masses = [mpmath.mpf(1)]
        for p in map(mpmath.mpf, theta):
            masses = [a * (1 - p) + b * p for a, b in zip([*masses, 0], [0, *masses])]
        probability = mpmath.fprod(
            sum({"lpmf": masses[n : n + 1], "lccdf": masses[n + 1 :]}.get(suffix, masses[: n + 1]))
            for n in np.ravel(counts)
        )
        return probability if suffix == "cdf" else mpmath.log(probability)


CASES = [
    Case(f"poisson_binomial_{suffix}", (counts, THETA), float(compute_expected(suffix, counts, THETA)))
    for suffix, counts in [("lpmf", [0, 4, 2]), ("lcdf", [0, 4, 3]), ("lccdf", [0, 3, 1]), ("cdf", 1)]
] + [
    Case(
        "poisson_binomial_lpmf",
        ([1, 3], [THETA, THETA / 2]),
        float(compute_expected("lpmf", 1, THETA) + compute_expected("lpmf", 3, THETA / 2)),
    )
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


@pytest.mark.parametrize("suffix", ["lpmf", "lcdf", "lccdf"])
@pytest.mark.parametrize(
    "theta", [[1e-200] * 3, [1 - 1e-12] * 3, [1e-20, 0.5, 1 - 1e-15], [0.0, 0.3, 1.0], [1.0, 1.0], [0.0], []]
)
def test_extreme_probabilities(suffix, theta):
    for count in range(len(theta) + 1):
        actual = call_function(f"poisson_binomial_{suffix}", count, np.array(theta))
        assert actual == pytest.approx(float(compute_expected(suffix, count, theta)), rel=1e-12, abs=1e-290)


def test_many_trials_do_not_underflow():
    actual = call_function("poisson_binomial_lpmf", [3, 450], np.full(500, 0.01))
    assert actual == pytest.approx(stats.binom.logpmf([3, 450], 500, 0.01).sum(), rel=1e-12)


@parametrize_engines
def test_gradient_at_probabilities_of_zero_and_one(engine):
    model = build_model("", "poisson_binomial_lpmf(2 | p) + poisson_binomial_lcdf(1 | p)", 4, engine)
    assert_matches_formula(
        model,
        lambda *p: compute_expected("lpmf", 2, p) + compute_expected("lcdf", 1, p),
        [0, 0.3, 1, 0.6],
        1e-11,
    )


def test_draws_follow_the_distribution():
    counts = np.bincount(draw_sample("poisson_binomial_rng", 4000, THETA), minlength=5)
    masses = np.exp([float(compute_expected("lpmf", n, THETA)) for n in range(5)])
    assert stats.chisquare(counts, 4000 * masses).pvalue > 0.001


def test_invalid_arguments():
    for args, message in [
        (([1, 5, 1], THETA), "n is 5, but must be between 0 and 4"),
        (([1, -1, 1], THETA), "n is -1"),
        (([1, 1, 1], THETA * 2), "theta is 1.4"),
    ]:
        assert_raises_on_both_engines("poisson_binomial_lpmf", args, DomainError, message)
    with pytest.raises(FatalError, match="the size of n"):
        call_function("poisson_binomial_lpmf", [1, 1, 1], [THETA, THETA])
