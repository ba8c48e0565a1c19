"""The evidence of programs with integer parameters, against closed forms and enumeration."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from stanlite import EvidenceError, Model

Y, COUNTS = np.array([0.3, -0.8, 2.5, 1.2]), np.array([2, 0, 5, 4])
PROGRAM = "data {{ vector[4] y; array[4] int k; }} parameters {{ {} }} model {{ {} }}"
BITS, PROBABILITY = "array[4] int<lower=0, upper=1> z;", "real<lower=0, upper=1> p;"
ASSIGNMENTS = np.array(list(itertools.product([0, 1], repeat=4)))
LIKELIHOODS = stats.norm.pdf(Y, 2 * ASSIGNMENTS).prod(axis=1)
SWITCH_COUNTS = np.abs(np.diff(ASSIGNMENTS)).sum(axis=1)


def integrate_mean(scale):
    """Return the density of `Y` for a common mean with a normal prior of `scale`."""
    return stats.multivariate_normal.pdf(Y, cov=np.eye(4) + scale**2)


def integrate_rate(counts):
    """Return the probability of Poisson `counts` for a rate with a standard exponential prior."""
    total = counts.sum()
    return special.factorial(total) / (len(counts) + 1.0) ** (total + 1) / special.factorial(counts).prod()


CASES = {
    "mixture": (
        PROBABILITY + BITS,
        "z ~ bernoulli(p); y ~ normal(2 * to_vector(z), 1);",
        LIKELIHOODS @ special.beta(1 + ASSIGNMENTS.sum(axis=1), 5 - ASSIGNMENTS.sum(axis=1)),
    ),
    "chain with a uniform first state": (
        PROBABILITY + BITS,
        """for (t in 2:4) if (z[t - 1]) z[t] ~ bernoulli(1 - p); else z[t] ~ bernoulli(p);
        y ~ normal(2 * to_vector(z), 1);""",
        LIKELIHOODS @ special.beta(1 + SWITCH_COUNTS, 4 - SWITCH_COUNTS) / 2,
    ),
    "uniform change point": (
        "real<lower=0> a; real<lower=0> b; int<lower=1, upper=3> c;",
        "a ~ exponential(1); b ~ exponential(1); for (t in 1:4) k[t] ~ poisson(t <= c ? a : b);",
        np.mean([integrate_rate(COUNTS[:c]) * integrate_rate(COUNTS[c:]) for c in (1, 2, 3)]),
    ),
    "truncated count that scales a real prior": (
        "real mu; int<lower=1, upper=3> m;",
        "m ~ poisson(2); mu ~ normal(0, m); y ~ normal(mu, 1);",
        np.average([integrate_mean(m) for m in (1, 2, 3)], weights=stats.poisson.pmf([1, 2, 3], 2)),
    ),
    "table of likelihoods": (
        "real mu; int<lower=1, upper=2> m;",
        """vector[2] lp = [normal_lpdf(y | mu, 1), normal_lpdf(y | 0, 1)]';
        m ~ discrete_range(1, 2); mu ~ normal(0, 1); target += lp[m];""",
        (integrate_mean(1) + integrate_mean(0)) / 2,
    ),
    "unbounded count": (
        "real<lower=0> rate; int<lower=0> m;",
        "rate ~ exponential(1); m ~ poisson(rate); k[1] ~ binomial(m, 0.5);",
        stats.geom.pmf(1 + COUNTS[0], 2 / 3),
    ),
}


def estimate_evidence(parameters, statements, **options):
    model = Model.from_string(PROGRAM.format(parameters, statements), {"y": Y, "k": COUNTS})
    return model.sample(seed=1, chains=2, show_progress=False, **options).estimate_evidence(seed=1)


@pytest.mark.parametrize("name", CASES)
def test_evidence_equals_the_closed_form(name):
    parameters, statements, expected = CASES[name]
    assert estimate_evidence(parameters, statements).log_evidence == pytest.approx(np.log(expected), abs=0.03)


@pytest.mark.parametrize(
    ("parameters", "statements", "message"),
    [
        ("int<lower=1, upper=3> m;", "m ~ poisson(p); y ~ normal(m, 1);", "total that depends on the real"),
        (BITS, "for (n in 1:4) target += log(z[n] ? p : 1 - p);", "a prior of 'z' or a likelihood"),
        (
            BITS,
            """for (n in 1:4) {
              vector[2] lp = [log1m(p) + normal_lpdf(y[n] | 0, 1), log(p) + normal_lpdf(y[n] | 2, 1)]';
              target += lp[z[n] + 1]; }""",
            "a prior of 'z' or a likelihood",
        ),
        ("int<lower=max(k), upper=30> m;", "m ~ poisson(4); k ~ binomial(m, p);", "on the observed 'k'"),
        ("int<lower=0, upper=1> m;", "m ~ bernoulli(p); p ~ beta(1 + m, 1);", "depend on each other"),
        ("int<lower=0, upper=1> m;", "p ~ normal(m, 1 + m);", "normalizer depends on 'm'"),
    ],
)
def test_prior_without_a_constant_mass_is_refused(parameters, statements, message):
    with pytest.raises(EvidenceError, match=message):
        estimate_evidence(PROBABILITY + parameters, statements)


def test_transformed_parameter_is_refused_only_if_its_bound_truncates_the_prior():
    parameters = PROBABILITY + BITS + "}} transformed parameters {{ real<lower={}> total = sum(z);"
    statements = "z ~ bernoulli(0.05); y ~ normal(2 * to_vector(z), 1);"
    expected = np.log(LIKELIHOODS @ stats.bernoulli.pmf(ASSIGNMENTS, 0.05).prod(axis=1))
    evidence = estimate_evidence(parameters.format(0), statements)
    assert evidence.log_evidence == pytest.approx(expected, abs=0.03)
    with pytest.raises(EvidenceError, match="transformed parameters truncate the prior"):
        estimate_evidence(parameters.format(1), statements)


def test_program_without_a_real_parameter_is_refused_with_a_remedy():
    parameters, statements = "int<lower=1, upper=3> m;", "y ~ normal(m, 1);"
    with pytest.raises(EvidenceError, match="only integer ones"):
        estimate_evidence(parameters, statements)
    expected = np.log(np.mean([stats.norm.pdf(Y, m).prod() for m in (1, 2, 3)]))
    evidence = estimate_evidence(PROBABILITY + parameters, statements)
    assert evidence.log_evidence == pytest.approx(expected, abs=0.03)
