"""NUTS leaves its target invariant, and these tests notice when it does not."""

from typing import NamedTuple

import numpy as np
import pytest
from mcmc import invariance
from mcmc.invariance import SIZE, TARGETS, apply_transitions, get_evaluator, make_hamiltonian, set_position
from scipy import stats

from stanlite.backends import native
from stanlite.density.interface import evaluate_density
from stanlite.dsl import Array
from stanlite.mcmc.hamiltonian import take_leapfrog_step
from stanlite.mcmc.kernels import nuts
from stanlite.mcmc.metric import compute_inverse
from stanlite.mcmc.vectors import allocate_padded_rows, dot, fill_normal, overrelax


def compile_transitions():
    examples = (
        nuts.create_nuts(SIZE, 6, 4),
        make_hamiltonian("normal", "dense"),
        np.zeros((2, SIZE)),
        1.0,
        np.random.SFC64(0),
    )
    return native.compile_function(apply_transitions, *examples, any_size=True)


@pytest.fixture(scope="module")
def run_transitions():
    return compile_transitions()


def compute_min_p_value(run_transitions, target, form, **options):
    return invariance.compute_min_p_value(
        run_transitions, nuts.create_nuts(SIZE, 6, 4), target, form, **options
    )


@pytest.mark.parametrize("form", ["diagonal", "low-rank", "dense"])
@pytest.mark.parametrize("target", TARGETS)
def test_nuts_preserves_target(run_transitions, target, form):
    assert compute_min_p_value(run_transitions, target, form) > 0.01 / 15


@pytest.mark.parametrize("target", ["funnel", "log-gamma"])
def test_nuts_preserves_target_with_halved_steps(run_transitions, target):
    assert (
        compute_min_p_value(run_transitions, target, "diagonal", step=2.5, min_moved_fraction=0.5) > 0.01 / 2
    )


def refine_without_retracing(*arguments, refine_step=nuts.refine_step):
    energy, inside, _, gradients = refine_step(*arguments)
    return energy, inside, True, gradients


def test_halving_without_retracing_breaks_invariance(monkeypatch):
    monkeypatch.setattr(nuts, "refine_step", refine_without_retracing)
    assert (
        compute_min_p_value(compile_transitions(), "funnel", "diagonal", step=2.5, min_moved_fraction=0.5)
        < 1e-6
    )


def fill_misscaled_normals(momentum, scratch, rng):
    fill_normal(momentum, scratch, rng)
    momentum[0] *= 1.3


def keep_momentum_sign(momentum, scratch, rng):
    for i in range(SIZE):
        momentum[i] = abs(momentum[i])


@pytest.mark.parametrize("count", [1, 2, 200_001])
def test_overrelaxed_momenta_are_normal_and_antithetic(count):
    rng, rounds = np.random.SFC64(3), 3000 // count + 1
    old = np.random.default_rng(1).standard_normal((rounds, count))
    new, run_compiled = old.copy(), native.compile_function(overrelax, old[0], old[0], rng)
    for row in new:
        run_compiled(row, np.empty(count), rng)
    assert stats.kstest(new.ravel(), "norm").pvalue > 1e-3
    assert abs((new * old).mean()) < 4 / old.size**0.5
    if count > 1:  # for opposed exponentials E[ab] = 2 - pi^2/6, and E[sin^2 cos^2] = 1/8
        assert (new**2 * old**2).mean() == pytest.approx((2 - np.pi**2 / 6) / 2, abs=1 / old.size**0.5)


def select_always(new, old, rng):
    return True


def check_one_end(momenta, old, new, total, merge_and_check_u_turn=nuts.merge_and_check_u_turn):
    merge_and_check_u_turn(momenta, old, new, total)
    return dot(momenta[total], momenta[new.last]) <= 0.0


BUGS = {
    "momentum keeps its sign": ("overrelax", keep_momentum_sign),
    "momentum of the wrong scale": ("fill_normal", fill_misscaled_normals),
    "biased selection inside subtrees": ("should_select_leaf", nuts.should_select_subtree),
    "new subtree always taken": ("should_select_subtree", select_always),
    "U-turn checked at one end": ("merge_and_check_u_turn", check_one_end),
}


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bugs_break_invariance(bug, monkeypatch):
    monkeypatch.setattr(nuts, *BUGS[bug])
    assert compute_min_p_value(compile_transitions(), "log-gamma", "diagonal") < 1e-6


