"""The schedule of warm-up."""

from itertools import pairwise

import pytest

from stanlite.mcmc.adaptation import windows
from stanlite.mcmc.adaptation.options import DepthLimitOptions, WindowOptions
from stanlite.mcmc.hamiltonian import NO_DEPTH_LIMIT

DEFAULTS = WindowOptions()


def list_fits(iteration_count, options=DEFAULTS):
    last_fit, fits = windows.get_last_fit(iteration_count, options), [options.first_fit]
    while fits[-1] < last_fit:
        fits.append(windows.get_next_fit(fits[-1], last_fit, options))
    return fits


def test_fits_grow_geometrically_and_merge_with_last():
    options = WindowOptions(first_fit=10, growth=2.0, increment=0, last_fit_fraction=0.5)
    assert list_fits(600, options) == [10, 20, 40, 80, 300]
    assert list_fits(640, options) == [10, 20, 40, 80, 160, 320]


@pytest.mark.parametrize("iteration_count", [20, 21, 99, 300, 1000, 10**6])
def test_fits_increase_to_last_fit_and_their_windows_fit_in_buffers(iteration_count):
    fits = list_fits(iteration_count)
    assert all(earlier < later for earlier, later in pairwise(fits))
    assert fits[-1] == 4 * iteration_count // 5
    capacity = windows.get_window_capacity(fits[-1], DEFAULTS)
    assert [windows.get_window_length(fit, capacity, DEFAULTS) for fit in fits] == [
        min(int(0.6 * fit), 500) for fit in fits
    ]


def test_short_warmup_has_no_fit():
    assert windows.get_last_fit(19, DEFAULTS) == 0


def test_window_length_has_minimum():
    assert windows.get_window_length(0, 100, DEFAULTS) == 3


@pytest.mark.parametrize(
    ("iteration", "last_fit", "expected"),
    [(0, 800, 4), (20, 800, 5), (119, 800, 9), (120, 800, NO_DEPTH_LIMIT), (40, 80, NO_DEPTH_LIMIT)],
)
def test_depth_limit_rises_and_then_ends(iteration, last_fit, expected):
    assert windows.get_depth_limit(iteration, last_fit, DepthLimitOptions()) == expected
