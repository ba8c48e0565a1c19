"""The mass of a prior within its declared constraints, against closed forms, and refused priors."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import stanlite
from stanlite.backends.batch import Batch
from stanlite.evaluation.integration import integrate_density

LOG_HALF = -math.log(2)
DATA = {"y": [0.3, -0.2, 1.1], "low": [-1.0, 0.0, 2.0], "order": [3, 1, 2]}


def build_prior(parameters, model, transformed="", functions=""):
    code = f"""functions {{ {functions} }}
        data {{ vector[3] y; vector[3] low; array[3] int order; }}
        parameters {{ {parameters} }}
        transformed parameters {{ {transformed} }}
        model {{ {model} }}"""
    recipe = stanlite.Model.from_string(code, DATA, engine="autograd").recipe
    return stanlite.Model.from_recipe(recipe._replace(engine="native"))._bound.prior


EXACT_MASSES = [
    ("real x;", "x ~ normal(0, 1); y ~ normal(x, 1);", 0),
    ("real<lower=0> x;", "x ~ normal(1, 2);", stats.norm.logsf(0, 1, 2)),
    ("real<lower=0> x;", "x ~ normal(-40, 1);", stats.norm.logsf(40)),
    ("real<lower=30, upper=31> x;", "x ~ std_normal();", stats.norm.logsf(30)),
    ("real<upper=1> x;", "x ~ gamma(2, 3);", stats.gamma.logcdf(1, 2, scale=1 / 3)),
    ("real x;", "x ~ inv_gamma(2, 3);", 0),
    ("real<lower=0> x;", "x ~ frechet(2, 3);", 0),
    ("real<lower=0> x;", "x ~ loglogistic(2, 3);", 0),
    ("real<lower=2> x;", "x ~ pareto(1, 3);", math.log(1 / 8)),
    ("real<lower=0, upper=1> x;", "x ~ uniform(-1, 3);", math.log(1 / 4)),
    ("real<lower=0, upper=2 * pi()> x;", "x ~ von_mises(1, 2);", 0),
    ("real<offset=3, multiplier=2> x;", "x ~ cauchy(0, 1);", 0),
    ("matrix<lower=-1, upper=4>[2, 3] x;", "", 6 * math.log(5)),
    ("vector<lower=0, upper=4>[3] x;", "x[2] ~ uniform(0, 8);", 2 * math.log(4) + LOG_HALF),
    ("vector<lower=low>[3] x;", "x[order] ~ normal(y, 2);", stats.norm.logsf([2, -1, 0], DATA["y"], 2).sum()),
    ("matrix<lower=0>[2, 3] x;", "to_vector(x) ~ cauchy(0, 1);", 6 * LOG_HALF),
    ("vector[0] x; real z;", "z ~ normal(0, 1);", 0),
    # Normalizers that the program adds.
    ("real<lower=0> x;", "x ~ normal(1, 2) T[0,];", 0),
    ("real<lower=0, upper=1> x;", "x ~ std_normal() T[0,];", math.log(2 * stats.norm.cdf(1) - 1)),
    ("vector<lower=0>[3] x;", "target += normal_lpdf(x | 1, 2) - 3 * normal_lccdf(0 | 1, 2);", 0),
    (
        "vector<lower=0>[3] x;",
        "for (i in 1:3) { x[i] ~ normal(1, 2); target += -normal_lccdf(0 | 1, 2); }",
        0,
    ),
    ("real<lower=0> x;", "target += normal_lpdf(x | 0, 2) + log(2);", 0),
    ("real<lower=0> x;", "x ~ normal(0, 2); target += -1.5 * log(2 * pi()); target += 7;", LOG_HALF),
    # Hierarchical priors.
    ("real<lower=0> s; vector<lower=0>[3] x;", "s ~ exponential(1); x ~ normal(0, s);", 3 * LOG_HALF),
    ("real m; vector<lower=0>[3] x;", "m ~ normal(0, 1); x ~ normal(m, 1) T[0,];", 0),
    ("real m; real<lower=0> x;", "m ~ normal(0, 1); x ~ normal(m, 1); target += -log(Phi(m));", 0),
    ("real m; real<lower=m> x;", "m ~ normal(0, 1); x ~ normal(m, 1);", LOG_HALF),
    ("real<lower=0> s; real<lower=0, upper=s> x;", "s ~ exponential(1); x ~ uniform(0, s);", 0),
    ("real<lower=0> s; real<lower=0, upper=s> x;", "s ~ gamma(5, 1); target += -log(s);", 0),
    ("vector[5] x;", "x[1] ~ normal(0, 1); x[2:5] ~ normal(x[1:4], 1);", 0),
    (
        "array[3] vector[3] x;",
        "for (i in 1:3) x[i] ~ multi_normal(i == 3 ? y : x[i + 1], identity_matrix(3));",
        0,
    ),
    # Constrained types.
    ("array[2] ordered[3] x;", "for (i in 1:2) x[i] ~ normal(0, 5);", -2 * math.log(6)),
    ("positive_ordered[3] x;", "x ~ normal(0, 5);", 3 * LOG_HALF - math.log(6)),
    ("array[2] simplex[4] x;", "", -2 * math.log(6)),
    ("column_stochastic_matrix[4, 2] x;", "", -2 * math.log(6)),
    ("simplex[3] x;", "x ~ dirichlet([2, 3, 4]');", 0),
    ("corr_matrix[3] x;", "x ~ lkj_corr(2);", 0),
    ("cholesky_factor_corr[4] x;", "x ~ lkj_corr_cholesky(3);", 0),
    ("cov_matrix[2] x;", "x ~ inv_wishart(5, identity_matrix(2));", 0),
    ("cholesky_factor_cov[2] x;", "x ~ wishart_cholesky(5, identity_matrix(2));", 0),
]


@pytest.mark.parametrize(("parameters", "model", "expected"), EXACT_MASSES)
def test_log_mass_matches_closed_form(parameters, model, expected):
    log_mass = build_prior(parameters, model).log_mass
    assert log_mass.value == pytest.approx(expected, abs=1e-7)
    assert log_mass.standard_error == 0


@pytest.mark.parametrize(
    ("parameters", "model"),
    [
        (
            "simplex[3] a; simplex[4] b; row_stochastic_matrix[2, 3] c; positive_ordered[2] d;",
            "a ~ dirichlet([2, 3, 4]'); d ~ normal(0, 1);",
        ),
        ("corr_matrix[3] a; cholesky_factor_corr[4] b;", "a ~ lkj_corr(2); b ~ lkj_corr_cholesky(3);"),
        (
            "cov_matrix[2] a; cov_matrix[2] b; cholesky_factor_cov[2] c; cholesky_factor_cov[2] d;",
            """matrix[2, 2] S = [[2, 0], [0, 1]]; a ~ wishart(6, S); b ~ inv_wishart(6, S);
            c ~ wishart_cholesky(6, S); d ~ inv_wishart_cholesky(6, S);""",
        ),
    ],
)
def test_density_integrates_to_log_mass(parameters, model):
    prior = build_prior(parameters, model)
    batch = Batch(prior.density)
    integral = integrate_density(lambda x: batch(x)[0], prior.density.dimension, np.random.default_rng(1))
    assert abs(integral.value - prior.log_mass.value) < 4 * integral.standard_error < 0.05


@pytest.mark.parametrize(
    ("parameters", "model", "expected"),
    [
        ("real<lower=0, upper=1> a; real<lower=0, upper=1 - a> b;", "", LOG_HALF),
        (
            "real a; real<lower=a> b; real c;",
            "a ~ normal(100, 3); b ~ normal(95, 4); c ~ normal(b, 1);",
            stats.norm.logsf(1),
        ),
        ("ordered[2] x;", "x ~ normal([0, 1]', 1);", stats.norm.logcdf(0.5**0.5)),
        (
            "positive_ordered[2] x;",
            "x[1] ~ normal(3, 1); x[2] ~ normal(10, 1);",
            stats.norm.logcdf(3) + stats.norm.logcdf(7 / 2**0.5),
        ),
        ("sum_to_zero_vector[20] x;", "x ~ normal(0, 3);", stats.norm.logpdf(0, 0, 3)),
        ("unit_vector[3] x;", "", 1.5 * math.log(2 * math.pi)),
        ("corr_matrix[3] x;", "", math.log(math.pi**2 / 2)),
        ("simplex[2] x;", "x ~ beta(2, 2);", math.log(36 * special.beta(3, 3))),
        (
            "vector<lower=0>[2] x;",
            "x ~ multi_normal([0, 0]', [[1, 0.5], [0.5, 1]]);",
            math.log(0.25 + math.asin(0.5) / (2 * math.pi)),
        ),
        (
            "real<lower=0, upper=1> x;",
            "x ~ von_mises(1, 2);",
            math.log(integrate.quad(stats.vonmises(2, loc=1).pdf, 0, 1)[0]),
        ),
    ],
)
def test_integrated_log_mass_matches_closed_form(parameters, model, expected):
    log_mass = build_prior(parameters, model).log_mass
    assert abs(log_mass.value - expected) < 4 * log_mass.standard_error < 0.03


def test_accumulated_normalizer_is_counted_once():
    transformed = """real lprior = 0; lprior += student_t_lpdf(b | 3, 0, 2);
        lprior += student_t_lpdf(s | 3, 0, 2.5) - 1 * student_t_lccdf(0 | 3, 0, 2.5);"""
    prior = build_prior("real b; real<lower=0> s;", "y ~ normal(b, s); target += lprior;", transformed)
    assert prior.log_mass.value == pytest.approx(0, abs=1e-12)
    expected = stats.t.logpdf(0.5, 3, 0, 2) + stats.t.logpdf(1, 3, 0, 2.5) + math.log(2)
    assert Batch(prior.density)(np.array([[0.5, 0.0]]))[0][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("parameters", "model", "message"),
    [
        ("real x;", "y ~ normal(x, 1);", "'x' has an improper prior"),
        ("real<lower=0, upper=positive_infinity()> x;", "", "improper prior"),
        ("vector[3] x;", "x[1:2] ~ normal(0, 1);", "improper prior"),
        ("real x;", "if (y[1] > 5) x ~ normal(0, 1);", "improper prior"),
        ("real x;", "x ~ von_mises(0, 1);", "improper prior"),
        ("cov_matrix[2] x;", "", "improper prior"),
        ("real a; real<lower=0, upper=exp(a)> b;", "a ~ cauchy(0, 1);", "may be improper"),
        ("real<lower=0> a; real<lower=0, upper=a> b;", "a ~ cauchy(0, 1);", "may be improper"),
        ("real<lower=0, upper=1> a; real<lower=0, upper=1 / a> b;", "", "may be improper"),
        ("simplex[2] x;", "x ~ beta(0.5, 0.5);", "may be improper"),
        ("simplex[2] x;", "x ~ beta(0.3, 0.3);", "may be improper"),
        ("real a; real b;", "a ~ normal(b, 1); b ~ normal(a, 1);", "itself"),
        ("vector[3] x;", "x ~ normal(mean(x), 1);", "itself"),
        ("vector[3] x;", "x ~ normal(x[order], 1);", "itself"),
        ("real a; real<lower=a> b;", "a ~ normal(b, 1); b ~ normal(0, 1);", "itself"),
        ("real x;", "x ~ normal(0, 1); x ~ normal(1, 1);", "several distribution statements"),
        ("real x;", "x ~ normal(y, 1);", "several distributions"),
        ("real x;", "if (x > 0) x ~ normal(0, 1); else x ~ normal(0, 2);", "selects"),
        ("real m; real<lower=0> x;", "m ~ normal(0, 1); x ~ normal(m, 1);", "depends on 'm'"),
        ("real<lower=0> s; sum_to_zero_vector[3] x;", "s ~ exponential(1); x ~ normal(0, s);", "on 's'"),
        ("real s; real x;", "s ~ normal(0, 1); x ~ normal(0, s);", "rejects parameter values"),
        ("real<lower=1, upper=9> x;", "log(x) ~ normal(0, 1);", "function of parameters"),
        ("vector[3] x;", "x ~ normal(0, 1); sum(x) ~ normal(0, 0.01);", "function of parameters"),
        ("real<lower=1, upper=9> x;", "target += 0.5 * normal_lpdf(x | 0, 1);", "density of a parameter"),
        ("real<lower=0> x;", "x ~ normal(0, 1); target += log(2);", "normalizes a prior"),
        ("real<lower=0> x;", "x ~ normal(0, 1); target += 0.693;", "normalizes a prior"),
        ("vector<lower=0>[2] x;", "x ~ normal(0, 1); target += log(2) + log(2);", "normalizes a prior"),
        ("ordered[3] x;", "x ~ normal(0, 1); target += lgamma(4);", "normalizes a prior"),
        ("vector<lower=0>[3] x;", "x ~ normal(0, 1); target += -normal_lccdf(0 | 0, 1);", "normalizes"),
        ("real<lower=0> x;", "x ~ normal(0, 1) T[0,]; target += -normal_lccdf(0 | 0, 1);", "normalizes"),
        ("real x;", "x ~ normal(0, 1); target += -0.5 * target();", "target"),
        ("real x;", "x ~ custom(1);", "user-defined"),
        ("real<lower=0, upper=5> x;", "add_prior_lp(x);", "may add a prior"),
        ("tuple(real, real) x;", "", "tuple"),
    ],
)
def test_improper_or_ambiguous_prior_is_refused(parameters, model, message):
    functions = """real custom_lpdf(real x, real s) { return -square(x / s); }
        void add_prior_lp(real x) { x ~ normal(0, 1); }"""
    with pytest.raises(stanlite.EvidenceError, match=message):
        build_prior(parameters, model, functions=functions)


def test_prior_truncated_by_transformed_parameter_is_refused():
    with pytest.raises(stanlite.EvidenceError, match="rejects parameter values"):
        build_prior("real a; real b;", "a ~ normal(0, 1); b ~ normal(0, 1);", "real<lower=0> d = a - b;")
