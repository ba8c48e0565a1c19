"""A chain adapts any `CoordinateTransform`. The one here standardises a funnel, and is defined only here."""

from typing import NamedTuple

import numpy as np
import pytest

from stanlite.backends import native
from stanlite.density.context import ContextLayout
from stanlite.dsl import exp, log, stop_gradient
from stanlite.mcmc.adaptation.coordinates import IdentityTransform
from stanlite.mcmc.adaptation.options import AdaptationOptions
from stanlite.mcmc.adaptation.warmup import create_adaptation_state, create_warmup
from stanlite.mcmc.chain import STATISTICS, Chain, ChainState, RunSchedule, advance_chain, allocate_trace
from stanlite.mcmc.hamiltonian import create_hamiltonian, evaluate_gradient
from stanlite.mcmc.kernels.metropolis import RandomWalk
from stanlite.mcmc.metric import create_unit_metric
from stanlite.mcmc.modes.table import allocate_mode_table
from stanlite.mcmc.vectors import allocate_padded_rows, assign_scaled

EXPONENT, WARMUP_COUNT, DRAW_COUNT = 0.7, 2000, 40_000
INITIAL_POINT = np.array([[1.0, 2.0]])


def add_funnel_density(u, target, parameters, outputs):
    """v ~ normal(0, 1) and x ~ normal(0, exp(EXPONENT·v)), with x = exp(parameters[0]·v)·u[1]."""
    v = u[0]
    factor = exp(parameters[0] * v)
    outputs[0] = stop_gradient(factor)
    z = factor * u[1] * exp(-EXPONENT * v)
    target += -0.5 * (v * v + z * z) - EXPONENT * v + parameters[0] * v


class PowerTransform(NamedTuple):
    """Fits its exponent every `period` iterations. For this density, a single draw determines it."""

    period: int
    fit_iterations: np.ndarray  # 1 at each iteration with a fit
    output_count: int = 1
    first_fit: int = 300

    def to_model_coordinates(self, hamiltonian, outputs, position):
        position[1] *= outputs[0]
        return log(outputs[0])

    def from_model_coordinates(self, hamiltonian, point_index):
        position = hamiltonian.position[point_index]
        position[1] *= exp(-hamiltonian.transform_parameters[0] * position[0])

    def fit_parameters(self, hamiltonian, window, outputs, point_index, iteration, due_iteration, rng):
        u, gradient = hamiltonian.position[point_index], hamiltonian.gradient[point_index]
        # The gradient along u[1] is -u[1]·exp(2·(parameter - EXPONENT)·v).
        hamiltonian.transform_parameters[0] -= 0.5 * log(-gradient[1] / u[1]) / u[0]
        for k in range(window.length - 1, -1, -1):
            position, stored_gradient = window.get_draw(k)
            row = outputs[window.get_row_index(k)]
            self.to_model_coordinates(hamiltonian, row, position)
            assign_scaled(u, 1.0, position)
            self.from_model_coordinates(hamiltonian, point_index)
            evaluate_gradient(hamiltonian, point_index)
            assign_scaled(position, 1.0, u)
            assign_scaled(stored_gradient, 1.0, gradient)
            assign_scaled(row, 1.0, hamiltonian.transform_outputs[point_index])
        self.fit_iterations[iteration] = 1.0
        return iteration + self.period

    def get_previous_fit(self, due_iteration):
        return 0 if due_iteration == self.first_fit else due_iteration - self.period


def run_chain(transform, initial_parameter):
    """Return the chain after sampling, and its parameter. Check its initial point."""
    density = native.NativeDensity(add_funnel_density, 2, layout=ContextLayout(1, 1))
    evaluator = density.create_evaluator()
    warmup = create_warmup(density, WARMUP_COUNT, "diag_e", transform, AdaptationOptions())
    hamiltonian = create_hamiltonian(evaluator, create_unit_metric(2, 0), output_count=1)
    hamiltonian.transform_parameters[0] = initial_parameter
    chain = Chain(
        kernel=RandomWalk(allocate_padded_rows(2, 2)),
        hamiltonian=hamiltonian,
        warmup=warmup,
        schedule=RunSchedule(WARMUP_COUNT, 1, 0, 0.0, False, False, True),
        model_position=np.zeros(2),
        draws=np.zeros((DRAW_COUNT, 2)),
        modes=allocate_mode_table(0, 2, 0),
        statistics=np.zeros((len(STATISTICS), DRAW_COUNT)),
        trace=allocate_trace(WARMUP_COUNT),
        progress=np.zeros(1, np.int64),
        rng=np.random.SFC64(1),
    )
    state = ChainState(0, -1, create_adaptation_state(warmup, 1.0, 0.3))
    advance = native.compile_function(advance_chain, chain, state, INITIAL_POINT, 0, any_size=True)
    state = advance(chain, state, INITIAL_POINT, 0)
    assert chain.model_position == pytest.approx(INITIAL_POINT[0])
    advance(chain, state, INITIAL_POINT, WARMUP_COUNT + DRAW_COUNT)
    return chain, hamiltonian.transform_parameters[0]


def assert_funnel_draws(chain):
    v, x = chain.draws.T
    z = x * np.exp(-EXPONENT * v)
    assert chain.statistics[STATISTICS.index("lp")] == pytest.approx(-0.5 * (v * v + z * z) - EXPONENT * v)
    batch_means = np.array([v, z, v * v - 1, z * z - 1]).reshape(4, 20, -1).mean(axis=2)
    assert (abs(batch_means.mean(axis=1)) < 4 * batch_means.std(axis=1, ddof=1) / np.sqrt(20)).all()


def test_chain_fits_custom_transform_on_its_schedule_and_records_model_coordinates():
    transform = PowerTransform(500, np.zeros(WARMUP_COUNT))
    chain, parameter = run_chain(transform, initial_parameter=-0.2)
    assert parameter == pytest.approx(EXPONENT)
    fits = np.flatnonzero(transform.fit_iterations)
    assert len(fits) > 1
    assert fits[0] >= transform.first_fit
    assert np.diff(fits).min() >= transform.period
    assert_funnel_draws(chain)


def test_identity_transform_keeps_model_coordinates():
    chain, parameter = run_chain(IdentityTransform(), initial_parameter=0.0)
    assert parameter == 0
    assert np.array_equal(chain.trace.log_density, chain.trace.model_log_density)
    assert_funnel_draws(chain)
