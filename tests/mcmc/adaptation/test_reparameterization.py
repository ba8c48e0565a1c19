"""Group effects are recognised however they are written, and rescaled without changing the posterior."""

import functools

import numpy as np
import pytest
from posteriors import assert_hierarchy, get_classic_model, integrate_hierarchy, read_classic_data
from warmup_helpers import sample_with_events

from stanlite import Model
from stanlite.density.context import ContextHeader
from stanlite.density.group_effects import count_elements
from stanlite.density.interface import GradientFunction

PROGRAM_START = "data { int J; vector[J] y; vector[J] sigma; } parameters { real mu; real<lower=0> tau; "
PROGRAM_END = "y ~ normal(theta, sigma); }"
FORMULATIONS = {
    "centred": "vector[J] theta; } model { theta ~ normal(mu, tau); ",
    "looped": "array[J] real theta; } model { for (j in 1:J) target += normal_lpdf(theta[j] | mu, tau); ",
    "non-centred": """vector[J] z; } transformed parameters { vector[J] theta = mu + tau * z; }
        model { z ~ normal(0, 1); """,
    "multiplier": "vector<offset=mu, multiplier=tau>[J] theta; } model { theta ~ normal(mu, tau); ",
    "lognormal": """vector<lower=0>[J] e; } transformed parameters { vector[J] theta = log(e); }
        model { e ~ lognormal(mu, tau); """,
}
STANDARD_ERRORS = {"weak": np.full(20, 3.0), "strong": np.full(20, 0.03), "mixed": np.geomspace(0.03, 30, 20)}


def test_quadrature_matches_published_values():
    data = read_classic_data("schools-hierarchical")
    mass, tau, mu, first = integrate_hierarchy(data["y"], data["sigma"])
    assert [mass @ values for values in (tau, tau < 1, mu, first)] == pytest.approx(
        [6.575, 0.1027, 7.932, 11.4], rel=1e-3
    )


@pytest.mark.parametrize("seed", range(10))
def test_centred_schools_match_quadrature_without_divergences(seed):
    data, fit = (
        read_classic_data("schools-hierarchical"),
        get_classic_model("schools-hierarchical").sample(seed=seed),
    )
    assert fit.rescaled == ["theta"]
    assert not fit.sample_stats["diverging"].any()
    assert fit.summary("tau")["tau", "ess_bulk"] > 1500
    assert_hierarchy(fit, data["y"], data["sigma"])


@functools.cache
def create_model(formulation):
    return Model.from_string(
        PROGRAM_START + FORMULATIONS[formulation] + PROGRAM_END,
        {"J": 20, "y": np.zeros(20), "sigma": np.ones(20)},
    )


@pytest.mark.parametrize("groups", STANDARD_ERRORS)
@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_formulations_match_quadrature(formulation, groups):
    sigma = STANDARD_ERRORS[groups]
    y = np.random.default_rng(1).normal(2, np.hypot(1, sigma))
    fit = create_model(formulation).with_data({"J": 20, "y": y, "sigma": sigma}).sample(seed=1)
    assert not fit.sample_stats["diverging"].any()
    assert fit.summary("tau")["tau", "ess_bulk"] > 1500
    assert_hierarchy(fit, y, sigma)


def test_reparameterization_is_disabled_by_strong_data_or_by_option():
    y = np.random.default_rng(3).normal(0, 5, 20)
    assert (
        create_model("centred")
        .with_data({"J": 20, "y": y, "sigma": STANDARD_ERRORS["strong"]})
        .sample(seed=3)
        .rescaled
        == []
    )
    assert get_classic_model("schools-hierarchical").sample(seed=3, reparameterize=False).rescaled == []


