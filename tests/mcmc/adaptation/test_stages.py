"""Each stage of warm-up, on either side of its thresholds, observed through its events."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from posteriors import assert_moments
from warmup_helpers import create_run, list_actions, override_options, sample_with_events

import stanlite
from stanlite import Model
from stanlite.mcmc.adaptation import stages
from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.adaptation.options import AdaptationOptions, TrajectoryLengthOptions
from stanlite.mcmc.adaptation.stages.restart import classify_outlier
from stanlite.mcmc.adaptation.stages.trajectory_length import propose_step_size
from stanlite.mcmc.adaptation.warnings import describe_events, describe_schedule_acceptance

BIMODAL_PROGRAM = """data { real gap; } parameters { real x; }
model { target += log_sum_exp(normal_lpdf(x | 1, 0.02), normal_lpdf(x | -1, 0.02) - gap); }"""
NORMAL_PROGRAM = "data { int D; } parameters { vector[D] x; } model { x ~ normal(3, 1); }"
MAJOR, MINOR = {"x": 1}, {"x": -1}


@pytest.fixture(scope="module")
def bimodal():
    return Model.from_string(BIMODAL_PROGRAM, {"gap": 100})


@pytest.fixture(scope="module")
def normal():
    return Model.from_string(NORMAL_PROGRAM, {"D": 2})


def collect_events(model, stage_options=None, **keywords):
    keywords = {"seed": 1, "iter_sampling": 1} | keywords
    return sample_with_events(model, override_options(**stage_options or {}), **keywords)[1]


class FakeRegion(SimpleNamespace):
    """Regions with different `mode` labels are separated. A gap above 20 is negligible."""

    def __init__(self, mode, mean_log_density, **fields):
        defaults = {"log_density_slope": 0.0, "is_stuck": False}
        super().__init__(mode=mode, mean_log_density=mean_log_density, **defaults | fields)

    def is_negligible_beside(self, other):
        return other.mean_log_density - self.mean_log_density > 20

    def is_separated_from(self, other):
        return self.mode != other.mode


def test_unimodal_posterior_needs_no_intervention(normal):
    events = collect_events(normal, {"modes": {"enabled": False}})
    assert [(event.chain, event.action) for event in events] == [(chain, "initialize") for chain in range(4)]


def test_added_stage_runs_in_order(normal, monkeypatch):
    def fix_transitions(context):
        context.advance_to(context.settings.iter_warmup)
        context.record_event("custom", 1, "set_transitions", "scheduled", transitions=3)
        for runner in context.runners:
            runner.set_transitions(3)

    monkeypatch.setattr(stages, "STAGES", (*stages.STAGES, fix_transitions))
    fit, events = sample_with_events(normal, seed=1, chains=2, iter_sampling=1)
    assert fit.transitions == 3
    assert events[-1] == WarmupEvent("custom", 1, 300, "set_transitions", "scheduled", {"transitions": 3})


@pytest.mark.parametrize(
    ("distance", "options", "moves"),
    [
        (10.9, {}, False),  # the gain is at most 59.4, and the threshold is 50 + 5 * 2
        (11.1, {}, True),
        (1e4, {}, True),
        (1e4, {"enabled": False}, False),
        (10.9, {"min_gain": 10.0}, True),
    ],
)
def test_initialization_moves_only_for_a_large_gain(normal, distance, options, moves):
    inits = {"x": [3 + distance, 3]}
    events = collect_events(normal, {"initialization": options}, inits=inits, chains=1)
    assert list_actions(events, "initialization") == ["optimize"] * moves + ["initialize"]
    gain = events[moves].values["log_density"] + 0.5 * distance**2
    assert events[0].values.get("log_density_gain", 0) == pytest.approx(gain, abs=1e-6)
    assert gain > 20 if moves else gain == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("keywords", "runs"),
    [
        ({}, True),
        ({"iter_warmup": 20}, True),
        ({"inits": 0}, True),
        ({"inits": {"x": [0, 0]}}, True),
        ({"iter_warmup": 19}, False),
        ({"join_modes": False}, False),
        ({"adapt_engaged": False}, False),
        ({"algorithm": "hmc"}, False),
        ({"step_size": lambda monitor: 0.9}, False),
    ],
)
def test_mode_search_applicability(normal, keywords, runs):
    events = collect_events(normal, chains=1, **keywords)
    assert list_actions(events, "modes") == (["search_modes"] if runs else [])


@pytest.mark.parametrize(
    ("region", "remaining_iterations", "expected"),
    [
        (FakeRegion("b", -19), 0, None),
        (FakeRegion("b", -21), 0, "negligible_mode"),
        (FakeRegion("a", -21), 0, "negligible_region"),
        (FakeRegion("a", -np.inf, is_stuck=True), 100, "stuck"),
        (FakeRegion("a", -50, log_density_slope=0.51), 100, None),
        (FakeRegion("a", -50, log_density_slope=0.49), 100, "negligible_region"),
    ],
)
def test_classify_outlier(region, remaining_iterations, expected):
    assert classify_outlier(region, FakeRegion("a", 0), remaining_iterations) == expected


@pytest.mark.parametrize(
    ("gap", "inits", "options", "iter_warmup", "expected"),
    [
        (100, [MINOR, MAJOR, MAJOR], {}, 300, ["restart"] * 3 + ["join"]),
        (100, [MINOR, MAJOR, MAJOR], {"max_restarts": 1}, 300, ["restart", "join"]),
        (100, [MINOR, MAJOR, MINOR], {}, 300, ["restart"] * 3),  # no second chain confirms the best
        (100, [MINOR, MAJOR, MAJOR], {"enabled": False}, 300, []),
        (100, [MINOR, MAJOR, MAJOR], {"max_restarts": 0}, 100, ["join"]),
        (100, [MINOR, MAJOR, MAJOR], {}, 99, []),
        (15, [MINOR, MAJOR, MAJOR], {}, 300, []),  # the margin is 18
        (21, [MINOR, MAJOR, MAJOR], {"max_restarts": 0}, 300, ["join"]),
    ],
)
def test_restart_actions(bimodal, gap, inits, options, iter_warmup, expected):
    model = bimodal.with_data({"gap": gap})
    events = collect_events(model, {"restart": options}, inits=inits, chains=3, iter_warmup=iter_warmup)
    assert list_actions(events, "restart") == expected
    assert list_actions(events, "restart", chain=1) == []
    for event in events:
        if event.stage == "restart":
            assert event.reason == "negligible_mode"
            assert event.values == pytest.approx({"log_density_gap": gap, "margin": 18}, abs=1.5)


def test_chains_in_separate_modes_get_one_transition(bimodal):
    events = collect_events(bimodal.with_data({"gap": 6}), inits=[MAJOR, MINOR], chains=2, join_modes=False)
    assert list_actions(events, "thinning") == []


@pytest.mark.parametrize(("time", "expected"), [(3.79, None), (3.81, 0.38), (6.99, 0.38), (7.01, None)])
def test_propose_step_size(time, expected):
    assert propose_step_size(time / 10, 10, TrajectoryLengthOptions()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "keywords", "expected"),
    [
        ({"min_dimension": 400}, {}, ["set_step_size"]),
        ({"min_dimension": 401}, {}, []),
        ({"enabled": False}, {}, []),
        ({}, {"iter_warmup": 99}, []),
        ({}, {"adapt_delta": 0.8}, []),
        ({}, {"transitions": 1}, []),
    ],
)
def test_trajectory_length_applicability(normal, options, keywords, expected):
    adaptation = override_options(trajectory_length=options, thinning={"enabled": False})
    fit, events = sample_with_events(
        normal.with_data({"D": 400}), adaptation, seed=1, chains=1, iter_sampling=1, **keywords
    )
    assert list_actions(events, "trajectory_length") == expected
    if expected:
        assert fit.step_size[0] == events[-1].values["step_size"]


SLOW_KEYWORDS = {"step_size": 0.15, "adapt_step_size": False, "max_treedepth": 2}


@pytest.mark.parametrize(
    ("options", "keywords", "expected"),
    [
        ({"enabled": False}, {}, set()),
        ({}, {"transitions": 1}, set()),
        ({}, {"iter_warmup": 99}, set()),
        ({"max_transitions": 1}, {}, set()),
        ({}, {}, {"try_transitions", "set_transitions"}),
    ],
)
def test_thinning_actions(normal, options, keywords, expected):
    events = collect_events(normal, {"thinning": options}, **SLOW_KEYWORDS | keywords)
    assert set(list_actions(events, "thinning")) == expected


def test_slow_posterior_gets_the_transitions_that_it_needs(normal):
    fit, _ = sample_with_events(normal, seed=1, save_warmup=True, **SLOW_KEYWORDS)
    assert fit.transitions > 5 and fit.warmup_sample_stats["n_steps"][:, 150:].mean() > 3
    assert 600 < fit.summary()["ess_bulk"].min() < 2500
    assert_moments(fit, "x", 3, 1)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_transitions_back_off_if_they_do_not_help(normal, seed):
    """The chains diffuse with an autocorrelation time of millions of transitions."""
    fit, events = sample_with_events(
        normal, seed=seed, iter_sampling=1, **SLOW_KEYWORDS | {"step_size": 1e-4}
    )
    *trials, decision = [event for event in events if (event.stage, event.chain) == ("thinning", 0)]
    assert (fit.transitions, decision.reason) == (1, "no_gain")
    assert sum(event.values["transitions"] for event in trials) <= 20


def test_incomplete_trees_alone_add_no_transitions():
    """Steps are often halved at its wall, but one transition per draw gives an ESS of about 1,000 or more."""
    model = Model(Path(__file__).parents[3] / "benchmarks/warmup/steep_wall.stan")
    assert np.median([model.sample(seed=seed, iter_sampling=1).transitions for seed in range(41)]) == 1


def test_divergence_raises_the_target_and_is_recorded():
    model = Model.from_string(
        "parameters { real x; } model { target += -0.5 * x^2 - (x > 1 ? 1e6 * (x - 1)^2 : 0); }"
    )
    keywords = {"seed": 1, "chains": 1, "iter_sampling": 1, "max_halvings": 0, "transitions": 1}
    fit, events = sample_with_events(model, **keywords)
    targets = [event.values["target"] for event in events if event.reason == "divergence"]
    assert targets[-1] == fit._states[0]["target_acceptance"] > 0.8
    assert list_actions(sample_with_events(model, adapt_delta=0.8, **keywords)[1], "step_size") == []


@pytest.mark.parametrize(("scale_sd", "expected"), [(2, ["rescale"]), (0.001, ["rescale", "undo_rescaling"])])
def test_rescaling_is_recorded(scale_sd, expected):
    program = """data { real scale_sd; } parameters { real v; vector[5] x; }
        model { v ~ normal(0, scale_sd); x ~ normal(0, exp(v)); }"""
    fit, events = sample_with_events(
        Model.from_string(program, {"scale_sd": scale_sd}), seed=1, chains=1, iter_sampling=1
    )
    assert list_actions(events, "reparameterization") == expected
    assert {event.values["coordinate"] for event in events if event.stage == "reparameterization"} == {1}
    assert bool(fit.rescaled) == (expected == ["rescale"])


def test_stored_events_of_a_removed_stage_are_kept(normal):
    run, event = (
        create_run(normal, seed=1, iter_sampling=5),
        WarmupEvent("repeat", 0, 290, "repeat", "log_density_gap", {}),
    )
    run.jobs[0].warmup_events.append(event)
    run.finish_sampling().save("run")
    assert stanlite.resume("run", iter_sampling=10).warmup_events[0] == event


def test_events_name_fields_of_the_options(bimodal):
    events = collect_events(bimodal, inits=[MINOR, MAJOR, MAJOR], chains=3)
    assert {event.stage for event in events} <= set(AdaptationOptions._fields)


def test_events_and_their_warning_survive_a_checkpoint(bimodal):
    keywords = {
        "seed": 1,
        "inits": [MINOR, MAJOR, MAJOR],
        "chains": 3,
        "iter_sampling": 5,
        "join_modes": False,
    }
    run, restored = create_run(bimodal, **keywords), create_run(bimodal, **keywords)
    run.finish_sampling().save("run")
    for job, source in zip(restored.jobs, run.jobs):
        job.restore_snapshot(source.take_snapshot())
    assert restored.warmup_events == run.warmup_events != []
    assert "restarted chain 1 " in stanlite.resume("run", iter_sampling=10).warnings[0]


@pytest.mark.parametrize(
    ("action", "reason", "warns"),
    [
        ("restart", "negligible_mode", True),
        ("move_to_mode", "negligible_mode", True),
        ("join", "stuck", True),
        ("restart", "negligible_region", False),
        ("move_to_mode", "shared_mode", False),
    ],
)
def test_describe_events(action, reason, warns):
    warnings = describe_events([WarmupEvent("restart", chain, 50, action, reason, {}) for chain in (2, 0, 2)])
    assert ["restarted chain 1 and 3 " in warning for warning in warnings] == ([True] if warns else [])


def test_describe_schedule_acceptance():
    warnings = describe_schedule_acceptance(np.array([[0.09], [0.11], [0.97], [0.98]]))
    assert [warning[:7] for warning in warnings] == ["Chain 1", "Chain 4"]
