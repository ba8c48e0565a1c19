"""Each view is checked against the model's density, and against finite differences of its own map."""

import numpy as np
import pytest
import scipy.linalg

from stanlite import Model
from stanlite.density.interface import evaluate_density
from stanlite.errors import DomainError

T = 30
STEPS = np.random.default_rng(0).uniform(0.5, 2, T)
DATA = {"T": T, "dt": STEPS, "gaps": np.where(np.arange(T) % 7 == 3, 0.0, STEPS)}
HYPERPARAMETERS = "real mu; real<lower=0> sigma; real<lower=-1, upper=1> phi;"


def create_model(model, parameters="vector[T] z;", transformed="", functions="", engine="native", data=DATA):
    text = f"""
        functions {{ {functions} }}
        data {{ int T; vector[T] dt; vector[T] gaps; }}
        parameters {{ {HYPERPARAMETERS} {parameters} }}
        transformed parameters {{ {transformed} }}
        model {{ {model} }}"""
    return Model.from_string(text, data, engine=engine)


def create_series(body, **keywords):
    """A model in which `body` computes the states `x` from the innovations `z`."""
    return create_model(f"vector[T] x; {body} z ~ std_normal(); dt ~ normal(x, 1);", **keywords)


def get_views(model):
    return model._bound.get_field_views()


def compute_differences(function, point, directions):
    return np.array([function(point + 1e-5 * v) - function(point - 1e-5 * v) for v in directions]) / 2e-5


def check_view(model, max_row_count, constraint_count=0):
    """Check the first view, and that a typical row of its Hessian has at most `max_row_count` non-zeros."""
    view = get_views(model)[0]
    evaluator, dimension = view.density.create_evaluator(), view.density.dimension
    assert view.constraints.shape == (constraint_count, dimension)
    assert [block.start for block in view.blocks] == [
        0,
        *np.cumsum([block.size for block in view.blocks])[:-1],
    ]
    positions = np.random.default_rng(1).uniform(-1, 1, (2, model.dimension))
    points = view.from_model(positions)
    np.testing.assert_allclose(view.constraints @ points.T, 0, atol=1e-10)
    recovered, log_jacobians = view.to_model(points)
    np.testing.assert_allclose(recovered, positions, atol=1e-9)
    basis = scipy.linalg.null_space(view.constraints).T if constraint_count else np.eye(dimension)
    log_volume = view.log_constraint_volume - np.linalg.slogdet(view.constraints @ view.constraints.T)[1] / 2
    for position, point, log_jacobian in zip(positions, points, log_jacobians):
        value = evaluate_density(evaluator, point)[0]
        assert value - log_jacobian == pytest.approx(model.log_density(position), rel=1e-9)
        jacobian = compute_differences(lambda y: view.to_model(y[None])[0][0], point, basis)
        assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_jacobian + log_volume, abs=1e-5)
    derivatives = compute_differences(
        lambda y: evaluate_density(evaluator, y)[0], points[0], np.eye(dimension)
    )
    np.testing.assert_allclose(evaluate_density(evaluator, points[0])[1], derivatives, rtol=1e-5, atol=1e-4)
    hessian = compute_differences(lambda y: evaluate_density(evaluator, y)[1], points[0], np.eye(dimension))
    field = np.repeat([block.size >= 20 for block in view.blocks], [block.size for block in view.blocks])
    assert np.quantile(np.count_nonzero(hessian[field][:, field], axis=1), 0.9) <= max_row_count
    return view


def test_blocks_partition_the_parameters():
    model = Model.from_string(
        """parameters { real mu; vector<lower=0>[3] tau; simplex[4] w; matrix[5, 6] x; }
        model { to_vector(x) ~ normal(mu, tau[1]); }""",
        engine="autograd",
    )
    (view,) = get_views(model)
    assert view.blocks == [("mu", 0, 1, True), ("tau", 1, 3, False), ("w", 4, 3, False), ("x", 7, 30, True)]
    assert view.density is model._bound.density


def test_small_model_has_no_view():
    assert not get_views(create_model("z ~ std_normal();", "vector[3] z; simplex[100] w;", engine="autograd"))


# Constraints and reductions

WALK = "z[2:] ~ normal(z[:T - 1], sigma);"