def test_crossed_effects_with_separate_means_match_quadrature():
    """With one observation in each cell, the sums of squares of rows and of columns are independent."""
    code = """data { matrix[6, 9] y; }
        parameters { vector[6] a; vector[9] b; vector[2] mu; vector<lower=0>[2] tau; }
        model { mu ~ normal(0, 100); tau ~ std_normal(); a ~ normal(mu[1], tau[1]); b ~ normal(mu[2], tau[2]);
        for (i in 1:6) y[i] ~ normal(a[i] + b, 1); }"""
    y = np.random.default_rng(2).normal(size=(6, 9))
    fit = Model.from_string(code, {"y": y}).sample(seed=1)
    assert fit.rescaled == ["a", "b"]
    assert not fit.sample_stats["diverging"].any()
    tau, summary = np.linspace(0.0005, 5, 5000), fit.summary("tau")
    for name, table in (("tau[1]", y), ("tau[2]", y.T)):
        means, variance = table.mean(axis=1), tau**2 + 1 / table.shape[1]
        deviance = tau**2 + (len(means) - 1) * np.log(variance) + len(means) * means.var() / variance
        expected = np.average(tau, weights=np.exp(-0.5 * deviance))
        assert summary[name, "ess_bulk"] > 1000
        assert summary[name, "mean"] == pytest.approx(expected, abs=4 * summary[name, "mcse"])


def test_different_transform_parameters_cause_no_restart_or_repeat():
    y = np.random.default_rng(1).normal(0, 0.3, 400)
    model = create_model("centred").with_data({"J": 400, "y": y, "sigma": np.geomspace(0.03, 0.5, 400)})
    for seed in range(12):
        _, events = sample_with_events(model, seed=seed, iter_sampling=1)
        assert not [event for event in events if event.stage == "restart"]


def test_lp_and_control_variates_are_in_model_coordinates():
    model = get_classic_model("schools-hierarchical")
    fit = model.sample(seed=4, save_warmup=True, iter_sampling=50, inits={"theta": [9] * 8, "tau": 3})
    values, gradients = zip(*map(model.log_density_gradient, fit.unconstrained_draws[1]))
    assert fit.sample_stats["lp"][1] == pytest.approx(values, abs=1e-8)
    assert fit.control_variates[1] == pytest.approx(-0.5 * np.array(gradients))
    warmup_draw = {name: fit.draws(name, inc_warmup=True)[0, 200] for name in fit}
    assert fit.warmup_sample_stats["lp"][0, 200] == pytest.approx(
        model.log_density(model.unconstrain(warmup_draw))
    )


FUNCTIONS = """functions { matrix scaled(matrix z, vector s, matrix L) {
    return transpose(diag_pre_multiply(s, L) * z); } }
    transformed data { array[4] int g = {1, 3, 3, 2}; vector[3] w = [1, -2, 0.5]'; }
    parameters { real m; vector<lower=0>[2] s; cholesky_factor_corr[2] L; """
