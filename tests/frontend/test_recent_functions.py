"""A program may define a function that was added to the library after Stan 2.39."""

import pytest
from frontend.trees import check_code, format_code

from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import Call, walk_tree

DATA = "data { int n; real x; vector[2] v; row_vector[2] r; matrix[2, 2] m; array[2] vector[2] a; }"


def is_user_defined(definition, statement):
    """Return whether the outermost call in `statement` resolves to `definition`."""
    program = check_code(f"functions {{ {definition} }} {DATA} model {{ {statement} }}")
    call = next(node for node in walk_tree(program.model) if isinstance(node, Call))
    return isinstance(call.callee, FunctionSignature)


@pytest.mark.parametrize(
    ("header", "statement"),
    [
        ("real solve_lyapunov(matrix a, matrix c)", "print(solve_lyapunov(m, m));"),
        ("real solve_lyapunov(complex_matrix a, complex_matrix c)", "print(solve_lyapunov(m, m));"),
        ("real student_t_qf(real p, real nu, real mu, real s)", "print(student_t_qf(x, 3, 0, 1));"),
        ("real poisson_binomial_lpmf(int n, vector p)", "n ~ poisson_binomial(v);"),
        ("real poisson_binomial_log(int n, vector p)", "n ~ poisson_binomial(v);"),
        ("real laplace_latent_solve(real x)", "print(laplace_latent_solve(x));"),
        ("real softmax(row_vector x)", "print(softmax(r));"),
        ("real to_matrix(array[] vector x)", "print(to_matrix(a));"),
    ],
)
def test_user_definition_takes_precedence(header, statement):
    assert is_user_defined(header + " { return 0; }", statement)


@pytest.mark.parametrize(
    ("header", "statement"),
    [
        ("real solve_lyapunov(real a, real c)", "print(solve_lyapunov(m, m));"),
        ("real softmax(complex_vector x)", "print(softmax(v));"),
    ],
)
def test_other_library_overloads_stay_visible(header, statement):
    assert not is_user_defined(header + " { return 0; }", statement)


def test_vector_predictor_of_normal_id_glm_is_one_column():
    text = format_code(f"{DATA} model {{ v ~ normal_id_glm(v + 1, x, [2]', 1); }}")
    assert "normal_id_glm(to_matrix(v + 1), x, [2]', 1)" in text
    assert format_code(text) == text
