"""New rows keep the centres, scales and imputed values of the fitted data."""

from pathlib import Path

import numpy as np
import pytest
from cli_helpers import run_command
from numpy.testing import assert_allclose
from prediction_helpers import assert_normal_moments, create_fit

import stanlite
from stanlite import Fit, Model, StanliteError

X, NEW_X = np.array([1.0, 2, 4, 9, 3]), np.array([20.0, -7, 31])
DATA = {"x": X, "g": [1, 2, 3, 1, 2], "u": [1.0, 2, 6], "y": [0.5, 1, 2, 3, 1]}
NEW_ROWS = {"x": NEW_X, "g": [3, 1, 1]}
GROUP_MEANS = """vector[J] m = zeros_vector(J); vector[J] k = zeros_vector(J);
    for (n in 1:N) { m[g[n]] += x[n]; k[g[n]] += 1; } vector[N] c = x - m[g] ./ k[g];"""
CENTRED_DESIGN = """data { int N; vector[N] Y; int K; matrix[N, K] X; int Kc; int N_1; array[N] int J_1; }
transformed data { matrix[N, Kc] Xc; vector[Kc] means_X;
  for (i in 2:K) { means_X[i - 1] = mean(X[, i]); Xc[, i - 1] = X[, i] - means_X[i - 1]; } }
parameters { vector[Kc] b; real Intercept; array[1] vector[N_1] z_1; }
transformed parameters { vector[N_1] r_1 = 1.5 * z_1[1]; real lprior = normal_lpdf(Intercept | 0, 2); }
model { vector[N] mu = rep_vector(Intercept, N); for (n in 1:N) mu[n] += r_1[J_1[n]];
  target += normal_id_glm_lpdf(Y | Xc, mu, b, 1);
  target += lprior + std_normal_lpdf(b); target += std_normal_lpdf(z_1[1]); }"""


def create_regression(statements, mean="c", data=DATA, declarations="", prior="0"):
    """Return a fit with b = 2, a = 0 and negligible noise."""
    text = f"""functions {{ vector centre(vector v) {{ return v - mean(v); }} }}
    data {{ int N; int J; vector[N] x; array[N] int<upper=J> g; vector[J] u; vector[N] y; {declarations} }}
    transformed data {{ {statements} }} parameters {{ real b; vector[J] a; }}
    model {{ a ~ normal({prior}, 1e-5); y ~ normal(a[g] + b * ({mean}), 1e-5); }}"""
    return create_fit(text, data, 2, "autograd", b=2, a=[0, 0, 0])


def assert_predictor(prediction, expected):
    assert_allclose(prediction["y"], np.tile(2 * expected, (2, 1)), atol=1e-3)


def test_centred_design_with_new_groups_matches_the_closed_form():
    rng = np.random.default_rng(1)
    design = np.c_[np.ones(12), rng.normal(size=(12, 2)) + np.repeat([0, 3], [8, 4])[:, None]]
    groups, y = np.array([1, 2, 3, 1, 2, 3, 1, 2, 4, 2, 4, 5]), rng.normal(size=8)
    data = {"Y": y, "X": design[:8], "Kc": 2, "N_1": 3, "J_1": groups[:8]}
    fit = Model.from_string(CENTRED_DESIGN, data).sample(seed=1, thin=2, iter_sampling=2000)
    centred = design[:, 1:] - design[:8, 1:].mean(axis=0)
    joint = 4 + centred @ centred.T + 2.25 * (groups[:, None] == groups) + np.eye(12)
    weights = np.linalg.solve(joint[:8, :8], joint[:8, 8:]).T
    predicted = fit.predict({"X": design[8:], "J_1": groups[8:]}, allow_new_levels=True, seed=1)
    assert_normal_moments(predicted["Y"], weights @ y, joint[8:, 8:] - weights @ joint[:8, 8:])


