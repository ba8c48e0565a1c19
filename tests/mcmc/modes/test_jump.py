"""Jumps between modes leave the target invariant, however poor and overlapping the fits are."""

import numpy as np
import pytest
from mcmc.invariance import SIZE, compute_min_p_value, make_hamiltonian, set_position

from stanlite.backends import native
from stanlite.mcmc.hamiltonian import NO_DEPTH_LIMIT
from stanlite.mcmc.kernels.nuts import create_nuts
from stanlite.mcmc.modes import jump
from stanlite.mcmc.modes.table import ModeFit, build_mode_table


def create_table():
    """Return fits with each form of metric, and with unequal volumes, weights and step sizes."""
    metrics = [make_hamiltonian("normal", form).metric for form in ("dense", "low-rank", "diagonal")]
    metrics[1].scale[:SIZE] *= 0.5
    means = np.array([[0.8, 0.5, 0.0], [-0.5, 0.3, 0.6], [0.0, -1.0, -0.5]])
    return build_mode_table(
        [ModeFit(mean, metric, -k, 0.7**k, mean) for k, (mean, metric) in enumerate(zip(means, metrics))]
    )


def apply_mode_transitions(kernels, hamiltonian, points, step, rng):
    table, kernel = kernels
    for n in range(len(points)):
        set_position(hamiltonian, points[n])
        point = 0
        for _ in range(3):
            point = jump.take_mode_transition(
                table, kernel, hamiltonian, point, step, NO_DEPTH_LIMIT, True, rng
            ).point_index
        points[n] = hamiltonian.position[point, :SIZE]


def compile_invariance_test():
    """Return a function from a target to the smallest p-value, and the table that it uses."""
    kernels = create_table(), create_nuts(SIZE, 3, 0)
    arguments = kernels, make_hamiltonian("normal", "dense"), np.zeros((2, SIZE)), 0.5, np.random.SFC64(0)
    compiled = native.compile_function(apply_mode_transitions, *arguments, any_size=True)
    return lambda target: compute_min_p_value(compiled, kernels, target, "dense", count=40_000), kernels[0]


def test_mode_transitions_are_invariant():
    compute_p_value, table = compile_invariance_test()
    for target in ("normal", "log-gamma", "banana", "funnel"):
        assert compute_p_value(target) > 1e-3
    assert table.visit_counts.sum() == 4 * 3 * 40_000
    assert table.entry_counts.min() > 10_000


BUGS = {
    "compute_log_volume": lambda table, mode: 0.0,
    "compute_log_proposal": lambda table, mode: 0.0,
    "accept_within_mode": lambda table, hamiltonian, end, rng: 0,
}


@pytest.mark.parametrize("name", BUGS)
def test_planted_bugs_break_invariance(name, monkeypatch):
    monkeypatch.setattr(jump, name, BUGS[name])
    assert compile_invariance_test()[0]("normal") < 1e-6
