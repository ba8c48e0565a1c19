"""Derived results are either right or refused. Expected values are closed forms."""

import logging
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stanlite import CompileError, DataError, Model, load
from stanlite.evaluation.bound_model import BoundModel
from stanlite.recipe import Recipe
from stanlite.results import Fit
from stanlite.transforms.prior import derive_prior

RNG = np.random.default_rng(3)
DATA = {
    "N": 10,
    "J": 3,
    "x": RNG.uniform(0.1, 0.9, 10),
    "g": [1, 2, 3, 1, 2, 3, 1, 2, 3, 3],
    "u": [1.0, 2.0, 6.0],
    "y": RNG.uniform(1, 2, 10),
}
NEW_ROWS = {"x": [3.0, 5.0], "g": [2, 1]}
DRAWS = {"b": [1.0, 2.0, -1.5], "s": [0.5, 1.0, 2.0], "a": [[0.3, 1, -2], [1, 0.5, 2], [2, -1, 0.1]]}


def create_fit(text, data, draws, engine="autograd"):
    """A fit that has the given draws, made without sampling."""
    model = BoundModel.from_recipe(Recipe("<string>", text, engine, 1, data, {}, {}))
    arrays = {name: np.array(values, float)[None] for name, values in draws.items()}
    return Fit(arrays, {"lp": np.zeros(next(iter(arrays.values())).shape[:2])}, model.info, source=model)


def create_regression(model, transformed_data="", transformed_parameters="", generated="", data=""):
    """Each block is on its own line: transformed data 2, transformed parameters 4, model 5 and 6."""
    return f"""data {{ int N; int J; vector[N] x; array[N] int<upper=J> g; vector[J] u; vector[N] y; {data} }}
    transformed data {{ {transformed_data} }}
    parameters {{ real b; real<lower=0> s; vector[J] a; }}
    transformed parameters {{ {transformed_parameters} }}
    model {{ b ~ normal(0, 1); s ~ lognormal(0, 1); a ~ normal(0, 1);
    {model} }} generated quantities {{ {generated} }}"""


def fit_regression(*blocks, extra=None, **named_blocks):
    return create_fit(create_regression(*blocks, **named_blocks), DATA | (extra or {}), DRAWS)


def test_derived_model_survives_pickling():
    text = "data { real y; } parameters { real m; } model { m ~ normal(0, 1); y ~ normal(m, 1); }"
    prior = Model.from_string(text, {"y": 50}, engine="autograd")._bound.apply_transform(derive_prior)
    for copy in (
        pickle.loads(pickle.dumps(prior)),
        BoundModel.from_recipe(prior.recipe),
        prior.rebind_data({"y": 9}, {}),
    ):
        assert copy.log_density([1.0]) == -0.5
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert executor.submit(BoundModel.log_density, prior, [1.0]).result() == -0.5


POOLED = [
    "vector[N] c = x / x[rows(x)];",
    "vector[N] c = linspaced_vector(N, 0, 1);",
    "vector[N] c; for (n in 1:N) c[n] = n;",
    "vector[N] c = x / fmax(1, max(x));",
    "vector[N] c = (x - mean(x)) / sd(x);",
    "vector[N] c = reverse(x);",
    "vector[N] c = x / exp(log(size(x)));",
    "vector[N] c = append_row(0, head(x, N - 1));",
    "vector[N] c = fmin(x, quantile(x, 0.9));",
    "vector[N] c = 1e-12 * (x - mean(x)); c = 1e12 * c;",
    "vector[N] c; for (n in 1:N) { c[n] = 0; for (m in 1:N) c[n] += g[m] == g[n]; }",
]


@pytest.mark.parametrize("statements", POOLED)
@pytest.mark.usefixtures("recomputed_statistics")
def test_pooled_transformed_data_are_refused_with_their_line(statements):
    fit = fit_regression("y ~ normal(b * c, s);", statements, generated="vector[N] mu = b * c;")
    for method, data in ((fit.predict, NEW_ROWS), (fit.generate_quantities, NEW_ROWS | {"y": [0, 0]})):
        with pytest.raises(CompileError, match="'c' depends on the other rows") as caught:
            method(data)
        assert caught.value.span.line == 2


