"""The manual's code runs, and its links resolve."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from cli_helpers import ROOT, run_command

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
INTERNAL = ("library.md", "dsl.md")  # their code is fragments of the package's own


def list_anchors(page):
    """Return the anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_runs_and_links_resolve(page):
    text, names = page.read_text(encoding="utf-8"), {}
    for link, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
        assert (page.parent / link).exists()
        assert not anchor or anchor in list_anchors(page.parent / link if link else page), f"{link}#{anchor}"
    for directory in ("models", "examples"):
        shutil.copytree(ROOT / directory, Path(directory))
    for language, code in [] if page.name in INTERNAL else re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for command in re.findall(r"(?:^|&& )stanlite (.*)", code, re.MULTILINE):
                assert run_command(*shlex.split(command)).exit_code == 0
