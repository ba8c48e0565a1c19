"""Finds the parameters whose elements are the coefficients of the columns of a data matrix."""

from collections.abc import Iterator, Mapping

from stanlite.frontend.queries import get_declarations
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import Call, Expression, Index, Program, Slice, Variable, walk_tree
from stanlite.frontend.types import INT

# The positions of the matrix and of the coefficients among a function's arguments.
_PRODUCTS = {"multiply": [(0, 1)], "dot_product": [(0, 1), (1, 0)]}
_GLM_ARGUMENTS = {"binomial_logit": (2, 4), "ordered_logistic": (1, 2)}
_DEFAULT_GLM_ARGUMENTS = (1, 3)


def _iterate_products(program: Program) -> Iterator[tuple[Expression, Expression]]:
    """Yield the operands of each product that sums over the last axis of one and the first of the other."""
    for node in walk_tree((*program.transformed_parameters, *program.model, *program.generated_quantities)):
        if isinstance(node, Call) and isinstance(node.callee, Overload):
            family, _, suffix = node.name.partition("_glm_")
            is_glm = suffix in ("lpdf", "lupdf", "lpmf", "lupmf")
            positions = [_GLM_ARGUMENTS.get(family, _DEFAULT_GLM_ARGUMENTS)] if is_glm else []
            for matrix, coefficients in _PRODUCTS.get(node.name, positions):
                if node.name == "dot_product" or node.arguments[matrix].type.kind != "vector":
                    yield node.arguments[matrix], node.arguments[coefficients]


def _get_matrix_name(node: Expression) -> str | None:
    """Return the name of the variable of which `node` is the whole, or rows with all their columns."""
    if isinstance(node, Index) and node.indexes[1:] in ((), (Slice(None, None),)):
        node = node.base
    return node.name if isinstance(node, Variable) else None


def find_coefficient_headers(
    program: Program, headers: Mapping[str, list[str]]
) -> dict[str, list[list[str] | None]]:
    """Return the headers along each axis of the coefficients of the data matrices in `headers`.

    An axis has none if it multiplies matrices with different headers, or if a header looks like an index.
    """
    declared = {x.name for x in get_declarations((*program.parameters, *program.transformed_parameters))}
    candidates = dict[tuple[str, int], list[list[str]]]()
    for matrix, coefficients in _iterate_products(program):
        names, axis = headers.get(_get_matrix_name(matrix) or ""), 0
        if not names or coefficients.type.rank == 0:  # a scalar only scales the matrix
            continue
        if isinstance(coefficients, Index):
            if any(isinstance(x, Slice) or x.type != INT for x in coefficients.indexes):
                continue
            axis, coefficients = len(coefficients.indexes), coefficients.base
        if isinstance(coefficients, Variable) and coefficients.name in declared:
            candidates.setdefault((coefficients.name, axis), []).append(names)
    result = dict[str, list[list[str] | None]]()
    for (name, axis), (names, *others) in sorted(candidates.items()):
        if all(other == names for other in others) and not any(map(str.isdigit, names)):
            axes = result.setdefault(name, [])
            axes += [None] * (axis - len(axes)) + [names]
    return result
