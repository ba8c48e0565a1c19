"""Multivariate distributions and generalized linear models, against SciPy."""

import itertools
import math

import numpy as np
import pytest
from library.checker import Case, Row, assert_raises_on_both_engines, call_function, check_case, draw_sample
from scipy import integrate, linalg, special, stats

from stanlite.errors import DomainError, FatalError

random = np.random.default_rng(5)
mu, beta, x = random.normal(size=3), random.normal(size=2), random.normal(size=(3, 2))
Y, A = random.normal(size=(4, 3)), random.normal(size=(3, 3))
S, W = A @ A.T + np.eye(3), Y.T @ Y
L = np.linalg.cholesky(S)
R = np.array([[1, 0.3, -0.2], [0.3, 1, 0.5], [-0.2, 0.5, 1]])
LR = np.linalg.cholesky(R)
simplex, alpha, cut_points = np.array([0.2, 0.5, 0.3]), np.array([0.7, 2.0, 3.5]), np.array([-1.0, 0.4])
eta, counts = 0.25 + x @ beta, [3, 0, 5]
normal = stats.multivariate_normal(mu, S)


def compute_ordinal_lpmf(cdf, k, location, c=cut_points):
    bounds = np.r_[-np.inf, c, np.inf]
    return np.log(cdf(bounds[k] - location) - cdf(bounds[np.subtract(k, 1)] - location)).sum()


def compute_lkj_lpdf(shape):
    """Return the LKJ log density of the 3 by 3 `R`. The partial correlations have beta distributions."""
    volume = math.prod(
        integrate.quad(lambda r, power=power: (1 - r * r) ** power, -1, 1)[0]
        for power in (shape - 0.5, shape - 0.5, shape - 1)
    )
    return (shape - 1) * np.linalg.slogdet(R)[1] - math.log(volume)


def compute_negative_binomial_lpmf(n, log_mean):
    return stats.nbinom(2, 2 / (2 + np.exp(log_mean))).logpmf(n).sum()


def compute_cholesky_lpdf(distribution):
    """Return the log density of `LW`, the Cholesky factor of `W`, where `W` has `distribution`."""
    return distribution.logpdf(W) + 3 * math.log(2) + np.log(np.diag(LW)) @ [3, 2, 1]


def enumerate_hidden_paths():
    """Return every path of the hidden states, and its joint probability with the observations."""
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    transition_probabilities = Gamma[paths[:, :-1], paths[:, 1:]].prod(1)
    return paths, simplex[paths[:, 0]] * transition_probabilities * np.exp(Y.T[paths, range(4)].sum(1))


def compute_dlm_lpdf(noise):
    """Return the log density of a dynamic linear model's observations, which are jointly normal."""
    G = A / 2
    powers = [np.linalg.matrix_power(G, t) for t in range(4)]
    effects = np.block([[powers[t - s] if s <= t else 0 * G for s in range(4)] for t in range(1, 4)])
    design = np.kron(np.eye(3), x.T) @ effects
    covariance = design @ linalg.block_diag(S, W, W, W) @ design.T + np.kron(np.eye(3), noise)
    return stats.multivariate_normal(design[:, :3] @ mu, covariance).logpdf(Y[:2].T.ravel())


LW, Gamma, weights = np.linalg.cholesky(W), special.softmax(A, 1), np.array([0.5, 1.0, 2.0, 3.0])
paths, joint = enumerate_hidden_paths()
states = np.array([np.bincount(column, joint) for column in paths.T]).T / joint.sum()
log_density_of_processes = sum(stats.multivariate_normal(0 * mu, S / w).logpdf(y) for y, w in zip(Y, weights))
log_density_of_sds = stats.lognorm(alpha, scale=np.exp(mu)).logpdf(simplex).sum()

