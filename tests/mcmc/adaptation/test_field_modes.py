"""The search for modes on the Laplace marginal, when some of its starts fail."""

import numpy as np
import pytest

from stanlite import Model
from stanlite.mcmc.adaptation import field_modes
from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION
from stanlite.mcmc.fields.budget import Budget
from stanlite.mcmc.fields.laplace import fit_laplace
from stanlite.mcmc.fields.structure import analyze_blocks

LENGTH, BUDGET = 30, 1e11
# `a` has modes at -1 and 3, and the second has the log weight `log_weight` relative to the first.
PROGRAM = """
    data { int T; vector[T] y; real log_weight; }
    parameters { real a; vector[T] x; }
    model {
      target += log_sum_exp(normal_lpdf(a | -1, 0.2), log_weight + normal_lpdf(a | 3, 0.2));
      x[2:] ~ normal(x[:T - 1], 0.3);
      y ~ normal(x, 1 + 1e-3 * square(a));
    }"""


@pytest.fixture
def search_modes(monkeypatch):
    def run_search(log_weight, starts, failure_starts=()):
        """Search from a chain at a = -1. A fit from one of `failure_starts` ends without a result."""
        model = Model.from_string(PROGRAM, {"y": np.sin(np.arange(LENGTH)), "log_weight": log_weight})
        (view,) = model._bound.get_field_views()
        points = np.zeros((len(starts) + 1, LENGTH + 1))
        points[:, 0] = -1, *starts
        structure = analyze_blocks(view, view.blocks[1:], points[0], np.random.default_rng(0), Budget(BUDGET))
        fit_marginal = field_modes.fit_marginal

        def fit_or_fail(marginal, point):
            fit = fit_marginal(marginal, point)
            return None if round(point[0]) in failure_starts else fit

        monkeypatch.setattr(field_modes, "fit_marginal", fit_or_fail)
        fits = [fit_laplace(view, structure, points[0], BUDGET)] * 2
        modes, is_conclusive = field_modes.search_field_modes(
            fits, iter(points[1:]), DEFAULT_ADAPTATION, BUDGET
        )
        return [round(mode.mode.point[0]) for mode in modes], is_conclusive

    return run_search


def test_modes_are_listed_by_mass(search_modes):
    assert search_modes(2, [-2, 4] * 7) == ([3, -1], True)


def test_negligible_optimum_is_left_out(search_modes):
    assert search_modes(-30, [-2, 4] * 7) == ([-1], True)


@pytest.mark.parametrize("failure_start", [-3, 4])
def test_start_that_fails_in_the_basin_or_at_a_low_density_is_replaced(search_modes, failure_start):
    assert search_modes(-30, [-2, failure_start] * 7, [failure_start]) == ([-1], True)


def test_search_with_too_few_converged_starts_is_inconclusive(search_modes):
    assert search_modes(-30, [-3] * 14, [-3]) == ([-1], False)


def test_start_that_fails_on_another_heavy_mode_rules_whitening_out(search_modes):
    assert search_modes(2, [-2, 4] * 7, [1, 4]) == ([], False)
