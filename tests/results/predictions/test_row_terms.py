"""Mixtures, censoring, weights, hand-written truncation and autoregressions, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from stanlite import CompileError, Model, SamplingError, load
from stanlite.evaluation.bound_model import BoundModel
from stanlite.recipe import Recipe
from stanlite.results import Fit

PROGRAM = """data {{ int N; vector[N] x; vector<lower=0>[N] y; array[N] int<lower=0> k;
    array[N] int<lower=1> c; array[N] int flag;
    array[N] int<upper=2> g; array[N] int<upper=2> h; array[N] vector[2] Y; }}
parameters {{ real<lower=0, upper=1> w; vector[2] m; real<lower=0> s; }}
model {{ m ~ normal(0, 3); s ~ lognormal(0, 0.2);
{} }}"""
x, y = np.array([0.5, -1, 2, 0.1]), np.array([0.3, 0, 2.5, 1.2])
k, c, flag, g = np.array([0, 3, 0, 1]), np.array([1, 4, 2, 1]), np.array([0, 1, 0, 1]), np.array([1, 2, 2, 1])
Y = np.c_[x, y]
DATA = {"N": 4, "x": x, "y": y, "k": k, "c": c, "flag": flag, "g": g, "h": 3 - g, "Y": Y}
W, M, S = 0.3, np.array([-0.5, 2.0]), 1.5
norm, poisson = stats.norm, stats.poisson


def create_fit(likelihood, draw_count=2, engine="autograd"):
    """A fit whose draws all have the same parameter values."""
    model = BoundModel.from_recipe(Recipe("<string>", PROGRAM.format(likelihood), engine, 1, DATA, {}, {}))
    arrays = {"w": W, "m": M, "s": S}
    arrays = {
        name: np.broadcast_to(value, (1, draw_count, *np.shape(value))) for name, value in arrays.items()
    }
    return Fit(arrays, {"lp": np.zeros((1, draw_count))}, model.info, source=model)


def mix_normals(function, values, offset=x):
    return W * function(values, M[0] + offset, S) + (1 - W) * function(values, M[1], 1)


FIRST, SECOND = "normal_lpdf(y[n] | m[1] + x[n], s)", "normal_lpdf(y[n] | m[2], 1)"
MIXTURE = ("y", np.log(mix_normals(norm.pdf, y)), lambda values: mix_normals(norm.cdf, values))
NORMAL = norm(x, S)
TRUNCATED = stats.truncnorm(-x / S, np.inf, x, S)
TRUNCATION = ("y", TRUNCATED.logpdf(y), TRUNCATED.cdf)
INTERVAL = stats.truncnorm((-1 - x) / S, (3 - x) / S, x, S)
RATES = np.exp(M[g - 1])
HURDLE = (
    "k",
    np.log(np.where(k == 0, W, (1 - W) * poisson.pmf(k, S) / poisson.sf(0, S))),
    lambda values: 1 - (1 - W) * poisson.sf(values, S) / poisson.sf(0, S),
)

# Each likelihood, with its outcome, its terms, and the cdf of its rows if they can be drawn.
CASES = {
    f"for (n in 1:N) target += log_mix(w, {FIRST}, {SECOND});": MIXTURE,
    """for (n in 1:N) { vector[2] lp = log([w, 1 - w]');
        for (j in 1:2) lp[j] += normal_lpdf(y[n] | m[j] + (j == 1) * x[n], j == 1 ? s : 1);
        target += log_sum_exp(lp); }""": MIXTURE,
    f"""vector[N] lp; for (n in 1:N) lp[n] = log_mix([w, 1 - w], [{FIRST}, {SECOND}]);
        target += sum(lp);""": MIXTURE,
    """for (n in 1:N) if (k[n] == 0)
            target += log_sum_exp(bernoulli_lpmf(1 | w), log1m(w) + poisson_lpmf(k[n] | s));
        else target += bernoulli_lpmf(0 | w) + poisson_lpmf(k[n] | s);""": (
        "k",
        np.log(W * (k == 0) + (1 - W) * poisson.pmf(k, S)),
        lambda values: W + (1 - W) * poisson.cdf(values, S),
    ),
    """for (n in 1:N) if (k[n] == 0) 1 ~ bernoulli(w);
        else { 0 ~ bernoulli(w); k[n] ~ poisson(s) T[1, ]; }""": HURDLE,
    """for (n in 1:N) if (k[n] > 0) target += log1m(w) + poisson_lpmf(k[n] | s) - log1m_exp(-s);
        else target += log(w);""": HURDLE,
    "for (n in 1:N) if (y[n] == 0) target += normal_lcdf(0 | x[n], s); else y[n] ~ normal(x[n], s);": (
        "y",
        np.where(y == 0, norm.logcdf(0, x, S), norm.logpdf(y, x, S)),
        lambda values: norm.cdf(values, x, S),
    ),
    "y ~ normal(x, s); target += -normal_lccdf(0 | x, s);": TRUNCATION,
    "y ~ normal(x, s); for (n in 1:N) target += -normal_lccdf(0 | x[n], s);": TRUNCATION,
    """for (n in 1:N) target += normal_lpdf(y[n] | x[n], s)
        - log_diff_exp(normal_lcdf(3 | x[n], s), normal_lcdf(-1 | x[n], s));""": (
        "y",
        INTERVAL.logpdf(y),
        INTERVAL.cdf,
    ),
    "c ~ poisson(s); target += -N * poisson_lccdf(0 | s);": (
        "c",
        poisson.logpmf(c, S) - poisson.logsf(0, S),
        lambda values: 1 - poisson.sf(values, S) / poisson.sf(0, S),
    ),
    "c ~ poisson_log(m[g]); target += -log1m_exp(-exp(m[g]));": (
        "c",
        poisson.logpmf(c, RATES) - poisson.logsf(0, RATES),
        lambda values: 1 - poisson.sf(values, RATES) / poisson.sf(0, RATES),
    ),
    "for (n in 1:N) if (flag[n]) target += normal_lccdf(y[n] | x[n], s); else y[n] ~ normal(x[n], s);": (
        "y",
        np.where(flag, norm.logsf(y, x, S), norm.logpdf(y, x, S)),
        NORMAL.cdf,
    ),
    "for (n in 1:N) if (flag[n]) target += normal_lcdf(2 | x[n], s); else y[n] ~ normal(x[n], s);": (
        "y",
        np.where(flag, norm.logcdf(2, x, S), norm.logpdf(y, x, S)),
        NORMAL.cdf,
    ),
    """for (n in 1:N) if (flag[n]) target += normal_lccdf(log(3) | x[n], s);
        else y[n] ~ lognormal(x[n], s);""": (
        "y",
        np.where(flag, norm.logsf(np.log(3), x, S), stats.lognorm.logpdf(y, S, scale=np.exp(x))),
        None,
    ),
    "for (n in 1:N) if (flag[n]) target += normal_lcdf(-y[n] | -x[n], s); else y[n] ~ normal(x[n], s);": (
        "y",
        np.where(flag, norm.logsf(y, x, S), norm.logpdf(y, x, S)),
        None,
    ),
    "y[:2] ~ normal(0, s); target += normal_lccdf(y[3:] | x[3:], s);": (
        "y",
        np.r_[norm.logpdf(y[:2], 0, S), norm.logsf(y[2:], x[2:], S)],
        norm(x * [0, 0, 1, 1], S).cdf,
    ),
    """for (n in 1:N) if (flag[n])
            target += c[n] * log_diff_exp(poisson_lcdf(k[n] + 2 | s), poisson_lcdf(k[n] | s));
        else target += c[n] * poisson_lpmf(k[n] | s);""": (
        "k",
        c * np.log(np.where(flag, poisson.cdf(k + 2, S) - poisson.cdf(k, S), poisson.pmf(k, S))),
        poisson(S).cdf,
    ),
    """vector[N] lp;
        for (n in 1:N) lp[n] = flag[n] ? normal_lccdf(y[n] | x[n], s) : normal_lpdf(y[n] | x[n], s);
        target += dot_product(to_vector(k), lp);""": (
        "y",
        k * np.where(flag, norm.logsf(y, x, S), norm.logpdf(y, x, S)),
        NORMAL.cdf,
    ),
    "for (n in 1:N) target += normal_lpdf(y[n] | x[n], s) + normal_lcdf(y[n] | x[n], s);": (
        "y",
        norm.logpdf(y, x, S) + norm.logcdf(y, x, S),
        None,
    ),
    "for (n in 1:N) target += c[n] * normal_lupdf(y[n] | x[n], s);": (
        "y",
        c * norm.logpdf(y, x, S),
        NORMAL.cdf,
    ),
    "target += 0.5 * normal_lpdf(y | x, s);": ("y", 0.5 * norm.logpdf(y, x, S), NORMAL.cdf),
    f"for (n in 1:N) target += log_sum_exp({FIRST}, {SECOND});": (
        "y",
        np.logaddexp(norm.logpdf(y, M[0] + x, S), norm.logpdf(y, M[1])),
        None,
    ),
    """for (n in 1:N) { vector[2] lp = log([w, 1 - w]');
        for (j in 1:2) for (t in 1:2) lp[j] += normal_lpdf(Y[n, t] | m[j], s);
        target += log_sum_exp(lp); }""": (
        "Y",
        np.log(W * norm.pdf(Y, M[0], S).prod(axis=1) + (1 - W) * norm.pdf(Y, M[1], S).prod(axis=1)),
        None,
    ),
    "target += log_inv_logit(m[g] - m[h]);": ("g", special.log_expit(M[g - 1] - M[2 - g]), None),
}


@pytest.mark.parametrize("likelihood", CASES)
def test_log_likelihood_matches_scipy(likelihood):
    name, expected, _ = CASES[likelihood]
    terms = create_fit(likelihood).log_likelihood()
    assert list(terms) == [name]
    assert terms[name][0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("likelihood", CASES)
def test_predict_matches_cdf_or_refuses(likelihood):
    name, _, compute_cdf = CASES[likelihood]
    if compute_cdf is None:
        with pytest.raises(CompileError, match=r"cannot be drawn|not a normalised distribution"):
            create_fit(likelihood).predict()
        return
    replicates = create_fit(likelihood, 4000, "native").predict(seed=1)[name]
    assert replicates.dtype == DATA[name].dtype
    for value in (0, 1, 2, 3):
        assert (replicates <= value).mean(axis=0) == pytest.approx(compute_cdf(value), abs=0.03)


def test_values_censored_at_one_limit_have_a_term_each():
    code = """data { int N; int M; vector[N] y; real limit; } parameters { real m; }
        model { m ~ normal(0, 1); y ~ normal(m, 1); target += M * normal_lccdf(limit | m, 1); }"""
    model = Model.from_string(code, {"N": 4, "M": 3, "y": y, "limit": 3}, engine="autograd")
    fit = Fit({"m": np.full((1, 20), 5.0)}, {"lp": np.zeros((1, 20))}, model._bound.info, source=model._bound)
    replicates = fit.predict(seed=1)
    assert list(replicates) == ["y"]
    assert fit.log_likelihood()["limit"][0, 0] == pytest.approx([norm.logsf(3, 5)] * 3)
    assert stats.kstest(replicates["y"].ravel() - 5, "norm").pvalue > 1e-3
    with pytest.raises(SamplingError, match="no censoring or weights"):
        model.calibrate()


def test_mixture_predicts_new_rows():
    fit = create_fit(next(iter(CASES)), 1000, "native")
    new = {name: values[:2] for name, values in DATA.items() if name not in "Ny"} | {"x": [100, -100]}
    replicates = fit.predict(new, seed=1)["y"]
    assert (np.abs(replicates) > 50).mean(axis=0) == pytest.approx([W, W], abs=0.05)
    assert abs(np.corrcoef(replicates.T)[0, 1]) < 0.1


def test_multivariate_mixture_draws_one_component_for_each_row():
    densities = [f"multi_normal_lpdf(Y[n] | {mean}, s * identity_matrix(2))" for mean in ("m", "m + 100")]
    replicates = create_fit(f"for (n in 1:N) target += log_mix(w, {', '.join(densities)});", 20).predict(
        seed=1
    )
    is_second = replicates["Y"] > 50
    assert np.array_equal(is_second[..., 0], is_second[..., 1])
    assert is_second.mean() == pytest.approx(1 - W, abs=0.16)


@pytest.mark.parametrize(
    "likelihood",
    [
        "for (n in 2:N) y[n] ~ normal(x[n] + w * y[n - 1], 1e-9 * s);",
        "y[2:] ~ normal(x[2:] + w * y[:N - 1], 1e-9 * s);",
        "y[2:] ~ normal(tail(x, N - 1) + w * head(y, N - 1), 1e-9 * s);",
    ],
)
def test_autoregression_is_simulated_from_initial_value(likelihood):
    expected = [y[0]]
    for value in x[1:]:
        expected.append(value + W * expected[-1])
    assert create_fit(likelihood).predict()["y"][0] == pytest.approx(expected)


def test_integer_autoregression_reads_its_replicates():
    replicates = create_fit("for (n in 2:N) k[n] ~ binomial(k[n - 1] + 5, 1);").predict()["k"]
    assert replicates[0].tolist() == [0, 5, 10, 15]


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        ("for (n in 1:N - 1) y[n] ~ normal(y[n + 1], s);", "drawn later"),
        ("y ~ normal(mean(y), s);", "drawn later"),
        ("vector[N] mu = append_row(0, y[:N - 1]); y ~ normal(mu, s);", "drawn later"),
        ("for (n in 1:N) if (y[n] > 0) y[n] ~ normal(0, s);", "selects its own distribution"),
        (f"for (n in 2:N) target += log_mix(w, normal_lpdf(y[n] | y[n - 1], s), {SECOND});", "observed 'y'"),
        (f"for (n in 2:N) target += log_mix(y[n - 1] > 0 ? w : 0.5, {FIRST}, {SECOND});", "observed 'y'"),
        ("y ~ normal(x, s); target += -normal_lccdf(0 | x, 2 * s);", "not a normalised"),
        ("for (n in 1:N) if (k[n] == 0) 1 ~ bernoulli(w); else k[n] ~ poisson(s);", "not a normalised"),
    ],
)
def test_predict_refuses_terms_that_define_no_distribution(likelihood, message):
    with pytest.raises(CompileError, match=message):
        create_fit(likelihood).predict(seed=1)


@pytest.mark.parametrize(
    "likelihood",
    [
        "target += log_mix(w, normal_lpdf(y | 0, s), normal_lpdf(y | 1, s));",
        "vector[2] lp = m; for (n in 1:N) lp += normal_lpdf(y[n] | 0, s); target += log_sum_exp(lp);",
        """real lp = 0;
        for (n in 1:N) { lp += normal_lpdf(y[n] | 0, s); if (n == N) target += log_mix(w, lp, 0); }""",
        "for (n in 1:N) { y[n] ~ normal(0, s); target += -w * normal_lccdf(x[n] | 0, s); }",
        "for (n in 1:N) { y[n] ~ normal(m[g[n]], s); if (flag[n]) target += -square(m[g[n]]); }",
        "for (n in 1:N) target += log_mix(w, normal_lupdf(y[n] | 0, 2), normal_lupdf(y[n] | 0, s)) * s;",
    ],
)
def test_log_likelihood_refuses_terms_that_are_not_pointwise(likelihood):
    fit = create_fit(likelihood)
    arrays = {name: fit.draws(name) * np.reshape([1, 0.5], (1, 2, 1)[: fit.draws(name).ndim]) for name in fit}
    with pytest.raises(CompileError, match="cannot derive"):
        Fit(arrays, fit.sample_stats, fit.info, source=fit.bound_model).log_likelihood()


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (
            "for (n in 1:3) target += log_mix(w, normal_lpdf(y[n] | 10, 1), normal_lpdf(y[n] | 0, 1));",
            [5, 5, 5],
        ),
        ("for (n in 2:3) y[n] ~ normal(w * y[n - 1], 1);", [12, 6, 4]),
    ],
)
def test_prior_predict_matches_closed_form_means(likelihood, expected):
    code = f"data {{ vector[3] y; }} parameters {{ real<lower=0, upper=1> w; }} model {{ {likelihood} }}"
    fit = Model.from_string(code, {"y": [12, 0, 0]}).prior_predict(seed=1)
    assert fit["y"].mean(axis=0) == pytest.approx(expected, abs=0.3)
    assert list(fit.observed) == ["y"]


def fit_latent_model(transformed, model, draw_count=2, engine="autograd"):
    code = f"""data {{ int N; vector[N] x; vector[N] y; }} parameters {{ real<lower=0> s; vector[N] a; }}
    transformed parameters {{ {transformed} }} model {{ {model} }}"""
    bound = BoundModel.from_recipe(Recipe("<string>", code, engine, 1, {"x": x, "y": y}, {}, {}))
    arrays = {"s": np.full((1, draw_count), 3.0), "a": np.tile([50.0, 61, 72, 86], (1, draw_count, 1))}
    return Fit(arrays, {"lp": np.zeros((1, draw_count))}, bound.info, source=bound)


@pytest.mark.parametrize(
    ("transformed", "model"),
    [
        ("", "y ~ normal(a, 4); a ~ normal(x, s);"),
        ("", f"y ~ normal(a + x - mean(x) + {np.mean(x)}, 4); a ~ normal(0, s);"),
        ("real t = s; vector[N] mu = x + t * a;", "y ~ normal(mu, 4); for (n in 1:N) a[n] ~ std_normal();"),
    ],
)
@pytest.mark.parametrize("new_x", [[10, 20], [10, 20, 30, 40]])
def test_new_rows_draw_their_own_latent_values(transformed, model, new_x, tmp_path):
    fit = fit_latent_model(transformed, model, 2000, "native")
    fit.predict({"x": new_x}, seed=1).save(tmp_path / "new")
    replicates = load(tmp_path / "new")
    assert replicates["y"].mean(axis=0) == pytest.approx(new_x, abs=0.4)
    assert replicates["y"].std(axis=0) == pytest.approx(5, abs=0.3)
    assert not replicates.observed


def test_fitted_rows_keep_their_latent_values():
    fit = fit_latent_model("", "y ~ normal(a + 0 * x, 1e-9); a ~ normal(0, s);")
    assert fit.predict({"x": x})["y"] == pytest.approx(fit["a"])


@pytest.mark.parametrize(
    "model",
    [
        "a[1] ~ normal(0, 1); a[2:] ~ normal(a[:N - 1], s); y ~ normal(a + x, 1);",
        "a ~ normal(0, s); y ~ normal(a - mean(a) + x, 1);",
        "a ~ normal(0, s); sum(a) ~ normal(0, 0.01); y ~ normal(a + x, 1);",
        "a ~ multi_normal(x, add_diag(rep_matrix(s, N, N), 1)); y ~ normal(a, 1);",
        "a ~ normal(0, s); x ~ normal(a, 1); y ~ normal(a, 1);",
        "a[2:] ~ normal(0, s); y ~ normal(a + x, 1);",
    ],
)
def test_dependent_latent_values_are_not_drawn(model):
    with pytest.raises(CompileError, match="cannot derive"):
        fit_latent_model("", model).predict({"x": [10, 20, 30, 40]})
