"""The moves of tempering preserve the product of the rungs' densities, and planted bugs break it."""

from types import SimpleNamespace

import numpy as np
import pytest
from mcmc.invariance import SIZE, get_model, make_hamiltonian
from scipy import integrate, signal, stats

from stanlite.backends import native
from stanlite.dsl import Constant, exp
from stanlite.mcmc.algorithm import KernelContext, KernelWarmup
from stanlite.mcmc.hamiltonian import NO_DEPTH_LIMIT, Hamiltonian
from stanlite.mcmc.tempering import jumps, ladder
from stanlite.mcmc.tempering import kernel as tempering
from stanlite.mcmc.tempering.tuning import estimate_barrier, gather_rows, is_round_end, respace_ladder
from stanlite.mcmc.tempering.warmup import estimate_autocorrelation_time

BETAS = [0.0, 0.2, 0.5, 1.0]
GRID = np.sinh(np.linspace(-9, 9, 200_001))
LOG_POSTERIOR = 2 * GRID - np.exp(np.minimum(GRID, 50))  # of each coordinate of the target "log-gamma"
LOG_REFERENCES = {"default": stats.t(2, scale=2).logpdf(GRID), "prior": stats.t(4).logpdf(GRID)}


def compute_cdf(reference, beta):
    density = np.exp((1 - beta) * LOG_REFERENCES[reference] + beta * LOG_POSTERIOR)
    integral = integrate.cumulative_trapezoid(density, GRID, initial=0)
    return integral / integral[-1]


def create_kernel(reference):
    """Return a kernel that does not adapt, and the context that keeps its evaluator alive."""
    prior_density = get_model("student")._bound.density if reference == "prior" else None
    density = get_model("log-gamma")._bound.density
    context = KernelContext(SimpleNamespace(dimension=SIZE, density=density, prior_density=prior_density))
    kernel = tempering.create_tempering(context, KernelWarmup(0, 0, 0.8, "auto"), 6, 4, len(BETAS))
    kernel.ladder.betas[:], kernel.ladder.counts[1] = BETAS, 1
    kernel.tuning.step_sizes[:, 0] = 0.8
    kernel.tuning.scales[:, :SIZE] = [[2.0], [1.3], [0.9], [0.6]]
    kernel.tuning.proposal.centres[:] = np.random.default_rng(3).normal(size=(len(BETAS), SIZE, 32))
    kernel.tuning.proposal.inverse_widths[:] = np.random.default_rng(4).uniform(
        0.5, 2, (len(BETAS), SIZE, 32)
    )
    return kernel, context


def apply_move(move, kernel, hamiltonian, points, rng):
    for n in range(len(points)):
        for rung in range(len(BETAS)):
            hamiltonian.position[0, :SIZE] = points[n, rung]
            for endpoint in range(2):
                kernel.path.evaluate_endpoint(hamiltonian, 0, endpoint)
            tempering.store_replica(kernel, hamiltonian, 0, rung)
            kernel.ladder.vectors[rung, ladder.MOMENTUM] = 0.0
        for _ in range(4):
            move(kernel, hamiltonian, rng)
        for rung in range(len(BETAS)):
            points[n, rung] = kernel.ladder.vectors[rung, ladder.POSITION, :SIZE]


def run_scan(kernel, hamiltonian, rng):
    kernel.take_transition(hamiltonian, 0, 0.8, NO_DEPTH_LIMIT, rng)


def run_swaps(kernel, hamiltonian, rng):
    ladder.swap_replicas(kernel.ladder, rng)


def run_jumps(kernel, hamiltonian, rng):
    tempered = Hamiltonian(*hamiltonian[:-1], kernel.path)
    for rung in range(1, len(BETAS)):
        tempering.load_replica(kernel, hamiltonian, rung)
        end = jumps.jump_replica(kernel.tuning.proposal, tempered, 0, rung, len(BETAS), rng)
        tempering.store_replica(kernel, hamiltonian, end, rung)


def compute_min_p_values(move, references=("default",), count=20_000):
    """Apply `move` to exact draws, and return each reference's smallest Bonferroni-corrected p-value."""
    run_move, results = None, []
    for reference in references:
        kernel, _context = create_kernel(reference)
        cdfs = [compute_cdf(reference, beta) for beta in BETAS]
        uniforms = np.random.default_rng(1).uniform(size=(len(BETAS), count, SIZE))
        before = np.stack([np.interp(u, cdf, GRID) for u, cdf in zip(uniforms, cdfs)], axis=1)
        after = before.copy()
        arguments = (
            Constant(move),
            kernel,
            make_hamiltonian("log-gamma", "diagonal"),
            after,
            np.random.SFC64(2),
        )
        run_move = run_move or native.compile_function(apply_move, *arguments, any_size=True)
        run_move(*arguments)
        assert (after != before)[:, 1:].mean() > 0.3
        values = [
            stats.kstest(np.interp(after[:, rung, i], GRID, cdf), "uniform").pvalue
            for rung, cdf in enumerate(cdfs)
            for i in range(SIZE)
        ]
        results.append(min(values) * len(values))
    return results


