"""Compiled code is specialised on the integer data that decide branches, and only on those."""

import numpy as np
import pytest

from stanlite import Model
from stanlite.backends import native
from stanlite.backends.native import compiled, pipeline
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import find_reachable_functions, walk_ops
from stanlite.dsl import mark_switches
from stanlite.errors import DomainError, FatalError

POINT = np.array([0.3])
DISPATCH = """
functions {
  real apply(real z, int k) {
    if (k == 1) return sin(z);
    if (k == 2 && z > -10) return tanh(z);
    if (k == 3) return atan(z);
    reject("unknown kind ", k);
  }
}
"""
FUNCTIONS = {1: np.sin, 2: np.tanh, 3: np.arctan}


@pytest.fixture
def densities(monkeypatch, tmp_path):
    """Start with empty caches, and collect the IR operations of each density that is compiled."""
    monkeypatch.setenv("STANLITE_MODEL_CACHE", str(tmp_path))
    compiled._loaded.clear()
    lower_density, lowered = pipeline.lower_density, []

    def record_density(*args):
        main = lower_density(*args)
        lowered.append(
            [op for function in find_reachable_functions(main) for op in walk_ops(function.body.ops)]
        )
        return main

    monkeypatch.setattr(pipeline, "lower_density", record_density)
    return lowered


def get_math_names(ops):
    return {op.primitive.name for op in ops if op.code is opcodes.MATH}


def compute_value(model, point=POINT):
    return model.log_density_gradient(point)[0]


def create_model(declarations, statements, data, other_blocks=""):
    blocks = f"data {{ {declarations} }} {other_blocks} parameters {{ real a; }} model {{ {statements} }}"
    return Model.from_string(DISPATCH + blocks, data)


@pytest.mark.parametrize("clears_memory", [False, True])
def test_each_switch_value_is_compiled_once(densities, clears_memory):
    model = create_model("int k;", "target += apply(a, k);", {"k": 1})
    for k in (1, 3, 2, 1, 2, 3):
        if clears_memory:
            compiled._loaded.clear()
        assert compute_value(model.with_data({"k": k})) == pytest.approx(FUNCTIONS[k](0.3))
    assert [get_math_names(ops) for ops in densities] == [{"sin"}, {"atan"}, {"tanh"}]
    assert compute_value(model) == pytest.approx(np.sin(0.3))


def test_evicted_variants_give_no_stale_code(densities, tmp_path):
    model, rng = create_model("int k;", "target += apply(a, k);", {"k": 1}), np.random.default_rng(0)
    for k in rng.integers(1, 4, 12):
        compiled._loaded.clear()
        if entries := sorted(tmp_path.iterdir()):
            entries[rng.integers(len(entries))].unlink()
        assert compute_value(model.with_data({"k": k})) == pytest.approx(FUNCTIONS[k](0.3))


@pytest.mark.parametrize("type", ["real", "int", "vector", "tuple(real, array[] matrix)"])
def test_call_that_always_rejects(type):
    use = {"real": "v", "int": "v", "vector": "v[2]"}.get(type, "v.2[1, 1, 1]")
    declared = {"vector": "vector[2]", "tuple(real, array[] matrix)": "tuple(real, array[1] matrix[2, 2])"}
    model = Model.from_string(
        f"""functions {{ {type} fail(real z) {{ reject("no value for ", z); }} }}
        parameters {{ real a; }}
        model {{ if (a > 0) {{ {declared.get(type, type)} v = fail(a); target += {use}; }} target += a; }}"""
    )
    assert compute_value(model, -POINT) == -0.3
    with pytest.raises(DomainError, match=r"no value for 0\.3"):
        model._bound.densities.compute_gradient(POINT, True, True)


def test_short_loop_keeps_only_the_kinds_that_occur(densities):
    statements = "for (i in 1:3) if (used[i]) target += apply(a, kinds[i]);"
    data = {"kinds": [1, 3, 2], "used": [1, 1, 0]}
    model = create_model("array[3] int kinds; array[3] int used;", statements, data)
    assert get_math_names(densities[0]) == {"sin", "atan"}
    assert not any(op.code is opcodes.CHECK for op in densities[0])
    reordered = model.with_data({"kinds": [7, 3, 1], "used": [0, 1, 1]})
    assert compute_value(reordered) == pytest.approx(np.sin(0.3) + np.arctan(0.3))
    assert len(densities) == 1
    assert compute_value(model.with_data(data | {"used": [0, 1, 1]})) == pytest.approx(
        np.tanh(0.3) + np.arctan(0.3)
    )


