"""The program transform for `propto=False`: every density keeps its constant terms."""

from typing import TypeVar, cast

from stanlite.errors import Source, Span
from stanlite.frontend.function_kinds import get_normalized_name
from stanlite.frontend.signatures import FunctionSignature, Overload
from stanlite.frontend.syntax import Call, FunctionName, Program
from stanlite.frontend.types import Type
from stanlite.library import OVERLOADS

Node = TypeVar("Node")


def normalize_program(program: Program) -> Program:
    """Return `program` with each `_lupdf` and `_lupmf` replaced by its normalized form.

    That covers `~`, the bodies of the user's functions, and functions passed as arguments.
    The normalizing term of a truncation is never dropped, so it needs no change.
    """
    return normalize_tree(program)


def get_normalized_overload(density: Overload) -> Overload:
    """Return the overload of the library's `density` that keeps its constant terms."""
    return next(
        twin for twin in OVERLOADS[get_normalized_name(density.name)] if twin.pattern == density.pattern
    )


def normalize_tree(node: Node) -> Node:
    """Return `node` with each `_lupdf` and `_lupmf` replaced by its normalized form."""
    if not isinstance(node, tuple) or isinstance(node, Span | Source | Type | FunctionSignature | Overload):
        return node
    result: object = tuple.__new__(type(node), [normalize_tree(child) for child in node])
    if isinstance(result, Call | FunctionName) and (name := get_normalized_name(result.name)) != result.name:
        result = result._replace(name=name)
        if isinstance(result, Call) and isinstance(result.callee, Overload):
            result = result._replace(callee=get_normalized_overload(result.callee))
    return cast(Node, result)
