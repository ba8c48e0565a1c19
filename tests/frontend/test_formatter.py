"""Formatting preserves a program's semantics and comments, and is idempotent."""

import random

import pytest
from frontend.trees import PROGRAMS, TOUR, check_code, extract_comment_words, flatten_program, format_code

from stanlite.errors import Source
from stanlite.frontend.formatter import format_tree
from stanlite.frontend.lexer import tokenize_source
from stanlite.frontend.syntax import Literal
from stanlite.model import format_file


def assert_round_trip(code):
    text = format_code(code)
    assert flatten_program(check_code(text)) == flatten_program(check_code(code))
    assert extract_comment_words(text) == extract_comment_words(code)
    assert format_code(text) == text


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_formatting_preserves_programs(path):
    assert_round_trip(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_format_tree_preserves_programs(path):
    program = check_code(path.read_text(encoding="utf-8"))
    assert flatten_program(check_code(format_tree(program))) == flatten_program(program)


def test_format_tree_prints_nodes_without_source_text():
    program = check_code("transformed data { real x = 1; }")
    (declaration,) = program.transformed_data
    added = declaration._replace(name="y", value=Literal(declaration.span, float("inf")))
    assert format_tree(program._replace(generated_quantities=(added,))) == (
        "transformed data {\n  real x = 1;\n}\ngenerated quantities {\n  real y = 1e999;\n}\n"
    )


def test_output_layout():
    code = "#é\ndata{int N;real y[N];//seen\n}model{real a;\n\n\nfor(n in 1:N)if(n/2)a<-(y[n]*2)+1;else{}}"
    assert format_code(code).split("\n") == [
        "//é",
        "data {",
        "  int N;",
        "  array[N] real y; //seen",
        "}",
        "model {",
        "  real a;",
        "",
        "  for (n in 1:N) {",
        "    if (n %/% 2) {",
        "      a = (y[n] * 2) + 1;",
        "    } else {",
        "    }",
        "  }",
        "}",
        "",
    ]


def test_long_lines_are_broken():
    text = format_code("model { target += " + " + ".join(["normal_lpdf(1 | 2, 3)"] * 40) + "; }")
    assert max(map(len, text.split("\n"))) <= 100


@pytest.mark.parametrize("seed", range(20))
def test_comments_are_preserved_at_any_position(seed):
    rng = random.Random(seed)
    comment_templates = [" // line {}\n", " /* block {} */ ", "\n/* two\n   lines {} */\n", "\n\n# old {}\n"]
    tokens, _ = tokenize_source(Source("", TOUR))
    assert_round_trip(
        "".join(
            t.text + rng.choice(comment_templates).format(i) * (rng.random() < 0.03)
            for i, t in enumerate(tokens)
        )
    )


def test_random_operators_keep_their_grouping():
    rng = random.Random(1)
    binary = ["+", "-", "*", "/", "<", "==", "&&", "||", "^"]

    def generate_expression(depth):
        if not depth:
            return rng.choice(["1", "2", ".5"])
        a, b, c = (generate_expression(rng.randrange(depth)) for _ in range(3))
        text = rng.choice([f"{a} {rng.choice(binary)} {b}"] * 4 + [f"-{a}", f"!{a}", f"{a} ? {b} : {c}"])
        return rng.choice([text, f"({text})"])

    assert_round_trip("model {" + "".join(f"print({generate_expression(5)});" for _ in range(300)) + "}")


def test_reserved_data_name_is_kept_with_comment():
    text = format_code("data { real offset; }")
    assert text.startswith("// Stan now reserves 'offset'")
    assert "  real offset;" in text
    assert format_code(text) == text


def test_includes_are_expanded(tmp_path):
    (tmp_path / "part.stan").write_text("real y[2]; // last line")
    (tmp_path / "main.stan").write_text("data {\n#include part.stan\n}")
    assert format_file(tmp_path / "main.stan") == "data {\n  array[2] real y; // last line\n}\n"
