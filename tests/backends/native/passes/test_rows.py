"""Compressed and parallelised row loops agree with the unoptimised loop."""

from fractions import Fraction

import numpy as np
import pytest

from stanlite import Model
from stanlite.backends import native
from stanlite.backends.native.runtime.compress_rows import TableLayout, compress_rows
from stanlite.density.interface import evaluate_density
from stanlite.dsl import INF, check_or_reject, exp, log, log1p, sum_over_indices
from stanlite.errors import DomainError

DIMENSION = 20


def normal_lpdf(y, mu, sigma):
    check_or_reject(abs(mu) < INF, "mu is ", mu)
    z = (y - mu) * (1.0 / sigma)
    return -0.5 * (z * z) - log(sigma)


def add_regression(b, target, X, y, g):
    for n in range(len(y)):
        target += normal_lpdf(
            y[n], b[0] + sum_over_indices(lambda k, n=n: X[n, k] * b[1 + k], (X.shape[1],)), exp(b[19])
        )


def add_group_coefficients(b, target, X, y, g):
    for n in range(len(y)):
        target += normal_lpdf(y[n], b[g[n]] + b[8 + g[n]] * X[n, 0] + b[16] * X[n, 1] * X[n, 2], exp(b[19]))


def add_group_scales(b, target, X, y, g):
    for n in range(len(y)):
        target += normal_lpdf(y[n], b[16] + b[17] * X[n, 0], exp(b[g[n]]))


def add_known_scales(b, target, X, y, g):
    for n in range(len(y)):
        target += normal_lpdf(
            y[n], sum_over_indices(lambda k, n=n: X[n, k] * b[k], (X.shape[1],)) - b[9], exp(X[n, 3])
        )


def branch_on_data(b, target, X, y, g):
    for n in range(len(y)):
        if X[n, 0] > 0.0:
            target += normal_lpdf(y[n], b[0] + b[1] * X[n, 1], exp(b[19]))
        else:
            target += normal_lpdf(y[n], b[2] * X[n, 2], exp(b[18]))


def add_repeated_logistic(b, target, X, y, g):
    for n in range(len(y)):
        target += -log1p(exp(b[g[n]] * (1.0 if y[n] > 0.0 else -1.0)))


def add_nonlinear_terms(b, target, X, y, g):
    for n in range(len(y)):
        target += normal_lpdf(y[n], b[g[n]] * exp(b[10] * X[n, 0]), exp(b[19])) + log(
            1.0 + b[0] * b[0] * exp(y[n])
        )


COMPRESSIBLE = [
    add_regression,
    add_group_coefficients,
    add_group_scales,
    add_known_scales,
    branch_on_data,
    add_repeated_logistic,
]


def make_data(rows):
    rng = np.random.default_rng(rows)
    g = np.minimum(rng.geometric(0.5, rows) - 1, 7)  # the last groups have few rows, or none
    return rng.normal(size=(rows, 14)), rng.normal(size=rows), g


def draw_point(seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, DIMENSION)


@pytest.mark.parametrize("function", [*COMPRESSIBLE, add_nonlinear_terms])
@pytest.mark.parametrize("rows", [33, 3000])
def test_compressed_loop_agrees_with_unoptimized_loop(function, rows):
    data = make_data(rows)
    unoptimized, optimized = (
        native.NativeDensity(function, DIMENSION, *data, optimize=on) for on in (False, True)
    )
    (value, gradient), (optimized_value, optimized_gradient) = (
        evaluate_density(d.create_evaluator(), draw_point()) for d in (unoptimized, optimized)
    )
    assert optimized_value == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(optimized_gradient, gradient, atol=1e-12 * abs(gradient).max())


@pytest.mark.parametrize("function", COMPRESSIBLE)
def test_cost_does_not_grow_with_the_rows(function):
    few, many = (native.NativeDensity(function, DIMENSION, *make_data(rows)).cost for rows in (2000, 20_000))
    assert many < 1.2 * few


def test_compression_is_accurate_on_uncentred_collinear_data():
    X, y, g = make_data(200)
    X = 1e8 + X[:, :1] + 1e-6 * X[:, :3]
    b = np.zeros(DIMENSION)
    b[:4] = -1e8, 2.0, -3.0, 2.0
    y += X @ b[1:4] + b[0]
    residuals = [
        Fraction(y[n])
        - Fraction(b[0])
        - sum(map(Fraction.__mul__, map(Fraction, X[n]), map(Fraction, b[1:4])))
        for n in range(200)
    ]
    value, _ = evaluate_density(
        native.NativeDensity(add_regression, DIMENSION, X, y, g).create_evaluator(), b
    )
    assert value == pytest.approx(float(-sum(r * r for r in residuals) / 2), abs=200 * 7e8 * 2.0**-53)