@pytest.mark.parametrize(
    "blocks",
    [
        {"transformed_data": "real m = mean(x);", "generated": "vector[N] mu = b * (x - m);"},
        {"transformed_parameters": "real m = mean(x);", "generated": "vector[N] mu = b * (x - m);"},
        {"transformed_data": "real m = mean(x);", "transformed_parameters": "vector[N] mu = b * (x - m);"},
        {"transformed_data": "real m = 0;", "generated": "vector[N] mu = b * (x - mean(x));"},
    ],
)
def test_generated_quantities_refuse_a_recomputed_centre(blocks):
    model = (
        "y ~ normal(b * (x - mean(x)), s);"
        if "mean" in blocks.get("generated", "")
        else "y ~ normal(b * (x - m), s);"
    )
    with pytest.raises(CompileError, match="depends on the other rows"):
        fit_regression(model, **blocks).generate_quantities(NEW_ROWS | {"y": [0, 0]})


def test_generated_quantities_keep_the_fitted_centre_for_separate_new_rows():
    fit = fit_regression(
        "y ~ normal(b * (x - m), s);",
        "real m = mean(x); vector[M] c = x_new - m;",
        generated="vector[M] mu = b * c;",
        data="int M; vector[M] x_new;",
        extra={"x_new": [0.0]},
    )
    expected = np.outer(DRAWS["b"], np.array([4, 9]) - DATA["x"].mean())
    assert fit.generate_quantities({"x_new": [4, 9]})["mu"] == pytest.approx(expected)


def test_generated_quantities_accept_row_wise_transforms_and_scaled_priors():
    fit = fit_regression(
        "b ~ normal(0, scale); y ~ normal(mu, s);",
        "real scale = sd(y); vector[N] c = log(x);",
        "vector[N] mu = a[g] + b * c;",
        "vector[N] twice = 2 * mu;",
    )
    expected = np.array(DRAWS["a"])[:, [1, 0]] + np.outer(DRAWS["b"], np.log([3, 5]))
    assert fit.generate_quantities(NEW_ROWS | {"y": [0, 1]})["twice"] == pytest.approx(2 * expected)


@pytest.mark.parametrize("method", ["predict", "generate_quantities", "log_likelihood"])
@pytest.mark.usefixtures("recomputed_statistics")
def test_model_with_other_data_is_checked_against_the_fit(method):
    fit = fit_regression("y ~ normal(b * c, s);", "vector[N] c = x - mean(x);", generated="real m = c[1];")
    other = Model.from_recipe(fit.recipe).with_data(NEW_ROWS | {"y": [0, 0], "u": DATA["u"]})
    with pytest.raises(CompileError, match="'c' depends on the other rows"):
        getattr(other, method)(fit)


def test_random_transformed_data_keep_the_values_of_the_fit():
    blocks = {"data": "int M;", "generated": "real copy = r;"}
    statements = "array[M] real e = normal_rng(rep_vector(0, M), 1); real r = normal_rng(0, 1);"
    fit = fit_regression("y ~ normal(b * r, s);", statements, extra={"M": 1}, **blocks)
    other = Model.from_recipe(fit.recipe._replace(seed=2))
    assert np.array_equal(other.generate_quantities(fit)["copy"], fit.generate_quantities()["copy"])
    with pytest.raises(CompileError, match="the fit used 'r'"):
        fit.generate_quantities({"M": 5})


@pytest.mark.parametrize("value", ["u - mean(u)", "u / max(u)", "u - u[1]", "u / sd(u)"])
@pytest.mark.usefixtures("recomputed_statistics")
def test_pooled_group_predictor_is_refused(value):
    fit = fit_regression("y ~ normal(b * c[g], s);", f"vector[J] c = {value};", generated="real m = c[1];")
    for method in (fit.predict, fit.generate_quantities):
        with pytest.raises(CompileError, match="'c' depends on the other rows along J"):
            method({"u": [7, 8, 9]})
    assert fit.predict(NEW_ROWS)["y"].shape == (3, 2)