@pytest.mark.parametrize("move", [run_swaps, run_jumps, run_scan])
def test_move_preserves_every_rung(move):
    assert min(compute_min_p_values(move, ["default", "prior"])) > 0.002


def compute_probability_with_wrong_sign(state, rung):
    gap = state.betas[rung + 1] - state.betas[rung]
    return exp(min(gap * (state.get_log_ratio(rung + 1) - state.get_log_ratio(rung)), 0.0))


def get_log_ratio_without_reference(state, rung):
    return state.log_densities[rung, 1]


def exchange_without_log_densities(state, rung):
    for i in range(SIZE):
        column = state.vectors[:, ladder.POSITION, i]
        column[rung], column[rung + 1] = column[rung + 1], column[rung]


def compute_constant_log_density(proposal, first, stop, position):
    return 0.0


@pytest.mark.parametrize(
    ("move", "owner", "name", "replacement"),
    [
        (run_swaps, ladder, "compute_swap_probability", compute_probability_with_wrong_sign),
        (run_swaps, ladder.Ladder, "get_log_ratio", get_log_ratio_without_reference),
        (run_swaps, ladder, "exchange_replicas", exchange_without_log_densities),
        (run_jumps, jumps.KernelDensity, "compute_log_density", compute_constant_log_density),
    ],
    ids=["sign", "reference", "stale-densities", "hastings-ratio"],
)
def test_planted_bug_breaks_invariance(monkeypatch, move, owner, name, replacement):
    monkeypatch.setattr(owner, name, replacement)
    assert compute_min_p_values(move)[0] < 1e-6


def test_accepted_swaps_complete_a_round_trip_every_two_scans():
    state, rng = ladder.create_ladder(1, 6), np.random.SFC64(1)
    swap_replicas = native.compile_function(ladder.swap_replicas, state, rng)
    counts = []
    for _ in range(60):
        swap_replicas(state, rng)
        counts.append(state.round_trip_count)
    assert counts[3] == 0
    assert counts[59] - counts[19] == 20


def test_respace_ladder_equalizes_barriers():
    """With a barrier that is linear in log beta, the new rungs are geometric."""
    state, sources = ladder.create_ladder(1, 30), np.zeros(30, np.int64)
    state.betas[:4], state.counts[:] = [0, 1e-3, 1e-2, 1], [4, 1, 1, 0]
    state.rejections[1:3] = np.sqrt(-np.expm1(-np.square([0.9, 1.8])))
    native.compile_function(respace_ladder, state, sources)(state, sources)
    assert state.rung_count == 8
    assert state.betas[:8] == pytest.approx([0, *np.geomspace(1e-3, 1, 8)[1:]], rel=1e-4)
    assert sources[:8].tolist() == [0, 1, 2, 2, 2, 3, 3, 3]


@pytest.mark.parametrize("rate", [0.01, 0.4, 0.9, 0.999])
def test_estimate_barrier_inverts_the_normal_rejection_rate(rate):
    assert estimate_barrier(rate) == pytest.approx(
        stats.norm.ppf((1 + rate) / 2) * (2 / np.pi) ** 0.5, rel=0.07
    )


def test_gather_rows_matches_indexing():
    rng = np.random.default_rng(1)
    run_gather = native.compile_function(gather_rows, np.zeros((9, 2)), np.zeros(5, np.int64), any_size=True)
    for count in rng.integers(2, 10, 50):
        array, sources = rng.normal(size=(9, 2)), np.sort(rng.integers(0, 9, count))
        expected = array[sources]
        run_gather(array, sources)
        assert (array[:count] == expected).all()


def test_rounds_double_in_length():
    assert [scan for scan in range(200) if is_round_end(scan, 100)] == [6, 12, 25, 50, 100]
    assert not any(is_round_end(scan, 0) for scan in range(200))


@pytest.mark.parametrize("time", [1, 10, 200])
def test_autocorrelation_time_of_the_slowest_coordinate(time):
    noise = np.random.default_rng(1).normal(size=(200, 2000, 2))
    noise[:, :, 1] = signal.lfilter([1], [1, -(time - 1) / (time + 1)], noise[:, :, 1])
    assert 0.9 * time < estimate_autocorrelation_time(noise[:, -400:]) < 1.6 * time
