"""Every compile error has a program that triggers it. `$` marks the expected caret position."""

import re

import pytest
from frontend.trees import check_code

from stanlite.errors import CompileError


def wrap_in_model(code):
    return "data { int n; real x; vector[2] v; matrix[2, 2] m; } model { real y; " + code + " }"


def wrap_in_functions(code):
    return "functions { " + code + " }"


# The program, a part of the message, and a part of the hint.
ERROR_CASES = [
    (
        wrap_in_functions(
            "real s(array[] real x, int a, int b) { return 0; } matrix k() { return [[1]]; }"
            "real g(vector t) { return reduce_sum(s, {1.0}, 1); } real f(vector t, real a) { return g(t); }"
            "matrix c(real a) { return k(); }"
        )
        + "model { target += laplace_marginal($f, (1.0,), 1, c, (1.0,)); }",
        "cannot call 'reduce_sum'",
        "",
    ),
    # Characters
    ("$/* open", "comment is never closed", "*/"),
    (wrap_in_model('print($"open);'), "string is never closed", "same line"),
    (wrap_in_model("y = n $& n;"), "unexpected character '&'", "&&"),
    ("data { real a$.b; }", "unexpected character '.'", "only letters"),
    ("data { real $_a; }", "unexpected character '_'", "start with a letter"),
    ("data { real $σ; }", "unexpected character", "only ASCII"),  # noqa: RUF001
    ("data { real $\ufffd; }", "unexpected character", "UTF-8"),
    ("data { $@ }", "unexpected character '@'", "remove it"),
    ("$#include absent.stan", "cannot find the included file 'absent.stan'", "include_paths"),
    # Syntax
    ("$modle { }", "expected the name of a block", "'model'"),
    ("model { } $}", "expected the name of a block", "missing '{'"),
    ("data { int n$\n real x; }", "missing ';' after 'n'", "semicolon"),
    ("data ${ int n;\nmodel { }", "'{' is never closed", "line 2"),
    (wrap_in_model("y = exp$(x;"), "'(' is never closed", "add ')'"),
    ("data { real $for; }", "'for' is a reserved word", "another name"),
    ("data { real a, $int b; }", "'int' is a reserved word", "one type"),
    ("data { $vetor v; }", "'vetor' is not a type", "'vector'"),
    (wrap_in_model("y = $;"), "expected an expression, found ';'", ""),
    (wrap_in_model("target $= 1;"), "expected '(' or '+='", "target +="),
    (wrap_in_functions("real f(real$<lower=0> x);"), "expected", "no bounds"),
    (wrap_in_functions("real f(vector[$2] x);"), "expected", "no sizes"),
    (wrap_in_functions("real c $= 1;"), "expected '('", "transformed data"),
    (wrap_in_model("if (n $= 1) y = 1;"), "expected", "'=='"),
    (wrap_in_model("if (n) y = 1; y = 2; $else y = 3;"), "found 'else'", "braces"),
    (wrap_in_model("y = x *$* 2;"), "expected an expression", "'^'"),
    (wrap_in_model("y++$;"), "expected an expression", "+= 1"),
    (wrap_in_model("real f$(real z) { }"), "found '('", "'functions' block"),
    ("data { real<$lowr=0> x; }", "found 'lowr'", "'lower'"),
    ("data { real<lower=0 $x; }", "'>', ',' or an arithmetic operator", ""),
    ("model { } $model { }", "already a 'model' block", "merge"),
    ("model { } $data { }", "must come before 'model'", "the order is"),
    ("parameters { real a; $a ~ normal(0, 1); }", "holds only declarations", "'model'"),
    ("data { int n = $1; }", "cannot be given a value", "transformed data"),
    (wrap_in_functions("real f($simplex p);"), "constrained type 'simplex'", "'vector'"),
    ("data { $matrix[2] m; }", "'matrix' takes two sizes", "matrix[M, N]"),
    ("data { simplex<$lower=0>[2] p; }", "takes no bounds", "remove"),
    ("data { real<lower=0, $lower=1> x; }", "given twice", "remove"),
    ("data { real<lower=0, $offset=1> x; }", "without bounds", "remove"),
    ("data { array[2] real $x[3]; }", "both before and after", "array[...]"),
    (wrap_in_model("y = $2147483648;"), "at most 2147483647", ".0"),
    # Names and declarations
    ("data { real $true; }", "'true' is a reserved word", "another name"),
    ("data { real $x__; }", "end in '__'", "another name"),
    (wrap_in_functions("real $f_lupdf(real x) { return x; }"), "cannot end in '_lupdf'", "f_lpdf"),
    (wrap_in_model("real $x;"), "already declared", "<string>:1:20"),
    ("parameters { real sigma; } model { target += $sgima; }", "'sgima' is not declared", "'sigma'"),
    (wrap_in_model("y = $exp;"), "a function, not a variable", "exp(...)"),
    (wrap_in_model("y = $v(1);"), "a variable, not a function", "[...]"),
    ("transformed parameters { $int k; }", "parameters cannot be integers", "local variable"),
    (wrap_in_model("$real<lower=0> z;"), "local variable cannot have constraints", "plain 'real'"),
    ("generated quantities { int k; vector[$k] v; }", "cannot depend on 'k'", "transformed data"),
    ("transformed data { vector[$poisson_rng(1)] v; }", "cannot be random", "draw the size"),
    ("data { int<lower=$0.5> k; }", "'lower' must be int", "one number"),
    # Expressions
    (wrap_in_model("int k = $x;"), "must be int, but this is real", "to_int"),
    (wrap_in_model("row_vector[2] r = $v;"), "must be row_vector", "transpose"),
    (wrap_in_model("vector[2] w = $0;"), "must be vector", "rep_vector"),
    (wrap_in_model("vector[2] w = ${1.0, 2};"), "must be vector", "to_vector"),
    (wrap_in_model("array[2] real w = $v;"), "must be array[] real", "to_array_1d"),
    (wrap_in_model("y = $v;"), "must be real", "index"),
    (wrap_in_model("if ($v) y = 1;"), "a condition must be int", ""),
    (wrap_in_model("y = $n ? x : v;"), "two sides of '?:'", "same type"),
    (wrap_in_model("y = v[$x];"), "an index must be int", "to_int"),
    (wrap_in_model("y = $v[1, 1];"), "only one index", "declaration"),
    (wrap_in_model("y = $v.1;"), "only a tuple has members", "index"),
    (wrap_in_model("y = $(x, n).3;"), "no member 3", "1 to 2"),
    (wrap_in_model("print({x, $v});"), "cannot hold both", "tuple"),
    (wrap_in_model("print([$v]);"), "numbers or row vectors", "append_row"),
    (wrap_in_model("print($v * v);"), "cannot apply '*' to vector and vector", "'.*'"),
    (wrap_in_model("print(${1} + {2});"), "cannot apply '+'", "no arithmetic"),
    (wrap_in_model("print($v + m);"), "cannot apply '+'", "closest signatures"),
    # Calls
    (wrap_in_model("y = $log_sum_epx(v);"), "unknown function", "'log_sum_exp'"),
    (wrap_in_model("y = $normal(x, 0, 1);"), "unknown function", "it is a distribution"),
    (wrap_in_model("y = $normal_lpmf(n | 0, 1);"), "no '_lpmf' function", "normal_lpdf"),
    (
        wrap_in_model("y = $normal_lpdf(x | 0);"),
        "with (real, int)",
        "normal_lpdf(reals, reals, reals) -> real",
    ),
    (wrap_in_model("x ~ $nromal(0, 1);"), "unknown distribution", "'normal'"),
    (wrap_in_model("x ~ $normal_lpdf(0, 1);"), "unknown distribution", "leave out the suffix"),
    (wrap_in_model("$x ~ poisson(1);"), "with (real, int)", "ints"),
    (wrap_in_model("y = $pow(x | 2);"), "takes no '|'", "','"),
    (wrap_in_model("y = $normal_lpdf(x, 0, 1);"), "needs '|'", "normal_lpdf(y | ...)"),
    (wrap_in_model("y = $normal_rng(0, 1);"), "not allowed in the 'model' block", "generated quantities"),
    ("generated quantities { real y = $normal_lupdf(0 | 0, 1); }", "not allowed", "'model'"),
    ("generated quantities { real y = $target(); }", "'target()' is not allowed", "_lp"),
    ("transformed data { $target += 1; }", "'target +=' is not allowed", "'model'"),
    (wrap_in_functions("void f(real y) { $y ~ normal(0, 1); }"), "not allowed in the function 'f'", "'_lp'"),
    (wrap_in_model("$jacobian += 1;"), "'jacobian +=' is not allowed", "transformed parameters"),
    (wrap_in_functions("void f_lp() { } void g() { $f_lp(); }"), "'f_lp' is not allowed", "'_lp'"),
    (
        wrap_in_functions("void f_jacobian() { jacobian += 1; }") + "model { $f_jacobian(); }",
        "not allowed",
        "",
    ),
    (wrap_in_functions("void f() { }") + wrap_in_model("y = $f();"), "returns no value", "statement"),
    (
        wrap_in_functions("void f(int a, data real b) { }") + wrap_in_model("f(n, $y);"),
        "must be data",
        "local variables",
    ),
    (
        wrap_in_functions("void f(int a, real b) { } void f(real a, int b) { }") + wrap_in_model("$f(1, 1);"),
        "ambiguous",
        "f: int, real -> void",
    ),
    # Statements
    (wrap_in_model("$exp(x);"), "value of 'exp' is not used", "assign"),
    (wrap_in_model("$normal_lpdf(x | 0, 1);"), "is not used", "target +="),
    (wrap_in_model("$break;"), "not inside a loop", "remove"),
    (wrap_in_model("$return;"), "not inside a function", "'if'"),
    (wrap_in_model("for (i in $n) y = 1;"), "cannot loop over", "1:N"),
    (wrap_in_model("target += $1i;"), "cannot add complex", "real"),
    (wrap_in_model("$x = 1;"), "belongs to the 'data' block", "transformed data"),
    (wrap_in_model("for (i in 1:2) $i = 1;"), "the loop variable", "local variable"),
    (wrap_in_functions("void f(real a) { $a = 1; }"), "function's argument", "local variable"),
    (wrap_in_model("$exp(y) = 1;"), "cannot assign to this expression", "a variable"),
    (wrap_in_model("int k; $k += 0.5;"), "cannot apply '+=' to int and real", "gives real"),
    (wrap_in_model("real z; $(y, z, y) = (1, 2, 3);"), "assigned to twice", "separate"),
    (wrap_in_model("array[2] int k; k[$k[1]] = 1;"), "used in an index", "of its own"),
    (wrap_in_model("lp__ = $2 * lp__;"), "can only be added to", "target +="),
    (
        wrap_in_functions("real f_lpdf(real y) { return y; }") + wrap_in_model("x ~ f() T[$0, ];"),
        "cannot be truncated",
        "f_lccdf",
    ),
    # Functions
    (wrap_in_functions("real f() { $return; }"), "must return a value", "add"),
    (wrap_in_functions("void f() { $return 1; }"), "is void", "return;"),
    (wrap_in_functions("real $f(int a) { if (a) return 1; }"), "may end without returning", "every path"),
    (wrap_in_functions("real $f();"), "never defined", "define it"),
    (wrap_in_functions("void f(); void $f(); void f() { }"), "declared twice", "remove"),
    (wrap_in_functions("void f() { } void $f() { }"), "already defined", "must differ"),
    (wrap_in_functions("real $exp(real a) { return a; }"), "Stan already has", "rename"),
    (wrap_in_functions("int $log10(int a) { return a; }"), "Stan already has", "rename"),
    (wrap_in_functions("int $f_lpdf(real a) { return 1; }"), "must return real", "result"),
    (wrap_in_functions("real $f_lpdf(int a) { return 1; }"), "must hold reals", "_lpmf"),
    (wrap_in_functions("real $f_lpmf(real a) { return 1; }"), "must hold integers", "_lpdf"),
]


