"""Metropolis, HMC and the Langevin and Riemannian samplers are exact, and these tests would notice if not."""

import functools

import numpy as np
import pytest
from mcmc.invariance import (
    SIZE,
    TARGETS,
    apply_transitions,
    compute_min_p_value,
    get_model,
    make_hamiltonian,
    set_position,
)

from stanlite.backends import native
from stanlite.mcmc.algorithm import KernelContext
from stanlite.mcmc.hamiltonian import COMPLETE, draw_momentum
from stanlite.mcmc.kernels import hmc, langevin, metropolis, riemannian_metric, rmhmc
from stanlite.mcmc.vectors import assign_scaled, dot
from stanlite.methods.sample_options import SampleOptions, build_chain_settings

# Options, the metric's form, a step size and a number of chains.
KERNELS = {
    "mh": ({}, "dense", 0.9, 100_000),
    "sweep": ({"algorithm": "mh", "coordinatewise": True}, "diagonal", 1.5, 100_000),
    "hmc": ({"num_steps": 5}, "dense", 0.6, 100_000),
    "mala": ({}, "low-rank", 0.8, 100_000),
    "smmala": ({}, "diagonal", 0.9, 40_000),
    "mmala": ({}, "diagonal", 0.9, 40_000),
    "rmhmc": ({"num_steps": 2}, "diagonal", 0.6, 8_000),
}
CONTEXTS = []  # a context owns the evaluators that its kernel calls


def draw_misscaled_momentum(hamiltonian, point, momentum, rng):
    draw_momentum(hamiltonian, point, momentum, rng)
    for i in range(SIZE):
        momentum[i] *= hamiltonian.metric.scale[i]
    return 0.5 * dot(momentum, momentum) - hamiltonian.log_density[point, 0]


def make_kernel(name, target, **overrides):
    options = SampleOptions(**{"algorithm": name} | KERNELS[name][0] | overrides)
    CONTEXTS.append(KernelContext(get_model(target)._bound))
    return build_chain_settings(options, SIZE)[0].create_kernel(CONTEXTS[-1])


def compile_transitions(name, **overrides):
    examples = make_hamiltonian("normal", "dense"), np.zeros((2, SIZE)), 1.0, np.random.SFC64(0)
    return native.compile_function(
        apply_transitions, make_kernel(name, "normal", **overrides), *examples, any_size=True
    )


get_transitions = functools.cache(compile_transitions)


