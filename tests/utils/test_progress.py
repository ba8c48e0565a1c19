"""The notice of a long compilation. Timers and the clock are simulated."""

import math
import sys
from types import SimpleNamespace

import pytest

import stanlite
from stanlite.backends.native import pipeline
from stanlite.evaluation import bound_model
from stanlite.utils import progress


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that advances the clock by a number of seconds, and fires the timers that expire."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    timers = []

    class Timer:
        def __init__(self, interval, function, args):
            self.deadline, self.fire = clock.now + interval, lambda: function(*args)
            self.start, self.cancel, self.join = lambda: timers.append(self), timers.clear, lambda: None

    def advance(seconds):
        clock.now += seconds
        if timers and timers[0].deadline <= clock.now:
            timers.pop().fire()

    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "threading", SimpleNamespace(Timer=Timer))
    return advance


@pytest.mark.parametrize(
    ("durations", "gap", "expected_count"),
    [
        ([1.9], 0, 0),
        ([2.1], 0, 1),
        ([1.5, 1.5], 1, 1),
        ([1.5, 1.5], 60, 0),
        ([3, 3, 3], 1, 1),
        ([3, 3], 60, 2),
    ],
)
def test_consecutive_compilations_share_one_notice(advance_clock, capsys, durations, gap, expected_count):
    notice = progress.CompileNotice()
    for duration in durations:
        with progress.override_compile_notice(True), notice.track_compilation():
            advance_clock(duration)
        advance_clock(gap)
    output = capsys.readouterr()
    assert (output.out, output.err.count("Compiling")) == ("", expected_count)


@pytest.mark.parametrize(
    ("show_progress", "is_terminal", "is_shown"),
    [(None, False, False), (None, True, True), (False, True, False)],
)
def test_notice_follows_show_progress(
    advance_clock, capsys, monkeypatch, show_progress, is_terminal, is_shown
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.override_compile_notice(show_progress), progress.CompileNotice().track_compilation():
        advance_clock(3)
    assert bool(capsys.readouterr().err) == is_shown


def test_model_prints_notice_only_when_it_compiles(advance_clock, tmp_path, capsys, monkeypatch):
    build_density = pipeline.build_density
    monkeypatch.setattr(pipeline, "build_density", lambda *args: advance_clock(3) or build_density(*args))
    monkeypatch.setattr(progress.COMPILE_NOTICE, "_last_end_time", -math.inf)
    monkeypatch.setenv("STANLITE_MODEL_CACHE", str(tmp_path))
    for expected_count in (1, 0):
        with progress.override_compile_notice(True):
            stanlite.Model.from_string("parameters { real noticed; } model { noticed ~ normal(0, 1); }")
        assert capsys.readouterr().err.count("Compiling") == expected_count
        advance_clock(60)


def test_translation_counts_towards_the_notice(advance_clock, capsys, monkeypatch):
    load_source = bound_model.load_generated_source
    monkeypatch.setattr(
        bound_model, "load_generated_source", lambda *args: advance_clock(3) or load_source(*args)
    )
    monkeypatch.setattr(progress.COMPILE_NOTICE, "_last_end_time", -math.inf)
    with progress.override_compile_notice(True):
        stanlite.Model.from_string("parameters { real parsed; } model { parsed ~ normal(0, 1); }")
    assert capsys.readouterr().err.count("Compiling") == 1
