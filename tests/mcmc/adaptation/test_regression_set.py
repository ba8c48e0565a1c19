"""Warm-up on realistic posteriors: gradient budgets, and the bias of the draws after it."""

import numpy as np
import pytest
from posteriors import QUADRATURE, get_classic_model, integrate_hierarchy, read_classic_data

# Gradients of the default run's saved warm-up, and gradients after it per effective draw of the worst
# parameter. Each is about 1.3 times the mean over three seeds, which allows for other processors' rounding.
BUDGETS = {
    "banknotes-logit": (5500, 3.1),
    "vasoconstriction-probit": (5200, 3.6),
    "regression-vectorised": (4800, 2.9),
    "schools-hierarchical": (11_000, 9.4),
}


def measure_costs(name):
    costs = []
    for seed in range(3):
        fit = get_classic_model(name).sample(seed=seed, save_warmup=True)
        min_ess = fit.summary()["ess_bulk"].min()
        costs.append((fit.warmup_sample_stats["n_steps"].sum(), fit.sample_stats["n_steps"].sum() / min_ess))
    return np.mean(costs, axis=0)


@pytest.mark.parametrize("name", BUDGETS)
def test_gradient_counts_are_within_budget(name):
    costs = measure_costs(name)
    assert (costs < BUDGETS[name]).all(), costs


def sample_after_warmup(name):
    """Return 8 chains' long runs. Their 200,000 draws resolve a bias of 0.02 standard deviations."""
    return get_classic_model(name).sample(seed=1, chains=8, iter_sampling=25_000)


@pytest.mark.parametrize("name", QUADRATURE)
def test_regression_draws_are_unbiased(name):
    means, sds = QUADRATURE[name]
    standardized = (sample_after_warmup(name)["beta"] - means) / sds
    assert standardized.mean(axis=0) == pytest.approx(0, abs=0.015)
    assert standardized.std(axis=0) == pytest.approx(1, abs=0.015)


def test_hierarchical_draws_are_unbiased():
    data = read_classic_data("schools-hierarchical")
    mass, tau, _, _ = integrate_hierarchy(data["y"], data["sigma"])
    mean = mass @ np.log(tau)
    standardized = (np.log(sample_after_warmup("schools-hierarchical")["tau"]) - mean) / np.sqrt(
        mass @ (np.log(tau) - mean) ** 2
    )
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=0.02)