def test_switch_in_transformed_data(densities):
    transformed = "transformed data { int k = mean(x) > 0 ? 1 : 3; }"
    model = create_model("vector[2] x;", "target += apply(a, k);", {"x": [1, 2]}, transformed)
    assert compute_value(model.with_data({"x": [5, 2]})) == pytest.approx(np.sin(0.3))
    assert len(densities) == 1
    assert compute_value(model.with_data({"x": [-5, 2]})) == pytest.approx(np.arctan(0.3))


def test_switch_in_other_blocks_and_derivatives():
    code = f"""{DISPATCH} data {{ int k; }} transformed data {{ real c = apply(0.5, k); }}
        parameters {{ real a; }} model {{ target += apply(a, k); }}
        generated quantities {{ real g = c + apply(a, k); }}"""
    model = Model.from_string(code, {"k": 1})
    for k, curvature in ((1, -np.sin(0.3)), (3, -0.6 / 1.09**2)):
        switched = model.with_data({"k": k})
        assert switched.constrain(POINT, generated=True)["g"] == pytest.approx(FUNCTIONS[k]([0.5, 0.3]).sum())
        assert switched.log_density_hessian(POINT)[2][0, 0] == pytest.approx(curvature)


def test_outcomes_indexes_and_counts_are_not_switches(densities):
    declarations = "array[4] int y; array[4] int group; int trial_count; int successes;"
    statements = """
        vector[2] mu = [a, 2 * a]';
        for (n in 1:4) if (y[n] == 0) target += a; else y[n] ~ poisson_log(mu[group[n]]);
        for (n in 1:trial_count) target += a;
        if (trial_count > 0) successes ~ binomial_logit(trial_count, a);"""
    model = create_model(
        declarations, statements, {"y": [0] * 4, "group": [1] * 4, "trial_count": 1, "successes": 0}
    )
    rng = np.random.default_rng(0)
    for trial_count in (1, 2, 9, 40):
        y, group, successes = rng.poisson(1, 4), rng.integers(1, 3, 4), rng.integers(trial_count + 1)
        data = {"y": y, "group": group, "trial_count": trial_count, "successes": successes}
        expected = np.where(y == 0, 1, group * (y - np.exp(0.3 * group))).sum()
        expected += trial_count + successes - trial_count / (1 + np.exp(-0.3))
        assert model.with_data(data).log_density_gradient(POINT)[1][0] == pytest.approx(expected)
    assert len(densities) == 1


def test_loop_without_iterations_is_dropped(densities):
    model = create_model("int n;", "for (i in 1:n) target += sin(a); target += a;", {"n": 0})
    assert compute_value(model) == 0.3
    assert compute_value(model.with_data({"n": 2})) == pytest.approx(0.3 + 2 * np.sin(0.3))
    assert [get_math_names(ops) for ops in densities] == [set(), {"sin"}]


def test_size_from_an_array():
    statements = "vector[sizes[2]] v = rep_vector(a, sizes[2]); target += sum(v);"
    model = create_model("array[2] int sizes;", statements, {"sizes": [1, 3]})
    for size in (3, 0, 5):
        assert compute_value(model.with_data({"sizes": [1, size]})) == pytest.approx(0.3 * size)


def test_switch_index_is_still_checked():
    model = create_model(
        "int i; array[2] int kinds;", "if (a > 0) target += apply(a, kinds[i]);", {"i": 1, "kinds": [1, 1]}
    )
    invalid = model.with_data({"i": 3, "kinds": [1, 1]})
    assert compute_value(invalid, -POINT) == 0
    with pytest.raises(FatalError, match="index 3 is out of range for 'kinds'"):
        invalid.log_density(POINT)


def select_sign(data):
    mark_switches(data, (0,))
    return 1 if data[0][1] > 0 else -1


def test_compiled_function_checks_its_switches_in_each_call():
    class Source(compiled.Locator):
        filename = __file__

    switches = np.array([0, 1])
    run = native.compile_function(select_sign, (switches,), locator=Source(), specialize=True)
    assert run((switches,)) == 1
    switches[1] = 0
    assert run((switches,)) == -1


@pytest.mark.parametrize(("statement_count", "is_deferred"), [(1, False), (400, True)])
def test_outputs_of_a_long_program_are_compiled_on_use(statement_count, is_deferred):
    statements = "total = total + 0.5 * a;" * statement_count
    model = Model.from_string(
        f"parameters {{ real a; }} generated quantities {{ real total = 0; {statements} }}"
    )
    assert ("run_batch" not in vars(model._bound._outputs)) == is_deferred
    assert model.constrain(POINT, generated=True)["total"] == pytest.approx(0.15 * statement_count)
