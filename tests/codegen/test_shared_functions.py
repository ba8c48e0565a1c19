"""A large function that is called often is compiled once, and gives the same results as inlined code."""

import numpy as np
import pytest

from stanlite import Model
from stanlite.backends.native import pipeline
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import find_reachable_functions, walk_ops
from stanlite.backends.native.runtime.abi import infer_type
from stanlite.dsl import Constant
from stanlite.errors import FatalError

STEPS = "".join(f"z = sin(z + {step} * v[1]) * w[2] + cos(z);" for step in range(2, 20))
FUNCTIONS = f"""
  real iterate(real start, vector v, vector w) {{ real z = start; {STEPS} return z; }}
  vector spread(real start, vector v, vector w) {{ real z = start; {STEPS} return z * v; }}
  void add_lp(real start, vector v, vector w) {{ real z = start; {STEPS} z ~ normal(0, 1); }}
  void scale_lp(real start, vector v, vector w) {{ real z = start; {STEPS} target += z * sin(target()); }}
"""
CALLS = {
    "real": "target += iterate(#, a, b);",
    "aliased": "target += iterate(#, a, a);",
    "vector": "target += spread(#, a, b)[2];",
    "increment": "add_lp(#, a, b);",
    "reads_target": "scale_lp(#, a, b);",
}
POINT = np.array([0.01, -0.2, 0.3, 0.1])


def create_model(statement, call_count, engine="native"):
    statements = "\n".join(statement.replace("#", f"{index}.5") for index in range(call_count))
    code = f"functions {{ {FUNCTIONS} }} parameters {{ vector[2] a; vector[2] b; }} model {{ {statements} }}"
    return Model.from_string(code, engine=engine)


def lower_model(model):
    function, types = model._bound._translation.module.log_density, infer_type(((), Constant(True)), False)
    return find_reachable_functions(pipeline.lower_density(function, model.dimension, types, None))


@pytest.mark.parametrize("kind", CALLS)
def test_function_is_compiled_once(kind):
    reference = create_model(CALLS[kind], 30, "autograd")
    main, _callee = lower_model(reference)
    assert sum(op.code is opcodes.CALL for op in walk_ops(main.body.ops)) == 30
    value, gradient = create_model(CALLS[kind], 30).log_density_gradient(POINT)
    expected_value, expected_gradient = reference.log_density_gradient(POINT)
    np.testing.assert_allclose([value, *gradient], [expected_value, *expected_gradient], rtol=1e-9)


def test_target_is_not_passed_to_a_function_that_only_adds_to_it():
    main, _ = lower_model(create_model(CALLS["increment"], 30, "autograd"))
    assert {op.code for op in walk_ops(main.body.ops) if main.params[2] in op.args} == {opcodes.ACCUMULATE}


def test_second_derivatives():
    model = create_model(CALLS["vector"], 12)
    gradients = [
        [model.log_density_gradient(POINT + sign * step)[1] for step in 1e-7 * np.eye(4)] for sign in (1, -1)
    ]
    expected = np.subtract(*gradients) / 2e-7
    np.testing.assert_allclose(
        model.log_density_hessian(POINT)[2], expected, atol=1e-6 * np.abs(expected).max()
    )


@pytest.mark.parametrize(
    ("statement", "call_count"),
    [(CALLS["real"], 2), ("for (n in 1:1000) target += iterate(n + #, a, b);", 12)],
)
def test_few_or_hot_calls_are_inlined(statement, call_count):
    assert len(lower_model(create_model(statement, call_count, "autograd"))) == 1


def test_nested_calls_do_not_expand_exponentially():
    levels = [f"real f{n + 1}(real z) {{ return f{n}(z) + f{n}(sin(z)); }}" for n in range(13)]
    functions = " ".join(["real f0(real z) { return cos(z); }", *levels])
    model = Model.from_string(
        f"functions {{ {functions} }} parameters {{ real a; }} model {{ target += f13(a); }}"
    )
    assert sum(len(walk_ops(function.body.ops)) for function in lower_model(model)) < 4000
    z = np.array([0.3])
    for _ in range(13):
        z = np.concatenate([z, np.sin(z)])
    assert model.log_density_gradient([0.3])[0] == pytest.approx(np.cos(z).sum())


def test_error_in_a_shared_function_has_its_line():
    statement = CALLS["real"] + " target += iterate(#, a, b[1:(a[1] > 0 ? 1 : 2)]);"
    with pytest.raises(FatalError, match="index 2 is out of range") as error:
        create_model(statement, 12).log_density_gradient(POINT)
    assert "real iterate" in str(error.value) or "z = sin(z" in str(error.value)