CASES = [
    Case("hmm_marginal", (Y.T, Gamma, simplex), math.log(joint.sum())),
    Case("hmm_marginal", (Y.T - 900, Gamma, simplex), math.log(joint.sum()) - 3600, fixed=True),
    Case("hmm_hidden_state_prob", (Y.T, Gamma, simplex), states, fixed=True),
    Case("gaussian_dlm_obs_lpdf", (Y[:2], x, A / 2, R[:2, :2], W, mu, S), compute_dlm_lpdf(R[:2, :2])),
    Case(
        "gaussian_dlm_obs_lpdf", (Y[:2], x, A / 2, alpha[:2], W, mu, S), compute_dlm_lpdf(np.diag(alpha[:2]))
    ),
    Case("multi_gp_lpdf", (Y, S, weights), log_density_of_processes),
    Case("multi_gp_cholesky_lpdf", (Y, L, weights), log_density_of_processes),
    Case("multi_student_t_cholesky_lpdf", (Y[0], 4.5, mu, L), stats.multivariate_t(mu, S, 4.5).logpdf(Y[0])),
    Case("wishart_cholesky_lpdf", (LW, 4.5, L), compute_cholesky_lpdf(stats.wishart(4.5, S))),
    Case("inv_wishart_cholesky_lpdf", (LW, 4.5, L), compute_cholesky_lpdf(stats.invwishart(4.5, S))),
    Case(
        "lkj_cov_lpdf",
        (R * np.outer(simplex, simplex), mu, alpha, 2.5),
        compute_lkj_lpdf(2.5) + log_density_of_sds,
        rtol=1e-9,
    ),
    Case("multinomial_logit_lpmf", (counts, mu), stats.multinomial(8, special.softmax(mu)).logpmf(counts)),
    Case("dirichlet_multinomial_lpmf", (counts, alpha), stats.dirichlet_multinomial(alpha, 8).logpmf(counts)),
    Case("multi_normal_lpdf", (Y[0], mu, S), normal.logpdf(Y[0])),
    Case("multi_normal_lpdf", (list(Y), Row(mu), S), normal.logpdf(Y).sum()),
    Case("multi_normal_lpdf", (mu, list(Y), S), normal.logpdf(Y).sum()),
    Case("multi_normal_cholesky_lpdf", (Y[0], mu, L + np.triu(A, 1)), normal.logpdf(Y[0])),
    Case("multi_normal_cholesky_lpdf", (list(Y), [mu] * 4, L), normal.logpdf(Y).sum()),
    Case(
        "multi_normal_prec_lpdf",
        (list(Y), mu, S),
        stats.multivariate_normal(mu, np.linalg.inv(S)).logpdf(Y).sum(),
    ),
    Case("multi_student_t_lpdf", (list(Y), 4.5, mu, S), stats.multivariate_t(mu, S, 4.5).logpdf(Y).sum()),
    Case("wishart_lpdf", (W, 4.5, S), stats.wishart(4.5, S).logpdf(W)),
    Case("inv_wishart_lpdf", (W, 4.5, S), stats.invwishart(4.5, S).logpdf(W)),
    Case("lkj_corr_lpdf", (R, 2.5), compute_lkj_lpdf(2.5), rtol=1e-9),
    Case("lkj_corr_lpdf", (R, 1.0), -math.log(math.pi**2 / 2)),
    Case("lkj_corr_cholesky_lpdf", (LR, 2.5), compute_lkj_lpdf(2.5) + math.log(LR[1, 1]), rtol=1e-9),
    Case("dirichlet_lpdf", (simplex, alpha), stats.dirichlet(alpha).logpdf(simplex)),
    Case("dirichlet_lpdf", ([simplex, simplex], alpha), 2 * stats.dirichlet(alpha).logpdf(simplex)),
    Case("dirichlet_lpdf", (simplex, [alpha, alpha]), 2 * stats.dirichlet(alpha).logpdf(simplex)),
    Case("dirichlet_lpdf", (np.array([0, 0.5, 0.5]), np.array([1.0, 2, 2])), math.log(6), fixed=True),
    Case("multinomial_lpmf", (counts, simplex), stats.multinomial(8, simplex).logpmf(counts)),
    Case("multinomial_lpmf", ([2, 0, 1], np.array([0.5, 0, 0.5])), math.log(3 / 8)),
    Case("categorical_lpmf", (2, simplex), math.log(0.5)),
    Case("categorical_lpmf", ([2, 3], np.array([0, 0.6, 0.4])), math.log(0.24)),
    Case("categorical_logit_lpmf", ([2, 3, 2], mu), special.log_softmax(mu)[[1, 2, 1]].sum()),
    Case("ordered_logistic_lpmf", (1, 0.3, cut_points), compute_ordinal_lpmf(special.expit, 1, 0.3)),
    Case("ordered_logistic_lpmf", (2, 0.4, cut_points), compute_ordinal_lpmf(special.expit, 2, 0.4)),
    Case("ordered_logistic_lpmf", (2, -60.0, np.array([0.0, 1.0])), math.log1p(-1 / math.e) - 60),
    Case(
        "ordered_logistic_lpmf",
        ([1, 3, 2], mu, cut_points),
        compute_ordinal_lpmf(special.expit, [1, 3, 2], mu),
    ),
    Case(
        "ordered_logistic_lpmf",
        ([1, 3, 2], mu, [cut_points] * 3),
        compute_ordinal_lpmf(special.expit, [1, 3, 2], mu),
    ),
    Case(
        "ordered_probit_lpmf", ([1, 3, 2], mu, cut_points), compute_ordinal_lpmf(special.ndtr, [1, 3, 2], mu)
    ),
    Case(
        "ordered_probit_lpmf",
        ([1, 3, 2], 0.3, [cut_points] * 3),
        compute_ordinal_lpmf(special.ndtr, [1, 3, 2], 0.3),
    ),
    Case("ordered_probit_lpmf", (2, -60.0, cut_points), special.log_ndtr(-59)),
    Case("normal_id_glm_lpdf", (mu, x, 0.25, beta, 1.5), stats.norm(eta, 1.5).logpdf(mu).sum()),
    Case("normal_id_glm_lpdf", (0.3, x, mu, beta, alpha), stats.norm(mu + x @ beta, alpha).logpdf(0.3).sum()),
    Case("bernoulli_logit_glm_lpmf", ([1, 0, 1], x, 0.25, beta), special.log_expit(eta * [1, -1, 1]).sum()),
    Case(
        "binomial_logit_glm_lpmf",
        (counts, 6, x, 0.25, beta),
        stats.binom(6, special.expit(eta)).logpmf(counts).sum(),
    ),
    Case("poisson_log_glm_lpmf", (3, x, 0.25, beta), stats.poisson(np.exp(eta)).logpmf(3).sum()),
    Case(
        "poisson_log_glm_lpmf",
        (counts, Row(x[0]), 0.25, beta),
        stats.poisson(np.exp(eta[0])).logpmf(counts).sum(),
    ),
    Case(
        "neg_binomial_2_log_glm_lpmf",
        (counts, x, 0.25, beta, 2.0),
        compute_negative_binomial_lpmf(counts, eta),
    ),
    Case(
        "ordered_logistic_glm_lpmf",
        ([1, 3, 2], x, beta, cut_points),
        compute_ordinal_lpmf(special.expit, [1, 3, 2], x @ beta),
    ),
    Case(
        "ordered_logistic_glm_lpmf",
        (2, x, beta, cut_points),
        compute_ordinal_lpmf(special.expit, 2, x @ beta),
    ),
    Case(
        "categorical_logit_glm_lpmf",
        ([1, 2, 3], x, mu, Y[:2]),
        special.log_softmax(mu + x @ Y[:2], 1).trace(),
    ),
    Case("categorical_logit_glm_lpmf", (2, Row(x[0]), mu, Y[:2]), special.log_softmax(mu + x[0] @ Y[:2])[1]),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


@pytest.mark.parametrize("case", [case for case in CASES if case.fixed == () and "_lp" in case.name], ids=str)
def test_dropped_terms_are_constant_in_varying_arguments(case):
    unnormalized, args = case.name[:-3] + "u" + case.name[-3:], case.args
    assert call_function(unnormalized, *args, varies=(False,) * len(args)) == 0
    for index, value in enumerate(args):
        value = np.asarray(value)
        if value.dtype.kind == "i":
            continue
        if value.ndim and np.allclose(value.sum(-1), 1):
            perturbed = value**2 / (value**2).sum(-1, keepdims=True)
        else:
            perturbed = 0.5 * (R + np.eye(3)) if args[index] is R else 1.1 * value
        perturbed = (
            list(perturbed)
            if isinstance(args[index], list)
            else perturbed.view(type(args[index]))
            if perturbed.ndim
            else float(perturbed)
        )
        perturbed_args, varies = (
            (*args[:index], perturbed, *args[index + 1 :]),
            tuple(np.arange(len(args)) == index),
        )
        change = call_function(unnormalized, *perturbed_args, varies=varies) - call_function(
            unnormalized, *args, varies=varies
        )
        assert change == pytest.approx(call_function(case.name, *perturbed_args) - case.expected, abs=1e-8)


direction = np.array([0.5, -1.0, 0.8])
projected_mean, projected_sd = direction @ mu, math.sqrt(direction @ S @ direction)
lkj_marginal = stats.beta(3, 3, -1, 2)  # of any correlation, with eta 2.5 in three dimensions

# An RNG function, its arguments, a scalar statistic of a draw, and that statistic's distribution.
GENERATORS = [
    ("multi_normal_rng", (mu, S), direction.dot, stats.norm(projected_mean, projected_sd)),
    (
        "multi_normal_cholesky_rng",
        ([-mu, mu], L),
        lambda y: y[1] @ direction,
        stats.norm(projected_mean, projected_sd),
    ),
    ("multi_student_t_rng", (1.5, mu, S), direction.dot, stats.t(1.5, projected_mean, projected_sd)),
    ("wishart_rng", (3.5, S), lambda w: direction @ w @ direction, stats.chi2(3.5, 0, projected_sd**2)),
    (
        "inv_wishart_rng",
        (4.5, S),
        lambda w: direction @ w @ direction,
        stats.invgamma(1.25, 0, projected_sd**2 / 2),
    ),
    ("lkj_corr_rng", (3, 2.5), lambda r: r[2, 1], lkj_marginal),
    ("lkj_corr_cholesky_rng", (3, 2.5), lambda f: f[2] @ f[0], lkj_marginal),
    ("dirichlet_rng", (alpha,), lambda theta: theta[0], stats.beta(0.7, 5.5)),
]


@pytest.mark.parametrize(("name", "args", "summary", "reference"), GENERATORS, ids=[g[0] for g in GENERATORS])
def test_draws_match_known_marginal(name, args, summary, reference):
    assert stats.kstest(list(map(summary, draw_sample(name, 400, *args))), reference.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "args", "probabilities"),
    [
        ("categorical_rng", (simplex,), simplex),
        ("categorical_logit_rng", (np.log(simplex) + 5,), simplex),
        ("ordered_logistic_rng", (0.3, cut_points), np.diff(np.r_[0, special.expit(cut_points - 0.3), 1])),
        ("ordered_probit_rng", (0.3, cut_points), np.diff(np.r_[0, special.ndtr(cut_points - 0.3), 1])),
    ],
)
def test_category_frequencies_match_probabilities(name, args, probabilities):
    assert stats.chisquare(np.bincount(draw_sample(name, 500, *args))[1:], 500 * probabilities).pvalue > 1e-3