@pytest.mark.parametrize(
    ("mean", "statements", "data", "expected"),
    [
        ("b * c[g]", "vector[J] c = 2 * u;", NEW_ROWS | {"u": [7, 8, 9]}, [16, 14]),
        ("b * (u[g] - m)", "real m = mean(u);", NEW_ROWS, [-1, -2]),
        ("b * c", "vector[size(x)] c = square(x);", NEW_ROWS, [9, 25]),
        ("b * x / J", "", NEW_ROWS, [1, 5 / 3]),
        ("b * x * sum(softmax(a))", "", NEW_ROWS, [3, 5]),
    ],
)
def test_row_wise_predictions_are_right(mean, statements, data, expected):
    fit = fit_regression(f"y ~ normal({mean}, 1e-6);", statements)
    assert fit.predict(data)["y"] == pytest.approx(np.outer(DRAWS["b"], expected), abs=1e-4)


def test_standardised_outcome_is_predicted_on_the_fitted_scale():
    fit = fit_regression("z ~ normal(b * x, 1e-6);", "vector[N] z = y - mean(y);")
    assert fit.predict(NEW_ROWS)["z"] == pytest.approx(np.outer(DRAWS["b"], [3, 5]), abs=1e-4)


def test_trend_is_extended_only_if_its_times_do_not_move():
    text = """data {{ int N; vector[N] y; }} parameters {{ real b; }}
    model {{ y ~ normal(b * linspaced_vector(N, 1, {}), 1e-6); }}"""
    fit = create_fit(text.format("N"), {"y": [1, 2, 3, 4]}, {"b": [1, 2]})
    assert fit.predict({"N": 6})["y"] == pytest.approx(np.outer([1, 2], range(1, 7)), abs=1e-4)
    with pytest.raises(CompileError, match="their number or order"):
        create_fit(text.format(9), {"y": [1, 2, 3, 4]}, {"b": [1, 2]}).predict({"N": 6})


@pytest.mark.parametrize(("size", "bound"), [("N", "<lower=-3>"), ("3", "")])
def test_new_rows_do_not_take_the_latent_values_of_fitted_rows(size, bound):
    text = f"""data {{ int N; vector[{size}] x; array[{size}] int y; }}
    parameters {{ real b; vector{bound}[{size}] a; }}
    model {{ a ~ std_normal(); y ~ poisson_log(b * x + a); }}"""
    fit = create_fit(text, {"N": 3, "x": [0, 1, 2], "y": [1, 0, 4]}, DRAWS)
    assert fit.predict({"x": [0, 1, 2]})["y"].shape == (3, 3)
    with pytest.raises(CompileError, match="fitted rows' values of the parameter 'a'"):
        fit.predict({"x": [1, 1, 1]})


PAIRS = {
    "data": "int M; array[M] int i; array[M] int j; int count;",
    "extra": {"i": [1, 2, 1], "j": [2, 3, 3], "count": 4},
}


@pytest.mark.parametrize(
    "term",
    [
        "target += -log1m_exp(-exp(a[g]));",
        "target += -exp(a[i] - a[j]);",
        "for (m in 1:M) target += a[i[m]] - log_sum_exp(a);",
        "for (m in 1:count) target += -s;",
        "for (n in 1:N) target += -s;",
        "for (n in 1:N) if (x[n] > 0.5) target += -s;",
        "a[i] - a[j] ~ normal(1, s);",
        "b ~ normal(x, 1);",
    ],
)
def test_likelihood_of_rows_is_not_taken_for_the_prior(term):
    fit = fit_regression(f"y ~ normal(b, s);\n{term}", **PAIRS)
    for method in (fit.log_likelihood, fit.predict, Model.from_recipe(fit.recipe).prior_predict):
        with pytest.raises(CompileError, match="part of the likelihood") as caught:
            method()
        assert caught.value.span.line == 7


