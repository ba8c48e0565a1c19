"""Log likelihoods and predictive draws derived from a model, against hand-written ones."""

import functools

import numpy as np
import pytest
from posteriors import get_classic_model, read_classic_data
from scipy import stats

import stanlite
from stanlite import CompileError, DataError, Model

FUNCTIONS = """functions {
    real shifted_lpdf(real y, real m) { return exponential_lupdf(y - m + 9 | 0.5); }
    real shifted_rng(real m) { return m - 9 + exponential_rng(0.5); }
    real kernel_lpdf(real y, real m) { return -abs(y - m); }
    void add_lp(vector y, real m) { y ~ normal(m, 1); }
}"""
DECLARATIONS = """data { int N; vector[N] y; vector[N] x; array[N] int k;
    array[N] int<lower=1, upper=2> g; matrix[N, 2] Y; }
    transformed data { vector[N] root = sqrt(y + 5); array[N] vector[2] V; for (n in 1:N) V[n] = Y[n]'; }
    parameters { real m; real<lower=0> s; vector[2] b; }"""
PRIORS = "m ~ normal(0, 1); s ~ lognormal(0, 0.3); b ~ normal(m, s);"
rng = np.random.default_rng(1)
DATA = {"N": 9, "y": rng.uniform(-1, 2, 9), "x": rng.normal(size=9), "k": rng.poisson(2, 9)}
DATA |= {"g": rng.integers(1, 3, 9), "Y": rng.normal(size=(9, 2))}
REJECTION_SAMPLER = "{ real r = -9; while (r < -1 || r > 2) r = normal_rng(m + x[n], s); rep[n] = r; }"

# The likelihood, the observed variable, its n-th term, and a statement that draws rep[n].
LIKELIHOODS = {
    "vectorised": (
        "y ~ normal(m + b[1] * x, s);",
        "y",
        "normal_lpdf(y[n] | m + b[1] * x[n], s)",
        "normal_rng(m + b[1] * x[n], s)",
    ),
    "looped, with a local": (
        "vector[N] mu; for (n in 1:N) { mu[n] = b[g[n]]; target += student_t_lupdf(y[n] | 4, mu[n], s); }",
        "y",
        "student_t_lpdf(y[n] | 4, b[g[n]], s)",
        "student_t_rng(4, b[g[n]], s)",
    ),
    "branches": (
        "for (n in 1:N) if (x[n] > 0) y[n] ~ normal(m, s); else y[n] ~ logistic(b[1], 2);",
        "y",
        "x[n] > 0 ? normal_lpdf(y[n] | m, s) : logistic_lpdf(y[n] | b[1], 2)",
        "x[n] > 0 ? normal_rng(m, s) : logistic_rng(b[1], 2)",
    ),
    "slices": (
        "target += normal_lpdf(y[:4] | m, s) + normal_lpdf(y[5:] | b[2], 1) + normal_lpdf(b[1] | 0, 9);",
        "y",
        "n < 5 ? normal_lpdf(y[n] | m, s) : normal_lpdf(y[n] | b[2], 1)",
        "n < 5 ? normal_rng(m, s) : normal_rng(b[2], 1)",
    ),
    "truncated": (
        "y ~ normal(m + x, s) T[-1, 2];",
        "y",
        "normal_lpdf(y[n] | m + x[n], s) - log(normal_cdf(2 | m + x[n], s) - normal_cdf(-1 | m + x[n], s))",
        REJECTION_SAMPLER,
    ),
    "counts": (
        "k ~ neg_binomial_2_log(b[g], s);",
        "k",
        "neg_binomial_2_log_lpmf(k[n] | b[g[n]], s)",
        "neg_binomial_2_log_rng(b[g[n]], s)",
    ),
    "a GLM": (
        "k ~ poisson_log_glm(Y, m, b);",
        "k",
        "poisson_log_lpmf(k[n] | m + Y[n] * b)",
        "poisson_log_rng(m + Y[n] * b)",
    ),
    "categories": ("g ~ categorical_logit(b);", "g", "log_softmax(b)[g[n]]", "categorical_logit_rng(b)"),
    "ordinal": (
        "g ~ ordered_logistic(m * x, [s]');",
        "g",
        "ordered_logistic_lpmf(g[n] | m * x[n], [s]')",
        "ordered_logistic_rng(m * x[n], [s]')",
    ),
    "transformed data": ("root ~ gamma(5, s);", "root", "gamma_lpdf(root[n] | 5, s)", "gamma_rng(5, s)"),
    "vectors": (
        "V ~ multi_normal(b, [[s + 1, 1], [1, 2]]);",
        "V",
        "multi_normal_lpdf(V[n] | b, [[s + 1, 1], [1, 2]])",
        "multi_normal_rng(b, [[s + 1, 1], [1, 2]])[1]",
    ),
    "rows": (
        "for (n in 1:N) Y[n] ~ multi_normal_prec(b, diag_matrix([s, 4]'));",
        "Y",
        "normal_lpdf(Y[n] | b, [s^-0.5, 0.5])",
        "normal_rng(b[1], s^-0.5)",
    ),
    "flattened matrix": (
        "to_vector(Y) ~ normal(append_row(x, -x), s);",
        "Y",
        "normal_lpdf(Y[n, 1] | x[n], s)",
        "normal_rng(x[n], s)",
    ),
    "the user's density": (
        "for (n in 1:N) y[n] ~ shifted(tanh(m));",
        "y",
        "exponential_lpdf(y[n] - tanh(m) + 9 | 0.5)",
        "tanh(m) - 9 + exponential_rng(0.5)",
    ),
}


