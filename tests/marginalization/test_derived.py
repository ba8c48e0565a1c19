"""Log likelihoods and replicates of programs with integer parameters, against enumeration in SciPy."""

import numpy as np
import pytest
from marginalization.enumeration import Case, Integer, list_assignments
from scipy import special, stats

from stanlite import CompileError, Model
from stanlite.results import Fit

A, S, P, MU, W = 0.4, 1.3, 0.35, np.array([-1.0, 2.0]), np.array([[0.8, 0.2], [0.3, 0.7]])
x, y = np.array([0.5, -1, 2, 0.1]), np.array([0.3, -0.8, 2.5, 1.2])
hit, events, unit = np.array([1, 0, 0, 1]), np.array([2, 0, 3, 1]), np.array([1, 1, 3, 1])
DATA = {"N": 4, "K": 2, "x": x, "y": y, "hit": hit, "events": events, "unit": unit}
BITS, STATES, CHANGE = Integer("z", (4,), 0, 1), Integer("z", (4,), 1, 2), Integer("c", (), 1, 4)
COUNT, ROWS = Integer("m", (), 0, 60, "lower=0"), np.arange(1, 5)
norm, bernoulli = stats.norm.logpdf, stats.bernoulli.logpmf


def create_fit(code, data, values, draw_count=2, engine="autograd"):
    """Return a fit whose draws all have the parameter `values`, and whose integers were not kept."""
    model = Model.from_string(code, data, engine=engine)
    arrays = {
        name: np.broadcast_to(value, (1, draw_count, *np.shape(value))) for name, value in values.items()
    }
    return Fit(arrays, {"lp": np.zeros((1, draw_count))}, model._bound.info, source=model._bound)


def fit_case(case, data=DATA):
    return create_fit(case.format_program(), data, {"a": A, "s": S, "p": P, "mu": MU, "w": W})


def compute_change_terms(c):
    return 0, {"y": norm(y, np.where(c >= ROWS, A, x), S)}


