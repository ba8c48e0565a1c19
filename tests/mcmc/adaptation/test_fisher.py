"""The Fisher fit of the metric, on draws with a known solution."""

import numpy as np
import pytest
from scipy import linalg, stats

from stanlite.backends import native
from stanlite.mcmc.adaptation import fisher
from stanlite.mcmc.metric import compute_inverse, compute_log_determinant, create_unit_metric
from stanlite.mcmc.vectors import allocate_padded_rows, fill_normal

RNG = np.random.SFC64(0)


def create_window(x, g):
    rows = allocate_padded_rows(2 * len(x), x.shape[1]).reshape(2, len(x), -1)
    rows[..., : x.shape[1]] = x, g
    return fisher.Window(*rows, len(x), len(x))


@pytest.fixture(scope="module")
def fit_metric():
    def call_fit(metric, draws, size, cost, rng):
        fisher.fit_metric(metric, draws, size, cost, rng)

    examples = create_unit_metric(3, 3), create_window(np.eye(3), np.eye(3)), 3, 1.0, RNG
    compiled = native.compile_function(call_fit, *examples, any_size=True)

    def run_fit(x, g, size, cost=1e4):
        metric = create_unit_metric(x.shape[1], max(size, 2))
        compiled(metric, create_window(x, g), size, cost, np.random.SFC64(1))
        return metric

    return run_fit


def draw_normal(covariance, count):
    x = np.random.default_rng(2).standard_normal((count, len(covariance))) @ np.linalg.cholesky(covariance).T
    return x + 100, -np.linalg.solve(covariance, x.T).T


def compute_condition_number(metric, covariance):
    """Return the ratio of the largest standard deviation to the smallest, after preconditioning."""
    values = linalg.eigvalsh(covariance, compute_inverse(metric, dense=True))
    return (values[-1] / values[0]) ** 0.5


def test_fit_recovers_a_normal_covariance_from_few_draws(fit_metric):
    scales = np.geomspace(1e-4, 1e4, 9)
    covariance = linalg.toeplitz(0.95 ** np.arange(9)) * np.outer(scales, scales)
    metric = fit_metric(*draw_normal(covariance, 14), 9)
    assert compute_inverse(metric, dense=True) == pytest.approx(covariance, rel=1e-3)
    assert compute_log_determinant(metric) == pytest.approx(0.5 * np.linalg.slogdet(covariance)[1], abs=1e-3)


def test_fit_solves_its_equation_for_any_gradients(fit_metric):
    x, g = np.random.default_rng(3).standard_t(5, (2, 40, 6))
    solution = compute_inverse(fit_metric(x, g, 6, np.inf), dense=True)
    assert solution @ np.cov(g.T) @ solution == pytest.approx(np.cov(x.T), abs=1e-5)
    assert compute_inverse(fit_metric(x, g, 0), dense=False) == pytest.approx(x.std(axis=0) / g.std(axis=0))


def test_independent_coordinates_get_a_diagonal_metric(fit_metric):
    x = stats.loggamma(3).rvs((150, 10), random_state=4)
    assert fit_metric(x, 3 - np.exp(x), 10, 1e3).rank == 0


def test_wide_and_narrow_directions_are_found_from_fewer_draws_than_dimensions(fit_metric):
    wide, narrow = np.linalg.qr(np.random.default_rng(5).choice([-1.0, 1.0], (300, 2)))[0].T
    covariance = np.eye(300) + 100 * np.outer(wide, wide) - 0.99 * np.outer(narrow, narrow)
    draws = draw_normal(covariance, 100)
    metric = fit_metric(*draws, 6)
    assert compute_condition_number(fit_metric(*draws, 0), covariance) > 80
    assert compute_condition_number(metric, covariance) < 3
    assert 2 <= metric.rank <= 6


def test_constant_coordinates_keep_their_scale(fit_metric):
    x, g = draw_normal(np.eye(4) * 9, 30)
    x[:, 0], g[:, 1] = 1.0, 2.0
    assert compute_inverse(fit_metric(x, g, 0), dense=False) == pytest.approx([1, 1, 9, 9])
    assert np.linalg.eigvalsh(compute_inverse(fit_metric(x, g, 4), dense=True)).min() > 0


def test_gradients_that_overflow_leave_a_usable_metric(fit_metric):
    x, g = draw_normal(np.eye(4), 30)
    g[3] = 1e200
    assert np.isfinite(compute_inverse(fit_metric(x, g, 4), dense=True)).all()


def test_normals_are_standard_and_independent():
    def fill_rows(rows, scratch, rng):
        for k in range(len(rows)):
            fill_normal(rows[k], scratch, rng)

    arguments = np.zeros((100_000, 5)), np.zeros(5), np.random.SFC64(6)
    native.compile_function(fill_rows, *arguments)(*arguments)
    z = arguments[0]
    assert min(stats.kstest(column, "norm").pvalue for column in z.T) > 0.001
    assert np.corrcoef(np.hstack([z, z**2]).T) == pytest.approx(np.eye(10), abs=0.015)
