"""Programs as trees of text, and their simplifications."""

from typing import NamedTuple


class Fragment(NamedTuple):
    """Part of a program. Fragments of one `kind` are interchangeable, and `minimal_text` can replace any."""

    kind: str
    minimal_text: str
    parts: tuple

    def __str__(self):
        return "".join(map(str, self.parts))


def make_fragment(kind, minimal_text, template, *children):
    first, *rest = template.split("@")
    return Fragment(
        kind, minimal_text, (first, *[part for pair in zip(children, rest, strict=True) for part in pair])
    )


def make_statement(template, *children):
    return make_fragment("statement", "", template + "\n", *children)


def iterate_simplifications(tree):
    """Yield each tree that differs from `tree` by one simplification."""
    for index, part in enumerate(tree.parts):
        if isinstance(part, Fragment) and str(part) != part.minimal_text:
            same = [
                node for node in _list_descendants(part) if node.kind == part.kind and str(node) != str(part)
            ]
            for other in (
                Fragment(part.kind, part.minimal_text, (part.minimal_text,)),
                *same[:4],
                *iterate_simplifications(part),
            ):
                yield tree._replace(parts=(*tree.parts[:index], other, *tree.parts[index + 1 :]))


def _list_descendants(tree):
    children = [part for part in tree.parts if isinstance(part, Fragment)]
    return children + [node for child in children for node in _list_descendants(child)]
