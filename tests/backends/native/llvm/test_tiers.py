"""Optimisation goes to the code that runs most."""

from collections import OrderedDict

import numpy as np
import pytest

from stanlite import Model
from stanlite.backends.native import pipeline
from stanlite.backends.native.llvm import module
from stanlite.backends.native.runtime.abi import infer_type
from stanlite.dsl import exp
from stanlite.errors import DomainError


def sum_exponentials(short, long):
    total = 0.0
    for i in range(len(short)):
        total += exp(short[i])
    for i in range(len(long)):
        total += exp(total * long[i])
    for i in range(len(long)):
        long[i] = exp(long[i])
    return total


def get_hot_functions(length, call_count, function=sum_exponentials):
    types = infer_type((np.ones(8), np.ones(length)), False)
    main = pipeline.lower_function(function, types, None)[0]
    entries, _ = pipeline.run_passes(main, True, call_count=call_count)
    headers = [definition.header for definition in module.assemble_module(entries, True).definitions[True]]
    return [header.split('"')[1] for header in headers if '"main' in header]


def test_short_code_that_runs_once_is_cold():
    assert get_hot_functions(20, 1) == []


def test_long_loop_is_hot_though_it_runs_once():
    names = get_hot_functions(4_000_000, 1)
    assert names
    assert all(name.startswith("main.loop") for name in names)


@pytest.mark.parametrize("call_count", [None, pipeline.GRADIENT_COUNT])
def test_small_function_that_runs_often_is_hot_throughout(call_count):
    assert get_hot_functions(20, call_count) == ["main"]


def test_similar_loops_share_a_function_and_keep_their_messages(monkeypatch, tmp_path):
    count, programs, assemble = 12, [], pipeline.assemble_module
    parameters = "".join(f"vector[9] a{k};" for k in range(count))
    terms = "".join(f"\ntarget += normal_lupdf(0 | 1, a{k});" for k in range(count))

    def record_program(*args):
        programs.append(assemble(*args))
        return programs[-1]

    monkeypatch.setenv("STANLITE_MODEL_CACHE", str(tmp_path))
    monkeypatch.setattr(pipeline, "assemble_module", record_program)
    monkeypatch.setattr("stanlite.backends.native.llvm.tiers._COMPILE_BUDGET", 300)
    model = Model.from_string(f"parameters {{ {parameters} }} model {{ {terms} }}")
    x = np.linspace(1, 2, model.dimension)
    value, gradient = model.log_density_gradient(x)
    (density,) = (program for program in programs if "enter_bind" in program.exports)
    assert 1 <= len(density.loop_functions) <= 3
    assert value == pytest.approx(np.sum(-0.5 / x**2 - np.log(x)))
    np.testing.assert_allclose(gradient, 1 / x**3 - 1 / x, atol=1e-14)
    x[9 * 7 + 4] = -3.0
    with pytest.raises(DomainError, match="is -3") as caught:
        model.log_density_gradient(x)
    assert caught.value.span.line == 9


@pytest.mark.parametrize(("count", "build_count"), [(100, 1), (10_000_000, 2)])
def test_long_transformed_data_restarts_in_optimized_code(count, build_count, monkeypatch, tmp_path, capsys):
    call_counts, build_function = [], pipeline.build_function

    def record_build(function, *args):
        call_counts.extend(args[4:5] if function.__name__ == "transformed_data" else ())
        return build_function(function, *args)

    monkeypatch.setenv("STANLITE_MODEL_CACHE", str(tmp_path))
    monkeypatch.setattr(pipeline, "build_function", record_build)
    monkeypatch.setattr("stanlite.backends.native.compiled._loaded", OrderedDict())
    source = """
        data { array[1] int n; }
        transformed data {
          real u = uniform_rng(0, 1), total = 0;
          print("before ", u);
          for (i in 1:n[1]) total += i / 2.0;
          print("after");
        }
        generated quantities { real draw = u, result = total; }
    """
    values = Model.from_string(source, {"n": [count]}, seed=1).constrain([], generated=True)
    assert call_counts == [1, None][:build_count]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["before", "after"]
    assert values["result"] == count * (count + 1) / 4
    interpreted = Model.from_string(source, {"n": [1]}, seed=1, engine="autograd")
    assert values["draw"] == interpreted.constrain([], generated=True)["draw"]


def scale_exponentials(factors, values):
    scale = factors[0] * factors[1]
    for i in range(len(values)):
        values[i] = sum([exp(k + scale * values[i]) for k in range(1, 20)])


def test_function_that_is_nearly_one_hot_loop_is_hot_throughout():
    assert get_hot_functions(4_000_000, 1, scale_exponentials) == ["main"]
