"""`check` warns of integer division, missing Jacobians, and bounds that exceed a prior's support."""

import pytest

import stanlite

DECLARATIONS = """
data { int N; real c; vector[N] y; matrix[N, N] A; }
parameters {
  real a; real<lower=0> s; real<lower=0, upper=1> p; real<lower=-1, upper=c> r;
  vector[N] x; simplex[N] w; positive_ordered[N] o; cov_matrix[N] S;
}
transformed parameters { real variance = square(s); real doubled = 2 * s; vector[N] shifted = x + a; }
"""


def list_lints(tmp_path, statements):
    path = tmp_path / "model.stan"
    path.write_text(f"{DECLARATIONS}model {{\n{statements}\n}}")
    return [notice for notice in stanlite.check(path) if "never used" not in notice]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("a ~ normal(1 / 2, 1);", "integer division"),
        ("a ~ normal(0, sqrt(1 / N));", "integer division"),
        ("log(s) ~ normal(0, 1);", "nonlinear function of s,"),
        ("target += normal_lpdf(1 + log(s) | 0, 1);", "nonlinear function of s,"),
        ("variance ~ exponential(1);", "nonlinear function of s,"),
        ("(y - a) / s ~ std_normal();", "nonlinear function of a, s,"),
        ("vector[N] z = exp(x); z[1] ~ normal(0, 1);", "nonlinear function of x,"),
        ("a ~ exponential(1);", "'a', which causes divergences and rejections; declare it with <lower=0>"),
        ("a ~ beta(2, 2);", "with <lower=0, upper=1>"),
        ("s ~ uniform(0, 100);", "with <upper=100>"),
        ("s ~ uniform(0, c);", "with <upper=...>"),
        ("s ~ pareto(2, 1);", "with <lower=2>"),
        ("r ~ lognormal(0, 1);", "with <lower=0>"),
        ("a ~ normal(0, 1) T[-3, ];", "with <lower=-3>"),
        ("for (n in 1:N) target += gamma_lpdf(x[n] | 1, 1);", "with <lower=0>"),
        ("o ~ beta(1, 1);", "with <upper=1>"),
        ("x ~ dirichlet(y);", "such as simplex"),
    ],
)
def test_probable_mistake_is_reported(tmp_path, statements, expected):
    (notice,) = list_lints(tmp_path, statements)
    assert expected in notice
    assert "model.stan:9:" in notice


@pytest.mark.parametrize(
    "statements",
    [
        "a ~ normal(1.0 / 2, N %/% 2);",
        "log(y) ~ normal(a, s);",
        "log(s) ~ normal(0, 1); target += -log(s);",
        "doubled ~ exponential(1); shifted ~ normal(0, 1); sum(x) ~ normal(0, 1); A * x / c ~ normal(0, 1);",
        "y - exp(x) ~ normal(0, s); x[2:] - a * x[:N - 1] ~ normal(0, s); x - exp(a) ~ normal(0, 1);",
        "vector[N] e; e[1] = 0; for (n in 2:N) e[n] = y[n] - a * e[n - 1]; e ~ normal(0, s);",
        "s ~ normal(0, 1); s ~ gamma(2, 1); p ~ beta(2, 2); p ~ uniform(-1, 2); r ~ uniform(-1, c);",
        "w ~ dirichlet(y); w ~ beta(1, 1); o ~ lognormal(0, 1); S ~ wishart(N, A); s ~ normal(0, 1) T[0, ];",
        "if (N > 1) a ~ exponential(1);",
    ],
)
def test_correct_statement_is_not_reported(tmp_path, statements):
    assert list_lints(tmp_path, statements) == []


def test_divergences_are_attributed_to_the_bounds():
    model = stanlite.Model.from_string("parameters { real<lower=0> s; } model { s ~ uniform(0, 1); }")
    diagnosis = model.sample(seed=1).diagnose()
    assert "declare it with <upper=1>" in diagnosis