@pytest.mark.parametrize(
    ("statements", "mean", "expected"),
    [
        ("vector[N] c = (x - mean(x)) / sd(x);", "c", (NEW_X - X.mean()) / X.std(ddof=1)),
        ("real<lower=1> s = sd(x); vector[N] c = x / s;", "c", NEW_X / X.std(ddof=1)),
        ("vector[N] c = x; c -= min(c); c /= max(c);", "c", (NEW_X - 1) / 8),
        ("vector[N] c; real r; for (n in 1:N) { r = 3 * x[n]; c[n] = r - mean(x); }", "c", 3 * NEW_X - 3.8),
        ("vector[N] c = x; real m; for (k in 1:2) { m = max(c); c = k * c - m; }", "c", 2 * NEW_X - 18),
        ("real m = 0; for (n in 1:N) m += x[n]; m /= N;", "x - m", NEW_X - X.mean()),
        ("", "fmin(x, quantile(x, 0.5)) / sqrt(dot_product(x, x))", np.minimum(NEW_X, 3) / 111**0.5),
        ("real m = sum(x) / N; real s = dot_self(x - m) / rows(x);", "(x - m) / s", (NEW_X - 3.8) / X.var()),
        (GROUP_MEANS, "c", NEW_X - [4, 5, 5]),
    ],
)
def test_new_rows_keep_the_fitted_statistics(statements, mean, expected):
    fit = create_regression(statements, mean)
    assert_predictor(fit.predict(NEW_ROWS), expected)
    assert_predictor(fit.predict({"x": NEW_X[:1], "g": [3]}), expected[:1])
    model = Model.from_recipe(fit.recipe)
    other = model.with_data({"x": NEW_X, "g": [3, 1, 1], "u": DATA["u"], "y": [0, 0, 0]})
    assert_predictor(other.predict(fit), expected)


@pytest.mark.parametrize("x", [X, np.array([1, np.nan, 4, 9, np.nan])])
def test_imputation_uses_the_fitted_mean(x):
    statements = """real m = 0; int k = 0; for (n in 1:N) if (!is_nan(x[n])) { m += x[n]; k += 1; } m /= k;
        vector[N] c; for (n in 1:N) c[n] = is_nan(x[n]) ? m : x[n];"""
    fit = create_regression(statements, data=DATA | {"x": x})
    prediction = fit.predict(
        {"x": [np.nan, 50, np.nan], "g": [1, 4, 4]} | {"u": [1, 2, 6, 0]}, allow_new_levels=True
    )
    assert_predictor(prediction, np.array([np.nanmean(x), 50, np.nanmean(x)]))


def test_statistic_that_the_fitted_data_did_not_reach_is_refused_only_if_needed():
    fit = create_regression("vector[N] c = x; for (n in 1:N) if (x[n] < 0) c[n] = max(x);")
    assert_predictor(fit.predict({"x": [20, 30], "g": [1, 1]}), np.array([20, 30]))
    with pytest.raises(StanliteError, match="pass it in as data"):
        fit.predict(NEW_ROWS)


def test_group_predictor_of_a_new_level_keeps_the_fitted_centre():
    fit = create_regression("vector[J] c = u - mean(u);", "0 * x", prior="b * c")
    prediction = fit.predict({"x": [0], "g": [4], "u": [1, 2, 6, 43]}, allow_new_levels=True)
    assert_predictor(prediction, np.array([40]))


def test_new_scalar_is_used_beside_a_statistic_and_refused_inside_one():
    options = {"data": DATA | {"z": 1.0}, "declarations": "real z;"}
    fit = create_regression("real m = mean(x) + z;", "x - m", **options)
    assert_predictor(fit.predict(NEW_ROWS | {"z": 5}), NEW_X - X.mean() - 5)
    with pytest.raises(StanliteError, match="depends on the other rows"):
        create_regression("real m = mean(x + z);", "x - m", **options).predict(NEW_ROWS | {"z": 5})


@pytest.mark.parametrize(
    ("statements", "mean", "message"),
    [
        (GROUP_MEANS, "c", "no value for the new levels of J"),
        ("vector[N] c = centre(x);", "c", "'c' depends on the other rows(.|\n)*pass them in as data"),
        ("real m = mean(x);", "rep_vector(m, N)", "'m' depends on the other rows"),
        ("real m = mean(x + normal_rng(0, 1)); real r = normal_rng(0, 1);", "r * x - m", "other rows"),
    ],
)
def test_other_pooling_is_refused(statements, mean, message):
    new = {"x": NEW_X, "g": [1, 4, 4], "u": [1, 2, 6, 0]}
    with pytest.raises(StanliteError, match=message):
        create_regression(statements, mean).predict(new, allow_new_levels=True)


def test_command_stores_predictions_of_a_fit_with_includes_and_missing_outcomes():
    Path("data.stan").write_text("data { int N; int J; vector[N] x; array[N] int<upper=J> g; vector[N] y; }")
    Path("model.stan").write_text("""#include data.stan
        parameters { real b; vector[J] a; }
        model { a ~ normal(0, 1e-5); y ~ normal(a[g] + b * (x - mean(x)), 1e-5); }""")
    Path("new.csv").write_text("x,g\n20,a\n-7,new\n31,new")
    data = {"x": X, "g": list("abcab"), "y": [1, None, 2, 3, 4]}
    model = Model("model.stan", data, engine="autograd")
    draws = {"b": np.full((1, 2), 2.0), "a": np.zeros((1, 2, 3))}
    fit = Fit(draws, {"lp": np.zeros((1, 2))}, model._bound.info, source=model._bound)
    assert_predictor(model.predict(fit, "new.csv", allow_new_levels=True), NEW_X - X.mean())
    fit.save("run")
    assert run_command("predict", "run", "new.csv", "--allow-new-levels", "--output=new").exit_code == 0
    assert_predictor(stored := stanlite.load("new"), NEW_X - X.mean())
    assert stored.observed == {}