def test_count_frequencies_match_probabilities():
    assert (
        stats.chisquare(draw_sample("multinomial_rng", 20, simplex, 5000).sum(0), 1e5 * simplex).pvalue > 1e-3
    )
    successes = draw_sample("bernoulli_logit_glm_rng", 300, x, mu, beta).sum(0)
    for count, probability in zip(successes, special.expit(mu + x @ beta)):
        assert stats.binomtest(count, 300, probability).pvalue > 1e-3


def test_hmm_path_frequencies_match_posterior():
    sample = draw_sample("hmm_latent_rng", 2000, Y.T, Gamma, simplex) - 1
    expected = np.bincount(3 * paths[:, 1] + paths[:, 2], joint) / joint.sum()
    assert (
        stats.chisquare(np.bincount(3 * sample[:, 1] + sample[:, 2], minlength=9), 2000 * expected).pvalue
        > 1e-3
    )


@pytest.mark.parametrize(
    ("name", "args", "reference_name", "reference_args", "transform"),
    [
        ("wishart_cholesky_rng", (4.5, L), "wishart_rng", (4.5, S), np.linalg.cholesky),
        ("inv_wishart_cholesky_rng", (4.5, L), "inv_wishart_rng", (4.5, S), np.linalg.cholesky),
        ("multi_student_t_cholesky_rng", (4.5, mu, L), "multi_student_t_rng", (4.5, mu, S), np.asarray),
        ("multinomial_logit_rng", (np.log(simplex), 50), "multinomial_rng", (simplex, 50), np.asarray),
    ],
)
def test_equivalent_parameterizations_give_equal_draws(name, args, reference_name, reference_args, transform):
    np.testing.assert_allclose(
        draw_sample(name, 5, *args), transform(draw_sample(reference_name, 5, *reference_args)), atol=1e-10
    )


