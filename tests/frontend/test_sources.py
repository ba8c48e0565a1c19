"""Encodings, includes, limits on size and nesting, and mutated programs."""

import random

import pytest
from frontend.trees import TOUR, check_code, flatten_program, format_code

from stanlite import Model
from stanlite.errors import CompileError, Source
from stanlite.frontend import check_source
from stanlite.frontend.lexer import MAX_CHARACTERS, read_source, tokenize_source
from stanlite.library import OVERLOADS


def check_file(path, *args):
    return check_source(read_source(path), *args)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(tmp_path, encoding, newline):
    path = tmp_path / "modèle un.stan"
    path.write_text("// naïve café\n" + TOUR, encoding=encoding, newline=newline)
    program = check_file(path, OVERLOADS)
    assert flatten_program(program) == flatten_program(check_code(TOUR))
    assert program.blocks["functions"].line == 3


def test_byte_order_mark_and_carriage_returns_in_string():
    assert flatten_program(check_code(TOUR.replace("\n", "\r\n"))) == flatten_program(check_code(TOUR))
    assert Model.from_string("\ufeffparameters {\r\n  real x;\r\n}").dimension == 1


@pytest.mark.parametrize("name", ["absent.stan", "."])
def test_unreadable_file_is_rejected(tmp_path, name):
    with pytest.raises(CompileError, match="cannot read"):
        check_file(tmp_path / name, OVERLOADS)


@pytest.mark.parametrize("spelling", ["part.stan", '"part.stan"', "<part.stan>"])
def test_error_span_names_included_file(tmp_path, spelling):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/part.stan").write_text("\nvector[absent] v;")
    (tmp_path / "main.stan").write_text(f"data {{\n#include {spelling}\n}}")
    with pytest.raises(CompileError, match=r"part\.stan:2:8: 'absent' is not declared"):
        check_file(tmp_path / "main.stan", OVERLOADS, [tmp_path / "lib"])


@pytest.mark.parametrize("suffix", ["", " // comment", " /* comment */", "\r"])
@pytest.mark.parametrize("template", [" {}", ' "{}"', " <{}>", "\n\t{}", '"{}"', "<{}>"])
def test_include_path_spellings(tmp_path, template, suffix):
    included = tmp_path / "lib/parts/x.stan"
    included.parent.mkdir(parents=True)
    included.write_text("real x; // no final newline")
    names = ["parts/x.stan", "/parts/x.stan", "/lib/parts/x.stan"]
    for name in names + [included.as_posix()] * (" " not in str(included)):
        (tmp_path / "main.stan").write_text(f"data {{\n#include{template.format(name)}{suffix}\nreal y; }}")
        program = check_file(tmp_path / "main.stan", OVERLOADS, [tmp_path / "lib"])
        assert [declaration.name for declaration in program.data] == ["x", "y"]


def test_stanfunctions_file_is_included_once(tmp_path):
    (tmp_path / "a.stanfunctions").write_text("#include b.stanfunctions\nreal f() { return g(); }")
    (tmp_path / "b.stanfunctions").write_text("#include a.stanfunctions\nreal g() { return 1; }")
    (tmp_path / "term.stan").write_text("target += f();")
    (tmp_path / "main.stan").write_text(
        f"functions {{\n#include a.stanfunctions\n#include ../{tmp_path.name}/b.stanfunctions\n}}"
        "model {\n#include term.stan\n#include term.stan\n}"
    )
    program = check_file(tmp_path / "main.stan", OVERLOADS)
    assert [function.header.name for function in program.functions] == ["g", "f"]
    assert len(program.model) == 2
    assert flatten_program(check_code(program.text)) == flatten_program(program)


def test_recursive_and_excessive_includes_are_rejected(tmp_path):
    (tmp_path / "self.stan").write_text("#include self.stan")
    with pytest.raises(CompileError, match="includes itself"):
        check_file(tmp_path / "self.stan", OVERLOADS)
    for level in range(30):
        (tmp_path / f"{level}.stan").write_text(f"#include {level + 1}.stan\n" * 2 * (level < 29))
    with pytest.raises(CompileError, match="too many #include"):
        check_file(tmp_path / "0.stan", OVERLOADS)


# Statements of a given size, a size that must work, and the error message at ten times that size.
SIZE_LIMIT_CASES = {
    "sum": (lambda n: "y = y" + " + y" * n + ";", 2500, "too long"),
    "power": (lambda n: "y = y" + "^y" * n + ";", 2500, "too long"),
    "ladder": (lambda n: "if (y > 0) y = 1;" + "else if (y > 1) { y = 2; }" * n, 1400, "too long"),
    "conditional": (lambda n: "y = " + "y > 0 ? 1 : " * n + "2;", 1400, "too long"),
    "calls": (lambda n: "y = " + "exp(" * n + "y" + ")" * n + ";", 140, "brackets are nested"),
    "tuples": (lambda n: "tuple(" * n + "real" + ", real)" * n + " t;", 60, "brackets are nested"),
    "statements": (lambda n: "if (y > 0) " * n + "y = 1;", 60, "statements are nested"),
    "dimensions": (lambda n: "array[1" + ", 1" * (n - 1) + "] real a;", 30, "30 dimensions"),
}


@pytest.mark.parametrize(("make_code", "size", "message"), SIZE_LIMIT_CASES.values(), ids=SIZE_LIMIT_CASES)
def test_nesting_limits(make_code, size, message):
    code = "model { real y; " + make_code(size) + " }"
    assert flatten_program(check_code(format_code(code))) == flatten_program(check_code(code))
    with pytest.raises(CompileError, match=message):
        check_code("model { real y; " + make_code(10 * size) + " }")


def test_source_size_limit():
    assert check_code("model { }".ljust(MAX_CHARACTERS)).blocks.keys() == {"model"}
    with pytest.raises(CompileError, match="too long"):
        check_code("model { }".ljust(MAX_CHARACTERS + 1))


def mutate_tokens(rng, tokens):
    """Return the text of `tokens` with one or two of them deleted, duplicated or replaced."""
    texts = [token.text for token in tokens]
    for _ in range(rng.choice([1, 1, 2])):
        index, other = rng.randrange(len(tokens)), rng.choice(tokens).text
        same_kind = rng.choice([token.text for token in tokens if token.kind == tokens[index].kind])
        choices = [
            "",
            other,
            f"{texts[index]} {other}",
            same_kind,
            same_kind,
            same_kind,
            chr(rng.randrange(256)),
        ]
        texts[index] = rng.choice(choices)
    return " ".join(texts)


def test_mutated_program_is_rejected_or_formats():
    rng = random.Random(0)
    tokens = [
        token for token in tokenize_source(Source("", TOUR))[0] if token.kind not in ("SPACE", "COMMENT")
    ]
    valid_count = 0
    for _ in range(600):
        code = mutate_tokens(rng, tokens)
        try:
            program = check_code(code)
        except CompileError as error:
            assert "^" in str(error)
            continue
        valid_count += 1
        if valid_count % 4 == 0:
            assert flatten_program(check_code(format_code(code))) == flatten_program(program)
    assert 0 < valid_count < 600