@pytest.mark.parametrize("function", [add_regression, add_group_coefficients])
def test_values_that_are_not_finite_keep_their_effect(function):
    X, y, g = make_data(100)
    y[17] = np.inf
    assert (
        evaluate_density(native.NativeDensity(function, DIMENSION, X, y, g).create_evaluator(), draw_point())[
            0
        ]
        == -np.inf
    )
    X[50, 0], y[17] = np.nan, 0.0
    with pytest.raises(DomainError, match="mu is nan"):
        evaluate_density(native.NativeDensity(function, DIMENSION, X, y, g).create_evaluator(), draw_point())


@pytest.mark.parametrize("seed", range(30))
def test_compress_rows_preserves_weights_and_sums_of_squares(seed):
    rng = np.random.default_rng(seed)
    layout, rows = TableLayout(*rng.integers([1, 0, 0, 0], [3, 2, 4, 4]).tolist()), int(rng.integers(20, 200))
    table = rng.integers(0, 3, (1 + sum(layout), rows)) * rng.choice([0.0, 1.0, 1e6], (1 + sum(layout), 1))
    table[0], keys = 1.0, table[1 : 1 + layout.keys].view(np.int64)
    keys[: layout.integer_keys] = rng.integers(-2, 3, (layout.integer_keys, rows)) << 30 * (seed % 3)
    shared = rng.normal(size=layout.shared_features)

    def compute_sums(count):
        """Each key has its own term and its own local coefficients."""
        key_coefficients = np.array(
            [np.random.default_rng(key.view(np.uint64)).normal(size=4) for key in keys.T[:count]]
        )
        coefficients = np.hstack(
            [key_coefficients[:, 1 : 1 + layout.local_features], np.tile(shared, (count, 1))]
        )
        forms = (table[1 + layout.keys :, :count].T * coefficients).sum(axis=1)
        return table[0, :count] @ key_coefficients[:, 0], forms @ forms

    before = compute_sums(rows)
    np.testing.assert_allclose(compute_sums(compress_rows(table, layout)), before, rtol=1e-11, atol=1e-11)


def test_threaded_gradient_is_bit_identical():
    data = make_data(100_000)
    density = native.NativeDensity(add_nonlinear_terms, DIMENSION, *data)
    assert "run_worker" in density._code.metadata.exports
    serial, threaded = density.create_evaluator(), density.create_evaluator(threads=3)
    unoptimized = evaluate_density(
        native.NativeDensity(add_nonlinear_terms, DIMENSION, *data, optimize=False).create_evaluator(),
        draw_point(),
    )
    np.testing.assert_allclose(evaluate_density(serial, draw_point())[1], unoptimized[1], rtol=1e-10)
    for seed in range(30):
        np.testing.assert_equal(
            evaluate_density(threaded, draw_point(seed)), evaluate_density(serial, draw_point(seed))
        )


def test_error_in_parallel_loop_keeps_its_message():
    X, y, g = make_data(100_000)
    X[77_777, 0] = 1e6
    threaded = native.NativeDensity(add_nonlinear_terms, DIMENSION, X, y, g).create_evaluator(threads=3)
    for _ in range(10):
        with pytest.raises(DomainError, match="mu is inf"):
            evaluate_density(threaded, np.ones(DIMENSION))


@pytest.mark.parametrize("term", ["c[g[n]] * square(w[n])", "s * square(w[n])", "-square(w[n]) / s"])
def test_static_square_is_counted_for_every_row(term):
    g = np.arange(70) % 3 + 1
    code = f"""data {{ array[70] int g; vector[70] w; }} parameters {{ vector[3] c; real s; }}
        model {{ for (n in 1:70) target += {term}; }}"""
    actual = Model.from_string(code, {"g": g, "w": g}).log_density([1, 1, 1, 1])
    assert abs(actual) == pytest.approx((g**2).sum())


@pytest.mark.parametrize("rows", [512, 700])
def test_tall_product_keeps_few_copies_of_its_data(rows):
    rng = np.random.default_rng(rows)
    X, B = rng.normal(size=(rows, 40)), rng.normal(size=(40, 60)) / 9
    text = "data { int N; matrix[N, 40] X; } parameters { matrix[40, 60] B; } model { target += sin(X * B); }"
    model = Model.from_string(text, {"X": X})
    value, gradient = model.log_density_gradient(B.ravel("F"))
    assert value == pytest.approx(np.sin(X @ B).sum())
    assert gradient == pytest.approx((X.T @ np.cos(X @ B)).ravel("F"))
    assert sum(map(len, model._bound.density._bind_workspace.chunks)) < 6 * X.nbytes
