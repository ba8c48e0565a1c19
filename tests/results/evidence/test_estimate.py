"""Evidences and Bayes factors from runs, against closed forms and quadrature."""

import json
import math

import autograd.numpy as anp
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import integrate, special, stats

import stanlite
from stanlite.cli.group import main
from stanlite.results.evidence.bridge import estimate_log_integral

Y = np.array([0.9, -0.4, 1.7, 0.3, 1.1, 2.2])
MEAN_MODEL = "parameters { real m; } model { m ~ normal(0, 2); y ~ normal(m, 1); }"
MEAN_EVIDENCE = stats.multivariate_normal(np.zeros(6), np.eye(6) + 4).logpdf(Y)
SCALE_MODEL = "parameters { real<lower=0> s; } model { s ~ normal(1, 2); y ~ normal(0, s); }"


def build_model(code, y=Y, **options):
    return stanlite.Model.from_string(
        f"data {{ int N; vector[N] y; }} {code}", {"N": len(y), "y": y}, **options
    )


def sample_model(code, y=Y, **options):
    return build_model(code, y).sample(seed=1, show_progress=False, **options)


def compute_scale_evidence():
    def compute_joint(s):
        return stats.norm.pdf(Y, 0, s).prod() * stats.norm.pdf(s, 1, 2) / stats.norm.sf(0, 1, 2)

    return math.log(integrate.quad(compute_joint, 0, 30, epsabs=0)[0])


def assert_matches(estimate, expected, max_error=0.02):
    assert abs(estimate.log_evidence - expected) < 4 * estimate.standard_error < 4 * max_error


@pytest.mark.parametrize(
    "prior",
    [
        "s ~ normal(1, 2);",
        "s ~ normal(1, 2) T[0,];",
        "target += normal_lupdf(s | 1, 2) - normal_lccdf(0 | 1, 2);",
    ],
)
def test_truncated_prior_is_normalized_once(prior):
    estimate = sample_model(SCALE_MODEL.replace("s ~ normal(1, 2);", prior)).estimate_evidence(seed=1)
    assert_matches(estimate, compute_scale_evidence())
    assert estimate.is_reliable


def test_tempered_evidence_matches_quadrature():
    sample_model(SCALE_MODEL, algorithm="tempering", output="run")
    estimate = stanlite.load("run").estimate_evidence()
    assert_matches(estimate, compute_scale_evidence(), max_error=0.05)  # less precise than a bridge
    assert estimate.method == "stepping stones"


def test_hierarchical_evidence_matches_quadrature():
    code = """parameters { real<lower=0, upper=3> tau; vector[N] theta; }
        model { theta ~ normal(0, tau); y ~ normal(theta, 0.5); }"""
    expected = integrate.quad(
        lambda tau: stats.norm.pdf(Y, 0, np.hypot(tau, 0.5)).prod() / 3, 0, 3, epsabs=0
    )[0]
    estimate = sample_model(code).estimate_evidence(seed=1)
    assert_matches(estimate, math.log(expected))
    assert estimate.uniform_parameters == ["tau"]


def test_ordered_and_simplex_evidence_matches_closed_form():
    code = """parameters { simplex[3] p; ordered[2] m; }
        model { m ~ normal(0, 1); y[1] ~ normal(sum(m), 1); {1, 1, 3} ~ categorical(p); }"""
    expected = stats.norm.logpdf(Y[0], 0, 3**0.5) + math.log(2 * 2 / special.factorial(5))
    assert_matches(sample_model(code).estimate_evidence(seed=1), expected)


@pytest.mark.parametrize(("algorithm", "max_error"), [("nuts", 0.02), ("tempering", 0.1)])
def test_callable_model_evidence_matches_closed_form(algorithm, max_error):
    model = stanlite.CallableModel(
        1,
        log_prior=lambda x: -anp.sum(x**2) / 8 - 0.5 * math.log(8 * math.pi),
        log_likelihood=lambda x: -anp.sum((Y - x) ** 2) / 2 - 3 * math.log(2 * math.pi),
        gradient=lambda x: -x / 4 + (Y - x).sum(),
    )
    fit = model.sample(
        algorithm=algorithm, seed=1, chains=2, iter_warmup=100, iter_sampling=200, show_progress=False
    )
    assert_matches(fit.estimate_evidence(seed=1), MEAN_EVIDENCE, max_error)