@pytest.mark.parametrize(
    "term",
    [
        "target += -0.5 * dot_self(a[i] - a[j]);",
        "a[i] - a[j] ~ normal(0, s);",
        "b ~ normal(0, 2.5 / sd(x));",
        "s ~ cauchy(0, 1 / sqrt(N));",
        "s ~ exponential(1 / sd(y));",
        "if (count == 4) target += -abs(b);",
        "target += -log(s);",
    ],
)
def test_prior_may_use_a_graph_a_flag_or_a_scale(term):
    terms = fit_regression(f"y ~ normal(b, s); {term}", **PAIRS).log_likelihood()["y"][0]
    assert terms == pytest.approx(stats.norm.logpdf(DATA["y"], np.c_[DRAWS["b"]], np.c_[DRAWS["s"]]))


def test_terms_that_do_not_add_up_to_the_target_are_refused():
    with pytest.raises(CompileError, match="do not add up to the target"):
        fit_regression("y ~ normal(b, s); target += -0.5 * target();").log_likelihood()


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_every_occurrence_of_a_repeated_index_counts(engine):
    text = """data { vector[3] y; matrix[9, 2] Y; array[4] int k; } parameters { real b; }
    model { y[k] ~ normal(b, 1); for (n in 1:9) Y[n, {2, 2}] ~ normal(b, 1); }"""
    data = {"y": [0.3, -1, 2], "Y": np.arange(18).reshape(9, 2), "k": [3, 1, 3, 3]}
    fit = create_fit(text, data, {"b": [0.5, 1]}, engine)
    terms = fit.log_likelihood()
    assert terms["y"][0, 0] == pytest.approx(stats.norm.logpdf(data["y"], 0.5) * [1, 0, 3])
    assert terms["Y"][0, 1] == pytest.approx(stats.norm.logpdf(data["Y"], 1) * [0, 2])
    with pytest.raises(CompileError, match="several distributions"):
        fit.predict()


@pytest.mark.parametrize(
    ("parameter", "statements", "message"),
    [
        ("real<lower=max(y)> b;", "y ~ uniform(0, b);", "the bounds of 'b' depend on the outcome 'y'"),
        ("real b;", "b ~ normal(mean(y), 1); y ~ normal(b, 1);", "the prior depends on the outcome 'y'"),
        ("real b;", "b ~ normal(0, sd(y)); z ~ normal(b, 1);", "the prior depends on the outcome 'y'"),
        ("real b;", "if (b > min(y)) reject(b); y ~ normal(b, 1);", "the prior depends on the outcome 'y'"),
        ("real b;", "y ~ normal(centre + b, 1);", "depends on the observed 'y'"),
        ("real b; vector<lower=2>[4] c;", "y ~ normal(b, 1); c ~ normal(b, 1);", "as in censoring"),
        ("real b; real<upper=0> c;", "y ~ normal(b, 1); c ~ logistic(b, 1);", "as in censoring"),
    ],
)
def test_prior_that_depends_on_outcomes_is_refused(parameter, statements, message):
    text = f"""data {{ vector[3] y; }} transformed data {{ vector[3] z = log(y); real centre = mean(y); }}
    parameters {{ {parameter} }} model {{ b ~ normal(0, 1); {statements} }}"""
    with pytest.raises(CompileError, match=message):
        Model.from_string(text, {"y": [1, 2, 4]}, engine="autograd").prior_predict()


def test_offsets_and_missing_values_leave_the_prior_alone():
    text = """data { vector[3] y; } parameters { real<offset=mean(y)> b; real<lower=0> c; real<lower=1> d; }
    model { b ~ normal(0, 1); y ~ lognormal(b, 1); c ~ lognormal(b, 1); d ~ normal(b, 1) T[1, ]; }"""
    drawn = Model.from_string(text, {"y": [1, 2, 4]}).prior_predict(seed=1)["b"]
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.08)


@pytest.mark.parametrize("header", ["doze", "dsoe", "Dose_new", "dos", "new dose (mg)", "doses"])
def test_misspelt_header_is_refused(header, tmp_path):
    fit = fit_regression("y ~ normal(b * x + dose, s);", data="real dose;", extra={"dose": 1})
    frame = pd.DataFrame(NEW_ROWS | {header: 2})
    frame.to_csv(tmp_path / "new.csv", index=False)
    for data in (frame, tmp_path / "new.csv", NEW_ROWS | {header: 2}):
        with pytest.raises(DataError, match="but not 'dose'"):
            fit.predict(data)