def compute_p_value(compiled, name, target, **overrides):
    _, form, step, count = KERNELS[name]
    return compute_min_p_value(
        compiled, make_kernel(name, target, **overrides), target, form, step, count, min_moved_fraction=0.5
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_preserves_target(name, target):
    assert compute_p_value(get_transitions(name), name, target) > 0.01 / 35


def omit_determinant(self, slot):
    return 0.0


def accept_always(log_ratio, rng):
    return True, 1.0


def iterate_once(kernel, update, slot, transform, out):
    update(kernel.get_row(rmhmc.IMAGE))
    assign_scaled(out, 1.0, kernel.get_row(rmhmc.IMAGE))
    return COMPLETE


def draw_asymmetric_noise(hamiltonian, point, momentum, rng, draw=metropolis.draw_momentum):
    draw(hamiltonian, point, momentum, rng)
    for i in range(SIZE):
        momentum[i] *= 1.0 + 0.2 * hamiltonian.position[point, i] * hamiltonian.position[point, i]
    return 0.0


BUGS = {
    "hmc, with momentum of the wrong scale": [(hmc, "draw_momentum", draw_misscaled_momentum)],
    "mala, with no Metropolis step": [(hmc, "draw_acceptance", accept_always)],
    "mh, with a proposal that is not symmetric": [(metropolis, "draw_momentum", draw_asymmetric_noise)],
    "sweep, with no Metropolis step": [(metropolis, "draw_acceptance", accept_always)],
    "smmala, with no log determinant": [
        (riemannian_metric.Geometry, "compute_log_determinant", omit_determinant)
    ],
    "mmala, with no Metropolis step": [(langevin, "draw_acceptance", accept_always)],
    "rmhmc, with no log determinant": [
        (riemannian_metric.Geometry, "compute_log_determinant", omit_determinant)
    ],
    "rmhmc, with one fixed-point iteration": [
        (rmhmc, "solve_fixed_point", iterate_once),
        (rmhmc, "REVERSAL_FACTOR", np.inf),
    ],
}


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bugs_break_invariance(bug, monkeypatch):
    for change in BUGS[bug]:
        monkeypatch.setattr(*change)
    name = bug.partition(",")[0]
    assert (
        compute_p_value(compile_transitions(name), name, "funnel" if "iteration" in bug else "log-gamma")
        < 1e-6
    )


@pytest.mark.parametrize(
    ("name", "euclidean_name"), [("smmala", "mala"), ("mmala", "mala"), ("rmhmc", "hmc")]
)
def test_unit_tensor_matches_euclidean_sampler(name, euclidean_name):
    fixed = {"seed": 1, "chains": 1, "iter_warmup": 0, "iter_sampling": 60, "step_size": 0.5}
    fixed |= {"num_steps": 3} if euclidean_name == "hmc" else {}
    flat = get_model("banana").sample(algorithm=name, metric_tensor=lambda x: np.eye(SIZE), **fixed)["x"]
    assert flat == pytest.approx(get_model("banana").sample(algorithm=euclidean_name, **fixed)["x"], abs=1e-8)
    assert len(np.unique(flat[:, 0])) > 40


def take_generalized_steps(kernel, hamiltonian, state, step, count):
    set_position(hamiltonian, state[:SIZE])
    slot = riemannian_metric.find_cache_slot(kernel.geometry, hamiltonian, 0)
    kernel.get_row(rmhmc.MOMENTUM)[...] = state[SIZE:]
    before, failures = rmhmc.compute_energy(kernel, hamiltonian, 0, slot), 0
    for n in range(count):
        failures += rmhmc.take_generalized_leapfrog_step(kernel, hamiltonian, step, n % 2, slot, 1 - n % 2)
        slot = 1 - slot
    state[:SIZE], state[SIZE:] = hamiltonian.position[count % 2, :SIZE], kernel.get_row(rmhmc.MOMENTUM)
    return rmhmc.compute_energy(kernel, hamiltonian, count % 2, slot) - before, failures


def test_generalized_leapfrog_is_reversible_volume_preserving_and_second_order():
    kernel, hamiltonian = (
        make_kernel("rmhmc", "funnel", tolerance=1e-12),
        make_hamiltonian("funnel", "diagonal"),
    )
    start = np.array([0.4, -0.4, 0.3, 0.5, 1.2, -0.8])  # the Hessian has no repeated eigenvalue
    compiled = native.compile_function(
        take_generalized_steps, kernel, hamiltonian, start, 1.0, 1, any_size=True
    )

    def integrate_state(state, step=0.1, count=5):
        end = state.copy()
        error, failures = compiled(kernel, hamiltonian, end, step, count)
        assert failures == 0
        return end, error

    flip = np.repeat([1, -1], SIZE)
    for state in (start, start * [1, 0, 0, 1, 1, 1]):  # and here it has
        assert integrate_state(integrate_state(state)[0] * flip)[0] * flip == pytest.approx(state, abs=1e-10)
        jacobian = [
            (integrate_state(state + h)[0] - integrate_state(state - h)[0]) / 2e-5
            for h in 1e-5 * np.eye(2 * SIZE)
        ]
        assert np.linalg.det(jacobian) == pytest.approx(1, abs=1e-6)
        assert integrate_state(state, 0.02, 25)[1] / integrate_state(state, 0.01, 50)[1] == pytest.approx(
            4, rel=0.02
        )
