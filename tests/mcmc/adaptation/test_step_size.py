"""Step size adaptation, run as plain Python against closed forms."""

import math

import numpy as np
import pytest

from stanlite import Model
from stanlite.mcmc.adaptation import step_size
from stanlite.mcmc.adaptation.options import StepSizeOptions
from stanlite.mcmc.adaptation.step_size import StepSize, update_step_size


@pytest.mark.parametrize("initial", [1e-3, 10.0])
@pytest.mark.parametrize("target", [0.6, 0.9])
def test_update_converges_to_the_target(initial, target):
    """The mean acceptance rate is exp(-step ** 2), and each one is a noisy beta draw."""
    rng, step = np.random.default_rng(1), StepSize(initial, target, 0.0, True)
    for _ in range(2000):
        mean = np.clip(math.exp(-(step.value**2)), 1e-6, 1 - 1e-6)
        step = update_step_size(step, rng.beta(5 * mean, 5 * (1 - mean)))
    assert step.value == pytest.approx(math.sqrt(-math.log(target)), rel=0.05)


@pytest.mark.parametrize(("acceptance", "reversals"), [(0.81, 3), (0.79, 4)])
def test_update_counts_a_reversal_when_the_error_changes_sign(acceptance, reversals):
    step = update_step_size(StepSize(1.0, 0.8, 3.0, True), acceptance)
    assert (step.reversals, step.value > 1) == (reversals, acceptance > 0.8)


def test_update_is_bounded():
    assert update_step_size(StepSize(1.0, 0.99, 0.0, False), 0.0).value == pytest.approx(math.exp(-2))
    assert update_step_size(StepSize(1e10, 0.8, 0.0, True), 1.0).value == 1e10
    assert update_step_size(StepSize(1e-100, 0.8, 0.0, False), 0.0).value == 1e-100


@pytest.mark.parametrize(("target", "expected"), [(0.8, 0.86), (0.92, 0.944), (0.94, 0.95), (0.99, 0.99)])
def test_raise_target_acceptance(target, expected):
    step = step_size.raise_target_acceptance(StepSize(1.0, target, 0.0, True), StepSizeOptions())
    assert step.target == pytest.approx(expected)


@pytest.mark.parametrize(("reversals", "expected"), [(4.0, 4.0), (6.0, 5.0)])
def test_reset_gain_never_lowers_the_gain(reversals, expected):
    assert step_size.reset_gain(StepSize(1.0, 0.8, reversals, True), 5.0).reversals == expected


def test_initial_search_follows_the_scale():
    model = Model.from_string("data { real s; } parameters { real x; } model { x ~ normal(0, s); }", {"s": 1})
    for scale in (1e-4, 1e4):
        fit = model.with_data({"s": scale}).sample(seed=1, chains=21, inits=0, iter_warmup=0, iter_sampling=1)
        assert 0.5 < np.median(fit.step_size) / scale < 2.5
