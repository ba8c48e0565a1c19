"""Derived programs are ordinary programs, and compute what SciPy does."""

import pickle

import numpy as np
import pytest
from frontend.trees import check_code
from scipy import stats

from stanlite import CompileError, Model
from stanlite.errors import Source
from stanlite.evaluation.translation import Translation, translate_program
from stanlite.frontend import check_source
from stanlite.frontend.formatter import format_tree
from stanlite.transforms.pointwise import derive_log_likelihood, derive_predictive
from stanlite.transforms.prior import derive_prior
from stanlite.transforms.templates import DERIVED_LIBRARY

PROGRAM = """data {{ vector[3] y; matrix[3, 2] Y; array[3] row_vector[2] R; array[3] int k; }}
parameters {{ real m; }} model {{ m ~ normal(0, 1); {} }}"""
Y, y, k = np.array([[1.0, 2], [3, 5], [8, 13]]), np.array([0.5, 1.0, 2.5]), np.array([3, 1, 3])
DATA, M = {"y": y, "Y": Y, "R": Y, "k": k}, 0.7
logpdf = stats.norm.logpdf

# Each likelihood, with its pointwise terms at m = M.
LIKELIHOODS = {
    "y[2:] ~ normal(m, 2);": logpdf(y, M, 2) * [0, 1, 1],
    "y[k]' ~ normal(m, 2);": logpdf(y, M, 2) * [1, 0, 2],
    "real lp = 0; for (n in 1:3) lp += normal_lpdf(y[n] | m, 2); target += lp;": logpdf(y, M, 2),
    "to_vector(Y') ~ normal(m * linspaced_vector(6, 1, 6), 2);": logpdf(
        Y, M * np.arange(1, 7).reshape(3, 2), 2
    ),
    "to_row_vector(Y[2:]) ~ normal(m * [1, 2, 3, 4], 2);": np.r_[
        [[0, 0]], logpdf(Y[1:], M * np.array([[1, 3], [2, 4]]), 2)
    ],
    "y ~ normal(m, 2) T[0, 3];": stats.truncnorm.logpdf(y, -M / 2, (3 - M) / 2, M, 2),
    "k ~ poisson(m) T[1, ];": stats.poisson.logpmf(k, M) - stats.poisson.logsf(0, M),
    "k ~ poisson_log_glm(Y, m, [0, 0.1]');": stats.poisson.logpmf(k, np.exp(M + 0.1 * Y[:, 1])),
    "y ~ normal_id_glm(Y[:, 1], m, [0.5]', 2);": logpdf(y, M + 0.5 * Y[:, 0], 2),
    "k ~ poisson_binomial(rep_vector(m, 4));": stats.binom.logpmf(k, 4, M),
    "k ~ poisson_binomial(rep_array([m, m, m]', 3));": stats.binom.logpmf(k, 3, M),
    "k ~ poisson_binomial({m, m, m}) T[1, ];": stats.binom.logpmf(k, 3, M) - stats.binom.logsf(0, 3, M),
    "R ~ multi_normal([m, 0], identity_matrix(2));": logpdf(Y, [M, 0]).sum(axis=1),
    "k ~ multinomial([m, 0.1, 0.9 - m]');": stats.multinomial.logpmf(k, 7, [M, 0.1, 0.9 - M]),
}


def compute_result(program):
    """Return the only generated quantity of `program` at m = M."""
    translation = Translation(translate_program(program), "autograd", {})
    bound = translation.transform_data(translation.read_data(DATA, {}).values, 1, translation.engine)
    outputs = translation.create_outputs(bound, translation.engine, constrained=True)
    values, failures = outputs(np.array([[M]]), np.random.SFC64(1), True)
    assert not failures
    (name,) = values.keys() - {"m"}
    return values[name][0]


def copy_program(program):
    """Return `program` after printing and parsing, and after pickling."""
    text = format_tree(program)
    copies = check_source(Source("derived", text), DERIVED_LIBRARY), pickle.loads(pickle.dumps(program))
    assert [format_tree(copy) for copy in copies] == [text, text]
    return copies


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_log_likelihood_prints_parses_and_pickles(likelihood):
    program = derive_log_likelihood(check_code(PROGRAM.format(likelihood)))
    for copy in (program, *copy_program(program)):
        assert compute_result(copy) == pytest.approx(LIKELIHOODS[likelihood])


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_predictive_prints_parses_and_pickles(likelihood):
    program = derive_predictive(check_code(PROGRAM.format(likelihood)))
    expected = compute_result(program)
    assert np.isfinite(expected).any()
    for copy in copy_program(program):
        assert np.array_equal(compute_result(copy), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("outcome", "expected"), [("Y", [[1, 4], [2, 5], [3, 6]]), ("Y'", [[1, 2], [3, 4], [5, 6]])]
)
def test_replicates_of_flattened_matrix_keep_their_indexes(outcome, expected):
    code = PROGRAM.format(f"to_vector({outcome}) ~ normal(linspaced_vector(6, 1, 6), 1e-9 * m);")
    assert compute_result(derive_predictive(check_code(code))) == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    "model",
    [
        "target += normal_lpdf(y | m, 1) + normal_lupdf(m | 0, 0.5);",
        "real lp = normal_lpdf(y[1] | m, 1); "
        "lp += normal_lupdf(m | 0, 0.5) + normal_lpdf(y[2:] | m, 1); target += lp;",
    ],
)
def test_prior_keeps_other_summands_and_is_plain_stan(model):
    text = format_tree(derive_prior(check_code(PROGRAM.format(model))))
    assert Model.from_string(text, DATA, engine="autograd").log_density([2.0]) == -10.0


def test_derived_names_avoid_those_of_program():
    code = PROGRAM.format("real y_derived = m; real i1_derived1 = 0; y ~ normal(y_derived + i1_derived1, 2);")
    reparsed, _ = copy_program(derive_log_likelihood(check_code(code)))
    assert compute_result(reparsed) == pytest.approx(logpdf(y, M, 2))


def test_internal_generators_are_hidden_from_user_programs():
    with pytest.raises(CompileError, match="normal_replicate"):
        check_code("generated quantities { real x = normal_replicate_rng(0.0, 0, 1); }")
