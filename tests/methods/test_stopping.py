"""`target_ess` and `timeout` change the length of a run, and none of its draws."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from arviz_stats.base import array_stats

import stanlite
from stanlite import Model, SamplingError
from stanlite.methods import stopping
from stanlite.methods.sampling import Run


@pytest.fixture(scope="module")
def model():
    return Model.from_string("""
        parameters { real x; real<lower=0> y; }
        model { x ~ student_t(5, 0, 1); y ~ exponential(1); }
        generated quantities { real z = normal_rng(x, y); }""")


def set_clock(monkeypatch, get_seconds):
    monkeypatch.setattr(stopping, "time", SimpleNamespace(monotonic=get_seconds))


def count_rows_as_seconds(monkeypatch):
    """Make each row of each chain take one second."""
    row_counts, run_block = [], Run._run_block

    def run_timed_block(self, job, *arguments):
        first_row = job.row_count
        has_more = run_block(self, job, *arguments)
        row_counts.append(job.row_count - first_row)
        return has_more

    monkeypatch.setattr(Run, "_run_block", run_timed_block)
    set_clock(monkeypatch, lambda: sum(row_counts))


def assert_same_draws(fit, expected):
    for name in "xyz":
        assert np.array_equal(fit.draws(name), expected.draws(name))


@pytest.mark.parametrize("options", [{}, {"thin": 3, "save_warmup": True}, {"iter_sampling": 0}])
def test_target_ess_is_reached_with_the_draws_of_a_plain_run(model, options, tmp_path):
    fit = model.sample(seed=1, target_ess=6000, **options)
    for name in "xy":
        assert array_stats.ess(fit.draws(name), method="bulk") >= 6000
        assert array_stats.ess(fit.draws(name), method="tail", prob=(0.05, 0.95)) >= 6000
    assert fit.warnings == []
    assert fit.num_draws < 6000
    length = fit.info.options["iter_sampling"]
    assert_same_draws(fit, model.sample(seed=1, **options | {"iter_sampling": length}))
    with ThreadPoolExecutor(2) as executor:
        model.sample(seed=1, target_ess=6000, output=tmp_path, executor=executor, **options)
    assert_same_draws(stanlite.load(tmp_path), fit)


def test_reached_target_adds_no_draw(model):
    assert model.sample(seed=1, target_ess=500).num_draws == 1000


@pytest.mark.parametrize("interrupted_method", ["_run_block", "build_partial_manifest"])
def test_interrupted_run_resumes_to_its_target(model, tmp_path, monkeypatch, interrupted_method):
    method = getattr(Run, interrupted_method)

    def interrupt_second_round(self, *arguments):
        if self.row_count > 1000:
            raise KeyboardInterrupt
        return method(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, interrupted_method, interrupt_second_round)
        model.sample(seed=1, target_ess=12_000, output=tmp_path)
    assert stanlite.load(tmp_path).num_draws == 1000
    assert_same_draws(stanlite.resume(tmp_path), model.sample(seed=1, target_ess=12_000))


def test_chains_in_separate_modes_stop_with_a_warning():
    model = Model.from_string("parameters { real x; } model { 4 ~ normal(square(x), 0.1); }")
    fit = model.sample(seed=1, chains=2, inits=[{"x": -2}, {"x": 2}], join_modes=False, target_ess=1000)
    assert fit.num_draws <= 4000
    assert any("below target_ess=1000" in warning for warning in fit.warnings)


@pytest.mark.parametrize("options", [{}, {"thin": 2, "save_warmup": True}, {"target_ess": 10**6}])
def test_timeout_keeps_equal_chains_that_can_be_extended(model, options, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        count_rows_as_seconds(patch)
        fit = model.sample(seed=1, timeout=1000, output=tmp_path, **options)
    assert fit.num_draws + fit.info.saved_warmup == 250
    assert any("stopped at timeout=1000 seconds" in warning for warning in fit.warnings)
    plain_options = options | {"target_ess": None}
    length = fit.info.options["iter_sampling"]
    assert_same_draws(stanlite.load(tmp_path), model.sample(seed=1, iter_sampling=length, **plain_options))
    assert_same_draws(stanlite.resume(tmp_path, iter_sampling=1000), model.sample(seed=1, **plain_options))


def test_timeout_in_memory_ends_a_later_round(model, monkeypatch):
    count_rows_as_seconds(monkeypatch)
    fit = model.sample(seed=1, timeout=6000, target_ess=10**6)
    assert_same_draws(fit, model.sample(seed=1, iter_sampling=1500))


def test_generous_timeout_changes_nothing(model):
    fit = model.sample(seed=1, timeout=1e6)
    assert fit.warnings == []
    assert_same_draws(fit, model.sample(seed=1))


def test_timeout_interrupts_warmup(model, monkeypatch, tmp_path):
    set_clock(monkeypatch, itertools.count().__next__)
    with pytest.raises(SamplingError, match="passed during warm-up"):
        model.sample(timeout=1.5, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