def test_callable_model_without_prior_is_refused():
    model = stanlite.CallableModel(1, lambda x: -(x @ x), gradient=lambda x: -2 * x)
    with pytest.raises(stanlite.EvidenceError, match="log_prior"):
        model.sample(seed=1, chains=1, iter_warmup=50, iter_sampling=50).estimate_evidence()


@pytest.mark.parametrize("autocorrelation", [0.0, 0.9])
def test_standard_error_covers_true_value(autocorrelation):
    """The draws are a Gaussian autoregression, mapped to independent log-gamma marginals."""
    rng, scores = np.random.default_rng(1), []
    grid = np.linspace(-6, 6, 4001)
    quantiles = np.log(stats.gamma.ppf(stats.norm.cdf(grid), 2))
    for _ in range(60):
        z = rng.standard_normal((4, 1000, 3))
        for t in range(1, 1000):
            z[:, t] = autocorrelation * z[:, t - 1] + math.sqrt(1 - autocorrelation**2) * z[:, t]
        estimate = estimate_log_integral(
            lambda x: (2 * x - np.exp(x)).sum(axis=1), np.interp(z, grid, quantiles), rng
        )
        scores.append(estimate.log_integral / estimate.standard_error)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_poor_overlap_is_unreliable():
    rng = np.random.default_rng(1)
    estimate = estimate_log_integral(
        lambda x: -np.log1p(x**2).sum(axis=1), rng.standard_cauchy((4, 200, 40)), rng
    )
    assert "unreliable" in estimate.problems[0]


def test_unvisited_mode_is_unreliable():
    def compute_log_density(x):
        return np.logaddexp(*(stats.norm.logpdf(x, center, 0.1).sum(axis=1) for center in (-1, 2)))

    rng = np.random.default_rng(1)
    estimate = estimate_log_integral(compute_log_density, rng.normal(-1, 0.1, (4, 500, 5)), rng)
    assert "far from every draw" in estimate.problems[0]


def test_disagreeing_chains_are_refused():
    code = "parameters { real m; } model { m ~ normal(0, 5); 9 ~ normal(square(m), 0.1); }"
    fit = sample_model(code, chains=2, inits=[{"m": -3}, {"m": 3}], adapt_engaged=False, step_size=0.01)
    with pytest.raises(stanlite.EvidenceError, match="not converged"):
        fit.estimate_evidence()


def test_draws_other_than_posterior_chains_are_refused():
    model = build_model(MEAN_MODEL)
    for fit in (model.laplace(seed=1), model.prior_predict(seed=1), model.sample(algorithm="fixed_param")):
        with pytest.raises(stanlite.EvidenceError, match="Markov chain on the posterior"):
            fit.estimate_evidence()


def test_constants_dropped_under_parameter_condition_are_refused():
    code = "parameters { real m; } model { m ~ normal(0, 1); if (m > 0) 0 ~ normal(m, 1); }"
    with pytest.raises(stanlite.EvidenceError, match="differ between draws"):
        sample_model(code).estimate_evidence()


def test_normalizer_that_varies_only_at_draws_is_refused():
    code = """parameters { real m; real<lower=0> x; }
        model { m ~ normal(-100, 1); x ~ normal(m + 100, 1); }"""
    with pytest.raises(stanlite.EvidenceError, match="depends on 'm'"):
        sample_model(code).estimate_evidence()