PROGRAMS = {
    "a regression in the location": (
        "vector[3] a; } model { vector[3] c = m * w; a ~ student_t(4, c, s[1]); }",
        "a",
    ),
    "nested, and declared inside out": (
        """vector[4] a; vector[3] b; }
        model { for (n in 1:4) a[n] ~ normal(b[g[n]], s[1]); b ~ normal(m, s[2]); }""",
        "b a",
    ),
    "scaled in the likelihood": (
        "vector[3] a; } model { a ~ std_normal(); for (n in 1:4) 1.5 ~ normal(m + s[1] * a[g[n]], 1); }",
        "a",
    ),
    "rows scaled apart": (
        """array[2] vector[3] a; } transformed parameters { vector[3] p = s[1] * a[1];
        vector[3] q = a[2] / s[2] - m; }
        model { for (k in 1:2) target += std_normal_lpdf(a[k]); p ~ normal(q, 1); }""",
        "a",
    ),
    "a matrix": ("matrix[2, 3] a; } model { to_vector(a) ~ normal(m, 1 / sqrt(s[1])); }", "a"),
    "multivariate": (
        "array[3] vector[2] a; } model { a ~ multi_normal_cholesky([m, 1], diag_pre_multiply(s, L)); }",
        "a",
    ),
    "multivariate rows": (
        "matrix[3, 2] a; } "
        "model { for (j in 1:3) a[j] ~ multi_normal([m * w[j], 1], quad_form_diag(L * L', s)); }",
        "a",
    ),
    "as brms writes it": (
        "matrix[2, 3] a; } transformed parameters { matrix[3, 2] r = scaled(a, s, L); } "
        "model { target += std_normal_lpdf(to_vector(a)); w ~ normal(r[, 2], 1); }",
        "a",
    ),
    "a factor for each vector": (
        "array[3] vector[2] a; } "
        "model { for (j in 1:3) { a[j] ~ std_normal(); w[1:2] ~ normal(m + s .* (L * a[j]), 1); } }",
        "a",
    ),
    "a process": ("vector[2] a; } model { a ~ std_normal(); w[1:2] ~ normal(L * a, 1); }", ""),
    "a fixed scale": ("vector[3] a; } model { a ~ normal(m, 2); }", ""),
    "a random walk": ("vector[3] a; } model { for (t in 2:3) a[t] ~ normal(a[t - 1], s[1]); }", ""),
    "bounded": ("vector<lower=0>[3] a; } model { a ~ normal(m, s[1]); }", ""),
    "each the other's scale": (
        "real a; real b; } model { a ~ normal(0, exp(b)); b ~ normal(0, exp(a)); }",
        "b",
    ),
    "a branch that is not taken": ("vector[3] a; } model { if (m > 1e9) a ~ normal(w[7], s[1]); }", "a"),
}


@pytest.mark.parametrize("engine", ["native", "autograd"])
@pytest.mark.parametrize("case", PROGRAMS)
def test_any_transform_parameters_give_exact_change_of_coordinates(case, engine):
    code, names = PROGRAMS[case]
    model, rng = Model.from_string(FUNCTIONS + code, engine=engine), np.random.default_rng(5)
    assert list(model._bound.effects) == names.split()
    evaluator, count = (
        model._bound.density.create_evaluator(),
        count_elements(list(model._bound.effects.values())),
    )
    d, b = rng.uniform(0.2, 2, (2, count))
    k = rng.uniform(0, 1, len(model._bound.effects))
    parameters = np.r_[1 + k, d, b]

    def evaluate_rescaled(u):
        gradient, value, outputs, x = np.empty_like(u), np.empty(1), np.zeros((2, count)), u.copy()
        addresses = [array.ctypes.data for array in (u, gradient, value)]
        header = ContextHeader.from_address(evaluator.context)
        header.parameters, header.outputs = parameters.ctypes.data, outputs.ctypes.data
        assert GradientFunction(evaluator.address)(evaluator.context, *addresses) == 0
        for weight, effect in zip(k, model._bound.effects.values()):
            coordinates, i = (
                slice(effect.start, effect.start + effect.size),
                slice(effect.offset, effect.offset + effect.size),
            )
            m, s = outputs[:, i]
            precision = 1 / s**2 + d[i]
            theta = (
                weight * m
                + ((1 - weight) * m / s**2 + b[i]) / precision
                + u[coordinates] / np.sqrt(precision)
            )
            x[coordinates] = theta if effect.centred else (theta - m) / s
        return x, value[0], gradient

    u = rng.uniform(-1, 1, model.dimension)
    x, value, gradient = evaluate_rescaled(u)
    perturbed = [[evaluate_rescaled(u + sign * h) for sign in (1, -1)] for h in 1e-6 * np.eye(len(u))]
    jacobian, derivatives = (np.array([(up[k] - down[k]) / 2e-6 for up, down in perturbed]) for k in (0, 1))
    assert value == pytest.approx(model.log_density(x) + np.linalg.slogdet(jacobian)[1], abs=1e-6)
    assert gradient == pytest.approx(derivatives, rel=1e-5, abs=1e-6)


def test_diagnose_locates_divergences():
    fit = get_classic_model("schools-hierarchical").sample(seed=6, max_halvings=0, reparameterize=False)
    assert "They gather where tau is below" in fit.diagnose()