def test_unrelated_header_is_reported(caplog):
    fit = fit_regression("y ~ normal(b * x + dose, s);", data="real dose;", extra={"dose": 1})
    with caplog.at_level(logging.WARNING):
        fit.predict(pd.DataFrame(NEW_ROWS | {"id": [7, 8]}))
    assert "match no variable: id" in caplog.text


def test_probes_print_nothing(capfd):
    fit_regression('print("model"); y ~ normal(b * x, s);').predict(NEW_ROWS)
    assert capfd.readouterr().out == ""


ROWS = "int N; vector[N] x; vector[N] y;"
FOUR_ROWS = {"x": [1, 7, 4, 2], "y": [1, 2, 3, 5]}


def fit_slope(declarations, model, data, transformed_data="", generated=""):
    text = f"""data {{ {declarations} }} transformed data {{ {transformed_data} }} parameters {{ real b; }}
    model {{ {model} }} generated quantities {{ {generated} }}"""
    return create_fit(text, data, {"b": [1, 2]})


@pytest.mark.parametrize(
    ("declarations", "mean", "data", "new"),
    [
        ("int N; int M; vector[M] x; vector[N] y;", "x - mean(x)", {}, {}),
        ("vector[4] x; vector[4] y;", "x / max(x)", {}, {}),
        (ROWS, "x - mean(x)", {"x": [1, 1, 1, 1]}, {}),
        (ROWS + "matrix[N, N] W;", "W * x / max(x)", {"W": np.eye(4)}, {"W": np.eye(4)}),
    ],
)
@pytest.mark.usefixtures("recomputed_statistics")
def test_pooling_is_found_however_the_rows_are_declared(declarations, mean, data, new):
    fit = fit_slope(declarations, f"y ~ normal(b * ({mean}), 1);", FOUR_ROWS | data)
    with pytest.raises(CompileError, match="depends on the other rows"):
        fit.predict({"x": [10, 20, 5, 6]} | new)


@pytest.mark.usefixtures("recomputed_statistics")
def test_pooling_is_found_where_the_likelihood_is_saturated():
    model = "y ~ bernoulli_logit(b * (x - min(x)) + 20);"
    fit = fit_slope("int N; vector[N] x; array[N] int y;", model, FOUR_ROWS | {"y": [1] * 4})
    with pytest.raises(CompileError, match="depends on the other rows"):
        fit.predict({"x": [-50, -60]})


def test_loop_may_count_the_absent_outcome():
    fit = fit_slope(ROWS, "for (n in 1:size(y)) y[n] ~ normal(b * x[n], 1e-6);", FOUR_ROWS)
    assert fit.predict({"x": [10, 20]})["y"] == pytest.approx(np.array([[10, 20], [20, 40]]), abs=1e-4)


def test_program_may_assume_sorted_times():
    statements = "vector[N] c; int k = 0; for (n in 1:N) { if (x[n] > 3) k = 1; c[n] = k; }"
    fit = fit_slope(ROWS, "y ~ normal(b * c, 1e-6);", FOUR_ROWS | {"x": [1, 2, 4, 7]}, statements)
    assert fit.predict({"x": [0, 9]})["y"] == pytest.approx(np.array([[0, 1], [0, 2]]), abs=1e-4)
    with pytest.raises(CompileError, match="their number or order"):
        fit.predict({"x": [9, 0]})


@pytest.mark.parametrize(
    ("declarations", "total", "old", "new"),
    [("int M; vector[M] z;", "sum(z)", [1], [50, 60]), ("real z;", "z", 1, 50)],
)
def test_centre_that_includes_the_new_rows_is_refused(declarations, total, old, new):
    blocks = f"real m = (sum(x) + {total}) / 5;", "real copy = m;"
    fit = fit_slope(ROWS + declarations, "y ~ normal(b * (x - m), 1);", FOUR_ROWS | {"z": old}, *blocks)
    with pytest.raises(CompileError, match="'m' depends on the other rows"):
        fit.generate_quantities({"z": new})


