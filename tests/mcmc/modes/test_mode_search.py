"""The default sampler finds modes, weighs them by mass, and reports them. Shares have closed forms."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from warmup_helpers import override_options, sample_with_events

import stanlite
from stanlite import Model
from stanlite.backends.threads import run_tasks
from stanlite.mcmc.modes import optimizer
from stanlite.mcmc.modes.report import check_jumps
from stanlite.mcmc.modes.table import allocate_mode_table

MIXTURE_PROGRAM = """
data { int D; int K; vector[K] log_weight; vector[K] center; vector[K] width; }
parameters { vector[D] x; }
model {
  vector[K] terms;
  for (k in 1:K) terms[k] = log_weight[k] + normal_lpdf(x | center[k], width[k]);
  target += log_sum_exp(terms);
}"""


def create_mixture(dimension, weights, centers, widths):
    data = {"D": dimension, "K": len(weights), "log_weight": np.log(weights), "center": centers}
    return Model.from_string(MIXTURE_PROGRAM, data | {"width": widths})


@pytest.fixture(scope="module")
def mixture():
    """The lighter mode is higher, by 5 * log(2) - log(3)."""
    return create_mixture(5, [0.75, 0.25], [-1.0, 1.5], [0.2, 0.1])


@pytest.mark.parametrize(
    "options",
    [{}, {"iter_warmup": 60}, {"inits": {"x": [1.5] * 5}}, {"metric": "diag_e"}, {"chains": 1, "thin": 2}],
)
def test_modes_get_their_mass(mixture, options):
    fit = mixture.sample(seed=1, iter_sampling=2000, **options)
    x = fit["x"]
    is_light = x[:, 0] > 0.5
    assert is_light.mean() == pytest.approx(0.25, abs=0.05)
    assert [x[~is_light].std(), x[is_light].std()] == pytest.approx([0.2, 0.1], rel=0.08)
    assert fit.warnings == []


def test_modes_are_reported(mixture, caplog):
    with caplog.at_level(logging.WARNING, "stanlite"):
        fit = mixture.sample(seed=2)
    assert [mode["share"] for mode in fit.modes] == pytest.approx([0.75, 0.25], abs=0.04)
    assert list(fit.modes[1]["location"].values()) == pytest.approx([1.5] * 3, abs=0.01)
    assert np.array_equal(fit.sample_stats["mode"], fit.draws("x")[..., 0] > 0.5)
    assert fit.summary(by="mode")["x[1] (mode 2)", "mean"] == pytest.approx(1.5, abs=0.02)
    assert caplog.messages == fit.notes
    assert fit.diagnose().startswith("The posterior has 2 modes")
    assert fit.diagnose().endswith("No problems found.")


def test_negligible_mode_is_left_without_a_warning():
    model = create_mixture(5, [1.0, 1e-30], [-1.0, 1.5], [0.2, 0.1])
    fit = model.sample(seed=1, inits={"x": [1.5] * 5})
    assert (fit["x"] < 0.5).all()
    assert fit.diagnose() == "No problems found."
    assert [event.chain for event in fit.warmup_events if event.action == "move_to_mode"] == [0, 1, 2, 3]


def test_search_changes_no_draw_of_a_unimodal_posterior():
    model = create_mixture(5, [0.5, 0.5], [1.0, 1.0], [0.2, 0.2])
    fit = model.sample(seed=1, iter_sampling=50)
    assert np.array_equal(fit["x"], model.sample(seed=1, iter_sampling=50, join_modes=False)["x"])
    assert fit.modes == fit.notes == []


def test_narrow_mode_inside_a_wide_one_is_found():
    x = create_mixture(1, [0.7, 0.3], [0.0, 1.0], [1.0, 0.005]).sample(seed=1, inits={"x": [-1]})["x"]
    assert np.mean(abs(x - 1) < 0.02) == pytest.approx(0.3 + 0.7 * 0.04 * 0.242, abs=0.04)


@pytest.mark.parametrize("initial_value", [1.0, -0.5])
def test_modes_with_kinks_get_their_mass(initial_value):
    model = Model.from_string("""
        parameters { vector[6] x; }
        model {
          target += log_mix(0.3, double_exponential_lpdf(x | 1, 0.1),
                                 double_exponential_lpdf(x | -0.5, 0.05));
        }""")
    for seed in range(3):
        x = model.sample(seed=seed, inits={"x": [initial_value + 0.01] * 6})["x"]
        assert np.mean(x.sum(axis=1) > 1) == pytest.approx(0.3, abs=0.06)


def test_skewed_modes_with_rescaled_effects_get_their_mass():
    """The likelihood is even in `a`, so the odds of its sign are the prior's at ±2, which are exp(1)."""
    program = """
        data { vector[8] y; }
        parameters { real a; real<lower=0> tau; vector[8] theta; }
        model {
          a ~ normal(1, 2); 4 ~ normal(square(a), 0.05);
          tau ~ normal(0, 5); theta ~ normal(square(a), tau); y ~ normal(theta, 12);
        }"""
    fit = Model.from_string(program, {"y": [28, 8, -3, 7, -1, 1, 18, 12]}).sample(seed=1)
    assert fit.rescaled == ["theta"]
    assert np.array_equal(fit.sample_stats["mode"], fit.draws("a") < 0)
    assert np.mean(fit["a"] > 0) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.04)
    assert [mode["location"]["a"] for mode in fit.modes] == pytest.approx([2, -2], abs=0.05)