# Each case, with a function of the integers that returns the log prior and the terms of each outcome.
CASES = {
    "mixture": (
        Case([STATES], "z ~ categorical(w[1]); y ~ normal(mu[z], s);"),
        lambda z: (np.log(W[0, z - 1]).sum(), {"y": norm(y, MU[z - 1], S)}),
    ),
    "shared indicators that an outcome decides": (
        Case([BITS], "z ~ bernoulli(0.3); hit ~ bernoulli(p * to_vector(z[unit]));"),
        lambda z: (bernoulli(z, 0.3).sum(), {"hit": bernoulli(hit, P * z[unit - 1])}),
    ),
    "chain": (
        Case([STATES], "for (n in 2:N) z[n] ~ categorical(w[z[n - 1]]); y ~ normal(mu[z], s);"),
        lambda z: (np.log(W[z[:-1] - 1, z[1:] - 1]).sum(), {"y": norm(y, MU[z - 1], S)}),
    ),
    "branches, truncation and an outcome without integers": (
        Case(
            [BITS],
            """z ~ bernoulli(p); events ~ poisson(s);
            for (n in 1:N) if (z[n]) y[n] ~ normal(a, s) T[0, ]; else y[n] ~ cauchy(eta[n], 2);""",
            transformed="vector[N] eta = a * x;",
        ),
        lambda z: (
            bernoulli(z, P).sum(),
            {
                "y": np.where(
                    z, stats.truncnorm.logpdf(y, -A / S, np.inf, A, S), stats.cauchy.logpdf(y, A * x, 2)
                ),
                "events": stats.poisson.logpmf(events, S),
            },
        ),
    ),
    "two outcomes, a function and an accumulator": (
        Case(
            [BITS],
            """real lp = 0; z ~ bernoulli(p);
            for (n in 1:N) { lp += shifted_lpdf(y[n] | z[n] + z[unit[n]]); } target += lp;
            for (n in 1:N) target += x[n] ^ 2 * bernoulli_logit_lpmf(hit[n] | a * z[n]);""",
            "real shifted_lpdf(real v, int k) { return -0.5 * square(v - k) - 0.5 * log(2 * pi()); }",
        ),
        lambda z: (
            bernoulli(z, P).sum(),
            {"y": norm(y, z + z[unit - 1]), "hit": x**2 * bernoulli(hit, special.expit(A * z))},
        ),
    ),
    "change point": (
        Case([CHANGE], "for (n in 1:N) y[n] ~ normal(n <= c ? a : x[n], s);"),
        compute_change_terms,
    ),
    "change point by slices": (
        Case([CHANGE], "y[:c] ~ normal(a, s); y[c + 1:N] ~ normal(x[c + 1:], s);"),
        compute_change_terms,
    ),
    "count": (
        Case([COUNT], "m ~ poisson(5 * s); events ~ binomial(m, p);"),
        lambda m: (stats.poisson.logpmf(m, 5 * S), {"events": stats.binom.logpmf(events, m, P)}),
    ),
    "count in a branch": (
        Case(
            [COUNT, Integer("c", (), 0, 1)],
            "m ~ poisson(5); for (n in 1:N) if (c) events[n] ~ binomial(m, p); else events[n] ~ poisson(s);",
        ),
        lambda m, c: (
            stats.poisson.logpmf(m, 5),
            {"events": stats.binom.logpmf(events, m, P) if c else stats.poisson.logpmf(events, S)},
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_log_likelihood_is_the_ratio_of_enumerated_sums(name):
    case, compute_terms = CASES[name]
    priors, terms = zip(*[compute_terms(**assignment) for assignment in list_assignments(case.integers)])
    table = np.column_stack([priors, [np.concatenate(list(row.values())) for row in terms]])
    sums = [special.logsumexp(np.delete(table, k, 1).sum(axis=1)) for k in range(1, table.shape[1])]
    actual = fit_case(case).log_likelihood()
    assert actual.keys() == terms[0].keys()
    np.testing.assert_allclose(
        np.concatenate([actual[key][0, 0] for key in terms[0]]), special.logsumexp(table.sum(axis=1)) - sums
    )


OCCUPANCY = """
data { int S; int J; vector[S] x; array[S, J] int<lower=0, upper=1> y; }
parameters { real a; real<lower=0, upper=1> p; array[S] int<lower=0, upper=1> z; }
model { for (s in 1:S) { z[s] ~ bernoulli_logit(a * x[s]); y[s] ~ bernoulli(z[s] * p); } }
"""
VISITS = {"S": 3, "J": 2, "x": [1.0, -1.0, 0.5], "y": [[0, 0], [1, None], [1, 0]]}


def compute_visit_terms(covariates, visits):
    """Return the log probability of each visit given the other one at its site. NaN is a missing visit."""
    presence = special.expit(A * np.array(covariates))[:, None]
    weights = np.where(np.isnan(visits), 1, np.where(visits, P, 1 - P)), visits != 1
    joint = presence * weights[0].prod(1, keepdims=True) + (1 - presence) * weights[1].prod(1, keepdims=True)
    return np.log(joint / (presence * weights[0] + (1 - presence) * weights[1])[:, ::-1])


def test_missing_visit_has_no_term_and_is_imputed():
    fit = create_fit(OCCUPANCY, VISITS, {"a": A, "p": P}, 4000, "native")
    expected = compute_visit_terms(VISITS["x"], np.array(VISITS["y"], float))
    np.testing.assert_allclose(fit.log_likelihood()["y"][0, 0], expected, atol=1e-12)
    undetected = special.expit(A) * (1 - P) ** 2
    presence = [undetected / (undetected + special.expit(-A)), 1, 1]
    np.testing.assert_allclose(
        fit.predict(seed=1)["y"].mean(axis=0).T, [np.multiply(presence, P)] * 2, atol=0.03
    )


def test_new_sites_have_their_own_integers():
    fit = create_fit(OCCUPANCY, VISITS | {"y": [[0, 0], [1, 1], [1, 0]]}, {"a": A, "p": P}, 4000, "native")
    covariates = np.array([-4.0, 0.0, 4.0])  # as many as were fitted
    replicates = fit.predict({"x": covariates}, seed=1)
    np.testing.assert_allclose(replicates["z"].mean(axis=0), special.expit(A * covariates), atol=0.03)
    np.testing.assert_allclose(
        replicates["y"].prod(axis=2).mean(0), special.expit(A * covariates) * P**2, atol=0.02
    )
    visits = np.array([[1, 1], [0, 0]])
    held_out = Model.from_recipe(fit.recipe).with_data({"S": 2, "J": 2, "x": [2, 3], "y": visits})
    np.testing.assert_allclose(held_out.log_likelihood(fit)["y"][0, 0], compute_visit_terms([2, 3], visits))


def fit_rows(parameters, model, draw_count=2):
    code = f"""data {{ int N; vector[N] x; vector[N] y; }}
        parameters {{ real a; {parameters} }} model {{ a ~ normal(0, 1); {model} }}"""
    return create_fit(code, {"N": 4, "x": x, "y": y}, {"a": A}, draw_count)


ROW_BITS, SHIFTED = "array[N] int<lower=0, upper=1> z;", "y ~ normal(a * x + 9 * to_vector(z), 1);"


def test_new_rows_are_not_conditioned_on_one_of_several_outcomes():
    fit = fit_rows(ROW_BITS, "z ~ bernoulli(0.5); x ~ normal(z, 1); y ~ normal(a + 99 * to_vector(z), 1);")
    replicates = fit.predict({"N": 3}, seed=1)
    np.testing.assert_array_equal(replicates["y"] > 50, replicates["z"])
    with pytest.raises(CompileError, match="'z' would have to be inferred from 'x'"):
        fit.predict({"x": [1.5]})


def test_new_rows_keep_a_shared_integer():
    fit = fit_rows("int<lower=0, upper=1> z;", "y ~ normal(a * x + 50 * (1 - z), 1);")
    assert abs(fit.predict({"N": 2, "x": [0, 1]}, seed=1)["y"]).max() < 6
    with pytest.raises(CompileError, match="the fitted rows' values of 'z'"):
        Model.from_recipe(fit.recipe).with_data({"N": 1, "x": [0], "y": [0]}).log_likelihood(fit)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SHIFTED, "exactly one distribution"),
        (f"z ~ bernoulli(0.5); for (n in 1:N) if (z[n] && x[n] > 4) reject(1); {SHIFTED}", "this constraint"),
        (f"z ~ bernoulli(0.5); if (sum(z) > 2) reject(1); {SHIFTED}", "this constraint"),
        (f"z ~ poisson(5); {SHIFTED}", "cut off part of its distribution"),
        (f"z ~ bernoulli_logit(x - x[1]); {SHIFTED}", "depends on the other rows"),
        (
            f"z[1] ~ bernoulli(0.5); for (n in 2:N) z[n] ~ bernoulli(0.1 + 0.8 * z[n - 1]); {SHIFTED}",
            "other rows",
        ),
    ],
)
def test_new_rows_are_refused_with_the_cause(model, message):
    with pytest.raises(CompileError, match=message):
        fit_rows(ROW_BITS, model).predict({"N": 3, "x": [0, 1, 5]}, seed=1)