def test_model_draws_new_levels_for_draws_without_a_program():
    fit = create_regression("vector[N] c = x - mean(x);")
    model, draws = Model.from_recipe(fit.recipe), Fit(fit.groups["draws"], fit.groups["stats"])
    new = {"x": NEW_X, "g": [1, 4, 4], "u": [1, 2, 6, 0]}
    assert_predictor(model.predict(draws, new, allow_new_levels=True), NEW_X - X.mean())
    with pytest.raises(StanliteError, match="requires the model to have the fitted data"):
        model.with_data(new | {"y": [0, 0, 0]}).predict(fit, allow_new_levels=True)


def test_latent_values_of_new_rows_keep_the_fitted_centre():
    text = """data { int N; vector[N] x; vector[N] y; }
        parameters { real b; array[N] int<lower=0, upper=1> z; }
        model { z ~ bernoulli_logit(b * (x - mean(x))); y ~ normal(to_vector(z), 0.01); }"""
    fit = create_fit(text, {"x": X, "y": [0, 0, 1, 1, 0]}, b=1)
    shares = fit.predict({"x": [5, 6]}, seed=1)["y"].mean(axis=0)
    assert_allclose(shares, 1 / (1 + np.exp(X.mean() - [5, 6])), atol=4.5 * 0.5 / 4000**0.5)


def test_values_along_the_second_axis_of_the_outcome_are_not_statistics():
    def predict_shares(declarations, statements):
        text = f"""data {{ {declarations} }} transformed data {{ {statements} }} parameters {{ real b; }}
            model {{ for (k in 1:2) y[k] ~ normal(b * x[k] ./ t, 1e-5); }}"""
        fit = create_fit(text, {"x": np.ones((2, 3)), "y": np.ones((2, 3))}, 2, "autograd", b=1)
        return fit.predict({"x": [[1, 2, 3], [9, 6, 2]]})["y"][0, 0]

    shares = predict_shares("int N; array[2] vector[N] x, y;", "vector[N] t = x[1] + x[2];")
    assert_allclose(shares, [0.1, 0.25, 0.6], atol=1e-3)
    with pytest.raises(StanliteError, match="'t' depends on the other rows"):
        predict_shares("array[2] vector[3] x, y;", "vector[3] t; for (n in 1:3) t[n] = sum(x[, n]);")


def test_values_with_a_literal_size_are_recomputed_for_new_rows_or_group_predictors():
    fit = create_regression("vector[3] c = log(u);", "c[g] + u[g]")
    assert_predictor(fit.predict(NEW_ROWS | {"u": [5, 6, 7]}), np.log([7, 5, 5]) + [7, 5, 5])
    fit = create_regression("vector[5] c = log(x);", "c + x")
    assert_predictor(fit.predict({"x": 2 * X, "g": DATA["g"]}), np.log(2 * X) + 2 * X)
    with pytest.raises(StanliteError, match="other rows along J"):
        create_regression("vector[J] c = u / sum(u);", "c[g]").predict(NEW_ROWS | {"u": [5, 6, 7]})


def test_totals_that_the_new_data_change_are_not_kept():
    data = DATA | {"v": [4.0, 5.0]}
    fit = create_regression("real t = sum(v);", "x * t", data, "int M; vector[M] v;")
    with pytest.raises(StanliteError, match="other rows"):
        fit.predict({"v": [4, 5, 11]})
    text = """data { int N; vector[N] x, y; real w; } transformed data { real t = sum(x); }
        parameters { real b; } model { y ~ normal(b * x, 1); w ~ normal(b * t, 1); }"""
    with pytest.raises(StanliteError, match="one joint draw"):
        create_fit(text, {"x": X, "y": X, "w": 1}, 2, "autograd", b=1).predict({"x": 2 * X})


@pytest.mark.parametrize("value", ["x[2] - x[1]", "x[N] - x[N - 1]", "(x[N] - x[1]) / (N - 1)"])
def test_step_of_the_fitted_grid_is_not_kept(value):
    with pytest.raises(StanliteError, match="other rows"):
        create_regression(f"real step = {value};", "x * step").predict(NEW_ROWS)