def create_program(likelihood, generated=""):
    model = f"model {{ {PRIORS}\n{likelihood} }}"
    return f"{FUNCTIONS} {DECLARATIONS} {model} generated quantities {{ {generated} }}"


@functools.cache
def sample_reference():
    return Model.from_string(create_program("y ~ normal(m, s);"), DATA).sample(seed=1)


def take_first_column(values):
    return values[..., 0] if values.ndim == 4 else values


@pytest.mark.parametrize("case", LIKELIHOODS)
def test_log_likelihood_and_predict_match_hand_written_code(case):
    likelihood, name, term, draw = LIKELIHOODS[case]
    draw = draw if draw.startswith("{") else f"rep[n] = {draw};"
    generated = f"vector[N] terms; vector[N] rep; for (n in 1:N) {{ terms[n] = {term}; {draw} }}"
    model = Model.from_string(create_program(likelihood, generated), DATA)
    reference, terms = (
        model.generate_quantities(sample_reference(), seed=2),
        model.log_likelihood(sample_reference()),
    )
    assert list(terms) == [name]
    assert take_first_column(terms[name]) == pytest.approx(reference.draws("terms"), rel=1e-7)
    replicates = model.predict(sample_reference(), seed=3).draws(name)
    assert replicates.dtype == model._bound.observed[name].dtype
    for actual, expected in zip(take_first_column(replicates).reshape(-1, 9).T, reference["rep"].T):
        assert stats.ks_2samp(actual, expected, method="asymp").pvalue > 1e-4

    short_fit = Model.from_string(create_program("y ~ normal(m, s);"), DATA).sample(
        seed=1, chains=1, iter_sampling=3
    )
    interpreted = Model.from_string(create_program(likelihood), DATA, engine="autograd")
    assert interpreted.log_likelihood(short_fit)[name] == pytest.approx(model.log_likelihood(short_fit)[name])
    assert interpreted.predict(short_fit, seed=3)[name] == pytest.approx(
        model.predict(short_fit, seed=3)[name]
    )


