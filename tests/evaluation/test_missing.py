"""Missing values. Expected log densities are from SciPy, with the constants."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import stanlite
from stanlite import DataError, Model
from stanlite.cli.programs import check
from stanlite.results import Fit

PROGRAM = """data {{ int N; vector[N] x; {outcome} y; }} {data}
parameters {{ real b; }} model {{ {model} }} generated quantities {{ {generated} }}"""
x, Y, B = np.array([0.5, -1, 2, 1]), [0.3, None, 2.5, None], 0.7
GIVEN, y = [0, 2], np.array([0.3, 2.5])
REGRESSION, AUTOREGRESSION = "y ~ normal(b * x, 2);", "y[2:] ~ normal(b * y[:N - 1], 2);"
logpdf = stats.norm.logpdf


def create_model(model, values=Y, outcome="vector[N]", data="", generated="", **options):
    code = PROGRAM.format(model=model, outcome=outcome, data=data, generated=generated)
    inputs = values if options.pop("is_whole", False) else {"x": x, "y": values}
    return Model.from_string(code, inputs, **{"engine": "autograd"} | options)


def create_fit(model, *points):
    draws = [model.constrain(point, generated=True) for point in points]
    arrays = {name: np.array([[draw[name] for draw in draws]]) for name in draws[0]}
    return Fit(arrays, {"lp": np.zeros((1, len(points)))}, model._bound.info, source=model._bound)


def compute_density(model, *point):
    return model.log_density(point, jacobian=False, propto=False)


def read_frame():
    return pd.read_csv(io.StringIO("x,y\n0.5,0.3\n-1,NA\n2,2.5\n1,\n"))


SOURCES = {
    "a.csv": "x,y\n0.5,0.3\n-1,NA\n2,2.5\n1,\n",
    "b.csv": "x;y\n0,5;0,3\n-1;#N/A\n2;2,5\n1;NaN\n",
    "c.json": '{"x": [0.5, -1, 2, 1], "y": [0.3, null, 2.5, "NA"]}',
    "d.R": "x <- c(0.5, -1, 2, 1)\ny <- c(0.3, NA, 2.5, NA)",
    "frame": read_frame,
    "nullable frame": lambda: read_frame().convert_dtypes(),
    "masked array": lambda: {"x": x, "y": np.ma.array([0.3, 9, 2.5, 9], mask=[0, 1, 0, 1])},
    "NaN": lambda: {"x": x, "y": np.array(Y, float)},
}


@pytest.mark.parametrize("drops_rows", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_missing_outcome_has_no_term_in_any_source(source, drops_rows, tmp_path):
    if callable(data := SOURCES[source]):
        data = data()
    else:
        (data := tmp_path / source).write_text(SOURCES[source])
    model = create_model(REGRESSION, data, is_whole=True, drop_incomplete_rows=drops_rows)
    assert compute_density(model, B) == pytest.approx(logpdf(y, B * x[GIVEN], 2).sum())
    assert ("dropped 2 of the N rows" if drops_rows else "'y' is missing in 2 of 4") in model.notices[0]


@pytest.mark.parametrize(
    ("likelihood", "terms"),
    [
        ("for (n in 1:N) y[n] ~ normal(b * x[n], 2);", logpdf(y, B * x[GIVEN], 2)),
        ("real lp = normal_lpdf(y | b, 2); target += lp;", logpdf(y, B, 2)),
        ("y ~ normal_id_glm(to_matrix(x), 0, [b]', 2);", logpdf(y, B * x[GIVEN], 2)),
        ("y ~ normal(b, 2) T[0, ];", logpdf(y, B, 2) - stats.norm.logsf(0, B, 2)),
        (
            "y ~ normal(b, 2); target += -N * normal_lccdf(0 | b, 2);",
            logpdf(y, B, 2) - stats.norm.logsf(0, B, 2),
        ),
        (
            "for (n in 1:N) target += log_mix(0.5, normal_lpdf(y[n] | b, 1), normal_lpdf(y[n] | 0, 2));",
            np.logaddexp(logpdf(y, B), logpdf(y, 0, 2)) - np.log(2),
        ),
    ],
)
def test_terms_of_missing_outcome_are_dropped(likelihood, terms):
    model = create_model(likelihood)
    assert compute_density(model, B) == pytest.approx(terms.sum())
    fit = create_fit(model, [B], [0.1])
    assert fit.log_likelihood()["y"][0, 0] == pytest.approx([terms[0], 0, terms[1], 0])
    assert np.isfinite(fit.predict(seed=1)["y"]).all()
    assert np.array_equal(fit.observed["y"], np.array(Y, float), equal_nan=True)


def test_predict_imputes_and_accepts_new_rows():
    fit = create_fit(create_model("y ~ normal(b * x, 1e-6);"), [1], [2])
    assert fit.predict()["y"] == pytest.approx(np.outer([1, 2], x), abs=1e-4)
    for new in ({"x": [5, 6]}, {"x": [5, 6], "y": [None, 1]}):
        assert fit.predict(new)["y"] == pytest.approx(np.outer([1, 2], [5, 6]), abs=1e-4)


def test_integer_matrix_outcome_keeps_its_indexes():
    likelihood = "for (n in 1:N) y[n] ~ bernoulli_logit(b * x[n]);"
    model = create_model(likelihood, [[1, None], [0, 1], [None, None], [None, 0]], "array[N, 2] int")
    signs = np.array([1, -1, 1, -1]) * x[[0, 1, 1, 3]]
    assert compute_density(model, B) == pytest.approx(stats.logistic.logcdf(B * signs).sum())


def test_missing_values_follow_their_labels():
    code = """data { int N, J; array[N] int<upper=J> g; vector[J] y; } parameters { vector[J] a; }
    model { y ~ normal(a, 1); }"""
    data = [{"g": ["u", "v", "w"]}, pd.DataFrame({"group": ["w", "u", "v"], "y": [None, 1, 2]})]
    model = Model.from_string(code, data, engine="autograd", labels={"J": ["u", "v", "w"]})
    assert model.log_density_gradient([0, 0, 0])[1] == pytest.approx([1, 2, 0])


@pytest.mark.parametrize("engine", ["autograd", "native"])
@pytest.mark.parametrize("values", [Y, np.array(Y, float)])
def test_lagged_outcome_becomes_parameter(values, engine):
    model = create_model(AUTOREGRESSION, values, engine=engine)
    assert model.parameter_names == ["b", "y_missing[1]", "y_missing[2]"]
    assert model.constrain([B, 4, 5])["y_imputed"] == pytest.approx([0.3, 4, 2.5, 5])
    residuals = np.array([4 - B * 0.3, 2.5 - B * 4, 5 - B * 2.5])
    value, gradient = model.log_density_gradient([B, 4, 5])
    assert value == pytest.approx(logpdf(residuals, 0, 2).sum())
    assert gradient[1:] == pytest.approx([(B * residuals[1] - residuals[0]) / 4, -residuals[2] / 4])


def test_imputed_predictor_is_no_longer_constant():
    model = create_model("y ~ lognormal(0, 1); x ~ normal(2 * y, 1); b ~ std_normal();")
    filled = np.array([0.3, np.e, 2.5, 1])
    expected = [
        stats.lognorm.logpdf(v, 1).sum() + logpdf(x, 2 * v).sum() for v in (filled, np.where(Y, filled, 1))
    ]
    difference = model.log_density([0, 1, 0], jacobian=False) - model.log_density([0, 0, 0], jacobian=False)
    assert difference == pytest.approx(expected[0] - expected[1])


def test_partly_missing_multivariate_outcome_becomes_parameter():
    model = create_model("y ~ multi_normal(b * x, add_diag(rep_matrix(1, N, N), 1));")
    expected = stats.multivariate_normal.logpdf([0.3, 4, 2.5, 5], B * x, np.eye(4) + 1)
    assert compute_density(model, B, 4, 5) == pytest.approx(expected)


def test_log_likelihood_omits_imputed_outcomes():
    generated = "vector[N] log_lik; for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | b * x[n], 2);"
    terms = logpdf(y, B * x[GIVEN], 2)
    fit = create_fit(create_model(REGRESSION, generated=generated), [B, 4, 5], [0, 1, 1])
    assert fit.log_likelihood()["log_lik"][0, 0] == pytest.approx([terms[0], 0, terms[1], 0])
    fit = create_fit(create_model(AUTOREGRESSION), [B, 4, 5], [0, 1, 1])
    assert fit.log_likelihood()["y"][0, 0] == pytest.approx([0, 0, logpdf(2.5, B * 4, 2), 0])
    assert fit.predict(seed=1)["y"][0, 0] == 0.3
    with pytest.raises(DataError, match="only for its own data"):
        fit.generate_quantities({"x": x, "y": [1, 2, None, None]})


def test_bounded_integer_predictor_is_summed_out():
    likelihood = "y ~ bernoulli_logit(b); for (n in 1:N) x[n] ~ normal(2 * y[n], 1);"
    model = create_model(likelihood, [1, None, 0, None], "array[N] int<lower=0, upper=1>")
    terms = stats.logistic.logcdf([[-B], [B]]) + logpdf(x, [[0], [2]])
    expected = terms[1, 0] + terms[0, 2] + np.logaddexp(*terms[:, [1, 3]]).sum()
    assert compute_density(model, B) == pytest.approx(expected)


def test_nan_that_program_handles_keeps_its_meaning():
    likelihood = "for (n in 1:N) if (is_nan(y[n])) target += -b; else y[n] ~ normal(b, 1);"
    model = create_model(likelihood, np.array(Y, float), drop_incomplete_rows=True)
    assert compute_density(model, B) == pytest.approx(logpdf(y, B).sum() - 2 * B)
    with pytest.raises(DataError, match="write a missing value as NaN"):
        create_model(likelihood)
    skipped = create_model("for (n in 1:N) if (y[n] > 0) y[n] ~ normal(b, 1);", np.array(Y, float))
    assert compute_density(skipped, B) == pytest.approx(logpdf(y, B).sum())
    padded = create_model("y[{1, 3}] ~ normal(b, 1);", np.array(Y, float))
    assert not model.notices and not padded.notices


@pytest.mark.parametrize(
    ("likelihood", "options", "cause", "advises_dropping"),
    [
        ("x ~ normal(b * y, 1);", {}, "no distribution statement", True),
        ("x[2:] ~ normal(x[:N - 1] + b * y[2:], 1);", {}, "no distribution statement", False),
        (AUTOREGRESSION, {"values": [None, 1, 2, 3]}, "an initial value", False),
        (REGRESSION, {"data": "transformed data { real m = mean(y); }"}, "transformed data", True),
        ("y ~ normal(b, 1); for (n in 1:N) target += -exp(b);", {}, "may be part of its distribution", True),
        (
            "y ~ poisson(1); x ~ normal(b * to_vector(y), 1);",
            {"values": [1, None, 0, 2], "outcome": "array[N] int"},
            "integer",
            True,
        ),
    ],
)
def test_other_missing_value_is_refused_with_cause(likelihood, options, cause, advises_dropping):
    with pytest.raises(DataError, match="is null") as caught:
        create_model(likelihood, **options)
    assert cause in caught.value.hint
    assert ("drop_incomplete_rows" in caught.value.hint) == advises_dropping


def test_rows_of_time_series_are_not_dropped():
    with pytest.raises(DataError, match="time series"):
        create_model(AUTOREGRESSION, drop_incomplete_rows=True)


def test_command_drops_incomplete_rows(tmp_path):
    (tmp_path / "model.stan").write_text(
        PROGRAM.format(model=REGRESSION, outcome="vector[N]", data="", generated="")
    )
    (tmp_path / "data.csv").write_text("N,x,y\n3,1,2\n3,NA,3\n3,2,7\n")
    arguments = [str(tmp_path / name) for name in ("model.stan", "data.csv")]
    assert isinstance(CliRunner().invoke(check, arguments).exception, DataError)
    assert (
        "dropped 1 of the N rows" in CliRunner().invoke(check, [*arguments, "--drop-incomplete-rows"]).output
    )


def test_model_follows_missing_values_of_other_data():
    model = create_model(REGRESSION)
    assert compute_density(pickle.loads(pickle.dumps(model)), B) == compute_density(model, B)
    complete = model.with_data([model.recipe.data, {"y": x}])
    assert compute_density(complete, B) == pytest.approx(logpdf(x, B * x, 2).sum())
    assert compute_density(complete.with_data({"x": x, "y": Y}), B) == compute_density(model, B)


def test_stored_run_reopens_and_extends(tmp_path):
    model = create_model("b ~ normal(0.5, 0.01); y[2:] ~ normal(b * y[:N - 1], 0.1);", engine="native")
    model.sample(seed=1, chains=1, iter_sampling=200, output=tmp_path / "run")
    assert stanlite.load(tmp_path / "run").model.parameter_names == model.parameter_names
    fit = stanlite.resume(tmp_path / "run", iter_sampling=400)
    assert fit.num_draws == 400
    slope = fit["b"].mean()
    assert fit["y_missing"].mean(axis=0) == pytest.approx(
        [slope * 2.8 / (1 + slope**2), slope * 2.5], abs=0.03
    )