def test_sum_to_zero_types_become_constraints():
    model = create_model(
        WALK + "for (k in 1:2) a[k] ~ normal(z, 1); to_vector(b) ~ normal(mu, 1); target += sum(exp(z));",
        "sum_to_zero_vector[T] z; array[2] sum_to_zero_vector[T] a; sum_to_zero_matrix[4, 6] b;",
    )
    check_view(model, 5, 1 + 2 + 9)


def test_bounded_field_is_offered_on_both_scales():
    model = create_model(
        "z[2:] ~ normal(z[:59], sigma); w ~ normal(z, 1); log(v) ~ normal(0, 1);",
        "vector<lower=-3, upper=max(dt)>[60] z; vector<upper=4>[60] w; vector<lower=0>[60] v;",
    )
    view, alternative = check_view(model, 4), get_views(model)[1]
    position = np.zeros(model.dimension)
    point = view.from_model(position[None])[0]
    np.testing.assert_allclose(point[[3, 63, 123]], [(STEPS.max() - 3) / 2, 3, 0])
    point[3] = -3.1
    with pytest.raises(DomainError):
        evaluate_density(view.density.create_evaluator(), point)
    draws = np.random.default_rng(2).normal(size=(50, model.dimension))
    assert view.is_suitable(0.05 * draws)
    assert not view.is_suitable(draws)
    assert alternative.is_suitable(draws)
    extension = view.get_extension()
    expected = [[-np.inf, -3, -np.inf, -np.inf], [np.inf, STEPS.max(), 4, np.inf]]
    np.testing.assert_allclose(extension.bounds[:, [0, 3, 63, 123]], expected)
    assert np.isfinite(evaluate_density(extension.view.density.create_evaluator(), point)[0])
    assert alternative.get_extension() is None


@pytest.mark.parametrize(
    ("statements", "constraint_count"),
    [
        ("sum(z) ~ normal(0, 0.1); dt ~ normal(z - mean(z), 1); target += -square(dt' * z);", 3),
        ("append_row(z, -sum(z)) ~ normal(mu, 1); z ~ centered(dt);", 3),
        ("real total = 0; for (t in 1:T) total += gaps[t] * z[t]; total ~ normal(mu, 1);", 1),
    ],
)
def test_dense_reductions_become_constraints(statements, constraint_count):
    functions = """real centered_lpdf(vector x, vector weights) {
        if (x[1] > 100) reject("x[1] is too large");
        return normal_lupdf(sum(x) | 0, 1) + normal_lupdf(dot_product(weights, x) | 0, 2);
    }"""
    check_view(create_model(WALK + statements, functions=functions), 3, constraint_count)


# Recurrences

