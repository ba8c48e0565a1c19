"""Algebraic solvers, integrals, `reduce_sum` and `map_rect`, against closed forms."""

import mpmath
import pytest
from library.solvers.closed_forms import assert_matches_formula, build_model, parametrize_engines
from mpmath import beta, erf, exp, gamma, lambertw, pi, sqrt

from stanlite import DomainError

SYSTEM = """
vector f(vector y, vector p) { return [y[1] * exp(y[1]) - p[1], atan(y[2] - p[2] * y[1])]'; }
vector old(vector y, vector p, array[] real x_r, array[] int x_i) { return f(y, p); }"""


def compute_root(a, b):
    return b * lambertw(a).real


@parametrize_engines
def test_root_derivatives_with_distant_initial_guess(engine):
    model = build_model(SYSTEM, "solve_newton(f, [3, 20]', p)[2]", 2, engine)
    assert_matches_formula(model, compute_root, [2, 0.7], 1e-12, (1, 2, 3))


@pytest.mark.parametrize(
    "call", ["solve_powell_tol(f, [0, 0]', 1e-10, 1e-6, 100, p)", "algebra_solver(old, p, p, x_r, x_i)"]
)
def test_root_finder_variants(call):
    assert_matches_formula(build_model(SYSTEM, f"{call}[2]", 2, "native"), compute_root, [2, 0.7], 1e-12)


@parametrize_engines
def test_system_without_root_is_rejected(engine):
    model = build_model(
        "vector f(vector y, real c) { return y .* y + c; }", "solve_powell(f, [2]', p[1])[1]", 1, engine
    )
    with pytest.raises(DomainError, match="no root was found"):
        model.log_density([1])
    assert model.constrain([0])["value"] == pytest.approx(0, abs=1e-8)


def build_integral_model(body, limits, engine):
    functions = (
        f"real f(real x, real xc, array[] real q, array[] real x_r, array[] int x_i) {{ return {body}; }}"
    )
    return build_model(functions, f"integrate_1d(f, {limits}, to_array_1d(p), x_r, x_i)", 2, engine)


POSITIVE_INFINITY, NEGATIVE_INFINITY = "positive_infinity()", "negative_infinity()"


@parametrize_engines
@pytest.mark.parametrize(
    ("body", "limits", "formula", "orders"),
    [
        ("exp(q[1] * x)", "-p[1], p[2]", lambda a, b: (exp(a * b) - exp(-a * a)) / a, (1, 2, 3)),
        ("x^(q[1] - 1) * exp(-q[2] * x)", f"0, {POSITIVE_INFINITY}", lambda a, b: gamma(a) / b**a, (1,)),
        (
            "x^4 * exp(-q[1] * x^2) * q[2]",
            f"{NEGATIVE_INFINITY}, {POSITIVE_INFINITY}",
            lambda a, b: 0.75 * b * sqrt(pi / a**5),
            (1,),
        ),
        (
            "exp(-q[1] * x^2)",
            f"{NEGATIVE_INFINITY}, p[2]",
            lambda a, b: sqrt(pi / a) * (1 + erf(sqrt(a) * b)) / 2,
            (1,),
        ),
        ("x^(q[1] - 1) * (x > 0.5 ? xc : 1 - x)^(q[2] - 1)", "0, 1", beta, (1,)),
    ],
)
def test_integrals_match_closed_forms(body, limits, formula, orders, engine):
    assert_matches_formula(build_integral_model(body, limits, engine), formula, [0.6, 0.3], 1e-10, orders)


@pytest.mark.parametrize("peak", [[20.455, 0.261], [20.484, 0.312], [31.446, 0.461]])
def test_narrow_peak_on_infinite_interval(peak):
    model = build_integral_model(
        "exp(-x) + exp(normal_lpdf(x | q[1], q[2]))", f"0, {POSITIVE_INFINITY}", "native"
    )
    assert model.log_density(peak) == pytest.approx(2.0, rel=1e-7)


@parametrize_engines
def test_zero_and_divergent_integrals(engine):
    model = build_integral_model("q[1] / x", "p[2], 1", engine)
    assert_matches_formula(model, lambda a, b: -a * mpmath.log(b), [0, 0.5], 1e-10)
    assert_matches_formula(model, lambda a, b: -a * mpmath.log(b), [2, 1], 1e-10)
    for point, message in [([1, 2], "at most the upper limit"), ([1, 0], "estimated error")]:
        with pytest.raises(DomainError, match=message):
            model.log_density(point)


@parametrize_engines
def test_reduce_sum_of_density_and_of_empty_array(engine):
    functions = """real part_lpdf(array[] real y, int first, int last, vector mu) {
        return normal_lupdf(y | mu[first:last], 2); }"""
    calls = "reduce_sum(part_lpdf, {1.0, 2.0}, 1, p) + reduce_sum_static(part_lpdf, x_r, 1, p)"

    def compute_expected(a, b):
        return -((1 - a) ** 2 + (2 - b) ** 2) / 8 - mpmath.log(8 * pi)

    assert_matches_formula(build_model(functions, calls, 2, engine), compute_expected, [0.3, 0.4], 1e-13)


@parametrize_engines
def test_map_rect_concatenates_results_of_any_size(engine):
    functions = """vector f(vector shared, vector own, array[] real x_r, array[] int x_i) {
        return rep_vector(shared[1] * own[1] * x_r[1], x_i[1]); }"""
    jobs = "map_rect(f, p[1:1], {p[2:2], p[1:1], p[2:2]}, {{2.0}, {3.0}, {5.0}}, {{1}, {9}, {0}})"
    model = build_model(functions, f"dot_product({jobs}, cumulative_sum(rep_vector(1, 10)))", 2, engine)
    assert_matches_formula(
        model, lambda a, b: 2 * a * b + 3 * a * a * sum(range(2, 11)), [0.3, 0.4], 1e-13, (1, 2)
    )


def test_integral_takes_the_minimum_number_of_levels_despite_a_lower_limit():
    functions = "real f(real x, real xc, real rate) { return exp(rate * x); }"
    model = build_model(
        functions, "integrate_1d_double_exponential_tol(f, 0, 1, 1e-8, 0, 1, p[1])", 1, "native"
    )
    assert_matches_formula(model, lambda a: mpmath.expm1(a) / a, [0.6], 1e-10)
