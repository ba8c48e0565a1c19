"""The adaptation of RMHMC's SoftAbs alpha and integration time."""

from types import SimpleNamespace

import numpy as np
import pytest

from stanlite.mcmc.adaptation import rmhmc
from stanlite.mcmc.adaptation.schedules import Monitor
from stanlite.mcmc.kernels.riemannian_metric import ALPHA


@pytest.mark.parametrize(
    ("eigenvalue", "expected"), [(1e-3, 1e3), (1e-9, 1e6), (0.5 / ALPHA, 2 * ALPHA), (2 / ALPHA, ALPHA)]
)
def test_alpha_follows_the_smallest_eigenvalue(eigenvalue, expected):
    eigenvalues = np.array([[eigenvalue, 50.0], [10.0, 50.0]])
    assert rmhmc.choose_alpha(eigenvalues, np.sqrt(eigenvalues)) == pytest.approx(expected)


def test_alpha_stays_if_an_eigenvalue_changes_sign():
    eigenvalues = np.array([[1e-3, 50.0], [-10.0, 50.0]])
    assert rmhmc.choose_alpha(eigenvalues, np.sqrt(abs(eigenvalues))) == ALPHA


@pytest.mark.parametrize(("ratio", "is_raised"), [(5.9, True), (6.1, False)])
def test_alpha_stays_if_the_gradient_moment_grows(ratio, is_raised):
    """With one eigenvalue v, the moment grows by (v ** 2 + ALPHA ** -2) / (2 * v ** 2)."""
    eigenvalue = 1 / (ALPHA * (2 * ratio - 1) ** 0.5)
    alpha = rmhmc.choose_alpha(np.array([[eigenvalue]]), np.ones((1, 1)))
    assert alpha == pytest.approx(1 / eigenvalue if is_raised else ALPHA)


@pytest.mark.parametrize(("width", "expected"), [(0.4, 0.5), (0.6, 0.6), (9, 9), (11, 10)])
def test_integration_time_is_half_the_longest_period(width, expected):
    x = np.array([[2 * width, 0.1], [-2 * width, -0.1]])
    assert rmhmc.choose_integration_time(x, np.full((2, 2), 4.0)) == pytest.approx(np.pi * expected)


@pytest.mark.parametrize(
    ("iteration", "is_enabled", "updates"),
    [(33, True, False), (34, True, True), (400, True, True), (401, True, False), (100, False, False)],
)
def test_updates_happen_within_their_interval(iteration, is_enabled, updates):
    history = rmhmc.create_history(1)
    history.entries[:] = np.array([[0.0], [1.0], [1e-3], [0.0]])
    history.entries[:, 3] = 1e-9
    history.entries[::2, 2:] = 1.0
    geometry = SimpleNamespace(alpha=ALPHA, alphas=np.array([ALPHA]), keys=np.zeros(1))
    kernel = SimpleNamespace(
        history=history, geometry=geometry, length=SimpleNamespace(time=np.array([np.pi]))
    )
    rmhmc.adapt_rmhmc(is_enabled, is_enabled, kernel, None, Monitor(iteration, 0.8, 0.1, 500))
    expected = (1e3, np.pi / 2) if updates else (ALPHA, np.pi)
    assert (geometry.alphas[0], kernel.length.time[0]) == pytest.approx(expected)
    assert np.isnan(geometry.keys[0]) == updates  # the cache is invalidated