RECURRENCES = {
    "scaled sum": ("x = mu + sigma * cumulative_sum(z);", 3),
    "second order": ("x = cumulative_sum(cumulative_sum(sigma * z));", 5),
    "volatility": (
        """x = z * sigma; x[1] /= sqrt(1 - phi * phi); x += mu;
        for (t in 2:T) x[t] += phi * (x[t - 1] - mu);""",
        3,
    ),
    "autoregression": (
        "x[1] = mu; x[2] = z[1]; for (t in 3:T) x[t] = phi * x[t - 1] - 0.3 * x[t - 2] + sigma * z[t - 1];",
        5,
    ),
    "scalar state": ("real s = mu; for (t in 1:T) { s = exp(-sigma * dt[t]) * s + z[t]; x[t] = s; }", 3),
    "steps of length zero": (
        "x[1] = z[1]; for (t in 2:T) x[t] = x[t - 1] + sigma * sqrt(gaps[t]) * z[t];",
        3,
    ),
    "seasonal": ("x[1:3] = z[1:3]; for (t in 4:T) x[t] = -sum(x[t - 3:t - 1]) + sigma * z[t];", 7),
    "nonlinear": ("x[1] = z[1]; for (t in 2:T) x[t] = sin(x[t - 1]) + exp(x[t - 1] / 9) * z[t];", 3),
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_recurrence_is_centered(name):
    body, max_row_count = RECURRENCES[name]
    check_view(create_series(body), max_row_count)


def test_coordinates_are_the_states_that_the_likelihood_reads():
    model = create_model(
        "z ~ std_normal(); dt ~ normal(x, 1);", transformed="vector[T] x = mu + sigma * cumulative_sum(z);"
    )
    (view,), position = get_views(model), np.random.default_rng(3).normal(size=model.dimension)
    np.testing.assert_allclose(view.from_model(position[None])[0, 3:], model.constrain(position)["x"])


def test_coupled_level_and_slope():
    body = """vector[T] slope; x[1] = z[1]; slope[1] = w[1]; w ~ std_normal();
        for (t in 2:T) { slope[t] = slope[t - 1] + sigma * w[t]; x[t] = x[t - 1] + slope[t] + z[t]; }"""
    check_view(create_series(body, parameters="vector[T] z; array[T] real w;"), 6)


def test_vector_states_with_cholesky_factor():
    model = create_model(
        """array[T] vector[4] x; x[1] = z[, 1];
        for (t in 2:T) x[t] = phi * x[t - 1] + diag_pre_multiply(tau, L) * z[, t];
        to_vector(z) ~ std_normal(); for (t in 1:T) dt[t] ~ normal(x[t], 1);""",
        "matrix[4, T] z; vector<lower=0>[4] tau; cholesky_factor_corr[4] L;",
    )
    check_view(model, 12)


def test_panel_in_function_with_centered_states():
    functions = """vector accumulate(vector e, real rho) {
        vector[rows(e)] x;
        x[1] = e[1] / sqrt(1 - rho^2);
        for (t in 2:rows(e)) x[t] = rho * x[t - 1] + e[t];
        return x;
    }"""
    model = create_model(
        """for (j in 1:2) {
            vector[T] x = accumulate(z[j], phi);
            z[j] ~ normal(0, sigma); dt ~ normal(x - mean(x), 1);
        }""",
        "array[2] vector[T] z;",
        functions=functions,
    )
    check_view(model, 3, 2)


def test_scale_that_is_another_recurrence():
    body = "x = cumulative_sum(exp(sigma * cumulative_sum(w) / 9) .* z); w ~ std_normal();"
    check_view(create_series(body, parameters="vector[T] w; vector[T] z;"), 6)


def test_autograd_engine():
    check_view(create_series("x = cumulative_sum(sigma * z); x -= mean(x);", engine="autograd"), 3, 1)


def test_scale_of_either_sign_stays_outside_the_coordinates():
    model = create_series("x = (mu + 5) * cumulative_sum(z);")
    view, position = check_view(model, 3), np.linspace(-1, 1, model.dimension)
    np.testing.assert_allclose(view.from_model(position[None])[0, 3:], np.cumsum(position[3:]))


@pytest.mark.parametrize(
    "body",
    [
        "x = cumulative_sum((mu + 5) * z);",
        "x = cumulative_sum(square(mu) * z);",
        "x = cumulative_sum(fmin(1, fdim(1e6, mu)) * z);",
        "x = cumulative_sum(exp(z));",
        "x = z; for (t in 2:T) if (mu < 1e6) x[t] += x[t - 1];",
        "x = z; for (t in 2:T) { if (z[t] > 1e6) break; x[t] += x[t - 1]; }",
        "x = cumulative_sum(z + exp(-1e3 / sigma) * reverse(z));",
        "x = z - sum(sigma * z);",
        "x = z - sum(z + 1);",
        "x = cumulative_sum(sigma * z); if (target() < -1e6) reject(x);",
        "x = z - sum(mu > 1e6 ? 2 * z : z);",
    ],
)
def test_invalid_cut_is_not_used(body):
    model = create_series(body)
    assert get_views(model)[0].density is model._bound.density


def test_long_recurrence_with_tiny_scale_keeps_its_precision():
    size = 100_000
    data = {"T": size, "dt": np.ones(size), "gaps": np.ones(size)}
    (view,) = get_views(create_series(RECURRENCES["volatility"][0], data=data))
    point = np.concatenate([[0.0, -40.0, 0.0], np.exp(-40) * np.random.default_rng(4).normal(size=size)])
    positions, log_jacobians = view.to_model(point[None])
    np.testing.assert_allclose(positions[0, 3:], point[3:] / np.exp(-40), rtol=1e-14)
    assert log_jacobians[0] == pytest.approx(40 * size)
