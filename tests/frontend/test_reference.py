"""The manual's pages on the language agree with the code."""

import re
import runpy

from frontend.trees import TEST_DIRECTORY, format_code

from stanlite.codegen import call_graph
from stanlite.frontend import ast_builders, lexer, parser, syntax
from stanlite.frontend.typecheck import statements

DOCS = TEST_DIRECTORY.parents[1] / "docs"


def test_function_reference_is_current():
    page = runpy.run_path(str(DOCS / "write_functions.py"))["render_page"]()
    assert "\nnormal_lpdf, _cdf, _lcdf, _lccdf(reals, reals, reals) -> real\n" in page
    assert (DOCS / "functions.md").read_text(encoding="utf-8") == page, "run python docs/write_functions.py"


def test_documented_formatting_example():
    old, new = re.findall(r"```stan\n(.*?)```", (DOCS / "language.md").read_text(encoding="utf-8"), re.DOTALL)
    assert format_code(old) == new


def test_documented_limits():
    table = (DOCS / "language.md").read_text(encoding="utf-8").partition("## Limits")[2]
    documented = [int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", table)]
    assert documented == [
        lexer.MAX_CHARACTERS,
        lexer.MAX_INCLUDES,
        lexer.MAX_INCLUDE_DEPTH,
        syntax.MAX_DEPTH,
        parser.MAX_BRACKETS,
        statements.MAX_NESTING,
        call_graph.MAX_CALL_DEPTH,
        call_graph.MAX_NODES,
        ast_builders.MAX_DIMENSIONS,
    ]