@pytest.mark.parametrize(
    ("method", "likelihood", "message"),
    [
        ("log_likelihood", "target += -dot_self(y - m);", "involves the data 'y'"),
        ("log_likelihood", "for (v in y) v ~ normal(m, s);", "involves the data 'y'"),
        ("log_likelihood", "vector[N] e = y - m; e ~ normal(0, s);", "involves the data 'y'"),
        ("log_likelihood", "log(root) ~ normal(m, s);", "involves the data 'root'"),
        ("log_likelihood", "add_lp(y, m);", "involves the data 'y'"),
        (
            "log_likelihood",
            "target += log_mix(0.5, normal_lpdf(y | m, 1), normal_lpdf(y | 0, s));",
            "involves the data",
        ),
        ("log_likelihood", "k ~ poisson(s); target += -size(k) * s;", r"the data 'size\(k\)'"),
        ("predict", "y ~ normal(m, 1); target += -4 * log(Phi(m));", "may be part"),
        ("predict", "y[:N - 1] ~ normal(m * y[2:], s);", "drawn later"),
        ("predict", "y ~ normal(m, s); y[1] ~ cauchy(m, s);", "several distributions"),
        ("predict", "y[1] ~ kernel(m);", r"define real kernel_rng\(real\)"),
    ],
)
def test_underivable_statement_is_refused_with_its_line(method, likelihood, message):
    code = create_program(likelihood)
    with pytest.raises(CompileError, match=message) as caught:
        getattr(Model.from_string(code, DATA), method)(sample_reference())
    assert caught.value.span.line == code.count("\n") + 1


def test_log_lik_variable_takes_precedence():
    fit = Model.from_string(create_program("target += -dot_self(y - m);", "real log_lik = m;"), DATA).sample(
        seed=1
    )
    assert np.array_equal(fit.log_likelihood()["log_lik"], fit.draws("m"))


def test_prior_predict_matches_prior():
    fit = Model.from_string(create_program("y ~ normal(m + x, s);"), DATA).prior_predict(seed=4)
    z = (fit["y"] - fit["m"][:, None] - DATA["x"]) / fit["s"][:, None]
    for values in (fit["m"], np.log(fit["s"]) / 0.3, (fit["b"][:, 1] - fit["m"]) / fit["s"], z[:, 3]):
        assert stats.kstest(values, "norm").pvalue > 1e-3
    with pytest.raises(CompileError, match=r":9:.*'mu' may have an improper prior"):
        get_classic_model("schools-hierarchical").prior_predict()


GROUPS = """data { int N; int J; array[N] int<lower=1, upper=J> town; vector[N] x;
    vector<lower=0>[N] y; real scale; }
    transformed data { vector[N] log_y = log(y); vector[N] used = CENTRED; }
    parameters { vector<lower=min(x)>[J] a; }
    model { a ~ normal(0, scale); log_y ~ normal(a[town] + used, 0.01); }"""
ROWS = {"town": ["Cork", "Bray", "Cork"], "x": [0.0, 1, 2], "y": np.exp([5, 4, 7]), "scale": 10}


def test_predict_keeps_labels_and_needs_no_outcome():
    fit = Model.from_string(GROUPS.replace("CENTRED", "x"), ROWS).sample(seed=5)
    assert fit.predict({"town": ["Cork"], "x": [10]})["log_y"].mean() == pytest.approx(15, abs=0.01)
    with pytest.raises(DataError, match="unseen label 'Naas'"):
        fit.predict({"town": ["Naas"], "x": [10]})
    with pytest.raises(DataError, match="no value is given for 'x'"):
        fit.predict({"town": ["Cork"] * 3})
    centred = Model.from_string(GROUPS.replace("CENTRED", "x - mean(x)"), ROWS).sample(seed=5)
    assert centred.predict({"town": ["Cork"], "x": [10]})["log_y"].mean() == pytest.approx(15, abs=0.01)


def test_predict_exports_no_placeholder_observations():
    code = GROUPS.replace("CENTRED", "x").replace("log_y ~", "y ~")
    Model.from_string(code, ROWS).sample(seed=5).predict({"town": ["Cork"], "x": [10]}).save("new")
    data = stanlite.load("new").to_arviz()
    assert not hasattr(data, "observed_data")
    assert set(data.predictions_constant_data) == {"town", "x", "scale"}


