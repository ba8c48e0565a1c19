"""Modes that random starts miss are found from known optima. Shares are from symmetry or quadrature."""

import numpy as np
import pytest
from scipy import stats
from warmup_helpers import override_options, sample_with_events

from stanlite import Model
from stanlite.mcmc.modes.derived_starts import list_label_exchanges, mutate_optima
from stanlite.mcmc.tempering.summary import LadderSummary, check_round_trips


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["s", "t"], []),
        (["a[1]", "a[2]", "s", "b[1]", "b[2]"], [[1, 0, 2, 4, 3]]),
        (["a[1]", "a[2]", "a[3]"], [[1, 0, 2], [2, 1, 0], [0, 2, 1]]),
        (["m[1,1]", "m[2,1]", "m[1,2]", "m[2,2]"], [[1, 0, 3, 2], [2, 3, 0, 1]]),
        (["z[1].real", "z[1].imag", "z[2].real", "z[2].imag"], [[2, 3, 0, 1]]),
        ([f"a[{i}]" for i in range(1, 50)], []),
    ],
)
def test_label_exchanges_move_all_variables_of_one_size(names, expected):
    assert list_label_exchanges(names).tolist() == expected


def test_mutations_redraw_one_coordinate_in_which_the_optima_differ():
    optima, random_points = np.array([[1.0, 2.0, 3.0], [5.0, 2.0, 7.0]]), np.full((200, 3), -1.0)
    starts = mutate_optima(optima, np.ones(3), random_points, np.random.default_rng(1))
    is_redrawn = starts == -1
    assert (is_redrawn.sum(axis=1) == 1).all()
    assert is_redrawn.any(axis=0).tolist() == [True, False, True]
    assert 0.7 < ((starts == optima[0]).sum(axis=1) == 2).mean() < 0.9


def test_other_labelling_is_found_when_only_inits_reach_the_first():
    program = """
        parameters { vector[2] a; vector[2] b; }
        model {
          vector[2] first = [30, -20]', second = [-20, 30]';
          target += log_sum_exp({normal_lpdf(append_row(a, b) | 0, 1),
                                 normal_lpdf(a | first, 0.01) + normal_lpdf(b | second, 0.01),
                                 normal_lpdf(a | second, 0.01) + normal_lpdf(b | first, 0.01)});
        }"""
    fit = Model.from_string(program).sample(seed=1, inits={"a": [30, -20], "b": [-20, 30]})
    assert [np.mean(fit["a"][:, 0] > 10), np.mean(fit["a"][:, 0] < -10)] == pytest.approx(
        [1 / 3] * 2, abs=0.05
    )


def test_mutations_find_the_mode_of_a_separable_density():
    """A random start has all five coordinates in the highest of about ten basins with probability 1e-5."""
    program = """
        parameters { real a; real b; real c; real d; real e; }
        model {
          vector[5] x = [a, b, c, d, e]' - 0.5;
          target += 200 * sum(cos(15 * x)) - 100 * dot_self(x);
        }"""
    adaptation = override_options(modes={"max_starts": 500})
    fit, _ = sample_with_events(Model.from_string(program), adaptation, seed=1, iter_sampling=50)
    assert [fit[name].mean() for name in "abcde"] == pytest.approx([0.5] * 5, abs=0.01)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("bound", ["", "<lower=0>"])
def test_both_roots_far_from_the_origin_get_their_mass(bound, seed):
    program = "parameters { real%s x; } model { x ~ normal(60, 30); 9 ~ normal(square(x - 50) / 100, 0.2); }"
    grid, step = np.linspace(0, 100, 10001, retstep=True)
    density = stats.norm.pdf(grid, 60, 30) * stats.norm.pdf(9, (grid - 50) ** 2 / 100, 0.2)
    prior_mass = stats.norm.sf(0, 60, 30) if bound else 1.0
    fit = Model.from_string(program % bound).sample(seed=seed)
    assert np.mean(fit["x"] > 50) == pytest.approx(density[grid > 50].sum() / density.sum(), abs=0.04)
    estimate = fit.estimate_evidence(seed=seed)
    assert estimate.log_evidence == pytest.approx(np.log(density.sum() * step / prior_mass), abs=0.01)
    assert estimate.is_reliable


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([31], "The run made 31 "), ([19, 200], "A chain made 19 "), ([80], None), ([20] * 4, None)],
)
def test_round_trips_are_counted_by_chain_and_in_total(counts, expected):
    ladders = [LadderSummary(np.array([0.0, 1.0]), np.array([0.4]), 1000, count) for count in counts]
    assert [x.startswith(expected) for x in check_round_trips(ladders)] == ([True] if expected else [])
