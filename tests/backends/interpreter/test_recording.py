"""Operations that are added to autograd's graph directly have the derivatives of autograd's own."""

import operator

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import elementwise_grad, grad, hessian, make_jvp

from stanlite import Model
from stanlite.dsl.batching import get_raw_value, wrap_value
from stanlite.dsl.recording import sum_elements, take_elements

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]


def evaluate_random_expression(x, seed, is_direct):
    """Combine scalars and vectors, traced or constant, with the DSL's numbers or with autograd's."""
    rng, (take, total) = np.random.default_rng(seed), (take_elements, sum_elements)
    if not is_direct:
        take, total = operator.getitem, anp.sum
    raw_values = [x, take(x, 1), take(x, np.array([2, 2, 0])), np.float64(1.5), np.array([0.5, 2.0, -3.0])]
    values = list(map(wrap_value, raw_values)) if is_direct else raw_values
    for _ in range(8):
        first, second = rng.choice(len(values), 2, replace=False)
        result = OPERATORS[rng.integers(4)](values[first], values[second])
        values.append([result, -result, abs(result)][rng.integers(3)])
    return sum(total(get_raw_value(value) * x) for value in values)


@pytest.mark.parametrize("seed", range(10))
def test_derivatives_equal_those_of_primitives(seed):
    x = np.random.default_rng(seed).uniform(1, 2, 3)
    for differentiate in (grad, hessian, lambda f: lambda x, *args: make_jvp(f)(x, *args)(x)[1]):
        actual, expected = (
            differentiate(evaluate_random_expression)(x, seed, flag) for flag in (True, False)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def test_adjoint_may_belong_to_an_outer_trace():
    def compute_gradient(scale):
        return grad(lambda x: sum_elements(take_elements(x, np.array([0, 0]))) * scale)(np.ones(2))

    assert elementwise_grad(compute_gradient)(3.0) == 2.0


def test_small_model_calls_no_autograd_primitive(monkeypatch):
    code = """parameters { vector[3] z; real mu; real<lower=0> tau; }
    model { [1, 2, 3]' ~ normal(z * tau + mu, 2); z ~ std_normal(); tau ~ cauchy(0, 5); }"""
    model = Model.from_string(code, engine="autograd")
    monkeypatch.setattr("autograd.core.VJPNode.__init__", None)
    gradient = model.log_density_gradient(np.zeros(5))[1]
    np.testing.assert_allclose(gradient, [1 / 4, 2 / 4, 3 / 4, 6 / 4, 1 - 2 / 26])