# One trajectory, on which the kernel's random choices are scripted.


class ScriptedRng(NamedTuple):
    """A mock generator: it holds the momentum and each Bernoulli outcome, and records its probability."""

    momentum: Array
    outcomes: Array
    probabilities: Array
    used: Array


def read_scripted_momentum(momentum, scratch, can_overrelax, script):
    for i in range(SIZE):
        momentum[i] = script.momentum[i]


def read_scripted_outcome(numerator, denominator, script):
    index = script.used[0]
    script.used[0] = index + 1
    script.probabilities[index] = min(numerator / denominator, 1.0)
    return script.outcomes[index] == 1


def take_scripted_transition(kernel, hamiltonian, x, step, script):
    set_position(hamiltonian, x)
    script.used[0] = 0
    move = kernel.take_transition(hamiltonian, 0, step, 10, script)
    return (
        hamiltonian.position[move.point_index, 0],
        move.steps,
        kernel.momenta[len(kernel.momenta) + nuts.SELECTED, 0],
    )


def compile_scripted(monkeypatch, hamiltonian, depth):
    monkeypatch.setattr(nuts, "refresh_momentum", read_scripted_momentum)
    monkeypatch.setattr(nuts, "draw_bernoulli", read_scripted_outcome)
    kernel = nuts.create_nuts(SIZE, depth, 0)
    script = ScriptedRng(
        np.zeros(SIZE), np.ones(2 << depth, np.int64), np.zeros(2 << depth), np.zeros(1, np.int64)
    )
    compiled = native.compile_function(
        take_scripted_transition, kernel, hamiltonian, np.zeros(SIZE), 1.0, script, any_size=True
    )
    return script, lambda x, step: compiled(kernel, hamiltonian, x, step, script)


@np.errstate(all="ignore")
def compute_trajectory(target, hamiltonian, x, momentum, step, count):
    """The textbook leapfrog. Momenta come and go in the sampler's whitened form."""
    inverse_metric, scale = compute_inverse(hamiltonian.metric, dense=True), hamiltonian.metric.scale[:SIZE]
    values, vectors = np.linalg.eigh(inverse_metric / np.outer(scale, scale))
    factor = scale[:, None] * (vectors * np.sqrt(values) @ vectors.T)
    p, rows = np.linalg.solve(factor.T, momentum), []
    for _ in range(count):
        lp, gradient = evaluate_density(get_evaluator(target), x)
        rows.append((x, factor.T @ p, 0.5 * p @ inverse_metric @ p - lp))
        p = p + step / 2 * gradient
        x = x + step * inverse_metric @ p
        p = p + step / 2 * evaluate_density(get_evaluator(target), x)[1]
    return map(np.array, zip(*rows))


def compute_imbalance(monkeypatch):
    """Sum over every sequence of outcomes, and return the largest violation of Σ_i w_i P(i→j) = w_j."""
    hamiltonian, step, reach = make_hamiltonian("banana", "dense"), 0.6, 7
    script, move = compile_scripted(monkeypatch, hamiltonian, depth=3)
    xs, momenta, energies = compute_trajectory(
        "banana", hamiltonian, np.array([1.0, -0.5, 0.7]), [0.8, 1.1, -0.6], step, 6 * reach
    )
    transitions, lengths = np.zeros((len(xs), len(xs))), set()
    for start in range(reach, len(xs) - reach):
        script.momentum[:], pending = momenta[start], [[]]
        while pending:
            prefix = pending.pop()
            script.outcomes[:] = 1
            script.outcomes[: len(prefix)] = prefix
            end, steps, kept = move(xs[start], step)
            assert kept == pytest.approx(momenta[abs(xs[:, 0] - end).argmin(), 0])
            outcomes, probabilities = (
                script.outcomes[: script.used[0]],
                script.probabilities[: script.used[0]],
            )
            pending += [[*outcomes[:k], 0] for k in range(len(prefix), len(outcomes)) if probabilities[k] < 1]
            assert abs(xs[:, 0] - end).min() < 1e-9
            transitions[start, abs(xs[:, 0] - end).argmin()] += np.where(
                outcomes, probabilities, 1 - probabilities
            ).prod()
            lengths.add(steps)
    assert len(lengths) > 1  # some trees were stopped by a U-turn
    assert transitions.sum(axis=1)[reach:-reach] == pytest.approx(1)
    weights = np.exp(energies.min() - energies)
    return abs(weights @ transitions / weights - 1)[2 * reach : -2 * reach].max()