def test_normaliser_belongs_to_the_likelihood():
    model = "y ~ normal(b, 1); target += -normal_lccdf(0 | b, 1);"
    terms = fit_slope("real y;", model, {"y": 1}).log_likelihood()["y"][0]
    assert terms == pytest.approx(stats.truncnorm.logpdf(1, [-1, -2], np.inf, [1, 2]))
    fit = fit_slope("vector[2] y;", model, {"y": [1, 2]})
    with pytest.raises(CompileError, match="normalises the distribution of data"):
        fit.log_likelihood()


def test_one_outcome_is_not_predicted_from_another():
    fit = fit_slope("real x; real y;", "x ~ normal(b, 0.1); y ~ normal(2 * b, 1);", {"x": 1, "y": 2})
    with pytest.raises(CompileError, match="only the outcome 'x'"):
        fit.predict({"x": 5})


def test_saved_derived_model_keeps_its_transform(tmp_path):
    text = "data { real y; } parameters { real m; } model { m ~ normal(0, 1); y ~ normal(m, 1); }"
    prior = Model._from_bound(Model.from_string(text, {"y": 50})._bound.apply_transform(derive_prior))
    prior.sample(seed=1, chains=1, iter_sampling=5, output=tmp_path / "run")
    assert load(tmp_path / "run").model.log_density([1.0]) == -0.5


X = np.array([3.0, 1, 7, 4, 2, 9, 6, 5])
NEW_X = np.array([10.0, 30, 20])
OWN_SIZES = {  # declarations, the model in terms of a predictor {z}, fitted data, and new data
    "head": (
        "int N, M; vector[N] x; vector[M] y;",
        "y ~ normal(b * head({z}, M), 1e-3);",
        {"y": X[:5]},
        {"M": 3},
    ),
    "panel": (
        "int N, T, L; vector[L] x; matrix[N, T] y;",
        "for (n in 1:N) for (t in 1:T) y[n, t] ~ normal(b * ({z})[(t - 1) * N + n], 1e-3);",
        {"y": X.reshape(4, 2)},
        {"N": 1, "T": 3},
    ),
    "row indexes": (
        "int N, M; vector[N] x; vector[N] y; array[M] int<upper=N> k;",
        "y[k] ~ normal(b * ({z})[k], 1e-3);",
        {"y": X, "k": [7, 2, 3, 5]},
        {"k": [3, 1, 2]},
    ),
    "range": (
        "int N, M; vector[N] x; vector[N] y;",
        "y[1:M] ~ normal(b * ({z})[1:M], 1e-3);",
        {"y": X, "M": 6},
        {"M": 3},
    ),
    "sparse": (
        "int N, Z; vector[Z] x; array[Z] int v; array[N + 1] int u; vector[N] y;",
        "y ~ normal(csr_matrix_times_vector(N, 2, {z}, v, u, [b, b]'), 1e-3);",
        {"N": 5, "y": X[:5], "v": [1, 2, 1, 1, 2, 2, 1, 2], "u": [1, 3, 4, 6, 7, 9]},
        {"N": 3, "v": [1, 2, 1], "u": [1, 2, 3, 4]},
    ),
    "column-major": (
        "int N, K; vector[N * K] x; vector[N] y;",
        "y ~ normal(to_matrix({z}, N, K) * rep_vector(b, K), 1e-3);",
        {"N": 4, "K": 2, "y": X[:4]},
        {"N": 3, "K": 1},
    ),
}


def predict_with_predictor(case, predictor):
    declarations, model, data, new = OWN_SIZES[case]
    return fit_slope(declarations, model.format(z=predictor), data | {"x": X}).predict(new | {"x": NEW_X})[
        "y"
    ]


@pytest.mark.parametrize("case", OWN_SIZES)
def test_predict_accepts_rows_addressed_by_integers(case):
    actual = predict_with_predictor(case, "square(x)").reshape(2, 3)
    assert actual == pytest.approx(np.outer([1, 2], NEW_X**2), abs=0.01)