def test_dirichlet_multinomial_marginal_is_beta_binomial():
    first = draw_sample("dirichlet_multinomial_rng", 1500, alpha, 3)[:, 0]
    expected = stats.betabinom(3, alpha[0], alpha[1:].sum()).pmf(range(4))
    assert stats.chisquare(np.bincount(first), 1500 * expected).pvalue > 1e-3


def test_degenerate_distributions_draw_their_only_outcome():
    assert draw_sample("multinomial_rng", 1, simplex, 0).tolist() == [[0, 0, 0]]
    assert draw_sample("multinomial_rng", 1, np.array([0.0, 1, 0]), 7).tolist() == [[0, 7, 0]]
    assert draw_sample("categorical_rng", 1, np.array([0.0, 0, 1])).tolist() == [3]


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        (
            "multi_normal_lpdf",
            (mu, mu, -S),
            DomainError,
            "multi_normal_lpdf: Sigma must be positive definite",
        ),
        ("multi_normal_lpdf", (mu, beta, S), FatalError, r"the size of y \(3\) must equal that of mu \(2\)"),
        ("multi_normal_lpdf", ([mu], [mu, mu], S), FatalError, "the number of vectors in y"),
        ("multi_student_t_cholesky_lpdf", (mu, 3.0, mu, S), DomainError, "L must be lower triangular"),
        ("wishart_lpdf", (W, 2.0, S), DomainError, "wishart_lpdf: nu is 2, but must be finite and above 2"),
        ("lkj_corr_lpdf", (S, 2.0), DomainError, "lkj_corr_lpdf: Sigma's diagonal is .*, but must be 1"),
        (
            "categorical_lpmf",
            (4, simplex),
            DomainError,
            "categorical_lpmf: n is 4, but must be between 1 and 3",
        ),
        ("categorical_lpmf", (1, alpha), DomainError, "theta sums to 6.2, but must be a simplex"),
        (
            "ordered_logistic_lpmf",
            (1, 0.0, -cut_points),
            DomainError,
            "c must be increasing, but 1 comes before -0.4",
        ),
        ("poisson_log_glm_lpmf", (-1, x, 0.0, beta), DomainError, "poisson_log_glm_lpmf: n is -1"),
        ("poisson_log_glm_lpmf", (1, x, 0.0, mu), FatalError, "poisson_log_glm_lpmf: the columns of x"),
    ],
)
def test_invalid_arguments_raise(name, args, error, message):
    assert_raises_on_both_engines(name, args, error, message)
