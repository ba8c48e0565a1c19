"""Each kind of structure is summed exactly, at a cost that is linear in its size, or is refused."""

import numpy as np
import pytest
from marginalization.enumeration import Case, Integer, compare_with_enumeration, create_data, list_assignments
from scipy import stats

import stanlite

BITS, STATES = Integer("z", (4,), 0, 1), Integer("z", (4,), 1, 2)
CHANGE = Integer("c", (), 1, 6)
COUNT = Integer("m", (), 0, 70, "lower=0")

# In these programs, the integers may be declared with N in place of their sizes.
LINEAR_CASES = {
    "vectorized mixture": Case([STATES], "z ~ categorical(w[1]); y ~ normal(mu[z], s);"),
    "shared indicators": Case([BITS], "z ~ bernoulli(0.3); hit ~ bernoulli(p * to_vector(z[unit]));"),
    "transformed parameter": Case(
        [BITS],
        "y ~ normal(eta, scale);",
        transformed="vector[N] eta = a * x; vector<lower=0>[N] scale;"
        " for (n in 1:N) { real shift = mu[1] * x[n]; eta[n] += z[n] * shift; scale[n] = z[n] ? s : 2 * s; }",
    ),
    "accumulated function": Case(
        [STATES],
        "y ~ rows(z, mu);",
        "real rows_lpdf(vector v, array[] int k, vector m) {"
        " real t = 0; for (i in 1:size(k)) t = t + normal_lupdf(v[i] | m[k[i]], 2); return t; }",
    ),
    "vector of terms": Case(
        [STATES], "vector[N] t; for (n in 1:N) t[n] = normal_lpdf(y[n] | mu[z[n]], s); target += sum(t);"
    ),
    "ragged segments": Case(
        [STATES],
        "int start = 1; for (n in 1:N) { segment(y, start, hit[n]) ~ normal(mu[z[n]], s); start += hit[n]; }",
    ),
    "continuous recurrence": Case(
        [BITS], "real level = 0; for (n in 1:N) { level = p * level + x[n]; y[n] ~ normal(level + z[n], s); }"
    ),
    "row of a matrix": Case(
        [BITS], "matrix[N, 2] m; for (n in 1:N) for (j in 1:2) m[n, j] = j * a * z[n]; y ~ normal(m * mu, s);"
    ),
    "multivariate": Case(
        [STATES],
        "for (n in 1:N) [x[n], y[n]]' ~ multi_normal(w[z[n]], diag_matrix(rep_vector(s * z[n], 2)));",
    ),
    "chain": Case([STATES], "for (n in 2:N) z[n] ~ categorical(w[z[n - 1]]); y ~ normal(mu[z], s);"),
    "vectorized chain": Case([BITS], "z[2:] ~ bernoulli_logit(a + s * to_vector(z[:N - 1]) + x[2:]);"),
    "chain through a local": Case(
        [STATES],
        "int last = 1; for (n in 1:N) { z[n] ~ categorical(w[last]); last = z[n]; y[n] ~ normal(last, s); }",
    ),
    "second-order chain": Case(
        [BITS], "for (n in 3:N) z[n] ~ bernoulli_logit(a * z[n - 1] - s * z[n - 2] + x[n]);"
    ),
    "global switch": Case([BITS, Integer("v", (), 0, 1)], "y ~ normal(a * to_vector(z) + v * x, s);"),
    "change point": Case([CHANGE], "for (n in 1:N) y[n] ~ normal(n < c ? a : mu[1], s);"),
    "change point by step": Case([CHANGE], "for (n in 1:N) y[n] ~ normal(a + step(n - c) * mu[1], s);"),
    "change point by loops": Case(
        [CHANGE._replace(upper=4)],
        "for (n in 1:c) y[n] ~ normal(a, s); for (n in c + 1:N) y[n] ~ normal(0, s);",
    ),
    "change point by slices": Case(
        [CHANGE._replace(upper=4)], "head(y, c) ~ normal(a, s); y[c + 1:N] ~ normal(x[c + 1:], s);"
    ),
    "change point in a local": Case(
        [CHANGE], "vector[N] m; for (n in 1:N) { if (n >= c) m[n] = a; else m[n] = p; } y ~ normal(m, s);"
    ),
}
OTHER_CASES = {
    "two change points": Case(
        [CHANGE, Integer("d", (), 1, 6, "lower=c, upper=6")],
        "for (n in 1:N) y[n] ~ normal(n < c ? a : n < d ? p : mu[1], s);",
    ),
    "change point on a grid": Case(
        [Integer("c", (), 1, 24)], "for (n in 1:N) y[n] ~ normal(x[n] < 0.1 * c - 1 ? a : p, s);"
    ),
    "invalid scale": Case([BITS], "for (n in 1:N) y[n] ~ normal(a, z[n] - p) T[-9, ];"),
    "invalid scale without real parameters": Case([BITS], "for (n in 1:N) y[n] ~ normal(0, z[n]) T[-9, ];"),
    "variable selection": Case([BITS], "a ~ normal(dot_product(to_vector(z), x), s); sum(z) ~ poisson(p);"),
    "count": Case([COUNT], "m ~ poisson(20 * p); events ~ binomial(m, p / 9);"),
    "count with removals": Case([COUNT], "m ~ neg_binomial_2(s, 5); events[1] ~ binomial(m - 40, p);"),
    "count in a probability": Case([COUNT], "m ~ poisson_log(a); hit ~ bernoulli(1 - (1 - p) ^ m);"),
    "zero-inflated count": Case(
        [COUNT._replace(upper=30), Integer("v", (), 0, 1)],
        "v ~ bernoulli(p); m ~ poisson(v * s); 0 ~ binomial(m, p);",
    ),
}
CASES = LINEAR_CASES | OTHER_CASES


