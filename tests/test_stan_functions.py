"""Stan functions called from Python, and Python functions called from Stan."""

import autograd.numpy as anp
import numpy as np
import pytest
from scipy import stats

from stanlite import CompileError, DataError, Model, StanliteError

PROGRAM = """functions {
    vector image(matrix a, vector x, int n) { return n * a * square(x); }
    real half(real x) { return x / 2; }
    int half(int n) { return n %/% 2; }
    real wide_lpdf(real y, real m) { return normal_lupdf(y | m, 3); }
    real noisy_rng(real m) { return normal_rng(m, 1e-9); }
    tuple(complex, int) pair(tuple(real, int) t) { return (to_complex(t.1, 1), t.2); }
}"""


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_stan_functions_return_values_and_gradients(engine):
    functions, a, x = (
        Model.from_string(PROGRAM, engine=engine).functions,
        np.arange(6.0).reshape(2, 3),
        [1, 2, 3],
    )
    assert functions.image(a, x, 2) == pytest.approx(2 * a @ np.square(x))
    by_a, by_x, by_n = functions.image.gradient(a, x, 2)
    assert by_a == pytest.approx(2 * np.eye(2)[:, :, None] * np.square(x))
    assert by_x == pytest.approx(4 * a * x)
    assert by_n is None
    assert (functions.half(5), functions.half(5.0)) == (2, 2.5)
    assert functions.wide_lpdf(1, 2) == pytest.approx(stats.norm(2, 3).logpdf(1))
    assert functions.wide_lpdf.gradient(1, 2) == pytest.approx((1 / 9, -1 / 9))
    assert functions.noisy_rng(4, seed=1) == pytest.approx(4)
    assert functions.pair((2.0, 3)) == (2 + 1j, 3)
    with pytest.raises(DataError, match="'a' must be matrix"):
        functions.image(x, x, 1)
    with pytest.raises(AttributeError, match="it has image, half"):
        functions.double  # noqa: B018


def test_external_python_function_is_differentiated():
    code = """functions { vector bend(vector x, real k); } parameters { vector[2] x; }
        model { for (n in 1:10) target += bend(x, n)[1]; }"""
    external = {"bend": lambda x, k: k * anp.sin(x[::-1])}
    value, gradient = Model.from_string(code, engine="autograd", functions=external).log_density_gradient(
        [1, 2]
    )
    assert [value, *gradient] == pytest.approx([55 * np.sin(2), 0, 55 * np.cos(2)])
    with pytest.raises(StanliteError, match='use engine="autograd"'):
        Model.from_string(code, functions=external)
    with pytest.raises(CompileError, match="never defined"):
        Model.from_string(code, engine="autograd")
