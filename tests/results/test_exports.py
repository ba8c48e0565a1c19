"""CSV, ArviZ and NetCDF exports, and LOO."""

from pathlib import Path

import arviz
import cmdstanpy
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_equal
from posteriors import get_classic_model, read_classic_data
from scipy import stats

import stanlite
from stanlite import Model, RunError, StanliteError
from stanlite.results import Fit

PROGRAM = """
parameters { real mu; real<lower=0> tau; vector[3] Y; }
model { mu ~ normal(3, 1); tau ~ normal(0, 2); Y ~ normal(mu, tau); }
generated quantities { array[2] tuple(int, vector[2]) t = {(poisson_rng(3), Y[:2]), (1, Y[2:])};
    complex_vector[3] z = Y * (1 + 2i); matrix[2, 3] m = [Y', -Y']; if (mu > 4) reject("high"); }
"""
REGRESSION = """data { int N; vector[N] x; vector[N] y; real s; } parameters { real b; }
model { b ~ normal(0, 10); y ~ normal(b * x, s); }"""
X = np.arange(20.0) % 5
Y = X + np.random.default_rng(0).normal(size=20)


@pytest.fixture(scope="module")
def model():
    return Model.from_string(PROGRAM)


@pytest.fixture(scope="module")
def regression():
    return Model.from_string(REGRESSION, {"x": X, "y": Y, "s": 1}).sample(seed=1)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.mark.parametrize(
    "options", [{"save_warmup": True, "thin": 3}, {"algorithm": "mh"}, {"algorithm": "fixed_param"}]
)
def test_csv_round_trips_through_cmdstanpy_and_load(model, options):
    fit = model.sample(seed=7, chains=2, iter_sampling=40, output="run", format="csv", **options)
    reference, loaded = cmdstanpy.from_output_files("run"), stanlite.load(sorted(Path("run").glob("*.csv")))
    for name in ("tau", "Y", "z", "m"):
        assert_equal(reference.stan_variable(name), fit[name])
    assert_equal(np.array([[pair[1] for pair in row] for row in reference.stan_variable("t")]), fit["t.2"])
    assert_equal(reference.method_variables()["lp__"][-fit.num_draws :].T, fit.sample_stats["lp"])
    assert_equal({name: loaded[name] for name in loaded}, {name: fit[name] for name in fit})
    assert loaded.info.options["algorithm"] == options.get("algorithm", "nuts")
    assert loaded.sample_stats.keys() <= fit.sample_stats.keys()


@pytest.mark.parametrize("method", ["optimize", "laplace", "variational", "pathfinder"])
def test_csv_records_the_method_and_no_metric(regression, method):
    fit = getattr(Model.from_recipe(regression.recipe), method)(seed=1)
    (path,) = fit.save_csvfiles("csv")
    loaded = stanlite.load("csv")
    assert (loaded.info.method, loaded.converged) == (method, fit.converged)
    assert_equal(loaded["b"], fit["b"])
    assert_equal(cmdstanpy.from_output_files("csv").stan_variable("b"), fit.draws("b")[0])
    assert "mass matrix" not in Path(path).read_text()


@pytest.mark.parametrize("metric", ["diag_e", "dense_e"])
def test_csv_has_the_metric_of_the_run(metric):
    covariance = np.array([[1, 1.9], [1.9, 4]])
    code = "data { matrix[2, 2] S; } parameters { vector[2] x; } model { x ~ multi_normal([0, 0]', S); }"
    inv_metric = covariance if metric == "dense_e" else covariance.diagonal()
    fit = Model.from_string(code, {"S": covariance}).sample(
        seed=1, iter_sampling=5, inv_metric=inv_metric, step_size=0.25, adapt_engaged=False
    )
    text = Path(fit.save_csvfiles("csv")[0]).read_text()
    reference = cmdstanpy.from_output_files("csv")
    assert reference.metric_type == metric and f"metric = {metric}" in text and "engaged = 0" in text
    assert_allclose(reference.inv_metric, [inv_metric] * 4)
    assert_allclose(reference.step_size, 0.25)
    lines = text.partition("inverse mass matrix:\n")[2].splitlines()[: inv_metric.ndim]
    assert_allclose(np.loadtxt([line[1:] for line in lines], delimiter=","), inv_metric)


@pytest.mark.parametrize("dimension", [3, 1001])
def test_low_rank_metric_is_expanded_or_omitted(dimension):
    sampler = {"step_size": np.ones(1), "scale": np.ones((1, dimension)), "rank": np.array([1])}
    sampler |= {"directions": np.eye(1, dimension)[None], "stretch": np.array([[2.0]])}
    Fit({"x": np.zeros((1, 2))}, {"lp": np.zeros((1, 2))}, sampler=sampler).save_csvfiles("csv")
    expected = [np.diag([9.0, 1, 1])] if dimension == 3 else None
    assert_equal(cmdstanpy.from_output_files("csv").inv_metric, expected)


