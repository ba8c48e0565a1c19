"""The Model's interface."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frontend.trees import check_code
from numpy.testing import assert_allclose, assert_array_equal

import stanlite
from stanlite import DataError, DomainError, FatalError, Model, StanliteError
from stanlite.backends.engine import ENGINES
from stanlite.codegen.module import GeneratedModule
from stanlite.codegen.source import generate_source
from stanlite.density.interface import evaluate_density
from stanlite.errors import EvaluationInterrupted
from stanlite.evaluation.outputs import MAX_BATCH_ROWS
from stanlite.model import translate_file

on_both_engines = pytest.mark.parametrize("engine", ENGINES)

REGRESSION = """
data { int N; vector[N] y; }
transformed data { int M = 2 * N; real<lower=0> spread = sd(y); }
parameters { real mu; real<lower=0> sigma; }
transformed parameters { vector[N] z = (y - mu) / sigma; }
model { for (n in 1:N) y[n] ~ normal(mu, sigma); }
generated quantities { array[M] int coins = bernoulli_rng(rep_vector(0.5, M)); real copy = spread; }
"""


@on_both_engines
def test_log_density_and_constrain_match_closed_forms(engine):
    y = np.array([1.0, 2.0, 6.0])
    model = Model.from_string(REGRESSION, {"N": 3, "y": y}, engine=engine)
    y[:] = 0  # the model has its own copy
    z, x = np.array([0, 0.5, 2.5]), [1, np.log(2)]
    log_density, gradient = model.log_density_gradient(x)
    assert log_density == pytest.approx(-z @ z / 2 - 2 * np.log(2))
    assert_allclose(gradient, [z.sum() / 2, z @ z - 2])
    assert model.log_density(x, jacobian=False) == pytest.approx(log_density - np.log(2))
    assert list(model.constrain(x)) == ["mu", "sigma", "z"]
    values = model.constrain(x, generated=True, seed=1)
    assert_allclose(values["z"], z)
    assert values["copy"] == pytest.approx(np.sqrt(7))
    assert values["coins"].dtype == np.int64
    assert_array_equal(values["coins"], model.constrain(x, generated=True, seed=1)["coins"])


@on_both_engines
def test_with_data_does_not_modify_the_original(engine):
    model = Model.from_string(REGRESSION, {"N": 2, "y": [1, 3]}, engine=engine)
    same, longer = model.with_data({"N": 2, "y": [2, 4]}), model.with_data({"N": 3, "y": [1, 1, 2]})
    assert [variant.log_density([0, 0]) for variant in (model, same, longer)] == [-5, -10, -3]
    assert longer.constrain([0, 0], generated=True)["coins"].shape == (6,)


@on_both_engines
def test_seed_determines_transformed_data(engine):
    code = "transformed data { real u = uniform_rng(0, 1); } generated quantities { real copy = u; }"
    first, again, other = (
        Model.from_string(code, engine=engine, seed=seed).constrain([], generated=True) for seed in (1, 1, 2)
    )
    assert first == again != other


@on_both_engines
def test_failed_draw_keeps_its_parameters(engine):
    code = """parameters { real x; } transformed parameters { real<upper=10000> y = 2 * x; }
        generated quantities { real<lower=0> root = x; int one = 1; if (x == 0.5) fatal_error("stop"); }"""
    model = Model.from_string(code, engine=engine)
    x = np.arange(MAX_BATCH_ROWS + 10.0)
    x[[0, MAX_BATCH_ROWS - 1, -1]], x[5] = -1, 6000
    values, failures = model._bound.compute_outputs(x[:, None], np.random.PCG64(1))
    failed = (x < 0) | (x > 5000)
    assert_array_equal(values["x"], x)
    assert_array_equal(values["y"], np.where(x > 5000, np.nan, 2 * x))
    assert_array_equal(values["root"], np.where(failed, np.nan, x))
    assert_array_equal(values["one"], np.where(failed, np.nan, 1))
    assert ["'root' is -1" in str(failure) for failure in failures] == [True, False, True, True]
    assert model.constrain([-1]) == {"x": -1, "y": -2}
    with pytest.raises(DomainError):
        model.constrain([-1], generated=True)
    with pytest.raises(FatalError, match="stop"):
        model.constrain([0.5], generated=True)


@on_both_engines
def test_outputs_do_not_depend_on_blocks_or_threads(engine):
    code = "parameters { real x; } generated quantities { real y = normal_rng(x, 1); }"
    model, draws = Model.from_string(code, engine=engine), np.arange(MAX_BATCH_ROWS + 40.0)[:, None]

    def compute_in_two_blocks(cut):
        rng = np.random.PCG64(1)
        return np.concatenate(
            [model._bound.compute_outputs(block, rng)[0]["y"] for block in np.split(draws, [cut])]
        )

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(compute_in_two_blocks, [0, 7, MAX_BATCH_ROWS])
        assert list(pool.map(model.log_density, draws[:6])) == [0] * 6
    assert all(np.array_equal(first, other) for other in others)
    assert np.std(first - draws[:, 0]) == pytest.approx(1, abs=0.2)


def test_unconstrain_uses_bounds_computed_from_fill():
    code = "parameters { real<lower=0> a; real<lower=a> b; real<lower=b> c; }"
    model, fill = Model.from_string(code, engine="autograd"), np.log([2, 7, 9])
    assert_allclose(model.unconstrain({"b": 5}, fill=fill), np.log([2, 3, 9]))
    assert_allclose(fill, np.log([2, 7, 9]))
    with pytest.raises(DataError, match="'b' is 1, but must be at least 2"):
        model.unconstrain({"b": 1}, fill=fill)
    with pytest.raises(DataError, match="no value is given for 'a'"):
        model.unconstrain({"b": 5})


def test_find_nonfinite_statement_returns_its_line():
    code = "parameters { real x; } model {\nx ~ normal(0, 1);\nx ~ uniform(0, 1);\ntarget += 1; }"
    model = Model.from_string(code, engine="autograd")
    assert model._bound.find_nonfinite_statement([2]).line == 3
    assert model._bound.find_nonfinite_statement([0.5]) is None


@on_both_engines
def test_interrupt_stops_an_endless_loop(engine):
    code = "parameters { real x; } model { real y = x; while (y > 0) y = 2 + sin(y); target += y; }"
    evaluator = Model.from_string(code, engine=engine)._bound.density.create_evaluator()
    threading.Timer(0.05, evaluator.interrupt).start()
    with pytest.raises(EvaluationInterrupted):
        evaluate_density(evaluator, np.ones(1))


@on_both_engines
def test_fatal_error_with_the_text_of_an_interrupt_fails_only_its_draw(engine):
    code = f'generated quantities {{ real y = 1; fatal_error("{EvaluationInterrupted()}"); }}'
    model = Model.from_string(code, engine=engine)
    values, failures = model._bound.compute_outputs(np.empty((2, 0)), np.random.PCG64(1))
    assert np.isnan(values["y"]).all() and len(failures) == 2


def test_invalid_point_seed_or_engine_raises():
    model = Model.from_string("parameters { real x; }", engine="autograd")
    for point in ([1, 2], "x", [[1]], None):
        with pytest.raises(DataError, match="point"):
            model.log_density(point)
    with pytest.raises(StanliteError, match="seed"):
        model.constrain([0], seed=-1)
    with pytest.raises(StanliteError, match="no engine 'jax'"):
        Model.from_string("", engine="jax")


def test_check_and_translate_file_read_a_path(tmp_path):
    path = tmp_path / "model.stan"
    path.write_text(REGRESSION)
    assert stanlite.check(path, {"N": 1, "y": [1]}) == stanlite.check(path) == []
    with pytest.raises(DataError, match="'y'"):
        stanlite.check(path, data={"N": 2, "y": [1]})
    source = translate_file(path)
    assert "for n in range(1, N + 1):\n        target += stan.normal_lupdf(y[n - 1], mu, sigma" in source
    assert Model(path, {"N": 2, "y": [1, 2]}, engine="autograd").python_source == source


def test_generated_source_is_visible_to_inspect():
    script = GeneratedModule(generate_source(check_code(REGRESSION)))
    assert inspect.getsource(script.log_density) in script.source
    assert script.is_size == [True, False, True, False]


def test_invalid_calls_raise_with_a_hint(tmp_path):
    (tmp_path / "part.stan").write_text("real f_rng() { return 1; }")
    model = Model.from_string("functions {\n#include part.stan\n}", include_paths=tmp_path)
    for call, expected in (
        (lambda: model.sample({}), "data go to Model"),
        (lambda: model.sample(data={}), "data go to Model"),
        (lambda: model.functions.f_rng(seed=-1), "seed"),
        (lambda: stanlite.compare({"a": "run", "b": "other"}), "two fits"),
        (lambda: stanlite.step_ladder(0.1), "10 steps"),
    ):
        with pytest.raises(StanliteError, match=expected):
            call()