def test_bayes_factor_requires_same_observations():
    estimate = sample_model(MEAN_MODEL).estimate_evidence(seed=1)
    mixture = "for (v in y) target += log_mix(0.5, normal_lpdf(v | m, 1), normal_lpdf(v | m, 1));"
    same = sample_model(MEAN_MODEL.replace("y ~ normal(m, 1);", mixture), Y[::-1]).estimate_evidence(seed=1)
    factor = estimate.compute_bayes_factor(same)
    assert abs(factor.log_bayes_factor) < 4 * factor.standard_error
    for code, y in [
        (MEAN_MODEL, Y + 1e-3),
        (MEAN_MODEL.replace("y ~", "y[2:] ~"), Y),
        (MEAN_MODEL.replace("y ~", "2 * y ~"), Y),
        (MEAN_MODEL.replace("y ~ normal(m, 1);", ""), Y),
    ]:
        with pytest.raises(stanlite.EvidenceError, match="different data"):
            estimate.compute_bayes_factor(sample_model(code, y).estimate_evidence(seed=1))


def test_command_prints_bayes_factor():
    sample_model(MEAN_MODEL).save("mean")
    sample_model(SCALE_MODEL).save("scale")
    rows = json.loads(CliRunner().invoke(main, "evidence mean scale --seed 1 --json").stdout)
    assert [row["run"] for row in rows] == ["mean", "scale"]
    error = rows[1]["log_bayes_factor"] - (compute_scale_evidence() - MEAN_EVIDENCE)
    assert abs(error) < 4 * rows[1]["bayes_factor_standard_error"] < 0.05
    assert (
        f"{rows[1]['log_bayes_factor']:.3f}"
        in CliRunner().invoke(main, "evidence mean scale --seed 1").stdout
    )


def test_bridge_covers_modes_of_a_resumed_run(tmp_path):
    code = "parameters { real m; } model { m ~ normal(1, 2); 4 ~ normal(square(m), 0.1); }"
    grid = np.linspace(-3, 3, 60001)
    expected = np.trapezoid(stats.norm.pdf(grid, 1, 2) * stats.norm.pdf(4, grid**2, 0.1), grid)
    sample_model(code, iter_sampling=200, save_warmup=True, thin=2, output=tmp_path / "run")
    stanlite.resume(tmp_path / "run", iter_sampling=1000)
    estimate = stanlite.load(tmp_path / "run").estimate_evidence(seed=1)
    assert_matches(estimate, math.log(expected), max_error=0.002)


def draw_narrow_modes(rng, weights):
    """Return the normalized log density of skewed modes that are far apart, its draws, and their modes."""
    centers, scales = np.array([[-1.5, 1], [0, -1], [1.5, 0.5]]), np.array([0.002, 0.02, 0.005])

    def compute_log_density(x):
        z = (x[:, None] - centers) / scales[:, None]
        terms = (2 * z - np.exp(np.minimum(z, 500))).sum(axis=2) + np.log(weights / scales**2)
        return np.logaddexp.reduce(terms, axis=1)

    modes = rng.choice(3, (4, 500), p=weights)
    draws = centers[modes] + scales[modes, None] * np.log(rng.gamma(2, size=(4, 500, 2)))
    return compute_log_density, draws, modes


@pytest.mark.parametrize("weights", [(0.6, 0.3, 0.1), (0.7, 0.295, 0.005)], ids=["common", "rare"])
def test_standard_error_covers_true_value_with_several_modes(weights):
    rng, estimates = np.random.default_rng(1), []
    for _ in range(40):
        compute_log_density, draws, modes = draw_narrow_modes(rng, weights)
        estimates.append(estimate_log_integral(compute_log_density, draws, rng, modes))
    values, errors, _, problems = zip(*estimates)
    assert max(errors) < 0.01 and not any(problems)
    assert 0.7 < np.sqrt(np.mean(np.square(np.divide(values, errors)))) < 1.3


def test_unvisited_mode_between_visited_modes_is_unreliable():
    def compute_log_density(x):
        return np.logaddexp.reduce([stats.norm.logpdf(x, center, 0.1).sum(axis=1) for center in (-3, 0, 3)])

    rng = np.random.default_rng(1)
    modes = rng.integers(2, size=(4, 500))
    draws = rng.normal(6 * modes[..., None] - 3, 0.1, (4, 500, 2))
    assert "far from every draw" in estimate_log_integral(compute_log_density, draws, rng, modes).problems[0]
