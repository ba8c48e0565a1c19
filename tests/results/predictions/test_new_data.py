"""Predictions for new rows follow the fitted model, or are refused."""

import numpy as np
import pandas as pd
import pytest

import stanlite
from stanlite import CompileError, DataError, Model


@pytest.mark.parametrize(
    "centring",
    [
        "vector[N] c = centred(x);",
        "vector[N] c = x; c -= mean(c);",
        "real t = 0; for (n in 1:N) t += x[n]; vector[N] c = x - t / N;",
        "vector[N] c = x / sqrt(dot_product(x, x));",
        "vector[N] c = x - x[1];",
        "vector[N] c = x - x[N];",
        "vector[1] t = [0]'; for (n in 1:N) t[1] += x[n]; vector[N] c = x - t[1];",
        "real t = 0; for (v in x) t += v; vector[N] c = x - t;",
        "real t = 0; for (n in 1:N) if (x[n] > t) t = x[n]; vector[N] c = x / t;",
        "vector[N] e = b * x; vector[N] c = e - mean(e);",
        "vector[N] c = x - (rep_row_vector(0.1, N) * to_matrix(x))[1];",
        "vector[N] c = x / N;",
        "real t; for (n in 1:N) { if (n == 1) t = 0; t += x[n]; } vector[N] c = x - t;",
        "real t = 0; for (n in {1, 2}) t += x[n]; vector[N] c = x - t;",
        "vector[N] c; for (k in 1:1) { real t = 0; for (n in 1:N) t += x[n]; c = x - t; }",
    ],
)
@pytest.mark.usefixtures("recomputed_statistics")
def test_predict_refuses_centring_across_rows(centring):
    text = f"""functions {{ vector centred(vector v) {{ return v - mean(v); }} }}
    data {{ int N; vector[N] x; vector[N] y; }} parameters {{ real b; }}
    model {{ {centring} y ~ normal(b * c, 1); }}"""
    fit = Model.from_string(text, {"x": [1, 2, 4], "y": [1, 2, 3]}).sample(seed=1)
    with pytest.raises(CompileError, match="depends on the other rows along N"):
        fit.predict({"x": [10, 11]})


def test_predict_accepts_sum_within_row():
    text = """data { int N; matrix[N, 2] X; vector[N] y; } parameters { real b; }
    model { for (n in 1:N) { row_vector[2] r = X[n]; y[n] ~ normal(b * (r[1] + r[2]), 0.01); } }"""
    fit = Model.from_string(text, {"X": [[1, 2]], "y": [6]}).sample(seed=1)
    assert fit.predict({"X": [[2, 3], [1, 0]]})["y"].mean(axis=0) == pytest.approx([10, 2], abs=0.01)


@pytest.mark.parametrize(
    "row",
    [
        "vector[N] c = rep_vector(0, N); for (n in 1:N) for (k in 1:2) c[n] += w[k] * X[n, k];",
        "vector[N] c; real t; for (n in 1:N) { t = 0; for (k in 1:2) t += X[n, k]; c[n] = t; }",
        "vector[N] c; for (n in 1:N) { c[n] = 0; for (v in X[n]) c[n] += v; }",
        "vector[N] c = X * w; for (n in 1:N) while (c[n] > 99) c[n] -= 1;",
        "matrix[2, N] Z = X'; vector[N] c = 0 * X[:, 1]; for (k in 1:2) for (n in 1:N) c[n] += Z[k, n];",
        "vector[N] c; vector[2] e; for (n in 1:N) { e = X[n]' + 0 * b; c[n] = 2 * mean(e); }",
        "vector[N] c = (w' * X')';",
        "vector[N] c = X * w; if (N > 0) c = 1 * c;",
    ],
)
def test_predict_accepts_row_wise_accumulation(row):
    text = f"""data {{ int N; matrix[N, 2] X; vector[2] w; vector[N] y; }} parameters {{ real b; }}
    model {{ {row} y ~ normal(b * c, 0.01); }}"""
    fit = Model.from_string(text, {"X": [[1, 2]], "w": [1, 1], "y": [6]}).sample(seed=1)
    assert fit.predict({"X": [[2, 3], [1, 0]]})["y"].mean(axis=0) == pytest.approx([10, 2], abs=0.01)


