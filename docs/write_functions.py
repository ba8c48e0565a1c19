"""Write functions.md from the library's registry: `python docs/write_functions.py`."""

from collections import defaultdict
from pathlib import Path

from stanlite.frontend.signatures import parse_pattern
from stanlite.frontend.typecheck.calls import OPERATOR_ONLY
from stanlite.frontend.typecheck.scope import get_normalized_name
from stanlite.library import OVERLOADS

PAGE = Path(__file__).with_name("functions.md")
SUFFIXES = ("_lpdf", "_lpmf", "_cdf", "_lcdf", "_lccdf", "_rng")
INTRODUCTION = """\
# Functions

Every function that a program can call, with its signatures. Each means what Stan's Functions Reference says,
but for [the differences](differences.md). `python docs/write_functions.py` writes this page from the library.

| Notation | Meaning |
|---|---|
| `vector\\|matrix` | Either type. An int serves as a real, and a real as a complex number. |
| `reals` | A real, an array of reals, a vector or a row vector. |
| `ints`, `vectors`, `row_vectors` | One, or an array. Such a result is an array if such an argument is. |
| `each real` | A real, or any container of reals, taken element by element. |
| `array[*] int` | Any number of array dimensions, or none. |
| `T`, `T: vector\\|matrix` | One type throughout the signature: any, or one of those listed. |
| `data real` | A value that does not depend on parameters. |
| `function(real, ... -> real)` | One of your functions. `density(...)` may be an `_lpdf` or `_lpmf` too. |
| `...` | Further arguments, passed on to your function. |
"""


def format_signatures(name: str) -> list[str]:
    """Return `(parameters) -> result` for each signature of the function `name`."""
    texts = [signature.text for overload in OVERLOADS[name] for signature in parse_pattern(overload.pattern)]
    parts = [text.rpartition("->") for text in dict.fromkeys(texts)]
    return [f"({parameters.strip()}) ->{result}" for parameters, _, result in parts]


def format_distribution(stem: str) -> list[str]:
    """Return one line for each signature of the distribution `stem`, listing the suffixes that have it."""
    suffixes = defaultdict(list)
    for suffix in SUFFIXES:
        for signature in format_signatures(stem + suffix) if stem + suffix in OVERLOADS else ():
            suffixes[signature].append(suffix)
    return [f"{stem}{', '.join(shared)}{signature}" for signature, shared in suffixes.items()]


def format_section(title: str, introduction: str, lines: list[str]) -> str:
    return "\n".join([f"\n## {title}\n", f"{introduction}\n", "```text", *lines, "```\n"])


def render_page() -> str:
    names = sorted({get_normalized_name(name) for name in OVERLOADS} - set(OPERATOR_ONLY), key=str.lower)
    stems = dict.fromkeys(name[:-5] for name in names if name.endswith(("_lpdf", "_lpmf")))
    distribution_functions = {stem + suffix for stem in stems for suffix in SUFFIXES}
    others = [
        name + signature
        for name in names
        if name not in distribution_functions
        for signature in format_signatures(name)
    ]
    densities = [line for stem in stems for line in format_distribution(stem)]
    return (
        INTRODUCTION
        + format_section(
            "Distributions", "Each `_lpdf` has its `_lupdf`, and each `_lpmf` its `_lupmf`.", densities
        )
        + format_section(
            "Other functions", "An operator has its function's signatures: `+` is `add`.", others
        )
    )


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
