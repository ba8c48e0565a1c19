"""The choice of transitions per draw, on AR(1) series with known autocorrelation times."""

import numpy as np
import pytest
from scipy import signal

from stanlite.mcmc.adaptation import thinning
from stanlite.mcmc.adaptation.options import ThinningOptions

OPTIONS = ThinningOptions()


def simulate_series(time, draw_count=20_000):
    """Return 4 chains of 6 unit-variance coordinates, of which one has the autocorrelation time `time`."""
    draws, rho = np.random.default_rng(1).standard_normal((4, draw_count, 6)), (time - 1) / (time + 1)
    draws[..., 3] = signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], draws[..., 3])
    return draws


@pytest.mark.parametrize("time", [1, 3, 10])
def test_autocorrelation_time_is_that_of_the_slowest_coordinate(time):
    assert thinning.estimate_autocorrelation_time(simulate_series(time, 200_000), 500) == pytest.approx(
        time, rel=0.1
    )


def test_autocorrelation_time_ignores_each_chain_s_location_and_scale():
    draws, factors = simulate_series(9, 150), np.array([1, 10, 100, 1000])[:, None, None]
    expected = thinning.estimate_autocorrelation_time(draws, 6)
    assert thinning.estimate_autocorrelation_time(factors * (draws + 5), 6) == pytest.approx(expected)


@pytest.mark.parametrize("draws", [np.zeros((2, 100, 3)), simulate_series(9, 11)])
def test_constant_or_short_series_has_no_autocorrelation_time(draws):
    assert thinning.estimate_autocorrelation_time(draws, 6) == 0


@pytest.mark.parametrize(("rho", "tried", "expected"), [(0.9, 1, 5), (0.9, 16, 5), (0.99, 4, 30)])
def test_required_transitions_give_the_target_time(rho, tried, expected):
    time, target_time = ((1 + rho**count) / (1 - rho**count) for count in (tried, expected))
    assert thinning.compute_required_transitions(tried, time, target_time) == pytest.approx(expected)


def test_antithetic_draws_require_no_more_transitions():
    assert thinning.compute_required_transitions(4, 0.6, 3.5) < 1


@pytest.mark.parametrize(("step_count", "expected"), [(7, 32), (511, 2), (513, 1), (5000, 1)])
def test_transitions_respect_the_step_budget(step_count, expected):
    assert thinning.get_max_transitions(step_count, OPTIONS) == expected


def test_incomplete_fraction():
    assert thinning.compute_incomplete_fraction(np.array([1.0, 3, 7, 1023, 11])) == 0.2


@pytest.mark.parametrize("chain_count", [1, 4])
def test_one_slow_coordinate_among_thousands_is_told_from_chance(chain_count):
    positions = np.random.default_rng(1).standard_normal((chain_count, 150, 5000))
    assert thinning.estimate_autocorrelation_time(positions, 6) == pytest.approx(1, abs=0.2)
    positions[..., 0] = positions[..., 0].cumsum(axis=1)
    assert thinning.estimate_autocorrelation_time(positions, 6) > 20
