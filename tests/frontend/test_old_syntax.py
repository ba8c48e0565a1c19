"""Each removed construct is equivalent to its current syntax, and is formatted as that."""

import math

import pytest
from frontend.trees import check_code, flatten_program, format_code

from stanlite import Model


def make_program(code):
    return "data { int n; real x; vector[2] v; } model { real y; " + code + " }"


def make_density_program(suffix, outcome, code):
    return f"functions {{ real foo{suffix}({outcome} y, real a) {{ return -y * a; }} }}" + make_program(code)


PAIRS = [
    ("data { real y[2]; vector[3] b[4, 5]; }", "data { array[2] real y; array[4, 5] vector[3] b; }"),
    ("data { int<lower=0> a[2], b; }", "data { array[2] int<lower=0> a; int<lower=0> b; }"),
    ("# note\nmodel { }", "// note\nmodel { }"),
    (
        "functions { real[] f(real[] x, int[,] n) { return x; } }",
        "functions { array[] real f(array[] real x, array[,] int n) { return x; } }",
    ),
    (
        make_density_program("_log", "real", "x ~ foo(2);"),
        make_density_program("_lpdf", "real", "x ~ foo(2);"),
    ),
    (
        make_density_program("_log", "int", "n ~ foo(2); y = foo_log(n, 1);"),
        make_density_program("_lpmf", "int", "n ~ foo(2); y = foo_lpmf(n | 1);"),
    ),
    (
        make_density_program("_jacobian", "real", "target += foo_jacobian(x, 1);"),
        make_density_program("_jacobian_", "real", "target += foo_jacobian_(x, 1);"),
    ),
] + [
    (make_program(old), make_program(new))
    for old, new in [
        ("y <- x;", "y = x;"),
        ("y<-x<-1;", "y = x < -1;"),
        ("increment_log_prob(v);", "target += v;"),
        ("y = normal_log(x, 0, 1);", "y = normal_lpdf(x | 0, 1);"),
        ("y = poisson_log(n, x);", "y = poisson_lpmf(n | x);"),
        ("y = poisson_log_log(n, x);", "y = poisson_log_lpmf(n | x);"),
        ("y = normal_cdf(x, 0, 1);", "y = normal_cdf(x | 0, 1);"),
        ("y = normal_cdf_log(x, 0, 1);", "y = normal_lcdf(x | 0, 1);"),
        ("y = normal_ccdf_log(x, 0, 1);", "y = normal_lccdf(x | 0, 1);"),
        ("y = fabs(x);", "y = abs(x);"),
        ("y = fabs(n) / 2;", "y = abs(1.0 * n) / 2;"),
        ("print(cov_exp_quad({x}, x, x));", "print(gp_exp_quad_cov({x}, x, x));"),
        ("y = 2 * if_else(n, x, y);", "y = 2 * (n ? x : y);"),
        ("y = get_lp();", "y = target();"),
        ("lp__ <- lp__ - x + y;", "target += -x + y;"),
        ("y = multiply_log(x, y);", "y = lmultiply(x, y);"),
        ("y = binomial_coefficient_log(x, y);", "y = lchoose(x, y);"),
        ("matrix[2, 2] a; a[:][1] = v;", "matrix[2, 2] a; a[:, 1] = v;"),
        ("if (x && !y) y = 1;", "if (x != 0 && !(y != 0)) y = 1;"),
        ("while (x) break;", "while (x != 0) break;"),
    ]
]


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_old_syntax_equals_current_syntax(old, new):
    assert flatten_program(check_code(old)) == flatten_program(check_code(new))
    assert flatten_program(check_code(format_code(old))) == flatten_program(check_code(new))
    assert len(check_code(old).notices) == 1
    assert not check_code(new).notices
    assert not check_code(format_code(old)).notices


def test_old_syntax_uses_share_one_warning():
    (notice,) = check_code(make_program("\n" + "y <- fabs(x); # why\n increment_log_prob(y);\n" * 50)).notices
    assert notice.span.line == 2
    assert len(notice.message) < 120


@pytest.mark.parametrize("word", ["array", "offset", "multiplier", "lower", "upper", "jacobian", "profile"])
def test_later_keywords_are_valid_identifiers(word):
    code = "model { real@[2]; @[1] <- 1; @[2] = @[1]; @ ~ normal(0, 1); }".replace("real@", "real @")
    assert flatten_program(check_code(format_code(code.replace("@", word)))) == flatten_program(
        check_code(code.replace("@", word + "_"))
    )


def test_old_program_log_density():
    code = """
    data { int n; real offset[2]; }
    parameters { real<lower=0> upper; }
    model {
      increment_log_prob(fabs(n) / 2 + n / 2 + if_else(n < 0, 1, 0) / 2);  # 1.5 - 1 + 0.5
      if (not_a_number()) lp__ <- lp__ + normal_log(offset, 0, upper);
    }"""
    model = Model.from_string(code, {"n": -3, "offset": [1, 2]}, engine="autograd")
    assert model.log_density([0.0]) == pytest.approx(1 - 2.5 - math.log(2 * math.pi))
    assert model.constrain([0.0]) == {"upper": 1}