@pytest.mark.parametrize("case", OWN_SIZES)
@pytest.mark.parametrize(
    "predictor", ["x - mean(x)", "x / max(x)", "x - x[3]", "x - quantile(x, 0.5)", "x / rows(x)"]
)
@pytest.mark.usefixtures("recomputed_statistics")
def test_predict_refuses_pooling_in_rows_addressed_by_integers(case, predictor):
    if (case, predictor) == ("sparse", "x / rows(x)"):
        predictor = "x / N"
    with pytest.raises(CompileError, match=r"other rows|joint draw"):
        predict_with_predictor(case, predictor)


@pytest.mark.parametrize(
    ("case", "predictor"), [("range", "x + linspaced_vector(N, 1, N)"), ("row indexes", "x - mean(x[k])")]
)
def test_predict_refuses_position_or_centre_of_addressed_rows(case, predictor):
    with pytest.raises(CompileError, match="other rows"):
        predict_with_predictor(case, predictor)


@pytest.mark.parametrize(
    ("mean", "expected"), [("w[1] + w[2] * x", 3 + 5 * X), ("W * w", 3 * X + 5), ("W * (w - mean(w))", None)]
)
def test_predict_accepts_new_coefficients_in_data(mean, expected):
    data = {"x": X, "y": X, "w": [1, 2], "W": np.c_[X, np.ones(8)]}
    fit = fit_slope(ROWS + "vector[2] w; matrix[N, 2] W;", f"y ~ normal(b * ({mean}), 1e-3);", data)
    if expected is None:
        fit = fit_slope(
            ROWS + "int K; vector[K] w; matrix[N, K] W;", f"y ~ normal(b * ({mean}), 1e-3);", data
        )
        with pytest.raises(CompileError, match="other rows along K"):
            fit.predict({"w": [3, 5, 1], "W": np.ones((8, 3)), "x": X})
    else:
        assert fit.predict({"w": [3, 5]})["y"] == pytest.approx(np.outer([1, 2], expected), abs=0.01)


