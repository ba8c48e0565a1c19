"""The selection of latent blocks, and the fit of the hyperparameters' marginal."""

import numpy as np
import pytest
from scipy import optimize, stats

from stanlite.mcmc import fields
from stanlite.mcmc.fields import hyperparameters, profiles
from tests.mcmc.fields import field_views as views


@pytest.fixture(scope="module")
def level_fit():
    return views.fit_view(views.create_local_level())[1]


@pytest.mark.parametrize("start", [(0, 0), (2, -2), (-5, 2)])
def test_laplace_fit_matches_kalman_filter(start):
    fit = views.fit_view(views.create_local_level(), np.concatenate([start, np.ones(views.SIZE)]))[1]
    mode = optimize.minimize(lambda x: -views.compute_kalman_marginal(x), [-1, -1]).x
    precision = -views.compute_jacobian(
        lambda x: views.compute_jacobian(views.compute_kalman_marginal, x, 1e-3), mode, 1e-3
    )
    offset = fit.mode.point[:2] - mode
    assert offset @ precision @ offset < 0.01
    assert fit.covariance == pytest.approx(np.linalg.inv(precision), rel=0.1)


def test_marginal_gradient_follows_conditional_mode():
    fit = views.fit_view(views.create_constrained_counts())[1]
    values = fit.mode.point[:2] + [0.1, 0.5]
    expected = views.compute_jacobian(
        lambda x: fit.marginal.condition_field(x, fit.mode).log_marginal, values, 1e-3
    )
    assert fit.marginal.compute_gradient(fit.marginal.condition_field(values, fit.mode)) == pytest.approx(
        expected, abs=0.02
    )


def test_gaussian_draws_have_constant_importance_weight(level_fit):
    rng = np.random.default_rng(1)
    for _ in range(3):
        _, log_proposal, log_density = level_fit.marginal.draw_field(level_fit.mode, rng)
        assert log_density - log_proposal == pytest.approx(level_fit.mode.log_marginal)


@pytest.mark.parametrize("index", [0, 1])
def test_profile_quantiles_are_near_quadrature(level_fit, index):
    grid = np.linspace(-14, 2, 400)
    masses = np.exp(views.compute_kalman_marginal(np.meshgrid(grid, grid, indexing="ij"))).sum(axis=1 - index)
    quantiles = profiles.estimate_quantiles(level_fit, index)
    scores = stats.norm.ppf(np.interp(quantiles, grid, np.cumsum(masses) / masses.sum()))
    assert scores == pytest.approx(hyperparameters.QUANTILE_SCORES, abs=0.5)


def test_margin_makes_log_half_normal_nearly_normal():
    scores = hyperparameters.QUANTILE_SCORES
    margin = hyperparameters.fit_margin(np.log(stats.halfnorm.ppf(stats.norm.cdf(scores))))
    values = hyperparameters.compute_margin(margin, scores)[0]
    assert stats.norm.ppf(stats.halfnorm.cdf(np.exp(values))) == pytest.approx(scores, abs=0.4)


def test_location_is_latent_and_log_scale_is_not():
    def compute_density(y):
        mean, log_scale, x = y[0], y[1], y[2:]
        prior = views.compute_normal_terms(x[1:] - 0.8 * x[:-1], log_scale) - 0.5 * sum(y[:3] ** 2)
        return prior + views.compute_normal_terms(views.SERIES[:, None] - mean - x, -0.7)

    view = views.differentiate_view(compute_density, mean=1, log_scale=1, x=views.SIZE)
    assert views.find_structure(view).names == ("mean", "x")


def test_vector_of_log_scales_is_not_latent():
    def compute_density(y):
        log_scales, x = y[:6], y[6:]
        prior = views.compute_normal_terms(x, np.repeat(log_scales, 4, axis=0)) - 2 * sum(log_scales**2)
        return prior + views.compute_normal_terms(views.SERIES[:, None] - y[6:], -1.0)

    view = views.differentiate_view(compute_density, log_scales=6, x=views.SIZE)
    assert views.find_structure(view).names == ("x",)


@pytest.mark.parametrize(("has_scale", "expected"), [(True, ("effects", "x")), (False, ("x",))])
def test_dense_block_is_latent_only_with_own_scale(has_scale, expected):
    design = np.random.default_rng(1).normal(size=(views.SIZE, 20))

    def compute_density(y):
        log_scale, effects, x = y[0], y[1:21], y[21:]
        value, gradient, _ = views.compute_walk_terms(x, -1.0)
        residuals, precision = views.SERIES - x - design @ effects, np.exp(-2 * log_scale * has_scale)
        square = precision * effects @ effects
        value -= 0.5 * (residuals @ residuals + square + log_scale**2) + 20 * log_scale * has_scale
        derivative = has_scale * (square - 20) - log_scale
        return value, np.concatenate(
            [[derivative], residuals @ design - precision * effects, gradient + residuals]
        )

    assert (
        views.find_structure(views.create_view(compute_density, scale_=1, effects=20, x=24)).names == expected
    )


def test_pattern_includes_entries_that_underflow_at_start():
    def compute_density(y):
        residuals = y[2:] - np.exp(-np.exp(-y[0])) * y[1:-1]
        prior = views.compute_normal_terms(residuals, -1.0) - 0.5 * (y[0] - 1) ** 2
        return prior + views.compute_normal_terms(views.SERIES[:, None] - y[1:], -0.7)

    view = views.differentiate_view(compute_density, log_length_=1, x=views.SIZE)
    structure = views.find_structure(view, np.concatenate([[-5.0], views.SERIES]))
    assert len(structure.sources) == 2 * views.SIZE - 1


def test_search_stops_at_budget(level_fit):
    view, calls = views.create_local_level(), []
    view.density.function = lambda y: calls.append(y) or views.compute_local_level(y)
    budget = 100 * view.density.cost
    assert views.find_structure(view, budget=budget) is None
    assert fields.fit_laplace(view, level_fit.marginal.structure, np.zeros(views.SIZE + 2), budget) is None
    assert len(calls) <= 200


def test_view_without_candidates_has_no_structure():
    assert views.find_structure(views.create_view(views.compute_local_level, all_=views.SIZE + 2)) is None
