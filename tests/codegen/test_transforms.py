"""Constrained types: their Jacobians against finite differences, round trips, and Stan's own coordinates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import helmert
from scipy.special import expit, softmax

from stanlite import DataError, DomainError, FatalError, Model
from stanlite.backends.engine import ENGINES

on_both_engines = pytest.mark.parametrize("engine", ENGINES)


def make_triangle_selector(offset):
    return lambda x: x[(..., *np.tril_indices(x.shape[-2], offset, x.shape[-1]))]


# Each type, with the elements that determine the others, and the log of the volume that those leave out.
TYPES = {
    "real<lower=-1>": (np.asarray, 0),
    "vector<upper=2>[3]": (np.asarray, 0),
    "matrix<lower=-1, upper=3>[2, 3]": (np.asarray, 0),
    "row_vector<lower=[0, negative_infinity()], upper=[positive_infinity(), 1]>[2]": (np.asarray, 0),
    "array[2] real<offset=1, multiplier={2.0, 3}>": (np.asarray, 0),
    "array[2] ordered[3]": (np.asarray, 0),
    "positive_ordered[3]": (np.asarray, 0),
    "array[2] simplex[4]": (lambda x: x[:, :-1], 0),
    "sum_to_zero_vector[4]": (lambda x: x[:-1], np.log(4) / 2),
    "sum_to_zero_matrix[3, 4]": (lambda x: x[:-1, :-1], (3 * np.log(3) + 2 * np.log(4)) / 2),
    "row_stochastic_matrix[2, 3]": (lambda x: x[:, :-1], 0),
    "column_stochastic_matrix[3, 2]": (lambda x: x[:-1], 0),
    "cholesky_factor_corr[4]": (make_triangle_selector(-1), 0),
    "array[2] corr_matrix[4]": (make_triangle_selector(-1), 0),
    "cholesky_factor_cov[3]": (make_triangle_selector(0), 0),
    "cholesky_factor_cov[4, 2]": (make_triangle_selector(0), 0),
    "cov_matrix[3]": (make_triangle_selector(0), 0),
}


def compute_finite_differences(function, x, step=1e-6):
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))])


def draw_point(model):
    return np.random.default_rng(1).uniform(-1, 1, model.dimension)


@on_both_engines
@pytest.mark.parametrize("declared", TYPES)
def test_jacobian_gradient_and_round_trip(declared, engine):
    independent, log_volume_correction = TYPES[declared]
    model = Model.from_string(f"parameters {{ {declared} v; }}", engine=engine)
    x = draw_point(model)
    jacobian = compute_finite_differences(
        lambda x: independent(np.asarray(model.constrain(x)["v"])).ravel(), x
    )
    log_density, gradient = model.log_density_gradient(x)
    assert log_density == pytest.approx(np.linalg.slogdet(jacobian)[1] + log_volume_correction, abs=1e-7)
    assert_allclose(gradient, compute_finite_differences(model.log_density, x), atol=1e-7)
    assert model.log_density(x, jacobian=False) == 0
    assert_allclose(model.unconstrain(model.constrain(x)), x, atol=1e-12)


@on_both_engines
def test_unit_vector_is_normalized_with_normal_prior(engine):
    model = Model.from_string("parameters { unit_vector[2] v; }", engine=engine)
    assert_allclose(model.constrain([3, -4])["v"], [0.6, -0.8])
    assert model.log_density([3, -4]) == -12.5
    with pytest.raises(DomainError, match="length 0"):
        model.log_density([0, 0])


@on_both_engines
def test_coordinates_are_in_stans_order(engine):
    model = Model.from_string(
        """parameters {
          array[2] matrix[2, 2] m; complex_vector[2] z; array[2] tuple(real<lower=0>, vector[2]) t;
          simplex[3] s; cholesky_factor_cov[2] factor; row_stochastic_matrix[2, 3] rows;
        }""",
        engine=engine,
    )
    x = draw_point(model)
    values = model.constrain(x)
    assert_allclose(values["m"], x[:8].reshape(2, 2, 2).transpose(0, 2, 1))
    assert_allclose(values["z"], x[8:12:2] + 1j * x[9:12:2])
    assert_allclose(values["t.1"], np.exp(x[[12, 15]]))
    assert_allclose(values["t.2"], x[[[13, 14], [16, 17]]])
    assert_allclose(values["s"], softmax(x[18:20] @ helmert(3)))
    assert_allclose(values["factor"], [[np.exp(x[20]), 0], [x[21], np.exp(x[22])]])
    assert_allclose(values["rows"], softmax(x[23:].reshape(2, 2).T @ helmert(3), axis=1))
    assert_allclose(model.unconstrain(values), x)
    assert model.parameter_names[1:3] == ["m[1,2,1]", "m[1,1,2]"]
    assert model.parameter_names[11:16] == ["z[2].imag", "t.1[1]", "t.2[1,1]", "t.2[1,2]", "t.1[2]"]


@on_both_engines
def test_container_bounds_repeat_over_an_array_of_tuples(engine):
    code = "parameters { array[2] tuple(vector<lower=[1, 2]', upper=5>[2], real) t; }"
    model = Model.from_string(code, engine=engine)
    x = draw_point(model)
    assert_allclose(model.constrain(x)["t.1"], [1, 2] + expit(x.reshape(2, 3)[:, :2]) * [4, 3])


@on_both_engines
def test_types_with_no_coordinates(engine):
    code = "parameters { simplex[1] s; corr_matrix[1] c; sum_to_zero_matrix[1, 2] z; cov_matrix[0] none; }"
    model = Model.from_string(code, engine=engine)
    values = {name: value.tolist() for name, value in model.constrain([]).items()}
    assert values == {"s": [1], "c": [[1]], "z": [[0, 0]], "none": []}
    assert model.log_density([]) == 0


@on_both_engines
@pytest.mark.parametrize(
    ("declared", "call"),
    [
        ("vector<lower=-1, upper=2>[3]", "lower_upper_bound_{}({}, -1, 2)"),
        ("simplex[4]", "simplex_{}({})"),
        ("corr_matrix[3]", "corr_matrix_{}({}, 3)"),
    ],
)
def test_transform_functions_match_the_declarations(declared, call, engine):
    inverse = call.format("unconstrain", "v").replace(", 3)", ")")
    code = f"""parameters {{ vector[3] y; }}
        transformed parameters {{
          {declared} v = {call.format("jacobian", "y")}; vector[3] back = {inverse};
        }}"""
    called = Model.from_string(code, engine=engine)
    plain = Model.from_string(f"parameters {{ {declared} v; }}", engine=engine)
    x = draw_point(plain)
    assert_allclose(called.constrain(x)["v"], plain.constrain(x)["v"])
    assert_allclose(called.constrain(x)["back"], x)
    assert called.log_density(x) == pytest.approx(plain.log_density(x))
    assert called.log_density(x, jacobian=False) == 0


@on_both_engines
@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("real a; real<lower=a, upper=-1> b;", DomainError, "lower bound is 0"),
        ("real a; real<multiplier=a> b;", DomainError, "multiplier is 0"),
        ("vector<lower=[1, 2, 3]'>[2] b;", FatalError, "'b' has size 2"),
        ("vector[-1] b;", FatalError, "size of 'b' is -1"),
        ("cholesky_factor_cov[1, 2] b;", FatalError, "'b' has 1 rows"),
        ("real a; } transformed parameters { vector<upper=1>[2] b = [a, 3]';", DomainError, r"'b\[2\]' is 3"),
        ("real a; } transformed parameters { real<lower=0> b;", DomainError, "'b' is nan"),
        ("real a; } transformed parameters { simplex[2] b = [a, 3]';", DomainError, "'b' sums to 3"),
    ],
)
def test_violated_constraint_raises(code, error, message, engine):
    with pytest.raises(error, match=message):
        model = Model.from_string(f"parameters {{ {code} }}", engine=engine)
        model.log_density(np.zeros(model.dimension))


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("real<lower=0>", 0, "edge"),
        ("real<lower=0>", -1, "at least 0"),
        ("simplex[2]", [0, 1], "edge"),
        ("positive_ordered[2]", [-1, 1], "at least 0"),
        ("ordered[2]", [1, 1], "increasing"),
        ("unit_vector[2]", [1, 1], "length 1"),
        ("sum_to_zero_vector[2]", [1, 1], "sums to 2"),
        ("sum_to_zero_matrix[2, 2]", [[1, -1], [1, -1]], "a column of 'v'"),
        ("row_stochastic_matrix[2, 2]", [[0.3, 0.6], [0.7, 0.4]], "a row of 'v'"),
        ("column_stochastic_matrix[2, 2]", [[0.3, 0.7], [0.6, 0.4]], "a column of 'v'"),
        ("cov_matrix[2]", [[1, 2], [2, 1]], "positive definite"),
        ("cov_matrix[2]", [[1, 0.5], [0, 1]], "symmetric"),
        ("corr_matrix[2]", [[2, 0], [0, 1]], "diagonal"),
        ("cholesky_factor_cov[2]", [[1, 1], [0, 1]], "triangular"),
        ("cholesky_factor_cov[2]", [[1, 0], [0, -1]], "diagonal"),
        ("cholesky_factor_corr[2]", [[1, 0], [1, 1]], "length 1"),
    ],
)
def test_unconstrain_rejects_invalid_value(declared, value, message):
    model = Model.from_string(f"parameters {{ {declared} v; }}", engine="autograd")
    with pytest.raises(DataError, match=message):
        model.unconstrain({"v": value})
