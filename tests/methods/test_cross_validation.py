"""Cross-validation and the corrections of LOO, against the closed forms of normal models."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_helpers import run_command
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal, norm

import stanlite
from stanlite import Model, StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.results.held_out import TermEvaluator
from stanlite.results.predictions.validation.leaks import select_outcomes

HIERARCHICAL = """
data { int N; int J; array[N] int<lower=1, upper=J> site; vector[N] y; }
parameters { real mu; vector[J] a; }
model { mu ~ normal(0, 2); a ~ normal(mu, 0.7); y ~ normal(a[site], 1); }
"""
SITES = np.repeat(["d", "b", "c", "a"], 4)
Y = np.array([1.2, 0.3, 2.0, 1.1, -0.9, np.nan, 0.2, -1.4, 0.5, 0.1, 1.7, -0.2, 0.8, 2.4, 1.0, 1.5])
KNOWN = ~np.isnan(Y)
COVARIANCE = (4 + 0.49 * (SITES[:, None] == SITES) + np.eye(16))[KNOWN][:, KNOWN]
MEAN = """
data { int N; vector[N] y; } parameters { real mu; } model { mu ~ normal(0, 10); y ~ normal(mu, 1); }
"""
LOG_LIK = "generated quantities { vector[N] log_lik; for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mu, 1); }"
OUTLYING = np.array([0.0, 0.3, -0.2, 0.1, 7.0])


def compute_conditional(y, covariance, scored, training):
    """Return the log density of y[scored] given y[training], for a normal vector with mean 0."""

    def compute_marginal(mask):
        return multivariate_normal.logpdf(y[mask], cov=covariance[mask][:, mask])

    return compute_marginal(scored | training) - compute_marginal(training)


def compute_exact_loo(y):
    return [compute_conditional(y, 100 + np.eye(len(y)), x, ~x) for x in np.eye(len(y), dtype=bool)]


def assert_matches_closed_form(result):
    folds = result.fold_i[result.unit_indexes]
    expected = np.array(
        [
            compute_conditional(Y[KNOWN], COVARIANCE, result.unit_indexes == unit, folds != fold)
            for unit, fold in enumerate(result.fold_i)
        ]
    )
    assert (abs(result.elpd_i - expected) < 4 * result.mcse_i).all()
    assert abs(result.elpd - expected.sum()) < 4 * result.mcse < 0.6
    assert result.se == pytest.approx(np.sqrt(len(expected) * expected.var()), abs=0.15)


@pytest.fixture(scope="module")
def fit():
    return Model.from_string(HIERARCHICAL, {"site": SITES, "y": Y}).sample(seed=1)


@pytest.fixture(scope="module")
def grouped(fit):
    return fit.cross_validate(groups="site")


@pytest.fixture(scope="module")
def outlier_fit():
    return Model.from_string(MEAN, {"y": OUTLYING}).sample(seed=1)


def test_k_fold_matches_the_closed_form(fit):
    result = fit.cross_validate(3)
    assert_array_equal(np.bincount(result.fold_i), [0, 5, 5, 5])
    assert result.is_reliable and result.groups is None and 1 < result.p < 6
    assert_matches_closed_form(result)


def test_held_out_groups_match_the_closed_form(grouped):
    assert grouped.groups == ["d", "b", "c", "a"] and sorted(grouped.fold_i) == [1, 2, 3, 4]
    assert grouped.is_reliable
    assert_matches_closed_form(grouped)


def test_given_folds_may_hold_several_groups(fit):
    result = fit.cross_validate(np.arange(16) // 8, groups=SITES)
    assert_array_equal(result.fold_i, [1, 1, 2, 2])
    assert_matches_closed_form(result)


def test_subset_holds_out_only_its_groups(fit):
    result = fit.cross_validate(groups="site", subset=[2])
    is_held_out = SITES[KNOWN] == "c"
    expected = compute_conditional(Y[KNOWN], COVARIANCE, is_held_out, ~is_held_out)
    assert result.groups == ["c"] and result.elpd == pytest.approx(expected, abs=4 * result.mcse)


def test_executor_gives_the_same_result(fit, grouped):
    class PicklingExecutor(ThreadPoolExecutor):
        def submit(self, task):
            return super().submit(pickle.loads(pickle.dumps(task)))

    with PicklingExecutor(2) as executor:
        assert_array_equal(fit.cross_validate(groups="site", executor=executor).elpd_i, grouped.elpd_i)


def test_command_prints_the_result_of_a_stored_run(fit, grouped):
    fit.save("run")
    (row,) = json.loads(run_command("cross-validate", "run", "--groups", "site", "--json").stdout)
    assert (row["elpd"], row["groups"]) == (grouped.elpd, grouped.groups)
    failure = run_command("cross-validate", "run", "--groups", "town")
    assert failure.exit_code == 1 and "choose from: site, y" in failure.stderr


def test_short_refits_are_reported(fit, caplog):
    result = fit.cross_validate(2, "site", chains=2, iter_sampling=8)
    assert not result.is_reliable and "UNRELIABLE" in repr(result)
    assert "2 of 2 refits have sampling problems" in caplog.text and "rests on a few draws" in caplog.text


def test_compare_takes_results_with_the_same_groups(fit, grouped):
    other = fit.cross_validate(2, "site")
    table = stanlite.compare({"four": grouped, "two": other})
    assert table["elpd"].to_dict() == pytest.approx({"four": grouped.elpd, "two": other.elpd})
    # ArviZ 0.8 divides the variance by the number of groups, and 1.4 by one fewer.
    expected = [2 * np.std(grouped.elpd_i - other.elpd_i, ddof=ddof) for ddof in (0, 1)]
    assert pytest.approx(table["dse"].max()) in expected
    with pytest.raises(StanliteError, match="same groups"):
        stanlite.compare({"grouped": grouped, "loo": fit})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"folds": 1}, "folds must be an integer"),
        ({"folds": np.ones(16)}, "2 distinct values"),
        ({"folds": np.arange(16) % 2, "groups": "site"}, "all the rows of a group"),
        ({"groups": [1, 2]}, "each of the 16 rows"),
        ({"groups": Y}, "no value for row 6"),
        ({"subset": [15]}, "integers from 0 to 14"),
        ({"variable": "z"}, "no observed variable 'z'"),
        ({"output": "run"}, "takes no output"),
    ],
)
def test_invalid_arguments_are_refused(fit, keywords, message):
    with pytest.raises(StanliteError, match=message):
        fit.cross_validate(**keywords)


def create_point_fit(data_block, transformed_data, body, data):
    """Return two arbitrary draws of a model with the parameter mu."""
    text = f"""data {{ int N; {data_block} }} transformed data {{ {transformed_data} }}
        parameters {{ real mu; }} model {{ {body} }}"""
    model = Model.from_string(text, data, engine="autograd")._bound
    return stanlite.Fit({"mu": np.array([[0.3, 0.8]])}, {"lp": np.zeros((1, 2))}, model.info, source=model)


@pytest.mark.parametrize(
    ("transformed_data", "body", "message"),
    [
        ("", "y[2:N] ~ normal(mu * y[1:N - 1], 1);", "depends on 'y'"),
        ("real m = mean(y);", "y ~ normal(m + mu, 1);", "depends on 'y'"),
        ("vector[N] z = y / sd(y);", "z ~ normal(mu, 1);", "several of its rows"),
        ("vector[N] z = y / max(y);", "z ~ normal(mu, 1);", "several of its rows"),
        ("", "mu ~ normal(0, sd(y)); y ~ normal(mu, 1);", "prior depends on the outcome"),
        ("vector[N] z = log(y);", "z ~ normal(mu, 1); y ~ normal(mu, 1);", "come from 'y'|depends on"),
    ],
)
def test_leaks_are_refused(transformed_data, body, message):
    with pytest.raises(StanliteError, match=message):
        create_point_fit("vector[N] y;", transformed_data, body, {"y": [1, 4, 2, 3]}).cross_validate()


REAL, COUNTS = ("vector[N] y;", [1.0, 4, 2, 3]), ("array[N] int y;", [0, 4, 0, 3])
ROWS = "array[N] vector[2] y;", [[1.0, 2], [4, 0], [2, 1], [3, 3]]


@pytest.mark.parametrize(
    ("declaration", "transformed_data", "body"),
    [
        (REAL, "vector[N] z = log(y);", "z ~ normal(mu, 1);"),
        (REAL, "", "y ~ normal(mu, 1) T[0, ];"),
        (REAL, "matrix[N, 1] X = rep_matrix(2, N, 1);", "target += normal_id_glm_lpdf(y | X, 0, [mu]', 1);"),
        (
            REAL,
            "",
            "for (n in 1:N) target += log_mix(0.3, normal_lpdf(y[n] | mu, 1), normal_lpdf(y[n] | 0, 3));",
        ),
        (REAL, "", "target += normal_lpdf(y | mu, 1) - N * normal_lccdf(0 | mu, 1);"),
        (
            COUNTS,
            "",
            """for (n in 1:N) if (y[n] == 0) target += log_sum_exp(log(0.2), log(0.8) + poisson_lpmf(0 | mu));
            else target += log(0.8) + poisson_lpmf(y[n] | mu);""",
        ),
        (ROWS, "", "y ~ multi_normal([mu, 0]', [[1, 0.5], [0.5, 1]]);"),
        (ROWS, "", "for (n in 1:N) y[n] ~ normal(n * mu, 1);"),
    ],
)
def test_training_target_lacks_exactly_the_held_out_terms(declaration, transformed_data, body):
    fit = create_point_fit(declaration[0], transformed_data, body, {"y": declaration[1]})
    model = fit.bound_model
    (name,) = select_outcomes(model, fit, None)
    terms = next(TermEvaluator(model, [name]).iterate_blocks(fit))[0]
    mask = np.isin(np.arange(terms.shape[1]), [1, 2]).astype(int)
    data = model.recipe.data | {f"{name}_held_out__": mask}
    training = BoundModel.from_recipe(
        model.recipe._replace(data=data, transforms=("derive_training_program",))
    )
    assert_allclose(np.diff([training.log_density([mu]) for mu in fit["mu"]]), np.diff(terms @ (1 - mask)))


def test_moment_matching_matches_the_closed_form(outlier_fit, caplog):
    expected = compute_exact_loo(OUTLYING)
    assert outlier_fit.loo().warning and "moment_match=True" in caplog.text
    result = outlier_fit.loo(moment_match=True)
    assert not result.warning
    assert_allclose(result.elpd_i, expected, atol=0.1)
    assert result.elpd == pytest.approx(float(result.elpd_i.sum()))


def test_refit_matches_moment_matching_and_takes_a_written_log_likelihood():
    fit = Model.from_string(MEAN + LOG_LIK, {"y": OUTLYING}).sample(seed=1, iter_sampling=10_000)
    refitted, matched = fit.loo(refit=True), fit.loo(moment_match=True)
    assert refitted.pareto_k[4] == 0
    assert matched.elpd_i[4] == pytest.approx(compute_exact_loo(OUTLYING)[4], abs=0.05)
    assert refitted.elpd_i[4] == pytest.approx(float(matched.elpd_i[4]), abs=0.4)


@pytest.mark.parametrize("variable", [None, "y", "log_lik"])
def test_compare_spans_a_written_and_a_derived_log_likelihood(outlier_fit, variable):
    written = Model.from_string(MEAN + LOG_LIK, {"y": OUTLYING}).sample(seed=1)
    table = stanlite.compare({"written": written, "derived": outlier_fit}, variable)
    assert_allclose(table["elpd_diff"], 0, atol=1e-8)


def test_named_groups_need_an_outcome_in_the_order_of_the_data():
    text = """data {{ int N; vector[N] y; array[N] int g; }} transformed data {{ vector[N] w = {}; }}
        parameters {{ real mu; }} model {{ mu ~ std_normal(); w ~ normal(mu, 1); }}"""
    data = {"y": [0.3, -1, 2, 0.5], "g": [1, 1, 1, 2]}
    aligned, reordered = (
        Model.from_string(text.format(x), data).sample(seed=1) for x in ("-y", "reverse(y)")
    )
    expected = norm.logpdf(0.5, 1.3 / 4, 1.25**0.5)
    assert aligned.cross_validate(groups="g").elpd_i[1] == pytest.approx(expected, abs=0.03)
    assert reordered.cross_validate(groups=data["g"][::-1]).elpd_i[0] == pytest.approx(expected, abs=0.03)
    with pytest.raises(StanliteError, match="reorder 'y'"):
        reordered.cross_validate(groups="g")
