"""Profiles. No test depends on a measured time: `print` reads the location, or the clock is a counter."""

import contextlib
import csv
import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cli_helpers import run_command
from cmdstan_helpers import read_table, run_model

from stanlite import DataError, Model, SamplingError, StanliteError
from stanlite.backends.interpreter.timing import TimingEngine
from stanlite.backends.native import pipeline
from stanlite.backends.native.engine import NativeEngine
from stanlite.backends.native.llvm.codegen import optimize_assembly
from stanlite.backends.native.runtime.markers import REVERSE_PASS, LocationMarkers
from stanlite.errors import Source, Span
from stanlite.methods.profiling import StackTime, sum_lines, time_evaluations

FUNCTIONS = """real inner(real x) {
  print("inner ", x);
  return sin(x);
}
real recurse(real x, int n) {
  if (n == 0) return inner(x);
  real y = recurse(x, n - 1);
  if (n == 1) print("returned ", y);
  return y * x;
}
"""
PROGRAM = """functions {
#include functions.stan
}
data { int N; vector[N] y; }
transformed data { real c; profile("setup") { c = sum(y); } }
parameters { real<lower=0> s; }
transformed parameters { vector[N] m; profile("mean") { m = s * y; } }
model {
  target += sum(lgamma(y));
  profile("likelihood") {
    for (n in 1:N)
      target += cos(m[n]);
    target += recurse(s, 2);
  }
  target += inner(s);
}
generated quantities { real z; profile("draws, é") { z = normal_rng(s, 1); } }
"""
DATA = {"N": 40, "y": np.linspace(1, 2, 40).tolist()}


@pytest.fixture(autouse=True)
def write_files():
    Path("functions.stan").write_text(FUNCTIONS)
    Path("main.stan").write_text(PROGRAM, encoding="utf-8")
    Path("data.json").write_text(json.dumps(DATA))


def format_location(model, location):
    spans = [model.module.get_span(line) for line in location if line != REVERSE_PASS]
    return " ".join(f"{Path(span.source.name).stem}:{span.line}" for span in spans if span)


def instrument_model(engine_name):
    """Return the model with a recording engine, a getter of its location, and the recorder."""
    model = Model("main.stan", DATA, engine=engine_name)._bound
    if engine_name == "native":
        markers = LocationMarkers()
        return model.replace_engine(NativeEngine(model.module, markers)), markers.get_location, markers
    engine = TimingEngine(model.module, clock=itertools.count().__next__)
    return model.replace_engine(engine), lambda: engine.location, engine


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_location_is_the_call_stack_and_results_are_unchanged(engine):
    model, get_location, _ = instrument_model(engine)
    stacks = []
    stream = SimpleNamespace(write=lambda text: stacks.append(format_location(model, get_location())))
    with contextlib.redirect_stdout(stream):
        value, gradient = model.log_density_gradient([0.3])
    assert stacks == [
        "main:13 functions:7 functions:7 functions:6 functions:2",
        "main:13 functions:7 functions:8",
        "main:15 functions:2",
    ]
    assert get_location() == ()
    expected_value, expected_gradient = Model("main.stan", DATA).log_density_gradient([0.3])
    np.testing.assert_allclose([value, *gradient], [expected_value, *expected_gradient], rtol=1e-12)


def test_marker_shares_no_basic_block_with_arithmetic(monkeypatch):
    """Else the instruction scheduler may run `lgamma` before its marker, as part of the preceding line."""
    Path("main.stan").write_text(
        """data { int N; vector[N] y; } parameters { real s; } model {
          vector[N] u = s * y;
          vector[N] v = lgamma(2 + square(u));
          y ~ normal(v, 1);
        }"""
    )
    model, _, markers = instrument_model("native")
    assemblies = []
    monkeypatch.setattr(pipeline, "print_assembly", assemblies.append)
    model.log_density_gradient([0.3])
    marker_pattern = rf"store volatile .*\b{markers.location_address}\b"
    blocks = [
        str(block)
        for assembly in assemblies
        for function in optimize_assembly(assembly).functions
        for block in function.blocks
    ]
    marker_blocks = [block for block in blocks if re.search(marker_pattern, block)]
    assert len(marker_blocks) >= 6  # both passes of the three lines
    assert [block for block in marker_blocks if "double" in block] == []


def test_deep_recursion_keeps_the_outermost_calls():
    Path("main.stan").write_text(PROGRAM.replace("recurse(s, 2)", "recurse(s, 100)"), encoding="utf-8")
    model, get_location, _ = instrument_model("native")
    stacks = []
    stream = SimpleNamespace(write=lambda text: stacks.append(format_location(model, get_location())))
    with contextlib.redirect_stdout(stream):
        model.log_density_gradient([0.0])
    assert re.fullmatch(r"main:13( functions:7)+ functions:6 functions:2", stacks[0])
    assert stacks[2] == "main:15 functions:2"


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_adjoints_belong_to_the_lines_of_their_operations(engine):
    model, _, recorder = instrument_model(engine)
    times = recorder.record_locations(lambda: model.log_density_gradient([0.3]))
    locations = recorder.numbers if engine == "native" else times
    lines = {format_location(model, location) for location in locations if REVERSE_PASS in location}
    assert {"main:7", "main:12", "main:13 functions:9"} <= lines