def test_generate_quantities_matches_labels_across_programs():
    fit = Model.from_string(GROUPS.replace("CENTRED", "x"), ROWS).sample(seed=5)
    code = """data { int G; array[2] int<upper=G> g; } parameters { vector[G] a; }
        generated quantities { vector[2] copied = a[g]; }"""
    other = Model.from_string(code, {"g": ["Cork", "Naas"]})
    with pytest.raises(DataError, match="other labels here than in the fit"):
        other.generate_quantities(fit)
    other = Model.from_string(code, {"g": ["Cork", "Cork"]}, labels={"G": fit.labels["J"]})
    assert np.array_equal(other.generate_quantities(fit)["copied"][:, 0], fit["a"][:, 1])


def test_prior_predict_refuses_cyclic_priors():
    code = "data { real y; } parameters { real a; real b; } model { a ~ normal(b, 1); b ~ normal(a, 1); "
    with pytest.raises(CompileError, match="depend on each other"):
        Model.from_string(code + "y ~ normal(a, 1); }", {"y": 1}).prior_predict()


def test_loo_needs_draws():
    with pytest.raises(stanlite.StanliteError, match="LOO cannot be computed"):
        Model.from_recipe(sample_reference().recipe).optimize(seed=1).loo()


def test_generate_quantities_reads_every_parameter_type():
    declared = "parameters { simplex[3] p; array[2] tuple(real<lower=0>, corr_matrix[2]) t; complex z; }"
    priors = "model { for (i in 1:2) t[i].1 ~ gamma(2, 1); [get_real(z), get_imag(z)] ~ std_normal(); }"
    fit = Model.from_string(declared + priors).sample(seed=6, iter_sampling=20)
    generated = "generated quantities { real all = p[3] + t[2].1 * t[1].2[1, 2] + get_imag(z); }"
    generated_fit = Model.from_string(declared + generated).generate_quantities(fit)
    assert generated_fit["all"] == pytest.approx(
        fit["p"][:, 2] + fit["t.1"][:, 1] * fit["t.2"][:, 0, 0, 1] + fit["z"].imag
    )


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_generate_quantities_confines_error_to_its_draw(engine):
    code = (
        "parameters { real x; } model { x ~ std_normal(); }\ngenerated "
        "quantities { int k = {1, 2}[1 + 2 * (x > 1)]; }"
    )
    fit = Model.from_string(code, engine=engine).sample(seed=7, chains=1, iter_warmup=20, iter_sampling=50)
    for result in (fit, fit.generate_quantities()):
        assert np.array_equal(result["k"], np.where(fit["x"] > 1, np.nan, 1), equal_nan=True)
        assert f"in {(fit['x'] > 1).sum()} of 50 draws. The first cause:\n<string>:2:" in result.warnings[0]


def test_loo_matches_the_closed_form_and_ranks_fits(caplog):
    y, sigma = (read_classic_data("schools-no-pooling")[name] for name in ("y", "sigma"))
    weights = (1 - np.eye(8)) / sigma**2
    exact = stats.norm(weights @ y / weights.sum(1), np.sqrt(sigma**2 + 1 / weights.sum(1))).logpdf(y)
    fits = {
        name: get_classic_model(f"schools-{name}").sample(seed=8)
        for name in ("no-pooling", "complete-pooling")
    }
    assert fits["complete-pooling"].loo().elpd_i.values == pytest.approx(exact, abs=0.03)
    assert list(stanlite.compare(fits).index) == ["complete-pooling", "no-pooling"]
    assert "for 8 of 8 observations, so LOO is unreliable" in caplog.text


def test_calibrate_passes_only_for_correct_sampler():
    logistic = Model.from_string(
        """data { int J; array[J] int n; array[J] int y; }
        parameters { real mu; real<lower=0> tau; vector[J] a; }
        model { mu ~ normal(0, 1.5); tau ~ normal(0, 1); a ~ normal(mu, tau); y ~ binomial_logit(n, a); }""",
        {"n": [2, 5, 20, 50, 200, 1000], "y": [0] * 6},
    )
    assert logistic.calibrate(300, seed=9).passed
    unmixed_options = {"iter_warmup": 0, "step_size": 1e-3, "max_treedepth": 1}
    assert not logistic.calibrate(100, seed=9, **unmixed_options).passed