@pytest.mark.parametrize(("marked", "message", "hint"), ERROR_CASES, ids=[row[1] for row in ERROR_CASES])
def test_error_has_span_message_and_hint(marked, message, hint):
    with pytest.raises(CompileError, match=re.escape(message)) as caught:
        check_code(marked.replace("$", ""))
    assert caught.value.span.start == marked.index("$")
    assert hint in (caught.value.hint or "")


def get_error_message(code):
    with pytest.raises(CompileError) as caught:
        check_code(code)
    return str(caught.value)


def test_message_shows_source_line_with_carets():
    assert get_error_message("parameters { real sigma; }\nmodel {\n\tsgima ~ normal(0, 1);\n}") == (
        "<string>:3:2: 'sgima' is not declared\n"
        "  3 |     sgima ~ normal(0, 1);\n"
        "    |     ^^^^^\n"
        "hint: did you mean 'sigma'?"
    )


def test_long_line_is_truncated_around_carets():
    _, line, carets, _ = get_error_message(
        wrap_in_model("y = " + "x + " * 500 + "absent" + " + x" * 500 + ";")
    ).split("\n")
    assert len(line) < 250
    assert line[carets.index("^") : len(carets)] == "absent"


def test_message_omits_control_characters():
    assert "\x1b" not in get_error_message("data { /* \x1b[2J */ \x1b }")


def test_unused_parameter_warning():
    program = check_code("parameters { real a; real b; real<lower=a> c; } model { c ~ normal(0, 1); }")
    assert [str(notice) for notice in program.notices] == ["<string>:1:27: the parameter 'b' is never used"]


def test_empty_program_warning():
    assert [notice.message for notice in check_code("// nothing").notices] == ["the program is empty"]
