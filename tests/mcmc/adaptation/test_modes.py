"""Warm-up must keep or report the evidence of other modes, and report nothing on a unimodal posterior."""

import numpy as np
import pytest

from stanlite import Model


@pytest.fixture(scope="module")
def two_modes():
    program = """
        data { real near_weight; real far_weight; }
        parameters { real x; }
        model {
          target += log_sum_exp(normal_lpdf(x | 0.5, 0.02) + near_weight,
                                normal_lpdf(x | -2.5, 0.02) + far_weight);
        }"""
    return Model.from_string(program, {"near_weight": 0, "far_weight": 0})


def test_initial_points_are_not_selected_by_density(two_modes):
    options = {"iter_warmup": 0, "iter_sampling": 1, "step_size": 1e-12, "max_treedepth": 1}
    x = two_modes.sample(seed=1, chains=200, **options)["x"]
    assert np.mean(x < -1) == pytest.approx(0.25, abs=0.1)


def test_restart_from_a_negligible_mode_is_reported_without_a_search(two_modes):
    model = two_modes.with_data({"near_weight": 0, "far_weight": -100})
    options = {"inits": [0] + [2] * 7, "chains": 8, "iter_sampling": 10, "join_modes": False}
    fits = [model.sample(seed=seed, **options) for seed in range(4)]
    assert all((fit["x"] > 0).all() for fit in fits)
    assert sum("restarted chain" in fit.diagnose() for fit in fits) >= 3  # 1 - 0.75 ** 7 of runs


def test_heavy_mode_of_low_density_keeps_its_chain():
    """The correlated mode is higher by 39 * log(10) = 90 in log density, but the two have equal mass."""
    model = Model.from_string("""
        parameters { real a; vector[40] z; }
        model {
          real squares = dot_self(z - mean(z)) / 0.01 + square(mean(z));
          real correlated = -0.5 * (39 * log(0.01) + log(40) + squares);
          target += log_sum_exp(normal_lpdf(a | -1, 0.01) + correlated,
                                normal_lpdf(a | 1, 0.01) - 0.5 * dot_self(z));
        }""")
    inits = [{"a": -1}, {"a": -1}, {"a": 1}, {"a": 1}]
    assert np.mean(model.sample(seed=1, inits=inits)["a"] < 0) == pytest.approx(0.5, abs=0.05)
    fit = model.sample(seed=1, iter_sampling=20, inits=inits, join_modes=False)
    assert fit.draws("a").mean(axis=1) == pytest.approx([-1, -1, 1, 1], abs=0.05)


def test_halving_does_not_hide_a_spike_that_it_steps_over():
    model = Model.from_string(
        "parameters { real b; }"
        "model { target += log_mix(0.1, normal_lpdf(b | 1, 0.005), std_normal_lpdf(b)); }"
    )
    for seed in range(3):
        assert (
            model.sample(seed=seed, transitions=1, inits={"b": -1}, join_modes=False)
            .sample_stats["diverging"]
            .any()
        )