def test_trajectory_satisfies_global_balance(monkeypatch):
    assert compute_imbalance(monkeypatch) < 1e-9


@pytest.mark.parametrize("bug", ["biased selection inside subtrees", "U-turn checked at one end"])
def test_planted_bugs_break_global_balance(bug, monkeypatch):
    monkeypatch.setattr(nuts, *BUGS[bug])
    assert compute_imbalance(monkeypatch) > 1e-3


def find_first_u_turn(momenta):
    """Steps forward until some aligned span of 2, 4, 8, ... points turns, by Stan's three checks."""

    def has_u_turn(segment):
        return min(segment.sum(axis=0) @ segment[0], segment.sum(axis=0) @ segment[-1]) <= 0

    for end in range(2, len(momenta) + 1, 2):
        for size in (size for size in 2 ** np.arange(1, 10) if end % size == 0):
            segment = momenta[end - size : end]
            if (
                has_u_turn(segment)
                or has_u_turn(segment[: size // 2 + 1])
                or has_u_turn(segment[size // 2 - 1 :])
            ):
                return end - 1
    return len(momenta) - 1


def test_deep_trees_stop_at_first_u_turn(monkeypatch):
    hamiltonian, rng, lengths = make_hamiltonian("funnel", "low-rank"), np.random.default_rng(3), []
    script, move = compile_scripted(monkeypatch, hamiltonian, depth=7)
    for step in np.geomspace(0.02, 0.4, 60):
        x, script.momentum[:] = rng.uniform(-1, 1, (2, SIZE))
        _, momenta, _ = compute_trajectory("funnel", hamiltonian, x, script.momentum, step, 128)
        lengths.append(move(x, step)[1])
        assert lengths[-1] == find_first_u_turn(momenta)
    assert {15, 31, 63, 127} < set(lengths)


# The integrator.


def take_steps(hamiltonian, momenta, x, step, count):
    set_position(hamiltonian, x)
    energy = 0.0
    for n in range(count):
        current, following = n % 2, 1 - n % 2
        energy, _ = take_leapfrog_step(
            hamiltonian, step, current, momenta[current], following, momenta[following]
        )
    return energy


@pytest.fixture(scope="module")
def integrate_state():
    momenta = allocate_padded_rows(2, SIZE)
    examples = make_hamiltonian("banana", "dense"), momenta, np.zeros(SIZE), 1.0, 2
    compiled = native.compile_function(take_steps, *examples, any_size=True)

    def run_compiled(hamiltonian, state, step, count):
        momenta[0, :SIZE] = state[SIZE:]
        energy = compiled(hamiltonian, momenta, state[:SIZE].copy(), step, count)
        return np.concatenate([hamiltonian.position[count % 2, :SIZE], momenta[count % 2, :SIZE]]), energy

    return run_compiled


@pytest.mark.parametrize("form", ["diagonal", "low-rank", "dense"])
def test_leapfrog_is_reversible_volume_preserving_and_of_second_order(integrate_state, form):
    hamiltonian, state = make_hamiltonian("banana", form), np.array([0.9, -0.4, 0.3, 0.5, 1.2, -0.8])
    end, energy = integrate_state(hamiltonian, state, 0.3, 9)
    xs, momenta, energies = compute_trajectory("banana", hamiltonian, state[:SIZE], state[SIZE:], 0.3, 10)
    assert [*end, energy] == pytest.approx([*xs[-1], *momenta[-1], energies[-1]], abs=1e-12)

    flip = np.repeat([1, -1], SIZE)
    assert integrate_state(hamiltonian, end * flip, 0.3, 9)[0] * flip == pytest.approx(state, abs=1e-12)

    perturbations = 1e-5 * np.eye(2 * SIZE)
    jacobian = [
        (
            integrate_state(hamiltonian, state + h, 0.3, 9)[0]
            - integrate_state(hamiltonian, state - h, 0.3, 9)[0]
        )
        / 2e-5
        for h in perturbations
    ]
    assert np.linalg.det(jacobian) == pytest.approx(1, abs=1e-7)

    coarse, fine = (
        integrate_state(hamiltonian, state, 1 / count, count)[1] - energies[0] for count in (50, 100)
    )
    assert coarse / fine == pytest.approx(4, rel=0.01)
