"""An error at some values of the integers gives those probability 0, or is reported. It never truncates."""

import numpy as np
import pytest
from marginalization.enumeration import Case, Integer, compare_with_enumeration, create_data

import stanlite

BIT, BITS, LEVEL = Integer("v", (), 0, 1), Integer("z", (3,), 0, 1), Integer("c", (), 0, 3)
COUNT = Integer("m", (), 0, 90, "lower=0")
INVALID_CASES = {
    "covariance": "y[1:2] ~ multi_normal(mu, [[s, s * c * 0.4], [s * c * 0.4, s]]);",
    "Cholesky factor": "y[1:2] ~ multi_normal_cholesky(mu, [[s, 0], [a, c - p]]);",
    "cut points": "2 ~ ordered_logistic(a, [p, c - p / 9]');",
    "cdf": "target += normal_lccdf(y | a, c - p);",
    "negated density": "target += -normal_lpdf(y[1] | a, c - p);",
    "density in a sum": "target += log_sum_exp(a, normal_lpdf(y[1] | a, c - p));",
    "log_mix": "target += log_mix(c * 0.5 + p / 9, a, s);",
    "log1m": "target += log1m(c * 0.5 + p / 9);",
    "lchoose": "target += lchoose(c + p, 3);",
    "NaN": "target += sqrt(c - p);",
    "NaN from data": "target += log(c - 0.5); a ~ normal(c, 1);",
    "conditional error": "if (c > 1) target += log1p(-1 - s); a ~ normal(c, 1);",
}
SPELLINGS = {
    "while": Case([LEVEL], "int k = c; while (k > 0) { target += a * k; k -= 2; }"),
    "division": Case([LEVEL], "a ~ normal(c %/% 2 + c % 3 + c / 2.0 + (c - 3) %/% 2, s);"),
    "break": Case([BITS], "for (n in 1:N) { if (z[n]) break; y[n] ~ normal(a, s); }"),
    "continue": Case([BITS], "for (n in 1:N) { if (z[n]) continue; y[n] ~ normal(a, s); }"),
    "overwritten": Case(
        [BIT], "real t = a; y[1] ~ normal(t, 1); t = v; y[2] ~ normal(t, 1); t *= s; target += t;"
    ),
    "no term": Case([BITS, LEVEL], "a ~ normal(z[2], 1);"),
    "truncation": Case([LEVEL], "y ~ normal(a, s) T[-c - 0.5, 2 + c]; events[1] ~ poisson(s) T[c, ];"),
    "truncated integer": Case([LEVEL], "c ~ poisson(s) T[1, 2];"),
    "bounded total": Case(
        [BITS], "a ~ normal(t, s);", transformed="real<lower=1, upper=2> t = sum(z) + p / 2;"
    ),
    "counts by index": Case(
        [BITS], "vector[2] t = mu; for (n in 1:N) t[z[n] + 1] += x[n]; t ~ normal(a, s);"
    ),
    "guarded index": Case([LEVEL], "vector[2] t = 2 * mu; if (c > 0 && c < 3) a ~ normal(t[c], s);"),
    "empty slice": Case([LEVEL], "vector[N] t = a * x; t[c + 1:] ~ normal(0, s); t[:c] ~ normal(1, s);"),
    "bounds by element": Case(
        [Integer("z", (3,), 0, 3, "lower=hit, upper=unit")], "y ~ normal(a * to_vector(z), s);"
    ),
    "bimodal count": Case([COUNT], "m ~ poisson(20 * p); 1 ~ bernoulli(m < 2 || m > 50 ? 0.9 : 1e-30);"),
    "count with a distant support": Case(
        [COUNT], "m ~ poisson(s); 0 ~ normal(m, 0.5); 1 ~ bernoulli(m > 34 ? p : 0);"
    ),
    "rejecting function": Case(
        [LEVEL], "a ~ normal(f(c), s);", 'real f(int k) { if (k == 2) reject("k"); return k * k; }'
    ),
}


@pytest.mark.parametrize("name", INVALID_CASES)
def test_invalid_values_have_probability_zero(name):
    rng = np.random.default_rng(1)
    probabilities = compare_with_enumeration(Case([LEVEL], INVALID_CASES[name]), create_data(rng), rng)[2]
    assert 0 < np.count_nonzero(probabilities) < 4


def test_native_engine_excludes_invalid_values():
    rng, names = np.random.default_rng(1), ("covariance", "Cholesky factor", "cut points", "cdf", "log_mix")
    case = Case([LEVEL], " ".join(INVALID_CASES[name] for name in (*names, "density in a sum")))
    assert compare_with_enumeration(case, create_data(rng), rng, "native")[2] is not None


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_equals_enumeration(name):
    rng = np.random.default_rng(1)
    assert compare_with_enumeration(SPELLINGS[name], create_data(rng), rng)[2] is not None


def create_model(statements, declaration="int<lower=1, upper=3> c;"):
    code = f"""functions {{ real get_element(vector v, int k) {{ return v[k]; }} }}
        parameters {{ real a; {declaration} }} model {{ {statements} }}"""
    return stanlite.Model.from_string(code, engine="autograd")


@pytest.mark.parametrize(
    "statements",
    [
        "target += cholesky_decompose([[a - c]])[1, 1];",
        "if (c > 1) target += acosh(a);",
        "target += c > 1 ? atanh(a) : 0;",
        "real t = a * c; target += gamma_p(t, 1);",
    ],
)
def test_function_with_no_total_version_is_refused(statements):
    with pytest.raises(stanlite.CompileError, match="may reject for only some of their values"):
        create_model(statements)


@pytest.mark.parametrize(
    "statements",
    [
        "vector[2] v = rep_vector(a, 2); target += v[c];",
        "vector[2] v; for (k in 1:2) v[k] = a; target += v[c];",
        "vector[2] v = [a, a]'; v[c] = 1; target += v[1];",
        "vector[3] v = rep_vector(a, 3); target += v[2:][c];",
        "vector[2] v = rep_vector(a, 2); target += sum(v[1:c]);",
        "vector[2] v = rep_vector(a, 2); target += sum(v[{1, c}]);",
        "target += get_element(rep_vector(a, 3), c - 1);",
        "vector[2] v; for (k in 1:3) v[k] = a * c; target += v[1];",
    ],
)
def test_index_out_of_range_is_an_error(statements):
    with pytest.raises(stanlite.FatalError, match="must be between 1 and"):
        create_model(statements).log_density([0.5])


def test_draw_near_the_limit_of_a_count_is_an_error():
    code = "parameters { real a; int<lower=0> m; } model { m ~ poisson(a); 3 ~ binomial(m, 0.0001); }"
    bound = stanlite.Model.from_string(code)._bound
    assert not bound.compute_outputs(np.array([[30_000.0]]), np.random.PCG64(0))[1]
    with pytest.raises(stanlite.FatalError, match="posterior may be truncated"):
        bound.compute_outputs(np.array([[70_000.0]]), np.random.PCG64(0))