@pytest.mark.parametrize(
    ("parameters", "model", "message"),
    [
        (
            "int<lower=to_int(max(y)), upper=9> z;",
            "y ~ normal(a * z, 1);",
            "bounds of 'z' depend on the observed",
        ),
        (
            ROW_BITS,
            f'{SHIFTED} for (n in 1:N) if (y[n] < 0 && z[n]) reject("no");',
            "constraint on the integers",
        ),
        (ROW_BITS, "int n = 0; while (n < N) { n += 1; y[n] ~ normal(a * z[n], 1); }", "cannot be separated"),
    ],
)
def test_log_likelihood_is_refused_with_the_cause(parameters, model, message):
    with pytest.raises(CompileError, match=message):
        fit_rows(parameters, model).log_likelihood()


def test_replicates_are_independent_of_the_integers_that_the_same_seed_drew():
    code = """data { int N; array[N] int hit; } parameters { real a; array[N] int<lower=0, upper=1> z; }
        model { a ~ std_normal(); z ~ bernoulli(0.5);
            for (n in 1:N) hit[n] ~ bernoulli(z[n] ? 0.6 : 0.4); }"""
    model = Model.from_string(code, {"hit": hit})
    fit, prior = model.sample(seed=1), model.prior_predict(seed=1)
    for z, replicates in ((fit["z"], fit.predict(seed=1)["hit"]), (prior["z"], prior["hit"])):
        assert [replicates[z == value].mean() for value in (0, 1)] == pytest.approx([0.4, 0.6], abs=0.025)
