"""A data frame's headers name its coefficients."""

import numpy as np
import pandas
import pytest
from matplotlib import pyplot

import stanlite
from stanlite import Model

HEADERS = ["age", "dose"]
FRAME = pandas.DataFrame(np.random.default_rng(1).normal(size=(6, 2)), columns=HEADERS)
PROGRAM = """data { matrix[6, 2] X; matrix[6, 2] Z; array[6] vector[2] A; vector[6] y; array[6] int k; }
parameters { vector[2] b; array[2] vector[2] c; row_vector[2] r; vector[6] w; real s; } model { %s }"""


def build_model(statements, frame=FRAME):
    data = {"X": frame, "Z": FRAME[HEADERS[::-1]], "A": FRAME, "y": FRAME @ [1, 5], "k": [1] * 6}
    return Model.from_string(PROGRAM % statements, data)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("y ~ normal(s + X * b, 1);", {"b": [HEADERS]}),
        ("for (n in 1:6) y[n] ~ normal(X[n, :] * c[k[n]], 1);", {"c": [None, HEADERS]}),
        ("target += dot_product(r, A[1]);", {"r": [HEADERS]}),
        ("y ~ normal_id_glm(X, w, b, 1);", {"b": [HEADERS]}),
        ("k ~ binomial_logit_glm(k, X, w, b);", {"b": [HEADERS]}),
        ("k ~ ordered_logistic_glm(X, b, w);", {"b": [HEADERS]}),
        ("y ~ normal(X * b + Z * b, 1);", {}),
        ("y ~ normal(X * b[{2, 1}] + X[:, {2, 1}] * b + X * w[2:3], 1);", {}),
        ("target += sum(X' * w) + sum(X * s) + sum(X * b[1]) + sum(A[1] * r) + dot_product(X[:, 1], w);", {}),
    ],
)
def test_headers_name_only_certain_coefficients(statements, expected):
    assert build_model(statements)._bound.info.headers == expected


def test_headers_that_look_like_indexes_are_not_used():
    assert build_model("y ~ normal(X * b, 1);", FRAME.set_axis(["2", "1"], axis=1))._bound.info.headers == {}


def test_stored_fit_shows_headers_and_keeps_its_indexes():
    program = "data { int N; int K; matrix[N, K] X; vector[N] y; } parameters { vector[K] b; }"
    model = Model.from_string(
        program + "model { y ~ normal(X * b, 0.01); }", {"X": FRAME, "y": FRAME @ [1, 5]}
    )
    model.laplace(seed=1, output="run")
    fit = stanlite.load("run")
    summary = fit.summary()
    assert "b[dose]" in summary and summary["b[dose]", "mean"] == pytest.approx(5, abs=0.01)
    assert summary["b[2]"] == summary["b[dose]"] == summary.to_dict()["b[2]"]
    assert "b[age]" in str(summary) and "b[1]" not in str(summary) and "b[1]" in fit.to_frame()
    assert "b[age] (chain 1)" in str(fit.summary(by="chain"))
    assert [x.get_title() for x in fit.plot("density", ["b[2]", "b[age]"]).axes] == ["b[dose]", "b[age]"]
    pyplot.close("all")