def test_error_far_from_the_posterior_discards_one_start():
    def compute_log_density(x):
        if abs(x[0]) > 3:
            raise OverflowError
        return -50 * (abs(x[0]) - 1) ** 2

    def compute_gradient(x):
        return -100 * (x - np.sign(x))

    model = stanlite.CallableModel(1, compute_log_density, gradient=compute_gradient)
    fit = model.sample(
        seed=1, chains=1, inits={"x": [1.0]}, step_size=0.05, iter_warmup=100, iter_sampling=500
    )
    assert np.mean(fit["x"] > 0) == pytest.approx(0.5, abs=0.1)


def test_executor_and_resume_give_the_same_draws(mixture, tmp_path):
    options = {"seed": 3, "chains": 2, "save_warmup": True}
    expected = mixture.sample(iter_sampling=200, **options)
    with ThreadPoolExecutor(1) as executor:
        mixture.sample(iter_sampling=80, executor=executor, output=tmp_path / "run", **options)
    stanlite.resume(tmp_path / "run", iter_sampling=200)
    fit = stanlite.load(tmp_path / "run")
    assert np.array_equal(fit["x"], expected["x"])
    assert (fit.modes, fit.warmup_events) == (expected.modes, expected.warmup_events)
    assert np.array_equal(fit.sample_stats["mode"], expected.sample_stats["mode"])
    assert len(fit.modes) == 2


def test_threads_change_no_result_of_the_search(mixture, monkeypatch):
    expected = mixture.sample(seed=3, parallel_chains=1)
    thread_counts = []

    def record_thread_count(tasks, thread_count, interrupt):
        thread_counts.append(thread_count)
        run_tasks(tasks, thread_count, interrupt)

    monkeypatch.setattr(optimizer, "_BLOCK_SECONDS", 0.0)
    monkeypatch.setattr(optimizer, "run_tasks", record_thread_count)
    fit = mixture.sample(seed=3, parallel_chains=3)
    assert set(thread_counts) == {3}
    assert fit.warmup_events == expected.warmup_events
    assert np.array_equal(fit["x"], expected["x"])


def test_incomplete_search_is_reported():
    program = "parameters { vector[2] x; } model { x ~ std_normal(); target += 20 * sum(cos(40 * x)); }"
    adaptation = override_options(modes={"max_starts": 100})
    fit, _ = sample_with_events(Model.from_string(program), adaptation, seed=1, iter_sampling=10)
    assert "new ones were still appearing" in fit.diagnose()


@pytest.mark.parametrize(
    ("weights", "visit_counts", "entry_counts", "is_reported"),
    [
        ([0.5, 0.5], [2000, 2000], [500, 500], False),
        ([0.5, 0.5], [2000, 2000], [40, 40], True),
        ([0.7, 0.3], [4000, 0], [0, 0], True),
        ([0.999, 0.001], [4000, 0], [0, 0], False),
        ([0.999, 0.001], [3000, 1000], [1, 0], True),
    ],
)
def test_rare_jumps_are_reported(weights, visit_counts, entry_counts, is_reported):
    table = allocate_mode_table(2, 1, 0)
    table.weights[:], table.visit_counts[:], table.entry_counts[:] = weights, visit_counts, entry_counts
    assert bool(check_jumps([table])) == is_reported


def test_explicit_adapt_delta_is_kept_and_transitions_are_announced():
    program = """
        parameters { real v; vector[4] x; }
        model { v ~ normal(0, 3); target += -0.5 * dot_self(x) * exp(-v) - 2 * v; }"""
    model = Model.from_string(program)
    automatic, explicit = (model.sample(seed=1, iter_sampling=10, adapt_delta=x) for x in (None, 0.6))
    assert f"the last of {automatic.transitions} transitions" in automatic.notes[-1]
    assert all(state["target_acceptance"] > 0.8 for state in automatic._states)
    assert all(state["target_acceptance"] == 0.6 for state in explicit._states)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_mode_under_a_light_narrow_peak_keeps_its_mass(seed):
    program = """
        parameters { real x; vector[10] b; }
        model {
          real peaked = log_mix(1e-6, normal_lpdf(b | 0, 0.1), normal_lpdf(b | 0, 1));
          target += log_mix(0.5, normal_lpdf(x | -3, 0.3) + peaked,
                                 normal_lpdf(x | 3, 0.3) + normal_lpdf(b | 0, 1));
        }"""
    assert np.mean(Model.from_string(program).sample(seed=seed)["x"] < 0) == pytest.approx(0.5, abs=0.05)


def test_search_skips_points_whose_evaluation_needs_far_more_work():
    """The loop would take hours at the wide starts. The posterior is normal, and far from them."""
    model = Model.from_string("""
        parameters { real x; }
        model {
          real total = 0;
          while (total < (x < -3 ? 1e12 : 1)) total += 1 + 1e-9 * sin(total * x);
          x ~ normal(total * 1e-9, 0.1);
        }""")
    fit = model.sample(seed=1, inits=0.1)
    assert fit["x"].std() == pytest.approx(0.1, rel=0.1) and fit.diagnose() == "No problems found."