def test_csv_overwrites_only_on_request_and_leaves_no_stale_chain(regression):
    regression.save_csvfiles("csv")
    before, optimum = read_directory("csv"), Model.from_recipe(regression.recipe).optimize(seed=1)
    with pytest.raises(RunError, match="never overwrites"):
        optimum.save_csvfiles("csv")
    assert read_directory("csv") == before
    (path,) = map(Path, optimum.save_csvfiles("csv", replace=True))
    assert read_directory("csv").keys() == {path.name, f"{path.stem}_config.json"}


def test_failed_exports_preserve_existing_files(regression):
    resource = pytest.importorskip("resource")
    regression.save_csvfiles("out")
    regression.to_netcdf("out/fit.nc")
    before, limits = read_directory("out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(RunError, match="never overwrites"):
        regression.to_netcdf("out/fit.nc")
    for export, path in [(regression.to_netcdf, "out/fit.nc"), (regression.save_csvfiles, "out")]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
        try:
            with pytest.raises(RunError, match="too large"):
                export(path, replace=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_directory("out") == before


def test_arviz_reads_the_tree_and_the_netcdf_file():
    fit = get_classic_model("schools-complete-pooling").sample(seed=8)
    fit.to_netcdf("fit.nc")
    for data in (fit.to_arviz(predictive=True), arviz.from_netcdf("fit.nc")):
        assert_equal(data.observed_data["y"].values, read_classic_data("schools-no-pooling")["y"])
        assert data.log_likelihood["y"].dims == ("chain", "draw", "J")
        assert not data.sample_stats["diverging"].any()
        score = arviz.loo(data)
        assert (score.elpd if hasattr(score, "elpd") else score.elpd_loo) == pytest.approx(-30.6, abs=0.2)


def test_netcdf_keeps_tuples_and_complex_values(model):
    fit = model.sample(seed=1, iter_sampling=5)
    fit.to_netcdf("fit.nc")
    posterior = xarray.load_dataset("fit.nc", group="posterior")
    assert_equal({name: posterior[name].values for name in fit}, {name: fit.draws(name) for name in fit})


@pytest.mark.parametrize(
    ("derive", "expected"),
    [
        (
            lambda fit: fit,
            {"posterior": "b", "log_likelihood": "y", "log_prior": "b", "constant_data": "s x"},
        ),
        (lambda fit: fit.predict(seed=1), {"posterior_predictive": "y", "constant_data": "s x"}),
        (
            lambda fit: fit.predict({"x": [1.0]}, seed=1),
            {"predictions": "y", "predictions_constant_data": "s x"},
        ),
        (
            lambda fit: Model.from_recipe(fit.recipe).prior_predict(seed=1, iter_sampling=10),
            {"prior": "b", "prior_predictive": "y", "constant_data": "s x"},
        ),
    ],
)
def test_draws_are_in_their_arviz_groups(regression, derive, expected):
    derive(regression).save("run")
    stanlite.load("run").to_netcdf("fit.nc")
    with xarray.open_datatree("fit.nc") as tree:
        groups = {name: " ".join(sorted(node.data_vars)) for name, node in tree.children.items()}
    assert groups.pop("sample_stats_prior" if "prior" in expected else "sample_stats")
    groups.pop("observed_data", None)
    assert groups == expected


def test_loo_with_constant_terms_matches_the_closed_form(regression):
    precisions = 0.01 + X @ X - X**2
    expected = stats.norm.logpdf(Y, X * (X @ Y - X * Y) / precisions, np.sqrt(1 + X**2 / precisions))
    result = regression.loo()
    assert_allclose(result.elpd_i, expected, atol=0.05)
    assert_allclose(result.elpd_i[X == 0], expected[X == 0])
    assert not result.warning
    assert (
        len(
            stanlite.compare(
                {"nuts": regression, "laplace": Model.from_recipe(regression.recipe).laplace(seed=1)}
            )
        )
        == 2
    )


def test_loo_of_a_term_that_is_constant_over_a_region_is_the_harmonic_mean():
    b = np.random.default_rng(1).normal(size=(2, 500))
    terms = np.stack([stats.norm.logpdf(3, b.clip(0, 3)), stats.norm.logpdf(0, 0.1 * b)], axis=2)
    result = Fit({"b": b, "log_lik": terms}, {"lp": -(b**2)}).loo()
    assert float(result.elpd_i[0]) == pytest.approx(np.log(stats.hmean(np.exp(terms[..., 0]), axis=None)))


def test_loo_refuses_prior_draws_and_an_optimum(regression):
    with pytest.raises(StanliteError, match="prior draws"):
        Model.from_recipe(regression.recipe).prior_predict(seed=1, iter_sampling=10).loo()
    with pytest.raises(StanliteError, match="distinct draws"):
        Model.from_recipe(regression.recipe).optimize(seed=1).loo()