@pytest.mark.parametrize(
    "family", ["multinomial(softmax(@))", "multinomial_logit(@)", "dirichlet_multinomial(exp(@))"]
)
def test_predict_requires_multinomial_totals(family):
    text = f"""data {{ int N; vector[N] x; array[N, 2] int y; }} parameters {{ vector[2] b; }}
    model {{ b ~ normal(0, 1); for (n in 1:N) y[n] ~ {family.replace("@", "b * x[n]")}; }}"""
    fit = Model.from_string(text, {"x": [1], "y": [[60, 40]]}).sample(seed=1, iter_sampling=20)
    with pytest.raises(CompileError, match="keeps the total"):
        fit.predict({"x": [1, 2]})
    assert (fit.predict({"x": [1, 2], "y": [[7, 0], [0, 9]]})["y"].sum(axis=2) == [7, 9]).all()


def test_predict_refuses_marginal_gaussian_process():
    text = """data { int N; array[N] real x; vector[N] y; } parameters { real<lower=0, upper=3> a; }
    model { y ~ multi_normal(rep_vector(0, N), add_diag(gp_exp_quad_cov(x, a, 1), 0.1)); }"""
    fit = Model.from_string(text, {"x": [1, 2], "y": [1, 2]}).sample(seed=1, iter_sampling=20)
    assert fit.predict()["y"].shape == (80, 2)
    with pytest.raises(CompileError, match="one joint draw"):
        fit.predict({"x": [3]})


def test_predict_does_not_evaluate_omitted_outcome():
    text = """data { int N; array[N] int trials; array[N] int y; } parameters { real a; }
    model { a ~ normal(30, 1); y ~ binomial_logit(trials, a); }"""
    fit = Model.from_string(text, {"trials": [3], "y": [3]}).sample(seed=1, iter_sampling=20)
    assert (fit.predict({"trials": [0, 5]})["y"] == [0, 5]).all()


def test_predict_matches_frame_columns_by_name(tmp_path):
    text = """data { int N; matrix[N, 2] X; real dose; vector[N] y; } parameters { vector[2] b; }
    model { y ~ normal(X * b + dose, 0.01); }"""
    data = {"X": pd.DataFrame({"one": 1, "age": [0, 1]}), "dose": 0, "y": [1, 3]}
    Model.from_string(text, data).sample(seed=1, output=tmp_path)
    fit, new = stanlite.load(tmp_path), pd.DataFrame({"age": [5, 6], "one": 1})
    for matrix in (new, np.array([[1, 5], [1, 6]])):
        assert fit.predict({"X": matrix})["y"].mean(axis=0) == pytest.approx([11, 13], abs=0.02)
    with pytest.raises(DataError, match="not those that were fitted"):
        fit.predict({"X": new.rename(columns={"age": "height"})})
    with pytest.raises(DataError, match="'doze' but not 'dose'"):
        fit.predict({"X": new, "doze": 9})


def test_predict_keeps_square_frame_order():
    text = """data { int N; matrix[N, N] W; vector[N] x; vector[N] y; } parameters { real b; }
    model { y ~ normal(b * (W * x), 0.001); }"""
    weights, order = pd.DataFrame(np.roll(np.eye(3), 1, axis=1), list("abc"), list("abc")), list("bac")
    fit = Model.from_string(text, {"W": weights, "x": [1, 10, 100], "y": [10, 100, 1]}).sample(seed=1)
    assert fit.labels == {}
    replicates = fit.predict({"W": weights.loc[order, order], "x": [10, 1, 100]})["y"]
    assert replicates.mean(axis=0) == pytest.approx([100, 10, 1], abs=0.01)


def test_predict_accepts_independent_blocks():
    text = """data { int J; vector[J] x; vector[2 * J] y; } parameters { real b; }
    model { for (j in 1:J) y[2 * j - 1:2 * j] ~ multi_normal([b, -b]' * x[j], 1e-6 * identity_matrix(2)); }"""
    fit = Model.from_string(text, {"x": [1], "y": [2, -2]}).sample(seed=1)
    assert fit.predict({"x": [2, 3]})["y"].mean(axis=0) == pytest.approx([4, -4, 6, -6], abs=0.01)