@pytest.mark.parametrize("name", CASES)
def test_density_and_gradient_equal_enumeration(name):
    rng = np.random.default_rng(1)
    assert compare_with_enumeration(CASES[name], create_data(rng, 4), rng)[2] is not None


@pytest.mark.parametrize(
    "name",
    [
        "shared indicators",
        "second-order chain",
        "two change points",
        "count with removals",
        "zero-inflated count",
    ],
)
def test_native_draws_have_the_enumerated_distribution(name):
    rng, case, draw_count = np.random.default_rng(2), CASES[name], 20_000
    model, point, probabilities = compare_with_enumeration(case, create_data(rng, 4), rng, "native")
    draws, failures = model._bound.compute_outputs(np.tile(point, (draw_count, 1)), np.random.PCG64(3))
    assert not failures
    for assignment, probability in zip(list_assignments(case.integers), probabilities):
        matches = [
            (draws[key] == value).reshape(draw_count, -1).all(axis=1) for key, value in assignment.items()
        ]
        assert stats.binomtest(np.all(matches, axis=0).sum(), draw_count, probability).pvalue > 1e-5


def count_planned_numbers(case, row_count):
    integers = [
        item._replace(shape=(row_count,))
        if item.shape
        else item._replace(upper=row_count)
        if item.name == "c"
        else item
        for item in case.integers
    ]
    data = create_data(np.random.default_rng(0), row_count)
    model = stanlite.Model.from_string(
        case._replace(integers=integers).format_program(), data, engine="autograd"
    )
    return sum(values.size for values in model._bound._data_values.values())


@pytest.mark.parametrize("name", LINEAR_CASES)
def test_circuit_is_linear_in_the_rows(name):
    small, large = (count_planned_numbers(CASES[name], row_count) for row_count in (40, 400))
    assert large <= 12 * small


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_hessian_equals_differences_of_gradients(engine):
    rng = np.random.default_rng(4)
    case = Case([BITS], "for (n in 2:N) z[n] ~ bernoulli(p * z[n - 1]); y ~ normal(a * to_vector(z), s);")
    model, point, _ = compare_with_enumeration(case, create_data(rng, 4), rng, engine)
    differences = [
        (model.log_density_gradient(point + step)[1] - model.log_density_gradient(point - step)[1]) / 2e-5
        for step in 1e-5 * np.eye(len(point))
    ]
    np.testing.assert_allclose(model.log_density_hessian(point)[2], differences, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_logarithm_of_a_zero_product_has_a_gradient(engine):
    code = """parameters { real a; array[2] int<lower=0, upper=1> z; }
        model { for (n in 1:2) (n - 1) ~ poisson_log(log(z[n] * a)); }"""
    value, gradient = stanlite.Model.from_string(code, engine=engine).log_density_gradient([2.0])
    expected = [np.log((1 + np.exp(-2)) * 2 * np.exp(-2)), -1 / (np.exp(2) + 1) + 1 / 2 - 1]
    np.testing.assert_allclose([value, *gradient], expected, rtol=1e-12)


def test_large_count_has_the_thinned_poisson_density():
    code = "parameters { real a; int<lower=0> m; } model { m ~ poisson(a); 30 ~ binomial(m, 0.05); }"
    value, gradient = stanlite.Model.from_string(code, engine="autograd").log_density_gradient([500.0])
    np.testing.assert_allclose([value, *gradient], [stats.poisson.logpmf(30, 25), 30 / 500 - 0.05], rtol=1e-9)


@pytest.mark.parametrize(
    ("declarations", "statements", "message"),
    [
        (
            "array[40] int<lower=0, upper=1> z;",
            "a ~ normal(sum(z), 1);",
            r":2:.*40 coupled .*about 10\^12 terms",
        ),
        (
            "array[30] int<lower=0, upper=1> z;",
            "for (i in 1:30) for (j in 1:30) target += a * z[i] * z[j];",
            r":2:.*30 coupled .*1,073,741,824 terms",
        ),
        ("int z;", "z ~ poisson(3);", "'z' has no lower bound"),
        ("int<lower=0> z;", "z ~ poisson(3); target += a * z * z;", ":2:.*tail of its sum"),
        ("int<lower=0> z;", "1 ~ binomial(z, 0.5);", "no Poisson or negative binomial"),
        ("array[2] int<lower=0> z;", "z[1] ~ poisson(3); z[2] ~ poisson(z[1]);", "several integers without"),
        ("int<lower=0, upper=1> z; real<lower=z> b;", "", "constraint of 'b'"),
        ("int<lower=0, upper=1> z;", "a ~ normal(z, 1); target += target();", r"target\(\)"),
        ("array[2] int<lower=0, upper=1> z;", "a ~ normal(z[3], 1);", "index 3 of 'z'"),
        ("int<lower=0, upper=1> z;", "2 ~ binomial(z, 0.5);", "every value of z has probability 0"),
    ],
)
def test_refusal_names_the_cause(declarations, statements, message):
    with pytest.raises(stanlite.StanliteError, match=message):
        stanlite.Model.from_string(
            f"parameters {{ real a; {declarations} }}\nmodel {{ {statements} }}", engine="autograd"
        )


def test_unequal_sizes_are_an_error():
    code = "parameters { vector[3] a; array[2] int<lower=0, upper=1> z; } model { z ~ bernoulli_logit(a); }"
    with pytest.raises(stanlite.StanliteError, match="sizes do not match"):
        stanlite.Model.from_string(code, engine="autograd").log_density(np.zeros(3))