def test_calibrate_passes_for_correlated_effects():
    model = Model.from_string(
        """data { int N; array[N] int g; vector[N] x; vector[N] y; }
        parameters { vector[2] mu; vector<lower=0>[2] tau; cholesky_factor_corr[2] L;
            array[5] vector[2] b; real<lower=0> s; }
        model { mu ~ std_normal(); tau ~ std_normal(); L ~ lkj_corr_cholesky(2); s ~ lognormal(-1, 0.5);
            b ~ multi_normal_cholesky(mu, diag_pre_multiply(tau, L));
            for (n in 1:N) y[n] ~ normal(b[g[n], 1] + b[g[n], 2] * x[n], s); }""",
        {"g": np.repeat([1, 2, 3, 4, 5], [1, 2, 5, 10, 30]), "x": np.sin(np.arange(48)), "y": np.zeros(48)},
    )
    assert list(model._bound.effects) == ["b"]
    assert model.calibrate(200, seed=10).passed


def test_prior_predict_refuses_censoring():
    text = """data { real y; } parameters { real m; }
    model { m ~ normal(0, 1); y ~ normal(m, 1); target += 20 * normal_lccdf(4 | m, 1); }"""
    with pytest.raises(CompileError, match="may be part of the likelihood"):
        Model.from_string(text, {"y": 1}).prior_predict()


def test_prior_predict_follows_lprior_accumulator():
    text = """data { real y; } parameters { real m; real<lower=0> s; }
    transformed parameters { real lprior = 0; lprior += normal_lpdf(m | 3, 1);
      lprior += normal_lpdf(s | 0, 1) - 1 * normal_lccdf(0 | 0, 1); }
    model { target += normal_lpdf(y | m, s); target += lprior; }"""
    replicates = Model.from_string(text, {"y": 50}).prior_predict(seed=1)["y"]
    assert (replicates.mean(), replicates.var()) == pytest.approx((3, 2), abs=0.2)


def test_compare_refuses_different_observations():
    text = "data {{ vector[3] {0}; }} parameters {{ real m; }} model {{ {0} ~ normal(m, 1); }}"
    data = {"y": [1, 2, 3], "z": np.log([1, 2, 3])}
    fits = {name: Model.from_string(text.format(name), data).sample(seed=1) for name in data}
    with pytest.raises(stanlite.StanliteError, match="not to the same observations"):
        stanlite.compare(fits)


def test_to_arviz_exports_empty_variable():
    fit = Model.from_string("parameters { real b; vector[0] e; } model { b ~ normal(0, 1); }").sample(seed=1)
    assert fit.to_arviz().posterior["e"].shape == (4, 1000, 0)


def test_prior_predict_excludes_likelihood_summand():
    text = """data { real y; } parameters { real m; }
    model { target += normal_lpdf(m | 0, 1) + normal_lpdf(y | 5 * normal_cdf(m | 0, 1), 1); }"""
    replicates = Model.from_string(text, {"y": 1}).prior_predict(seed=1)["m"]
    assert (replicates.mean(), replicates.std()) == pytest.approx((0, 1), abs=0.05)


def test_wiener_log_likelihood_is_pointwise():
    text = """data { vector[3] y; } parameters { real d; }
    model { d ~ normal(0, 1); y ~ wiener(1, 0.1, 0.5, d); }
    generated quantities { vector[3] terms; for (n in 1:3) terms[n] = wiener_lpdf(y[n] | 1, 0.1, 0.5, d); }"""
    fit = Model.from_string(text, {"y": [0.3, 0.5, 1]}, engine="autograd").laplace(draws=5, seed=1)
    assert fit.log_likelihood()["y"] == pytest.approx(fit.draws("terms"))


def test_predict_does_not_round_continuous_replicates_of_integer_data():
    text = "data { array[2] int k; } parameters { real m; } model { k ~ normal(0 * m + [0.5, 2.5], 1e-9); }"
    model = Model.from_string(text, {"k": [0, 1]}, engine="autograd")
    source = Model.from_string("parameters { real m; } model { m ~ std_normal(); }", engine="autograd")
    assert model.predict(source.laplace(draws=2, seed=1))["k"] == pytest.approx(np.array([[0.5, 2.5]] * 2))