LIKELIHOODS = [
    "log(y) ~ normal(b * ({z}), 1);",
    "for (n in 1:N) target += log_mix(0.9, normal_lpdf(y[n] | b * ({z})[n], 1), normal_lpdf(y[n] | 0, 9));",
    "for (n in 1:N) target += normal_lccdf(y[n] | b * ({z})[n], 9);",
    "y[2:] ~ normal(y[:N - 1] + b * ({z})[2:], 1);",
    "y ~ multi_normal(b * ({z}), identity_matrix(N));",
]


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("predictor", ["x - mean(x)", "x / max(x)", "x - x[1]", "x / N", "sqrt(x)"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_generate_quantities_tests_rows_of_any_likelihood(likelihood, predictor, is_stored):
    model = "b ~ normal(0, sd(y));" + likelihood.format(z="z" if is_stored else predictor)
    blocks = f"vector[N] z = {predictor};", f"vector[N] p = b * ({predictor}); real total = sum(y);"
    fit, new = fit_slope(ROWS, model, {"x": X, "y": X[::-1]}, *blocks), {"x": NEW_X, "y": [1, 2, 4]}
    if predictor == "sqrt(x)":
        assert fit.generate_quantities(new)["p"] == pytest.approx(np.outer([1, 2], np.sqrt(NEW_X)))
    else:
        with pytest.raises(CompileError, match="other rows"):
            fit.generate_quantities(new)


@pytest.mark.parametrize("outcome", ["(y - mean(y)) / sd(y)", "y / max(y)", "log(y)"])
def test_held_out_outcomes_keep_fitted_scale(outcome):
    blocks = f"vector[N] z = {outcome};", "vector[N] p = mean(y) + b * x;"
    fit, new = fit_slope(ROWS, "z ~ normal(b * x, 1);", FOUR_ROWS, *blocks), {"x": NEW_X, "y": [9, 8, 20]}
    held_out = Model.from_recipe(fit.recipe).with_data(new)
    if outcome == "log(y)":
        expected = stats.norm.logpdf(np.log(new["y"]), np.outer([1, 2], NEW_X))
        assert held_out.log_likelihood(fit)["z"][0] == pytest.approx(expected)
    else:
        for method in (held_out.log_likelihood, held_out.generate_quantities):
            with pytest.raises(CompileError, match="'z' depends on the other rows"):
                method(fit)


@pytest.mark.parametrize("lagged", ["y", "y - mean(y)"])
def test_held_out_autoregression_keeps_fitted_centre(lagged):
    fit = fit_slope(ROWS, f"y[2:] ~ normal(b * ({lagged})[:N - 1], 1);", {"x": X, "y": X})
    held_out = Model.from_recipe(fit.recipe).with_data({"x": NEW_X, "y": NEW_X})
    if lagged == "y":
        expected = stats.norm.logpdf(NEW_X[1:], np.outer([1, 2], NEW_X[:2]))
        assert held_out.log_likelihood(fit)["y"][0, :, 1:] == pytest.approx(expected)
    else:
        with pytest.raises(CompileError, match="other rows"):
            held_out.log_likelihood(fit)


@pytest.mark.parametrize(
    ("prior", "is_prior"),
    [
        ("a[1] ~ normal(0, 9); a[k] ~ normal(0, 1);", True),
        ("real total = 0; total += normal_lpdf(a[k] | 0, 1); target += total;", True),
        ("a ~ multi_normal(rep_vector(0, 3), s^2 * inverse(crossprod(W)));", True),
        ("a ~ normal(0, s / sqrt(N));", True),
        ("a[1] ~ normal(0, 3); for (m in 1:M) a[k[m]] ~ normal(0.5 * a[parent[m]], 3);", True),
        ("a[g] ~ normal(x, 1);", False),
        ("a ~ normal(0, 1); a[k] ~ normal(x[k], s);", False),
        ("b ~ normal(x, 1);", False),
    ],
)
def test_only_density_of_parameter_is_its_prior(prior, is_prior):
    text = f"""data {{ {ROWS} int M; array[M] int k, parent; array[N] int g; matrix[N, 3] W; }}
    parameters {{ real b; real<lower=0> s; vector[3] a; }} model {{ {prior} y ~ normal(b, s); }}"""
    data = {name: DATA[name] for name in "xyg"} | {"k": [2, 3], "parent": [1, 2]}
    fit = create_fit(text, data | {"W": np.vander(DATA["x"], 3)}, DRAWS)
    if is_prior:
        expected = stats.norm.logpdf(DATA["y"], np.c_[DRAWS["b"]], np.c_[DRAWS["s"]])
        assert fit.log_likelihood()["y"][0] == pytest.approx(expected)
    else:
        with pytest.raises(CompileError, match="part of the likelihood"):
            fit.log_likelihood()


@pytest.mark.parametrize("times", ["t", "t / max(t)"])
@pytest.mark.usefixtures("recomputed_statistics")
def test_predict_validates_compiled_ode_program(times):
    text = f"""functions {{ vector f(real t, vector y, real k) {{ return -k * y; }} }}
    data {{ int N; vector[N] t, y; }} parameters {{ real k; }}
    model {{ y ~ normal(ode_rk45(f, [1]', 0, to_array_1d({times}), k)[:, 1], 1e-3); }}"""
    fit = create_fit(text, {"t": [1, 2, 3, 4], "y": [1, 0.5, 0.2, 0.1]}, {"k": [0.1, 0.5]}, "native")
    if times == "t":
        expected = np.exp(-np.outer([0.1, 0.5], [5, 6]))
        assert fit.predict({"t": [5, 6]})["y"] == pytest.approx(expected, abs=0.01)
    else:
        with pytest.raises(CompileError, match="other rows"):
            fit.predict({"t": [5, 6]})


@pytest.mark.parametrize("centre", ["0", "mean(x[1:M])"])
def test_predict_tests_integer_that_selects_rows(centre):
    model = f"y[1:M] ~ normal(b * (x[1:M] - {centre}), 1e-3);"
    fit = fit_slope(ROWS + "int M;", model, {"x": X, "y": X, "M": 5})
    if centre == "0":
        assert fit.predict({"M": 8})["y"] == pytest.approx(np.outer([1, 2], X), abs=0.01)
    else:
        with pytest.raises(CompileError, match="other rows along M"):
            fit.predict({"M": 8})
