"""Structurally identical loops are outlined into one function."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stanlite import DomainError, Model
from stanlite.backends.native import pipeline
from stanlite.backends.native.ir.ops import find_reachable_functions
from stanlite.backends.native.ir.verify import verify_function

SIZE = 24
CODE = f"""
data {{ matrix[{SIZE}, {SIZE}] w; }}
parameters {{ matrix[{SIZE}, {SIZE}] a, b; }}
model {{ target += sum(w .* (a * b * a)) + sum(w .* (b * b)); }}
generated quantities {{ matrix[{SIZE}, {SIZE}] ab = a * b, ba = b * a; }}
"""


@pytest.fixture
def emitted_functions(monkeypatch, tmp_path):
    """The functions that reach LLVM."""
    functions, assemble = [], pipeline.assemble_module

    def record_functions(entries, optimize):
        functions.extend(item for entry in entries for item in find_reachable_functions(entry))
        return assemble(entries, optimize)

    monkeypatch.setattr(pipeline, "assemble_module", record_functions)
    monkeypatch.setenv("STANLITE_MODEL_CACHE", str(tmp_path))
    return functions


def test_outlined_matrix_products_keep_their_values(emitted_functions):
    w, a, b = np.random.default_rng(1).normal(size=(3, SIZE, SIZE))
    model = Model.from_string(CODE, {"w": w})
    assert any("outlined" in item.name for item in emitted_functions)
    for item in emitted_functions:
        verify_function(item)
    x = np.concatenate([a.ravel("F"), b.ravel("F")])
    value, gradient = model.log_density_gradient(x)
    assert value == pytest.approx((w * (a @ b @ a + b @ b)).sum())
    gradients = w @ (b @ a).T + (a @ b).T @ w, a.T @ w @ a.T + w @ b.T + b.T @ w
    np.testing.assert_allclose(gradient, np.concatenate([item.ravel("F") for item in gradients]), atol=1e-10)
    fit = model.sample(algorithm="fixed_param", chains=1, iter_sampling=1, inits={"a": a, "b": b})
    np.testing.assert_allclose(fit.draws("ab")[0, 0], a @ b, atol=1e-12)
    np.testing.assert_allclose(fit.draws("ba")[0, 0], b @ a, atol=1e-12)


@pytest.mark.parametrize("name", ["u", "v"])
def test_loops_with_different_messages_are_not_merged(name):
    code = """parameters { vector[2000] a, b; }
        transformed parameters { vector<lower=0>[2000] u = exp(a) - 0.5, v = exp(b) - 0.5; }"""
    x = np.zeros(4000)
    x[7 if name == "u" else 2007] = -3.0
    with pytest.raises(DomainError, match=rf"{name}\[8\]"):
        Model.from_string(code).log_density(x)


def test_small_stack_does_not_trigger_recursion_error():
    code = "parameters { matrix[20, 20] a; } model { target += sum(" + " * ".join("a" * 12) + "); }"
    model, previous_size = Model.from_string(code), threading.stack_size(192 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(model.log_density, np.eye(20).ravel()).result() == 20
    finally:
        threading.stack_size(previous_size)