def test_lines_have_own_and_cumulative_times():
    source = Source("a.stan", "f(); g();\n  recurse();\n")
    first, second, recursive = Span(source, 0, 4), Span(source, 5, 9), Span(source, 12, 22)
    stacks = [
        StackTime([first], False, 1.0),
        StackTime([second], True, 2.0),
        StackTime([second, recursive, recursive], False, 4.0),
        StackTime([], False, 8.0),
    ]
    assert sum_lines(stacks) == [("a.stan", 2, "recurse();", 4, 0, 4), ("a.stan", 1, "f(); g();", 1, 2, 7)]


@pytest.mark.parametrize("seconds", [1e-7, 0.02, 5.0])
def test_timing_returns_the_time_per_evaluation_soon_after_the_duration(seconds):
    counts = []
    assert time_evaluations(counts.append, 1.0, lambda: seconds * sum(counts)) == pytest.approx(seconds)
    assert seconds * sum(counts) <= 1.0 + 2.1 * seconds


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_command_reports_lines_and_blocks(engine):
    arguments = "profile", "main.stan", "data.json", "--engine", engine, "--duration", 0.05
    profile = json.loads(run_command(*arguments, "--json").stdout)  # which `print` would spoil
    assert [(block["name"], block["per"]) for block in profile["blocks"]] == [
        ("mean", "gradient"),
        ("likelihood", "gradient"),
        ("mean", "draw"),
        ("draws, é", "draw"),
        ("setup", "run"),
    ]
    total = sum(line["forward_seconds"] + line["reverse_seconds"] for line in profile["lines"])
    assert total + profile["other_seconds"] == pytest.approx(profile["gradient_seconds"])
    has_data_line = any(line["code"] == "target += sum(lgamma(y));" for line in profile["lines"])
    assert has_data_line == (engine == "autograd")


def test_text_has_a_row_for_each_line_and_block():
    profile = Model("main.stan", DATA, engine="autograd").profile(duration=0.01)
    assert re.search(r"%.* main\.stan:12 +target \+= cos\(m\[n\]\);\n", str(profile))
    assert re.search(r"%.* gradient +likelihood\n", str(profile))


def test_terms_of_integer_parameters_keep_their_lines_and_blocks():
    code = """data { vector[3] y; }
    parameters { real m; array[3] int<lower=0, upper=1> z; }
    model {
      z ~ bernoulli(0.3);
      profile("outcome") { for (n in 1:3) y[n] ~ normal(m * z[n], 1); }
    }"""
    profile = Model.from_string(code, {"y": [1, 2, 3]}, engine="autograd").profile(duration=0.01)
    (line,), (block,) = [line for line in profile.lines if line.line == 5], profile.blocks
    assert (block.name, block.seconds) == ("outcome", pytest.approx(line.seconds))


def test_fit_supplies_points_where_random_ones_are_invalid():
    code = 'parameters { real x; } model { if (x < 5) reject("too low"); x ~ normal(9, 1); }'
    model = Model.from_string(code, engine="autograd")
    with pytest.raises(SamplingError, match=r"(?s)too low.*pass a fit"):
        model.profile()
    fit = model.optimize(inits={"x": 8})
    assert [line.line for line in model.profile(fit=fit, duration=0.01).lines] == [1]
    with pytest.raises(DataError, match="1 unconstrained parameters, but draws of 2"):
        Model.from_string("parameters { vector[2] x; }", engine="autograd").profile(fit=fit)


@pytest.mark.parametrize("duration", [0, -1.0, float("nan"), float("inf"), "1"])
def test_invalid_duration_is_refused(duration):
    with pytest.raises(StanliteError, match="duration must be a positive number"):
        Model.from_string("", engine="autograd").profile(duration=duration)


def test_profile_blocks_do_not_change_the_generated_code():
    Path("plain.stan").write_text(re.sub(r'profile\(".*?"\)', "", PROGRAM))
    sources = [Model(path, DATA, engine="autograd").python_source for path in ("main.stan", "plain.stan")]
    assert sources[0] == sources[1]


def test_executable_writes_the_profile_file():
    code = """parameters { real x; } model { profile("a,b") { x ~ normal(0, 1); } }
    generated quantities { real y; profile("draws") { y = normal_rng(x, 1); } }"""

    def read_counts(command_line):
        assert run_model(f"{command_line} profile_file=times.csv", code) == 0
        with open("times.csv", newline="") as file:
            rows = list(csv.DictReader(file))
        for row in rows:
            parts = float(row["forward_time"]) + float(row["reverse_time"])
            assert float(row["total_time"]) == pytest.approx(parts, rel=1e-4)
            assert row["chain_stack"] == row["no_chain_stack"] == "NA"
        return [(row["name"], int(row["autodiff_calls"]), int(row["no_autodiff_calls"])) for row in rows]

    counts = read_counts("sample num_warmup=20 num_samples=30 output file=a.csv")
    assert counts == [("a,b", read_table("a.csv")["n_leapfrog__"].sum(), 0), ("draws", 0, 30)]
    assert read_counts("optimize output") == [("a,b", 1, 0), ("draws", 0, 1)]
    assert read_counts("generate_quantities fitted_params=a.csv output") == [("a,b", 0, 0), ("draws", 0, 30)]
