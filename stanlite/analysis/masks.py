"""Queries on a program that `transforms/missing.py` has rewritten for data with missing values."""

from stanlite.frontend.syntax import Declaration, Expression, Index, Literal, Program, Variable
from stanlite.frontend.types import INT

MASK_SUFFIX = "_missing__"
"""Ends the name of the data variable that numbers the missing elements of another. No user's name has it."""


def find_masked_names(program: Program) -> list[str]:
    """Return the data variables that have missing values."""
    return [node.name.removesuffix(MASK_SUFFIX) for node in program.data if node.name.endswith(MASK_SUFFIX)]


def find_imputed_names(program: Program) -> dict[str, str]:
    """Map each variable whose missing values are parameters to its completed copy."""
    masked = find_masked_names(program)
    return {
        node.value.name: node.name
        for node in program.transformed_parameters
        if isinstance(node, Declaration) and isinstance(node.value, Variable) and node.value.name in masked
    }


def remove_masks(program: Program) -> Program:
    """Return `program` with a model block that treats every element as observed, to draw replicates from."""
    from stanlite.analysis.expressions import map_tree  # it imports the type checker

    originals = {copy: name for name, copy in find_imputed_names(program).items()}

    def replace_node(node: object) -> Expression | None:
        if (
            isinstance(node, Index)
            and isinstance(node.base, Variable)
            and node.base.name.endswith(MASK_SUFFIX)
        ):
            return Literal(node.span, 0, INT)
        if isinstance(node, Variable) and node.name in originals:
            return node._replace(name=originals[node.name])
        return None

    return (
        program._replace(model=map_tree(program.model, replace_node))
        if find_masked_names(program)
        else program
    )
